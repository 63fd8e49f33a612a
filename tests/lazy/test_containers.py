"""Lazy arrays beside the containers that finite-element codes keep them in."""

import operator

import numpy as np
import pytest

from isotach import lazy


class Container:
    __array_ufunc__ = None

    def __init__(self, member):
        self.member = member

    def __rmul__(self, factor):
        return Container(factor * self.member)

    def __gt__(self, other):
        return Container(self.member > other)

    def __eq__(self, other):
        return Container(self.member == other)


@pytest.mark.parametrize("left", [np.ones(3), lazy.placeholder("dt", ()), lazy.constant(2.0), lazy.size("n")])
@pytest.mark.parametrize("operation", [operator.mul, operator.imul, operator.lt, operator.eq])
def test_an_operand_that_opts_out_of_ufuncs_is_deferred_to(left, operation):
    if isinstance(left, np.ndarray) and operation is operator.imul:
        left = np.float64(1)
    assert isinstance(operation(left, Container(lazy.placeholder("u", (3,)))), Container)


def test_a_scalar_meets_each_member_of_an_array_of_objects():
    dt, u = lazy.placeholder("dt", ()), lazy.placeholder("u", (3,))
    members = np.empty(2, object)
    members[0], members[1] = u, Container(-u)
    scaled = dt * members
    shifted = members[:1] - dt
    shifted += dt * 3
    program = lazy.compile({"a": scaled[0], "b": scaled[1].member, "c": shifted[0]}, backend="numpy")
    results = program(dt=2.0, u=np.arange(3.0))
    assert [y.tolist() for y in results.values()] == [[0, 2, 4], [0, -2, -4], [4, 5, 6]]
    with pytest.raises(TypeError, match="array of objects"):
        u[:2] * members


def test_listed_inputs_need_not_be_used(backend):
    x, unused = lazy.placeholder("x", (3,)), lazy.placeholder("unused", ("n",))
    program = lazy.compile({"y": x + 1}, inputs=[x, unused], backend=backend)
    assert program(x=np.zeros(3), unused=np.ones(5))["y"].tolist() == [1, 1, 1]
    with pytest.raises(ValueError, match="'unused' has shape"):
        program(x=np.zeros(3), unused=np.ones((5, 2)))


def test_a_placeholder_of_another_graph_is_not_taken_for_a_listed_one():
    old, new = lazy.placeholder("x", (3,)), lazy.placeholder("x", (3,))
    with pytest.raises(ValueError, match="not among the inputs"):
        lazy.compile({"y": old + new}, inputs=[new])
    with pytest.raises(TypeError, match="must be placeholders"):
        lazy.compile({"y": new}, inputs=[new + 1])


@pytest.mark.parametrize("dt", [0.1, 3, True, 1j, np.float64(0.1), np.array(0.1)])
def test_a_placeholder_like_a_number_promotes_as_that_does(dt):
    x = np.arange(3, dtype=np.float32)
    y = lazy.placeholder_like("dt", dt) * lazy.placeholder_like("x", x)
    result = lazy.compile({"y": y}, backend="numpy")(x=x, dt=dt)["y"]
    assert y.dtype == result.dtype == (dt * x).dtype
    np.testing.assert_array_equal(result, dt * x)


def test_memory_order_serves_only_reductions_that_ignore_it():
    x, a = lazy.placeholder("x", (3, 4)), np.arange(12.0).reshape(3, 4)
    flat = x.T[1:].ravel(order="K")
    outputs = {"most": np.max(flat), "total": flat.sum(), "row": x[0, ::-1].flatten("K")}
    most, total, row = lazy.compile(outputs, backend="numpy")(x=a).values()
    assert (most, total, row.tolist()) == (11, a[:, 1:].sum(), [3, 2, 1, 0])
    for misuse in (lambda: flat[0], lambda: flat + 1, flat.argmax, lambda: np.asarray(flat)):
        with pytest.raises(TypeError, match="order in memory"):
            misuse()
    for misuse in (lambda: x.sum() * flat, lambda: lazy.compile({"y": flat})):
        with pytest.raises(TypeError, match="Unordered"):
            misuse()
