"""Usage: stretto-run torchrun --nproc-per-node 4 transformers_experts.py cpu|cuda

Mixtral and Qwen3-MoE of transformers 5.27 with ep_implementation="stretto", against one process.
"""

import functools
import tempfile

import torch
import torch.distributed as dist
from starting import report_right, start_rank
from torch.distributed.tensor import DTensor
from transformers import AutoModelForCausalLM, MixtralConfig, Qwen3MoeConfig, logging
from transformers.distributed import DistributedConfig

import stretto.transformers  # noqa: F401 - It registers the implementation.

SIZES = {
    "vocab_size": 64,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "num_experts_per_tok": 2,
    "initializer_range": 0.2,
}
MODELS = [
    MixtralConfig(num_local_experts=8, **SIZES),
    Qwen3MoeConfig(num_experts=8, moe_intermediate_size=16, **SIZES),
]
# Tensor parallelism, FSDP and expert parallelism.
SPLITS = [(1, 4, 4), (2, 2, 4), (4, 1, 4), (2, 2, 2)]
# One token, the same in all batches, leaves some ranks no slice and some experts' ranks no rows.
LENGTHS = [7, 1]


def logits_of(model, tokens):
    logits = model(tokens).logits
    return logits.full_tensor() if isinstance(logits, DTensor) else logits


def assert_near(actual, expected, name):
    if actual.dtype == torch.bfloat16:
        # With one token, the queries' and keys' gradients are zero.
        error, size = (actual.float() - expected).norm(), expected.float().norm()
        assert error < 0.05 * size + 1e-5, f"{name} is off by {error} of {size}"
    else:
        named = f"{name}: {{}}".format
        torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-5, msg=named)


def check(folder, tp_size, fsdp_size, ep_size, device, dtype=torch.float32):
    sizes = DistributedConfig(
        tp_size=tp_size, fsdp_size=fsdp_size, ep_size=ep_size, ep_implementation="stretto"
    )
    # On a GPU it would otherwise download kernels.
    options = {"use_kernels": False, "dtype": dtype}
    load = functools.partial(AutoModelForCausalLM.from_pretrained, folder, **options)
    split, whole = load(distributed_config=sizes).train(), load().to(device).train()
    for length in LENGTHS:
        torch.manual_seed(length)
        tokens = torch.randint(64, (fsdp_size, length), device=device)
        tokens[:, 0] = 5
        own = tokens[dist.get_rank() // tp_size, None]
        for model, batch in ((whole, tokens), (split, own)):
            model.zero_grad()
            logits_of(model, batch).sin().mean().backward()
        for name, parameter in split.named_parameters():
            grad = parameter.grad
            grad = grad.full_tensor() if isinstance(grad, DTensor) else grad
            assert_near(grad, whole.get_parameter(name).grad, name)
    with torch.no_grad():
        assert_near(logits_of(split, own), logits_of(whole, own), "logits")


def main(device):
    logging.disable_progress_bar()
    for config in MODELS:
        with tempfile.TemporaryDirectory() as own_folder:
            torch.manual_seed(0)
            folders = [own_folder]
            dist.broadcast_object_list(folders)
            AutoModelForCausalLM.from_config(config).save_pretrained(folders[0])
            dist.barrier()
            for split in SPLITS:
                check(folders[0], *split, device)
                report_right(f"{config.model_type} with TP, FSDP and EP of {split}")
            # Tensor parallelism would round the router's input differently, and change its choices.
            check(folders[0], *SPLITS[0], device, torch.bfloat16)
            report_right(f"{config.model_type} in BF16")
            dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(start_rank())
