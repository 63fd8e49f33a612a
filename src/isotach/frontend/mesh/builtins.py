"""The language's built-in functions, by name."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

# Each element-wise function, and its operation in the IR.
FLOAT_FUNCTIONS = {
    **{name: name for name in ("sqrt", "cbrt", "exp", "log", "gamma", "floor", "ceil", "trunc")},
    **{name: name for name in ("isnan", "isinf", "isfinite")},
    **{name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
}
ELEMENTWISE_FUNCTIONS = {
    **FLOAT_FUNCTIONS,
    "abs": "abs",
    "neg": "neg",
    "minimum": "min",
    "maximum": "max",
    "fmod": "fmod",
    "power": "pow",
}
REDUCTIONS = {"neighbor_sum": "add", "max_over": "max", "min_over": "min"}
NAMES = (*ELEMENTWISE_FUNCTIONS, *REDUCTIONS, "where", "concat_where", "broadcast", "astype", "as_offset")


@dataclass(frozen=True)
class Builtin:
    """A function that the compiler knows."""

    name: str

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError(
            f"'{self.name}' works only inside a field operator; outside, use NumPy on `field.ndarray`"
        )


def as_builtin(value: Any) -> Builtin | None:
    """Our built-in for one of ours, of GT4Py's or of Python's."""
    if isinstance(value, Builtin):
        return value
    if type(value).__name__.lower().endswith("builtinfunction") and hasattr(value, "function"):
        name = value.function.__name__
        return Builtin(name) if name in NAMES else None
    for function, name in ((abs, "abs"), (min, "minimum"), (max, "maximum")):
        if value is function:
            return Builtin(name)
    return None
