"""Ending the whole job when one rank fails or leaves, since the others would wait for it for ever."""

from __future__ import annotations

import atexit
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial, wraps
from types import TracebackType
from typing import Any, NoReturn

# Where launchers say how many ranks they started: MPICH and its kin, Open MPI, Slurm's srun.
_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_PROCESS = os.getpid()
# A message may overtake the end of the farewell, if its sender's exit handlers make it.
_GRACE_SECONDS = 1.0
# The private communicators on which ranks may wait for this one, by their handles.
_watched: dict[int, Any] = {}


def launched() -> int:
    return max((int(n) for name in _SIZE_VARIABLES if (n := os.environ.get(name, "")).isdigit()), default=1)


def _running() -> Any:
    """The module `mpi4py.MPI`, if this process has started MPI and not ended it."""
    library = sys.modules.get("mpi4py.MPI")
    is_running = library is not None and library.Is_initialized() and not library.Is_finalized()
    return library if is_running and os.getpid() == _PROCESS else None


def _way_to_end(status: int) -> Callable[[], None] | None:
    """What stops the other ranks, if there are any."""
    if library := _running():
        return partial(library.COMM_WORLD.Abort, status) if library.COMM_WORLD.Get_size() > 1 else None
    library = sys.modules.get("mpi4py.MPI")
    if launched() == 1 or os.getpid() != _PROCESS or (library and library.Is_initialized()):
        return None
    # The others may be waiting for this rank to start MPI. MPICH's launcher heeds only a signal then.
    return partial(signal.raise_signal, signal.SIGTERM)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    time.sleep(0.2)  # a launcher that ends the job drops the output that it has not yet passed on


class _EndJob:
    """An exception hook that reports the error as before, and then stops any other ranks."""

    def __init__(self) -> None:
        self._report: Callable[..., None] = sys.excepthook

    def __call__(self, kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if (end := _way_to_end(1)) is None:
            return self._report(kind, error, trace)
        if library := _running():
            error.add_note(f"(on rank {library.COMM_WORLD.Get_rank()}; ending the job)")
        try:
            self._report(kind, error, trace)
            _flush()
        finally:
            end()


class _Exit(SystemExit):
    """Python has no hook for an exit, and tells exit handlers no status. But it reads `code` as it leaves."""

    status = 0

    def __getattribute__(self, name: str) -> Any:
        value = super().__getattribute__(name)
        if name == "code" and sys._getframe().f_back is None:  # so nothing has caught it
            _Exit.status = 0 if value is None else value % 256 if isinstance(value, int) else 1
        return value


def end_job_on_error(*, has_company: bool) -> None:
    if not isinstance(sys.excepthook, _EndJob):
        sys.excepthook = _EndJob()
    if has_company:
        _watch_exits()


@cache
def _watch_exits() -> None:
    @wraps(sys.exit)
    def leave(status: Any = None, /) -> NoReturn:
        raise _Exit() if status is None else _Exit(status)

    sys.exit = leave
    atexit.register(_at_exit)


def watch(comm: Any) -> Any:
    """Have this rank, as it leaves, see that no other still waits for it on this private communicator."""
    _before_finalize()
    _watched[comm.handle] = comm
    return comm


def release(comm: Any) -> None:
    _watched.pop(comm.handle, None)
    comm.Free()


@cache
def _before_finalize() -> None:
    """A model may call `MPI.Finalize` itself, which begins by deleting this attribute."""
    library = _running()
    key = library.Comm.Create_keyval(delete_fn=lambda *_: _farewell())
    library.COMM_SELF.Set_attr(key, None)
    atexit.register(lambda: _running() and library.COMM_SELF.Delete_attr(key))


def _at_exit() -> None:
    if not _Exit.status or (end := _way_to_end(_Exit.status)) is None:
        return
    _flush()
    if _running():
        from mpi4py.run import set_abort_status

        set_abort_status(_Exit.status)  # it aborts once Python has closed its files
    else:
        end()


def meet(comm: Any, *, is_leaving: bool = False) -> tuple[Any, bytearray]:
    """A barrier's request, and a byte that will then say whether all ranks are leaving."""
    library, flag = sys.modules["mpi4py.MPI"], bytearray([is_leaving])
    return comm.Iallreduce(library.IN_PLACE, flag, library.BAND), flag


def _farewell() -> None:
    """It finds the exits that `sys.exit` does not show: `raise SystemExit`, or the end of the script."""
    if _Exit.status:
        return
    meetings = [(comm, *meet(comm, is_leaving=True)) for comm in _watched.values()]
    _watched.clear()
    deadline, nap = float("inf"), 1e-4
    while not all(request.Test() and all_go[0] for _, request, all_go in meetings):
        # Another rank has come to a collective call, or has sent a message.
        if any((request.Test() and not all_go[0]) or comm.Iprobe() for comm, request, all_go in meetings):
            deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
        if time.monotonic() > deadline:
            world = sys.modules["mpi4py.MPI"].COMM_WORLD
            sys.stderr.write(f"isotach: rank {world.Get_rank()} has left while others wait; ending the job\n")
            _flush()
            world.Abort(1)
        time.sleep(nap := min(2 * nap, 0.01))
