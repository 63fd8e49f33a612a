"""Rows on the CPU as loops over vectors, whose last iteration is masked."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from isotach.analysis.cost import cost, is_mostly_routines
from isotach.analysis.stages import Access, Stage
from isotach.ir import Expr, Require, walk
from isotach.ir.affine import at_most
from isotach.ir.loops import Instruction, instructions
from isotach.ir.types import BOOL, INDEX
from isotach.schedule.lowering.interleaving import interleaved
from isotach.schedule.lowering.memory import Lanes
from isotach.schedule.lowering.statements import StatementLowering
from isotach.schedule.rows import vectorises

_FEWEST_POINTS = 3
# In a loop of up to this many instructions, the tests for a last, partial vector would show.
_MOST_COMPILED_TWICE = 120
# In vector additions, for each lane: what an access costs whose elements are not neighbours.
_GATHER, _SCATTER = 1.0, 4.0


class VectorLowering(StatementLowering):
    def irregular(self, accesses: Iterable[Access], axis: str) -> list[Access]:
        moving = (a for a in accesses if any(axis in index.free for index in a.indices or ()))
        return [access for access in moving if not self.is_contiguous(access, axis)]

    def is_bytes(self, row: Stage) -> bool:
        """Whether it only moves booleans in memory, of which the C compiler fits many more in a vector."""
        are_bytes = all(self.memory[access.buffer].dtype == BOOL for access in row.accesses)
        is_plain = not (row.has_loops or row.can_fail or self.irregular(row.accesses, row.axes[0].name))
        return are_bytes and is_plain and all(node.dtype == BOOL for node in row.nodes if node.reads_memory)

    def gains_from_vectors(self, row: Stage) -> bool:
        (axis,) = row.axes
        if at_most(axis.stop, axis.start + (_FEWEST_POINTS - 1)) or not vectorises(row):
            return False
        if self.is_bytes(row) or any(
            _is_sparse_sum(node, axis.name) for node in row.nodes if node.op == "reduce"
        ):
            return False
        gathers, scatters = (len(self.irregular(each, axis.name)) for each in (row.reads, row.stores))
        regular = len(row.reads) + len(row.stores) - gathers - scatters
        work = cost(node for node in row.nodes if node.op != "load" and node.dtype != INDEX)
        return work + regular > gathers * _GATHER + scatters * _SCATTER

    @contextmanager
    def vectors(self, row: Stage, head: Instruction, repeats: bool = False) -> Iterator[Lanes]:
        """A loop over a row that has points. The first vector takes only `head` of them, unless that is 0.

        If it `repeats`, the last vector may take points again.
        """
        (axis,), writes = row.axes, self.writes(row.body)
        start, stop = self.value(axis.start), self.value(axis.stop)
        self.vector_depth = len(self.scopes) - 1
        # A `Require` may be what keeps a later load in bounds.
        is_certain = not any(isinstance(stmt, Require) for stmt in row.statements)
        with self.loop(
            "vectors",
            start,
            stop,
            head,
            self.number(repeats, BOOL),
            counter=axis.name,
            is_certain=is_certain,
            writes=writes,
        ) as first:
            count = self.builtin("POINTS", INDEX, first)
            present = self.builtin("FIRST_LANES", BOOL, count, varying=True)
            is_whole = self.builtin("IS_WHOLE", BOOL, first)
            last = self.operation("sub", count, self.number(1))
            self.variables[axis.name] = self.builtin("COUNT_FROM", INDEX, first, varying=True)
            self.lanes = Lanes(
                axis.name, first, last, row.local_names, writes, present, is_whole, present, present
            )
            yield self.lanes
            self.lanes = None
        if is_mostly_routines(row.nodes) and (jammed := interleaved(first)):
            self.scopes[-1].body[-1:] = jammed
        elif sum(1 for _ in instructions(first.blocks[0])) <= _MOST_COMPILED_TWICE:
            first.detail = "twice"

    def scalar_row(self, row: Stage) -> None:
        """Types that have no vectors here are left to the C compiler's vectoriser."""
        (axis,) = row.axes
        is_plain = not (row.has_loops or row.can_fail)
        hint = "simd" if is_plain and (self.is_bytes(row) or not vectorises(row)) else None
        ends = self.value(axis.start), self.value(axis.stop), self.number(1)
        with self.loop(
            "for", *ends, counter=axis.name, hint=hint, is_certain=is_plain, writes=self.writes(row.body)
        ):
            self.changing = row.local_names
            self.statements(row.body)


def _is_sparse_sum(node: Expr, axis: str) -> bool:
    """Whether each point sums a run of its own, of terms that cost less than to gather their operands."""
    if not any(axis in bound.free and bound.reads_memory for bound in node.args[:2]):
        return False
    terms = [term for term in walk(node.args[3:]) if node.value.var in term.free]
    gathers = sum(term.op == "load" and (axis in term.free or axis in node.args[0].free) for term in terms)
    return cost(term for term in terms if term.op != "load" and term.dtype != INDEX) < gathers * _GATHER
