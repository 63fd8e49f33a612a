"""Running a stretch again, statement by statement, with the origin of each bad number beside it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from math import gcd, prod
from typing import Any

import numpy as np

from isotach import backends
from isotach.analysis.liveness import Liveness
from isotach.backends.gpu.foreign import any_view
from isotach.backends.interpreter import Frame, Interpreter
from isotach.backends.reference.evaluate import Box
from isotach.backends.reference.lockstep import Lockstep
from isotach.errors import InternalError
from isotach.ir import Allocate, Assign, Buffer, For, Kernel, Program, Stmt, Store, While, build, visit
from isotach.ir.groups import connected
from isotach.runtime import layout
from isotach.tools.cutout import Cutout
from isotach.tools.cutout.capture import capture, free_variables
from isotach.tools.cutout.reproducer import Slot, arrange, place, without_repeats
from isotach.tools.nans.explain import explain
from isotach.tools.nans.finding import Finding, Iteration
from isotach.tools.nans.origins import HERE, NONE, Origins, is_tracked, shadow
from isotach.tools.nans.stretches import buffers_in
from isotach.tools.subject import on_arrays, to_host


def cloned(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Copies on the host, which share memory as these arrays do."""
    views = list(map(any_view, arrays.values()))
    arrays = {name: to_host(array) for name, array in arrays.items()}
    slots = [
        Slot(name, name, array.dtype.name, array.shape, *where)
        for (name, array), where in zip(arrays.items(), arrange(views), strict=True)
    ]
    return place(slots, {name: array[without_repeats(array.strides)] for name, array in arrays.items()})


def clean(shape: tuple[int, ...]) -> Any:
    """A shadow with no origin in it. It takes no memory, and is read-only."""
    return np.broadcast_to(np.int64(NONE), shape)


def _shared_shadows(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Clean shadows for the arrays that share memory, which share theirs in the same way."""
    views = {name: any_view(array) for name, array in arrays.items() if is_tracked(array.dtype.name)}
    names, shadows = list(views), {}
    for members in connected(layout.conflicts(list(views.values()), [True] * len(views))):
        group = {names[n]: views[names[n]] for n in members}
        lows, highs = zip(*map(layout.span, group.values()), strict=True)
        low, size = min(lows), np.int64().itemsize
        unit = gcd(
            *(n for view in group.values() for n in (view.address - low, view.itemsize, *view.strides))
        )
        block = np.full((max(highs) - low) // unit, NONE)
        for name, view in group.items():
            offset, *strides = (n // unit * size for n in (view.address - low, *view.strides))
            shadows[name] = np.ndarray(view.shape, np.int64, block, offset, strides)
    return shadows


class Counting(Interpreter):
    """Knows which iteration each of its loops is in."""

    loops: tuple[Iteration, ...] = ()

    def _loop(self, stmt: While | For, frame: Frame) -> Stmt | None:
        outer = self.loops
        try:
            return super()._loop(stmt, frame)
        finally:
            self.loops = outer

    def _iterations(self, stmt: While | For, frame: Frame) -> Iterable[None]:
        outer = self.loops
        for done, _ in enumerate(super()._iterations(stmt, frame)):
            self.loops = (*outer, Iteration(stmt.loc, done))
            yield


class Checkpoint:
    """A stretch and all that it started from. Its origins count up from `first`."""

    def __init__(
        self,
        program: Program,
        start: Frame,
        shadows: Mapping[str, Any],
        loops: tuple[Iteration, ...],
        first: int,
    ) -> None:
        self._program, self._start, self._shadows, self._loops = program, start, shadows, loops
        self.first = first
        self._kernels: list[int] = []

    def _frame(self) -> Frame:
        frame = Frame(cloned(self._start.buffers), dict(self._start.variables))
        shared = _shared_shadows(frame.buffers)
        for name, array in self._start.buffers.items():
            given = self._shadows.get(name)
            if name not in shared:
                frame.buffers[shadow(name)] = clean(array.shape) if given is None else given.copy()
                continue
            frame.buffers[shadow(name)] = shared[name]
            if given is not None:
                np.copyto(shared[name], given, where=given != NONE)
        for name in self._start.variables:
            frame.variables[shadow(name)] = np.int64(self._shadows.get(name, NONE))
        return frame

    def replay(self, may_fail: bool) -> Frame:
        """The values at the end of the stretch, or where it raises, and their shadows."""
        frame, replay = self._frame(), _Replay(self._program, self._loops, self.first)
        with suppress(*[Exception] * may_fail):
            replay.run(frame)
        self._kernels = replay.kernels
        return frame

    def finding(self, origin: int) -> Finding:
        """Only a whole replay tells which origin counts, so a second one stops there and looks around."""
        guilty = sum(first <= origin for first in self._kernels)
        try:
            _Replay(self._program, self._loops, self.first, origin, guilty).run(self._frame())
        except _Reached as reached:
            return reached.finding
        raise InternalError("two replays of one stretch differ")


class _Reached(Exception):
    def __init__(self, finding: Finding) -> None:
        self.finding = finding


class _Replay(Counting):
    def __init__(
        self, program: Program, loops: tuple[Iteration, ...], first: int, target: int = -1, guilty: int = 0
    ) -> None:
        super().__init__(program)
        self.loops, self.next = loops, first
        # The next origin at the start of each kernel's run.
        self.kernels: list[int] = []
        self._target, self._guilty = target, guilty
        self._origins = Origins()
        self._kernel: Kernel | None = None
        self._cutout: Cutout | None = None

    def execute(self, stmt: Stmt, frame: Frame) -> Stmt | None:
        if not isinstance(stmt, Assign | Allocate):
            return super().execute(stmt, frame)
        box = Box((), frame.buffers, ())
        box.variables, box.scopes = frame.variables, (frame.variables,)
        with np.errstate(all="ignore"):
            _Shadowed(self, box, frame, self.liveness).statement(stmt, True, True)
        return None

    def run_kernel(self, kernel: Kernel, frame: Frame) -> None:
        self.kernels.append(self.next)
        self._kernel = kernel
        if len(self.kernels) == self._guilty:
            self._cutout = self._cut(kernel, frame)
        box, liveness = (
            Box((), frame.buffers, (frame.variables,)),
            Liveness.of_temporaries(kernel.body, self.table),
        )
        with np.errstate(all="ignore"):
            _Shadowed(self, box, frame, liveness).block(kernel.body, True, True)
        self._kernel = self._cutout = None

    def _cut(self, kernel: Kernel, frame: Frame) -> Cutout:
        own = [stmt.buffer for stmt in visit.statements(kernel.body) if isinstance(stmt, Allocate)]
        arrays = {name: frame.buffers[name] for name in buffers_in((kernel,)) if name not in own}
        buffers = [Buffer(name, self.table[name].dtype, self.table[name].rank) for name in arrays]
        buffers += [self.table[name] for name in dict.fromkeys(own)]
        program = Program(kernel.name, tuple(buffers), free_variables((kernel,)), (kernel,))
        scalars = {var.value: frame.variables[var.value].item() for var in program.scalars}
        subject = on_arrays(program, cloned(arrays), scalars, backends.REFERENCE)
        return Cutout(capture(subject, lambda _: True, together=False)[0][0].reproducer)

    def shadow_of(self, stmt: Store | Assign, box: Box, active: Any) -> Stmt | None:
        """The statement that keeps a shadow up to date, if one is needed. It must run first."""
        origin = build.const(NONE)
        (value,) = box.evaluate((stmt.value,), stmt.loc, active, active)
        if np.any(~np.isfinite(value) & active):
            first, self.next = self.next, self.next + prod(box.shape)
            box.variables[HERE.value] = np.arange(first, self.next).reshape(box.shape)[()]
            if first <= self._target < self.next:
                finding = explain(stmt, self._kernel, self.table, box, self._target - first, self._origins)
                raise _Reached(replace(finding, loops=self.loops, cutout=self._cutout))
            origin = self._origins(stmt.value)
        if isinstance(stmt, Assign):
            return Assign(shadow(stmt.name), origin, loc=stmt.loc)
        if origin.op == "const" and not box.buffers[shadow(stmt.buffer)].flags.writeable:
            return None
        return Store(shadow(stmt.buffer), stmt.indices, origin, loc=stmt.loc)


class _Shadowed(Lockstep):
    def __init__(self, replay: _Replay, box: Box, frame: Frame, liveness: Liveness) -> None:
        super().__init__(box, replay.table, frame.buffers, liveness)
        self._replay = replay

    def statement(self, stmt: Stmt, active: Any, promised: Any) -> Any:
        buffers = self._buffers
        if isinstance(stmt, Store | Assign) and is_tracked(stmt.value.dtype):
            if active is False:
                if isinstance(stmt, Assign):
                    self._box.variables.setdefault(shadow(stmt.name), np.int64(NONE))
            elif twin := self._replay.shadow_of(stmt, self._box, active):
                if isinstance(twin, Store) and not buffers[twin.buffer].flags.writeable:
                    buffers[twin.buffer] = buffers[twin.buffer].copy()
                super().statement(twin, active, active)
        remaining = super().statement(stmt, active, promised)
        if isinstance(stmt, Allocate) and active is not False:
            buffers[shadow(stmt.buffer)] = clean(buffers[stmt.buffer].shape)
        return remaining
