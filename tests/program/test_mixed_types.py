"""Where a number's type depends on the data, a program still gives Python's result."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

import isotach as it
from isotach.ir import Assign, If, Require, visit
from tests.program import random_numbers
from tests.program.harness import SCALE, air, check, outcome
from tests.program.random_programs import load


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


def divides_by_a_picked_zero(b):
    return 1 / max(0.0, b.min())


def catches_that(b):
    try:
        step = 1.0 / max(0.0, b.min())
    except ZeroDivisionError:
        step = 60.0
    return step


def adds_comparisons(a):
    c = min(1.0, a.max())
    return (c > 0) + (c > 0.5)


def stores_a_time_step(s, a):
    s.time = min(0.7, a.max())


def sums_nothing(a, zero):
    total, count = 0.0, 0
    for i in range(zero):
        total += a[i]
        count += a[i]
    return total, count


def has_three_types(b):
    return [max(0, min(1.0, b[i] / 4)) * 2 for i in range(6)]


def passes_it_inside_arguments(a, b):
    k, low = min(4, b.argmax()), max(0.0, b.min())
    return a[k:], a[k], np.full(2, fill_value=low), np.array([low, 1.0]), a.clip(min=low), math.exp(low)


@pytest.mark.parametrize(
    "function",
    [
        divides_by_a_picked_zero,
        catches_that,
        adds_comparisons,
        stores_a_time_step,
        sums_nothing,
        has_three_types,
        passes_it_inside_arguments,
    ],
)
def test_a_python_number_is_not_taken_for_numpys(function, backend):
    check(function, backend=backend, callbacks=0)


def test_a_negative_python_float_has_a_complex_root():
    check(lambda a: (min(1.0, a.max()) - 3) ** 0.5 != 0)


def test_the_type_is_found_again_after_a_callback(backend):
    @it.callback
    def look(s, log):
        log.append(s.time)

    def run(s, a, log, n):
        for _ in range(n):
            s.time = min(3.0, a.max())
            look(s, log)
            a *= s.time

    check(run, backend=backend, callbacks=1)


def limited_row_sums(m, a):
    for i in range(m.shape[0]):
        total, largest = 0, -1e30
        for j in range(m.shape[1]):
            total += m[i, j]
            largest = max(largest, m[i, j])
        ratio = max(0, min(1.0, largest / total))
        a[i] = ratio * (1 - ratio) / 2


def test_loops_that_never_ask_for_a_type_do_not_track_it():
    lowered = check(limited_row_sums).lower(np.ones((3, 4)), np.ones(3))
    statements = list(visit.statements(lowered.program.body))
    assert not any(isinstance(stmt, If | Require) for stmt in statements)
    assert {stmt.value.dtype for stmt in statements if isinstance(stmt, Assign)} == {"float64"}


@pytest.mark.filterwarnings("ignore::isotach.IsotachWarning")
@pytest.mark.parametrize("seed", range(60 * SCALE))
def test_random_numbers_of_several_types(seed):
    text = random_numbers.Writer(seed).module()
    main = load(text, f"<random numbers {seed}>")["main"]
    program = it.program(main, backend="cpu" if seed % 30 == 0 else "numpy")
    for call in range(4):
        got, expected = (
            outcome(function, (SimpleNamespace(dt=0.5), *random_numbers.arguments(seed, call)))
            for function in (program, main)
        )
        assert got == expected, text
