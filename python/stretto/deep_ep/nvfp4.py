"""NVFP4: E2M1 values, an E4M3 scale for each 16 of them, and one global scale."""

import torch
from torch import Tensor
from torch.nn import functional

from ..ep.checks import dense

_BLOCK = 16
_TILE_ROWS, _TILE_COLUMNS = 128, 4
_LARGEST_E2M1, _LARGEST_E4M3 = 6, 448


def quantise(x: Tensor, global_scale: Tensor) -> tuple[Tensor, Tensor]:
    """[T, hidden / 2] of bytes, the even channel in the low half, and [T, hidden / 64] scale items.

    It multiplies by reciprocals where the usual kernels do, which decides the ties.
    """
    tokens, hidden = x.shape
    if hidden % (_BLOCK * _TILE_COLUMNS) != 0:
        raise ValueError(f"x has {hidden} channels, but NVFP4 needs a multiple of 64")
    blocks = dense(x).float().view(tokens, hidden // _BLOCK, _BLOCK)
    magnitudes = blocks.abs()
    scales = magnitudes.amax(2, keepdim=True) * (1 / _LARGEST_E2M1) * global_scale
    scales = scales.clamp_(max=_LARGEST_E4M3).to(torch.float8_e4m3fn)
    steps = scales.float() * global_scale.reciprocal()
    magnitudes *= steps.reciprocal().masked_fill_(steps == 0, 0)
    codes = _e2m1_codes(magnitudes).add_(blocks.signbit(), alpha=8).view(tokens, hidden // 2, 2)
    items = scales.view(tokens, hidden // (_BLOCK * _TILE_COLUMNS), _TILE_COLUMNS).view(torch.int32)
    return codes[..., 0].add(codes[..., 1], alpha=16), items[..., 0]


def _e2m1_codes(magnitudes: Tensor) -> Tensor:
    """Values are 0.5 apart up to 2, 1 apart up to 4, and then 2 apart. Ties go to even codes."""
    codes = torch.minimum((magnitudes * 2).round_(), magnitudes.round().add_(2))
    codes = torch.minimum(codes, (magnitudes / 2).round_().add_(4))
    return codes.clamp_(max=7).to(torch.uint8)


def empty_tiles(items: Tensor) -> Tensor:
    """Room for the scale items [L, M, S] in tiles of 128 rows: [L, tiles, S, 32, 4]."""
    slabs, rows, columns = items.shape
    return items.new_empty(slabs, -(-rows // _TILE_ROWS), columns, 32, 4)


def swizzle(items: Tensor, tiles: Tensor) -> None:
    """Row r of a tile goes to [r % 32, r // 32], where block-scaled matrix products read it."""
    missing = -items.shape[1] % _TILE_ROWS
    padded = functional.pad(items, (0, 0, 0, missing)) if missing else items
    tiles.copy_(padded.unflatten(1, (-1, 4, 32)).permute(0, 1, 4, 3, 2))


def as_returned(slabs: Tensor, tiles: Tensor) -> tuple[Tensor, Tensor]:
    """The order of axes in which HybridEP's low-latency dispatch returns both."""
    scales = tiles.view(torch.float8_e4m3fn).unflatten(4, (4, _TILE_COLUMNS))
    return slabs.permute(1, 2, 0), scales.permute(3, 4, 1, 5, 2, 0)
