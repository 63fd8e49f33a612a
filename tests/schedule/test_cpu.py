"""The steps of a CPU schedule."""

import numpy as np

import isotach as it
from isotach.analysis.stages import to_stages
from isotach.ir import Axis, Break, Buffer, For, If, Kernel, Parallel, While, build
from isotach.schedule.choices import Choices
from isotach.schedule.cpu import schedule
from isotach.schedule.fission import RowCutter
from isotach.schedule.loops import LoopMaker
from isotach.schedule.lowering.flattening import joined
from isotach.schedule.lowering.memory import Memory
from isotach.schedule.peeling import peel_rows
from isotach.schedule.rows import Guarded, vectorises
from isotach.schedule.scratch import STRIPS, Dimension, Scratch, shared_memory, strides, written_once
from isotach.transforms import outline
from tests.ir.shorthand import (
    COLUMNS,
    INNER,
    LEVELS,
    ROW,
    Array,
    a,
    b,
    c,
    costly,
    each,
    find,
    i,
    j,
    k,
    n,
    out,
    outlined,
    put,
    stage,
    t,
    u,
    v,
    wet,
)

PLANE, INTERIOR = (ROW, COLUMNS), (INNER, COLUMNS)
FIRST = each(put(t[i, j], costly(a[i, j])), over=PLANE)


def scheduled(*body):
    return schedule(outlined(*body), Choices(pieces=False, row_work=1000))


def test_a_temporary_that_keeps_to_its_point_lives_in_a_register():
    plan = scheduled(FIRST, each(put(out[i, j], t[i, j] * t[i, j]), over=PLANE))
    assert plan.scratch == ()
    assert len(find(Parallel, plan.body)) == 1


def test_a_temporary_that_is_read_in_three_rows_lives_in_a_ring_of_four():
    (scratch,) = scheduled(FIRST, each(put(out[i, j], t[i - 1, j] + t[i + 1, j]), over=INTERIOR)).scratch
    assert scratch.dimensions[0] == Dimension(build.const(4), ring=True)


def test_only_an_update_in_place_needs_a_barrier():
    plans = (scheduled(FIRST, each(put(x[i, j], t[i - 1, j] + t[i + 1, j]), over=INTERIOR)) for x in (out, a))
    assert [plan.phases for plan in plans] == [1, 2]


def test_only_outputs_that_are_never_read_may_pass_the_cache_by():
    assert len(scheduled(each(put(out[i], a[i]))).streamable) == 1
    assert scheduled(each(put(out[i], out[i] + a[i]))).streamable == ()


def test_a_sweep_along_the_contiguous_axis_runs_on_transposed_copies():
    def copies(element):
        plan = scheduled(For(LEVELS, (each(put(element(out, k), element(out, k - 1) + element(a, k))),)))
        return [row for row in find(Parallel, plan.body) if len(row.axes) == 2]

    assert len(copies(lambda array, level: array[i, level])) == 3
    assert copies(lambda array, level: array[level, i]) == []


def test_a_guarded_load_is_not_copied_since_it_may_be_out_of_bounds():
    value = out[i, k - 1] + build.select(build.compare("lt", k + 1, n), a[i, k + 1], out[i, k - 1])
    assert len(scheduled(For(LEVELS, (each(put(out[i, k], value)),))).scratch) == 1


def test_vectors_take_loops_and_early_exits_but_no_narrow_integers():
    copy, small = put(out[i], a[i]), Array("small", "int8")
    assert vectorises(stage(While(wet[i], (copy,))))
    assert vectorises(stage(While(wet[i], (copy, Break()))))
    assert not vectorises(stage(put(small[i], small[i] + small[i])))


def test_the_middle_of_a_row_that_wraps_around_has_plain_indices():
    behind = build.blend(build.compare("lt", i, 1), i + n - 1, i - 1)
    middle, ends = peel_rows((each(put(out[i], a[behind])),))
    assert middle.body == (put(out[i], a[i - 1]),)
    assert isinstance(ends, For)


def test_a_test_that_fails_only_at_the_ends_leaves_the_middle_of_a_row():
    def guarded(test):
        return each(put(out[i], build.select(test, a[i - 1], build.const(0.0, "float64"))))

    middle, ends = peel_rows((guarded(build.compare("ge", i, 1)),))
    assert middle.body == (put(out[i], a[i - 1]),) and ends.body[0].value.op == "const"
    assert peel_rows((far := guarded(build.compare("ge", i, 100)),)) == (far,)


def test_only_a_long_chain_is_cut_into_loops_over_strips():
    cutter, short = RowCutter({}, "int64", None), each(put(out[i], a[i] * b[i]))
    kept, strips = cutter.cut((short, each(put(out[i], costly(a[i])))))
    assert kept == short
    assert strips.axis.name == STRIPS and len(strips.body) > 1


def test_short_rows_are_joined_unless_a_point_reads_what_another_writes():
    memory = dict.fromkeys(("a", "out"), Memory(None, (build.var("stride"), build.ONE)))
    free, tied = (For(LEVELS, (each(put(out[k, i], x[k - 1, i])),)) for x in (a, out))
    one, other = joined((free, tied), memory, {})
    assert "stride" in one.axis.stop.free and other == tied


def scratch(name, *lengths):
    buffer = Buffer(name, "float64", len(lengths), "temporary", tuple(range(len(lengths))), True)
    return Scratch(buffer, tuple(Dimension(build.index(length)) for length in lengths))


def test_a_row_of_scratch_has_room_for_a_whole_vector_at_its_last_element():
    for length in (1, *range(7, 41)):
        (step, _), size = strides(scratch("t", 3, length))
        assert step.value >= length + 7 and size.value == 3 * 8 * step.value


def test_rows_of_components_adjoin_in_scratch():
    (step, _), size = strides(scratch("t", 5, 3))
    assert (step.value, size.value) == (3, 128)


def test_scratch_is_taken_over_only_after_its_last_reader():
    chain = tuple(each(put(target[i], source[i])) for source, target in ((a, t), (t, u), (u, v), (v, out)))
    assert shared_memory(chain, [scratch(name, n) for name in "tuv"], set("tuv")) == {"v": "t"}


def test_a_store_may_overhang_its_row_only_if_no_value_is_lost_there():
    first = each(put(t[i], a[i]))
    assert written_once((first,), {"t"}) == ["t"]
    assert written_once((first, each(put(t[i], b[i]), over=(INNER,))), {"t"}) == []
    assert written_once((each(put(t[i], t[i] + a[i])),), {"t"}) == []
    assert written_once((each(If(wet[i], first.body)),), {"t"}) == []


def in_c_order(function):
    """The schedule of each kernel of a function of one array with three dimensions."""
    program = it.program(function, strict=True).lower(np.ones((9, 9, 9))).optimised
    units = (outline(kernel, program.buffer_table()).program for kernel in find(Kernel, program.body))
    return [schedule(unit, Choices()) for unit in units]


def slabs(plan):
    return sum(scratch.buffer.name.startswith("slab") for scratch in plan.scratch)


def test_a_sweep_along_the_contiguous_axis_is_parted_from_stages_that_would_deny_it_slabs():
    def accumulated(x):
        x[:, 1:] = np.cumsum(x, axis=2)[:, 1:] - x[:, :-1]

    assert any(slabs(plan) for plan in in_c_order(accumulated))


def test_a_plane_does_not_put_the_levels_of_later_stages_outside_their_slabs():
    def joined_up(x):
        return np.concatenate([np.cumsum(x, axis=2)[:1] / 2, x[1:] + x[:-1]]) * x

    (plan,) = in_c_order(joined_up)
    copies = [row for row in find(Parallel, plan.body) if len(row.axes) == 2]
    assert any(row.body[0].value.value.startswith("slab") for row in copies)


def test_a_crowd_of_corners_runs_ahead_of_the_loop_over_rows():
    rows = [Axis("%i", build.const(row), build.const(row + 1)) for row in range(12)]
    corners = (each(put(out[i, j], out[i + 2, j]), over=(row, COLUMNS)) for row in rows)
    last = each(put(b[i, j], out[i, j]), over=PLANE)
    stages = to_stages((*corners, last), {})
    *ahead, loop = LoopMaker(stages, ["%i", "%j"], "%j", (), 100).nest(list(map(Guarded, stages)))
    assert len(ahead) == 12 and loop.axis == ROW and not find(If, loop.body)


def test_what_only_a_later_sweep_reads_is_made_within_that_sweep():
    level, last = Axis("%k", build.ZERO, n), Axis("%k", build.ZERO, n - 1)
    down = For(LEVELS, (each(put(b[k, i], b[k - 1, i] + a[k, i])),))
    up = For(last, (each(put(out[k, i], out[k + 1, i] * t[k, i] + t[k + 1, i] + b[k, i])),), backward=True)
    (scratch,) = scheduled(each(put(t[k, i], costly(c[k, i])), over=(level, ROW)), down, up).scratch
    assert scratch.dimensions[0] == Dimension(build.const(2), ring=True)
