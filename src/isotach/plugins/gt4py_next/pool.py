"""Builds and runs one of GT4Py's programs or operators, under GT4Py's hooks and metrics."""

from __future__ import annotations

import itertools
import time
import typing
from collections.abc import Mapping, Sequence
from typing import Any

import gt4py.next as gtx
from gt4py.next.instrumentation import metrics
from gt4py.next.otf import compiled_program
from gt4py.next.otf.arguments import StaticArg
from gt4py.next.type_system.type_translation import from_type_hint

from isotach.frontend.mesh.annotations import ScalarType
from isotach.frontend.mesh.definition import as_definition
from isotach.frontend.mesh.dimensions import FOREIGN, Dimension
from isotach.ir.types import BOOL
from isotach.mesh.operators import Operator
from isotach.mesh.samples import sample_call
from isotach.plugins.gt4py_next.backends import IsotachBackend

Key = tuple[Any, ...]


class Pool(compiled_program.CompiledProgramsPool):  # type: ignore[misc]
    """Stands in for GT4Py's pool, which needs GT4Py's parse of the definition and builds for each mesh.

    Static booleans are compiled in, as they often switch whole schemes off. One build serves all values of
    the other static parameters, which only tell GT4Py's variants apart, for its metrics and `enable_jit`.
    """

    def __init__(self, entry: Any, backend: IsotachBackend, static: Sequence[str]) -> None:
        self.backend = backend
        self.definition_stage = entry.definition_stage
        self.compiled_programs: dict[Key, Operator] = {}
        definition = as_definition(entry)
        assert definition is not None
        self._definition = definition
        self._names = tuple(self._definition.signature.parameters)
        self._static = tuple(static)
        self.argument_descriptor_mapping = {StaticArg: self._static} if static else {}
        self._timed: set[Key] = set()
        for name in static:
            if name not in self._names:
                raise gtx.errors.DSLTypeError(None, f"'{self._definition.name}' has no parameter '{name}'")
        self._positions = [self._names.index(name) for name in static]
        self._operator = self._operator_for(static)

    def __repr__(self) -> str:
        return f"<pool of {self._operator!r}>"

    def __call__(self, *args: Any, offset_provider: Any, enable_jit: bool, **kwargs: Any) -> None:
        args, kwargs = self._by_position(args, kwargs)
        key = tuple([args[position] for position in self._positions])
        if key not in self.compiled_programs:
            if not enable_jit:
                raise RuntimeError(
                    f"No program compiled for this set of static arguments of '{self._definition.name}': "
                    f"{dict(zip(self._static, key, strict=True))}"
                )
            self._announce(key, offset_provider)
        keywords = kwargs | {"offset_provider": offset_provider}
        with compiled_program.compiled_program_call_context(self, key, args, kwargs, offset_provider):
            if metrics.is_level_enabled(metrics.PERFORMANCE):
                self._time(key, args, keywords)
            else:
                self._operator.dispatcher.call(args, keywords)

    def executable(self, *args: Any, **kwargs: Any) -> None:
        """A call as GT4Py makes it of what a backend compiled: an operator's `out` may come last."""
        if self._definition.kind != "program" and len(args) == len(self._names) + 1:
            args, kwargs = args[:-1], kwargs | {"out": args[-1]}
        self._operator(*args, **kwargs)

    def compile(self, offset_providers: Sequence[Any], **static: Sequence[Any]) -> None:
        """Build for fields from the backend's allocator that share no memory."""
        if sorted(static) != sorted(self._static):
            raise ValueError(
                f"the static parameters must be the same for all compiled programs, "
                f"got {list(static)}, expected {list(self._static)}"
            )
        hints = typing.get_type_hints(self.definition) if static else {}
        for name, values in static.items():
            for value in values if name in hints else ():
                StaticArg(value).validate(name, from_type_hint(hints[name]))
        keys = list(itertools.product(*(static[name] for name in self._static)))
        if not self.compiled_programs:  # a boolean that takes both values would double the builds
            self._operator = self._operator_for([name for name in self._static if len(static[name]) == 1])
        switches = self._operator.static
        for provider in offset_providers:
            for setting in itertools.product(*(static[name] for name in switches)):
                given = dict(zip(switches, setting, strict=True))
                if kwargs := sample_call(self._definition, provider, given, {}, self._new_field):
                    self._build(*self._by_position((), kwargs))
            for key in keys:
                if key not in self.compiled_programs:
                    self._announce(key, provider)

    def _operator_for(self, static: Sequence[str]) -> Operator:
        """Models call `with_backend` in their time loops, so its copies share this through their stage."""
        definition, target = self._definition, self.backend.target
        switches = tuple(name for name in static if definition.types.get(name) == ScalarType(BOOL))
        operators: dict[Key, Operator] = vars(self.definition_stage).setdefault("_isotach_operators", {})
        known = operators.get((target, switches))
        if known is None or not _same(known.__isotach_definition__.constants, definition.constants):
            known = operators[target, switches] = Operator(definition, target, switches)
        return known

    def _by_position(self, args: Key, kwargs: dict[str, Any]) -> tuple[Key, dict[str, Any]]:
        """One form for all calls, so that they share a trace. It takes the parameters out of `kwargs`."""
        try:
            return (*args, *map(kwargs.pop, self._names[len(args) :])), kwargs
        except KeyError as missing:
            raise TypeError(f"{self._definition.name}(): missing a required argument: {missing}") from None

    def _announce(self, key: Key, provider: Mapping[str, Any]) -> None:
        values = {name: StaticArg(value) for name, value in zip(self._static, key, strict=True)}
        compiled_program.compile_variant_hook(
            self,
            key=key,
            backend=self.backend,
            argument_descriptors={StaticArg: values} if values else {},
            offset_provider=provider,
        )
        self.compiled_programs[key] = self._operator

    def _build(self, args: Key, kwargs: dict[str, Any]) -> None:
        dispatcher = self._operator.dispatcher
        with dispatcher.bind(args, kwargs).aligned(write_back=False) as call:
            dispatcher.variant(call)

    def _time(self, key: Key, args: Key, kwargs: dict[str, Any]) -> None:
        if key not in self._timed:  # building is no part of computing
            self._build(args, kwargs)
            self._timed.add(key)
        start = time.perf_counter()
        self._operator.dispatcher.call(args, kwargs)
        self.backend.synchronise()
        seconds = time.perf_counter() - start
        metrics.add_sample_to_current_source(metrics.COMPUTE_METRIC, seconds)

    def _new_field(self, sizes: Mapping[Dimension, int], dtype: str) -> Any:
        """It has the model's own dimensions, which later calls match without a comparison in Python."""
        box = {
            FOREIGN.get(dim) or gtx.Dimension(dim.value, gtx.DimensionKind(dim.kind.value)): size
            for dim, size in sizes.items()
        }
        return gtx.empty(box, dtype, allocator=self.backend)


def _same(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    return first.keys() == second.keys() and all(value is second[name] for name, value in first.items())
