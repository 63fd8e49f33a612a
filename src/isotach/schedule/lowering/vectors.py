"""Rows and reductions on the CPU as loops over vectors, whose last iteration is masked."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from isotach.analysis.cost import cost, is_mostly_routines
from isotach.analysis.stages import Access, Stage
from isotach.ir import Assign, Axis, Expr, Require, build, walk
from isotach.ir.affine import at_most
from isotach.ir.build import LANES
from isotach.ir.loops import Instruction, instructions
from isotach.ir.types import BOOL, FLOATS, INDEX
from isotach.schedule.lowering.extremes import EXTREMES
from isotach.schedule.lowering.interleaving import interleaved
from isotach.schedule.lowering.memory import Lanes
from isotach.schedule.lowering.statements import StatementLowering, halves
from isotach.schedule.rows import vectorises

_FEWEST_POINTS = 3
# In a loop of up to this many instructions, the tests for a last, partial vector would show.
_MOST_COMPILED_TWICE = 120
# In vector additions, for each lane: what an access costs whose elements are not neighbours.
_GATHER, _SCATTER = 1.0, 4.0
_FEWEST_LANES = 2


class VectorLowering(StatementLowering):
    def _irregular(self, accesses: Iterable[Access], axis: str) -> list[Access]:
        moving = (a for a in accesses if any(axis in index.free for index in a.indices or ()))
        return [access for access in moving if not self.is_contiguous(access, axis)]

    def _is_bytes(self, row: Stage) -> bool:
        """Whether it only moves booleans in memory, of which the C compiler fits many more in a vector."""
        are_bytes = all(self.memory[access.buffer].dtype == BOOL for access in row.accesses)
        is_plain = not (row.has_loops or row.can_fail or self._irregular(row.accesses, row.axes[0].name))
        return are_bytes and is_plain and all(node.dtype == BOOL for node in row.nodes if node.reads_memory)

    def gains_from_vectors(self, row: Stage) -> bool:
        (axis,) = row.axes
        if at_most(axis.stop, axis.start + (_FEWEST_POINTS - 1)) or not vectorises(row):
            return False
        if self._is_bytes(row) or any(
            _is_sparse_sum(node, axis.name) for node in row.nodes if node.op == "reduce"
        ):
            return False
        gathers, scatters = (len(self._irregular(each, axis.name)) for each in (row.reads, row.stores))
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
        hint = "simd" if is_plain and (self._is_bytes(row) or not vectorises(row)) else None
        ends = self.value(axis.start), self.value(axis.stop), self.number(1)
        with self.loop(
            "for", *ends, counter=axis.name, hint=hint, is_certain=is_plain, writes=self.writes(row.body)
        ):
            self.changing = row.local_names
            self.statements(row.body)

    def in_accumulators(self, node: Expr, axis: Axis, mask: Expr, term: Expr) -> Instruction:
        masked = build.select(mask, term, build.identity(node.value.op, node.dtype))
        terms = Stage((axis,), (Assign("", masked),), (), None, {})
        is_regular = not (terms.has_loops and node.dtype == BOOL) and not self._irregular(
            terms.reads, axis.name
        )
        has_vectors = is_regular and vectorises(terms)
        if node.dtype not in FLOATS and (not has_vectors or self._is_bytes(terms)):
            is_plain = is_regular and not (terms.has_loops or terms.can_fail)
            return self._in_one_accumulator(node, axis, masked, "simd" if is_plain else None)
        if not has_vectors or node.value.lanes != LANES:
            return super().in_accumulators(node, axis, mask, term)
        return (self._in_a_mask if node.dtype == BOOL else self._in_a_queue)(node, terms, masked)

    def _in_one_accumulator(self, node: Expr, axis: Axis, term: Expr, hint: str | None) -> Instruction:
        # The C compiler has no vectors of booleans, but has of bytes.
        dtype = "uint8" if node.dtype == BOOL else node.dtype
        total = build.var(self.names.fresh("total"), dtype)
        self.variables[total.value] = self.constant(
            build.cast(build.identity(node.value.op, node.dtype), dtype)
        )
        body = (Assign(total.value, build.op(node.value.op, total, build.cast(term, dtype))),)
        ends, known = (self.value(axis.start), self.value(axis.stop), self.number(1)), self.known
        with self.loop("for", *ends, body=body, counter=axis.name, hint=hint, is_certain=True):
            self.statements(body)
        self.known = known
        return self.value(build.cast(total, node.dtype))

    def _in_a_mask(self, node: Expr, terms: Stage, term: Expr) -> Instruction:
        """Each lane notes whether it has met a term that decides the outcome."""
        is_any = bool(build.identity(node.value.op, BOOL) is build.FALSE)
        found = self.variable(self.constant(build.FALSE), True)
        with self.vectors(terms, self.number(0), repeats=True) as lanes:
            decides = self.operation(
                "and", lanes.present, self.value(term if is_any else build.op("not", term))
            )
            self.set(found, self.operation("or", self.get(found), decides))
        return self.any_lane(found) if is_any else self.operation("not", self.any_lane(found))

    def _in_a_queue(self, node: Expr, terms: Stage, masked: Expr) -> Instruction:
        """The accumulators are a queue of vectors, of which each iteration takes the oldest."""
        (axis,), empty = terms.axes, build.identity(node.value.op, node.dtype)
        queue = self.effect("QUEUE_OF", self.broadcast(self.constant(empty)), dtype=f"queue_{node.dtype}")

        def vector(name: str, *numbers: Instruction) -> Instruction:
            return self.emit("effect", queue, *numbers, dtype=node.dtype, detail=name, varying=True)

        # A test for NaN would lengthen the chain from one total to the next, so it is kept apart.
        extreme = EXTREMES.get(node.value.op) if node.dtype in FLOATS else None
        has_nan = self.variable(self.constant(build.FALSE), True)

        def combined(a: Instruction, b: Instruction) -> Instruction:
            return self.operation(extreme, a, b) if extreme else self.combine(node, a, b)

        with self.vectors(terms, self.number(0)) as lanes:
            new = self.blend(lanes.present, self.value(masked), self.constant(empty))
            self.effect("ENQUEUE", queue, combined(vector("OLDEST"), new))
            self.set(has_nan, self.operation("or", self.get(has_nan), self.operation("ne", new, new)))
        # A queue that has turned swaps operands in the tree, which matters only to an extreme's zero.
        if extreme and not build.is_unordered(node):
            self.effect("REWIND", queue, self.value(axis.stop - axis.start))
        for width in halves(LANES):
            for part in range(max(width // _FEWEST_LANES, 1)):
                at = self.number(part), self.number(width)
                self.effect("SET_LOWER", queue, *at, combined(vector("LOWER", at[0]), vector("UPPER", *at)))
        total = self.effect("TOTAL", queue, dtype=node.dtype)
        return (
            self.blend(self.any_lane(has_nan), self.number(math.nan, node.dtype), total) if extreme else total
        )


def _is_sparse_sum(node: Expr, axis: str) -> bool:
    """Whether each point sums a run of its own, of terms that cost less than to gather their operands."""
    if not any(axis in bound.free and bound.reads_memory for bound in node.args[:2]):
        return False
    terms = [term for term in walk(node.args[3:]) if node.value.var in term.free]
    gathers = sum(term.op == "load" and (axis in term.free or axis in node.args[0].free) for term in terms)
    return cost(term for term in terms if term.op != "load" and term.dtype != INDEX) < gathers * _GATHER
