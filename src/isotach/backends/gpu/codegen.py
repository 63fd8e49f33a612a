"""One kernel's schedule as CUDA or OpenCL source, with the recipe by which the host launches it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from isotach.backends.c import CUDA, OPENCL, Printer
from isotach.backends.c.dialect import Dialect
from isotach.backends.c.statements import StatementWriter
from isotach.backends.c.values import Memory
from isotach.backends.gpu.device import NO_FAILURE
from isotach.ir import Buffer, Expr, Parallel, Program, Require, Stmt, Store, build, serial, visit
from isotach.ir.types import FLOATS, INDEX
from isotach.schedule.gpu.functions import Barrier, Choices, Function, Repeat, Schedule, Step
from isotach.schedule.gpu.launches import schedule


class Language(NamedTuple):
    """What CUDA and OpenCL spell differently, beyond expressions."""

    dialect: Dialect
    head: str
    # The start of a function, given its threads.
    entry: str
    restrict: str
    # The address spaces, as they stand in a pointer's type, and shared memory as it is declared.
    main: str
    local: str
    shared: str
    # The most bytes of parameters that every device takes.
    parameter_bytes: int


LANGUAGES = {
    "cuda": Language(
        CUDA,
        """\
#define THREAD ((int)threadIdx.x)
#define BLOCK_X ((long long)blockIdx.x)
#define BLOCK_Y ((long long)blockIdx.z * gridDim.y + blockIdx.y)
#define BARRIER __syncthreads()
#define REPORT(failure) atomicMin(status, failure)
#define CLAIM(element, number) atomicMax(&element, number)
#define AS_DOUBLE(bits) __longlong_as_double(bits)
""",
        'extern "C" __global__ void __launch_bounds__({})',
        "__restrict__",
        "",
        "",
        "__shared__ ",
        4096,
    ),
    "opencl": Language(
        OPENCL,
        """\
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#ifdef cl_khr_int64_extended_atomics
#pragma OPENCL EXTENSION cl_khr_int64_extended_atomics : enable
#endif
#ifndef CONTRACT
#pragma OPENCL FP_CONTRACT OFF
#endif
#define THREAD ((int)get_local_id(0))
#define BLOCK_X ((long)get_group_id(0))
#define BLOCK_Y ((long)get_group_id(2) * (long)get_num_groups(1) + (long)get_group_id(1))
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define REPORT(failure) atomic_min(status, failure)
#define CLAIM(element, number) atom_max(&element, number)
#define AS_DOUBLE(bits) as_double(bits)
""",
        "__kernel __attribute__((reqd_work_group_size({}, 1, 1))) void",
        "restrict",
        "__global ",
        "__local ",
        "__local ",
        1024,
    ),
}


def generate(program: Program, choices: Choices, language: Language) -> tuple[str, dict[str, Any]]:
    """The source of an outlined kernel, and what `launcher.Launcher` needs to know of it."""
    return _Generator(program, choices, language).run()


class _Generator:
    def __init__(self, program: Program, choices: Choices, language: Language) -> None:
        self._program, self._choices, self._language = program, choices, language
        self._plan = schedule(program, choices)
        self._printer, self._encoder = Printer(language.dialect), serial.Encoder()
        self._buffers = [buffer for buffer in program.buffers if buffer.kind == "argument"]
        self._buffers += [buffer for buffer, _ in self._plan.scratch]
        self._texts: list[str] = []

    def run(self) -> tuple[str, dict[str, Any]]:
        encode, written = self._encoder.expr, visit.buffers_written(self._program.body)
        recipe = {
            "scalars": [[scalar.value, scalar.dtype] for scalar in self._program.scalars],
            "arguments": [[b.name, b.name in written] for b in self._buffers if b.kind == "argument"],
            "scratch": [
                [b.dtype, list(b.order or ()), list(map(encode, shape))] for b, shape in self._plan.scratch
            ],
            "steps": self._steps(self._plan.steps, ()),
            "nodes": self._encoder.nodes,
        }
        return "\n".join((self._language.head, self._printer.prelude(), *self._texts)), recipe

    def _steps(self, steps: Sequence[Step], loops: tuple[str, ...]) -> list[dict[str, Any]]:
        return [self._repeat(s, loops) if isinstance(s, Repeat) else self._function(s, loops) for s in steps]

    def _repeat(self, step: Repeat, loops: tuple[str, ...]) -> dict[str, Any]:
        name, *bounds = step.axis
        return {
            "variable": name,
            "bounds": list(map(self._encoder.expr, bounds)),
            "backward": step.backward,
            "steps": self._steps(step.steps, (*loops, name)),
        }

    def _function(self, function: Function, loops: tuple[str, ...]) -> dict[str, Any]:
        name, encode = f"isotach_{len(self._texts)}", self._encoder.expr
        used = {*visit.buffers_read(function.body), *visit.buffers_written(function.body)}
        buffers = [buffer for buffer in self._buffers if buffer.name in used]
        writer = _Writer(self._printer, self._language, self._plan, function)
        self._texts.append(writer.text(name, [*self._program.scalars, *map(build.var, loops)], buffers))
        return {
            "name": name,
            "buffers": [number for number, buffer in enumerate(self._buffers) if buffer.name in used],
            "threads": function.threads,
            "width": self._choices.width,
            "tile": None if function.tile is None else list(function.tile),
            "boxes": [[[encode(axis.start), encode(axis.stop)] for axis in box] for box in function.boxes],
            "can_fail": writer.can_fail,
            "words_in_memory": writer.words_in_memory,
        }


def _can_fail(block: Sequence[Stmt]) -> bool:
    inside = list(visit.statements(block))
    return any(isinstance(s, Require) or any(e.can_fail for e in visit.own_exprs(s)) for s in inside)


class _Writer(StatementWriter):
    """Its function takes a pointer for each buffer, one for the status if it can fail, and 64-bit words.

    The words are the scalars; each buffer's offset in bytes and strides in elements; each axis's start and
    count of points or tiles; and the binary logarithm of how many threads lie along the first axis.
    """

    def __init__(self, printer: Printer, language: Language, plan: Schedule, function: Function) -> None:
        super().__init__(printer, {}, {}, plan.overlaps)
        self._language, self._function, self._claims = language, function, plan.claims
        self._long = printer.type(INDEX)
        self._words = 0
        # Where a thread that fails goes, if others will wait for it.
        self._way_out: str | None = None
        self.can_fail = _can_fail(function.body)
        self.words_in_memory = False

    def text(self, name: str, scalars: Sequence[Expr], buffers: Sequence[Buffer]) -> str:
        language, function = self._language, self._function
        for slot, (dtype, length) in function.shared.items():
            self.line(f"{language.shared}{self.printer.storage_type(dtype)} {slot}[{length}];")
            self.memory[slot] = Memory(slot, dtype, (build.ONE,), qualifier=language.local)
        for scalar in scalars:
            self._take(scalar)
        for buffer in buffers:
            self._take_buffer(buffer)
        self._find_place()
        self.declare(function.body)
        self.block(function.body)
        # A compiler may carry what it read through a restricted pointer across a barrier.
        shared = () if function.tile is None else visit.buffers_written(function.body)
        marks = {b.name: "" if b.overlap or b.name in shared else f"{language.restrict} " for b in buffers}
        pointers = [f"{language.main}char *{mark}{buffer}_memory" for buffer, mark in marks.items()]
        pointers += [f"{language.main}int *status"] * self.can_fail
        self.words_in_memory = 8 * (self._words + len(pointers)) > language.parameter_bytes
        words = f"{name}_words"
        last = f"{language.main}const {words} *given" if self.words_in_memory else f"{words} given"
        lines = [
            f"typedef struct {{ {self._long} at[{self._words}]; }} {words};",
            f"{language.entry.format(function.threads)} {name}({', '.join([*pointers, last])}) {{",
            f"#define WORD(n) given{'->' if self.words_in_memory else '.'}at[n]",
            *(f"  {line}" for line in self.scopes[0].lines),
            "#undef WORD",
            "}\n",
        ]
        return "\n".join(lines)

    def _word(self) -> str:
        self._words += 1
        return f"WORD({self._words - 1})"

    def _take(self, var: Expr) -> None:
        word, kind = self._word(), self.printer.type(var.dtype)
        if var.op == "var":
            self.variables[var.value] = var.value
            self.line(
                f"{kind} {var.value} = ({kind}){f'AS_DOUBLE({word})' if var.dtype in FLOATS else word};"
            )

    def _take_buffer(self, buffer: Buffer) -> None:
        name, main = buffer.name, self._language.main
        kind = f"{main}{self.printer.storage_type(buffer.dtype)} *"
        self.line(f"{kind}{name} = ({kind})({name}_memory + {self._word()});")
        steps = [build.var(f"{name}_{dim}") for dim in range(buffer.rank)]
        if buffer.dense and buffer.order:
            steps[buffer.order[-1]] = build.ONE
        for step in steps:
            self._take(step)
        self.memory[name] = Memory(name, buffer.dtype, steps, qualifier=main)

    def _find_place(self) -> None:
        """Blocks follow the first axis in x, and all the others in y. Those beyond the grid leave at once."""
        function, long = self._function, self._long
        ranges, shift = [(self._word(), self._word()) for _ in function.axes], self._word()
        if not ranges:
            return
        if function.tile is None:
            self.line(f"int shift = (int){shift};")
            first = "(BLOCK_X << shift) + (THREAD & ((1 << shift) - 1))"
            rest = f"BLOCK_Y * ({function.threads} >> shift) + (THREAD >> shift)"
        else:
            first, rest = "BLOCK_X", "BLOCK_Y"
        self.line(f"{long} n0 = {first};")
        if len(ranges) > 1:
            self.line(f"{long} n{len(ranges) - 1} = {rest};")
        last = f"n{len(ranges) - 1}"
        for number, (_, count) in enumerate(ranges[1:-1], 1):
            quotient = f"({long})((unsigned {long}){last} / (unsigned {long}){count})"
            self.line(f"{long} q{number} = {quotient}, n{number} = {last} - q{number} * {count};")
            self.line(f"{last} = q{number};")
        beyond = dict.fromkeys((f"n0 >= {ranges[0][1]}", f"{last} >= {ranges[-1][1]}"))
        self.line(f"if ({' || '.join(beyond)}) return;")
        for number, (axis, (start, _)) in enumerate(zip(function.axes, ranges, strict=True)):
            step = f" * {function.tile[number]}" if function.tile else ""
            self.variables[axis] = f"at{number}"
            self.line(f"{long} at{number} = {start} + n{number}{step};")

    def fail(self, number: str) -> str:
        return f"{{ REPORT({int(number) + 1}); {f'goto {self._way_out}' if self._way_out else 'return'}; }}"

    def statement(self, stmt: Stmt) -> None:
        if isinstance(stmt, Barrier):
            self.line("BARRIER;")
        elif isinstance(stmt, Store) and stmt.buffer in self._claims and stmt.value.op == "max":
            number = self.value(stmt.value.args[1])
            self.line(f"CLAIM({self.element(stmt.buffer, stmt.indices)}, {number});")
        else:
            super().statement(stmt)

    def row(self, row: Parallel) -> None:
        """The block's threads share out the points. Outside tiles, barriers part them from all else."""
        if self._function.tile is None:
            return super().row(row)
        if self._function.tile:
            return self._spread(row)
        for axis in row.axes:
            self.value(axis.start), self.value(axis.stop)
        self.line("BARRIER;")
        self._way_out = way_out = self.fresh("done") if _can_fail(row.body) else None
        self._spread(row)
        self._way_out = None
        self.line(f"{way_out}: BARRIER;" if way_out else "BARRIER;")
        if way_out:
            self.line(f"if (*(volatile {self._language.main}int *)status != {NO_FAILURE}) return;")
        return None

    def _spread(self, row: Parallel) -> None:
        outer, point = dict(self.variables), self.fresh("point")
        starts = [self.value(axis.start) for axis in row.axes]
        extents = [build.maximum(axis.stop - axis.start, 0) for axis in row.axes]
        is_small = all(n.op == "const" for n in extents) and math.prod(n.value for n in extents) < 1 << 30
        kind = "unsigned int" if is_small else f"unsigned {self._long}"
        counts = [f"{n.value}U" if is_small else f"({kind}){self.value(n)}" for n in extents]
        total = " * ".join(counts) or "1"
        header = f"for ({kind} {point} = THREAD; {point} < {total}; {point} += {self._function.threads})"
        scope = self._scope(row.body, *(axis.name for axis in row.axes), is_loop=True)
        with self.scope(header, scope=scope):
            for axis, start, offset in zip(row.axes, starts, _digits(point, counts), strict=True):
                name = self.variables[axis.name] = self.fresh("i")
                self.line(f"{self._long} {name} = {start} + ({self._long})({offset});")
            self.declare(row.body)
            self.block(row.body)
        self.variables = outer


def _digits(number: str, counts: Sequence[str]) -> Iterator[str]:
    for place, count in enumerate(counts, 1):
        if count == "1U":
            yield "0"
        else:
            yield number if set(counts[place:]) <= {"1U"} else f"{number} % {count}"
            number = f"{number} / {count}"
