"""Exported libraries do what a call from Python does, or say why not."""

import warnings
from copy import deepcopy
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import isotach as it
from isotach import lazy, mesh
from isotach.gtscript import PARALLEL, Field, computation, exp, interval
from tests.export.support import Library, leaves

random = np.random.default_rng(0).random
Cell, Edge = mesh.Dimension("Cell"), mesh.Dimension("Edge")
K, C2EDim = mesh.Dimension("K", mesh.DimensionKind.VERTICAL), mesh.Dimension("C2E", mesh.DimensionKind.LOCAL)
C2E = mesh.FieldOffset("C2E", source=Edge, target=(Cell, C2EDim))


@it.stencil
def smooth(q: Field[np.float64], out: Field[np.float64], nu: float):
    with computation(PARALLEL), interval(...):
        out = exp(q[1, 0, 0]) + nu * q[0, -1, 0]


def doubled(q: Field[np.float64], out: Field[np.float64]):
    with computation(PARALLEL), interval(...):
        out = 2.0 * q


@pytest.fixture(scope="module")
def smoothing(tmp_path_factory):
    q = np.zeros((4, 4, 3))
    return Library(tmp_path_factory.mktemp("a folder"), smooth, q, q.copy(), 0.5, origin=(0, 1, 0))


LAYOUTS = {
    "C": lambda a: a,
    "Fortran": np.asfortranarray,
    "section": lambda a: np.asfortranarray(np.repeat(a, 2, 0))[::2],
    "reversed": lambda a: a[::-1, ::-1, ::-1].copy()[::-1, ::-1, ::-1],
    "mixed": lambda a: a.transpose(1, 2, 0).copy().transpose(2, 0, 1),
}


@pytest.mark.parametrize("first", LAYOUTS)
@pytest.mark.parametrize("second", LAYOUTS)
def test_a_stencil_takes_any_size_and_layout(smoothing, first, second):
    q, expected = random((21, 6, 11)), np.zeros((21, 6, 11))
    out = LAYOUTS[second](expected.copy())
    smooth(q, expected, 0.25, origin=(0, 1, 0))
    smoothing(q=LAYOUTS[first](q), out=out, nu=0.25)
    assert_array_equal(out, expected)


def test_bad_arguments_are_refused_before_any_write(smoothing):
    q, out = random((5, 5, 3)), np.zeros((5, 5, 3))
    odd = np.zeros(out.nbytes + 1, np.uint8)[1:].view(float).reshape(out.shape)
    for change, message in [
        ({"nu": None}, "'nu' is missing"),
        ({"q": out[1:]}, "'q' and 'out' share memory"),
        ({"q": odd}, "'q' is not aligned"),
        ({"out": np.broadcast_to(out[0], out.shape)}, "'out' is written, but"),
        ({"origin_1": 0}, "does not hold"),
    ]:
        assert smoothing.status(**{"q": q, "out": out, "nu": 1.0} | change) == 1
        assert message in smoothing.message and not out.any()
    smoothing(q=q, out=out, nu=1.0)
    assert smoothing.message == ""


@dataclass
class Levels:
    old: np.ndarray
    new: np.ndarray
    mean: np.ndarray
    time: float = 0.0
    peak: float = 0.0


class Leapfrog:
    def __init__(self):
        self.weights, self.total, self.calls = np.array([0.25, 0.5]), np.zeros(2), 0

    def __call__(self, state, steps, dt):
        self.calls += 1
        self.total += self.weights
        for _ in range(steps):
            state.old[1:] += dt * self.total[1] * state.new[:-1]
            state.old, state.new = state.new, state.old
            state.mean = 0.5 * state.mean + state.new
            state.time += dt
        if dt > 1.0:
            raise ValueError(f"{dt} is too long")
        state.peak = float(state.new.max())
        return state.time * self.calls


def test_swaps_numbers_and_the_components_own_state(tmp_path):
    step = it.program(Leapfrog())
    library = Library(tmp_path, step, Levels(*(random((4, 3)) for _ in range(3))), 2, 0.5)
    state = Levels(*(random((9, 5)) for _ in range(3)))
    given = {f"state_{name}": np.array(value, order="F") for name, value in vars(state).items()}
    result = np.zeros(())
    for steps in (3, 0, 4):
        library(**given, steps=steps, dt=0.125, result=result)
        assert result == step(state, steps, 0.125)
        for name, value in vars(state).items():
            assert_array_equal(given[f"state_{name}"], value)
    assert library.status(**given | {"state_mean": random((9, 4))}, steps=1, dt=0.5) == 1
    assert library.status(**given, steps=1, dt=2.0) == 2
    assert "test_calls.py:" in library.message and "raise ValueError" in library.message
    with pytest.raises(ValueError):
        step(state, 1, 2.0)
    assert given["state_time"] == state.time
    assert_array_equal(given["state_new"], state.new)


def test_a_quantitys_interior_follows_its_array(tmp_path):
    @it.program
    def double(q):
        q.field[...] *= 2.0

    small, large = (it.QuantityFactory(shape, 2).ones(("i", "j")) for shape in ((3, 3, 1), (7, 5, 1)))
    data = large.data.copy()
    library = Library(tmp_path, double, small)
    library(q=data)
    double(large)
    assert_array_equal(data, large.data)
    assert "q._interior[0].start = 2" in library.header and "q_interior_0_start" not in library.types


@mesh.field_operator
def gathered(f: mesh.Field[mesh.Dims[Edge, K], float]):
    return mesh.neighbor_sum(f(C2E), axis=C2EDim)


def test_a_mesh_operator_checks_its_table(tmp_path):
    def call(table, f, out):
        provider = {"C2E": mesh.as_connectivity([Cell, C2EDim], Edge, table, skip_value=-1)}
        return (mesh.as_field([Edge, K], f),), {
            "domain": {Cell: (0, len(out)), K: (0, out.shape[1])},
            "out": mesh.as_field([Cell, K], out),
            "offset_provider": provider,
        }

    args, kwargs = call(np.array([[0, 1, 2], [2, 3, -1]]), random((4, 2)), random((2, 2)))
    library = Library(tmp_path, gathered, *args, **kwargs)
    table, f, out = np.array([[0, 5, 2], [2, 3, -1], [4, 4, 1]]), random((6, 5)), np.zeros((3, 5))
    given = {"f": f, "out": out, "domain_Cell_1": 3, "domain_K_1": 5}
    library(**given, offset_provider_C2E=table)
    args, kwargs = call(table, f, out * 0)
    gathered(*args, **kwargs)
    assert_array_equal(out, kwargs["out"].asnumpy())
    out[...] = 0.0
    for bad in (table[:, :2], table[:2], table + 3, table - 3, np.where(table == 1, 6, table)):
        assert library.status(**given, offset_provider_C2E=bad) == 1
        assert not out.any()


@it.callback
def exchange(array):
    pass


def checks_late(s, steps):
    while steps > 0:
        steps -= 1
        s.f.ndarray[...] += 1.0
        s.time += 1.0
        exchange(s.f.ndarray)
        for n in range(2):
            if n < 1:
                gathered(s.f, out=s.out, offset_provider=s.tables)


def may_not_check(s, steps):
    s.f.ndarray[...] += 1.0
    if s.f.ndarray.sum() < steps:
        gathered(s.f, out=s.out, offset_provider=s.tables)
    s.time += 1.0
    if s.f.ndarray.sum() > steps:
        return
    gathered(s.f, out=s.out, offset_provider=s.tables)


def mends_its_table(s, steps):
    s.time += steps
    s.tables["C2E"].ndarray[...] %= 4
    gathered(s.f, out=s.out, offset_provider=s.tables)


@pytest.mark.parametrize("function", [checks_late, may_not_check, mends_its_table])
def test_a_programs_tables_are_checked_ahead_if_it_will_need_them(function, tmp_path):
    def state(shift):
        table = mesh.as_connectivity([Cell, C2EDim], Edge, np.array([[0, 1, 2], [2, 3, 1]]) + shift)
        f, out = (
            mesh.as_field([Edge, K], np.arange(8.0).reshape(4, 2)),
            mesh.as_field([Cell, K], np.ones((2, 2))),
        )
        return SimpleNamespace(f=f, out=out, tables={"C2E": table}, time=0.0)

    def arguments(s):
        arrays = {"s_f": s.f, "s_out": s.out, "s_tables_C2E": s.tables["C2E"]}
        return {name: field.ndarray for name, field in arrays.items()} | {"s_time": np.array(s.time)}

    program = it.program(function)
    library = Library(tmp_path, program, state(0), 2)
    host = {"exchange": lambda array: None} if function is checks_late else {}
    for shift, steps in [(0, 3), (1, 0), (1, 3)]:
        given, expected = arguments(state(shift)), state(shift)
        is_bad = function is checks_late and shift > 0 and steps > 0
        assert library.status(**given, **host, steps=steps) == is_bad, library.message
        if is_bad:
            assert "an entry of the table 'C2E' is out of range" in library.message
        else:
            program(expected, steps)
        np.testing.assert_equal(given, arguments(expected))


def test_a_lazy_program_fills_its_results(tmp_path):
    x = lazy.placeholder("x", ("n",), np.float64)
    program = lazy.compile({"y": np.sin(x[1:]) * lazy.data(np.array([2.0])), "total": x.sum(), "x": x})
    library = Library(tmp_path, program, x=random(4))
    values = random(50)
    results = {"result_y": np.zeros(49), "result_total": np.zeros(()), "result_x": np.zeros(100)[::2]}
    library(x=values, **results)
    for name, expected in program(x=values).items():
        assert_array_equal(results[f"result_{name}"], expected)
    assert library.status(x=values, **results | {"result_y": np.zeros(50)}) == 1


def test_lazy_functions_need_no_python(tmp_path):
    weights = lazy.data(np.array([0.5, 2.0], np.float32))

    @lazy.function
    def scaled(u, rate):
        return rate * 0.5 * u * weights

    @lazy.function
    def smoothed(u, rate):
        return {"u": u + scaled(np.roll(u, 1, 0) - u, rate), "mean": u.sum() / u.shape[0], "same": u}

    outputs = {"u": lazy.placeholder("u", ("n", 2), np.float32)}
    for rate in (0.1, 0.3, np.float64(0.7)):
        outputs = smoothed(outputs["u"], rate)
    program, u = lazy.compile(outputs), random((31, 2), np.float32)
    found = Library(tmp_path, program, u=u[:4]).results(program(u=u), u=u)
    np.testing.assert_equal(found, leaves(program(u=u)))


@pytest.mark.parametrize("columns", [8, 100])
def test_blocks_of_columns_have_any_width(columns, tmp_path):
    copy = it.stencil(doubled)
    target = copy if columns == 8 else it.program(lambda q, out: copy(q, out))
    library = Library(tmp_path, target, *np.zeros((2, columns, 1, 3)))
    for shape in [(100, 1, 3), (1, 1, 5), (1, 100, 3), (7, 2, 3), (0, 1, 3)]:
        q, out = np.asfortranarray(random(shape)), np.zeros(shape, order="F")
        library(q=q, out=out)
        assert_array_equal(out, 2.0 * q)


def test_a_domain_is_never_taken_from_the_example(tmp_path):
    library = Library(tmp_path, it.stencil(doubled), *np.zeros((2, 4, 2, 3)), domain=(4, 2, 3))
    q, out = random((9, 2, 3)), np.zeros((9, 2, 3))
    assert library.status(q=q, out=out, domain_1=2, domain_2=3) == 1
    assert "'domain_0' is missing" in library.message
    library(q=q, out=out, domain_0=9, domain_1=2, domain_2=3)
    assert_array_equal(out, 2.0 * q)


def test_a_result_in_fortrans_order_may_have_one_column(tmp_path):
    def shifted(t, profile):
        return t + profile

    library = Library(tmp_path, it.program(shifted), np.ones((4, 3, 2), order="F"), np.ones((3, 2)))
    t, profile = random((1, 5, 2)), random((5, 2))
    assert_array_equal(library.results(t, t=t, profile=profile)["result"], t + profile)


def test_the_parts_of_a_complex_array_are_views(tmp_path):
    def parts(z):
        exchange(z[::-1].imag)
        return z.real.T, z.imag[1:]

    library = Library(tmp_path, it.program(parts), np.ones((3, 2), np.complex64))
    z = (random((4, 3)) + 1j).astype(np.complex64)
    expected = parts(z.conj())
    found = library.results(expected, z=z, exchange=lambda array: array.fill(-1))
    for name, leaf in leaves(expected).items():
        assert_array_equal(found[name], leaf)


def test_nested_results_and_dicts_by_keyword(tmp_path):
    @it.program
    def derivative(q, steps, *, weights):
        a, b = q * weights["state.h"], np.zeros(len(q))
        for _ in range(steps):
            a, b = a + b[:, None], b + weights["nu"] * a.sum(1)
        return (a.sum(), None, [steps + 1]), {
            "state.h": a,
            "nu": float(b.sum()),
            "more": (b, b, {"q": q}, 0.0),
        }

    def arguments(shape, steps):
        return {"q": random(shape), "steps": steps, "weights": {"state.h": random(shape), "nu": 0.25}}

    library = Library(tmp_path, derivative, **arguments((4, 3), 2))
    for shape, steps in [((9, 5), 3), ((2, 7), 0), ((0, 3), 2), ((3, 0), 1)]:
        given = arguments(shape, steps)
        expected = derivative(**given)
        found = library.results(expected, **leaves(given.pop("weights"), "weights"), **given)
        np.testing.assert_equal(found, leaves(expected))


@pytest.mark.parametrize("shape", [(0, 3), (4, 0), (0, 0)])
def test_empty_arrays(shape, tmp_path):
    @it.program
    def swap(state, own=np.zeros(shape)):  # noqa: B008
        state.old[...] = 2.0 * state.new + own.sum()
        state.old, state.new = state.new, state.old
        return state.new + 1.0, state.old.sum(), state.old[::-1].T

    def state(shape):
        return SimpleNamespace(old=random(shape), new=random(shape))

    library = Library(tmp_path, swap, state(shape))
    for given in (state(shape), state((5, 4)), state((0, 2))):
        expected = swap(after := deepcopy(given))
        found = library.results(expected, state_old=given.old, state_new=given.new)
        np.testing.assert_equal((found, vars(given)), (leaves(expected), vars(after)))


def printing(s):
    print(s.a)


def transforming(s):
    s.a[...] = np.fft.fft(s.a).real


def aliasing(s):
    s.b = s.a


def sharing(s):
    s.a = s.b = s.a + 1.0


def adding(s):
    s.extra = 1.0


def wrapping(s):
    s.byte += np.uint8(1)


def retyping(s):
    s.count = 0.5


def naming(s):
    s.label = "done"


@it.callback
def bump(s):
    s.count += 1


def bumping(s):
    bump(s)


def counting(s):
    s.count += 1 if s.count == 0 else 2


def slicing(s):
    s.a = s.b[::-1]


@pytest.mark.filterwarnings("ignore::isotach.IsotachWarning")
@pytest.mark.parametrize(
    "function",
    [
        printing,
        transforming,
        aliasing,
        sharing,
        adding,
        wrapping,
        retyping,
        naming,
        bumping,
        counting,
        slicing,
    ],
)
def test_what_needs_python_is_refused_with_its_line(function, tmp_path):
    state = SimpleNamespace(a=np.eye(3), b=np.eye(3), count=0, byte=np.uint8(0), label="")
    with pytest.raises(it.CompileError, match="cannot export") as caught:
        it.export(it.program(function), (state,), tmp_path / "out")
    assert caught.value.line == function.__code__.co_firstlineno + 1
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["", "2d", "a b", "a;b", "../a", "a_", "x" * 41, "Transfer"])
def test_bad_names(name, tmp_path):
    with pytest.raises(ValueError, match="cannot name a library"):
        it.export(smooth, (), tmp_path, name)


def test_the_same_program_exports_the_same_bytes(tmp_path):
    def files(folder, step):
        it.export(step, (Levels(*np.ones((3, 4, 3))), 2, 0.5), folder, "model")
        return {path.relative_to(folder): path.read_text() for path in folder.rglob("*.*")}

    used = it.program(Leapfrog())
    first = files(tmp_path / "first", used)
    assert first == files(tmp_path / "second", deepcopy(used))
    for mode in ("raise", "warn"):
        with np.errstate(all=mode), warnings.catch_warnings(action="error"):
            assert first == files(tmp_path / mode, used)
    assert not any(__file__ in contents for contents in first.values())


@pytest.mark.parametrize("is_same", [True, False])
def test_the_examples_answer_to_is_must_hold(is_same, tmp_path):
    @it.program
    def compare(a, b, out):
        out[...] = a if a is b else a - b

    a, b, out = random(6), random(6), np.zeros(6)
    like, unlike = (a, b) if is_same else (b, a)
    library = Library(tmp_path, compare, a, like, out)
    assert library.status(a=a, b=unlike, out=out) == 1
    assert "be the same array" in library.message and not out.any()
    library(a=a, b=like, out=out)
    assert_array_equal(out, a if is_same else a - b)


def test_a_lists_length_is_optional_and_a_complex_argument_is_not(tmp_path):
    @it.program
    def turn(fields, z):
        for field in fields:
            field *= z

    field = np.ones(3, complex)
    library = Library(tmp_path, turn, [field], 1j)
    assert library.status(fields_0=field, z_real=2.0) == 1
    library(fields_0=field, z_real=2.0, z_imag=3.0)
    assert_array_equal(field, 2 + 3j)


def test_names_go_to_their_owners_and_compile(tmp_path):
    @it.program
    def named(Δt, t, _a, a, result, SIZE_MAX, int64_t, température):
        a[...] = Δt + t + _a + result + SIZE_MAX + int64_t + température
        return a.sum()

    library = Library(tmp_path, named, 1.0, 1.0, 1.0, np.ones(2), *[1.0] * 4)
    names = "delta_t t a_2 a result_2 SIZE_MAX_ int64_t_ temperature result"
    assert list(library.types) == names.split()
    assert library.types["a"] == "model_array"


def test_a_gradient_with_checkpoints(tmp_path):
    def misfit(u, nu, steps):
        for _ in range(steps):
            u[1:-1] += nu * u[1:-1] * (u[2:] - 2.0 * u[1:-1] + u[:-2])
        return np.sum(u**2)

    gradient = it.value_and_grad(misfit, ["u", "nu"], memory=4000)
    library = Library(tmp_path, gradient, random((9,)), 0.1, 3)
    for size, steps in [(50, 40), (3, 0)]:
        u = random((size,))
        expected = gradient(u.copy(), 0.1, steps)
        np.testing.assert_equal(library.results(expected, u=u, nu=0.1, steps=steps), leaves(expected))
