"""Between topk_idx and routing maps, which have a column for each expert or rank."""

import torch
from torch import Tensor

_MOST_SLOTS = 32


def indices_of_map(name: str, routing_map: Tensor, *, may_wait: bool) -> Tensor:
    """[T, up to 32] of int32: each token's true columns in rising order, and then -1.

    The width does not depend on the values, since ranks must agree on it.
    """
    tokens, columns = routing_map.shape
    width = min(columns, _MOST_SLOTS)
    so_far = routing_map.cumsum(1, dtype=torch.int32)
    if columns > width:
        problem = f"{name} sends a token to more than {width} of its {columns} columns"
        require(so_far[:, -1] <= width, problem, may_wait=may_wait)
    wanted = torch.arange(1, width + 1, dtype=torch.int32, device=routing_map.device)
    indices = torch.searchsorted(so_far, wanted.repeat(tokens, 1), out_int32=True)
    return indices.masked_fill_(indices == columns, -1)


def spread(values: Tensor, topk_idx: Tensor, columns: int) -> Tensor:
    """[T, columns] with the sum of the `values` [T, K] that name each column. -1 names none."""
    dense = values.new_zeros(len(values), columns)
    return dense.scatter_add_(1, topk_idx.clamp(min=0).long(), values.masked_fill(topk_idx < 0, 0))


def require(holds: Tensor, problem: str, *, may_wait: bool) -> None:
    """Raises unless all of `holds` is true. A GPU that may not be waited for asserts it."""
    if holds.is_cuda and not may_wait:
        torch._assert_async(holds.all(), problem)
    elif not holds.all():
        raise ValueError(problem)
