"""A library call whose results are new arrays."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from isotach.frontend.array.builder import Builder
from isotach.frontend.array.host import library_call
from isotach.frontend.array.layout import follow
from isotach.frontend.array.operands import (
    fixed,
)
from isotach.frontend.array.registry import Unsupported
from isotach.frontend.array.values import Array, as_scalar
from isotach.ir import Expr

Dims: TypeAlias = Sequence[Expr]


def run(
    builder: Builder, function: Any, args: Sequence[Any], options: Any, sample: Any, *shapes: Dims
) -> Any:
    """Call `function` for results of these shapes. `sample`, a result for small operands, gives types."""
    samples = sample if isinstance(sample, tuple) else (sample,)
    outputs = [builder.allocate(dims, item.dtype) for dims, item in zip(shapes, samples, strict=True)]
    library_call(builder, function, args, outputs, options)
    for output, item in zip(outputs, samples, strict=True):
        if np.ndim(item) == 2 and not item.flags.c_contiguous:
            follow(output, outermost=(1, 0))
    results = [output if output.dims else as_scalar(builder, output) for output in outputs]
    return getattr(type(sample), "_make", tuple)(results) if isinstance(sample, tuple) else results[0]


def small(array: Array, length: int = 1) -> Any:
    return np.ones((length,) * array.ndim, array.dtype)


def by_name(function: Any, args: Sequence[Any], options: dict[str, Any]) -> dict[str, Any]:
    """All arguments of a call, with defaults, in the order of the parameters."""
    given = inspect.signature(function).bind(*args, **options)
    given.apply_defaults()
    return dict(given.arguments)


def refuse_overwriting(builder: Builder, *flags: Any) -> None:
    if any(fixed(builder, flags)):
        raise Unsupported("what a solver may overwrite depends on how its operands lie in memory")
