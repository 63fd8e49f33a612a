"""Dense systems, inverses and determinants."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from isotach.derivatives.library.algebra import (
    adjoint_of,
    conjugate,
    hermitian,
    hermitian_adjoint,
    in_scipy,
    of_a_matrix,
    stack_summed_to,
    total,
)
from isotach.derivatives.library.decompositions import lu_parts, triangle
from isotach.derivatives.library.table import Evaluated, Rules, define


def _columns(call: Evaluated, x: Any) -> Any:
    """A solve takes a vector for one column."""
    return x[..., None] if call.args[1].ndim == 1 else x


def _solve_forward(call: Evaluated, tangents: Sequence[Any]) -> Sequence[Any]:
    (da, db), (x,) = tangents, call.results
    change = total(
        None if db is None else _columns(call, db), None if da is None else -(da @ _columns(call, x))
    )
    found = np.linalg.solve(call.args[0], change)
    return (found[..., 0] if call.args[1].ndim == 1 else found,)


def _solve_reverse(call: Evaluated, adjoints: Sequence[Any]) -> Sequence[Any]:
    a, b = call.args
    y = np.linalg.solve(adjoint_of(a), _columns(call, adjoints[0]))
    db = stack_summed_to(y, _columns(call, b))
    return stack_summed_to(-(y @ adjoint_of(_columns(call, call.results[0]))), a), db[
        :, 0
    ] if b.ndim == 1 else db


def _whole(call: Evaluated, matrix: Any, fill: Callable[[Any, bool], Any] = hermitian) -> Any:
    """SciPy reads one triangle of a matrix that it is told is symmetric."""
    structure, is_lower = call.keywords.get("assume_a", "gen"), call.keywords.get("lower", False)
    if matrix is None or structure.startswith("gen"):
        return matrix
    if structure.startswith("sym") and matrix.dtype.kind == "c":
        return fill(matrix.real, is_lower) + 1j * fill(matrix.imag, is_lower)
    return fill(matrix, is_lower)


def _with_whole(call: Evaluated) -> Evaluated:
    return call._replace(args=(_whole(call, call.args[0]), call.args[1]))


def _structured_forward(call: Evaluated, tangents: Sequence[Any]) -> Sequence[Any]:
    return _solve_forward(_with_whole(call), (_whole(call, tangents[0]), tangents[1]))


def _structured_reverse(call: Evaluated, adjoints: Sequence[Any]) -> Sequence[Any]:
    by_matrix, by_right = _solve_reverse(_with_whole(call), adjoints)
    return _whole(call, by_matrix, hermitian_adjoint), by_right


# Systems that SciPy solves from triangles. For each kind: the change in the matrix for one in the array that
# holds them, and that array's adjoint where the matrix's is `y @ x.T`.


def _read(call: Evaluated, matrix: Any) -> Any:
    return triangle(matrix, call.keywords.get("lower", False), call.keywords.get("unit_diagonal", False))


def _cholesky_change(call: Evaluated, change: Any) -> Any:
    factor, is_lower = call.args[0]
    first, second = (triangle(matrix, is_lower) for matrix in (factor, change[0]))
    half = first @ second.T if is_lower else first.T @ second
    return half + half.T


def _cholesky_spread(call: Evaluated, y: Any, x: Any) -> Any:
    factor, is_lower = call.args[0]
    turn: Any = np.asarray if is_lower else np.transpose
    lower = np.tril(turn(factor))
    return turn(np.tril(y @ (x.T @ lower) + x @ (y.T @ lower))), None


def _lu_change(call: Evaluated, change: Any) -> Any:
    rows, lower, upper = lu_parts(*call.args[0])
    return (np.tril(change[0], -1) @ upper + lower @ np.triu(change[0]))[np.argsort(rows)]


def _lu_spread(call: Evaluated, y: Any, x: Any) -> Any:
    rows, lower, upper = lu_parts(*call.args[0])
    return np.tril(y[rows] @ (upper @ x).T, -1) + np.triu(lower.T @ y[rows] @ x.T), None


_FACTORED: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "solve_triangular": (_read, lambda call, y, x: _read(call, y @ x.T)),
    "cho_solve": (_cholesky_change, _cholesky_spread),
    "lu_solve": (_lu_change, _lu_spread),
}


def _is_transposed(call: Evaluated) -> bool:
    return call.keywords.get("trans", 0) not in (0, "N")


def _solved(name: str, call: Evaluated, right: Any, is_adjoint: bool) -> Any:
    options = call.keywords | {"check_finite": False}
    if name != "cho_solve":
        options["trans"] = int(_is_transposed(call) != is_adjoint)
    return in_scipy(f"scipy.linalg.{name}")(call.args[0], right, **options)


def _factored_forward(name: str, call: Evaluated, tangents: Sequence[Any]) -> Sequence[Any]:
    right = tangents[1]
    if call.varies[0]:
        change = _FACTORED[name][0](call, tangents[0])
        right = total(right, -((change.T if _is_transposed(call) else change) @ call.results[0]))
    return (_solved(name, call, right, is_adjoint=False),)


def _factored_reverse(name: str, call: Evaluated, adjoints: Sequence[Any]) -> Sequence[Any]:
    y = _solved(name, call, adjoints[0], is_adjoint=True)
    pair = -_columns(call, y), _columns(call, call.results[0])
    return _FACTORED[name][1](call, *pair[:: -1 if _is_transposed(call) else 1]) if call.varies[
        0
    ] else None, y


def _cofactors(call: Evaluated) -> Any:
    """The derivative of a determinant, which a singular matrix has too."""
    try:
        return call.results[0][..., None, None] * np.linalg.inv(call.args[0]).mT
    except np.linalg.LinAlgError:
        left, values, right = np.linalg.svd(call.args[0])
        others = np.where(np.eye(values.shape[-1]), 1, values[..., None, :]).prod(-1)
        return np.linalg.det(left @ right)[..., None, None] * conjugate(left * others[..., None, :] @ right)


def _slogdet_forward(call: Evaluated, tangents: Sequence[Any]) -> Sequence[Any]:
    change = np.trace(np.linalg.solve(call.args[0], tangents[0]), axis1=-2, axis2=-1)
    return call.results[0] * (change - change.real), change.real


def _slogdet_reverse(call: Evaluated, adjoints: Sequence[Any]) -> Sequence[Any]:
    turn = adjoints[0] * conjugate(call.results[0])
    return ((turn - turn.real + adjoints[1])[..., None, None] * adjoint_of(np.linalg.inv(call.args[0])),)


_INVERSE = of_a_matrix(lambda _, inverse, change: -(inverse @ change @ inverse))._replace(compiles=True)
_DETERMINANT = Rules(
    lambda call, t: ((_cofactors(call) * t[0]).sum((-2, -1)),),
    lambda call, g: (g[0][..., None, None] * conjugate(_cofactors(call)),),
)
define(np.linalg.solve, Rules(_solve_forward, _solve_reverse, compiles=True))
define("scipy.linalg.solve", Rules(_structured_forward, _structured_reverse, compiles=True))
for _name in _FACTORED:
    define(
        f"scipy.linalg.{_name}",
        Rules(partial(_factored_forward, _name), partial(_factored_reverse, _name), is_real=True),
    )
for _name, _rules in (("inv", _INVERSE), ("det", _DETERMINANT)):
    define(getattr(np.linalg, _name), _rules)
    define(f"scipy.linalg.{_name}", _rules)
define(np.linalg.slogdet, Rules(_slogdet_forward, _slogdet_reverse))
