"""The ufuncs of `scipy.special`."""

from __future__ import annotations

from typing import Any

import numpy as np

from isotach.frontend.array.builder import Builder
from isotach.frontend.array.layout import follow
from isotach.frontend.array.libraries.calls import run
from isotach.frontend.array.operands import (
    as_operand,
    broadcast,
)
from isotach.frontend.array.registry import Unsupported, handles_optional
from isotach.frontend.array.ufuncs import kind_of, loop_types
from isotach.frontend.array.values import Scalar


def _special(ufunc: np.ufunc, builder: Builder, /, *args: Any) -> Any:
    if len(args) != ufunc.nin or ufunc.signature or ufunc.nout > 1:
        raise Unsupported(f"{ufunc.__name__} has no compiled form with these arguments")
    operands = [as_operand(builder, arg) for arg in args]
    if all(isinstance(x, Scalar) for x in operands) and builder.varies_in_loop(*(x.at(()) for x in operands)):
        raise Unsupported(f"{ufunc.__name__} is called for one element at a time")
    sample = np.empty((), loop_types(ufunc, (*map(kind_of, operands), None), None, "same_kind")[-1])
    result = run(builder, ufunc, operands, {}, sample, broadcast(builder, *(x.dims for x in operands)))
    follow(result, *operands)
    return result


handles_optional("scipy.special", None, _special)
