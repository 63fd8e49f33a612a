"""Rows and reductions on the CPU as loops over vectors, whose last iteration is masked."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

from isotach.analysis.cost import cost
from isotach.analysis.stages import Access, Stage
from isotach.ir import Axis, Expr, Store, build, visit
from isotach.ir.affine import at_most
from isotach.ir.loops import Instruction
from isotach.ir.types import BOOL, INDEX
from isotach.schedule.lowering.expressions import Values
from isotach.schedule.lowering.memory import Lanes
from isotach.schedule.lowering.statements import StatementLowering
from isotach.schedule.rows import vectorises

_FEWEST_POINTS = 3
# In vector additions, for each lane: what an access costs whose elements are not neighbours.
_GATHER, _SCATTER = 1.0, 4.0
_MOST_LANES = 16


class VectorLowering(StatementLowering):
    avoids_division = True

    def _irregular(self, accesses: Iterable[Access], axis: str) -> list[Access]:
        moving = (a for a in accesses if any(axis in index.free for index in a.indices or ()))
        return [access for access in moving if not self.is_contiguous(access, axis)]

    def gains_from_vectors(self, row: Stage) -> bool:
        (axis,) = row.axes
        if at_most(axis.stop, axis.start + (_FEWEST_POINTS - 1)) or not vectorises(row):
            return False
        gathers, scatters = (len(self._irregular(each, axis.name)) for each in (row.reads, row.stores))
        regular = len(row.reads) + len(row.stores) - gathers - scatters
        work = cost(node for node in row.nodes if node.op != "load" and node.dtype != INDEX)
        return work + regular > gathers * _GATHER + scatters * _SCATTER

    @contextmanager
    def _in_lanes(
        self,
        axis: str,
        first: Instruction,
        count: Instruction,
        names: Collection[str] = (),
        writes: Collection[str] = (),
    ) -> Iterator[Lanes]:
        """Vector code for `count` points from `first` on."""
        present = self.builtin("FIRST_LANES", BOOL, count, varying=True)
        is_whole = self.operation("ge", count, self.lane_count)
        last = self.operation("add", first, self.operation("sub", count, self.number(1)))
        self.variables[axis] = self.builtin("COUNT_FROM", INDEX, first, varying=True)
        self.lanes = Lanes(
            axis, first, last, frozenset((axis, *names)), writes, present, is_whole, present, present
        )
        yield self.lanes
        self.lanes = None

    @contextmanager
    def vectors(self, row: Stage, head: Instruction) -> Iterator[Lanes]:
        """A loop over a row that has points. The first vector takes only `head` of them, unless that is 0."""
        (axis,), writes = row.axes, self.writes(row.body)
        bounds = self.value(axis.start), self.value(axis.stop)
        self.vector_depth = len(self.scopes) - 1
        with self.loop(
            "vectors", *bounds, head, self.lane_count, counter=axis.name, is_certain=True, writes=writes
        ) as first:
            count = self.builtin("POINTS", INDEX, first, bounds[1])
            with self._in_lanes(axis.name, first, count, row.local_names, writes) as lanes:
                yield lanes

    def scalar_row(self, row: Stage) -> None:
        """Types that have no vectors here are left to the C compiler's vectoriser."""
        (axis,) = row.axes
        is_plain = not (row.has_loops or row.can_fail)
        hint = "simd" if is_plain and not vectorises(row) else None
        ends = self.value(axis.start), self.value(axis.stop), self.number(1)
        with self.loop(
            "for", *ends, counter=axis.name, hint=hint, is_certain=is_plain, writes=self.writes(row.body)
        ):
            self.changing = row.local_names
            self.statements(row.body)

    def accumulate(self, node: Expr, totals: Instruction, axis: Axis, mask: Expr, term: Expr) -> None:
        """Each vector of accumulators takes its terms in turn. The last, partial round is masked."""
        terms = Stage((axis,), (Store("", (), build.select(mask, term, self.identity(node))),), (), None, {})
        reads = [Access(load.value, load.args) for load in visit.loads((mask, term))]
        if node.value.lanes % _MOST_LANES or not vectorises(terms) or self._irregular(reads, axis.name):
            return super().accumulate(node, totals, axis, mask, term)
        start, stop, width = self.value(axis.start), self.value(axis.stop), self.number(node.value.lanes)
        self.vector_depth = len(self.scopes) - 1
        zero = self.number(0)
        with (
            self.loop("vectors", start, stop, zero, width, counter=axis.name, is_certain=True) as step,
            self.block("for", zero, width, self.lane_count, detail="unroll", is_certain=True) as part,
            self._in_lanes(
                axis.name, first := self.operation("add", step, part), self.operation("sub", stop, first)
            ) as lanes,
        ):
            old = self.load_all(totals, part)

            def joined() -> Values:
                return {"": self.combine(node, old, self.value(term))}

            new = (
                joined()
                if mask is build.TRUE
                else self.branch(self.value(mask), joined, None, {"": old}, False)
            )
            self.store_all(totals, part, self.blend(lanes.present, new[""], old))
        return None

    @staticmethod
    def identity(node: Expr) -> Expr:
        return build.identity(node.value.op, node.dtype)
