"""NDSL's orchestration, with `isotach.program` where it has DaCe."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import ndsl
from ndsl.comm.mpi import MPI
from ndsl.dsl import stencil
from ndsl.dsl.dace import orchestration

from isotach.frontend.array import Unsupported
from isotach.frontend.gtscript import LazyStencil, Stencil
from isotach.frontend.python import Program
from isotach.frontend.python.hooks import Scope, inlined_as
from isotach.plugins.ndsl.naming import target_of


class _BuildOnly(Program):
    """In NDSL's mode "Build", the first call fills the cache and ends the job."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        self.lower(*args, **kwargs).compile()
        MPI.COMM_WORLD.Barrier()
        sys.exit(0)


def _orchestrated(theirs: Callable[[Any, Any], Any], function: Callable[..., Any], config: Any) -> Any:
    target = target_of(config.get_backend())
    if target is None:
        return theirs(function, config)
    kind = _BuildOnly if config.get_orchestrate() is ndsl.DaCeOrchestration.Build else Program
    return kind(function, target, strict=False, fma=False)


def _frozen_call(scope: Scope, handle: Any, /, *args: Any, **kwargs: Any) -> None:
    """What `__sdfg__` is to DaCe. The wrapper's own code traces too, but thrice as slowly."""
    frozen = scope.constant(handle)
    inner = frozen.stencil_object
    inner = inner.implementation if isinstance(inner, LazyStencil) else inner
    if not isinstance(inner, Stencil):
        raise Unsupported("the stencil was not built for a backend of Isotach's")
    is_verbose = scope.constant(scope.get(scope.get(handle, "stencil_config"), "verbose"))
    if is_verbose or frozen.comm is not None or getattr(stencil, "ndsl_debugger", None):
        raise Unsupported("NDSL is set to log, save or compare each call of a stencil")

    def unwrapped(value: Any) -> Any:
        return scope.get(value, "_data") if issubclass(scope.type_of(value), ndsl.Quantity) else value

    placed = inner.freeze(origin=frozen._field_origins, domain=frozen.domain)
    scope.call(placed, *map(unwrapped, args), **{name: unwrapped(value) for name, value in kwargs.items()})


def _member_of_local_state(scope: Scope, state: Any, name: Any, /) -> Any:
    """NDSL's check walks the whole stack, of which a program sees only its own part."""
    member = scope.call(object.__getattribute__, state, name)
    if not issubclass(scope.type_of(member), ndsl.Local):
        return member
    owner = scope.call(object.__getattribute__, state, "_parent_runtime")
    callers = [each for each in scope.selves() if scope.type_of(each) is scope.type_of(owner)]
    is_inside = any(scope.constant(caller) is scope.constant(owner) for caller in callers)
    if not is_inside and not scope.decide(owner, _is_on_the_stack):
        raise Unsupported("a Local is used outside the component that owns it")
    return member


def _is_on_the_stack(runtime: Any) -> bool:
    from ndsl.internal.python_extensions import find_all_NDSLRuntime_callers

    return runtime in find_all_NDSLRuntime_callers(inspect.currentframe())


def install() -> None:
    for name in ("_LazyComputepathMethod", "_LazyComputepathFunction"):
        setattr(orchestration, name, functools.partial(_orchestrated, getattr(orchestration, name)))
    inlined_as(_frozen_call)(ndsl.FrozenStencil.__call__)
    if hasattr(ndsl, "LocalState"):
        inlined_as(_member_of_local_state)(ndsl.LocalState.__getattribute__)
