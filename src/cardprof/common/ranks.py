"""Reads from a process's variables which rank of a parallel job it is."""

from collections.abc import Mapping
from typing import NamedTuple

MOST_RANKS = 10_000_000


class Launcher(NamedTuple):
    """The variables that one kind of launcher gives to each rank."""

    name: str
    rank: str
    size: str
    proof: str  # Tells its variables from others of the same names.


# The innermost comes first: srun may start mpirun's daemons, and either may start torchrun.
LAUNCHERS = (
    Launcher("torchrun", "RANK", "WORLD_SIZE", "LOCAL_RANK"),
    Launcher("Open MPI", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_SIZE"),
    Launcher("MPICH", "PMI_RANK", "PMI_SIZE", "PMI_SIZE"),
    # A batch script has SLURM_PROCID too, but is no step.
    Launcher("Slurm", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_ID"),
)


class Place(NamedTuple):
    """A process's place in a job."""

    launcher: Launcher
    rank: int
    size: int  # How many ranks the job has.


def place_in(variables: Mapping[str, str]) -> Place | None:
    """Returns the place that these variables describe, or None if they are not a rank's."""
    for launcher in LAUNCHERS:
        try:
            rank, size = int(variables[launcher.rank]), int(variables[launcher.size])
        except (KeyError, ValueError):
            continue
        if launcher.proof in variables and 0 <= rank < size <= MOST_RANKS:
            return Place(launcher, rank, size)
    return None
