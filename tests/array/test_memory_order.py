"""The order in memory of new arrays; and `order="K"` and `"A"`, which read an array as it lies there."""

import itertools
import operator
from collections import OrderedDict
from types import SimpleNamespace

import numpy as np
import pytest

import isotach as it
from isotach.runtime import native
from tests.array.harness import Snippet, as_function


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
        "np.array(a).ravel('K'), np.full_like(b, 2).ravel('K'), a.astype(np.float32).ravel('K')",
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


def steps(array):
    """The strides that lead to another element."""
    return [stride for stride, size in zip(array.strides, array.shape, strict=True) if size > 1]


NEW_ARRAYS = [
    "a * 2, a + b, -a.T, a[0] * b, np.where(a > 0, b, 0), a[::-1, :, ::2] + 1, np.sqrt(abs(a))[1:].T",
    "np.zeros_like(a), np.empty_like(a * b), np.full_like(a.T, 2), np.ones_like(a, order='C')",
    "np.copy(a), a.copy(), a.copy('K'), np.array(a), a.astype(np.float32), np.asarray(a, complex)",
    "wide = np.broadcast_to(a[:1], a.shape); np.array(wide), np.zeros_like(wide), wide + 1",
    "a.sum(0), a.max(1, keepdims=True), a.mean(-1), np.cumsum(a, 1), np.einsum('ijk,ijk->ik', a, b)",
    "np.stack(a), np.stack(a, -1)",
    "np.stack([a, a], 1), np.concatenate([a, b]), np.roll(a, 1, 0), np.pad(a, 1), np.round(a, 1), np.tril(a)",
    "np.sort(a, 1), np.fft.fft(a), np.select([a > 0], [a]), a[:, [0, 0]], a.flatten()[(a > 0) - 1], a.imag",
    "*np.nonzero(a > 0), np.argwhere(a), *np.unravel_index((a > 0) * 3, (2, 4)), *np.tril_indices(len(a))",
    "np.add.reduceat(a, [0, 0], 0), np.add.reduceat(a, [0, 0], 1), np.maximum.reduceat(a, [0, 0], 2)",
    "np.einsum('ijk,ilk->jli', a, b), np.einsum('ijk,ljk', a, b), np.einsum('ijk,ijl,ij', a, b, a[..., 0])",
]


@pytest.mark.parametrize("source", NEW_ARRAYS)
def test_one_program_gives_numpys_strides_for_every_layout(source):
    function, names = as_function(source, "ab")
    program = it.program(function, backend="numpy", strict=True)
    for seed in range(60):
        arrays = [laid_out(seed)[name] for name in names]
        assert list(map(steps, program(*arrays))) == list(map(steps, function(*arrays))), seed


def test_callbacks_attributes_and_loops_see_numpys_order(backend):
    @it.callback
    def note(seen, array):
        seen.append((array.strides, array.ravel("K").tolist()))

    def step(state, seen, count):
        state.b = state.a * 2.0
        note(seen, np.ones_like(state.a))
        level = state.b + 1.0
        for _ in range(count):
            level = level * 0.5 + state.a
        note(seen, level)
        return state.b - level

    program = it.program(step, backend=backend, strict=True)
    for order in ((2, 1, 0), (0, 1, 2), (1, 2, 0)):
        outcomes = []
        for function in (program, step):
            a = np.arange(24.0).reshape(2, 3, 4).transpose(order)
            state, seen = SimpleNamespace(a=a, b=a + 1), []
            note(seen, function(state, seen, 5))
            note(seen, state.b)
            outcomes.append(seen)
        assert outcomes[0] == outcomes[1]


@it.callback
def transposed(a):
    return a.T


@it.callback
def doubled(a):
    return a * 2


def after_a_library(a, b):
    return np.cbrt(np.unwrap(a) + 1.0)


def after_a_callback(a, b):
    return transposed(a) + 1.0, doubled(b) + 1.0


def after_a_choice(a, b):
    return (a if a[0, 0, 0] > 0 else b) + 1.0, (a[1:] if b[0, 0, 0] > 0 else b[:-1]) + 1.0


def after_a_library_has_replaced_it(a, b):
    state = {"a": a}
    operator.ior(state, OrderedDict(a=b))
    return state["a"] + 1.0


@pytest.mark.filterwarnings("ignore:program")
@pytest.mark.parametrize(
    "function", [after_a_library, after_a_callback, after_a_choice, after_a_library_has_replaced_it]
)
def test_what_follows_an_array_that_is_found_in_mid_call_has_numpys_order(function):
    program = it.program(function, backend="numpy")
    for orders, signs in itertools.product(("CC", "CF", "FC", "FF"), ((1, -1), (-1, 1))):
        a, b = (np.full((3, 4, 2), sign, float, order) for sign, order in zip(signs, orders, strict=True))
        got, expected = program(a, b), function(a, b)
        assert list(map(steps, got)) == list(map(steps, expected))


def test_random_numbers_have_a_known_order():
    def perturb(a, rng):
        return a + rng.normal(size=a.shape)

    lowered = it.program(perturb).lower(np.ones((3, 4)), np.random.default_rng(0))
    assert [callback.name for callback in lowered.callbacks] == ["normal"]


def test_time_levels_of_two_orders_keep_them(backend):
    def leapfrog(a, count):
        old, new = np.zeros(a.shape), np.zeros_like(a)
        for _ in range(count):
            old[1:] = new[:-1] + a[1:]
            old, new = new, old
        return old, new

    program, a = it.program(leapfrog, backend=backend, strict=True), np.arange(20.0).reshape(4, 5).T
    for count in (3, 4):
        for result, expected in zip(program(a, count), leapfrog(a, count), strict=True):
            assert (result.strides, result.tolist()) == (expected.strides, expected.tolist())


def test_the_c_binder_tests_an_order_for_all_sizes_and_gaps(monkeypatch):
    program, whole = it.program(lambda a: a * 2.0), np.ones((9, 8), order="F")
    program(whole)
    monkeypatch.delattr("isotach.runtime.layout.AxisOrder.__call__")
    for a in (whole[:5], whole[:3, ::2], whole[:, :1], whole[:0]):
        assert steps(native.dispatch(program.dispatcher._encoded, (a,), {})) == steps(a * 2.0)
    assert native.dispatch(program.dispatcher._encoded, (np.ones((9, 8)),), {}) is native.MISSED
