"""Adds Stretto's calls to the dumps of torch's flight recorder, in the form of its own entries."""

import json
import pickle
from collections.abc import Callable
from typing import Any

from torch._C import _distributed_c10d
from torch.distributed import ProcessGroup, distributed_c10d

from stretto import _C
from stretto._c10d import wrap
from stretto._teams import own_backend

Dump = dict[str, Any]


def extend_torch() -> None:
    wrap(distributed_c10d, "_maybe_attach_flight_recorder", _attach_hook)
    for name in ("_dump_fr_trace", "_dump_nccl_trace"):
        wrap(_distributed_c10d, name, _dump_pickle)
        wrap(_distributed_c10d, f"{name}_json", _dump_json)


def _attach_hook(original: Callable[..., None], group: ProcessGroup, *rest: Any) -> None:
    """Later releases of torch would record each call of a plug-in a second time."""
    if own_backend(group) is None:
        original(group, *rest)


def _dump_pickle(
    original: Callable[..., bytes],
    includeCollectives: bool | None = None,
    includeStackTraces: bool | None = None,
    onlyActive: bool | None = None,
    *rest: Any,
    **keywords: Any,
) -> bytes:
    dump = pickle.loads(
        original(includeCollectives, includeStackTraces, onlyActive, *rest, **keywords)
    )
    return pickle.dumps(_with_own_calls(dump, includeCollectives, onlyActive))


def _dump_json(
    original: Callable[..., bytes],
    includeCollectives: bool | None = None,
    onlyActive: bool | None = None,
    *rest: Any,
    **keywords: Any,
) -> bytes:
    dump = json.loads(original(includeCollectives, onlyActive, *rest, **keywords))
    return json.dumps(_with_own_calls(dump, includeCollectives, onlyActive)).encode()


def _with_own_calls(dump: Dump, has_entries: bool | None, only_open: bool | None) -> Dump:
    records = _C.flight_records()
    for record in records:
        name, description = record["process_group"]
        ranks = str(record["global_ranks"])
        dump["pg_config"][name] = {"name": name, "desc": description, "ranks": ranks}
    if records and has_entries is not False:
        groups = list(dump["pg_config"])
        entries = [_entry(record, groups.index(record["process_group"][0])) for record in records]
        entries = [entry for entry in entries if not only_open or entry["state"] != "completed"]
        entries += dump.get("entries", [])
        dump["entries"] = sorted(entries, key=lambda entry: entry["time_created_ns"])
    return dump


def _entry(record: Dump, group_id: int) -> Dump:
    entry = dict(record)
    name, rank, peer = entry.pop("name"), entry.pop("rank"), entry.pop("peer")
    if peer is not None:
        name = f"send {rank}->{peer}" if name == "send" else f"recv {rank}<-{peer}"
    del entry["global_ranks"]
    completed_ns = entry["time_discovered_completed_ns"] or None
    return entry | {
        # torchfrtrace refuses the names of plug-ins, and in torch 2.11 also gloo's.
        "profiling_name": f"nccl:{name}",
        "pg_id": group_id,
        "op_id": entry["collective_seq_id"] + entry["p2p_seq_id"],
        "is_p2p": peer is not None,
        "state": "completed" if completed_ns else "scheduled",
        "time_discovered_started_ns": None,
        "time_discovered_completed_ns": completed_ns,
        "thread_id": "",
        "thread_name": "",
        "frames": [],
    }
