"""Running a plan with its buffers on a device."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from isotach.analysis.liveness import Liveness
from isotach.backends.base import External, KeepsArrays
from isotach.backends.gpu.device import Device
from isotach.backends.gpu.foreign import shadow_of
from isotach.backends.gpu.invariants import Invariant, Results, find_invariants
from isotach.backends.gpu.memory import Foreign, Fresh, InPlace, Residency, Resident
from isotach.backends.interpreter import Frame, Interpreter
from isotach.backends.reference.evaluate import Inexact
from isotach.ir import (
    Buffer,
    Expr,
    Fetch,
    HostCall,
    Kernel,
    Operand,
    Program,
    Stmt,
    visit,
    walk,
)

_MOST_PLANS = 256
_MOST_VALUES = 16


class _Facts(NamedTuple):
    plan: Program
    has_callbacks: bool
    # The buffers that kernels take, and those that messages do.
    in_kernels: frozenset[str]
    in_messages: frozenset[str]
    liveness: Liveness
    invariants: dict[int, Invariant]


# By identity, since hashing a plan would cost more than the rest of a call.
_known: dict[int, _Facts] = {}


def _facts(plan: Program) -> _Facts:
    if (facts := _known.get(id(plan))) is None:
        inside = list(visit.statements(plan.body))
        launches = [call for stmt in inside if isinstance(stmt, Kernel) for call in stmt.body]
        calls = [stmt for stmt in inside if isinstance(stmt, HostCall)]
        facts = _Facts(
            plan,
            any(call.kind == "callback" for call in calls),
            frozenset(name for call in launches for name in visit.buffers_named(call)),
            frozenset(name for call in calls if call.kind == "message" for name in visit.buffers_named(call)),
            Liveness.of_temporaries(plan.body, plan.buffer_table()),
            find_invariants(plan),
        )
        if len(_known) >= _MOST_PLANS:
            _known.clear()
        _known[id(plan)] = facts
    return facts


class DeviceInterpreter(Interpreter):
    """Runs one call. Its frame holds a `Resident` for each buffer."""

    def __init__(
        self, plan: Program, launch: Callable[[Kernel, Frame], None], inexact: Inexact, device: Device
    ) -> None:
        super().__init__(plan, inexact)
        self._launch, self._facts = launch, _facts(plan)
        self.liveness = self._facts.liveness
        self._residency, self._invariants = Residency(device), Results()
        # Results are of the kind that the caller's arrays are.
        self._results: type[Resident] = Fresh

    def run(self, frame: Frame) -> Any:
        self._adopt(frame, list(frame.buffers))
        kinds = set(map(type, frame.buffers.values()))
        self._results = next((kind for kind in (Foreign, InPlace) if kind in kinds), Fresh)
        try:
            if not self._facts.has_callbacks:
                for name, buffer in frame.buffers.items():
                    if name in self._facts.in_kernels:
                        buffer.pointer()
            return super().run(frame)
        finally:
            self._residency.flush()

    def _adopt(self, frame: Frame, names: Iterable[str]) -> None:
        for name in names:
            frame.buffers[name] = self._residency.adopt(frame.buffers[name])

    def run_kernel(self, kernel: Kernel, frame: Frame) -> None:
        if invariant := self._facts.invariants.get(id(kernel.body)):
            self._invariants.run(invariant, frame, lambda: self._launch(kernel, frame))
        else:
            self._launch(kernel, frame)

    def allocate(self, buffer: Buffer, shape: tuple[int, ...]) -> Resident:
        is_shown = buffer.kind == "result" and buffer.name not in self._facts.in_messages
        return self._residency.allocate(buffer, shape, self._results if is_shown else Fresh)

    def fetch(self, stmt: Fetch, frame: Frame) -> None:
        super().fetch(stmt, frame)
        self._adopt(frame, stmt.buffers)

    def call(self, stmt: HostCall, frame: Frame) -> Any:
        function = frame.functions[stmt.function]
        if isinstance(function, External) and function.takes_buffers:
            return function(*super().operands(stmt.args, stmt, frame))
        if isinstance(function, KeepsArrays):
            values = super().operands(stmt.args, stmt, frame)
            return function(*[value.handle() if isinstance(value, Resident) else value for value in values])
        if stmt.kind == "callback":
            self._residency.flush()
            self._invariants.forget()
        try:
            if isinstance(function, External) and function.views is not None:
                returned = function(*self._with_parts(function, stmt, frame))
            else:
                returned = super().call(stmt, frame)
        finally:
            if stmt.kind == "callback":
                self._residency.distrust()
        for name in stmt.writes:
            frame.buffers[name].host_wrote()
        return returned

    def _with_parts(self, function: External, stmt: HostCall, frame: Frame) -> list[Any]:
        """The operands on the host. Of an array that is only read, no more than its views need be there."""
        values = super().operands(stmt.args, stmt, frame)
        written = [frame.buffers[name] for name in stmt.writes]
        arrays, shadows = list(values), {}
        for n, value in enumerate(values):
            if isinstance(value, Resident):
                if value.size and value.is_newer_on_device() and value not in written:
                    arrays[n] = shadows[n] = shadow_of(value)
                else:
                    arrays[n] = value.on_host()
        for n, shadow in shadows.items():
            views = [view(arrays) for position, view in function.views or () if position == n]
            if not values[n].download_parts(shadow, views):
                arrays[n] = values[n].on_host()
        return arrays

    def operands(self, operands: Iterable[Operand], stmt: Stmt, frame: Frame) -> list[Any]:
        """Messages and BLAS work on the host. All else gets the very arrays that Python knows."""
        on_host = (
            isinstance(stmt, HostCall) and stmt.kind != "callback" and (stmt.writes or stmt.kind == "message")
        )
        return [
            value if not isinstance(value, Resident) else value.on_host() if on_host else value.visible()
            for value in super().operands(operands, stmt, frame)
        ]

    def evaluate(self, roots: tuple[Expr, ...], stmt: Stmt, frame: Frame) -> list[Any]:
        """Most expressions have the same operands on every iteration and call, and NumPy is slow on them."""
        analysis = _analysed(roots)
        if analysis.reads_memory:
            return super().evaluate(roots, stmt, frame)
        variables, buffers = frame.variables, frame.buffers
        key = (
            self._residency.device,
            *[variables[name].tobytes() if name in variables else None for name in analysis.variables],
            *[buffers[name].shape if name in buffers else None for name in analysis.buffers],
        )
        if (values := analysis.known.get(key)) is None:
            if len(analysis.known) >= _MOST_VALUES:
                analysis.known.clear()
            values = analysis.known[key] = super().evaluate(roots, stmt, frame)
        return values


class _Analysis(NamedTuple):
    reads_memory: bool
    # The variables and the sized buffers that the values depend on, and the values for some of those.
    variables: list[str]
    buffers: list[str]
    known: dict[tuple[Any, ...], list[Any]]


@lru_cache(maxsize=1 << 12)
def _analysed(roots: tuple[Expr, ...]) -> _Analysis:
    nodes = walk(roots)
    return _Analysis(
        any(root.reads_memory for root in roots),
        sorted(frozenset().union(*(root.free for root in roots))),
        list(dict.fromkeys(node.value[0] for node in nodes if node.op == "size")),
        {},
    )
