"""Loops that replace objects and views in each iteration, and arrays that are reshaped in place."""

import dataclasses
import io
import types

import numpy as np
import pytest

import isotach as it
from isotach.ir import Fetch, For, visit
from tests.program.harness import Examples, Winds, check

carried, other = Examples(), Examples()


@dataclasses.dataclass
class Layer:
    h: np.ndarray
    winds: Winds
    time: float = 0.0


def advanced(layer, x):
    return Layer(layer.h + x * layer.winds.u, Winds(layer.winds.v * x, layer.h - 1.0), layer.time + x)


@carried
def nested_instances(a, b, x, n):
    first = layer = Layer(a, Winds(b, a + b))
    for _ in range(2 * n):
        layer = advanced(layer, x)
    return first, layer


@carried
def in_a_while_loop(a, b, x):
    layer = Layer(a, Winds(b, a + b))
    while layer.time < 2.0:
        layer = advanced(layer, 0.3)
    return layer


@carried
def a_dict_and_a_history(a, x, n):
    state, past = {"q": a}, [a * a] * 3
    for _ in range(2 * n):
        past = [state["q"] * x, *past[:2]]
        state = {name: value + past[0] - past[2] for name, value in state.items()}
    return state, past


@carried
def rows_slices_and_parts(a, b, x, n):
    u, v, w, z = a[:3], a[3:], b, b
    for _ in range(2 * n):
        u, v = np.stack([u + x * v, v - x * u])
        w, z = (np.pad(w, 1) + x)[1:-1], (z * (x + 1j) + 1j).imag
        w[0] += 1.0
    return u, v, w, z


@other
def the_old_object_is_kept(a, b, x, n):
    layer = old = Layer(a, Winds(b, a + b))
    for _ in range(2 * n):
        old, layer = layer, advanced(layer, x)
        old.time = -old.time
    return old, layer


@other(callbacks=None)
def the_new_object_has_two_names(a, x, n):
    state = twin = {"q": a}
    for _ in range(2 * n):
        twin["q"] = twin["q"] + 1.0
        state = twin = {"q": state["q"] * x}
    return state, twin


@other
def the_inner_object_stays(a, b, x, n):
    winds = Winds(b, a + b)
    layer = Layer(a, winds)
    for _ in range(2 * n):
        layer = Layer(layer.h + winds.u, layer.winds)
        layer.winds.u = layer.winds.u * x
    return layer, winds


@other
def left_early(a, b, x, n):
    layer = Layer(a, Winds(b, a + b))
    for _ in range(3 * n):
        layer = advanced(layer, x)
        if layer.time > 1.0:
            break
    return layer


@other
def views_change_places(m, n):
    whole = 2.0 * m
    u, v, rest = whole[0], whole[1], m.ravel()
    for _ in range(2 * n + 1):
        u += v
        u, v, rest = v, u, rest[1:]
    return whole, u, rest


@other
def a_view_of_an_array_that_is_still_used(a, n):
    whole = np.pad(a, 1)
    inner = whole[1:-1]
    for _ in range(2 * n):
        inner += whole[2:]
        inner = (np.pad(inner, 1) + whole)[1:-1]
    return whole, inner


@pytest.mark.parametrize(("function", "backend", "callbacks"), carried, ids=carried.ids())
def test_members_and_views_are_carried_without_python(function, backend, callbacks, monkeypatch):
    lowered = []
    monkeypatch.setattr("tests.program.harness.verify", lowered.append)
    check(function, backend=backend, callbacks=callbacks)
    loops = [stmt for stmt in lowered[0].body if visit.blocks(stmt)]
    assert not any(isinstance(stmt, Fetch) for stmt in visit.statements(loops))


@pytest.mark.parametrize(("function", "backend", "callbacks"), other, ids=other.ids())
def test_what_could_tell_is_as_in_python(function, backend, callbacks):
    check(function, backend=backend, callbacks=callbacks)


def fold(array):
    array.shape = (2, 3)


def shrink(array):
    array.resize(3, refcheck=False)


def fold_from_inside(array):
    def inner():
        array.shape = (2, 3)

    inner()


def fold_an_item(array):
    held = [array]
    held[0].shape = (2, 3)


def fold_in_python(array):
    with io.StringIO():
        array.shape = (2, 3)


def fold_and_look(array):
    array.shape = (2, 3)
    return list(locals())


def reinterpret(array):
    array.dtype = np.int64


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::isotach.IsotachWarning")
@pytest.mark.parametrize(
    "change", [fold, fold_from_inside, fold_an_item, fold_in_python, fold_and_look, shrink, reinterpret]
)
def test_a_function_changes_the_shape_or_type_of_its_callers_array(change, backend):
    def caller(a):
        b = 2.0 * a
        change(b)
        return b[::-1] + 1

    check(caller, backend=backend)
    assert not it.program(caller).lower(np.ones(6)).kernels


def test_the_shape_of_another_object_is_an_ordinary_member():
    def note(grid, a):
        grid.shape = a.shape

    def step(grid, a):
        note(grid, a)
        a.flat = 3.0
        return a * 0.5

    assert (
        check(step, lambda: [types.SimpleNamespace(), np.ones(6)])
        .lower(types.SimpleNamespace(), np.ones(6))
        .kernels
    )


@dataclasses.dataclass(eq=False)
class Link:
    q: object
    inner: object = None


@pytest.mark.parametrize("first", [0, 4])
def test_a_new_object_shares_a_member_with_an_old_one(first):
    def relink(a, n):
        old, new = Link(a, Link(1.0)), Link(a * 2, Link(2.0))
        for _ in range(n):
            new = Link(new.q + 1, old.inner)
        new.inner.q = 99.0
        return old.inner.q, new.inner is old.inner

    program = it.program(relink, backend="numpy")
    for n in (first, 4, 0, 1, 4):
        assert program(np.ones(3), n) == relink(np.ones(3), n)


def test_nested_loops_have_locations_of_their_own():
    def nested(a, n):
        state = Link(a * 2)
        for _ in range(n):
            for _ in range(n):
                state = Link(state.q + 1)
                for _ in range(n):
                    a += 1
        return state.q

    body = it.program(nested).lower(np.ones(3), 4).program.body
    places = [stmt.loc for stmt in visit.outer_statements(body) if isinstance(stmt, For)]
    assert len(set(places)) == len(places) > 3


@pytest.mark.filterwarnings("ignore::isotach.IsotachWarning")
def test_a_long_list_that_grows_while_it_is_read():
    def grow(series):
        total = 0.0
        for amount in series:
            total += amount
            if len(series) < 103:
                series.append(1.0)
        return total

    assert it.program(grow, backend="numpy")([1.0] * 100) == 103.0


def test_a_transform_along_no_axis_is_its_operand():
    fft = pytest.importorskip("scipy.fft")

    def untransformed(a):
        a += 1.0
        for same in (fft.dctn(a, axes=()), fft.fftn(a, axes=())):
            same += 1.0

    check(untransformed)
