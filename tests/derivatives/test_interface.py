"""Paths, results and errors; each kind of callable; derivatives of derivatives; the tools."""

import pickle
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest

import isotach as it
from isotach import lazy, mesh
from isotach.gtscript import PARALLEL, Field, computation, interval
from tests.derivatives.checks import Case, check
from tests.fuzz.checks import threads

WEIGHTS = np.array([1.0, 2.0, 3.0])


def smooth(q: Field[np.float64], out: Field[np.float64], *, nu: float):
    with computation(PARALLEL), interval(...):
        out = q + nu * q * (q[1, 0, 0] + q[0, -1, 0])


def cubes(a, scale=2.0):
    return scale * np.sum(WEIGHTS * a**3)


def test_results(backend):
    a = np.array([1.0, 2.0, 3.0])
    value, gradients = it.value_and_grad(cubes, ["a", "scale", "WEIGHTS"], backend=backend)(a, 1.0)
    assert type(value) is np.float64 and type(gradients["scale"]) is float
    np.testing.assert_equal(
        (value, gradients), (98.0, {"a": [3, 24, 81], "scale": 98, "WEIGHTS": [1, 8, 27]})
    )
    assert it.jvp(cubes, backend=backend)(a, tangents={"a": 1.0}) == (196.0, {"return": 216.0})
    _, gradients = it.vjp(cubes, "a", backend=backend)(a=a, cotangents={"return": 0.5})
    assert gradients["a"].tolist() == [3, 24, 81]


def test_a_gradient_has_the_type_and_order_of_its_input():
    a = np.asfortranarray(np.ones((2, 3), np.float32))
    _, gradients = it.value_and_grad(lambda a, b: np.sum(a * a), ["a", "b"])(a, np.ones(2))
    assert gradients["a"].dtype == np.float32 and gradients["a"].flags.f_contiguous
    assert gradients["b"].tolist() == [0, 0]


class Pair(NamedTuple):
    first: float
    second: np.ndarray


@dataclass
class Air(it.State):
    t: it.Quantity = field(metadata={"dims": ("i", "j", "k"), "units": "K"})
    time: float = 2.0


def test_containers():
    def function(air, params, pair):
        return air.time * air.t.field.sum() * params["w"][1][0] + pair.first * pair.second[0]

    air = Air.zeros(it.QuantityFactory((1, 1, 1), halo=1))
    air.t.field[...] = 5.0
    params, pair = {"w": [1.0, np.array([3.0])], "name": "x"}, Pair(7.0, np.array([4.0]))
    _, found = it.value_and_grad(function, ["air", "params", "pair", "pair.first"])(air, params, pair)
    assert found["air"]["time"] == 15 and found["air"]["t"].sum() == found["air"]["t"][1, 1, 0] == 6
    np.testing.assert_equal(found["params"], {"w": [0.0, [10.0]], "name": None})
    assert found["pair"] == Pair(4.0, [7.0]) and found["pair.first"] == 4.0


def test_tangents_of_all_that_is_written():
    def function(air, out, unread):
        air.t.field[...] *= 2.0
        air.time = air.time**2
        out["sum"] = air.t.field * air.time
        return None

    air = Air.zeros(it.QuantityFactory((1, 1, 1), halo=0))
    _, tangents = it.jvp(function)(air, {"sum": None}, np.ones(2), tangents={"air.t": 1.0, "air.time": 1.0})
    np.testing.assert_equal(tangents, {"air.t": [[[2.0]]], "air.time": 4.0, "out['sum']": [[[8.0]]]})


def test_seeds_count_as_they_are_at_the_call(backend):
    def double(a):
        a *= a

    a = np.array([3.0])
    assert it.vjp(double, "a", backend=backend)(a, cotangents={"a": a})[1]["a"] == 18
    assert it.jvp(double, backend=backend)(a, tangents={"a": a})[1]["a"] == 162


@pytest.mark.parametrize("kind", ["stencil", "frozen"])
def test_stencils(kind, backend):
    stencil, place = it.stencil(smooth, backend), {"origin": (1, 1, 0), "domain": (3, 3, 2)}

    def make():
        q = it.storage.from_array(np.random.default_rng(0).random((5, 5, 2)))
        return {"q": q, "out": q * 2, "nu": 0.3} | (place if kind == "stencil" else {})

    target = stencil if kind == "stencil" else stencil.freeze(**place)
    assert Case(target, make, ["q", "out", "nu"], backend).check()
    _, gradients = it.vjp(target, "q")(
        make()["q"], *[make()["out"]], nu=0.0, cotangents={"out": 1.0}, **place if kind == "stencil" else {}
    )
    assert gradients["q"].sum() == 18


def test_lazy_programs(backend):
    u, m = lazy.placeholder("u", ("n", 4), np.float64), lazy.placeholder("m", (4, 4), np.float64)
    dt = lazy.placeholder("dt", (), np.float64)
    program = lazy.compile({"v": u + dt * np.sin(u @ m)[::-1], "size": np.sum(u * u)}, backend=backend)
    rng = np.random.default_rng(0)
    check(program, backend=backend, u=rng.random((5, 4)), m=rng.random((4, 4)), dt=0.1)


class Model:
    def __init__(self):
        self.rate = 3.0

    def __call__(self, a):
        return self.rate * (a @ a)

    def twice(self, a):
        return 2 * self(a)


def test_objects_and_methods():
    model, a = Model(), np.array([2.0])
    for function, factor in ((model, 1), (it.program(model), 1), (model.twice, 2)):
        assert it.value_and_grad(function, ["self.rate", "a"])(a)[1] == {
            "self.rate": 4 * factor,
            "a": 12 * factor,
        }
    gradient = pickle.loads(pickle.dumps(it.value_and_grad(model, "a")))
    assert gradient(a)[1] == {"a": 12}


@pytest.mark.parametrize("log", [lambda: None, print])
def test_an_item_of_a_list_from_either_end(log):
    def function(p):
        log()
        return p[1] * p[-1] ** 2

    def stored(p, x):
        p[1] = x * x
        log()
        return p[-1] * 3.0

    gradient = it.value_and_grad(function, "p")
    assert gradient([1.0, 2.0])[1]["p"] == [0, 12] and gradient([1.0, 2.0, 3.0])[1]["p"] == [0, 9, 12]
    for path in ("p[1]", "p[-1]"):
        gradient = it.value_and_grad(function, path)
        assert [gradient(p)[1][path] for p in ([1.0, 2.0], [1.0, 2.0, 3.0])] == [
            12,
            9 if "-" not in path else 12,
        ]
    assert it.value_and_grad(stored, "x")([1.0, 2.0], 2.0)[1]["x"] == 12


@pytest.mark.parametrize("log", [lambda: None, print])
def test_a_number_of_a_class_reaches_its_instances(log):
    class Physics:
        rate = 2.0

    class Moist(Physics):
        pass

    def function(a, b):
        log()
        return a.rate * b.rate * Physics.rate

    gradient, other = it.value_and_grad(function, "Physics.rate"), Physics()
    assert gradient(Moist(), other)[1] == {"Physics.rate": 12}
    other.rate = 2.0
    assert gradient(Moist(), other)[1] == {"Physics.rate": 8}


def test_a_partial_has_the_names_of_its_function():
    assert it.value_and_grad(partial(cubes, scale=1.0), "a")(+WEIGHTS)[1]["a"].tolist() == [3, 24, 81]
    assert it.value_and_grad(partial(cubes, WEIGHTS), "scale")(1.0)[1] == {"scale": 98}


def test_the_names_of_a_seed_decide_its_axes():
    def square(q):
        q.data[...] *= q.data

    values = np.arange(4.0).reshape(2, 2)
    seed = it.Quantity(values, dims=("i", "j"), units="")
    for given in (seed, seed.transpose(("j", "i")), values):
        for derivative, keyword in ((it.jvp(square), "tangents"), (it.vjp(square, "q"), "cotangents")):
            q = it.Quantity(np.ones((2, 2)), dims=("x", "y"), units="")
            assert (derivative(q, **{keyword: {"q": given}})[1]["q"] == 2 * values).all()
    with pytest.raises(ValueError, match="dimensions"):
        it.jvp(square)(q, tangents={"q": it.Quantity(values, dims=("i", "k"), units="")})


def test_inside_a_program(backend):
    gradient = it.value_and_grad(lambda a, b, c: np.sum((a - b) ** 2) * c, ["a", "c"])

    def descend(a, b, c, steps):
        for _ in range(steps):
            _, gradients = gradient(a, b[::-1], c)
            a -= 0.25 * gradients["a"]
        return gradient(a, b, c)[1]["c"]

    a, b = np.zeros(2), np.array([8.0, 16.0])
    assert it.program(descend, backend, strict=True)(a, b, 1.0, 3) == 6**2 + 9**2
    assert a.tolist() == [14, 7]


def test_second_derivatives(backend):
    def model(u, m, steps):
        for _ in range(steps):
            u[:] = np.sin(m @ u)
        return np.sum(u**3)

    gradient = it.value_and_grad(model, ["u", "m"], memory=20_000, backend=backend)
    rng = np.random.default_rng(0)
    check(gradient, backend=backend, u=rng.random((30, 30)), m=rng.random((30, 30)) / 30, steps=4)


def test_second_derivatives_of_a_solve_for_a_vector(backend):
    gradient = it.value_and_grad(lambda m, b: b @ np.linalg.solve(m, m @ b**2 + b), "b", backend=backend)
    check(gradient, backend=backend, m=np.diag(WEIGHTS) + 0.1, b=WEIGHTS / 2)


def test_a_second_derivative_has_no_callbacks():
    def loud(a):
        print(a)
        return a @ a

    with pytest.raises(it.CompileError, match="has a callback") as caught:
        it.jvp(it.value_and_grad(loud, "a"))(WEIGHTS, tangents={"a": 1.0})
    assert "def loud" in caught.value.location.text


def rebinding(u, v, steps):
    for _ in range(steps):
        u = u * np.sin(u * v)
    return np.sum(u**3)


def swapping(u, v, steps):
    for _ in range(steps):
        v[:] = u * np.sin(u)
        u, v = v, u
    return np.sum(u**3)


@pytest.mark.parametrize("model", [rebinding, swapping])
def test_second_derivatives_of_time_levels(model):
    check(it.value_and_grad(model, "u", backend="numpy"), u=WEIGHTS / 2, v=WEIGHTS / 3, steps=3)


@pytest.mark.parametrize("reports", [False, True])
@pytest.mark.parametrize("seeds", ["tangents", "cotangents"])
def test_time_levels_inside_a_program(seeds, reports, backend):
    derivative = (it.jvp if seeds == "tangents" else partial(it.vjp, wrt="u"))(swapping, backend=backend)

    def twice(u, v, steps):
        total = np.zeros(3)
        for _ in range(2):
            total += derivative(u, v, steps, **{seeds: {"u": v}})[1]["u"]
        if reports:
            print(u, total)
        return total, u, v

    found, expected = (f(WEIGHTS / 2, WEIGHTS / 3, 3) for f in (it.program(twice, backend), twice))
    np.testing.assert_allclose(found, expected, rtol=1e-13)


def test_the_same_bits_on_any_number_of_threads():
    def function(a, places, scale):
        return np.sum(np.sin(a[places] * scale) * a[:, :1] * np.roll(a, 1, 1))

    rng = np.random.default_rng(0)
    args = rng.random((3000, 100)), rng.integers(0, 3000, 3000), 0.7
    gradient, found = it.value_and_grad(function, ["a", "scale"]), []
    for count in (1, 3):
        with threads(count):
            found.append(gradient(*args))
    np.testing.assert_equal(*found)


def test_tools_take_a_derivative(tmp_path):
    gradient, a = it.value_and_grad(lambda a: np.sum(np.log(a)), "a"), np.array([1.0, 1e-320])
    assert it.find_nan(gradient, (a,)).location.line
    assert it.profile(gradient, (a,)).kernels
    assert it.from_json(gradient.lower(a).to_json()).source == gradient.lower(a).source


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda a: it.value_and_grad(cubes, "b")(a), ValueError, "no 'b'; the arguments of this call are a"),
        (lambda a: it.value_and_grad(cubes, "a.x")(a), ValueError, "no 'a.x'; a path ends at a whole array"),
        (lambda a: it.value_and_grad(cubes, "scale")(a), ValueError, "pass that argument"),
        (lambda a: it.value_and_grad(Model(), "self.k")(a), ValueError, "that Model has no 'k'"),
        (lambda a: it.value_and_grad(Model(), "self")(a), TypeError, "name the members"),
        (lambda a: it.value_and_grad(cubes, 0), TypeError, "access path is a string"),
        (lambda a: it.value_and_grad(cubes, "a()"), ValueError, "no access path"),
        (lambda a: it.value_and_grad(cubes, []), ValueError, "at least one"),
        (lambda a: it.value_and_grad(cubes, "a", memory="1 GB"), TypeError, "number of bytes"),
        (lambda a: it.value_and_grad(cubes, "scale")(a, 2), TypeError, "must be a float .* not int"),
        (lambda a: it.value_and_grad(cubes, "a")(np.arange(3)), TypeError, "not int64"),
        (lambda a: it.value_and_grad(lambda a: a * 2, "a")(a), TypeError, "must return a float"),
        (lambda a: it.value_and_grad(cubes, "a")(a, 1.0, 2.0), TypeError, "argument"),
        (lambda a: it.value_and_grad(cubes, "a")(a[:2]), ValueError, "broadcast"),
        (lambda a: it.jvp(cubes)(a), TypeError, "tangents="),
        (lambda a: it.jvp(cubes)(a, tangents={"a": np.ones(4)}), ValueError, r"shape \(3,\).*shape \(4,\)"),
        (lambda a: it.jvp(cubes)(a, tangents={"a": "up"}), TypeError, "number or an array"),
        (lambda a: it.vjp(lambda a: a.fill(0), "a")(a, cotangents={"a": a[1:]}), ValueError, "shape"),
        (lambda a: it.vjp(lambda a: a.fill(0), "a")(a, cotangents={"return": 1.0}), TypeError, "no floats"),
        (lambda a: it.jvp(3), TypeError, "takes a function"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(call, error, message):
    a = np.ones(3)
    with pytest.raises(error, match=message):
        call(a)
    assert (a == 1).all()


def test_a_gradient_that_is_kept_is_never_written_again():
    gradient = it.value_and_grad(lambda a: np.sum(a[1:] * a[:-1]), "a")
    found = [gradient(np.full(100_000, float(n)))[1]["a"][5:] for n in range(3)]
    for n in range(3, 7):
        assert gradient(np.full(100_000, float(n)))[1]["a"][5] == 2 * n
    assert [part[0] for part in found] == [0, 2, 4]


def test_a_tangent_has_the_path_of_its_field_or_input():
    def step(alias, q, out):
        alias[...] *= 3.0
        out.ndarray[...] = 2.0 * q

    q, out = np.ones(3), mesh.zeros({mesh.Dimension("Cell"): 3})
    _, changes = it.jvp(step)(q, q, out, tangents={"q": WEIGHTS})
    assert changes.keys() == {"alias", "q", "out"}
    assert (changes["q"] == 3 * WEIGHTS).all() and (changes["out"] == 6 * WEIGHTS).all()


@pytest.mark.parametrize("wrt", ["c.a", "d['a']"])
def test_an_attribute_varies_with_its_item_of_the_dict(wrt):
    class Settings:
        pass

    gradient = it.value_and_grad(lambda c, d, x: (c.a * d["a"] * x).sum(), wrt)
    c = Settings()
    c.a = 2.0
    for d, expected in (({"a": 2.0}, 6.0), (vars(c), 12.0), (dict(vars(c)), 6.0)):
        assert gradient(c, d, np.ones(3))[1] == {wrt: expected}


def test_a_derivative_in_a_program_follows_a_level_that_may_be_the_first_array():
    gradient = it.value_and_grad(lambda u, v: (u * v).sum(), "u")

    def model(a, b, steps):
        u, v = a, b
        for _ in range(steps):
            v[...] = 2.0 * u
            u, v = v, u
        return gradient(u, a)[1]["u"], gradient(u, v)[1]["u"]

    compiled = it.program(model)
    for steps in (2, 3, 4):
        found, expected = (call(np.ones(3), np.ones(3), steps) for call in (compiled, model))
        np.testing.assert_array_equal(found, expected)
