"""Generated code against the reference backend, for every operation and type, on edge values."""

import ctypes
from pathlib import Path

import numpy as np
import pytest

from isotach.backends.c import CUDA, C, Printer
from isotach.ir import build as b
from isotach.ir.ops import LIBM, OWN_MATH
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
        if root.op in LIBM + OWN_MATH:
            with np.errstate(all="ignore"):
                scale = np.maximum(abs(expected), 1) if root.op == "lgamma" else abs(expected)
                wrong &= (got == expected) | ~(abs(got - expected) <= 8 * np.spacing(scale))
        if wrong.any():
            found.append((describe(root), [array[wrong][0] for array in (*arrays, got, expected)]))
    return found


def should_vectorise(root):
    """All but library calls, loops, and what x86 has no vector instruction for."""
    if root.op in ("floordiv", "mod"):
        divisor = root.args[1]
        if divisor.op == "const":
            return divisor.value == 8 or (divisor.value == 7 and ITEMSIZE[root.dtype] < 8)
        return "int" in root.dtype and ITEMSIZE[root.dtype] < 8
    return root.op not in (*LIBM, "fmod", "powi") and not (root.op == "shr" and ITEMSIZE[root.dtype] < 4)


@pytest.mark.parametrize(("compiler", "cpu"), [("gcc", "native"), ("gcc", "haswell"), ("clang", "native")])
def test_vector_code_agrees_with_the_reference(compiler, cpu, tmp_path):
    if cpu == "haswell" and not harness.has_avx2():
        pytest.skip("the processor lacks AVX2")
    # AVX2 differs in how it converts and in how it holds booleans.
    roots = [r for r in CASES if cpu == "native" or r.op in ("cast", "blend", "or", *OWN_MATH)]
    compiled = Compiled(roots, tmp_path, compiler, harness.vector_flags(compiler, cpu))
    assert disagreements(compiled, roots) == []
    if harness.has_avx2():
        assert [describe(root) for root in compiled.scalar if should_vectorise(root)] == []


def test_nothing_is_undefined(tmp_path, capfd):
    compiled = Compiled(CASES, tmp_path, "gcc", ["-O0", "-fsanitize=undefined,float-cast-overflow"])
    assert disagreements(compiled, CASES) == []
    assert "runtime error" not in capfd.readouterr().err


def test_opencl_agrees_with_the_reference():
    roots = [root for root in CASES if root.op not in LIBM]
    assert disagreements(OnDevice(roots), roots) == []


def test_cuda_compiles():
    folder = Path(pytest.importorskip("nvidia.cuda_nvrtc").__path__[0], "lib")
    for library in sorted(folder.glob("libnvrtc-builtins.so*")):
        ctypes.CDLL(str(library))
    nvrtc = ctypes.CDLL(str(min(folder.glob("libnvrtc.so*"))))
    printer = Printer(CUDA)
    kernels = "".join(
        f"__global__ void f{n}(int i, {harness.parameters(printer, root)}) "
        f"{{ {harness.loop_body(printer, root)} }}\n"
        for n, root in enumerate(CASES)
    )
    source, program, size = (printer.prelude() + kernels).encode(), ctypes.c_void_p(), ctypes.c_size_t()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"all.cu", 0, None, None)
    status = nvrtc.nvrtcCompileProgram(program, 0, None)
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == 0, log.value.decode()


def test_the_prelude_holds_what_is_used_whatever_the_order():
    x = operand(0, "float64")
    roots = [b.op("log", x), b.op("min", x, -x), b.op("exp", x)]
    preludes = []
    for order in (roots, roots[::-1], []):
        printer = Printer(C)
        for root in order:
            harness.loop_body(printer, root)
        preludes.append(printer.prelude())
    assert preludes[0] == preludes[1]
    assert "iso_log_f64" in preludes[0] and "iso_pow" not in preludes[0] and preludes[2] == ""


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


@pytest.mark.parametrize("flags", [[], ["-ffp-contract=fast"]])
def test_division_by_a_whole_number_is_correctly_rounded(flags, tmp_path):
    divisors = (3, 5, 6, 7, 9, 10, 12, 24, 49, 60, 98, 1000, 86400, 2**20 - 1, 2**20 - 2)
    roots = [b.op("div", operand(0, "float64"), b.const(n, "float64")) for n in divisors]
    compiled = Compiled(roots, tmp_path, "gcc", [*harness.vector_flags("gcc"), *flags])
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
