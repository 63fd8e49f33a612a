"""A function's own rules cover its arguments, and it may vary with nothing else."""

import collections
import contextlib
import types

import numpy as np
import pytest

import isotach as it
from isotach import lazy
from isotach.gtscript import PARALLEL, Field, computation, interval
from tests.derivatives.checks import check

Pair = collections.namedtuple("Pair", "x y")
SCALE = np.array([2.0, 3.0, 4.0])
RATE = 0.5
compiled_or_not = pytest.mark.parametrize(
    "wrap", [lambda function: function, it.callback], ids=["compiled", "python"]
)


def doubling(function, **options):
    return it.custom_derivative(
        function,
        jvp=lambda args, tangents: 2 * tangents[0],
        vjp=lambda args, g: (2 * g, *[None] * len(args[1:])),
        **options,
    )


@compiled_or_not
@pytest.mark.parametrize(
    ("make", "keys"),
    [
        (lambda x, y: (x, y), (0, 1)),
        (lambda x, y: [x, y], (0, 1)),
        (lambda x, y: Pair(x, y), (0, 1)),
        (lambda x, y: {"y": y, "x": x}, ("x", "y")),
    ],
    ids=["tuple", "list", "named", "dict"],
)
def test_nests_of_arguments(make, keys, wrap):
    x, y = keys
    product = it.custom_derivative(
        wrap(lambda pair: pair[x] * pair[y]),
        jvp=lambda args, tangents: tangents[0][x] * args[0][y] + tangents[0][y] * args[0][x],
        vjp=lambda args, g: (make(g * args[0][y], np.sum(g * args[0][x])),),
        like=lambda pair: pair[x],
    )
    a = np.arange(1.0, 4.0)
    check(lambda a, b: np.sin(product(make(a, b))), a=a, b=0.7)
    found = it.value_and_grad(lambda pair: product(pair).sum(), "pair")(make(a, 0.7))[1]["pair"]
    assert (found[x].tolist(), found[y]) == ([0.7] * 3, 6.0)


def test_none_stands_for_a_whole_nest():
    scaled = doubling(lambda a, more: 2 * a + 0 * more["w"][0])
    found = it.value_and_grad(lambda a, w: scaled(a, {"w": [w], "name": "w"}).sum(), ["a", "w"])(
        np.ones(2), 1.0
    )
    assert (found[1]["a"].tolist(), found[1]["w"]) == ([2, 2], 0)


@pytest.mark.parametrize(("given", "words"), [({"b": 1.0}, "keys"), ([1.0], "dict")])
def test_a_gradient_of_another_outline(given, words):
    first = it.custom_derivative(lambda items: items["a"], vjp=lambda args, g: (given,))
    with pytest.raises(TypeError, match=words):
        it.value_and_grad(lambda a: first({"a": a}), "a")(1.0)


@compiled_or_not
@pytest.mark.parametrize("wrt", ["box.k", "box.w", "SCALE", "RATE"])
def test_an_input_that_is_no_argument(wrt, wrap):
    weighted = doubling(wrap(lambda a, box: a * box.k * box.w * SCALE * RATE))

    def loss(a, box):
        return weighted(a, box).sum() + 0 * SCALE[0] * RATE

    args = np.ones(3), types.SimpleNamespace(k=2.0, w=np.ones(3))
    with pytest.raises(it.CompileError, match="positional arguments"):
        it.value_and_grad(loss, wrt)(*args)
    with pytest.raises(it.CompileError, match="positional arguments"):
        it.jvp(loss)(*args, tangents={wrt: 1.0})
    assert it.value_and_grad(loss, "a")(*args)[1]["a"].tolist() == [2, 2, 2]


@compiled_or_not
def test_an_argument_that_is_also_read_by_name(wrap):
    weighted = doubling(wrap(lambda a: a * SCALE))
    with pytest.raises(it.CompileError, match="positional arguments"):
        it.value_and_grad(lambda a: weighted(a).sum(), "a")(SCALE)


@compiled_or_not
def test_its_own_earlier_result(wrap):
    stepped = doubling(wrap(lambda a, box: 2 * a + box.last))

    def loss(a, box, steps):
        for _ in range(steps):
            box.last[...] = stepped(a, box)
        return box.last.sum()

    with pytest.raises(it.CompileError, match="positional arguments"):
        it.value_and_grad(loss, "a")(np.ones(2), types.SimpleNamespace(last=np.zeros(2)), 3)


def test_python_may_not_read_what_the_call_changes():
    timed = doubling(it.callback(lambda a, clock: 2 * a + clock.time))

    def loss(a, clock, steps):
        for _ in range(steps):
            clock.time += 1.0
            a = np.sin(timed(a, clock))
        return a.sum()

    with pytest.raises(it.CompileError, match="'clock'"):
        it.value_and_grad(loss, "a")(np.ones(2), types.SimpleNamespace(time=0.0), 3)


def test_a_keyword_that_varies():
    scaled = it.custom_derivative(lambda a, *, k: a * k, vjp=lambda args, g, k: (g * k,))

    def loss(a, k):
        return scaled(a, k=k).sum()

    assert it.value_and_grad(loss, "a")(np.ones(2), 3.0)[1]["a"].tolist() == [3, 3]
    with pytest.raises(it.CompileError, match="positional arguments"):
        it.value_and_grad(loss, "k")(np.ones(2), 3.0)


@pytest.mark.parametrize("a", [2.0, np.full(3, 2.0)], ids=["number", "array"])
def test_an_input_inside_a_function_that_it_is_given(a):
    applied = doubling(it.callback(lambda u, function: function(u)))

    def loss(u, a):
        return applied(u, lambda x: x * a).sum()

    with pytest.raises(it.CompileError, match="positional arguments"):
        it.value_and_grad(loss, "a")(np.ones(3), a)
    assert it.value_and_grad(loss, "u")(np.ones(3), a)[1]["u"].tolist() == [2, 2, 2]


def test_the_keywords_of_each_step_are_kept():
    scaled = it.custom_derivative(lambda u, *, p: u * p["k"], vjp=lambda args, g, p: (g * p["k"],))

    def loss(u, steps):
        for step in range(steps):
            u = scaled(u, p={"k": 1.0 + step})
        return u.sum()

    assert it.value_and_grad(loss, "u")(np.ones(1), 4)[1]["u"] == 24


@pytest.mark.parametrize("how", ["made anew", "assigned", "made once and assigned", "filled"])
def test_a_vjp_may_not_read_an_object_of_a_later_step(how):
    scaled = it.custom_derivative(
        lambda u, box: u * box.k,
        jvp=lambda args, t: t[0] * args[1].k,
        vjp=lambda args, g: (g * args[1].k, None),
    )

    def loss(u, box, steps):
        box = types.SimpleNamespace(k=1.0) if how == "made once and assigned" else box
        for step in range(steps):
            if how == "filled":
                box.k[...] = 1.0 + step
            elif how != "made anew":
                box.k = 1.0 + step
            u = scaled(u, types.SimpleNamespace(k=1.0 + step) if how == "made anew" else box)
        return u.sum()

    def arguments():
        return np.ones(1), types.SimpleNamespace(k=np.ones(1) if how == "filled" else 1.0), 4

    with pytest.raises(it.CompileError):
        it.value_and_grad(loss, "u")(*arguments())
    with contextlib.suppress(it.CompileError):
        assert it.jvp(loss)(*arguments(), tangents={"u": 1.0})[1]["return"] == 24


def test_a_function_that_returns_its_argument():
    clipped = doubling(lambda a: a)

    def stepped(u, steps):
        for _ in range(steps):
            u += clipped(u)
        return u.sum()

    def changed(u):
        v = clipped(u)
        v *= 2
        return u.sum()

    assert it.value_and_grad(stepped, "u")(np.ones(1), 2)[1]["u"] == 9
    with pytest.raises(it.CompileError, match="return a copy"):
        it.value_and_grad(changed, "u")(np.ones(1))
    clipped = doubling(it.callback(lambda a: a))
    with pytest.raises(ValueError, match="return a copy"):
        it.value_and_grad(changed, "u")(np.ones(1))


@pytest.mark.parametrize(("dtype", "factor"), [(float, 1j), (np.float32, np.float64(1))])
def test_a_result_of_a_wider_type(dtype, factor):
    widened = doubling(it.callback(lambda a: a * factor))
    with pytest.raises(TypeError, match="like="):
        it.value_and_grad(lambda a: abs(widened(a)).sum(), "a")(np.ones(2, dtype))


def test_a_table_is_not_copied():
    looked_up = doubling(lambda a, tables: a * tables["t"][0])
    gradient = it.value_and_grad(lambda a, table: looked_up(a, {"t": table}).sum(), "a", backend="numpy")
    program = gradient.lower(np.ones(()), np.ones((5, 5))).program
    assert [buffer.kind for buffer in program.buffers if buffer.rank == 2] == ["argument"]


def test_the_other_front_ends_refuse_it():
    doubled = doubling(lambda x: x * x)

    def square(q: Field[np.float64]):
        with computation(PARALLEL), interval(...):
            q = doubled(q)

    with pytest.raises(it.CompileError, match="would lose the derivative"):
        it.stencil(square)(np.ones((1, 1, 1)))
    with pytest.raises(TypeError, match="would lose the derivative"):
        doubled(lazy.placeholder("x", (2,), float))
