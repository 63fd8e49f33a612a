"""Run a Gauss-Seidel sweep along the diagonals of a band of rows.

Along a row, each point waits for the one before. Those of a diagonal do not, so a processor overlaps them.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, product

from isotach.analysis.cost import cost
from isotach.analysis.dependence import position
from isotach.analysis.stages import Stage, find_overlaps, is_regular
from isotach.ir import (
    Assign,
    Axis,
    Block,
    Buffer,
    Expr,
    For,
    If,
    Kernel,
    Names,
    Parallel,
    Program,
    Stmt,
    Store,
    build,
    substitution,
    visit,
)
from isotach.ir.affine import difference
from isotach.transforms.loop_outlining import as_points, as_variables, mentions, read_before_assigned
from isotach.transforms.repeats import in_bunches

_ROWS_IN_BAND = 8
_STEEPEST = 8
# In vector additions. With less work, a point does not keep the next one waiting.
_LEAST_WORK = 8

# For one part of a row's work and one written buffer: the offsets in row and column, and whether it writes.
_Touch = tuple[int, int, bool]


def skew_recurrences(program: Program) -> Program:
    kernels = [stmt for stmt in visit.outer_statements(program.body) if isinstance(stmt, Kernel)]
    if all(is_regular(stmt) for kernel in kernels for stmt in kernel.body):
        return program
    skewer = _Skewer(program.buffer_table(), mentions(program.body))

    def outer(block: Block) -> Iterator[Stmt]:
        for stmt in block:
            yield visit.map_blocks(stmt, skewer.block if isinstance(stmt, Kernel) else outer)

    return replace(program, body=tuple(outer(program.body)))


class _Skewer:
    def __init__(self, table: Mapping[str, Buffer], everywhere: Counter[str]) -> None:
        self._table, self._everywhere, self._names = table, everywhere, Names("front.")

    def block(self, block: Block) -> Iterator[Stmt]:
        for stmt in block:
            if isinstance(stmt, Parallel) or is_regular(stmt):
                yield stmt
            else:
                yield (isinstance(stmt, For) and self._skewed(stmt)) or visit.map_blocks(stmt, self.block)

    def _skewed(self, rows: For) -> For | None:
        loops = list(as_points(rows.body))
        if rows.backward or not all(isinstance(loop, For) and not loop.backward for loop in loops):
            return None
        along = [loop for loop in loops if isinstance(loop, For)]
        columns = along[-1].axis
        parts = [_at_columns(loop, columns) for loop in along]
        bodies = [part for part in parts if part is not None]
        if len(bodies) < len(parts) or not self._is_plain(rows, columns, along):
            return None
        bodies = self._without_row_temporaries(rows, bodies, columns.name)
        touches = _touches(bodies, rows.axis.name, columns.name)
        slope = None if touches is None else _slope(touches)
        if slope is None or cost(visit.nodes(stmt for body in bodies for stmt in body)) < _LEAST_WORK:
            return None
        bands, band = in_bunches(rows.axis, _ROWS_IN_BAND, self._names.fresh("band"))
        height, step = band.stop - band.start, build.const(slope)
        front = Axis(self._names.fresh("time"), columns.start, columns.stop + (height - 1) * slope)
        first = build.maximum(build.op("floordiv", front.var - columns.stop, step) + 1, 0)
        last = build.minimum(build.op("floordiv", front.var - columns.start, step) + 1, height)
        depth = Axis(self._names.fresh("row"), first, last)
        place = substitution({band.name: band.start + depth.var, columns.name: front.var - depth.var * slope})
        point = tuple(visit.map_exprs(stmt, place) for body in bodies for stmt in body)
        nest = For(front, (For(depth, point, loc=rows.loc),), loc=rows.loc)
        return For(bands, (nest,), loc=rows.loc)

    def _is_plain(self, rows: For, columns: Axis, loops: Sequence[For]) -> bool:
        """Whether the points form a box, cannot fail, and pass nothing on but through arrays."""
        inside = [stmt for loop in loops for stmt in visit.statements(loop.body)]
        assigned = {stmt.name for stmt in inside if isinstance(stmt, Assign)}
        bounds = (rows.axis.start, rows.axis.stop, columns.start, columns.stop)
        own = mentions((rows,))
        return (
            all(isinstance(stmt, Assign | Store | If) for stmt in inside)
            and not any(node.op in ("checked", "reduce") for node in visit.nodes((rows,)))
            and not any(b.reads_memory or b.free & {*assigned, rows.axis.name} for b in bounds)
            and not any(find_overlaps((rows,), self._table).values())
            and all(own[name] == self._everywhere[name] for name in assigned)
            and all(assigned.isdisjoint(read_before_assigned(loop.body, set())) for loop in loops)
        )

    def _without_row_temporaries(self, rows: For, bodies: list[Block], column: str) -> list[Block]:
        """A row that is only handed from one loop to the next becomes a variable."""
        own, point = mentions((rows,)), Stage((), tuple(s for body in bodies for s in body), (), None, {})
        numbers: dict[str, Expr] = {}
        seen: set[str] = set()
        for stmt in point.body:
            seen.update(visit.buffers_read((stmt,)))
            if isinstance(stmt, Store) and stmt.buffer not in seen:
                buffer, accesses = (
                    self._table[stmt.buffer],
                    {a for a in point.accesses if a.buffer == stmt.buffer},
                )
                # Its one other mention is its allocation.
                is_private = (
                    buffer.kind == "temporary" and self._everywhere[buffer.name] == own[buffer.name] + 1
                )
                if is_private and len(accesses) == 1 and position(accesses.pop(), column, point.local_names):
                    numbers[buffer.name] = build.var(self._names.fresh("value"), buffer.dtype)
        return [as_variables(body, numbers) for body in bodies]


def _at_columns(loop: For, columns: Axis) -> Block | None:
    """The loop's body in terms of `columns`, if it takes as many passes."""
    shift = difference(loop.axis.start, columns.start)
    if shift is None or shift != difference(loop.axis.stop, columns.stop):
        return None
    move = substitution({loop.axis.name: columns.var + shift})
    return tuple(visit.map_exprs(stmt, move) for stmt in loop.body)


def _touches(bodies: Sequence[Block], row: str, column: str) -> list[list[list[_Touch]]] | None:
    """For each written buffer and each body, where it is touched. None unless all are at constant offsets."""
    stages = [Stage((), body, (), None, {}) for body in bodies]
    varying = frozenset((row, column)).union(*(stage.local_names for stage in stages))
    found: dict[str, list[list[_Touch]]] = {w.buffer: [[] for _ in stages] for s in stages for w in s.writes}
    tracks: dict[str, object] = {}
    for number, stage in enumerate(stages):
        for place, access in enumerate(stage.accesses):
            if access.buffer in found:
                down, across = (position(access, name, varying) for name in (row, column))
                if not (down and across) or tracks.setdefault(access.buffer, (down.track, across.track)) != (
                    down.track,
                    across.track,
                ):
                    return None
                found[access.buffer][number].append((down.offset, across.offset, place < len(stage.writes)))
    return list(found.values())


def _slope(touches: Sequence[Sequence[Sequence[_Touch]]]) -> int | None:
    """How many columns each row must lag behind the one above.

    None if the bodies cannot take turns at each point, or if no point waits for the one before.
    """
    slope, waits = 1, False
    for bodies in touches:
        for earlier, later in combinations(bodies, 2):
            if any(a[0] == b[0] and a[1] < b[1] and (a[2] or b[2]) for a, b in product(earlier, later)):
                return None
        every = [touch for body in bodies for touch in body]
        for a, b in product(every, every):
            down, across = a[0] - b[0], a[1] - b[1]
            waits = waits or (a[2] and not b[2] and down == 0 and across > 0)
            if down > 0 and (a[2] or b[2]):
                slope = max(slope, -across // down + 1)
    return slope if waits and slope <= _STEEPEST else None
