"""DeepEP's interface on Stretto. `install()` makes `import deep_ep` resolve to it."""

import sys

import torch

from . import hybrid_ep_cpp, utils
from .buffers.elastic import ElasticBuffer, EPHandle
from .buffers.legacy import Buffer, Config
from .hybrid_ep_buffer import HybridEPBuffer
from .utils import EventHandle, EventOverlap

__all__ = [
    "Buffer",
    "Config",
    "EPHandle",
    "ElasticBuffer",
    "EventHandle",
    "EventOverlap",
    "HybridEPBuffer",
    "install",
    "topk_idx_t",
    "utils",
]

topk_idx_t = torch.int64


def install() -> None:
    """Makes this process's `import deep_ep` resolve to this package, whatever is installed."""
    ours = sys.modules[__name__]
    present = sys.modules.get("deep_ep", ours)
    if present is not ours:
        raise ImportError(f"{present!r} is imported already: call install() before that happens")
    for name, module in list(sys.modules.items()):
        if f"{name}.".startswith(f"{__name__}."):
            sys.modules[name.removeprefix("stretto.")] = module
    sys.modules["hybrid_ep_cpp"] = hybrid_ep_cpp
