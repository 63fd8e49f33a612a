"""Kernels as stages."""

from isotach.analysis.stages import Access, find_overlaps, shared_sweeps, to_block, to_stages
from isotach.ir import Assign, Buffer, For, If, build
from tests.ir.shorthand import LEVELS, a, access, b, each, i, k, out, put, stage, wet

x = build.var("x", "float64")


def test_stages_remember_which_sweep_they_share():
    row = each(put(out[k, i], a[k, i]))
    block = For(LEVELS, (row, row)), For(LEVELS, (row,)), each(put(b[i], x))
    first, *others = stages = to_stages(block, {})
    assert [shared_sweeps(first, other) for other in others] == [1, 0, 0]
    assert to_block(stages) == block


def test_results_are_stores_that_every_point_makes_after_all_its_loads():
    stores = put(out[i], x), put(b[i], x)
    assert stage(Assign("x", a[i]), *stores).results == stores
    assert stage(stores[0], Assign("x", a[i]), stores[1]).results == ()
    assert stage(stores[0], put(b[i], a[i])).results == ()
    assert stage(stores[0], If(wet[i], stores[1:])).results == ()


def test_a_buffer_with_two_results_has_no_single_one():
    both = stage(put(out[0, i], x), put(out[1, i], x), put(b[i], x))
    assert (both.result("out"), both.result("b")) == (None, put(b[i], x))


def test_a_store_marks_the_buffers_that_may_share_its_memory():
    table = {name: Buffer(name, "float64", 1, overlap=int(name != "b")) for name in ("a", "b", "out")}
    block = (each(put(out[i], a[i] + b[i])),)
    (only,) = to_stages(block, find_overlaps(block, table))
    assert only.writes == (access(out[i]), Access("a", None))
