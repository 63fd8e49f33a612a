"""Dense solvers and decompositions, by LAPACK."""

from __future__ import annotations

import inspect
import sys
from functools import partial
from typing import Any

import numpy as np

from isotach.frontend.array.builder import Builder
from isotach.frontend.array.libraries.calls import by_name, refuse_overwriting, run, small
from isotach.frontend.array.operands import (
    as_array,
    as_index,
    as_items,
    broadcast,
    fixed,
)
from isotach.frontend.array.registry import Unsupported, handles, handles_optional
from isotach.frontend.array.values import Array
from isotach.ir import build


def _matrices(builder: Builder, a: Any) -> Array:
    array = as_array(builder, a)
    if array.ndim < 2:
        raise np.linalg.LinAlgError("Array must be at least two-dimensional")
    return array


def _on_square(
    function: Any, dropped: tuple[int, ...], builder: Builder, a: Any, /, *args: Any, **options: Any
) -> Any:
    """A function of square matrices. Each of its results lacks `dropped` of their two axes."""
    array = _matrices(builder, a)
    if builder.unify(*array.dims[-2:]) is False:
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square")
    args, options = fixed(builder, args), {name: fixed(builder, value) for name, value in options.items()}
    shapes = [array.dims[: array.ndim - count] for count in dropped]
    return run(builder, function, (array, *args), options, function(small(array), *args, **options), *shapes)


_SQUARE = {"inv": (0,), "cholesky": (0,), "det": (2,), "slogdet": (2, 2), "eigvalsh": (1,), "eigh": (1, 0)}
for _name, _dropped in _SQUARE.items():
    handles(getattr(np.linalg, _name))(partial(_on_square, getattr(np.linalg, _name), _dropped))


@handles(np.linalg.solve)
def _solve(builder: Builder, a: Any, b: Any) -> Any:
    matrix, right = _matrices(builder, a), as_array(builder, b)
    sample = np.linalg.solve(small(matrix), small(right))
    dims = (*broadcast(builder, matrix.dims[:-2], right.dims[:-2]), *right.dims[-2:])
    return run(builder, np.linalg.solve, (matrix, right), {}, sample, dims)


def _options(function: Any, builder: Builder, given: dict[str, Any], allowed: set[str]) -> dict[str, Any]:
    """Those that differ from their defaults."""
    parameters = inspect.signature(function).parameters
    refuse_overwriting(builder, *(value for name, value in given.items() if name.startswith("overwrite")))
    options = {name: fixed(builder, value) for name, value in given.items()}
    options = {name: value for name, value in options.items() if np.any(value != parameters[name].default)}
    if not options.keys() <= allowed or options.get("assume_a") not in _STRUCTURES:
        raise Unsupported(f"{function.__name__} has no compiled form with these arguments")
    return options


def _of_any_shape(function: Any, builder: Builder, /, *args: Any, **named: Any) -> Any:
    """NumPy's and SciPy's `pinv`, `qr` and `svd`."""
    given, name = by_name(function, args, named), function.__name__
    matrix = _matrices(builder, given.pop("a"))
    allowed = {
        "rcond",
        "rtol",
        "atol",
        "mode",
        "full_matrices",
        "compute_uv",
        "check_finite",
        "lapack_driver",
    }
    options = _options(function, builder, given, allowed)
    given |= options
    *batch, rows, columns = matrix.dims
    is_numpys = function is getattr(np.linalg, name)
    if (batch and not is_numpys) or options.get("mode") not in (
        None,
        "complete" if is_numpys else "economic",
    ):
        raise Unsupported(f"{name} has no compiled form with these arguments")
    rank, sample = build.minimum(rows, columns), function(small(matrix, 2), **options)
    is_full = given.get("mode") in ("full", "complete") or options.get("full_matrices", name == "svd")
    left, right = (rows, columns) if is_full else (rank, rank)
    shapes = {
        "pinv": [(columns, rows)],
        "qr": [(rows, left), (left, columns)],
        "svd": [(rows, left), (rank,), (right, columns)] if options.get("compute_uv", True) else [(rank,)],
    }[name]
    flags = [options.pop(flag, True) for flag in ("full_matrices", "compute_uv") if flag in given]
    return run(builder, function, (matrix, *flags), options, sample, *((*batch, *dims) for dims in shapes))


for _name in ("pinv", "qr", "svd"):
    handles(getattr(np.linalg, _name))(partial(_of_any_shape, getattr(np.linalg, _name)))
    handles_optional("scipy.linalg", _name, _of_any_shape)


def _only_in_derivatives(builder: Builder, name: str) -> None:
    """Elsewhere a callback serves all values."""
    if not builder.linearise:
        raise Unsupported(f"the form of {name}'s result depends on the values in its matrix")


@handles(np.linalg.lstsq)
def _lstsq(builder: Builder, a: Any, b: Any, rcond: Any = None) -> Any:
    _only_in_derivatives(builder, "lstsq")
    matrix, right = as_array(builder, a), as_array(builder, b)
    sample, (rows, columns) = np.linalg.lstsq(small(matrix), small(right)), matrix.dims
    count = build.blend(build.compare("gt", rows, columns), (*right.dims, build.ONE)[1], build.ZERO)
    shapes = (columns, *right.dims[1:]), (count,), (), (build.minimum(rows, columns),)
    return run(builder, lstsq, (matrix, right, fixed(builder, rcond)), {}, sample, *shapes)


def lstsq(a: Any, b: Any, rcond: Any) -> Any:
    found = np.linalg.lstsq(a, b, rcond)
    if found[2] < min(a.shape):
        raise np.linalg.LinAlgError("In a derivative, lstsq needs a matrix of full rank. Hint: use pinv.")
    return found


def _sqrtm(function: Any, builder: Builder, A: Any) -> Any:
    _only_in_derivatives(builder, "sqrtm")
    matrix, _ = _one_system(function, builder, A, {})
    return run(builder, sqrtm, (matrix,), {}, function(np.eye(2, dtype=matrix.dtype)), matrix.dims)


def sqrtm(a: Any) -> Any:
    root = sys.modules["scipy.linalg"].sqrtm(a)
    if np.iscomplexobj(root) and not np.iscomplexobj(a):
        raise np.linalg.LinAlgError(
            "In a derivative, sqrtm needs a real matrix to have a real root, but this one has a negative "
            "eigenvalue. Hint: add to its diagonal, or make it complex."
        )
    return root


@handles(np.linalg.matrix_power)
def _matrix_power(builder: Builder, a: Any, n: Any) -> Any:
    matrix = _matrices(builder, a)
    if matrix.dtype.kind not in "fc" or not builder.decide(build.compare("ne", as_index(builder, n), 1)):
        raise Unsupported("matrix_power compiles for floats, and a power that is known not to be one")
    return run(builder, np.linalg.matrix_power, (matrix, n), {}, small(matrix), matrix.dims)


# For SciPy's functions of one matrix: how many of its axes each result lacks.
_IN_SCIPY = {"inv": (0,), "cholesky": (0,), "expm": (0,), "det": (2,), "eigvalsh": (1,), "eigh": (1, 0)}
_IN_SCIPY |= {"cho_factor": (0,), "lu_factor": (0, 1)}
# The others change the shapes of results, or which of the matrix's elements count.
_OPTIONS = {"lower", "check_finite", "trans", "unit_diagonal", "driver"}
_STRUCTURES = (None, "gen", "general", "pos", "positive definite", "sym", "symmetric")


def _one_system(function: Any, builder: Builder, a: Any, given: dict[str, Any]) -> tuple[Array, Any]:
    """A square matrix of several rows, and those of the options that matter."""
    allowed = _OPTIONS | ({"assume_a"} if function.__name__ == "solve" else set())
    matrix, options = as_array(builder, a), _options(function, builder, given, allowed)
    is_square = matrix.ndim == 2 and builder.unify(*matrix.dims)
    if not (is_square and builder.decide(build.compare("gt", matrix.dims[0], 1))):
        raise Unsupported(f"SciPy's {function.__name__} compiles for one square matrix of several rows")
    return matrix, options


def _of_one_matrix(function: Any, builder: Builder, /, *args: Any, **named: Any) -> Any:
    given = by_name(function, args, named)
    matrix, options = _one_system(function, builder, given.pop(next(iter(given))), given)
    sample = function(np.eye(2, dtype=matrix.dtype), **options)
    shapes = [matrix.dims[count:] for count in _IN_SCIPY[function.__name__]]
    if function.__name__ == "cho_factor":
        factor = run(builder, cholesky_factor, (matrix,), options, sample[0], *shapes)
        return factor, given["lower"]
    return run(builder, function, (matrix,), options, sample, *shapes)


def cholesky_factor(a: Any, **options: Any) -> Any:
    return sys.modules["scipy.linalg"].cho_factor(a, **options)[0]


def _of_a_system(function: Any, builder: Builder, /, *args: Any, **named: Any) -> Any:
    given = by_name(function, args, named)
    a, right = given.pop(next(iter(given))), as_array(builder, given.pop("b"))
    is_factored = function.__name__ in ("cho_solve", "lu_solve")
    matrix, options = _one_system(function, builder, as_items(a)[0] if is_factored else a, given)
    if right.ndim not in (1, 2) or not builder.unify(matrix.dims[0], right.dims[0]):
        raise Unsupported(f"{function.__name__} compiles for a vector or a matrix that fits the system")
    system: Any = matrix
    example: Any = np.eye(2, dtype=matrix.dtype)
    if is_factored:
        _, more = as_items(a)
        is_pivoted = function.__name__ == "lu_solve"
        system = matrix, as_array(builder, more) if is_pivoted else fixed(builder, more)
        example = example, np.arange(2) if is_pivoted else True
    sample = function(example, small(right, 2), **options)
    return run(builder, function, (system, right), options, sample, right.dims)


handles_optional("scipy.linalg", "sqrtm", _sqrtm)
for _name in _IN_SCIPY:
    handles_optional("scipy.linalg", _name, _of_one_matrix)
for _name in ("solve", "solve_triangular", "cho_solve", "lu_solve"):
    handles_optional("scipy.linalg", _name, _of_a_system)
