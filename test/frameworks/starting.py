"""How the programs for Mixture-of-Experts frameworks start. Like them, it does not name Stretto."""

import os
import sys

import torch
import torch.distributed as dist


def start_rank():
    """Joins the job on the device that the program's argument names, and returns that."""
    device = torch.device(sys.argv[1])
    if device.type == "cuda":
        # Ranks may have to share a GPU, and transformers picks one by this variable.
        index = int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count()
        os.environ["LOCAL_RANK"] = str(index)
        torch.cuda.set_device(index)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    return device


def report_right(case):
    if dist.get_rank() == 0:
        print(f"{case}: right", flush=True)
