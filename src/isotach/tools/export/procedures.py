"""Marked callbacks, whose place the host's own procedures take."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any

from isotach.frontend.python.core.escapes import Marked
from isotach.frontend.python.interpreter.interrupts import stored_by
from isotach.ir import HostCall
from isotach.runtime.binding import Traced
from isotach.tools.export.values import NeedsPython, outcome


def callee_and_arguments(traced: Traced, stmt: HostCall, operands: Sequence[Any]) -> tuple[Any, list[Any]]:
    """What a marked callback's statement would call, and with what. The callback itself must not run."""
    if stmt.reason != Marked().reason:
        raise NeedsPython(f"'{stmt.name}' runs in Python, because {stmt.reason}")
    parts = _captured(_captured(traced.functions[stmt.function])["run"])
    function, members = parts["function"], parts["members"]
    if getattr(function, "__qualname__", "").startswith("with_keywords."):
        raise NeedsPython(
            f"'{stmt.name}' is given keywords; the host's procedure takes its arguments by position"
        )
    arguments = list(outcome(lambda *values: [member(values) for member in members], operands).items.values())
    callee = arguments.pop(0) if function is operator.call else function
    if not callable(callee):
        raise NeedsPython(f"what '{stmt.name}' stands for is known only when the program runs")
    stored = stored_by(callee)
    for binding in traced.bindings:
        for source, *_ in (*binding.arrays, *binding.scalars, *binding.objects, *binding.guards):
            if isinstance(source.key, str) and source.key in stored:
                raise NeedsPython(
                    f"'{stmt.name}' may assign '{source.path}', which the host's procedure cannot"
                )
    return callee, arguments


def _captured(function: Callable[..., Any]) -> dict[str, Any]:
    return dict(inspect.getclosurevars(function).nonlocals)
