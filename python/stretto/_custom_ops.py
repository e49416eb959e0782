"""What torch's compiler must know of every call that all ranks make together."""

from collections.abc import Callable
from typing import Any

import torch
from torch._functorch import partitioners
from torch._higher_order_ops.effects import with_effects
from torch._inductor.virtualized import V
from torch._library.custom_ops import CustomOpDef
from torch._library.effects import EffectType
from torch.utils._ordered_set import OrderedSet

Function = Callable[..., object]


class _EarlierEffects(dict[str, OrderedSet[str]]):
    """Inductor's table of the ops that each op with an effect must follow, found by either name.

    Inductor stores an entry under the name of the op's buffer, and looks it up under that of its
    operation. It then reorders such ops, and differently on different ranks.
    """

    def __init__(self, graph: Any) -> None:
        super().__init__(graph.additional_star_deps)
        self._operations = graph.name_to_op

    def __missing__(self, name: str) -> OrderedSet[str]:
        buffer = getattr(self._operations.get(name), "name", None)
        return self.setdefault(name, self.get(buffer or name, OrderedSet()))


def _save_results(joint: torch.fx.GraphModule) -> None:
    """Takes these ops out of activation checkpointing, so that torch saves their results.

    The compiler would repeat them in the backward pass, which it cannot do for ops with effects.
    """
    for node in joint.graph.find_nodes(op="call_function", target=with_effects):
        if getattr(node.args[1], "namespace", None) == "stretto":
            node.meta.pop("recompute", None)
    _save_results_outside_checkpoints(joint)


_save_results_outside_checkpoints = partitioners.force_save_effectful_ops
partitioners.force_save_effectful_ops = _save_results  # type: ignore[assignment]


def collective_op(name: str, fake: Function) -> Callable[[Function], CustomOpDef]:
    """Makes the op `stretto::name`. `fake` gives its results' shapes."""

    def traced(*arguments: object) -> object:
        # Inductor's CUDA graphs must own every tensor, and it overlooks the tag that would exempt
        # an op with an effect. It calls this as it lowers the op.
        V.graph.disable_cudagraphs_reason = f"stretto::{name}"
        if hasattr(V.graph, "additional_star_deps"):
            V.graph.additional_star_deps = _EarlierEffects(V.graph)
        return fake(*arguments)

    def define(function: Function) -> CustomOpDef:
        tags = (torch.Tag.cudagraph_unsafe,)
        op = torch.library.custom_op(f"stretto::{name}", function, mutates_args=(), tags=tags)
        op.register_fake(traced)
        # It may not be dropped or moved: peers wait for it, even where a result is empty.
        op.register_effect(EffectType.ORDERED)
        return op

    return define
