"""Processes that stay alive and run one function after another, each as a rank."""

import contextlib
import dataclasses
import faulthandler
import multiprocessing
import os
import signal
import tempfile
import threading
import time
import traceback
from datetime import timedelta
from multiprocessing.connection import wait

import torch
import torch.distributed as dist

import stretto  # noqa: F401 - It registers the backend.

# Importing torch takes seconds, and forking a process that has done so takes none.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["stretto", "pytest", "torch._dynamo"])

TIME_LIMIT = float(os.environ.get("STRETTO_PYTEST_LIMIT", "240"))
# How long the other ranks get to report once one has failed, and all to leave at the end.
GRACE = 2
# For tests of a program that means to outlive the failure of a GPU call.
OUTLIVING = {"TORCH_NCCL_ASYNC_ERROR_HANDLING": "2"}


@dataclasses.dataclass
class World:
    """What a test knows on each rank. The default group is Stretto's."""

    rank: int
    size: int
    device: torch.device
    gloo: dist.ProcessGroup  # The same ranks.


def ones(world, count=4):
    return torch.ones(count, device=world.device)


def press_ctrl_c_when(is_time):
    def watch():
        while not is_time():
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=watch, daemon=True).start()


_gloo = None


def _serve(connection, environment):
    os.environ.update(GLOO_SOCKET_IFNAME="lo", UCX_NET_DEVICES="lo", **environment)
    torch.set_num_threads(1)
    for function, arguments in iter(connection.recv, None):
        faulthandler.dump_traceback_later(TIME_LIMIT - 1)  # It shows where a rank hangs.
        try:
            connection.send((True, function(*arguments)))
        except BaseException:
            connection.send((False, traceback.format_exc()))
        faulthandler.cancel_dump_traceback_later()


def _join_world(rank, size, path, timeout):
    global _gloo
    if dist.is_initialized():
        dist.destroy_process_group()
    if rank < size:
        store = dist.FileStore(path)
        dist.init_process_group("stretto", store=store, rank=rank, world_size=size, timeout=timeout)
        _gloo = dist.new_group(backend="gloo")


def _run_in_world(rank, function, device_type, keywords):
    device = torch.device("cpu")
    if device_type == "cuda":
        device = torch.device("cuda", rank % torch.cuda.device_count())
        torch.cuda.set_device(device)
    torch.manual_seed(rank)
    return function(world=World(rank, dist.get_world_size(), device, _gloo), **keywords)


class Ranks:
    """`nodes`, such as "0011", makes this machine stand for several.

    With `own_hosts`, NCCL takes each process for a host, and so lets them share a GPU.
    """

    def __init__(self, count, nodes=None, environment=None, own_hosts=False):
        self._folder = tempfile.TemporaryDirectory()
        self._worlds = 0
        self.size = 0
        self.processes = []
        self._connections = []
        for rank in range(count):
            ours, theirs = _processes.Pipe()
            own = {**(environment or {}), **({"UCC_NODE_MAP": nodes[rank]} if nodes else {})}
            own.update({"NCCL_HOSTID": str(rank)} if own_hosts else {})
            self.processes.append(_processes.Process(target=_serve, args=(theirs, own)))
            self.processes[-1].start()
            self._connections.append(ours)
            theirs.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        """Asks before it kills, since killing a GPU's client can upset the others under MPS."""
        for connection in self._connections:
            with contextlib.suppress(OSError):
                connection.send(None)
        deadline = time.monotonic() + GRACE
        for process in self.processes:
            process.join(max(deadline - time.monotonic(), 0))
            process.kill()
            process.join()
        self._folder.cleanup()

    def form_world(self, size, timeout=timedelta(seconds=TIME_LIMIT / 2)):
        """Makes the first `size` processes the default group."""
        self._worlds += 1
        self.size = size
        path = os.path.join(self._folder.name, str(self._worlds))
        self._call(len(self.processes), _join_world, (size, path, timeout))

    def run(self, function, device="cpu", dying=(), **keywords):
        """Returns function(world, **keywords) of each rank, and None for the `dying` ones."""
        return self._call(self.size, _run_in_world, (function, device, keywords), dying)

    def _call(self, count, function, arguments, dying=()):
        pending = {self._connections[rank]: rank for rank in range(count)}
        for connection, rank in pending.items():
            connection.send((function, (rank, *arguments)))
        results, failures = [None] * count, []
        deadline = time.monotonic() + TIME_LIMIT
        while pending and (ready := wait(pending, max(deadline - time.monotonic(), 0))):
            for connection in ready:
                rank = pending.pop(connection)
                try:
                    succeeded, results[rank] = connection.recv()
                except EOFError:
                    self.processes[rank].join()
                    if rank not in dying:
                        failures.append(f"rank {rank} exited: {self.processes[rank].exitcode}")
                else:
                    if not succeeded:
                        failures.append(f"rank {rank}: {results[rank]}")
            if failures:
                deadline = min(deadline, time.monotonic() + GRACE)
        failures += [f"rank {rank} did not finish" for rank in pending.values()]
        if failures:
            raise AssertionError("\n".join(failures))
        return results
