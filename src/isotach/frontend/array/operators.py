"""Python's operators: Python's own arithmetic between its numbers, and NumPy's otherwise."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import numpy as np

from isotach.frontend.array import scalars
from isotach.frontend.array.builder import Builder
from isotach.frontend.array.operands import as_operand
from isotach.frontend.array.registry import Unsupported, handles
from isotach.frontend.array.values import Array, Scalar, call

_UFUNCS: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "matmul": np.matmul,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "neg": np.negative,
    "pos": np.positive,
    "abs": np.absolute,
    "invert": np.invert,
}


@handles(abs, given=["abs"])
@handles(operator.inv, given=["invert"])
def _apply(name: str, builder: Builder, /, *args: Any) -> Any:
    has_array = any(isinstance(arg, Array | np.ndarray) for arg in args)
    if len(args) != _UFUNCS[name].nin or (
        not has_array and any(isinstance(arg, list | tuple) for arg in args)
    ):
        raise Unsupported("an operator is applied to a sequence and a number that is known only at run time")
    operands = [as_operand(builder, arg) for arg in args]
    numbers = [operand for operand in operands if isinstance(operand, Scalar) and operand.is_python]
    if len(numbers) == len(operands):
        return scalars.arithmetic(builder, name, *numbers)
    if name == "pow" and has_array and type(args[1]) is int and args[1] == 2:
        # The dtype is asked for because NumPy's versions differ on squaring booleans.
        return call(builder, np.square, operands[:1], {"dtype": (np.ones(1, operands[0].dtype) ** 2).dtype})
    return call(builder, _UFUNCS[name], operands)


def _apply_in_place(name: str, builder: Builder, target: Any, other: Any, /) -> Any:
    if isinstance(target, list):
        raise Unsupported("a list is changed in place")
    if not isinstance(target, Array | np.ndarray):
        return _apply(name, builder, target, other)
    return call(builder, _UFUNCS[name], (target, other), {"out": target})


for _name in _UFUNCS:
    handles(getattr(operator, f"__{_name}__"))(partial(_apply, _name))
    if hasattr(operator, f"__i{_name}__"):
        handles(getattr(operator, f"__i{_name}__"))(partial(_apply_in_place, _name))


@handles(pow)
def _pow(builder: Builder, base: Any, exp: Any) -> Any:
    return _apply("pow", builder, base, exp)


@handles(divmod)
def _divmod(builder: Builder, a: Any, b: Any, /) -> Any:
    return _apply("floordiv", builder, a, b), _apply("mod", builder, a, b)
