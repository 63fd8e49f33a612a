"""The parameters of an exported library: each array and number that the call reads, updates or returns."""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from isotach import labels
from isotach.errors import CompileError
from isotach.frontend.python.memory import datamodel
from isotach.ir import visit
from isotach.ir.types import BOOL, FLOATS, UNSIGNED, DType
from isotach.runtime import layout
from isotach.runtime.binder import Finder, unseen_steps
from isotach.runtime.binding import ScalarInput, Source
from isotach.runtime.call import Call

# Where a Quantity and a mesh's field say how far they reach, with None for the dimension.
_ENDS = (("extent", None), ("_extent", None), ("_interior", None, "stop"), ("ranges", None, "stop"))


@dataclass(eq=False)
class Parameter:
    path: str
    dtype: DType
    # None for a number.
    rank: int | None
    # What the example holds there. The library uses it if the caller leaves the parameter out.
    example: Any = None
    is_optional: bool = False
    is_read: bool = True
    is_written: bool = False
    # Whether the program puts another array or number in its place.
    is_replaced: bool = False
    is_result: bool = False
    # Whether it comes from the call's own arguments, and not from the component or a global.
    is_passed: bool = True
    sources: list[Source] = field(default_factory=list)
    # As in `Expected`.
    same_as: Parameter | None = None
    group: int = 0


@dataclass(eq=False)
class Procedure:
    """What the host gives, or else the library itself. A result is its last operand."""

    path: str
    number: int
    operands: list[Parameter]
    # The header among the templates that has a function of this name, so that the caller gives none.
    header: str = ""
    # For comments: what the host's procedure must do.
    duty: str = ""


def place_of(owner: Any, key: Any, is_attribute: bool) -> Hashable:
    """What identifies a member of a mutable object, by whichever path it is reached."""
    members = getattr(owner, "__dict__", None) if is_attribute else None
    if type(owner) is list and isinstance(key, int) and key < 0:
        key += len(owner)
    return id(members if isinstance(members, dict) and key in members else owner), key


def number_type(dtype: DType, is_numpy: bool) -> DType:
    """The type in which the caller holds a number."""
    if dtype == BOOL or (is_numpy and dtype not in UNSIGNED):
        return dtype
    return "float64" if dtype in FLOATS else "int64"


class Interface:
    """Parameters are made as the plan comes to need them, and serve all variants."""

    def __init__(self, call: Call, leading: int) -> None:
        self.call, self.contract = call, call.contract
        self._leading = leading
        self.objects = dict(call.inputs.objects)
        self.origins = {name: source for source, name in self.contract.entry.objects}
        self.find = Finder(call.args, call.kwargs, self.objects)
        self.known: dict[Hashable, Parameter] = {}
        self.procedures: dict[Hashable, Procedure] = {}
        # The caller's own names come first, for what the component can reach too.
        arrays = sorted(self.contract.entry.arrays, key=lambda item: not self.is_passed(item.source))
        self.arrays = {name: self.array(source, name) for source, name in arrays}
        scalars = sorted(self.contract.entry.scalars, key=lambda item: not self.is_passed(item.source))
        self.numbers = [(scalar.var, self.number(scalar)) for scalar in scalars]

    def refusal(self, reason: str, hint: str, path: str) -> CompileError:
        """An error about an input, at the first line that names it."""
        places = [stmt.loc for stmt in visit.statements(self.contract.program.body) if stmt.loc]
        names = re.findall(r"[^\W\d]\w*", path)[::-1]
        named = (place for name in names for place in places if name in re.findall(r"\w+", place.text))
        return CompileError(f"cannot export: {reason}", next(named, places[0] if places else None), hint)

    def steps(self, source: Source) -> list[Source]:
        """The way to a value from an argument or a constant, or else from an object made at run time."""
        first, *rest = unseen_steps(source, {})
        is_found = first.step == "object" and first.key in self.origins
        return [*self.steps(self.origins[first.key]), *rest] if is_found else [first, *rest]

    def way(self, source: Source) -> tuple[Hashable, ...]:
        steps = self.steps(source)
        return tuple((s.step, id(s.key) if s.step in ("constant", "apply") else s.key) for s in steps)

    def place(self, source: Source) -> Hashable:
        source = self.steps(source)[-1]
        if (
            source.parent
            and isinstance(source.key, partial)
            and source.key.func in (datamodel.stored, datamodel.held)
        ):
            # That is how an attribute is read if its class has hooks.
            source = source.parent.attribute(*source.key.args)
        if source.parent and source.step in ("attribute", "item"):
            owner = self.find(source.parent)
            # Equal tuples may be one object by chance.
            if not isinstance(owner, tuple | range | slice | complex):
                return place_of(owner, source.key, source.step == "attribute")
        return self.way(source)

    def is_passed(self, source: Source) -> bool:
        root = self.steps(source)[0]
        return root.step == "argument" and not (isinstance(root.key, int) and 0 <= root.key < self._leading)

    def array(self, source: Source, buffer: str) -> Parameter:
        place = self.place(source)
        if place not in self.known:
            value, is_passed = self.find(source), self.is_passed(source)
            dtype, rank = self.contract.table[buffer].dtype, self.contract.table[buffer].rank
            if not isinstance(value, np.ndarray) or (value.dtype, value.ndim) != (dtype, rank):
                message = f"'{source.path}' is not yet the array that the call uses"
                raise self.refusal(
                    message, f"let the example hold a {dtype} array of rank {rank} there", source.path
                )
            twin = None if is_passed else self._own_twin(value)
            self.known[place] = twin or Parameter(
                self._path(source), dtype, rank, value, is_optional=not is_passed, is_passed=is_passed
            )
        return self._found(place, source)

    def _path(self, source: Source) -> str:
        """A mesh's field goes by its own name, as a quantity does, and so does a dimension."""
        is_data = source.parent and source.key == "ndarray" and self._is_field(source.parent)
        path = source.path.removesuffix(".ndarray") if is_data else source.path
        return re.sub(r"Dimension\(value=('.*?'), kind=<.*?>\)", r"\1", path)

    def _own_twin(self, array: Any) -> Parameter | None:
        """An array of the component's that is this very view."""
        for other in self.known.values():
            if other.rank is not None and not other.is_passed and other.dtype == array.dtype:
                first, second = self.contract.view_of(other.example), self.contract.view_of(array)
                if first and second and array.size and layout.same_view(first, second):
                    return other
        return None

    def number(self, scalar: ScalarInput) -> Parameter:
        source = scalar.source
        place = self.place(source)
        if place not in self.known:
            value, is_passed = self.find(source), self.is_passed(source)
            dtype = number_type(scalar.var.dtype, isinstance(value, np.generic))
            is_argument = is_passed and self._is_argument(source)
            self.known[place] = Parameter(
                self._path(source), dtype, None, value, is_optional=not is_argument, is_passed=is_passed
            )
        return self._found(place, source)

    def _is_argument(self, source: Source) -> bool:
        """Whether a number is an argument, half of a complex one or a domain's size; not, say, a length."""
        first, *rest = self.steps(source)
        whole = self.find(first)
        if first.path == "domain" and source.step == "item":
            # With the example's sizes, a call would leave part of a larger block as it was, and succeed.
            return bool(self.find(source) != 0)
        if isinstance(whole, Collection) and not isinstance(whole, np.ndarray):
            return False
        return isinstance(whole, complex | np.complexfloating) or all(step.step == "apply" for step in rest)

    def is_made(self, source: Source) -> bool:
        """Whether the path starts from an object that exists only while the program runs."""
        return self.steps(source)[0].step == "object"

    def _found(self, place: Hashable, source: Source) -> Parameter:
        parameter = self.known[place]
        parameter.is_read = True
        if source not in parameter.sources:
            parameter.sources.append(source)
        return parameter

    def parameters(self) -> list[Parameter]:
        """Those that the caller must give come first."""
        keywords = list(self.call.kwargs)

        def position(parameter: Parameter) -> tuple[bool, bool, bool, int]:
            key = self.steps(parameter.sources[0])[0].key if parameter.sources and parameter.is_passed else 0
            number = len(self.call.args) + keywords.index(key) if isinstance(key, str) else key
            return parameter.is_optional, not parameter.is_passed, parameter.is_result, number

        return sorted(dict.fromkeys(self.known.values()), key=position)

    def measured_array(self, number: Parameter) -> tuple[Parameter, int] | None:
        """The array and the dimension whose end a number marks, and whose size it must therefore follow."""
        for source in number.sources:
            steps = self.steps(source)
            for end in _ENDS:
                keys = [step.key for step in steps[-len(end) :]]
                if len(steps) > len(end) and tuple(None if type(key) is int else key for key in keys) == end:
                    fields = [step for step in steps[: -len(end)] if self._is_field(step)]
                    if fields and (array := self._array_in(self.find(fields[-1]))):
                        return array, keys[1]
        return None

    def _is_field(self, source: Source) -> bool:
        kind = type(self.find(source))
        return labels.is_quantity(kind) or labels.is_mesh_field(kind)

    def _array_in(self, owner: Any) -> Parameter | None:
        for array in self.known.values():
            steps = (step for source in array.sources for step in self.steps(source))
            if array.rank is not None and any(self.find(step) is owner for step in steps):
                return array
        return None
