"""Usage: stretto-run torchrun --nproc-per-node 4 torchtitan_experts.py cpu|cuda

The DeepEP and HybridEP modules of torchtitan 0.4, against the layer in plain torch.
"""

import importlib

import torch
import torch.distributed as dist
from starting import report_right, start_rank
from torch._library.infer_schema import SUPPORTED_RETURN_TYPES
from torchtitan.distributed.deepep import deepep

HIDDEN, EXPERTS, TOP_K, MOST_TOKENS = 64, 40, 3, 48
REMAT = {"remat_region_name": "experts", "recompute": False}


def run_experts(rows, counts, matrices):
    """Rows past the counts are unused."""
    *groups, unused = rows.split([*counts.tolist(), len(rows) - int(counts.sum())])
    return torch.cat([*((g @ m).tanh() for g, m in zip(groups, matrices, strict=True)), unused])


def through_deepep(x, chosen, scores, matrices, **options):
    group = dist.group.WORLD
    for tokens in (1, MOST_TOKENS):  # A later model may need a larger buffer.
        deepep.get_buffer(group, hidden=HIDDEN, num_max_tokens_per_rank=tokens, num_topk=TOP_K)
    sizes = len(matrices), EXPERTS
    rows, counts, state = deepep.dispatch_tokens(
        x, chosen, scores, *sizes, num_tokens_per_rank=MOST_TOKENS, **REMAT, **options
    )
    out = deepep.combine_tokens(run_experts(rows, counts, matrices), state, **REMAT)
    deepep.sync_combine()
    return out


def through_hybridep(x, chosen, scores, matrices, **options):
    hybridep, group = import_hybridep(), dist.group.WORLD
    hybridep.get_buffer(group, HIDDEN, MOST_TOKENS, len(matrices))
    rows, counts, state = hybridep.dispatch_tokens(
        x, chosen, scores, len(matrices), EXPERTS, group, **options
    )
    out = hybridep.combine_tokens(
        run_experts(rows, counts, matrices), state, options.get("pad_multiple")
    )
    assert not hybridep.check_hybridep_over_budget()
    return out


def check(layer, device, trains=True, idle_ranks=0, **options):
    """No token chooses an expert of the last `idle_ranks`."""
    rank, ranks = dist.get_rank(), dist.get_world_size()
    counts = [20 + 9 * each for each in range(ranks)]
    tokens = slice(sum(counts[:rank]), sum(counts[: rank + 1]))
    here = slice(rank * EXPERTS // ranks, (rank + 1) * EXPERTS // ranks)
    torch.manual_seed(0)
    x, out_grad = torch.randn(2, sum(counts), HIDDEN).to(device)
    in_use = EXPERTS // ranks * (ranks - idle_ranks)
    scores, chosen = torch.rand(sum(counts), in_use).to(device).topk(TOP_K)
    matrices = torch.randn(EXPERTS, HIDDEN, HIDDEN).to(device) / 8
    leaves = [each.requires_grad_() for each in (x, scores, matrices)]
    outputs = torch.einsum("th,tkhg->tkg", x, matrices[chosen]).tanh()
    expected = (outputs * scores[..., None]).sum(1)
    expected.backward(out_grad)

    parts = tokens, tokens, here
    own = [leaf[part].detach().requires_grad_() for leaf, part in zip(leaves, parts, strict=True)]
    with torch.set_grad_enabled(trains):
        out = layer(own[0], chosen[tokens], *own[1:], **options)
    torch.testing.assert_close(out, expected[tokens], rtol=1e-4, atol=1e-4)
    if trains:
        out.backward(out_grad[tokens])
        for mine, leaf, part in zip(own, leaves, parts, strict=True):
            torch.testing.assert_close(mine.grad, leaf.grad[part], rtol=1e-4, atol=1e-4)
    report_right(f"{layer.__name__} with {idle_ranks} idle ranks and {options}")


def import_hybridep():
    """It needs two things that torch 2.11 lacks: a class's name, and ops that return objects."""
    opaque = torch._library.opaque_object
    if not hasattr(opaque, "CustomClassBase"):
        opaque.CustomClassBase, register = opaque.OpaqueBase, opaque.register_opaque_type

        def register_as_result(cls, **options):
            register(cls, **options)
            SUPPORTED_RETURN_TYPES[cls] = opaque.get_opaque_type_name(cls)

        opaque.register_opaque_type = register_as_result
    return importlib.import_module("torchtitan.distributed.deepep.hybridep")


def main(device):
    hybridep = import_hybridep()
    if device.type == "cpu":  # Its ops are registered for CUDA alone.
        deepep._lib.impl("dispatch", deepep._dispatch_op_impl, "CPU")
        deepep._lib.impl("combine", deepep._combine_op_impl, "CPU")
        for name in ("dispatch", "combine", "dispatch_bwd", "combine_bwd"):
            op = getattr(hybridep, f"_{name}_impl")
            op.register_kernel("cpu", op._init_fn)
    for idle_ranks in (0, 1):
        check(through_deepep, device, idle_ranks=idle_ranks)
        check(through_hybridep, device, idle_ranks=idle_ranks)
    check(through_deepep, device, trains=False, cuda_graph_compatible=True)
    check(through_hybridep, device, non_blocking_expert_capacity_factor=1.0, pad_multiple=4)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(start_rank())
