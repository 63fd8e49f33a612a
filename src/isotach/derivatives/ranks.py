"""Adjoints on several ranks. Arrays are each rank's own; a number that all ranks have counts once."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from isotach.derivatives.rules import InNumPy
from isotach.distributed.comm import assembled
from isotach.distributed.halo import exchange
from isotach.distributed.reductions import global_sum
from isotach.ir import Block, BufferRef, Expr, HostCall, ObjectRef, Require, Stmt, build, visit
from isotach.transforms.differentiation import Boundary, Context, Flow, Linearisation
from isotach.transforms.differentiation.activity import leaves
from isotach.transforms.differentiation.emission import zero


def _collectives(block: Block) -> list[Linearisation]:
    calls = (stmt for stmt in visit.outer_statements(block) if isinstance(stmt, Linearisation))
    return [call for call in calls if isinstance(call.rule, InNumPy) and call.rule.rules.sends]


def _with_communicator(
    like: Linearisation, function: Callable[..., Any], context: Context, *args: Any, **fields: Any
) -> HostCall:
    """A call of `function(comm, *args)`, with the communicator of another call."""
    assert isinstance(like.rule, InNumPy)
    arguments, places = (
        like.rule.external.arguments,
        [n for n, arg in enumerate(like.args) if isinstance(arg, ObjectRef)],
    )
    count = len(like.args)

    def call(*values: Any) -> Any:
        objects = dict(zip(places, values, strict=False))
        return function(arguments([objects.get(n, 0) for n in range(count)])[0], *values[len(places) :])

    number = context.function(call)
    context.repeatable.add(number)
    return HostCall(
        "message", number, "ranks", (*(like.args[n] for n in places), *args), loc=like.loc, **fields
    )


def agree(context: Context, body: Block, number: Expr) -> Block:
    """Ranks that exchange messages must run the same steps again, so they keep as many states."""
    calls = _collectives(body)[:1]
    least = lambda comm, own: assembled(comm).allreduce(own, op=min)  # noqa: E731
    return tuple(_with_communicator(call, least, context, number, results=(number,)) for call in calls)


def _add_up(comm: Any, cell: Any) -> None:
    cell[...] = global_sum(comm, cell)


def counted_once(context: Context, begin: Boundary, body: Block, end: Boundary) -> Iterator[Stmt]:
    """Only the first rank seeds an output that all have, and the gradient of a number is summed over all."""
    calls = _collectives(body)
    if not calls:
        yield from (begin, *body, end)
        return
    inputs = [port.element for port in begin.ports]
    sums = [call for call in calls if call.name != exchange.__name__]
    local = Flow(body, context, lambda call: any(call is other for other in sums))

    def is_number(name: str) -> bool:
        return name not in context.table or not context.table[name].rank

    arrays = [context.element(name) for name in Flow(body, context).varied(inputs) if not is_number(name)]
    own = local.varied(arrays)
    shared = local.varied((context.element(name) for call in sums for name in call.writes), is_number)
    rank, size = context.variable("rank"), context.variable("ranks")
    checks: list[Stmt] = []
    operands: list[Expr] = []
    for element, partner, dims in end.ports:
        if not dims and own.isdisjoint(leaves([element])) and partner.dtype in ("float32", "float64"):
            partner = build.select(build.op("eq", rank, build.ZERO), partner, zero(partner.dtype))
        elif not dims and not shared.isdisjoint(leaves([element])):
            message = (
                "an output mixes a sum over all ranks with a rank's own values; sum those over the ranks too"
            )
            checks.append(Require(build.op("eq", size, build.ONE), "ValueError", message, loc=end.loc))
        operands += (element, partner, *dims)
    yield from (begin, *body)
    yield _with_communicator(
        calls[0], lambda comm: (comm.Get_rank(), comm.Get_size()), context, results=(rank, size)
    )
    yield from (*checks, replace(end, args=(*operands, *end.args[len(operands) :])))
    for port in begin.ports:
        if not port.dims:
            cell = port.partner.value
            yield _with_communicator(calls[0], _add_up, context, BufferRef(cell), writes=(cell,))
