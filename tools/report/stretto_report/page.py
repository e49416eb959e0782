"""The report as one HTML page, which has no scripts and loads nothing."""

from __future__ import annotations

from html import escape
from pathlib import Path

from . import plots
from .report import Outcome, Report, State, gravest

STYLE = Path(__file__).with_name("page.css").read_text(encoding="utf-8")
METHOD = (
    "Both libraries run in the same processes, on the same buffers of floats, and the results of "
    "both are checked. A time is the median of seven interleaved rounds. A round is the mean of "
    "calls back to back on the slowest rank, and on a GPU each call includes waiting for the "
    "stream. A size is a rank's larger buffer. Stretto runs without the rules tuned below."
)


def verdict_of(report: Report) -> State:
    """A fallback leaves the exit status alone, but the page's first line must not be green."""
    has_fallback = any(outcome.state is State.FALLBACK for outcome in report.outcomes)
    return State.FALLBACK if report.state is State.OK and has_fallback else report.state


def badge(state: State) -> str:
    return f'<span class="badge {state.name.lower()}">{state.value}</span>'


def caveats_of(outcomes: list[Outcome]) -> list[str]:
    teams = [outcome.team for outcome in outcomes if outcome.team and outcome.command]
    return list(dict.fromkeys(caveat for team in teams for caveat in team.caveats()))


def sentence(text: str) -> str:
    return escape(text[:1].upper() + text[1:])


def tile(number: int, topic: str, outcomes: list[Outcome]) -> str:
    state = gravest(outcomes)
    note = next(outcome.note for outcome in outcomes if outcome.state is state)
    if state is State.OK and len(outcomes) > 1:
        skipped = [outcome.title for outcome in outcomes if outcome.state is State.SKIPPED]
        note = f"{len(outcomes) - len(skipped)} of {len(outcomes)} steps passed"
        note += f". Skipped: {'; '.join(skipped)}" if skipped else ""
    return (
        f'<a class="tile {state.name.lower()}" href="#topic-{number}">'
        f"<b>{escape(topic)}</b>{badge(state)}<p>{sentence(note)}</p></a>"
    )


def warning(caveats: list[str]) -> str:
    return f'<p class="caveat">{escape(" ".join(caveats))}</p>' if caveats else ""


def step_row(outcome: Outcome) -> str:
    where = escape(outcome.team.describe()) if outcome.team else ""
    seconds = f"{outcome.seconds:.1f} s" if outcome.seconds else ""
    cells = (
        f"{badge(outcome.state)}<span>{sentence(outcome.title)}</span>"
        f"<span>{escape(outcome.note)}</span><small>{where}</small><small>{seconds}</small>"
    )
    if not outcome.command and not outcome.output:
        return f'<div class="step">{cells}</div>'
    command = f"<b>$ {escape(outcome.command)}</b>\n" if outcome.command else ""
    return (
        f"<details{' open' if outcome.state is State.FAILED else ''}>"
        f'<summary class="step">{cells}</summary>'
        f"<pre>{command}{escape(outcome.output)}</pre></details>"
    )


def comparison(outcome: Outcome) -> str:
    peer = plots.peer_of(outcome)
    facts = [outcome.team.describe()] if outcome.team else []
    caveats = caveats_of([outcome])
    if peer:
        version = outcome.header[peer]
        facts.append(f"beside {version if peer in version else f'{peer} {version}'}")
        if "over TCP" in version:
            caveats.append("NCCL is not made for that, so these ratios say nothing about NCCL.")
    return (
        f"<h3>{sentence(outcome.title)} <small>{escape('; '.join(facts))}</small></h3>"
        f"{warning(caveats)}{plots.draw(outcome)}"
    )


def tuning(report: Report) -> str:
    if not report.rules:
        return "<p>No rule was added to <code>ucc.conf</code>.</p>"
    return (
        "<p>These rules end the <code>ucc.conf</code> beside this page. Each holds for teams of "
        "the shape in its heading. To use them, name that file in <code>UCC_CONFIG_FILE</code>, or "
        f"copy it to your home folder.</p><pre>{escape(report.rules)}</pre>"
    )


def render(report: Report) -> str:
    topics = list(enumerate(report.topics().items()))
    found = "".join(
        f"<dt>{name}</dt><dd>{escape(text)}</dd>" for name, text in report.found.items()
    )
    parts = [
        f"<h1>{escape(report.title)}</h1>",
        f'<p class="verdict {verdict_of(report).name.lower()}">{escape(report.summary())}</p>',
        warning(caveats_of(report.outcomes)),
        '<div class="tiles">',
        *(tile(number, topic, outcomes) for number, (topic, outcomes) in topics),
        f"</div><h2>What was found</h2><dl>{found}</dl>",
    ]
    if report.comparisons:
        parts += ["<h2>Speed</h2>", *map(comparison, report.comparisons)]
        parts.append(f'<p class="method">{escape(METHOD)}</p>')
    if report.rules is not None:
        parts += ["<h2>Tuned rules</h2>", tuning(report)]
    parts.append("<h2>Steps <small>open one for its command and output</small></h2>")
    for number, (topic, outcomes) in topics:
        caveats = escape(" ".join(caveats_of(outcomes)))
        parts.append(f'<h3 id="topic-{number}">{escape(topic)} <small>{caveats}</small></h3>')
        parts += map(step_row, outcomes)
    parts.append("<h2>Rank 0's machine and settings</h2>")
    for title, text in report.listings.items():
        parts.append(
            f'<details><summary class="listing">{escape(title)}</summary>'
            f"<pre>{escape(text)}</pre></details>"
        )
    body = "\n".join(parts)
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(report.title)}</title><style>\n{STYLE}</style></head>\n"
        f"<body>\n{body}\n</body></html>\n"
    )
