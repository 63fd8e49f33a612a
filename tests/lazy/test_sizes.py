"""Symbolic sizes have their true values in every call, however small or large."""

import numpy as np
import pytest

import isotach as it
from isotach import lazy

USES = {
    "head": lambda x: x[:100].sum() / x[:100].size,
    "far tail": lambda x: x.sum() + x[900_000:].shape[0],
    "tail": lambda x: x * (2 * (x[2:] + 1).size + 1),
    "equal": lambda x: np.where(x.shape[0] == 4, x, -x),
    "unequal": lambda x: np.where(x[1:].shape[0] != 3, x, -x),
    "odd": lambda x: np.where(x.shape[0] % 2 == 1, x, -x),
    "least": lambda x: x + np.minimum(x.shape[0], 3),
}


@pytest.mark.parametrize("name", USES)
def test_a_length_as_an_operand(name):
    program = lazy.compile({"y": USES[name](lazy.placeholder("x", ("n",)))}, backend="numpy")
    for n in (4, 1, 3, 150, 10**6):
        x = np.arange(float(n))
        np.testing.assert_array_equal(program(x=x)["y"], USES[name](x))


def test_shapes_compare_by_their_formulas():
    x, n = lazy.placeholder("x", ("n", 3)), lazy.size("n")
    assert (x[1:] + x[:-1]).shape == (n - 1, 3) != x.shape == ("n", 3)
    assert x[-1:].shape == (1, 3) and type((x[1:] + x[:-1]).shape[1]) is int
    with pytest.raises(TypeError, match="no value"):
        bool(n % 2 == 1)


@pytest.mark.parametrize(("skipped", "row"), [(0, 9), (0, 128), (1, 2), (3, 25)])
def test_reshaping_into_rows(skipped, row):
    y, x = lazy.placeholder("x", ("n",))[skipped:].reshape(-1, row), np.arange(2.0 * row + skipped)
    np.testing.assert_array_equal(
        lazy.compile({"y": y}, backend="numpy")(x=x)["y"], x[skipped:].reshape(2, row)
    )


def test_a_program_may_call_a_lazy_program():
    double = lazy.compile({"y": 2 * lazy.placeholder("x", (3,))})

    @it.program(strict=True)
    def run(a, steps):
        for _ in range(steps):
            a[...] = double(x=a)["y"]

    run(a := np.ones(3), 3)
    assert a.tolist() == [8, 8, 8]
