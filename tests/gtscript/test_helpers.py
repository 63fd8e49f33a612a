"""Functions that stencils call: their decorators, and what they may do to their arguments."""

import textwrap

import numpy as np
import pytest

import isotach as it
from isotach import CompileError
from tests.gtscript.support import build, column, load, wrap

DECORATORS = """
import functools
import isotach as it
def times(factor):
    def decorate(f):
        @functools.wraps(f)
        def wrapper(x):
            return factor * f(x)
        return wrapper
    return decorate
def negated(f):
    @functools.wraps(f)
    def wrapper(*args, **kwargs):
        return -f(*args, **kwargs)
    return wrapper
def passed_on(f):
    @functools.wraps(f)
    def wrapper(*args, **kwargs):
        return f(*args, **kwargs)
    return wrapper
def logged(f):
    @functools.wraps(f)
    def wrapper(*args):
        seen.append(1)
        return f(*args)
    return wrapper
factor, seen = 1.0, []
"""
HELPERS = """
def put(q, value):
    q[0, 0, 0] = value
def add(q, value):
    "A docstring."
    value = 2 * value
    q += value
def both(q, r):
    add(q, r)
    put(r, 0.5)
    return
def limit(q, most):
    if q > 0:
        if q < most:
            return
        q[0, 0, 0] = most
        return None
    q[0, 0, 0] = 0
def exchange(p, q):
    p[0, 0, 0], q[0, 0, 0] = q, p
def taken(q):
    old = q
    q[0, 0, 0] = 0
    return old
def bump(q):
    q += 1
    return q
def counted(q, calls):
    calls += 1
    return 2 * q
def rebound(q, value):
    q = value
def mixed(q):
    q[0, 0, 0] = 1
    q = 2 * q
    return q
def onward(q):
    put(q, 1)
def search(q):
    while q > 0:
        return q
"""


def run(body, before, backend="numpy"):
    """`a` and `out` after a call."""
    a, out = column(-1, 3), column(10, 20)
    build(wrap(body, before=before), backend)(a, out)
    return a.ravel().tolist(), out.ravel().tolist()


@pytest.mark.parametrize(
    ("decorators", "expected"),
    [
        ("@times(2.0)", [0, 8]),
        ("@times(2.0)\n@times(3.0)", [0, 24]),
        ("@times(2.0)\n@function", [0, 8]),
        ("@function\n@times(2.0)", [0, 8]),
        ("@times(2.0)\n@lazy_function()", [0, 8]),
        ("@lazy_function()\n@times(2.0)", [0, 8]),
        ("@negated\n@times(2.0)", [0, -8]),
        ("@it.callback", [0, 4]),
    ],
)
def test_a_decorator_takes_effect(decorators, expected, backend):
    before = f"{DECORATORS}{decorators}\ndef raised(x):\n    return x + factor\n"
    assert run("out = raised(a)", before, backend)[1] == expected


def test_a_wrapper_passes_on_keywords_offsets_tuples_and_writes():
    before = DECORATORS + textwrap.dedent("""
        @passed_on
        def pair(q, *, by=1.0):
            return q.at(K=1) * by, q
        @passed_on
        def put(q, value):
            q[0, 0, 0] = value
        root = times(-1.0)(abs)
    """)
    assert run("t, u = pair(a, by=2.0)\nput(out, value=t + u + root(a))", before)[1] == [4, 6]


def test_a_decorated_method_gets_its_owner():
    before = DECORATORS + textwrap.dedent("""
        class Physics:
            gravity = 10.0
            @negated
            def weight(self, mass):
                return self.gravity * mass
        physics = Physics()
    """)
    assert run("out = physics.weight(a)", before)[1] == [10, -30]


@pytest.mark.parametrize("decorator", ["logged", "functools.cache"])
def test_a_decorator_that_cannot_be_compiled_is_refused(decorator):
    with pytest.raises(CompileError, match=r"cannot be (used|called)"):
        run("out = same(a)", f"{DECORATORS}@{decorator}\ndef same(x):\n    return x\n")


def test_a_decorator_on_the_stencil_itself_may_only_pass_the_call_on():
    cell = load(wrap("out = a", before=DECORATORS))
    it.stencil(cell["passed_on"](cell["s"]), "numpy")(column(2), out := column(0))
    assert out.item() == 2
    with pytest.raises(CompileError, match="decorator around the stencil 's'"):
        it.stencil(cell["logged"](cell["s"]))


@pytest.mark.parametrize(
    ("body", "a", "out"),
    [
        ("put(out, a + 1)", [-1, 3], [0, 4]),
        ("add(out, a)", [-1, 3], [8, 26]),
        ("both(out, a)", [0.5, 0.5], [8, 26]),
        ("t = 0\nput(t, a / 2)\nout = t", [-1, 3], [-0.5, 1.5]),
        ("if a > 0:\n    put(out, 7)", [-1, 3], [10, 7]),
        ("limit(a, 5)\nlimit(out, 15)", [0, 3], [10, 15]),
        ("exchange(a, out)", [10, 20], [-1, 3]),
        ("out = taken(a)", [0, 0], [-1, 3]),
        ("a = bump(a)", [0, 4], [10, 20]),
        ("a = 2 * bump(a)", [0, 8], [10, 20]),
        ("t = a\nout = bump(t) + bump(2 * a)", [-1, 3], [-1, 11]),
        ("a = counted(a, out)", [-2, 6], [11, 21]),
    ],
)
def test_subscripts_and_updates_write_the_callers_field(body, a, out, backend):
    assert run(body, HELPERS, backend) == (a, out)


def test_a_helper_without_a_result_fills_the_components_of_a_field(backend):
    before = "def spread(v, total):\n    for n in range(2):\n        v[0, 0, 0][n] = total * (n + 1)\n"
    build(wrap("spread(v, a)", "a: F, v: Vector", before=before), backend)(
        column(3), v := np.zeros((1, 1, 1, 2))
    )
    assert v.ravel().tolist() == [3, 6]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("out = put(out, a)", "returns nothing"),
        ("rebound(out, a)", "does not reach the caller"),
        ("put(out[0, 0, 0], a)", "does not reach the caller"),
        ("onward(2 * a)", "does not reach the caller"),
        ("out = mixed(a)", "also assigned by name"),
        ("out = a + taken(a)", "inside an expression"),
        ("out = bump(a)", "changes the caller's 'a', an argument of the stencil"),
        ("t = a\nu = bump(t)\nout = t + u", "changes the caller's 't', which is read at"),
        ("t = a\nout = t + counted(a, t)", "changes the caller's 't', which is read at"),
        ("out = search(a)", "cannot leave this loop"),
        ("put(*a)", "can be unpacked"),
    ],
)
def test_a_write_that_would_be_lost_or_hidden_is_refused(body, words):
    with pytest.raises(CompileError, match=words):
        run(body, HELPERS)
