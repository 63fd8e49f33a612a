"""Generated code against the reference backend, for every operation and type, on edge values."""

import ctypes
import shutil
from pathlib import Path

import numpy as np
import pytest

from isotach.ir import build as b
from isotach.ir import walk
from isotach.ir.ops import INEXACT, LIBM
from isotach.ir.types import ITEMSIZE
from tests.math import harness
from tests.math.cases import CASES, describe
from tests.math.harness import Compiled, OnDevice, differing, edge_cases, operand, reference

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def disagreements(compiled, roots):
    found = []
    for root in roots:
        arrays = edge_cases(root)
        got, expected = compiled(root, *arrays), reference(root, *arrays)
        wrong = differing(got, expected)
        if root.op in INEXACT:
            with np.errstate(all="ignore"):
                scale = np.maximum(abs(expected), 1) if root.op == "lgamma" else abs(expected)
                wrong &= (got == expected) | ~(abs(got - expected) <= 8 * np.spacing(scale))
        if wrong.any():
            found.append((describe(root), [array[wrong][0] for array in (*arrays, got, expected)]))
    return found


def is_narrow(root):
    return all(ITEMSIZE[node.dtype] in (1, 4) for node in walk([root], lambda node: node is harness.I))


def fills_vectors(root):
    sizes = [ITEMSIZE[node.dtype] for node in walk([root]) if node.dtype != "bool" and node.reads_memory]
    is_wide = all(node.dtype == "bool" or ITEMSIZE[node.dtype] >= 4 for node in walk([root]))
    return is_wide and bool(sizes)


@pytest.mark.parametrize("narrow", [False, True])
@pytest.mark.parametrize(
    ("compiler", "target"), [("gcc", "native"), ("gcc", "haswell"), ("gcc", "nehalem"), ("clang", "native")]
)
def test_vector_code_agrees_with_the_reference(compiler, target, narrow, monkeypatch):
    if not shutil.which(compiler) or (target != "native" and not harness.has_avx2()):
        pytest.skip(f"needs {compiler} and a processor like {target}")
    monkeypatch.setenv("CC", compiler)
    monkeypatch.setenv("ISOTACH_TARGET", target)
    # Routines are made of the other operations, and scalar code is the same for all targets.
    is_main = (compiler, target) == ("gcc", "native")
    roots = [
        r
        for r in CASES
        if is_main or (fills_vectors(r) and (r.op not in INEXACT or r.op in ("log", "gamma")))
    ]
    # Without 64-bit values, vectors have twice the lanes. Integer division takes such values.
    roots = (
        [r for r in roots if is_narrow(r) and r.op not in ("floordiv", "mod", "powi")] if narrow else roots
    )
    roots = roots[:: 5 if target == "nehalem" else 1]
    compiled = Compiled(roots)
    assert disagreements(compiled, roots) == []
    assert f"#define WIDEST {4 if narrow else 8}" in compiled.source
    loops = compiled.source.count("EACH_VECTOR") + compiled.source.count("= LANES + LANES;")
    assert loops == sum(map(fills_vectors, roots))


def test_nothing_is_undefined(monkeypatch, capfd):
    monkeypatch.setenv("CC", "gcc")
    monkeypatch.setenv("ISOTACH_CFLAGS", "-O0 -fsanitize=undefined,float-cast-overflow")
    monkeypatch.setattr(
        "isotach.schedule.lowering.vectors.VectorLowering.gains_from_vectors", lambda *_: False
    )
    assert disagreements(Compiled(CASES), CASES) == []
    assert "runtime error" not in capfd.readouterr().err


def test_opencl_agrees_with_the_reference():
    roots = [root for root in CASES if root.op not in LIBM]
    assert disagreements(OnDevice(roots), roots) == []


def test_cuda_compiles():
    folder = Path(pytest.importorskip("nvidia.cuda_nvrtc").__path__[0], "lib")
    for library in sorted(folder.glob("libnvrtc-builtins.so*")):
        ctypes.CDLL(str(library))
    nvrtc = ctypes.CDLL(str(min(folder.glob("libnvrtc.so*"))))
    source, program, size = (
        harness.device_source(CASES, "cuda")[0].encode(),
        ctypes.c_void_p(),
        ctypes.c_size_t(),
    )
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"all.cu", 0, None, None)
    status = nvrtc.nvrtcCompileProgram(program, 0, None)
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == 0, log.value.decode()


def test_a_kernel_holds_only_the_routines_that_it_uses():
    source = Compiled([b.op("log", operand(0, "float64"))]).source
    assert "vector_log_float64" in source and "exp" not in source


@pytest.mark.parametrize(
    ("name", "dtype", "operands", "expected"),
    [
        ("min", "float64", (0.0, -0.0), -0.0),
        ("max", "float64", (0.0, -0.0), -0.0),
        ("max", "float32", (1, np.nan), np.nan),
        ("floordiv", "int8", (-128, -1), -128),
        ("floordiv", "int64", (-7, 2), -4),
        ("mod", "int32", (5, 0), 0),
        ("mod", "float64", (6, -3), -0.0),
        ("powi", "int32", (-1, -3), -1),
        ("powi", "int32", (2, -1), 0),
        ("shr", "int16", (-5, 99), -1),
        ("shl", "int64", (1, -1), 0),
        ("rint", "float32", (2.5,), 2),
    ],
)
def test_the_reference_follows_the_stated_rules(name, dtype, operands, expected):
    root = b.op(name, *(operand(n, dtype) for n in range(len(operands))))
    for count in (1, 40):
        got = reference(root, *(np.full(count, value, dtype) for value in operands))
        assert not differing(got, np.full(count, expected, dtype)).any()


def test_casts_saturate():
    values = np.array([np.nan, -np.inf, -1.9, 2.0**63, 1e30])
    root = b.cast(operand(0, "float64"), "int64")
    assert reference(root, values).tolist() == [0, -(2**63), -1, 2**63 - 1, 2**63 - 1]


@pytest.mark.parametrize("fma", [False, True])
def test_division_by_a_whole_number_is_correctly_rounded(fma):
    divisors = (3, 5, 6, 7, 9, 10, 12, 24, 49, 60, 98, 1000, 86400, 2**20 - 1, 2**20 - 2)
    roots = [b.op("div", operand(0, "float64"), b.const(n, "float64")) for n in divisors]
    compiled = Compiled(roots, fma)
    rng = np.random.default_rng(0)
    for divisor, root in zip(divisors, roots, strict=True):
        # Any bits at all; then subnormal quotients, and among them the ties.
        ties = (
            rng.integers(0, 2**53 // divisor, 50_000) >> rng.integers(0, 50, 50_000)
        ) * divisor + divisor // 2
        bits = [rng.integers(0, 2**63, 200_000), rng.integers(0, 2**57, 100_000), np.arange(5000), ties]
        x = np.concatenate([*(part.view(np.float64) for part in bits), harness.edge_values("float64")])
        x = np.concatenate([x, -x])
        with np.errstate(all="ignore"):
            assert not differing(compiled(root, x), x / divisor).any(), divisor
