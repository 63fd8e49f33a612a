"""The same text through GT4Py and Isotach: equal bits, and equal `field_info`."""

import inspect
import warnings

import numpy as np
import pytest

import isotach as it
from isotach import gtscript
from isotach.plugins.recognition import LAYOUTS
from tests.gtscript.support import load, wrap

theirs = pytest.importorskip("gt4py.cartesian.gtscript")

CASES = {
    "extents": """
        def s(a: F, b: F, out: F, edge: F):
            with computation(PARALLEL), interval(1, -1):
                t = a[1, 0, 1] - a[0, -2, 0]
                dead = t[0, 1, 0]
                t = t * b[I - 1, K - 1]
                out = t[-1, 0, 0] + t[0, 1, 0] + 0 * dead
            with computation(FORWARD), interval(-1, None):
                edge = b[1, 0, 0]
    """,
    "functions": """
        SCALE = 0.3
        @function
        def diff(q, *, by=2.0):
            return (q[1, 0, 0] - q) * by * SCALE
        @function
        def bump(q, r):
            q += 1.0
            r = r * 2.0
            return r, r - 1
        @lazy_function()
        def late(p):
            return p[0, 1] + 1
        def s(a: F, b: F, c: F, p: Plane, out: F, w: float):
            with computation(PARALLEL), interval(...):
                x, y = bump(b, c)
                out = diff(a * w, by=0.7) + diff(diff(a[0, 1, 0])) + x * y + late(p)
    """,
    "regions": """
        def s(a: F, b: F, far: F, out: F):
            from __externals__ import west, east, north, off
            with computation(PARALLEL), interval(...):
                t = a
                with horizontal(region[west - 1, :], region[east + 1, : north + 1]):
                    t = b[-1, 0, 0] + b[1, 1, 0]
                out = t[-1, 0, 0] + t[1, 0, 0]
                with horizontal(region[west : west + 2, :], region[:, north]):
                    out += a[2, -1, 0]
                    if b > 0:
                        out = out * 2
                with horizontal(region[off, :]):
                    out = far[-3, 0, 0]
                if a > 0:
                    with horizontal(region[1:-1, 1]):
                        out = -out
    """,
    "sweeps": """
        def s(a: F, out: F, top: Plane, z: Column):
            with computation(FORWARD):
                with interval(0, 2):
                    t = a * z[1]
                    top = 0.0
                with interval(2, None):
                    t = t[0, 0, -2] + a[1, 0, -1]
                    top += t
            with computation(BACKWARD):
                with interval(-1, None):
                    out = t
                with interval(1, -1):
                    out = out[0, 0, 1] * top + t[0, 0, -1]
                    out[0, 0, -1] += 1.0
    """,
    "single": """
        def s(x: F32, y: F32, n: N, narrow: F32, wide: F, m: N):
            with computation(PARALLEL), interval(...):
                narrow = x * 0.1 + y ** 2 + x ** 2 * y + n * x
                wide = (x ** 2 + y) * x + (n + x) + max(x, n) + (x if n > 0 else n) + (x > 0) * 3.0
                m = n % 3 + int(x * 10) + round(y * 5) + round_away_from_zero(x * 4) + abs(n) ** 2
    """,
    "vectors": """
        def s(m: Matrix, u: Vector, v: Vector, w: Vector, table: GlobalTable[(np.float64, (2, 2))], out: F):
            t: Field[IJK, (np.float64, (2,))] = 3
            with computation(PARALLEL), interval(...):
                v = m.T @ u
                w = 2 * u + v
                t[0, 0, 0][1] = u[1, 0, 0][0]
                out = t[0, 0, 0][0] * t.A[1] + table.A[1, 0]
    """,
    "levels": """
        def s(a: F, n: N, stop: Levels, out: F, count: F):
            with computation(FORWARD), interval(...):
                i = 0
                total: float = 0.0
                while i < n:
                    total += a.at(K=i) * K
                    i += 1
                out = total
            with computation(PARALLEL), interval(1, stop):
                count = a[0, 0, -1]
    """,
}
# GT4Py's numpy backend lacks absolute levels, and loses a reassigned temporary that is read at an offset.
NEEDS_DEBUG = {"levels", "extents"}


def externals(module):
    return {"west": module.I[0], "east": module.I[-1], "north": module.J[-1], "off": module.I[0] - 32767}


def inputs(stencil):
    rng = np.random.default_rng(1)
    made = dict.fromkeys(stencil.parameter_info, 0.37)
    for name, info in stencil.field_info.items():
        shape = [{"I": 12, "J": 11, "K": 6}[axis] for axis in info.axes] + list(info.data_dims)
        values = rng.integers(0, 5, shape) if info.dtype.kind == "i" else rng.uniform(-1, 1, shape)
        made[name] = values.astype(info.dtype)
    return made


def described(stencil):
    fields = {
        name: (int(info.access), tuple(info.boundary), info.axes, info.data_dims, info.dtype, info.mask)
        for name, info in stencil.field_info.items()
    }
    scalars = {name: (int(info.access), info.dtype) for name, info in stencil.parameter_info.items()}
    return fields, scalars, stencil.domain_info.min_sequential_axis_size


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("bits", [64, 32])
def test_same_results(name, bits, backend, tmp_path):
    definition = load(CASES[name], theirs.__name__)["s"]
    options = {"literal_float_precision": bits, "literal_int_precision": bits}
    mine = it.stencil(definition, backend, externals=externals(theirs), **options)
    with warnings.catch_warnings(action="ignore"):
        oracle = theirs.stencil(
            "debug" if name in NEEDS_DEBUG else "numpy",
            definition,
            externals=externals(theirs),
            cache_settings={"root_path": str(tmp_path)},
            **options,
        )
    ported = gtscript.stencil(backend, load(CASES[name])["s"], externals=externals(gtscript), **options)
    expected = inputs(oracle)
    oracle(**expected, origin=(3, 3, 0), domain=(6, 5, 6))
    for stencil in (mine, ported):
        actual = inputs(oracle)
        stencil(**actual, origin=(3, 3, 0), domain=(6, 5, 6))
        np.testing.assert_equal(actual, expected)
        assert name == "levels" or described(stencil) == described(oracle)


@pytest.mark.parametrize("name", [name for name in LAYOUTS if "gpu" not in name])
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((3, 4, 5), {"aligned_index": (1, 1, 0)}),
        ((3, 4, 5), {"dimensions": "KJI"}),
        ((3, 4), {"dimensions": "IK"}),
        ((3, 4, 5, 2), {}),
        ((3, 4, 2), {"dimensions": "IJ0"}),
        ((3, 4, 5), {"dtype": (np.float32, (2, 6))}),
    ],
)
def test_storage_has_the_same_strides(name, shape, options):
    storage = pytest.importorskip("gt4py.storage")
    assert (
        it.storage.empty(shape, backend=name, **options).strides
        == storage.empty(shape, backend=name, **options).strides
    )


def test_a_function_keeps_a_constant_that_gt4py_replaces_with_that_of_its_callee():
    inner = load("SCALE = 10.0\n@function\ndef inner(x):\n    return SCALE * x\n", theirs.__name__)["inner"]
    cell = load(
        """
        SCALE = 2.0
        def outer(x):
            return SCALE + inner(x)
        def s(a: F):
            with computation(PARALLEL), interval(...):
                a = outer(a)
        """,
        theirs.__name__,
    )
    cell["inner"] = inner
    assert theirs.function(cell["outer"])._gtscript_["nonlocals"]["SCALE"] == 10
    it.stencil(cell["s"], "numpy")(a := np.ones((1, 1, 1)))
    assert a.item() == 12


@pytest.mark.parametrize(
    "marks", ["@doubled\n@function", "@function\n@doubled", "@doubled\n@lazy_function()"]
)
def test_a_decorator_takes_effect_beside_the_marks_of_gt4py(marks):
    before = "import functools\ndef doubled(f):\n    return functools.wraps(f)(lambda x: 2.0 * f(x))\n"
    text = wrap("a = raised(a)", "a: F", before=f"{before}{marks}\ndef raised(x):\n    return x + 1.0\n")
    it.stencil(load(text, theirs.__name__)["s"], "numpy")(a := np.ones((1, 1, 1)))
    assert a.item() == 4


def test_the_plug_in_gives_no_warning_on_style():
    pytest.importorskip("isotach.plugins.gt4py_cartesian")
    definition = load(wrap("unread = a\nout = a"), theirs.__name__)["s"]
    with warnings.catch_warnings(record=True, action="always") as caught:
        theirs.stencil("isotach:cpu", definition)
        it.stencil(definition)
    assert sum("never read" in str(each.message) for each in caught) == 1


def test_every_public_name_is_offered():
    own = [
        name for name, value in vars(theirs).items() if getattr(value, "__module__", "") == theirs.__name__
    ]
    wanted = [*theirs.__all__, *(name for name in own if not name.startswith("_"))]
    assert [name for name in wanted if not hasattr(gtscript, name)] == []
    assert set(theirs.__all__) <= set(gtscript.__all__)
    for name in ("stencil", "lazy_stencil", "function", "lazy_function"):
        ours, other = (inspect.signature(getattr(module, name)).parameters for module in (gtscript, theirs))
        assert list(ours) == list(other)
    assert (gtscript.builtins, gtscript.MATH_BUILTINS) == (theirs.builtins, theirs.MATH_BUILTINS)
