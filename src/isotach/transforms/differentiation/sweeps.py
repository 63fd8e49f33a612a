"""Which loops keep all their values for the way back, and which arrays the others must checkpoint.

A checkpoint holds whole arrays. Where each iteration changes little of one, that would cost its square.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterator
from functools import reduce
from typing import NamedTuple

from isotach.ir import (
    Allocate,
    Assign,
    Block,
    Expr,
    Fetch,
    For,
    HostCall,
    Parallel,
    Rebind,
    Stmt,
    Store,
    While,
    box,
    build,
    visit,
)
from isotach.ir.derivatives import is_continuous
from isotach.transforms.differentiation.dataflow import writes
from isotach.transforms.differentiation.emission import single_store, stage
from isotach.transforms.differentiation.markers import Context
from isotach.transforms.loop_outlining import may_outline, moves_on
from isotach.transforms.parallelisation import FEW_ITERATIONS, is_short


def is_sweep(loop: For) -> bool:
    """Whether it walks through an array as large as all that it does, so that it can keep as much."""
    if not may_outline(loop):
        return False
    depth = widest = 0
    for stmt, inner in _with_axes(loop.body, frozenset()):
        depth = max(depth, len(inner))
        own = [visit.element(stmt)] if isinstance(stmt, Store) else []
        for load in visit.loads((*visit.own_exprs(stmt), *own)):
            widest = max(widest, len(load.free & inner) if moves_on(load, loop.axis) else 0)
    return widest >= depth or changes_few_numbers(loop)


def changes_few_numbers(loop: For | While) -> bool:
    """Whether each iteration updates some numbers at places that it works out, as of an edge's two cells."""
    picks = _picks(loop)
    return bool(picks) and not picks[0].depth


def fits_its_rows(loop: For, context: Context) -> Expr | None:
    """For a loop that does the same to rows: when it changes each only a few times, and so may be a sweep.

    Only the sizes tell that from a time loop which looks up its time levels.
    """
    if not (may_outline(loop) and (picks := _picks(loop))):
        return None
    counts = (math.prod((context.shape(p.buffer)[dim] for dim in p.dims), start=build.ONE) for p in picks)
    rows, steps = reduce(build.minimum, counts), loop.axis.stop - loop.axis.start
    return build.op(
        "and", build.compare("gt", rows, FEW_ITERATIONS), build.op("le", steps, rows * FEW_ITERATIONS)
    )


class _Pick(NamedTuple):
    buffer: str
    # The dimensions whose indices are worked out, and the number of long loops along the others.
    dims: list[int]
    depth: int


def _picks(loop: For | While) -> list[_Pick]:
    """Its widest updates, if all are at places that it reads from memory or carries along."""
    statements = list(_with_axes(loop.body, frozenset()))
    if any(isinstance(stmt, HostCall | Fetch | Rebind | While) for stmt, _ in statements):
        return []
    made = {stmt.buffer for stmt, _ in statements if isinstance(stmt, Allocate)}
    loaded = {stmt.name for stmt, _ in statements if isinstance(stmt, Assign) and stmt.value.reads_memory}
    loaded.update(visit.read_before_assigned(loop.body, set()) & set(visit.assigned(loop.body)))
    picks, plain = list[_Pick](), -1
    for stmt, inner in statements:
        if isinstance(stmt, Assign) and stmt.value.free & loaded:
            loaded.add(stmt.name)
        elif isinstance(stmt, Parallel):
            loaded -= {axis.name for axis in stmt.axes}
            loaded |= {name for name, *ends in stmt.axes if all(end.free & loaded for end in ends)}
        elif isinstance(stmt, Store) and stmt.buffer not in made and is_continuous(stmt.value.dtype):
            # An index array picks a place for each point, and so may reach all of them.
            dims = [
                dim
                for dim, index in enumerate(stmt.indices)
                if (index.free.isdisjoint(inner) if index.reads_memory else index.free & loaded)
            ]
            own = len(inner & visit.element(stmt).free)
            picks += [_Pick(stmt.buffer, dims, own)] * bool(dims)
            plain = plain if dims else max(plain, own)
    depth = max((len(inner) for _, inner in statements), default=0)
    return [pick for pick in picks if pick.depth >= depth] if plain < max(depth, 1) else []


def _with_axes(block: Block, inner: frozenset[str]) -> Iterator[tuple[Stmt, frozenset[str]]]:
    """Each statement, with the variables of the long loops around it."""
    for stmt in block:
        yield stmt, inner
        axes = [axis for axis in stmt.axes if not is_short(axis)] if isinstance(stmt, Parallel) else []
        if isinstance(stmt, For) and not _only_repeats(stmt):
            axes = [stmt.axis]
        for part in visit.blocks(stmt):
            yield from _with_axes(part, inner.union(axis.name for axis in axes))


def _only_repeats(loop: For) -> bool:
    places = (s.indices for s in visit.statements(loop.body) if isinstance(s, Store))
    return is_short(loop.axis) and not any(
        loop.axis.name in index.free for indices in places for index in indices
    )


def on_slices(block: Block, sweeps: Container[str], context: Context) -> Iterator[Stmt]:
    """A time loop that stays within one slice of an array, such as a member's, reads a copy of that slice.

    It still stores to the array, for whoever sees that after an error.
    """
    for stmt in block:
        if isinstance(stmt, Parallel) or (isinstance(stmt, For) and stmt.axis.name in sweeps):
            yield stmt
            continue
        if isinstance(stmt, For | While):
            for name in visit.buffers_written(stmt.body):
                if fixed := _fixed_indices(stmt, name):
                    *before, stmt = _on_slice(stmt, name, fixed, context)
                    yield from before
        yield visit.map_blocks(stmt, lambda inner: on_slices(inner, sweeps, context))


def _fixed_indices(loop: Stmt, name: str) -> dict[int, Expr]:
    """The dimensions in which all of a loop's accesses to a buffer have one index, which it never changes."""
    inside = list(visit.statements((loop,)))
    if any(name in visit.buffers_named(stmt) for stmt in inside if not isinstance(stmt, Store)):
        return {}
    nests = [stmt for stmt in inside if isinstance(stmt, Parallel)]
    if any(name in visit.buffers_written(nest.body) and not single_store(nest) for nest in nests):
        return {}
    loads = [node.args for node in visit.nodes((loop,)) if node.op == "load" and node.value == name]
    stores = [stmt.indices for stmt in inside if isinstance(stmt, Store) and stmt.buffer == name]
    changing = {*writes((loop,)), *(s.axis.name for s in inside if isinstance(s, For))}
    changing.update(axis.name for nest in nests for axis in nest.axes)
    columns = enumerate(map(set, zip(*loads, *stores, strict=True))) if loads else ()
    found = {dim: indices.pop() for dim, indices in columns if len(indices) == 1}
    return {
        dim: index
        for dim, index in found.items()
        if index.free and not (index.reads_memory or index.can_fail) and changing.isdisjoint(index.free)
    }


def _on_slice(loop: Stmt, name: str, fixed: dict[int, Expr], context: Context) -> Iterator[Stmt]:
    shape, dtype = context.shape(name), context.table[name].dtype
    part = context.temporary("slice", dtype, len(shape) - len(fixed))

    def rest(indices: tuple[Expr, ...]) -> tuple[Expr, ...]:
        return tuple(index for dim, index in enumerate(indices) if dim not in fixed)

    def moved(load: Expr) -> Expr:
        return build.load(part, dtype, rest(load.args)) if load.value == name else load

    def twice(block: Block) -> Iterator[Stmt]:
        for stmt in block:
            if not isinstance(stmt, Parallel):
                yield visit.map_blocks(stmt, twice)
            elif (found := single_store(stmt)) and found[1].buffer == name:
                mask, store = found
                element = visit.element(store)
                stores = [(element, store.value), (moved(element), store.value)]
                if not any(root.reads_memory for root in (mask, *store.indices, *visit.own_exprs(stmt))):
                    stores = [stores[1], (element, moved(element))]
                yield from (stage(stmt.axes, *pair, stmt.loc, mask) for pair in stores)
            else:
                yield stmt

    axes = box(rest(shape))
    point = iter(axis.var for axis in axes)
    source = build.load(name, dtype, [fixed.get(dim) or next(point) for dim in range(len(shape))])
    tests = (
        build.compare(*test) for dim, at in fixed.items() for test in (("ge", at, 0), ("lt", at, shape[dim]))
    )
    yield Allocate(part, rest(shape), loc=loop.loc)
    yield stage(axes, moved(source), source, loop.loc, build.all_of(tests))
    yield from twice(visit.map_accesses((loop,), moved, lambda store: (store,)))
