"""A function of a number has the same bits in the plan, in a kernel, and as an element of an array."""

import math

import numpy as np
import pytest

import isotach as it
from isotach.ir import Buffer, HostCall, ObjectRef, Program, Return, build
from tests.runtime.support import F64, HERE, Fixed, at

NUMBERS = np.random.default_rng(0).uniform(0.1, 5.0, 200)


def of_numpy(x, y):
    powers = x**0.286, x**-1.5, x**7.3, x**y, 2.5**x, x**x
    return np.exp(x), np.log(x), *powers, np.sin(x), np.tanh(x), np.log10(x), np.hypot(x, y), np.arctan2(x, y)


def of_math(x, y):
    return math.exp(x), math.log(x), x**0.286, math.pow(x, y), math.gamma(x), math.lgamma(x), math.hypot(x, y)


def stored_and_returned(function, x, y, out):
    values = function(x, y)
    for row, value in enumerate(values):
        out[row] = value
    return values


@pytest.mark.parametrize(
    ("function", "kind"), [(of_numpy, np.float64), (of_numpy, np.float32), (of_math, float)]
)
def test_a_scalar_has_one_value(function, kind, compiled_backend):
    program = it.program(stored_and_returned, backend=compiled_backend, strict=True)
    xs, y = NUMBERS.astype(kind), kind(1.7)
    out, returned = np.zeros((len(function(y, y)), 4), kind), []
    for x in map(kind, xs):
        returned.append(program(function, x, y, out))
        assert list(returned[-1]) == list(out[:, 0]) == list(out[:, 3])
        np.testing.assert_allclose(returned[-1], function(x, y), 32 * np.finfo(kind).eps, 1e-15)
    if function is of_numpy:
        assert np.array_equal(np.transpose(returned), it.program(function, backend=compiled_backend)(xs, y))


def test_a_branch_sees_the_value_that_is_stored(compiled_backend):
    @it.program(backend=compiled_backend, strict=True)
    def agrees(x, out):
        out[:] = math.exp(x)
        if math.exp(x) == out[1]:
            out[0] = 0.0
        return out[0] == 0.0

    assert all(agrees(x, np.zeros(3)) for x in NUMBERS.tolist())


def test_whole_powers_are_exact(compiled_backend):
    power = it.program(lambda x, y: x**y, backend=compiled_backend, strict=True)
    for base in map(float, range(2, 40)):
        for exponent in range(int(53 / math.log2(base))):
            assert power(base, exponent) == power(base, float(exponent)) == base**exponent


def test_a_plan_that_python_runs_has_the_same_values():
    x, n = build.var("x", F64), build.var("%n")
    total = build.reduce("add", "%n", build.ZERO, build.size("a", 0), build.op("pow", at("a", n), x))
    values = total, build.op("exp", x), build.op("log", build.const(3.3, F64))
    pack = HostCall("library", 0, "pack", values, (ObjectRef("all"),), loc=HERE)
    program = Program("values", (Buffer("a", F64, 1),), (x,), (pack, Return(ObjectRef("all"))))
    dispatcher = Fixed(program, functions=[lambda *items: items]).dispatcher
    for number in NUMBERS.tolist():
        call = dispatcher.bind((), {"a": NUMBERS[:3], "x": number})
        variant = dispatcher.variant(call)
        assert variant.interpret(call) == variant.run(call)
