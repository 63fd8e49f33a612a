"""Expressions over data dimensions, unrolled into their components."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable

from isotach.frontend.gtscript import arithmetic, limits
from isotach.frontend.gtscript.arithmetic import TypeFault
from isotach.frontend.gtscript.nodes import Access, Tensor, Value
from isotach.ir.types import DType


def size(value: Value | Tensor) -> int:
    return len(value.items) if isinstance(value, Tensor) else 1


def split(access: Access) -> list[Access]:
    """One access for each component that `access` stands for."""
    shape = access.variable.data_dims
    if access.index or not shape:
        return [access]
    if math.prod(shape) > limits.COMPONENTS:
        message = f"'{access.variable.name}' has over {limits.COMPONENTS} components, too many to use whole"
        raise access.frame.error(message, access.node, "index it, in a 'for' loop if need be")
    return [dataclasses.replace(access, index=index) for index in itertools.product(*map(range, shape))]


def components(access: Access) -> Value | Tensor:
    shape = access.variable.data_dims
    return access if access.index or not shape else Tensor(shape, list(split(access)))


def each(rule: Callable[..., Value], *operands: Value | Tensor) -> Value | Tensor:
    """Apply a rule component by component. A single number goes with every component."""
    shapes = [operand.shape for operand in operands if isinstance(operand, Tensor)]
    if not shapes:
        return rule(*operands)
    if any(shape != shapes[0] for shape in shapes):
        raise TypeFault(f"data dimensions {shapes[0]} and {shapes[-1]} do not match", "index the components")
    count = math.prod(shapes[0])
    columns = [operand.items if isinstance(operand, Tensor) else [operand] * count for operand in operands]
    return Tensor(shapes[0], list(map(rule, *columns)))


def transpose(matrix: Value | Tensor) -> Tensor:
    if not isinstance(matrix, Tensor) or len(matrix.shape) != 2:
        raise TypeFault(".T needs a field with two data dimensions", "remove it")
    rows, columns = matrix.shape
    return Tensor((columns, rows), [item for at in range(columns) for item in matrix.items[at::columns]])


def product_cost(left: Value | Tensor, right: Value | Tensor) -> int:
    return size(left) * size(right) // (right.shape[0] if isinstance(right, Tensor) else 1)


def product(left: Value | Tensor, right: Value | Tensor, float_type: DType) -> Value | Tensor:
    """`left @ right` for vectors and matrices, each sum taken from its first term to its last."""
    if not (isinstance(left, Tensor) and isinstance(right, Tensor)) or len(left.shape) > 2 or right.shape[2:]:
        raise TypeFault("'@' needs fields with one or two data dimensions", "use '*' for single numbers")
    inner = left.shape[-1]
    if inner != right.shape[0]:
        raise TypeFault(
            f"data dimensions {left.shape} and {right.shape} do not suit '@'", "transpose with .T"
        )
    add = functools.partial(arithmetic.binary, "add", float_type=float_type)
    multiply = functools.partial(arithmetic.binary, "mul", float_type=float_type)
    columns = len(right.items) // inner
    items = [
        functools.reduce(add, map(multiply, left.items[row : row + inner], right.items[column::columns]))
        for row in range(0, len(left.items), inner)
        for column in range(columns)
    ]
    shape = left.shape[:-1] + right.shape[1:]
    return Tensor(shape, items) if shape else items[0]
