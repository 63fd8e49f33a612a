"""A loop that indexes a long list or tuple pays for one item in each iteration."""

import numpy as np
import pytest

import isotach as it
from isotach.ir import Fetch, For, HostCall, While, visit
from tests.program.harness import check

SIZE = 100
FLOATS = [0.25 * n for n in range(SIZE)]
TABLES = {
    "floats": FLOATS.copy,
    "tuple": lambda: tuple(FLOATS),
    "NumPy's": lambda: list(np.array(FLOATS)),
    "mixed": lambda: [0, *FLOATS[1:]],
    "rows": lambda: [(x, -x) for x in FLOATS],
    "arrays": lambda: [np.full(2, x) for x in FLOATS],
}


@it.callback
def note(day):
    pass


@it.callback
def replace_one(rain):
    rain[70] = 3


def by_while(rain, u):
    day = 0
    while day < len(rain):
        u[:] = 0.5 * u + rain[day]
        day += 1


def with_a_callback(rain, u):
    for day in range(len(rain)):
        u[:] = 0.5 * u + rain[-1 - day]
        note(day)


def of_its_own(rain, u):
    by_while([1 * item for item in rain], u)


def past_the_end(rain, u):
    for day in range(len(rain) + 1):
        u += rain[day]


def stored_to(rain, u):
    for day in range(len(rain)):
        last = rain[day]
        u += last
        rain[-1] = day
    return last


def stored_to_by_a_callback(rain, u):
    for day in range(71):
        replace_one(rain)
        last = rain[day]
        u += last
    return last


def changed_in_place(rain, u):
    own = [*rain]
    for day in range(len(rain)):
        rain[-1] += 1.0
        u += rain[day]
        u += own[day]


def bucket(rain):
    store, day, flow = 0.0, 0, []
    while day < len(rain):
        store = 0.9 * store + rain[day]
        flow.append(store)
        day += 1
    return flow


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
@pytest.mark.parametrize("function", [by_while, with_a_callback, of_its_own])
@pytest.mark.parametrize("kind", TABLES)
def test_an_iteration_touches_one_item(kind, function, backend):
    def args():
        return [TABLES[kind](), np.ones(2)]

    program = check(function, args, backend, callbacks=int(function is with_a_callback))
    (loop,) = (stmt for stmt in program.lower(*args()).program.body if isinstance(stmt, For | While))
    for stmt in visit.statements(loop.body):
        assert not isinstance(stmt, HostCall) or len(stmt.args) < 10
        assert not isinstance(stmt, Fetch) or len(stmt.scalars + stmt.buffers) < 10


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
@pytest.mark.parametrize("function", [past_the_end, stored_to, stored_to_by_a_callback, changed_in_place])
@pytest.mark.parametrize("kind", ["floats", "NumPy's", "mixed", "arrays"])
def test_the_item_is_what_python_finds(kind, function, backend):
    check(function, lambda: [TABLES[kind](), np.ones(2)], backend)


@pytest.mark.filterwarnings("ignore:.*compiles to no kernel")
@pytest.mark.parametrize("rain", [FLOATS, np.array(FLOATS)], ids=["list", "array"])
def test_a_loop_that_would_lose_by_its_lists_stays_in_python(rain):
    program = check(bucket, lambda: [rain.copy()])
    assert [callback.name for callback in program.lower(rain).callbacks] == ["while statement"]
    assert it.program(bucket, strict=True)(rain) == bucket(rain)
