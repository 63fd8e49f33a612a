"""What this machine can do, measured with kernels that take the same way as the user's."""

from __future__ import annotations

import functools
import glob
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from isotach import backends
from isotach.backends.cpu import affinity, target
from isotach.errors import CacheMissError
from isotach.ir import Axis, Buffer, Expr, Kernel, Parallel, Program, Store, axis_name, build
from isotach.tools import units
from isotach.tools.subject import on_arrays

_REAL = "float64"
_LEAST_BYTES, _MOST_BYTES = 64 << 20, 1 << 30
_CHAINS, _LINKS = 8, 16
_ROUNDS = 5


class Machine(NamedTuple):
    name: str
    # Bytes a second to and from main memory.
    bandwidth: float
    # Operations a second in double precision; None where no kernel can be built.
    flops: float | None


@functools.cache
def measure(backend: str, fma: bool) -> Machine:
    """Once in each process: what a rank gets depends on its neighbours, so a stored figure would mislead."""
    backend = "cpu" if backend == backends.REFERENCE else backend
    device = backends.load(backend).device()
    name = device or f"{target.host().model}, {units.counted(affinity.threads(), 'thread')}"
    points = (_MOST_BYTES // 8 if device else _beyond_the_cache()) // 8
    a, b = np.ones(points), np.ones(points)
    # In place, so that all that moves is counted: a store to a fresh line would first read it, unseen.
    update = _timer("memory bandwidth", lambda x, y: x + y, a, b, backend, fma)
    bandwidth = 3 * a.nbytes / _best(update or functools.partial(_with_numpy, a, b))
    points = min(points, 1 << 22 if device else affinity.threads() << 15)
    chains = _timer("peak arithmetic", _chains, a[:points], b[:points], backend, fma)
    return Machine(name, bandwidth, points * (2 * _LINKS + 1) * _CHAINS / _best(chains) if chains else None)


def _beyond_the_cache() -> int:
    """A size for each of two arrays, such that this process's share of the caches holds little of them."""
    largest = 0
    for path in glob.glob("/sys/devices/system/cpu/cpu0/cache/index*/size"):
        with suppress(OSError, ValueError):
            largest = max(largest, int(Path(path).read_text().strip().rstrip("K")) << 10)
    # Large processors have a last cache for every eight cores or so.
    wanted = 4 * largest * max(affinity.threads() // 8, 1)
    share = (
        os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * affinity.threads() // (os.cpu_count() or 1)
    )
    return max(min(wanted, _MOST_BYTES, share // 16), _LEAST_BYTES)


def _chains(_: Expr, x: Expr) -> Expr:
    """Independent chains of multiplications and additions, enough to keep every unit busy."""
    values = [build.const(2.0 + chain, _REAL) for chain in range(_CHAINS)]
    for _link in range(_LINKS):
        values = [value * x + x for value in values]
    return functools.reduce(lambda total, value: total + value, values)


def _timer(
    name: str, formula: Callable[[Expr, Expr], Expr], a: object, b: object, backend: str, fma: bool
) -> Callable[[], float] | None:
    axis = Axis(axis_name(0), build.ZERO, build.size("a", 0))
    store = Store("a", (axis.var,), formula(*(build.load(buffer, _REAL, [axis.var]) for buffer in "ab")))
    buffers = tuple(Buffer(buffer, _REAL, 1) for buffer in "ab")
    program = Program(name, buffers, (), (Kernel(name, (Parallel((axis,), (store,)),)),))
    try:
        subject = on_arrays(program, {"a": a, "b": b}, {}, backend, fma)
    except CacheMissError:
        return None
    timed = subject.prepare()
    return (lambda: timed().sites[0].seconds) if subject.variant else None


def _with_numpy(a: np.typing.NDArray[np.float64], b: np.typing.NDArray[np.float64]) -> float:
    start = time.perf_counter()
    a += b
    return time.perf_counter() - start


def _best(timer: Callable[[], float]) -> float:
    return min(timer() for _ in range(_ROUNDS))
