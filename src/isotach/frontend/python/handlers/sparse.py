"""SciPy's sparse matrices: products with arrays, and systems."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from isotach.frontend.array import Array, Unsupported, call, compressed
from isotach.frontend.array.layout import follow
from isotach.frontend.array.libraries import sparse
from isotach.frontend.python.core.values import Found, Value, to_index
from isotach.frontend.python.hooks import Scope, inlined_as
from isotach.ir import build

# For each format, the attributes that hold its indices.
_INDICES = {
    "csr": ("indices", "indptr"),
    "csc": ("indices", "indptr"),
    "coo": ("coords",),
    "dia": ("offsets",),
}
_FORMATS = {f"scipy.sparse._{name}.{name}_{kind}": name for name in _INDICES for kind in ("matrix", "array")}


def format_of(matrix: Value) -> str | None:
    return (
        _FORMATS.get(f"{matrix.cls.__module__}.{matrix.cls.__name__}") if isinstance(matrix, Found) else None
    )


def _parts(scope: Scope, matrix: Value, other: Value, axis: int) -> tuple[str, Any, list[Array]]:
    """The matrix's format, shape and arrays, if `other` is an array that fits that axis of it."""
    if name := format_of(matrix):
        shape, *parts = (scope.get(matrix, own) for own in ("_shape", "data", *_INDICES[name]))
        parts[1:] = scope.items(parts[1]) if name == "coo" else parts[1:]
        if (
            all(isinstance(array, Array) for array in (*parts, other))
            and {parts[0].dtype.kind, other.dtype.kind} <= {"f", "c"}
            and type(shape) is tuple
            and len(shape) == 2
            and other.ndim in (1, 2)
            and scope.builder.unify(to_index(shape[axis]), other.dims[0])
        ):
            return name, shape, parts
    raise Unsupported(
        "a sparse matrix compiles as CSR, CSC, COO or DIA of floats, with an array that fits it"
    )


def _product(scope: Scope, matrix: Value, other: Value, is_transposed: bool = False) -> Value:
    """Each element takes its terms in SciPy's order."""
    name, shape, (values, *indices) = _parts(scope, matrix, other, int(not is_transposed))
    if name == ("csc" if is_transposed else "csr"):
        return call(scope.builder, compressed.csr_matmul, (values, *indices, other))
    if name in ("csr", "csc"):
        return call(scope.builder, compressed.csc_matmul, (values, *indices, other, shape[is_transposed]))
    size = (shape[is_transposed], *other.shape[1:])
    is_several = build.compare("ne", to_index(size[0]), 1)
    if name == "coo" and other.ndim == 1 and not scope.builder.decide(is_several):
        raise Unsupported("SciPy may give a number for one row of a COO matrix")
    totals = call(scope.builder, np.zeros, (size, np.result_type(values.dtype, other.dtype)))
    if name == "dia":
        scope.call(_add_diagonals, totals, values, *indices, other, is_transposed)
    else:
        scope.call(_add_entries, totals, values, *indices[:: -1 if is_transposed else 1], other)
    return totals


def _add_entries(totals: Any, values: Any, rows: Any, columns: Any, x: Any) -> None:
    np.add.at(totals, rows, (values * x[columns].T).T)


def _add_diagonals(totals: Any, values: Any, offsets: Any, x: Any, is_transposed: bool) -> None:
    height, width = (len(x), len(totals)) if is_transposed else (len(totals), len(x))
    for number in range(len(offsets)):
        offset = int(offsets[number])
        start, stop = max(offset, 0), min(height + offset, width, values.shape[1])
        if start < stop:
            rows, columns = slice(start - offset, stop - offset), slice(start, stop)
            written, read = (columns, rows) if is_transposed else (rows, columns)
            totals[written] += (values[number, columns] * x[read].T).T


def _transposed_product(scope: Scope, matrix: Value, other: Value) -> Value:
    return _product(scope, matrix, other, is_transposed=True)


@inlined_as(_transposed_product)
def transposed_matmul(matrix: Any, other: Any) -> Any:
    """The transpose is never made, since that is an object which only SciPy can make."""
    return matrix.T @ other


@inlined_as(_transposed_product)
def transposed_dot(matrix: Any, other: Any) -> Any:
    return matrix.T.dot(other)


def _reflected_product(scope: Scope, matrix: Value, other: Value) -> Value:
    return scope.get(_transposed_product(scope, matrix, scope.get(other, "T")), "T")


def _spsolve(scope: Scope, A: Value, b: Value) -> Value:
    name, shape, parts = _parts(scope, A, b, 0)
    if name not in ("csr", "csc") or not scope.builder.unify(*map(to_index, shape)):
        raise Unsupported("spsolve compiles for a square matrix in compressed rows or columns")
    if not (scope.builder.linearise or scope.decide(A, _is_canonical)):
        raise Unsupported("spsolve sorts the matrix and sums its duplicates, in place")
    return sparse.solution(scope.builder, name, parts, b)


def _is_canonical(matrix: Any) -> bool:
    """Asked of a copy, since SciPy notes the answer in the matrix."""
    return bool(type(matrix)(matrix).has_canonical_format)


def _holds_doubles(solver: Any) -> bool:
    """Only a solution shows the type of the factors, short of copying them."""
    factors = sparse.factors_of(solver)
    if type(factors).__name__ != "SuperLU" or getattr(solver, "__name__", "solve") != "solve":
        return False
    return bool(factors.solve(np.empty((factors.shape[0], 0), np.float32)).dtype == np.float64)


def is_factorisation(value: Value) -> bool:
    return isinstance(value, Found) and value.cls.__name__ == "SuperLU"


def solve(scope: Scope, solver: Value, rhs: Value, /, trans: Value = "N") -> Value:
    is_real = isinstance(rhs, Array) and rhs.dtype.kind == "f" and rhs.ndim in (1, 2)
    if not (is_real and scope.decide(solver, _holds_doubles)):
        raise Unsupported("it has no compiled form")
    result, args = scope.builder.allocate(rhs.dims, np.dtype(float)), (solver, rhs, scope.constant(trans))
    follow(result, outermost=(1, 0))
    scope.host("library", sparse.solve, *args, result, writes=[result])
    if scope.builder.linearise:
        scope.builder.linearise(sparse.solve, args, {}, (result,))
    return result


_HANDLERS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("_spbase.__matmul__", "_spbase.dot", "_coo_base.dot", "spmatrix.__mul__"), _product),
    "_spbase.__rmatmul__": _reflected_product,
    "spsolve": _spsolve,
}


def handler_of(function: FunctionType) -> Callable[..., Any] | None:
    return (
        _HANDLERS.get(function.__qualname__) if str(function.__module__).startswith("scipy.sparse.") else None
    )
