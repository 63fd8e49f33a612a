"""One call, run stretch by stretch, with a look for bad numbers after each."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from isotach.backends.interpreter import Frame
from isotach.ir import (
    BufferRef,
    Expr,
    Fetch,
    For,
    HostCall,
    Kernel,
    Rebind,
    Return,
    Stmt,
    Store,
    While,
    visit,
)
from isotach.runtime.call import Call
from isotach.runtime.contract import Contract, access_path
from isotach.runtime.dispatch import Dispatcher
from isotach.tools.nans.finding import Finding
from isotach.tools.nans.ledger import Ledger
from isotach.tools.nans.origins import NONE, UNWRITTEN, shadow
from isotach.tools.nans.owners import Owners, may_share
from isotach.tools.nans.replay import Checkpoint, Counting, cloned
from isotach.tools.nans.stretches import Outline, Stretch
from isotach.tools.nans.watch import Watch, is_finite, on_host
from isotach.tools.subject import to_host

_outlines: WeakKeyDictionary[Contract, Outline] = WeakKeyDictionary()


class Search(Counting):
    """`report` gets the finding. Once `is_over`, the rest of the call runs unchecked."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        call: Call,
        ledger: Ledger,
        report: Callable[[Finding], None],
        is_over: Callable[[], bool],
    ) -> None:
        if call.contract not in _outlines:
            _outlines[call.contract] = Outline(call.contract.traced)
        self._outline = _outlines[call.contract]
        super().__init__(self._outline.program)
        self.liveness = self._outline.liveness
        self._dispatcher, self._call, self._report, self._is_over = dispatcher, call, report, is_over
        self._ledger, self._frame = ledger, call.frame()
        # The origins in each buffer and variable that has any.
        self._shadows: dict[str, Any] = {}

    def run_call(self) -> Any:
        self._resume(self._frame.buffers)
        with self._ledger.call(self._shadows):
            result = self.run(self._frame)
        self._suspend()
        return result

    def _resume(self, names: Iterable[str]) -> None:
        for name in names:
            if (kept := self._ledger.take(self._frame.buffers[name])) is not None:
                self._shadows[name] = kept

    def _suspend(self) -> None:
        """Python is about to see the caller's arrays, and may pass them on under other names."""
        self._use(arguments := self._arguments())
        for name in arguments:
            if name in self._shadows:
                self._ledger.keep(self._frame.buffers[name], self._shadows.pop(name))

    def _arguments(self) -> list[str]:
        buffers = [name for name in self._shadows if name in self._frame.buffers]
        return [name for name in buffers if self.table[name].kind == "argument"]

    def fetch(self, stmt: Fetch, frame: Frame) -> None:
        super().fetch(stmt, frame)
        self._resume(stmt.buffers)

    def execute(self, stmt: Stmt, frame: Frame) -> Stmt | None:
        if isinstance(stmt, HostCall):
            self._host_call(stmt, frame)
            return None
        if isinstance(stmt, Return):
            self._use(_named(stmt))
        elif isinstance(stmt, Rebind):
            moved = [self._shadows.pop(name, None) for name in stmt.sources]
            self._shadows |= {n: s for n, s in zip(stmt.targets, moved, strict=True) if s is not None}
        return super().execute(stmt, frame)

    def _iterations(self, stmt: While | For, frame: Frame) -> Iterable[None]:
        for _ in super()._iterations(stmt, frame):
            if len(self.loops) == 1:
                self._use(self._arguments())
            yield

    def _use(self, names: Iterable[str]) -> None:
        """Report the first origin in these values, which are about to be seen. Halos do not count."""
        if not (tainted := [name for name in names if name in self._shadows]) or self._is_over():
            return
        owners, origin = Owners(self._call, self._frame), NONE
        for name in tainted:
            value = _value(self._frame, name)
            # Python may have mended a number since an earlier call made it.
            origins = np.where(np.isfinite(on_host(value)), NONE, self._shadows[name])
            origin = min(origin, int(origins[owners.interior(value)].min(initial=NONE)))
        if origin != NONE:
            finding = self._ledger.finding(origin)
            self._shadows.clear()
            self._report(finding)

    def _first(self, names: Iterable[str]) -> int:
        return min((int(self._shadows[name].min()) for name in names if name in self._shadows), default=NONE)

    def _note(self, name: str, origins: Any) -> None:
        origins = np.where(origins == UNWRITTEN, NONE, origins)
        if (origins != NONE).any():
            self._shadows[name] = origins
        else:
            self._shadows.pop(name, None)

    def _host_call(self, stmt: HostCall, frame: Frame) -> None:
        operands = _named(stmt)
        if stmt.kind == "message" or stmt.writes:
            for name in operands:
                if name in frame.buffers and not isinstance(frame.buffers[name], np.ndarray):
                    raise TypeError(
                        f"'{stmt.name}' cannot be checked for NaN with arrays on a device. Pass NumPy arrays."
                    )
        outputs = [*stmt.writes, *(result.value for result in stmt.results if isinstance(result, Expr))]
        if stmt.kind != "library" or not outputs or self._is_over():
            self._use(operands)
            if stmt.kind == "callback":
                self._suspend()
            super().execute(stmt, frame)
            for name in outputs:
                self._shadows.pop(name, None)
            return
        # BLAS and its kin count as one operation. They also work in place, on what a kernel has stored.
        inputs = [name for name in operands if name not in stmt.writes or name in self._outline.stored]
        origin, were_finite = self._first(inputs), all(is_finite(_value(frame, name)) for name in inputs)
        super().execute(stmt, frame)
        for name in outputs:
            bad = ~np.isfinite(_value(frame, name))
            if were_finite and origin == NONE and bad.any():
                cause = f"'{stmt.name}' gives NaN or infinity from finite operands"
                origin = self._add(Finding(stmt.loc, cause, index=_first_of(bad), loops=self.loops))
            self._note(name, np.where(bad, origin, NONE))

    def _add(self, finding: Finding) -> int:
        return self._ledger.add(1, lambda _: finding)

    def run_kernel(self, kernel: Kernel, frame: Frame) -> None:
        stretch, options = (
            self._outline.stretches[id(kernel)],
            (self._dispatcher.backend, self._dispatcher.fma),
        )
        if self._is_over():
            stretch.run(frame, *options)
            return
        arrays, scalars = {name: frame.buffers[name] for name in stretch.inputs}, stretch.scalars(frame)
        written = [name for name in stretch.written if name in arrays]
        saved = {name: to_host(arrays[name]).copy("K") for name in written if _is_read(name, arrays, stretch)}
        watches = [Watch(arrays[name], n, not stretch.finite.get(name)) for n, name in enumerate(written)]
        try:
            stretch.run(frame, *options)
        finally:
            are_bad = [watch.end() for watch in reversed(watches)][::-1]
        seen = zip(written, watches, are_bad, strict=True)
        stretch.finite.update(
            {name: stretch.finite.get(name, True) and not (w.has_marks or bad) for name, w, bad in seen}
        )
        for name in stretch.born:
            self._shadows.pop(name, None)
            if name not in stretch.written:
                frame.buffers[name].fill(0)
        made = [*stretch.born, *(var.value for var in stretch.assigned)]
        is_clean = not any(are_bad) and all(is_finite(_value(frame, name)) for name in made)
        if is_clean and self._shadows.keys().isdisjoint(written):
            for name in made:
                self._shadows.pop(name, None)
            return
        start = Frame(cloned({name: to_host(array) for name, array in arrays.items()}), scalars)
        for name, array in saved.items():
            start.buffers[name][...] = array
        self._replay(stretch, start, [*written, *made], frame)

    def _replay(self, stretch: Stretch, start: Frame, outputs: list[str], frame: Frame) -> None:
        shadows = {
            name: self._shadows[name] for name in (*start.buffers, *start.variables) if name in self._shadows
        }
        owners = Owners(self._call, frame)
        for name in [n for n in stretch.inputs if n in stretch.read and owners.is_local(frame.buffers[n])]:
            known = shadows.get(name, NONE)
            shadows[name] = np.where(np.isnan(start.buffers[name]) & (known == NONE), UNWRITTEN, known)
        checkpoint = Checkpoint(stretch.program, start, shadows, self.loops, self._ledger.next)
        end = checkpoint.replay()
        self._ledger.add(checkpoint.end - checkpoint.first, checkpoint.finding)
        for name in outputs:
            bad = ~np.isfinite(on_host(_value(frame, name)))
            origins = np.where(bad, _value(end, shadow(name)), NONE)
            if (unexplained := bad & np.isfinite(_value(end, name))).any():
                origins[unexplained] = self._add(self._unexplained(stretch, name, _first_of(unexplained)))
            self._note(name, origins)
        for name in [n for n in self._shadows if n not in frame.buffers and n not in frame.variables]:
            del self._shadows[name]
        self._ledger.prune()

    def _unexplained(self, stretch: Stretch, name: str, index: tuple[int, ...]) -> Finding:
        inside = list(visit.statements(stretch.program.body))
        stores = [stmt for stmt in inside if isinstance(stmt, Store) and stmt.buffer == name]
        cause = (
            f"'{access_path(name)}' gets NaN or infinity by here, but not when NumPy replays the statements: "
            "it depends on the last bits of a function such as exp, or on fma"
        )
        return Finding((stores or inside)[-1].loc, cause, index=index, loops=self.loops)


def _named(stmt: HostCall | Return) -> list[str]:
    """The buffers and variables among its operands."""
    operands = stmt.args if isinstance(stmt, HostCall) else (stmt.value,)
    names = [operand.buffer for operand in operands if isinstance(operand, BufferRef)]
    return names + [
        operand.value for operand in operands if isinstance(operand, Expr) and operand.op == "var"
    ]


def _value(frame: Frame, name: str) -> Any:
    return frame.buffers[name] if name in frame.buffers else frame.variables[name]


def _first_of(points: Any) -> tuple[int, ...]:
    return tuple(map(int, np.argwhere(points)[0]))


def _is_read(name: str, arrays: dict[str, Any], stretch: Stretch) -> bool:
    """Whether a replay needs what an array held before."""
    array = arrays[name]
    if name in stretch.read or not isinstance(array, np.ndarray):
        return True
    return any(may_share(array, arrays[other]) for other in stretch.read if other in arrays)
