"""A function with rules of its own may vary with its arguments alone, since the rules know of no more."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import dropwhile
from typing import Any

from isotach.backends.base import View
from isotach.derivatives.pointers import operand_names
from isotach.derivatives.reach import arrays_among, can_read, reachable
from isotach.derivatives.sharing import key_of, view_of
from isotach.errors import CompileError
from isotach.frontend.python.core.state import Trace
from isotach.ir import (
    Allocate,
    Block,
    For,
    HostCall,
    Kernel,
    ObjectRef,
    Parallel,
    Rebind,
    Stmt,
    Store,
    While,
    visit,
)
from isotach.runtime import layout
from isotach.runtime.binder import Finder
from isotach.runtime.binding import Source, Traced
from isotach.transforms.differentiation import Boundary, Context, Flow, Linearisation
from isotach.transforms.differentiation.activity import leaves

_PASS_THEM = (
    "pass what it reads as positional arguments: floats and arrays, or tuples, lists and dicts of them"
)


@dataclass(frozen=True, slots=True, kw_only=True)
class OwnRules(Linearisation):
    """Marks a call of such a function."""

    # The buffers of its arguments, which nothing else reads.
    copies: frozenset[str]
    # Those that are copies of whole arrays.
    whole: frozenset[str]
    # The results that Python would give as views of an argument, each with that argument's buffer.
    views: tuple[tuple[str, str], ...]
    # The function if it stays in Python, its `vjp`, and the objects that they are given.
    in_python: Any = field(compare=False)
    vjp: Any = field(compare=False)
    objects: tuple[Any, ...] = field(compare=False)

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

    def refuse(self, begin: Boundary, body: Block, end: Boundary, is_forward: bool) -> Block:
        """Raises if such a function gets at what varies in another way. Then its copies are not needed."""
        statements = list(visit.statements(body))
        if not (calls := [stmt for stmt in statements if isinstance(stmt, OwnRules)]):
            return (begin, *body, end)
        flow, inputs = Flow(body, self.context), [port.element for port in begin.ports]
        varied, useful = flow.varied(inputs), flow.useful(port.element for port in end.ports)
        written = set(visit.buffers_written(body))
        loops = [stmt for stmt in statements if isinstance(stmt, For | While)]
        remade = {r for s in visit.statements(loops) if isinstance(s, HostCall) for r in s.results}
        for call in calls:
            if call.in_python and (path := next(self._reached(call, varied | self.inputs | written), None)):
                raise _error(call, f"it stays in Python and can reach {path}, which varies or changes")
            if _tells_views_from_copies(call, statements):
                why = "it returns its argument, and one of the two is then changed in place"
                raise _error(call, why, "return a copy")
            stores = (s for s in statements if isinstance(s, Store) and s.buffer in call.writes)
            read = operand_names(call.args).difference(call.writes).union(leaves(s.value for s in stores))
            # In a loop it may read what it gave before.
            starts = [*inputs, *map(self.context.element, varied.intersection(call.writes))]
            is_useful = not useful.isdisjoint(call.writes)
            if is_useful and not read.isdisjoint(flow.varied(starts, call.is_no_copy)):
                raise _error(call, "an input reaches it by more than its positional arguments")
            needs_vjp = not is_forward and is_useful and not varied.isdisjoint(call.writes)
            runs_later = needs_vjp or (call.in_python and not is_forward)
            if runs_later and any(isinstance(arg, ObjectRef) and arg in remade for arg in call.args):
                raise _error(call, "it is needed after the loop, which makes an object for it in each step")
            if needs_vjp and (path := next(self._read_later(call, written), None)):
                raise _error(call, f"its vjp runs after the model, which changes {path}")
        return (begin, *_without_copies(body, calls), end)

    def _shared(self, objects: Mapping[int, Any], buffers: set[str]) -> Iterator[Source]:
        near = list(map(view_of, arrays_among(objects)))
        for source, name in self.traced.bindings[0].arrays:
            if name in buffers and any(layout.may_share(self.views[name], view) for view in near):
                yield source

    def _reached(self, call: OwnRules, changing: set[str]) -> Iterator[str]:
        objects, names = reachable((call.in_python, *call.objects))
        yield from (repr(source.path) for source in self._shared(objects, changing))
        for source, variable, _ in self.traced.bindings[0].scalars:
            parent = source.parent if variable.value in changing else None
            if parent is not None and can_read(objects, names, self.find(parent), key_of(source)):
                yield repr(source.path)
        for key, owners in self.t.memory.written.items():
            yield from (repr(o.source.path) for o in owners if can_read(objects, names, o.sample, key))

    def _read_later(self, call: OwnRules, written: set[str]) -> Iterator[str]:
        """A model's object holds its state too, so of that only what the rule names counts."""
        own, names = reachable((call.vjp,))
        yield from (repr(source.path) for source in self._shared(own, written))
        objects = reachable(call.objects)[0]
        yield from (repr(source.path) for source in self._shared(objects, written) if key_of(source) in names)
        has_objects = any(isinstance(arg, ObjectRef) for arg in call.args)
        for key, owners in self.t.memory.written.items():
            if any(can_read(own, names, owner.sample, key) for owner in owners):
                yield repr(key)
        yield from map(repr, names.intersection(self.traced.stored_keys) if has_objects else ())


def _tells_views_from_copies(call: OwnRules, statements: list[Stmt]) -> bool:
    """Whether a result that is really a view is changed, or is read after its base has been."""
    changed: set[str] = set()
    for stmt in dropwhile(lambda stmt: stmt is not call, statements) if call.views else ():
        if stmt is not call and not visit.blocks(stmt) and not isinstance(stmt, Rebind | Allocate):
            read, written = visit.buffers_read((stmt,)), visit.buffers_written((stmt,))
            if any(view in written or (view in read and base in changed) for view, base in call.views):
                return True
            changed.update(written)
    return False


def _without_copies(body: Block, calls: list[OwnRules]) -> Block:
    """A whole array can stand for its copy, if the call has it only once."""
    owner = {name: call for call in calls for name in call.copies}
    originals: dict[str, str] = {}
    taken = {id(call): set(visit.buffers_named(call)) for call in calls}
    for store in visit.statements(body):
        if isinstance(store, Store) and store.buffer in owner and store.value.op == "load":
            call, name = owner[store.buffer], store.value.value
            if (
                store.buffer in call.whole
                and store.value.args == store.indices
                and name not in taken[id(call)]
            ):
                originals[store.buffer] = name
                taken[id(call)].add(name)

    def kept(block: Block) -> Iterator[Stmt]:
        for stmt in block:
            if not (isinstance(stmt, Allocate | Store) and stmt.buffer in originals):
                stmt = visit.map_blocks(stmt, kept)
                yield from [stmt] * (not isinstance(stmt, Kernel | Parallel) or bool(stmt.body))

    return visit.rename_buffers(tuple(kept(body)), originals)


def _error(call: OwnRules, why: str, hint: str = _PASS_THEM) -> CompileError:
    return CompileError(f"'{call.name}' has a derivative of its own, but {why}", call.loc, hint)
