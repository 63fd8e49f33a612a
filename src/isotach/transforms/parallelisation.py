"""Loops whose iterations are independent as parallel axes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Set
from dataclasses import dataclass

from isotach.analysis.dependence import hazards
from isotach.analysis.stages import Stage, find_overlaps, is_regular
from isotach.ir import (
    Assign,
    Axis,
    Block,
    Break,
    Buffer,
    For,
    Names,
    Parallel,
    Stmt,
    visit,
    walk,
)
from isotach.ir.affine import difference
from isotach.transforms.structuring import jumps, without_jumps

# A loop of no more iterations, such as one over sub-steps or components, counts as written out.
FEW_ITERATIONS = 32


def is_short(axis: Axis) -> bool:
    length = difference(axis.stop, axis.start)
    return length is not None and length <= FEW_ITERATIONS


def mentions(block: Block) -> Counter[str]:
    """How many statements read each variable, and name each buffer."""
    counts: Counter[str] = Counter()
    for stmt in visit.statements(block):
        nodes = walk(visit.own_exprs(stmt))
        variables = (node.value for node in nodes if node.op == "var")
        counts.update({*visit.buffers_named(stmt), *visit.buffers_of(nodes), *variables})
    return counts


def as_points(block: Block) -> Iterator[Stmt]:
    """The same work as plain loops, for one point of an enclosing axis to run."""
    for stmt in block:
        if isinstance(stmt, Parallel):
            body = stmt.body
            for axis in reversed(stmt.axes):
                body = (For(axis, body, loc=stmt.loc),)
            yield from body
        else:
            yield visit.map_blocks(stmt, as_points)


@dataclass
class Paralleliser:
    table: dict[str, Buffer]
    names: Names
    # Whether to count on no check failing.
    is_speculative: bool = False

    def parallelised(self, block: Block, reads: Counter[str]) -> Block:
        """From the innermost loop out. `reads` counts the mentions of the block's variables anywhere."""
        out: list[Stmt] = []
        for stmt in block:
            if not isinstance(stmt, Parallel):
                stmt = visit.map_blocks(stmt, lambda body: self.parallelised(body, reads))
            nest = self._as_parallel(stmt, reads) if isinstance(stmt, For) else None
            out.append(nest or stmt)
        return tuple(out)

    def _as_parallel(self, loop: For, reads: Counter[str]) -> Parallel | None:
        axes, body = (loop.axis,), loop.body
        if len(body) == 1 and isinstance(inner := body[0], Parallel):
            return self.if_independent(loop, (*axes, *inner.axes), inner.body, reads)
        if is_regular(loop) and any(isinstance(stmt, Parallel) and stmt.axes for stmt in body):
            return None  # As a sweep over rows it keeps its vector loops.
        return self.if_independent(loop, axes, tuple(as_points(body)), reads)

    def if_independent(
        self, loop: For, axes: tuple[Axis, ...], body: Block, reads: Counter[str]
    ) -> Parallel | None:
        if jumps(body, Break):
            return None
        body = without_jumps(body, self.names)
        stage = Stage(axes, body, (), loop.loc, find_overlaps(body, self.table))
        if not all(is_fixed(axis, stage.local_names) for axis in axes):
            return None
        assigned = {stmt.name for stmt in stage.statements if isinstance(stmt, Assign)}
        inside = mentions(loop.body)
        if assigned & visit.read_before_assigned(body, set()) or any(
            inside[name] < reads[name] for name in assigned
        ):
            return None
        # A failure must leave the caller's arrays as the iterations before it made them.
        is_visible = any(self.table[write.buffer].kind == "argument" for write in stage.writes)
        if stage.can_fail and is_visible and not self.is_speculative:
            return None
        return None if not stage.stores or hazards(stage) else Parallel(axes, body, loc=loop.loc)


def is_fixed(axis: Axis, varying: Set[str]) -> bool:
    return not any(b.reads_memory or b.can_fail or b.free & varying for b in (axis.start, axis.stop))
