"""Prints a line for each public name of the package, and for each way to pass it an argument."""

import inspect

import stretto


def show(path, thing):
    print(path)
    if inspect.ismodule(thing):
        for name in thing.__all__:
            show(f"{path}.{name}", getattr(thing, name))
    elif inspect.isclass(thing):
        for base in thing.__mro__:
            if base.__module__.startswith("stretto"):
                names = {*vars(base), *inspect.get_annotations(base)}
                for name in sorted(n for n in names if n == "__init__" or n[0] != "_"):
                    show(f"{path}.{name}", getattr(thing, name, None))
    elif inspect.isfunction(thing):
        for place, argument in enumerate(inspect.signature(thing).parameters.values()):
            if argument.name[0] == "_":
                continue
            default = "" if argument.default is argument.empty else f"={argument.default!r}"
            print(f"{path}({argument.name}{default})")
            if argument.kind == argument.POSITIONAL_OR_KEYWORD:
                print(f"{path}({argument.name} at {place})")


show("stretto", stretto)
