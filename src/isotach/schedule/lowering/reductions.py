"""Reductions along rows on the CPU, with their accumulators in vectors."""

from __future__ import annotations

import math

from isotach.analysis.cost import is_thin
from isotach.analysis.stages import Stage
from isotach.ir import Assign, Axis, Expr, build
from isotach.ir.build import LANES
from isotach.ir.loops import Instruction
from isotach.ir.types import BOOL, FLOATS
from isotach.schedule.lowering.extremes import EXTREMES
from isotach.schedule.lowering.statements import halves
from isotach.schedule.lowering.vectors import VectorLowering
from isotach.schedule.rows import vectorises

_FEWEST_LANES = 2


def _as_row(axis: Axis, term: Expr) -> Stage:
    return Stage((axis,), (Assign("", term),), (), None, {})


class ReductionLowering(VectorLowering):
    def reduce(self, node: Expr) -> Instruction:
        if self.lanes is None and build.is_unordered(node):
            axis = Axis(node.value.var, *node.args[:2])
            terms = _as_row(axis, _masked(node, *node.args[2:]))
            if not (is_thin(axis) or terms.has_loops or self.irregular(terms.reads, axis.name)):
                node = build.with_lanes(node, LANES)
        return super().reduce(node)

    def in_accumulators(self, node: Expr, axis: Axis, mask: Expr, term: Expr) -> Instruction:
        terms = _as_row(axis, masked := _masked(node, mask, term))
        is_regular = not self.irregular(terms.reads, axis.name)
        has_vectors = is_regular and vectorises(terms)
        if node.dtype not in FLOATS and (not has_vectors or self.is_bytes(terms)):
            is_plain = is_regular and not (terms.has_loops or terms.can_fail)
            return self._in_one_accumulator(node, axis, masked, "simd" if is_plain else None)
        if not has_vectors or node.value.lanes != LANES:
            return super().in_accumulators(node, axis, mask, term)
        if node.dtype == BOOL:
            return self._in_a_mask(node, terms, masked)
        return (self._in_a_queue if node.dtype in FLOATS else self._in_a_vector)(node, terms, masked)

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

    def _in_a_vector(self, node: Expr, terms: Stage, term: Expr) -> Instruction:
        """Integers combine so quickly that one accumulator for each lane is enough."""
        empty = self.constant(build.identity(node.value.op, node.dtype))
        totals, total = self.variable(empty, True), self.variable(empty, False)
        with self.vectors(terms, self.number(0)) as lanes:
            self.set(
                totals,
                self.combine(node, self.get(totals), self.blend(lanes.present, self.value(term), empty)),
            )
        array = self.in_array(self.get(totals))
        with self.each_lane("unroll") as lane:
            self.set(total, self.combine(node, self.get(total), self.element(array, lane)))
        return total

    def _in_a_queue(self, node: Expr, terms: Stage, masked: Expr) -> Instruction:
        """The accumulators are a queue of vectors, of which each iteration takes the oldest."""
        (axis,), empty = terms.axes, build.identity(node.value.op, node.dtype)
        queue = self.effect("QUEUE_OF", self.broadcast(self.constant(empty)), dtype=f"queue_{node.dtype}")

        def vector(name: str, *numbers: Instruction) -> Instruction:
            return self.emit("effect", queue, *numbers, dtype=node.dtype, detail=name, varying=True)

        # A test for NaN would lengthen the chain from one total to the next, so it is kept apart.
        extreme = EXTREMES.get(node.value.op)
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


def _masked(node: Expr, mask: Expr, term: Expr) -> Expr:
    return build.select(mask, term, build.identity(node.value.op, node.dtype))
