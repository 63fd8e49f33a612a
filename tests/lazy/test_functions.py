"""`lazy.function`: traced and compiled once, and called many times."""

import types

import numpy as np
import pytest

from isotach import lazy

X = np.random.default_rng(0).normal(size=(6, 4))


def run(outputs, backend="numpy", **given):
    return list(lazy.compile(dict(zip("abcdef", outputs, strict=False)), backend=backend)(**given).values())


def test_neither_tracing_nor_code_grows_with_the_calls(compiled_backend):
    traces = []

    def smooth(u, rate):
        traces.append(u)
        for _ in range(10):
            u = u + rate * (np.roll(u, 1, 0) - u)
        return u

    def chain(function, u, calls):
        for n in range(calls):
            u = function(u, 0.1 + 0.01 * n)
        return u

    once, x = lazy.function(smooth), lazy.placeholder_like("x", X)
    few, many = (lazy.compile({"y": chain(once, x, n)}, backend=compiled_backend) for n in (2, 40))
    assert len(traces) == 1
    assert few.lower(x=X).source == many.lower(x=X).source
    assert not many.lower(x=X).callbacks
    np.testing.assert_array_equal(many(x=X)["y"], chain(smooth, X, 40))


def test_arguments_and_results_may_be_nested(backend):
    def flux(state, weights, *, axis, scale, unused):
        total = (state["u"] * weights).max(axis=axis)
        return {"total": total, "pair": (state["v"][0].T * scale, total), "peak": total.max(), "name": "flux"}

    def model(flux, x):
        single = x.astype(np.float32)
        first = flux({"u": x, "v": [single]}, np.arange(4.0), axis=0, scale=0.1, unused=x)
        other = flux({"u": x[::-1], "v": [single + 1]}, np.ones(4), axis=0, scale=0.3, unused=-x)
        third = flux({"v": [x], "u": 2 * x}, np.ones(4), axis=1, scale=first["peak"], unused=None)
        assert first["name"] == "flux"
        return first["total"], first["peak"], *other["pair"], *third["pair"]

    results = run(model(lazy.function(flux), lazy.placeholder_like("x", X)), backend, x=X)
    for result, expected in zip(results, model(flux, X), strict=True):
        assert result.dtype == expected.dtype
        np.testing.assert_array_equal(result, expected)


def test_functions_call_functions_at_symbolic_sizes(backend):
    inner = lazy.function(lambda u: u * u.shape[0])
    outer = lazy.function(lambda u: np.concatenate([inner(u), inner(-u)]))
    program = lazy.compile({"y": outer(outer(lazy.placeholder("x", ("n", 4))))}, backend=backend)
    for x in (X, X[:1]):
        np.testing.assert_array_equal(program(x=x)["y"], outer(outer(x)))


def test_lengths_that_are_clamped_at_small_sizes_stay_true():
    trimmed, counted = lazy.function(lambda u: u[2:]), lazy.function(lambda u, n: u + n)
    x = lazy.placeholder("x", ("n",))
    for given in (np.ones(1), np.ones(5)):
        a, b = run([trimmed(trimmed(x)), counted(x, x[2:].shape[0])], x=given)
        assert (a.tolist(), b.tolist()) == (given[4:].tolist(), (given + len(given[2:])).tolist())


def test_wrapped_data_is_read_on_each_call(backend):
    live = np.ones(4)
    scaled = lazy.function(lambda u: u * lazy.data(live))
    program = lazy.compile({"y": scaled(scaled(lazy.placeholder_like("x", X)))}, backend=backend)
    for value in (1, 2):
        live[:] = value
        np.testing.assert_array_equal(program(x=X)["y"], X * value**2)


def test_what_cannot_stand_alone_is_recorded_at_each_call():
    x, held = lazy.placeholder("x", (2,)), types.SimpleNamespace(count=0)

    @lazy.function
    def captures(u):
        return u + held.array

    @lazy.function
    def communicates(u):
        held.count += 1
        return lazy.send(u[::-1], 0, held.count, lazy.receive(0, held.count, (2,)))

    @lazy.function
    def hides(u):
        return types.SimpleNamespace(array=u + 1)

    outputs = []
    for factor in (1, 10):
        held.array = factor * x
        outputs.append(captures(x))
    outputs += [communicates(2 * communicates(x)), hides(hides(x).array).array]
    assert [y.tolist() for y in run(outputs, x=np.array([1.0, 2]))] == [[2, 4], [11, 22], [2, 4], [3, 4]]


def test_an_error_inside_reaches_the_caller(backend):
    picked = lazy.function(lambda u, at: u[at])
    y = picked(lazy.placeholder("x", 3), lazy.placeholder("at", 1, int))
    with pytest.raises(IndexError):
        run([y], backend, x=np.ones(3), at=np.array([3]))
