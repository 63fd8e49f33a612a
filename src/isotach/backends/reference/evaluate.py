"""Evaluating expressions at every point of a box.

Each node is computed once, everywhere, whatever guards it. An access that is out of bounds reads some other
element and leaves a fault at its point. Faults travel with values, guards drop those of the side not taken,
and a statement raises the ones that reach it. So the cost follows nodes, not paths.
"""

from __future__ import annotations

import builtins
import math
import operator
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from isotach.backends.reference import arithmetic, memory
from isotach.backends.reference.arithmetic import OPERATIONS, where
from isotach.backends.reference.memory import Ramp, Reader, dense
from isotach.errors import InternalError, Location
from isotach.ir import Expr, build
from isotach.ir.ops import INEXACT
from isotach.ir.types import DTYPES

NUMBER = {dtype: np.dtype(dtype).type for dtype in DTYPES}
# A reduction computes about this many terms at a time.
_BATCH = 1 << 17
_NO_FAULT = np.int32(0)
# These give a fresh array of their operands' type, and can write it over an operand.
_IN_PLACE = ("add", "sub", "mul", "div", "neg", "abs", "sqrt", "and", "or", "not")
# Computes an inexact operation from its operands' values, in NumPy's place.
Inexact = Callable[[Expr, list[Any]], Any]


def failure(error: str, message: str, location: Location | None) -> BaseException:
    """The built-in exception named `error`, for a statement at `location`."""
    kind = getattr(builtins, error, None)
    if not (isinstance(kind, type) and issubclass(kind, BaseException)):
        raise InternalError(f"{error!r} is no built-in exception")
    return kind(f"{location}: {message}" if location else message)


class _Step(NamedTuple):
    node: Expr
    operands: tuple[Expr, ...]
    # The operands that nothing later needs.
    finished: list[Expr]
    # The operands whose memory nothing else can see, so that the result may take it.
    spare: list[Expr]


class _Recipe(NamedTuple):
    steps: list[_Step]
    # What is computed once, outside the reduction whose terms the steps give.
    invariants: tuple[Expr, ...]


@lru_cache(maxsize=1 << 13)
def _recipe(roots: tuple[Expr, ...], bound: str | None) -> _Recipe:
    steps: list[_Step] = []
    invariants: list[Expr] = []
    seen: set[Expr] = set()
    pending: list[Expr | _Step] = list(reversed(roots))
    while pending:
        item = pending.pop()
        if isinstance(item, _Step):
            steps.append(item)
        elif item not in seen:
            seen.add(item)
            if bound is not None and bound not in item.free:
                invariants.append(item)
                continue
            operands = item.args
            if item.op == "reduce":
                operands = operands[:2] + _recipe(operands[2:], item.value.var).invariants
            pending += [_Step(item, operands, [], []), *reversed(operands)]
    last_users = {operand: step for step in steps for operand in step.operands}
    uses = Counter([*invariants, *(operand for step in steps for operand in step.operands)])
    results = set(roots)
    for operand, step in last_users.items():
        if operand not in results:
            step.finished.append(operand)
            if uses[operand] == 1 and operand.op in _IN_PLACE and step.node.op in _IN_PLACE:
                step.spare.append(operand)
    return _Recipe(steps, tuple(invariants))


def _first_fault(faults: Sequence[Any]) -> Any:
    first = None
    for fault in faults:
        if fault is not None:
            first = fault if first is None else where(first != 0, first, fault)
    return first


def _fault_where(points: Any, fault: Any) -> Any:
    if fault is None or points is True:
        return fault
    fault = where(points, fault, _NO_FAULT) if points is not False else _NO_FAULT
    return fault if fault.any() else None


def _ramp_arithmetic(op: str, args: list[Any]) -> Ramp | None:
    """The result of index arithmetic on a ramp and a scalar, where that is a ramp again."""
    if op == "neg":
        return args[0].scaled(-1, 0)  # type: ignore[no-any-return]
    if op not in ("add", "sub", "mul"):
        return None
    first = type(args[0]) is Ramp
    ramp: Ramp = args[not first]
    other = args[first]
    if type(other) is Ramp or other.ndim:
        return None
    number = int(other)
    if op == "sub":
        return ramp.scaled(1, -number) if first else ramp.scaled(-1, number)
    return ramp.scaled(1, number) if op == "add" else ramp.scaled(number, 0)


class Box:
    """A box of points, which may have no dimensions, and the variables and buffers that they see."""

    def __init__(
        self,
        shape: tuple[int, ...],
        buffers: Mapping[str, Any],
        outer: Sequence[Mapping[str, Any]],
        reader: Reader = operator.getitem,
        inexact: Inexact | None = None,
    ) -> None:
        self.shape = shape
        self.buffers = buffers
        self.variables: dict[str, Any] = {}
        self.scopes = (self.variables, *outer)
        self._reader, self._inexact = reader, inexact
        # A fault is 0 for none, or `n` for a checked access to the buffer at place `n` here, `-n` unchecked.
        self._accesses: list[str] = [""]

    def evaluate(
        self, roots: tuple[Expr, ...], location: Location | None, active: Any = True, promised: Any = True
    ) -> list[Any]:
        """The values of `roots`. Checks apply at the `active` points, and bounds at the `promised` ones."""
        values: dict[Expr, Any] = {}
        faults: dict[Expr, Any] = {}
        self._run(_recipe(roots, None), values, faults, active)
        if faults:
            self._report(_first_fault([faults.get(root) for root in roots]), location, active, promised)
        return [values[root] for root in roots]

    def _report(self, fault: Any, location: Location | None, active: Any, promised: Any) -> None:
        if fault is None:
            return
        unchecked = np.asarray((fault < 0) & promised)
        if unchecked.any():
            raise out_of_bounds(self._accesses[-np.where(unchecked, fault, 0).min()], location)
        checked = np.asarray(np.where((fault > 0) & active, fault, 0)).ravel()
        if checked.any():
            # A warm start evaluates its conditions here, and must not load the passes.
            from isotach.transforms.outline import out_of_range

            raise failure("IndexError", out_of_range(self._accesses[checked[checked != 0][0]]), location)

    def _fault(self, points: Any, buffer: str, sign: int) -> Any:
        if buffer not in self._accesses:
            self._accesses.append(buffer)
        return where(points, np.int32(sign * self._accesses.index(buffer)), _NO_FAULT)

    def _run(self, recipe: _Recipe, values: dict[Expr, Any], faults: dict[Expr, Any], active: Any) -> None:
        for node, operands, finished, spare in recipe.steps:
            op = node.op
            if not operands and op != "load":
                values[node] = self._leaf(node)
                continue
            args = [values[operand] for operand in operands]
            fault = None
            if op == "reduce":
                values[node], fault = self._reduce(node, operands, values, faults, active)
            elif op == "load":
                values[node], fault = self._load(node, args)
            elif op == "checked":
                values[node] = args[0]
                points = memory.outside(args[0], dense(args[1]))
                fault = None if points is None else self._fault(points, node.value, 1)
            elif self._inexact and op in INEXACT:
                values[node] = self._inexact(node, list(map(dense, args)))
            else:
                values[node] = self._compute(node, args, values[spare[0]] if spare else None)
            if faults or fault is not None:
                fault = _first_fault([*self._inherited(node, args, faults), fault])
                if fault is not None:
                    faults[node] = fault
            for operand in finished:
                del values[operand]
                faults.pop(operand, None)

    @staticmethod
    def _inherited(node: Expr, args: list[Any], faults: dict[Expr, Any]) -> list[Any]:
        inherited = [faults.get(operand) for operand in (node.args[:2] if node.op == "reduce" else node.args)]
        if node.op == "select":
            for side in (1, 2):
                if inherited[side] is not None:
                    inherited[side] = _fault_where(args[0] if side == 1 else ~args[0], inherited[side])
        return inherited

    def _leaf(self, node: Expr) -> Any:
        if node.op == "const":
            return NUMBER[node.dtype](node.value)
        if node.op == "size":
            return np.int64(self.buffer(node.value[0]).shape[node.value[1]])
        for scope in self.scopes:
            if node.value in scope:
                return scope[node.value]
        raise InternalError(f"the variable '{node.value}' is read before it is assigned")

    def buffer(self, name: str) -> Any:
        if name not in self.buffers:
            raise InternalError(f"the buffer '{name}' is used before it has memory")
        return self.buffers[name]

    @staticmethod
    def _compute(node: Expr, args: list[Any], spare: Any) -> Any:
        if Ramp in map(type, args):
            ramp = _ramp_arithmetic(node.op, args)
            if ramp is not None:
                return ramp
            args = list(map(dense, args))
        if type(spare) is np.ndarray and all(arg.shape in (spare.shape, ()) for arg in args):
            return OPERATIONS[node.op](*args, out=spare)
        return arithmetic.cast(args[0], node.dtype) if node.op == "cast" else OPERATIONS[node.op](*args)

    def _load(self, node: Expr, indices: list[Any]) -> tuple[Any, Any]:
        array = self.buffer(node.value)
        stray = None
        for dim, length in enumerate(array.shape):
            points = memory.outside(indices[dim], length)
            if points is not None:
                stray = points if stray is None else stray | points
                indices[dim] = where(points, np.int64(0), dense(indices[dim]))
        if stray is None:
            return memory.read(array, indices, self._reader), None
        value = NUMBER[node.dtype](0) if stray.all() else memory.read(array, indices, self._reader)
        return value, self._fault(stray, node.value, -1)

    def _reduce(
        self,
        node: Expr,
        operands: tuple[Expr, ...],
        values: dict[Expr, Any],
        faults: dict[Expr, Any],
        active: Any,
    ) -> tuple[Any, Any]:
        combine, name, lanes = node.value
        start, stop = (dense(values[bound]) for bound in node.args[:2])
        bad_bounds = _first_fault([faults.get(bound) for bound in node.args[:2]])
        counts = np.subtract(stop, start)
        if counts.ndim or bad_bounds is not None or active is False:
            counts = np.where(active if bad_bounds is None else active & (bad_bounds == 0), counts, 0)[()]
        most = int(counts.max())
        identity = NUMBER[node.dtype](build.identity(combine, node.dtype).value)
        totals = np.full((lanes, *(1,) * len(self.shape)), identity)
        fault = None
        batch = lanes * max(_BATCH // (lanes * math.prod(self.shape)), 1)
        for done in range(0, most, batch):
            box = Box(
                (min(batch, most - done), *self.shape), self.buffers, self.scopes, self._reader, self._inexact
            )
            box._accesses = self._accesses
            number = memory.along(done, box.shape[0], len(self.shape))
            box.variables[name] = _ramp_or_sum(number, start)
            present = np.True_ if counts.ndim == 0 else dense(number) < counts
            known = {operand: values[operand] for operand in operands[2:]}
            inherited = {operand: faults[operand] for operand in known if operand in faults}
            terms, new_fault = box._terms(node, present, identity, known, inherited, active)
            totals = _accumulate(combine, totals, terms, identity)
            fault = _first_fault([fault, new_fault])
        while len(totals) > 1:
            totals = OPERATIONS[combine](totals[: len(totals) // 2], totals[len(totals) // 2 :])
        return (totals.ravel()[0] if totals.size == 1 else totals[0]), fault

    def _terms(
        self,
        node: Expr,
        present: Any,
        identity: Any,
        values: dict[Expr, Any],
        faults: dict[Expr, Any],
        active: Any,
    ) -> tuple[Any, Any]:
        """A reduction's terms along this box's first dimension, and the fault of each point outside it."""
        mask, body = node.args[2:]
        self._run(_recipe((mask, body), node.value.var), values, faults, active & present)
        wanted = present & values[mask]
        terms = self._with_first_dimension(where(wanted, dense(values[body]), identity))
        fault = _first_fault(
            [_fault_where(present, faults.get(mask)), _fault_where(wanted, faults.get(body))]
        )
        if fault is not None:
            fault = self._with_first_dimension(fault)
            fault = np.take_along_axis(fault, (fault != 0).argmax(0, keepdims=True), 0)[0]
        return terms, fault

    def _with_first_dimension(self, value: Any) -> Any:
        first = (self.shape[0], *(1,) * (len(self.shape) - 1))
        return np.broadcast_to(value, np.broadcast_shapes(value.shape, first))


def _ramp_or_sum(number: Any, start: Any) -> Any:
    ramp = _ramp_arithmetic("add", [number, start]) if type(number) is Ramp else None
    return np.add(dense(number), start) if ramp is None else ramp


def _accumulate(combine: str, totals: Any, terms: Any, identity: Any) -> Any:
    """Deal `terms` out to the lanes of `totals`, in order."""
    lanes = len(totals)
    shape = np.broadcast_shapes(totals.shape[1:], terms.shape[1:])
    terms = np.broadcast_to(terms, (len(terms), *shape))
    if len(terms) % lanes:
        terms = np.concatenate([terms, np.full((-len(terms) % lanes, *shape), identity)])
    totals = np.broadcast_to(totals, (lanes, *shape))
    return arithmetic.fold(combine, totals, terms.reshape(-1, lanes, *shape))


def out_of_bounds(buffer: str, location: Location | None) -> InternalError:
    place = f"{location}: " if location else ""
    return InternalError(f"{place}an unchecked access to '{buffer}' is out of bounds")


def evaluate(
    roots: tuple[Expr, ...],
    buffers: Mapping[str, Any],
    variables: Mapping[str, Any],
    location: Location | None = None,
    reader: Reader = operator.getitem,
    inexact: Inexact | None = None,
) -> list[Any]:
    """The values of expressions outside any kernel. They, and `variables`, are NumPy scalars."""
    with np.errstate(all="ignore"):
        return Box((), buffers, (variables,), reader, inexact).evaluate(roots, location)
