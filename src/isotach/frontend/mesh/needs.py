"""Where a field is needed, in terms of run-time values, and the checks that arrays reach that far."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from isotach.analysis.ranges import not_above
from isotach.errors import Location
from isotach.frontend.mesh.dimensions import Dimension
from isotach.frontend.mesh.graph import Array, Box, Table
from isotach.ir import (
    Allocate,
    Assign,
    Buffer,
    Expr,
    Kernel,
    Names,
    Require,
    Stmt,
    Store,
    build,
    substitute,
    walk,
)
from isotach.ir.affine import at_most
from isotach.ir.types import INDEX, UNSIGNED

Span = tuple[Expr, Expr]

# Longer bounds are assigned to variables; shorter ones stay in view of the passes.
_MOST_NODES = 12
# Beyond any array, yet far from overflow: wild table entries are cut to this before they are compared.
_FAR = 1 << 48


class Need(NamedTuple):
    """A box of points, needed only if all conditions hold. When they do, no span is empty."""

    conditions: tuple[Expr, ...]
    spans: dict[Dimension, Span]

    def only(self, dims: tuple[Dimension, ...]) -> Need:
        return Need(self.conditions, {dim: self.spans[dim] for dim in dims})

    def key(self, dims: tuple[Dimension, ...]) -> Hashable:
        return self.conditions, *(self.spans[dim] for dim in dims)


def has_points(span: Span) -> Expr:
    """Written so that shifting the span leaves the expression as it is."""
    return build.TRUE if at_most(span[0] + 1, span[1]) else build.compare("gt", span[1] - span[0], 0)


def _with(conditions: Iterable[Expr], more: Expr) -> tuple[Expr, ...]:
    return tuple(dict.fromkeys(c for c in (*conditions, more) if c is not build.TRUE))


def _implies(first: Sequence[Expr], second: Sequence[Expr]) -> bool:
    return all(condition in first for condition in second)


class _Reach(NamedTuple):
    table: Table
    slots: tuple[int, ...]
    rows: Span
    spare: Expr


class Ranges:
    """The bounds of one program. All are computed and checked before its first store."""

    def __init__(self, names: Names) -> None:
        self._names = names
        self._variables: dict[Expr, Expr] = {}
        self._reaches: dict[_Reach, Span] = {}
        self._splits: list[tuple[Need, list[Need]]] = []
        self._uses: dict[tuple[Array, Dimension, bool], list[tuple[tuple[Expr, ...], Span]]] = {}
        self._locations: dict[tuple[Array, Dimension, bool], Location | None] = {}

    def named(self, value: Expr) -> Expr:
        nodes = walk([value])
        if len(nodes) <= _MOST_NODES and all(node.op != "blend" for node in nodes):
            return value
        if value not in self._variables:
            self._variables[value] = build.var(self._names.fresh("bound"), value.dtype)
        return self._variables[value]

    def narrow(self, need: Need, dim: Dimension, start: Expr | None, stop: Expr | None) -> Need | None:
        """The part of `need` within the limits; None if that is surely empty."""
        old = need.spans[dim]
        low = old[0] if start is None else build.maximum(old[0], start)
        high = old[1] if stop is None else build.minimum(old[1], stop)
        if (low, high) == old:
            return need
        if at_most(high, low):
            return None
        span = (self.named(low), self.named(high))
        implied = has_points(old)
        conditions = _with((c for c in need.conditions if c is not implied), has_points(span))
        return Need(conditions, need.spans | {dim: span})

    def split(self, need: Need, box: Box) -> tuple[Need | None, list[Need]]:
        """The part of `need` inside the box, and disjoint parts that make up the rest."""
        others: list[Need | None] = []
        inside: Need | None = need
        opposite = build.op("not", box.condition)
        if opposite in need.conditions:
            return None, [need]
        if box.condition is not build.TRUE and box.condition not in need.conditions:
            others.append(Need(_with(need.conditions, opposite), need.spans))
            inside = Need(_with(need.conditions, box.condition), need.spans)
        for dim, start, stop in box.limits:
            if inside and start is not None:
                others.append(self.narrow(inside, dim, None, start))
                inside = self.narrow(inside, dim, start, None)
            if inside and stop is not None:
                others.append(self.narrow(inside, dim, stop, None))
                inside = self.narrow(inside, dim, None, stop)
        outside = [part for part in others if part]
        if inside and outside:
            self._splits.append((need, [inside, *outside]))
        return inside, outside

    def _rejoined(self, needs: Sequence[Need]) -> list[Need]:
        """Where all parts of a split are needed, the whole stands for them, as its bounds are plainer."""
        dims = tuple(needs[0].spans)
        known = {need.key(dims): need for need in needs}
        for whole, parts in reversed(self._splits):
            if all(dim in whole.spans for dim in dims):
                keys = [part.key(dims) for part in parts]
                if all(key in known for key in keys):
                    known = {key: need for key, need in known.items() if key not in keys}
                    known[whole.key(dims)] = whole.only(dims)
        return list(known.values())

    def hull(self, needs: Sequence[Need]) -> Need:
        """The smallest box around those of `needs` whose conditions hold."""
        needs = self._rejoined(needs) if len(needs) > 1 else needs
        common = tuple(c for c in needs[0].conditions if all(c in need.conditions for need in needs))
        rests = [tuple(c for c in need.conditions if c not in common) for need in needs]
        spans = {}
        for dim in needs[0].spans:
            starts = [(rest, need.spans[dim][0]) for rest, need in zip(rests, needs, strict=True)]
            stops = [(rest, need.spans[dim][1]) for rest, need in zip(rests, needs, strict=True)]
            spans[dim] = (self._extreme(starts, lowest=True), self._extreme(stops, lowest=False))
        either = build.any_of(map(build.all_of, dict.fromkeys(rests)))
        return Need(_with(common, either), spans)

    def _extreme(self, ends: list[tuple[tuple[Expr, ...], Expr]], lowest: bool) -> Expr:
        def covers(first: tuple[tuple[Expr, ...], Expr], second: tuple[tuple[Expr, ...], Expr]) -> bool:
            low, high = (first[1], second[1]) if lowest else (second[1], first[1])
            return _implies(second[0], first[0]) and at_most(low, high)

        kept: list[tuple[tuple[Expr, ...], Expr]] = []
        for end in dict.fromkeys(ends):
            if not any(covers(other, end) for other in kept):
                kept = [other for other in kept if not covers(end, other)] + [end]
        live, best = build.all_of(kept[0][0]), kept[0][1]
        for conditions, bound in kept[1:]:
            also = build.all_of(conditions)
            both = build.minimum(best, bound) if lowest else build.maximum(best, bound)
            best = build.select(live, build.select(also, both, best), bound)
            live = build.op("or", live, also)
        return self.named(best)

    def loops(self, need: Need) -> dict[Dimension, Span]:
        """The spans to run over: the last is emptied when the conditions fail."""
        own = [has_points(span) for span in need.spans.values()]
        live = build.all_of(c for c in need.conditions if c not in own)
        *_, (dim, (start, stop)) = need.spans.items()
        return need.spans | {dim: (start, self.named(build.select(live, stop, start)))}

    def reach(self, table: Table, slots: tuple[int, ...], rows: Span, spare: Expr) -> Span:
        """From the least to the greatest neighbour of those rows; just `spare` if they have none."""
        key = _Reach(table, slots, rows, spare)
        if key not in self._reaches:
            self._reaches[key] = (build.var(self._names.fresh("first")), build.var(self._names.fresh("stop")))
        return self._reaches[key]

    def use(self, array: Array, need: Need, location: Location | None, written: bool = False) -> None:
        """Note that `array` must cover `need`."""
        for dim, span in need.spans.items():
            uses = self._uses.setdefault((array, dim, written), [])
            self._locations.setdefault((array, dim, written), location)
            if not any(
                _implies(need.conditions, conditions) and at_most(start, span[0]) and at_most(span[1], stop)
                for conditions, (start, stop) in uses
            ):
                uses.append((need.conditions, span))

    def covered(self, uses: Iterable[tuple[Array, Dimension, Need]]) -> Expr:
        """A test of sizes and scalars that the arrays cover these needs, whatever the tables hold."""
        widest: dict[str, Expr] = {}
        for first, stop in self._reaches.values():
            widest |= {first.value: build.const(-_FAR), stop.value: build.const(_FAR)}
        distinct = dict.fromkeys((array, dim, need.conditions, need.spans[dim]) for array, dim, need in uses)
        tests = dict.fromkeys(_covers(*use) for use in distinct)
        return substitute(build.all_of(tests), self._expanded(widest))

    def prelude(self, location: Location | None) -> tuple[list[Stmt], list[Buffer]]:
        """The statements that find the bounds and check them, and the buffers that those make."""
        ends = [end for span in self._reaches.values() for end in span]
        buffers = [Buffer(f"{end.value}.found", INDEX, 0, "temporary") for end in ends]
        body: list[Stmt] = [Allocate(buffer.name, (), loc=location) for buffer in buffers]
        if ends:
            body.append(Kernel("check_tables", tuple(self._search(location)), loc=location))
        for end, buffer in zip(ends, buffers, strict=True):
            body.append(Assign(end.value, build.load(buffer.name, INDEX, ()), loc=location))
        body += [Assign(name.value, value, loc=location) for value, name in self._variables.items()]
        return body + list(self._checks()), buffers

    def _expanded(self, known: dict[str, Expr]) -> dict[str, Expr]:
        """`known`, and each variable's value in terms of it."""
        for value, name in self._variables.items():
            known[name.value] = substitute(value, known)
        return known

    def _search(self, location: Location | None) -> Iterator[Stmt]:
        ends = [end.value for span in self._reaches.values() for end in span]
        private = self._expanded({end: build.var(f"{end}.new") for end in ends})
        for (table, slots, rows, spare), span in self._reaches.items():
            array = table.array
            # Rows that the table lacks are left to the checks that follow.
            start = build.maximum(substitute(rows[0], private) - array.starts[0], 0)
            stop = build.minimum(substitute(rows[1], private) - array.starts[0], array.sizes[0])
            least, greatest = (build.var(self._names.fresh(stem)) for stem in ("least", "greatest"))
            for name, op in ((least, "min"), (greatest, "max")):
                entry = _extreme_entry(op, table, slots, (start, stop), self._names.fresh("row"))
                yield Assign(name.value, entry, loc=location)
            found = build.compare("le", least, greatest)
            for end, value, otherwise in zip(span, (least, greatest + 1), (spare, spare + 1), strict=True):
                yield Assign(private[end.value].value, build.select(found, value, otherwise), loc=location)
                yield Store(f"{end.value}.found", (), private[end.value], loc=location)

    def _checks(self) -> Iterator[Stmt]:
        values = self._expanded({})
        # Outputs first: a domain that is too large explains all that follows from it.
        for key, uses in sorted(self._uses.items(), key=lambda item: not item[0][2]):
            array, dim, written = key
            tests: dict[tuple[str, ...], list[Expr]] = {}
            for conditions, span in uses:
                test = _covers(array, dim, conditions, span)
                tests.setdefault(self._tables_behind(substitute(span[0], values)), []).append(test)
            for tables, group in tests.items():
                if (test := build.all_of(group)) is not build.TRUE:
                    message = _message(array, dim, written, tables)
                    yield Require(test, "ValueError", message, loc=self._locations[key])

    def _tables_behind(self, bound: Expr) -> tuple[str, ...]:
        names = (reach.table.name for reach, span in self._reaches.items() if span[0].value in bound.free)
        return tuple(dict.fromkeys(names))


def _covers(array: Array, dim: Dimension, conditions: Sequence[Expr], span: Span) -> Expr:
    first = array.starts[array.dims.index(dim)]
    last = first + array.sizes[array.dims.index(dim)]
    within = build.op("and", not_above(first, span[0]), not_above(span[1], last))
    return build.op("or", build.op("not", build.all_of(conditions)), within)


def _extreme_entry(op: str, table: Table, slots: tuple[int, ...], rows: Span, row: str) -> Expr:
    array = table.array
    entries = []
    for slot in slots:
        entry = build.load(array.buffer, array.dtype, array.locate((build.var(row), build.const(slot))))
        value = build.index(entry) if array.dtype in UNSIGNED else entry
        if table.skip is not None:
            missing = build.op("eq", entry, build.const(table.skip, array.dtype))
            value = build.blend(missing, build.identity(op, value.dtype), value)
        entries.append(value)
    extreme = build.reduce(op, row, *rows, functools.reduce(functools.partial(build.op, op), entries))
    return build.maximum(build.minimum(extreme, _FAR), -_FAR)


def _message(array: Array, dim: Dimension, written: bool, tables: tuple[str, ...]) -> str:
    if written:
        return f"the domain reaches outside '{array.label}' along '{dim}'"
    if tables:
        names = " or ".join(f"'{name}'" for name in tables)
        return f"an entry of the table {names} is out of range for '{array.label}' along '{dim}'"
    return (
        f"'{array.label}' is read outside its range along '{dim}'; shrink the domain or pass a larger field"
    )
