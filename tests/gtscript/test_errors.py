"""Each faulty definition gets a CompileError at the right place, and each doubtful one a warning."""

import re

import numpy as np
import pytest

import isotach as it
from isotach import CompileError, IsotachWarning
from isotach.frontend.gtscript import limits
from tests.gtscript.support import build, load, wrap

PARAMETERS = "a: F, out: F, p: Plane, z: Column, n: N, v: Vector, m: Matrix, w: float"
FORWARD = "computation(FORWARD), interval(...)"
HELPERS = """
NAME, HALF, LIST = "text", 0.5, [1]
def pair(x):
    return x, x
def twice(x):
    return x
    return x
def again(x):
    return again(x)
def above(x):
    return x[0, 0, 1]
"""


def fault(text, **options):
    with pytest.raises(CompileError) as caught:
        build(text, **options)
    assert caught.value.hint and "^" in str(caught.value)
    return caught.value


def marked(error):
    place = error.location
    return place.text[place.column : place.end_column]


@pytest.mark.parametrize(
    ("body", "place", "words"),
    [
        ("out = b", "b", "'b' is not defined"),
        ("out = a[i + 1, j, k]", "i", "no loop indices, only offsets"),
        ("out = t\nt = a", "t", "read before it is assigned"),
        ("t += a", "t", "read before it is assigned"),
        ("out = t = a", "out = t = a", "several targets"),
        ("w = a", "w", "scalar parameter 'w' cannot be assigned"),
        ("z = a", "z", "read-only"),
        ("p = a", "p", "under PARALLEL"),
        ("out[0, 0, 1] = a", "out[0, 0, 1]", "K offset under PARALLEL"),
        ("out[1, 0, 0] = a", "out[1, 0, 0]", "written at a horizontal offset"),
        ("out, t = a", "a", "1 value(s) cannot be assigned to 2"),
        ("out = a, a", "a, a", "cannot be used as a value"),
        ("out = a[1, 0]", "a[1, 0]", "has the axes I, J, K"),
        ("out = a[...]", "a[...]", "cannot be sliced"),
        ("out = a[n, 0, 0]", "n", "constant integer"),
        ("out = a[HALF, 0, 0]", "HALF", "the float 0.5"),
        ("out = a[0, 0, w]", "w", "must be an integer"),
        ("out = a[J, I]", "I", "out of order"),
        ("out = a[I, I + 1]", "I + 1", "repeated"),
        ("out = a[I + 1, 0, 0]", "0", "must be an axis"),
        ("out = z[K + n]", "K + n", "must be an axis"),
        ("out = z[n + K]", "n + K", "already relative"),
        ("out = p[K + 1]", "K + 1", "has no axis K"),
        ("out = a[99999, 0, 0]", "a[99999, 0, 0]", "cannot exceed"),
        ("out = (a + a)[1, 0, 0]", "(a + a)[1, 0, 0]", "cannot be indexed"),
        ("out = a.at(K=K)", "a.at(K=K)", "the current level"),
        ("out = a.at(1)", "a.at(1)", "keywords"),
        ("out = p.at(K=0)", "p.at(K=0)", "has a K axis"),
        ("out = I", "I", "cannot be used as a value"),
        ("out = v", "out = v", "cannot be assigned to 'out'"),
        ("t = v", "t", "must be declared"),
        ("out = v[0, 0, 0][2]", "2", "out of range"),
        ("out = v.A[0, 0]", "v.A[0, 0]", "1 data dimension"),
        ("v.A[0] = a", "v.A[0]", "cannot be assigned"),
        ("v = v + m", "v + m", "do not match"),
        ("v = a @ v", "a @ v", "data dimensions"),
        ("if a:\n    out = a", "a", "must be boolean"),
        ("out = a if n else w", "n", "must be boolean"),
        ("out = (a > 0) + (a > 1)", "(a > 0) + (a > 1)", "two booleans"),
        ("out = n & 1", "n & 1", "bit operators"),
        ("out = n ** -1", "n ** -1", "negative power"),
        ("out = n + 10000000000000000000", "10000000000000000000", "does not fit"),
        ("out = NAME", "NAME", "not a number"),
        ("out = LIST[0]", "LIST[0]", "cannot be indexed"),
        ("out = math.pie", "math.pie", "no attribute 'pie'"),
        ("out = math.sin(a)", "math.sin", "cannot be called"),
        ("out = min(a, a, a)", "min(a, a, a)", "exactly two"),
        ("out = pair(a)", "pair(a)", "returns 2 values"),
        ("out = pair(a, a)", "pair(a, a)", "too many"),
        ("out = twice(a)", "return x", "exactly one 'return'"),
        ("out = again(a)", "again(x)", "recursively"),
        ("out = above(2 * a)", "x[0, 0, 1]", "at another level"),
        ("pair(a)", "pair(a)", "not used"),
        ("return a", "return a", "cannot return"),
        ("assert a > 0", "assert a > 0", "not part of GTScript"),
        ("import os", "import os", "can import only"),
        ("from __externals__ import A as C", "A as C", "another name"),
        ("from __externals__ import A", "A", "has no value"),
        ("compile_assert(HALF > 1)", "compile_assert(HALF > 1)", "failed"),
        ("if __INLINED(w > 0):\n    out = a", "w > 0", "must be a constant"),
        ("if __INLINED(1 / 0):\n    out = a", "1 / 0", "cannot be evaluated"),
        ("if __INLINED(9 ** 9 ** 9):\n    out = a", "9 ** 9 ** 9", "too large"),
        ("while True:\n    out = a", "True", "never ends"),
        ("while a > 0:\n    break", "break", "not part of GTScript"),
        ("for i in (1, 2):\n    out = a", "(1, 2)", "range"),
        ("for i in range(w):\n    out = a", "w", "must be an integer"),
        ("for i in range(0, 4, n):\n    out = a", "n", "step"),
        ("for i in range(2):\n    i = 1", "i", "loop variable"),
        ("for a in range(2):\n    out = a", "a", "already in use"),
        ("t: complex = a", "complex", "not a GTScript type"),
        ("t: Field[K, float] = a", "Field[K, float]", "IJK or IJ"),
        ("with interval(0, 1):\n    out = a", "interval(0, 1)", "cannot be nested"),
        ("with horizontal(region[I[1], :]):\n    out = a", "I[1]", "anchored"),
        ("with horizontal(region[J[0], :]):\n    out = a", "J[0]", "anchored"),
        ("with horizontal(region[-1, :]):\n    out = a", "-1", "lone -1"),
        ("with horizontal(region[n, :]):\n    out = a", "n", "only at run time"),
        ("with horizontal(region[:]):\n    out = a", "region[:]", "one entry for I"),
    ],
)
def test_statements(body, place, words):
    error = fault(wrap(body, PARAMETERS, before=HELPERS))
    assert words in error.message
    assert marked(error) == place


@pytest.mark.parametrize(
    ("header", "words"),
    [
        ("computation(PARALLEL)", "no interval"),
        ("interval(...)", "outside any computation"),
        ("computation(0), interval(...)", "one of PARALLEL"),
        ("computation(PARALLEL), interval(-1)", "lone -1"),
        ("computation(PARALLEL), interval(None, 2)", "start at None"),
        ("computation(PARALLEL), interval(2, 2)", "empty"),
        ("computation(PARALLEL), interval(-3, 3)", "empty"),
        ("computation(PARALLEL), interval(K[0], 3)", "K[...]"),
        ("computation(PARALLEL), interval(0, w)", "must be an integer"),
        ("computation(PARALLEL), interval(0, n)", "whole column"),
        ("computation(PARALLEL), interval(...), interval(...)", "twice"),
        ("open('x')", "takes only"),
    ],
)
def test_headers(header, words):
    assert words in fault(wrap("out = a", PARAMETERS, header)).message


@pytest.mark.parametrize(
    ("parameters", "words"),
    [
        ("a, out: F", "no annotation"),
        ("a: F, out: F, *rest", "*args"),
        ("a: np.ndarray, out: F", "not a GTScript type"),
        ("a: np.uint8, out: F", "not a GTScript type"),
        ("a: Field['real'], out: F", "no entry in dtypes"),
        ("a: 'real', out: F", "cannot be evaluated"),
        ("out: F, a: int = 0.5", "default"),
        ("out: F, a: F = 0.0", "only be None"),
        ("a: F, out: F, origin: int", "option"),
    ],
)
def test_signatures(parameters, words):
    assert words in fault(wrap("out = a", parameters)).message


@pytest.mark.parametrize(
    ("text", "line", "other"),
    [
        (wrap("t = a\nout = t\nt = t[1, 0, 0]"), 5, 5),
        (wrap("t = out[1, 0, 0]\nout = t + a"), 3, 4),
        (wrap("t = a\nwhile t < 1:\n    t = t + 1\n    out = t[1, 0, 0]"), 6, 5),
        (wrap("t = a\nwhile t[1, 0, 0] < 1:\n    t = t + 1"), 4, 5),
        (wrap("t = a\nfor i in range(99):\n    t = t + 1\n    out = t[1, 0, 0]"), 6, 5),
        (wrap("p = a\nt = p\nout = t[1, 0, 0]", "a: F, p: F, out: F"), 5, 3),
        (wrap("if a > 0:\n    p = a\n    t = a\nout = t[1, 0, 0]", "a: F, p: F, out: F"), 6, 4),
        (wrap("t = a\nout = t[0, 0, 1]"), 4, 3),
        (wrap("t = out.at(K=0)\nout = t"), 3, 4),
        (wrap("t = a\nout = t[0, 0, -1]", header=FORWARD), 4, 3),
        (wrap("if a > 0:\n    t = a\n    out = t[1, 0, 0]"), 5, 4),
        (wrap("t = a\nwith horizontal(region[0, :]):\n    out = t[1, 0, 0]"), 5, 3),
        (wrap("with horizontal(region[0, :]):\n    with horizontal(region[:, 0]):\n        out = a"), 4, 3),
        (
            wrap("t = a")
            + "    with computation(PARALLEL), interval(...):\n        t = a\n        out = t[1, 0, 0]",
            6,
            5,
        ),
        (
            wrap(
                "with interval(0, 2):\n    out = a\nwith interval(1, 3):\n    out = a",
                header="computation(FORWARD)",
            ),
            5,
            3,
        ),
        (
            wrap(
                "with interval(0, 1):\n    out = a\nwith interval(1, 3):\n    out = a",
                header="computation(BACKWARD)",
            ),
            5,
            3,
        ),
    ],
)
def test_rules_of_the_parallel_model_name_both_lines(text, line, other):
    error = fault(text)
    assert error.line == line
    assert f"{error.file}:{other}" in error.message


def test_a_float_offset_in_a_nested_helper_shows_the_call_chain():
    error = fault("""
        def inner(q, by):
            return q[by, 0, 0]
        def outer(q):
            return inner(q, 0.5) + 1
        def s(a: F, out: F):
            with computation(PARALLEL), interval(...):
                out = outer(a)
    """)
    assert (error.line, error.location.caller.line, error.location.caller.caller.line) == (2, 4, 7)
    assert re.search(r"called from .*:4, in outer\n.*\n.*called from .*:7, in s", str(error))


def test_hints_suggest_the_remedy():
    assert "'out'" in fault(wrap("out = a + outt")).hint
    assert "from __externals__ import TOP" in fault(wrap("out = a * TOP"), externals={"TOP": 1}).hint


@pytest.mark.parametrize(
    ("body", "pattern"),
    [
        ("outt = a", ":3: the temporary 'outt' is written but never read.*did you mean 'out'"),
        (
            "with horizontal(region[:, J[0]]):\n    t = a\nout = t[0, -1, 0]",
            ":5: .*assignment at .*:4 does not",
        ),
    ],
)
def test_warnings(body, pattern):
    with pytest.warns(IsotachWarning, match=pattern) as caught:
        build(wrap(body))
    assert len(caught) == 1


def test_no_warning_for_a_temporary_that_a_removed_branch_reads():
    stencil = build(wrap("t, _ = a, a\nif __INLINED(False):\n    out = t"))
    assert not stencil.field_info["out"].access


def test_no_warning_for_an_unwritten_point_whose_value_is_dropped():
    body = "with horizontal(region[0, :]):\n    t = a\nwith horizontal(region[1, :]):\n    out = t\n"
    assert build(wrap(body + "    out = a")).field_info["out"].access
    with pytest.warns(IsotachWarning, match="does not reach"):
        build(wrap(body + "    out = a + out"))


def test_without_style_warnings_only_those_on_results_are_given():
    body = "unread = a\nwith horizontal(region[0, :]):\n    t = a\nout = t"
    with pytest.warns(IsotachWarning, match="does not reach") as caught:
        build(wrap(body), style_warnings=False)
    assert len(caught) == 1


def test_calls_that_multiply_are_refused_by_size(monkeypatch):
    monkeypatch.setattr(limits, "STATEMENTS", 2000)
    levels = "".join(f"def f{n + 1}(x):\n    return f{n}(x) + f{n}(x)\n" for n in range(24))
    assert "too large" in fault(wrap("out = f24(a)", before="def f0(x):\n    return x\n" + levels)).message


def test_regions_that_multiply_are_refused_by_size(monkeypatch):
    monkeypatch.setattr(limits, "STATEMENTS", 2000)
    level = "{0}if a > 0:\n{0} with horizontal(region[0, :], region[:, 0], region[1, :]):\n"
    body = "".join(level.format(" " * 2 * n) for n in range(15)) + " " * 30 + "out = a"
    assert "too large" in fault(wrap(body)).message


def test_nesting_is_limited():
    chain = "if a > 0:\n    out = a\n" + "elif a > 1:\n    out = a\n" * (limits.NESTING + 1)
    assert "nested more than" in fault(wrap(chain)).message
    assert "nested more than" in fault(wrap("out = " + "-" * 150 + "a")).message


def test_the_limits_themselves_can_be_reached():
    branches = "".join(f"elif a == {n}:\n    out = {n}\n" for n in range(1, limits.NESTING - 2))
    text = wrap(f"if a < 0:\n    out = 0\n{branches}out = out" + " + a" * 900)
    out = np.zeros((1, 1, 2))
    build(text)(np.array([[[5.0, 90.0]]]), out)
    assert out.ravel().tolist() == [5 * 901, 90 * 901]


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"backend": "fortran"}, ValueError),
        ({"externals": [1]}, ValueError),
        ({"literal_float_precision": 16}, ValueError),
        ({"external": {}}, TypeError),
    ],
)
def test_options(options, error):
    with pytest.raises(error):
        it.stencil(load(wrap("out = a"))["s"], **options)
