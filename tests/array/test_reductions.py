"""Reductions whose order of terms follows the layout, which must not show in their bits."""

from functools import partial

import numpy as np
import pytest

import isotach as it
from isotach.ir import Allocate
from tests.array.harness import Snippet
from tests.seeds import seeds


def drawn(seed, dtype, rank, order):
    """Few distinct values, so that there are ties, among them zeros of both signs. Half hold NaN."""
    rng = np.random.default_rng(seed)
    shape = rng.choice([1, 2, 7, 16, 33, 70], rank) if rank > 1 else rng.choice([1, 5, 2048, 2049, 7000], 1)
    if np.dtype(dtype).kind == "f":
        choices = [-0.0, 0.0, -1.0, 1.0, -np.inf, np.inf, np.nan]
        weights = [*rng.permutation([1000, 1000, 1, 0, 0, 0]), seed % 2]
        values = rng.choice(choices, shape, p=np.divide(weights, sum(weights)))
    else:
        values = np.where(rng.random(shape) < rng.choice([0.0, 0.002, 1.0]), rng.integers(-99, 99, shape), 0)
    return {"a": np.array(values.astype(dtype), order=order)}


@pytest.mark.parametrize("seed", seeds(1))
@pytest.mark.parametrize(
    ("source", "dtype", "rank"),
    [
        ("a.argmax(), a.argmin()", np.float64, 1),
        ("a.argmax(), a.ravel().argmin(), a.argmax(keepdims=True)", np.float32, 3),
        ("a.argmax(0), a.argmin(1)", np.float64, 2),
        ("a.argmax(), a.argmin(0)", bool, 2),
        ("abs(a).max(), abs(a).min(0), np.isnan(a).any(), (a < 1).all(1)", np.float64, 3),
        ("a.any(), (~a).all(), a.any(0), np.count_nonzero(a)", bool, 3),
        ("a.max(), a.min(0), a.sum(), np.bitwise_or.reduce(a, 1)", np.int8, 2),
        ("a.max(0), a.sum(1), a[::2, ::-1].min()", np.int64, 2),
    ],
)
def test_any_order_of_terms_gives_what_numpy_does(source, dtype, rank, seed):
    for order in "CF"[:rank]:
        snippet = Snippet(source, "cpu")
        for draw in range(30 * seed, 30 * seed + 30):
            assert snippet.check(partial(drawn, draw, dtype, rank, order), exact=True) is None


def test_the_sign_of_an_extreme_zero_is_the_same_in_every_layout():
    def extremes(a):
        return a.max(), a.min(0), a.max(1)

    compiled, reference = it.program(extremes), it.program(extremes, backend="numpy")
    for seed in range(10):
        a = np.random.default_rng(seed).choice([-0.0, 0.0], (37, 41))
        for order in "CF":
            for ours, theirs in zip(compiled(np.array(a, order=order)), reference(a), strict=True):
                np.testing.assert_array_equal(np.signbit(ours), np.signbit(theirs))


def test_the_accumulators_of_a_sum_across_rows_stay_in_their_kernel():
    lowered = it.program(lambda a: a.sum(axis=2)).lower(np.ones((9, 9, 40), order="F"))
    outside = [stmt.buffer for stmt in lowered.optimised.body if isinstance(stmt, Allocate)]
    assert [lowered.optimised.buffer_table()[name].kind for name in outside] == ["result"]
