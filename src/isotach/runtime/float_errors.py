"""What the caller has asked NumPy and the warnings filters to do about floating-point errors."""

from __future__ import annotations

import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy._core import umath
from numpy.exceptions import ComplexWarning

# These raise, or run the caller's code. The others at most warn or print.
_ACTING = frozenset(("raise", "call", "log"))
# Under these a warning raises, or is asked for each time so that it may be counted. The others at most print.
HEEDED = ("error", "always", "all")
_WORDS = {"divide": "divide by zero", "over": "overflow", "under": "underflow", "invalid": "invalid value"}
# NumPy makes a new object for each change of its settings. Reading it is thirty times quicker than `geterr`.
_settings = getattr(getattr(umath, "_extobj_contextvar", None), "get", object)
# From Python 3.14 on, a thread or task may have filters of its own.
_own_filters = getattr(warnings, "_get_filters", None)


class Traps(NamedTuple):
    """Settings under which a floating-point error may change what the caller gets."""

    # Whether only NumPy itself can follow them.
    need_numpy: bool
    # The errors of which NumPy warns, and the filters that a RuntimeWarning meets.
    warned: frozenset[str] = frozenset()
    filters: tuple[tuple[Any, ...], ...] = ()

    def action(self, message: str, module: str, line: int) -> str:
        for action, text, _, place, number in self.filters:
            if _matches(text, message) and _matches(place, module) and number in (0, line):
                return str(action)
        return "default"


def _matches(pattern: Any, text: str) -> bool:
    return pattern is None or bool(pattern == text if isinstance(pattern, str) else pattern.match(text))


def message(kind: str, operation: str) -> str:
    return f"{_WORDS[kind]} encountered in {operation}"


# The settings and filters that were last seen, and what they amount to.
_latest: tuple[object, list[Any], Traps | None] = (None, [], None)


def traps() -> Traps | None:
    global _latest
    settings, filters, found = _latest
    present = _own_filters() if _own_filters else warnings.filters
    if settings is not _settings() or filters != present:
        _latest = _settings(), list(present), (found := _traps(list(present)))
    return found


def _traps(filters: list[Any]) -> Traps | None:
    modes = np.geterr()
    if not _ACTING.isdisjoint(modes.values()):
        return Traps(need_numpy=True)
    met = []
    for item in (item for item in filters if issubclass(RuntimeWarning, item[2])):
        met.append(item)
        if not (item[1] or item[3] or item[4]):
            break
    warned = frozenset(kind for kind, mode in modes.items() if mode == "warn")
    if all(item[0] not in HEEDED for item in (*met, *(f for f in filters if f[2] is ComplexWarning))):
        return None
    return Traps("under" in warned, warned, tuple(met))
