"""Compiles many expressions at once, each into a loop over arrays."""

import ctypes
import platform
import re
import shutil
import subprocess

import numpy as np
import pytest

from isotach.backends.c import OPENCL, C, Printer
from isotach.backends.cpu.toolchain import GCC_FLAGS, SEMANTIC_FLAGS
from isotach.backends.reference import run_kernel
from isotach.ir import Axis, Buffer, Kernel, Parallel, Store, walk
from isotach.ir import build as b

I = b.var("%i")


def operand(position, dtype):
    return b.load(f"in{position}", dtype, [I])


def inputs(root):
    return sorted((node for node in walk([root]) if node.op == "load"), key=lambda node: node.value)


def loop_body(printer, root):
    texts, lines = {}, []
    for node in walk([root], skip=lambda node: node is I):
        if node.op == "const":
            texts[node] = printer.constant(node)
            continue
        value = (
            f"{node.value}[i]"
            if node.op == "load"
            else printer.operation(node, [texts[a] for a in node.args])
        )
        texts[node] = f"v{len(lines)}"
        lines.append(f"{printer.type(node.dtype)} {texts[node]} = {value};")
    return " ".join([*lines, f"out[i] = {texts[root]};"])


def parameters(printer, root, space=""):
    arrays = [("out", root.dtype), *((node.value, node.dtype) for node in inputs(root))]
    return ", ".join(f"{space}{printer.storage_type(dtype)} *{name}" for name, dtype in arrays)


def c_source(roots):
    """The source, in which function `n` stands on the `n`th of the last lines."""
    printer = Printer(C)
    functions = [
        f'void f{n}(long n, {parameters(printer, root)}) {{ _Pragma("omp simd") '
        f"for (long i = 0; i < n; i++) {{ {loop_body(printer, root)} }} }}\n"
        for n, root in enumerate(roots)
    ]
    return printer.prelude() + "".join(functions)


def compile_c(source, folder, compiler, flags):
    """Build `library.so` in `folder`, and give what the compiler said."""
    if shutil.which(compiler) is None:
        pytest.skip(f"{compiler} is not installed")
    (folder / "source.c").write_text(source)
    # GPU compilers have no -fwrapv, so the printer must not need it.
    semantic = [flag for flag in SEMANTIC_FLAGS if flag not in ("-fwrapv", "-fno-strict-aliasing")]
    own = GCC_FLAGS if compiler == "gcc" else ()
    command = [compiler, *semantic, *own, "-ffp-contract=off", "-fopenmp-simd", "-shared", "-fPIC", *flags]
    done = subprocess.run(
        [*command, "source.c", "-o", "library.so", "-lm"], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[:3000]
    return done.stderr


class Compiled:
    def __init__(self, roots, folder, compiler="gcc", flags=("-O2", "-march=native")):
        self.numbers = {root: n for n, root in enumerate(roots)}
        source = c_source(roots)
        messages = compile_c(source, folder, compiler, flags)
        first = source.count("\n") - len(roots) + 1
        lines = re.findall(r"source.c:(\d+):\d+: (?:optimized: loop vectorized|remark: vectorized)", messages)
        self.scalar = [root for n, root in enumerate(roots, first) if str(n) not in lines]
        self.library = ctypes.CDLL(str(folder / "library.so"))

    def __call__(self, root, *arrays):
        arrays = [np.empty(len(arrays[0]), root.dtype), *map(np.ascontiguousarray, arrays)]
        function = self.library[f"f{self.numbers[root]}"]
        function(ctypes.c_long(len(arrays[0])), *(ctypes.c_void_p(array.ctypes.data) for array in arrays))
        return arrays[0]


def reference(root, *arrays):
    buffers = {node.value: array for node, array in zip(inputs(root), arrays, strict=True)}
    buffers["out"] = np.empty(len(arrays[0]), root.dtype)
    table = {name: Buffer(name, array.dtype.name, 1) for name, array in buffers.items()}
    everywhere = Parallel((Axis("%i", b.ZERO, b.size("out", 0)),), (Store("out", (I,), root),))
    run_kernel(Kernel("test", (everywhere,)), table, buffers, {})
    return buffers["out"]


def differing(a, b):
    """Where two arrays differ in any bit, NaN payloads aside."""
    if a.dtype.kind == "c":
        return differing(a.real, b.real) | differing(a.imag, b.imag)
    if a.dtype.kind != "f":
        return a != b
    return ((a != b) | (np.signbit(a) != np.signbit(b))) & ~(np.isnan(a) & np.isnan(b))


def edge_values(dtype):
    kind = np.dtype(dtype).kind
    if kind == "b":
        return np.array([False, True])
    if kind == "c":
        return np.array([complex(1, -0.0), complex(np.nan, np.inf), 2 + 3j], dtype)
    if kind == "f":
        info = np.finfo(dtype)
        limits = np.array([2.0**bits for bits in (7, 8, 15, 16, 31, 32, 52, 53, 63, 64)], dtype)
        sizes = [0, 0.1, 0.5, 0.75, 1, 1.5, 2, 2.5, 3, 7, 12345678.9e3, np.inf, np.nan]
        sizes += [info.max, info.tiny, info.smallest_subnormal, *limits, *np.nextafter(limits, 0)]
        return np.concatenate([np.array(sizes, dtype), -np.array(sizes, dtype)])
    info = np.iinfo(dtype)
    # The long ones go wrong if they are rounded twice on their way to float32.
    sizes = [0, 1, 2, 3, 7, 8, 15, 16, 31, 32, 63, 64, 65, 100, 2**24 + 1, 2**53 + 1]
    sizes += [2**60 + 2**36 + 1, 2**60 + 3 * 2**36 - 1, 2**63 + 2**39 + 1, info.max, info.max - 1]
    values = sorted({*sizes, *(-size for size in sizes), info.min})
    return np.array([value for value in values if info.min <= value <= info.max], dtype)


def edge_cases(root):
    """Every combination of edge values for the inputs of `root`, enough of them to fill vectors."""
    loads = inputs(root)
    values = [
        edge_values(node.dtype)[:: 1 if len(loads) < 3 else 5 if node.dtype != "bool" else 1]
        for node in loads
    ]
    grids = [grid.ravel() for grid in np.meshgrid(*values)]
    return [np.resize(grid, max(grid.size, 301)) for grid in grids]


def vector_flags(compiler, cpu="native"):
    """The flags of a kernel, and those that make the compiler say which loops it vectorised."""
    target = (
        ["-mcpu=native"] if platform.machine() != "x86_64" else [f"-march={cpu}", "-mprefer-vector-width=512"]
    )
    if compiler == "gcc":
        return ["-O2", *target, "-fopt-info-vec", "-fno-ipa-icf", "-fno-tree-loop-distribute-patterns"]
    return ["-O2", *target, "-Rpass=loop-vectorize", "-fno-unroll-loops"]


def has_avx2():
    return np._core._multiarray_umath.__cpu_features__.get("AVX2", False)


class OnDevice:
    """Like `Compiled`, on an OpenCL device."""

    def __init__(self, roots):
        self.cl = cl = pytest.importorskip("pyopencl")
        try:
            devices = [device for vendor in cl.get_platforms() for device in vendor.get_devices()]
        except cl.Error:
            devices = []
        devices = [device for device in devices if device.double_fp_config]
        if not devices:
            pytest.skip("there is no OpenCL device with float64")
        self.queue = cl.CommandQueue(cl.Context(devices[:1]))
        self.numbers = {root: n for n, root in enumerate(roots)}
        # One kernel for all, as a device takes long to prepare each.
        printer = Printer(OPENCL)
        cases = "".join(
            f"case {n}: {{ {self.case(printer, root)} }} break;\n" for n, root in enumerate(roots)
        )
        pointers = ", ".join(f"__global char *p{n}" for n in range(4))
        kernel = (
            f"__kernel void all_(int n, {pointers}) {{ long i = get_global_id(0); switch (n) {{ {cases} }} }}"
        )
        source = f"#pragma OPENCL FP_CONTRACT OFF\n{printer.prelude()}{kernel}"
        program = cl.Program(self.queue.context, source).build("-w -cl-fp32-correctly-rounded-divide-sqrt")
        self.kernel = cl.Kernel(program, "all_")

    @staticmethod
    def case(printer, root):
        arrays = enumerate(parameters(printer, root, "__global ").split(", "))
        casts = "".join(f"{array} = (__global void *)p{n}; " for n, array in arrays)
        return casts + loop_body(printer, root)

    def __call__(self, root, *arrays):
        cl, out = self.cl, np.empty(len(arrays[0]), root.dtype)
        memory = [
            cl.Buffer(self.queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=np.ascontiguousarray(array))
            for array in (out, *arrays, out, out)[:4]
        ]
        self.kernel(self.queue, out.shape, (1,), np.int32(self.numbers[root]), *memory)
        cl.enqueue_copy(self.queue, out, memory[0])
        return out
