"""What a run has found, from which its pages are written."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from .cluster import Team, plural

Record = dict[str, Any]  # One of the results in ucc_perftest's JSON.


class State(Enum):
    """From the gravest to the slightest."""

    FAILED = "FAILED"
    STOPPED = "stopped"  # For lack of time.
    FALLBACK = "fallback"
    OK = "ok"
    SKIPPED = "skipped"


Verdict = tuple[State, str]


@dataclass
class Outcome:
    topic: str
    title: str
    state: State
    note: str = ""
    team: Team | None = None
    command: str = ""
    output: str = ""
    seconds: float = 0
    header: dict[str, str] = field(default_factory=dict)
    records: list[Record] = field(default_factory=list)


@dataclass
class Report:
    title: str
    found: dict[str, str] = field(default_factory=dict)
    listings: dict[str, str] = field(default_factory=dict)  # The output of lscpu and the like.
    outcomes: list[Outcome] = field(default_factory=list)
    comparisons: list[Outcome] = field(default_factory=list)
    rules: str | None = None  # What tuning has added to ucc.conf.
    running: str = ""  # The step under way, in case it is the end of the whole job.
    seconds: float = 0

    @property
    def state(self) -> State:
        """Only a run that was finished is OK."""
        states = {outcome.state for outcome in self.outcomes}
        if State.FAILED in states:
            return State.FAILED
        return State.STOPPED if State.STOPPED in states or self.running else State.OK

    def topics(self) -> dict[str, list[Outcome]]:
        grouped: dict[str, list[Outcome]] = {}
        for outcome in self.outcomes:
            grouped.setdefault(outcome.topic, []).append(outcome)
        return grouped

    def summary(self) -> str:
        counts = Counter(outcome.state for outcome in self.outcomes)
        words = {
            State.FAILED: "failed",
            State.OK: "passed",
            State.FALLBACK: "fell back",
            State.STOPPED: "ran out of time",
            State.SKIPPED: "skipped",
        }
        parts = ", ".join(f"{counts[s]} {word}" for s, word in words.items() if counts[s])
        text = (
            f"{plural(len(self.outcomes), 'step')} in {self.seconds:.0f} s: {parts or 'none ran'}."
        )
        return f"{text} The run ended early, during: {self.running}." if self.running else text


def gravest(outcomes: list[Outcome]) -> State:
    return min((outcome.state for outcome in outcomes), key=list(State).index)


def choices_of(records: list[Record]) -> str:
    """The transports that ran the calls."""
    return ", ".join(sorted({f"tl/{record['transport']}" for record in records}))


def size_text(size: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if size < 1024:
            return f"{size:.4g} {unit}"
        size /= 1024
    return f"{size:.4g} GiB"


def figure(value: float) -> str:
    """Three digits, and no exponent."""
    return f"{value:,.0f}" if value >= 100 else f"{float(f'{value:.3g}'):f}".rstrip("0").rstrip(".")
