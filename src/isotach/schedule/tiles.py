"""How threads share a kernel: in tiles that need nothing from each other, or in strips with one barrier."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from isotach.analysis.cost import components
from isotach.analysis.dependence import Reach, halos, margins, offsets, position, varying_names
from isotach.analysis.stages import Stage
from isotach.ir import Assign, Axis, Block, Buffer, Expr, For, If, Stmt, build
from isotach.ir.affine import at_most
from isotach.ir.types import ITEMSIZE
from isotach.schedule.loops import hull
from isotach.schedule.scratch import Dimension, Scratch, TileSpan
from isotach.transforms.partition import sharing_axes

THREAD, THREADS, PHASE = (build.var(name) for name in ("%thread", "%threads", "%phase"))

# With this many tiles a thread, one more or less hardly matters.
_PLENTY = 8
_SLICES = 64
# Tiles of the vector axis start on a multiple of this, and are at least that long.
_VECTOR_STEP = 16
_SHORTEST_ROW = 128
_FEWEST_ROWS = 8
# What a tile's temporaries may take: single rows should stay near the first cache level, slabs in the second.
_ROW_BYTES = 96 << 10
_SLAB_BYTES = 256 << 10
# But a row that is cut short streams from memory so much worse that a slab's rows are seldom cut.
_LONG_SLAB_BYTES = 2 << 20


def _divide(a: Expr, b: Expr | int, op: str = "floordiv") -> Expr:
    """The divisor is positive, and no negative quotient is used, so C's own division serves."""
    b = build.index(b)
    return (
        build.op(op, a, b)
        if b.op == "const"
        else Expr("quotient" if op == "floordiv" else "remainder", a.dtype, (a, b))
    )


def _divide_up(a: Expr, b: Expr | int) -> Expr:
    return _divide(a + build.index(b) - 1, b)


def _divides(a: Expr, b: Expr) -> Expr:
    return build.op("eq", _divide(b, a, "mod"), build.ZERO)


def _named(role: str, axis: str) -> Expr:
    return build.var(f"%{role}.{axis}")


@dataclass
class Tiling:
    """No tiles at all: one thread does everything."""

    stages: list[Stage]
    # The stages, each cut down to its part of the current tile.
    clipped: list[Stage]
    spans: dict[str, TileSpan] = field(default_factory=dict)
    phases: int = 1

    # The temporaries of which one thread reads what another wrote.
    shared: Collection[str] = ()

    def share(self, scratch: Scratch, windows: Mapping[int, int]) -> Scratch:
        """Lay out one of `shared`, given at its full size."""
        raise NotImplementedError

    def wrap(
        self, body: Block, scratch: Sequence[Scratch], most: Mapping[str, int], uneven: bool
    ) -> tuple[Block, Block]:
        """What a thread works out before it takes its scratch, and `body` for each of its tiles.

        `most` limits tiles along some axes. Work is `uneven` if it depends on the data.
        """
        return (), body


def choose_tiling(
    stages: list[Stage],
    order: Sequence[str],
    vector: str | None,
    table: Mapping[str, Buffer],
    private: Collection[str],
) -> Tiling:
    found = {name: halo for name in order if (halo := halos(stages, name, private))}
    if vector and len(found) > 1 and all(components(a) for stage in stages if (a := stage.axis(vector))):
        found.pop(vector, None)
    useful = sharing_axes(stages, table)
    if useful and not any(name in found for name in useful) and (gaps := margins(stages, useful[0], private)):
        return _Strips(stages, useful[0], gaps, private)
    return _Tiles(stages, found, vector, private) if found else Tiling(stages, stages)


def _clip(stage: Stage, limits: Mapping[str, tuple[Expr, Expr]]) -> Stage:
    axes = tuple(
        Axis(
            axis.name,
            build.op("max", axis.start, limits[axis.name][0]),
            build.op("min", axis.stop, limits[axis.name][1]),
        )
        if axis.name in limits
        else axis
        for axis in stage.axes
    )
    return stage.within(axes, stage.sweeps)


def _whole(stages: Sequence[Stage], name: str) -> Axis:
    ranges = [axis for stage in stages if (axis := stage.axis(name))]
    return hull(name, [axis.start for axis in ranges], [axis.stop for axis in ranges])


class _Tiles(Tiling):
    """Each tile recomputes the temporaries in its halo."""

    def __init__(
        self, stages: list[Stage], found: dict[str, list[Reach]], vector: str | None, private: Collection[str]
    ):
        visible = [s for s in stages if s.can_fail or any(write.buffer not in private for write in s.writes)]
        self._axes = [
            _whole(visible or stages, name) for name in sorted(found, key=lambda name: name == vector)
        ]
        self._vector = vector
        clipped = []
        for number, stage in enumerate(stages):
            limits = {
                name: (_named("start", name) + halo[number].low, _named("stop", name) + halo[number].high)
                for name, halo in found.items()
            }
            clipped.append(
                self._simplified(
                    _clip(stage, limits), stage, limits, {n: h[number] for n, h in found.items()}
                )
            )
        spans = {
            a.name: TileSpan(_named("start", a.name), _named("length", a.name), found[a.name])
            for a in self._axes
        }
        super().__init__(stages, clipped, spans)

    def _simplified(
        self, clipped: Stage, stage: Stage, limits: Mapping[str, tuple[Expr, Expr]], halo: Mapping[str, Reach]
    ) -> Stage:
        """Drop the clamps that cannot bite, since tiles lie within the whole range."""
        axes = list(clipped.axes)
        for whole in self._axes:
            place = [axis.name for axis in axes].index(whole.name)
            own, reach = stage.axes[place], halo[whole.name]
            if at_most(own.start, whole.start + reach.low):
                axes[place] = axes[place]._replace(start=limits[whole.name][0])
            if at_most(whole.stop + reach.high, own.stop):
                axes[place] = axes[place]._replace(stop=limits[whole.name][1])
        return clipped.within(tuple(axes), clipped.sweeps)

    def wrap(
        self, body: Block, scratch: Sequence[Scratch], most: Mapping[str, int], uneven: bool
    ) -> tuple[Block, Block]:
        extents = {axis.name: axis.stop - axis.start for axis in self._axes}
        counts = self._blocks(extents, scratch, most)
        outermost = self._axes[0].name
        # Cloud comes in layers, so threads take thin slices in turn rather than one thick one each.
        in_turn = uneven and outermost != self._vector and not self._has_halo(outermost)
        if in_turn:
            counts[outermost] = build.maximum(
                counts[outermost], build.minimum(extents[outermost], THREADS * _SLICES)
            )
        for name, extent in extents.items():
            # Tiles of the vector axis differ in length, so threads share the other axes if they can.
            total = _product(
                count
                for other, count in counts.items()
                if self._vector in (name, None) or other != self._vector
            )
            balanced = build.op("or", _divides(THREADS, total), build.op("ge", total, THREADS * _PLENTY))
            pieces = build.maximum(_divide(extent, 4 * _VECTOR_STEP) if name == self._vector else extent, 1)
            even = build.op("or", _divides(THREADS, pieces), build.op("ge", pieces, THREADS * _PLENTY))
            shared = build.minimum(
                _divide_up(counts[name], THREADS) * THREADS, build.maximum(pieces, counts[name])
            )
            split = (
                shared if self._has_halo(name) or name == self._vector else build.blend(even, shared, pieces)
            )
            counts[name] = build.blend(balanced, counts[name], split)
        before: list[Stmt] = []
        inside: list[Stmt] = []
        tile = rest = build.var("%tile")
        for axis in reversed(self._axes):
            name, extent = axis.name, extents[axis.name]
            count, length = _named("count", name), _named("length", name)
            longest = _divide_up(build.maximum(extent, 0), count)
            which, rest = _divide(rest, count, "mod"), _divide(rest, count)
            if name == self._vector:
                longest = _divide_up(longest, _VECTOR_STEP) * _VECTOR_STEP
                start, stop = which * length, build.minimum((which + 1) * length, extent)
            else:
                start, stop = _divide(extent * which, count), _divide(extent * (which + 1), count)
            before += [Assign(count.value, counts[name]), Assign(length.value, longest)]
            inside += [
                Assign(f"%start.{name}", axis.start + start),
                Assign(f"%stop.{name}", axis.start + stop),
            ]
        filled = build.all_of(build.op("lt", _named("start", name), _named("stop", name)) for name in extents)
        total = _product(_named("count", name) for name in extents)
        if in_turn:
            turns = Axis("%turn", build.ZERO, _divide_up(total - THREAD, THREADS))
            return tuple(before), (
                For(turns, (Assign(tile.value, THREAD + turns.var * THREADS), *inside, If(filled, body))),
            )
        mine = Axis(tile.value, _divide(total * THREAD, THREADS), _divide(total * (THREAD + 1), THREADS))
        return tuple(before), (For(mine, (*inside, If(filled, body))),)

    def _has_halo(self, axis: str) -> bool:
        return any(halo.low or halo.high for halo in self.spans[axis].halos)

    def _blocks(
        self, extents: Mapping[str, Expr], scratch: Sequence[Scratch], most: Mapping[str, int]
    ) -> dict[str, Expr]:
        """The fewest tiles along each axis for which the temporaries fit in cache."""
        lengths: dict[str, Expr] = {}
        counts = {}
        for name in reversed(list(extents)):
            holders = [s for s in scratch if any(dimension.tile == name for dimension in s.dimensions)]
            limit = build.const(most[name]) if name in most else None
            if holders and limit is None:
                each = sum((_bytes_per_index(s, name, lengths) for s in holders), build.ZERO)
                budget = _SLAB_BYTES
                if name == self._vector:
                    budget = _ROW_BYTES if each.op == "const" else _LONG_SLAB_BYTES
                limit = build.maximum(
                    _divide(build.const(budget), build.maximum(each, 1)),
                    _SHORTEST_ROW if name == self._vector else _FEWEST_ROWS,
                )
            counts[name] = build.ONE if limit is None else build.maximum(_divide_up(extents[name], limit), 1)
            lengths[name] = _divide_up(extents[name], counts[name])
        return {name: counts[name] for name in extents}


def _bytes_per_index(scratch: Scratch, axis: str, lengths: Mapping[str, Expr]) -> Expr:
    others = (d for d in scratch.dimensions if d.tile != axis)
    sizes = (d.length if d.tile is None else lengths.get(d.tile, build.ONE) for d in others)
    return _product(sizes) * ITEMSIZE[scratch.buffer.dtype]


def _product(factors: Iterable[Expr]) -> Expr:
    total = build.ONE
    for factor in factors:
        total = total * factor
    return total


class _Strips(Tiling):
    """In phase 0 each thread does its share but for margins; in phase 1, the seam after its share."""

    def __init__(self, stages: list[Stage], name: str, gaps: list[Reach], private: Collection[str]) -> None:
        self._axis = _whole(stages, name)
        touched = offsets(stages, name) or []
        reaches = [reach for own in touched for reach in own.values()]
        widest = max(reach.high for reach in reaches) - min(reach.low for reach in reaches)
        # A seam, and all that it reads, lies this close to the end of a share.
        self._near = max(gap.low for gap in gaps) + max(gap.high for gap in gaps) + widest
        uses: dict[str, dict[tuple[int, ...], None]] = {}
        for gap, own in zip(gaps, touched, strict=True):
            for buffer, (lowest, highest, _) in own.items():
                if buffer in private:
                    uses.setdefault(buffer, {}).update({(*gap, lowest): None, (*gap, highest): None})
        start, stop, has_before, has_after = (
            _named(role, name) for role in ("start", "stop", "before", "after")
        )
        first = build.op("eq", PHASE, build.ZERO)
        clipped = []
        for stage, gap in zip(stages, gaps, strict=True):
            low = build.blend(first, start + has_before * gap.low, start - gap.high)
            high = build.blend(first, stop - has_after * gap.high, stop + gap.low)
            clipped.append(_clip(stage, {name: (low, high)}))
        reach = [Reach(-gap.high, gap.low) for gap in gaps]
        super().__init__(stages, clipped, {name: TileSpan(start, _named("length", name), reach)}, phases=2)
        self.shared = {buffer for buffer, ways in uses.items() if len(ways) > 1}

    def share(self, scratch: Scratch, windows: Mapping[int, int]) -> Scratch:
        """Each thread has room for the two ends of its share, and between them a ring for all the rest."""
        name, varying = self._axis.name, varying_names(self.stages)
        access = next(a for stage in self.stages for a in stage.accesses if a.buffer == scratch.buffer.name)
        at = position(access, name, varying)
        assert at is not None and access.indices is not None
        if at.track.dim not in windows or at.track.scale != 1:
            whole = scratch.dimensions[at.track.dim]._replace(shared=lambda index: index)
        else:
            ring, near = 1 << (windows[at.track.dim] - 1).bit_length(), self._near
            home, each = access.indices[at.track.dim] - self._axis.var, 2 * near + ring
            start, stop, mine = _named("start", name), _named("stop", name), THREAD * each + near

            def place(index: Expr) -> Expr:
                row = index - home
                inner = mine + near + build.op("and", row, build.const(ring - 1))
                other = build.blend(build.op("ge", row, stop - near), mine + each + row - stop, inner)
                is_first = build.op(
                    "and", build.op("eq", PHASE, build.ZERO), build.op("lt", row, start + near)
                )
                return build.blend(is_first, mine + row - start, other)

            whole = Dimension(THREADS * each + 2 * near, shared=place)
        dimensions = list(scratch.dimensions)
        dimensions[at.track.dim] = whole
        return scratch._replace(dimensions=tuple(dimensions))

    def wrap(
        self, body: Block, scratch: Sequence[Scratch], most: Mapping[str, int], uneven: bool
    ) -> tuple[Block, Block]:
        name, extent = self._axis.name, build.maximum(self._axis.stop - self._axis.start, 0)
        count = build.minimum(THREADS, build.maximum(_divide(extent, 2 * self._near + 1), 1))
        start, stop = (self._axis.start + _divide(extent * (THREAD + end), count) for end in (0, 1))
        values = {
            "length": _divide_up(extent, count),
            "start": build.blend(build.op("eq", PHASE, build.ZERO), start, stop),
            "stop": stop,
            "before": build.index(build.op("gt", THREAD, build.ZERO)),
            "after": build.index(build.op("lt", THREAD + 1, count)),
        }
        before = tuple(Assign(_named(role, name).value, value) for role, value in values.items())
        return before, (If(build.op("lt", THREAD + PHASE, count), body),)
