"""Every collective against gloo, which always runs on contiguous CPU tensors."""

import math

import pytest
import torch
import torch.distributed as dist
from torch.distributed import ReduceOp

pytestmark = pytest.mark.ranks(2, 3, 4)

FP8 = [torch.float8_e4m3fn, torch.float8_e5m2]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.int8, torch.uint8, torch.int32, torch.int64]


def same(ours, expected):
    assert ours.dtype == expected.dtype
    ours, expected = (t.float() if t.dtype in FP8 else t for t in (ours.cpu(), expected))
    assert torch.equal(ours, expected), f"{ours} is not {expected}"


def all_same(pairs, device):
    """Waits for a GPU only once, since each wait is slow where processes share it."""
    pairs = [(ours.to("cpu", non_blocking=True), expected) for ours, expected in pairs]
    if device.type == "cuda":
        torch.cuda.synchronize()
    for ours, expected in pairs:
        same(ours, expected)


def finish(work):
    if work is not None:
        work.wait()


class Side:
    """Makes the tensors of one run. Runs with equal seeds and shapes get equal values."""

    def __init__(self, world, dtype, rows, *, ours, strided=False, async_op=False):
        self.rank, self.size, self.rows = world.rank, world.size, rows
        self.last = world.size - 1
        self.options = {"group": None if ours else world.gloo, "async_op": async_op}
        self._device = world.device if ours else torch.device("cpu")
        self._dtype = dtype
        # gloo lacks FP8 and adds booleans as bytes, so it gets their values as floats.
        self._stored = torch.float32 if not ours and dtype in [*FP8, torch.bool] else dtype
        self._strided = strided
        self._random = torch.Generator().manual_seed(world.rank)

    def tensor(self, rows=None):
        """Its values are so small that sums are exact in every type."""
        shape = (self.rows if rows is None else rows, 3)
        values = torch.randint(3, shape, generator=self._random, dtype=torch.int8)
        values = values + 1j * values.flip(0) if self._dtype.is_complex else values
        values = values.to(self._dtype).to(self._stored)
        if self._device.type == "cuda":
            values = values.pin_memory().to(self._device, non_blocking=True)
        if not self._strided:
            return values
        gapped = torch.empty(3, 2 * shape[0], dtype=self._stored, device=self._device)
        return gapped.t()[::2].copy_(values)

    def one_each(self, rows_of=lambda _: None):
        return [self.tensor(rows_of(rank)) for rank in range(self.size)]

    def uneven(self, sender, receiver):
        return self.rows * ((sender + 2 * receiver) % 3)


def all_reduce(side):
    tensor = side.tensor()
    finish(dist.all_reduce(tensor, **side.options))
    return [tensor]


def reduce(side):
    tensor = side.tensor()
    finish(dist.reduce(tensor, side.last, **side.options))
    return [tensor] if side.rank == side.last else []


def reduce_scatter(side):
    output, inputs = side.tensor(), side.one_each()
    finish(dist.reduce_scatter(output, inputs, **side.options))
    return [output]


def reduce_scatter_tensor(side):
    output, whole = side.tensor(), side.tensor(side.rows * side.size)
    finish(dist.reduce_scatter_tensor(output, whole, **side.options))
    return [output]


def broadcast(side):
    tensor = side.tensor()
    finish(dist.broadcast(tensor, side.last, **side.options))
    return [tensor]


def all_gather(side):
    outputs, part = side.one_each(), side.tensor()
    finish(dist.all_gather(outputs, part, **side.options))
    return [*outputs, part]


def all_gather_into_tensor(side):
    output, part = side.tensor(side.rows * side.size), side.tensor()
    finish(dist.all_gather_into_tensor(output, part, **side.options))
    return [output, part]


def gather(side):
    outputs, part = side.one_each(), side.tensor()
    finish(dist.gather(part, outputs if side.rank == 1 else None, 1, **side.options))
    return [*outputs, part]


def scatter(side):
    output, inputs = side.tensor(), side.one_each()
    finish(dist.scatter(output, inputs if side.rank == 1 else None, 1, **side.options))
    return [output, *inputs]


def all_to_all_single(side):
    output, sent = side.tensor(side.rows * side.size), side.tensor(side.rows * side.size)
    finish(dist.all_to_all_single(output, sent, **side.options))
    return [output, sent]


def uneven_tensors(side):
    received_rows = [side.uneven(rank, side.rank) for rank in range(side.size)]
    sent_rows = [side.uneven(side.rank, rank) for rank in range(side.size)]
    return side.tensor(sum(received_rows)), side.tensor(sum(sent_rows)), received_rows, sent_rows


def all_to_all_with_splits(side):
    arguments = uneven_tensors(side)
    finish(dist.all_to_all_single(*arguments, **side.options))
    return arguments[:2]


def all_to_all(side):
    if side.options["group"] is not None:  # gloo has no uneven lists.
        return all_to_all_with_splits(side)
    output, sent, received_rows, sent_rows = uneven_tensors(side)
    lists = list(output.split(received_rows)), list(sent.split(sent_rows))
    finish(dist.all_to_all(*lists, **side.options))
    return output, sent


def batch_isend_irecv(side):
    sent, received = side.one_each(), side.one_each()
    peers = [rank for rank in range(side.size) if rank != side.rank]
    group = side.options["group"]
    batch = [dist.P2POp(dist.irecv, received[peer], peer, group) for peer in peers]
    batch += [dist.P2POp(dist.isend, sent[peer], peer, group) for peer in peers]
    for work in dist.batch_isend_irecv(batch):
        work.wait()
    return sent + received


def send_and_recv(side):
    tensor = side.tensor()
    if side.rank > 0:
        dist.recv(tensor, side.rank - 1, side.options["group"])
    if side.rank < side.last:
        dist.send(tensor, side.rank + 1, side.options["group"])
    return [tensor]


REDUCING = [all_reduce, reduce, reduce_scatter, reduce_scatter_tensor]
MOVING = [
    broadcast,
    all_gather,
    all_gather_into_tensor,
    gather,
    scatter,
    all_to_all_single,
    all_to_all_with_splits,
    all_to_all,
    batch_isend_irecv,
    send_and_recv,
]
# Pairs of a dtype and a number of rows.
CASES = [
    (torch.float32, 0),
    (torch.float32, 1),
    (torch.float32, 50_003),
    (torch.bfloat16, 1001),
    (torch.int64, 7),
    (torch.bool, 33),
    (torch.float8_e4m3fn, 65),
]


@pytest.mark.parametrize("call", REDUCING + MOVING, ids=lambda call: call.__name__)
def test_equals_gloo(world, call):
    pairs = []
    for dtype, rows in CASES:
        expected = call(Side(world, dtype, rows, ours=False))
        for strided, async_op in [(False, False), (True, True), (False, True), (True, False)]:
            ours = call(Side(world, dtype, rows, ours=True, strided=strided, async_op=async_op))
            pairs += zip(ours, [tensor.to(dtype) for tensor in expected], strict=True)
    all_same(pairs, world.device)


def test_reductions_equal_gloos(world):
    ordinary = [ReduceOp.SUM, ReduceOp.PRODUCT, ReduceOp.MIN, ReduceOp.MAX]
    cases = [(dtype, op) for dtype in FLOATS + INTEGERS + FP8 + [torch.bool] for op in ordinary]
    cases += [(t, op) for t in INTEGERS for op in [ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR]]
    pairs = []
    for dtype, op in [*cases, (torch.complex64, ReduceOp.SUM)]:
        ours, expected = (Side(world, dtype, 50, ours=ours).tensor() for ours in (True, False))
        dist.all_reduce(ours, op)
        dist.all_reduce(expected, op, world.gloo)
        pairs.append((ours.view(torch.uint8), expected.to(dtype).view(torch.uint8)))
    all_same(pairs, world.device)


def test_average_and_scaled_sum(world):
    terms = torch.randn(world.size, 5)
    total = terms.clone()
    dist.all_reduce(total, group=world.gloo)
    factors = [0.25, torch.tensor([0.25], device=world.device)]
    cases = [(dist._make_nccl_premul_sum(factor), 0.25) for factor in factors]
    for op, scale in [(ReduceOp.AVG, 1 / world.size), *cases]:
        whole, part = terms.to(world.device, copy=True), torch.empty(1, 5, device=world.device)
        dist.reduce_scatter_tensor(part, whole, op)
        same(whole, terms)
        dist.all_reduce(whole, op)
        torch.testing.assert_close(whole.cpu(), total * scale)
        torch.testing.assert_close(part[0].cpu(), total[world.rank] * scale)


def test_reduce_leaves_other_ranks_alone(world):
    tensor = torch.full((100_000,), world.rank + 1.0, device=world.device)
    dist.reduce(tensor, 0, ReduceOp.PRODUCT)
    assert (tensor == (math.factorial(world.size) if world.rank == 0 else world.rank + 1)).all()


@pytest.mark.skipif(not hasattr(dist, "gather_single"), reason="this torch has no gather_single")
def test_gather_into_one_tensor(world):
    part = torch.full((2,), world.rank, device=world.device)
    whole = part.new_zeros(world.size * 2) if world.rank == 1 else None
    dist.gather_single(part, whole, 1)
    assert whole is None or whole.tolist() == sorted(2 * list(range(world.size)))


def test_lists_of_unequal_tensors(world):
    def part(owner, value):
        return torch.full((owner, 2), float(value), device=world.device)

    parts = [part(rank, -1) for rank in range(world.size)]
    dist.all_gather(parts, part(world.rank, world.rank))
    for rank, gathered in enumerate(parts):
        assert torch.equal(gathered, part(rank, rank))
    total = part(world.rank, -1)
    dist.reduce_scatter(total, parts)
    assert torch.equal(total, part(world.rank, world.rank * world.size))


def test_output_may_overlap_input(world):
    def table(owner):
        return torch.arange(world.size * 5000.0).view(world.size, -1) + owner

    everyone = torch.stack([table(rank) for rank in range(world.size)])
    for rows in [range(world.size), [1] * world.size]:
        tensor = table(world.rank).to(world.device)
        dist.all_gather_into_tensor(tensor.view(-1), tensor[rows[world.rank]])
        same(tensor, torch.stack([table(rank)[row] for rank, row in enumerate(rows)]))

    tensor, expected = table(world.rank).to(world.device), table(world.rank)
    dist.reduce_scatter_tensor(tensor[world.rank], tensor.view(-1))
    expected[world.rank] = everyone.sum(0)[world.rank]
    same(tensor, expected)

    tensor = table(world.rank).to(world.device)
    dist.all_to_all_single(tensor, tensor)
    same(tensor, everyone[:, world.rank])


def test_coalesced_forms_equal_single_calls(world):
    def tensors(times=1):
        return [torch.randint(9, (n * times,), device=world.device).float() for n in (1, 0, 300)]

    def each(call, group, *lists):
        for arguments in zip(*lists, strict=True):
            call(*arguments, group=group)

    for call, lists in [
        (dist.all_reduce, [tensors()]),
        (dist.all_gather_into_tensor, [tensors(world.size), tensors()]),
        (dist.reduce_scatter_tensor, [tensors(), tensors(world.size)]),
    ]:
        expected = [[tensor.to("cpu", copy=True) for tensor in one] for one in lists]
        each(call, world.gloo, *expected)
        for device in [None, world.device]:
            ours = [[tensor.clone() for tensor in one] for one in lists]
            with dist._coalescing_manager(device=device, async_ops=True) as manager:
                each(call, None, *ours)
            manager.wait()
            same(torch.cat(ours[0]), torch.cat(expected[0]))

    parts, by_rank = tensors(), [tensors() for _ in range(world.size)]
    dist.all_gather_coalesced(by_rank, parts)
    expected = torch.empty(world.size * 301)
    dist.all_gather_into_tensor(expected, torch.cat(parts).cpu(), world.gloo)
    same(torch.cat([torch.cat(one) for one in by_rank]), expected)
    dist.all_reduce_coalesced(parts)
    same(torch.cat(parts), expected.view(world.size, -1).sum(0))


def test_objects(world):
    def of(rank):
        return {"rank": rank, "text": "é" * 100 * rank}

    everyone = [of(rank) for rank in range(world.size)]
    gathered = [None] * world.size
    dist.all_gather_object(gathered, of(world.rank))
    assert gathered == everyone

    gathered = [None] * world.size if world.rank == 1 else None
    dist.gather_object(of(world.rank), gathered, dst=1)
    assert gathered == (everyone if world.rank == 1 else None)

    own = [None]
    dist.scatter_object_list(own, everyone if world.rank == 1 else None, src=1)
    assert own == [of(world.rank)]

    dist.broadcast_object_list(own, src=1, device=world.device)
    assert own == [of(1)]

    if world.rank == 0:
        dist.send_object_list(["hello"], dst=1, device=world.device)
    elif world.rank == 1:
        dist.recv_object_list(own, src=0, device=world.device)
        assert own == ["hello"]


def test_tensors_may_repeat_or_overlap_in_a_batch(world):
    total = world.size * (world.size + 1) / 2
    for length in (1, 1 << 18):
        tensor = torch.full((3 * length,), world.rank + 1.0, device=world.device)
        parts = [tensor[: 2 * length], tensor[length:], tensor[: 2 * length], tensor[::2]]
        dist.all_reduce_coalesced(parts)
        assert tensor.unique().tolist() == [total]

        # The second call reads what the first one writes, and writes what it reads.
        one, other = (torch.full((world.size, length), n, device=world.device) for n in (1.0, 2.0))
        with dist._coalescing_manager(device=world.device):
            dist.reduce_scatter_tensor(one[0], other.view(-1))
            dist.reduce_scatter_tensor(other[0], one.view(-1))
        assert one[0].unique().tolist() == [2 * world.size]
        assert other[0].unique().tolist() == [world.size]

        whole = torch.full((world.size, length), world.rank + 1.0, device=world.device)
        with dist._coalescing_manager(device=world.device):
            for _ in range(2):
                dist.all_gather_into_tensor(whole.view(-1), whole[world.rank])
        same(whole, torch.arange(1.0, world.size + 1).repeat_interleave(length).view(-1, length))

        tensor, kept = (torch.full((length,), world.rank, device=world.device) for _ in range(2))
        after, before = (world.rank + 1) % world.size, (world.rank - 1) % world.size
        ring = [(dist.irecv, tensor, before), (dist.isend, tensor, after)]
        to_itself = [(dist.irecv, kept, world.rank), (dist.isend, tensor, world.rank)]
        for work in dist.batch_isend_irecv([dist.P2POp(*one) for one in to_itself + ring]):
            work.wait()
        assert (tensor.unique().tolist(), kept.unique().tolist()) == ([before], [world.rank])


def test_a_broadcast_after_a_sum_in_one_batch_leaves_all_ranks_alike(world):
    tensor = torch.full((6,), world.rank + 1.0, device=world.device)
    backend = dist.group.WORLD._get_backend(tensor.device)
    backend._start_coalescing()
    backend.allreduce([tensor[:3]])
    backend.broadcast([tensor[1:]], dist.BroadcastOptions())
    backend.allreduce([tensor[5:]])
    backend._end_coalescing().wait()
    total = world.size * (world.size + 1) / 2
    assert tensor.tolist() == [total, 1, 1, 1, 1, total]


def test_max_and_min_keep_a_nan_from_any_rank(world):
    for dtype in FLOATS:
        for op in (ReduceOp.MAX, ReduceOp.MIN):
            for rows in (1, 20_000):
                tensor = torch.ones(rows, world.size + 1, dtype=dtype, device=world.device)
                tensor[:, world.rank] = math.nan
                dist.all_reduce(tensor, op)
                assert tensor[:, :-1].isnan().all()
                assert (tensor[:, -1] == 1).all()


def test_an_average_of_integers_is_exact(world):
    for dtype in [*INTEGERS, torch.int16]:
        least, most = torch.iinfo(dtype).min, torch.iinfo(dtype).max
        columns = [
            [most, least, most - rank, least + rank, (least, most)[rank % 2]]
            for rank in range(world.size)
        ]
        sums = [sum(terms) for terms in zip(*columns, strict=True)]
        expected = [abs(total) // world.size * (1 if total > 0 else -1) for total in sums]
        for rows in (1, 20_000):
            terms = torch.tensor(columns[world.rank], dtype=dtype, device=world.device)
            whole = terms.repeat(world.size * rows)
            part = whole.new_empty(5 * rows)
            dist.reduce_scatter_tensor(part, whole, ReduceOp.AVG)
            dist.all_reduce(whole, ReduceOp.AVG)
            same(part, torch.tensor(expected, dtype=dtype).repeat(rows))
            same(whole, torch.tensor(expected, dtype=dtype).repeat(world.size * rows))


class NegatedSide(Side):
    """Its tensors hold the same values, lazily."""

    def tensor(self, rows=None):
        return torch._neg_view(super().tensor(rows).neg_())


@pytest.mark.parametrize("call", REDUCING + MOVING, ids=lambda call: call.__name__)
def test_a_negated_view_equals_its_resolved_copy(world, call):
    expected = call(Side(world, torch.float32, 5, ours=True))
    for strided in (False, True):
        ours = call(NegatedSide(world, torch.float32, 5, ours=True, strided=strided, async_op=True))
        for lazy, resolved in zip(ours, expected, strict=True):
            same(lazy.resolve_neg(), resolved.cpu())


def test_a_conjugated_view_equals_its_resolved_copy(world):
    def conjugated(value):
        return torch.full((3,), value, dtype=torch.complex64, device=world.device).conj()

    # torch's functions refuse these views, but a group's methods pass them on.
    group, tensor = dist.group.WORLD, conjugated(1 + 2j)
    group.allreduce([tensor]).wait()
    assert tensor.tolist() == [world.size * (1 - 2j)] * 3
    parts = [conjugated(0) for _ in range(world.size)]
    group.allgather([parts], [conjugated(world.rank * 1j)]).wait()
    assert [part[0].item() for part in parts] == [rank * -1j for rank in range(world.size)]
    if world.rank == 0:
        group.send([conjugated(5j)], 1, 0).wait()
    elif world.rank == 1:
        group.recv([tensor], 0, 0).wait()
        assert tensor.tolist() == [-5j] * 3

    # Other backends still get resolved copies.
    whole = torch.zeros(3 * world.size)
    dist.all_gather_into_tensor(whole, torch._neg_view(torch.ones(3)), world.gloo)
    assert whole.unique().tolist() == [-1]
