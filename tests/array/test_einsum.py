"""The order in which `einsum` multiplies three factors or more."""

import numpy as np
import pytest

import isotach as it
from isotach import lazy


@pytest.mark.parametrize("seed", range(60))
def test_random_products_with_stretched_axes_match_numpy(seed):
    rng = np.random.default_rng(seed)
    sizes = dict(zip("abcde", rng.integers(1, 5, 5), strict=True))
    labels = ["".join(rng.choice(list(sizes), rng.integers(0, 4))) for _ in range(rng.integers(3, 5))]
    present = sorted(set("".join(labels)))
    spec = f"{','.join(labels)}->{''.join(rng.permutation(present)[: rng.integers(0, 4)])}"
    arrays = {}
    for n, text in enumerate(labels):
        own = {label: 1 if rng.random() < 0.25 else size for label, size in sizes.items()}
        arrays[f"x{n}"] = rng.integers(-9, 9, [own[label] for label in text]).astype(float)
    expected = np.einsum(spec, *arrays.values())
    y = np.einsum(spec, *(lazy.placeholder_like(name, array) for name, array in arrays.items()))
    np.testing.assert_array_equal(lazy.compile({"y": y}, backend="numpy")(**arrays)["y"], expected)
    program = it.program(lambda arrays: np.einsum(spec, *arrays), backend="numpy", strict=True)
    np.testing.assert_array_equal(program(tuple(arrays.values())), expected)


def gradient(elements):
    shapes = {"metric": (3, 3, elements, 1), "d": (3, 10, 10), "u": (elements, 10)}
    y = np.einsum("xrej,rij,ej->xei", *(lazy.placeholder(name, shape) for name, shape in shapes.items()))
    return lazy.compile({"y": y}, backend="numpy")


def test_a_factor_that_is_stretched_along_a_sum_multiplies_after_it():
    rng = np.random.default_rng(0)
    metric, d, u = rng.random((3, 3, 40, 1)), rng.random((3, 10, 10)), rng.random((40, 10))
    reference = sum(d[:, None, :, j] * u[None, :, j, None] for j in range(10))
    expected = sum(metric[:, r] * reference[r] for r in range(3))
    # The bits of an element do not depend on how many others there are, as when ranks share them.
    for count in (40, 2, 1):
        result = gradient(count)(metric=metric[:, :, :count], d=d, u=u[:count])["y"]
        np.testing.assert_array_equal(result, expected[:, :count])
