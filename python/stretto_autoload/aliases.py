"""Resolves DeepEP's module names to the modules of `stretto.deep_ep`."""

import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class DeepEpFinder:
    """A finder for sys.meta_path, and its loader. Asking whether deep_ep exists imports nothing."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name == "hybrid_ep_cpp":
            ours = f"stretto.deep_ep.{name}"
        elif name.partition(".")[0] == "deep_ep":
            ours = f"stretto.{name}"
        else:
            return None
        if name != "deep_ep" and importlib.util.find_spec(ours) is None:
            return None
        loader: Any = self
        return ModuleSpec(name, loader, origin=ours)

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        """An import gives whatever sys.modules holds afterwards, so both names share one module."""
        spec: Any = module.__spec__
        sys.modules[spec.name] = importlib.import_module(spec.origin)
