"""Running a kernel: all points of a `Parallel` at once, under masks.

A mask is True, False, or a boolean array that broadcasts to the box and holds at some points but not all.
"""

from __future__ import annotations

from collections.abc import Mapping, MutableMapping
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from isotach.analysis.liveness import Liveness
from isotach.backends.reference import memory
from isotach.backends.reference.arithmetic import where
from isotach.backends.reference.evaluate import Box, failure, out_of_bounds
from isotach.backends.reference.memory import dense, detached
from isotach.errors import InternalError
from isotach.ir import (
    Accumulate,
    Allocate,
    Assign,
    Block,
    Break,
    Buffer,
    Continue,
    Expr,
    For,
    If,
    Kernel,
    Parallel,
    Require,
    Stmt,
    Store,
    While,
)


def run_kernel(
    kernel: Kernel,
    table: Mapping[str, Buffer],
    buffers: MutableMapping[str, Any],
    variables: Mapping[str, Any],
    liveness: Liveness | None = None,
) -> None:
    """Run `kernel` on NumPy arrays. `liveness` is that of its temporaries, for callers that keep it."""
    liveness = liveness or Liveness.of_temporaries(kernel.body, table)
    with np.errstate(all="ignore"):
        Lockstep(Box((), buffers, (variables,)), table, buffers, liveness).block(kernel.body, True, True)


def _mask(points: Any) -> Any:
    if points.ndim == 0:
        return bool(points)
    count = np.count_nonzero(points)
    return points if 0 < count < points.size else bool(count)


def _both(a: Any, b: Any) -> Any:
    if a is True or b is False or a is b:
        return b
    return a if b is True or a is False else _mask(a & b)


def _either(a: Any, b: Any) -> Any:
    if a is False or b is True:
        return b
    return a if b is False or a is True else _mask(a | b)


def _other(mask: Any) -> Any:
    return not mask if isinstance(mask, bool) else ~mask


@dataclass(slots=True)
class _Loop:
    # The points that have left the present iteration by `Continue`.
    waiting: Any = False


class Lockstep:
    """Runs statements at the `active` points of one box.

    Under an eager `If`, accesses must be in bounds at the `promised` points, which include the others.
    Each statement returns the points that go on to the next one.
    """

    def __init__(
        self, box: Box, table: Mapping[str, Buffer], buffers: MutableMapping[str, Any], liveness: Liveness
    ) -> None:
        self._box = box
        self._table = table
        self._buffers = buffers
        self._liveness = liveness
        self._loops: list[_Loop] = []

    def block(self, block: Block, active: Any, promised: Any) -> Any:
        for stmt, dead in self._liveness.statements(block):
            if promised is False:
                break
            remaining = self.statement(stmt, active, promised)
            for name in dead:
                self._buffers.pop(name, None)
            if remaining is not active:
                active = promised = remaining
        return active

    def statement(self, stmt: Stmt, active: Any, promised: Any) -> Any:
        match stmt:
            case Store():
                self._store(stmt, active, promised)
            case Assign():
                (value,) = self._box.evaluate((stmt.value,), stmt.loc, active, promised)
                old = self._box.variables.get(stmt.name)
                if active is True or old is None:
                    self._box.variables[stmt.name] = detached(value)
                elif active is not False:
                    self._box.variables[stmt.name] = where(active, dense(value), dense(old))
            case If():
                return self._branch(stmt, active, promised)
            case _ if active is False:
                pass
            case Require():
                if _both(active, _other(self._holds(stmt.condition, stmt, active, active))) is not False:
                    raise failure(stmt.error, stmt.message, stmt.loc)
            case While():
                self._while(stmt, active)
            case For():
                self._for(stmt, active)
            case Break():
                return False
            case Continue():
                self._loops[-1].waiting = _either(self._loops[-1].waiting, active)
                return False
            case Parallel() if not self._box.shape:
                self._parallel(stmt)
            case Allocate() if not self._box.shape:
                shape = self._box.evaluate(stmt.shape, stmt.loc)
                self._buffers[stmt.buffer] = memory.allocate(self._table[stmt.buffer], shape)
            case _:
                raise InternalError(f"{type(stmt).__name__} cannot stand here in a kernel")
        return active

    def _holds(self, condition: Expr, stmt: Stmt, active: Any, promised: Any) -> Any:
        return _mask(detached(self._box.evaluate((condition,), stmt.loc, active, promised)[0]))

    def _store(self, stmt: Store, active: Any, promised: Any) -> None:
        *indices, value = self._box.evaluate((*stmt.indices, stmt.value), stmt.loc, active, promised)
        array = self._box.buffer(stmt.buffer)
        for dim, length in enumerate(array.shape):
            stray = memory.outside(indices[dim], length)
            if stray is None:
                continue
            if np.any(stray & (active if stmt.indices[dim].can_fail else promised)):
                raise out_of_bounds(stmt.buffer, stmt.loc)
            # A slice would be clipped, or count from the end, and so misplace the active points.
            indices[dim] = dense(indices[dim])
        if active is not False and isinstance(stmt, Accumulate):
            memory.accumulate(stmt.op, array, indices, value, active, self._box.shape)
        elif active is not False:
            memory.write(array, indices, value, active, self._box.shape)

    def _branch(self, stmt: If, active: Any, promised: Any) -> Any:
        holds = self._holds(stmt.condition, stmt, active, promised)
        remaining, left = False, False
        for block, chosen in ((stmt.then, holds), (stmt.orelse, _other(holds) if stmt.orelse else None)):
            if chosen is None:
                continue
            entering = _both(active, chosen)
            bounded = promised
            if not stmt.eager:
                bounded = entering if promised is active else _both(promised, chosen)
            leaving = self.block(block, entering, bounded)
            left |= leaving is not entering
            remaining = _either(remaining, leaving) if self._loops else remaining
        if not left:
            return active
        return remaining if stmt.orelse else _either(remaining, _both(active, _other(holds)))

    def _iteration(self, body: Block, active: Any) -> Any:
        """Run a loop's body, and give the points that are still in the loop."""
        self._loops.append(_Loop())
        finished = self.block(body, active, active)
        return _either(finished, self._loops.pop().waiting)

    def _while(self, stmt: While, active: Any) -> None:
        while active is not False:
            active = _both(active, self._holds(stmt.condition, stmt, active, active))
            active = self._iteration(stmt.body, active)

    def _for(self, stmt: For, active: Any) -> None:
        name = stmt.axis.name
        bounds = self._box.evaluate((stmt.axis.start, stmt.axis.stop), stmt.loc, active, active)
        start, stop = (dense(detached(bound)) for bound in bounds)
        position, step = (stop - 1, -1) if stmt.backward else (start, 1)
        while active is not False:
            active = _both(active, _mask(position >= start if stmt.backward else position < stop))
            self._box.variables[name] = position
            active = self._iteration(stmt.body, active)
            position = position + step
        del self._box.variables[name]

    def _parallel(self, stmt: Parallel) -> None:
        roots = tuple([bound for axis in stmt.axes for bound in (axis.start, axis.stop)])
        bounds = list(map(int, self._box.evaluate(roots, stmt.loc)))
        starts = bounds[::2]
        shape = tuple([stop - start for start, stop in zip(starts, bounds[1::2], strict=True)])
        if any(count <= 0 for count in shape):
            return
        box = Box(shape, self._buffers, self._box.scopes)
        for dim, axis in enumerate(stmt.axes):
            box.variables[axis.name] = memory.along(starts[dim], shape[dim], len(shape) - 1 - dim)
        inner = copy(self)
        inner._box, inner._loops = box, []
        inner.block(stmt.body, True, True)
