"""The derivatives of the routines that programs leave to libraries, and of those that ranks run together."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from isotach.distributed.halo import exchange
from isotach.distributed.reductions import global_extreme, global_sum


class Evaluated(NamedTuple):
    args: tuple[Any, ...]
    keywords: dict[str, Any]
    results: tuple[Any, ...]


class Rules(NamedTuple):
    # From the tangent of each argument, or None, to that of each result.
    forward: Callable[[Evaluated, Sequence[Any]], Sequence[Any]]
    # From the adjoint of each result to those of the first arguments.
    reverse: Callable[[Evaluated, Sequence[Any]], Sequence[Any]]
    is_linear: bool = False
    # Whether, for matrices and vectors, they can be traced like any NumPy code.
    compiles: bool = False
    # Whether all ranks must run them. The first argument is then the communicator.
    sends: bool = False


def _sum(*terms: Any) -> Any:
    first, *others = [term for term in terms if term is not None] or [None]
    return sum(others, first)


def _conjugate(x: Any) -> Any:
    return x.conj() if x.dtype.kind == "c" else x


def _adjoint(matrix: Any) -> Any:
    return _conjugate(matrix).mT


def _summed_to(x: Any, like: Any) -> Any:
    """The adjoint of broadcasting a stack of matrices."""
    if x.ndim == 2:
        return x
    x = x.sum(tuple(range(x.ndim - like.ndim)))
    return x.sum(tuple(axis for axis in range(x.ndim - 2) if like.shape[axis] == 1), keepdims=True)


def _unless_idle(factor: Any, adjoint: Any) -> Any:
    """A missing value counts for nothing where the adjoint is zero."""
    return np.where(np.isfinite(factor) | (adjoint != 0), factor, 0)


def _bilinear(routine: Callable[..., Any], call: Evaluated, tangents: Sequence[Any]) -> Sequence[Any]:
    (a, b, *rest), (da, db, *_) = call.args, tangents
    return (
        _sum(None if da is None else routine(da, b, *rest), None if db is None else routine(a, db, *rest)),
    )


def _matmul(call: Evaluated, adjoints: Sequence[Any]) -> Sequence[Any]:
    (a, b), (g,) = call.args, adjoints
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    g = g[..., None] if b.ndim == 1 else g
    g = g[..., None, :] if a.ndim == 1 else g
    da = _summed_to(g @ _adjoint(_unless_idle(right, g.any(-2, keepdims=True))), left)
    db = _summed_to(_adjoint(_unless_idle(left, g.any(-1, keepdims=True))) @ g, right)
    return da[0] if a.ndim == 1 else da, db[:, 0] if b.ndim == 1 else db


def _tensordot(call: Evaluated, adjoints: Sequence[Any]) -> Sequence[Any]:
    (a, b, (over_a, over_b)), (g,) = call.args, adjoints
    first = list(range(a.ndim))
    second = [over_a[over_b.index(axis)] if axis in over_b else a.ndim + axis for axis in range(b.ndim)]
    kept = [label for label in first + second if label not in over_a]
    return (
        np.einsum(g, kept, _conjugate(b), second, first, optimize=True),
        np.einsum(g, kept, _conjugate(a), first, second, optimize=True),
    )


def _columns(call: Evaluated, x: Any) -> Any:
    """A solve takes a vector for one column."""
    return x[..., None] if call.args[1].ndim == 1 else x


def _solve_forward(call: Evaluated, tangents: Sequence[Any]) -> Sequence[Any]:
    (da, db), (x,) = tangents, call.results
    change = _sum(
        None if db is None else _columns(call, db), None if da is None else -(da @ _columns(call, x))
    )
    found = np.linalg.solve(call.args[0], change)
    return (found[..., 0] if call.args[1].ndim == 1 else found,)


def _solve_reverse(call: Evaluated, adjoints: Sequence[Any]) -> Sequence[Any]:
    a, b = call.args
    y = np.linalg.solve(_adjoint(a), _columns(call, adjoints[0]))
    db = _summed_to(y, _columns(call, b))
    return _summed_to(-(y @ _adjoint(_columns(call, call.results[0]))), a), db[:, 0] if b.ndim == 1 else db


def _log_det(call: Evaluated, tangent: Any) -> Any:
    return np.trace(np.linalg.solve(call.args[0], tangent), axis1=-2, axis2=-1)


def _spread_det(call: Evaluated, adjoint: Any) -> Any:
    return adjoint[..., None, None] * _adjoint(np.linalg.inv(call.args[0]))


def _slogdet_forward(call: Evaluated, tangents: Sequence[Any]) -> Sequence[Any]:
    change = _log_det(call, tangents[0])
    return call.results[0] * (change - change.real), change.real


def _slogdet_reverse(call: Evaluated, adjoints: Sequence[Any]) -> Sequence[Any]:
    turn = adjoints[0] * _conjugate(call.results[0])
    return (_spread_det(call, turn - turn.real + adjoints[1]),)


def _lower_half(x: Any) -> Any:
    return np.tril(x, -1) + 0.5 * np.eye(x.shape[-1]) * x.real


def _cholesky_forward(call: Evaluated, tangents: Sequence[Any]) -> Sequence[Any]:
    """Only one triangle is read."""
    turn = _adjoint if call.keywords.get("upper") else np.asarray
    lower, half = turn(call.results[0]), _lower_half(turn(tangents[0]))
    inverse = np.linalg.inv(lower)
    return (turn(lower @ _lower_half(inverse @ (half + _adjoint(half)) @ _adjoint(inverse))),)


def _cholesky_reverse(call: Evaluated, adjoints: Sequence[Any]) -> Sequence[Any]:
    turn = _adjoint if call.keywords.get("upper") else np.asarray
    lower = turn(call.results[0])
    inverse = np.linalg.inv(lower)
    whole = _adjoint(inverse) @ _lower_half(_adjoint(lower) @ turn(adjoints[0])) @ inverse
    return (turn(_lower_half(whole + _adjoint(whole))),)


# Banded systems, in the storage of `scipy.linalg.solve_banded`


def _diagonals(bands: tuple[int, int], size: int) -> list[tuple[int, slice, slice]]:
    """For each diagonal, its row in the storage, and its rows and columns in the matrix."""
    offsets = (offset for offset in range(-bands[1], bands[0] + 1) if abs(offset) < size)
    return [
        (bands[1] + n, slice(max(n, 0), size + min(n, 0)), slice(max(-n, 0), size - max(n, 0)))
        for n in offsets
    ]


def _solve_banded(bands: tuple[int, int], matrix: Any, right: Any) -> Any:
    return sys.modules["scipy.linalg"].solve_banded(bands, matrix, right, check_finite=False)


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
        turned[-1 - band, rows] = _conjugate(matrix[band, columns])
    y = _solve_banded(bands[::-1], turned, adjoints[0])
    for band, rows, columns in _diagonals(bands, len(x)):
        found[band, columns] = -(y[rows] * _conjugate(x[columns])).sum(tuple(range(1, x.ndim)))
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


def _transform(name: str, call: Evaluated, adjoints: Sequence[Any]) -> Sequence[Any]:
    (a, lengths, axes, norm), (g,) = call.args, adjoints
    given = None if lengths is None else np.atleast_1d(lengths)
    axes = list(range(a.ndim) if axes is None else np.atleast_1d(axes))
    other: Any = {"backward": "forward", "forward": "backward", "ortho": "ortho"}[norm or "backward"]
    for place, axis in enumerate(axes[::-1] if "irfft" in name else axes):
        is_real = "rfft" in name and place == (0 if "irfft" in name else len(axes) - 1)
        if is_real and "irfft" in name:
            length = g.shape[axis]
            g = np.moveaxis(np.fft.rfft(g, axis=axis, norm=other), axis, 0)
            g[1 : (length + 1) // 2] *= 2
            g = np.moveaxis(g, 0, axis)
        else:
            length = (a.shape[axis] if given is None else given[-1]) if is_real else None
            g = (np.fft.fft if name[0] == "i" else np.fft.ifft)(g, length, axis, other)
        g = np.moveaxis(g, axis, 0)[: a.shape[axis]]
        g = np.moveaxis(np.pad(g, [(0, a.shape[axis] - len(g))] + [(0, 0)] * (g.ndim - 1)), 0, axis)
    return (g,)


def _again(routine: Callable[..., Any], call: Evaluated, tangents: Sequence[Any]) -> Sequence[Any]:
    return (routine(tangents[0], *call.args[1:], **call.keywords),)


def _order(call: Evaluated) -> tuple[Any, Any]:
    return np.argsort(call.args[0], call.keywords["axis"], kind="stable"), call.keywords["axis"]


def _unsorted(call: Evaluated, adjoints: Sequence[Any]) -> Sequence[Any]:
    order, axis = _order(call)
    return (np.take_along_axis(adjoints[0], np.argsort(order, axis), axis).reshape(call.args[0].shape),)


def _repeated(call: Evaluated, adjoints: Sequence[Any]) -> Sequence[Any]:
    a, counts, axis = call.args
    found = np.zeros(a.shape, a.dtype)
    np.add.at(
        np.moveaxis(found, axis, 0),
        np.repeat(np.arange(a.shape[axis]), counts),
        np.moveaxis(adjoints[0], axis, 0),
    )
    return (found,)


def _sliding(is_correlation: bool, call: Evaluated, adjoints: Sequence[Any]) -> Sequence[Any]:
    (a, v, _), (g,) = call.args, adjoints
    v = _conjugate(v)[::-1] if is_correlation else v
    spare = len(a) + len(v) - 1 - len(g)
    # NumPy centres the shorter vector, and which that is decides where an odd point goes.
    before = (spare + (is_correlation and len(a) < len(v))) // 2
    full = np.pad(g, (before, spare - before))
    dv = np.correlate(full, a, "valid")
    return np.correlate(full, v, "valid"), _conjugate(dv)[::-1] if is_correlation else dv


def _interpolation(call: Evaluated) -> tuple[Any, ...]:
    """For each point the nodes around it, the weight of the second, and the slope; then those outside."""
    x, nodes, values, left, right, period = call.args
    if period is not None or np.iscomplexobj(values):
        raise NotImplementedError("np.interp has a derivative only for real values and without a period")
    low = np.clip(np.searchsorted(nodes, x, "right") - 1, 0, len(nodes) - 1)
    high = np.minimum(low + 1, len(nodes) - 1)
    width = np.where((x >= nodes[0]) & (high > low), nodes[high] - nodes[low], np.inf)
    outside = (x < nodes[0]) & (left is not None), (x > nodes[-1]) & (right is not None)
    return low, high, (x - nodes[low]) / width, (values[high] - values[low]) / width, *outside


def _interp_forward(call: Evaluated, tangents: Sequence[Any]) -> Sequence[Any]:
    low, high, weight, slope, is_left, is_right = _interpolation(call)
    dx, nodes, values, left, right = (
        np.zeros(np.shape(a)) if t is None else t for a, t in zip(call.args, tangents[:5], strict=False)
    )
    inside = (
        slope * dx
        + (1 - weight) * (values[low] - slope * nodes[low])
        + weight * (values[high] - slope * nodes[high])
    )
    return (np.where(is_left, left, np.where(is_right, right, inside)),)


def _interp_reverse(call: Evaluated, adjoints: Sequence[Any]) -> Sequence[Any]:
    low, high, weight, slope, is_left, is_right = _interpolation(call)
    g = np.where(is_left | is_right, 0.0, adjoints[0])
    weight, slope = _unless_idle(weight, g), _unless_idle(slope, g)

    def spread(x: Any) -> Any:
        pairs = (low, x * (1 - weight)), (high, x * weight)
        return sum(np.bincount(np.ravel(at), np.ravel(part), len(call.args[1])) for at, part in pairs)

    return g * slope, spread(-g * slope), spread(g), adjoints[0][is_left].sum(), adjoints[0][is_right].sum()


def _shares(call: Evaluated) -> Any:
    """Each point's share of a global extreme."""
    is_tie = call.args[1] == call.results[0]
    return is_tie / max(global_sum(call.args[0], is_tie), 1)


def _weighted(call: Evaluated, tangents: Sequence[Any]) -> Sequence[Any]:
    shares = _shares(call)
    return (global_sum(call.args[0], np.where(shares > 0, shares * tangents[1], 0.0)),)


_RULES: dict[Any, Rules] = {
    np.matmul: Rules(partial(_bilinear, np.matmul), _matmul, compiles=True),
    np.tensordot: Rules(partial(_bilinear, np.tensordot), _tensordot),
    np.linalg.solve: Rules(_solve_forward, _solve_reverse, compiles=True),
    np.linalg.inv: Rules(
        lambda call, t: (-(call.results[0] @ t[0] @ call.results[0]),),
        lambda call, g: (-(_adjoint(call.results[0]) @ g[0] @ _adjoint(call.results[0])),),
        compiles=True,
    ),
    np.linalg.det: Rules(
        lambda call, t: (call.results[0] * _log_det(call, t[0]),),
        lambda call, g: (_spread_det(call, g[0] * _conjugate(call.results[0])),),
    ),
    np.linalg.slogdet: Rules(_slogdet_forward, _slogdet_reverse),
    np.linalg.cholesky: Rules(_cholesky_forward, _cholesky_reverse),
    np.sort: Rules(lambda call, t: (np.take_along_axis(t[0], *_order(call)),), _unsorted),
    np.repeat: Rules(partial(_again, np.repeat), _repeated, is_linear=True),
    np.interp: Rules(_interp_forward, _interp_reverse),
    np.convolve: Rules(partial(_bilinear, np.convolve), partial(_sliding, False)),
    np.correlate: Rules(partial(_bilinear, np.correlate), partial(_sliding, True)),
    exchange: Rules(
        lambda call, t: (exchange(call.args[0], call.args[1], t[2]),),
        lambda call, g: (None, None, exchange(call.args[0], call.args[1].backwards, g[0])),
        is_linear=True,
        sends=True,
    ),
    global_sum: Rules(
        lambda call, t: (global_sum(call.args[0], t[1]),),
        lambda call, g: (None, global_sum(call.args[0], g[0])),
        is_linear=True,
        sends=True,
    ),
    global_extreme: Rules(
        _weighted, lambda call, g: (None, _shares(call) * global_sum(call.args[0], g[0])), sends=True
    ),
}
_TRANSFORMS = [kind + suffix for kind in ("fft", "ifft", "rfft", "irfft") for suffix in ("", "2", "n")]
# From `scipy.special`, an argument and the function's value there.
_SLOPES: dict[str, Callable[[Any, Any, Any], Any]] = {
    "erf": lambda special, x, y: np.exp(-x * x) * (2 / np.sqrt(np.pi)),
    "erfc": lambda special, x, y: np.exp(-x * x) * (-2 / np.sqrt(np.pi)),
    "expit": lambda special, x, y: y * special.expit(-x),
    "gamma": lambda special, x, y: y * special.psi(x),
    "gammaln": lambda special, x, y: special.psi(x),
}


def _by_slope(name: str, is_adjoint: bool, call: Evaluated, given: Sequence[Any]) -> Sequence[Any]:
    with np.errstate(all="ignore"):
        slope = _SLOPES[name](sys.modules["scipy.special"], call.args[0], call.results[0])
        return (given[0] * _unless_idle(_conjugate(slope) if is_adjoint else slope, given[0]),)


def rules_for(routine: Any) -> Rules | None:
    """SciPy's routines go by their names, so that it need not be imported."""
    name = getattr(routine, "__name__", "")
    if name in _TRANSFORMS:
        return Rules(partial(_again, routine), partial(_transform, name), is_linear=True)
    if name in _SLOPES:
        return Rules(partial(_by_slope, name, False), partial(_by_slope, name, True))
    if name == "solve_banded":
        return Rules(_banded_forward, _banded_reverse)
    if name.endswith("gtsv"):
        return Rules(_gtsv_forward, _gtsv_reverse)
    return _RULES.get(np.linalg.solve if name == "solve" else routine)
