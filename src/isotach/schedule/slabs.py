"""Sweeps along the contiguous axis run on transposed copies, in which neighbouring columns are neighbours.

A copy is a `Parallel` of two axes: the first is contiguous in its target, the second in its source.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from isotach.analysis.dependence import position
from isotach.analysis.footprints import Span, fills_its_box, footprint
from isotach.analysis.stages import Access, Stage
from isotach.ir import Axis, Buffer, Expr, If, Parallel, Stmt, Store, build, visit, walk
from isotach.ir.affine import difference
from isotach.ir.types import ITEMSIZE
from isotach.schedule.rows import Guarded, vectorises
from isotach.schedule.scratch import Dimension, Scratch, TileSpan

_MOST_BOXES = 12
_FEWEST_LEVELS = 4


class _Plane(NamedTuple):
    """The elements of an argument that differ only in level and column."""

    buffer: str
    level_dim: int
    column_dim: int
    # The index in each other dimension, and what is added to the column but for a constant.
    indices: tuple[Expr, ...]


class _Use(NamedTuple):
    item: Guarded
    access: Access
    levels: Span
    columns: Span
    offset: int


class Staged(NamedTuple):
    before: list[Stmt]
    items: list[Guarded]
    after: list[Stmt]


class SlabMaker:
    def __init__(
        self,
        table: Mapping[str, Buffer],
        private: Collection[str],
        level: str,
        column: str,
        tile: TileSpan,
        varying: frozenset[str],
    ) -> None:
        self._table, self._private, self._tile, self._varying = table, private, tile, varying
        self._level, self._column = level, column
        self.scratch: list[Scratch] = []

    def fits(self, items: Sequence[Guarded]) -> bool:
        """Whether only levels and columns are left to loop over."""
        return all(axis.name in (self._level, self._column) for item in items for axis in item.stage.all_axes)

    def spoils(self, axis: str, first: Sequence[Guarded], other: Sequence[Guarded]) -> bool:
        """Whether joining a loop of `first` would put the levels outside another axis of `other`."""
        return axis == self._level and self.fits(first) and not self.fits(other)

    def stage(self, items: Sequence[Guarded]) -> Staged:
        before: list[Stmt] = []
        after: list[Stmt] = []
        moved: dict[int, dict[Access, Expr]] = {}
        for plane, uses in self._planes(items).items():
            slab = self._slab(plane, uses)
            if any(use.access in use.item.stage.reads for use in uses):
                before.append(self._copy(plane, slab, *self._hull(slab, uses), inwards=True))
            stores = [use for use in uses if use.access in use.item.stage.stores]
            boxes = dict.fromkeys(self._hull(slab, [use]) for use in stores)
            after += (self._copy(plane, slab, *box, inwards=False) for box in boxes)
            for use in uses:
                assert use.access.indices is not None
                indices = use.access.indices[plane.level_dim], use.access.indices[plane.column_dim]
                moved.setdefault(id(use.item), {})[use.access] = build.load(
                    slab.buffer.name, slab.buffer.dtype, indices
                )
        return Staged(before, [_redirected(item, moved.get(id(item))) for item in items], after)

    def _planes(self, items: Sequence[Guarded]) -> dict[_Plane, list[_Use]]:
        planes: dict[_Plane, list[_Use]] = {}
        # A written argument is copied only if all its accesses go to one copy.
        homes: dict[str, set[_Plane | None]] = {}
        written = {write.buffer for item in items for write in item.stage.writes}
        for item in items:
            certain = _certain(item.stage)
            for access in dict.fromkeys(item.stage.accesses):
                found = self._place(item, access) if access in certain else None
                homes.setdefault(access.buffer, set()).add(found and found[0])
                if found and (access.buffer in written or self._is_swept(found[1])):
                    planes.setdefault(found[0], []).append(found[1])
        can_fail = any(item.stage.can_fail for item in items)
        return {
            plane: uses
            for plane, uses in planes.items()
            if (plane.buffer not in written or (len(homes[plane.buffer]) == 1 and not can_fail))
            and any(self._is_swept(use) and vectorises(use.item.stage) for use in uses)
            and len({_box(use.item) for use in uses}) <= _MOST_BOXES
        }

    @staticmethod
    def _is_swept(use: _Use) -> bool:
        levels = difference(use.levels.last, use.levels.first)
        return levels is None or levels >= _FEWEST_LEVELS

    def _place(self, item: Guarded, access: Access) -> tuple[_Plane, _Use] | None:
        buffer, stage, own = self._table[access.buffer], item.stage, (self._level, self._column)
        if access.buffer in self._private or buffer.overlap or not (buffer.dense and buffer.order):
            return None
        at = position(access, self._column, self._varying)
        if at is None or at.track.scale != 1 or ITEMSIZE[buffer.dtype] not in (4, 8) or not access.indices:
            return None
        level_dim, column_dim = buffer.order[-1], at.track.dim
        if level_dim == column_dim or not stage.axis(self._column):
            return None
        if any(part.reads_memory or part.can_fail for part in (*access.indices, *stage.bounds)):
            return None
        if any(
            not index.free.isdisjoint(stage.local_names - {self._level, self._column})
            for index in access.indices
        ):
            return None
        if access in stage.stores and not fills_its_box(stage, 0, access.buffer):
            return None
        indices = list(access.indices)
        indices[level_dim] = build.ZERO
        indices[column_dim] -= build.var(self._column) + at.offset
        if any(not part.free.isdisjoint(own) for part in (*indices, *stage.bounds)):
            return None
        spans = footprint(stage, access)
        levels, columns = spans[level_dim], spans[column_dim]
        if levels is None or columns is None or self._column in access.indices[level_dim].free:
            return None
        if not (levels.first.free | levels.last.free).isdisjoint(self._varying):
            return None
        plane = _Plane(access.buffer, level_dim, column_dim, tuple(indices))
        return plane, _Use(item, access, levels, columns, at.offset)

    def _slab(self, plane: _Plane, uses: Sequence[_Use]) -> Scratch:
        first, last = _widest(use.levels for use in uses)
        low = min(use.offset for use in uses) + min(halo.low for halo in self._tile.halos)
        high = max(use.offset for use in uses) + max(halo.high for halo in self._tile.halos)
        levels = Dimension(build.maximum(last + 1 - first, 0), first)
        origin = plane.indices[plane.column_dim] + self._tile.start + low
        columns = Dimension(self._tile.length + high - low, origin, tile=self._column)
        buffer = Buffer(
            f"slab{len(self.scratch)}", self._table[plane.buffer].dtype, 2, "temporary", (0, 1), True
        )
        self.scratch.append(Scratch(buffer, (levels, columns)))
        return self.scratch[-1]

    def _hull(self, slab: Scratch, uses: Sequence[_Use]) -> tuple[Axis, Axis]:
        """What the stages reach that run at all. Each is in bounds, and so the box around them is too."""
        boxes: dict[Expr, list[_Use]] = {}
        for use in uses:
            boxes.setdefault(_box(use.item), []).append(use)
        axes = []
        for name, whole, part in zip(
            (self._level, self._column), slab.dimensions, ("levels", "columns"), strict=True
        ):
            spans = []
            for runs, members in boxes.items():
                first, last = _widest(getattr(use, part) for use in members)
                beyond = whole.origin + whole.length
                spans.append(
                    Span(build.blend(runs, first, beyond), build.blend(runs, last, whole.origin - 1))
                )
            first, last = _widest(spans)
            axes.append(Axis(name, first, last + 1))
        return axes[0], axes[1]

    def _copy(self, plane: _Plane, slab: Scratch, levels: Axis, columns: Axis, inwards: bool) -> Stmt:
        indices = list(plane.indices)
        indices[plane.level_dim], indices[plane.column_dim] = levels.var, columns.var
        home = build.load(plane.buffer, slab.buffer.dtype, indices)
        copy = build.load(slab.buffer.name, slab.buffer.dtype, (levels.var, columns.var))
        axes, target, source = ((columns, levels), copy, home) if inwards else ((levels, columns), home, copy)
        return Parallel(axes, (Store(target.value, target.args, source),))


def _box(item: Guarded) -> Expr:
    """Whether the stage has any point to run."""
    filled = (build.compare("lt", axis.start, axis.stop) for axis in item.stage.all_axes)
    return build.all_of((*item.guards, *filled))


def _widest(spans: Iterable[Span]) -> Span:
    (first, last), *rest = dict.fromkeys(spans)
    for other in rest:
        first, last = build.minimum(first, other.first), build.maximum(last, other.last)
    return Span(first, last)


def _certain(stage: Stage) -> set[Access]:
    """The accesses that are in bounds at every point."""
    if not stage.results or any(isinstance(stmt, If) and not stmt.eager for stmt in stage.statements):
        return set()
    roots = (root for stmt in stage.statements for root in visit.own_exprs(stmt))
    unguarded = walk(roots, lambda node: node.op in ("select", "reduce") or not node.reads_memory)
    return {*stage.stores, *(Access(node.value, node.args) for node in unguarded if node.op == "load")}


def _redirected(item: Guarded, moved: Mapping[Access, Expr] | None) -> Guarded:
    return (
        item._replace(stage=item.stage.with_body(visit.redirect(item.stage.body, moved))) if moved else item
    )
