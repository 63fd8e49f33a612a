"""Helper functions, written once for all types and dialects, and printed only when something uses them.

In a helper's text, `$name` is one of its constants, a maths function, another helper for the same type, or a
type: `T` itself, its unsigned twin `U`, `W` to compute without overflow, or the boolean `B`. Decimal literals
take the type `T` if that is a float. A helper that is already in use may also be called by its C name.
"""

from __future__ import annotations

import re
import textwrap
from collections.abc import Callable, Mapping
from typing import NamedTuple

from isotach.backends.c.dialect import Dialect, short_name
from isotach.ir.types import BOOL, FLOATS, ITEMSIZE, DType

_TOKEN = re.compile(r"\$(\w+)|\b(\d+\.\d+(?:e[-+]?\d+)?)")
_SYMBOL = re.compile(r"\biso_\w+")
_BUILT_IN = ("copysign", "fabs", "floor", "fma", "fmod", "rint", "sqrt", "trunc")


class Helper(NamedTuple):
    """C text in which `$inline $T $self(...)` starts the function, and its constants.

    A float is a constant of type `T`, an integer one of type `U`, and a string is more text.
    """

    text: str
    constants: Mapping[str, float | str] = {}


def unsigned(dtype: DType) -> DType:
    return f"uint{8 * ITEMSIZE[dtype]}"


def wide_unsigned(dtype: DType) -> DType:
    """The type in which integers wrap. C would compute narrower ones as `int`, which may overflow."""
    return "uint64" if ITEMSIZE[dtype] == 8 else "uint32"


class Library:
    """The helpers that one source file uses."""

    def __init__(self, dialect: Dialect, known: Mapping[str, Callable[[DType], Helper]]) -> None:
        self._dialect = dialect
        self._known = known
        # For each name, how long its chain of callees is, and its text.
        self._used: dict[str, tuple[int, str]] = {}

    def text(self) -> str:
        """Every definition, callees first, in an order that does not depend on the order of use."""
        return "".join(text for _, text in sorted(self._used.values()))

    def declare(self, name: str, text: str) -> None:
        """Add a declaration that needs nothing else, and which comes before every function."""
        self._used[name] = -1, text

    def use(self, name: str, dtype: DType, make: Callable[[DType], Helper] | None = None) -> str:
        """The C name of a helper, which is now part of the text. `make` gives one that is not known."""
        symbol = f"iso_{name}_{short_name(dtype)}"
        if symbol not in self._used:
            helper = (make or self._known[name])(dtype)
            callees = _SYMBOL.findall(helper.text)
            text = textwrap.dedent(helper.text).strip().replace("$self", symbol)
            text = self._expand(text, helper, dtype, callees)
            self._used[symbol] = (
                max((self._used[callee][0] + 1 for callee in callees), default=0),
                text + "\n",
            )
        return symbol

    def _expand(self, text: str, helper: Helper, dtype: DType, callees: list[str]) -> str:
        dialect = self._dialect
        types = {"T": dtype, "U": unsigned(dtype), "W": wide_unsigned(dtype), "B": BOOL}

        def meaning(match: re.Match[str]) -> str:
            name, number = match.groups()
            if number:
                return f"{number}f" if dtype == "float32" else number
            if name in helper.constants:
                value = helper.constants[name]
                if isinstance(value, str):
                    return self._expand(value, helper, dtype, callees)
                return dialect.literal(value, dtype if isinstance(value, float) else unsigned(dtype))
            if name in types:
                return dialect.type(types[name])
            if name == "inline":
                return dialect.inline
            if name in ("inf", "nan"):
                return dialect.literal(float(name), dtype)
            if name in _BUILT_IN:
                return dialect.function(name, dtype if dtype in FLOATS else "float64")
            callees.append(self.use(name, dtype))
            return callees[-1]

        return _TOKEN.sub(meaning, text)
