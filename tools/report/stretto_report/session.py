"""Runs the steps within the time budget, and keeps the report's files up to date."""

from __future__ import annotations

import json
import re
import shlex
import textwrap
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from . import markdown, page
from .cluster import Place, Team
from .command_line import Options
from .coordinator import LOST, Coordinator, Ending, Execution, Settings
from .report import Outcome, Report, State, Verdict, choices_of

Judge = Callable[[Outcome], Verdict]

# No step takes more of the budget, so that a slow one leaves time for others.
LARGEST_SHARE = 1 / 3
LEAST_SECONDS = 2
LISTING_SECONDS = 15
LINES_ON_THE_TERMINAL = 12
COMPLAINTS = ("wrong result", " (ERROR|FATAL): ", "ucc_perftest: ", " WARN: ", "(?i)error:|Errno")


@dataclass
class Step:
    topic: str
    title: str
    team: Team
    flags: Sequence[object]  # Of ucc_perftest.
    judge: Judge = lambda outcome: (State.OK, f"by {choices_of(outcome.records)}")
    settings: Settings | None = None
    # If not None, the ranks meet through MPI. One that is not empty starts them, on rank 0.
    mpirun: Sequence[str] | None = None


def first_complaint(text: str, patterns: Sequence[str]) -> str:
    """The line of a log that most likely names a cause, without its time stamp."""
    for pattern in patterns:
        for line in text.splitlines():
            if re.search(pattern, line):
                return re.sub(r"^(\[.*?\] *)+", "", line.strip())[:300]
    return ""


class Session:
    def __init__(
        self, coordinator: Coordinator, options: Options, report: Report, started: float
    ) -> None:
        self.options = options
        self.report = report
        self.reserved = 0.0  # Seconds that are kept for later steps.
        self._coordinator = coordinator
        self._started = started

    def listing(self, place: Place, *command: str) -> Execution:
        """Runs a short command on one rank. It is not a step."""
        return self._coordinator.run(
            command, [place], {}, in_ring=False, silence=LISTING_SECONDS, seconds=LISTING_SECONDS
        )

    def run(self, step: Step) -> Outcome:
        return self.add(self.attempt(step))

    def skip(self, topic: str, title: str, reason: str) -> None:
        self.add(Outcome(topic, title, State.SKIPPED, reason))

    def attempt(self, step: Step) -> Outcome:
        """Runs ucc_perftest with results checked, and judges a run that succeeds."""
        outcome = Outcome(step.topic, step.title, State.STOPPED, team=step.team)
        began = time.monotonic()
        left = self._started + self.options.budget - self.reserved - began
        if left < LEAST_SECONDS:
            outcome.note = "no time was left to start it; -t gives more"
            return outcome
        self.report.running = f"{step.topic}, {step.title}"
        self.save()

        name = re.sub(r"\W+", "-", step.title).strip("-")[:40]
        results = self.options.folder / f"{len(self.report.outcomes) + 1:02}-{name}.json"
        command = [*(step.mpirun or ()), "ucc_perftest", "-m", step.team.memory, "--check"]
        command += map(str, step.flags)
        settings = step.settings or {}
        shown = [f"{variable}={value}" for variable, value in settings.items() if value is not None]
        outcome.command = shlex.join(shown + command)
        places = step.team.with_nccl_hosts().places
        if step.mpirun:
            places = [Place(places[0].rank, label=places[0].rank.node_map)]
        execution = self._coordinator.run(
            [*command, "--json", str(results)],
            places,
            settings,
            in_ring=step.mpirun is None,
            silence=self.options.silence,
            seconds=min(left, self.options.budget * LARGEST_SHARE),
        )
        outcome.seconds = time.monotonic() - began
        outcome.output = execution.text
        if execution.succeeded:
            outcome.state, outcome.note = self._judge(step, outcome, results)
        else:
            outcome.state, outcome.note = self._explain(execution, outcome)
        if not outcome.records:
            results.unlink(missing_ok=True)
        return outcome

    def _judge(self, step: Step, outcome: Outcome, results: Path) -> Verdict:
        try:
            document = json.loads(results.read_bytes())
        except (OSError, ValueError) as error:
            return State.FAILED, f"its results cannot be read: {error}"
        if not document["results"]:
            return State.SKIPPED, "no size up to -e has an element for each rank"
        outcome.header, outcome.records = document["header"], document["results"]
        state, note = step.judge(outcome)
        if state is State.FALLBACK and (warning := first_complaint(outcome.output, [" WARN: "])):
            note += f" ({warning})"
        return (State.FAILED if state is State.FALLBACK and self.options.strict else state), note

    def _explain(self, execution: Execution, outcome: Outcome) -> Verdict:
        complaint = first_complaint(outcome.output, COMPLAINTS)
        if execution.ending is Ending.OUT_OF_TIME:
            return State.STOPPED, f"its time was up after {outcome.seconds:.0f} s; -t gives more"
        if execution.ending is Ending.SILENT:
            cause = f"it hung, with no output for {self.options.silence:g} s"
        elif LOST in execution.statuses.values():
            return State.FAILED, "the stretto-report of some rank has gone"
        else:
            rank, status = next(item for item in execution.statuses.items() if item[1] != 0)
            ending = f"was ended by signal {-status}" if status < 0 else f"exited with {status}"
            cause = f"rank {rank} {ending}"
        return State.FAILED, f"{cause}: {complaint}" if complaint else cause

    def add(self, outcome: Outcome) -> Outcome:
        outcomes = self.report.outcomes
        if not outcomes or outcomes[-1].topic != outcome.topic:
            print(f"\n{outcome.topic}")
        outcomes.append(outcome)
        note = f": {outcome.note}" if outcome.note else ""
        print(f"{outcome.state.value:<7} {outcome.title}{note}", flush=True)
        if outcome.state is State.FAILED and outcome.output:
            last = outcome.output.splitlines()[-LINES_ON_THE_TERMINAL:]
            print(textwrap.indent("\n".join(last), " " * 8), flush=True)
        self.report.running = ""
        return outcome

    def save(self) -> None:
        """Writes the pages whole, since a launcher may end the job at any moment."""
        self.report.seconds = time.monotonic() - self._started
        for name, render in (("report.html", page.render), ("report.md", markdown.render)):
            draft = self.options.folder / f".{name}"
            draft.write_text(render(self.report), encoding="utf-8", errors="replace")
            draft.replace(self.options.folder / name)
