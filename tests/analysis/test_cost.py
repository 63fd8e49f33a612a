"""The cost model."""

from isotach.analysis.cost import cost, costly_choices, value_cost
from isotach.ir import build, walk
from tests.ir.shorthand import a, b, costly, i, n, table, wet


def test_index_arithmetic_is_free_but_a_gather_is_not():
    plain, shifted, gathered = (cost(walk([load])) for load in (a[i], a[i * 2 + n], a[table[i]]))
    assert plain == shifted < gathered - plain


def test_what_is_the_same_along_a_row_costs_nothing():
    assert value_cost(a[i] * costly(b[0]), ["%i"]) == value_cost(a[i] * b[0], ["%i"])


def test_a_side_is_worth_skipping_only_for_work_that_nothing_else_needs():
    choice = build.blend(wet[i], costly(a[i]), b[i])
    assert costly_choices(walk([choice])) == {choice: (True, False)}
    assert costly_choices(walk([choice + costly(a[i])])) == {}
