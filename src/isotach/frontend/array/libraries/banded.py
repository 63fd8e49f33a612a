"""SciPy's tridiagonal and banded solvers."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from isotach.frontend.array.builder import Builder
from isotach.frontend.array.host import library_call
from isotach.frontend.array.layout import follow
from isotach.frontend.array.libraries.calls import refuse_overwriting
from isotach.frontend.array.operands import as_array, fixed
from isotach.frontend.array.registry import Unsupported, handles_optional
from isotach.frontend.array.values import Array, Scalar, as_scalar
from isotach.ir import build

_LAPACK_TYPES = {"s": np.float32, "d": np.float64, "c": np.complex64, "z": np.complex128}


def _solution(builder: Builder, right: Array, dtype: Any) -> Array:
    if right.ndim not in (1, 2):
        raise Unsupported("a solver compiles for a vector or a matrix of right-hand sides")
    solution = builder.allocate(right.dims, dtype)
    follow(solution, outermost=range(right.ndim)[::-1])
    return solution


def _tridiagonal(
    name: str,
    function: Any,
    builder: Builder,
    dl: Any,
    d: Any,
    du: Any,
    b: Any,
    overwrite_dl: Any = False,
    overwrite_d: Any = False,
    overwrite_du: Any = False,
    overwrite_b: Any = False,
) -> tuple[Array | Scalar, ...]:
    refuse_overwriting(builder, overwrite_dl, overwrite_d, overwrite_du, overwrite_b)
    *diagonals, right = operands = [as_array(builder, value) for value in (dl, d, du, b)]
    if any(diagonal.ndim != 1 for diagonal in diagonals):
        raise Unsupported(f"{name} compiles for diagonals that are vectors")
    dtype = _LAPACK_TYPES[name[0]]
    outputs = [builder.allocate(diagonal.dims, dtype) for diagonal in diagonals]
    outputs += [_solution(builder, right, dtype), builder.allocate((), np.int64)]
    library_call(builder, function, operands, outputs, name=name)
    return *outputs[:-1], Scalar(builder, as_scalar(builder, outputs[-1]).expr, int)


def _banded(
    function: Any,
    builder: Builder,
    l_and_u: Any,
    ab: Any,
    b: Any,
    overwrite_ab: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
) -> Array:
    refuse_overwriting(builder, overwrite_ab, overwrite_b)
    bands, right = as_array(builder, ab), as_array(builder, b)
    if bands.ndim != 2:
        raise Unsupported("solve_banded compiles for one matrix")
    dtype = function((1, 1), np.array([[0, 0], [1, 1], [0, 0]], bands.dtype), np.ones(2, right.dtype)).dtype
    # A single equation is solved by a division, in the type of its right-hand side.
    if dtype != right.dtype and not builder.decide(build.compare("gt", bands.dims[1], 1)):
        raise Unsupported("the type of solve_banded's result depends on the number of equations")
    outputs, options = [_solution(builder, right, dtype)], {"check_finite": check_finite}
    library_call(builder, function, (fixed(builder, l_and_u), bands, right), outputs, options, "solve_banded")
    return outputs[0]


handles_optional("scipy.linalg._basic", "solve_banded", _banded)
for _letter in _LAPACK_TYPES:
    handles_optional("scipy.linalg._flapack", f"{_letter}gtsv", partial(_tridiagonal, f"{_letter}gtsv"))
