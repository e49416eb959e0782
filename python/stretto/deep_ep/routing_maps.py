"""Between topk_idx and routing maps, which have a column for each expert or rank."""

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from ..ep.checks import check_tensor, require

MOST_SLOTS = 32
"""The library's limit on the columns of topk_idx."""

# Each map that this package made, with that moment's versions and its topk_idx.
_origins = WeakIdKeyDictionary()


def empty_map(topk_idx: Tensor, columns: int) -> Tensor:
    """It is no inference tensor, since torch would not count the writes to one."""
    with torch.inference_mode(False):
        return topk_idx.new_empty(len(topk_idx), columns, dtype=torch.bool)


def note_origin(routing_map: Tensor, topk_idx: Tensor) -> None:
    """Spares a dispatch the checks of a map, for which it would have to wait."""
    _origins[routing_map] = _versions_of(routing_map, topk_idx), topk_idx


def origin_of(routing_map: Tensor) -> Tensor | None:
    """The topk_idx that the map was made from, unless either has been written to since."""
    versions, topk_idx = _origins.get(routing_map, (None, None))
    is_current = topk_idx is not None and versions == _versions_of(routing_map, topk_idx)
    return topk_idx if is_current else None


def _versions_of(*tensors: Tensor) -> list[int]:
    return [0 if tensor.is_inference() else tensor._version for tensor in tensors]


def indices_to_map(
    topk_idx: Tensor, topk_weights: Tensor | None, num_of_tokens: int, num_of_experts: int
) -> tuple[Tensor, Tensor | None]:
    """The routing map [T, E], and the weights spread over the same shape."""
    check_tensor("topk_idx", topk_idx, (num_of_tokens, None), None)
    hits = spread(torch.ones_like(topk_idx, dtype=torch.int32), topk_idx, num_of_experts)
    routing_map = empty_map(topk_idx, num_of_experts).copy_(hits)
    note_origin(routing_map, topk_idx)
    probs = None if topk_weights is None else spread(topk_weights.float(), topk_idx, num_of_experts)
    return routing_map, probs


def spread(values: Tensor, topk_idx: Tensor, columns: int) -> Tensor:
    """[T, columns] with the sum of the `values` [T, K] that name each column. -1 names none."""
    dense = values.new_zeros(len(values), columns)
    return dense.scatter_add_(1, topk_idx.clamp(min=0).long(), values.masked_fill(topk_idx < 0, 0))


def ranks_of_map(name: str, in_rank: Tensor, *, may_wait: bool) -> Tensor:
    """The topk_idx for a map with a column for each rank."""
    if in_rank.shape[1] > MOST_SLOTS:
        problem = f"{name} sends a token to more than {MOST_SLOTS} ranks, which is the limit"
        require(in_rank.sum(1) <= MOST_SLOTS, problem, may_wait=may_wait)
    return _first_columns(in_rank)


def experts_of_map(routing_map: Tensor, *, may_wait: bool) -> Tensor:
    """The topk_idx for a map. If a token may have over 32 experts, it has a slot for each."""
    columns, origin = routing_map.shape[1], origin_of(routing_map)
    if (columns if origin is None else origin.shape[1]) <= MOST_SLOTS or (
        may_wait and (routing_map.sum(1) <= MOST_SLOTS).all()
    ):
        return _first_columns(routing_map)
    return torch.arange(columns, dtype=torch.int32, device=routing_map.device).where(
        routing_map, -1
    )


def _first_columns(routing_map: Tensor) -> Tensor:
    """[T, up to 32] of int32: each token's true columns in rising order, and then -1.

    The width does not depend on the values, since ranks must agree on it.
    """
    tokens, columns = routing_map.shape
    so_far = routing_map.cumsum(1, dtype=torch.int32)
    wanted = torch.arange(1, min(columns, MOST_SLOTS) + 1, dtype=torch.int32, device=so_far.device)
    indices = torch.searchsorted(so_far, wanted.repeat(tokens, 1), out_int32=True)
    return indices.masked_fill_(indices == columns, -1)
