"""Constants: lazy arrays whose values are known."""

import copy

import numpy as np
import pytest

from isotach import lazy
from tests.array.harness import assert_same, execute, inputs, leaves
from tests.lazy.test_graphs import expressions


@pytest.mark.parametrize("source", expressions())
def test_gives_what_numpy_gives_at_once(source):
    constants = {name: lazy.constant(value) for name, value in inputs().items() if np.ndim(value)}
    with np.errstate(all="ignore"):
        expected, results = (leaves(execute(source, inputs() | names)) for names in ({}, constants))
    for result, wanted in zip(results, expected, strict=True):
        assert_same(np.asarray(result), np.asarray(wanted))


@pytest.mark.parametrize(
    "source",
    [
        "c[0] = 1",
        "np.add(c, 1, out=c)",
        "np.add.at(c, [0], 1)",
        "c.fill(1)",
        "np.copyto(c[1:], 1)",
        "np.asarray(c)[0] = 1",
        "np.asarray(c + 1)[0] = 1",
        "plain += c",
    ],
)
def test_nothing_can_change_one(source):
    c = lazy.constant(np.zeros(3))
    with pytest.raises((TypeError, ValueError), match=r"changed|in place|read-only"):
        execute(source, {"c": c, "plain": np.ones(3)})
    assert c.tolist() == [0, 0, 0]


def test_one_keeps_the_values_that_it_was_made_from():
    plain = np.ones(3)
    c = lazy.constant(plain)
    _, view = np.broadcast_arrays(c, plain)
    plain[:] = 7
    assert c.tolist() == view.tolist() == copy.deepcopy(c).tolist() == [1, 1, 1]
    assert lazy.constant(plain, copy=False).value is plain and not plain.flags.writeable


def test_one_without_dimensions_acts_as_a_number():
    total = lazy.constant([1, 2]).sum()
    assert isinstance(total, lazy.Constant)
    assert (int(total), float(total / 2), "abcd"[total], f"{total:03d}") == (3, 1.5, "d", "003")
    assert total > 2 and not total > 3


def test_equal_constants_are_one_node_and_unequal_ones_are_not(backend):
    x, weights = lazy.placeholder("x", (2, 2)), np.arange(4.0).reshape(2, 2)
    c = lazy.constant(weights)
    twice = lazy.compile({"y": np.exp(x * (c + 1)) - np.exp(x * (1 + c))}, backend=backend)
    assert str(twice.lower(x=weights)).count("exp(") == 1
    bits = lazy.constant(weights.view(np.int64))
    outputs = {"c": x * c, "T": x * c.T, "flat": x.ravel() * c.ravel(), "bits": x * bits}
    expected = [weights, weights.T, weights.ravel(), weights.view(np.int64)]
    results = lazy.compile(outputs, backend=backend)(x=np.ones((2, 2)))
    for result, wanted in zip(results.values(), expected, strict=True):
        np.testing.assert_array_equal(result, wanted)


@pytest.mark.parametrize("indices", [[0, 255], [256, 3], [-1, 299], []])
def test_constants_index_and_are_indexed(backend, indices):
    values, at = np.arange(300.0), np.array(indices, int)
    x, where = lazy.placeholder_like("x", values), lazy.placeholder_like("where", at)
    outputs = {"a": x[lazy.constant(at)], "b": lazy.constant(values)[where]}
    for result in lazy.compile(outputs, backend=backend)(x=values, where=at).values():
        np.testing.assert_array_equal(result, values[at])


def test_a_constant_index_out_of_bounds_raises():
    with pytest.raises(IndexError):
        lazy.compile({"y": lazy.placeholder("x", 4)[lazy.constant([4])]}, backend="numpy")(x=np.ones(4))
