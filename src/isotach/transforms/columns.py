"""Move each column's loops over levels outside the columns, which then go through memory side by side."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby

from isotach.analysis.cost import cost
from isotach.analysis.stages import Stage, is_regular
from isotach.ir import (
    Allocate,
    Assign,
    Axis,
    Block,
    Break,
    Buffer,
    For,
    Parallel,
    Stmt,
    Store,
    axis_name,
    build,
    substitution,
    visit,
)
from isotach.transforms.parallelisation import Paralleliser, as_points, is_fixed, is_short
from isotach.transforms.structuring import jumps, without_jumps

# In vector additions.
_WORTH_TRANSPOSING = 12


def as_sweeps(block: Block, paralleliser: Paralleliser) -> tuple[list[Allocate], Block]:
    """Also gives the arrays in which variables then pass from one stage to the next."""
    sweeper = _Sweeper(paralleliser)
    return sweeper.allocations, tuple(sweeper.block(block, frozenset()))


class _Sweeper:
    def __init__(self, paralleliser: Paralleliser) -> None:
        self._paralleliser, self._table, self._names = paralleliser, paralleliser.table, paralleliser.names
        self.allocations: list[Allocate] = []

    def block(self, block: Block, sweeps: frozenset[str]) -> Iterator[Stmt]:
        for stmt in block:
            if isinstance(stmt, Parallel) and stmt.axes and all(is_fixed(axis, sweeps) for axis in stmt.axes):
                yield from self._distributed(stmt, sweeps)
            elif isinstance(stmt, For) and is_regular(stmt):
                yield replace(stmt, body=tuple(self.block(stmt.body, sweeps | {stmt.axis.name})))
            else:
                yield stmt

    def _distributed(self, nest: Parallel, outer: frozenset[str]) -> Block:
        stage = Stage(nest.axes, nest.body, (), nest.loc, {})
        varying = {*outer, *(axis.name for axis in nest.axes), *visit.assigned(nest.body)}
        is_sweep = partial(self._is_sweep, is_heavy=cost(stage.nodes) >= _WORTH_TRANSPOSING)
        if (stage.can_fail and not self._paralleliser.is_speculative) or not any(
            is_sweep(s, varying) for s in nest.body
        ):
            return (nest,)
        names = _after_dimensions(stage, self._table)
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
                    body = without_jumps(loop.body, self._names)
                    yield replace(loop, body=tuple(cut(body, sweeps | {loop.axis.name})))

        pieces = tuple(cut(nest.body, set()))
        return self._paralleliser.parallelised(self._with_variables_kept(pieces, nest.axes), Counter())

    def _is_sweep(self, loop: Stmt, varying: set[str], is_heavy: bool) -> bool:
        """Whether all points run it alike, and it leads them through many elements."""
        if not isinstance(loop, For) or is_short(loop.axis) or jumps(loop.body, Break):
            return False
        stage, is_contiguous = Stage((), loop.body, (), None, {}), list[bool]()
        for name, indices in stage.accesses:
            for dim, index in enumerate(indices or ()):
                # A window around the point is best summed in a register.
                if loop.axis.name in index.free and index.free.isdisjoint(varying):
                    order = self._table[name].order
                    is_contiguous += [order is not None and len(order) > 1 and order[-1] == dim]
        if not (is_contiguous and is_fixed(loop.axis, varying)):
            return False
        # A sweep along rows has them transposed, but a loop of independent iterations becomes an axis.
        is_across = 2 * sum(is_contiguous) < len(is_contiguous)
        return (
            is_heavy
            or is_across
            or bool(self._paralleliser.if_independent(loop, (loop.axis,), loop.body, Counter()))
        )

    def _with_variables_kept(self, pieces: Block, axes: tuple[Axis, ...]) -> Block:
        """A variable that passes from one stage to another gets an element for each point."""
        stages = [stmt for stmt in visit.statements(pieces) if isinstance(stmt, Parallel)]
        exposed = {name for stage in stages for name in visit.read_before_assigned(stage.body, set())}
        variables = {name: dtype for stage in stages for name, dtype in visit.assigned(stage.body).items()}
        elements = {}
        for name in filter(exposed.__contains__, variables):
            buffer = Buffer(self._names.fresh("kept"), variables[name], len(axes), "temporary")
            self._table[buffer.name] = buffer
            self.allocations.append(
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


def _after_dimensions(stage: Stage, table: dict[str, Buffer]) -> dict[str, str]:
    """The usual name for each variable. The stages of one nest fuse only if they agree on them."""
    # The user's arrays come first, as the copies of a work array have their axes in the order of the loops.
    accesses = sorted(
        stage.accesses, key=lambda a: (table[a.buffer].kind == "temporary", -table[a.buffer].rank)
    )
    names: dict[str, str] = {}
    for _, indices in accesses:
        for dim, index in enumerate(indices or ()):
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
