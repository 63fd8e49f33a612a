"""Loops whose iterations are independent as parallel axes, and their inner loops as sweeps."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

from isotach.analysis.cost import THIN, cost
from isotach.analysis.dependence import hazards
from isotach.analysis.footprints import span
from isotach.analysis.stages import Stage, find_overlaps, is_regular
from isotach.ir import (
    Allocate,
    Assign,
    Axis,
    Block,
    Break,
    Buffer,
    Expr,
    For,
    If,
    Names,
    Parallel,
    Rewriter,
    Stmt,
    Store,
    axis_name,
    build,
    substitution,
    visit,
    walk,
)
from isotach.ir.affine import at_most, difference
from isotach.ir.ops import COMPARISONS
from isotach.ir.types import BOOL, FLOATS, INDEX
from isotach.transforms.structuring import jumps, without_jumps

# A loop of no more iterations, such as one over sub-steps or components, counts as written out.
FEW_ITERATIONS = 32
# In vector additions.
_WORTH_TRANSPOSING = 12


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
            return self._if_independent(loop, (*axes, *inner.axes), inner.body, reads)
        if is_regular(loop) and any(isinstance(stmt, Parallel) and stmt.axes for stmt in body):
            return None  # As a sweep over rows it keeps its vector loops.
        return self._if_independent(loop, axes, tuple(as_points(body)), reads)

    def _if_independent(
        self, loop: For, axes: tuple[Axis, ...], body: Block, reads: Counter[str]
    ) -> Parallel | None:
        if jumps(body, Break):
            return None
        body = without_jumps(body, self.names)
        stage = Stage(axes, body, (), loop.loc, find_overlaps(body, self.table))
        if not all(_is_fixed(axis, stage.local_names) for axis in axes):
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

    def in_stages(
        self, block: Block, allocations: list[Allocate], sweeps: frozenset[str] = frozenset()
    ) -> Iterator[Stmt]:
        """Move each point's loops over levels outside the points, which then go through memory in order."""
        for stmt in block:
            if isinstance(stmt, Parallel):
                is_box = stmt.axes and all(_is_fixed(axis, sweeps) for axis in stmt.axes)
                stages = self._distributed(stmt, allocations, sweeps) if is_box else (stmt,)
                yield from map(_with_eager_branches, map(_with_wrapping, stages))
            elif isinstance(stmt, For) and is_regular(stmt):
                yield replace(
                    stmt, body=tuple(self.in_stages(stmt.body, allocations, sweeps | {stmt.axis.name}))
                )
            else:
                yield stmt

    def _distributed(self, nest: Parallel, allocations: list[Allocate], outer: frozenset[str]) -> Block:
        stage = Stage(nest.axes, nest.body, (), nest.loc, {})
        varying = {*outer, *(axis.name for axis in nest.axes), *visit.assigned(nest.body)}
        is_sweep = partial(self._is_sweep, is_heavy=cost(stage.nodes) >= _WORTH_TRANSPOSING)
        if (stage.can_fail and not self.is_speculative) or not any(is_sweep(s, varying) for s in nest.body):
            return (nest,)
        names = _after_dimensions(stage, {allocate.buffer for allocate in allocations})
        (loops,) = as_points((nest,))
        axes: list[Axis] = []
        body: Block = (_renamed(loops, names, outer),)
        while len(axes) < len(nest.axes) and isinstance(body[0], For):
            axes, body = [*axes, body[0].axis], body[0].body
        nest = replace(nest, axes=tuple(axes), body=body)
        varying.update(axis.name for axis in axes)

        def cut(block: Block, sweeps: set[str]) -> Iterator[Stmt]:
            for is_loop, run in groupby(block, lambda stmt: is_sweep(stmt, varying | sweeps)):
                if not is_loop:
                    yield replace(nest, body=tuple(run))
                for loop in run if is_loop else ():
                    assert isinstance(loop, For)
                    body = without_jumps(loop.body, self.names)
                    yield replace(loop, body=tuple(cut(body, sweeps | {loop.axis.name})))

        pieces = tuple(cut(nest.body, set()))
        return self.parallelised(self._with_variables_kept(pieces, nest.axes, allocations), Counter())

    def _is_sweep(self, loop: Stmt, varying: set[str], is_heavy: bool) -> bool:
        """Whether all points run it alike, and it leads them through many elements."""
        if not isinstance(loop, For) or is_short(loop.axis) or jumps(loop.body, Break):
            return False
        stage, is_contiguous = Stage((), loop.body, (), None, {}), list[bool]()
        for name, indices in stage.accesses:
            for dim, index in enumerate(indices or ()):
                # A window around the point is best summed in a register.
                if loop.axis.name in index.free and index.free.isdisjoint(varying):
                    order = self.table[name].order
                    is_contiguous += [order is not None and len(order) > 1 and order[-1] == dim]
        if not (is_contiguous and _is_fixed(loop.axis, varying)):
            return False
        # A sweep along rows has them transposed, but a loop of independent iterations becomes an axis.
        is_across = 2 * sum(is_contiguous) < len(is_contiguous)
        return is_heavy or is_across or bool(self._if_independent(loop, (loop.axis,), loop.body, Counter()))

    def _with_variables_kept(
        self, pieces: Block, axes: tuple[Axis, ...], allocations: list[Allocate]
    ) -> Block:
        """A variable that passes from one stage to another gets an element for each point."""
        stages = [stmt for stmt in visit.statements(pieces) if isinstance(stmt, Parallel)]
        exposed = {name for stage in stages for name in visit.read_before_assigned(stage.body, set())}
        variables = {name: dtype for stage in stages for name, dtype in visit.assigned(stage.body).items()}
        elements = {}
        for name in filter(exposed.__contains__, variables):
            buffer = Buffer(self.names.fresh("kept"), variables[name], len(axes), "temporary")
            self.table[buffer.name] = buffer
            allocations.append(
                Allocate(buffer.name, tuple(a.stop - a.start for a in axes), loc=pieces[0].loc)
            )
            elements[name] = build.load(buffer.name, buffer.dtype, (a.var - a.start for a in axes))

        def kept(stmt: Stmt) -> Stmt:
            if not isinstance(stmt, Parallel):
                return visit.map_blocks(stmt, lambda body: map(kept, body))
            certain: set[str] = set()
            needed, changed = visit.read_before_assigned(stmt.body, certain), visit.assigned(stmt.body)
            needed |= changed.keys() - certain
            loads = (Assign(name, load, loc=stmt.loc) for name, load in elements.items() if name in needed)
            stores = (
                Store(load.value, load.args, build.var(name, load.dtype), loc=stmt.loc)
                for name, load in elements.items()
                if name in changed
            )
            return replace(stmt, body=(*loads, *stmt.body, *stores))

        return tuple(map(kept, pieces))


def _after_dimensions(stage: Stage, private: set[str]) -> dict[str, str]:
    """The usual name for each variable. The stages of one nest fuse only if they agree on them."""
    accesses = (indices or () for name, indices in stage.accesses if name not in private)
    names: dict[str, str] = {}
    for indices in sorted(accesses, key=len, reverse=True):
        for dim, index in enumerate(indices):
            names = dict.fromkeys(index.free, axis_name(dim)) | names
    return names


def _renamed(stmt: Stmt, names: dict[str, str], taken: frozenset[str]) -> Stmt:
    """With those names for the variables of its loops, as far as they hide no other."""
    if isinstance(stmt, For):
        name = names.get(stmt.axis.name)
        if name and name not in taken and name not in Stage((), (stmt,), (), None, {}).local_names:
            move = substitution({stmt.axis.name: build.var(name)})
            body = tuple(visit.map_exprs(inner, move) for inner in stmt.body)
            stmt = replace(stmt, axis=stmt.axis._replace(name=name), body=body)
        taken |= {stmt.axis.name}
    return visit.map_blocks(stmt, lambda body: (_renamed(inner, names, taken) for inner in body))


def _is_fixed(axis: Axis, varying: set[str] | frozenset[str]) -> bool:
    return not any(b.reads_memory or b.can_fail or b.free & varying for b in (axis.start, axis.stop))


def _with_wrapping(stmt: Stmt) -> Stmt:
    """Say where an index such as `(i + 1) % n` wraps around, so that the rest of a row needs no division."""
    if not isinstance(stmt, Parallel):
        return visit.map_blocks(stmt, lambda body: map(_with_wrapping, body))
    stage, axes = Stage(stmt.axes, stmt.body, (), None, {}), {axis.name: axis for axis in stmt.axes}

    def rule(node: Expr) -> Expr:
        if node.op != "mod" or node.dtype != INDEX or node.reads_memory or node.can_fail:
            return node
        index, length = node.args
        found = span(index, axes, stage.local_names)
        if not found or index.free.isdisjoint(axes) or length.free & stage.local_names:
            return node
        if at_most(build.ZERO, found.first) and at_most(found.last, length + THIN):
            return build.blend(build.op("lt", length - 1, index), node, index)
        if at_most(found.last + 1, length) and at_most(build.const(-THIN), found.first):
            return build.blend(build.op("lt", index, build.ZERO), node, index)
        return node

    return visit.map_exprs(stmt, Rewriter(rule))


def is_about_integers(condition: Expr) -> bool:
    """Only such a test, or a flag, can be what keeps a later index in bounds."""

    def has_floats(test: Expr) -> bool:
        operands = walk(test.args, lambda node: node.dtype not in FLOATS)
        return any(node.op in ("var", "load") for node in operands)

    return not all(has_floats(node) for node in walk((condition,)) if node.op in COMPARISONS)


def _with_eager_branches(stmt: Stmt) -> Stmt:
    """Vectors can then take both of two cheap sides, without masks or tests."""
    stmt = visit.map_blocks(stmt, lambda body: map(_with_eager_branches, body))
    if not isinstance(stmt, If) or is_about_integers(stmt.condition) or visit.can_fail((stmt,)):
        return stmt
    has_flags = any(node.op in ("var", "load") and node.dtype == BOOL for node in walk((stmt.condition,)))
    indices = (index for load in visit.loads(visit.nodes((stmt,))) for index in load.args)
    names = visit.assigned((stmt,))
    is_direct = not any(index.reads_memory or not index.free.isdisjoint(names) for index in indices)
    return replace(stmt, eager=True) if is_direct and not has_flags else stmt
