"""Hands the programs and operators that Isotach serves to its pool. All others go GT4Py's way.

`Backend.compile` alone will not do. GT4Py calls it once for each mesh and each static value, only after it
has parsed the definition, and without saying whether the call or an ahead-of-time build is waiting for it.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from gt4py.next.ffront import decorator, past_process_args
from gt4py.next.type_system.type_translation import from_value

from isotach.plugins.gt4py_next.backends import serving
from isotach.plugins.gt4py_next.pool import Pool

# Where DaCe is installed, `decorator.Program` may be a subclass of this.
PROGRAM = next(cls for cls in decorator.Program.__mro__ if "__call__" in vars(cls))
_ENTRY_POINT = decorator._CompilableGTEntryPointMixin
_make_own_pool = _ENTRY_POINT._make_compiled_programs_pool
_call_own_way = PROGRAM.__call__


def install() -> None:
    _ENTRY_POINT._make_compiled_programs_pool = _make_pool
    PROGRAM.__call__ = _call


def _make_pool(entry: Any, static_params: Sequence[str], static_domains: bool) -> Any:
    if backend := serving(entry.backend):
        return Pool(entry, backend, static_params)
    return _make_own_pool(entry, static_params, static_domains)


@functools.wraps(_call_own_way)
def _call(
    program: Any, /, *args: Any, offset_provider: Any = None, enable_jit: bool | None = None, **kwargs: Any
) -> None:
    """GT4Py's call, but for its check of the types, which takes longer than many programs do."""
    if not serving(program.backend):
        _call_own_way(program, *args, offset_provider=offset_provider, enable_jit=enable_jit, **kwargs)
        return
    provider = {} if offset_provider is None else offset_provider
    jit = program.compilation_options.enable_jit if enable_jit is None else enable_jit
    with decorator.program_call_context(
        program=program, args=args, offset_provider=provider, enable_jit=jit, kwargs=kwargs
    ):
        try:
            program._compiled_programs(*args, **kwargs, offset_provider=provider, enable_jit=jit)
        except TypeError:
            _check_types(program, args, kwargs)
            raise


def _check_types(program: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    """Raises the error that GT4Py has for wrong arguments, which its users may expect."""
    types = {name: from_value(value) for name, value in kwargs.items()}
    past_process_args._validate_args(program.past_stage.past_node, list(map(from_value, args)), types)
