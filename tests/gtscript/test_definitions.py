"""Where definitions may stand, and when their constants are fixed."""

from __future__ import annotations

import importlib.util
from types import SimpleNamespace

import numpy as np
import pytest

import isotach as it
from isotach import gtscript
from isotach.gtscript import __INLINED, PARALLEL, Field, computation, interval
from tests.gtscript.support import load


def result(stencil, dtype=np.float64):
    out = np.zeros((1, 1, 1), dtype)
    stencil(out)
    return out.item()


def test_closures_with_postponed_annotations_on_local_names():
    def make(value, dtype):
        Local = Field[dtype]

        @it.stencil(backend="numpy")
        def fill(out: Local):
            with computation(PARALLEL), interval(...):
                out = value

        return fill

    assert result(make(1.5, np.float32), np.float32) == 1.5
    assert result(make(-2, np.int8), np.int8) == -2


def test_placeholders():
    def fill(out: Field["real"], w: "real" = 2):  # noqa: F821, UP037
        with computation(PARALLEL), interval(...):
            out = w

    assert result(it.stencil(fill, "numpy", dtypes={"real": np.float32}), np.float32) == 2


class Physics:
    Own = Field[float]

    def __init__(self, gravity):
        self.gravity = gravity

    def double(self, x):
        return 2 * x

    def __call__(self, out: Field[float]):
        with computation(PARALLEL), interval(...):
            if __INLINED(self.gravity > 0):
                out = self.double(self.gravity)

    @it.stencil(backend="numpy")
    @staticmethod
    def built(out: Own):
        with computation(PARALLEL), interval(...):
            out = 3


def test_classes():
    assert result(it.stencil(Physics(4.0), "numpy")) == 8
    assert result(Physics(1.0).built) == 3
    assert result(it.stencil(Physics.built, "numpy")) == 3


def test_tabs_crlf_and_non_ascii(tmp_path):
    lines = [
        "from isotach.gtscript import *",
        "if True:",
        "\tdef s(θ: Field[float]):",
        "\t\twith computation(PARALLEL), interval(...):  # größer",
        "# at the margin",
        "\t\t\tθ = (1 +",
        "  2)",
    ]
    (tmp_path / "odd.py").write_bytes("\r\n".join(lines).encode())
    spec = importlib.util.spec_from_file_location("odd", tmp_path / "odd.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    assert result(it.stencil(module.s, "numpy")) == 3
    assert module.max(1, 2, 3) == 3


def test_when_constants_are_fixed():
    cell = load("""
        A = 1
        @function
        def marked():
            return A + config.b
        def plain():
            return A
        @lazy_function()
        def late():
            return A
        def s(out: F):
            with computation(PARALLEL), interval(...):
                out = marked() + 100 * plain() + 1000 * late() + 10000 * A
    """)
    cell.update(A=2, config=SimpleNamespace(b=10))
    first = gtscript.stencil("numpy", cell["s"], externals={"A": 9})
    cell["A"] = 3
    assert result(first) == 22211
    assert result(gtscript.stencil("numpy", cell["s"])) == 33311


@pytest.mark.parametrize(("one", "other"), [(0.0, -0.0), (0.1, np.float32(0.1)), (1.0, np.nextafter(1.0, 2))])
def test_the_least_change_of_a_constant_changes_the_program(one, other):
    def fill(out: Field[float]):
        from __externals__ import VALUE

        with computation(PARALLEL), interval(...):
            out = VALUE

    out = np.zeros((1, 1, 1))
    prints = [
        it.stencil(fill, externals={"VALUE": value}).lower(out).fingerprint for value in (one, other, one)
    ]
    assert prints[0] == prints[2] != prints[1]


def test_a_built_stencil_keeps_its_externals_constants_and_options():
    factor = 0.1

    def scaled(out: Field[np.float64]):
        from __externals__ import W

        with computation(PARALLEL), interval(...):
            out = W * factor

    built = it.stencil(scaled, externals={"W": 3.0}, literal_float_precision=32, name="mine", fma=True)
    expected, factor = result(built), 5.0
    again = it.stencil(built, "numpy")
    assert result(again) == expected != 0.1 * 3.0
    assert again.options == built.options
    with pytest.raises(TypeError, match="frozen"):
        it.stencil(built.freeze(origin=(0, 0, 0), domain=(1, 1, 1)))


def test_a_misspelt_origin_is_refused():
    @it.stencil
    def fill(out: Field[np.float64]):
        with computation(PARALLEL), interval(...):
            out = 1.0

    fill(np.zeros((3, 1, 1)), origin={"out": (2, 0, 0), "outer": (0, 0, 0)})
    with pytest.raises(ValueError, match="'outt', but none for the field 'out'"):
        fill(np.zeros((3, 1, 1)), origin={"outt": (2, 0, 0)})


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_integer_has_no_negative_zero(backend, dtype):
    def there_and_back(a: Field[real], out: Field[real]):  # noqa: F821
        with computation(PARALLEL), interval(...):
            out = gtscript.int32(a)

    a, out = np.full((20, 2, 1), -0.5, dtype, order="F"), np.ones((20, 2, 1), dtype, order="F")
    it.stencil(there_and_back, backend, dtypes={"real": dtype})(a, out)
    assert not out.any() and not np.signbit(out).any()
