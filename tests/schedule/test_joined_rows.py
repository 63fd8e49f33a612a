"""Short rows run as one wherever memory allows, with the results of NumPy."""

import numpy as np
import pytest

import isotach as it
from tests.seeds import seeds


@it.program
def scale(a, b, out):
    out[...] = out * 0.5 + a * b


@pytest.mark.parametrize("seed", seeds(3))
def test_windows_of_arrays_with_several_short_axes(seed):
    rng = np.random.default_rng(seed)
    for _ in range(200):
        shape = rng.choice([0, 1, 2, 3, 4, 9], 4, p=[0.02, 0.1, 0.3, 0.3, 0.18, 0.1])
        wholes = [rng.random(shape + 2 * (rng.random(4) < 0.15)) for _ in range(3)]
        windows = [
            tuple(slice((n - m) // 2, (n + m) // 2) for n, m in zip(w.shape, shape, strict=True))
            for w in wholes
        ]
        a, b, out = (whole[window] for whole, window in zip(wholes, windows, strict=True))
        expected = wholes[2].copy()
        expected[windows[2]] = out * 0.5 + a * b
        scale(a, b, out)
        np.testing.assert_array_equal(wholes[2], expected)
