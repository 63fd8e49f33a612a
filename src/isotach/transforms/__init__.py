"""Pure functions from IR to IR, and the order in which they run."""

from __future__ import annotations

from collections.abc import Callable

from isotach.ir import Program
from isotach.transforms.align import align_axes
from isotach.transforms.distribution import distribute
from isotach.transforms.inline import inline_temporaries
from isotach.transforms.layouts import choose_layouts
from isotach.transforms.loop_outlining import outline_loops
from isotach.transforms.merge import merge_kernels
from isotach.transforms.naming import name_kernels
from isotach.transforms.outline import Failure, Outlined, outline
from isotach.transforms.partition import partition
from isotach.transforms.reductions import interchange_reductions, unroll_reductions
from isotach.transforms.temporaries import drop_unused_buffers, remove_dead_stores, split_temporaries

PASSES: tuple[Callable[[Program], Program], ...] = (
    unroll_reductions,
    # From here on, the points of each Parallel are independent.
    distribute,
    merge_kernels,
    split_temporaries,
    # Dead readers would count against inlining.
    remove_dead_stores,
    inline_temporaries,
    # After inlining, since a loop with scratch of unbounded size cannot be absorbed.
    outline_loops,
    align_axes,
    interchange_reductions,
    drop_unused_buffers,
    choose_layouts,
    partition,
)


def optimise(program: Program, observe: Callable[[str, Program], None] | None = None) -> Program:
    """Run every pass, showing `observe` each one's name and result.

    Host calls, fetches and the names of arguments and results are kept. Each statement of the outcome has
    the location of a statement of `program`, and every buffer has an `order`.
    """
    original = program
    for step in PASSES:
        program = step(program)
        if observe is not None:
            observe(step.__name__, program)
    return name_kernels(program, original)


__all__ = ["PASSES", "Failure", "Outlined", "optimise", "outline"]
