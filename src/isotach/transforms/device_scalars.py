"""Numbers that come from a GPU's arrays and go back into its kernels stay there, to spare the host a wait."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby

from isotach.ir import (
    Allocate,
    Assign,
    Block,
    Buffer,
    Expr,
    Fetch,
    For,
    HostCall,
    Kernel,
    Parallel,
    Program,
    Require,
    Rewriter,
    Stmt,
    Store,
    While,
    build,
    visit,
)


def device_variables(program: Program) -> dict[str, str]:
    """The variables worth keeping on the device, with their dtypes."""
    outer = list(visit.outer_statements(program.body))
    assignments = [stmt for stmt in outer if isinstance(stmt, Assign)]
    if not any(stmt.value.reads_memory for stmt in assignments):
        return {}
    loops = (stmt for stmt in outer if isinstance(stmt, For | While))
    in_loops = {id(stmt) for loop in loops for stmt in visit.outer_statements((loop,))}
    repeated = {stmt.name for stmt in assignments if id(stmt) in in_loops}

    def awaited(stmt: Stmt) -> set[str]:
        """What the host would wait for about as often as it is assigned."""
        return _free(visit.own_exprs(stmt)) - (set() if id(stmt) in in_loops else repeated)

    wanted, barred = set(), _free(program.scalars)
    for stmt in outer:
        if isinstance(stmt, Kernel):
            wanted |= _free(visit.nodes(stmt.body))
            barred |= _shaping(stmt)
        elif not isinstance(stmt, Assign | Require):
            barred |= awaited(stmt) | _bound(stmt)
        if id(stmt) not in in_loops:
            wanted |= _free(visit.own_exprs(stmt)) & repeated
    while more := _free(stmt.value for stmt in assignments if stmt.name in wanted) - wanted:
        wanted |= more
    while True:
        kept = _from_memory([s for s in assignments if s.name in wanted and s.name not in barred])
        needed = {name for stmt in assignments if stmt.name not in kept for name in awaited(stmt)}
        if needed.isdisjoint(kept):
            return kept
        barred |= needed


def _free(values: Iterable[Expr]) -> set[str]:
    return {name for value in values for name in value.free}


def _bound(stmt: Stmt) -> set[str]:
    """The variables that get their values from the host."""
    if isinstance(stmt, HostCall):
        return _free(result for result in stmt.results if isinstance(result, Expr))
    return (
        _free(stmt.scalars)
        if isinstance(stmt, Fetch)
        else {stmt.axis.name}
        if isinstance(stmt, For)
        else set()
    )


def _shaping(kernel: Kernel) -> set[str]:
    """The variables that a kernel assigns, or that its launches and dependences follow from."""
    roots: list[Expr] = []
    for stmt in visit.statements(kernel.body):
        if isinstance(stmt, Parallel | For | Allocate):
            roots += visit.own_exprs(stmt)
        elif isinstance(stmt, Store):
            roots += stmt.indices
    for node in visit.nodes(kernel.body):
        roots += node.args if node.op == "load" else node.args[:2] if node.op == "reduce" else ()
    return _free(roots) | visit.assigned(kernel.body).keys()


def _from_memory(assignments: list[Assign]) -> dict[str, str]:
    found: dict[str, str] = {}
    while more := {
        stmt.name: stmt.value.dtype
        for stmt in assignments
        if stmt.name not in found and (stmt.value.reads_memory or not stmt.value.free.isdisjoint(found))
    }:
        found |= more
    return found


def keep_on_device(program: Program) -> Program:
    """They become temporaries of rank 0, which kernels of one point assign and check."""
    if not (variables := device_variables(program)):
        return program
    buffers = {
        name: Buffer(f"%kept.{n}", dtype, 0, "temporary", order=(), dense=True)
        for n, (name, dtype) in enumerate(variables.items())
    }

    def load(node: Expr) -> Expr:
        is_kept = node.op == "var" and node.value in buffers
        return build.load(buffers[node.value].name, node.dtype, ()) if is_kept else node

    loading = Rewriter(load, lambda node: node.free.isdisjoint(buffers))

    def moves(stmt: Stmt) -> bool:
        if isinstance(stmt, Require):
            return not stmt.condition.free.isdisjoint(buffers)
        return isinstance(stmt, Assign) and stmt.name in buffers

    def as_stage(stmt: Stmt) -> Parallel:
        if isinstance(stmt, Assign):
            stmt = Store(buffers[stmt.name].name, (), stmt.value, loc=stmt.loc)
        return Parallel((), (visit.map_exprs(stmt, loading),), loc=stmt.loc)

    def changed(block: Block) -> Iterator[Stmt]:
        for is_moved, run in groupby(block, moves):
            if is_moved:
                stages = tuple(map(as_stage, run))
                yield Kernel(program.name, stages, loc=stages[0].loc)
                continue
            for stmt in run:
                if isinstance(stmt, Kernel):
                    yield visit.map_exprs(stmt, loading)
                else:
                    yield visit.map_blocks(visit.map_own_exprs(stmt, loading), changed)

    allocations = (Allocate(buffer.name, (), loc=program.body[0].loc) for buffer in buffers.values())
    body = (*allocations, *changed(program.body))
    return replace(program, buffers=(*program.buffers, *buffers.values()), body=body)
