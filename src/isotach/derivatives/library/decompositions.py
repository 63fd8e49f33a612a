"""Triangular factors, eigenvectors, singular vectors and least squares."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from isotach.derivatives.library.algebra import (
    adjoint_of,
    hermitian,
    hermitian_adjoint,
    lower_half,
    of_a_matrix,
    unless_idle,
)
from isotach.derivatives.library.table import Evaluated, Rules, define
from isotach.frontend.array.libraries.linear_algebra import cholesky_factor, lstsq


def triangle(matrix: Any, is_lower: bool, is_strict: bool = False) -> Any:
    return np.tril(matrix, -int(is_strict)) if is_lower else np.triu(matrix, int(is_strict))


def _is_lower(by_default: bool, call: Evaluated) -> bool:
    """Which triangle is read. NumPy and SciPy differ in the defaults, and in how they are told."""
    side = str((*call.args[1:], call.keywords.get("UPLO", "L"))[0])
    return bool(call.keywords.get("lower", by_default)) and not call.keywords.get("upper") and side in "Ll"


def _lower_factor(by_default: bool, call: Evaluated) -> tuple[Any, Any, Callable[[Any], Any]]:
    """That of Cholesky, its inverse, and what makes the call's own of it."""
    turn = np.asarray if _is_lower(by_default, call) else adjoint_of
    lower = np.tril(turn(call.results[0]))
    return lower, np.linalg.inv(lower), turn


def _cholesky_forward(by_default: bool, call: Evaluated, tangents: Sequence[Any]) -> Sequence[Any]:
    lower, inverse, turn = _lower_factor(by_default, call)
    return (turn(lower @ lower_half(inverse @ hermitian(turn(tangents[0]), True) @ adjoint_of(inverse))),)


def _cholesky_reverse(by_default: bool, call: Evaluated, adjoints: Sequence[Any]) -> Sequence[Any]:
    lower, inverse, turn = _lower_factor(by_default, call)
    whole = adjoint_of(inverse) @ lower_half(adjoint_of(lower) @ turn(adjoints[0])) @ inverse
    return (turn(hermitian_adjoint(whole, True)),)


def _passed_on(rule: Callable[..., Any], call: Evaluated, given: Sequence[Any]) -> Sequence[Any]:
    """`cho_factor` leaves the other triangle as it was."""
    return (rule(False, call, given)[0] + triangle(given[0], not _is_lower(False, call), is_strict=True),)


def lu_parts(packed: Any, pivots: Any) -> tuple[Any, Any, Any]:
    """The order of the matrix's rows that is the product of the two triangles, and those."""
    rows = np.arange(len(packed))
    for row, other in enumerate(pivots):
        rows[row], rows[other] = rows[other], rows[row]
    return rows, np.tril(packed, -1) + np.eye(len(packed)), np.triu(packed)


def _lu_forward(call: Evaluated, tangents: Sequence[Any]) -> Sequence[Any]:
    rows, lower, upper = lu_parts(*call.results)
    change = np.linalg.inv(lower) @ tangents[0][rows] @ np.linalg.inv(upper)
    return lower @ np.tril(change, -1) + np.triu(change) @ upper, None


def _lu_reverse(call: Evaluated, adjoints: Sequence[Any]) -> Sequence[Any]:
    (rows, lower, upper), g = lu_parts(*call.results), adjoints[0]
    change = np.tril(lower.T @ g, -1) + np.triu(g @ upper.T)
    return ((np.linalg.inv(lower).T @ change @ np.linalg.inv(upper).T)[np.argsort(rows)],)


def _over(divisors: Any, values: Any) -> Any:
    """Reciprocals, and NaN where rounding in the values would spoil them."""
    least = np.finfo(values.dtype).eps ** (2 / 3) * abs(values).max(-1, initial=0)[..., None, None]
    return 1 / np.where(abs(divisors) > least, divisors, np.nan)


def _over_gaps(values: Any) -> Any:
    """The vectors of equal values have no derivative."""
    return np.where(np.eye(values.shape[-1]), 0, _over(values[..., None, :] - values[..., None], values))


def _diagonal(x: Any) -> Any:
    return np.diagonal(x, 0, -2, -1)


def _qr_parts(call: Evaluated) -> tuple[Any, Any, Any]:
    """The reduced factors, and the inverse of the leading triangle, which is NaN for dependent columns."""
    rank = min(call.args[0].shape[-2:])
    q, r = call.results[0][..., :rank], call.results[1][..., :rank, :]
    least = np.finfo(r.dtype).eps ** (2 / 3) * abs(r[..., :rank]).max(-2, initial=0)
    is_regular = (abs(_diagonal(r)) > least).all(-1)[..., None, None]
    return q, r, np.linalg.inv(np.where(is_regular, r[..., :rank], np.nan))


def _skew(x: Any) -> Any:
    return np.tril(x, -1) - np.tril(x, -1).mT


def _qr_forward(call: Evaluated, tangents: Sequence[Any]) -> Sequence[Any]:
    """Within its span, `q` turns so that `r` stays a triangle."""
    (q, r, inverse), dq, dr = _qr_parts(call), np.full_like(call.results[0], np.nan), 0 * call.results[1]
    moved = tangents[0][..., : q.shape[-1]] @ inverse
    inner = q.mT @ moved
    dq[..., : q.shape[-1]] = moved + q @ (_skew(inner) - inner)
    dr[..., : q.shape[-1], :] = np.triu(q.mT @ tangents[0] - _skew(inner) @ r)
    return dq, dr


def _qr_reverse(call: Evaluated, adjoints: Sequence[Any]) -> Sequence[Any]:
    q, r, inverse = _qr_parts(call)
    (by_q, spare), by_r = (
        np.split(adjoints[0], [q.shape[-1]], -1),
        np.triu(adjoints[1][..., : q.shape[-1], :]),
    )
    inner, found = q.mT @ by_q, q @ by_r
    turn = inner - by_r @ r.mT
    moved = by_q + q @ (np.tril(turn - turn.mT, -1) - inner)
    is_used = by_q.any((-2, -1), keepdims=True) | by_r.any((-2, -1), keepdims=True)
    found[..., : q.shape[-1]] += moved @ unless_idle(inverse.mT, is_used)
    return (found * np.nan if spare.any() else found,)


def _eigenpairs(call: Evaluated) -> Any:
    return (
        call.results if call.results[1:] else np.linalg.eigh(hermitian(call.args[0], _is_lower(True, call)))
    )


def _eigh_forward(call: Evaluated, tangents: Sequence[Any]) -> Sequence[Any]:
    values, vectors = _eigenpairs(call)
    change = adjoint_of(vectors) @ hermitian(tangents[0], _is_lower(True, call)) @ vectors
    return _diagonal(change).real, *(vectors @ (_over_gaps(values) * change) for _ in call.results[1:])


def _eigh_reverse(call: Evaluated, adjoints: Sequence[Any]) -> Sequence[Any]:
    values, vectors = _eigenpairs(call)
    change = np.eye(values.shape[-1]) * adjoints[0][..., None]
    for g in adjoints[1:]:
        change = change + unless_idle(_over_gaps(values), g.any(-2, keepdims=True)) * (vectors.mT @ g)
    return (hermitian_adjoint(vectors @ change @ adjoint_of(vectors), _is_lower(True, call)),)


def _thin(call: Evaluated, parts: Sequence[Any]) -> tuple[Any, Any, Any]:
    """The singular vectors as columns, without those that only fill up a basis."""
    rank = min(call.args[0].shape[-2:])
    return parts[0][..., :rank], parts[1], parts[2].mT[..., :rank]


def _svd_weights(own: Any, values: Any) -> tuple[Any, Any, Any]:
    """How one side's vectors turn: with a change's symmetric part, its skew part, and out of their span."""
    row = values[..., None, :]
    sums = np.where(np.eye(row.shape[-1]), 0, _over(row + row.mT, values))
    return _over_gaps(values) / 2, sums / 2, _over(row, values) if own.shape[-2] > own.shape[-1] else 0 * row


def _svd_forward(call: Evaluated, tangents: Sequence[Any]) -> Sequence[Any]:
    if not call.results[1:]:
        u, _, v = _thin(call, np.linalg.svd(call.args[0], False))
        return (_diagonal(u.mT @ tangents[0] @ v),)
    u, values, v = _thin(call, call.results)

    def turned(own: Any, moved: Any, whole: Any) -> Any:
        (gaps, sums, outward), inner = _svd_weights(own, values), own.mT @ moved
        found = np.full(whole.shape, np.nan)
        inside = own @ (gaps * (inner + inner.mT) + sums * (inner - inner.mT))
        found[..., : own.shape[-1]] = inside + (moved - own @ inner) * outward
        return found

    left, right = tangents[0] @ v, tangents[0].mT @ u
    return turned(u, left, call.results[0]), _diagonal(u.mT @ left), turned(v, right, call.results[2].mT).mT


def _svd_reverse(call: Evaluated, adjoints: Sequence[Any]) -> Sequence[Any]:
    if not call.results[1:]:
        u, _, v = _thin(call, np.linalg.svd(call.args[0], False))
        return (u * adjoints[0][..., None, :] @ v.mT,)
    (u, values, v), (by_u, by_values, by_v) = _thin(call, call.results), _thin(call, adjoints)

    def moved(own: Any, g: Any) -> Any:
        gaps, sums, outward = (unless_idle(w, g.any(-2, keepdims=True)) for w in _svd_weights(own, values))
        inner = own.mT @ g
        even, odd = gaps * inner, sums * inner
        return own @ (even + even.mT + odd - odd.mT) + (g - own @ inner) * outward

    found = (u * by_values[..., None, :] + moved(u, by_u)) @ v.mT + u @ moved(v, by_v).mT
    is_spare_used = adjoints[0][..., u.shape[-1] :].any() or adjoints[2][..., u.shape[-1] :, :].any()
    return (found * np.nan if is_spare_used else found,)


def _pseudo_inverse(matrix: Any, inverse: Any, change: Any) -> Any:
    """It inverts as many singular values as it did, and those that it cut off need not be zero."""
    u, values, v = np.linalg.svd(matrix, False)
    rank = np.rint((inverse * matrix.mT).real.sum((-2, -1)))
    is_kept = np.arange(values.shape[-1]) < rank[..., None]
    row = np.divide(1, values, np.zeros_like(values), where=is_kept)[..., None, :]
    # Where rounding spoils the inverse, it hides the rank too.
    row[
        np.finfo(row.dtype).eps * values.max(-1, initial=0) * abs(inverse).max((-2, -1), initial=0) > 0.01
    ] = np.nan
    # The divided differences of the reciprocals, over the values and over those with one sign changed.
    is_across = is_kept[..., None] != is_kept[..., None, :]
    gaps = np.where(is_across, (row - row.mT) * _over_gaps(values), -row * row.mT)
    sums = (row + row.mT) / np.maximum(values[..., None] + values[..., None, :], np.finfo(row.dtype).tiny)
    left, right = adjoint_of(change) @ u, v @ adjoint_of(change)
    inner = v @ left
    inside = (gaps * (inner + adjoint_of(inner)) + sums * (inner - adjoint_of(inner))) / 2
    found = adjoint_of(v) @ inside @ adjoint_of(u)
    if matrix.shape[-2] > matrix.shape[-1]:
        return found + adjoint_of(v) * row**2 @ (right - inner @ adjoint_of(u))
    if matrix.shape[-2] < matrix.shape[-1]:
        return found + (left - adjoint_of(v) @ inner) * row**2 @ adjoint_of(u)
    return found


def _fitted(call: Evaluated) -> tuple[Any, ...]:
    """The pseudo-inverse of a matrix of full rank, the singular vectors, and the solution and residual."""
    (a, b, _), (u, values, v) = call.args, np.linalg.svd(call.args[0], False)
    x, b = (np.c_[part] for part in (call.results[0], b))
    return v.T / values @ u.T, u, v, x, b - a @ x if len(a) > len(x) else 0 * b


def _lstsq_forward(call: Evaluated, tangents: Sequence[Any]) -> Sequence[Any]:
    (p, u, v, x, residual), a = _fitted(call), call.args[0]
    da, db = (np.zeros(y.shape) if t is None else t for y, t in zip(call.args[:2], tangents, strict=False))
    moved, turned = np.c_[db] - da @ x, da.T @ (p.T @ x) * (len(a) < len(x))
    dx = p @ (moved + p.T @ (da.T @ residual) - a @ turned) + turned
    squares = 2 * (residual * moved).sum(0)[: len(call.results[1])]
    return dx.reshape(call.results[0].shape), squares, None, _diagonal(u.T @ da @ v.T)


def _lstsq_reverse(call: Evaluated, adjoints: Sequence[Any]) -> Sequence[Any]:
    (p, u, v, x, residual), (a, b, _), g = _fitted(call), call.args, np.c_[adjoints[0]]
    y = p.T @ g
    db, unseen = y + 2 * residual * adjoints[1] if len(a) > len(x) else y, (g - a.T @ y) * (len(a) < len(x))
    return residual @ (p @ y).T + p.T @ x @ unseen.T - db @ x.T + u * adjoints[3] @ v, db.reshape(b.shape)


for _routine in (np.linalg.cholesky, "scipy.linalg.cholesky"):
    _by_default = _routine is np.linalg.cholesky
    define(_routine, Rules(partial(_cholesky_forward, _by_default), partial(_cholesky_reverse, _by_default)))
define(cholesky_factor, Rules(partial(_passed_on, _cholesky_forward), partial(_passed_on, _cholesky_reverse)))
# The phase of a complex vector is LAPACK's own choice.
for _name, _rules in {
    "eigvalsh": Rules(_eigh_forward, _eigh_reverse),
    "eigh": Rules(_eigh_forward, _eigh_reverse, is_real=True),
    "svd": Rules(_svd_forward, _svd_reverse, is_real=True),
    "qr": Rules(_qr_forward, _qr_reverse, is_real=True),
    "pinv": of_a_matrix(_pseudo_inverse),
}.items():
    define(getattr(np.linalg, _name), _rules)
    define(f"scipy.linalg.{_name}", _rules)
define("scipy.linalg.lu_factor", Rules(_lu_forward, _lu_reverse, is_real=True))
define(lstsq, Rules(_lstsq_forward, _lstsq_reverse, is_real=True))
