"""Which of its node's ranks this process is, as its launcher tells it. That needs no collective call."""

from __future__ import annotations

import os

# Slurm's comes last: under `mpirun` in a batch job, all ranks of a node inherit the same one.
_VARIABLES = (
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "PALS_LOCAL_RANKID",
    "SLURM_LOCALID",
)


def local_rank() -> int | None:
    return next((int(text) for name in _VARIABLES if (text := os.environ.get(name, "")).isdecimal()), None)
