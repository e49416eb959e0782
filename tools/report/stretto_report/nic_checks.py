"""Checks what tl/mlx5 assumes of a NIC, one group of assumptions at a time."""

from __future__ import annotations

from dataclasses import dataclass, replace

from .checks import Teams
from .inventory import has_component
from .report import Outcome, State, Verdict, choices_of
from .session import Session, Step

TOPIC = "NIC offload"

ALWAYS = {
    "UCC_TL_MLX5_TUNE": "alltoall:inf",
    "UCC_TL_MLX5_LOG_LEVEL": "info",
    "UCC_TL_MLX5_ALL_NICS_SIZE": "inf",
}
# Set-up tests each unit that is on, so a check turns off those that it is not about.
NO_TRANSPOSE = {"UCC_TL_MLX5_TRANSPOSE": "n"}
NO_WAIT = {"UCC_TL_MLX5_WAIT_ON_DATA": "n"}
NEITHER = {**NO_TRANSPOSE, **NO_WAIT}


@dataclass(frozen=True)
class Check:
    title: str
    algorithm: str
    feature: str  # What the log must say.
    flags: str
    settings: dict[str, str]

    def judge(self, outcome: Outcome) -> Verdict:
        if any(record["transport"] != "mlx5" for record in outcome.records):
            return State.FALLBACK, f"right, but by {choices_of(outcome.records)}"
        if all(record["algorithm"] != self.algorithm for record in outcome.records):
            return State.FALLBACK, f"right, but not by {self.algorithm}"
        if "GPU buffers are staged" in outcome.output:
            return State.FALLBACK, "right, but staged through host memory"
        if self.feature in outcome.output:
            return State.OK, f"by tl/mlx5 {self.algorithm}"
        if self is ALL_NICS and "uses only one NIC" not in outcome.output:
            return State.SKIPPED, "these nodes have only one NIC of the best kind"
        return State.FALLBACK, f"right, but the log does not say '{self.feature}'"


PLAIN = Check(
    "a shared domain, strided keys, flags and atomics",
    "key_to_key",
    "CPU polling",
    "-b 1 -e 4k -f 64",
    NEITHER,
)
ALL_NICS = Check(
    "a leader for each of a node's NICs",
    "key_to_key",
    "leaders from 1 bytes on",
    "-b 1 -e 64k -f 64",
    {**NEITHER, "UCC_TL_MLX5_ALL_NICS_SIZE": "1"},
)
ON_HOST = (
    PLAIN,
    replace(
        PLAIN, title="runs at the stride limit, and list keys", flags="-b 65535 -e 131070 -n 2"
    ),
    replace(
        PLAIN,
        title="UMR tables outside the WQE",
        settings={**NEITHER, "UCC_TL_MLX5_INLINE_UMR": "n"},
    ),
    Check(
        "wait-on-data, on a counter in device memory",
        "key_to_key",
        "and wait-on-data",
        "-b 8 -e 8",
        {**NO_TRANSPOSE, "UCC_COUNTER_START": "4294967290"},
    ),
    Check(
        "the transpose unit and the small fence", "transpose", "CPU polling", "-b 1 -e 128", NO_WAIT
    ),
    Check(
        "odd element sizes, with one chunk used again and again",
        "transpose",
        "with 1 chunks",
        "-b 3 -e 81 -f 3",
        {**NO_WAIT, "UCC_TL_MLX5_DM_BUF_NUM": "1", "UCC_TL_MLX5_DM_BUF_SIZE": "1k"},
    ),
    Check(
        "DC, with transposes on its queues",
        "transpose",
        "by DC",
        "-b 1 -e 4k -f 8",
        {**NO_WAIT, "UCC_TL_MLX5_DC_THRESHOLD": "2"},
    ),
    ALL_NICS,
)
ON_GPUS = replace(PLAIN, title="GPU buffers on a stream, by GPUDirect", flags="-b 1 -e 4k -f 64 -T")


def check_nics(session: Session, teams: Teams) -> None:
    ranks = [place.rank for place in teams.host.places]
    if lacking := [r for r in ranks if not any(nic.startswith("mlx5") for nic in r.nics)]:
        reason = f"no mlx5 port is active on {lacking[0].machine}"
    elif not has_component(session, "tl/mlx5"):
        reason = "this install has not loaded tl/mlx5"
    else:
        runs = [(check, teams.host) for check in ON_HOST]
        for check, team in runs + ([(ON_GPUS, teams.gpus)] if teams.gpus else []):
            flags = ["-c", "alltoall", "-d", "uint8", "-n", session.options.timed_calls(200)]
            flags += ["-w", 0, *check.flags.split()]
            settings = {**ALWAYS, **check.settings}
            session.run(Step(TOPIC, check.title, team.across_nodes(), flags, check.judge, settings))
        return
    state = State.FAILED if session.options.strict else State.SKIPPED
    session.add(Outcome(TOPIC, "alltoall by tl/mlx5", state, reason))
