"""stretto.empty and the memory pool."""

import os
import threading

import pytest
import torch

import stretto
from experts import LOCAL_EXPERTS, is_peer_visible, make_batches
from stretto import ep


@pytest.mark.ranks(1)
def test_empty_makes_ordinary_tensors_in_peer_visible_memory(world):
    for size in [(3, 5), ((2, 0, 4),), ((),), (1_000_003,)]:
        tensor = stretto.empty(*size, dtype=torch.bfloat16, device=world.device)
        like = torch.empty(*size, dtype=torch.bfloat16, device=world.device)
        assert (tensor.shape, tensor.stride()) == (like.shape, like.stride())
        assert (tensor.dtype, tensor.device) == (like.dtype, like.device)
        assert tensor.numel() == 0 or (is_peer_visible(tensor) and not is_peer_visible(like))
        assert tensor.fill_(2).float().sum() == 2 * like.numel()

    a = torch.randn(4, 4, device=world.device)
    out = stretto.empty(4, 4, device=world.device)
    torch.testing.assert_close(torch.mm(a, a, out=out), a @ a)
    assert is_peer_visible(out)


@pytest.mark.ranks(1)
def test_memory_is_reused_only_after_its_last_view(world):
    view = stretto.empty(1 << 20, device=world.device).fill_(1)[5:]
    places = {stretto.empty(1 << 20, device=world.device).zero_().data_ptr() for _ in range(20)}
    assert len(places) == 1
    assert view.all()


@pytest.mark.ranks(2)
def test_dispatched_tensors_can_be_freed_early_and_refilled(world):
    batch = make_batches(world, tokens=5)[world.rank]
    plan = ep.plan(batch.topk_idx, world.size * LOCAL_EXPERTS, layout="by_rank")
    received = ep.dispatch(batch.x, plan, batch.weights)
    expected = ep.combine(received.rows, plan)
    for tensor in received[:3]:
        saved, storage = tensor.clone(), tensor.untyped_storage()
        assert storage.resize_(0).nbytes() == 0
        storage.resize_(saved.nbytes)
        tensor.copy_(saved)
    assert torch.equal(ep.combine(received.rows, plan), expected)


@pytest.mark.ranks(1)
def test_impossible_sizes_raise(world):
    with pytest.raises(torch.OutOfMemoryError):
        stretto.empty(1 << 42, device=world.device)
    with pytest.raises(RuntimeError, match="negative"):
        stretto.empty(-1, device=world.device)
    with pytest.raises(ValueError, match="not on meta"):
        stretto.empty(1, device="meta")


@pytest.mark.ranks(1, devices=["cpu"])
def test_a_forked_child_does_not_free_its_parents_tensor(world):
    """The block is too large to be kept as a spare, and only its first pages are touched."""
    tensor = stretto.empty((1 << 28) + 1)[: 1 << 20].fill_(1)
    child = os.fork()
    if child == 0:
        del tensor
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    assert tensor.all()


@pytest.mark.ranks(1, devices=["cuda"])
def test_pool_nests_and_keeps_to_its_thread(world):
    made = {}

    def on_another_thread():
        made["outside"] = torch.ones(8, device=world.device)
        made["own"] = stretto.empty(8, device=world.device)

    with stretto.memory_pool():
        with stretto.memory_pool(world.device):
            made["inner"] = torch.ones(8, device=world.device)
        made["outer"] = made["inner"] * 2
        thread = threading.Thread(target=on_another_thread)
        thread.start()
        thread.join()
    made["after"] = made["inner"] * 2
    assert {name for name in made if is_peer_visible(made[name])} == {"inner", "outer", "own"}
