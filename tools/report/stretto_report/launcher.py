"""Finds this process's place in a job of mpirun, srun or torchrun."""

from __future__ import annotations

import hashlib
import os
import socket
import sys
from dataclasses import dataclass
from typing import NamedTuple


class Launcher(NamedTuple):
    """The names of a launcher's variables."""

    name: str
    mark: str  # Only this launcher sets it.
    rank: str
    size: str
    local_size: str
    job: tuple[str, ...]  # They tell its jobs apart.


# Each comes before those that may have started it.
LAUNCHERS = (
    Launcher(
        "torchrun",
        "TORCHELASTIC_RUN_ID",
        "RANK",
        "WORLD_SIZE",
        "LOCAL_WORLD_SIZE",
        ("TORCHELASTIC_RUN_ID", "MASTER_PORT"),
    ),
    Launcher(
        "mpirun",
        "OMPI_COMM_WORLD_RANK",
        "OMPI_COMM_WORLD_RANK",
        "OMPI_COMM_WORLD_SIZE",
        "OMPI_COMM_WORLD_LOCAL_SIZE",
        ("PMIX_NAMESPACE",),
    ),
    Launcher("mpirun", "MPI_LOCALRANKID", "PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", ()),
    # A batch script has SLURM_PROCID and SLURM_NTASKS too, but is no step.
    Launcher(
        "srun",
        "SLURM_STEP_NUM_TASKS",
        "SLURM_PROCID",
        "SLURM_STEP_NUM_TASKS",
        "SLURM_STEP_TASKS_PER_NODE",
        ("SLURM_JOB_ID", "SLURM_STEP_ID"),
    ),
)


@dataclass(frozen=True)
class Launch:
    name: str
    rank: int
    size: int
    job: str  # Equal on all ranks.
    is_on_one_machine: bool

    @property
    def address_of_rank_zero(self) -> str:
        """Only rank 0 knows it. A container's host name need not resolve, but torchrun's must."""
        return os.environ["MASTER_ADDR"] if self.name == "torchrun" else socket.gethostname()

    @property
    def offers_mpi(self) -> bool:
        """Whether a child of this process can call MPI_Init."""
        variables = ("OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK")
        return self.name != "torchrun" and any(name in os.environ for name in variables)


def find_launch() -> Launch | None:
    """None if this process runs alone, or is the only one of its job."""
    for name, mark, rank, size, local_size, job in LAUNCHERS:
        # `srun --pty bash` counts all tasks of the step, although only one has the shell.
        if mark not in os.environ or (name == "srun" and "SLURM_PTY_PORT" in os.environ):
            continue
        numbers = [os.environ.get(variable, "") for variable in (rank, size)]
        if not all(map(str.isdecimal, numbers)) or int(numbers[0]) >= int(numbers[1]):
            raise ValueError(f"{mark} is set, but {rank} and {size} are no rank and size of a job")
        identity = ascii([os.environ.get(variable) for variable in job] + sys.argv[1:])
        digest = hashlib.sha256(identity.encode()).hexdigest()[:12]
        is_on_one_machine = os.environ.get(local_size) == numbers[1]
        launch = Launch(name, int(numbers[0]), int(numbers[1]), digest, is_on_one_machine)
        return launch if launch.size > 1 else None
    return None
