"""Marked callbacks and matrix products, whose place the host's procedures and its BLAS take."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

from isotach.frontend.python.core.escapes import Marked
from isotach.frontend.python.interpreter.interrupts import stored_by
from isotach.frontend.python.memory.host import in_generator
from isotach.ir import HostCall
from isotach.ir.types import FLOATS
from isotach.runtime.binding import Traced
from isotach.tools.export.values import Held, NeedsPython, outcome


def callee_and_arguments(traced: Traced, stmt: HostCall, operands: Sequence[Any]) -> tuple[Any, list[Any]]:
    """What a marked callback's statement would call, and with what. The callback itself must not run."""
    if stmt.reason != Marked().reason:
        raise NeedsPython(f"'{stmt.name}' runs in Python, because {stmt.reason}")
    external: Any = traced.functions[stmt.function]
    if external.keywords:
        raise NeedsPython(
            f"'{stmt.name}' is given keywords; the host's procedure takes its arguments by position"
        )
    arguments = list(outcome(lambda *values: external.arguments(values), operands).items.values())
    routine = external.routine
    routine = routine.args[0] if isinstance(routine, partial) and routine.func is in_generator else routine
    callee = arguments.pop(0) if routine is operator.call else routine
    if not callable(callee):
        raise NeedsPython(f"what '{stmt.name}' stands for is known only when the program runs")
    stored = stored_by(callee)
    for binding in traced.bindings:
        items: list[Any] = [*binding.arrays, *binding.scalars, *binding.objects, *binding.guards]
        for source in (item.source for item in items):
            if isinstance(source.key, str) and source.key in stored:
                raise NeedsPython(
                    f"'{stmt.name}' may assign '{source.path}', which the host's procedure cannot"
                )
    return callee, arguments


def factors(
    traced: Traced, stmt: HostCall, operands: Sequence[Any]
) -> tuple[list[tuple[Held, list[int]]], tuple[int, int, int]]:
    """A product's factors and result, each with its dimensions as those of a matrix; and how many of these
    are rows, are summed, and are columns."""
    product: Any = traced.functions[stmt.function]
    parts = outcome(lambda *values: (*product.arguments(values), *product.outputs(values)), operands)
    left, right, *axes, result = parts.items.values()
    if not axes and right.rank > 2:
        raise NeedsPython("it multiplies by a stack of matrices")
    if not left.dtype == right.dtype == result.dtype or result.dtype not in FLOATS:
        raise NeedsPython("a matrix product needs real factors of one type")
    given = [list(side.items.values()) for side in axes[0].items.values()] if axes else [[left.rank - 1], [0]]
    rows = [dim for dim in range(left.rank) if dim not in given[0]]
    columns = [dim for dim in range(right.rank) if dim not in given[1]]
    matrices = [(left, rows + given[0]), (right, given[1] + columns), (result, list(range(result.rank)))]
    return matrices, (len(rows), len(given[0]), len(columns))
