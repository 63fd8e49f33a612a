"""Kernels that make a few numbers from arrays that the plan never writes, such as neighbour tables.

The host waits for those numbers. So a loop works them out once, and again only if a scalar has changed.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from isotach.backends.interpreter import Frame
from isotach.ir import BufferRef, Expr, HostCall, Kernel, Program, Rebind, visit


class Invariant(NamedTuple):
    inputs: tuple[str, ...]
    scalars: tuple[Expr, ...]
    # Temporaries of rank 0, which nothing else writes.
    outputs: tuple[str, ...]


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
            scalars = tuple(arg for arg in call.args if isinstance(arg, Expr))
            found[id(kernel.body)] = Invariant(inputs, scalars, call.writes)
    return found


class Results:
    """What the invariant kernels of one call gave last, since Python last had its turn."""

    def __init__(self) -> None:
        self._last: dict[Invariant, tuple[list[Any], dict[str, Any]]] = {}

    def forget(self) -> None:
        self._last.clear()

    def run(self, invariant: Invariant, frame: Frame, launch: Callable[[], None]) -> None:
        buffers = frame.buffers
        # A kernel that finds a value in its output may add to it.
        if any(buffers[name].is_written for name in invariant.outputs):
            self._last.pop(invariant, None)
            return launch()
        key = [buffers[name] for name in invariant.inputs] + [
            buffers[node.value[0]].shape if node.op == "size" else frame.variables[node.value].tobytes()
            for node in invariant.scalars
        ]
        if (last := self._last.get(invariant)) and last[0] == key:
            return buffers.update(last[1])
        launch()
        self._last[invariant] = key, {name: buffers[name] for name in invariant.outputs}
        return None
