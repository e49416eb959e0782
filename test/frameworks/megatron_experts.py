"""Usage: stretto-run torchrun --nproc-per-node 4 megatron_experts.py cpu|cuda

The MoELayer of megatron-core 0.21 with each DeepEP back end, against the layer in plain torch.
"""

import torch
import torch.distributed as dist
from megatron.core import parallel_state
from megatron.core.models.gpt.moe_module_specs import get_moe_module_spec
from megatron.core.transformer import TransformerConfig
from starting import report_right, start_rank
from torch.nn import functional

HIDDEN, INNER, EXPERTS, TOP_K = 64, 96, 40, 3
CASES = [
    {"moe_flex_dispatcher_backend": "deepep"},
    {"moe_flex_dispatcher_backend": "deepepv2"},
    {"moe_flex_dispatcher_backend": "hybridep", "moe_hybridep_routing_map_mode": "bool"},
    {"moe_flex_dispatcher_backend": "hybridep", "moe_hybridep_routing_map_mode": "indices"},
    # This capacity drops no token, and its padding sends each one to all experts.
    {
        "moe_flex_dispatcher_backend": "hybridep",
        "moe_pad_expert_input_to_capacity": True,
        "moe_expert_capacity_factor": 13.3,
    },
]
TOLERANCES = {torch.float32: 1e-5, torch.bfloat16: 2e-2}


def plain_layer(x, router, up, down):
    scores, chosen = (x @ router.T).topk(TOP_K)
    probs = x.new_zeros(len(x), EXPERTS).scatter(1, chosen, scores.softmax(1))
    return torch.einsum("te,eti,ehi->th", probs, functional.gelu(x @ up.mT), down)


def make_layer(options, dtype, device):
    config = TransformerConfig(
        num_layers=1,
        hidden_size=HIDDEN,
        num_attention_heads=4,
        moe_ffn_hidden_size=INNER,
        add_bias_linear=False,
        num_moe_experts=EXPERTS,
        moe_router_topk=TOP_K,
        moe_router_dtype="fp32",
        moe_router_load_balancing_type="none",
        expert_model_parallel_size=dist.get_world_size(),
        moe_token_dispatcher_type="flex",
        use_cpu_initialization=True,
        params_dtype=dtype,
        bf16=dtype == torch.bfloat16,
        **options,
    )
    spec = get_moe_module_spec(use_te=False, num_experts=EXPERTS, moe_grouped_gemm=False)
    return spec(config=config, layer_number=1).to(device)


def check(options, dtype, device):
    rank, ranks = dist.get_rank(), dist.get_world_size()
    layer = make_layer(options, dtype, device)
    experts = layer.experts.local_experts
    here = slice(rank * len(experts), (rank + 1) * len(experts))
    equal, unequal = [24] * ranks, [5 + 9 * each for each in range(ranks)]
    batches = [(equal, False), (unequal, False), (equal, True)]
    for counts, has_idle_rank in batches[: 1 if layer.config.moe_expert_capacity_factor else None]:
        torch.manual_seed(0)
        shapes = (EXPERTS, HIDDEN), (EXPERTS, INNER, HIDDEN), (EXPERTS, HIDDEN, INNER)
        x, out_grad, router, up, down = (
            (torch.randn(shape) / 4).to(device, dtype).float().requires_grad_()
            for shape in [(sum(counts), HIDDEN)] * 2 + list(shapes)
        )
        if has_idle_rank:  # No token chooses an expert of the last rank.
            x.data[:, 0], router.data[-len(experts) :, 0] = 1, -16
        expected = plain_layer(x, router, up, down)
        expected.backward(out_grad)

        layer.zero_grad()
        layer.router.weight.data.copy_(router)
        for expert, first, second in zip(experts, up[here], down[here], strict=True):
            expert.linear_fc1.weight.data.copy_(first)
            expert.linear_fc2.weight.data.copy_(second)
        tokens = slice(sum(counts[:rank]), sum(counts[: rank + 1]))
        own_x = x[tokens].detach().to(dtype).requires_grad_()
        out = layer(own_x[:, None])[0][:, 0]
        out.backward(out_grad[tokens].to(dtype))
        router_grad = layer.router.weight.grad.float()
        dist.all_reduce(router_grad)

        for name, (actual, wanted) in {
            "output": (out, expected[tokens]),
            "tokens": (own_x.grad, x.grad[tokens]),
            "router": (router_grad, router.grad),
            "fc1": (torch.stack([e.linear_fc1.weight.grad for e in experts]), up.grad[here]),
            "fc2": (torch.stack([e.linear_fc2.weight.grad for e in experts]), down.grad[here]),
        }.items():
            error, allowed = (actual - wanted).norm(), TOLERANCES[dtype] * wanted.norm()
            assert error <= allowed, f"{options}, {dtype}: {name} is off by {error}, not {allowed}"


def stand_in_for_a_gpu():
    """Megatron puts a few tensors on the current GPU, whatever its inputs are."""
    zeros = torch.zeros
    torch.cuda.current_device = lambda: "cpu"
    torch.zeros = lambda *size, device=None, **options: zeros(*size, **options)


def main(device):
    if device.type == "cpu":
        stand_in_for_a_gpu()
    parallel_state.initialize_model_parallel(expert_model_parallel_size=dist.get_world_size())
    for options in CASES:
        for dtype in TOLERANCES:
            check(options, dtype, device)
        report_right(f"MoELayer with {list(options.values())}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(start_rank())
