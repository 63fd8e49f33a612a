"""Where a number's type depends on the data, a program still gives Python's result."""

import numpy as np
import pytest

import isotach as it
from tests.program.harness import air, check


@pytest.mark.parametrize(
    ("function", "arguments", "callbacks"),
    [
        (lambda a, t: t + min(a[0], 0.1), lambda: [np.ones(1, np.float32), 1e7], 0),
        (lambda a: 1 / max(a[0], 1e-60), lambda: [np.zeros(1, np.float32)], 0),
        (lambda a: max(a[0], 100) * 3, lambda: [np.zeros(1, np.int8)], 0),
        (lambda a, b: a * min(b[0], 0.1), lambda: [np.ones(2, np.float32), np.ones(2)], None),
        (lambda a: a * max(a[0], 0.5), lambda: [np.full(2, 0.25, np.float32)], 0),
        (lambda a, dt: a * min(a.max(), dt), lambda: [np.ones(2), 0.1], 0),
    ],
)
def test_min_and_max(function, arguments, callbacks):
    check(function, arguments, callbacks=callbacks)


def test_a_loop_is_unrolled_to_learn_whether_reshape_copies():
    def shuffle(x, levels):
        for n in range(levels):
            x[:] = x.reshape(2**n, 2, 2 ** (levels - n - 1)).transpose(1, 0, 2).reshape(8) * 2

    check(shuffle, lambda: [np.arange(8.0), 3], callbacks=0)


def advance(s, single, n):
    for _ in range(n):
        s.time += min(10.0, 1e4 / np.abs(single).max())
        single *= 12.0


def floors_each(single, b):
    for i in range(len(single)):
        least = single[i] - 1.5
        if least < 0:
            least = 0
        b[i] = least * 0.1 + max(single[i], 1.25, 1.0) / 3


def sums_some(single, zero):
    total = 0.0
    for i in range(len(single)):
        if single[i] > 1.5 + zero:
            total += single[i]
    return total, total + 0.1, isinstance(total, float), f"{total}"


def meets_a_narrow_type_late(b, s):
    step = min(0.1, b[0])
    return np.float32(3.0) * step


def scales(single, x):
    return single * min(x, single[0]) + np.sqrt(max(single[1], x))


@pytest.mark.parametrize("function", [advance, floors_each, sums_some, meets_a_narrow_type_late, scales])
def test_a_number_keeps_the_type_that_python_gives_it(function, backend):
    check(function, backend=backend, callbacks=0)


def test_a_clock_keeps_its_precision_beside_single_winds():
    state = air()
    state.time = 1e9
    it.program(advance, strict=True)(state, np.full(4, 5.0, np.float32), 3)
    assert (type(state.time), state.time) == (float, 1e9 + 30.0)
