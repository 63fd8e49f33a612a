"""Each feature of the language, against values worked out by hand or with NumPy."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from isotach import CompileError
from isotach.gtscript import Field, I, J, K
from tests.gtscript.support import build, column, load, noise, wrap

FORWARD = "computation(FORWARD), interval(...)"


def run(text, backend, a, *more, **options):
    """Call `s(a, out, ...)` and return `out` as a flat list."""
    out = np.zeros(a.shape)
    build(text, backend, **options)(a, out, *more)
    return out.ravel().tolist()


def test_intervals(backend):
    text = """
        def s(a: F, out: F):
            from __externals__ import TOP, END
            with computation(order=PARALLEL):
                with interval(0):
                    out = 1
                with interval(start=TOP, end=TOP + 2):
                    out = 2
                with interval(-2, END):
                    out = 3 + K
            with interval(-1, None), computation(BACKWARD):
                out += out[0, 0, -1]
    """
    assert run(text, backend, np.zeros((1, 1, 7)), externals={"TOP": K[0] + 1, "END": None}) == [
        1,
        2,
        2,
        0,
        0,
        8,
        17,
    ]


def test_runtime_intervals_are_clipped_and_read_once(backend):
    stencil = build(
        """
        def s(out: F, stop: Levels, m: int):
            with computation(PARALLEL), interval(m, -1):
                out = 1
            with computation(FORWARD), interval(1, stop):
                out += 10 + out[0, 0, -1]
                stop = 0
        """,
        backend,
    )
    out = np.zeros((3, 1, 5))
    stencil(out, np.array([[-1], [3], [99]]), 2, domain=(3, 1, 4))
    assert out[:, 0].tolist() == [[0, 0, 1, 0, 0], [0, 10, 21, 0, 0], [0, 10, 21, 31, 0]]


def test_offsets_in_every_spelling(backend):
    text = wrap(
        """
        from __externals__ import W, AXIS
        out[I, J] = a[-W, W + 1, 0] + 2 * a[I + 1, K - 1] + 4 * a[AXIS - W] + p[1, 0] + z[-1] + w[5, 5, 5]
        """,
        "a: F, p: Plane, z: Column, out: F, w: float",
    )
    a, p, z, out = noise(5, 6, 4), noise(5, 6), noise(4), np.zeros((5, 6, 4))
    build(text, backend, externals={"W": 1, "AXIS": J})(a, p, z, out, 0.5)
    expected = a[:3, 3:, 1:] + 2 * a[2:, 1:4, :3] + 4 * a[1:4, :3, 1:] + p[2:, 1:4, None] + z[:3] + 0.5
    assert_array_equal(out[1:4, 1:4, 1:], expected)


def test_variable_and_absolute_levels(backend):
    text = wrap("out = a[1, 0, n] + 10 * a.at(K=3 - K) + 100 * z[n]", "a: F, n: N, z: Column, out: F")
    a, out = np.arange(10.0).reshape(2, 1, 5), np.zeros((1, 1, 4))
    origin = {"a": (0, 0, 1), "z": (1,), "_all_": (0, 0, 0)}
    build(text, backend)(a, column(-1, 2, 0, -3, dtype=int), np.arange(5.0), out, origin=origin)
    assert out.ravel().tolist() == [45, 439, 328, 116]


def test_writes_at_other_levels(backend):
    body = "out[0, 0, 1] += a\nout[0, 0, n] += 100"
    text = wrap(body, "a: F, out: F, n: int", "computation(FORWARD), interval(1, -1)")
    assert run(text, backend, column(1, 2, 3, 4), -1) == [100, 100, 2, 3]


def test_a_condition_is_evaluated_once(backend):
    text = wrap(
        "t = a\nif t > 0:\n    t = -1.0\n    out = 1\nelif 0 > t >= -2:\n    pass\nelse:\n    out = 3"
    )
    assert run(text, backend, column(1, -1, -5, 0)) == [1, 0, 3, 3]


def test_while_tests_only_at_the_top(backend):
    text = wrap("i = 0\nwhile i < a:\n    i += 1\n    out += 1")
    assert run(text, backend, column(0, 2, 5)) == [0, 2, 5]


@pytest.mark.parametrize("bounds", ["3", "40", "5, 5", "n", "n, -2, -1", "1, n, 3", "n, 0, -2"])
def test_counted_loops_follow_python(bounds, backend):
    text = wrap(f"n = int(a)\nfor i in range({bounds}):\n    out = out / 2 + i\n    n = 0 * n")
    expected = []
    for n in (-3, 0, 1, 8):
        total = 0.0
        for i in eval(f"range({bounds})", {"n": n}):
            total = total / 2 + i
        expected.append(total)
    assert run(text, backend, column(-3, 0, 1, 8)) == expected


def test_a_loop_variable_as_an_offset_and_as_an_index_of_constants(backend):
    body = "for d in range(-1, 2):\n    out += WEIGHTS[d + 1] * a[d, 0, d]"
    text = wrap(body, header="computation(PARALLEL), interval(1, -1)", before="WEIGHTS = (1, 10, 100)\n")
    a, out = np.arange(9.0).reshape(3, 1, 3), np.zeros((3, 1, 3))
    build(text, backend)(a, out)
    assert out[1, 0, 1] == out.sum() == 840


def test_functions(backend):
    text = """
        def scaled(x, by=2, *, plus=0.0):
            x = x * by
            return x + plus
        @function
        def bump(x):
            x += 1
            return x, 2 * x
        class ops:
            both = staticmethod(lambda x: bump(x))
        def s(a: F, out: F):
            from __externals__ import given
            with computation(PARALLEL), interval(...):
                t = scaled(a, plus=scaled(a + 1, 10))
                a, v = ops.both(a)
                if scaled(a) > 5:
                    out = t + 100 * v + given(1000, -1)
    """
    a = column(1, 2)
    helper = lambda x, y: x * y  # noqa: E731
    assert run(text, backend, a, externals={"given": helper}) == [0, 34 + 600 - 1000]
    assert a.ravel().tolist() == [2, 3]


def test_an_expression_as_an_argument_composes_its_offsets(backend):
    text = wrap("out = diff(diff(a[1, 0, 0] * 2))", before="def diff(q):\n    return q - q[-1, 0, 0]\n")
    assert run(text, backend, np.array([0.0, 1, 4, 10]).reshape(4, 1, 1)) == [0, 4, 6, 0]


def test_a_temporary_under_a_scalar_condition_can_be_read_sideways(backend):
    text = wrap(
        "if on:\n    t = 2 * a\n    out = t[1, 0, 0] - t\nelse:\n    out = -1", "a: F, out: F, on: bool"
    )
    a = np.array([0.0, 1, 4]).reshape(3, 1, 1)
    assert run(text, backend, a, True) == [2, 6, 0]
    assert run(text, backend, a, False) == [-1, -1, 0]


def test_regions(backend):
    text = """
        def s(out: F):
            from __externals__ import east, off
            with computation(PARALLEL), interval(...):
                with horizontal(region[I[0], :], region[:, J[-1]], region[off, :], region[I[0] + 4, :]):
                    out += 1
                if out == 0:
                    with horizontal(region[east - 1 :, : J[0] + 1]):
                        out = 5
            with computation(FORWARD), interval(...), horizontal(region[1:-1, 1]):
                out += 10
    """
    out = np.zeros((6, 3, 1))
    build(text, backend, externals={"east": I[-1], "off": I[0] - 32767})(out, domain=(3, 3, 1))
    assert out[..., 0].tolist() == [[1, 1, 2], [5, 10, 1], [5, 0, 1], *[[0, 0, 0]] * 3]


def test_a_region_writes_the_halo_of_a_temporary_but_not_of_a_parameter(backend):
    body = """
        t = a
        with horizontal(region[: I[0], :]):
            t = 7.0
        out = t[-1, 0, 0]
        with horizontal(region[I[0] - 1, :]):
            out = 9
    """
    assert run(wrap(body), backend, np.arange(3.0).reshape(3, 1, 1)) == [0, 7, 1]


def test_data_dimensions(backend):
    text = """
        def s(m: Matrix, u: Vector, v: Vector, mm: Matrix, n: N, table: GlobalTable[(float, (3, 2))], out: F):
            t: Field[IJK, (np.float64, (2,))] = 7
            with computation(PARALLEL), interval(...):
                v = abs(m.T @ u) * 2 + 1
                mm = m @ m
                t[0, 0, 0][n] = u @ u
                out = t.A[0] - t[0, 0, 0][1] + table.A[n + 1, 1] + u.at(K=0, ddim=[n])
    """
    m = np.broadcast_to([[1.0, 2], [3, 4]], (1, 1, 2, 2, 2))
    u = np.array([[[[1.0, -1], [2, 0]]]])
    v, mm, out = np.zeros((1, 1, 2, 2)), np.zeros(m.shape), np.zeros((1, 1, 2))
    build(text, backend)(m, u, v, mm, column(0, 1, dtype=int), np.arange(6.0).reshape(3, 2) * 10, out)
    assert v[0, 0].tolist() == [[5, 5], [5, 9]]
    assert mm[0, 0, 1].tolist() == [[7, 10], [15, 22]]
    assert out.ravel().tolist() == [2 - 7 + 30 + 1, 7 - 4 + 50 - 1]


def test_typed_and_two_dimensional_temporaries(backend):
    text = """
        def s(a: F, out: F):
            with computation(FORWARD), interval(0, 1):
                total: Scratch = 0
            with computation(FORWARD), interval(...):
                total += a
            with computation(PARALLEL), interval(...):
                whole: int = a
                narrow: float32 = 0.1
                out = total + whole + narrow
    """
    tenth = float(np.float32(0.1))
    assert run(text, backend, column(1.5, -2.75), dtypes={"Scratch": Field[(I, J), float]}) == [
        -0.25 + tenth,
        -3.25 + tenth,
    ]


def test_builtins(backend):
    names = [
        "sqrt",
        "cbrt",
        "exp",
        "log",
        "log10",
        "sin",
        "cos",
        "tan",
        "asin",
        "acos",
        "atan",
        "sinh",
        "cosh",
        "tanh",
        "asinh",
        "atanh",
        "gamma",
        "erf",
        "erfc",
    ]
    body = "".join(f"v[0, 0, 0][{at}] = {name}(a)\n" for at, name in enumerate(names)) + "out = acosh(1 + a)"
    values, out = np.zeros((1, 1, 1, len(names))), np.zeros((1, 1, 1))
    build(wrap(body, f"a: F, out: F, v: Field[(float, ({len(names)},))]"), backend)(column(0.3), out, values)
    assert_allclose(values.ravel(), [getattr(math, name)(0.3) for name in names], rtol=1e-14)
    assert_allclose(out, math.acosh(1.3), rtol=1e-14)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("round(a)", [-2, -0.0, 0, 2]),
        ("round_away_from_zero(a)", [-3, -1, 1, 3]),
        ("floor(a) + 10 * ceil(a) + 100 * trunc(a)", [-223, -1, 10, 232]),
        ("a % 2 + 10 * mod(int(a), -3)", [-18.5, 1.5, 0.5, -9.5]),
        ("a // 2 + 10 * (int(a) // 3)", [-12, -1, 0, 1]),
        ("int(a) / 3", [-2 / 3, 0, 0, 2 / 3]),
        ("sqrt(int(a) + 4)", [math.sqrt(2), 2, 2, math.sqrt(6)]),
        ("10.0 * (1.0 if a > 0 else 2.0)", [20, 20, 10, 10]),
        ("(not a > 0 or a > 1 and a < 9) * 3.0", [3, 3, 0, 3]),
        ("isnan(min(sqrt(a), 0)) + 2 * isinf(1 / int(a)) + 4 * isfinite(K)", [5, 7, 6, 4]),
        ("max(a, -math.inf) + 2 ** K", [-1.5, 1.5, 4.5, 10.5]),
    ],
)
def test_arithmetic(expression, expected, backend):
    assert run(wrap(f"out = {expression}"), backend, column(-2.5, -0.5, 0.5, 2.5)) == expected


def test_promotion_and_wrapping(backend):
    text = wrap(
        "out = n + x\nsmall = small + small\nflag = x",
        "n: N, x: F32, out: F, small: Field[np.int8], flag: B",
    )
    out, small, flag = np.zeros((1, 1, 2)), column(100, 3, dtype=np.int8), column(0, 1, dtype=bool)
    build(text, backend)(column(2**24 + 1, 1, dtype=int), column(0.25, 0, dtype=np.float32), out, small, flag)
    assert [each.ravel().tolist() for each in (out, small, flag)] == [[2**24, 1], [-56, 6], [True, False]]


def test_inlined_branches_and_optional_fields(backend):
    text = """
        def s(a: F, out: F, extra: F = None, w: float = None):
            from __externals__ import MODE
            compile_assert(0 <= MODE < 3)
            if __INLINED(MODE == 0):
                with computation(PARALLEL), interval(...):
                    out = a + w * extra[9, 0, 0]
                    compile_assert(False)
            elif __INLINED(MODE):
                with computation(PARALLEL), interval(...):
                    "a bare string"
                    out = -a
    """
    assert run(text, backend, column(2), externals={"MODE": 1, "SURPLUS": "ignored"}) == [-2]


def test_a_stencil_with_nothing_left_to_do(backend):
    assert run(wrap("if __INLINED(False):\n    out = a"), backend, column(1)) == [0]


def test_enums(backend):
    cell = load("""
        from enum import IntEnum
        from isotach.gtscript import enum
        @enum
        class Scheme(IntEnum):
            UPWIND = 1
            CENTRED = 5
        def s(out: F, scheme: Scheme):
            with computation(PARALLEL), interval(...):
                out = Scheme.CENTRED * 2 if scheme == Scheme.CENTRED else scheme
    """)
    stencil, out = cell["stencil"](backend, cell["s"]), np.zeros((1, 1, 1))
    for scheme, expected in zip(cell["Scheme"], (1, 10), strict=True):
        stencil(out, scheme)
        assert out.item() == expected


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("out = a[0, 0, 1 if K == 0 else -1]", [2, 1, 2]),
        ("for n in range(K % 2 + 1):\n    out += a", [1, 4, 3]),
        ("v: Vector = 0\nv[0, 0, 0][1 if K > 0 else 0] = a\nout = v.A[K * 1 % 2]", [1, 2, 0]),
    ],
)
def test_the_level_is_no_constant(body, expected, backend):
    assert run(wrap(body), backend, column(1, 2, 3)) == expected


def test_an_argument_needs_no_value_if_it_is_not_used():
    before = "def f(p, q):\n    if __INLINED(USE):\n        p = p + q\n    return p\n"
    body = "if __INLINED(False):\n    t = a\nout = f(a, t)"
    assert run(wrap(body, before="USE = False\n" + before), "numpy", column(1)) == [1]
    with pytest.raises(CompileError, match="'t' is read before it is assigned"):
        build(wrap(body, before="USE = True\n" + before))


def test_a_tuple_of_one_is_its_element():
    before = "def one(q):\n    return (q,)\ndef same(q):\n    return q\n"
    assert run(wrap("t = one(a)\n(out,) = same(t + one(a))", before=before), "numpy", column(1)) == [2]


def test_a_float_plane_as_a_bound_is_truncated():
    text = wrap("out = a", "a: F, out: F, top: Plane", "computation(PARALLEL), interval(0, top)")
    assert run(text, "numpy", column(1, 2, 3), np.array([[2.7]])) == [1, 2, 0]
