"""The rules of the routines that are left to NumPy and SciPy."""

import numpy as np
import pytest

import isotach as it
from tests.derivatives.checks import check, drawn, function_of

PRODUCTS = [
    ("a @ b", (30, 31), (31, 32)),
    ("a.T @ b[::-1] @ b.T", (31, 30), (31, 32)),
    ("a @ a + b", (30, 30), (30,)),
    ("a @ b", (2, 1, 30, 31), (3, 31, 32)),
    ("a @ b", (30, 31), (31,)),
    ("b @ a", (31, 30), (31,)),
    ("np.tensordot(a, b, ([0, 2], [2, 0]))", (3, 4, 5), (5, 2, 3)),
    ("np.einsum('ijk,kl->lji', a, b)", (3, 4, 5), (5, 2)),
    ("np.linalg.solve(a + 4 * np.eye(4), b)", (4, 4), (4, 3)),
    ("np.linalg.solve(a + 4 * np.eye(4), b)", (2, 4, 4), (4,)),
    ("np.linalg.inv(a + 4 * np.eye(4)) + b", (4, 4), (4,)),
    ("np.linalg.det(a + np.eye(4)) * b", (2, 4, 4), (2,)),
    ("tuple(np.linalg.slogdet(a + np.eye(4) * b))", (4, 4), (4,)),
    ("np.linalg.cholesky(a + 4 * np.eye(4)) * b", (4, 4), (4,)),
    ("np.linalg.cholesky(a + 4 * np.eye(4), upper=True) * b", (4, 4), (4,)),
    ("scipy.linalg.solve_banded((1, 2), a + np.array([[0], [0], [4], [0]]), b)", (4, 6), (6, 2)),
    *(
        (f"np.{name}(a, b, {mode!r})", *shapes)
        for name in ("convolve", "correlate")
        for mode in ("full", "same", "valid")
        for shapes in (((7,), (4,)), ((4,), (7,)))
    ),
    ("np.fft.ifft(np.fft.fft(a, 7, 0) * b, 5, norm='ortho')", (6, 8), (8,)),
    ("np.fft.ifftn(np.fft.fft2(a) * b, norm='forward')", (3, 6, 8), (8,)),
    ("scipy.fft.ifft2(scipy.fft.fft(a, 7, 0) * b, norm='ortho')", (6, 8), (8,)),
    ("scipy.linalg.solve(a + 4 * np.eye(4), b)", (4, 4), (4,)),
    ("scipy.special.erf(a) * scipy.special.erfc(b) + scipy.special.gamma(a)", (3, 4), (4,)),
    ("np.repeat(a, np.arange(4), axis=1) * b", (3, 4), (6,)),
    ("np.linalg.matrix_power(a + np.eye(3), -2) + np.linalg.matrix_power(a, 3) * b", (2, 3, 3), (3,)),
    ("np.linalg.pinv(a) @ b + np.linalg.pinv(a.T).T @ b", (5, 3), (5,)),
    ("np.linalg.pinv(a, 0.2) @ b + np.linalg.pinv(a.mT, rtol=0.2).mT @ b", (2, 5, 4), (5,)),
    ("scipy.linalg.pinv(a @ b), scipy.linalg.pinv(a @ a.T, atol=1e-9)", (5, 2), (2, 4)),
    ("scipy.linalg.sqrtm(a * b + 2 * np.eye(4))", (4, 4), (4,)),
    ("scipy.linalg.sqrtm(a - a.T + np.diag(b))", (4, 4), (4,)),
    ("scipy.linalg.toeplitz(a), scipy.linalg.toeplitz(a, b), scipy.linalg.circulant(b)", (4,), (3,)),
    ("scipy.linalg.block_diag(a, b, 2.0, a.T)", (2, 3), (4,)),
    ("np.linalg.eigvalsh(a) * b + np.linalg.eigvalsh(a, 'U')", (2, 4, 4), (4,)),
    ("scipy.linalg.expm(a) @ scipy.linalg.inv(a + np.eye(3)) * scipy.linalg.det(a * b)", (3, 3), (3,)),
    (
        "[scipy.linalg.cholesky(a + 4 * np.eye(4), lower) * b for lower in (True, False)]",
        (4, 4),
        (4,),
    ),
    ("scipy.linalg.solve(a + 4 * np.eye(4), b, assume_a='sym', lower=True)", (4, 4), (4, 2)),
    ("scipy.special.jv(1.5, a) * scipy.special.expi(b) + scipy.special.kv(2, a)", (3, 4), (4,)),
    *(
        (f"scipy.fft.{name}(a, {kind}, norm={norm!r}) * b", (4, 5), (5,))
        for name, norm in (
            ("dct", None),
            ("idst", "forward"),
            ("dstn", None),
            ("idctn", None),
            ("dctn", "ortho"),
        )
        for kind in (1, 2, 3, 4)
    ),
]


@pytest.mark.parametrize("kind", [float, complex])
@pytest.mark.parametrize(("formula", "first", "second"), PRODUCTS)
def test_library_routines(formula, first, second, kind):
    check(function_of(formula), a=drawn(*first, kind=kind), b=drawn(*second, seed=1, kind=kind))


@pytest.mark.parametrize(
    "formula",
    [
        "np.fft.irfft(np.fft.rfft(a) * (b[:5] + 1j))",
        "np.fft.irfft(np.fft.rfft(a, 11, 0), 5, 0) * b",
        "np.fft.irfft2(np.fft.rfft2(a) * (b[:5] - 1j), (7, 9))",
        "scipy.fft.irfft2(scipy.fft.rfft2(a) * (b[:5] - 1j), (7, 9))",
        "scipy.special.expit(a) * scipy.special.gammaln(b) + scipy.special.erf(b[0])",
        "np.sort(a, axis=0) * np.sort(b) + np.sort(a, axis=None)[:8]",
        "np.interp(a, np.cumsum(b) / 6 + 0.2, b ** 2, left=0.5)",
        "scipy.linalg.lapack.dgtsv(a[0, 1:], 4 + a[1], a[2, 1:], b)[3]",
        "np.interp(a * 3, b * 2 - 1, b ** 2, period=0.9)",
        "np.cov(a, b), np.cov(a, rowvar=False, ddof=0), np.cov(b, bias=True)",
        "np.corrcoef(a[0], b), np.corrcoef(a.T, b, rowvar=False)",
        "np.median(a), np.median(a[:5], axis=0)",
        "np.nanmedian(np.where(a > 0.8, np.nan, a), 1, keepdims=True)",
        "np.percentile(a, 90), np.quantile(a.reshape(2, 3, 8), [0.1, 1.0], axis=(2, 0)) * b[:3]",
        "np.nanpercentile(np.where(a > 0.8, np.nan, a), [10, 75], axis=1), np.nanquantile(b, 0.3)",
        "np.polyfit(np.arange(6), a, 2) * b",
        "np.linalg.lstsq(a.T, b), np.linalg.lstsq(a.T[:, :3], a.T[:, 3:] * b[:3], rcond=None)",
        "np.linalg.lstsq(a, b[:6]), np.linalg.lstsq(a[:, :6] + np.eye(6), a[:, 6:], 1e-9)",
        "np.linalg.lstsq(np.eye(8, 3) + 1, b)[:2], np.linalg.lstsq(a.T + np.eye(8, 6), np.arange(8))[:2]",
        "[tuple(np.linalg.qr(x)) for x in (a * b, a.T, a[:, :6], a.reshape(2, 8, 3))]",
        "scipy.linalg.qr(a.T * b[:6], mode='economic'), scipy.linalg.qr(a)",
        "np.linalg.qr(a.T, 'complete').Q[:, :6] * b[:6], scipy.linalg.qr(a.T)[1]",
        "[part ** 2 for part in scipy.linalg.svd(a * b + np.eye(6, 8) * np.arange(8), full_matrices=False)]",
        "scipy.linalg.svd(a * b, compute_uv=False)",
        "scipy.spatial.distance.cdist(a * b, a, 'sqeuclidean')",
        "scipy.spatial.distance.cdist(a * b, a[:3] * b)",
        "scipy.special.log_ndtr(80 * a - 50) + scipy.special.xlogy(np.arange(8), b)",
        *(
            f"scipy.ndimage.map_coordinates({operands}, order={order}, mode={mode!r}, cval=0.5)"
            for operands, order in (
                ("a, [a + np.arange(-7, 9, 2), a * b + np.arange(-9, 15, 4)[:, None]]", 1),
                (
                    "a.reshape(8, 1, 6), [b + np.arange(8), b * (b > 0.5), a[0] + np.arange(-1, 7)]",
                    1,
                ),
                ("b[:3], [a + np.arange(-24, 24).reshape(6, 8)]", 1),
                ("a, [a * 20 - 8, a[::-1] * b * 30 - 5]", 0),
            )
            for mode in ("reflect", "mirror", "nearest", "wrap", "constant", "grid-wrap", "grid-constant")
        ),
        "np.linalg.eigh(a[:, :6], UPLO='U')[1] ** 2, scipy.linalg.eigh(a[:, 2:])[0] * b[:6]",
        "[part ** 2 for part in np.linalg.svd(a * b + np.eye(6, 8) * np.arange(8), False)]",
        "np.linalg.svd(a.T)[0][:, :6] ** 2, np.linalg.svd(a * b, compute_uv=False)",
        "scipy.linalg.solve(a[:, :6] + 4 * np.eye(6), b[:6], assume_a='pos')",
        "scipy.linalg.solve_triangular(a[:, :6], a[:, 6:], 'T', lower=True) * b[:2]",
        "scipy.linalg.solve_triangular(a[:, :6], b[:6], unit_diagonal=True)",
        "scipy.linalg.cho_solve(scipy.linalg.cho_factor(a @ a.T), b[:6])",
        "scipy.linalg.cho_solve(scipy.linalg.cho_factor(a[:, :6] + 4 * np.eye(6), lower=True), a) * b",
        "scipy.linalg.lu_solve(scipy.linalg.lu_factor(a[:, :6]), b[:6])",
        "scipy.linalg.lu_solve(scipy.linalg.lu_factor(a[:, 1:7]), a, trans=1) * b",
        *(
            f"scipy.special.{name}(a) * b"
            for name in [
                "erfinv",
                "erfcinv",
                "ndtr",
                "ndtri",
                "logit",
                "psi",
                "exp1",
                "j0",
                "j1",
                "i0",
                "i1",
                "k0",
                "k1",
            ]
        ),
        "scipy.special.gammainc(2.5, a) + scipy.special.gammaincc(np.ones((2, 1, 1)), b)",
        "scipy.special.iv(2, b[0]) * a",
        "scipy.special.expn(np.arange(8), a) * b",
        *(
            f"scipy.ndimage.{call}, mode={mode!r}, cval=0.5)"
            for call in (
                "gaussian_filter(a * b, [0.7, 2.5], (1, 0)",
                "correlate(a, b.reshape(2, 4), origin=(0, 1)",
            )
            for mode in ("reflect", "mirror", "nearest", "wrap", "constant")
        ),
        "scipy.ndimage.gaussian_filter(a * b, 1.0, mode=('nearest', 'wrap'), radius=[1, 6])",
        "scipy.ndimage.uniform_filter(a, 4, origin=1) + scipy.ndimage.uniform_filter1d(a * b, 3, 0)",
        "scipy.ndimage.convolve1d(a, b[:4]) + scipy.ndimage.convolve(a, [[1, 2, 0.5]])",
        "scipy.ndimage.convolve(a, b.reshape(4, 2), origin=(1, -1))",
        "scipy.ndimage.correlate1d(a, b, 0, origin=-2) + scipy.ndimage.convolve(a, b, axes=0)",
        "scipy.ndimage.convolve1d(a, b[:5], 0, mode='mirror', origin=2)",
        "scipy.linalg.cho_factor(a[:, :6] + 9 * np.eye(6))[0] * b[:6]",
        "scipy.ndimage.sobel(a * b, 0)",
        "scipy.ndimage.laplace(a * b, mode='wrap') + scipy.ndimage.gaussian_filter1d(a, 0.8, 0)",
        *(
            f"scipy.signal.convolve2d(a, b.reshape(2, 4), {mode!r}, {boundary!r}, 0.5)"
            for mode, boundary in (("full", "wrap"), ("same", "symm"), ("same", "fill"), ("valid", "fill"))
        ),
    ],
)
def test_routines_on_reals(formula):
    check(function_of(formula), a=drawn(6, 8), b=drawn(8))


@pytest.mark.parametrize(
    ("formula", "lacking"),
    [
        ("scipy.ndimage.gaussian_filter(a, b[0])", "'sigma'"),
        ("scipy.ndimage.uniform_filter(a, mode='constant', cval=b[0])", "'cval'"),
        ("scipy.ndimage.gaussian_filter(a, [b[0], 1.0])", "'sigma'"),
        ("scipy.special.gammainc(b, a)", "argument 1"),
        ("scipy.ndimage.map_coordinates(a, [b, b], order=1, cval=b[0])", "'cval'"),
        ("scipy.ndimage.map_coordinates(a, [b, b])", "orders 0 and 1"),
        ("np.quantile(a, b)", "argument 2"),
        ("np.interp(a, b, b, period=b[0])", "argument 6"),
        ("abs(np.linalg.eigh(a * (b + 1j))[1])", "complex"),
    ],
)
def test_an_argument_without_a_rule_may_not_vary(formula, lacking):
    function, a, b = function_of(f"np.sum({formula})"), drawn(3, 3), drawn(3)
    with pytest.raises(it.CompileError, match=lacking):
        it.value_and_grad(function, "b", backend="numpy")(a, b)
    with pytest.raises(it.CompileError, match=lacking):
        it.jvp(function, backend="numpy")(a, b, tangents={"b": b})


def gradient(formula, a):
    return it.value_and_grad(function_of(f"np.sum({formula})", "a"), "a", backend="numpy")(a)[1]["a"]


@pytest.mark.parametrize("name", ["correlate", "correlate1d"])
def test_a_tiny_change_in_the_weights_of_a_filter(name):
    tangent = it.jvp(function_of(f"scipy.ndimage.{name}(a, b)"), backend="numpy")
    _, found = tangent(np.arange(5.0) ** 2, np.ones(3), tangents={"b": np.array([1e-20, 2e-20, 5e-20])})
    np.testing.assert_allclose(found["return"] * 1e20, [5, 22, 54, 102, 121])


def test_the_determinant_of_a_singular_matrix_has_its_cofactors():
    found = gradient("np.linalg.det(a)", np.array([[1.0, 2.0], [2.0, 4.0]]))
    np.testing.assert_allclose(found, [[4, -2], [-2, 1]])


def test_the_vectors_of_equal_values_give_nan_and_the_others_do_not():
    a = np.diag([1.0, 1.0, 3.0])
    assert np.isnan(gradient("np.linalg.eigh(a)[1][:, 0]", a)).any()
    assert np.isnan(gradient("np.linalg.svd(a)[0][:, 1]", a)).any()
    assert abs(gradient("np.linalg.eigh(a)[1][:, 2]", a)).tolist() == [[0, 0, 0], [0, 0, 0], [0.5, 0.5, 0]]
    assert np.isfinite(gradient("np.linalg.svd(a)[0][:, 0]", a)).all()


def test_a_constant_variable_spoils_no_other_correlation():
    a = np.array([[1.0, 2.0, 4.0], [2.0, 1.0, 5.0], [3.0, 3.0, 3.0]])
    with np.errstate(all="ignore"):
        found = gradient("np.corrcoef(a)[0, 1]", a)
    np.testing.assert_allclose(found, [*gradient("np.corrcoef(a)[0, 1]", a[:2]), [0, 0, 0]])


def tangent(formula, a, direction):
    return it.jvp(function_of(formula, "a"), backend="numpy")(a, tangents={"a": direction})[1]["return"]


@pytest.mark.filterwarnings("ignore:All-NaN")
@pytest.mark.parametrize(
    ("formula", "lost"),
    [
        ("np.median(a, 1)", [True, False, True]),
        ("np.percentile(a, [0, 30], 1).sum(0)", [True, False, True]),
        ("np.quantile(a, 0.5, 1)", [True, False, True]),
        ("np.nanmedian(a, 1)", [False, False, True]),
        ("np.nanquantile(a, 0.3, 1)", [False, False, True]),
    ],
)
def test_a_quantile_that_is_nan_has_no_derivative_and_spoils_no_other(formula, lost):
    a = np.array([[1, np.nan, 3, 2, 5], [4, 1, 7, 2, 3], [np.nan] * 5])
    assert np.isnan(tangent(formula, a, 1.0)).tolist() == lost
    assert np.isnan(gradient(formula, a)).tolist() == [[row] * 5 for row in lost]
    alone = gradient(formula, a[1:2])
    np.testing.assert_array_equal(gradient(f"{formula}[1]", a), np.pad(alone, [(1, 1), (0, 0)]))


ENSEMBLE = "np.eye(6) + a.T @ a"


def test_a_root_serves_where_eigenvalues_are_equal():
    a, weights = drawn(2, 6), "np.arange(36).reshape(6, 6)"
    by_vectors = f"[v / np.sqrt(w) @ v.T for w, v in [np.linalg.eigh({ENSEMBLE})]][0] * {weights}"
    assert np.isnan(gradient(by_vectors, a)).all() and np.isnan(tangent(by_vectors, a, 1.0)).all()
    check(function_of(f"np.linalg.inv(scipy.linalg.sqrtm({ENSEMBLE}))", "a"), a=a)
    np.testing.assert_allclose(tangent("scipy.linalg.sqrtm(a)", 4 * np.eye(3), drawn(3, 3)), drawn(3, 3) / 4)


@pytest.mark.filterwarnings("ignore:Matrix is")
@pytest.mark.parametrize(
    ("formula", "a"),
    [
        ("scipy.linalg.sqrtm(a)", np.diag([1.0, 0.0])),
        ("scipy.linalg.sqrtm(a)", np.diag([1.0, 1e-17])),
        ("scipy.linalg.sqrtm(a + 0j).real", np.outer([1.0, 0.3, 0.7], [1.0, 0.3, 0.7])),
        ("np.linalg.qr(a)[0]", np.outer([1.0, 0.3, 0.7], [1.0, 0.3])),
        ("np.linalg.qr(a)[1]", np.zeros((2, 3))),
        ("np.linalg.qr(a, 'complete')[0][:, 2]", drawn(3, 2)),
        ("np.linalg.pinv(a)", np.diag([1.0, 2e-15])),
    ],
)
def test_a_singular_factor_gives_nan_only_where_it_is_used(formula, a):
    assert np.isnan(gradient(formula, a)).any() and np.isnan(tangent(formula, a, 1.0)).any()
    if "sqrtm" in formula or "qr" in formula:
        assert not gradient(f"np.where(a[0, 0] > 9, {formula}, 0.0)", a).any()


@pytest.mark.parametrize(
    ("formula", "a", "message"),
    [
        ("scipy.linalg.sqrtm(a).real", np.diag([1.0, -1.0]), "negative eigenvalue"),
        ("np.linalg.lstsq(a, a[:, 0])[0]", np.ones((3, 2)), "full rank"),
    ],
)
def test_a_result_of_another_form_raises_only_in_a_derivative(formula, a, message):
    with pytest.raises(np.linalg.LinAlgError, match=message):
        gradient(formula, a)
    function = function_of(f"a + 1, {formula}", "a")
    np.testing.assert_array_equal(it.program(function, backend="numpy")(a)[1], function(a)[1])


@pytest.mark.parametrize(
    ("mode", "slopes"),
    [
        ("constant", [0, 1, 2, 2, 0]),
        ("wrap", [2, 1, 2, 2, 1]),
        ("nearest", [0, 1, 2, 0, 0]),
        ("grid-wrap", [-3, 1, 2, -3, -3]),
    ],
)
def test_the_slope_at_a_node_is_that_of_the_next_cell_unless_there_is_a_jump(mode, slopes):
    formula = f"scipy.ndimage.map_coordinates([1.0, 2.0, 4.0], [a], order=1, mode={mode!r}, cval=1e20)"
    assert gradient(formula, np.array([-0.5, 0, 1, 2, 2.5])).tolist() == slopes


@pytest.mark.parametrize("mode", ["constant", "grid-constant"])
def test_a_missing_point_spoils_no_other(mode):
    a = np.array([[0.5, 0.25, np.nan, -9], [0.5, 0.75, 0.5, 0.3]])
    formula = f"scipy.ndimage.map_coordinates(a, a, order=1, mode={mode!r}, cval=np.nan)[:2]"
    np.testing.assert_allclose(gradient(formula, a), np.pad(gradient(formula, a[:, :2]), [(0, 0), (0, 2)]))
    assert np.isnan(gradient(formula.replace("[:2]", "[2]"), a)[:, 2]).all()


def test_coinciding_points_have_no_slope_in_their_distance():
    found = gradient("scipy.spatial.distance.cdist(a, a)", np.array([[0.0, 0.0], [3.0, 4.0]]))
    np.testing.assert_allclose(found, [[-1.2, -1.6], [1.2, 1.6]])
