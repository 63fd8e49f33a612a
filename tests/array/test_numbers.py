"""Numbers at the limits of their types, and long sums."""

import itertools
import math

import numpy as np
import pytest

import isotach as it
from tests.array.harness import Snippet

STORES = ["a[0] = v", "a[:] = v", "a[0, ...] = v", "a.fill(v)", "a[:] = [v, v]", "np.array([v], a.dtype)"]


@pytest.mark.parametrize("source", STORES)
@pytest.mark.parametrize("dtype", ["int8", "int64"])
def test_a_number_that_an_integer_cannot_hold_raises(source, dtype):
    snippet = Snippet(source)
    floats = [kind(x) for kind in (float, np.float32, np.float64) for x in (math.nan, -math.inf, 1e19)]
    for v in (*floats, np.uint64(2**63)):
        assert snippet.check(lambda v=v: {"a": np.zeros(2, dtype), "v": v})
    for v in (np.float64(-128.9), np.float32(127.5), np.float64(128), np.int64(-129), np.uint8(200)):
        snippet.check(lambda v=v: {"a": np.zeros(2, dtype), "v": v})


@pytest.mark.parametrize("source", ["a[a == 0] = v", "a[[0, 1]] = v", "a[0] = np.array(v)", "u[0] = v"])
def test_where_numpy_casts_an_integer_wraps(source):
    inputs = {"v": np.int64(300)}
    assert not Snippet(source).check(lambda: inputs | {"a": np.zeros(2, "i1"), "u": np.zeros(2, "u1")})


@pytest.mark.parametrize(
    ("bad", "error"), [(np.nan, ValueError), (np.inf, OverflowError), (3e9, OverflowError)]
)
def test_a_loop_over_elements_stops_at_a_number_that_does_not_fit(bad, error, backend):
    @it.program(backend=backend, strict=True)
    def to_levels(heights, levels):
        for i in range(len(heights)):
            levels[i] = heights[i]

    levels = np.zeros(3, np.int32)
    with pytest.raises(error):
        to_levels(np.array([-2.5, bad, 1.0]), levels)
    assert levels.tolist() == [-2, 0, 0]


@pytest.mark.parametrize(
    "source", ["x**2", "x**-1", "x**2.5", "x**-7", "x**y", "math.pow(x, 3)", "y**x", "(x + 0j)**2"]
)
def test_a_power_of_floats_that_overflows_raises(source):
    snippet, root = Snippet(source), math.sqrt(np.finfo(float).max)
    xs = (1.5, 1e100, 1e300, 1e-40, 1e-310, math.inf, math.nan, root, math.nextafter(root, math.inf))
    xs = xs[:3] if "j" in source else xs
    errors = [snippet.check(lambda x=x: {"x": x, "y": 4.0}) for x in xs]
    assert OverflowError in map(type, errors) and errors[0] is None


def test_a_power_that_overflows_in_a_loop_raises(backend):
    @it.program(backend=backend, strict=True)
    def squares(x, out):
        for i in range(len(out)):
            x = x**2
            out[i] = x

    out = np.zeros(12)
    with pytest.raises(OverflowError):
        squares(2.0, out)
    assert out.tolist() == [2.0**2**n for n in range(1, 10)] + [0] * 3


@pytest.mark.parametrize(
    ("function", "n"),
    [
        *((f, 2**63 - 1) for f in (lambda n, a: n + 1, lambda n, a: -2 - n, lambda n, a: int(a[0]) + 1)),
        *((f, -(2**63)) for f in (lambda n, a: -n, lambda n, a: abs(n), lambda n, a: a[0].item() - 1)),
        (lambda n, a: n // -1, -(2**63)),
    ],
)
def test_a_python_integer_at_the_limit_does_not_wrap(function, n, backend):
    program, near = it.program(function, backend=backend), n - int(math.copysign(1, n))
    assert program(near, np.array([near])) == function(near, np.array([near]))
    try:
        assert program(n, np.array([n])) == function(n, np.array([n]))
    except OverflowError as error:
        assert "64 bits" in str(error)


def counts_up(n, a):
    for _ in range(len(a)):
        n += 1
    return n


def counts_on_a_branch(n, a):
    count = n if a[0] > 0 else 0
    return count + 3


def takes_long_steps(n, a):
    total = 0
    for _ in range(len(a)):
        total += 2**62
    return total


def adds_to_a_loop_variable(n, a):
    last = 0
    for i in range(n - 2, n):
        last = i + len(a)
    return last


def scales_two_indices(n, a):
    return [(60_000 * i) * (60_000 * i) for i in range(99_999, 99_999 + len(a))][-1]


@pytest.mark.parametrize(
    "function", [counts_up, counts_on_a_branch, takes_long_steps, adds_to_a_loop_variable, scales_two_indices]
)
def test_an_integer_that_a_loop_or_branch_carries_does_not_wrap(function, backend):
    n, a = 2**63 - 2, np.ones(3)
    try:
        assert it.program(function, backend=backend)(n, a) == function(n, a)
    except OverflowError as error:
        assert "64 bits" in str(error)


def test_a_counter_is_not_checked():
    def positive(a):
        count = 0
        for x in a:
            if x > 0:
                count += 1
        return count

    assert "require" not in str(it.program(positive).lower(np.ones(3)))


def statistics(a):
    return a.mean(), a.sum(0), a.T.mean(1), np.nanmean(a), np.linalg.norm(a), np.add.reduceat(a, [0], 0)


@pytest.mark.parametrize("shape", [(327_680, 8), (3, 1_000_000), (70_000, 4, 5)])
def test_sums_in_single_precision_do_not_drift(shape, backend):
    a = np.full(shape, 288.1, np.float32)
    results = it.program(statistics, backend=backend, strict=True)(a)
    for result, exact in zip(results, statistics(a.astype(float)), strict=True):
        assert result.dtype == np.float32
        np.testing.assert_allclose(result, exact, rtol=2e-7)


def test_sums_in_single_precision_have_one_order(compiled_backend):
    a = np.random.default_rng(0).lognormal(0, 9, (3000, 40)).astype(np.float32)
    expected = it.program(statistics, backend="numpy")(a)
    for order in "CF":
        results = it.program(statistics, backend=compiled_backend)(np.asarray(a, order=order))
        assert all(map(np.array_equal, results, expected))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_remainders_of_floats_are_exact(dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    edges = [0.0, -0.0, np.inf, -np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal, 1.0, -3.0]

    def remainders(a, b):
        return np.fmod(a, b), a % b, a // b, a % 360.0, np.where(a > 0, np.fmod(a, b), 1.0)

    with np.errstate(all="ignore"):
        b = np.ldexp(rng.normal(size=6000), rng.integers(info.minexp - 20, info.maxexp - 60, 6000)).astype(
            dtype
        )
        # Just beside whole multiples, where a rounded quotient is too high; and past the last exact one.
        multiples = b * np.rint(np.exp2(np.linspace(0, info.nmant + 3, 6000))).astype(dtype)
        a = np.nextafter(multiples, multiples * rng.choice([0, 1, 2], 6000).astype(dtype))
        special = np.array(np.meshgrid(edges, edges), dtype).reshape(2, -1)
        for pair in ((a, b), (-a, b), (b, a), (b, b[::-1].copy()), special):
            for found, expected in zip(it.program(remainders)(*pair), remainders(*pair), strict=True):
                np.testing.assert_array_equal(found, expected)
                np.testing.assert_array_equal(np.signbit(found[found == 0]), np.signbit(expected[found == 0]))


def test_any_and_all_find_one_element_anywhere_in_a_row():
    def decide(a):
        return np.any(a > 0, axis=1), np.all(a == 0, axis=1), (a > 0).any(), (a >= 0).all()

    compiled = it.program(decide)
    for length in (0, 1, 7, 16, 37):
        a = np.eye(length + 1, length)
        for found, expected in zip(compiled(a), decide(a), strict=True):
            np.testing.assert_array_equal(found, expected)


def test_a_mask_that_is_an_argument_packs_nothing():
    @it.program
    def update(a, b, wet):
        a[wet] = 2.0 * b[wet]

    a, b, wet = np.zeros((2, 3)), np.arange(6.0).reshape(2, 3), np.eye(2, 3, 1, dtype=bool)
    assert [
        buffer.name for buffer in update.lower(a, b, wet).program.buffers if buffer.dtype == "int64"
    ] == []
    update(a, b, wet)
    assert a.tolist() == [[0, 2, 0], [0, 0, 10]]


def test_a_short_sum_of_negative_zeros_is_positive(backend):
    sums = it.program(lambda a: (a[:, :1].sum(1), a[:, :3].sum(1)), backend)(-np.zeros((2, 4)))
    assert not np.signbit(sums).any()


def test_vectors_divide_integers_of_every_size():
    rng = np.random.default_rng(0)
    divide = it.program(lambda a, b: (a // b, a % b, a // 7, a % 1000003))
    for top, bottom in itertools.product((3, 20, 48, 49, 50, 51, 53, 63), repeat=2):
        a, b = rng.integers(-(2**top), 2**top - 1, 200), rng.integers(1, 2**bottom - 1, 200)
        a[:60] = a[:60] // b[:60] * b[:60] + np.tile([-1, 0, 1], 20)
        b[-9:] *= rng.choice([-1, 0, 1], 9)
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(divide(a, b), (a // b, a % b, a // 7, a % 1000003))
