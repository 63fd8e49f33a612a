"""Prints the coefficients in `isotach/backends/c/precision.py`. Run it by hand to change a degree."""

import mpmath as mp
import numpy as np

mp.mp.prec = 200


def minimax_step(basis, residual):
    """The correction that makes the largest residual least, by Lawson's iteration."""
    weights = np.ones(len(residual))
    for _ in range(60):
        root = np.sqrt(weights)
        step = np.linalg.lstsq(basis * root[:, None], residual * root, rcond=None)[0]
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


def taylor_tail(coefficient):
    return lambda z: sum(coefficient(n) * (-z) ** n for n in range(3, 70)) / z**3 if z else -coefficient(3)


PROBLEMS = {
    "sin": (taylor_tail(lambda n: 1 / mp.factorial(2 * n + 1)), lambda z: z**3, 0, 0.6169),
    "cos": (taylor_tail(lambda n: 1 / mp.factorial(2 * n)), lambda z: z**3, 0, 0.6169),
    "atan": (taylor_tail(lambda n: 1 / mp.mpf(2 * n + 1)), lambda z: z**3, 0, 0.1716),
    "exp": (lambda r: (mp.expm1(r) - r) / r**2, lambda r: r**2 / mp.exp(r), -0.3467, 0.3467),
    "log": (lambda f: (mp.log1p(f) - f) / f**2, lambda f: f**2 / abs(mp.log1p(f)), -0.2929, 0.41422),
    "atanh": (atanh_tail, lambda q: q**2, 0, 0.11776),
}
TERMS = {
    np.float64: {"exp": 10, "log": 21, "atanh": 7, "sin": 5, "cos": 5, "atan": 10},
    np.float32: {"exp": 5, "log": 9, "atanh": 3},
}

if __name__ == "__main__":
    for dtype, counts in TERMS.items():
        for name, terms in counts.items():
            coefficients, error = fit(*PROBLEMS[name], terms, dtype)
            print(f"{dtype.__name__} {name}, relative error 2^{error:.1f}: {' '.join(coefficients)}")
