"""`np.vectorize`, `np.apply_along_axis` and `np.piecewise` become loops."""

import math

import numpy as np
import pytest

import isotach as it
from tests.derivatives import checks
from tests.program.harness import check

pytestmark = pytest.mark.filterwarnings("ignore::isotach.IsotachWarning")


def rate(t, q=0.5):
    if t > 0.6:
        return math.sqrt(t) * q
    return t * t + q


rates, whole = np.vectorize(rate), np.vectorize(lambda t: 0 if t < 0.5 else t, otypes=[float])


def fields():
    return checks.drawn(2, 3, 4), checks.drawn(4).astype(np.float32)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, v: (rates(a, v.astype(float)), rates(a.T), whole(a), rates(a[0, 0, 0], 2)),
        lambda a, v: np.vectorize(rate)(a, 0.25) + np.vectorize(lambda t: t > 0.5, otypes="f")(v),
        lambda a, v: np.apply_along_axis(lambda column, by: column.max() * by, 1, a, 2.0),
        lambda a, v: np.apply_along_axis(lambda column: np.diff(column)[:, None] * v, 0, a),
        lambda a, v: np.apply_along_axis(np.cumsum, -1, v),
        lambda a, v: np.piecewise(a, [a < 0.4, a > 0.7], [np.sqrt, lambda t: t / t.max(), v[0]]),
        lambda a, v: np.piecewise(v, v > 2, [lambda t, by: t.max() * by], 2),
    ],
)
def test_they_need_no_callback(function, backend):
    check(function, fields, backend, callbacks=0)
    a, v = fields()
    checks.check(function, ["a"], backend, a=a, v=v.astype(float))


def test_a_type_that_follows_the_first_element_is_left_to_numpy():
    def clipped(a):
        return np.vectorize(lambda t: 0 if t < 0.5 else t)(a)

    program = it.program(clipped, backend="numpy")
    for a in (np.array([0.25, 1.5]), np.array([1.5, 0.25])):
        np.testing.assert_array_equal(program(a), clipped(a), strict=True)


def test_a_function_with_effects_is_left_to_numpy():
    def counted(a, calls):
        def bump(column):
            calls[0] += 1
            return column[0]

        def scale(column):
            column *= 2
            return column[0]

        return (
            np.apply_along_axis(bump, 0, a),
            np.vectorize(lambda t: bump([t]))(a),
            np.apply_along_axis(scale, 1, a),
        )

    check(counted, lambda: (checks.drawn(3, 4), np.zeros(1)))
    check(counted, lambda: (checks.drawn(3, 4), [0]))


def test_a_variable_that_the_function_assigns_is_left_to_numpy():
    def running(a):
        total = 0.0

        def add(t):
            nonlocal total
            total += t
            return total

        return np.vectorize(add)(a), total

    check(running, lambda: (checks.drawn(5),))


@pytest.mark.parametrize("a", [np.zeros((0, 2)), np.array([[1.0, 0.0]])])
def test_errors_are_numpys(a):
    check(lambda a: np.vectorize(lambda t: 1 / t)(a), lambda: (a,))
    check(lambda a: np.apply_along_axis(np.sum, 1, a), lambda: (a,))
