"""Checking and timing a saved cutout, for `isotach replay`."""

from __future__ import annotations

import time
from typing import NamedTuple

import numpy as np

from isotach import backends
from isotach.ir import visit
from isotach.ir.ops import INEXACT, LIBM
from isotach.tools import units
from isotach.tools.cutout.bench import Bench
from isotach.tools.cutout.blobs import Array
from isotach.tools.cutout.reproducer import Reproducer, differing

# In units of the last place of an array's largest value.
_TOLERANCE = 1 << 10


class Replayed(NamedTuple):
    backend: str
    # What is wrong with each output that does not match, by path.
    mismatches: dict[str, str]
    # Why the outputs, though they match, do so only to a tolerance; or "".
    inexact: str
    seconds: list[float]


def replay(reproducer: Reproducer, backend: str | None, seconds: float) -> Replayed:
    bench = Bench(reproducer, backend)
    timer, ran_on = bench.timer(), bench.subject.backend
    excuse = _excuse(reproducer, ran_on)
    mismatches, inexact = {}, ""
    try:
        results = bench.results(timer)
    except (ArithmeticError, LookupError, ValueError, AssertionError) as error:
        return Replayed(ran_on, {reproducer.program.name: f"raised {error!r}"}, "", [])
    for path, (got, expected) in results.items():
        wrong = differing(got, expected)
        if excuse and got.dtype.kind in "fc" and wrong.any():
            wrong, inexact = wrong & ~_close(got, expected), excuse
        if wrong.any():
            first = tuple(map(int, np.unravel_index(np.argmax(wrong), wrong.shape)))
            mismatches[path] = (
                f"{np.count_nonzero(wrong):,} of {units.counted(wrong.size, 'element')} differ; "
                f"at {list(first)} it is {got[first].item()!r}, not {expected[first].item()!r}"
            )
    deadline = time.perf_counter() + seconds
    samples = [bench.sample(timer)]
    while time.perf_counter() < deadline:
        samples.append(bench.sample(timer))
    return Replayed(ran_on, mismatches, inexact, samples)


def _excuse(reproducer: Reproducer, backend: str) -> str:
    """Why equal bits are not promised between these back ends, if they are not."""
    if backend == reproducer.backend:
        return ""
    if reproducer.fma:
        return "fused multiply-add"
    inexact = INEXACT if backends.REFERENCE in (backend, reproducer.backend) else LIBM
    used = dict.fromkeys(node.op for node in visit.nodes(reproducer.program.body))
    return ", ".join(name for name in used if name in inexact)


def _close(got: Array, expected: Array) -> Array:
    with np.errstate(all="ignore"):
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        return np.asarray(np.abs(got - expected) <= _TOLERANCE * np.finfo(got.dtype).eps * largest)
