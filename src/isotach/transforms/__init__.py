"""Pure functions from IR to IR, and the order in which they run."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from isotach.ir import Call, Program, visit
from isotach.transforms.accumulation import expand_accumulations
from isotach.transforms.align import align_axes
from isotach.transforms.coalescing import coalesce_copies
from isotach.transforms.components import unroll_components
from isotach.transforms.distribution import distribute
from isotach.transforms.freshness import mark_fresh_results
from isotach.transforms.functions import inline_calls, map_functions
from isotach.transforms.inline import inline_temporaries
from isotach.transforms.layouts import choose_layouts
from isotach.transforms.loop_outlining import outline_loops
from isotach.transforms.merge import merge_kernels
from isotach.transforms.naming import name_kernels
from isotach.transforms.outline import Failure, Outlined, outline
from isotach.transforms.partition import partition
from isotach.transforms.planes import split_stacks
from isotach.transforms.predication import predicate_temporaries
from isotach.transforms.reductions import interchange_reductions, unroll_reductions
from isotach.transforms.sinking import sink_fills
from isotach.transforms.temporaries import drop_unused_buffers, remove_dead_stores, split_temporaries
from isotach.transforms.unrolling import unroll_loops

PASSES: tuple[Callable[[Program], Program], ...] = (
    expand_accumulations,
    coalesce_copies,
    mark_fresh_results,
    unroll_loops,
    unroll_reductions,
    split_stacks,
    # From here on, the points of each Parallel are independent.
    distribute,
    sink_fills,
    merge_kernels,
    split_temporaries,
    # Dead readers would count against inlining.
    remove_dead_stores,
    inline_temporaries,
    # After inlining, since a loop with scratch of unbounded size cannot be outlined.
    outline_loops,
    align_axes,
    predicate_temporaries,
    interchange_reductions,
    unroll_components,
    drop_unused_buffers,
    choose_layouts,
    partition,
)


def optimise(
    program: Program, observe: Callable[[str, Program], None] | None = None, keeps_calls: bool = False
) -> Program:
    """Run every pass, showing `observe` each one's name and result. Functions are inlined last, unless kept.

    Host calls, fetches and the names of arguments and results are kept. Each statement of the outcome has
    the location of a statement of `program`, and every buffer has an `order`.
    """
    calls = [stmt for stmt in visit.outer_statements(program.body) if isinstance(stmt, Call)]
    sources = [*program.body, *(stmt for call in calls for stmt in call.function.body)]
    # A caller sees its functions as they came, so that it gets the same kernels whether or not they are kept.
    progress: dict[int, tuple[Program, Program, int]] = {}

    def advanced(function: Program, count: int) -> Program:
        _, current, done = progress.get(id(function), (function, function, 0))
        for step in PASSES[done:count]:
            current = step(current)
        progress[id(function)] = function, current, count
        return current

    def inlined(count: int) -> Program:
        return inline_calls(map_functions(program, partial(advanced, count=count)) if calls else program)

    for count, step in enumerate(PASSES, 1):
        program = step(program)
        if observe is not None:
            observe(step.__name__, inlined(count))
    return name_kernels(program if keeps_calls else inlined(len(PASSES)), tuple(sources))


__all__ = ["PASSES", "Failure", "Outlined", "optimise", "outline"]
