"""The steps that time Stretto beside NCCL and the MPI."""

from __future__ import annotations

import os
import re
import shutil
from dataclasses import replace
from statistics import geometric_mean

from .checks import Teams, judge_staging
from .cluster import Team
from .launcher import Launch
from .plots import peer_of, ratio_of
from .report import Outcome, State, Verdict
from .session import Session, Step

TOPIC = "Comparisons"
LAST_COUNTS = {"host": 2 << 20, "cuda": 16 << 20}


def judge(outcome: Outcome) -> Verdict:
    state, note = judge_staging(outcome)
    peer = peer_of(outcome)
    # Between ranks that share a GPU, NCCL takes TCP, so its time says nothing about it.
    if peer and not (outcome.team and outcome.team.shares_gpus):
        mean = geometric_mean(ratio_of(record, peer) for record in outcome.records)
        note += f"; {mean:.2f} times as fast as {peer} in the geometric mean"
    return state, note


def sweep(session: Session, title: str, team: Team, *more: str) -> Step:
    last = session.options.last(LAST_COUNTS[team.memory])
    first = min(4 if team.memory == "cuda" else 2, last)
    calls = ["-n", session.options.calls] if session.options.calls else []
    flags = ["-c", "compare", "-b", first, "-e", last, "-f", 4, *calls, *more]
    return Step(TOPIC, title, team, flags, judge)


def keep(session: Session, outcome: Outcome) -> None:
    if session.add(outcome).records:
        session.report.comparisons.append(outcome)


def compare_on_gpus(session: Session, teams: Teams) -> None:
    if teams.gpus is None:
        session.skip(TOPIC, "GPU memory, beside NCCL", teams.why_no_gpus)
        return
    peer = ["--nccl"] if all(place.rank.nccl is not None for place in teams.gpus.places) else []
    if not peer:
        session.skip(
            TOPIC, "NCCL", "libnccl.so.2 is neither on the library path nor in this Python"
        )
    for where, team in (("within", teams.gpus.within_a_node()), ("between", teams.gpus)):
        if len(team.places) > 1 and (where == "within" or team.nodes > 1):
            title = "GPU memory within a node" if where == "within" else "GPU memory between nodes"
            keep(session, session.attempt(sweep(session, title, team, "-T", *peer)))


def step_under_mpi(session: Session, team: Team, launch: Launch | None) -> Step:
    step = sweep(session, "host memory", team, "--mpi")
    # An MPI with UCC support would load Stretto, and be no peer.
    step.settings = {"OMPI_MCA_coll_ucc_enable": "0"}
    step.mpirun = []
    if launch is None:
        size = len(team.places)
        binding = "core" if team.places[0].cpus else "none"
        step.mpirun = [
            "mpirun",
            "-host",
            f"localhost:{size}",
            "-n",
            str(size),
            "--bind-to",
            binding,
        ]
        if os.geteuid() == 0:
            allowed = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
            step.settings = {**step.settings, **allowed}
    return step


def compare_on_host(session: Session, teams: Teams, launch: Launch | None) -> None:
    """A rank's children can call MPI_Init only once, and a failure there may end the whole job."""
    if launch is None and shutil.which("mpirun") is None:
        session.skip(TOPIC, "the MPI", "no mpirun is on the PATH")
    elif launch is not None and not launch.offers_mpi:
        session.skip(TOPIC, "the MPI", f"{launch.name} has not started these ranks for MPI")
    else:
        outcome = session.attempt(step_under_mpi(session, teams.host, launch))
        has_started = re.search(
            rf"^Ranks: +{len(teams.host.places)}$", outcome.output, re.MULTILINE
        )
        if has_started or outcome.state is State.STOPPED:
            keep(session, outcome)
            return
        note = "the ranks formed no MPI job. Was Stretto built with this launcher's MPI?"
        session.add(replace(outcome, title="the MPI", state=State.SKIPPED, note=note))
    keep(session, session.attempt(sweep(session, "host memory", teams.host)))
