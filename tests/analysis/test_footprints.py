"""The boxes that accesses reach."""

from isotach.analysis.footprints import (
    Span,
    cover_together,
    covers,
    disjoint,
    fills_its_box,
    footprint,
    whole,
)
from isotach.ir import If, build
from tests.ir.shorthand import INNER, a, access, i, n, out, put, stage, t, table, wet


def test_a_footprint_follows_the_ends_of_the_axis():
    row = stage(put(out[i], a[i]), over=(INNER,))
    assert footprint(row, access(a[i + 1])) == [Span(build.const(2), n - 1)]
    assert footprint(row, access(a[n - i])) == [Span(build.const(2), n - 1)]
    assert footprint(row, access(a[table[i]])) == [None]


def test_only_an_unconditional_store_in_steps_of_one_fills_its_box():
    assert fills_its_box(stage(put(t[i + 1], a[i])))
    for body in (put(t[i * 2], a[i]), put(t[table[i]], a[i]), If(wet[i], (put(t[i], a[i]),))):
        assert not fills_its_box(stage(body))


def test_a_writer_covers_only_the_reads_that_stay_in_its_box():
    writer, reader = stage(put(t[i], a[i])), stage(put(out[i], t[i]), over=(INNER,))
    found = [covers(writer, reader, access(t[i + offset])) for offset in range(-2, 3)]
    assert found == [False, True, True, True, False]


def test_an_interior_needs_both_edges_to_cover_a_row():
    interior, first, last = [Span(build.ONE, n - 2)], [Span(build.ZERO, build.ZERO)], [Span(n - 1, n - 1)]
    assert cover_together([interior, first, last], whole([n]))
    assert not cover_together([interior, first], whole([n]))


def test_boxes_that_adjoin_are_disjoint():
    row = stage(put(a[i], a[i + n]))
    assert disjoint(row, access(a[i]), row, access(a[i + n]))
    assert not disjoint(row, access(a[i]), row, access(a[i + n - 1]))
