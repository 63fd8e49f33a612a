"""Assignments lose nothing: temporaries widen, and a statement reads before it writes."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from isotach import CompileError
from tests.gtscript.support import build, column, noise, wrap

FORWARD = "computation(FORWARD), interval(...)"
PARAMETERS = "a: F, x: F32, n: N, small: Field[np.int8], out: F"
HELPERS = """
def halved(q):
    q = q / 2
    return q
def clipped(q):
    low = 0
    if q > 0:
        low = q
    return low
"""
THIRD = float(np.float32(1 / 3))


def run(body, backend, **options):
    out = np.zeros((1, 1, 2))
    arrays = column(2.5, 0.1), column(1 / 3, -1, dtype=np.float32), column(2**24 + 1, 301, dtype=int)
    stencil = build(wrap(body, PARAMETERS, FORWARD, HELPERS), backend, **options)
    stencil(*arrays, column(100, 3, dtype=np.int8), out)
    return out.ravel().tolist()


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("t = 0\nif a > 1:\n    t = a\nout = t", [2.5, 0]),
        ("t = 0\nt += a\nout = t", [2.5, 0.1]),
        ("t = 0\nt = 1e10\nout = t * t", [1e20, 1e20]),
        ("t = False\nt = n\nout = t", [2**24 + 1, 301]),
        ("t = a > 1\nu = t\nt = a\nout = t + (u > 0)", [3.5, 0.1]),
        ("t = small\nt = n\nout = t", [2**24 + 1, 301]),
        ("t = x\nt = a\nout = t", [2.5, 0.1]),
        ("t = x\nt = 0.1\nout = t", [0.1, 0.1]),
        ("t = n\nif x < 0:\n    t = x\nout = t", [2**24 + 1, -1]),
        ("t = x\nif x > 0:\n    t = n\nout = t", [2**24 + 1, -1]),
        ("t, u = 0, 1\nt, u = a, t + 0.5\nout = t + u", [3, 0.6]),
        (
            "t = 0\nu = 0\nv = 0\ni = 0\nwhile i < 3:\n    v = u\n    u = t\n    t = a\n    i += 1\nout = v",
            [2.5, 0.1],
        ),
        ("t = 0\nu = 0\nfor i in range(n % 2 + 1):\n    u = t\n    t = a\nout = u", [2.5, 0.1]),
        ("out = halved(n) + halved(1)", [2**23 + 1, 151]),
        ("out = clipped(a) + clipped(n)", [2**24 + 3.5, 301.1]),
        ("t: int = 0\nt = a\nout = t", [2, 0]),
        ("t: float32 = 0\nt = 1 / 3\nout = t", [THIRD, THIRD]),
    ],
)
def test_a_temporary_holds_all_that_it_is_given_unless_it_is_declared(body, expected, backend):
    assert run(body, backend) == expected


@pytest.mark.parametrize("body", ["t = 0\nt = x", "t = 1 if a > 1 else 0\nt = x", "t = x\nt = 0.0\nt = x"])
def test_a_constant_that_fits_does_not_bring_in_double_precision(body):
    assert run(body + "\nout = t * t", "numpy")[0] == np.float32(THIRD) ** 2


def test_a_flag_that_is_given_one_stays_a_condition():
    assert run("t = False\nif a > 1:\n    t = 1\nif t:\n    out = a", "numpy") == [2.5, 0]


def test_a_temporary_widens_across_computations(backend):
    text = """
        def s(a: F, out: F):
            with computation(FORWARD):
                with interval(0, 1):
                    total = 0
                with interval(1, None):
                    total = total[0, 0, -1] + a
            with computation(PARALLEL), interval(...):
                out = total
    """
    build(text, backend)(column(9, 0.5, 0.25), out := np.ones((1, 1, 3)))
    assert out.ravel().tolist() == [0, 0.5, 0.75]


@pytest.mark.parametrize("use", ["out = a[0, 0, t]", "if t:\n    out = a"])
def test_a_widened_offset_or_condition_names_the_assignment(use):
    with pytest.raises(CompileError, match=r"Hint: 't' is float64 .* at .*:4"):
        build(wrap(f"t = False\nt = a\n{use}"))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("a, b = b, a", [2, 1, 3]),
        ("a, b, c = b, c, a", [2, 3, 1]),
        ("a, b = a + b, a - b", [3, -1, 3]),
        ("t = a\nu = b\nt, u = u, t\nc = 10 * t + u", [1, 2, 21]),
        ("a, b = flip(a, b)", [2, 1, 3]),
        ("a, b = via(a, b)", [2, 1, 3]),
        ("a, a = b, a + c", [4, 2, 3]),
        ("if a < b:\n    a, b = b, a", [2, 1, 3]),
        ("with horizontal(region[I[0], :]):\n    a, b = b, a", [2, 1, 3]),
        ("while b < 10:\n    a, b = b, a + b", [8, 13, 3]),
    ],
)
def test_tuples_are_assigned_as_in_python(body, expected, backend):
    before = "def flip(p, q):\n    return q, p\ndef via(p, q):\n    return flip(p, q)\n"
    arrays = column(1), column(2), column(3)
    build(wrap(body, "a: F, b: F, c: F", before=before), backend)(*arrays)
    assert [each.item() for each in arrays] == expected


def test_a_tuple_reads_an_array_before_it_writes_it_under_another_name(backend):
    a, b = column(1), column(2)
    build(wrap("x, y = p, q", "x: F, y: F, p: F, q: F"), backend)(a, b, b, a)
    assert (a.item(), b.item()) == (2, 1)


def test_levels_and_neighbours_are_read_before_they_are_written(backend):
    text = wrap("a, a[0, 0, 1] = a[0, 0, 1], a", "a: F", "computation(FORWARD), interval(0, -1)")
    build(text, backend)(a := column(1, 2, 3))
    assert a.ravel().tolist() == [2, 3, 1]
    a, out = noise(4, 1, 1), np.zeros((4, 1, 1))
    build(wrap("t = a\nt, u = 0.0, t[1, 0, 0]\nout = u + t"), backend)(a, out)
    assert_array_equal(out[:3], a[1:])


@pytest.mark.parametrize("body", ["v = m @ v", "v = m @ u", "t: Vector = v\nt = m @ t\nv = t"])
def test_components_are_assigned_at_once(body, backend):
    m, v = np.array([[1.0, 2], [3, 4]]).reshape(1, 1, 1, 2, 2), np.array([5.0, 6]).reshape(1, 1, 1, 2)
    build(wrap(body, "m: Matrix, v: Vector, u: Vector"), backend)(m, v, v)
    assert v.ravel().tolist() == [17, 39]


@pytest.mark.parametrize("loop", ["while out < a:", "for i in range(int(a)):"])
def test_the_else_of_a_loop_runs_after_it(loop, backend):
    out = np.zeros((1, 1, 2))
    build(wrap(f"{loop}\n    out += 1\nelse:\n    out = 10 * out + 5"), backend)(column(0, 2), out)
    assert out.ravel().tolist() == [5, 25]


@pytest.mark.parametrize(
    "body",
    [
        "out = 2 ** n",
        "out = 1 + power(n)",
        "if 2 ** n > 0:\n    out = 1",
        "while 2 ** (n + 1) > 0:\n    n -= 1",
    ],
)
def test_an_integer_to_a_negative_power_raises(body, backend):
    stencil = build(wrap(body, "n: N, out: F", before="def power(n):\n    return 2 ** n\n"), backend)
    with pytest.raises(ValueError, match="negative power"):
        stencil(column(3, -1, dtype=int), np.zeros((1, 1, 2)))


@pytest.mark.parametrize(
    "body",
    [
        "if n >= 0:\n    out = 2 ** n",
        "out = 2 ** n if n >= 0 else 0",
        "out = 0 if n < 0 else power(n)",
        "if n >= 0 and 2 ** n > 0:\n    out = 8",
    ],
)
def test_a_guarded_power_does_not_raise(body, backend):
    stencil = build(wrap(body, "n: N, out: F", before="def power(n):\n    return 2 ** n\n"), backend)
    stencil(column(3, -1, dtype=int), out := np.zeros((1, 1, 2)))
    assert out.ravel().tolist() == [8, 0]
