"""A function with rules of its own may vary with its arguments alone, since the rules know of no more."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from isotach.backends.base import KeepsArrays
from isotach.derivatives.pointers import operand_names
from isotach.derivatives.reach import Reach
from isotach.derivatives.sharing import key_of, member_path, view_of
from isotach.errors import CompileError
from isotach.frontend.python.core.state import Trace
from isotach.ir import (
    Allocate,
    Block,
    BufferRef,
    Expr,
    For,
    HostCall,
    Kernel,
    ObjectRef,
    Operand,
    Parallel,
    Rebind,
    Stmt,
    Store,
    While,
    visit,
)
from isotach.runtime import layout
from isotach.runtime.binder import Finder
from isotach.runtime.binding import ObjectInput, Source, Traced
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
    # The results that Python would give as views of another array, each with that array's buffer.
    views: tuple[tuple[str, str], ...]
    # The function if it stays in Python, its `vjp`, and the objects that they are given.
    in_python: Any = field(compare=False)
    vjp: Any = field(compare=False)
    objects: tuple[Any, ...] = field(compare=False)

    def is_no_copy(self, name: str) -> bool:
        return name not in self.copies


@dataclass(frozen=True)
class _OutOfReach:
    """Raises if code can get at what changes. Which objects are one may differ from call to call."""

    function: Any
    by_name: bool
    error: Callable[[str], CompileError]
    # The paths of the arrays that change; and those of the members that do, each with its key.
    arrays: tuple[str, ...]
    members: tuple[tuple[str, Any], ...]

    def __call__(self, *operands: Any) -> None:
        """Takes the arrays, the members' owners, and the objects that the code is given."""
        owners = operands[len(self.arrays) :]
        reach = Reach((self.function, *owners[len(self.members) :]), self.by_name)
        near = list(map(view_of, reach.arrays()))
        for path, array in zip(self.arrays, operands if near else (), strict=False):
            if any(map(partial(layout.may_share, view_of(array)), near)):
                raise self.error(repr(path))
        for (path, key), owner in zip(self.members, owners, strict=False):
            if reach.can_read(owner, key):
                raise self.error(repr(path))


class HiddenInputs:
    def __init__(self, t: Trace, traced: Traced, find: Finder, inputs: set[str], context: Context) -> None:
        self._t, self._traced, self._find, self._inputs, self._context = t, traced, find, inputs, context
        # The objects that the program must hold from its entry, for the checks.
        self.held: list[ObjectInput] = []

    def checked(self, begin: Boundary, body: Block, end: Boundary, is_forward: bool) -> Block:
        """Raises if such a function gets at what varies in another way, now or at the start of a later call.

        After the outermost derivative, the copies of its arguments are not needed.
        """
        if not (calls := [stmt for stmt in visit.statements(body) if isinstance(stmt, OwnRules)]):
            return (begin, *body, end)
        flow, inputs = Flow(body, self._context), [port.element for port in begin.ports]
        varied, useful = flow.varied(inputs), flow.useful(port.element for port in end.ports)
        written, checks = set(visit.buffers_written(body)), dict[object, Stmt]()
        for call in calls:
            is_useful = not useful.isdisjoint(call.writes)
            needs_vjp = not is_forward and is_useful and not varied.isdisjoint(call.writes)
            if call.in_python:
                why = "it stays in Python and can reach {}, which varies or changes"
                checks |= self._out_of_reach(call, call.in_python, varied | self._inputs | written, why, body)
            if _tells_views_from_copies(call, body):
                why = "it returns an array that has another name, and one of the two is then changed in place"
                raise _error(call, why, "return a copy")
            if is_useful and self._has_other_inputs(call, body, flow, inputs, varied):
                raise _error(call, "an input reaches it by more than its positional arguments")
            if needs_vjp or (call.in_python and not is_forward):
                self._refuse_changing_objects(call, body)
            if needs_vjp:
                why = "its vjp runs after the model, which changes {}"
                checks |= self._out_of_reach(call, call.vjp, written, why, body)
        body = body if self._context.is_inner else _without_copies(body, calls)
        return (*checks.values(), begin, *body, end)

    def _has_other_inputs(
        self, call: OwnRules, body: Block, flow: Flow, inputs: list[Expr], varied: set[str]
    ) -> bool:
        stores = (s for s in visit.statements(body) if isinstance(s, Store) and s.buffer in call.writes)
        read = operand_names(call.args).difference(call.writes).union(leaves(s.value for s in stores))
        # In a loop it may read what it gave before.
        starts = [*inputs, *map(self._context.element, varied.intersection(call.writes))]
        return not read.isdisjoint(flow.varied(starts, call.is_no_copy))

    def _out_of_reach(
        self, call: OwnRules, function: Any, changing: set[str], why: str, body: Block
    ) -> dict[object, Stmt]:
        """Check now that `function` can get at nothing that changes, and give the call that does so later."""
        entry = self._traced.bindings[0]
        arrays = [(source, name) for source, name in entry.arrays if name in changing]
        members = [
            (s.parent, key_of(s), s.path) for s, v, _ in entry.scalars if s.parent and v.value in changing
        ]
        for key, owners in self._t.memory.written.items():
            members += ((owner.source, key, member_path(owner, key)) for owner in owners)
        check = _OutOfReach(
            function,
            # A model's object holds its state too, so of that only what a rule names counts.
            function is not call.in_python,
            partial(_reach_error, _error(call, ""), why),
            tuple(source.path for source, _ in arrays),
            tuple((path, key) for _, key, path in members),
        )
        within = _made_of(call, body)[0]
        given = [(source, name) for source, name in entry.objects if ObjectRef(name) in within]
        sources = (*(s for s, _ in arrays), *(s for s, *_ in members), *(s for s, _ in given))
        check(*map(self._find, sources), *call.objects)
        operands: tuple[Operand, ...] = (
            *(BufferRef(name) for _, name in arrays),
            *(self._hold(owner) for owner, *_ in members),
            *(ObjectRef(name) for _, name in given),
        )
        number = self._context.function(KeepsArrays(check))
        return {(id(function), operands): HostCall("library", number, "check", operands, loc=call.loc)}

    def _hold(self, source: Source) -> ObjectRef:
        if not (found := next((own for own in self.held if own.source is source), None)):
            self.held.append(found := ObjectInput(source, self._context.names.fresh("owner")))
        return ObjectRef(found.name)

    def _refuse_changing_objects(self, call: OwnRules, body: Block) -> None:
        """Those that the program itself makes, which the entry knows nothing of."""
        objects, makers = _made_of(call, body)
        loops = [stmt for stmt in visit.statements(body) if isinstance(stmt, For | While)]
        if any(stmt is maker for stmt in visit.statements(loops) for maker in makers):
            raise _error(call, "it is needed after the loop, which makes an object for it in each step")
        objects -= {ObjectRef(name) for _, name in self._traced.bindings[0].objects}
        names = Reach((call.vjp, *call.objects), by_name=True).names if objects else ()
        changed = [repr(key) for key in self._traced.stored_keys if key in names]
        for maker in makers:
            if not set(visit.buffers_named(maker)).isdisjoint(visit.buffers_written(_after(maker, body))):
                changed.append("an array in an object that it is given")
        if changed:
            raise _error(call, f"it is needed after the model, which changes {min(changed)}")


def _made_of(call: OwnRules, body: Block) -> tuple[set[ObjectRef], list[HostCall]]:
    """The objects that it is given and those within them, and the calls that make any of these."""
    objects, makers = {arg for arg in call.args if isinstance(arg, ObjectRef)}, []
    for stmt in reversed(list(visit.outer_statements(body))):
        if isinstance(stmt, HostCall) and not objects.isdisjoint(stmt.results):
            objects.update(arg for arg in stmt.args if isinstance(arg, ObjectRef))
            makers.append(stmt)
    return objects, makers


def _after(first: Stmt, block: Block) -> list[Stmt]:
    """The simple statements that may follow one, in order. The loops around it come round once more."""
    place = next(n for n, stmt in enumerate(block) if any(s is first for s in visit.statements((stmt,))))
    around, found = block[place], []
    if around is not first:
        inner = next(own for own in visit.blocks(around) if any(s is first for s in visit.statements(own)))
        found = [*_after(first, inner), *(inner if isinstance(around, For | While) else ())]
    return [stmt for stmt in visit.statements((*found, *block[place + 1 :])) if not visit.blocks(stmt)]


def _tells_views_from_copies(call: OwnRules, body: Block) -> bool:
    """Whether a result that is really a view is changed, or is read after its base has been."""
    for view, base in call.views:
        views, bases, is_stale = {view}, {base}, False
        for stmt in _after(call, body):
            if isinstance(stmt, Rebind):
                for names in (views, bases):
                    moved = [t for t, s in zip(stmt.targets, stmt.sources, strict=True) if s in names]
                    names.difference_update(stmt.targets)
                    names.update(moved)
            elif isinstance(stmt, Allocate):
                views.discard(stmt.buffer)
                bases.discard(stmt.buffer)
            else:
                read, written = visit.buffers_read((stmt,)), visit.buffers_written((stmt,))
                if not views.isdisjoint(written) or (is_stale and not views.isdisjoint(read)):
                    return True
                is_stale = is_stale or not bases.isdisjoint(written)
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


def _reach_error(start: CompileError, why: str, path: str) -> CompileError:
    """The call itself would keep the user's objects alive."""
    return CompileError(start.message + why.format(path), start.location, start.hint)
