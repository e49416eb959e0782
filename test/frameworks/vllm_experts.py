"""Usage: stretto-run torchrun --nproc-per-node 4 vllm_experts.py cpu|cuda

The two DeepEP prepare-and-finalize classes of vLLM 0.36, against the layer in plain torch.

vLLM's CUDA platform loads kernels that were compiled for one version of torch, so its generic
platform stands in. Mocks stand in for two compiled grammar engines, of which only names are read.
"""

import importlib.machinery
import os
import sys
from unittest import mock

import torch
import torch.distributed as dist
from starting import report_right, start_rank
from vllm import platforms
from vllm.platforms.interface import UnspecifiedPlatform

platforms.current_platform = UnspecifiedPlatform()
for package in ("llguidance", "xgrammar"):
    sys.modules[package] = mock.MagicMock(__spec__=importlib.machinery.ModuleSpec(package, None))
os.environ["VLLM_DEEPEPLL_NVFP4_DISPATCH"] = "1"

import deep_ep  # noqa: E402
from vllm.model_executor.layers.fused_moe import topk_weight_and_reduce as reductions  # noqa: E402
from vllm.model_executor.layers.fused_moe.config import FusedMoEQuantConfig  # noqa: E402
from vllm.model_executor.layers.fused_moe.prepare_finalize import deepep_ht, deepep_ll  # noqa: E402
from vllm.model_executor.layers.quantization.utils import nvfp4_emulation_utils  # noqa: E402

HIDDEN, LOCAL_EXPERTS, TOP_K, MOST_TOKENS = 2048, 4, 3, 40
E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6]


def gain_of(expert):
    return 1 + expert / 8


def make_batch(device, step):
    """Rank 1 has no tokens in step 0."""
    rank, experts = dist.get_rank(), dist.get_world_size() * LOCAL_EXPERTS
    torch.manual_seed(100 * step + rank)
    tokens = 0 if (rank, step) == (1, 0) else 10 + 7 * rank
    weights, chosen = torch.rand(tokens, experts).to(device).topk(TOP_K)
    return torch.randn(tokens, HIDDEN).to(device, torch.bfloat16), weights, chosen


def run_layer(stages, batch, quantisation, experts, reduction, overlaps):
    x, weights, chosen = batch
    routing = weights, chosen, dist.get_world_size() * LOCAL_EXPERTS, None, False, quantisation
    out = torch.empty_like(x)
    if not overlaps:
        outputs = experts(*stages.prepare(x, *routing))
        stages.finalize(out, outputs, weights, chosen, False, reduction)
        return out
    outputs = experts(*finish(stages.prepare_async(x, *routing)))
    finish(stages.finalize_async(out, outputs, weights, chosen, False, reduction))
    return out


def finish(steps):
    return [step() for step in (steps if isinstance(steps, tuple) else (steps,))][-1]


def check(name, stages, quantisation, experts, reduction, device, rounded=None, tolerance=0.02):
    def compare(out, x, weights, chosen):
        arrived = rounded(x) if rounded else x
        expected = arrived.float() * (weights * gain_of(chosen)).sum(1, keepdim=True)
        torch.testing.assert_close(out.float(), expected, rtol=tolerance, atol=1e-3)

    for step in range(2):
        batch = make_batch(device, step)
        compare(run_layer(stages, batch, quantisation, experts, reduction, step == 1), *batch)
    report_right(name)
    # vLLM decodes in graphs, with this class alone.
    if device.type == "cuda" and isinstance(stages, deepep_ll.DeepEPLLPrepareAndFinalize):
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            out = run_layer(stages, batch, quantisation, experts, reduction, overlaps=True)
        for step in range(2, 5):
            for captured, fresh in zip(batch, make_batch(device, step), strict=True):
                captured.copy_(fresh)
            graph.replay()
            compare(out, *batch)
        report_right(f"{name}, in a graph")


def check_high_throughput(group, device):
    first = group.rank() * LOCAL_EXPERTS

    def experts(rows, scales, counts, chosen, weights):
        is_here = (chosen >= first) & (chosen < first + LOCAL_EXPERTS)
        arrived = (chosen[is_here] - first).bincount(minlength=LOCAL_EXPERTS)
        assert counts.expert_num_tokens.tolist() == arrived.tolist()
        return (rows * (weights * gain_of(chosen) * is_here).sum(1, keepdim=True)).bfloat16()

    buffer = deep_ep.Buffer(group, 1 << 30, 0, False, 1, explicitly_destroy=True)
    stages = deepep_ht.DeepEPHTPrepareAndFinalize(buffer, group.size(), group.size(), first)
    reduction = reductions.TopKWeightAndReduceNoOP()
    check("High throughput", stages, FusedMoEQuantConfig.make(), experts, reduction, device)
    buffer.destroy()


def check_low_latency(group, device):
    local = torch.arange(LOCAL_EXPERTS, device=device) + group.rank() * LOCAL_EXPERTS
    global_scales = torch.full((LOCAL_EXPERTS,), 448 * 6 / 5.5, device=device)
    value_of_code = torch.tensor(E2M1 + [-value for value in E2M1], device=device)

    def experts(slabs, scales, *_):
        if slabs.dtype == torch.float8_e4m3fn:
            slabs = deepep_ll.dequant_fp8(slabs, scales)
        elif slabs.dtype == torch.uint8:
            values = value_of_code[torch.stack([slabs & 15, slabs >> 4], 3).flatten(2).long()]
            by_row = scales.float().permute(5, 2, 1, 0, 4, 3).reshape(len(slabs), -1, HIDDEN // 16)
            slabs = values * by_row[:, : slabs.shape[1]].repeat_interleave(16, 2) / global_scales[0]
        return (slabs * gain_of(local)[:, None, None]).bfloat16()

    def as_nvfp4(x):
        values, scales = nvfp4_emulation_utils.ref_nvfp4_quant(x, global_scales[0], 16)
        return values * scales.repeat_interleave(16, 1) / global_scales[0]

    buffer = deep_ep.Buffer(group, 1 << 30, 0, True, LOCAL_EXPERTS, explicitly_destroy=True)
    make, reduction = FusedMoEQuantConfig.make, reductions.TopKWeightAndReduceDelegate()
    for name, quantisation, options in [
        ("BF16", make(), {}),
        ("FP8", make(torch.float8_e4m3fn, block_shape=[128, 128]), {"tolerance": 0.08}),
        ("NVFP4", make("nvfp4", a1_gscale=global_scales), {"rounded": as_nvfp4}),
    ]:
        stages = deepep_ll.DeepEPLLPrepareAndFinalize(
            buffer, MOST_TOKENS, group.size(), use_fp8_dispatch=name == "FP8"
        )
        check(f"Low latency, {name}", stages, quantisation, experts, reduction, device, **options)
    buffer.destroy()


def main(device):
    if device.type == "cpu":
        deepep_ht.mk.PIN_MEMORY = False
    group = dist.new_group(backend="gloo")  # vLLM gives DeepEP its CPU group.
    check_high_throughput(group, device)
    check_low_latency(group, device)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(start_rank())
