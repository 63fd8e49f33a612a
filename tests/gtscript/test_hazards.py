"""Faults that stencil compilers are known for."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import isotach as it
from isotach import IsotachWarning, ir
from isotach.frontend.gtscript.calls import Call
from tests.gtscript.support import build, column, noise, wrap

FORWARD = "computation(FORWARD), interval(...)"
LAYOUTS = [np.ascontiguousarray, np.asfortranarray, it.storage.from_array]


def run(text, backend, a, **call):
    out = np.zeros_like(a)
    build(text, backend)(a, out, **call)
    return out


@pytest.mark.parametrize("layout", LAYOUTS)
def test_recurrences_keep_their_order_and_see_the_sweep_before(layout, backend):
    text = """
        def s(a: F, out: F):
            with computation(FORWARD):
                with interval(0, 1):
                    t = a
                with interval(1, None):
                    t = t[0, 0, -1] + a
            with computation(BACKWARD):
                with interval(-1, None):
                    out = t
                with interval(1, -1):
                    out = out[0, 0, 1] * 0.5 + t[0, 0, -1]
    """
    a = noise(9, 3, 6)
    sums, expected = np.cumsum(a, axis=2), np.zeros_like(a)
    expected[..., -1] = sums[..., -1]
    for k in range(4, 0, -1):
        expected[..., k] = expected[..., k + 1] * 0.5 + sums[..., k - 1]
    assert_array_equal(run(text, backend, layout(a)), expected)


def test_producer_and_consumer_differ_in_length(backend):
    text = """
        def s(a: F, out: F):
            with computation(PARALLEL), interval(...):
                t = 2 * a
            with computation(PARALLEL), interval(0, -1):
                out = t[0, 0, 1]
            with computation(BACKWARD), interval(-1, None):
                out = t[0, 0, -1]
    """
    assert run(text, backend, column(1, 2, 3)).ravel().tolist() == [4, 6, 4]


UNWRITTEN = {
    "branch": (wrap("if a > 1:\n    t = a\nout = t"), [0, 2, 3]),
    "loop": (wrap("i = 1\nwhile i < a:\n    t = a\n    i += 1\nout = t"), [0, 2, 3]),
    "other branch": (wrap("if a > 2:\n    t = a\nelse:\n    out = t + 1\nout += t"), [1, 1, 3]),
    "level behind": (
        wrap(
            "with interval(0, 1):\n    t = a\n"
            "with interval(1, None):\n    out = t[0, 0, -1]\n    if a > 2:\n        t = a",
            header="computation(FORWARD)",
        ),
        [0, 1, 0],
    ),
    "plane": (
        wrap("if a == 2:\n    t: Plane = a\nout = t", header=FORWARD),
        [0, 2, 2],
    ),
    "offset write": (
        wrap(
            "if a > 2:\n    t = 9.0\nout = t\nt[0, 0, 1] = a", header="computation(FORWARD), interval(0, -1)"
        ),
        [0, 1, 0],
    ),
    "component": (
        wrap("t: Vector\nt[0, 0, 0][int(a) % 2] = a\nout = t.A[1]"),
        [1, 0, 3],
    ),
    "later interval": (
        wrap("t = a", header="computation(PARALLEL), interval(0, 1)")
        + "    with computation(PARALLEL), interval(...):\n"
        "        if a > 2:\n            t = -a\n        out = t\n",
        [1, 0, -3],
    ),
    "beyond the top": (
        wrap("t = a")
        + "    with computation(PARALLEL), interval(...):\n        out = t[0, 0, 1] if a > 0 else a\n",
        [2, 3, 0],
    ),
}


@pytest.mark.parametrize("case", UNWRITTEN)
def test_unwritten_points_of_a_temporary_are_zero(case, backend):
    text, expected = UNWRITTEN[case]
    stencil, out = build(text, backend), np.zeros((1, 1, 3))
    stencil(column(7, 8, 9), np.zeros((1, 1, 3)))
    stencil(column(1, 2, 3), out)
    assert out.ravel().tolist() == expected


@pytest.mark.parametrize(
    ("text", "zeros"),
    [
        (wrap("if a > 0:\n    t = a\nelse:\n    t = -a\nout = t[1, 0, 0]"), 0),
        (wrap("if a > 0:\n    t = a\n    out = t"), 0),
        (wrap("if a > 0:\n    t = a\nt = a\nout = t"), 0),
        (wrap("with horizontal(region[: I[0] + 1, :], region[I[0] + 1 :, :]):\n    t = a\nout = t"), 0),
        (wrap("out = a\nif a > 0:\n    t = a\nout = t + t[1, 0, 0]"), 1),
    ],
)
def test_zeros_are_stored_only_where_needed(text, zeros):
    stencil = build(text)
    traced = Call(stencil.checked, stencil.__signature__, (noise(3, 3, 3), noise(3, 3, 3)), {}).trace("s")
    stores = [each for each in ir.visit.statements(traced.program.body) if isinstance(each, ir.Store)]
    assert sum(store.value.op == "const" for store in stores) == zeros
    assert stores[0].value.op != "const"


def test_names_that_c_or_the_compiler_might_use(backend):
    body = "double = restrict + 1\nθ = double * i\nt_1 = θ - size\nexp = t_1\nself = exp"
    out = np.zeros((1, 1, 1))
    build(wrap(body, "restrict: F, self: F, i: int, size: float"), backend)(
        column(2), self=out, i=4, size=0.5
    )
    assert out.item() == 11.5


@pytest.mark.parametrize(
    "body", ["if a[-2, 0, 0] > 0:\n    out = 1", "with horizontal(region[:, :]):\n    out = a[-2, 0, 0]"]
)
def test_reads_in_conditions_and_regions_need_a_halo(body):
    stencil = build(wrap(body))
    assert stencil.field_info["a"].boundary.lower_indices == (2, 0, 0)
    with pytest.raises(ValueError, match="origin of field 'a' is too small along I"):
        stencil(noise(4, 1, 1), noise(4, 1, 1), origin=(1, 0, 0))


def test_a_temporary_set_on_an_edge_is_zero_one_row_over(backend):
    with pytest.warns(IsotachWarning, match=":5: .*:4 "):
        text = wrap("with horizontal(region[I[0], :]):\n    t = a\nout = t[-1, 0, 0]")
        out = run(text, backend, np.full((3, 1, 1), 5.0), origin=(0, 0, 0))
    assert out.ravel().tolist() == [0, 5, 0]


def test_an_inward_read_must_fit_a_narrow_array(backend):
    stencil = build(wrap("with horizontal(region[I[0] + 1, :]):\n    out = a[2, 0, 0]"), backend)
    stencil(np.ones((4, 1, 1)), out := np.zeros((4, 1, 1)))
    assert out.ravel().tolist() == [0, 1, 0, 0]
    stencil(np.ones((1, 1, 1)), out := np.zeros((1, 1, 1)))
    assert not out.any()
    with pytest.raises(ValueError, match="field 'a' is too small along I"):
        stencil(np.ones((3, 1, 1)), np.zeros((3, 1, 1)))


@pytest.mark.parametrize(
    ("header", "read", "levels", "message"),
    [
        ("interval(...)", "a[0, 0, 1]", 3, "field 'a' is too small along K"),
        ("interval(0, 1)", "a[0, 0, 3]", 3, "field 'a' is too small along K"),
        ("interval(-1, None)", "a[0, 0, -3]", 3, "origin of field 'a' is too small along K"),
        ("interval(2, -1)", "a", 3, "at least 4 levels"),
    ],
)
def test_columns_that_are_too_short(header, read, levels, message, backend):
    stencil = build(wrap(f"out = {read}", header=f"computation(PARALLEL), {header}"), backend)
    with pytest.raises(ValueError, match=message):
        stencil(noise(1, 1, levels), noise(1, 1, levels), origin=(0, 0, 0), domain=(1, 1, levels))


def test_a_while_under_a_false_condition_does_not_run(backend):
    text = wrap("t = a\nif a > 0:\n    while t != 0:\n        t -= 1\n        out += 1")
    assert run(text, backend, column(-1, 3, -0.5)).ravel().tolist() == [0, 3, 0]


def test_helpers_in_a_loop_and_its_test_run_on_every_pass(backend):
    text = wrap(
        "t = a\nwhile half(t) > 1:\n    t = half(t)\n    out += 1", before="def half(x):\n    return x / 2\n"
    )
    assert run(text, backend, column(1, 8, 33)).ravel().tolist() == [0, 2, 5]


@pytest.mark.parametrize("body", ["out = a[0, 0, n]", "a[0, 0, n] = out", "out = a.at(K=n)"])
def test_a_level_outside_the_array_is_an_error(body, backend):
    stencil = build(wrap(body, "a: F, out: F, n: N", FORWARD), backend)
    for level in (-1, 3, 10**9, 2**63 - 1):
        whole = np.ones((1, 1, 5))
        with pytest.raises(IndexError, match=r"(?s)(?=.*\ba\b)(?=.*:3\b)"):
            stencil(whole[..., 1:4], np.zeros((1, 1, 3)), column(level, 0, 0, dtype=int))
        assert whole[0, 0, 0] == whole[0, 0, 4] == 1


@pytest.mark.parametrize(
    "body",
    [
        "if n < 2:\n    out = a[0, 0, n]",
        "out = a[0, 0, n] if n < 2 else 0",
        "out = 0 if n > 1 else pick(a, n)",
        "if n < 2 and a[0, 0, n] > 0:\n    out = 6",
        "if not (n > 1 or pick(a, n) < 0):\n    out = 6",
    ],
)
def test_a_guarded_level_is_not_checked(body, backend):
    text = wrap(body, "a: F, out: F, n: N", before="def pick(q, n):\n    return q[0, 0, n]\n")
    out = np.zeros((1, 1, 2))
    build(text, backend)(column(5, 6), out, column(1, 10**9, dtype=int))
    assert out.ravel().tolist() == [6, 0]


def test_a_table_index_is_checked(backend):
    stencil = build(wrap("out = t.A[n]", "t: GlobalTable[(float, (3,))], n: N, out: F"), backend)
    with pytest.raises(IndexError, match=r"\bt\b"):
        stencil(np.zeros(3), column(3, dtype=int), np.zeros((1, 1, 1)))


def test_one_array_as_output_and_shifted_input(backend):
    body = "out = a[-1, 0, 0]\nwith horizontal(region[I[0], :]):\n    out = a[1, 0, 0] + a[0, 1, 0]"
    stencil, q = build(wrap(body), backend), noise(20, 4, 2)
    expected = q.copy()
    expected[1:, :3] = q[:-1, :3]
    expected[1, :3] = expected[2, :3] + expected[1, 1:]
    stencil(q, q, origin=(1, 0, 0))
    assert_array_equal(q, expected)


def test_an_aliased_neighbour_read_in_a_loop_is_refused(backend):
    stencil = build(wrap("i = 0\nwhile i < 2:\n    out = a[1, 0, 0]\n    i += 1"), backend)
    q = noise(4, 1, 1)
    with pytest.raises(ValueError, match=r"'a'|'out'"):
        stencil(q, q)
    assert_array_equal(q, noise(4, 1, 1))


def test_sharing_is_looked_at_on_every_call(backend):
    stencil = build(wrap("out = a + 1"), backend)
    stencil(np.zeros((2, 2, 20)), np.zeros((2, 2, 20)))
    whole = np.zeros((2, 2, 21))
    stencil(whole[..., :-1], whole[..., 1:])
    assert_array_equal(whole[..., 1:], 1)
    whole = np.zeros((2, 2, 40))
    stencil(whole[..., ::2], whole[..., 1::2])
    assert_array_equal(whole, np.broadcast_to([0.0, 1] * 20, whole.shape))


def test_unwritable_outputs_are_refused_by_name(backend):
    stencil, a = build(wrap("out = a"), backend), noise(2, 2, 2)
    stencil(a, np.zeros((2, 2, 2)))
    locked = np.zeros((2, 2, 2))
    locked.flags.writeable = False
    repeated = np.lib.stride_tricks.as_strided(np.zeros(4), (2, 2, 2), (16, 8, 0))
    for out in (locked, repeated):
        with pytest.raises(ValueError, match="out"):
            stencil(a, out)
        assert not out.any()


@pytest.mark.parametrize(
    ("options", "literal"),
    [
        ({}, np.float64),
        ({"literal_float_precision": 32}, np.float32),
        ({"dtypes": {float: np.float32}}, np.float32),
    ],
)
def test_literals_have_the_stated_precision(options, literal, backend):
    text = wrap(
        "out = x * 0.1 + x * WIDE + float32(x * WIDE + 1)",
        "x: F32, out: F",
        before="WIDE = np.float64(0.3)\n",
    )
    x, out = noise(1, 1, 50).astype(np.float32), np.zeros((1, 1, 50))
    build(text, backend, **options)(x, out)
    wide = x * np.float64(0.3)
    assert_array_equal(out, x * literal(0.1) + wide + (wide + 1).astype(np.float32))


def test_the_environment_sets_the_default_precision(monkeypatch):
    monkeypatch.setenv("GT4PY_LITERAL_FLOAT_PRECISION", "32")
    assert run(wrap("out = 0.1 + 1 / 3"), "numpy", column(0)).item() == np.float32(0.1) + np.float32(1 / 3)


def test_integer_powers_are_products(backend):
    text = wrap("out = a ** 3 + a ** -2 + a ** n\nx = x ** 2", "a: F, out: F, x: F32, n: int")
    a, out, x = noise(1, 1, 40), np.zeros((1, 1, 40)), noise(1, 1, 40).astype(np.float32)
    squares = x * x
    build(text, backend)(a, out, x, 4)
    assert_array_equal(out, a * (a * a) + 1 / (a * a) + (a * a) * (a * a))
    assert_array_equal(x, squares)


def test_a_value_reused_forty_times_over(backend):
    text = wrap("t = a\n" + "t = twice(t)\n" * 40 + "out = t", before="def twice(x):\n    return x + x\n")
    assert run(text, backend, column(1)).item() == 2**40
