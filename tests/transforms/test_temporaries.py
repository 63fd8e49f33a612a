"""Splitting, dropping and inlining temporaries."""

from isotach.ir import Allocate, Assign, Axis, For, If, Kernel, Store, build, visit
from isotach.ir.verify import verify
from isotach.transforms import optimise
from isotach.transforms.inline import inline_temporaries
from isotach.transforms.temporaries import remove_dead_stores, split_temporaries
from tests.ir.shorthand import (
    INNER,
    LEVELS,
    a,
    b,
    costly,
    each,
    find,
    i,
    k,
    kernel,
    n,
    out,
    program,
    put,
    stores,
    t,
    u,
    wet,
)


def test_a_full_overwrite_begins_a_new_value_and_a_partial_one_does_not():
    def buffers(second):
        body = each(put(t[i], a[i])), each(put(out[i], t[i])), second, each(put(b[i], t[i]))
        return {store.buffer for store in stores(split_temporaries(kernel(*body)))} - {"out", "b"}

    assert len(buffers(each(put(t[i], b[i])))) == 2
    assert len(buffers(each(put(t[i], b[i]), over=(INNER,)))) == 1
    assert len(buffers(each(If(wet[i], (put(t[i], b[i]),))))) == 1


def test_a_value_that_the_next_level_reads_keeps_its_buffer():
    sweep = For(LEVELS, (each(put(out[k, i], t[i])), each(put(t[i], a[k, i]))))
    first, reader, last = stores(split_temporaries(kernel(each(put(t[i], b[i])), sweep)))
    assert first.buffer == reader.value.value == last.buffer


def test_a_chain_that_nothing_reads_goes_with_its_buffers():
    live = put(out[i], a[i])
    pruned = remove_dead_stores(kernel(each(put(t[i], a[i])), each(put(u[i], t[i])), each(live)))
    assert stores(pruned) == [live]
    assert set(pruned.buffer_table()) == {"a", "out"}


def test_an_overwritten_store_is_dead_unless_something_reads_or_fails_before_that():
    first, last = put(out[i], a[i]), put(out[i], b[i])
    assert stores(remove_dead_stores(kernel(each(first), each(last)))) == [last]
    for between in (put(b[i], out[i]), put(t[i], a[build.checked(i + 1, n, "a")])):
        assert stores(remove_dead_stores(kernel(each(first), each(between), each(last)))) == [
            first,
            between,
            last,
        ]


def test_a_stage_with_several_results_loses_only_the_dead_ones():
    x = build.var("x", "float64")
    pruned = remove_dead_stores(kernel(each(Assign("x", a[i]), put(t[i], x), put(out[i], x))))
    assert find(Assign | Store, pruned.body) == [Assign("x", a[i]), put(out[i], x)]


def test_only_a_cheap_temporary_is_recomputed_for_each_neighbour():
    difference = each(put(out[i], t[i + 1] - t[i - 1]), over=(INNER,))
    cheap = inline_temporaries(kernel(each(put(t[i], a[i] * b[i])), difference))
    assert stores(cheap) == [put(out[i], a[i + 1] * b[i + 1] - a[i - 1] * b[i - 1])]
    dear = kernel(each(put(t[i], costly(a[i]))), difference)
    assert inline_temporaries(dear) == dear


def test_a_temporary_is_not_inlined_past_a_change_of_its_operand():
    swap = kernel(each(put(t[i], a[i])), each(put(a[i], b[i])), each(put(b[i], t[i])))
    assert inline_temporaries(swap) == swap


def test_an_inlined_temporary_keeps_its_size_for_those_who_ask():
    inlined = Allocate("t", (n,)), Kernel("made", (each(put(t[i], -a[i])), each(put(b[i], t[i]))))
    later = Kernel("later", (each(put(out[i], a[i]), over=(Axis("%i", build.ZERO, build.size("t", 0)),)),))
    optimised = optimise(program(*inlined, Assign("n", n + 1), later))
    verify(optimised)
    assert "t" not in visit.buffers_written(optimised.body)
