"""Boxes of grid points, against the sets that they stand for."""

import itertools
import random

import pytest

from isotach.analysis import boxes
from isotach.analysis.boxes import DOMAIN, Bound, Span
from isotach.ir import build

LEAST, SIZES = (2, 2, 2), (2, 3, 6)


def span(rng):
    first, second = (
        Span.between(*(Bound(rng.random() < chance, rng.randint(-2, 2)) for chance in (0.3, 0.7)))
        for _ in range(2)
    )
    return rng.choice([first, first.meet(second), DOMAIN])


def positions(span, n):
    low, high = max(span.low, n + span.low_from_end), min(span.high, n + span.high_from_end)
    return [x for x in range(-4, n + 4) if low <= x < high]


def points(box, n):
    return list(itertools.product(*(positions(span, n) for span in box)))


@pytest.mark.parametrize("seed", range(4))
def test_set_operations_hold_for_every_size(seed):
    rng = random.Random(seed)
    for _, n in itertools.product(range(25), SIZES):
        box, hole = (tuple(span(rng) for _ in range(3)) for _ in range(2))
        ours, theirs = set(points(box, n)), set(points(hole, n))
        assert set(points(boxes.meet(box, hole), n)) == ours & theirs
        rest = [point for part in boxes.minus(box, hole, LEAST) for point in points(part, n)]
        assert sorted(rest) == sorted(ours - theirs)
        assert ours <= theirs or not boxes.contains(hole, box, LEAST)
        assert not ours or not boxes.is_empty(box, LEAST)


def test_bounds_and_tests_pick_the_points_of_a_span():
    rng = random.Random(0)
    for _, n in itertools.product(range(100), SIZES):
        own, size = span(rng), build.const(n)
        start, stop = (build.index(end).value for end in own.bounds(size, 2))
        assert list(range(start, stop)) == positions(own, n)
        inside = [x for x in range(n) if own.test(build.const(x), size, 2, DOMAIN).value]
        assert inside == positions(own.meet(DOMAIN), n)
