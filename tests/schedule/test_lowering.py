"""What the loop IR of a kernel shares, moves and masks."""

import numpy as np

from isotach.ir import Assign, If, While, build
from isotach.ir.loops import instructions
from isotach.schedule.choices import Choices
from isotach.schedule.lowering.builder import Builder
from isotach.schedule.lowering.cpu import lower
from isotach.schedule.lowering.statements import StatementLowering
from isotach.transforms import outline
from tests.ir.shorthand import (
    COLUMNS,
    INNER,
    ROW,
    a,
    above,
    b,
    c,
    costly,
    each,
    i,
    j,
    kernel,
    out,
    outlined,
    put,
    real,
    t,
    table,
    wet,
)


def ops(block):
    return [node.op for node in instructions(block)]


def vector_loop(*body):
    work = lower(outlined(*map(each, body)), Choices(pieces=False)).work
    (loop,) = (node for node in instructions(work.body) if node.op == "vectors")
    return loop.blocks[0]


def test_a_value_is_made_once_and_outside_the_loops_in_which_it_stays():
    builder = Builder()
    x = builder.parameter("int64", "x")
    with builder.block("for", x, x, x) as counter:
        square = builder.operation("mul", x, x)
        moving = builder.operation("add", square, counter)
    assert builder.scopes[0].body == [square, counter] and counter.blocks == ([moving],)
    assert builder.operation("mul", x, x) is square


def test_a_value_from_a_branch_is_not_used_after_it():
    builder = Builder()
    x = builder.parameter("int64", "x")
    with builder.block("if", builder.parameter("bool", "flag")):
        inside = builder.operation("mul", x, x)
    assert builder.operation("mul", x, x) is not inside


def test_what_nothing_needs_is_dropped_with_the_variables_that_hold_it():
    lowering = StatementLowering({})
    x = lowering.parameter("int64", "x")
    lowering.set(lowering.variable(x, False), lowering.operation("mul", x, x))
    assert ops(lowering.finish("twice", [x], lowering.operation("add", x, x)).body) == ["add", "return"]


def test_a_load_that_is_the_same_along_a_row_leaves_it_unless_it_is_guarded():
    def scalar_loads(value):
        return sum(
            node.op == "load" and not node.varying for node in instructions(vector_loop(put(out[i], value)))
        )

    assert scalar_loads(a[i] * b[0]) == 0
    assert scalar_loads(build.select(wet[i], a[i] * b[0], a[i])) == 1


def test_an_element_that_was_just_stored_is_not_loaded():
    assert ops(vector_loop(put(b[i], a[i] * a[i]), put(out[i], b[i] + a[i]))).count("load") == 1


def test_a_guarded_load_has_a_narrower_mask_than_a_blended_one():
    def masks(choose):
        loop = vector_loop(put(out[i], choose(wet[i], a[i], real(0))))
        return {node.args[2] for node in instructions(loop) if node.op == "load"}

    assert (len(masks(build.blend)), len(masks(build.select))) == (1, 2)


def test_a_costly_side_runs_only_if_a_lane_takes_it():
    loop = vector_loop(put(out[i], build.blend(wet[i], costly(a[i]), b[i])))
    (branch,) = (node for node in loop if node.op == "if")
    assert branch.args[0].detail == "ANY"
    assert ops(branch.blocks[0]).count("div") == ops(loop).count("div") > 0


def test_a_choice_between_two_neighbours_is_one_gather():
    upwind = build.blend(wet[i], a[table[0, i]], a[table[1, i]])
    assert ops(vector_loop(put(out[i], upwind * b[i] + c[i]))).count("gather") == 1


def row(*body):
    """The instructions of one row, which no pass has seen."""
    program = kernel(each(*body))
    unit = outline(program.body[-1], program.buffer_table()).program
    return list(instructions(lower(unit, Choices(pieces=False)).work.body))


def test_a_variable_that_changes_deep_in_a_nest_of_branches_is_blended_once():
    x = build.var("%x", "float64")
    nest = Assign(x.value, costly(x))
    for array in (a, b, c):
        nest = If(above(array[i], 0.5), (nest,), eager=True)
    nodes = row(Assign(x.value, out[i]), nest, put(out[i], x))
    assert sum(node.op == "blend" and node.varying for node in nodes) == 1


def test_loads_at_one_variable_level_share_the_test_of_whether_lanes_agree():
    nodes = row(put(out[i], a[table[i], i] * a[table[i] + 1, i] * b[table[i], i]))
    assert sum(node.detail == "FIRST_OF" for node in nodes) == 1


def test_an_element_that_a_loop_updates_is_stored_once_after_it():
    nodes = row(While(above(out[i], 0.5), (put(out[i], out[i] * a[i]),)))
    (loop,) = (node for node in nodes if node.op == "forever")
    assert "store" not in ops(loop.blocks[0]) and sum(node.op == "store" for node in nodes) == 1


def test_a_row_of_routines_takes_two_vectors_at_a_time():
    (call,) = (node for node in row(put(out[i], build.op("exp", a[i]))) if node.op == "call")
    assert len(call.args) == 2 and call.args[0] is not call.args[1]


def widths_of_calls(*body):
    return [len(node.args) for node in row(*body) if node.op == "call"]


def test_calls_of_a_routine_run_together_unless_one_needs_another():
    first, second = (build.op("exp", build.op("log", x[i])) for x in (a, b))
    assert widths_of_calls(put(out[i], first + second)) == [4, 4]
    assert widths_of_calls(put(out[i], build.op("exp", build.op("exp", a[i])))) == [2, 2]


def test_a_call_does_not_take_its_load_past_a_store():
    later = put(out[i], build.op("exp", b[i]))
    assert widths_of_calls(put(c[i], build.op("exp", a[i])), later) == [2, 2]


def test_whether_an_output_is_streamed_depends_on_where_its_own_row_lies():
    stores = [node for node in vector_loop(put(out[i], a[i]), put(c[i], b[i])) if node.op == "store"]
    tests = [store.args[-1].args[-1] for store in stores]
    assert [test.detail for test in tests] == ["SUITS_STREAMING"] * 2 and tests[0] is not tests[1]


def test_choices_by_one_condition_do_their_common_work_once_and_only_if_it_is_wanted():
    rate = costly(a[i])
    first, second = build.blend(wet[i], rate + b[i], b[i]), build.blend(wet[i], rate * b[i], a[i])
    loop = vector_loop(put(out[i], first), put(c[i], second))
    (branch,) = (node for node in loop if node.op == "if")
    assert ops(branch.blocks[0]).count("div") == ops(loop).count("div") == 8


def test_choices_that_both_sides_lead_to_do_not_double_the_code():
    def size(swaps):
        u, v = costly(a[i]) + b[i], costly(a[i]) * b[i]
        for n in range(swaps):
            u, v = (build.blend(above(b[i], n / 16), x, y) for x, y in ((v, u), (u, v)))
        return len(row(put(out[i], u), put(c[i], v)))

    assert size(8) < 4 * size(4)


def test_a_heavy_row_prefetches_for_a_light_one_and_not_all_at_once():
    heavy = a[j, i]
    for _ in range(8):
        heavy = costly(heavy)
    inner, whole = (COLUMNS, INNER), (COLUMNS, ROW)
    rows = each(put(t[j, i], costly(b[j, i] + c[j, i])), over=whole)
    program = outlined(rows, each(put(out[j, i], heavy + t[j, i - 1] + t[j, i + 1] * out[j, i]), over=inner))
    work = lower(program, Choices(pieces=False, recompute=0)).work
    *light, last = (node.blocks[0] for node in instructions(work.body) if node.op == "vectors")
    places = [number for number, node in enumerate(last) if node.detail == "PREFETCH"]
    assert light and not any(node.detail == "PREFETCH" for body in light for node in instructions(body))
    assert len(places) == 4 and min(np.diff(places)) > 20


def test_points_that_each_sum_a_run_of_light_terms_take_turns():
    def loops(term):
        r = build.var("%r")
        total = build.reduce("add", r.value, 0, table[i + 1] - table[i], term(a[table[i] + r]))
        return ops(lower(outlined(each(put(out[i], total))), Choices()).work.body)

    assert "vectors" not in loops(lambda x: x) and "vectors" in loops(costly)


def test_a_limiter_is_tested_for_nan_once():
    low, here, high = a[i - 1], a[i], a[i + 1]
    room = build.op("max", build.op("max", here, low), high) - here
    limited = build.op("min", build.op("abs", high - low), room)
    assert ops(vector_loop(put(out[i], limited))).count("nan_with") == 1


def test_only_a_row_that_reads_none_of_its_results_may_repeat_points():
    def repeats(*body):
        work = lower(outlined(each(*body)), Choices(pieces=False)).work
        return [node.args[3].detail for node in instructions(work.body) if node.op == "vectors"]

    assert repeats(put(out[i], a[i] + a[i + 1])) == [True]
    assert repeats(put(out[i], out[i] + a[i])) == [False]
