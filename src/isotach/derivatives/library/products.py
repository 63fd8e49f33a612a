"""Products, powers and roots of matrices."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from isotach.derivatives.library.algebra import (
    adjoint_of,
    bilinear,
    conjugate,
    in_scipy,
    of_a_matrix,
    stack_summed_to,
    unless_idle,
)
from isotach.derivatives.library.table import Evaluated, Rules, define
from isotach.frontend.array.libraries.linear_algebra import sqrtm


def _matmul(call: Evaluated, adjoints: Sequence[Any]) -> Sequence[Any]:
    (a, b), (g,) = call.args, adjoints
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    g = g[..., None] if b.ndim == 1 else g
    g = g[..., None, :] if a.ndim == 1 else g
    da = stack_summed_to(g @ adjoint_of(unless_idle(right, g.any(-2, keepdims=True))), left)
    db = stack_summed_to(adjoint_of(unless_idle(left, g.any(-1, keepdims=True))) @ g, right)
    return da[0] if a.ndim == 1 else da, db[:, 0] if b.ndim == 1 else db


def _tensordot(call: Evaluated, adjoints: Sequence[Any]) -> Sequence[Any]:
    (a, b, (over_a, over_b)), (g,) = call.args, adjoints
    first = list(range(a.ndim))
    second = [over_a[over_b.index(axis)] if axis in over_b else a.ndim + axis for axis in range(b.ndim)]
    kept = [label for label in first + second if label not in over_a]
    return (
        np.einsum(g, kept, conjugate(b), second, first, optimize=True),
        np.einsum(g, kept, conjugate(a), first, second, optimize=True),
    )


def _power(matrix: Any, _: Any, change: Any, exponent: int) -> Any:
    """The power of a block triangular matrix has the derivative in its corner."""
    blocks, size = np.block([[matrix, change], [np.zeros_like(matrix), matrix]]), matrix.shape[-1]
    return np.linalg.matrix_power(blocks, exponent)[..., :size, size:]


def _exponential(matrix: Any, _: Any, change: Any) -> Any:
    return in_scipy("scipy.linalg.expm_frechet")(matrix, change, compute_expm=False, check_finite=False)


def _root(_: Any, root: Any, change: Any) -> Any:
    """It solves `root @ x + x @ root = change`, unless rounding hides whether the matrix is singular."""
    if np.isfinite(root).all():
        upper, basis = in_scipy("scipy.linalg.schur")(root.astype(complex))
        values, least = np.diag(upper), np.sqrt(len(root) * np.finfo(root.dtype).eps) * abs(upper).max()
        if abs(values + values[:, None]).min() > 2 * least:
            solve = in_scipy("scipy.linalg.lapack.ztrsyl")
            x, scale, _ = solve(upper, upper, adjoint_of(basis) @ change @ basis)
            return basis @ (x / scale) @ adjoint_of(basis)
    return np.nan if change.any() else 0


define(np.matmul, Rules(partial(bilinear, np.matmul), _matmul, compiles=True))
define(np.tensordot, Rules(partial(bilinear, np.tensordot), _tensordot))
define(np.linalg.matrix_power, of_a_matrix(_power))
define("scipy.linalg.expm", of_a_matrix(_exponential))
define(sqrtm, of_a_matrix(_root))
