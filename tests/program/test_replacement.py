"""Loops that replace objects and views in each iteration, and arrays that are reshaped in place."""

import dataclasses

import numpy as np
import pytest

import isotach as it
from isotach.ir import Fetch, visit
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


def reinterpret(array):
    array.dtype = np.int64


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::isotach.IsotachWarning")
@pytest.mark.parametrize("change", [fold, shrink, reinterpret])
def test_a_function_changes_the_shape_or_type_of_its_callers_array(change, backend):
    def caller(a):
        b = 2.0 * a
        change(b)
        return b[::-1] + 1

    check(caller, backend=backend)
    assert not it.program(caller).lower(np.ones(6)).kernels
