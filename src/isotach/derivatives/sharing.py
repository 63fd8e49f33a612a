"""Inputs that share memory, or are one number by two paths. They vary together, so they become one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from types import CellType
from typing import Any

from isotach.backends.base import View, host_view
from isotach.backends.gpu import foreign
from isotach.errors import CompileError
from isotach.frontend.python.core.values import Found
from isotach.frontend.python.memory import datamodel
from isotach.ir import (
    Allocate,
    Block,
    Expr,
    HostCall,
    Kernel,
    Return,
    Stmt,
    Store,
    box,
    build,
    substitution,
    visit,
    walk,
)
from isotach.ir.groups import connected, rebound_together
from isotach.runtime import layout
from isotach.runtime.binder import Finder
from isotach.runtime.binding import Guard, Sharing, Source, Traced
from isotach.transforms.differentiation import Boundary, Context, Linearisation
from isotach.transforms.differentiation.emission import filled, stage, zero


def with_numbers_joined(traced: Traced, inputs: set[str], find: Finder) -> Traced:
    """A number that an object holds may be read by other paths too."""
    entry, same, guards = traced.bindings[0], dict[str, Expr](), []
    for source, variable, _ in entry.scalars:
        if variable.value not in inputs or source.parent is None:
            continue
        owner, key = find(source.parent), key_of(source)
        if key_in(owner, key) != key:
            guards.append(Guard(source.parent, "length", len(owner)))
        for other, twin, _ in entry.scalars:
            if twin is variable or twin.dtype != variable.dtype or not other.parent:
                continue
            theirs = find(other.parent)
            if key_in(theirs, key_of(other)) != key_of(other):
                guards.append(Guard(other.parent, "length", len(theirs)))
            if key_in(theirs, key_of(other)) != key_in(owner, key) or isinstance(owner, tuple):
                continue
            if isinstance(owner, type):
                is_same = inherits(theirs, key, owner)
                holds = partial(_inherits_as_before, key, owner, is_same)
                guards += (Guard(source.parent, "is", owner), Guard(other.parent, "predicate", holds))
            else:
                is_same = _is_one_place(source, other, find, guards)
            same.update({twin.value: same.get(variable.value, variable)} if is_same else {})
    for node in walk(entry.conditions):
        if node.op == "eq" and not node.free.isdisjoint(same):
            raise CompileError(
                f"the value of '{min(node.free & same.keys())}' is compiled in, so it has no derivative"
            )
    join = substitution(same)
    program = replace(traced.program, body=tuple(visit.map_exprs(stmt, join) for stmt in traced.program.body))
    bindings = (replace(entry, guards=(*entry.guards, *guards)), *traced.bindings[1:])
    return replace(traced, program=program, bindings=bindings)


def _is_one_place(first: Source, second: Source, find: Finder, guards: list[Guard]) -> bool:
    """Whether two steps with one key read the same number. An attribute is an item of a `__dict__`."""

    def are_one(a: Source | None, b: Source | None) -> bool:
        assert a is not None and b is not None
        guards.append(Guard(b, "same" if find(a) is find(b) else "distinct", a))
        return find(a) is find(b)

    if (first.step == "item") == (second.step == "item") and are_one(first.parent, second.parent):
        return True
    mine, theirs = _storage(first, find), _storage(second, find)
    if not (mine and theirs and are_one(mine, theirs)):
        return False
    key, is_there = key_of(first), key_of(first) in find(mine)
    guards.append(Guard(mine, "predicate", lambda items: (key in items) == is_there))
    return is_there


def _storage(source: Source, find: Finder) -> Source | None:
    """The container in which a step looks."""
    if source.step == "item" or source.parent is None:
        return source.parent
    cls = type(find(source.parent))
    getter = None if issubclass(cls, type) else datamodel.dict_getter(cls)
    is_slot = isinstance(datamodel.lookup(cls, str(key_of(source))), datamodel.SLOTS)
    return source.parent.apply(getter) if getter and not is_slot else None


def view_of(array: Any) -> View:
    return host_view(array) or foreign.describe(array).view


def key_of(source: Source) -> object:
    """The attribute or key that a step reads."""
    return source.key.args[0] if source.step == "apply" and getattr(source.key, "args", None) else source.key


def key_in(owner: object, key: Any) -> Any:
    """One spelling for each item of a list."""
    return key + len(owner) if isinstance(owner, list) and isinstance(key, int) and key < 0 else key


def inherits(value: object, key: object, cls: type) -> bool:
    """Whether an attribute of an object or a class would follow an assignment to that of `cls`."""
    for holder in value.__mro__ if isinstance(value, type) else (value, *type(value).__mro__):
        if holder is cls or key in getattr(holder, "__dict__", ()):
            return holder is cls
    return False


def _inherits_as_before(key: object, cls: type, before: bool, value: object) -> bool:
    return inherits(value, key, cls) == before


def with_arrays_joined(
    traced: Traced, inputs: set[str], views: Mapping[str, View], context: Context
) -> Traced:
    program = traced.program
    linked = rebound_together(visit.outer_statements(program.body))
    watched = {*inputs, *visit.buffers_written(program.body), *(name for group in linked for name in group)}
    sharing = Sharing(frozenset(watched & views.keys()), layout.sharing(views, watched))
    body, swapped = program.body, {name for group in linked for name in group}
    for group in connected(pair[:2] for pair in sharing.pattern):
        paths = " and ".join(f"'{name}'" for name in group[:2])
        if len({context.table[name].dtype for name in group}) > 1 or not swapped.isdisjoint(group):
            raise ValueError(f"{program.name}: {paths} share memory, but are swapped or differ in type")
        if all(layout.same_view(views[group[0]], views[name]) for name in group):
            first = max(group, key=lambda name: views[name].writeable)
            rename = partial(visit.rename_buffers, names=dict.fromkeys(group, first))
            body = tuple(redirected(body, context, lambda stmt, rename=rename: rename((stmt,))))  # type: ignore[misc]
        elif all(layout.is_aligned(view, view.itemsize) for view in map(views.__getitem__, group)):
            body = _flattened(body, {name: views[name] for name in group}, context)
        else:
            raise ValueError(f"{program.name}: {paths} share memory, but their elements do not line up")
    return replace(traced, program=replace(program, body=body), sharing=sharing)


def redirected(body: Block, context: Context, change: Callable[[Stmt], Iterable[Stmt]]) -> Iterator[Stmt]:
    """Change all that computes. Python is still handed the very objects that it gave."""
    for stmt in body:
        computes = isinstance(stmt, Kernel | Boundary | Linearisation)
        if computes or (isinstance(stmt, HostCall) and stmt.function in context.repeatable):
            yield from change(stmt)
        else:
            own = visit.map_own_exprs(stmt, lambda value: visit.own_exprs(list(change(Return(value)))[-1])[0])
            yield visit.map_blocks(own, lambda inner: redirected(inner, context, change))


def _flattened(body: Block, views: Mapping[str, View], context: Context) -> Block:
    """The views become parts of one vector, and each store goes to both."""
    dtype, size = context.table[next(iter(views))].dtype, next(iter(views.values())).itemsize
    low, high = (
        pick(layout.span(view)[end] for view in views.values()) for end, pick in enumerate((min, max))
    )
    flat, loc = context.temporary("memory", dtype, 1), body[0].loc

    def place(element: Expr) -> Expr:
        if (view := views.get(element.value)) is None:
            return element
        steps = (index * (stride // size) for index, stride in zip(element.args, view.strides, strict=True))
        return build.load(flat, dtype, (sum(steps, build.const((view.address - low) // size)),))

    def store(stmt: Store) -> Block:
        element = place(visit.element(stmt))
        return (replace(stmt, buffer=element.value, indices=element.args),)

    def copy(name: str, target: Expr, value: Expr) -> Stmt:
        return Kernel("shared", (stage(box(context.shape(name)), target, value, loc),), loc=loc)

    def change(stmt: Stmt) -> Iterator[Stmt]:
        whole = (
            [name for name in visit.buffers_named(stmt) if name in views]
            if isinstance(stmt, HostCall)
            else []
        )
        names = {name: context.temporary("view", dtype, context.table[name].rank) for name in whole}
        for name, own in names.items():
            yield Allocate(own, context.shape(name), loc=loc)
            yield copy(name, context.element(own), place(context.element(name)))
        yield visit.rename_named(visit.map_accesses((stmt,), place, store)[0], names)
        for name in visit.buffers_written((stmt,)):
            if name in names:
                yield copy(name, place(context.element(name)), context.element(names[name]))
            if name in views:
                yield copy(name, context.element(name), place(context.element(name)))

    allocate, clear = filled(context, flat, (build.const((high - low) // size),), zero(dtype), loc)
    gathered = [copy(name, place(context.element(name)), context.element(name)) for name in views]
    return (allocate, Kernel("shared", (clear,), loc=loc), *gathered, *redirected(body, context, change))


def member_path(owner: Found, key: Any) -> str:
    if owner.cls is CellType:
        return owner.source.path
    is_item = issubclass(owner.cls, dict | list)
    return (owner.source.item(key) if is_item else owner.source.attribute(str(key))).path
