"""Matrix products and FFTs by CuPy, on the device's memory."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np

from isotach import log
from isotach.backends.base import External
from isotach.backends.gpu.device import import_cupy
from isotach.backends.gpu.memory import Residency, Resident

# Given CuPy, the shape of the result, and the routine's arguments.
_Twin = Callable[..., Any]


def _transform(name: str, cupy: Any, shape: tuple[int, ...], *args: Any) -> Any:
    return getattr(cupy.fft, name)(*args)


def _to_real(cupy: Any, shape: tuple[int, ...], a: Any, _: Any, axes: Any, norm: Any) -> Any:
    """NumPy ignores the imaginary parts of the first and the Nyquist term. cuFFT requires them to be zero."""
    *others, last = range(len(shape)) if axes is None else np.atleast_1d(axes).tolist()
    if others:
        a = cupy.fft.ifftn(a, [shape[axis] for axis in others], others, norm)
    a = a.astype(np.result_type(a.dtype, np.complex64) if a.dtype.kind in "fc" else np.complex128)
    terms, half = a.imag.swapaxes(last, -1), shape[last] // 2
    terms[..., 0] = 0
    if shape[last] % 2 == 0:
        terms[..., half : half + 1] = 0
    return cupy.fft.irfft(a, shape[last], last, norm)


@cache
def _twins() -> dict[int, _Twin]:
    """By the identity of NumPy's routine."""
    twins: dict[Any, _Twin] = {
        np.matmul: lambda cupy, shape, *args: cupy.matmul(*args),
        np.tensordot: lambda cupy, shape, *args: cupy.tensordot(*args),
    }
    for name in map("".join, product(("fft", "ifft", "rfft", "irfft"), ("", "2", "n"))):
        twins[getattr(np.fft, name)] = _to_real if name.startswith("irfft") else partial(_transform, name)
    return {id(routine): twin for routine, twin in twins.items()}


def run_with_cupy(residency: Residency, function: External, values: Sequence[Any]) -> bool:
    """Queue a library call, if CuPy has its routine and can see its arrays."""
    twin = _twins().get(id(function.routine))
    if twin is None or function.outputs is None or function.keywords:
        return False
    if os.environ.get("ISOTACH_CUDA_LIBRARIES", "").strip() == "0":
        return False
    args, (output,) = function.arguments(values), function.outputs(values)
    arrays = [arg for arg in (*args, output) if isinstance(arg, Resident | np.ndarray)]
    # A reshape may have made a copy on the host.
    if not all(isinstance(array, Resident) and array.size for array in arrays):
        return False
    residency.device.submit()
    try:
        operands = [arg.on_device() if isinstance(arg, Resident) else arg for arg in args]
        result = twin(import_cupy(), output.shape, *operands)
        output.on_device(is_written=True)[...] = result
    except MemoryError:
        raise
    except Exception as error:
        # CuPy loads cuBLAS and cuFFT at their first use. If the arguments are at fault, NumPy will say so.
        log.warn_once(
            "libraries", f"CuPy cannot run {function.routine.__name__} ({error}), so the host does."
        )
        return False
    return True
