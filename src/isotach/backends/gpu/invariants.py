"""Kernels that make a few numbers from arrays that the plan never writes, such as neighbour tables.

The host waits for those numbers. So a loop works them out once, and again only if a scalar has changed.
"""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

from isotach.backends.gpu.memory import Residency
from isotach.ir import BufferRef, HostCall, Kernel, Program, Rebind, visit


@dataclass(eq=False)
class Invariant:
    # For each of the kernel's buffers. An output is a temporary of rank 0, which nothing else writes.
    is_output: tuple[bool, ...]

    def run(
        self, residency: Residency, buffers: Sequence[Any], scalars: Sequence[Any], launch: Callable[[], None]
    ) -> None:
        outputs = list(compress(buffers, self.is_output))
        # A kernel that finds a value in its output may add to it.
        if any(output.is_written for output in outputs):
            residency.memos.pop(self, None)
            return launch()
        key = [buffer for buffer in buffers if buffer not in outputs]
        key += [struct.pack("d", value) if type(value) is float else value for value in scalars]
        if (last := residency.memos.get(self)) and last[0] == key:
            for output, earlier in zip(outputs, last[1], strict=True):
                output.become(earlier)
            return None
        residency.memos[self] = key, outputs
        return launch()


def find_invariants(plan: Program) -> dict[int, Invariant]:
    """By the identity of the kernel's body."""
    table, inside = plan.buffer_table(), list(visit.statements(plan.body))
    writers = Counter(name for stmt in inside if isinstance(stmt, HostCall) for name in stmt.writes)
    swapped = {name for stmt in inside if isinstance(stmt, Rebind) for name in (*stmt.sources, *stmt.targets)}

    def is_constant(name: str) -> bool:
        own = table[name]
        may_change = any(other == name or own.may_overlap(table[other]) for other in (*writers, *swapped))
        return own.kind == "argument" and not may_change

    def is_number(name: str) -> bool:
        return table[name].kind == "temporary" and not table[name].rank and writers[name] == 1

    found = {}
    for kernel in (stmt for stmt in inside if isinstance(stmt, Kernel)):
        (call,) = kernel.body
        assert isinstance(call, HostCall)
        buffers = [arg.buffer for arg in call.args if isinstance(arg, BufferRef)]
        inputs = tuple(name for name in buffers if name not in call.writes)
        is_pure = all(map(is_number, call.writes)) and all(map(is_constant, inputs))
        if call.writes and is_pure and swapped.isdisjoint(buffers):
            found[id(kernel.body)] = Invariant(tuple(name in call.writes for name in buffers))
    return found
