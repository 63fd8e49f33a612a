"""What a derivative keeps and how it is cut into kernels, where a wrong choice would cost the square."""

import numpy as np
import pytest

import isotach as it
from isotach.ir import Allocate, Kernel, visit
from tests.derivatives.checks import check

random = np.random.default_rng(0).random


def edges(h, cells):
    for a, b in cells:
        flux = 0.1 * (h[a] - h[b]) * h[a]
        h[a] -= flux
        h[b] += flux
    return (h**2).sum()


def patches(h, cells):
    for i, j in cells:
        h[i - 1 : i + 2, j - 1 : j + 1] *= 1 + 0.1 * h[i, j]
    return (h**2).sum()


def downstream(h, cells):
    i = 0
    while cells[i, 0] > i:
        h[cells[i, 0], 1] += 0.1 * h[i, 1] * h[cells[i, 0], 0]
        i = cells[i, 0]
    return (h**2).sum()


def parcels(h, cells):
    for p in range(len(h)):
        for _ in range(20):
            h[p, 0] += 0.01 * h[p, 1] * h[p, 0]
            h[p, 1] -= 0.01 * h[p, 0]
    return (h**2).sum()


def members(h, cells):
    for m in range(len(h)):
        for _ in range(len(cells)):
            h[m] += 0.1 * np.roll(h[m], 1) * h[m]
            h[m, h[m].argmax()] *= 0.9
    return (h**2).sum()


@pytest.mark.parametrize("function", [edges, patches, downstream, parcels, members])
def test_a_loop_that_changes_little_of_an_array_does_not_checkpoint_it(function, backend):
    h, cells = random((6, 5)), np.array([[2, 1], [4, 4], [3, 2], [5, 0], [0, 3], [2, 1]])
    check(function, ["h"], backend, h=h, cells=cells)
    program = it.value_and_grad(function, "h").lower(h, cells).program
    kept = [stmt for stmt in visit.statements(program.body) if isinstance(stmt, Allocate)]
    assert not [stmt for stmt in kept if "checkpoints" in stmt.buffer and len(stmt.shape) > h.ndim]


def test_the_tangent_of_a_long_formula_is_not_cut():
    def formula(u):
        for power in range(12):
            u = 0.5 * u * u + np.sin(u) / (power + 2)
        return u

    lowered = it.jvp(formula).lower(random(100), tangents={"u": random(100)})
    assert sum(isinstance(stmt, Kernel) for stmt in lowered.optimised.body) <= 2


def test_the_adjoint_of_a_wide_maximum_grows_with_its_width():
    def peaks(q):
        return np.lib.stride_tricks.sliding_window_view(q, (15, 15)).max((2, 3)).sum()

    check(peaks, q=random((17, 18)))
    assert it.value_and_grad(peaks, "q").lower(random((30, 30))).source.count("\n") < 10_000
