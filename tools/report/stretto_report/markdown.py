"""The report as text, for where a page cannot be attached."""

from __future__ import annotations

import re
import textwrap

from .report import Report


def escape(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>|&$~]|(?<!\w)_)", r"\\\1", " ".join(text.split()))


def block(title: str, text: str) -> list[str]:
    return ["", f"## {escape(title)}", "", textwrap.indent(text.rstrip(), "    ")]


def render(report: Report) -> str:
    lines = [f"# {escape(report.title)}", "", escape(report.summary()), ""]
    lines += [f"- {name}: {escape(value)}" for name, value in report.found.items()]
    lines += ["", "| Topic | Step | Result | Ranks | Note |", "|---|---|---|---|---|"]
    for outcome in report.outcomes:
        team = outcome.team
        where = " ".join([f"{team.describe()}.", *team.caveats()]) if team else ""
        cells = (outcome.topic, outcome.title, outcome.state.value, where, outcome.note)
        lines.append(f"| {' | '.join(map(escape, cells))} |")
    for outcome in report.outcomes:
        if outcome.command or outcome.output:
            command = f"$ {outcome.command}\n" if outcome.command else ""
            lines += block(f"{outcome.topic}: {outcome.title}", command + outcome.output)
    for title, text in report.listings.items():
        lines += block(title, text)
    return "\n".join(lines) + "\n"
