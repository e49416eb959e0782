"""Usage: failing_job.py DEVICE FIRST_SEED TRIALS

In each trial, ranks compute and save checkpoints as a program would that never checks for errors,
until one rank is killed or stopped at a random moment. No survivor may then save a wrong checkpoint
or exit with status 0, and each must name that rank. Prints how long they took to end.
"""

import mmap
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

import stretto
from stretto import ep

TIMEOUT = 6
WIDTH = 256


def total(step, size):
    """The sum over all ranks of `step + rank`."""
    return size * step + size * (size - 1) // 2


def ddp(rank, size, device):
    model = torch.nn.Linear(WIDTH, WIDTH, bias=False, device=device)
    torch.nn.init.zeros_(model.weight)
    net = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(net.parameters(), 1.0)

    def run(step):
        optimizer.zero_grad()
        model.weight.data.zero_()
        net(torch.full((WIDTH,), -float(size * (step + rank)), device=device)).sum().backward()
        optimizer.step()
        return model.weight.detach()

    return run


def all_reduce(x, size):
    out = x.clone()
    dist.all_reduce(out)
    return out


def messages(x, size):
    rank, parts = dist.get_rank(), [torch.zeros_like(x) for _ in range(size)]
    others = [peer for peer in range(size) if peer != rank]
    batch = [dist.P2POp(dist.isend, x, peer) for peer in others]
    batch += [dist.P2POp(dist.irecv, parts[peer], peer) for peer in others]
    for work in dist.batch_isend_irecv(batch):
        work.wait()
    return x + sum(parts)


def experts(x, size):
    """Each token visits every rank's expert, which returns that rank's own value."""
    chosen = torch.arange(size, device=x.device).expand(len(x), size)
    plan = ep.plan(chosen, size, capacity=size * len(x), max_tokens=len(x))
    return ep.combine(ep.dispatch(torch.zeros_like(x), plan).rows + x[0], plan)


def matmul(x, size):
    """In two digits, which BF16 holds."""
    digits = x[:1, :1] // 32, x[:1, :1] % 32
    eye = torch.eye(WIDTH, dtype=torch.bfloat16, device=x.device)
    high, low = (
        stretto.scaled_matmul_reduce_scatter(digit.bfloat16().repeat(16 * size, WIDTH), eye)
        for digit in digits
    )
    return 32 * high.float() + low.float()


def eager(layer):
    def prepare(rank, size, device):
        return lambda step: layer(torch.full((64, WIDTH), float(step + rank), device=device), size)

    return prepare


def replayed(layer):
    def prepare(rank, size, device):
        x = torch.zeros(64, WIDTH, device=device)
        layer(x, size)
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            out = layer(x, size)

        def run(step):
            x.fill_(step + rank)
            graph.replay()
            return out

        return run

    return prepare


WORKLOADS = {
    "ddp": ddp,
    "experts": eager(experts),
    "messages": eager(messages),
    "ddp across nodes": ddp,
}
GPU_WORKLOADS = {
    "replayed all_reduce": replayed(all_reduce),
    "replayed experts": replayed(experts),
    "matmul": eager(matmul),
    "experts across nodes": eager(experts),
}


def run_rank(name, rank, size, device_type, folder, steps):
    """`steps` has the step that each rank has saved, and then the one at which all are done."""
    os.dup2(os.open(folder / f"log{rank}", os.O_WRONLY | os.O_CREAT), 2)
    os.environ.update(UCC_TL_CUDA_WAIT_TIMEOUT=str(TIMEOUT), UCX_NET_DEVICES="lo")
    if "across nodes" in name:
        os.environ["UCC_NODE_MAP"] = str(rank)
    torch.set_num_threads(1)
    device = torch.device("cpu")
    if device_type == "cuda":
        device = torch.device("cuda", rank % torch.cuda.device_count())
        torch.cuda.set_device(device)
    patience = timedelta(seconds=TIMEOUT if device_type == "cpu" else 10 * TIMEOUT)
    dist.init_process_group("stretto", f"file://{folder}/store", patience, size, rank)
    run = {**WORKLOADS, **GPU_WORKLOADS}[name](rank, size, device)
    step = 0
    while step < steps[size]:
        step += 1
        values = run(step).cpu().unique().tolist()
        with open(folder / f"checkpoints{rank}", "a") as checkpoints:
            print(step, *values, file=checkpoints)
        steps[rank] = step
        dist.group.WORLD.set_timeout(timedelta(seconds=TIMEOUT))
        time.sleep(0.001)


def wait_for(pid, deadline):
    """Returns its exit code, or None if it had to be killed."""
    while time.monotonic() < deadline:
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            return os.waitstatus_to_exitcode(status)
        time.sleep(0.005)
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
    return None


def trial(seed, device_type, folder):
    """Returns what went wrong."""
    draw = random.Random(seed)
    names = [*WORKLOADS, *(GPU_WORKLOADS if device_type == "cuda" else ())]
    name, size = names[seed % len(names)], draw.choice([2, 2, 4])
    victim, fault = draw.randrange(size), draw.choice([signal.SIGKILL] * 2 + [signal.SIGSTOP])
    steps = memoryview(mmap.mmap(-1, 8 * (size + 1))).cast("q")
    steps[size] = 1 << 40
    pids = []
    for rank in range(size):
        pids.append(os.fork())
        if pids[-1] == 0:
            run_rank(name, rank, size, device_type, folder, steps)
            sys.exit(0)
    deadline = time.monotonic() + 100
    while min(steps[:size]) < 3 and time.monotonic() < deadline:
        if any(os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) for pid in pids):
            break
        time.sleep(0.01)
    faults = [] if min(steps[:size]) >= 3 else ["the ranks did not get going"]
    time.sleep(draw.uniform(0, 0.1))
    os.kill(pids[victim], fault)
    fault_time, steps[size] = time.monotonic(), max(steps[:size]) + 20
    survivors = [rank for rank in range(size) if rank != victim]
    codes = [wait_for(pids[rank], fault_time + 100) for rank in survivors]
    print(
        f"{seed}\t{name}\t{size} ranks\t{fault.name}\t{time.monotonic() - fault_time:.2f} s",
        flush=True,
    )
    wait_for(pids[victim], 0)

    logs = [(folder / f"log{rank}").read_text() for rank in survivors]
    faults += [f"a survivor ended with {code}" for code in codes if code != 1]
    # After a stop, a rank may have been waiting for one that waited for the victim.
    if not (all if fault == signal.SIGKILL else any)(f"pid {pids[victim]})" in log for log in logs):
        faults.append(f"rank {victim} (pid {pids[victim]}) is not named")
    for path in folder.glob("checkpoints*"):
        for line in path.read_text().split("\n")[:-1]:
            step, *values = map(float, line.split())
            if values != [total(step, size)]:
                faults.append(f"{path.name} has {values[:4]} in step {step:g}")
    return [*faults[:5], *(log[-1500:] for log in logs)] if faults else []


def main(device_type, first_seed, trials):
    failed = 0
    for seed in range(first_seed, first_seed + trials):
        folder = Path(tempfile.mkdtemp())
        if faults := trial(seed, device_type, folder):
            print(f"trial {seed} failed:", *faults, sep="\n", flush=True)
            failed += 1
        shutil.rmtree(folder)
    sys.exit(failed != 0)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
