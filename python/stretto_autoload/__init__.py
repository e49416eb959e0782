"""The hooks by which a program gets Stretto without importing it.

Every `import torch` runs `load`. So this is a package of its own, which does not import `stretto`
until a group or `deep_ep` needs it: a slow or broken extension then affects nobody else.
"""

import functools
import os
import sys
from collections.abc import Callable
from typing import Any


def stands_in() -> bool:
    """Whether STRETTO_TORCH asks for Stretto in place of gloo, NCCL and DeepEP."""
    value = os.environ.get("STRETTO_TORCH", "")
    if value.lower() in ("y", "yes", "1", "on", "true"):
        return True
    if value.lower() in ("", "n", "no", "0", "off", "false"):
        return False
    raise ValueError(f"STRETTO_TORCH is {value!r}, but must be y or n")


def serve_deep_ep() -> None:
    """stretto_autoload.pth calls this as Python starts, since deep_ep may be imported first."""
    if stands_in():
        from stretto_autoload.aliases import DeepEpFinder

        if not any(isinstance(finder, DeepEpFinder) for finder in sys.meta_path):
            sys.meta_path.insert(0, DeepEpFinder())


@functools.cache
def load() -> None:
    """Torch's entry point. It registers no backend, since any plug-in changes torch's defaults."""
    serve_deep_ep()
    c10d: Any = sys.modules.get("torch.distributed.distributed_c10d")
    if hasattr(c10d, "_new_process_group_helper"):
        c10d._new_process_group_helper = _with_stretto(c10d._new_process_group_helper)


def _with_stretto(make_group: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(make_group)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        import inspect

        call = inspect.signature(make_group).bind(*arguments, **keywords)
        if not (
            "stretto" in sys.modules
            or "stretto" in str(call.arguments.get("backend"))
            or stands_in()
        ):
            return make_group(*arguments, **keywords)
        from stretto import _groups

        return _groups.make(make_group, call)

    return wrapper
