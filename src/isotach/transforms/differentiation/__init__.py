"""Automatic differentiation of what lies between two `Boundary`s. docs/architecture.md has the method."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import takewhile

from isotach.errors import CompileError
from isotach.ir import Accumulate, Block, Kernel, Program, Stmt, visit
from isotach.transforms.accumulation import expand_accumulations
from isotach.transforms.differentiation.activity import Flow
from isotach.transforms.differentiation.checkpoints import DEFAULT_MEMORY, Budget
from isotach.transforms.differentiation.dataflow import writes
from isotach.transforms.differentiation.forward import forward
from isotach.transforms.differentiation.markers import (
    Boundary,
    Context,
    Dependence,
    Linearisation,
    Port,
    Rule,
)
from isotach.transforms.differentiation.normal_form import NormalForm, simplified, written_out
from isotach.transforms.differentiation.ordering import edges_together
from isotach.transforms.differentiation.reverse import Reverse
from isotach.transforms.differentiation.squares import smoothed


def tangent_linear(program: Program, number: int, context: Context) -> Program:
    def change(begin: Boundary, body: Block, end: Boundary) -> Block:
        if any(isinstance(stmt, Accumulate) and stmt.op != "add" for stmt in visit.statements(body)):
            body = expand_accumulations(replace(program, body=body)).body
        return forward(begin, body, end, _active(begin, body, end, context), context)

    if context.is_inner:
        program = between(simplified(program, context), number, context, partial(smoothed, context))
    return between(written_out(program), number, context, change)


def adjoint(program: Program, number: int, context: Context, budget: Budget) -> Program:
    form = NormalForm(program.body, context)

    def change(begin: Boundary, body: Block, end: Boundary) -> Block:
        earlier = takewhile(lambda stmt: stmt is not begin, visit.outer_statements(program.body))
        given = {
            *writes(stmt for stmt in earlier if not visit.blocks(stmt)),
            *(s.value for s in program.scalars),
        }
        given.update(buffer.name for buffer in program.buffers if buffer.kind == "argument")
        body = form.apart(body, (port.element for port in end.ports), given)
        varying = set(_active(begin, body, end, context))
        body = tuple(form.with_numbers_ahead(body, varying))
        active = frozenset(varying)
        whole = (begin, *form.in_lockstep(body, active), end)
        both_ways = Reverse(whole, active, form.sweeps, context, budget).statements()
        return form.together(edges_together(both_ways), program.name)

    program = simplified(program, context)
    if context.is_inner:
        program = between(program, number, context, partial(smoothed, context))
    return between(program, number, context, change)


def _active(begin: Boundary, body: Block, end: Boundary, context: Context) -> frozenset[str]:
    return Flow(body, context).active(*([port.element for port in side.ports] for side in (begin, end)))


def between(
    program: Program,
    number: int,
    context: Context,
    change: Callable[[Boundary, Block, Boundary], Iterable[Stmt]],
) -> Program:
    """Replace the boundaries of that number, and all between them."""

    def replaced(block: Block) -> Iterator[Stmt]:
        found = [(n, s) for n, s in enumerate(block) if isinstance(s, Boundary) and s.function == number]
        if len(found) == 1:
            raise CompileError(
                "a derivative cannot be left by an exception that the program catches", found[0][1].loc
            )
        if not found:
            yield from (s if isinstance(s, Kernel) else visit.map_blocks(s, replaced) for s in block)
            return
        (start, begin), (stop, end) = found[:2]
        yield from (*block[:start], *change(begin, block[start + 1 : stop], end))
        yield from replaced(block[stop + 1 :])

    body = tuple(replaced(program.body))
    return replace(program, buffers=tuple(context.table.values()), body=body)


__all__ = [
    "DEFAULT_MEMORY",
    "Boundary",
    "Budget",
    "Context",
    "Dependence",
    "Flow",
    "Linearisation",
    "Port",
    "Rule",
    "adjoint",
    "between",
    "tangent_linear",
]
