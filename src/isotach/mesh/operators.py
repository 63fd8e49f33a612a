"""Field operators, scans and programs as callable objects."""

from __future__ import annotations

import enum
import functools
import itertools
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

from isotach.frontend.mesh.definition import Definition, Kind, Sweep, as_definition, define, static_names
from isotach.frontend.mesh.dimensions import Dimension, as_dimension
from isotach.frontend.mesh.tracer import trace
from isotach.mesh.devices import backend_name
from isotach.mesh.samples import sample_call
from isotach.runtime.compiled import Compiled
from isotach.runtime.dispatch import Dispatcher


class GridType(enum.StrEnum):
    """Accepted for GT4Py's sake; one compiler serves both kinds."""

    CARTESIAN = "cartesian"
    UNSTRUCTURED = "unstructured"


class Operator(Compiled):
    """A field operator, a scan or a program."""

    def __init__(
        self,
        definition: Definition,
        backend: Any = None,
        static: Iterable[str] = (),
        bound: Mapping[str, Any] | None = None,
        fma: bool = False,
    ) -> None:
        functools.update_wrapper(self, definition.function, updated=())
        self.__isotach_definition__ = definition
        self.backend = backend_name(backend)
        self.fma = fma
        self.bound_args = dict(bound or {})
        self._specialise(static)

    def _specialise(self, static: Iterable[str]) -> None:
        definition = self.__isotach_definition__
        self.static = (static,) if isinstance(static, str) else tuple(dict.fromkeys(static))
        for name in (*self.static, *self.bound_args):
            if name not in definition.signature.parameters:
                raise ValueError(f"'{definition.name}' has no parameter '{name}'")
        tracer = functools.partial(trace, definition, self.static, self.bound_args)
        self.dispatcher = Dispatcher(tracer, name=definition.name, backend=self.backend, fma=self.fma)

    @property
    def definition(self) -> Callable[..., Any]:
        return self.__isotach_definition__.function

    @staticmethod
    def __isotach_inline__(scope: Any, handle: Any, /, *args: Any, **kwargs: Any) -> None:
        from isotach.frontend.mesh.inline import inline

        inline(scope, handle, *args, **kwargs)

    def __repr__(self) -> str:
        definition = self.__isotach_definition__
        return f"<{definition.kind} {definition.name} on {self.backend}>"

    def _changed(self, **changes: Any) -> Self:
        changes = {"backend": self.backend, "static": self.static, "bound": self.bound_args} | changes
        return type(self)(self.__isotach_definition__, fma=self.fma, **changes)

    def with_backend(self, backend: Any) -> Self:
        return self._changed(backend=backend)

    def with_grid_type(self, grid_type: GridType) -> Self:
        return self._changed()

    def with_static_params(self, *names: str | None) -> Self:
        return self._changed(static=[name for name in names if name is not None])

    def with_bound_args(self, **arguments: Any) -> Self:
        """A copy that no longer takes these arguments."""
        return self._changed(bound=self.bound_args | arguments)

    def with_compilation_options(self, **options: Any) -> Self:
        return self._changed(static=_static_option(options, self.static))

    def compile(self, offset_provider: Any = None, **static: Sequence[Any]) -> Self:
        """Make these parameters static, and build each combination of their values ahead of its call.

        The build is for the usual layout and for arguments that share no memory. It needs full annotations.
        """
        for name, values in static.items():
            if not isinstance(values, list):
                raise TypeError(f"give the values of '{name}' as a list, such as [{values!r}]")
        if any(name not in self.static for name in static):
            self._specialise((*self.static, *static))
        providers = offset_provider if isinstance(offset_provider, list) else [offset_provider]
        if offset_provider is not None and all(name in static for name in self.static):
            for provider, *values in itertools.product(providers, *static.values()):
                given = dict(zip(static, values, strict=True))
                kwargs = sample_call(self.__isotach_definition__, provider, given, self.bound_args)
                if kwargs is not None:
                    self.lower(**kwargs).compile()
        return self


def _static_option(options: Mapping[str, Any], otherwise: Iterable[str] = ()) -> Iterable[str]:
    for name in options:
        if name not in ("static_params", "enable_jit", "connectivities", "static_domains"):
            raise TypeError(f"unknown compilation option '{name}'")
    return options.get("static_params", otherwise) or ()


def compile(op: Any, backend: Any = "cpu", static: Iterable[str] = (), *, fma: bool = False) -> Operator:
    """Compile an operator or a program, ours or GT4Py's. `static` names scalars to compile in."""
    definition = as_definition(op)
    if definition is None:
        raise TypeError(f"expected a field_operator, a scan_operator or a program, not {op!r}")
    names = (static,) if isinstance(static, str) else static
    fma = fma or (isinstance(op, Operator) and op.fma)
    return Operator(definition, backend, (*static_names(op), *names), getattr(op, "bound_args", None), fma)


def _decorate(kind: Kind, function: Any, sweep: Sweep | None, options: dict[str, Any]) -> Any:
    backend, fma = options.pop("backend", None), options.pop("fma", False)
    options.pop("grid_type", None)
    static = _static_option(options)
    # Annotations that are kept as text may mention the local names of the scope that decorates.
    frame = sys._getframe(2)
    scope = {} if frame.f_locals is frame.f_globals else dict(frame.f_locals)

    def decorate(function: Any) -> Operator:
        return Operator(define(function, kind, sweep, scope), backend, static, fma=fma)

    return decorate if function is None else decorate(function)


def field_operator(definition: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Decorate a pure function of fields. Options: `backend`, `static_params`, `fma`, `grid_type`."""
    return _decorate("field_operator", definition, None, options)


def program(definition: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Decorate a list of operator calls, each with `out=`. The options are those of `field_operator`."""
    return _decorate("program", definition, None, options)


def scan_operator(
    definition: Callable[..., Any] | None = None,
    *,
    axis: Dimension,
    forward: bool = True,
    init: Any = 0.0,
    **options: Any,
) -> Any:
    """Decorate one step of a recurrence along `axis`. Its first parameter is the step before, or `init`."""
    return _decorate("scan_operator", definition, Sweep(as_dimension(axis), forward, init), options)


def wait_for_compilation() -> None:
    """Builds are finished when `compile` returns, so there is nothing to wait for."""
