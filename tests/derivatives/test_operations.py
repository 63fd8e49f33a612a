"""The rule of each operation, and the choices at ties and kinks."""

import math

import numpy as np
import pytest

import isotach as it
from isotach.ir import derivatives
from isotach.ir.ops import ELEMENTWISE
from tests.derivatives.checks import check, drawn, function_of


def test_every_operation_on_floats_has_a_rule():
    names = {name for name, row in ELEMENTWISE.items() if "float64" in row.operands and not row.gives_bool}
    assert names == derivatives.PARTIALS.keys() | {"min", "max"}


UNARY = "negative sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan"
UNARY += " arcsin arccos arctan sinh cosh tanh arcsinh arctanh square reciprocal sinc"
BINARY = "add subtract multiply divide power hypot arctan2 minimum maximum copysign mod fmod logaddexp"
FORMULAS = [
    *(f"np.{name}(a)" for name in UNARY.split()),
    *(f"np.{name}(3 * a - 0.5, b - 0.1)" for name in BINARY.split()),
    *(f"math.{name}(a[0]) * math.{name}(b[1] - 2)" for name in ("erf", "erfc", "gamma", "lgamma")),
    "np.arccosh(1 + a) * abs(b - 0.5) * np.floor(5 * a) + a ** 3 + b ** -2 + a ** len(b)",
    "np.prod(a) + np.max(a * b) + np.min(b) + np.std(a) + np.linalg.norm(b) + a @ b",
    "np.cumsum(a) * np.cumprod(b) + np.gradient(a) + np.roll(a, 2) * np.clip(b, 0.4, 0.7)",
    "np.bincount(np.arange(len(a)) % 3, a * b)",
    "abs(np.exp(1j * a) * (b + 2j) / (a + 1j))",
]


@pytest.mark.parametrize("formula", FORMULAS)
def test_formulas(formula):
    check(function_of(formula), a=drawn(7), b=drawn(7, seed=1))


@pytest.mark.parametrize(
    ("formula", "at", "expected"),
    [
        ("np.where(a > 0, np.sqrt(a), 0.0)", [-1.0, 0.0, 4.0], [0, 0, 0.25]),
        ("np.where(a != 0, 1 / a, 0.0)", [0.0, 2.0], [0, -0.25]),
        ("np.where(a > 0, a * np.log(a) * np.log(a), 3 * a)", [-1.0, 0.0, 1.0], [3, 3, 0]),
        ("np.where(np.isnan(a), 0.0, a * a)", [math.nan, 3.0], [0, 6]),
        ("np.minimum(np.exp(a), 2.0)", [1e4, 0.0], [0, 1]),
        ("np.nansum(a * a)", [math.nan, 3.0], [0, 6]),
        ("(a * np.sqrt(a))[1:]", [-1.0, 4.0], [0, 3]),
        ("abs(a)", [-2.0, 0.0, 2.0], [-1, 0, 1]),
        ("np.sqrt(a) + a ** 0.3", [0.0], [0]),
        ("np.linalg.norm(a)", [0.0, 0.0], [0, 0]),
        ("np.maximum(a, 0.0) + 2 * np.maximum(0.0, a)", [0.0], [2]),
        ("np.max(a)", [1.0, 2.0, 2.0], [0, 0.5, 0.5]),
        ("np.max(a)", [1.0, math.nan, 2.0], [0, 1, 0]),
        ("np.prod(a)", [2.0, 0.0, 3.0], [0, 6, 0]),
        ("np.prod(a)", [0.0, 0.0, 3.0], [0, 0, 0]),
    ],
)
def test_ties_kinks_and_sides_that_are_not_taken(formula, at, expected, backend):
    function, a = function_of(f"np.sum({formula})", "a"), np.array(at)
    assert it.value_and_grad(function, "a", backend=backend)(a)[1]["a"].tolist() == expected
    jvp = it.jvp(function, backend=backend)
    assert [jvp(a, tangents={"a": unit})[1]["return"] for unit in np.eye(len(a))] == expected


@pytest.mark.parametrize("given", ["a", "b", "ab"])
def test_a_library_result_that_is_updated_in_place(given):
    def updated(a, b):
        solved, real = np.linalg.solve(np.eye(4) + 0.1, a), np.fft.ifft(np.fft.fft(a)).real
        solved *= b
        real += np.sin(real) * b
        return solved * real

    check(updated, list(given), a=drawn(4), b=drawn(4, seed=1))


def test_a_costly_complex_value_under_a_condition():
    def turned(z, c):
        y = np.abs(np.exp(1j * c * z) * z.conj())
        return np.sin(y) + y * y

    check(turned, backend="cpu", z=drawn(4, kind=complex), c=0.3)


def test_sinc_is_curved_at_zero():
    gradient = it.value_and_grad(lambda u: np.sinc(u).sum(), "u", backend="numpy")
    found = it.jvp(gradient, backend="numpy")(np.zeros(2), tangents={"u": np.ones(2)})[1]
    np.testing.assert_allclose(found["return"][1]["u"], -(np.pi**2) / 3)


def test_interp_in_each_column_has_the_rule_of_one_call(backend):
    def by_columns(x, xp, fp):
        out = np.empty_like(x)
        for column in range(len(x)):
            out[column] = np.interp(x[column], xp[column], fp[column], 0.5 * fp[column, 1])
        return np.sum(out * out)

    def once(x, xp, fp):
        return np.sum(np.interp(x, xp, fp, 0.5 * fp[1]) ** 2)

    xp, fp = np.cumsum(drawn(3, 6), axis=1), drawn(3, 6, seed=1)
    x = np.concatenate([xp, xp - 0.1, xp + 0.1], axis=1)
    gradient = it.value_and_grad(by_columns, ["x", "xp", "fp"], backend=backend)
    assert "library interp" not in str(gradient.lower(x, xp, fp))
    expected = it.value_and_grad(once, ["x", "xp", "fp"], backend="numpy")(x[1], xp[1], fp[1])[1]
    for name, found in gradient(x, xp, fp)[1].items():
        np.testing.assert_allclose(found[1], expected[name], atol=1e-13)


def test_a_sparse_product(backend):
    matrix = pytest.importorskip("scipy.sparse").csr_array(np.tril(drawn(6, 6), 1) * (drawn(6, 6) > 0.4))

    def diffuse(u, rate, steps):
        for _ in range(steps):
            u = u + rate * (matrix @ (u * u))
        return u

    check(diffuse, backend=backend, u=drawn(6), rate=0.1, steps=3)


SPECIAL = np.array([0.0, 1.0, -1.0, 2.0])
COMPLEX_UNARY = "abs exp log sqrt sin cos sinh cosh square reciprocal angle"
ON_COMPLEX = [f"np.{name}(z)" for name in COMPLEX_UNARY.split()]
ON_COMPLEX += ["z / (1 + 1j)", "(1 + 2j) / z", "(2 + 1j) ** z", "z ** 1.5", "z ** 3"]
ON_REALS = [f"np.{name}(a) * np.{name}(b)" for name in UNARY.split()]
ON_REALS += [f"np.{name}(a, b)" for name in ("power", "hypot", "arctan2", "logaddexp", "divide")]


@pytest.mark.parametrize("formula", ON_COMPLEX + ON_REALS)
def test_two_derivatives_on_the_axes_and_at_ties(formula):
    """Wherever the function is smooth."""
    text = f"(lambda y: y.real + 0.7 * y.imag)({formula.replace('z', '(a + 1j * b)')} + 0j)"
    values, total = function_of(text), function_of(f"np.sum({text})")
    a, b = (grid.ravel() for grid in np.meshgrid(SPECIAL, SPECIAL))
    with np.errstate(all="ignore"):
        near = np.array([[values(a + n * 1e-3, b + m * 1e-3) for n in range(-2, 3)] for m in range(-2, 3)])
        bends = [np.diff(line, 3, axis=0) for line in (near[2], near[:, 2], near.diagonal().T)]
        is_smooth = (np.abs(bends) < 1e-6).all((0, 1)) & (np.ptp(near, (0, 1)) < 0.1)
    assert is_smooth.any()
    gradient = it.value_and_grad(total, ["a", "b"], backend="numpy")
    with np.errstate(all="ignore"):
        (_, first), second = it.jvp(gradient)(a, b, tangents={"a": 1.0, "b": 1.0})
        slopes = (near[2, 3] - near[2, 1]) / 2e-3, (near[3, 2] - near[1, 2]) / 2e-3
        curvature = (near[3, 3] - 2 * near[2, 2] + near[1, 1]) / 1e-6
    found = (first["a"], first["b"], sum(second["return"][1].values()))
    for ours, expected in zip(found, (*slopes, curvature), strict=True):
        np.testing.assert_allclose(ours[is_smooth], expected[is_smooth], rtol=1e-3, atol=1e-3)


def test_the_hessian_of_a_misfit_at_its_minimum(backend):
    def misfit(u, seen):
        for _ in range(3):
            u = np.where(u > 0, np.sqrt(u) * np.exp(np.roll(u, 1) * 0.1), 0.5) / (1 + np.max(u))
        return np.sum((u - seen) ** 2)

    def model(u):
        for _ in range(3):
            u = np.where(u > 0, np.sqrt(u) * np.exp(np.roll(u, 1) * 0.1), 0.5) / (1 + np.max(u))
        return u

    u, direction = np.array([1.0, -0.7, 0.5, 0.6]), np.arange(4.0)
    seen, change = it.jvp(model, backend=backend)(u, tangents={"u": direction})
    expected = it.vjp(model, "u", backend=backend)(u, cotangents={"return": 2 * change["return"]})[1]["u"]
    gradient = it.value_and_grad(misfit, "u", backend=backend)
    forward = it.jvp(gradient)(u, seen, tangents={"u": direction})[1]["return"][1]["u"]
    backward = it.vjp(gradient, "u")(u, seen, cotangents={"return[1]['u']": direction})[1]["u"]
    np.testing.assert_allclose([forward, backward], [expected] * 2, atol=1e-14)


def test_a_missing_observation_passes_through_library_calls():
    x = np.concatenate([drawn(39, 40), np.full((1, 40), np.nan)])

    def misfit(w, x):
        return np.nansum(x @ w) + np.nansum(np.interp(x[:, 0], np.arange(40.0), w[0]))

    gradient = it.value_and_grad(misfit, "w", backend="numpy")
    np.testing.assert_allclose(gradient(drawn(40, 40), x)[1]["w"], gradient(drawn(40, 40), x[:-1])[1]["w"])


def test_the_tangent_of_a_complex_power():
    check(function_of("(a ** b).real"), backend="cpu", a=drawn(3, kind=complex), b=0.5)


def hessians(function, u, backend):
    """By each pair of modes."""
    gradient, tangent = it.value_and_grad(function, "a", backend=backend), it.jvp(function, backend=backend)
    forward, backward, mixed = it.jvp(gradient), it.vjp(gradient, "a"), it.vjp(tangent, "a")
    units = np.eye(len(u))
    return [
        [forward(u, tangents={"a": v})[1]["return"][1]["a"] for v in units],
        [backward(u, cotangents={"return[1]['a']": v})[1]["a"] for v in units],
        [mixed(u, tangents={"a": v}, cotangents={"return[1]['return']": 1.0})[1]["a"] for v in units],
    ]


@pytest.mark.parametrize(
    "square",
    [
        "np.linalg.norm(a) ** 2",
        "np.sum(abs(a) ** 2)",
        "4 * (-np.linalg.norm(a) / (len(a) - 1)) ** 2",
        "np.sum(np.where(a < 1, abs(a), 0) ** 2)",
        "np.sum(np.where(np.arange(3) > 0, np.hypot(0.6 * a, 0.8 * a), np.sqrt(a * a)) ** 2)",
        "np.sum(np.where(a < 1, np.hypot(0.6 * a, 0.8 * a), 0) ** 2)",
        "np.sum(np.where(a < 1, abs(a), 1) ** 2)",
        "np.sum(np.abs(a * (0.6 + 0.8j)) ** 2)",
        "np.sum(np.square(np.hypot(a, a[::-1]))) / 2",
        "np.sum(0.25 * (s := np.sqrt(a * a + a[::-1] ** 2)) * s) + np.sum(s**2) / 4",
        "3 * (s := np.sqrt(np.mean(a**2))) * s",
    ],
)
def test_the_square_of_a_root_has_no_kink(square):
    for u in (np.zeros(3), np.array([0.0, -2.0, 0.0])):
        np.testing.assert_allclose(
            hessians(function_of(square, "a"), u, "numpy"), [2 * np.eye(3)] * 3, atol=1e-14
        )


@pytest.mark.parametrize("zeros", range(4))
def test_the_hessian_of_a_product_with_zeros(zeros, backend):
    u = np.arange(2.0, 22.0) * (np.arange(20) >= zeros) / 8
    expected = [[np.prod(np.delete(u, [i, j])) * (i != j) for i in range(20)] for j in range(20)]
    found = hessians(function_of("np.prod(a)", "a"), u, backend)
    np.testing.assert_allclose(found, [expected] * 3, atol=1e-10)


@pytest.mark.parametrize(
    "expression",
    [
        "1 / (1 + np.exp(-a))",
        "np.tanh(np.exp(-a))",
        "np.exp(-np.exp(-a))",
        "1 / np.cosh(a) ** 2",
        "(1 + np.exp(-a)) ** -0.5",
        "(1 + np.exp(-a)) ** -2",
    ],
)
def test_an_overflow_that_has_no_effect_has_no_derivative(expression, backend):
    function, a = function_of(expression, "a"), np.float32([-100, -1000])
    with np.errstate(all="ignore"):
        assert it.jvp(function, backend=backend)(a, tangents={"a": 1.0})[1]["return"].tolist() == [0, 0]
        assert it.vjp(function, "a", backend=backend)(a, cotangents={"return": 1.0})[1]["a"].tolist() == [
            0,
            0,
        ]


@pytest.mark.parametrize("scale", [1e20, 1e-23])
def test_angles_and_lengths_whose_squares_are_out_of_range(scale):
    a, b = np.float32([3 * scale]), np.float32([4 * scale])
    for name, slope in (("arctan2", 0.16 / scale), ("hypot", 0.6)):
        change = it.jvp(function_of(f"np.{name}(a, b)"), backend="numpy")(a, b, tangents={"a": a})[1][
            "return"
        ]
        np.testing.assert_allclose(change, slope * 3 * scale, rtol=1e-6)
