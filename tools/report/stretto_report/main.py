"""Starts the agents and the coordinator, and runs the steps in order."""

from __future__ import annotations

import contextlib
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from . import checks, comparisons
from .agent import KILL_SECONDS, Agent, gather_facts
from .cluster import Rank, gpu_team, host_team
from .command_line import Options, parse_command_line
from .coordinator import Coordinator
from .inventory import has_component, take_inventory
from .launcher import Launch, find_launch
from .nic_checks import check_nics
from .redaction import redact
from .rendezvous import LOOPBACK, Invitation, Message, join
from .report import Outcome, Report, State
from .session import Session
from .tuning import tune

MOST_RANKS_BY_DEFAULT = 64
# Of the budget, for each of the two comparisons.
RESERVED_SHARE = 0.15
EXIT_STATUSES = {State.OK: 0, State.FAILED: 1, State.STOPPED: 3}


def invitation_file(options: Options, launch: Launch) -> Path:
    return options.folder.parent / f".stretto-report-{launch.job}"


def count_host_ranks(options: Options, launch: Launch | None, facts: Message) -> int:
    if launch and options.ranks not in (None, launch.size):
        raise ValueError(
            f"-n is {options.ranks}, but {launch.name} has started {launch.size} ranks"
        )
    labels = facts["node_map"].count(",") + 1
    usual = labels if labels > 1 else min(max(len(facts["cores"]), 2), MOST_RANKS_BY_DEFAULT)
    size: int = launch.size if launch else options.ranks or usual
    if labels not in (1, size):
        raise ValueError(f"UCC_NODE_MAP has {labels} labels, but there are {size} ranks")
    return size


@contextlib.contextmanager
def coordinate(
    options: Options, launch: Launch | None, size: int, facts: Message, prefix: Path
) -> Iterator[Coordinator]:
    """This process is the agent of rank 0, and without a launcher of all ranks, in threads."""
    is_local = launch is None or launch.is_on_one_machine
    with socket.create_server((LOOPBACK if is_local else "", 0), backlog=size) as listener:
        address = launch.address_of_rank_zero if launch else LOOPBACK
        invitation = Invitation(listener.getsockname()[1], address)

        def serve(rank: int) -> None:
            Agent(invitation.follow(), rank, facts, prefix).serve()

        ranks = range(1 if launch else size)
        threads = [threading.Thread(target=serve, args=(rank,), daemon=True) for rank in ranks]
        for thread in threads:
            thread.start()
        with contextlib.ExitStack() as posted:
            if launch:
                invitation.post(invitation_file(options, launch))
                posted.callback(invitation_file(options, launch).unlink, missing_ok=True)
            coordinator = Coordinator(listener, invitation, size)
    try:
        yield coordinator
    finally:
        coordinator.close()
        for thread in threads:
            thread.join(2 * KILL_SECONDS)


def read_included(options: Options) -> list[Outcome]:
    states = {"0": State.OK, "77": State.SKIPPED}
    return [
        Outcome(
            "Earlier commands",
            title,
            states.get(status, State.FAILED),
            f"exit status {status}",
            output=redact(Path(file).read_text(errors="replace")),
        )
        for title, status, file in options.included
    ]


def form_teams(session: Session, ranks: list[Rank], host_ranks: int) -> checks.Teams:
    host, gpus = host_team(ranks[:host_ranks]), gpu_team(ranks)
    if gpus is None:
        return checks.Teams(host, None, "fewer than two ranks see a GPU")
    if not has_component(session, "tl/cuda"):
        return checks.Teams(host, None, "this install has not loaded tl/cuda")
    return checks.Teams(host, gpus, "")


def run_steps(session: Session, teams: checks.Teams, launch: Launch | None) -> None:
    steps = session.options.steps
    reserve = RESERVED_SHARE * session.options.budget if "sweeps" in steps else 0
    session.reserved = reserve * (2 if teams.gpus else 1)
    for name, run in (
        ("host", checks.check_host),
        ("gpu", checks.check_gpus),
        ("nic", check_nics),
        ("experts", checks.check_experts),
        ("matmul", checks.check_matmul),
        ("channels", checks.check_channels),
    ):
        if name in steps:
            run(session, teams)
    session.reserved = reserve
    if "sweeps" in steps:
        comparisons.compare_on_gpus(session, teams)
    if "tune" in steps:
        tune(session, teams)
    session.reserved = 0
    if "sweeps" in steps:
        comparisons.compare_on_host(session, teams, launch)


def lead(options: Options, launch: Launch | None, prefix: Path) -> int:
    started = time.monotonic()
    if options.folder.exists() and any(options.folder.iterdir()):
        raise ValueError(f"{options.folder} is not empty")
    included = read_included(options)
    facts = gather_facts()
    host_ranks = count_host_ranks(options, launch, facts)
    is_fixed = launch is not None or "," in facts["node_map"]
    size = host_ranks if is_fixed else max(host_ranks, len(facts.get("gpus", ())))
    options.folder.mkdir(parents=True, exist_ok=True)

    report = Report(f"Stretto on {facts['machine']}, {time.strftime('%Y-%m-%d %H:%M %Z')}")
    with coordinate(options, launch, size, facts, prefix) as coordinator:
        ranks = [Rank(number, **coordinator.facts[number]) for number in range(size)]
        session = Session(coordinator, options, report, started)
        try:
            take_inventory(session, ranks, launch.name if launch else "stretto-report")
            for outcome in included:
                session.add(outcome)
            run_steps(session, form_teams(session, ranks, host_ranks), launch)
        finally:
            session.save()
            print(f"\n{report.summary()}\nWrote {options.folder / 'report.html'}", flush=True)
    return EXIT_STATUSES[report.state]


def main(prefix: Path) -> int:
    options = parse_command_line()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        launch = find_launch()
        if launch is None or launch.rank == 0:
            return lead(options, launch, prefix)
        facts = gather_facts()
        Agent(join(invitation_file(options, launch)), launch.rank, facts, prefix).serve()
        return 0
    except (OSError, ValueError) as error:
        print(f"stretto-report: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
