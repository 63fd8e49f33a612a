"""What a call would run, open to inspection."""

from __future__ import annotations

import json
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from isotach import backends
from isotach.errors import Location
from isotach.ir import HostCall, Kernel, Program, printer, serial, visit
from isotach.runtime.compilation import Compilation, host_binaries
from isotach.runtime.contract import access_path

if TYPE_CHECKING:
    from isotach.backends.base import Code

FORMAT = "isotach-lowered"
VERSION = 1


class KernelInfo(NamedTuple):
    """One kernel after fusion. `reads` and `writes` are the access paths of the caller's arrays."""

    name: str
    location: Location | None
    reads: tuple[str, ...]
    writes: tuple[str, ...]


class CallbackInfo(NamedTuple):
    """A call that stays in Python, and why."""

    name: str
    location: Location | None
    reason: str


class Lowered:
    """A program specialised for one call's layouts. Equality goes by IR, back end and `fma`."""

    def __init__(
        self,
        program: Program,
        backend: str = "cpu",
        fma: bool = False,
        size_class: int = 0,
    ) -> None:
        self.program = program
        self.backend = backends.canonical(backend)
        self.fma = fma
        # None for the reference back end, which runs the program as it is.
        self.compilation: Compilation | None = None
        if self.backend != backends.REFERENCE:
            self.compilation = Compilation(program, backends.load(self.backend), fma, size_class)

    @property
    def name(self) -> str:
        return self.program.name

    @cached_property
    def fingerprint(self) -> str:
        """The hex digest of the IR."""
        return self.compilation.fingerprint if self.compilation else serial.fingerprint(self.program)

    def to_json(self) -> str:
        """Canonical text, from which `isotach.from_json` makes an equal Lowered. It holds no locations."""
        options = {"backend": self.backend, "fma": self.fma}
        data = {"format": FORMAT, "version": VERSION, **options, "program": serial.to_data(self.program)}
        return json.dumps(data, separators=(",", ":"))

    @property
    def optimised(self) -> Program:
        """The program after the passes."""
        return self.compilation.lowering().optimised if self.compilation else self.program

    @cached_property
    def codes(self) -> list[Code]:
        """The generated code of each distinct kernel, with the names of the arguments of its first launch."""
        if self.compilation is None:
            return []
        lowering, backend = self.compilation.lowering(), self.compilation.backend
        jobs = zip(lowering.labels(), self.compilation.choices(lowering.fingerprints), strict=True)
        return [
            backend.generate(*lowering.unit(n), chosen, labels) for n, (labels, chosen) in enumerate(jobs)
        ]

    @property
    def source(self) -> str:
        """All generated code. The reference back end generates none, and gives the IR that it runs."""
        return "\n".join(code.text for code in self.codes) if self.compilation else str(self)

    @cached_property
    def kernels(self) -> list[KernelInfo]:
        program = self.optimised
        arguments = {b.name: access_path(b.name) for b in program.buffers if b.kind == "argument"}

        def paths(names: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(dict.fromkeys(arguments[name] for name in names if name in arguments))

        return [
            KernelInfo(
                stmt.name,
                self.compilation.lowering().origin(stmt.loc) if self.compilation else stmt.loc,
                paths(visit.buffers_read(stmt.body)),
                paths(visit.buffers_written(stmt.body)),
            )
            for stmt in visit.outer_statements(program.body)
            if isinstance(stmt, Kernel)
        ]

    @property
    def callbacks(self) -> list[CallbackInfo]:
        calls = (stmt for stmt in visit.outer_statements(self.program.body) if isinstance(stmt, HostCall))
        return [CallbackInfo(call.name, call.loc, call.reason) for call in calls if call.kind == "callback"]

    def compile(self) -> Lowered:
        """Fill the cache, without loading or running anything."""
        if self.compilation:
            plan, _ = self.compilation.build()
            if not self.compilation.backend.native:
                host_binaries(plan)
        return self

    def is_built(self) -> bool:
        """Whether the cache holds all that the call needs. Nothing is compiled."""
        return self.compilation is None or self.compilation.is_built()

    def _identity(self) -> tuple[str, str, bool]:
        return self.fingerprint, self.backend, self.fma

    def __eq__(self, other: object) -> bool:
        return self._identity() == other._identity() if isinstance(other, Lowered) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._identity())

    def __str__(self) -> str:
        return printer.format_program(self.program)

    def __repr__(self) -> str:
        return f"<Lowered {self.name!r} for {self.backend}, {self.fingerprint[:12]}>"

    def _repr_svg_(self) -> str:
        from isotach.runtime import dataflow

        return dataflow.picture(self.optimised)


def from_json(text: str | bytes) -> Lowered:
    """The Lowered that `to_json` saved. Nothing in the text is executed; damage raises ValueError."""
    try:
        data = json.loads(text)
    except RecursionError:
        raise ValueError("the saved program is damaged: it is nested too deeply") from None
    except ValueError as error:
        raise ValueError(f"the saved program is damaged: it is not JSON ({error})") from None
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise ValueError("this is not a saved Isotach program")
    if type(data.get("version")) is not int or data["version"] != VERSION:
        raise ValueError(f"the saved program has version {data.get('version')!r}; only {VERSION} can be read")
    backend, fma = data.get("backend"), data.get("fma")
    if not (isinstance(backend, str) and backend in backends.NAMES and isinstance(fma, bool)):
        raise ValueError("the saved program is damaged: its options are not valid")
    return Lowered(serial.from_data(data.get("program")), backend, fma)
