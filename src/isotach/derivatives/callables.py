"""`jvp`, `vjp` and `value_and_grad`: the callables that users hold."""

from __future__ import annotations

import functools
import inspect
import numbers
import operator
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from isotach import backends
from isotach.derivatives import paths, tracing
from isotach.errors import CompileError, Location
from isotach.frontend.array import Unsupported
from isotach.frontend.gtscript.stencils import FrozenStencil, LazyStencil
from isotach.frontend.python import program
from isotach.frontend.python.core.state import Trace
from isotach.frontend.python.core.values import Keywords, Value
from isotach.frontend.python.handlers.scope import Scope
from isotach.frontend.python.programs import Program
from isotach.frontend.python.tracing import trace_by
from isotach.frontend.python.unwinding import open_blocks, unwind
from isotach.runtime.binding import Traced
from isotach.runtime.compiled import Compiled
from isotach.runtime.dispatch import Dispatcher


class Derivative(Compiled):
    """It does what its target does, and gives derivatives too."""

    def __init__(self, target: Callable[..., Any], request: tracing.Request, backend: str | None) -> None:
        if not callable(target):
            raise TypeError(f"{request.kind} takes a function, program, stencil or operator, not {target!r}")
        compiled = target if isinstance(target, Compiled) else program(target)
        self.request, self._target = request, target
        self.__name__ = f"{getattr(compiled, '__name__', 'program')}_{request.kind}"
        self.backend = backends.canonical(backend or compiled.dispatcher.backend)
        # What is traced, and the arguments that go before the caller's.
        self.function: Callable[..., Any] = compiled
        self.leading: tuple[Any, ...] = ()
        if isinstance(compiled, Program):
            self.function, self.leading = compiled.function, compiled.leading
        elif isinstance(compiled, Derivative):
            self.leading = compiled.leading
        self.parameters: inspect.Signature = _signature(compiled)
        self._location: Location | None = _location(self.function)
        self.dispatcher = Dispatcher(
            self._trace, name=self.__name__, backend=self.backend, fma=compiled.dispatcher.fma
        )

    def route(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Dispatcher, tuple[Any, ...], dict[str, Any]]:
        return self.dispatcher, self.leading + args, kwargs

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        depth = len(open_blocks.exits)
        try:
            return self.dispatcher.call(self.leading + args, kwargs)
        except BaseException as error:
            unwind(depth, error)
            raise

    def _trace(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Traced:
        labels = paths.labels(self.parameters, len(args))
        run = functools.partial(self._emit, is_nested=False)
        later = functools.partial(program, operator.call, self.backend)
        try:
            return trace_by(run, self.__name__, labels, args, kwargs, later)
        except Unsupported as why:
            raise CompileError(
                f"'{self.__name__}' cannot be compiled: {why.reason}", self._location
            ) from None

    def _emit(self, t: Trace, args: list[Value], kwargs: Keywords, is_nested: bool = True) -> Value:
        inner = self.function
        function = tracing.Function(
            inner._emit if isinstance(inner, Derivative) else inner,
            self.parameters,
            self.__name__,
            self._location,
        )
        return tracing.emit(t, self.request, function, args, kwargs, is_nested, isinstance(inner, Derivative))

    @staticmethod
    def __isotach_inline__(scope: Scope, handle: Value, /, *args: Value, **kwargs: Value) -> Value:
        leading = scope.get(handle, "leading")
        return scope.constant(handle)._emit(scope.trace, [*leading, *args], kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return Derivative, (self._target, self.request, self.backend)

    def __repr__(self) -> str:
        return f"<derivative {self.__name__}, backend {self.backend!r}>"


def _location(function: Any) -> Location | None:
    if isinstance(function, Derivative):
        return function._location
    code = getattr(getattr(function, "definition_func", function), "__code__", None)
    return code and Location(code.co_filename, code.co_firstlineno)


def _signature(target: Compiled) -> inspect.Signature:
    """The parameters that paths begin with."""
    function: Any = target
    if isinstance(target, Derivative):
        return target.parameters
    if isinstance(target, Program):
        function = target.function
        if function is operator.call and target.leading:
            function = type(target.leading[0]).__call__
            if not inspect.isfunction(function):  # such as that of a `partial`
                itself = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
                with suppress(ValueError):
                    return inspect.Signature(
                        [itself, *inspect.signature(target.leading[0]).parameters.values()]
                    )
    elif isinstance(target, FrozenStencil):
        function = target.stencil_object
    elif isinstance(target, LazyStencil):
        function = target.implementation
    try:
        return inspect.signature(function)
    except ValueError:
        return inspect.signature(lambda *args, **kwargs: None)


def _reverse(kind: str, wrt: str | Iterable[str], memory: int | None) -> tracing.Request:
    names = tuple(dict.fromkeys(wrt if isinstance(wrt, Iterable) and not isinstance(wrt, str) else [wrt]))
    if not names:
        raise ValueError("wrt must name at least one input")
    for name in names:
        paths.parse(name)
    if memory is not None:
        if isinstance(memory, bool) or not isinstance(memory, numbers.Real):
            raise TypeError(f"memory must be a number of bytes, not {memory!r}")
        if not memory > 0:
            raise ValueError(f"memory must be positive, not {memory!r}")
        memory = int(min(memory, 1 << 62))
    return tracing.Request(kind, names, memory)


def jvp(function: Callable[..., Any], *, backend: str | None = None) -> Derivative:
    """The tangent-linear model: `result, tangents = jvp(f)(*args, tangents={path: direction})`."""
    return Derivative(function, tracing.Request("jvp"), backend)


def vjp(
    function: Callable[..., Any],
    wrt: str | Iterable[str],
    *,
    memory: int | None = None,
    backend: str | None = None,
) -> Derivative:
    """The adjoint model: `result, gradients = vjp(f, wrt)(*args, cotangents={path: weights})`.

    `memory` is the bytes that the checkpoints of time loops may take.
    """
    return Derivative(function, _reverse("vjp", wrt, memory), backend)


def value_and_grad(
    function: Callable[..., Any],
    wrt: str | Iterable[str],
    *,
    memory: int | None = None,
    backend: str | None = None,
) -> Derivative:
    """For a function that returns a float: `value, gradients = value_and_grad(f, wrt)(*args)`."""
    return Derivative(function, _reverse("value_and_grad", wrt, memory), backend)
