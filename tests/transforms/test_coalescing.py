"""A copy takes over its source's memory only if nothing needs the source again."""

import pytest

from isotach.ir import Allocate, Assign, Axis, BufferRef, For, HostCall, If, Kernel, build
from isotach.transforms.coalescing import coalesce_copies
from tests.ir.shorthand import INNER, LEVELS, a, each, i, n, out, program, put, real, t, u, v, wet


def made(target, value):
    return Allocate(target.name, (n,)), Kernel("made", (each(put(target[i], value)),))


def edit(target):
    return Kernel("edit", (each(put(target[i], real(0)), over=(INNER,)),))


def use(source):
    return Kernel("use", (each(put(out[i], source[i])),))


def test_a_chain_of_copies_becomes_one_buffer():
    chain = program(*made(t, -a[i]), *made(u, t[i]), edit(u), *made(v, u[i]), edit(v), use(v))
    assert coalesce_copies(chain).body == (*made(v, -a[i]), edit(v), edit(v), use(v))


FIRST, COPY = made(t, -a[i]), made(u, t[i])
PART = (
    Allocate("u", (n - 1,)),
    Kernel("part", (each(put(u[i], t[i]), over=(Axis("%i", build.ZERO, n - 1),)),)),
)


@pytest.mark.parametrize(
    "body",
    [
        (*FIRST, *COPY, edit(u), use(t), use(u)),
        (*FIRST, For(LEVELS, (*COPY, edit(u), use(u)))),
        (*FIRST, Assign("n", n - 1), *COPY, use(u)),
        (*FIRST, *PART, use(u)),
        (*FIRST, HostCall("library", 0, "solve", (BufferRef("t"),), writes=("t",)), *COPY, use(u)),
        (For(LEVELS, (*FIRST, If(wet[0], (use(u),)), *COPY)),),
        (*made(u, a[i]), *FIRST, use(u), *COPY, use(u)),
    ],
)
def test_a_copy_stays_if_either_buffer_is_needed_apart(body):
    assert coalesce_copies(program(*body)).body == body
