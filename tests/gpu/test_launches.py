"""Repeated calls and steps: the C runtime binds them, graphs replay them, and nothing is stale."""

import math
import sys
from collections import Counter

import numpy as np
import pytest

import isotach as it
from benchmarks.stencils import CASES, triad
from isotach import backends, log
from isotach.backends.cpu.toolchain import NoCompilerError
from tests.gpu import imitation
from tests.gpu.support import assert_same_bits, on_device, traffic
from tests.gpu.test_programs import numbers

SHAPE = (4, 5, 6)


def relax(a, b, rate, steps):
    for _ in range(steps):
        b[1:-1] = rate * (a[2:] + a[:-2])
        a[1:-1] = rate * (b[2:] + b[:-2])


def test_a_repeated_call_runs_little_python_and_does_not_wait(cupy, monkeypatch):
    stencil, arrays = it.stencil(triad, "cuda"), [cupy.asarray(numbers(*SHAPE)) for _ in range(3)]
    for s in (0.0, 1.0):
        stencil(*arrays, s=s)
    events = Counter()
    sys.setprofile(
        lambda frame, event, _: events.update([event] * ("isotach" in frame.f_globals["__name__"]))
    )
    try:
        stencil(*arrays, s=2.0)
    finally:
        sys.setprofile(None)
    assert events["call"] < 25 and cupy.counts == {"kernels": 3}
    assert_same_bits(arrays[2], numbers(*SHAPE) + 2.0 * numbers(*SHAPE))


def test_an_array_that_is_reshaped_or_replaced_is_seen_anew(cupy):
    stencil = it.stencil(triad, "cuda")
    for seed in range(3):
        arrays = [cupy.asarray(values := numbers(*SHAPE, seed=seed)) for _ in range(3)]
        for shape, s in ((SHAPE, 1.0), (SHAPE, 2.0), (SHAPE[::-1], 3.0), (SHAPE[::-1], 4.0)):
            for array in arrays:
                array.contents = array.contents.reshape(shape)
            stencil(*arrays, s=s)
            assert_same_bits(arrays[2], (values + s * values).reshape(shape))
    cupy.device_count = 2
    cupy.cuda.runtime.setDevice(1)
    cupy.cuda.runtime.pointerGetAttributes = lambda address: type("", (), {"device": 0})
    with pytest.raises(ValueError, match="on GPU 0, but the current device is GPU 1"):
        stencil(*arrays, s=1.0)


@pytest.mark.parametrize("name", ["vadv", "ppm"])
def test_repeated_calls_follow_their_arrays_and_domains(gpu, name):
    case, rng = CASES[name], np.random.default_rng(0)
    hosts = [case.arrays((9, 8, 7), smooth=False, seed=seed) for seed in range(2)]
    devices = [{key: on_device(gpu, array) for key, array in arrays.items()} for arrays in hosts]
    ours, cpus = it.stencil(case.definition, gpu), it.stencil(case.definition)
    for n in rng.integers(0, 2, 12):
        given = {"origin": (3, 3, 0), "domain": (9, int(rng.choice([5, 8])), int(rng.choice([4, 7])))}
        given |= {key: rng.random() for key in case.scalars}
        ours(**devices[n], **given)
        cpus(**hosts[n], **given)
        assert_same_bits(devices[n]["out"], hosts[n]["out"])


def test_graphs_follow_arrays_scalars_and_streams(cupy):
    program, rng = it.program(relax, "cuda", strict=True), np.random.default_rng(0)
    hosts = [numbers(size, seed=n) for n, size in enumerate((20, 20, 20, 33, 33))]
    devices = list(map(cupy.asarray, hosts))
    for _ in range(60):
        pair, rate = rng.choice([(0, 1), (1, 0), (0, 2), (3, 4)]), float(rng.choice([0.5, 0.49]))
        with cupy.streams[rng.choice([0, 7])] as stream:
            program(*(devices[n] for n in pair), rate, steps := int(rng.choice([3, 40])))
            stream.synchronize()
        relax(*(hosts[n] for n in pair), rate, steps)
        for found, expected in zip(devices, hosts, strict=True):
            assert_same_bits(found.contents, expected)
    assert cupy.counts["graphs"] > cupy.counts["captures"] > 0


def test_an_array_that_a_program_drops_outlasts_its_gathered_launches(cupy):
    @it.program(backend="cuda")
    def halve(state, steps):
        for _ in range(steps):
            state["u"] = 0.5 * state["u"]

    state = {"u": cupy.asarray(np.ones(8))}
    for _ in range(6):
        halve(state, 3)
    assert_same_bits(state["u"], np.full(8, 0.5**18))


def forced(a, rate, steps):
    for step in range(steps):
        for _ in range(3):
            flux = np.cumsum(a)
            a[1:] = 0.5 * a[1:] + 0.01 * flux[:-1] / flux[-1]
        a[0] = math.exp(rate * step)


@pytest.mark.parametrize("rate", [0.0, 1e-3])
def test_a_time_loop_with_temporaries_is_replayed_without_a_wait(cupy, rate):
    program, found, expected = it.program(forced, "cuda", strict=True), cupy.asarray(numbers(9)), numbers(9)
    with traffic("cuda") as counts:
        program(found, rate, 200)
    assert not cupy.counts["waits"] and cupy.counts["captures"] <= 3
    assert cupy.counts["kernels"] + cupy.counts["graphs"] < counts["launch"] / 2
    it.program(forced)(expected, rate, 200)
    assert_same_bits(found, expected)


@pytest.mark.parametrize("gpu", ["cuda", "imitation"], indirect=True)
def test_the_users_own_capture_takes_a_call(gpu):
    import cupy

    program, expected = it.program(relax, "cuda", strict=True), [numbers(20), numbers(20)]
    found = list(map(cupy.asarray, expected))
    for _ in range(3):
        program(*found, 0.5, 4)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        program(*found, 0.5, 4)
        graph = stream.end_capture()
    graph.launch()
    relax(*expected, 0.5, 16)
    assert_same_bits(found[0], expected[0])


def test_kernels_start_one_by_one_if_a_capture_fails(cupy, monkeypatch):
    def refuse(stream, mode=None):
        raise RuntimeError("cudaErrorNotSupported")

    monkeypatch.setattr(imitation.Stream, "begin_capture", refuse)
    log.forget_warnings()
    found, expected = ([numbers(20), numbers(20)] for _ in range(2))
    with pytest.warns(UserWarning, match="cudaErrorNotSupported"):
        it.program(relax, "cuda")(*found, 0.5, 80)
    relax(*expected, 0.5, 80)
    assert_same_bits(found[0], expected[0])


def wander(a, where, b, steps):
    for _ in range(steps):
        b[...] = a[where]
        where += 1
        a[1:] = b[:-1] + b[where[1:] // 2]


def test_checked_indices_need_no_wait_and_nothing_runs_after_a_bad_one(gpu):
    program, downloads = it.program(wander, gpu, strict=True), []

    def make():
        return numbers(50), np.arange(50) % 10, np.zeros(50)

    for steps in (2, 40):
        found = [on_device(gpu, array) for array in make()]
        with traffic(gpu) as counts:
            program(*found, steps)
        downloads.append(counts["download"])
    assert downloads[0] == downloads[1]
    found, expected = [on_device(gpu, array) for array in make()], make()
    with pytest.raises(IndexError, match=r"test_launches.py:\d+: .*'a'"):
        program(*found, 90)
    wander(*expected, 41)
    assert_same_bits(found[0], expected[0])
    assert_same_bits(found[1], expected[1])
    program(*make(), 2)


def test_a_kernels_failure_comes_before_what_follows_it(gpu):
    seen = []

    def careless(a, where, b, limit):
        b[...] = a[where]
        if limit < 0:
            raise OverflowError("later")
        it.callback(seen.append)(1)

    for limit in (-1, 1):
        with pytest.raises(IndexError):
            it.program(careless, gpu)(numbers(5), np.arange(5) + 1, np.zeros(5), limit)
    assert not seen


def test_without_a_c_compiler_plans_run_in_python(gpu, monkeypatch):
    def refuse(codes, fma):
        raise NoCompilerError("There is no compiler.")

    expected = numbers(9)
    it.program(forced)(expected, 1e-3, 3)
    monkeypatch.setattr(backends.load("cpu"), "build", refuse)
    log.forget_warnings()
    with pytest.warns(UserWarning, match="longer on the host"):
        it.program(forced, gpu)(found := on_device(gpu, numbers(9)), 1e-3, 3)
    assert_same_bits(found, expected)
