"""`stencil`: from a definition and its options to a Stencil."""

from __future__ import annotations

import difflib
import os
import warnings
from collections.abc import Callable, Mapping
from time import perf_counter
from typing import Any, NamedTuple, overload

import numpy as np

from isotach import backends
from isotach.errors import CompileError, IsotachWarning
from isotach.frontend.gtscript.analysis import check
from isotach.frontend.gtscript.definitions import stencil_definition
from isotach.frontend.gtscript.scope import Build
from isotach.frontend.gtscript.stencils import LazyStencil, Stencil
from isotach.plugins import recognition
from isotach.runtime.collector import collector_paused

_BUILD_TIMES = ("parse_time", "module_time", "codegen_time", "build_time", "load_time")


@overload
def stencil(definition: None = None, backend: str = ..., **options: Any) -> Callable[[Any], Stencil]: ...
@overload
def stencil(definition: Callable[..., Any], backend: str = ..., **options: Any) -> Stencil: ...
def stencil(
    definition: Any = None,
    backend: str = "cpu",
    *,
    externals: Mapping[str, Any] | None = None,
    dtypes: Mapping[Any, Any] | None = None,
    name: str | None = None,
    fma: bool | None = None,
    literal_int_precision: int | None = None,
    literal_float_precision: int | None = None,
    build_info: dict[str, Any] | None = None,
    style_warnings: bool = True,
    **backend_opts: Any,
) -> Stencil | Callable[[Any], Stencil]:
    """Make a stencil from a GTScript definition; without one, return a decorator.

    `externals` gives the names imported from `__externals__`, and `dtypes` the placeholders in annotations.
    Options that only GT4Py's own backends understand are accepted and have no effect.
    """
    if isinstance(definition, str):
        hint = "or use isotach.gtscript.stencil, which takes the backend first"
        raise TypeError(f"the first argument is the definition: write backend={definition!r}, {hint}")
    backends.canonical(backend)
    _expect("externals", externals, Mapping)
    _expect("dtypes", dtypes, Mapping)
    _expect("name", name, str)
    _expect("build_info", build_info, dict)
    _expect("fma", fma, bool)
    _expect("style_warnings", style_warnings, bool)
    _refuse_misspelt(backend_opts)
    precisions = {"int": literal_int_precision, "float": literal_float_precision}
    for kind, bits in precisions.items():
        literal_precision(kind, bits)

    def decorate(definition: Any) -> Stencil:
        start = perf_counter()
        earlier = _Earlier.of(definition)
        int_bits, float_bits = (
            literal_precision(kind, bits or earlier.options.get(f"literal_{kind}_precision"))
            for kind, bits in precisions.items()
        )
        if isinstance(earlier.built, Stencil) and not (externals or dtypes or any(precisions.values())):
            checked, constants = earlier.built.checked, earlier.built.constants
        else:
            names, types = {**earlier.externals, **(externals or {})}, {**earlier.dtypes, **(dtypes or {})}
            build = Build(
                names, _literal_types(types), f"int{int_bits}", f"float{float_bits}", style_warnings
            )
            with collector_paused():
                checked = check(stencil_definition(earlier.function, frozen=earlier.built is not None), build)
            for warning in build.warnings.values():
                _warn(warning)
            constants = build.constants
        module, _, short_name = (name or earlier.options.get("name", "")).rpartition(".")
        options = {
            "name": short_name or checked.definition.function.__name__,
            "module": module or checked.definition.function.__module__,
            "fma": earlier.options.get("fma", False) if fma is None else fma,
            "literal_int_precision": int_bits,
            "literal_float_precision": float_bits,
            "backend_opts": backend_opts,
        }
        if build_info is not None:
            build_info.update(dict.fromkeys(_BUILD_TIMES, 0.0), parse_time=perf_counter() - start)
        return Stencil(checked, backend, options, constants)

    return decorate if definition is None else decorate(definition)


def literal_precision(kind: str, given: int | None) -> int:
    variable = recognition.precision_variable(kind)
    bits = os.environ.get(variable, "64") if given is None else str(given)
    if bits not in ("32", "64"):
        raise ValueError(
            f"{variable if given is None else f'literal_{kind}_precision'} must be 32 or 64, not {bits}"
        )
    return int(bits)


def _expect(option: str, value: object, kind: type) -> None:
    if value is not None and not isinstance(value, kind):
        raise ValueError(f"{option} must be a {kind.__name__.replace('Mapping', 'dict')}, not {value!r}")


def _refuse_misspelt(options: Mapping[str, Any]) -> None:
    ours = ("backend", "externals", "dtypes", "literal_int_precision", "literal_float_precision")
    for option in options:
        if close := difflib.get_close_matches(option, ours, n=1, cutoff=0.85):
            raise TypeError(f"stencil() has no option {option!r}; did you mean {close[0]!r}?")


def _literal_types(dtypes: Mapping[Any, Any]) -> dict[Any, Any]:
    for key, value in dtypes.items():
        if isinstance(key, type):
            try:
                np.dtype(value)
            except TypeError:
                raise ValueError(f"dtypes maps {key.__name__} to {value!r}, which is not a dtype") from None
    return dict(dtypes)


class _Earlier(NamedTuple):
    """A definition, and how it was built if it comes as a stencil, ours or GT4Py's."""

    function: Any
    built: Any = None
    options: Mapping[str, Any] = {}
    externals: Mapping[str, Any] = {}
    dtypes: Mapping[Any, Any] = {}

    @classmethod
    def of(cls, given: Any) -> _Earlier:
        if hasattr(given, "stencil_object"):
            raise TypeError(
                "a frozen stencil cannot be built again; pass its stencil_object, and freeze that"
            )
        if isinstance(given, LazyStencil):
            given = given.implementation
        if builder := getattr(given, "__dict__", {}).get("builder"):  # GT4Py's lazy stencil
            return cls(builder.definition, None, builder.options.as_dict(), builder.externals, builder.dtypes)
        if hasattr(given, "definition_func"):
            return cls(given.definition_func, given, given.options)
        return cls(_function_of(given))


def _function_of(definition: Any) -> Any:
    """The function behind a static method or a callable object."""
    if isinstance(definition, staticmethod):
        return definition.__func__
    if hasattr(definition, "__code__"):
        return definition
    if callable(definition) and hasattr(definition.__call__, "__code__"):
        return definition.__call__
    raise TypeError(f"a stencil is made from a Python function, not {type(definition).__name__}")


def _warn(warning: CompileError) -> None:
    assert warning.location is not None
    text = f"{warning.location}: {warning.message}. Hint: {warning.hint}"
    warnings.warn_explicit(text, IsotachWarning, warning.location.file, warning.location.line)
