"""How a kernel is cut into launches for a GPU."""

from isotach.ir import For, build
from isotach.schedule.gpu.functions import Barrier, Choices
from isotach.schedule.gpu.launches import schedule
from tests.ir.shorthand import (
    COLUMNS,
    INNER,
    LEVELS,
    ROW,
    a,
    each,
    find,
    i,
    j,
    k,
    out,
    outlined,
    put,
    t,
)

NEIGHBOURS = (
    each(put(t[i, j], build.op("exp", a[i, j])), over=(ROW, COLUMNS)),
    each(put(out[i, j], t[i - 1, j] + t[i + 1, j]), over=(INNER, COLUMNS)),
)


def test_a_temporary_that_threads_share_is_recomputed_or_tiled_or_stored():
    program = outlined(*NEIGHBOURS)
    recomputed, tiled, stored = (
        schedule(program, choices)
        for choices in (Choices(recompute=1000), Choices(recompute=0), Choices(recompute=0, tiles=False))
    )
    assert [(len(plan.steps), len(plan.scratch)) for plan in (recomputed, tiled, stored)] == [
        (1, 0),
        (1, 0),
        (2, 1),
    ]
    assert not recomputed.steps[0].shared
    assert tiled.steps[0].shared and find(Barrier, tiled.steps[0].body)


def test_a_thread_sweeps_its_own_column_unless_it_reads_its_neighbours():
    def step(offset):
        sweep = For(LEVELS, (each(put(out[k, i], out[k - 1, i + offset]), over=(INNER,)),))
        (only,) = schedule(outlined(sweep), Choices()).steps
        return only

    # A grid of no axes is one block, whose threads can wait for each other.
    assert (len(step(0).axes), len(step(1).axes)) == (1, 0)
