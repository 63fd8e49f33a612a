"""Pure functions from IR to IR, and the order in which they run."""

from __future__ import annotations

from collections.abc import Callable

from isotach.ir import Program
from isotach.passes.outline import Failure, Outlined, outline

PASSES: tuple[Callable[[Program], Program], ...] = ()


def optimise(program: Program, observe: Callable[[str, Program], None] | None = None) -> Program:
    """Run every pass, showing `observe` each one's name and result.

    Host calls, fetches and the names of arguments and results are kept. Each statement of the outcome has
    the location of a statement of `program`, and every buffer has an `order`.
    """
    for step in PASSES:
        program = step(program)
        if observe is not None:
            observe(step.__name__, program)
    return program


__all__ = ["PASSES", "Failure", "Outlined", "optimise", "outline"]
