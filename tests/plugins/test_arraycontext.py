"""The array context, against the real arraycontext."""

import dataclasses
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from isotach import lazy
from isotach.plugins.versions import UnsupportedVersionError

try:
    from isotach.plugins.arraycontext import IsotachArrayContext
except (ModuleNotFoundError, UnsupportedVersionError) as error:
    pytest.skip(str(error), allow_module_level=True)

import arraycontext
import loopy
from pytools import obj_array


@arraycontext.with_container_arithmetic(
    bcasts_across_obj_array=True, rel_comparison=True, _cls_has_array_context_attr=False
)
@arraycontext.dataclass_array_container
@dataclasses.dataclass(frozen=True)
class State:
    name: str
    gains: list
    u: arraycontext.Array
    v: np.ndarray

    __array_ufunc__ = None


def state(actx, seed=0, shape=(5, 4), name="state", gains=(2.0,)):
    u, *v = map(actx.from_numpy, np.random.default_rng(seed).normal(size=(3, *shape)))
    return State(name, list(gains), u, obj_array.new_1d(v))


def arrays(value):
    found = []
    arraycontext.rec_map_container(lambda leaf: found.append(np.asarray(leaf)), value)
    return found


def assert_alike(result, expected):
    for mine, theirs in zip(arrays(result), arrays(expected), strict=True):
        assert (mine.shape, mine.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(mine, theirs, rtol=1e-13, atol=1e-13)


OPERATIONS = {
    "arithmetic": lambda actx, a, b: 2 * a - b / 3,
    "functions": lambda actx, a, b: actx.np.arctan2(actx.np.exp(a), actx.np.maximum(actx.np.conj(b), 0.5)),
    "where": lambda actx, a, b: actx.np.where(actx.np.less(a, b), a, 0),
    "sum": lambda actx, a, b: actx.np.sum(a) + actx.np.sum(b.v, axis=0),
    "extremes": lambda actx, a, b: actx.np.max(a) * actx.np.min(b.u, axis=1),
    "truth": lambda actx, a, b: actx.np.any(actx.np.greater(a, b)) & actx.np.all(actx.np.equal(a, a)),
    "equal": lambda actx, a, b: actx.np.array_equal(a, a * 1) & ~actx.np.array_equal(a, b),
    "norms": lambda actx, a, b: actx.np.linalg.norm(a) + actx.np.linalg.norm(actx.np.ravel(b), np.inf),
    "vdot": lambda actx, a, b: actx.np.vdot(a, b),
    "join": lambda actx, a, b: actx.np.concatenate(list(actx.np.stack([a, b], 1).v)),
    "shapes": lambda actx, a, b: actx.np.broadcast_to(actx.np.reshape(a, (4, 1, 5)), (4, 2, 5)),
    "creation": lambda actx, a, b: actx.np.ones_like(a).u * actx.np.linspace(0, 1, 4) + actx.np.arange(4),
    "einsum": lambda actx, a, b: actx.einsum("ei,fi,fj->ej", a.u, b.u, a.v[0]),
    "gather": lambda actx, a, b: actx.from_numpy(np.arange(2.0))[(a.u > 0).astype(int)],
    "flatten": lambda actx, a, b: arraycontext.unflatten(a, 2 * arraycontext.flatten(b, actx), actx),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_plain_and_compiled_operations_match_the_numpy_context(name):
    operation, theirs, actx = (
        OPERATIONS[name],
        arraycontext.NumpyArrayContext(),
        IsotachArrayContext(backend="numpy"),
    )
    compiled = actx.compile(lambda a, b: operation(actx, a, b))
    for seed in (0, 2):
        expected = operation(theirs, state(theirs, seed), state(theirs, 1))
        a, b = state(actx, seed), state(actx, 1)
        assert_alike(actx.to_numpy(operation(actx, a, b)), expected)
        assert_alike(actx.to_numpy(compiled(a, b)), expected)


def test_a_function_is_traced_once_for_all_that_it_could_read(backend):
    actx, traces = IsotachArrayContext(backend=backend), []

    def scaled(s, t, *, mode="plain"):
        return {"state": s * s.gains[0], "rest": (t * s.u, len(s.name), mode)}

    compiled = actx.compile(lambda *args, **kwargs: traces.append(1) or scaled(*args, **kwargs))

    def check(count, s, t, **options):
        result, expected = compiled(s, t, **options), scaled(s, t, **options)
        assert_alike(result["state"], expected["state"])
        assert_alike(result["rest"][0], expected["rest"][0])
        assert (result["state"].name, result["rest"][1:], len(traces)) == (
            s.name,
            expected["rest"][1:],
            count,
        )

    s = state(actx)
    check(1, s, 0.5)
    check(1, state(actx, seed=1), 0.25)
    check(2, state(actx, name="other one"), 0.5)
    check(3, s, 0.5, mode="odd")
    check(4, s, 1j)
    check(5, state(actx, shape=(2, 4)), 0.5)
    s.gains[0] = 3.0
    check(6, s, 0.5)


def test_a_python_number_keeps_single_precision_and_arguments_may_go_unused(backend):
    actx = IsotachArrayContext(backend=backend)
    u = actx.from_numpy(np.ones(3, np.float32))
    result = actx.to_numpy(actx.compile(lambda t, u, unused: t * u)(0.1, u, state(actx)))
    assert result.dtype == np.float32 and (result == np.float32(0.1)).all()


def test_arrays_share_no_memory_with_numpy_or_with_later_calls(backend):
    actx, plain = IsotachArrayContext(backend=backend), np.ones(3)
    u = actx.thaw(actx.freeze(actx.from_numpy(plain)))
    add = actx.compile(lambda v: u + v)
    plain[:] = actx.to_numpy(u)[:] = 9
    results = [add(u * n) for n in range(3)]
    assert [actx.to_numpy(result)[0] for result in results] == [1, 2, 3]


def test_what_does_not_depend_on_the_arguments_can_be_frozen_in_a_trace():
    actx = IsotachArrayContext(backend="numpy")
    u = actx.np.arange(3.0)
    assert actx.compile(lambda v: v + actx.thaw(actx.freeze(u * u)))(u).tolist() == [0, 2, 6]
    assert actx.to_numpy(u + lazy.ones(3)).tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match="cannot be frozen"):
        actx.compile(actx.freeze)(u)


def test_mistakes_are_named():
    actx, kept = IsotachArrayContext(backend="numpy"), []
    u = actx.np.zeros(3, float)
    actx.compile(lambda v: kept.append(v) or v)(u)
    with pytest.raises(ValueError, match="not among the inputs"):
        actx.compile(lambda v: v + kept[0])(u)
    with pytest.raises(TypeError, match="not a object"):
        actx.compile(lambda v: v)(object())
    with pytest.raises(TypeError, match="no value"):
        actx.compile(lambda v: v if actx.to_numpy(v[0]) > 0 else -v)(u)
    with pytest.raises(ValueError, match="abacus"):
        IsotachArrayContext(backend="abacus")


@pytest.mark.parametrize("marker", ["outline", "compile"])
def test_an_outlined_function_is_traced_once(backend, marker):
    actx, traces = IsotachArrayContext(backend=backend), []

    def flux(s, rate):
        traces.append(1)
        return s + actx.np.sin(s) * 0.5, rate * s.u

    def model(flux, s):
        for n in range(5):
            s, extra = flux(s, n / 8)
        return s.v[1] + extra

    marked = getattr(actx, marker)(flux)
    result = actx.compile(lambda s: model(marked, s))(state(actx))
    assert len(traces) == 1
    assert_alike(result, model(flux, state(actx)))


def test_sparse_matrices_multiply_containers(backend):
    actx, dense = IsotachArrayContext(backend=backend), np.triu(np.arange(15.0).reshape(3, 5))
    rows, columns = np.nonzero(dense)
    parts = dense[rows, columns], columns, np.searchsorted(rows, range(4))
    matrix, s = actx.make_csr_matrix(dense.shape, *map(actx.from_numpy, parts)), state(actx)
    expected = arraycontext.rec_map_container(lambda x: dense @ x, actx.to_numpy(s))
    assert_alike(matrix @ s, expected)
    assert_alike(actx.compile(lambda s: matrix @ s)(s), expected)
    with pytest.raises(ValueError, match="cannot multiply"):
        matrix @ actx.np.zeros(6, float)


def test_a_loopy_kernel_with_a_barrier_and_unused_sizes_runs():
    unit = arraycontext.make_loopy_program(
        ["{[i]: 0 <= i < n}", "{[j]: 0 <= j < m}"],
        """
        result[i] = 1 {id=start}
        ... gbarrier {id=barrier, dep=start}
        result[places[j]] = source[places[j]] {dep=barrier}
        """,
        [
            loopy.GlobalArg("source", shape="k"),
            loopy.ValueArg("k", np.int32),
            loopy.GlobalArg("result", float, "n"),
            ...,
        ],
    )
    actx = IsotachArrayContext()
    given = {"source": actx.np.arange(5.0), "places": actx.from_numpy(np.int32([3, 0])), "n": 4}
    assert actx.call_loopy(unit, **given)["result"].tolist() == [0, 1, 1, 3]


def test_the_manuals_example_runs_without_grudge_or_meshmode():
    page = (Path(__file__).parents[2] / "docs" / "arraycontext.md").read_text()
    example = re.findall(r"```py\n(.*?)```", page, re.DOTALL)[0]
    hidden = "import sys; sys.modules.update(grudge=None, meshmode=None, mpi4py=None)\n"
    subprocess.run([sys.executable, "-c", hidden + example], check=True)


class Gas:
    def __init__(self, gamma):
        self.gamma = gamma


@dataclasses.dataclass(frozen=True)
class FrozenGas:
    gamma: object


@arraycontext.dataclass_array_container
@dataclasses.dataclass(frozen=True)
class Flow:
    u: arraycontext.Array
    gas: Gas


def test_a_trace_follows_what_a_containers_attributes_hold():
    actx, gas = IsotachArrayContext(backend="numpy"), Gas(1.5)
    scale, u = actx.compile(lambda flow: flow.u * np.max(flow.gas.gamma)), actx.from_numpy(np.ones(1, int))
    found = [scale(Flow(u, gas))]
    gas.gamma = 2.5
    found += [scale(Flow(u, each)) for each in (gas, FrozenGas(4), FrozenGas(4.0), FrozenGas([5]))]
    assert [repr(actx.to_numpy(each).item()) for each in found] == ["1.5", "2.5", "4", "4.0", "5"]


def test_a_python_number_comes_back_as_one():
    actx = IsotachArrayContext(backend="numpy")
    step, u, time = actx.compile(lambda u, t: (u * t, t + 0.25)), actx.from_numpy(np.ones(2, "f4")), 0.5
    for _ in range(2):
        u, time = step(u, time)
    assert (u.dtype, type(time), time) == (np.float32, float, 1.0)
