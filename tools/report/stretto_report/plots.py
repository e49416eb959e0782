"""Draws a comparison: a table of ratios, and plots as inline SVG."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from html import escape

from .report import Outcome, Record, figure, size_text

PEERS = ("NCCL", "MPI")
WIDTH, HEIGHT = 220, 190
LEFT, RIGHT, TOP, BOTTOM = 40, 210, 24, 166
SIZES_ON_THE_AXIS = {0: "1 B", 5: "32 B", 10: "1 KiB", 15: "32 KiB", 20: "1 MiB", 25: "32 MiB"}
# A ratio this far from one gets the fullest colour.
FULL_SHADE = 3


def peer_of(outcome: Outcome) -> str | None:
    return next((peer for peer in PEERS if peer in outcome.header), None)


def time_of(record: Record, peer: str | None) -> float:
    return float(record[f"{peer.lower()}_us" if peer else "median_us"])


def bandwidth_of(record: Record, peer: str | None) -> float:
    return float(record["bus_gb_per_s"] * record["median_us"] / time_of(record, peer))


def ratio_of(record: Record, peer: str) -> float:
    return time_of(record, peer) / time_of(record, None)


def by_operation(records: list[Record]) -> dict[str, list[Record]]:
    grouped: dict[str, list[Record]] = {}
    for record in records:
        grouped.setdefault(record["operation"], []).append(record)
    return grouped


def describe(record: Record, peer: str | None) -> str:
    ours = f"tl/{record['transport']} {record['algorithm']}{', staged' * bool(record['staged'])}"
    text = f"{size_text(record['bytes'])}: {figure(time_of(record, None))} us by {ours}"
    return escape(f"{text}; {peer} {figure(time_of(record, peer))} us" if peer else text)


@dataclass(frozen=True)
class Axis:
    ticks: list[float]
    is_logarithmic: bool

    def height_of(self, value: float) -> float:
        scale = math.log if self.is_logarithmic else float
        low, high = scale(self.ticks[0]), scale(self.ticks[-1])
        return BOTTOM - (BOTTOM - TOP) * (scale(value) - low) / (high - low)


def logarithmic_axis(values: list[float]) -> Axis:
    low, high = math.floor(math.log10(min(values))), math.floor(math.log10(max(values))) + 1
    return Axis([10.0**power for power in range(low, high + 1)], is_logarithmic=True)


def linear_axis(values: list[float]) -> Axis:
    most = max(values)
    unit = 10.0 ** math.floor(math.log10(most / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if 5 * unit * factor >= most)
    return Axis([step * tick for tick in range(math.ceil(most / step) + 1)], is_logarithmic=False)


Measure = Callable[[Record, "str | None"], float]


def panel(
    records: list[Record],
    peer: str | None,
    measure: Measure,
    axis: Axis,
    sizes: tuple[float, float],
) -> str:
    def x_of(power: float) -> float:
        return LEFT + (RIGHT - LEFT) * (power - sizes[0]) / (sizes[1] - sizes[0])

    operation = escape(records[0]["operation"])
    parts = [f'<text class="name" x="{LEFT}" y="13">{operation}</text>']
    for tick in axis.ticks:
        y = axis.height_of(tick)
        label = f"{tick / 1000:g}k" if tick >= 10000 else f"{tick:g}"
        parts.append(f'<path class="grid" d="M{LEFT} {y:.1f}H{RIGHT}"/>')
        parts.append(f'<text x="{LEFT - 5}" y="{y + 3:.1f}" text-anchor="end">{label}</text>')
    for power, label in SIZES_ON_THE_AXIS.items():
        if sizes[0] <= power <= sizes[1]:
            x = x_of(power)
            parts.append(f'<path class="grid" d="M{x:.1f} {BOTTOM}v4"/>')
            parts.append(f'<text x="{x:.1f}" y="{BOTTOM + 15}" text-anchor="middle">{label}</text>')
    for library in [peer, None] if peer else [None]:
        points, marks = [], []
        for record in records:
            x, y = x_of(math.log2(record["bytes"])), axis.height_of(measure(record, library))
            hollow = ' class="staged"' if record["staged"] and library is None else ""
            points.append(f"{x:.1f},{y:.1f}")
            marks.append(
                f'<circle{hollow} cx="{x:.1f}" cy="{y:.1f}" r="2.6">'
                f"<title>{describe(record, peer)}</title></circle>"
            )
        parts.append(
            f'<g class="{"peer" if library else "ours"}">'
            f'<polyline points="{" ".join(points)}"/>{"".join(marks)}</g>'
        )
    return (
        f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{operation}">'
        f"{''.join(parts)}</svg>"
    )


def panels(outcome: Outcome, measure: Measure, make_axis: Callable[[list[float]], Axis]) -> str:
    """One for each operation, all on the same axes."""
    peer, records = peer_of(outcome), outcome.records
    axis = make_axis([measure(record, library) for record in records for library in {None, peer}])
    powers = [math.log2(record["bytes"]) for record in records]
    sizes = (min(powers) - 1, max(powers) + 1)
    drawn = (panel(own, peer, measure, axis, sizes) for own in by_operation(records).values())
    return f'<div class="panels">{"".join(drawn)}</div>'


def ratio_cell(record: Record | None, peer: str) -> str:
    if record is None:
        return "<td></td>"
    ratio = ratio_of(record, peer)
    shade = 0.5 * min(abs(math.log(ratio, FULL_SHADE)), 1)
    colour = f"rgb(var(--{'ours' if ratio > 1 else 'peer'}) / {shade:.2f})"
    text = (f"{ratio:.2f}" if ratio < 10 else f"{ratio:.0f}") + "*" * bool(record["staged"])
    return f'<td style="background:{colour}" title="{describe(record, peer)}">{text}</td>'


def ratio_table(records: list[Record], peer: str) -> str:
    # Where the ranks do not divide a size, the buffer is a little shorter.
    def column_of(record: Record) -> int:
        return 1 << (int(record["bytes"]) - 1).bit_length()

    columns = sorted(set(map(column_of, records)))
    rows = ["<th></th>" + "".join(f"<th>{size_text(size)}</th>" for size in columns)]
    for operation, own in by_operation(records).items():
        cells = {column_of(record): record for record in own}
        ratios = "".join(ratio_cell(cells.get(size), peer) for size in columns)
        rows.append(f"<th>{escape(operation)}</th>{ratios}")
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f'<div class="wide"><table class="ratios">{body}</table></div>'


def draw(outcome: Outcome) -> str:
    peer = peer_of(outcome)
    keys = '<span class="key ours">Stretto</span>'
    if any(record["staged"] for record in outcome.records):
        keys += '<span class="key ours staged">* staged through host memory</span>'
    parts = []
    if peer:
        keys += f'<span class="key peer">{peer}</span>'
        parts.append(
            f"<h4>{peer}'s time over Stretto's <small>above 1, Stretto is faster</small></h4>"
        )
        parts.append(ratio_table(outcome.records, peer))
    parts.append(f"<h4>Time of a call, us <small>lower is better</small>{keys}</h4>")
    parts.append(panels(outcome, time_of, logarithmic_axis))
    parts.append("<h4>Bus bandwidth, GB/s <small>higher is better</small></h4>")
    parts.append(panels(outcome, bandwidth_of, linear_axis))
    return "\n".join(parts)
