"""The cores that this process may build on, and its share of them where it is one rank of many.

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

# Where launchers say how many ranks they started on this node: MPICH's and Intel's, Open MPI's, MVAPICH's,
# Cray's PALS.
_RANKS_HERE = (
    "MPI_LOCALNRANKS",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MV2_COMM_WORLD_LOCAL_SIZE",
    "PALS_LOCAL_SIZE",
)


def cores() -> int:
    return len(_allowed(_own())) or os.cpu_count() or 1


def threads() -> int:
    """How many a kernel may use: those asked for, or else this rank's share of the node's cores."""
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal() and int(asked):
        return int(asked)
    ranks = _ranks_here()
    # A rank that is bound to cores of its own keeps them all.
    return cores() if ranks == 1 else max(1, min(cores(), max(cores(), _cores_of_launcher()) // ranks))


@functools.cache
def share_cores() -> None:
    """Tell OpenMP of this rank's share, whether it is yet to load or another package has loaded it."""
    if _ranks_here() > 1 and not os.environ.get("OMP_NUM_THREADS"):
        os.environ["OMP_NUM_THREADS"] = str(threads())
        for openmp in _loaded_openmp():
            openmp.omp_set_num_threads(threads())


def _ranks_here() -> int:
    for name in _RANKS_HERE:
        if (count := os.environ.get(name, "")).isdecimal():
            return max(int(count), 1)
    # Slurm lists the nodes of a step: "8(x3),4".
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    counts = [int(count) for count, nodes in runs for _ in range(int(nodes or 1))]
    node = int(os.environ.get("SLURM_NODEID", 0))
    return counts[node] if node < len(counts) else 1


def _cores_of_launcher() -> int:
    """Those of the job on this node. A launcher starts a process group for a rank and its wrapper scripts."""
    try:
        with open(f"/proc/{os.getpgrp()}/stat", errors="replace") as stat:
            return len(os.sched_getaffinity(int(stat.read().rpartition(")")[2].split()[1])))
    except OSError:
        return 0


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
    return own.union(*map(_cores_of_places, _loaded_openmp()))


def _loaded_openmp() -> list[ctypes.CDLL]:
    paths, libraries = [], []
    with contextlib.suppress(OSError), open("/proc/self/maps", errors="surrogateescape") as maps:
        paths = re.findall(r" (/.*/lib[gi]?omp5?[-.][^/\n]*)$", maps.read(), re.MULTILINE)
    for path in dict.fromkeys(paths):
        with contextlib.suppress(OSError):  # It has been deleted.
            libraries.append(ctypes.CDLL(path, os.RTLD_NOLOAD))
    return libraries


def _cores_of_places(openmp: ctypes.CDLL) -> list[int]:
    found: list[int] = []
    with contextlib.suppress(AttributeError):  # It is older than OpenMP 4.5.
        for place in range(openmp.omp_get_num_places() if openmp.omp_get_proc_bind() else 0):
            members = (ctypes.c_int * openmp.omp_get_place_num_procs(place))()
            openmp.omp_get_place_proc_ids(place, members)
            found += members
    return found
