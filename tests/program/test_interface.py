"""`isotach.program` itself, and the workloads that it must compile whole."""

import copy
import functools
import inspect
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import isotach as it
from benchmarks.kernels import KERNELS
from benchmarks.programs import ocean, shallow_water
from isotach.ir import Allocate, visit
from tests.program.harness import check


@it.program
def doubled(a, by=2.0):
    """Twice as much."""
    return a * by


class Model:
    def __init__(self, rate):
        self.rate, self.q = rate, np.ones(3)

    @it.program(backend="numpy", strict=True)
    def step(self, count=1):
        for _ in range(count):
            self.q *= self.rate

    @it.program(backend="numpy", strict=True)
    def __call__(self):
        self.step(count=2)
        self.q[:] = doubled(self.q)

    def plain(self, shift):
        self.q += shift

    @staticmethod
    @it.program(backend="numpy")
    def negated(a):
        return -a


def test_a_program_looks_like_its_function():
    assert (doubled.__name__, doubled.__doc__) == ("doubled", "Twice as much.")
    assert list(inspect.signature(doubled).parameters) == ["a", "by"]
    assert pickle.loads(pickle.dumps(doubled)) is doubled


def test_methods_serve_every_instance_and_programs_call_programs():
    first, second = Model(2.0), Model(3.0)
    first.step()
    second.step(2)
    Model.step(first)
    second()
    assert (first.q[0], second.q[0], first.negated(first.q)[0]) == (4, 162, -4)
    assert first.step.lower(1).callbacks == []


def test_bound_methods_callable_objects_and_partials():
    model = Model(2.0)
    it.program(model.plain, backend="numpy", strict=True)(shift=1.0)
    it.program(model, backend="numpy", strict=True)()
    it.program(functools.partial(Model.plain, model, 1.0), backend="numpy", strict=True)()
    assert model.q[0] == 17


def test_a_copy_of_a_model_steps_its_own_arrays():
    model = Model(2.0)
    model.compiled = it.program(model.plain, backend="numpy")
    model.compiled(1.0)
    other = copy.deepcopy(model)
    other.compiled(1.0)
    assert (model.q[0], other.q[0]) == (2, 3)


def test_bad_arguments_are_refused():
    with pytest.raises(TypeError, match="callable"):
        it.program(3)
    with pytest.raises(ValueError, match="fortran"):
        it.program(abs, backend="fortran")
    with pytest.raises(TypeError, match="missing a required argument: 'a'"):
        doubled.lower()


def test_a_function_without_source_runs_in_python():
    function = eval("lambda a: a + 1")
    assert it.program(function)(np.ones(2)).tolist() == [2, 2]
    with pytest.raises(it.CompileError, match="source"):
        it.program(function, strict=True)(np.ones(2))


def test_each_call_returns_a_new_array_also_from_many_threads():
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: doubled(np.full(50, float(n))), range(40)))
    assert [result[0] for result in results] == [2 * n for n in range(40)]


def test_shallow_water_matches_numpy_bit_for_bit(backend):
    check(shallow_water, lambda: [ocean(12), 5, 20.0, 1e4, 1e-4], backend, callbacks=0)


@pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)
def test_the_twenty_kernels_match_numpy_without_callbacks(kernel, backend):
    ours, theirs = kernel.arguments(), kernel.arguments()
    ours += (it.program(kernel.function, backend=backend, strict=True)(*ours),)
    theirs += (kernel.function(*theirs),)
    for got, expected in zip(ours, theirs, strict=True):
        assert type(got) is type(expected)
        if expected is not None:
            relative = 1e-6 if np.asarray(expected).dtype == np.float32 else 1e-11
            np.testing.assert_allclose(got, expected, *((0, 0) if kernel.exact else (relative, 1e-13)))


def test_inlined_temporaries_are_not_allocated():
    low = it.program(lambda a: (a + 1) * (a - 2) + 3).lower(np.ones(8))
    assert sum(isinstance(stmt, Allocate) for stmt in visit.statements(low.optimised.body)) == 1
