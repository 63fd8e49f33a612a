"""Rows of trigonometric functions have the maths library's own bits, as single points do."""

import ctypes
import os

import numpy as np
import pytest

from isotach.backends.c import C
from isotach.backends.cpu import trigonometry
from isotach.schedule.pieces import PIECE
from tests.math import harness

COUNT = int(os.environ.get("ISOTACH_TEST_POINTS", 100_000))
_DRIVER = """
void rows_NAME(T *out, T *a, T *b, long count) {
  for (long n = 0; n < count; n += SIZE) NAME_row(out + n, a + n, b + n, count - n < SIZE ? count - n : SIZE);
}
void points_NAME(T *out, T *a, T *b, long count) {
  for (long n = 0; n < count; n++) out[n] = CALL;
}
"""


def build(folder, compiler, flags, spoil=False):
    texts = dict.fromkeys(text for kind in trigonometry.KINDS for text in trigonometry.definitions(*kind))
    source = "".join(texts).replace("out[n] = slow", "out[n] = UNSURE" if spoil else "out[n] = slow")
    for name, dtype in trigonometry.KINDS:
        point = C.function(name, dtype) + ("(a[n], b[n])" if name == "atan2" else "(a[n])")
        driver = _DRIVER.replace("T *", f"{C.type(dtype)} *").replace("NAME", f"{name}_{dtype}")
        source += driver.replace("SIZE", str(PIECE)).replace("CALL", point)
    harness.compile_c(source, folder, compiler, [*harness.vector_flags(compiler), *flags])
    library = ctypes.CDLL(str(folder / "library.so"))

    def call(name, a, b):
        out = np.empty_like(a)
        library[f"{name}_{a.dtype}"](
            *(ctypes.c_void_p(x.ctypes.data) for x in (out, a, b)), ctypes.c_long(len(a))
        )
        return out

    return call


def arguments(name):
    rng = np.random.default_rng(5)
    signs = rng.choice([-1.0, 1.0], COUNT)
    tiny = rng.normal(size=COUNT) * 2.0 ** rng.uniform(-55, -1, COUNT)
    if name in ("sin", "cos"):
        hard = np.round(2 ** rng.uniform(0, 27, COUNT)) * (np.pi / 4) + tiny
    else:
        hard = (
            rng.choice([1.0, 0.5**0.5, np.tan(np.pi / 8), np.sin(np.pi / 8), np.cos(np.pi / 8)], COUNT) + tiny
        )
    parts = [rng.uniform(-1, 1, COUNT), rng.uniform(-7, 7, COUNT), signs * hard]
    parts += [signs * 2 ** rng.uniform(-40, 40, COUNT), signs * 2 ** rng.uniform(-1074, 1023, COUNT)]
    a = np.concatenate(parts)
    b = np.concatenate([rng.permutation(part) for part in parts])
    b[2 * COUNT : 3 * COUNT] = rng.choice([-1.0, 1.0], COUNT)
    edges = [grid.ravel() for grid in np.meshgrid(*[harness.edge_values("float64")] * 2)]
    return np.concatenate([a, edges[0]]), np.concatenate([b, edges[1]])


@pytest.mark.parametrize(("compiler", "flags"), [("gcc", []), ("gcc", ["-ffp-contract=fast"]), ("clang", [])])
def test_rows_have_the_bits_of_the_library(compiler, flags, tmp_path):
    call = build(tmp_path, compiler, flags)
    for name, dtype in trigonometry.KINDS:
        with np.errstate(over="ignore"):
            a, b = (values.astype(dtype) for values in arguments(name))
        wrong = harness.differing(call(f"rows_{name}", a, b), call(f"points_{name}", a, b))
        assert not wrong.any(), (name, a[wrong][:5], b[wrong][:5])


def test_most_points_need_no_call(tmp_path):
    if not harness.has_avx2() or "CS_GNU_LIBC_VERSION" not in os.confstr_names:
        pytest.skip("every point goes to the library here")
    call = build(tmp_path, "gcc", [], spoil=True)
    a, b = np.random.default_rng(0).uniform(-1, 1, (2, 10_000))
    for name, dtype in trigonometry.KINDS:
        assert np.isnan(call(f"rows_{name}", a.astype(dtype), b.astype(dtype))).mean() < 0.15
