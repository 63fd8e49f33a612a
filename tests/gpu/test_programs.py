"""Programs on a GPU: what is copied and when, Python in between, and loops that are not stencils."""

import math
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import isotach as it
from examples import moist_transport, shallow_water
from isotach.codegen.gpu import LANGUAGES
from isotach.distributed import Decomposition
from isotach.distributed.comm import SingleRank
from tests.gpu.support import assert_same_bits, launches, traffic


def numbers(*shape, seed=0):
    return np.random.default_rng(seed).uniform(0.5, 2, shape)


def assert_as_on_cpu(function, backend, make):
    """`make()` gives the same arguments each time."""
    found, expected = make(), make()
    program = it.program(function, backend=backend, strict=True)
    result, wanted = program(*found), it.program(function, strict=True)(*expected)
    assert type(result) is type(wanted)
    for ours, theirs in zip((result, *found), (wanted, *expected), strict=True):
        assert_same_bits(ours, theirs)
    return program.lower(*make())


def smooth(state, steps):
    for _ in range(steps):
        state.new[1:-1] = 0.5 * (state.old[2:] + state.old[:-2])
        state.old, state.new = state.new, state.old


def test_a_time_loop_copies_each_array_once(gpu):
    found, expected = (SimpleNamespace(old=numbers(500), new=np.zeros(500)) for _ in range(2))
    first = found.old
    with traffic(gpu) as counts:
        it.program(smooth, backend=gpu)(found, 7)
    smooth(expected, 7)
    assert counts == {"upload": 8000, "download": 8000, "launch": 7}
    assert found.new is first
    assert_same_bits(found.old, expected.old)


def test_arrays_that_a_loop_replaces_come_back_once(gpu):
    def decay(state, steps):
        for _ in range(steps):
            state.u = 0.5 * state.u + 1

    found, expected = (SimpleNamespace(u=numbers(500)) for _ in range(2))
    with traffic(gpu) as counts:
        it.program(decay, backend=gpu)(found, 20)
    decay(expected, 20)
    assert counts["upload"] == 4000 and counts["download"] <= 12000
    assert_same_bits(found.u, expected.u)


def test_a_sweep_whose_columns_depend_on_each_other_is_launched_level_by_level(gpu):
    def slanting(q, out):
        for k in range(1, q.shape[2]):
            out[1:-1, 1:, k] = q[1:-1, 1:, k] + 0.5 * (out[2:, 1:, k - 1] + out[1:-1, :-1, k - 1])

    with traffic(gpu) as counts:
        assert_as_on_cpu(slanting, gpu, lambda: (numbers(40, 30, 6), numbers(40, 30, 6, seed=1)))
    assert counts["launch"] == 5


def test_a_callback_sees_the_arrays_and_may_change_them(gpu):
    def run(compile_):
        seen, a = [], numbers(300)

        @it.callback
        def look():
            seen.append(a.sum())
            a[::2] = len(seen)

        def steps(a):
            for _ in range(3):
                a *= 1.5
                look()
            a *= 1.5

        compile_(steps)(a)
        return seen, a.tolist()

    assert run(lambda f: it.program(f, backend=gpu)) == run(lambda f: f)


def test_an_exception_finds_the_work_before_it_done(gpu):
    def risky(a, limit):
        a *= 1.5
        if a[3] > limit:
            raise OverflowError("too large")
        a *= 1.5

    a = numbers(300)
    with pytest.raises(OverflowError, match="too large"):
        it.program(risky, backend=gpu)(a, 0.0)
    assert_same_bits(a, numbers(300) * 1.5)


def shift(target, source):
    target[:] = source * 2


def test_views_keep_their_overlaps_and_their_gaps(gpu):
    program = it.program(shift, backend=gpu)
    for cut in (lambda a: (a[3::3], a[:-3:3]), lambda a: (a[::-2], a[::2]), lambda a: (a[:0:2], a[:0:2])):
        found, expected = numbers(60), numbers(60)
        program(*cut(found))
        shift(*cut(expected))
        assert_same_bits(found, expected)


def test_blas_runs_on_the_host_between_kernels(gpu):
    def chain(a, b):
        return np.linalg.solve(a + 1, b * 2) - 1

    assert_as_on_cpu(chain, gpu, lambda: (numbers(20, 20), numbers(20, 3)))


def test_reductions_follow_the_cpus_tree(gpu):
    def sums(a, v):
        return a.sum(axis=1) + v.sum()

    for rows, length in ((37, 5000), (2, 3)):
        low = assert_as_on_cpu(sums, gpu, lambda r=rows, n=length: (numbers(r, n // 20), numbers(n)))
    assert any(len(launch["boxes"][0]) == 2 for launch in launches(low))


def test_the_last_entry_of_a_scatter_wins(gpu):
    def scatter(a, where, values):
        a[where] = values

    where = np.random.default_rng(0).integers(0, 50, 2000)
    low = assert_as_on_cpu(scatter, gpu, lambda: (numbers(60, 3), where, numbers(2000, 3)))
    assert all(launch["threads"] > 1 for launch in launches(low))


def eliminate(a, order):
    for k in range(order.shape[0]):
        pivot = a[order[k], k]
        if pivot > 1.0:
            a[k, :] = a[k, :] / pivot + a[order[k], ::-1]


def test_a_loop_of_rows_is_one_block_and_stops_at_a_bad_index(gpu):
    order = np.random.default_rng(0).permutation(9)
    low = assert_as_on_cpu(eliminate, gpu, lambda: (numbers(9, 700), order))
    assert [launch["tile"] for launch in launches(low)] == [[]]
    found, expected, order[6] = numbers(9, 700), numbers(9, 700), 99
    for function, a in ((it.program(eliminate, backend=gpu), found), (eliminate, expected)):
        with pytest.raises(IndexError):
            function(a, order)
    assert_same_bits(found, expected)


def test_scalar_maths_between_kernels_gives_the_cpus_bits(gpu):
    def decay(a, rate):
        for n in range(200):
            a *= math.exp(rate * n) * math.log(2.5 + n) ** -0.3

    assert_as_on_cpu(decay, gpu, lambda: (numbers(4), 1e-3))


def test_more_arguments_than_a_launch_takes(gpu, monkeypatch):
    monkeypatch.setitem(LANGUAGES, "cuda", LANGUAGES["cuda"]._replace(parameter_bytes=1024))

    def total(out, parts):
        out[...] = sum(parts)

    low = assert_as_on_cpu(
        total, gpu, lambda: (numbers(2, 2, 2, 2), [numbers(2, 2, 2, 2, seed=n) for n in range(110)])
    )
    assert any(launch["words_in_memory"] for launch in launches(low))


def test_threads_may_call_at_once(gpu):
    if gpu == "cuda":
        pytest.importorskip("cupy_backends", reason="the imitation has one thread")
    program, states = (
        it.program(smooth, backend=gpu),
        [SimpleNamespace(old=numbers(99), new=np.zeros(99)) for _ in range(5)],
    )
    threads = [threading.Thread(target=program, args=(state, 40)) for state in states[1:]]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    smooth(states[0], 40)
    for state in states[1:]:
        assert_same_bits(state.old, states[0].old)


def water(backend):
    grid = Decomposition((36, 12), shallow_water.HALO, True, SingleRank())
    return shallow_water.ShallowWater(grid, backend), shallow_water.jets(grid)


def air(backend):
    grid = Decomposition((10, 9), 2, comm=SingleRank())
    return moist_transport.Model(grid, 6, backend), moist_transport.rising_air(grid, 6)


@pytest.mark.parametrize("example", [water, air])
def test_the_example_models_give_the_cpus_bits_and_stay_on_the_device(gpu, example):
    states, copied = [], []
    for backend in ("cpu", gpu):
        model, state = example(backend)
        program = it.program(model, backend=backend, strict=True)
        for steps in (1, 3):
            with traffic(gpu) as counts:
                program(state, steps, model.longest_step)
            copied.append((counts["upload"], counts["download"]))
        states.append(state.to_xarray())
    assert states[0].identical(states[1])
    assert copied[2] == copied[3]
