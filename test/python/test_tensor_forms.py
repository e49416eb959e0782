"""Sparse tensors, and several tensors of one rank in a call, compared with gloo."""

import pytest
import torch
import torch.distributed as dist
from torch import nn


def sparse(world, device):
    """Rank 1 has no entries, and the others' repeat and overlap."""
    count = 0 if world.rank == 1 else 5 + world.rank
    indices, values = torch.randint(3, (2, count)), torch.randint(9, (count, 2)).float()
    return torch.sparse_coo_tensor(indices, values, (3, 4, 2), check_invariants=True).to(device)


@pytest.mark.ranks(3)
@pytest.mark.parametrize("async_op", [False, True])
def test_sparse_tensors_are_summed(world, async_op):
    tensor = sparse(world, world.device)
    expected = tensor.to_dense().cpu()
    dist.all_reduce(expected, group=world.gloo)
    if work := dist.all_reduce(tensor, async_op=async_op):
        assert torch.equal(work.get_future().wait()[0].to_dense().cpu(), expected)
    assert tensor.is_coalesced()
    assert torch.equal(tensor.to_dense().cpu(), expected)


@pytest.mark.ranks(1, 3, devices=["cpu"])
def test_sparse_sums_stay_open_beside_later_calls(world):
    """Each rank starts its calls only after the rank before it has started all of them."""
    lengths = [100_000, 3, 0, 3, 5000] * 4
    tensors = [(torch.randint(3, (length, 2)) * 1.0).to_sparse(1) for length in lengths]
    tensors[2::3] = [tensor.to_dense() for tensor in tensors[2::3]]
    expected = [tensor.to_dense().clone() for tensor in tensors]
    for each in expected:
        dist.all_reduce(each, group=world.gloo)

    if world.rank > 0:
        dist.recv(torch.empty(1), world.rank - 1)
    works = [dist.all_reduce(tensor, async_op=True) for tensor in tensors[:-1]]
    if world.rank < world.size - 1:
        assert not works[0].is_completed()
        dist.send(torch.empty(1), world.rank + 1)
    if last := dist.all_reduce(tensors[-1], async_op=world.rank == 0):
        works.append(last)
    for work in reversed(works):
        work.wait()
    torch.testing.assert_close([tensor.to_dense() for tensor in tensors], expected)


@pytest.mark.ranks(2, devices=["cpu"])
def test_a_callback_may_wait_beside_an_open_sparse_sum(world):
    first, second = (torch.ones(4).to_sparse() for _ in range(2))

    def sum_both(_):
        work = dist.all_reduce(first, async_op=True)
        dist.all_reduce(second)
        work.wait()

    if world.rank == 1:
        dist.barrier(world.gloo)
    done = dist.barrier(async_op=True).get_future().then(sum_both)
    if world.rank == 0:  # Its callback is now sure to run on the background thread.
        dist.barrier(world.gloo)
    done.wait()
    assert first.to_dense().tolist() == second.to_dense().tolist() == [2] * 4


@pytest.mark.ranks(2)
def test_sparse_tensors_of_different_shapes_are_refused(world):
    with pytest.raises(ValueError, match="differ in shape"):
        dist.all_reduce(torch.ones(4 + world.rank, device=world.device).to_sparse())
    dist.all_reduce(tensor := torch.ones(4, device=world.device).to_sparse())
    assert tensor.to_dense().tolist() == [2] * 4


@pytest.mark.ranks(2)
def test_ddp_averages_sparse_gradients(world):
    model = nn.parallel.DistributedDataParallel(nn.Embedding(4, 2, sparse=True).to(world.device))
    model(torch.tensor([world.rank, 3], device=world.device)).sum().backward()
    assert model.module.weight.grad.to_dense()[:, 0].tolist() == [0.5, 0.5, 0, 1]


def on_both(world, call):
    """Gives `call` a group and three tensors, and compares what it returns."""
    tensors = [torch.randint(1, 4, (2, 3)) for _ in range(3)]
    expected = call(world.gloo, [tensor.clone() for tensor in tensors])
    got = call(dist.group.WORLD, [tensor.to(world.device) for tensor in tensors])
    torch.testing.assert_close(got, expected, check_device=False)


@pytest.mark.ranks(2)
@pytest.mark.parametrize("op", ["SUM", "PRODUCT", "MIN", "MAX", "BAND", "BOR", "BXOR"])
def test_several_tensors_are_reduced_together(world, op):
    def call(group, tensors):
        group.allreduce(tensors, getattr(dist.ReduceOp, op)).wait()
        return tensors

    on_both(world, call)


@pytest.mark.ranks(2)
def test_several_tensors_are_broadcast_and_gathered(world):
    def broadcast(group, tensors):
        options = dist.BroadcastOptions()
        options.rootRank, options.rootTensor = 1, 2
        group.broadcast(tensors, options).wait()
        return tensors

    def gather(group, tensors):
        outputs = [[torch.empty_like(one) for one in tensors * world.size] for _ in tensors]
        group.allgather(outputs, tensors).wait()
        return outputs

    on_both(world, broadcast)
    on_both(world, gather)
