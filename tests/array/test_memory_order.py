"""`order="K"` and `order="A"`, which read an array as it lies in memory."""

import itertools

import numpy as np
import pytest

import isotach as it
from tests.array.harness import Snippet


def laid_out(seed):
    """Two arrays of one shape, each with its own order of axes, gaps and directions."""
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 5, 3)

    def array():
        order, steps = rng.permutation(3), rng.choice([1, 1, 1, -1, 2], 3)
        whole = rng.normal(size=(shape * abs(steps))[order]).transpose(np.argsort(order))
        return whole[tuple(slice(None, None, step) for step in steps)]

    return {"a": array(), "b": array()}


@pytest.mark.parametrize(
    "source",
    [
        "a.ravel('K'), a.T.flatten('K'), np.ravel(a[1:, ::-1], order='K'), a[0, 0, ::-1].ravel('K')",
        "a.ravel('A'), a.T.ravel('A'), a[:, 0].flatten('A')",
        "(a + b).ravel('K'), np.abs(a.T[::-1]).ravel('K'), (a[0] * b + a[0, 0]).ravel('K')",
        "flat = a.ravel('K'); a[0] += 9; b.ravel('K')[:] = 0; flat.max(), flat",
        "flat = a.ravel('K'); flat[0] = 9; flat.max(keepdims=True), flat[1:].min(initial=3)",
        "(a > 0).ravel('K').any(), np.ptp(a.ravel('K'))",
    ],
)
def test_one_program_reads_every_layout_as_numpy_does(source):
    snippet = Snippet(source)
    for seed in range(40):
        assert snippet.check(lambda seed=seed: laid_out(seed), exact=True) is None


def test_an_extreme_needs_no_copy_and_no_division(backend):
    @it.program(strict=True, backend=backend)
    def largest(courant):
        return np.max(courant[1:, :].ravel(order="K"))

    for order, rows in itertools.product("CF", (4, 9)):
        courant = np.asarray(np.random.default_rng(rows).random((rows, 3)), order=order)
        assert largest(courant) == courant[1:].max()
    assert "//" not in str(largest.lower(courant))
    with pytest.raises(ValueError, match="zero-size"):
        largest(courant[:1])


def test_the_order_is_known_after_a_callback():
    @it.callback
    def exchange(a):
        a += 1

    @it.program(strict=True, backend="numpy")
    def flattened(a):
        exchange(a)
        return a[1:].ravel("K")

    for order in "CF":
        a = np.arange(12.0).reshape(4, 3, order=order)
        assert flattened(a).tolist() == a[1:].ravel("K").tolist()


@pytest.mark.parametrize("view", [lambda a: np.sort(a), lambda a: np.broadcast_to(a[:, :1], a.shape)])
def test_an_order_that_is_not_certain_is_left_to_numpy(view):
    @it.program(strict=True, backend="numpy")
    def flattened(a):
        return view(a).ravel("K")

    with pytest.raises(it.CompileError, match="in memory"):
        flattened(np.ones((3, 4), order="F"))
