"""Arrays with a short contiguous axis get code of their own, with the results of NumPy."""

from functools import partial

import numpy as np
import pytest

import isotach as it
from isotach.analysis.stages import is_regular, to_stages
from isotach.gtscript import IJ, PARALLEL, Field, K, computation, exp, interval
from isotach.ir import Kernel, Parallel, visit
from isotach.transforms.layouts import axis_order
from tests.array.harness import Snippet
from tests.array.random_programs import arguments, program
from tests.fuzz.checks import check_backend, check_program, threads
from tests.fuzz.generator import generate
from tests.fuzz.inputs import Caller
from tests.seeds import seeds


def lengths(x):
    return np.sqrt((x * x).sum(axis=-1))


def diffuse(u):
    u[1:-1, 1:-1] += 0.1 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4.0 * u[1:-1, 1:-1])
    return u


def wrap(a):
    b = a.copy()
    b[-2:] = a[2:4]
    c = b.copy()
    c[:2], c[1:-1, 1:, 1] = b[-4:-2], a[2:, :-1, 0]
    return c


def weigh(x):
    return x / x.max(axis=-1, keepdims=True) - x[0, 0]


def box_ranks(function, *args):
    body = it.program(function).lower(*args).optimised.body
    return {len(stmt.axes) for stmt in visit.statements(body) if isinstance(stmt, Parallel)}


def test_components_are_unrolled_unless_their_rows_can_run_as_one():
    field = np.ones((140, 150, 3))
    assert box_ranks(lambda x, w: x * w[:, :, None], field, np.ones((140, 150))) == {2}
    assert box_ranks(diffuse, field) == {3}


def test_a_small_first_call_leaves_large_arrays_their_own_code():
    compiled, rng = it.program(lengths), np.random.default_rng(0)
    contracts = []
    for shape in ((5, 3), (4000, 9), (20000, 3), (30000, 3), (20000, 2)):
        x = rng.random(shape)
        np.testing.assert_allclose(compiled(x), lengths(x), rtol=1e-15)
        contracts.append(compiled.dispatcher.bind((x,), {}).contract)
    assert [contracts.index(contract) for contract in contracts] == [0, 0, 2, 2, 4]


def test_sums_have_the_same_bits_in_either_code():
    x = np.random.default_rng(0).normal(size=(8000, 5))
    np.testing.assert_array_equal(it.program(lengths)(x)[:50], it.program(lengths)(x[:50]))


def test_powers_have_the_same_bits_in_either_code():
    @it.stencil
    def by_level(q: Field[np.float64], out: Field[np.float64], weight: Field[IJ, np.float64]):
        with computation(PARALLEL), interval(...):
            out = weight * q ** (K * 0.5 + 0.25)

    def levels(x):
        by_level(x, out := np.empty_like(x), np.ones(x.shape[:2]))
        return out

    x = np.random.default_rng(0).random((120, 100, 3))
    for function, exponent in (
        (levels, np.array([0.25, 0.75, 1.25])),
        (it.program(lambda x: x ** (x.shape[-1] / 2)), 1.5),
        (it.program(lambda x: x ** np.full(x.shape, x.shape[-1] / 2)), 1.5),
    ):
        np.testing.assert_allclose(found := function(x), x**exponent, rtol=1e-15)
        np.testing.assert_array_equal(found[:9], function(x[:9]))


@pytest.mark.parametrize("function", [diffuse, wrap, weigh])
@pytest.mark.parametrize("shape", [(250, 91, 3), (170, 105, 2, 2)])
def test_against_numpy_on_any_threads_and_windows(function, shape):
    whole, compiled = np.random.default_rng(0).random(shape), it.program(function)
    for count, window in ((1, np.s_[...]), (3, np.s_[...]), (2, np.s_[1:, 2:-3]), (2, np.s_[:, ::2])):
        with threads(count):
            np.testing.assert_array_equal(compiled(whole.copy()[window]), function(whole.copy()[window]))


@pytest.mark.parametrize("seed", seeds(8))
def test_random_programs(seed, monkeypatch):
    monkeypatch.setattr("isotach.frontend.specialisation._FEWEST_POINTS", 1)
    sizes = {"n": 11, "m": 4} if seed % 2 else {"n": 5, "m": 13, "layout": "F"}
    Snippet(program(seed), "cpu").check(partial(arguments, seed, **sizes), exact=True)


@pytest.mark.parametrize("seed", seeds(4))
def test_random_stencils_on_a_few_levels(seed, monkeypatch):
    def domains(self):
        levels = max(self.stencil.domain_info.min_sequential_axis_size, 1 + seed % 4)
        return [((19, 11, levels), 1), ((10, 23, levels), 3)] * 2

    monkeypatch.setattr("isotach.frontend.specialisation._FEWEST_COLUMNS", 1)
    monkeypatch.setattr("isotach.transforms.layouts._HEAVY_PER_ACCESS", 20 * (seed % 2))
    monkeypatch.setattr(Caller, "domains", domains)
    monkeypatch.setattr(Caller, "layout", lambda self, name: "C")
    check = check_program if seed % 4 == 3 else check_backend
    assert check(generate(seed), seed) in ("equal", "sharing in a loop refused")


@pytest.mark.parametrize("levels", [1, 3])
def test_heavy_work_on_a_few_levels_of_tall_columns_runs_across_them(levels):
    @it.stencil
    def surface(t: Field[float], out: Field[float]):
        with computation(PARALLEL), interval(...):
            out = exp(t) ** t + exp(-t)

    t, out = np.random.default_rng(0).random((2, 64, 32, 9))
    lowered = surface.lower(t, out, domain=(64, 32, levels))
    (kernel,) = (stmt for stmt in lowered.optimised.body if isinstance(stmt, Kernel))
    stages = to_stages(filter(is_regular, kernel.body), {})
    assert axis_order(stages, lowered.optimised.buffer_table())[-1] == "%j"
    surface(t, out, domain=(64, 32, levels))
    np.testing.assert_allclose(out[..., :levels], (np.exp(t) ** t + np.exp(-t))[..., :levels])
