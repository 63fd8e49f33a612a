"""Loop distribution, and the runs of statements that it keeps in variables."""

import pytest

from isotach.analysis.dependence import hazards
from isotach.analysis.stages import to_stages
from isotach.ir import Assign, If, Kernel, Names, While, build, visit
from isotach.transforms.distribution import distribute
from isotach.transforms.scalar_replacement import Run, count_uses, replace_scalars
from tests.ir.shorthand import (
    INNER,
    a,
    above,
    b,
    costly,
    each,
    find,
    i,
    k,
    kernel,
    n,
    out,
    put,
    real,
    stage,
    t,
    table,
    wet,
)


def stages(*body):
    return to_stages(find(Kernel, distribute(kernel(*body)).body)[0].body, {})


def test_a_shift_in_place_reads_all_before_it_writes():
    copy, write = stages(each(put(a[i], a[i - 1]), over=(INNER,)))
    assert (copy.store.value, write.store.value.value) == (a[i - 1], copy.store.buffer)
    assert hazards(copy) == hazards(write) == []


def test_points_that_may_write_one_element_run_in_order():
    (scatter,) = stages(each(put(out[table[i]], a[i])))
    assert (scatter.axes, [sweep.axis.name for sweep in scatter.sweeps]) == ((), ["%i"])


def test_a_branch_on_the_position_becomes_a_smaller_box():
    (only,) = stages(each(If(build.compare("ge", i, 2), (put(out[i], a[i]),))))
    assert (only.store, only.axes[0].start) == (put(out[i], a[i]), build.const(2))


def test_a_cheap_branch_becomes_a_blend_and_a_costly_one_stays():
    cheap, dear = (stages(each(If(wet[i], (put(out[i], x),), eager=True))) for x in (a[i], costly(a[i])))
    assert all(part.store for part in cheap) and cheap[-1].store.value.op == "blend"
    (run,) = dear
    assert find(If, run.body) and [store.buffer for store in run.results] == ["out"]


def test_a_loop_whose_points_depend_on_each_other_is_refused():
    with pytest.raises(ValueError, match="reads 'a' at an offset"):
        stages(each(While(above(a[i], 0), (put(a[i], a[i - 1]),)), over=(INNER,)))


@pytest.mark.parametrize(
    ("following", "joins"),
    [
        (put(out[i], t[k, i]), True),
        (put(out[i], t[k - 1, i]), True),
        (put(out[i], t[k, i - 1]), False),
        (put(a[i + 1], b[i]), False),
        (If(wet[i], (put(out[i], b[i]),)), False),
        (put(out[i], b[build.checked(table[i], n, "b")]), False),
    ],
)
def test_a_run_takes_only_what_keeps_to_its_point_and_is_safe_everywhere(following, joins):
    run = Run()
    assert run.take(stage(put(t[k, i], a[i])))
    assert run.take(stage(following)) == joins


def replaced(*body, elsewhere=(), loops=()):
    uses = {"t": count_uses((*body, *elsewhere))["t"]}
    return [stmt for block in replace_scalars(body, uses, loops, Names()) for stmt in block]


def test_a_temporary_is_stored_only_if_something_outside_the_run_reads_it():
    body = put(t[i], a[i]), put(out[i], t[i] * t[i])
    assert visit.buffers_written(replaced(*body)) == ("out",)
    assert visit.buffers_written(replaced(*body, elsewhere=[put(b[i], t[i])])) == ("t", "out")


def test_a_temporary_that_carries_a_value_to_the_next_level_is_stored():
    for body in ([put(t[i], t[i] + a[k, i])], [put(t[k, i], t[k - 1, i] + a[k, i])]):
        assert visit.buffers_written(replaced(*body, loops=["%k"])) == ("t",)


def test_an_element_that_a_branch_may_skip_starts_with_its_old_value():
    first, _, last = replaced(If(wet[i], (put(out[i], real(1)),), eager=True))
    assert first == Assign(last.value.value, out[i])
