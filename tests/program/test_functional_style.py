"""Models that make a new array for each update, and store it in their state."""

import linecache
import random

import numpy as np
import pytest

from isotach.ir import Allocate, For, HostCall, Kernel, visit
from tests.program.harness import SCALE, air, check


def updated(array, key, value):
    array = array.copy()
    array[key] = value
    return array


def outer(kind, program):
    return [stmt for stmt in visit.outer_statements(program.body) if isinstance(stmt, kind)]


def test_stages_of_a_step_fuse_and_only_the_last_array_is_stored():
    def step(s):
        for stage in range(3):
            s.t = updated(s.t * 0.5, stage, 1.0)
            s.winds.u = s.winds.u + s.t

    optimised = check(step, backend="cpu").lower(air()).optimised
    assert not outer(For, optimised)
    assert len(outer(HostCall, optimised)) == 1
    assert sum(buffer.kind == "result" for buffer in optimised.buffers) == 2


def test_a_size_stands_for_the_formula_that_it_equals():
    def step(a, points, ranks):
        half = a * 0.5
        out = np.zeros(points // ranks + 2)
        out[1:-1] = half[2:] - half[:-2]
        return out + a

    optimised = check(step, lambda: [np.arange(6.0), 8, 2], "cpu").lower(np.arange(6.0), 8, 2).optimised
    assert len([stmt for stmt in visit.statements(optimised.body) if isinstance(stmt, Allocate)]) == 2
    assert len(outer(Kernel, optimised)) == 1
    for points in (9, 10, 2):
        check(step, lambda points=points: [np.arange(6.0), points, 2])


def test_a_number_is_loaded_once_across_calls_unless_it_is_stored_to():
    def level(m, index):
        return m[:, index]

    def step(m, index):
        twice = level(m, index) + level(m, index)
        index[...] = 2
        return twice + level(m, index)

    def make():
        return [np.arange(12.0).reshape(3, 4), np.array(1)]

    body = check(step, make).lower(*make()).program.body
    assert sum(load.value == "index" for s in body for load in visit.loads(visit.own_exprs(s))) == 2


def test_an_array_that_the_program_holds_in_two_places_is_written_through_either():
    def step(s, n):
        for _ in range(n):
            s.t = s.levels[0]
            s.winds.u = s.winds.u * 0.5
        s.t[1:] += 1.0
        s.levels[0][1:] += s.t[:-1]
        if s.t[0] > 0.0:
            s.winds.v = s.tracers["qv"]
        s.winds.v[1:] -= s.tracers["qv"][:-1]
        s.t = s.levels[1] if s.t[0] > 0.0 else s.tracers["qc"]
        print("chosen")
        s.t[1:] += s.levels[1][:-1]

    check(step, backend="cpu")


def turned(m, n):
    for _ in range(n):
        m = np.stack([m[:, 0] + m[:, 1], m[:, 2], m[:, 3], m[:, 0] * 0.5]).T
    return m, m.flags.writeable


def reshaped(m, n):
    for _ in range(n):
        flat = np.cumsum(m.ravel())
        m = flat.reshape(m.shape)
    return m


def reshaped_and_kept(m, n):
    flat = np.zeros(m.size)
    for _ in range(n):
        flat += 1.0
        flat = np.cumsum(m.ravel())
        m = flat.reshape(m.shape)
    return m, flat


@pytest.mark.parametrize("function", [turned, reshaped, reshaped_and_kept])
def test_a_loop_carries_a_new_array_in_another_shape_without_python(function):
    program, m = check(function, backend="cpu"), np.arange(12.0).reshape(3, 4)
    ours, theirs = (np.ravel(np.array(result[0]).strides) for result in (program(m, 3), function(m, 3)))
    assert ours.tolist() == theirs.tolist()
    in_loops = [s for loop in outer(For, program.lower(m, 3).program) for s in visit.statements(loop.body)]
    assert any(isinstance(stmt, HostCall) for stmt in in_loops) == (function is reshaped_and_kept)


PLACES = ["s.t", "other.t", "s.winds.u", "s.tracers['qv']", "s.tracers['new']", "s.levels[0]", "s.levels[-2]"]
PLACES += ["s.added", "x", "y"]


def random_step(seed):
    rng, known = (
        random.Random(seed),
        [place for place in PLACES if "new" not in place and "added" not in place],
    )

    def statement():
        target, a, b = rng.choice(PLACES), rng.choice(known), rng.choice(known)
        line = rng.choice(
            [
                *[f"{target} = {a} * 0.5 + {b}", f"{target} = updated({a}, {rng.randrange(6)}, 7.0)"] * 3,
                f"{target} = updated(-{a}, slice(1, None), {b}[:-1])",
                f"{target} = updated({a}, int({b}[0] * 3.0), 2.0)",
                f"{target} = {a}",
                f"{a}[1:] += {b}[:-1]",
                f"s.time += {a}[2]",
                "s.count += 1",
            ]
        )
        known.extend([target] * line.startswith(f"{target} ="))
        return line

    lines = ["x, y = s.t + 1.0, s.winds.v.copy()"]
    for _ in range(6):
        head = rng.choice(["", "", "for _ in range(2):", "for _ in range(n):", "if y[0] > 0.5:"])
        lines += [head] + ["    " * bool(head) + statement() for _ in range(3)]
    text = "def step(s, other, n):\n" + "".join(f"    {line}\n" for line in [*lines, "return x, y"])
    name, namespace = f"<functional {seed}>", {"updated": updated}
    linecache.cache[name] = len(text), None, text.splitlines(True), name
    exec(compile(text, name, "exec"), namespace)
    return namespace["step"]


@pytest.mark.filterwarnings("ignore::isotach.IsotachWarning")
@pytest.mark.parametrize("seed", range(16 * SCALE))
def test_random_updates_do_what_python_does(seed):
    def make():
        state = air(seed=seed)
        return [state, state if seed % 2 else air(), 2]

    check(random_step(seed), make, "cpu" if seed % 8 == 0 else "numpy")
