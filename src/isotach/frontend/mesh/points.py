"""The value of a field at a point, as an IR expression. Evaluating it also tells what it needs, and where."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Generator, Iterable
from typing import Any, NamedTuple

from isotach.errors import InternalError, Location
from isotach.frontend.mesh.dimensions import Dimension
from isotach.frontend.mesh.graph import (
    Array,
    Concat,
    Displace,
    Gather,
    Map,
    Node,
    Present,
    Read,
    Scalar,
    Scanned,
    Shift,
    Table,
    apply,
    reachable,
)
from isotach.frontend.mesh.guards import extent, guarded_operands, vertical
from isotach.frontend.mesh.needs import Need, Ranges
from isotach.frontend.mesh.placement import Placement
from isotach.ir import Expr, Names, Rewriter, build
from isotach.ir.types import FLOATS


class Point(NamedTuple):
    """Any one point of `need`."""

    need: Need
    indices: dict[Dimension, Expr]
    # The dimensions along which `as_offset` may have left the span, so that each read is checked instead.
    loose: tuple[Dimension, ...] = ()
    # Whether a choice guards it, so that its vertical positions are checked when read, and not beforehand.
    guarded: bool = False

    @property
    def checked(self) -> tuple[Dimension, ...]:
        return (*self.loose, *vertical(self.indices)) if self.guarded else self.loose

    def only(self, dims: tuple[Dimension, ...]) -> Point:
        loose = tuple(dim for dim in dims if dim in self.loose)
        guarded = self.guarded and bool(vertical(dims))
        return Point(self.need.only(dims), {dim: self.indices[dim] for dim in dims}, loose, guarded)

    def moved(self, dim: Dimension, index: Expr, span: tuple[Expr, Expr], loose: bool) -> Point:
        others = tuple(other for other in self.loose if other != dim)
        need = Need(self.need.conditions, self.need.spans | {dim: span})
        return Point(need, self.indices | {dim: index}, (*others, dim) if loose else others, self.guarded)


class Temporary(NamedTuple):
    """A stored field. Its place is known only once all its readers are, so variables stand in for that."""

    buffer: str
    origins: dict[Dimension, Expr]


Decide = Callable[[Expr], bool | None]
Steps = Generator[tuple[Node, Point], Expr, Expr]


class Points:
    def __init__(
        self, placement: Placement, ranges: Ranges, names: Names, decide: Decide, guards: bool
    ) -> None:
        """With `guards`, what a choice leaves aside need not exist along vertical dimensions."""
        self._decide, self._guards = decide, guards
        self._placement = placement
        self._ranges = ranges
        self._names = names
        self._values: dict[tuple[Any, ...], Expr] = {}
        self._temporaries: dict[tuple[Node, int], Temporary] = {}
        self.needs: dict[Node, list[Need]] = {}
        # The stored nodes that were read since this was last cleared.
        self.read: dict[Node, None] = {}
        # What is needed of the arguments, short of the reads that check themselves.
        self.uses: list[tuple[Array, Need]] = []
        self.places: dict[Expr, Location] = {}

    def temporary(self, node: Node, item: int = 0) -> Temporary:
        if (node, item) not in self._temporaries:
            name = self._names.fresh(node.name or "field")
            origins = {dim: build.var(f"{name}.origin{n}") for n, dim in enumerate(node.dims)}
            self._temporaries[node, item] = Temporary(name, origins)
        return self._temporaries[node, item]

    def value(self, node: Node, point: Point, compute: bool = False) -> Expr:
        """With `compute`, the node's own operation is applied even if it is stored. Does not recurse."""
        self._values = {}
        point = point.only(node.dims)
        stack: list[tuple[tuple[Any, ...], Steps]] = [((), self._steps(node, point, compute))]
        result: Any = None
        while stack:
            try:
                node, point = stack[-1][1].send(result)
            except StopIteration as done:
                result = self._values[stack.pop()[0]] = done.value
                continue
            point = point.only(node.dims)
            key = (node, point.need.key(node.dims), *point.indices.values(), point.loose, point.guarded)
            result = self._values.get(key)
            if result is None:
                stack.append((key, self._steps(node, point, False)))
        assert isinstance(result, Expr)
        return result

    def operand_points(self, node: Node, point: Point) -> list[Point]:
        """Where each operand of an element-wise operation or a scan is evaluated."""
        guarded = guarded_operands(node) if self._guards else ()
        return [point._replace(guarded=True) if n in guarded else point for n in range(len(node.args))]

    def _steps(self, node: Node, point: Point, compute: bool) -> Steps:
        if node in self._placement.stored and not (compute or point.checked):
            return build.cast(self._load(node, 0, self._placement.stored_as(node), point), node.dtype)
        match op := node.op:
            case Scalar():
                return op.value
            case Read():
                return self._read(node, op.array, op.slot, point)
            case Present():
                return _is_present(op.table, self._entry(node, op.table, op.slot, point))
            case Scanned():
                return self._load(node.args[0], op.item, node.dtype, point)
            case Map():
                args = []
                for arg, at in zip(node.args, self.operand_points(node, point), strict=True):
                    args.append((yield arg, at))
                if op.op == "unless missing":
                    args[1] = _assuming(args[0], args[1])
                value = apply(op.op, node.dtype, args)
                if node.location and value.dtype in FLOATS:
                    self.places.setdefault(value, node.location)
                return value
            case Shift():
                start, stop = point.need.spans[op.target]
                index, span = point.indices[op.target] + op.offset, (start + op.offset, stop + op.offset)
                return (yield node.args[0], point.moved(op.source, index, span, op.target in point.loose))
            case Displace():
                index = point.indices[op.dim] + build.index((yield node.args[1], point))
                return (yield node.args[0], point.moved(op.dim, index, point.need.spans[op.dim], True))
            case Gather():
                return (yield from self._gather(node, op, point))
            case Concat():
                return (yield from self._choose(node, op, point))
        raise InternalError(f"cannot evaluate {type(op).__name__} at a point")

    def _load(self, node: Node, item: int, dtype: str, point: Point) -> Expr:
        need = point.need
        # A scan cannot be computed point by point, so it covers only the levels that its operands have.
        for dim in vertical(node.dims) if point.guarded else ():
            need = self._ranges.narrow(need, dim, *extent(node, dim)) or need
        self.needs.setdefault(node, []).append(need)
        self.read[node] = None
        buffer, origins = self.temporary(node, item)
        indices = []
        for dim in node.dims:
            index = point.indices[dim]
            if dim in point.checked:
                start, stop = need.spans[dim]
                index = build.checked(index - start, stop - start, node.name) + start
            indices.append(index - origins[dim])
        return build.load(buffer, dtype, indices)

    def stay_inside(self, uses: Iterable[tuple[Array, Need]]) -> bool:
        """Whether this call's arrays reach that far along vertical dimensions."""
        along = [(array, dim, need) for array, need in uses for dim in vertical(need.spans)]
        return bool(self._decide(self._ranges.covered(along)))

    def _read(self, node: Node, array: Array, slot: int | None, point: Point) -> Expr:
        # A read with no check is the same on both sides of a choice, and so is all that follows from it.
        if point.guarded and not point.loose and self.stay_inside([(array, point.need)]):
            point = point._replace(guarded=False)
        spans = {dim: span for dim, span in point.need.spans.items() if dim not in point.checked}
        need = Need(point.need.conditions, spans)
        self._ranges.use(array, need, node.location)
        self.uses.append((array, need))
        return build.load(array.buffer, array.dtype, element(array, slot, point))

    def _entry(self, node: Node, table: Table, slot: int, point: Point) -> Expr:
        return self._read(node, table.array, slot, point.only(table.array.dims[:1]))

    def _gather(self, node: Node, op: Gather, point: Point) -> Steps:
        (source,), array = node.args, op.table.array
        entry = self._entry(node, op.table, op.slot, point)
        present = _is_present(op.table, entry)
        if op.source in source.dims:
            rows = point.need.spans[array.dims[0]]
            if array.dims[0] in point.loose:
                rows = (array.starts[0], array.starts[0] + array.sizes[0])
            spare = build.ZERO if op.table.skip is None else _first_position(source, op.source)
            span = self._ranges.reach(op.table, self._placement.slots[source, op.table], rows, spare)
            # A missing neighbour reads some other point, so that the loop needs no branch.
            point = point.moved(op.source, build.blend(present, build.index(entry), span[0]), span, False)
        missing = build.const(math.nan if node.dtype in FLOATS else 0, node.dtype)
        return build.blend(present, (yield source, point), missing)

    def _choose(self, node: Node, op: Concat, point: Point) -> Steps:
        """A choice by region at each point, for where it cannot be stored region by region."""
        tests = [op.box.condition]
        for dim, start, stop in op.box.limits:
            tests += [build.compare("ge", point.indices[dim], start)] if start is not None else []
            tests += [build.compare("lt", point.indices[dim], stop)] if stop is not None else []
        firm = op.box._replace(limits=tuple(limit for limit in op.box.limits if limit.dim not in point.loose))
        inside, outside = self._ranges.split(point.need, firm)
        if firm != op.box:
            outside = [point.need]
        if inside is None or not outside:
            return (yield node.args[inside is None], point)
        first = yield node.args[0], point._replace(need=inside)
        second = yield node.args[1], point._replace(need=self._ranges.hull(outside))
        return build.select(build.all_of(tests), first, second)


def element(array: Array, slot: int | None, point: Point) -> tuple[Expr, ...]:
    """The indices of a point in an argument's buffer."""
    indices = []
    for dim, start, size in zip(array.dims, array.starts, array.sizes, strict=True):
        index = point.indices[dim] - start if dim in point.indices else build.const(slot)
        indices.append(build.checked(index, size, array.buffer) if dim in point.checked else index)
    return array.locate(tuple(indices))


def _is_present(table: Table, entry: Expr) -> Expr:
    if table.skip is None:
        return build.TRUE
    return build.op("ne", build.index(entry), build.index(build.const(table.skip, entry.dtype)))


def _assuming(condition: Expr, value: Expr) -> Expr:
    """`value` without the blends that mark a neighbour as missing; its index stays safe."""

    def rule(node: Expr) -> Expr:
        marks = node.op == "blend" and node.args[0] is condition and node.args[2].op == "const"
        return node.args[1] if marks else node

    return Rewriter(rule, keep=lambda node: not node.reads_memory or node.op == "load")(value)


def _first_position(field: Node, dim: Dimension) -> Expr:
    """A position along `dim` at which the arrays behind `field` should all have a point."""
    starts = []
    for node in reachable([field], lambda node: not isinstance(node.op, Gather)):
        if isinstance(node.op, Read | Gather | Present):
            array = node.op.array if isinstance(node.op, Read) else node.op.table.array
            starts += [start for other, start in zip(array.dims, array.starts, strict=True) if other == dim]
    return functools.reduce(build.maximum, starts or [build.ZERO])
