"""What the rules have in common."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from isotach.derivatives.library.table import Evaluated, Rules


def in_scipy(name: str) -> Any:
    """A routine or a module by its whole name. The model has imported it, if a rule for it runs."""
    module, _, own = name.rpartition(".")
    return getattr(sys.modules[module], own)


def total(*terms: Any) -> Any:
    first, *others = [term for term in terms if term is not None] or [None]
    return sum(others, first)


def conjugate(x: Any) -> Any:
    return x.conj() if x.dtype.kind == "c" else x


def adjoint_of(matrix: Any) -> Any:
    return conjugate(matrix).mT


def summed_to(x: Any, like: Any) -> Any:
    """The adjoint of broadcasting."""
    x = x.sum(tuple(range(x.ndim - np.ndim(like))))
    return x.sum(tuple(axis for axis in range(x.ndim) if np.shape(like)[axis] == 1), keepdims=True)


def stack_summed_to(x: Any, like: Any) -> Any:
    """The same for a stack of matrices. For single ones it looks at no size, so that it can be traced."""
    return x if x.ndim == 2 else summed_to(x, like)


def unless_idle(factor: Any, adjoint: Any) -> Any:
    """A missing value counts for nothing where the adjoint is zero."""
    return np.where(np.isfinite(factor) | (adjoint != 0), factor, 0)


def bilinear(routine: Callable[..., Any], call: Evaluated, tangents: Sequence[Any]) -> Sequence[Any]:
    (a, b, *rest), (da, db, *_) = call.args, tangents
    return (
        total(None if da is None else routine(da, b, *rest), None if db is None else routine(a, db, *rest)),
    )


def again(routine: Callable[..., Any], call: Evaluated, tangents: Sequence[Any]) -> Sequence[Any]:
    return (routine(tangents[0], *call.args[1:], **call.keywords),)


def of_a_matrix(change: Callable[..., Any]) -> Rules:
    """For a function that commutes with taking adjoints, from `change(matrix, result, tangent, *others)`.

    Its derivative's adjoint is its derivative at the matrix's adjoint.
    """

    def rule(turn: Callable[[Any], Any], call: Evaluated, given: Sequence[Any]) -> Sequence[Any]:
        return (change(turn(call.args[0]), turn(call.results[0]), given[0], *call.args[1:]),)

    return Rules(partial(rule, lambda x: x), partial(rule, adjoint_of))


def lower_half(x: Any) -> Any:
    return np.tril(x, -1) + 0.5 * np.eye(x.shape[-1]) * x.real


def hermitian(x: Any, is_lower: bool) -> Any:
    """The matrix that one triangle stands for."""
    half = lower_half(x if is_lower else adjoint_of(x))
    return half + adjoint_of(half)


def hermitian_adjoint(g: Any, is_lower: bool) -> Any:
    half = lower_half(g + adjoint_of(g))
    return half if is_lower else adjoint_of(half)
