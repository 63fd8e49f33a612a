"""What a plan's team of threads (team.c) does while a host call runs."""

from __future__ import annotations

import ctypes
import functools
import sys

from isotach.ir import BufferRef, Expr, HostCall, Stmt

# The library calls that reach BLAS or LAPACK.
_THREADED = frozenset(
    (
        "matmul",
        "tensordot",
        "solve",
        "inv",
        "pinv",
        "cholesky",
        "det",
        "slogdet",
        "eigh",
        "eigvalsh",
        "qr",
        "svd",
        "lstsq",
        "sqrtm",
    )
)
# OpenBLAS answers this with 1 if it has threads of its own, and with 2 if it uses OpenMP's.
_QUESTIONS = [f"{prefix}openblas_get_parallel{suffix}" for prefix in ("scipy_", "") for suffix in ("64_", "")]


def is_numpy(call: HostCall) -> bool:
    """Whether it only has NumPy fill arrays. Any other call might fork, and so finds no team standing."""
    return (
        call.kind == "library"
        and bool(call.writes)
        and all(isinstance(a, Expr | BufferRef) for a in call.args)
    )


def oversubscribes(stmt: Stmt) -> bool:
    """Whether it calls a BLAS that has threads of its own."""
    return (
        isinstance(stmt, HostCall) and is_numpy(stmt) and stmt.name in _THREADED and _blas_has_own_threads()
    )


@functools.cache
def _blas_has_own_threads() -> bool:
    path = getattr(sys.modules.get("numpy._core._multiarray_umath"), "__file__", None)
    library = ctypes.CDLL(path)
    return any(hasattr(library, name) and getattr(library, name)() == 1 for name in _QUESTIONS)
