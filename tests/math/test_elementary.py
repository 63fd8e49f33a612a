"""The accuracy of the elementary functions, their special values, and the sameness of their bits."""

import ctypes
import ctypes.util
import shutil
from fractions import Fraction
from functools import cache

import mpmath
import numpy as np
import pytest

import isotach as it
from isotach import elementary, gtscript
from isotach.gtscript import PARALLEL, Field, computation, interval
from isotach.ir import build, walk
from isotach.ir.types import FLOATS

# In units of the last place, as docs/numerics.md states them.
BOUNDS = {
    **dict.fromkeys(("exp", "exp2", "log", "log10", "log1p", "cbrt", "sin", "cos", "sinh", "cosh"), 1),
    **dict.fromkeys(("expm1", "log2", "hypot", "asin", "acos", "tanh", "asinh", "erf"), 1.5),
    **dict.fromkeys(("pow", "tan", "atan", "atan2", "acosh", "atanh", "erfc"), 2),
}
BINARY = ("pow", "atan2", "hypot")
EXPONENTS = (3, 4, 1.5, -0.5, -1.5, 0.1364, -0.81, 0.83, -2, -3, 2.5, 3.99, -3.7, 1e-30, 5, 7.3)
# A function, and its constant operands.
CASES = [*((name,) for name in BOUNDS), *(("pow", float(exponent)) for exponent in EXPONENTS)]
IN_MPMATH = {
    "exp2": lambda x: mpmath.power(2, x),
    "log2": lambda x: mpmath.log(x, 2),
    "cbrt": lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)),
    "pow": mpmath.power,
}
IN_NUMPY = {"pow": "power", **{name: f"arc{name[1:]}" for name in BOUNDS if name.startswith("a")}}

each_type = pytest.mark.parametrize("dtype", FLOATS)
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(map(str, case)))


def in_numpy(name):
    return getattr(np, IN_NUMPY.get(name, name))


def arity(case):
    return 1 + (case[0] in BINARY) - len(case[1:])


def plain(case, dtype):
    """A function of one-dimensional arrays, for a program to call."""
    name, *constants = case
    if name not in ("erf", "erfc"):
        function = in_numpy(name)
        return lambda *arrays: function(*arrays, *constants)

    @it.stencil(externals={"function": getattr(gtscript, name)}, dtypes={"real": np.dtype(dtype).type})
    def stencil(x: Field["real"], out: Field["real"]):  # noqa: F821
        from __externals__ import function

        with computation(PARALLEL), interval(...):
            out = function(x)

    def call(x):
        out = np.empty_like(x)
        stencil(x[None, None], out[None, None])
        return out

    return call


@cache
def compiled(case, dtype):
    return it.program(plain(case, dtype), strict=True)


def evaluate(name, dtype, *operands):
    return compiled((name,), dtype)(*(np.array(values, dtype) for values in operands))


def samples(case, dtype, count):
    """Arguments of every size and both signs, and many from the hard places near 1."""
    random, info = np.random.default_rng(1), np.finfo(dtype)
    least = info.minexp - info.nmant

    def mixture():
        sizes = [
            random.uniform(0, 1.1, count),
            random.uniform(0, 4, count),
            2 ** random.uniform(-info.nmant - 5, info.nmant + 5, count),
            2 ** random.uniform(least, info.maxexp - 0.01, count),
            random.uniform(0, -1.1 * least, count),
            1 + random.normal(size=count) * info.eps ** random.uniform(0.1, 0.9, count),
        ]
        return (np.concatenate(sizes) * random.choice([-1, 1, 1], 6 * count)).astype(dtype)

    x = mixture()
    if case != ("pow",):
        return [x, mixture()][: arity(case)]
    # The results run from underflow to overflow.
    x = abs(x[(abs(x) != 1) & (x != 0)])
    return [x, (random.uniform(least - 2, info.maxexp + 1, len(x)) / np.log2(x)).astype(dtype)]


def edge_cases(case, dtype):
    """Every combination of special and extreme values."""
    info = np.finfo(dtype)
    sizes = [0, 0.1, 0.5, 1, 1.5, 2, 3, 7, 1e10, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal]
    limits = np.array([1, 128, 1024, 2**15, 2**30, 2**info.nmant, 2 ** (info.nmant + 1)], dtype)
    nan_with_payload = np.frombuffer(b"\xff" * info.dtype.itemsize, dtype)
    sizes = np.concatenate([np.array(sizes, dtype), limits, np.nextafter(limits, 0), nan_with_payload])
    return [grid.ravel() for grid in np.meshgrid(*[np.concatenate([sizes, -sizes])] * arity(case))]


def all_operands(case, arrays):
    return [*arrays, *(np.full_like(arrays[0], constant) for constant in case[1:])]


def differing(a, b):
    """Where two arrays differ in any bit, NaN payloads aside."""
    return ((a != b) | (np.signbit(a) != np.signbit(b))) & ~(np.isnan(a) & np.isnan(b))


def errors_in_ulps(got, exact):
    """For `exact` in a wider type. Beyond the largest float, only infinity is right."""
    info = np.finfo(got.dtype)
    with np.errstate(all="ignore"):
        unit = np.ldexp(exact.dtype.type(1), np.maximum(np.frexp(exact)[1] - 1, info.minexp) - info.nmant)
        return np.where(differing(got, exact.astype(got.dtype)), abs(got - exact) / unit, 0)


def check_against_mpmath(case, arrays):
    name, info = case[0], np.finfo(arrays[0].dtype)
    function = IN_MPMATH.get(name) or getattr(mpmath, name)
    results = compiled(case, info.dtype.name)(*arrays)
    columns = (array.tolist() for array in (results, *all_operands(case, arrays)))
    with mpmath.workprec(120):
        for got, *operands in zip(*columns, strict=True):
            exact = function(*operands)
            if mpmath.im(exact):
                assert np.isnan(got), operands
            elif abs(exact) > float(info.max):
                assert np.isinf(got), operands
            else:
                unit = mpmath.ldexp(1, max(mpmath.frexp(mpmath.re(exact))[1] - 1, info.minexp) - info.nmant)
                assert abs(got - exact) < BOUNDS[name] * unit, operands


@each_type
@each_case
def test_accuracy_against_mpmath(case, dtype):
    arrays = samples(case, dtype, 40 if case[1:] else 200)
    if case[0] in ("exp", "exp2", "expm1", "sinh", "cosh", "erf", "erfc"):
        # mpmath is slow far beyond the range of floats.
        arrays = [arrays[0].clip(-2000, 2000)]
    check_against_mpmath(case, arrays)


@each_type
@pytest.mark.parametrize("case", [case for case in CASES if case[0] not in ("erf", "erfc")], ids=str)
def test_accuracy_on_many_points(case, dtype):
    wider = np.float64 if dtype == "float32" else np.longdouble
    if np.finfo(wider).nmant <= np.finfo(dtype).nmant:
        pytest.skip("there is no wider float")
    arrays = samples(case, dtype, 3000 if case[1:] else 20_000)
    with np.errstate(all="ignore"):
        exact = in_numpy(case[0])(*(array.astype(wider) for array in all_operands(case, arrays)))
    assert errors_in_ulps(compiled(case, dtype)(*arrays), exact).max() < BOUNDS[case[0]]


@cache
def near_multiples_of_half_pi(dtype):
    """For each exponent, a float as near to one as continued fractions can find."""
    info = np.finfo(dtype)
    with mpmath.workprec(1300):
        inverse = Fraction(int(mpmath.ldexp(2 / mpmath.pi, 1290)), 2**1290)
    exponents = range(1 - info.nmant, info.maxexp - info.nmant)
    best = (
        ((inverse * Fraction(2) ** n) % 1).limit_denominator(2 ** (info.nmant + 1) - 1) for n in exponents
    )
    return np.ldexp([float(fraction.denominator) for fraction in best], exponents).astype(dtype)


@each_type
@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_argument_reduction_survives_the_worst_cancellation(name, dtype):
    check_against_mpmath((name,), [near_multiples_of_half_pi(dtype)])


@each_type
@each_case
def test_special_values_are_those_of_the_c_library(case, dtype):
    arrays = edge_cases(case, dtype)
    operands = [array.tolist() for array in all_operands(case, arrays)]
    function = ctypes.CDLL(ctypes.util.find_library("m"))[case[0]]
    function.restype, function.argtypes = ctypes.c_double, [ctypes.c_double] * len(operands)
    with np.errstate(all="ignore"):
        expected = np.array(list(map(function, *operands))).astype(dtype)
    got = compiled(case, dtype)(*arrays)
    # Next to 1, a power may round to 1 or not.
    one = (abs(expected) == 1) & (abs(arrays[0]) != np.nextafter(np.ones((), dtype), 0))
    special = ~np.isfinite(expected) | (expected == 0) | one
    assert not differing(got, expected)[special].any()
    # The library has errors of its own.
    assert errors_in_ulps(got, expected)[~special].max(initial=0) <= 4


@each_type
def test_whole_powers_that_fit_are_exact(dtype):
    pairs = [(x, y) for x in range(-40, 41) for y in range(30) if abs(x**y) < 2 ** np.finfo(dtype).nmant]
    assert evaluate("pow", dtype, *zip(*pairs, strict=True)).tolist() == [x**y for x, y in pairs]


@each_type
def test_powers_of_two_and_ten_are_exact(dtype):
    info = np.finfo(dtype)
    exponents = list(range(info.minexp - info.nmant, info.maxexp))
    powers = [2.0**n for n in exponents]
    assert evaluate("exp2", dtype, exponents).tolist() == powers
    assert evaluate("log2", dtype, powers).tolist() == exponents
    decades = list(range(int(np.log10(info.tiny)), int(np.log10(info.max)) + 1))
    assert evaluate("log10", dtype, [float(f"1e{n}") for n in decades]).tolist() == decades


@each_type
def test_whole_roots_are_exact(dtype):
    roots = list(range(-255, 256))
    assert evaluate("cbrt", dtype, [n**3 for n in roots]).tolist() == roots
    triples = [(m * m - n * n, 2 * m * n, m * m + n * n) for m in range(45) for n in range(m)]
    x, y, lengths = zip(*triples, strict=True)
    assert tuple(evaluate("hypot", dtype, x, y)) == lengths


@each_type
def test_bounded_functions_stay_within_one(dtype):
    peaks = np.add.outer(
        np.arange(200) * np.pi / 2, np.linspace(-100, 100, 201) * np.finfo(dtype).eps
    ).ravel()
    for name in ("sin", "cos", "tanh", "erf"):
        assert abs(evaluate(name, dtype, [*peaks, *np.linspace(0, 25, 50_000)])).max() == 1, name


@each_type
def test_symmetries_are_exact(dtype):
    x, y = samples(("hypot",), dtype, 500)
    for name in ("sin", "tan", "asin", "atan", "sinh", "tanh", "asinh", "atanh", "cbrt", "erf"):
        assert not differing(evaluate(name, dtype, -x), -evaluate(name, dtype, x)).any(), name
    for name in ("cos", "cosh"):
        assert not differing(evaluate(name, dtype, -x), evaluate(name, dtype, x)).any(), name
    assert not differing(evaluate("hypot", dtype, x, y), evaluate("hypot", dtype, y, -x)).any()


def mixed_arguments(case, dtype):
    pairs = zip(edge_cases(case, dtype), samples(case, dtype, 500), strict=True)
    return [np.concatenate(pair) for pair in pairs]


@each_type
@each_case
def test_a_result_does_not_depend_on_the_other_lanes(case, dtype):
    arrays, function = mixed_arguments(case, dtype), compiled(case, dtype)
    order = np.random.default_rng(2).permutation(len(arrays[0]))
    assert not differing(function(*arrays)[order], function(*(array[order] for array in arrays))).any()


def check_same_bits(dtype, compiler=None, **options):
    cases = [*((name,) for name in BOUNDS), ("pow", -1.5), ("pow", 0.1364), ("pow", -3.0)]
    functions = [plain(case, dtype) for case in cases]
    arguments = [mixed_arguments(case, dtype) for case in cases]
    expected = [compiled(case, dtype)(*arrays) for case, arrays in zip(cases, arguments, strict=True)]

    @it.program(strict=True, **options)
    def rival(arguments):
        return [function(*arrays) for function, arrays in zip(functions, arguments, strict=True)]

    with pytest.MonkeyPatch.context() as patch:
        if compiler:
            patch.setenv("CC", compiler)
        results = rival(arguments)
    for case, ours, theirs in zip(cases, expected, results, strict=True):
        assert not differing(ours, theirs).any(), case


@each_type
@pytest.mark.filterwarnings("ignore:.*has no OpenMP")
def test_clang_gives_the_same_bits(dtype):
    if not shutil.which("clang"):
        pytest.skip("clang is not installed")
    check_same_bits(dtype, compiler="clang")


@each_type
def test_a_compiler_that_contracts_gives_the_same_bits(dtype):
    check_same_bits(dtype, fma=True)


@each_type
@pytest.mark.parametrize("gpu", ["opencl", "cuda"], indirect=True)
def test_a_gpu_gives_the_same_bits(gpu, dtype):
    check_same_bits(dtype, backend=gpu)


@each_type
@each_case
def test_definitions_keep_their_width_and_leave_nothing_to_contract(case, dtype):
    name, *constants = case
    operands = [
        *(build.var(x, dtype) for x in "xy"[: arity(case)]),
        *(build.const(c, dtype) for c in constants),
    ]
    nodes = walk([elementary.definition(build.op(name, *operands))])
    assert {node.dtype for node in nodes} <= {"bool", dtype, dtype.replace("float", "uint")}
    assert not [node for node in nodes if node.op in ("add", "sub") and any(x.op == "mul" for x in node.args)]
