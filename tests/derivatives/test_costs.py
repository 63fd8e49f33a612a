"""What a derivative keeps and how it is cut into kernels, where a wrong choice would cost the square."""

import contextlib

import numpy as np
import pytest

import isotach as it
from isotach.ir import Accumulate, Allocate, Kernel, visit
from tests.derivatives.checks import check
from tests.ir.shorthand import find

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


def tallied(h, cells):
    totals = np.zeros(3)
    for a, b in cells:
        h[a, 0] += 0.1 * h[b, 1] * h[a, 0]
        totals += h[a, 0]
    return (h**2).sum() + totals.sum()


@pytest.mark.parametrize("function", [edges, patches])
@pytest.mark.parametrize("rows", [5, 40])
def test_a_loop_that_picks_rows_is_a_sweep_only_if_there_are_many(function, rows, backend):
    h, cells = random((rows, 5)), np.random.default_rng(0).integers(1, 4, size=(20, 2))
    check(function, ["h"], backend, h=h, cells=cells)
    gradient = it.value_and_grad(function, "h", memory=1, backend=backend)
    with pytest.raises(MemoryError) if rows == 5 else contextlib.nullcontext():
        gradient(h, cells)


@pytest.mark.parametrize("function", [tallied, downstream, parcels, members])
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


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: (a.T.ravel() * b.ravel()).sum(),
        lambda a, b: np.tanh(a[1:, :-1].flatten()) @ b[:-1, 1:].flatten(),
        lambda a, b: np.sum(np.roll(a, 2, 1).reshape(-1) ** 2 * b.T.reshape(-1)),
    ],
)
@pytest.mark.parametrize("shape", [(1, 1), (5, 3), (70, 90)])
def test_a_flattened_array_has_a_gather_for_its_adjoint(function, shape, backend):
    check(function, backend=backend, a=random(shape), b=random(shape))
    assert not find(Accumulate, it.value_and_grad(function, "a").lower(*random((2, 70, 90))).program.body)


def past(u, w):
    for t in range(1, len(u)):
        u[t] = np.tanh(u[t] + (w[:t] * u[:t]).sum())
    return (u**2).sum()


def past_and_present(u, w):
    for t in range(1, len(u)):
        u[t] = np.tanh((w[: t + 1] * u[: t + 1] ** 2).sum())
    return (u**2).sum()


def back_substitution(u, w):
    for t in range(len(u) - 2, -1, -1):
        u[t] = np.sin(u[t] - w[t + 1 :] @ u[t + 1 :])
    return (u**2).sum()


def future(u, w):
    for t in range(len(u) - 1):
        u[t] = np.sin(w[t + 1 :] @ u[t + 1 :] ** 2)
    return (u**2).sum()


@pytest.mark.parametrize("function", [past, past_and_present, back_substitution, future])
def test_sums_over_other_steps_of_a_sweep(function, backend):
    check(function, backend=backend, u=random(7), w=random(7))


def test_arithmetic_on_parameters_takes_one_sum(backend):
    def decay(u, rate, dt):
        return np.sum(u * np.exp(-rate * dt / (1 + rate * rate)) + np.sin(u))

    check(decay, backend=backend, u=random((4, 5)), rate=0.3, dt=0.2)

    def sums(wrt):
        body = it.value_and_grad(decay, wrt).lower(random((4, 5)), 0.3, 0.2).program.body
        return sum(node.op == "reduce" for node in visit.nodes(body))

    assert sums(["rate", "dt"]) == sums("dt")
