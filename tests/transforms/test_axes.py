"""Reductions, the names of axes, and layouts."""

from isotach.ir import Axis, For, Parallel, build, visit
from isotach.transforms.align import align_axes
from isotach.transforms.layouts import choose_layouts
from isotach.transforms.reductions import interchange_reductions, unroll_reductions
from tests.ir.shorthand import COLUMNS, INNER, ROW, a, each, find, i, j, kernel, n, out, put, stores, t

r = build.var("%r")


def summing(term, length, lanes=1):
    return kernel(each(put(out[i], build.reduce("add", "%r", 0, length, term, lanes=lanes))))


def test_unrolling_keeps_the_order_of_a_sum_in_lanes():
    zero = build.identity("add", "float64")
    (store,) = stores(unroll_reductions(summing(a[i, r], 3, lanes=2)))
    assert store.value is (zero + a[i, 0] + a[i, 2]) + (zero + a[i, 1])


def test_only_a_sum_across_rows_becomes_a_sweep():
    along, across = summing(a[i, r], n), interchange_reductions(summing(a[r, i], n))
    assert interchange_reductions(along) == along
    assert find(For, across.body) and all(node.op != "reduce" for node in visit.nodes(across.body))


def test_a_sum_with_the_index_of_a_loop_around_it_stays_a_sum():
    total = build.reduce("add", "%r", 0, n, a[r, i])
    code = kernel(each(put(out[r, i], total), over=(Axis("%r", build.ZERO, n), ROW)))
    assert interchange_reductions(code) == code


def test_a_temporary_is_computed_at_the_points_that_read_it():
    code = kernel(each(put(t[j], a[j]), over=(COLUMNS,)), each(put(out[i], t[i + 1]), over=(INNER,)))
    producer, _ = find(Parallel, align_axes(code).body)
    assert producer == each(put(t[i + 1], a[i + 1]), over=(Axis("%i", build.const(-1), n - 1),))


def test_a_temporary_is_laid_out_like_its_source():
    code = kernel(each(put(t[j, i], a[i, j]), over=(ROW, COLUMNS)))
    assert choose_layouts(code).buffer_table()["t"].order == (1, 0)
