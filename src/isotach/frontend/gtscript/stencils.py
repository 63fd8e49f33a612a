"""Stencil objects: plain, frozen and lazy."""

from __future__ import annotations

import functools
import textwrap
from collections.abc import Callable
from time import perf_counter
from typing import TYPE_CHECKING, Any

from isotach import backends
from isotach.frontend.gtscript import arguments, placement, timing
from isotach.frontend.gtscript.analysis import Checked
from isotach.frontend.gtscript.calls import Call, call_signature, run_signature
from isotach.frontend.gtscript.info import DomainInfo
from isotach.runtime.binding import Traced
from isotach.runtime.compiled import Compiled

if TYPE_CHECKING:
    import inspect

    from isotach.runtime.dispatch import Dispatcher

Route = tuple["Dispatcher", tuple[Any, ...], dict[str, Any]]
_MOST_FROZEN = 1024


class Stencil(Compiled):
    """A checked definition. It is compiled at its first call, when the layouts of its fields are known.

    As in GT4Py, each stencil has a class of its own, whose name is its key in `exec_info`.
    """

    _gt_id_: str

    def __init__(
        self, checked: Checked, backend: str, options: dict[str, Any], constants: dict[str, Any]
    ) -> None:
        self.checked = checked
        self.backend = backend
        self._target = backends.canonical(backend)
        self.options = options
        self.constants = constants
        self.field_info = checked.field_info
        self.parameter_info = checked.parameter_info
        self.domain_info = DomainInfo(("I", "J"), "K", checked.min_levels, 3)
        function = checked.definition.function
        self.definition_func = checked.definition.given
        self.__name__: str = options["name"]
        self.__doc__, self.__module__ = function.__doc__, function.__module__
        self._frozen: dict[object, FrozenStencil] = {}
        self.__class__ = type(self.__name__, (Stencil,), {"__module__": __name__, "_gt_id_": checked.digest})

    @functools.cached_property
    def __signature__(self) -> inspect.Signature:
        return call_signature(self.checked)

    @functools.cached_property
    def _run_signature(self) -> inspect.Signature:
        return run_signature(self.checked)

    @functools.cached_property
    def dispatcher(self) -> Dispatcher:  # type: ignore[override]
        return self._dispatcher_for(self.__signature__)

    @functools.cached_property
    def run_dispatcher(self) -> Dispatcher:
        return self._dispatcher_for(self._run_signature)

    def _dispatcher_for(self, signature: inspect.Signature) -> Dispatcher:
        from isotach.runtime.dispatch import Dispatcher

        tracer = functools.partial(_trace, self.checked, self.__name__, signature)
        return Dispatcher(tracer, name=self.__name__, backend=self._target, fma=self.options["fma"])

    @property
    def source(self) -> str:
        """The text of the definition."""
        return textwrap.dedent(self.checked.definition.source.text)

    @functools.cached_property
    def _placements(self) -> timing.Placements:
        return timing.Placements(
            functools.partial(_checked_call, self.checked, self.__name__, self.__signature__)
        )

    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        """Run in place. Besides the definition's parameters it takes domain, origin and exec_info."""
        exec_info = kwargs.get("exec_info")
        if exec_info is None:
            self.dispatcher.call(args, kwargs)
            return
        timing.require_dict(exec_info)
        exec_info["call_start_time"] = exec_info["call_run_start_time"] = perf_counter()
        exec_info["domain"], exec_info["origin"] = self._placements(args, kwargs)
        timing.run(self.dispatcher.call, args, kwargs, exec_info)
        exec_info["call_end_time"] = exec_info["call_run_end_time"] = perf_counter()
        if exec_info.setdefault("__aggregate_data", False):
            timing.aggregate(exec_info, exec_info.setdefault(type(self).__name__, {}))

    def run(self, /, *args: Any, **kwargs: Any) -> None:
        """`run(_domain_=, _origin_=, exec_info=, **arguments)`: a call that converts scalars of any type."""
        exec_info = args[2] if len(args) > 2 else kwargs.get("exec_info")
        if exec_info is None:
            self.run_dispatcher.call(args, kwargs)
            return
        timing.require_dict(exec_info)
        exec_info["domain"] = args[0] if args else kwargs.get("_domain_")
        exec_info["origin"] = args[1] if len(args) > 1 else kwargs.get("_origin_")
        timing.run(self.run_dispatcher.call, args, kwargs, exec_info)

    def freeze(self, *, origin: Any, domain: Any) -> FrozenStencil:
        """The stencil with its origins and domain fixed. It shares the stencil's compiled code."""
        origin, domain = arguments.as_origin(origin), arguments.as_domain(domain)
        key = tuple(origin.items()) if isinstance(origin, dict) else origin, domain
        if key not in self._frozen:
            if len(self._frozen) >= _MOST_FROZEN:
                self._frozen.clear()
            self._frozen[key] = FrozenStencil(self, origin, domain)
        return self._frozen[key]

    def clean_call_args_cache(self) -> None:
        """Forget the frozen forms. Arguments need no forgetting: every call checks its own."""
        self._frozen.clear()

    def __deepcopy__(self, memo: object) -> Stencil:
        return self

    def __repr__(self) -> str:
        return f"<stencil {self.__name__}({', '.join(self.checked.parameters)}), backend {self.backend!r}>"


class FrozenStencil(Compiled):
    """A stencil whose `origin`, by field, and `domain` are fixed. Arrays are still checked on every call."""

    def __init__(self, stencil_object: Stencil, origin: Any, domain: tuple[int, ...]) -> None:
        checked, name = stencil_object.checked, stencil_object.__name__
        try:
            origins = placement.choose_origins(checked, origin, lambda field: _no_origin(checked, field))
            for requirement in placement.requirements(checked, None, origins, domain):
                shown = origins[requirement.field] if requirement.field else origin
                raise ValueError(f"{requirement.message} (origin {shown}, domain {domain})")
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
        self.stencil_object = stencil_object
        self.origin: dict[str, tuple[int, ...]] = origins
        self.domain = domain
        self.__name__ = name
        self._leading = (domain, _simplest(checked, origins), None)

    @functools.cached_property
    def dispatcher(self) -> Dispatcher:  # type: ignore[override]
        return self.stencil_object.run_dispatcher

    def route(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Route:
        return self.dispatcher, self._leading + args, {k: v for k, v in kwargs.items() if k != "exec_info"}

    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        exec_info = kwargs.pop("exec_info", None)
        if exec_info is None:
            self.dispatcher.call(self._leading + args, kwargs)
            return
        timing.require_dict(exec_info)
        exec_info["call_run_start_time"] = perf_counter()
        exec_info["domain"], exec_info["origin"] = self.domain, self.origin.copy()
        timing.run(self.dispatcher.call, self._leading + args, kwargs, exec_info)
        exec_info["call_run_end_time"] = perf_counter()

    def __deepcopy__(self, memo: object) -> FrozenStencil:
        return self

    def __repr__(self) -> str:
        return f"<frozen stencil {self.__name__}, domain {self.domain}>"


class LazyStencil(Compiled):
    """A stencil that is built on first use. It passes everything on to its `implementation`."""

    def __init__(self, build: Callable[[], Stencil], backend: str) -> None:
        self._build = build
        self.backend = backend

    @functools.cached_property
    def implementation(self) -> Stencil:
        return self._build()

    def check_syntax(self) -> None:
        """Raise the CompileError that the definition deserves, if any."""
        _ = self.implementation

    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        self.implementation(*args, **kwargs)

    def run(self, /, *args: Any, **kwargs: Any) -> None:
        self.implementation.run(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if (name.startswith("_") and name != "_gt_id_") or name == "implementation":
            raise AttributeError(name)
        return getattr(self.implementation, name)


def _no_origin(checked: Checked, field: str) -> tuple[int, ...]:
    if checked.field_info[field].axes:
        raise ValueError(f"freeze() was given no origin for field '{field}'")
    return ()


def _simplest(checked: Checked, origins: dict[str, tuple[int, ...]]) -> Any:
    """One tuple where that says the same, as it is quicker to read."""
    common: dict[str, int] = {}
    for name, origin in origins.items():
        for axis, start in zip(checked.field_info[name].axes, origin, strict=False):
            if common.setdefault(axis, start) != start:
                return dict(origins)
    return tuple(common.get(axis, 0) for axis in "IJK")


def _checked_call(
    checked: Checked, name: str, signature: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Call:
    try:
        return Call(checked, signature, args, kwargs)
    except (TypeError, ValueError) as error:
        raise (TypeError if isinstance(error, TypeError) else ValueError)(f"{name}: {error}") from None


def _trace(
    checked: Checked, name: str, signature: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Traced:
    return _checked_call(checked, name, signature, args, kwargs).trace(name)
