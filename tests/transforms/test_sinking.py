"""Fills move down to their first use, and no further."""

import numpy as np
import pytest

import isotach as it
from isotach.ir import Allocate, Assign, Break, For, HostCall, If, Kernel, build
from isotach.transforms.sinking import sink_fills
from tests.ir.shorthand import LEVELS, a, b, each, i, n, out, program, put, real, t, wet

FILL = Allocate("t", (n,)), Kernel("fill", (each(put(t[i], real(0))),))
OTHER, USE = Kernel("other", (each(put(b[i], a[i])),)), Kernel("use", (each(put(out[i], t[i])),))


def test_a_fill_moves_to_its_first_use():
    assert sink_fills(program(*FILL, OTHER, USE, USE)).body == (OTHER, *FILL, USE, USE)


@pytest.mark.parametrize(
    "obstacle",
    [
        Assign("n", n + 1),
        If(wet[0], (Assign("n", n + 1),)),
        HostCall("callback", 0, "count", results=(n,)),
        Assign("length", build.size("t", 0)),
        If(wet[0], (Break(),)),
    ],
)
def test_a_fill_stops_at_what_it_depends_on_and_at_a_jump(obstacle):
    (loop,) = sink_fills(program(For(LEVELS, (*FILL, OTHER, obstacle, USE)))).body
    assert loop.body == (OTHER, *FILL, obstacle, USE)


def test_zeros_made_before_a_library_call_stay_within_the_kernel_after_it():
    def step(q, matrix):
        flux = np.zeros_like(q)
        mixed = np.linalg.solve(matrix, q)
        flux[:, 1:] = mixed[:, 1:] - mixed[:, :-1]
        return flux[:, 1:] - flux[:, :-1]

    q, matrix = np.random.default_rng(0).random((2, 9, 9))
    np.testing.assert_allclose(it.program(step)(q, matrix), step(q, matrix), rtol=1e-9)
    body = it.program(step).lower(q, matrix).optimised.body
    last = [stmt for stmt in body if isinstance(stmt, Kernel)][-1]
    assert any(isinstance(stmt, Allocate) for stmt in last.body)
