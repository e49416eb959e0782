"""What torch's profiler, flight recorder and result futures show of a call."""

import json
import pickle
import re
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch._C import _distributed_c10d
from torch._C._distributed_c10d import WorkResult

from launching import python
from rig import Ranks, ones


@pytest.mark.ranks(2)
def test_the_profiler_has_an_event_for_each_call(world):
    tensor, message = ones(world, 5), dist.recv if world.rank else dist.send
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, record_shapes=True) as profile:
        dist.broadcast(tensor, 0)
        work = dist.all_reduce(tensor, async_op=True) if world.rank == 0 else None
        with torch.profiler.record_function("meanwhile"):
            dist.barrier(world.gloo)
        dist.barrier(world.gloo)
        (work or dist.all_reduce(tensor, async_op=True)).wait()
        message(tensor, 1 - world.rank)
    events = {event.name: event for event in profile.events()}
    ours = [event.name for event in profile.events() if event.name.startswith("stretto:")]
    assert ours == ["stretto:broadcast", "stretto:all_reduce", f"stretto:{message.__name__}"]
    reducing = events["stretto:all_reduce"]
    assert reducing.input_shapes == [[5]]
    assert reducing.time_range.end < events[ours[-1]].time_range.start
    if world.rank == 0 and tensor.is_cpu:  # It lasts until the peer has made the call.
        assert reducing.time_range.end > events["meanwhile"].time_range.end


def entries_of(group, **options):
    entries = pickle.loads(_distributed_c10d._dump_fr_trace(**options)).get("entries", [])
    return [entry for entry in entries if entry["process_group"][1] == group.group_desc]


@pytest.mark.ranks(2)
def test_the_flight_recorder_tells_open_calls_from_finished_ones(world):
    group = dist.new_group(group_desc=f"recorded {time.monotonic()}")
    part = torch.ones(2, 3, dtype=torch.int32, device=world.device)
    dist.all_gather([part.clone(), part.clone()], part, group)
    dist.barrier(group)
    if world.rank == 0:
        work = dist.all_reduce(part, group=group, async_op=True)
        (waiting,) = entries_of(group, onlyActive=True)
        assert (waiting["state"], waiting["retired"]) == ("scheduled", False)
        assert waiting["profiling_name"] == "nccl:all_reduce"
    dist.barrier(world.gloo)
    if world.rank == 1:
        work = dist.all_reduce(part, group=group, async_op=True)
    work.wait(timedelta(minutes=1))

    entries = entries_of(group)
    assert [entry["state"] for entry in entries] == ["completed"] * 3
    assert [entry["collective_seq_id"] for entry in entries] == [1, 2, 3]
    shapes = [entries[0][key] for key in ("input_sizes", "output_sizes", "input_dtypes")]
    assert shapes == [[[2, 3]], [[12]], ["Int"]]
    as_json = json.loads(_distributed_c10d._dump_fr_trace_json())
    assert as_json["pg_config"][group.group_name]["ranks"] == "[0, 1]"
    dist.destroy_process_group(group)


@pytest.mark.ranks(2, devices=["cpu"])
def test_a_call_may_outlast_the_profiler(world):
    tensor = ones(world)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        work = dist.irecv(tensor, 1 - world.rank)
    assert "stretto:recv" in [event.name for event in profile.events()]
    del profile
    dist.barrier()
    dist.send(ones(world) * 3, 1 - world.rank)
    work.wait()
    assert (tensor == 3).all()


def dump_with_a_late_rank(world):
    dist.all_gather_into_tensor(ones(world, 8), ones(world))
    if world.rank == 0:
        dist.all_reduce(ones(world), async_op=True)
    return _distributed_c10d._dump_fr_trace()


def test_torchs_analyser_finds_the_missing_rank(tmp_path):
    with Ranks(2) as ranks:
        ranks.form_world(2)
        for rank, dump in enumerate(ranks.run(dump_with_a_late_rank)):
            (tmp_path / f"trace_{rank}").write_bytes(dump)
    result = python("-m", "torch.distributed.flight_recorder.fr_trace", tmp_path)
    assert result.returncode == 0, result.stderr
    assert re.search(
        r"(?s)missing ranks: \{1\}.*nccl:all_reduce|nccl:all_reduce.*missing ranks: \{1\}",
        result.stderr,
    )


@pytest.mark.ranks(1, devices=["cpu"])
def test_the_flight_recorder_keeps_the_latest_calls(world):
    group = dist.new_group(group_desc="busy")
    for _ in range(2100):
        dist.barrier(group)
    assert [entry["collective_seq_id"] for entry in entries_of(group)] == list(range(101, 2101))
    dist.destroy_process_group(group)


@pytest.mark.ranks(2, outliving=True, devices=["cuda"])
def test_a_result_future_tells_how_a_gpu_call_ended(world):
    check_result_futures(world)


@pytest.mark.ranks(2, devices=["cpu"])
def test_a_result_future_tells_how_a_call_ended(world):
    check_result_futures(world)


def check_result_futures(world):
    def start(group):
        return dist.all_reduce(ones(world), group=group, async_op=True).get_future_result()

    for outcome in (WorkResult.TIMEOUT, WorkResult.COMM_ERROR):
        group = dist.new_group(group_desc=f"failing {time.monotonic()}")
        assert WorkResult(start(group).wait()) == WorkResult.SUCCESS
        dist.barrier(world.gloo)
        if world.rank == 0:
            if outcome == WorkResult.TIMEOUT:
                group.set_timeout(timedelta(milliseconds=100))
            result = start(group)
            if outcome == WorkResult.COMM_ERROR:
                assert not result.done()
                group.abort()
            assert WorkResult(result.wait()) == outcome
            last = entries_of(group)[-1]
            assert (last["state"], last["retired"]) == ("scheduled", True)
        dist.barrier(world.gloo)
        dist.distributed_c10d._abort_process_group(group)
