"""Asynchronous work and futures, and arguments that are refused."""

import os
import resource
import threading
import time
import weakref
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

from rig import ones


@pytest.mark.ranks(3)
def test_many_open_works_end_in_any_order(world):
    tensors = [ones(world, 1 + 977 * index) * index for index in range(40)]
    works = [dist.all_reduce(tensor, async_op=True) for tensor in tensors]
    for index in reversed(range(40)):
        assert works[index].wait()
        assert (works[index].get_future().wait()[0] == index * world.size).all()


@pytest.mark.ranks(2)
def test_work_moves_while_nobody_waits(world):
    tensor = ones(world, 4 << 20)
    work = dist.all_reduce(tensor, async_op=True)
    if world.rank == 0:
        while not work.is_completed():
            pass
    dist.barrier(world.gloo)  # Rank 1 is in here until rank 0 has all its data.
    work.wait()
    assert (tensor == 2).all()


@pytest.mark.ranks(2)
def test_barrier_ends_dropped_work(world):
    tensor = ones(world, 2 << 20)
    dist.all_reduce(tensor[::2], async_op=True)
    dist.barrier()
    assert (tensor.view(-1, 2).cpu() == torch.tensor([2, 1])).all()


@pytest.mark.ranks(2)
@pytest.mark.parametrize("runs_in_wait", [False, True])
def test_a_callback_may_wait_for_another_collective(world, runs_in_wait):
    def reduce_again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0] + 1

    # CUDA loads the kernel for `+` now. In the callback that would wait for the absent rank.
    tensor = ones(world, 100_000) + 0
    dist.all_reduce(tensor)
    if world.rank == 1:
        dist.recv(torch.empty(1), 0, world.gloo)
        time.sleep(0.1)  # Rank 0 is then most likely waiting.
    work = dist.all_reduce(tensor, async_op=True)
    future = work.get_future().then(reduce_again)
    if world.rank == 0:
        dist.send(torch.empty(1), 1, world.gloo)
    if runs_in_wait:
        work.wait()
    assert (future.wait() == 9).all()


@pytest.mark.ranks(2, devices=["cpu"])
def test_tensors_live_as_long_as_their_operation(world):
    if world.rank == 1:
        dist.barrier(world.gloo)
    tensor = ones(world, 1 << 20)
    storage = weakref.ref(tensor.untyped_storage())
    dist.all_reduce(tensor, async_op=True)
    if world.rank == 0:
        del tensor
        assert storage() is not None
        dist.barrier(world.gloo)
        while storage() is not None:
            time.sleep(0.001)
    dist.barrier()
    assert world.rank == 0 or (tensor == 2).all()


@pytest.mark.ranks(2, devices=["cpu"])
def test_a_wait_lets_other_threads_run(world):
    def call_peer():
        time.sleep(0.1)
        dist.barrier(world.gloo)

    thread = threading.Thread(target=call_peer)
    thread.start()
    if world.rank == 1:
        thread.join()
    tensor = ones(world)
    dist.all_reduce(tensor)
    thread.join()
    assert (tensor == 2).all()


@pytest.mark.ranks(2)
def test_a_wait_that_times_out_can_be_repeated(world):
    tensor = ones(world)
    dist.all_reduce(tensor)
    if world.rank == 1:
        dist.barrier(world.gloo)
    work = dist.all_reduce(tensor, async_op=True)
    if world.rank == 0:
        with pytest.raises(dist.DistBackendError, match="ALLREDUCE timed out after 50 ms"):
            work.wait(timedelta(milliseconds=50))
        assert not work.is_completed()
        dist.barrier(world.gloo)
    work.wait()
    assert (tensor == 4).all()


@pytest.mark.ranks(2)
def test_parameters_and_inference_tensors_are_written(world):
    parameter = torch.nn.Parameter(ones(world, 6).view(2, 3).t() * world.rank)
    dist.broadcast(parameter, 1, async_op=True).wait()
    assert (parameter == 1).all()
    with torch.inference_mode():
        tensor = ones(world, 6)[::2]
        dist.all_reduce(tensor, async_op=True).get_future().wait()
    assert (tensor == 2).all()


@pytest.mark.ranks(2)
def test_bad_arguments_are_refused_and_harm_nothing(world):
    good, short, peer = ones(world), ones(world, 3), 1 - world.rank
    batch = [dist.P2POp(dist.isend, good, peer), dist.P2POp(dist.irecv, good.expand(2, 4), peer)]
    ops = dist.ReduceOp
    for error, cause, call, *arguments in [
        (ValueError, "does not hold 3 for each of 2", dist.all_gather_into_tensor, good, short),
        (ValueError, "does not hold 3 for each of 2", dist.reduce_scatter_tensor, short, good),
        (ValueError, "a list of 1 tensors", dist.all_gather, [good], good),
        (ValueError, "own entry in the list has 3", dist.all_gather, [short, short], good),
        (TypeError, "one dtype", dist.all_gather_into_tensor, ones(world, 8), good.int()),
        (ValueError, "3 rows cannot be split equally", dist.all_to_all_single, short, short),
        (ValueError, "do not divide up 4", dist.all_to_all_single, good, good, [2, 2], [5, -1]),
        (ValueError, "1 split sizes", dist.all_to_all_single, good, good, [4], [4]),
        (ValueError, "expanded", dist.all_reduce, good.expand(2, 4)),
        (TypeError, "take integers", dist.all_reduce, good, ops.BOR),
        (TypeError, "cannot be averaged", dist.all_reduce, good.bool(), ops.AVG),
        (ValueError, "the root is rank 5", dist.group.WORLD.broadcast, good, 5),
        (ValueError, "to itself", dist.isend, good, world.rank),
        *[(NotImplementedError, "name the sender", dist.recv, good)] * good.is_cuda,
        (ValueError, "one shape", dist.group.WORLD.allreduce, [good, short]),
        (ValueError, "only be summed", dist.all_reduce, good.to_sparse(), ops.MAX),
        (ValueError, "expanded", dist.batch_isend_irecv, batch),
    ]:
        with pytest.raises(error, match=cause):
            call(*arguments)
    dist.distributed_c10d._world.pg_coalesce_state.clear()  # torch leaves the refused batch open.
    dist.all_reduce(good)
    assert (good == 2).all()


@pytest.mark.ranks(2, devices=["cpu"])
def test_a_long_wait_naps_while_another_process_shares_its_core(world):
    def naps():
        return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw

    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        dist.barrier()
        before = naps()
        for _ in range(200 * world.rank):
            time.sleep(0.002)
            sum(range(3000))
        dist.barrier()
    finally:
        os.sched_setaffinity(0, cores)
    assert naps() - before > 20
