"""What torch's compiler must know of every call in which the ranks meet."""

from collections.abc import Callable

import torch
from torch._inductor.virtualized import V
from torch._library.custom_ops import CustomOpDef
from torch._library.effects import EffectType

Function = Callable[..., object]


def collective_op(name: str, fake: Function) -> Callable[[Function], CustomOpDef]:
    """Makes the op `stretto::name`. `fake` gives its results' shapes."""

    def traced(*arguments: object) -> object:
        # Inductor's CUDA graphs must own every tensor, and it overlooks the tag that would exempt
        # an op with an effect. It calls this as it lowers the op.
        V.graph.disable_cudagraphs_reason = f"stretto::{name}"
        return fake(*arguments)

    def define(function: Function) -> CustomOpDef:
        tags = (torch.Tag.cudagraph_unsafe,)
        op = torch.library.custom_op(f"stretto::{name}", function, mutates_args=(), tags=tags)
        op.register_fake(traced)
        # It may not be dropped or moved: peers wait for it, even where a result is empty.
        op.register_effect(EffectType.ORDERED)
        return op

    return define
