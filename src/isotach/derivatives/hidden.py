"""A function with rules of its own may vary with its arguments alone, since the rules know of no more."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from isotach.backends.base import View
from isotach.derivatives.reach import arrays_among, is_namespace, reachable
from isotach.derivatives.sharing import key_of, view_of
from isotach.errors import CompileError
from isotach.frontend.python.core.state import Trace
from isotach.ir import Block, Store, visit
from isotach.runtime import layout
from isotach.runtime.binder import Finder
from isotach.runtime.binding import Traced
from isotach.transforms.differentiation import Boundary, Context, Flow, Linearisation
from isotach.transforms.differentiation.activity import leaves


@dataclass(frozen=True, slots=True, kw_only=True)
class OwnRules(Linearisation):
    """Marks a call of such a function."""

    # The buffers of its arguments, which nothing else reads.
    copies: frozenset[str]
    # The function and the objects that it is given, if it stays in Python.
    reach: tuple[Any, ...] = field(compare=False)

    def is_no_copy(self, name: str) -> bool:
        return name not in self.copies


@dataclass(frozen=True)
class HiddenInputs:
    t: Trace
    traced: Traced
    find: Finder
    inputs: set[str]
    views: Mapping[str, View]
    context: Context

    def refuse(self, begin: Boundary, body: Block, end: Boundary) -> Block:
        """Raises if such a function gets at what varies in another way. Gives back what it is given."""
        statements = list(visit.statements(body))
        if calls := [stmt for stmt in statements if isinstance(stmt, OwnRules)]:
            flow, inputs = Flow(body, self.context), [port.element for port in begin.ports]
            useful = flow.useful(port.element for port in end.ports)
            varied = flow.varied(inputs)
            changing = varied.union(self.inputs, visit.buffers_written(body))
            for call in calls:
                stores = (s for s in statements if isinstance(s, Store) and s.buffer in call.writes)
                # In a loop it may read what it gave before.
                starts = [*inputs, *map(self.context.element, varied.intersection(call.writes))]
                around = flow.varied(starts, call.is_no_copy)
                read = around.intersection(leaves(store.value for store in stores))
                if read and not useful.isdisjoint(call.writes):
                    raise _error(call, "an input reaches it by more than its positional arguments")
                if path := next(self._reached(call, changing), None):
                    raise _error(call, f"it stays in Python and can reach {path}, which varies or changes")
        return (begin, *body, end)

    def _reached(self, call: OwnRules, changing: set[str]) -> Iterator[str]:
        objects, names = reachable(call.reach)
        near, entry = list(map(view_of, arrays_among(objects))), self.traced.bindings[0]
        for source, name in entry.arrays:
            if name in changing and any(layout.may_share(self.views[name], view) for view in near):
                yield repr(source.path)

        def can_read(owner: object, key: object) -> bool:
            return id(owner) in objects and (key in names or not is_namespace(owner))

        for source, variable, _ in entry.scalars:
            is_varied = variable.value in changing
            if is_varied and source.parent is not None and can_read(self.find(source.parent), key_of(source)):
                yield repr(source.path)
        for key, owners in self.t.memory.written.items():
            yield from (repr(owner.source.path) for owner in owners if can_read(owner.sample, key))


def _error(call: OwnRules, why: str) -> CompileError:
    return CompileError(
        f"'{call.name}' has a derivative of its own, but {why}",
        call.loc,
        "pass what it reads as positional arguments: floats and arrays, or tuples, lists and dicts of them",
    )
