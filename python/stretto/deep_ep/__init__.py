"""DeepEP's interface on Stretto. `install()` makes `import deep_ep` resolve to it."""

import sys

import torch

from . import utils
from .buffer import Buffer
from .config import Config
from .elastic import ElasticBuffer, EPHandle
from .utils import EventHandle, EventOverlap

__all__ = [
    "Buffer",
    "Config",
    "EPHandle",
    "ElasticBuffer",
    "EventHandle",
    "EventOverlap",
    "install",
    "topk_idx_t",
]

topk_idx_t = torch.int64


def install() -> None:
    """Makes this process's `import deep_ep` resolve to this package, whatever is installed."""
    ours = sys.modules[__name__]
    present = sys.modules.get("deep_ep", ours)
    if present is not ours:
        raise ImportError(f"{present!r} is imported already: call install() before that happens")
    sys.modules["deep_ep"] = ours
    sys.modules["deep_ep.utils"] = utils
    for name in ("buffer", "config", "elastic"):
        sys.modules[f"deep_ep.{name}"] = sys.modules[f"{__name__}.{name}"]
