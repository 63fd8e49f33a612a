"""A function's own rules cover its arguments, and it may vary with nothing else."""

import collections
import contextlib
import types

import numpy as np
import pytest

import isotach as it
from isotach import lazy, mesh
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

    with pytest.raises(it.CompileError, match=r"'clock\.time'"):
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


class Model:
    def __init__(self):
        self._w, self.table, self.time, self.rate = np.ones(3), {"k": 1.0, "w": np.ones(3)}, 0.0, 2.0
        self.inner, self.matrix = self._w[:], pytest.importorskip("scipy.sparse").eye(3, format="csr")

    @property
    def w(self):
        return self._w

    def weighted(self, g):
        return g * self.w

    def advance(self):
        self._w += 1.0
        self.time += 1.0
        self.table["k"] += 1.0
        self.table["w"] += 1.0
        self.matrix.data += 1.0


class Component(Model):
    def __call__(self, g):
        return g * self.time


def stepped_by(scale, cls=Model):
    scaled = it.custom_derivative(scale, vjp=lambda args, g: (scale(g, args[1]), None))

    def loss(u, model, steps):
        for _ in range(steps):
            model.advance()
            u = scaled(u, model)
        return u.sum()

    return it.value_and_grad(loss, "u")(np.ones(3), cls(), 3)[1]["u"]


@pytest.mark.parametrize(
    "scale",
    [
        lambda u, m: u * m.w,
        lambda u, m: m.weighted(u),
        lambda u, m: u * m.inner,
        lambda u, m: u * m.table["k"],
        lambda u, m: u * m.table["w"],
        lambda u, m: m.matrix @ u,
        lambda u, m: u * getattr(m, "ti" + "me"),
        lambda u, m, read=getattr: u * read(m, "time"),
        lambda u, m: u * m.__getattribute__("time"),
    ],
)
def test_a_vjp_may_not_read_the_state_of_its_model_by_any_way(scale):
    with pytest.raises(it.CompileError, match="after the model"):
        stepped_by(scale)


def test_a_vjp_may_not_call_a_model_that_reads_its_state():
    with pytest.raises(it.CompileError, match="after the model"):
        stepped_by(lambda u, m: m(u), Component)


def test_a_vjp_may_read_the_constants_of_a_model_that_has_state():
    assert stepped_by(lambda u, m: u * m.rate).tolist() == [8, 8, 8]


def test_a_vjp_may_not_read_a_changing_array_in_an_object_of_the_call():
    scaled = it.custom_derivative(lambda u, box: u * box.w, vjp=lambda args, g: (g * args[1].w, None))

    def loss(u, steps, changes):
        box = types.SimpleNamespace(w=np.full(1, 2.0))
        for _ in range(steps):
            if changes:
                box.w += 1.0
            u = scaled(u, box)
        return u.sum()

    assert it.value_and_grad(lambda u, n: loss(u, n, False), "u")(np.ones(1), 3)[1]["u"] == 8
    with pytest.raises(it.CompileError):
        it.value_and_grad(lambda u, n: loss(u, n, True), "u")(np.ones(1), 3)


@compiled_or_not
def test_a_later_call_may_not_change_what_a_rule_reads(wrap):
    box = types.SimpleNamespace(w=np.ones(1))
    scaled = it.custom_derivative(wrap(lambda u: 2 * u), vjp=lambda args, g: (2 * g * box.w,))

    def loss(u, work, steps):
        for _ in range(steps):
            work += 1.0
            u = scaled(u)
        return u.sum()

    gradient = it.value_and_grad(loss, "u")
    assert gradient(np.ones(1), np.ones(1), 3)[1]["u"] == 8
    with pytest.raises(it.CompileError, match="'work'"):
        gradient(np.ones(1), box.w, 3)
    assert box.w == 1


def test_a_result_that_is_a_view_may_not_outlive_its_values():
    same, twice = (
        doubling(lambda a: a),
        it.custom_derivative(lambda a: (2 * a,) * 2, vjp=lambda _, g: 2 * sum(g)),
    )
    shared = it.custom_derivative(lambda a: (2 * a, SCALE), vjp=lambda _, g: 2 * g[0])

    def next_step(u, steps):
        total, last = 0.0, np.zeros(3)
        for _ in range(steps):
            u *= 2
            total += last.sum()
            last = same(u)
        return total

    def changed(function):
        def loss(u, steps):
            first, second = function(u)
            second += 1.0
            return (first * SCALE).sum()

        return loss

    for loss in (next_step, changed(twice), changed(shared)):
        with pytest.raises(it.CompileError, match="return a copy"):
            it.value_and_grad(loss, "u")(np.ones(3), 3)


@compiled_or_not
def test_a_result_may_be_updated_in_place(wrap):
    twice = doubling(wrap(lambda a: 2 * a))

    def loss(u, v, steps):
        for _ in range(steps):
            u = twice(u)
            u *= np.sin(v + u)
            u[0] = v[1]
        return u.sum()

    check(loss, u=np.linspace(0.1, 0.3, 3), v=np.linspace(0.4, 0.9, 3), steps=3)


def test_a_rule_that_returns_nothing():
    silent = it.custom_derivative(lambda u: 2 * u, jvp=lambda *_: None, vjp=lambda *_: None)
    with pytest.raises(TypeError, match="must give"):
        it.vjp(silent, "u")(np.ones(1), cotangents={"return": 1.0})
    with pytest.raises(TypeError, match="must give"):
        it.jvp(silent)(np.ones(1), tangents={"u": 1.0})


def test_a_mesh_operator_refuses_it():
    with pytest.raises(it.CompileError, match="would lose the derivative"):
        mesh.field_operator(doubling(lambda a: 2 * a))
