"""Sparse products and systems."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from isotach.derivatives.library.algebra import conjugate, total, unless_idle
from isotach.derivatives.library.table import Evaluated, Rules, define
from isotach.frontend.array import Array, compressed
from isotach.frontend.array import call as emit
from isotach.frontend.array.libraries import sparse


def _product(form: str, height: Any, *arrays: Any) -> Any:
    """Of real arrays, or of symbolic ones."""
    routine, args = (
        (compressed.csr_matmul, arrays) if form == "csr" else (compressed.csc_matmul, (*arrays, height))
    )
    return emit(arrays[0].builder, routine, args) if isinstance(arrays[0], Array) else routine(*args)


def _transposed(form: str) -> str:
    return "csc" if form == "csr" else "csr"


def _by_values(form: str, indices: Any, starts: Any, g: Any, x: Any) -> Any:
    """The adjoint of the matrix's values, from that of its product with `x`."""
    rows, columns = (compressed.owners(starts), indices)[:: 1 if form == "csr" else -1]
    return (g[rows] * unless_idle(conjugate(x[columns]), g[rows])).sum(tuple(range(1, x.ndim)))


def _product_forward(form: str, call: Evaluated, tangents: Sequence[Any]) -> Sequence[Any]:
    (values, *indices, x), product = call.args, partial(_product, form, call.results[0].shape[0])
    by_values = product(tangents[0], *indices, x) if call.varies[0] else None
    return (total(by_values, product(values, *indices, tangents[3]) if call.varies[3] else None),)


def _product_reverse(form: str, call: Evaluated, adjoints: Sequence[Any]) -> Sequence[Any]:
    (values, indices, starts, x), (g,) = call.args, adjoints
    by_x = (
        _product(_transposed(form), x.shape[0], conjugate(values), indices, starts, g)
        if call.varies[3]
        else None
    )
    return _by_values(form, indices, starts, g, x) if call.varies[0] else None, None, None, by_x


def _spsolve_forward(call: Evaluated, tangents: Sequence[Any]) -> Sequence[Any]:
    (form, values, indices, starts, _), (x,) = call.args, call.results
    by_matrix = -(sparse.matrix_of(form, tangents[1], indices, starts) @ x) if call.varies[1] else None
    return (sparse.spsolve(form, values, indices, starts, total(tangents[4], by_matrix)),)


def _spsolve_reverse(call: Evaluated, adjoints: Sequence[Any]) -> Sequence[Any]:
    (form, values, indices, starts, _), (x,) = call.args, call.results
    y = sparse.spsolve(_transposed(form), conjugate(values), indices, starts, adjoints[0])
    return None, _by_values(form, indices, starts, -y, x) if call.varies[1] else None, None, None, y


def _solved(call: Evaluated, right: Any, is_adjoint: bool) -> Any:
    solver, _, trans = call.args
    return sparse.factors_of(solver).solve(right, "NT"[(trans.upper() != "N") != is_adjoint])


for _form, _routine in (("csr", compressed.csr_matmul), ("csc", compressed.csc_matmul)):
    define(_routine, Rules(partial(_product_forward, _form), partial(_product_reverse, _form), compiles=True))
define(sparse.spsolve, Rules(_spsolve_forward, _spsolve_reverse))
define(
    sparse.solve,
    Rules(
        lambda call, t: (_solved(call, t[1], is_adjoint=False),),
        lambda call, g: (None, _solved(call, g[0], is_adjoint=True)),
        is_linear=True,
    ),
)
