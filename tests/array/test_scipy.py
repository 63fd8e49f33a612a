"""SciPy's special functions and running integrals need no callback, and give SciPy's bits."""

import numpy as np
import pytest

import isotach as it
from tests.array.harness import assert_same, inputs

special, integrate = (pytest.importorskip(f"scipy.{name}") for name in ("special", "integrate"))


@pytest.mark.parametrize(
    "function",
    [
        lambda a, f, v, x: a * special.gamma(a + 3.0) + special.erf(a.T).T,
        lambda a, f, v, x: (special.gammainc(2, abs(f)), special.gammainc(x, abs(f)), special.jv(v, a * a)),
        lambda a, f, v, x: (a * special.gamma(x + 1), special.gammaln(4), special.expit(f[0, 0])),
        lambda a, f, v, x: integrate.cumulative_trapezoid(a, v, initial=0),
        lambda a, f, v, x: integrate.cumulative_trapezoid(f, dx=x, axis=0),
        lambda a, f, v, x: integrate.cumulative_trapezoid(f, a, axis=0, initial=0.0),
    ],
)
@pytest.mark.parametrize("order", "CF")
def test_they_give_scipys_bits(function, order, backend):
    given = inputs()
    arguments = *(np.asarray(given[name], order=order) for name in "afv"), given["x"]
    assert_same(it.program(function, backend, strict=True)(*arguments), function(*arguments), exact=True)
