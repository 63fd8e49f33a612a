"""The communicator: mpi4py's where MPI is installed, else a stand-alone rank."""

from __future__ import annotations

import os
import time
from functools import cache
from typing import Any

import numpy as np

from isotach import log
from isotach.distributed import ending

_EAGER_SECONDS, _LONGEST_NAP = 0.01, 0.01
# Without single-copy transfers MPI moves one fragment, of some kilobytes, in each poll.
_BYTES_FOR_A_POLL = 256
_LARGEST_COUNT = 2**31 - 1
# Those whose messages are under way, with their bytes. MPI uses their buffers even if the user drops them.
in_flight: dict[object, int] = {}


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
        ending.end_job_on_error(has_company=True)
    return comm


def private(comm: Any) -> Any:
    """A duplicate whose messages cannot meet the user's. Each communicator has one, freed with it."""
    if comm.Get_size() == 1:
        return SingleRank()
    duplicate = comm.Get_attr(_private_key())
    if duplicate is None:
        duplicate = ending.watch(assembled(comm).Dup())
        comm.Set_attr(_private_key(), duplicate)
    return duplicate


@cache
def _private_key() -> Any:
    return mpi().Comm.Create_keyval(delete_fn=lambda comm, key, duplicate: ending.release(duplicate))


def _world() -> Any:
    launched = ending.launched()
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
    """MPI's own wait spins, which starves the rank that it waits for, or its compiler, on a shared core.

    So a long wait takes naps. Between two, it polls often enough to move all the data that is under way.
    """
    are_done, started, polls = mpi().Request.Testall, time.monotonic(), 0
    while not are_done(requests, statuses):
        waited = time.monotonic() - started
        if waited < _EAGER_SECONDS or polls > 0:
            polls -= 1
            os.sched_yield()
        else:
            time.sleep(min(waited / 32, _LONGEST_NAP))
            polls = sum(in_flight.values()) // _BYTES_FOR_A_POLL


def assembled(comm: Any) -> Any:
    """`comm`, once all its ranks have come, so that a collective call on it will not spin for long."""
    if comm.Get_size() > 1:
        request, _flag = ending.meet(comm)
        wait_all([request])
    return comm


def as_bytes(buffer: Any) -> list[Any]:
    """A contiguous buffer of any size as a message. Before MPI 4, a count stops at 2 GiB."""
    size = buffer.nbytes
    return [buffer, mpi().BYTE] if size <= _LARGEST_COUNT else [buffer, 1, _block_of(size)]


@cache
def _block_of(size: int) -> Any:
    return mpi().BYTE.Create_contiguous(size).Commit()


def send(comm: Any, array: Any, rank: int) -> None:
    """An array of any size. Before MPI 4, plain and collective calls stop at 2 GiB."""
    from mpi4py.util import pkl5

    pkl5.Intracomm(comm).send(np.ascontiguousarray(array), rank)


def receive(comm: Any, rank: int) -> Any:
    from mpi4py.util import pkl5

    return pkl5.Intracomm(comm).recv(source=rank)


# A rank may fail before its first collective call, while the others already wait in theirs.
ending.end_job_on_error(has_company=ending.launched() > 1)
