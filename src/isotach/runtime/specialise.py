"""What sets one variant of a program apart from another: layouts, and which arrays share memory."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from isotach.backends.base import View
from isotach.ir import Buffer, Program, visit
from isotach.ir.groups import connected
from isotach.runtime import layout
from isotach.runtime.contract import Contract
from isotach.runtime.layout import Layout

# The group of an array that cannot be previewed, and so may share memory with any.
ANY_GROUP = -1


class Expected(NamedTuple):
    """What a variant expects of one array."""

    # None for a previewed array that is not there.
    layout: Layout | None
    # The position of the array that this is merged into.
    same_as: int = -1
    # Arrays that share memory have the same number here; 0 shares with none.
    group: int = 0


class Signature(NamedTuple):
    """What is expected of the arrays at entry, and of the previewed ones."""

    entry: tuple[Expected, ...]
    previews: tuple[Expected, ...]


class Observation:
    """The arrays of one call."""

    def __init__(self, contract: Contract, views: Mapping[str, View], previews: list[View | None]) -> None:
        self._views: list[View | None] = [*views.values(), *previews]
        names = list(views)
        self._is_large = large = any(layout.elements(view) >= layout.LARGE for view in views.values())
        layouts = _shared_layouts(contract, views, large)
        written = [name in contract.exclusive for name in names]
        fixed = contract.exposed.union(*contract.linked)
        dtypes = [None if name in fixed else contract.table[name].dtype for name in names]
        same_as = _merges(list(views.values()), written, dtypes)
        apart = [view if target < 0 else None for view, target in zip(views.values(), same_as, strict=True)]
        groups = _numbered(layout.conflicts(apart, written))
        entry = [Expected(layouts[name], same_as[n], groups.get(n, 0)) for n, name in enumerate(names)]
        written = [not contract.written.isdisjoint(preview.buffers) for preview in contract.previews]
        groups = _numbered(layout.conflicts(previews, written))
        later = [
            Expected(view and layout.layout_of(view, large), -1, groups.get(n, 0))
            for n, view in enumerate(previews)
        ]
        self.signature = Signature(tuple(entry), tuple(later))

    @property
    def elements(self) -> int:
        """The size of the largest array."""
        return max((layout.elements(view) for view in self._views if view), default=0)

    def suits(self, signature: Signature) -> bool:
        """Whether the variant with this signature serves the call."""
        seen = self.signature.entry + self.signature.previews
        return all(
            own[1:] == expected[1:]
            and (
                layout.suits(expected.layout, view, self._is_large)
                if expected.layout and view
                else own == expected
            )
            for own, expected, view in zip(
                seen, signature.entry + signature.previews, self._views, strict=True
            )
        )


def _shared_layouts(contract: Contract, views: Mapping[str, View], is_large: bool) -> dict[str, Layout]:
    """Each array's layout. Those that are swapped get the same one, where one suits them all."""
    layouts = {name: layout.layout_of(view, is_large) for name, view in views.items()}
    for group in contract.linked:
        members = [name for name in group if name in views]
        for candidate in [layouts[name] for name in members]:
            if all(layout.suits(candidate, views[name], is_large) for name in members):
                layouts.update(dict.fromkeys(members, candidate))
                break
    return layouts


def _merges(views: Sequence[View], written: Sequence[bool], dtypes: Sequence[str | None]) -> list[int]:
    """For each array, the first written one that is the same view, or -1. One with no dtype stays apart."""
    same_as = [-1] * len(views)
    by_address: dict[int, list[int]] = {}
    for position in sorted(range(len(views)), key=lambda position: not written[position]):
        view = views[position]
        if dtypes[position] is None or 0 in view.shape:
            continue
        targets = by_address.setdefault(view.address, [])
        alike = (n for n in targets if dtypes[n] == dtypes[position] and layout.same_view(views[n], view))
        same_as[position] = next(alike, -1)
        if same_as[position] < 0 and written[position]:
            targets.append(position)
    return same_as


def _numbered(links: Iterable[Iterable[int]]) -> dict[int, int]:
    groups = sorted((group for group in connected(links) if len(group) > 1), key=min)
    return {member: number for number, group in enumerate(groups, 1) for member in group}


def expected_later(contract: Contract, signature: Signature) -> dict[str, Expected]:
    """What the variant expects of each buffer of a later binding."""
    previewed = {
        name: (position, expected)
        for position, (preview, expected) in enumerate(
            zip(contract.previews, signature.previews, strict=True)
        )
        for name in preview.buffers
        if expected.layout
    }
    expectations = {}
    for binding in contract.traced.bindings[1:]:
        names = [array.buffer for array in binding.arrays]
        groups = _numbered(_later_links(contract, names, previewed))
        for position, name in enumerate(names):
            if name in previewed:
                shape = previewed[name][1].layout
            elif name in contract.traced.orders:
                shape = Layout(contract.traced.orders[name], True)
            else:
                shape = layout.c_layout(contract.table[name].rank)
            unknown = name not in previewed and name not in contract.traced.fresh
            expectations[name] = Expected(shape, -1, ANY_GROUP if unknown else groups.get(position, 0))
    return expectations


def _later_links(
    contract: Contract, names: list[str], previewed: Mapping[str, tuple[int, Expected]]
) -> list[Sequence[int]]:
    """Which arrays of one binding may share memory. None is merged, since a callback can part them."""
    if contract.written.isdisjoint(names):
        return []
    alike: dict[int, list[int]] = {}
    for position, name in enumerate(names):
        if name in previewed:
            preview, expected = previewed[name]
            alike.setdefault(-expected.group or preview, []).append(position)
    stored = ([n for n, name in enumerate(names) if name in group] for group in contract.traced.aliased)
    return [*alike.values(), *stored]


def specialise(contract: Contract, signature: Signature) -> Program:
    """The program with layouts and shared memory written into its buffers."""
    names = [array.buffer for array in contract.entry.arrays]
    expectations = dict(zip(names, signature.entry, strict=True))
    merged = {
        name: names[expected.same_as] for name, expected in expectations.items() if expected.same_as >= 0
    }
    table = dict(contract.table)
    for name, (shape, _, group) in (expectations | expected_later(contract, signature)).items():
        assert shape is not None
        table[name] = replace(table[name], order=shape.order, dense=shape.dense, overlap=max(group, 0))
        if group == ANY_GROUP:
            table[name] = replace(table[name], epoch=_unused_epoch(table))
    for members in contract.linked:
        if any(table[name].kind != "temporary" for name in members):
            _share_layout(table, members)
            _share_overlap(table, members)
    body = visit.rename_buffers(contract.program.body, merged) if merged else contract.program.body
    return replace(contract.program, buffers=tuple(table.values()), body=body)


def _unused_epoch(table: Mapping[str, Buffer]) -> int:
    """A buffer in an epoch of its own may overlap with every other, and leaves those as they are."""
    return max(buffer.epoch for buffer in table.values()) + 1


def _share_layout(table: dict[str, Buffer], members: list[str]) -> None:
    """Let the code for each of these names be right for the memory of any."""
    layouts = {}
    for name in members:
        buffer = table[name]
        if buffer.kind != "temporary":
            order = buffer.order or tuple(range(buffer.rank))
            layouts[name] = Layout(order, buffer.dense or buffer.kind == "result")
    first = next(iter(layouts.values()))
    dense = first.dense and all(other == first for other in layouts.values())
    for name in members:
        buffer = table[name]
        own = layouts[name].order if buffer.kind == "result" else first.order
        # A temporary that is swapped with the caller's memory is private no longer.
        kind = "result" if buffer.kind == "temporary" else buffer.kind
        table[name] = replace(buffer, kind=kind, order=own, dense=dense)


def _share_overlap(table: dict[str, Buffer], members: list[str]) -> None:
    """Let each of these names overlap with whatever the memory of any does."""
    epochs = {table[name].epoch for name in members}
    groups = {table[name].overlap for name in members} - {0}
    if len(epochs) > 1:
        own_epoch = _unused_epoch(table)
        table.update({name: replace(table[name], epoch=own_epoch, overlap=1) for name in members})
    elif groups:
        for name, buffer in table.items():
            if name in members or (buffer.epoch in epochs and buffer.overlap in groups):
                table[name] = replace(buffer, overlap=min(groups))
