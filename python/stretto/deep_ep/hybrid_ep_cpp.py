"""What Megatron-LM reads of HybridEP's compiled module."""

from dataclasses import dataclass


@dataclass
class HybridEpConfigInstance:
    """That it has `topk` tells a caller that a dispatch takes topk_idx in place of a map."""

    topk: int = 0
