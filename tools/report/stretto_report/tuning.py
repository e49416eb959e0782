"""The steps that write ucc.conf."""

from __future__ import annotations

import os
import re
from pathlib import Path

from .checks import Teams
from .cluster import Team, plural
from .comparisons import LAST_COUNTS
from .inventory import files_of_settings
from .report import Outcome, State, Verdict
from .session import Session, Step

TOPIC = "Tuning"
# The most used come first, in case time runs out.
OPERATIONS = ("allreduce", "alltoall", "allgather", "reduce_scatter")


def judge(outcome: Outcome) -> Verdict:
    gains = [float(gain) for gain in re.findall(r"at least ([\d.]+) times", outcome.output)]
    raced = len({(record["transport"], record["algorithm"]) for record in outcome.records})
    found = f"{plural(len(gains), 'rule')}, up to {max(gains):.2f} times as fast" if gains else ""
    return State.OK, f"{plural(raced, 'algorithm')} raced; {found or 'the defaults stand'}"


def step_for(session: Session, operation: str, team: Team, file: Path) -> Step:
    last = session.options.last(LAST_COUNTS[team.memory])
    last = max(last // (1 if operation == "allreduce" else len(team.places)), 1)
    first = min(8 if team.memory == "cuda" else 2, last)  # So that the last size is near `last`.
    flags = ["-c", operation, "-b", first, "-e", last, "-f", 8, "--tune", file]
    flags += ["-n", session.options.calls] if session.options.calls else []
    flags += ["-T"] if team.memory == "cuda" else []
    # Such variables would win over the file.
    hidden = {name: None for name in os.environ if re.fullmatch("UCC_.*_TUNE", name)}
    title = f"{operation} on {'GPU' if team.memory == 'cuda' else 'host'} memory"
    title += " between nodes" if team.nodes > 1 else ""
    return Step(TOPIC, title, team, flags, judge, hidden)


def tune(session: Session, teams: Teams) -> None:
    # The new file takes the place of those in force, so it starts with their settings.
    file = session.options.folder / "ucc.conf"
    inherited = b"\n".join(Path(path).read_bytes() for path in files_of_settings(session))
    file.write_bytes(inherited)
    session.report.rules = ""
    node = teams.gpus.within_a_node() if teams.gpus else None
    # Staged calls follow the rules for host memory, so the host comes first.
    tuned = [teams.host]
    tuned += [node] if node and len(node.places) > 1 else []
    tuned += [teams.gpus] if teams.gpus and teams.gpus.nodes > 1 else []
    for operation in OPERATIONS:
        for team in tuned:
            confirmed = file.read_bytes()
            try:
                if session.run(step_for(session, operation, team, file)).state is State.OK:
                    confirmed = file.read_bytes()
            finally:
                file.write_bytes(confirmed)
            session.report.rules = confirmed[len(inherited) :].decode().strip()
