"""`actx.compile` and `actx.outline`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, update_wrapper
from typing import Any

import numpy as np

from isotach import lazy
from isotach.plugins.arraycontext import tracing
from isotach.plugins.arraycontext.trees import flatten, unflatten


class CompiledFunction:
    """A function that is traced once for each structure, shape and type of its arguments."""

    def __init__(self, function: Callable[..., Any], comm: Any, backend: str) -> None:
        update_wrapper(self, function, updated=())
        self._function, self._comm, self._backend = function, comm, backend
        self._variants: dict[object, _Variant] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if tracing.current() is not None:
            return call_outlined(self._function, *args, **kwargs)
        variant, values = self._find(args, kwargs)
        return variant.run(values)

    def lower(self, /, *args: Any, **kwargs: Any) -> Any:
        """What this call would run, as for any program."""
        variant, values = self._find(args, kwargs)
        return variant.program.lower(**variant.keywords(values))

    def _find(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[_Variant, list[Any]]:
        leaves: list[Any] = []
        structure = flatten((args, kwargs), leaves)
        # One layout for all arrays, so that one build serves.
        values = [leaf if np.isscalar(leaf) else np.asarray(leaf, order="C") for leaf in leaves]
        key = (structure, *((v.shape, v.dtype) if isinstance(v, np.ndarray) else type(v) for v in values))
        variant = self._variants.get(key)
        if variant is None:
            variant = self._variants[key] = self._trace((args, kwargs), values)
        return variant, values

    def _trace(self, arguments: Any, values: Sequence[Any]) -> _Variant:
        inputs = {f"argument{n}": lazy.placeholder_like(f"argument{n}", v) for n, v in enumerate(values)}
        args, kwargs = unflatten(arguments, iter(inputs.values()))
        with tracing.tracing(self._comm):
            result = self._function(*args, **kwargs)
        leaves: list[Any] = []
        flatten(result, leaves)
        leaves = [lazy.constant(leaf) if isinstance(leaf, np.ndarray) else leaf for leaf in leaves]
        program = lazy.compile(
            {f"result{n}": leaf for n, leaf in enumerate(leaves) if tracing.is_traced(leaf)},
            self._comm,
            inputs=inputs.values(),
            backend=self._backend,
            name=_name(self._function),
        )
        return _Variant(program, tuple(inputs), result, leaves)


class _Variant:
    def __init__(
        self, program: lazy.LazyProgram, names: Sequence[str], result: Any, leaves: list[Any]
    ) -> None:
        self.program, self._names, self._result, self._leaves = program, names, result, leaves

    def keywords(self, values: Sequence[Any]) -> dict[str, Any]:
        return dict(zip(self._names, values, strict=True))

    def run(self, values: Sequence[Any]) -> Any:
        outputs = iter(self.program(**self.keywords(values)).values())
        leaves = (_result(leaf, next(outputs)) if tracing.is_traced(leaf) else leaf for leaf in self._leaves)
        return unflatten(self._result, leaves)


def _result(traced: lazy.LazyArray, value: Any) -> Any:
    """A Python number stays one, or it would widen the single precision that it meets next."""
    kind = traced.form.kind
    return kind(value) if kind in (bool, int, float, complex) else lazy.constant(value, copy=False)


def _name(function: Any) -> str:
    while isinstance(function, partial):
        function = function.func
    name = getattr(function, "__name__", "")
    return name if name.isidentifier() else "compiled"


def call_outlined(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Within one trace, all calls of `function` that are alike share its graph and its code."""
    trace = tracing.current()
    if trace is None:
        return function(*args, **kwargs)
    leaves: list[Any] = []
    # The table keeps the function alive, so its `id` is not used again.
    key = (id(function), flatten((args, kwargs), leaves))
    if key not in trace.outlined:
        trace.outlined[key] = _outlined(function, (args, kwargs))
    return trace.outlined[key](*leaves)


def _outlined(function: Callable[..., Any], arguments: Any) -> Callable[..., Any]:
    """A function of the arrays and numbers in containers like `arguments`."""
    templates: list[Any] = []

    def body(*values: Any) -> tuple[int, list[Any]]:
        args, kwargs = unflatten(arguments, iter(values))
        result = function(*args, **kwargs)
        leaves: list[Any] = []
        flatten(result, leaves)
        templates.append(result)
        return len(templates) - 1, leaves

    body.__name__ = _name(function)
    traced = lazy.function(body)

    def call(*values: Any) -> Any:
        position, leaves = traced(*values)
        return unflatten(templates[position], iter(leaves))

    return call
