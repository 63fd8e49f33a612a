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


@it.program
def flatten(a, b, skip):
    flat = a.ravel()[skip:] + b.T.flatten()[: a.size - skip]
    return np.concatenate((flat, a[1:, :, ::2].ravel())), b.reshape(len(b), -1) * 2.0


@pytest.mark.parametrize("seed", seeds(2))
def test_flattened_windows_run_row_by_row(seed):
    rng = np.random.default_rng(seed)
    for _ in range(40):
        shape = rng.choice([2, 3, 9, 21], 3)
        a, b = (rng.random(shape + pad)[: shape[0], : shape[1], : shape[2]] for pad in rng.choice([0, 2], 2))
        skip = int(rng.integers(7))
        for found, expected in zip(flatten(a, b, skip), flatten.__wrapped__(a, b, skip), strict=True):
            np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("dtype", [np.uint32, np.uint64])
def test_unsigned_division_of_a_position_is_right_where_it_wraps_or_divides_by_zero(dtype):
    def divide(start, divisor):
        position = np.arange(start, start + 50).astype(dtype)
        return (position % divisor).astype(np.int64), position // divisor

    compiled = it.program(divide)
    for start, divisor in ((0, 7), (-20, 9), (-5, 0), (2**32 - 11, 13), (3, 1), (-30, np.iinfo(dtype).max)):
        with np.errstate(divide="ignore"):
            np.testing.assert_array_equal(
                compiled(start, dtype(divisor))[0], divide(start, dtype(divisor))[0]
            )
            np.testing.assert_array_equal(
                compiled(start, dtype(divisor))[1], divide(start, dtype(divisor))[1]
            )
