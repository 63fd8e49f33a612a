"""`actx.call_loopy`, which meshmode uses while it sets up. loopy compiles the kernel, through C."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from functools import cache, partial
from typing import Any

import loopy
import numpy as np
from loopy.kernel.tools import get_subkernels
from loopy.schedule.tools import get_kernel_arg_info, get_subkernel_arg_info

from isotach import lazy
from isotach.plugins.arraycontext.tracing import is_traced


def run_loopy(unit: Any, arguments: Mapping[str, Any]) -> dict[str, lazy.Constant]:
    if any(map(is_traced, arguments.values())):
        raise NotImplementedError("a loopy kernel cannot take arrays that are traced by a compiled function")
    # Copies, as a kernel may write to its arguments.
    copies = {name: v if np.isscalar(v) else np.array(v, order="C") for name, v in arguments.items()}
    executor = _executor(unit)
    built = executor.translation_unit_info(executor.arg_to_dtype(copies))
    launchers = [partial(_launch, built.t_unit.default_entrypoint, kernel) for kernel in built.c_kernels]
    _, results = built.invoker(launchers, **copies)
    return {name: lazy.constant(result) for name, result in results.items()}


def _launch(kernel: Any, compiled: Any, *values: Any) -> None:
    """loopy would pass the arguments in the kernel's order, but the C function has an order of its own."""
    given = dict(zip(get_kernel_arg_info(kernel).passed_names, values, strict=True))
    (name,) = get_subkernels(kernel)
    arguments = [
        ctypes.c_void_p(given[key].ctypes.data)
        if isinstance(kernel.arg_dict[key], loopy.ArrayArg)
        else np.ctypeslib.as_ctypes_type(kernel.arg_dict[key].dtype.numpy_dtype)(given[key])
        for key in get_subkernel_arg_info(kernel, name).passed_names
    ]
    function = compiled.dll[name]
    function.restype = None
    function(*arguments)


@cache
def _executor(unit: Any) -> Any:
    kernel = unit.default_entrypoint
    sequential = kernel.copy(instructions=list(map(_without_barrier, kernel.instructions)))
    return unit.with_kernel(sequential).copy(target=loopy.ExecutableCTarget()).executor()


def _without_barrier(instruction: Any) -> Any:
    """loopy's C target has no barriers. On one thread, the order that one stands for is enough."""
    if not isinstance(instruction, loopy.BarrierInstruction):
        return instruction
    return loopy.NoOpInstruction(
        id=instruction.id, depends_on=instruction.depends_on, within_inames=instruction.within_inames
    )
