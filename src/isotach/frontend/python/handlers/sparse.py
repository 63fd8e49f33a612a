"""The product of one of SciPy's matrices in compressed sparse rows with an array."""

from __future__ import annotations

from types import FunctionType

from isotach.frontend.array import Array, Unsupported, call, segments
from isotach.frontend.python.core.values import Found, Value, to_index
from isotach.frontend.python.hooks import Scope

_PRODUCTS = ("_spbase.__matmul__", "_spbase.dot", "spmatrix.__mul__")
_CLASSES = ("scipy.sparse._csr.csr_matrix", "scipy.sparse._csr.csr_array")


def is_product(function: FunctionType) -> bool:
    return function.__qualname__ in _PRODUCTS and function.__module__.startswith("scipy.sparse.")


def product(scope: Scope, matrix: Value, other: Value) -> Value:
    """Each row takes its terms in SciPy's order."""
    if isinstance(matrix, Found) and f"{matrix.cls.__module__}.{matrix.cls.__name__}" in _CLASSES:
        shape, *parts = (scope.get(matrix, name) for name in ("_shape", "data", "indices", "indptr"))
        if (
            all(isinstance(array, Array) for array in (*parts, other))
            and {parts[0].dtype.kind, other.dtype.kind} <= {"f", "c"}
            and type(shape) is tuple
            and len(shape) == 2
            and other.ndim in (1, 2)
            and scope.builder.unify(to_index(shape[1]), other.dims[0])
        ):
            return call(scope.builder, segments.csr_matmul, (*parts, other))
    raise Unsupported("a sparse product compiles for floats in compressed rows, and an array that fits them")
