"""The communicator: mpi4py's where MPI is installed, else a stand-alone rank."""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress
from functools import cache
from types import TracebackType
from typing import Any

from isotach import log

# Where launchers say how many ranks they started: MPICH and its kin, Open MPI, Slurm's srun.
_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")


class SingleRank:
    """The collective calls of an mpi4py communicator, for a job of one rank without MPI.

    It has no messages: a rank copies what it would send to itself.
    """

    rank = 0
    size = 1

    def Get_rank(self) -> int:
        return 0

    def Get_size(self) -> int:
        return 1

    def Dup(self) -> SingleRank:
        return self

    def Free(self) -> None:
        """There is nothing to release."""

    def Barrier(self) -> None:
        """There is nobody to wait for."""

    barrier = Barrier

    def bcast(self, value: Any, root: int = 0) -> Any:
        return value

    def gather(self, value: Any, root: int = 0) -> list[Any]:
        return [value]

    def allgather(self, value: Any) -> list[Any]:
        return [value]

    def alltoall(self, values: list[Any]) -> list[Any]:
        return values

    def allreduce(self, value: Any, op: Any = None) -> Any:
        return value

    def scatter(self, values: list[Any], root: int = 0) -> Any:
        return values[0]


def mpi() -> Any:
    """The module `mpi4py.MPI`. Call this only for a communicator of several ranks."""
    from mpi4py import MPI

    return MPI


def communicator(comm: Any = None) -> Any:
    """`comm`, or all ranks of the job if it is None.

    Once there are several ranks, an uncaught error on one ends them all, rather than leaving them waiting.
    """
    if comm is None:
        comm = _world()
    if comm.Get_size() > 1:
        _end_job_on_error()
    return comm


def private(comm: Any) -> Any:
    """A duplicate whose messages cannot meet the user's. There is one for each communicator, freed with it."""
    if comm.Get_size() == 1:
        return SingleRank()
    duplicate = comm.Get_attr(_private_key())
    if duplicate is None:
        duplicate = comm.Dup()
        comm.Set_attr(_private_key(), duplicate)
    return duplicate


@cache
def _private_key() -> Any:
    return mpi().Comm.Create_keyval(delete_fn=lambda comm, key, duplicate: duplicate.Free())


def _world() -> Any:
    launched = max(
        (int(n) for name in _SIZE_VARIABLES if (n := os.environ.get(name, "")).isdigit()), default=1
    )
    try:
        world = mpi().COMM_WORLD
    except (ImportError, RuntimeError) as error:  # mpi4py raises the latter when it finds no MPI library
        if launched > 1:
            raise RuntimeError(
                f"This process is one of {launched} ranks, but MPI cannot be loaded, so each would run the "
                "whole problem alone. Install it with `pip install 'isotach[mpi]'` and an MPI library."
            ) from error
        return SingleRank()
    if launched > 1 and world.Get_size() == 1:
        log.warn_once(
            "launcher",
            f"The launcher started {launched} ranks, but MPI sees only this one. Use the launcher that belongs "
            "to the MPI library which mpi4py loads.",
        )
    return world


@cache
def _end_job_on_error() -> None:
    report = sys.excepthook

    def report_and_abort(
        kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        try:
            if not mpi().Is_finalized():
                error.add_note(f"(on rank {mpi().COMM_WORLD.Get_rank()}; ending the job)")
            report(kind, error, trace)
            for stream in (sys.stdout, sys.stderr):
                with suppress(OSError, ValueError):
                    stream.flush()
        finally:
            if not mpi().Is_finalized():
                _let_the_launcher_read()
                mpi().COMM_WORLD.Abort(1)

    sys.excepthook = report_and_abort


def _let_the_launcher_read() -> None:
    """A launcher that is told to abort drops the output that it has not yet passed on."""
    time.sleep(0.2)
