"""`isotach.program`: the callable that users hold."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, overload

from isotach.frontend.python.debuggers import is_debugger, monitor
from isotach.frontend.python.hooks import Wrapper
from isotach.frontend.python.slowness import Watch
from isotach.frontend.python.unwinding import open_blocks, unwind
from isotach.runtime.compiled import block_runner
from isotach.runtime.float_errors import Traps, traps

if TYPE_CHECKING:
    from isotach.runtime.binding import Traced
    from isotach.runtime.dispatch import Dispatcher


class Program(Wrapper):
    """A compiled Python callable. `function` is the plain one, and `leading` its first arguments."""

    def __init__(self, function: Callable[..., Any], backend: str, strict: bool, fma: bool) -> None:
        if not callable(function):
            raise TypeError(f"a program is made from a function or a callable object, not {function!r}")
        if isinstance(function, Program):
            function = function.__wrapped__
        functools.update_wrapper(self, function, updated=())
        self.__wrapped__: Callable[..., Any] = function
        self.__name__: str = str(getattr(function, "__name__", type(function).__name__))
        self.leading = ()
        if isinstance(function, MethodType):
            self.leading, function = (function.__self__,), function.__func__
        elif not isinstance(function, FunctionType) and function is not operator.call:
            function, self.leading = operator.call, (function,)
        if isinstance(function, FunctionType):
            from isotach.frontend.source import remember_file

            remember_file(function)
        self.function = function
        self.backend, self.strict, self.fma = backend, bool(strict), bool(fma)
        self._watch = Watch(self.__name__, function)
        self._dispatchers = _Dispatchers(
            function, self.__name__, (backend, self.strict, self.fma), self._watch
        )
        self.dispatcher = self._dispatchers[None]

    def route(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Dispatcher, tuple[Any, ...], dict[str, Any]]:
        return self.dispatcher, self.leading + args, kwargs

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        dispatcher = self.dispatcher
        if (trapped := traps()) is not None:
            if trapped.need_numpy:
                # Only NumPy can stop at the very operation, with the state as it is then.
                return self.function(*self.leading, *args, **kwargs)
            dispatcher = self._dispatchers[trapped]
        if (sys.gettrace() or (monitor and monitor())) and is_debugger():
            return self.function(*self.leading, *args, **kwargs)
        depth, watch = len(open_blocks.exits), self._watch
        if watch.is_on:
            watch.start()
        try:
            result = dispatcher.call(self.leading + args, kwargs)
        except BaseException as error:
            unwind(depth, error)
            raise
        if watch.is_on:
            watch.stop()
        return result

    def __get__(self, instance: Any, owner: type | None = None) -> Program:
        """As a method. All instances share the variants, as they would share a function."""
        if instance is None or self.leading:
            return self
        bound = object.__new__(type(self))
        vars(bound).update(vars(self), leading=(instance,), __wrapped__=MethodType(self.function, instance))
        return bound

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A decorated function is found again by name; any other program is made again."""
        found: Any = sys.modules.get(self.__module__)
        for name in getattr(self, "__qualname__", "").split("."):
            found = getattr(found, name, None)
        if found is self:
            return str(vars(self)["__qualname__"])
        return Program, (self.__wrapped__, self.backend, self.strict, self.fma)

    def __repr__(self) -> str:
        return f"<program {self.__name__}, backend {self.backend!r}>"


class _Dispatchers(dict[Traps | None, "Dispatcher"]):
    """A function's dispatchers, by the floating-point warnings that their code raises."""

    def __init__(
        self, function: Any, name: str, options: tuple[str, bool, bool], watch: Watch, is_block: bool = False
    ) -> None:
        self._trace = functools.partial(_trace, function, name, options, watch, is_block)
        self._name, self._options = name, options

    def __missing__(self, trapped: Traps | None) -> Dispatcher:
        from isotach.runtime.dispatch import Dispatcher

        backend, _, fma = self._options
        made = Dispatcher(functools.partial(self._trace, trapped), name=self._name, backend=backend, fma=fma)
        return self.setdefault(trapped, made)


class _Block:
    """The rest of a block, compiled when it is reached. Its callbacks count against the program around it."""

    def __init__(self, options: tuple[str, bool, bool], watch: Watch, is_checked: bool) -> None:
        self._dispatchers = _Dispatchers(operator.call, "call", options, watch, is_block=True)
        self._is_checked = is_checked
        self.dispatcher = self._dispatchers[None]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if (tool := block_runner.get()) is not None:
            return tool(self.dispatcher, args, kwargs)
        return self._dispatchers[traps() if self._is_checked else None].call(args, kwargs)


def _trace(
    function: Callable[..., Any],
    name: str,
    options: tuple[str, bool, bool],
    watch: Watch,
    is_block: bool,
    trapped: Traps | None,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Traced:
    from isotach.frontend.python.tracing import trace

    later = functools.partial(_Block, options, watch, trapped is not None)
    return trace(function, name, args, kwargs, options[1], later, watch, is_block, trapped)


@overload
def program(
    function: Callable[..., Any], backend: str = ..., strict: bool = ..., *, fma: bool = ...
) -> Program: ...


@overload
def program(
    *, backend: str = ..., strict: bool = ..., fma: bool = ...
) -> Callable[[Callable[..., Any]], Program]: ...


def program(function: Any = None, backend: str = "cpu", strict: bool = False, *, fma: bool = False) -> Any:
    """Compile a function, method or callable object. It does what it does in plain Python, only faster.

    What cannot be compiled runs as a callback; with `strict`, one that is not marked is a CompileError.
    """
    if function is None:
        return functools.partial(program, backend=backend, strict=strict, fma=fma)
    if isinstance(function, staticmethod | classmethod):
        return type(function)(Program(function.__func__, backend, strict, fma))
    return Program(function, backend, strict, fma)
