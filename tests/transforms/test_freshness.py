"""Which results can share memory with what a binding finds."""

from dataclasses import replace

import pytest

from isotach.ir import Allocate, Fetch, For, If, Kernel, Rebind
from isotach.transforms.freshness import mark_fresh_results
from tests.ir.shorthand import LEVELS, a, each, i, n, out, program, put, wet

NEW, FETCH = Allocate("out", (n,)), Fetch(1, ("a",))
COPY = Kernel("copy", (each(put(out[i], a[i + 1])),))


@pytest.mark.parametrize(
    ("body", "may_overlap"),
    [
        ((FETCH, NEW, COPY, FETCH), False),
        ((For(LEVELS, (FETCH, NEW, COPY)),), False),
        ((FETCH, NEW, For(LEVELS, (COPY,))), False),
        ((NEW, FETCH, COPY), True),
        ((FETCH, NEW, For(LEVELS, (COPY, FETCH))), True),
        ((FETCH, NEW, If(wet[0], (FETCH,)), COPY), True),
        ((NEW, FETCH, If(wet[0], (NEW,)), COPY), True),
        ((FETCH, NEW, Rebind(("a", "out"), ("out", "a")), COPY), True),
    ],
)
def test_only_a_result_that_is_used_after_a_later_fetch_may_be_what_that_found(body, may_overlap):
    plain, changes = program(*body), {"a": {"epoch": 1}, "out": {"kind": "result"}}
    buffers = tuple(replace(buffer, **changes.get(buffer.name, {})) for buffer in plain.buffers)
    table = mark_fresh_results(replace(plain, buffers=buffers)).buffer_table()
    assert table["out"].may_overlap(table["a"]) == may_overlap
