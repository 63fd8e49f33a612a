"""The accuracy of `exp`, `log` and `pow`, their special values, and the sameness of their bits."""

import ctypes
import ctypes.util

import mpmath
import numpy as np
import pytest

from isotach.ir import build as b
from isotach.ir.types import FLOATS
from tests.math import harness
from tests.math.harness import Compiled, OnDevice, differing, edge_cases, inputs, operand

EXPONENTS = (
    0,
    1,
    2,
    3,
    4,
    -1,
    0.5,
    1.5,
    -0.5,
    -1.5,
    0.1364,
    -0.81,
    0.83,
    -2,
    -3,
    2.5,
    3.99,
    -3.7,
    1e-30,
    5,
    7.3,
    np.nan,
)
EXACT = {"exp": mpmath.exp, "log": mpmath.log, "pow": mpmath.power}
BOUNDS = {"exp": 1, "log": 1, "pow": 2}


def functions(dtype):
    x, y = operand(0, dtype), operand(1, dtype)
    constant_powers = (b.op("pow", x, b.const(exponent, dtype)) for exponent in EXPONENTS)
    return [b.op("exp", x), b.op("log", x), b.op("pow", x, y), *constant_powers]


ROOTS = [root for dtype in FLOATS for root in functions(dtype)]
each_function = pytest.mark.parametrize("root", ROOTS, ids=lambda root: f"{root.dtype}-{root!r}")


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    return Compiled(ROOTS, tmp_path_factory.mktemp("math"), "gcc", harness.vector_flags("gcc"))


def samples(root, count):
    """Arguments from the whole range, from overflow to underflow, and from the hard places near 1."""
    random, info = np.random.default_rng(1), np.finfo(root.dtype)
    low, high = float(np.log(info.smallest_subnormal)), float(np.log(info.max))
    results = np.concatenate([random.uniform(low - 2, high + 1, count), random.uniform(-2, 2, count // 2)])
    if root.op == "exp":
        return [results.astype(root.dtype)]
    close = 1 + random.normal(size=count // 2) * info.eps ** random.uniform(0.2, 0.9, count // 2)
    x = np.concatenate(
        [np.exp(random.uniform(low, high, count // 2)), random.uniform(0.3, 3, count // 2), close]
    )
    x = random.permutation(x.astype(root.dtype))
    if len(inputs(root)) == 1:
        return [x]
    return [x, (results / np.where(x == 1, 1, np.log(x))).astype(root.dtype)]


def all_operands(root, arrays):
    constants = [np.full(len(arrays[0]), arg.value, root.dtype) for arg in root.args if arg.op == "const"]
    return [*arrays, *constants]


def errors_in_ulps(got, exact):
    """For `exact` in a wider type. Beyond the largest float, only infinity is right."""
    info = np.finfo(got.dtype)
    with np.errstate(all="ignore"):
        unit = np.ldexp(exact.dtype.type(1), np.maximum(np.frexp(exact)[1] - 1, info.minexp) - info.nmant)
        return np.where(differing(got, exact.astype(got.dtype)), abs(got - exact) / unit, 0)


@each_function
def test_accuracy_against_mpmath(compiled, root):
    arrays = samples(root, 2000 if root.args[-1].op != "const" else 200)
    info = np.finfo(root.dtype)
    rows = zip(
        *(array.tolist() for array in (compiled(root, *arrays), *all_operands(root, arrays))), strict=True
    )
    with mpmath.workprec(120):
        for got, *operands in rows:
            exact = EXACT[root.op](*operands)
            if mpmath.isnan(exact) or abs(exact) > float(info.max):
                assert not np.isfinite(got) or operands[0] == 1, operands
            else:
                unit = mpmath.ldexp(1, max(mpmath.frexp(exact)[1] - 1, info.minexp) - info.nmant)
                assert abs(got - exact) < BOUNDS[root.op] * unit, operands


@each_function
def test_accuracy_on_many_points(compiled, root):
    wider = np.float64 if root.dtype == "float32" else np.longdouble
    if np.finfo(wider).nmant <= np.finfo(root.dtype).nmant:
        pytest.skip("there is no wider float")
    arrays = samples(root, 200_000 if root.args[-1].op != "const" else 20_000)
    with np.errstate(all="ignore"):
        exact = getattr(np, root.op)(*(array.astype(wider) for array in all_operands(root, arrays)))
    assert errors_in_ulps(compiled(root, *arrays), exact).max() < BOUNDS[root.op]


@each_function
def test_special_values_are_those_of_the_c_library(compiled, root):
    function = ctypes.CDLL(ctypes.util.find_library("m"))[root.op]
    function.restype, function.argtypes = ctypes.c_double, [ctypes.c_double] * len(root.args)
    arrays = edge_cases(root)
    got = compiled(root, *arrays)
    with np.errstate(all="ignore"):
        expected = np.array(list(map(function, *all_operands(root, arrays)))).astype(root.dtype)
    special = ~np.isfinite(expected) | (expected == 0) | (abs(expected) == 1)
    assert not differing(got, expected)[special].any()
    assert errors_in_ulps(got, expected)[~special].max(initial=0) <= 2


@pytest.mark.parametrize("dtype", FLOATS)
def test_whole_powers_that_fit_are_exact(compiled, dtype):
    pairs = [(x, y) for x in range(-40, 41) for y in range(30) if abs(x**y) < 2 ** np.finfo(dtype).nmant]
    x, y = np.array(pairs, dtype).T
    assert compiled(functions(dtype)[2], x, y).tolist() == [x**y for x, y in pairs]


@pytest.mark.parametrize("other", ["scalar", "contracting", "clang", "opencl"])
def test_every_lane_compiler_and_device_gives_the_same_bits(compiled, other, tmp_path):
    if other == "opencl":
        rival = OnDevice(ROOTS)
    else:
        compiler = "clang" if other == "clang" else "gcc"
        flags = ["-O0"] if other == "scalar" else harness.vector_flags(compiler)
        rival = Compiled(ROOTS, tmp_path, compiler, flags + ["-ffp-contract=fast"] * (other == "contracting"))
    for root in ROOTS:
        arrays = [np.concatenate(pair) for pair in zip(edge_cases(root), samples(root, 4002), strict=True)]
        assert not differing(compiled(root, *arrays), rival(root, *arrays)).any(), root


def test_every_function_vectorises(compiled):
    if not harness.has_avx2():
        pytest.skip("the processor lacks AVX2")
    assert compiled.scalar == []
