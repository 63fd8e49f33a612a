"""SciPy's special functions, integrals, filters and solvers need no callback, and give SciPy's bits."""

import numpy as np
import pytest

import isotach as it
from tests.array.harness import assert_same, inputs

special, integrate, linalg, ndimage, signal = (
    pytest.importorskip(f"scipy.{name}") for name in ("special", "integrate", "linalg", "ndimage", "signal")
)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, f, v, x: a * special.gamma(a + 3.0) + special.erf(a.T).T,
        lambda a, f, v, x: (special.gammainc(2, abs(f)), special.gammainc(x, abs(f)), special.jv(v, a * a)),
        lambda a, f, v, x: (a * special.gamma(x + 1), special.gammaln(4), special.expit(f[0, 0])),
        lambda a, f, v, x: integrate.cumulative_trapezoid(a, v, initial=0),
        lambda a, f, v, x: integrate.cumulative_trapezoid(f, dx=x, axis=0),
        lambda a, f, v, x: integrate.cumulative_trapezoid(f, a, axis=0, initial=0.0),
        lambda a, f, v, x: (
            integrate.trapezoid(a[:2], dx=x, axis=0),
            signal.convolve2d(f, a[:2, :3], "valid"),
        ),
        lambda a, f, v, x: (ndimage.gaussian_filter(f, [x, 2], mode=("wrap", "nearest")), ndimage.laplace(a)),
        lambda a, f, v, x: (
            ndimage.convolve1d(a, v[:3], 0),
            ndimage.median_filter(f, footprint=a[:2, :2] < 9),
        ),
        lambda a, f, v, x: (linalg.lu_factor(f[:, :5]), linalg.inv(a[:, :5]), linalg.det(f[:, :5])),
        lambda a, f, v, x: linalg.lu_solve(linalg.lu_factor(f[:, :5]), a, trans=1),
        lambda a, f, v, x: linalg.cho_solve(linalg.cho_factor(a[:, :5] + 9 * np.eye(5), lower=True), f[:, 0]),
        lambda a, f, v, x: (
            linalg.solve_triangular(f[:, :5], f),
            linalg.eigh(f[:, :5]),
            linalg.expm(a[:, :5]),
        ),
    ],
)
@pytest.mark.parametrize("order", "CF")
def test_they_give_scipys_bits(function, order, backend):
    given = inputs()
    arguments = *(np.asarray(given[name], order=order) for name in "afv"), given["x"]
    assert_same(it.program(function, backend, strict=True)(*arguments), function(*arguments), exact=True)
