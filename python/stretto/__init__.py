"""Stretto for PyTorch. Importing it registers the process-group backend "stretto"."""

import importlib
from typing import TYPE_CHECKING

from stretto import _loading  # noqa: F401 - It must come before anything that needs the extension.

# isort: split
import stretto_autoload
from stretto import _c10d, _flight_recorder
from stretto._backend import history
from stretto._backend import register as _register
from stretto._built import version as __version__
from stretto.memory import empty, memory_pool, new_pool

__all__ = [
    "__version__",
    "deep_ep",
    "empty",
    "ep",
    "history",
    "memory_pool",
    "new_pool",
    "scaled_matmul_reduce_scatter",
]

_register()
stretto_autoload.load()
_c10d.extend_torch()
_flight_recorder.extend_torch()

if TYPE_CHECKING:
    from stretto import deep_ep, ep
    from stretto.matmul import scaled_matmul_reduce_scatter
else:

    def __getattr__(name: str) -> object:
        """These load torch's compiler, which takes seconds that the backend need not spend."""
        if name in ("ep", "deep_ep"):
            return importlib.import_module(f"stretto.{name}")
        if name == "scaled_matmul_reduce_scatter":
            return getattr(importlib.import_module("stretto.matmul"), name)
        raise AttributeError(f"module 'stretto' has no attribute {name!r}")
