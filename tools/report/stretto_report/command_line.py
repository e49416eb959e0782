"""The tool's options."""

from __future__ import annotations

import argparse
import re
import socket
import time
from dataclasses import dataclass
from pathlib import Path

STEPS = ("machine", "host", "gpu", "nic", "experts", "matmul", "channels", "sweeps", "tune")
MOST_RANKS = 256


@dataclass(frozen=True)
class Options:
    folder: Path
    steps: list[str]
    budget: int
    silence: int
    ranks: int | None
    last_count: int | None
    calls: int | None
    strict: bool
    included: list[list[str]]

    def last(self, usual: int) -> int:
        return self.last_count or usual

    def timed_calls(self, usual: int) -> int:
        return self.calls or usual


def count(text: str) -> int:
    parts = re.fullmatch(r"([1-9][0-9]{0,8})([kM]?)", text)
    if parts is None:
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive number, such as 8 or 64k")
    return int(parts[1]) << 10 * ("", "k", "M").index(parts[2])


def rank_count(text: str) -> int:
    if not 2 <= count(text) <= MOST_RANKS:
        raise argparse.ArgumentTypeError(f"it takes 2 to {MOST_RANKS} ranks, not {text}")
    return count(text)


def step_list(text: str) -> list[str]:
    for word in text.split(","):
        if word not in STEPS:
            raise argparse.ArgumentTypeError(f"it takes words from {','.join(STEPS)}, not '{word}'")
    return text.split(",")


def parse_command_line() -> Options:
    parser = argparse.ArgumentParser(
        prog="stretto-report",
        description="Checks, times and tunes Stretto on this hardware, and writes report.html. "
        "Run it alone, or as each rank of mpirun, srun or torchrun.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    machine = socket.gethostname().partition(".")[0]
    add(
        "-o",
        dest="folder",
        metavar="DIR",
        type=lambda text: Path(text).absolute(),
        default=f"report-{machine}-{time.strftime('%Y%m%d-%H%M%S')}",
        help="a new or empty folder, which all ranks must see (report-HOST-TIME)",
    )
    add(
        "-s",
        dest="steps",
        metavar="LIST",
        type=step_list,
        default=list(STEPS),
        help=f"the steps, from {','.join(STEPS)} (all)",
    )
    add("-t", dest="budget", metavar="SECONDS", type=count, default=280, help="for the run (280)")
    add(
        "--silence",
        metavar="SECONDS",
        type=count,
        default=45,
        help="a step that prints nothing for so long has hung (45)",
    )
    add(
        "-n",
        dest="ranks",
        type=rank_count,
        help="ranks for host memory, without a launcher (one a core, at most 64)",
    )
    add(
        "-e",
        dest="last_count",
        metavar="COUNT",
        type=count,
        help="the most floats in a sweep's buffer (2M on the host, 16M on GPUs)",
    )
    add("--calls", type=count, help="calls in each timing (by the step)")
    add("--strict", action="store_true", help="count a fallback as a failure")
    add(
        "--include",
        dest="included",
        nargs=3,
        metavar=("TITLE", "STATUS", "FILE"),
        action="append",
        default=[],
        help="add a command that ran earlier, with its exit status and output",
    )
    return Options(**vars(parser.parse_args()))
