"""A variant, encoded for the C runtime: its bindings as tables and its plan as bytecode."""

from __future__ import annotations

import ctypes
import weakref
from array import array
from typing import Any, NamedTuple

from isotach.ir import HostCall, Kernel
from isotach.runtime import native
from isotach.runtime.call import Call
from isotach.runtime.native.assembler import words
from isotach.runtime.native.host import Parts, PythonEncoder, given


class Timing(NamedTuple):
    """How often a Kernel or HostCall of the plan ran, and for how long in all."""

    statement: Kernel | HostCall
    calls: int
    seconds: float


class Bytecode:
    def __init__(self, parts: Parts, library: ctypes.CDLL, encoder: PythonEncoder | None = None) -> None:
        self._parts = parts
        # A `Usage` of dispatch.c.
        self._usage = words([0, 0])
        self.encoded = (encoder or PythonEncoder(parts, timed=False)).variant(self._usage)
        weakref.finalize(self, _retire, library, self._usage).atexit = False

    def run(self, call: Call) -> Any:
        """Run on the inputs that Python's binder found."""
        return self._run(self.encoded, call)

    def run_timed(self, call: Call) -> tuple[Any, list[Timing]]:
        """As `run`, with a clock on each kernel and host call. Ordinary calls have no such code."""
        encoder = PythonEncoder(self._parts, timed=True)
        result = self._run(encoder.variant(self._usage), call)
        clocks = zip(encoder.clocked, encoder.timings[::2], encoder.timings[1::2], strict=True)
        return result, [Timing(stmt, calls, nanoseconds / 1e9) for stmt, calls, nanoseconds in clocks]

    def _run(self, encoded: tuple[bytes, list[Any]], call: Call) -> Any:
        return native.dispatch((encoded,), call.args, call.kwargs, given(self._parts, 0, call.inputs))


def _retire(library: ctypes.CDLL, usage: array[int]) -> None:
    library.isotach_retire(ctypes.c_long(usage[1]))
