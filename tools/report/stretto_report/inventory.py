"""Describes the machines, the install and the settings."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from .agent import NOT_STARTED
from .cluster import Place, Rank, plural
from .redaction import shown_environment
from .report import Outcome, State
from .session import Session

TOPIC = "This install"
INSTALL = "ucc_info -vc"
TOPOLOGY = "nvidia-smi topo -m"
# Plain nvidia-smi would list other users' processes.
GPUS = "nvidia-smi --query-gpu=name,driver_version,memory.total,compute_mode --format=csv"


def counted(names: Iterable[str]) -> str:
    return ", ".join(f"{number} x {name}" for name, number in Counter(names).items()) or "none"


def field_of(text: str, label: str) -> str:
    found = re.search(rf"^{re.escape(label)}\s*(.*)", text, re.MULTILINE)
    return found[1] if found else ""


def take_listings(session: Session, rank: Rank) -> None:
    commands = [INSTALL, "uname -srm", "lscpu"]
    commands += [GPUS, TOPOLOGY] if rank.gpus else []
    commands += ["ibv_devinfo"] if rank.nics else []
    for command in commands:
        execution = session.listing(Place(rank), *command.split())
        if command == INSTALL and not execution.succeeded:
            session.add(Outcome(TOPIC, command, State.FAILED, output=execution.text))
        if execution.statuses.get(0) != NOT_STARTED:
            # nvidia-smi underlines its headings.
            session.report.listings[command] = re.sub(r"\x1b\[\d*m", "", execution.text)
    session.report.listings["Environment"] = (
        shown_environment() or "No variable of UCC, UCX or NCCL"
    )


def take_inventory(session: Session, ranks: Sequence[Rank], launcher: str) -> None:
    take_listings(session, ranks[0])
    listings = session.report.listings
    install = listings.get(INSTALL, "")
    machines = list(dict.fromkeys(rank.machine for rank in ranks))
    gpus = {(rank.machine, uuid): name for rank in ranks for uuid, name in rank.gpus.items()}
    nics = sorted({(nic, rank.machine) for rank in ranks for nic in rank.nics})
    cores = {(rank.machine, core) for rank in ranks for core in rank.cores}
    found = {
        "Job": f"{plural(len(ranks), 'rank')}, started by {launcher}",
        "Machines": ", ".join(machines),
        "Processor": field_of(listings.get("lscpu", ""), "Model name:"),
        "Cores in the job": str(len(cores)),
        "GPUs": counted(gpus.values()),
        "Active RDMA ports": counted(nic for nic, _ in nics),
        "Stretto": field_of(install, "# Stretto version="),
        "Components": field_of(install, "# Components:"),
        "Not loaded": "; ".join(re.findall(r"^# Not loaded: (.*)", install, re.MULTILINE)),
    }
    session.report.found = {name: value for name, value in found.items() if value}
    for name, value in session.report.found.items():
        print(f"{name + ':':<19}{value}")
    for rank in [rank for rank in ranks if rank.probe_error][:1]:
        note = f"a driver hung or crashed on {rank.machine}"
        session.add(Outcome(TOPIC, "finding devices", State.FAILED, note, output=rank.probe_error))


def has_component(session: Session, name: str) -> bool:
    return name in session.report.found.get("Components", "").split()


def shows_nvlink(session: Session) -> bool:
    return re.search(r"\bNV\d", session.report.listings.get(TOPOLOGY, "")) is not None


def files_of_settings(session: Session) -> list[str]:
    install = session.report.listings.get(INSTALL, "")
    return re.findall(r"^# Read from (.*)", install, re.MULTILINE)
