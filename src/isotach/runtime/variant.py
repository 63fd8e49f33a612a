"""A program built for one signature, and the ways to run it."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from isotach import backends
from isotach.backends.base import Backend, Binary, Launcher
from isotach.ir import Expr, Kernel
from isotach.ir.ops import LIBM
from isotach.runtime import clock, layout, native
from isotach.runtime.binder import Inputs
from isotach.runtime.call import Call, misaligned, misaligned_error
from isotach.runtime.collector import collector_paused
from isotach.runtime.compilation import Compilation, host_binaries
from isotach.runtime.contract import Contract
from isotach.runtime.plan import function_of, function_operands, launch_of
from isotach.runtime.specialise import ANY_GROUP, Signature, expected_later, specialise

if TYPE_CHECKING:
    from isotach.backends.interpreter import Frame
    from isotach.runtime.native.bytecode import Bytecode

# Sees a plan's Kernel, the frame, and the function that runs the one on the other, which it must call.
Around = Callable[[Kernel, "Frame", Callable[[], None]], None]


class Variant:
    @clock.stopped()
    @collector_paused()
    def __init__(
        self, contract: Contract, signature: Signature, backend: Backend, fma: bool, size: int
    ) -> None:
        self.contract = contract
        self.signature = signature
        self.backend = backend
        self.fma = fma
        self.size_class = size
        self.program = specialise(contract, signature)
        self.later = expected_later(contract, signature)
        self.plan, binaries = self.compilation().build()
        self._kernels = {False: self._load(binaries)}
        # By unit: the host's kernels for the plan's functions, in place of a device's.
        self._functions: dict[int, Launcher] = {}
        self.bytecode: Bytecode | None = None
        if backend.native:
            from isotach.runtime.native.bytecode import Bytecode
            from isotach.runtime.native.host import Parts

            parts = Parts(
                contract, signature, self.later, self.program, self.plan, self.kernels, self.needs_any_strides
            )
            self.bytecode = Bytecode(parts, native.load(binaries[-1]))
        else:
            weakref.finalize(self, backend.release).atexit = False
            self._encode_for_device()

    def _encode_for_device(self) -> None:
        from isotach.runtime.native.bytecode import Bytecode
        from isotach.runtime.native.devices import DeviceEncoder, sight, suits_the_machine
        from isotach.runtime.native.host import Parts

        # The host's library would give these other bits than the kernels do.
        if any(function.op in LIBM for function in self.plan.functions):
            return
        if not (binaries := host_binaries(self.plan)):
            return
        functions = map(backends.load("cpu").load, binaries[:-1])
        self._functions = dict(zip(self.plan.functions.values(), functions, strict=True))
        if suits_the_machine(self.contract, self.plan):
            table = [self._functions.get(unit) for unit in range(len(self.plan.units))]
            parts = Parts(
                *(self.contract, self.signature, self.later, self.program, self.plan),
                *(lambda _: table, self.needs_any_strides, partial(sight, self.backend.name)),
            )
            encoder = DeviceEncoder(parts, self.backend, self.kernels)
            self.bytecode = Bytecode(parts, native.load(binaries[-1]), encoder)

    def compilation(self) -> Compilation:
        return Compilation(self.program, self.backend, self.fma, self.size_class)

    def _load(self, binaries: Sequence[Binary]) -> list[Launcher]:
        return [self.backend.load(binary) for binary in binaries[: len(self.plan.units)]]

    def kernels(self, any_strides: bool = False) -> list[Launcher]:
        """The kernel of each unit. Those for any strides are built once a callback calls for them."""
        if any_strides not in self._kernels:
            self._kernels[any_strides] = self._load(self.compilation().build(any_strides).binaries)
        return self._kernels[any_strides]

    def needs_any_strides(self, inputs: Inputs) -> bool:
        """Whether the arrays of a Fetch need the slower kernels. Raises if no kernels can serve."""
        contract, names = self.contract, list(inputs.views)
        for name in misaligned(contract, inputs):
            raise misaligned_error(contract, name)
        written = [name in contract.written for name in names]
        for pair in layout.conflicts(list(inputs.views.values()), written):
            first, second = (names[position] for position in pair)
            groups = self.later[first].group, self.later[second].group
            if ANY_GROUP not in groups and not 0 != groups[0] == groups[1]:
                fact = f"'{contract.paths[first]}' has come to share memory with '{contract.paths[second]}'"
                raise contract.changed_in_mid_call(ValueError, fact)
        layouts = ((self.later[name].layout, view) for name, view in inputs.views.items())
        return any(
            shape and shape.dense and not layout.is_dense(view, shape.order) for shape, view in layouts
        )

    def run(self, call: Call) -> Any:
        return self.bytecode.run(call) if self.bytecode else self.interpret(call)

    def interpret(self, call: Call, around: Around | None = None) -> Any:
        """Run the plan in Python, with the compiled kernels."""
        kernels = self.kernels()

        def check(inputs: Inputs) -> None:
            nonlocal kernels
            if self.needs_any_strides(inputs):
                kernels = self.kernels(any_strides=True)

        def launch(kernel: Kernel, frame: Frame) -> None:
            number, buffers, scalars = launch_of(kernel)
            values = [
                frame.buffers[node.value[0]].shape[node.value[1]]
                if node.op == "size"
                else frame.variables[node.value]
                for node in scalars
            ]
            chosen = self.plan.launches[number]
            if status := kernels[chosen.unit]([frame.buffers[name] for name in buffers], values):
                chosen.fail(status)

        def step(kernel: Kernel, frame: Frame) -> None:
            if around is None:
                launch(kernel, frame)
            else:
                around(kernel, frame, lambda: launch(kernel, frame))

        return self.backend.interpreter(self.plan.program, step, self._inexact).run(call.frame(check))

    def _inexact(self, node: Expr, values: list[Any]) -> Any:
        unit = self.plan.functions[function_of(node)]
        kernel = self._functions.get(unit) or self.kernels()[unit]

        def at_point(*numbers: float) -> Any:
            value = np.empty(())
            kernel([value], function_operands(node, numbers))
            return value[()]

        # Within a reduction, the operands are arrays.
        return np.vectorize(at_point, [node.dtype])(*values)[()]
