"""Running a plan with its buffers on a device. The C runtime steps through it, or else an interpreter."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from isotach.backends.base import External, KeepsArrays
from isotach.backends.gpu.device import Device
from isotach.backends.gpu.foreign import shadow_of
from isotach.backends.gpu.libraries import run_with_cupy
from isotach.backends.gpu.memory import Foreign, Fresh, InPlace, Residency, Resident
from isotach.backends.interpreter import Frame, Interpreter
from isotach.backends.reference.evaluate import Inexact
from isotach.ir import Buffer, BufferRef, Fetch, HostCall, Kernel, Program, visit


class Uses:
    """What a plan does with its buffers."""

    def __init__(self, plan: Program) -> None:
        inside = list(visit.statements(plan.body))
        calls = [stmt for stmt in inside if isinstance(stmt, HostCall)]
        launches = [call for stmt in inside if isinstance(stmt, Kernel) for call in stmt.body]
        self.in_messages = {n for call in calls if call.kind == "message" for n in visit.buffers_named(call)}
        # The arguments that go to the device at the start, so that a lack of memory finds nothing written.
        has_callbacks = any(call.kind == "callback" for call in calls)
        self.at_once = {name for call in launches for name in visit.buffers_named(call) if not has_callbacks}


class Run(Residency):
    """One call of a plan."""

    # Results are of the kind that the caller's arrays are.
    _results: type[Resident] = Fresh

    def start(self, uses: Uses, names: Iterable[str], buffers: Sequence[Resident]) -> None:
        self._uses = uses
        for name, buffer in zip(names, buffers, strict=True):
            kind = type(buffer)
            if kind is Foreign or (kind is InPlace and self._results is Fresh):
                self._results = kind
            elif name in uses.at_once:
                buffer.pointer()

    def make(self, buffer: Buffer, shape: tuple[int, ...]) -> Resident:
        is_shown = buffer.kind == "result" and buffer.name not in self._uses.in_messages
        return self.allocate(buffer, shape, self._results if is_shown else Fresh)

    def call(self, stmt: HostCall, function: Callable[..., Any], values: Sequence[Any]) -> Any:
        """Messages and most libraries work on the host. All else gets the very arrays that Python knows."""
        # After a kernel's failure, the result goes to a buffer that nothing will read.
        if (
            self.device.has_addresses
            and isinstance(function, External)
            and run_with_cupy(self, function, values)
        ):
            return None
        self.check()
        if isinstance(function, KeepsArrays):
            return function(*[value.handle() if isinstance(value, Resident) else value for value in values])
        self.device.submit()
        if isinstance(function, External) and function.takes_buffers:
            return function(*values)
        pairs = zip(stmt.args, values, strict=True)
        written = [value for arg, value in pairs if isinstance(arg, BufferRef) and arg.buffer in stmt.writes]
        if stmt.kind == "callback":
            self.flush()
            try:
                returned = function(*map(visible, values))
            finally:
                self.distrust()
        elif isinstance(function, External) and function.views is not None:
            returned = function(*_with_parts(function, values, written))
        else:
            returned = function(*map(_on_host if written or stmt.kind == "message" else visible, values))
        for buffer in written:
            buffer.host_wrote()
        return returned

    def finish(self) -> None:
        """However the plan has ended."""
        # These refer back to it.
        self.memos.clear()
        self.flush()
        self.check()


def visible(value: Any) -> Any:
    return value.visible() if isinstance(value, Resident) else value


def _on_host(value: Any) -> Any:
    return value.on_host() if isinstance(value, Resident) else value


def _with_parts(function: External, values: Sequence[Any], written: Sequence[Resident]) -> list[Any]:
    """The operands on the host. Of an array that is only read, no more than its views need be there."""
    shadows = {
        n: shadow_of(value)
        for n, value in enumerate(values)
        if isinstance(value, Resident) and value.size and value.is_newer_on_device() and value not in written
    }
    arrays = [shadows[n] if n in shadows else _on_host(value) for n, value in enumerate(values)]
    for n, shadow in shadows.items():
        views = [view(arrays) for position, view in function.views or () if position == n]
        if not values[n].download_parts(shadow, views):
            arrays[n] = values[n].on_host()
    return arrays


class DeviceInterpreter(Interpreter):
    """Runs one call. Its frame holds a `Resident` for each buffer."""

    def __init__(
        self, plan: Program, launch: Callable[[Kernel, Frame], None], inexact: Inexact, device: Device
    ) -> None:
        super().__init__(plan, inexact)
        self._launch, self._run = launch, Run(device)

    def run(self, frame: Frame) -> Any:
        self._adopt(frame, list(frame.buffers))
        try:
            self._run.start(Uses(self.program), frame.buffers, list(frame.buffers.values()))
            return visible(super().run(frame))
        finally:
            self._run.finish()

    def _adopt(self, frame: Frame, names: Iterable[str]) -> None:
        for name in names:
            frame.buffers[name] = self._run.adopt(frame.buffers[name])

    def run_kernel(self, kernel: Kernel, frame: Frame) -> None:
        self._launch(kernel, frame)

    def allocate(self, buffer: Buffer, shape: tuple[int, ...]) -> Resident:
        return self._run.make(buffer, shape)

    def fetch(self, stmt: Fetch, frame: Frame) -> None:
        super().fetch(stmt, frame)
        self._adopt(frame, stmt.buffers)

    def call(self, stmt: HostCall, frame: Frame) -> Any:
        return self._run.call(stmt, frame.functions[stmt.function], self.operands(stmt.args, stmt, frame))
