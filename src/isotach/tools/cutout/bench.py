"""Running one cutout again and again: to check it, and to time it under one schedule or another."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from isotach.ir import Require, While, visit
from isotach.ir.types import COMPLEX_PART, FLOATS
from isotach.tools.cutout.blobs import Array
from isotach.tools.cutout.reproducer import Reproducer, differing

# Runs the kernel once, and gives the seconds that it took.
Timer = Callable[[], float]

_SAMPLE_SECONDS = 2e-3
# How often a kernel may feed on its own output. Much more, and its values could leave their usual range.
_LONGEST_BATCH = 16


class Bench:
    """A cutout's arrays, laid out once."""

    def __init__(self, reproducer: Reproducer, backend: str | None = None) -> None:
        self.reproducer = reproducer
        self.subject, self.arrays = reproducer.subject(backend)
        self._inputs = reproducer.inputs()
        self._outputs = [slot for slot in reproducer.slots if slot.path in reproducer.after]
        body = reproducer.program.body
        read = visit.buffers_read(body)
        changed = {slot.block for slot in self._outputs}
        self._feeds_back = any(slot.buffer in read and slot.block in changed for slot in reproducer.slots)
        # Other values could make such a kernel fail, leave its arrays, or never end.
        self._is_touchy = self._feeds_back and (
            any(isinstance(stmt, While | Require) for stmt in visit.statements(body))
            or any(node.can_fail for node in visit.nodes(body))
            or any(slot.dtype not in (*FLOATS, *COMPLEX_PART) for slot in self._outputs)
        )

    def reset(self) -> None:
        for slot in sorted(self._outputs, key=lambda slot: slot.path in self._inputs):
            self.arrays[slot.path][slot.distinct] = self._inputs.get(slot.path, 0)

    def timer(self, choices: Mapping[str, Any] | None = None) -> Timer:
        """The kernels under these choices, or else as the tuning records have them."""
        subject = self.subject
        schedules = None if choices is None else dict.fromkeys(subject.lowering.fingerprints, choices)
        if not (subject.variant and subject.variant.backend.native):
            timed = subject.prepare(schedules=schedules)
            return lambda: sum(clock.seconds for clock in timed().sites)
        variant, call = subject.rebuilt(schedules), subject.call

        def timer() -> float:
            start = time.perf_counter()
            variant.run(call)
            return time.perf_counter() - start

        return timer

    def results(self, timer: Timer) -> dict[str, tuple[Array, Array]]:
        """Run on the true inputs, and give each output beside what is expected of it."""
        self.reset()
        timer()
        return {
            slot.path: (self.arrays[slot.path][slot.distinct], self.reproducer.after[slot.path].load())
            for slot in self._outputs
        }

    def reproduces(self, timer: Timer) -> bool:
        return not any(np.any(differing(*pair)) for pair in self.results(timer).values())

    def sample(self, timer: Timer) -> float:
        """The median of a few runs. The first of them only wakes the threads and fills the caches."""
        times: list[float] = []
        while len(times) < 2 or (sum(times[1:]) < _SAMPLE_SECONDS and len(times) < _LONGEST_BATCH):
            if self._is_touchy or (self._feeds_back and not times):
                self.reset()
            times.append(timer())
        return statistics.median(times[1:])
