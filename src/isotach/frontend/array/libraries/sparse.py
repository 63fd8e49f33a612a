"""Sparse systems, by SuperLU."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from isotach.frontend.array.builder import Builder
from isotach.frontend.array.layout import follow
from isotach.frontend.array.libraries.calls import run
from isotach.frontend.array.registry import Unsupported
from isotach.frontend.array.values import Array
from isotach.ir import build


def matrix_of(form: str, values: Any, indices: Any, starts: Any) -> Any:
    """A square matrix with arrays of its own, since SciPy sorts them in place."""
    cls = getattr(sys.modules["scipy.sparse"], f"{form}_array")
    return cls((values, indices, starts), shape=(len(starts) - 1,) * 2, copy=True)


def spsolve(form: str, values: Any, indices: Any, starts: Any, right: Any) -> Any:
    return sys.modules["scipy.sparse.linalg"].spsolve(matrix_of(form, values, indices, starts), right)


def solution(builder: Builder, form: str, parts: Sequence[Array], right: Array) -> Any:
    if not all(builder.decide(build.compare("gt", size, 1)) for size in right.dims[1:]):
        raise Unsupported("spsolve makes a vector of a single column")
    sample = np.empty((), np.result_type(parts[0].dtype, right.dtype))
    result = run(builder, spsolve, (form, *parts, right), {}, sample, right.dims)
    follow(result, outermost=(1, 0))
    return result


def factors_of(solver: Any) -> Any:
    """What `splu` gave, for that itself or for its method, which `factorized` gives."""
    return getattr(solver, "__self__", solver)


def solve(solver: Any, right: Any, trans: str, out: Any) -> None:
    out[...] = factors_of(solver).solve(right, trans)
