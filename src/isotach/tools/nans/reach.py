"""The boxes of each array that a stretch may write, so that a corner or an edge costs only its own scan."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import product
from math import prod
from typing import Any

from isotach.analysis.footprints import Span, span
from isotach.ir import (
    Assign,
    Axis,
    Block,
    Expr,
    For,
    Parallel,
    Program,
    Store,
    build,
    substitute,
    visit,
    walk,
)
from isotach.tools.bounds import Bounds
from isotach.tools.nans.boxes import Box

_MOST_BOXES = 32


class Reach:
    """A function of `parameters`: some of the stretch's integers, and its arrays' sizes."""

    def __init__(self, program: Program, arrays: Collection[str]) -> None:
        self._table, self._arrays = program.buffer_table(), arrays
        self._given = {var.value for var in program.scalars}
        inside = list(visit.statements(program.body))
        self._assigned = Counter(stmt.name for stmt in inside if isinstance(stmt, Assign))
        # The variables that have one value throughout.
        self._fixed: dict[str, Expr] = {}
        self._stores: dict[str, dict[tuple[Span | None, ...], None]] = {}
        self._block(program.body, {})
        ends = [end for stores in self._stores.values() for box in stores for s in box if s for end in s]
        sizes = [size for name in self._stores for size in self._sizes(name)]
        self._bounds = Bounds([*ends, *sizes])
        self.parameters = self._bounds.parameters

    def _sizes(self, name: str) -> list[Expr]:
        return [build.size(name, dim) for dim in range(self._table[name].rank)]

    def _block(self, block: Block, axes: dict[str, Axis]) -> None:
        for stmt in block:
            if isinstance(stmt, Assign) and self._assigned[stmt.name] == 1 and stmt.name not in self._given:
                if stmt.value.dtype == "int64" and self._is_known(value := self._plain(stmt.value), axes):
                    self._fixed[stmt.name] = value
            elif isinstance(stmt, Store) and stmt.buffer in self._arrays:
                box = tuple(self._span(index, axes) for index in stmt.indices)
                self._stores.setdefault(stmt.buffer, {})[box] = None
            opened = stmt.axes if isinstance(stmt, Parallel) else [stmt.axis] if isinstance(stmt, For) else []
            plain = {a.name: Axis(a.name, self._plain(a.start), self._plain(a.stop)) for a in opened}
            for inner in visit.blocks(stmt):
                self._block(inner, axes | plain)

    def _plain(self, value: Expr) -> Expr:
        known = {name: self._fixed[name] for name in value.free if name in self._fixed}
        return substitute(value, known) if known else value

    def _is_known(self, value: Expr, axes: Mapping[str, Axis]) -> bool:
        """Whether it can be worked out before the stretch runs."""
        if value.reads_memory or any(name in axes or name in self._assigned for name in value.free):
            return False
        return not any(
            node.can_fail or node.op == "reduce" or (node.op == "size" and node.value[0] not in self._arrays)
            for node in walk((value,))
        )

    def _span(self, index: Expr, axes: Mapping[str, Axis]) -> Span | None:
        found = span(self._plain(index), axes, self._assigned.keys() | axes.keys())
        return found if found and all(self._is_known(end, axes) for end in found) else None

    def boxes(self, values: Sequence[Any]) -> dict[str, list[Box]]:
        """For these values of `parameters`. The boxes of one array have no element in common."""
        numbers = self._bounds.at(values)

        def clipped(ends: Span | None, size: Expr) -> tuple[int, int]:
            length = numbers[size]
            return (max(numbers[ends.first], 0), min(numbers[ends.last] + 1, length)) if ends else (0, length)

        return {
            name: _covering([tuple(map(clipped, box, self._sizes(name))) for box in stores])
            for name, stores in self._stores.items()
        }


def _covering(boxes: list[tuple[tuple[int, int], ...]]) -> list[Box]:
    boxes = [box for box in boxes if all(start < stop for start, stop in box)]
    sides = [_joined(side) for side in zip(*boxes, strict=True)]
    if prod(map(len, sides)) > _MOST_BOXES:
        sides = [[slice(side[0].start, side[-1].stop)] for side in sides]
    return list(product(*sides)) if boxes else []


def _joined(ranges: Iterable[tuple[int, int]]) -> list[slice]:
    joined: list[slice] = []
    for start, stop in sorted(ranges):
        if joined and start <= joined[-1].stop:
            joined[-1] = slice(joined[-1].start, max(stop, joined[-1].stop))
        else:
            joined.append(slice(start, stop))
    return joined
