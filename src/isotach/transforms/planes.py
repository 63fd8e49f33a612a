"""A stack of a few arrays that is only ever taken apart again becomes those arrays."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from isotach.analysis.regions import handed_out, measured
from isotach.ir import (
    Allocate,
    Block,
    Expr,
    Parallel,
    Program,
    Stmt,
    Store,
    build,
    substitution,
    visit,
)
from isotach.ir.affine import difference

_MOST_PLANES = 24


def split_stacks(program: Program) -> Program:
    """Each plane is then a term of its own, which fuses and needs no memory."""
    allocations = [stmt for stmt in visit.outer_statements(program.body) if isinstance(stmt, Allocate)]
    short: dict[str, set[tuple[int, int]]] = {}
    for stmt in allocations:
        dims = {
            (dim, n.value)
            for dim, n in enumerate(stmt.shape)
            if n.op == "const" and 1 < n.value <= _MOST_PLANES
        }
        short[stmt.buffer] = short.get(stmt.buffer, dims) & dims if len(dims) < len(stmt.shape) else set()
    if not any(short.values()):
        return program
    for name in handed_out(program) | measured(program.body):
        short.pop(name, None)
    for element, units in _elements(program.body, {}):
        if short.get(element.value):
            indices = list(map(substitution(units), element.args))
            short[element.value] = {
                (dim, count)
                for dim, count in short[element.value]
                if indices[dim].op == "const" and 0 <= indices[dim].value < count
            }
    stacks = {name: min(dims) for name, dims in short.items() if dims}
    return _split(program, stacks) if stacks else program


def _unit_axes(stmt: Stmt) -> dict[str, Expr]:
    axes = stmt.axes if isinstance(stmt, Parallel) else ()
    return {
        axis.name: axis.start
        for axis in axes
        if axis.start.op == "const" and difference(axis.stop, axis.start) == 1
    }


def _elements(block: Block, units: dict[str, Expr]) -> Iterator[tuple[Expr, dict[str, Expr]]]:
    """Each element that is loaded or stored, with the values of the axes of one point around it."""
    for stmt in block:
        stored = [visit.element(stmt)] if isinstance(stmt, Store) else []
        yield from ((element, units) for element in (*visit.loads(visit.own_exprs(stmt)), *stored))
        for inner in visit.blocks(stmt):
            yield from _elements(inner, units | _unit_axes(stmt))


def _split(program: Program, stacks: dict[str, tuple[int, int]]) -> Program:
    table = program.buffer_table()
    planes = {name: [f"{name}.plane{n}" for n in range(count)] for name, (_, count) in stacks.items()}
    for name, (dim, _) in stacks.items():
        old = table.pop(name)
        order = old.order and tuple(other - (other > dim) for other in old.order if other != dim)
        table |= {new: replace(old, name=new, rank=old.rank - 1, order=order) for new in planes[name]}

    def without(name: str, items: tuple[Expr, ...]) -> tuple[Expr, ...]:
        return items[: stacks[name][0]] + items[stacks[name][0] + 1 :]

    def load(node: Expr) -> Expr:
        if (name := node.value) not in stacks:
            return node
        return build.load(
            planes[name][node.args[stacks[name][0]].value], node.dtype, without(name, node.args)
        )

    def store(stmt: Store) -> Block:
        moved = load(visit.element(stmt))
        return (replace(stmt, buffer=moved.value, indices=moved.args),)

    def prepared(block: Block) -> Iterator[Stmt]:
        for stmt in block:
            if isinstance(stmt, Allocate) and stmt.buffer in stacks:
                shape = without(stmt.buffer, stmt.shape)
                yield from (replace(stmt, buffer=plane, shape=shape) for plane in planes[stmt.buffer])
                continue
            units = _unit_axes(stmt)
            if (
                isinstance(stmt, Parallel)
                and units
                and not stacks.keys().isdisjoint(visit.buffers_accessed(stmt.body))
            ):
                axes = tuple(axis for axis in stmt.axes if axis.name not in units)
                stmt = visit.map_exprs(replace(stmt, axes=axes), substitution(units))
            yield visit.map_blocks(stmt, prepared)

    body = visit.map_accesses(tuple(prepared(program.body)), load, store)
    return replace(program, buffers=tuple(table.values()), body=body)
