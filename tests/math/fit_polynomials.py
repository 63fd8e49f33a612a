"""Prints the polynomials of `isotach/elementary/coefficients.py`, or those named as arguments."""

import sys

import mpmath as mp
import numpy as np

mp.mp.prec = 200


def minimax_step(basis, residual):
    """The correction that makes the largest residual least, by Lawson's iteration."""
    weights = np.ones(len(residual))
    for _ in range(60):
        root = np.sqrt(weights)
        step = np.linalg.lstsq(basis * root[:, None], residual * root, rcond=1e-30)[0]
        weights *= np.abs(basis @ step - residual) + 1e-60
        weights /= weights.sum()
    return step


def fit(function, weight, low, high, terms, dtype):
    """Coefficients from the constant up. Each is rounded in turn, and the later ones make up for it."""
    points = [mp.mpf(x) for x in (low + high) / 2 + (high - low) / 2 * np.cos(np.linspace(0, np.pi, 300))]
    targets, weights = list(map(function, points)), list(map(weight, points))
    basis = np.array(
        [[float(w * (x / high) ** n) for n in range(terms)] for x, w in zip(points, weights, strict=True)]
    )
    coefficients = [mp.mpf(0)] * terms

    def residual():
        values = (mp.polyval(coefficients[::-1], x) for x in points)
        return np.array([float(w * (t - v)) for t, v, w in zip(targets, values, weights, strict=True)])

    for first in (0, 0, *range(terms)):
        for n, change in enumerate(minimax_step(basis[:, first:], residual()), first):
            coefficients[n] += mp.mpf(change) / mp.mpf(high) ** n
        coefficients[first] = mp.mpf(float(dtype(coefficients[first])))
    return [str(dtype(c)) for c in coefficients], np.log2(np.abs(residual()).max())


def atanh_tail(q):
    """`P(q)` in `2 atanh(t / 2) = t + t q (1/12 + q P(q))`, with `q = t t`."""
    return sum(q ** (n - 2) / (4**n * (2 * n + 1)) for n in range(2, 40))


def of_square(function):
    return lambda z: function(mp.sqrt(z))


def odd_series(function, high):
    """`P(z)` in `function(r) = r + r z P(z)`, with `z = r r`."""
    return of_square(lambda r: (function(r) - r) / r**3), of_square(lambda r: r**3 / function(r)), TINY, high


def erfc_factor(t):
    """`P(t)` in `erfc(x) = exp(-x x) (1 + P(t)) / (1 + 2 x)`, with `t = (x - 3) / (x + 3)`."""
    x = 3 * (1 + t) / (1 - t)
    return mp.erfc(x) * (1 + 2 * x) * mp.exp(x * x) - 1


TINY = 1e-12
# The function, the weight that makes its error a relative error of the result, and the interval.
PROBLEMS = {
    "exp": (lambda r: (mp.expm1(r) - r) / r**2, lambda r: r**2 / mp.exp(r), -0.3467, 0.3467),
    "expm1": (lambda r: (mp.expm1(r) - r) / r**2, lambda r: r**2 / abs(mp.expm1(r)), -0.3467, 0.3467),
    "exp2": (lambda r: (2**r - 1) / r, lambda r: abs(r) / 2**r, -0.5, 0.5),
    "log": (lambda f: (mp.log1p(f) - f) / f**2, lambda f: f**2 / abs(mp.log1p(f)), -0.2929, 0.41422),
    "atanh": (atanh_tail, lambda q: q**2, 0, 0.11776),
    "sin": odd_series(mp.sin, 0.6225),
    "cos": (of_square(lambda r: (mp.cos(r) - 1 + r**2 / 2) / r**4), lambda z: z**2, TINY, 0.6225),
    "asin": odd_series(mp.asin, 0.25),
    "atan": odd_series(mp.atan, 1),
    "inverse_cbrt": (lambda f: 1 / mp.cbrt(1 + f), lambda f: mp.cbrt(1 + f), -0.2929, 0.41422),
    "erf": (of_square(lambda x: mp.erf(x) / x - 1), of_square(lambda x: x / mp.erf(x)), TINY, 1),
    "erfc": (erfc_factor, lambda t: 1, -0.7143, 0.8027),
}
# `erfc` underflows sooner in float32.
SINGLE_PROBLEMS = {**PROBLEMS, "erfc": (*PROBLEMS["erfc"][:3], 0.5457)}
# How many terms each has in float64 and in float32.
TERMS = {
    "exp": (10, 5),
    "expm1": (11, 6),
    "exp2": (11, 6),
    "log": (21, 9),
    "atanh": (7, 3),
    "sin": (6, 3),
    "cos": (6, 3),
    "asin": (12, 5),
    "atan": (20, 9),
    "inverse_cbrt": (6, 6),
    "erf": (12, 7),
    "erfc": (22, 10),
}

if __name__ == "__main__":
    for name in sys.argv[1:] or PROBLEMS:
        kinds = zip((np.float64, np.float32), (PROBLEMS, SINGLE_PROBLEMS), TERMS[name], strict=True)
        for dtype, problems, terms in kinds:
            coefficients, error = fit(*problems[name], terms, dtype)
            print(f"{dtype.__name__} {name}, relative error 2^{error:.1f}: {' '.join(coefficients)}")
