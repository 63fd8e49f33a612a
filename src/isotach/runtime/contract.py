"""What a traced program demands of a call, worked out once."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from isotach.backends.base import View
from isotach.ir import Buffer, BufferRef, Expr, HostCall, Return, Stmt, visit, walk
from isotach.ir.groups import rebound_together
from isotach.runtime import layout
from isotach.runtime.binder import (
    Finder,
    Inputs,
    Mismatch,
    Viewer,
    broken_condition,
    checked_view,
    find_inputs,
    unseen_steps,
)
from isotach.runtime.binding import Source, Traced


class Form(NamedTuple):
    positional: int
    keywords: tuple[str, ...]


class Preview(NamedTuple):
    """An array that later bindings will look for, and the buffers that they will give it to."""

    source: Source
    buffers: list[str]


def access_path(name: str) -> str:
    """What users call a buffer. One that is found again is named `path@epoch`, a namesake `path#2`."""
    return re.sub(r"([@#]\d+)+$", "", name)


def exposed_buffers(statements: Iterable[Stmt]) -> list[str]:
    """The buffers that reach Python as objects."""
    operands: list[Any] = []
    for stmt in statements:
        operands += (
            stmt.args if isinstance(stmt, HostCall) else [stmt.value] if isinstance(stmt, Return) else []
        )
    return [operand.buffer for operand in operands if isinstance(operand, BufferRef)]


class Contract:
    def __init__(self, traced: Traced, form: Form, view_of: Viewer) -> None:
        self.traced = traced
        self.form = form
        self.view_of = view_of
        self.program = traced.program
        self.entry = traced.bindings[0]
        self.table = self.program.buffer_table()
        outer = list(visit.outer_statements(self.program.body))
        self.has_callbacks = any(isinstance(stmt, HostCall) and stmt.kind == "callback" for stmt in outer)
        self.exposed = frozenset(exposed_buffers(outer))
        self.linked = rebound_together(outer)
        written = set(visit.buffers_written(self.program.body))
        self.written = written.union(*(group for group in self.linked if not written.isdisjoint(group)))
        # The arrays of which a variant must know what they share memory with.
        self.exclusive = self.written | traced.sharing.watched if traced.sharing else self.written
        # Only Python can check how they do.
        self.has_pattern = bool(traced.sharing and traced.sharing.pattern)
        self.paths = {name: source.path for binding in traced.bindings for source, name in binding.arrays}
        self.previews = _previews(traced, self.table)

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Inputs:
        """The inputs at entry. Raises Mismatch, or ValueError for an output that cannot be written."""
        inputs = find_inputs(self.entry, self.table, Finder(args, kwargs, {}), self.view_of)
        if broken := broken_condition(self.entry, inputs.arrays, inputs.scalars):
            raise Mismatch(ValueError, self.unmet(broken))
        if (
            self.traced.sharing
            and layout.sharing(inputs.views, self.exclusive) != self.traced.sharing.pattern
        ):
            raise Mismatch(ValueError, "other arrays share memory")
        self.check_outputs(inputs.views)
        return inputs

    def fetch(self, number: int, find: Finder) -> Inputs:
        """The inputs of a later binding, whose conditions are the caller's to check."""
        try:
            inputs = find_inputs(self.traced.bindings[number], self.table, find, self.view_of)
        except Mismatch as mismatch:
            raise self.changed_in_mid_call(mismatch.kind, str(mismatch)) from mismatch.__cause__
        self.check_outputs(inputs.views)
        return inputs

    def changed_in_mid_call(self, kind: type[Exception], fact: str) -> Exception:
        return kind(
            f"{self.program.name} cannot go on after a callback: {fact}, and the compiled code depends on "
            "that. Make this change between calls."
        )

    def unmet(self, condition: Expr) -> str:
        from isotach.ir.printer import format_expr

        scalars = {
            scalar.var: scalar.source.path for binding in self.traced.bindings for scalar in binding.scalars
        }
        paths = [
            self.paths.get(node.value[0]) if node.op == "size" else scalars.get(node)
            for node in walk((condition,))
        ]
        names = ", ".join(f"'{path}'" for path in dict.fromkeys(paths) if path)
        text = re.sub(r"@\d+", "", format_expr(condition))
        return f"{text} does not hold" + (f" for {names}" if names else "")

    def check_outputs(self, views: Mapping[str, View]) -> None:
        for name, view in views.items():
            if name in self.written and (fault := layout.why_unwritable(view)):
                raise ValueError(f"'{self.paths[name]}' is written by {self.program.name}, but {fault}")

    def preview(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[View | None]:
        """What the later bindings would find now; None where that is no array that they could use."""
        find = Finder(args, kwargs, {})
        views: list[View | None] = []
        for source, (name, *_) in self.previews:
            try:
                view = checked_view(find(source), self.table[name], source.path, self.view_of)
            except Mismatch:
                views.append(None)
            else:
                views.append(
                    view if layout.is_aligned(view, layout.alignment(self.table[name].dtype)) else None
                )
        return views


def _previews(traced: Traced, table: Mapping[str, Buffer]) -> list[Preview]:
    """One preview for each distinct way to an array of a later binding that can be taken at entry."""
    origins = {name: source for binding in traced.bindings[::-1] for source, name in binding.objects}
    distinct: dict[Hashable, Source] = {}
    merged: dict[Source, Source | None] = {}

    def merge(source: Source) -> Source | None:
        for step in unseen_steps(source, merged):
            parent = merged[step.parent] if step.parent else None
            merged[step] = None
            if step.step == "object":
                merged[step] = merge(origins[step.key]) if step.key in origins else None
            elif parent or not step.parent:
                key = (step.key,) if type(step.key) in (str, int) else id(step.key)
                merged[step] = distinct.setdefault((step.step, key, parent), replace(step, parent=parent))
        return merged[source]

    previews: dict[Hashable, Preview] = {}
    for binding in traced.bindings[1:]:
        for source, name in binding.arrays:
            if name not in traced.fresh and (way := merge(source)):
                key = way, table[name].dtype, table[name].rank
                previews.setdefault(key, Preview(way, [])).buffers.append(name)
    return list(previews.values())
