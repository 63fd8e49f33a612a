"""The cores that this process may build on.

Where OpenMP's threads are bound (`OMP_PROC_BIND`, `OMP_PLACES`), its library pins the main thread to one
place as it loads. Threads and processes that start later inherit that.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import re
from collections.abc import Iterator


def cores() -> int:
    return len(_allowed(_own())) or os.cpu_count() or 1


@contextlib.contextmanager
def unbound() -> Iterator[None]:
    """Let this thread, and what it starts, run on all the cores."""
    own = _own()
    if (allowed := _allowed(own)) == own:
        yield
        return
    os.sched_setaffinity(0, allowed)
    try:
        yield
    finally:
        os.sched_setaffinity(0, own)


def _own() -> frozenset[int]:
    return frozenset(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ())


@functools.cache
def _allowed(own: frozenset[int]) -> frozenset[int]:
    """Another package may have loaded OpenMP before Isotach, so only the library knows what it found."""
    try:
        with open("/proc/self/maps", errors="surrogateescape") as maps:
            paths = re.findall(r" (/.*/lib[gi]?omp5?[-.][^/\n]*)$", maps.read(), re.MULTILINE)
    except OSError:
        return own
    return own.union(*map(_cores_of_places, dict.fromkeys(paths)))


def _cores_of_places(path: str) -> list[int]:
    found: list[int] = []
    with contextlib.suppress(OSError, AttributeError):  # It has been deleted, or is older than OpenMP 4.5.
        openmp = ctypes.CDLL(path, os.RTLD_NOLOAD)
        for place in range(openmp.omp_get_num_places() if openmp.omp_get_proc_bind() else 0):
            members = (ctypes.c_int * openmp.omp_get_place_num_procs(place))()
            openmp.omp_get_place_proc_ids(place, members)
            found += members
    return found
