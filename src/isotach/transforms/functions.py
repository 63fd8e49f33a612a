"""Runs of stencils as functions, each of which is optimised on its own, and so can be cached on its own."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from isotach.analysis.stages import to_stages
from isotach.ir import Allocate, Block, Buffer, Call, For, Kernel, Program, Rebind, Stmt, visit, walk
from isotach.transforms.distribution import lift
from isotach.transforms.loop_outlining import may_outline
from isotach.transforms.merge import merge_block
from isotach.transforms.parallelisation import mentions


def outline_functions(program: Program) -> Program:
    """Kernels that would be merged become a function, if it shares only the caller's arrays with the rest."""
    table, outer = program.buffer_table(), list(visit.outer_statements(program.body))
    if sum(isinstance(stmt, Kernel) and len(stmt.body) > 1 for stmt in outer) < 2:
        return program

    def as_call(allocations: Sequence[Allocate], kernels: Sequence[Kernel]) -> list[Stmt]:
        body = (*allocations, *kernels)
        stages = to_stages((stmt for kernel in kernels for stmt in kernel.body), {})
        if len(stages) == len(kernels):
            return list(body)
        roots = [*(n for a in allocations for n in a.shape), *(b for stage in stages for b in stage.bounds)]
        nodes = dict.fromkeys((*(node for stage in stages for node in stage.nodes), *walk(roots)))
        names = [*(a.buffer for a in allocations), *(a.buffer for stage in stages for a in stage.accesses)]
        names += visit.buffers_of(nodes, ("size",))
        bound = {
            name for stage in stages for name in (*stage.local_names, *(s.axis.name for s in stage.sweeps))
        }
        scalars = tuple(node for node in nodes if node.op == "var" and node.value not in bound)
        buffers = tuple(table[name] for name in dict.fromkeys(names))
        return [Call(Program(kernels[0].name, buffers, scalars, body), loc=kernels[0].loc)]

    def grouped(block: Block) -> list[Stmt]:
        inside: list[Stmt] = []
        for stmt in block:
            if isinstance(stmt, Kernel):
                inside += lift(stmt)
            else:
                inside.append(
                    stmt if isinstance(stmt, For) and may_outline(stmt) else visit.map_blocks(stmt, grouped)
                )
        return merge_block(inside, table, as_call)

    body = tuple(grouped(program.body))
    users = mentions(body)
    # Swapped arrays get their layouts together.
    swapped = {name for stmt in outer if isinstance(stmt, Rebind) for name in stmt.targets}

    def closed(call: Call) -> Block:
        own = Counter(stmt.buffer for stmt in call.function.body if isinstance(stmt, Allocate))

        def is_settled(buffer: Buffer) -> bool:
            if buffer.kind == "temporary":
                return own[buffer.name] == users[buffer.name] == 1
            return buffer.kind == "argument" and buffer.order is not None and buffer.name not in swapped

        return (call,) if all(map(is_settled, call.function.buffers)) else call.function.body

    return replace(program, body=_map_calls(body, closed))


def _map_calls(block: Block, change: Callable[[Call], Block]) -> Block:
    def changed(statements: Block) -> Iterator[Stmt]:
        for stmt in statements:
            if isinstance(stmt, Call):
                yield from change(stmt)
            else:
                yield stmt if isinstance(stmt, Kernel) else visit.map_blocks(stmt, changed)

    return tuple(changed(block))


def map_functions(program: Program, change: Callable[[Program], Program]) -> Program:
    return replace(
        program, body=_map_calls(program.body, lambda call: (replace(call, function=change(call.function)),))
    )


def inline_calls(program: Program) -> Program:
    table, count = program.buffer_table(), 0

    def inlined(call: Call) -> Block:
        nonlocal count
        count += 1
        return adopt(call.function, count, table)

    body = _map_calls(program.body, inlined)
    if not count:
        return program
    used = {name for stmt in visit.statements(body) for name in visit.buffers_named(stmt)}
    return replace(
        program,
        buffers=tuple(b for b in table.values() if b.kind != "temporary" or b.name in used),
        body=body,
    )


def adopt(function: Program, number: int, table: dict[str, Buffer]) -> Block:
    """The body of a program's call of that number. Its temporaries join `table`, under names of their own."""
    own = [buffer for buffer in function.buffers if buffer.kind == "temporary"]
    names = {buffer.name: f"%call{number}.{buffer.name[1:]}" for buffer in own}
    table.update({names[buffer.name]: replace(buffer, name=names[buffer.name]) for buffer in own})
    return visit.rename_buffers(function.body, names)
