"""Importing this registers `ep_implementation="stretto"` with transformers 5.27 or later."""

import contextlib
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn import functional
from transformers.distributed import expert_parallel  # type: ignore[attr-defined]

from . import ep
from .memory import memory_pool


class StrettoEP(expert_parallel.EPImplementation):  # type: ignore[misc]
    """Brings a layer's experts their tokens. A token crosses to each rank once."""

    def __call__(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        if self.tp_mesh.size() == 1:
            return self._through_experts(hidden_states, top_k_index, top_k_weights)
        # These ranks hold the same batch. If each sent all of it, the experts' gradients would
        # count every token once for each of them.
        group = self.tp_mesh.get_group()
        inputs = hidden_states, top_k_index, top_k_weights
        slices = [_TakeSlice.apply(each, group) for each in inputs]  # type: ignore[no-untyped-call]
        sums, tokens = self._through_experts(*slices), len(hidden_states)
        whole: Tensor = _JoinSlices.apply(sums, tokens, group)  # type: ignore[no-untyped-call]
        return whole

    def _through_experts(self, x: Tensor, topk_idx: Tensor, topk_weights: Tensor) -> Tensor:
        experts = self.num_local_experts * self.ep_mesh.size()
        plan = ep.plan(topk_idx, experts, self.ep_mesh.get_group())
        rows, weights, _, _ = ep.dispatch(x, plan, topk_weights)
        assert weights is not None
        local = torch.repeat_interleave(plan.rows_per_expert.long(), output_size=plan.num_rows)
        inputs = [rows, local[:, None], weights.to(topk_weights.dtype)[:, None]]
        if plan.num_rows == 0:
            # Peers wait for this rank's backward pass, so the experts must be part of it.
            inputs = [functional.pad(each, (0, 0, 0, 1)) for each in inputs]
        # In training the pool would hold all the activations that the experts save.
        with contextlib.nullcontext() if torch.is_grad_enabled() else memory_pool(x.device):
            outputs = self.experts_forward(*inputs)
        return ep.combine(outputs if plan.num_rows else outputs[:0], plan)


def _own_slice(whole: Tensor, group: dist.ProcessGroup) -> Tensor:
    """The last ranks' slices may be short or empty."""
    length = -(-len(whole) // group.size())
    return whole[group.rank() * length :][:length]


def _joined(own: Tensor, tokens: int, group: dist.ProcessGroup) -> Tensor:
    length = -(-tokens // group.size())
    whole = own.new_empty(length * group.size(), own.shape[1])
    padded = functional.pad(own, (0, 0, 0, length - len(own))).contiguous()
    dist.all_gather_into_tensor(whole, padded, group)
    return whole[:tokens]


class _TakeSlice(torch.autograd.Function):
    """This rank's share of a tensor that all ranks hold, and whose gradient they all need."""

    @staticmethod
    def forward(ctx: Any, whole: Tensor, group: dist.ProcessGroup) -> Tensor:
        ctx.tokens, ctx.group = len(whole), group
        return _own_slice(whole, group)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _joined(grad, ctx.tokens, ctx.group), None


class _JoinSlices(torch.autograd.Function):
    """The reverse of _TakeSlice."""

    @staticmethod
    def forward(ctx: Any, own: Tensor, tokens: int, group: dist.ProcessGroup) -> Tensor:
        ctx.group = group
        # Autograd forbids changing a view that a Function returns, as a model's `+=` would.
        return _joined(own, tokens, group).detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return _own_slice(grad, ctx.group), None, None


expert_parallel.EPImplementationInterface.register("stretto", StrettoEP)
