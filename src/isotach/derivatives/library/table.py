"""What a routine's rules are, and which routine has which."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from isotach.frontend.array.registry import Unimported


class Evaluated(NamedTuple):
    args: tuple[Any, ...]
    keywords: dict[str, Any]
    results: tuple[Any, ...]
    # For each argument, whether it has a derivative.
    varies: tuple[bool, ...] = ()


class Rules(NamedTuple):
    # From the tangent of each argument, or None, to that of each result.
    forward: Callable[[Evaluated, Sequence[Any]], Sequence[Any]]
    # From the adjoint of each result to those of the first arguments.
    reverse: Callable[[Evaluated, Sequence[Any]], Sequence[Any]]
    is_linear: bool = False
    # Whether, for matrices and vectors and without options, they can be traced like any NumPy code.
    compiles: bool = False
    # Whether all ranks must run them. The first argument is then the communicator.
    sends: bool = False
    # The positions of the arguments that may vary, unless all may.
    covered: tuple[int, ...] | None = None
    # Whether they hold only if no argument is complex.
    is_real: bool = False


_by_routine: dict[Any, Rules] = {}
_by_name = Unimported[Rules]()


def define(routine: Any, rules: Rules) -> None:
    """SciPy's routines are given by their whole names, so that it need not be imported."""
    if isinstance(routine, str):
        module, _, name = routine.rpartition(".")
        _by_name.add(module, name, rules)
    else:
        _by_routine[routine] = rules


def rules_for(routine: Any) -> Rules | None:
    return _by_routine.get(routine) or _by_name.get(routine)
