"""Compiles many expressions at once, each into a loop over arrays."""

import numpy as np
import pytest

from isotach.backends.cpu.backend import CpuKernel
from isotach.backends.cpu.build import Unit, build
from isotach.backends.reference import run_kernel
from isotach.codegen import cpu, gpu
from isotach.codegen.printer import Printer, callees, routine
from isotach.ir import Axis, Buffer, If, Kernel, Parallel, Store, visit, walk
from isotach.ir import build as b
from isotach.ir.loops import pointer_to
from isotach.schedule.choices import Choices
from isotach.schedule.lowering.memory import Memory
from isotach.schedule.lowering.statements import StatementLowering
from isotach.transforms import outline

I = b.var("%i")


def operand(position, dtype):
    return b.load(f"in{position}", dtype, [I])


def inputs(root):
    return sorted((node for node in walk([root]) if node.op == "load"), key=lambda node: node.value)


def typed(root):
    """The store of `root`, with a buffer for each place and type."""
    names = {node.value: f"{node.value}_{node.dtype}" for node in inputs(root)} | {"out": f"out_{root.dtype}"}
    return visit.rename_buffers((Store("out", (I,), root),), names), names


class Compiled:
    """One kernel for the CPU, with a row for each expression. CC and its kin choose the compiler."""

    def __init__(self, roots, fma=False):
        self.numbers = {root: n for n, root in enumerate(roots)}
        axis = Axis("%i", b.ZERO, b.var("points"))
        rows = [
            If(b.compare("eq", b.var("which"), n), (Parallel((axis,), typed(root)[0]),))
            for n, root in enumerate(roots)
        ]
        names = [name for root in roots for name in typed(root)[1].values()]
        table = {name: Buffer(name, name.partition("_")[2], 1, order=(0,), dense=True) for name in names}
        self.cut = outline(Kernel("all", tuple(rows)), table)
        self.source = cpu.generate(self.cut.program, Choices())
        self.kernel = CpuKernel(*build([Unit("kernel", "all", self.source, fma)]))

    def __call__(self, root, *arrays):
        out = np.empty(len(arrays[0]), root.dtype)
        given = dict(zip(typed(root)[1].values(), (*map(np.ascontiguousarray, arrays), out), strict=True))
        scalars = {"which": self.numbers[root], "points": len(out)}
        buffers = [given.get(name, out) for name in self.cut.buffers]
        assert self.kernel(buffers, [scalars[var.value] for var in self.cut.scalars]) == 0
        return out


def device_source(roots, language):
    """Functions `f0` and so on, each of an index, an output and the inputs; and their pointers' types."""
    dialect, texts, routines, types = gpu.LANGUAGES[language].dialect, [], {}, []
    for n, root in enumerate(roots):
        lowering = StatementLowering({})
        index = lowering.variables["%i"] = lowering.parameter("int64", "i")
        for name, dtype in [("out", root.dtype), *((node.value, node.dtype) for node in inputs(root))]:
            lowering.memory[name] = Memory(lowering.parameter(pointer_to(dtype), name), (b.ONE,))
        lowering.statements((Store("out", (I,), root),))
        pointers = [memory.pointer for memory in lowering.memory.values()]
        function = lowering.finish(f"f{n}", [index, *pointers])
        routines |= dict.fromkeys(routine(callee, dialect, "INLINE") for callee in callees(function))
        texts.append(Printer(dialect).function(function, "INLINE"))
        types.append([dialect.type(pointer.dtype) for pointer in pointers])
    return "".join((gpu.LANGUAGES[language].head, *routines, *texts)), types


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
        source, types = device_source(roots, "opencl")
        calls = (", ".join(f"({kind})p{n}" for n, kind in enumerate(kinds)) for kinds in types)
        cases = "".join(f"case {n}: f{n}(i, {call}); break;\n" for n, call in enumerate(calls))
        pointers = ", ".join(f"__global char *p{n}" for n in range(4))
        kernel = (
            f"__kernel void all_(int n, {pointers}) {{ long i = get_global_id(0); switch (n) {{ {cases} }} }}"
        )
        program = cl.Program(self.queue.context, source + kernel).build(
            "-w -cl-fp32-correctly-rounded-divide-sqrt"
        )
        self.kernel = cl.Kernel(program, "all_")

    def __call__(self, root, *arrays):
        cl, out = self.cl, np.empty(len(arrays[0]), root.dtype)
        memory = [
            cl.Buffer(self.queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=np.ascontiguousarray(array))
            for array in (out, *arrays, out, out)[:4]
        ]
        self.kernel(self.queue, out.shape, (1,), np.int32(self.numbers[root]), *memory)
        cl.enqueue_copy(self.queue, out, memory[0])
        return out
