"""Sets of grid points, with exact set operations that hold for every size of domain."""

from __future__ import annotations

from collections.abc import Iterable
from math import inf
from typing import NamedTuple, TypeAlias

from isotach.analysis.ranges import Index, plus
from isotach.ir import Expr, build


class Bound(NamedTuple):
    """A position on an axis of `n` points: `offset`, or `n + offset`. Bounds order as if `n` were huge."""

    from_end: bool
    offset: int


class Span(NamedTuple):
    """The `x` with `max(low, n + low_from_end) <= x < min(high, n + high_from_end)`.

    Each bound is a whole number, or infinite where it does not apply.
    """

    low: float = -inf
    low_from_end: float = -inf
    high: float = inf
    high_from_end: float = inf

    @staticmethod
    def between(start: Bound | None, stop: Bound | None) -> Span:
        return Span(
            start.offset if start and not start.from_end else -inf,
            start.offset if start and start.from_end else -inf,
            stop.offset if stop and not stop.from_end else inf,
            stop.offset if stop and stop.from_end else inf,
        )

    def shifted(self, by: int) -> Span:
        return Span(self[0] + by, self[1] + by, self[2] + by, self[3] + by) if by else self

    def meet(self, other: Span) -> Span:
        if other is EVERYWHERE:
            return self
        return Span(
            max(self[0], other[0]), max(self[1], other[1]), min(self[2], other[2]), min(self[3], other[3])
        )

    def is_empty(self, least: int) -> bool:
        """Whether it has no point, for any `n >= least`."""
        low, low_from_end, high, high_from_end = self
        return high <= low or high_from_end <= low_from_end or high <= least + low_from_end

    def lowest(self, least: int) -> float:
        """No point is below this, for any `n >= least`."""
        return max(self.low, least + self.low_from_end)

    def overhang(self, least: int) -> float:
        """No point reaches `n` plus this, for any `n >= least`."""
        return min(self.high_from_end, self.high - least)

    def contains(self, other: Span, least: int) -> bool:
        return (
            self.low_from_end <= other.low_from_end
            and self.high >= other.high
            and self.low <= other.lowest(least)
            and self.high_from_end >= other.overhang(least)
        )

    def bounds(self, size: Index, least: int) -> tuple[Index, Index]:
        """The start and stop on an axis of `size >= least` points."""
        low, low_from_end, high, high_from_end = self
        start: Index
        if low_from_end == -inf:
            start = int(low)
        else:
            start = plus(size, int(low_from_end))
            start = start if low <= least + low_from_end else build.maximum(int(low), start)
        if high <= least + high_from_end:
            return start, int(high)
        stop = plus(size, int(high_from_end))
        return start, stop if high == inf else build.minimum(int(high), stop)

    def test(self, position: Expr, size: Expr, least: int, known: Span) -> Expr:
        """Whether a position that lies in `known` lies in this span too."""
        low, low_from_end, high, high_from_end = self
        tests = []
        if low > known.lowest(least):
            tests.append(build.compare("ge", position, int(low)))
        if low_from_end > known.low_from_end:
            tests.append(build.compare("ge", position, size + int(low_from_end)))
        if high < known.high:
            tests.append(build.compare("lt", position, int(high)))
        if high_from_end < known.overhang(least):
            tests.append(build.compare("lt", position, size + int(high_from_end)))
        return build.all_of(tests)

    def outside(self) -> tuple[Span, ...]:
        """Disjoint spans that make up the rest of the axis."""
        low, low_from_end, high, high_from_end = self
        return (
            Span(high=low),
            Span(low, high_from_end=low_from_end),
            Span(max(low, high), low_from_end) if high < inf else NOWHERE,
            Span(low, max(low_from_end, high_from_end), high) if high_from_end < inf else NOWHERE,
        )


EVERYWHERE = Span()
NOWHERE = Span(low=0, high=0)
DOMAIN = Span(low=0, high_from_end=0)

# One span for each of I, J and K, and the fewest points that the domain has along each.
Box: TypeAlias = tuple[Span, Span, Span]
Least: TypeAlias = tuple[int, int, int]


def meet(a: Box, b: Box) -> Box:
    return a[0].meet(b[0]), a[1].meet(b[1]), a[2].meet(b[2])


def is_empty(box: Box, least: Least) -> bool:
    return box[0].is_empty(least[0]) or box[1].is_empty(least[1]) or box[2].is_empty(least[2])


def contains(outer: Box, inner: Box, least: Least) -> bool:
    return outer == inner or all(map(Span.contains, outer, inner, least))


def minus(box: Box, hole: Box, least: Least) -> list[Box]:
    """Disjoint boxes that make up the points of `box` outside `hole`."""
    if contains(hole, box, least):
        return []
    if is_empty(meet(box, hole), least):
        return [box]
    pieces: list[Box] = []
    rest = list(box)
    for axis in (2, 1, 0):
        whole = rest[axis]
        for side in hole[axis].outside():
            rest[axis] = whole.meet(side)
            if not rest[axis].is_empty(least[axis]):
                pieces.append((rest[0], rest[1], rest[2]))
        rest[axis] = whole.meet(hole[axis])
    return pieces


def minus_all(box: Box, holes: Iterable[Box], least: Least, most_pieces: int = 64) -> list[Box] | None:
    """What is left of `box` outside all the holes, or None if that takes too many pieces to tell."""
    pieces = [box]
    for hole in holes:
        pieces = [part for piece in pieces for part in minus(piece, hole, least)]
        if not pieces:
            break
        if len(pieces) > most_pieces:
            return None
    return pieces
