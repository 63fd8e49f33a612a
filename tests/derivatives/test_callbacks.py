"""A callback never gives a silent zero, and runs once however often its step does."""

import array
import collections
import io
import random
import threading
import weakref

import numpy as np
import pytest

import isotach as it
from tests.derivatives.checks import Case, check

STASH = []
FIELD = np.ones(4)


@it.callback
def squared(a):
    return a * a


@it.callback
def square_in_place(a):
    a *= a


@it.callback
def square_by_name():
    FIELD[:] **= 2


@it.callback
def keep(a):
    STASH.append(a * a)


@it.callback
def take():
    return np.zeros(4) + STASH.pop()[0]


@it.callback
def weigh(a, weights):
    weights[:] = a + 1


class Rates:
    @it.callback
    def update(self, a):
        self.rate = float(a.sum())


RATES = Rates()
RATES.rate = 2.0


def into_an_attribute(a):
    RATES.update(a)  # here
    return RATES.rate * a[0]


def through_an_iterator(a):
    b = 1.0 * a
    b.flat[::2] = 1.0  # here
    return b.sum()


def through_a_queue(a):
    lag, b = collections.deque([0.0]), np.zeros(4)
    lag.appendleft(a[0])
    b[0] = lag.popleft()  # here
    return b.sum()


def through_packed_numbers(a):
    lag, b = array.array("d", [0.0]), np.zeros(4)
    lag.insert(0, a[0])
    b[0] = lag.pop(0)  # here
    return b.sum()


LONG = [0.0] * 100


@it.callback
def replace_the_first(value):
    LONG[0] = value


def through_a_long_list(a):
    replace_the_first(a[0])
    return float(it.callback(lambda: LONG[0])())  # here


@it.callback
def diagnose(out, a):
    out["peak"] = a.max()


def through_a_new_key(a):
    out = {}
    diagnose(out, a)
    return float(out["peak"])  # here


WORK = np.zeros(8)
WRITTEN, READ, STREAM = WORK[:4], WORK[:4], io.BytesIO()
BY_REFERENCE, BY_PROXY = weakref.ref(FIELD), weakref.proxy(FIELD)


@it.callback
def leave(a):
    WRITTEN[:] = a
    STREAM.write(a.tobytes())


def through_another_view(a):
    leave(a)
    return float(it.callback(lambda: READ.sum())())  # here


def through_a_stream(a):
    leave(a)
    return float(it.callback(lambda: np.frombuffer(STREAM.getvalue())[-1])())  # here


def through_a_weak_reference(a):  # here
    return a[0] + float(it.callback(lambda: BY_REFERENCE().sum())())


def through_a_proxy(a):  # here
    return a[0] + float(it.callback(lambda: BY_PROXY.sum())())


def through_a_result(a):
    return squared(a).sum()  # here


def through_a_number(a):
    return float(squared(a[0]))  # here


def in_place(a):
    square_in_place(a)  # here
    return a.sum()


def in_a_temporary(a):
    b = 1.0 * a
    square_in_place(b)  # here
    return b.sum()


def by_a_global(a):
    square_by_name()  # here
    return a.sum()


def into_another_array(a):
    weights = np.zeros(4)
    weigh(a, weights)  # here
    return weights @ a


def unmarked(a):
    return np.i0(a).sum()  # here


def after_a_harmless_one(a):
    Forcing().update(0)
    b = squared(a)  # here
    return b.sum()


def a_routine_with_no_rule(a):
    return np.histogram(a, 2, weights=a)[0].sum()  # here


@pytest.mark.parametrize(
    "function",
    [
        through_a_result,
        through_a_number,
        in_place,
        in_a_temporary,
        by_a_global,
        into_another_array,
        into_an_attribute,
        unmarked,
        after_a_harmless_one,
        a_routine_with_no_rule,
        through_an_iterator,
        through_a_queue,
        through_packed_numbers,
        through_a_long_list,
        through_a_new_key,
        through_another_view,
        through_a_stream,
        through_a_weak_reference,
        through_a_proxy,
    ],
)
def test_on_a_differentiated_path(function, backend):
    for call in (
        it.value_and_grad(function, "a", backend=backend),
        lambda a: it.jvp(function, backend=backend)(a, tangents={"a": 1.0}),
    ):
        with pytest.raises(it.CompileError, match="no derivative") as caught:
            call(FIELD)
        assert caught.value.location.text.endswith("# here")
        assert FIELD.flags.writeable and (FIELD == 1).all()


GAIN, SCALE = 2.0, 3.0


class Tuned:
    shared = 2.0

    def __init__(self):
        self.k, self.pair, self.stored, self.past, self.out = 2.0, (2.0, 3.0), 1.0, [1.0], np.zeros(1)
        self.table = {}


@it.callback
def read(c):
    return float(c.k * c.shared * c.pair[0] * c.stored * c.past[-1] * GAIN)


@it.callback
def put(c):
    c.out[0] = c.k


def reads(c, x):
    return x * read(c)  # here


def stores(c, x):
    c.stored = x * x
    return read(c)  # here


def stores_a_tuple(c, x):
    c.pair = (x * x, 1.0)
    return read(c)  # here


def appends(c, x):
    c.past.append(x * x)
    return read(c)  # here


def pops(c, x):
    return float(c.past.pop())  # here


def looks_back(c, x):
    print(x)
    c.out += x
    for _ in range(int(x)):
        c.past.append(c.k)
    return float(c.past[-1])  # here


def adds_a_key(c, x):
    c.table["new"] = x * x
    return total(c.table)  # here


@it.callback
def total(table):
    return float(sum(table.values()))


def iterates(c, x):
    c.table["new"], found = x * x, 0.0
    for value in c.table.values():  # here
        found += float(value)
    return found + c.out.sum()


@it.callback
def fit(c):
    c.stored = np.polyfit([0.0, 1.0], [0.0, c.k], 1)[0]


def of_no_known_type(c, x):
    fit(c)  # here
    return float(c.stored) + c.out.sum()


def fills_with_the_same(c, x):
    weigh(np.full(1, x - 2.0), c.out)  # here
    return c.out.sum()


def fills(c, x):
    put(c)  # here
    return c.out.sum()


@pytest.mark.parametrize(
    ("function", "path"),
    [
        *((reads, path) for path in ("c.k", "c.pair", "c.past", "Tuned.shared", "GAIN")),
        *(
            (function, "x")
            for function in (stores, stores_a_tuple, appends, adds_a_key, iterates, fills_with_the_same)
        ),
        (fills, "c.k"),
        (of_no_known_type, "c.k"),
        (pops, "c.past"),
        (looks_back, "c.k"),
    ],
)
def test_a_callback_that_can_read_a_number_that_varies(function, path, backend):
    with pytest.raises(it.CompileError, match="no derivative") as caught:
        it.value_and_grad(function, path, backend=backend)(Tuned(), 1.0)
    assert caught.value.location.text.endswith("# here")


def test_a_callback_beside_numbers_that_it_cannot_read():
    def function(c, other):
        other.stored = other.k * SCALE
        return other.stored * read(c)

    found = it.value_and_grad(function, ["other.k", "SCALE"])(Tuned(), Tuned())[1]
    assert found == {"other.k": 48, "SCALE": 32}


def test_from_one_callback_to_another():
    def function(a):
        keep(a)
        a[:] = take()
        return a.sum()

    with pytest.raises(it.CompileError, match="no derivative"):
        it.value_and_grad(function, "a")(np.ones(4))


class Forcing:
    def __init__(self):
        self.field, self.calls = np.zeros(4), 0

    @it.callback
    def update(self, step):
        self.calls += 1
        self.field[:] = np.cos(step + np.arange(4))


def test_constants_from_python_are_asked_for_once(backend):
    def model(u, forcing, rng, steps):
        for step in range(steps):
            forcing.update(step)
            u *= 1 + 0.1 * np.sin(u * forcing.field + rng.normal(size=4))
        return u.sum()

    def make():
        return {"u": np.linspace(1, 2, 4), "forcing": Forcing(), "rng": np.random.default_rng(0), "steps": 9}

    assert Case(model, make, ["u"], backend, memory=200).check(same_effects=False)
    given = make()
    it.value_and_grad(model, "u", memory=200, backend=backend)(**given)
    assert given["forcing"].calls == 9


def test_constants_of_a_type_that_is_made_known():
    @it.callback
    def observed(step):
        return np.fromiter(random.Random(step).sample(range(9), 4), float) / 9

    def model(u, steps):
        seen = np.empty(4)
        for step in range(steps):
            seen[...] = observed(step)
            u *= np.cos(u * seen) + float(observed(step + 1)[0])
        return u.sum()

    check(model, u=np.linspace(0.1, 1, 4), steps=3)
    with pytest.raises(it.CompileError, match=r"array\[\.\.\.\] = value"):
        it.value_and_grad(lambda u: np.sum(u * observed(0)), "u")(np.ones(4))


def test_what_a_callback_writes_is_an_output_of_the_tangent_model(backend):
    def marked(a, out):
        weigh(a, out)  # here

    def unmarked(a, out):
        out[:] = np.i0(a)  # here

    for function in (marked, unmarked):
        derivative = it.jvp(function, backend=backend)
        with pytest.raises(it.CompileError, match="no derivative") as caught:
            derivative(np.ones(4), np.zeros(4), tangents={"a": 1.0})
        assert caught.value.location.text.endswith("# here")
        derivative(np.ones(4), np.zeros(4), tangents={})


def test_a_callback_may_decide_a_branch():
    @it.callback
    def is_small(u):
        return bool(u.max() < 0.1)

    def model(u):
        while not is_small(u):
            u *= 0.5 * np.cos(u)
        return u.sum()

    check(model, u=np.linspace(0.1, 1, 4))


@it.custom_derivative(
    jvp=lambda args, tangents: 3 * args[0] ** 2 * tangents[0] * args[1] + args[0] ** 3 * tangents[1],
    vjp=lambda args, g: (3 * args[0] ** 2 * g * args[1], np.sum(args[0] ** 3 * g)),
)
@it.callback
def cubed(a, scale):
    return np.array([value**3 for value in a.tolist()]) * scale


def test_a_callback_with_rules(backend):
    def model(a, scale, steps):
        for _ in range(steps):
            a[1:] = np.sin(cubed(a[:-1], scale=scale))
        return a

    check(model, backend=backend, a=np.linspace(0.5, 1, 5), scale=0.7, steps=3)


def test_a_function_with_rules():
    rounded = it.custom_derivative(lambda a: np.round(a), vjp=lambda args, g: (g,))
    function = it.value_and_grad(lambda a: np.sum(rounded(a) ** 2), "a")
    assert function(np.array([0.9, 2.2]))[1]["a"].tolist() == [2, 4]
    assert it.program(lambda a: rounded(a), strict=True)(np.array([0.9])) == rounded(np.array([0.9])) == 1
    with pytest.raises(it.CompileError, match="no jvp="):
        it.jvp(rounded)(np.ones(2), tangents={"a": 1.0})


def test_results_of_another_shape():
    @it.callback
    def ends(a):
        return np.array([a[0], a[-1]]), float(a[1])

    def back(args, cotangents):
        return (np.array([cotangents[0][0], cotangents[1], cotangents[0][1]]),)

    def loss(a, rule):
        pair, middle = rule(a)
        return pair @ pair + middle

    declared = it.custom_derivative(ends, vjp=back, like=lambda a: (a[:2], 0.0))
    assert it.value_and_grad(loss, "a")(np.array([1.0, 2.0, 3.0]), declared)[1]["a"].tolist() == [2, 1, 6]
    undeclared = it.custom_derivative(it.callback(lambda a: a[:2]), vjp=back)
    with pytest.raises(ValueError, match="like="):
        it.value_and_grad(lambda a: undeclared(a).sum(), "a")(np.ones(3))


def dace_inhibitor(function):
    return function


class Stepper:
    def __init__(self):
        self.q, self.substeps = np.arange(3.0), 4

    @dace_inhibitor
    def substep(self, dt):
        return dt / self.substeps

    def __call__(self, dt):
        return np.sum(self.q**2) * self.substep(dt)


def test_arithmetic_that_is_marked_for_dace_is_followed():
    _, gradients = it.value_and_grad(Stepper(), ["self.q", "dt"], backend="numpy")(2.0)
    assert gradients["self.q"].tolist() == [0, 1, 2] and gradients["dt"] == 1.25


def test_an_array_on_borrowed_memory_stays_writable(backend):
    def model(a):
        a *= a
        look(a)
        return a.sum()

    look = it.callback(lambda a: None)
    borrowed = np.lib.stride_tricks.as_strided(np.ones(4))
    differentiated = it.value_and_grad(it.program(model, backend), ["a"])
    with pytest.raises(it.CompileError, match="borrowed memory"):
        differentiated(borrowed)
    assert borrowed.flags.writeable and (differentiated(borrowed[...])[1]["a"] == 2).all()


def test_a_local_function_reaches_only_the_globals_that_it_names():
    def scaled(a):
        return a.sum() * float(it.callback(lambda: GAIN)())

    assert it.value_and_grad(scaled, "a", backend="numpy")(FIELD)[1]["a"].tolist() == [GAIN] * 4


def test_a_callback_may_reach_an_object_of_each_thread():
    class Log(threading.local):
        def note(self, a):
            self.last = float(a.max())

    def noted(a, log):
        log.note(a)
        return a @ a

    assert it.value_and_grad(noted, "a", backend="numpy")(np.ones(2), Log())[1]["a"].tolist() == [2, 2]


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_a_generator_that_the_model_seeds(make):
    def loss(u, steps):
        rng = make(1)
        for _ in range(steps):
            u = u * rng.uniform(size=3)
        return u.sum()

    found = it.value_and_grad(loss, "u")(np.ones(3), 4)[1]["u"]
    np.testing.assert_allclose(found, make(1).uniform(size=(4, 3)).prod(axis=0))
