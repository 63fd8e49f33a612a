"""Variables that the data make None, a word or a number, and nests that end the call with a message."""

import bisect
import enum
import random

import numpy as np
import pytest

import isotach as it
from tests.program.harness import SCALE, Examples, check
from tests.program.random_programs import load

example = Examples()
FALL_SPEEDS = {"rain": 5.0, "sleet": 2.0, "snow": 1.0}


class Phase(enum.Enum):
    ICE = 1
    WATER = 2


def first_above(column, floor):
    for k in range(len(column)):
        if column[k] > floor:
            return k
    return None


def kind_of(t):
    return "rain" if t > 3 else "sleet" if t > 0 else "snow"


@example
def a_search_that_may_find_nothing(m):
    for row in m:
        base = first_above(row, 5.5)
        for k in range(len(row)):
            if base is not None and k >= base:
                row[k] -= row[base - 1]
        if base is None:
            continue
        row[0] = base


@example
def the_last_match_is_carried_through_a_loop(m):
    for row in m:
        top = None
        for k in range(len(row)):
            if row[k] % 5 == 0 and (top is None or k > top):
                top = k
        if top is not None:
            row[top] = -1.0


@example
def a_search_with_a_break(b, x):
    found = None
    for value in b:
        if value > 100 * x:
            found = value
            break
    return found, first_above(b, 4.0), first_above(b, 40.0), (2 * found if found is not None else "none")


@example
def words_from_the_data(a, b):
    for k, t in enumerate(b):
        kind = kind_of(t)
        a[k] *= FALL_SPEEDS[kind]
        if kind in ("snow", "hail"):
            kind = None
        if kind != "rain":
            a[k] += kind is None
        phase = Phase.ICE if t < 0 else Phase.WATER
        a[k] += phase is Phase.ICE


@example(callbacks=None)
def other_uses_go_to_python(b, log):
    last = None
    for t in b:
        kind, level = kind_of(t), first_above(b, 2 * t)
        log.append((f"{kind} at {level}", kind.upper(), last, b[:level].sum()))
        last = level
    return last + 1


@example(callbacks=None)
def numpys_number_is_compared_with_a_word(a):
    state = "dry" if a[0] > 1 else a[1]
    return state == "dry", state == None  # noqa: E711


@it.callback
def rate(step):
    return {0: 0.5}.get(step, np.float32(0.25))


@example(callbacks=None)
def a_variable_is_bound_after_a_value_of_unknown_type(a, n):
    for step in range(n):
        a[1] *= rate(step)
        if step > 0:
            a[2] += old  # noqa: F821
        old = a[0]


@example
def lookups_of_one_number(a, b):
    for k, value in enumerate(b):
        b[k] = np.interp(value / 3, a, a * a) + np.searchsorted(a, value / 3) + bisect.bisect(a, value / 3)
        b[k] += bisect.bisect_left([-1.0, 4.0, 5.0], value)


@pytest.mark.parametrize(("function", "backend", "callbacks"), example, ids=example.ids())
def test_example(function, backend, callbacks):
    check(function, backend=backend, callbacks=callbacks)


def checked(q, limit):
    total = 0.0
    for i in range(q.shape[0]):
        for k in range(q.shape[1]):
            total += q[i, k]
            if q[i, k] > limit:
                raise ValueError(f"{q[i, k]} at {i}, {k} after {total}")
            if q[i, k] == -limit:
                for j in range(k):
                    q[i, j] = i + j
                return i, k
            q[i, k] *= 0.5
        assert total < 5 * limit, f"row {i}"
    return total


@pytest.mark.parametrize("limit", [100.0, 9.0, 5.0, 3.0])
def test_a_nest_that_ends_the_call_is_one_kernel(limit):
    program = check(checked, lambda: [np.array([[1.0, 2, 2], [4, 4, -5], [4, 9.5, 9]]), limit], "cpu", 0)
    launches = it.profile(program, (np.zeros((9, 9)), 1.0)).kernels
    assert [row.calls for row in launches if row.calls] == [1]


def test_a_loop_over_a_stack_of_numbers_stays_in_python_whole():
    def climb(a, n):
        stack = [(0, 0)]
        while stack:
            i, total = stack.pop()
            a[i] = total
            if i < n:
                stack.append((i + 1, total + i))
        a *= 2

    program = check(climb)
    assert [callback.name for callback in program.lower(np.ones(6), 3).callbacks] == ["while statement"]


def random_program(rng):
    def word():
        return rng.choice(["'a'", "'b'", "None"])

    def number():
        return rng.choice([f"b[{rng.randrange(6)}]", "1.5", "x", "first_above(b, a[0] * 3)"])

    def test(depth=0):
        name = rng.choice("pq")
        simple = [f"{name} is None", f"{name} != {word()}", f"b[{rng.randrange(6)}] > a[0]"]
        if depth or rng.random() < 0.6:
            return rng.choice(simple)
        return f"not ({test(1)}) {rng.choice(['and', 'or'])} {test(1)}"

    def block(depth, in_loop):
        for _ in range(rng.randint(1, 3)):
            name, kind = rng.choice("pq"), rng.randrange(4 + 2 * (depth < 2))
            if kind == 0:
                yield f"{name} = {word()} if {test()} else {rng.choice([word(), number(), 'p', 'q'])}"
            elif kind == 1:
                yield f"if {name} is not None and {name} != 'a' and {name} != 'b': a[0] = {name} - a[0] / 2"
            elif kind == 2:
                jump = rng.choice(["break", "continue"]) if in_loop else "pass"
                yield f"if {test()}: {name} = {number()}; {jump}"
            elif kind == 3:
                yield f"if {test()}: raise ValueError(f'{{{name}}}')" if rng.random() < 0.2 else "p, q = q, p"
            else:
                yield f"if {test()}:" if kind == 4 else "for _ in range(n):"
                yield from (f"    {line}" for line in block(depth + 1, in_loop or kind == 5))

    lines = [f"p, q = {number()}, {word()}", *block(0, False), *block(0, False), "return p, q"]
    return "def f(a, b, x, n):\n" + "".join(f"    {line}\n" for line in lines)


@pytest.mark.filterwarnings("ignore::isotach.IsotachWarning")
@pytest.mark.parametrize("seed", range(40 * SCALE))
def test_random_programs(seed):
    text = f"from {__name__} import first_above\n" + random_program(random.Random(seed))
    check(load(text, f"<alternatives {seed}>")["f"], backend="numpy" if seed % 8 else "cpu", calls=3)


def test_a_message_may_hold_an_array_of_the_loops_own():
    def checked_rows(m):
        for row in m:
            doubled = 2 * row
            if doubled[0] > 10:
                raise ValueError(f"{doubled.sum()} from {doubled[1]}")
            row[0] = doubled[1]

    check(checked_rows, backend="cpu")
