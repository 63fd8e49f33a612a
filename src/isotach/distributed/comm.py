"""The communicator: mpi4py's where MPI is installed, else a stand-alone rank."""

from __future__ import annotations

import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from types import TracebackType
from typing import Any

from isotach import log

# Where launchers say how many ranks they started: MPICH and its kin, Open MPI, Slurm's srun.
_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_EAGER_SECONDS, _LONGEST_NAP = 0.01, 0.01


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


@cache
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
    """A duplicate whose messages cannot meet the user's. Each communicator has one, freed with it."""
    if comm.Get_size() == 1:
        return SingleRank()
    duplicate = comm.Get_attr(_private_key())
    if duplicate is None:
        duplicate = assembled(comm).Dup()
        comm.Set_attr(_private_key(), duplicate)
    return duplicate


@cache
def _private_key() -> Any:
    return mpi().Comm.Create_keyval(delete_fn=lambda comm, key, duplicate: duplicate.Free())


def _launched() -> int:
    return max((int(n) for name in _SIZE_VARIABLES if (n := os.environ.get(name, "")).isdigit()), default=1)


def _world() -> Any:
    launched = _launched()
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
            f"The launcher started {launched} ranks, but MPI sees only this one. Use the launcher that "
            "belongs to the MPI library which mpi4py loads.",
        )
    return world


def wait_all(requests: list[Any], statuses: list[Any] | None = None) -> None:
    """MPI's own wait spins, which starves the rank that it waits for, or its compiler, on a shared core."""
    are_done, started = mpi().Request.Testall, time.monotonic()
    while not are_done(requests, statuses):
        waited = time.monotonic() - started
        if waited < _EAGER_SECONDS:
            os.sched_yield()
        else:
            time.sleep(min(waited / 32, _LONGEST_NAP))


def assembled(comm: Any) -> Any:
    """`comm`, once all its ranks have come, so that a collective call on it will not spin for long."""
    if comm.Get_size() > 1:
        wait_all([comm.Ibarrier()])
    return comm


class _EndJob:
    """An exception hook that reports the error as before, and then stops any other ranks."""

    def __init__(self) -> None:
        self._report: Callable[..., None] = sys.excepthook

    def __call__(self, kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        library = sys.modules.get("mpi4py.MPI")
        if library is not None and library.Is_initialized():
            world = library.COMM_WORLD
            if library.Is_finalized() or world.Get_size() == 1:
                return self._report(kind, error, trace)
            error.add_note(f"(on rank {world.Get_rank()}; ending the job)")
            end = partial(world.Abort, 1)
        elif _launched() > 1:
            # The others may be waiting for this rank to start MPI. MPICH's launcher heeds only a signal then.
            end = partial(signal.raise_signal, signal.SIGTERM)
        else:
            return self._report(kind, error, trace)
        try:
            self._report(kind, error, trace)
            for stream in (sys.stdout, sys.stderr):
                with suppress(OSError, ValueError):
                    stream.flush()
            time.sleep(0.2)  # a launcher that ends the job drops the output that it has not yet passed on
        finally:
            end()


def _end_job_on_error() -> None:
    if not isinstance(sys.excepthook, _EndJob):
        sys.excepthook = _EndJob()


# A rank may fail before its first collective call, while the others already wait in theirs.
_end_job_on_error()
