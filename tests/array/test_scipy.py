"""SciPy's special functions, integrals, filters and solvers need no callback, and give SciPy's bits."""

import numpy as np
import pytest

import isotach as it
from tests.array.harness import assert_same, inputs

special, integrate, linalg, ndimage, signal = (
    pytest.importorskip(f"scipy.{name}") for name in ("special", "integrate", "linalg", "ndimage", "signal")
)
distance = pytest.importorskip("scipy.spatial.distance")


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
        lambda a, f, v, x: (linalg.svd(a), linalg.svd(f.T, False), linalg.svd(a, compute_uv=False)),
        lambda a, f, v, x: (linalg.qr(a.T), linalg.qr(f, mode="economic"), np.linalg.qr(f.T, "complete")),
        lambda a, f, v, x: (linalg.pinv(a), linalg.pinv(f, rtol=0.3), np.linalg.pinv(a, 0.3)),
        lambda a, f, v, x: (
            linalg.toeplitz(v),
            linalg.toeplitz(v * 1j),
            linalg.toeplitz(f[0, :2], [1, 2, 3]),
        ),
        lambda a, f, v, x: (linalg.circulant(f[0]), linalg.block_diag(f, v, x, a[:0])),
        lambda a, f, v, x: (distance.cdist(a[:, :2], f[1:, :2]), distance.cdist(f, f, "sqeuclidean")[0, 0]),
        lambda a, f, v, x: (
            ndimage.map_coordinates(f, [abs(a), a], order=1, cval=x),
            ndimage.map_coordinates(v, a[None], order=0, mode="grid-wrap"),
        ),
        lambda a, f, v, x: (np.nanpercentile(a, [10, 50, 70], axis=0), np.nanquantile(f, 0.3, keepdims=True)),
    ],
)
@pytest.mark.parametrize("order", "CF")
def test_they_give_scipys_bits(function, order, backend):
    given = inputs()
    arguments = *(np.asarray(given[name], order=order) for name in "afv"), given["x"]
    assert_same(it.program(function, backend, strict=True)(*arguments), function(*arguments), exact=True)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("routine", "mode"), [(np.linalg.qr, "r"), (np.linalg.qr, "full"), (linalg.qr, "r"), (linalg.qr, "qr")]
)
def test_the_other_modes_of_qr_keep_their_shapes(routine, mode):
    def factors(a):
        return a + 1, routine(a, mode=mode)

    a = inputs()["a"].T
    assert_same(it.program(factors, "numpy")(a), factors(a), exact=True)


def test_distances_have_the_bits_of_scipy():
    a, b = np.random.default_rng(0).normal(size=(2, 50, 30))
    found = it.program(lambda a, b: distance.cdist(a, b), strict=True)(a, b)
    np.testing.assert_array_equal(found, distance.cdist(a, b))


@pytest.mark.filterwarnings("ignore")
def test_quantiles_beside_a_column_of_nan_have_the_type_of_numpy():
    def deciles(a):
        return np.nanquantile(a, [0.1, 0.9], axis=0)

    a = np.float32([[np.nan, 1.0], [np.nan, 2.0]])
    np.testing.assert_array_equal(it.program(deciles)(a), deciles(a), strict=True)
