"""Banded systems, in the storage of `scipy.linalg.solve_banded`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from isotach.derivatives.library.algebra import (
    conjugate,
    in_scipy,
)
from isotach.derivatives.library.table import Evaluated, Rules, define


def _diagonals(bands: tuple[int, int], size: int) -> list[tuple[int, slice, slice]]:
    """For each diagonal, its row in the storage, and its rows and columns in the matrix."""
    offsets = (offset for offset in range(-bands[1], bands[0] + 1) if abs(offset) < size)
    return [
        (bands[1] + n, slice(max(n, 0), size + min(n, 0)), slice(max(-n, 0), size - max(n, 0)))
        for n in offsets
    ]


def _solve_banded(bands: tuple[int, int], matrix: Any, right: Any) -> Any:
    return in_scipy("scipy.linalg.solve_banded")(bands, matrix, right, check_finite=False)


def _banded_forward(call: Evaluated, tangents: Sequence[Any]) -> Sequence[Any]:
    (bands, matrix, _), (x,) = call.args, call.results
    change = np.zeros_like(x) if tangents[2] is None else tangents[2].astype(x.dtype)
    for band, rows, columns in _diagonals(bands, len(x)) if tangents[1] is not None else ():
        change[rows] -= (tangents[1][band, columns] * x[columns].T).T
    return (_solve_banded(bands, matrix, change),)


def _banded_reverse(call: Evaluated, adjoints: Sequence[Any]) -> Sequence[Any]:
    (bands, matrix, _), (x,) = call.args, call.results
    turned, found = np.zeros((2, *matrix.shape), x.dtype)
    for band, rows, columns in _diagonals(bands, len(x)):
        turned[-1 - band, rows] = conjugate(matrix[band, columns])
    y = _solve_banded(bands[::-1], turned, adjoints[0])
    for band, rows, columns in _diagonals(bands, len(x)):
        found[band, columns] = -(y[rows] * conjugate(x[columns])).sum(tuple(range(1, x.ndim)))
    return None, found, y


def _as_banded(call: Evaluated, diagonals: Sequence[Any]) -> Any:
    matrix = np.zeros((3, len(call.args[1])), call.results[3].dtype)
    for row, diagonal in zip((matrix[2, :-1], matrix[1], matrix[0, 1:]), diagonals, strict=False):
        row[...] = 0 if diagonal is None else diagonal
    return matrix


def _tridiagonal(call: Evaluated) -> Evaluated:
    return Evaluated(((1, 1), _as_banded(call, call.args), call.args[3]), {}, call.results[3:4])


def _gtsv_forward(call: Evaluated, tangents: Sequence[Any]) -> Sequence[Any]:
    """The factors that it leaves have no derivative here, and show that by NaN."""
    (x,) = _banded_forward(_tridiagonal(call), (None, _as_banded(call, tangents), tangents[3]))
    return np.nan, np.nan, np.nan, x, None


def _gtsv_reverse(call: Evaluated, adjoints: Sequence[Any]) -> Sequence[Any]:
    _, matrix, right = _banded_reverse(_tridiagonal(call), adjoints[3:4])
    matrix = matrix * np.nan if any(adjoint.any() for adjoint in adjoints[:3]) else matrix
    return matrix[2, :-1], matrix[1], matrix[0, 1:], right


define("scipy.linalg.solve_banded", Rules(_banded_forward, _banded_reverse))
for _letter in "sdcz":
    define(f"scipy.linalg.lapack.{_letter}gtsv", Rules(_gtsv_forward, _gtsv_reverse))
