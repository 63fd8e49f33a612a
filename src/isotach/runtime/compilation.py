"""From a specialised program to built kernels, through the cache of plans."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

from isotach import backends, cache, log
from isotach.backends.base import Backend, Binary, Code
from isotach.cache.keys import checksum
from isotach.errors import BuildError, CacheMissError
from isotach.ir import Expr, HostCall, Kernel, Program, serial, visit
from isotach.runtime import native, trace, tuning
from isotach.runtime.collector import collector_paused
from isotach.runtime.plan import FORMAT, Plan, from_record

if TYPE_CHECKING:
    from isotach.runtime.lowering import Lowering

Choices = list[dict[str, Any]]


class Product(NamedTuple):
    plan: Plan
    # One for each of the plan's units. The C runtime follows them if the back end is native.
    binaries: Sequence[Binary]


class Compilation:
    """One specialised program on its way through a back end. Each stage runs only if it is asked for."""

    def __init__(self, program: Program, backend: Backend, fma: bool, size_class: int = 0) -> None:
        self.program = program
        self.backend = backend
        self.fma = fma
        self.size_class = size_class
        self._fingerprint: str | None = None
        self._lowering: Lowering | None = None
        self._recording: trace.Recording | None = None

    def lowering(self) -> Lowering:
        if self._lowering is None:
            from isotach.runtime.lowering import Lowering

            self._recording = start_trace(self.program)
            with collector_paused():
                observe = self._observe if self._recording else None
                self._lowering = Lowering(self.program, observe, on_device=not self.backend.native)
        return self._lowering

    def _observe(self, stage: str, program: Program) -> None:
        from isotach.ir.printer import lines

        if self._recording:
            self._recording.stage(stage, lines(program))

    def choices(self, units: Sequence[str]) -> Choices:
        return [tuning.choices_for(self.backend.name, unit, self.size_class) for unit in units]

    def _unit(self, number: int, any_strides: bool) -> tuple[str, Program]:
        name, unit = self.lowering().unit(number)
        return name, _loosened(unit) if any_strides else unit

    @collector_paused()
    def generate(self, choices: Choices, any_strides: bool = False) -> list[Code]:
        """The code of each unit."""
        jobs = [(*self._unit(number, any_strides), chosen) for number, chosen in enumerate(choices)]
        recording, self._recording = self._recording, None
        if recording:
            schedules = [(self.backend.schedule(unit, chosen), unit) for _, unit, chosen in jobs]
            recording.stage("schedule", [(text, unit.body[0].loc) for text, unit in schedules])
        codes = [self.backend.generate(*job) for job in jobs]
        if recording:
            places = [unit.body[0].loc for _, unit, _ in jobs]
            recording.stage("source", zip([code.text for code in codes], places, strict=True))
        return codes

    def find(self, any_strides: bool = False) -> Product | None:
        """What the cache holds, if that is everything. No pass runs."""
        parts = self._key_parts(any_strides)
        record = cache.get_json(_key(parts, []))
        if record is None:
            return None
        choices = self.choices(record["units"])
        keys = cache.get_json(_key(parts, choices)) if any(choices) else record["keys"]
        if keys is None:
            return None
        binaries = list(filter(None, self.backend.fetch(keys)))
        return Product(from_record(record, self.program), binaries) if len(binaries) == len(keys) else None

    @collector_paused()
    def build(self, any_strides: bool = False) -> Product:
        """The plan and its kernels. With `any_strides`, the kernels assume no buffer to be dense."""
        # A trace must show the same stages whether the cache is warm or cold.
        if not trace.enabled() and (found := self.find(any_strides)):
            return found
        record = self.lowering().record()
        choices = self.choices(record["units"])
        binaries = self._binaries(choices, any_strides)
        keys = [binary.key for binary in binaries]
        parts, name = self._key_parts(any_strides), self.program.name
        if any(choices):
            cache.put_json(_key(parts, choices), keys, name)
            untuned = cache.get_json(_key(parts, []))
            keys = untuned and untuned["keys"]
        cache.put_json(_key(parts, []), {**record, "keys": keys}, name)
        return Product(from_record(record, self.program), binaries)

    def _binaries(self, choices: Choices, any_strides: bool) -> Sequence[Binary]:
        """Code is generated only for units whose IR is new, and is compiled while the next is generated."""
        if trace.enabled():
            return self.backend.build(self._codes(choices, any_strides), self.fma)
        shared = self._shared_parts(any_strides)
        keys = [
            cache.Key("unit", {**shared, "ir": fingerprint, "tuning": json.dumps(chosen, sort_keys=True)})
            for fingerprint, chosen in zip(self.lowering().fingerprints, choices, strict=True)
        ]
        found = list(self.backend.fetch([cache.get_json(key) or "" for key in keys]))
        new = [number for number, binary in enumerate(found) if binary is None]
        codes = (self.backend.generate(*self._unit(n, any_strides), choices[n]) for n in new)
        built = self.backend.build(chain(codes, [native.code()] * self.backend.native), self.fma)
        for number, binary in zip(new, built, strict=False):
            found[number] = binary
            cache.put_json(keys[number], binary.key, self.lowering().unit(number)[0])
        return [*filter(None, found), *built[len(new) :]]

    def is_built(self) -> bool:
        if self.find():
            return True
        # The kernels may be there without this plan, as after a stencil has been renamed.
        return self.backend.has(self._codes(self.choices(self.lowering().fingerprints)), self.fma)

    def _codes(self, choices: Choices, any_strides: bool = False) -> list[Code]:
        return self.generate(choices, any_strides) + [native.code()] * self.backend.native

    def _shared_parts(self, any_strides: bool) -> dict[str, str]:
        options = f"backend={self.backend.name} fma={self.fma} any_strides={any_strides}"
        return {"options": options, **self.backend.key_parts()}

    def _key_parts(self, any_strides: bool) -> dict[str, str]:
        return {
            "format": f"{FORMAT} {native.FLAVOUR}",
            "ir": self.fingerprint,
            "names": checksum(json.dumps(_names_in_plan(self.program)).encode()),
            **self._shared_parts(any_strides),
        }

    @property
    def fingerprint(self) -> str:
        if self._fingerprint is None:
            self._fingerprint = serial.fingerprint(self.program)
        return self._fingerprint


def host_binaries(plan: Plan) -> Sequence[Binary]:
    """For a GPU's plan, the host's kernel for each of its functions and then the C runtime; or nothing."""
    from isotach.backends.cpu.toolchain import NoCompilerError

    cpu, codes = backends.load("cpu"), []
    for function in plan.functions:
        from isotach.runtime.lowering import as_kernel

        codes.append(cpu.generate(function.op, as_kernel(function), {}))
    try:
        return cpu.build([*codes, native.code()], fma=False)
    except (NoCompilerError, BuildError, CacheMissError) as error:
        log.warn_once("compiler", f"{error} Calls on a GPU will spend much longer on the host.")
        return ()


def start_trace(program: Program) -> trace.Recording | None:
    """Begin a recording with the front end's stage, if tracing is on."""
    recording = trace.start(program.name)
    if recording:
        from isotach.ir.printer import lines

        recording.stage("front end", lines(program))
    return recording


def _key(parts: dict[str, str], choices: Choices) -> cache.Key:
    return cache.Key("plan", {**parts, "tuning": json.dumps(choices, sort_keys=True)})


def _names_in_plan(program: Program) -> list[str]:
    """The names that the fingerprint ignores, but that profiles and the conditions of bindings use."""
    names = []
    for stmt in visit.outer_statements(program.body):
        if isinstance(stmt, Kernel):
            names.append(stmt.name)
        elif isinstance(stmt, HostCall):
            names += [result.value for result in stmt.results if isinstance(result, Expr)]
    return names


def _loosened(unit: Program) -> Program:
    buffers = [
        replace(buffer, dense=False) if buffer.kind == "argument" else buffer for buffer in unit.buffers
    ]
    return replace(unit, buffers=tuple(buffers))
