"""How many bytes a kernel must move and how many operations it does, worked out from its loops.

Each element of an array counts once if it is read and once if it is written, as with a perfect cache.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from math import inf, prod
from typing import Any, NamedTuple

from isotach.analysis.footprints import Span, span
from isotach.ir import (
    Allocate,
    Assign,
    Axis,
    Block,
    Buffer,
    Expr,
    For,
    Kernel,
    Parallel,
    Store,
    build,
    visit,
    walk,
)
from isotach.ir.affine import affine
from isotach.ir.ops import ELEMENTWISE
from isotach.ir.types import FLOATS, ITEMSIZE
from isotach.tools.bounds import Bounds

# The polynomials behind elementary functions take about this many operations.
_FLOPS: dict[str, float] = {
    **dict.fromkeys(("add", "sub", "mul", "div", "sqrt", "min", "max", "floordiv", "mod", "fmod", "powi"), 1),
    **{name: operation.cost for name, operation in ELEMENTWISE.items() if operation.is_inexact},
}


class Work(NamedTuple):
    bytes: float
    flops: float


class _Access(NamedTuple):
    # None where an index comes from memory.
    spans: tuple[Span | None, ...]
    # The least and the most iterations of each loop that moves the access; None where memory decides.
    loops: tuple[Span | None, ...]
    # Accesses with one pattern are shifts of each other, and meet nearly the same elements.
    pattern: object


class Traffic:
    """One kernel's work as a function of `parameters`: some of its integers, and its arrays' sizes."""

    def __init__(self, kernel: Kernel, table: Mapping[str, Buffer]) -> None:
        inside = list(visit.statements(kernel.body))
        self._table = table
        self._private = {stmt.buffer for stmt in inside if isinstance(stmt, Allocate)}
        self._assigned = {stmt.name for stmt in inside if isinstance(stmt, Assign)}
        # By buffer, and by whether they write it.
        self._accesses: dict[tuple[str, bool], dict[_Access, None]] = {}
        self._operations: dict[tuple[Span | None, ...], float] = {}
        self._block(kernel.body, {}, set())
        spans = [found for loops in self._operations for found in loops]
        spans += [found for group in self._accesses.values() for a in group for found in a.spans + a.loops]
        sizes = [build.size(name, dim) for name, _ in self._accesses for dim in range(table[name].rank)]
        self._bounds = Bounds([*(end for found in spans if found for end in found), *sizes])
        self.parameters = self._bounds.parameters

    def _block(self, block: Block, axes: dict[str, Axis], counted: set[Expr]) -> None:
        for stmt in block:
            nodes = walk(visit.own_exprs(stmt))
            sums = {n.value.var: Axis(n.value.var, *n.args[:2]) for n in nodes if n.op == "reduce"}
            for node in nodes:
                is_flop = node.dtype in FLOATS and (node.op in _FLOPS or node.op == "reduce")
                if node in counted or not (is_flop or node.op == "load"):
                    continue
                counted.add(node)
                terms = node.free | {node.value.var} if node.op == "reduce" else node.free
                running = axes | {name: axis for name, axis in sums.items() if name in terms}
                if not is_flop:
                    self._access(node.value, False, node.args, running)
                elif not self._assigned.union(running).isdisjoint(terms):
                    loops = self._iterations(list(running), running)
                    self._operations[loops] = self._operations.get(loops, 0) + _FLOPS.get(node.op, 1)
            if isinstance(stmt, Store):
                self._access(stmt.buffer, True, stmt.indices, axes)
            opened = stmt.axes if isinstance(stmt, Parallel) else [stmt.axis] if isinstance(stmt, For) else []
            for inner in visit.blocks(stmt):
                self._block(inner, axes | {axis.name: axis for axis in opened}, set() if opened else counted)

    def _span(self, index: Expr, axes: Mapping[str, Axis]) -> Span | None:
        found = span(index, axes, self._assigned.union(axes))
        nodes = walk(found or ())
        hidden = any(
            n.can_fail or n.op == "reduce" or (n.op == "size" and n.value[0] in self._private) for n in nodes
        )
        return None if hidden else found

    def _iterations(self, names: Sequence[str], axes: Mapping[str, Axis]) -> tuple[Span | None, ...]:
        return tuple(self._span(axes[name].stop - axes[name].start, axes) for name in names)

    def _access(self, buffer: str, writes: bool, indices: Sequence[Expr], axes: Mapping[str, Axis]) -> None:
        if buffer in self._private:
            return
        free = frozenset().union(*(index.free for index in indices))
        moving = [name for name in axes if name in free or not self._assigned.isdisjoint(free)]
        pattern = tuple(
            index
            if index.free.isdisjoint(axes)
            else (*affine(index).terms.items(), *map(axes.get, sorted(index.free)))
            for index in indices
        )
        access = _Access(tuple(self._span(i, axes) for i in indices), self._iterations(moving, axes), pattern)
        self._accesses.setdefault((buffer, writes), {})[access] = None

    def work(self, values: Sequence[Any]) -> Work:
        """The work of one launch with these values of `parameters`."""
        numbers = self._bounds.at(values)
        moved = sum(
            ITEMSIZE[self._table[name].dtype] * self._elements(name, list(accesses), numbers)
            for (name, _), accesses in self._accesses.items()
        )
        flops = sum(count * _points(loops, numbers, 1) for loops, count in self._operations.items())
        return Work(moved, flops)

    def _elements(self, buffer: str, accesses: list[_Access], numbers: Mapping[Expr, int]) -> float:
        shape = [numbers[build.size(buffer, dim)] for dim in range(self._table[buffer].rank)]
        boxes, by_pattern = [], dict[object, float]()
        for access in accesses:
            box = list(_clipped(access.spans, shape, numbers))
            if count := min(prod(map(len, box)), _points(access.loops, numbers, inf)):
                boxes.append(box)
                by_pattern[access.pattern] = max(count, by_pattern.get(access.pattern, 0))
        sides = (
            max(r.stop for r in ranges) - min(r.start for r in ranges) for ranges in zip(*boxes, strict=True)
        )
        return min(sum(by_pattern.values()), prod(sides))


def _clipped(
    spans: Sequence[Span | None], shape: Sequence[int], numbers: Mapping[Expr, int]
) -> Iterator[range]:
    for found, size in zip(spans, shape, strict=True):
        yield (
            range(max(numbers[found.first], 0), min(numbers[found.last] + 1, size)) if found else range(size)
        )


def _points(loops: Sequence[Span | None], numbers: Mapping[Expr, int], unknown: float) -> float:
    lengths = [(max(numbers[n.first], 0) + max(numbers[n.last], 0)) / 2 if n else unknown for n in loops]
    return 0 if 0 in lengths else prod(lengths)
