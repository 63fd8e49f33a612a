"""The ufuncs of `scipy.special`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from isotach.derivatives.library.algebra import (
    conjugate,
    in_scipy,
    summed_to,
    unless_idle,
)
from isotach.derivatives.library.table import Evaluated, Rules, define

_ROOT_PI = np.sqrt(np.pi)


def _density(s: Any, a: Any, x: Any) -> Any:
    return np.exp(s.xlogy(a - 1, x) - x - s.gammaln(a))


def _bell(x: Any) -> Any:
    return np.exp(-x * x / 2) / np.sqrt(2 * np.pi)


# The slope by the last argument, from the module, the function's value and its arguments.
_BY_LAST: dict[str, Callable[..., Any]] = {
    "erf": lambda s, y, x: np.exp(-x * x) * (2 / _ROOT_PI),
    "erfc": lambda s, y, x: np.exp(-x * x) * (-2 / _ROOT_PI),
    "erfinv": lambda s, y, x: np.exp(y * y) * (_ROOT_PI / 2),
    "erfcinv": lambda s, y, x: np.exp(y * y) * (-_ROOT_PI / 2),
    "ndtr": lambda s, y, x: _bell(x),
    "log_ndtr": lambda s, y, x: 2 * _bell(0) / s.erfcx(-x / np.sqrt(2)),
    "ndtri": lambda s, y, x: 1 / _bell(y),
    "expit": lambda s, y, x: y * s.expit(-x),
    "logit": lambda s, y, x: 1 / (x * (1 - x)),
    "xlogy": lambda s, y, a, x: np.where(a == 0, 0, a / x),
    "gamma": lambda s, y, x: y * s.psi(x),
    "gammaln": lambda s, y, x: s.psi(x),
    "psi": lambda s, y, x: s.polygamma(1, x),
    "gammainc": lambda s, y, a, x: _density(s, a, x),
    "gammaincc": lambda s, y, a, x: -_density(s, a, x),
    "expi": lambda s, y, x: np.exp(x) / x,
    "exp1": lambda s, y, x: -np.exp(-x) / x,
    "expn": lambda s, y, n, x: -np.where(n > 0, s.expn(np.maximum(n, 1) - 1, x), y * (1 + 1 / x)),
    "j0": lambda s, y, x: -s.j1(x),
    "j1": lambda s, y, x: s.jvp(1, x),
    "jv": lambda s, y, v, x: s.jvp(v, x),
    "i0": lambda s, y, x: s.i1(x),
    "i1": lambda s, y, x: s.ivp(1, x),
    "iv": lambda s, y, v, x: s.ivp(v, x),
    "k0": lambda s, y, x: -s.k1(x),
    "k1": lambda s, y, x: s.kvp(1, x),
    "kv": lambda s, y, v, x: s.kvp(v, x),
}


def _scaled(name: str, call: Evaluated, given: Any, turn: Callable[[Any], Any] = np.asarray) -> Any:
    with np.errstate(all="ignore"):
        slope = _BY_LAST[name](in_scipy("scipy.special"), call.results[0], *map(np.asarray, call.args))
        return given * unless_idle(turn(slope), given)


def _forward(name: str, call: Evaluated, tangents: Sequence[Any]) -> Sequence[Any]:
    return (_scaled(name, call, tangents[-1]),)


def _reverse(name: str, call: Evaluated, adjoints: Sequence[Any]) -> Sequence[Any]:
    return *(None for _ in call.args[1:]), summed_to(
        _scaled(name, call, adjoints[0], conjugate), call.args[-1]
    )


for _name, _slope in _BY_LAST.items():
    _last = _slope.__code__.co_argcount - 3
    _rules = Rules(
        partial(_forward, _name), partial(_reverse, _name), covered=(_last,), is_real=_name == "psi"
    )
    define(f"scipy.special.{_name}", _rules)
