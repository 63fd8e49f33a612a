"""Python's integers give the exact value or an OverflowError, however large sizes and bounds are."""

import numpy as np
import pytest

import isotach as it


def squares(bounds, out):
    for i in range(bounds[0], bounds[1]):
        out[i % 3] = i * i


def scaled(bounds, out):
    for i in range(bounds[0], bounds[1]):
        out[i % 3] = 1000 * i - 7


@pytest.mark.parametrize(
    ("function", "fits", "too_large"), [(squares, 2**31 + 5, 2**40), (scaled, 2**45, 2**62)]
)
def test_bounds_from_an_array(function, fits, too_large, backend):
    program = it.program(function, backend=backend, strict=True)
    for start in (2, fits, -fits):
        got, expected = np.zeros(3), np.zeros(3)
        program(np.array([start, start + 3]), got)
        function(np.array([start, start + 3]), expected)
        assert got.tolist() == expected.tolist()
    program(np.array([too_large, 0]), got)
    for start in (too_large, -too_large):
        with pytest.raises(OverflowError):
            program(np.array([start, start + 3]), got)


@pytest.mark.parametrize(
    "function", [lambda n: 4 * n * n, lambda n: 60_000 * n * 2**30, lambda n: (n + 2**31 - 1) ** 2]
)
def test_products_of_numbers_below_31_bits(function):
    program = it.program(function, backend="numpy", strict=True)
    assert program(1000) == function(1000)
    with pytest.raises(OverflowError):
        program(2**31 - 1)


def compared(n, x):
    return n < x, n <= x, n == x, x != n, x < n, x <= n, n > 2.0**53, x == 2**53 + 1


def test_comparisons_with_floats_are_exact(backend):
    program = it.program(compared, backend=backend, strict=True)
    sizes = (0, 3, 2**53 - 1, 2**53, 2**53 + 1, 2**60 + 127, 2**60 - 1, 2**63 - 1)
    for n in (*sizes, *(-n for n in sizes), -(2**63)):
        for x in (float(n), float(n) + 0.5, -float(n), 2.0**53, 1e300, -np.inf, np.nan):
            assert program(n, x) == compared(n, x), (n, x)


def test_products_of_sizes():
    def f(a):
        return len(a) * len(a) + 1

    program = it.program(f, backend="numpy", strict=True)
    for size in (5, 2**31 + 5):
        assert program(np.broadcast_to(0.0, size)) == size * size + 1
    with pytest.raises(OverflowError):
        program(np.broadcast_to(0.0, 2**32))
