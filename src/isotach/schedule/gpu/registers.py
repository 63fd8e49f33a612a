"""Keeping a thread's values in registers: its own temporaries, and what a sweep carries."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

from isotach.analysis.dependence import position
from isotach.analysis.stages import Access, Overlaps
from isotach.ir import Assign, Block, Expr, For, Names, Stmt, Store, build, substitute, visit
from isotach.ir.affine import difference
from isotach.ir.types import COMPLEX_PART
from isotach.schedule.scratch import Dimension

# A variable index picks among registers by a chain of selects, so there must be few.
MOST_REGISTERS = 8


def elements(dimensions: Sequence[Dimension]) -> int | None:
    """How many elements are held at a time, if that is a constant."""
    lengths = [dimension.length for dimension in dimensions]
    return math.prod(n.value for n in lengths) if all(n.op == "const" for n in lengths) else None


def flat_index(dimensions: Sequence[Dimension], indices: Sequence[Expr], order: Iterable[int]) -> Expr:
    """Where an element is among those that are held. `order` ends with the contiguous dimension."""
    flat = build.ZERO
    for dim in order:
        length, origin, ring, _ = dimensions[dim][:4]
        if not ring:
            local = indices[dim] - origin
        else:
            local = build.ZERO if length is build.ONE else build.op("and", indices[dim], length - 1)
        flat = flat * length + local
    return flat


def in_registers(block: Block, held: Mapping[str, tuple[str, Sequence[Dimension]]]) -> Block:
    """Turn temporaries, given by dtype and dimensions, into variables."""

    def candidates(name: str, indices: Sequence[Expr]) -> list[tuple[Expr, Expr]]:
        dtype, dimensions = held[name]
        flat = flat_index(dimensions, indices, range(len(indices)))
        count = elements(dimensions) or 1
        # A constant that is out of range stands under a guard that fails.
        slots = [flat.value % count] if flat.op == "const" else range(count)
        return [(build.op("eq", flat, build.const(n)), build.var(f"%{name}.{n}", dtype)) for n in slots]

    def load(node: Expr) -> Expr:
        if node.value not in held:
            return node
        (_, value), *others = candidates(node.value, node.args)
        for is_it, register in others:
            value = build.blend(is_it, register, value)
        return value

    def store(stmt: Store) -> Iterator[Stmt]:
        if stmt.buffer not in held:
            yield stmt
            return
        value = build.var(f"%{stmt.buffer}.new", stmt.value.dtype)
        yield Assign(value.value, stmt.value)
        for is_it, register in candidates(stmt.buffer, stmt.indices):
            yield Assign(register.value, build.blend(is_it, value, register))

    zeros = (
        Assign(f"%{name}.{n}", _zero(dtype))
        for name, (dtype, dimensions) in held.items()
        for n in range(elements(dimensions) or 1)
    )
    return (*zeros, *visit.map_accesses(block, load, store)) if held else block


def _zero(dtype: str) -> Expr:
    part = build.const(0, COMPLEX_PART.get(dtype, dtype))
    return build.complex_(part, part) if dtype in COMPLEX_PART else part


def carrying(block: Block, overlaps: Overlaps, names: Names) -> Iterator[Stmt]:
    """Where an iteration reads what the one before stored, it takes the value from a register."""
    for stmt in block:
        stmt = visit.map_blocks(stmt, lambda inner: carrying(inner, overlaps, names))
        if isinstance(stmt, For):
            for store, earlier in _carried(stmt, overlaps):
                start, stmt = _carry(stmt, store, earlier, names)
                yield start
        yield stmt


def _carried(loop: For, overlaps: Overlaps) -> Iterator[tuple[Store, list[Expr]]]:
    """Where each iteration stores one element of a buffer: a store, and the loads of the one before."""
    inside = list(visit.statements(loop.body))
    varying = {stmt.name for stmt in inside if isinstance(stmt, Assign)}
    varying |= {stmt.axis.name for stmt in inside if isinstance(stmt, For)}
    stores: dict[str, list[Store]] = {}
    for stmt in inside:
        if isinstance(stmt, Store):
            stores.setdefault(stmt.buffer, []).append(stmt)
    loads = [node for node in visit.nodes(loop.body) if node.op == "load" and node.value in stores]
    back = {loop.axis.name: loop.axis.var + (1 if loop.backward else -1)}
    for name, (first, *others) in stores.items():
        if (
            overlaps.get(name)
            or any(other.indices != first.indices for other in others)
            or any(i.reads_memory or i.can_fail or i.free & varying for i in first.indices)
            or position(Access(name, first.indices), loop.axis.name, varying | {loop.axis.name}) is None
        ):
            continue
        before = [substitute(index, back) for index in first.indices]
        earlier = [
            node
            for node in loads
            if node.value == name
            and all(difference(*pair) == 0 for pair in zip(node.args, before, strict=True))
        ]
        if earlier:
            yield first, earlier


def _carry(loop: For, first: Store, earlier: list[Expr], names: Names) -> tuple[Stmt, For]:
    """A flag says whether the last iteration stored at all, so that guards and the first need no care."""
    new, old = (build.var(names.fresh("carried"), first.value.dtype) for _ in range(2))
    has_new, has_old = (build.var(names.fresh("stored"), "bool") for _ in range(2))

    def store(stmt: Store) -> Block:
        if stmt.buffer != first.buffer:
            return (stmt,)
        kept = Assign(new.value, stmt.value), Assign(has_new.value, build.TRUE)
        return (*kept, Store(stmt.buffer, stmt.indices, new))

    body = visit.map_accesses(
        loop.body, lambda n: build.select(has_old, old, n) if n in earlier else n, store
    )
    reset = Assign(has_new.value, build.FALSE)
    turn = Assign(old.value, new), Assign(has_old.value, has_new), reset
    return reset, For(loop.axis, (*turn, *body), loop.backward, loc=loop.loc)
