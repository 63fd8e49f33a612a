"""One kernel's schedule as CUDA or OpenCL source, with the recipe by which the host launches it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any, NamedTuple

from isotach.codegen.dialect import CUDA, OPENCL, Dialect
from isotach.codegen.printer import Printer, callees, routine
from isotach.ir import Buffer, Program, build, serial, visit
from isotach.ir.loops import Function
from isotach.ir.types import INDEX
from isotach.schedule.gpu.functions import Choices, Launch, Repeat, Step
from isotach.schedule.gpu.launches import schedule
from isotach.schedule.lowering.gpu import LaunchLowering


class Language(NamedTuple):
    """What CUDA and OpenCL spell differently, beyond statements and their headers."""

    dialect: Dialect
    # The start of a function, given its threads; and of one whose blocks the host may make smaller.
    entry: str
    flexible_entry: str
    restrict: str
    # The most bytes of parameters that every device takes.
    parameter_bytes: int

    @property
    def head(self) -> str:
        return resources.files(__package__).joinpath("include", f"{self.dialect.name}.h").read_text()


_CUDA_ENTRY = 'extern "C" __global__ void __launch_bounds__({})'
_OPENCL_ENTRY = "__kernel __attribute__((reqd_work_group_size({}, 1, 1))) void"
LANGUAGES = {
    # Promised fewer threads than this, the assembler keeps to fewer registers, and spills.
    "cuda": Language(CUDA, _CUDA_ENTRY, _CUDA_ENTRY.format(128), "__restrict__", 4096),
    "opencl": Language(OPENCL, _OPENCL_ENTRY, "__kernel void", "restrict", 1024),
}


def generate(
    program: Program, choices: Choices, language: Language, names: Mapping[str, str] = {}
) -> tuple[str, dict[str, Any]]:
    """The source of an outlined kernel, and what `launcher.Launcher` needs to know of it."""
    return _Generator(program, choices, language, names).run()


class _Generator:
    def __init__(
        self, program: Program, choices: Choices, language: Language, names: Mapping[str, str]
    ) -> None:
        self._program, self._choices, self._language = program, choices, language
        self._plan = schedule(program, choices)
        self._names, self._encoder = names, serial.Encoder()
        self._routines: dict[Function, None] = {}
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
        routines = (routine(function, self._language.dialect, "INLINE") for function in self._routines)
        return "\n".join((self._language.head, *routines, *self._texts)), recipe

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

    def _function(self, function: Launch, loops: tuple[str, ...]) -> dict[str, Any]:
        name, encode = f"isotach_{len(self._texts)}", self._encoder.expr
        used = set(visit.buffers_accessed(function.body))
        buffers = [buffer for buffer in self._buffers if buffer.name in used]
        lowering = LaunchLowering(self._plan, function)
        lowered = lowering.lower(name, [*self._program.scalars, *map(build.var, loops)], buffers)
        words_in_memory = 8 * (lowering.words + len(lowered.parameters)) > self._language.parameter_bytes
        self._routines |= dict.fromkeys(callees(lowered))
        self._texts.append(self._text(function, lowering, lowered, buffers, words_in_memory))
        return {
            "name": name,
            "buffers": [number for number, buffer in enumerate(self._buffers) if buffer.name in used],
            "threads": function.threads,
            "is_flexible": function.is_flexible,
            "width": self._choices.width,
            "tile": None if function.tile is None else list(function.tile),
            "boxes": [[[encode(axis.start), encode(axis.stop)] for axis in box] for box in function.boxes],
            "can_fail": lowering.can_fail,
            "words_in_memory": words_in_memory,
        }

    def _text(
        self,
        launch: Launch,
        lowering: LaunchLowering,
        function: Function,
        buffers: Sequence[Buffer],
        in_memory: bool,
    ) -> str:
        language, dialect, words = self._language, self._language.dialect, f"{function.name}_words"
        printer = Printer(dialect, lowering.labels, self._names)
        # A compiler may carry what it read through a restricted pointer across a barrier.
        shared = () if launch.tile is None else visit.buffers_written(launch.body)
        parameters = list(map(printer.declaration, function.parameters))
        for number, buffer in enumerate(buffers):
            if not (buffer.overlap or buffer.name in shared):
                parameters[number] = parameters[number].replace("*", f"*{language.restrict} ")
        parameters.append(f"{dialect.spaces[0]}const {words} *given" if in_memory else f"{words} given")
        entry = language.flexible_entry if launch.is_flexible else language.entry
        return (
            f"typedef struct {{ {dialect.type(INDEX)} at[{lowering.words}]; }} {words};\n"
            f"{entry.format(launch.threads)} {function.name}({', '.join(parameters)}) {{\n"
            f"#define WORD(n) given{'->' if in_memory else '.'}at[n]\n"
            f"{printer.body(function)}#undef WORD\n}}\n"
        )
