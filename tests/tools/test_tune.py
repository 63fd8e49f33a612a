"""Tuning, on a clock that the tests control: kernels really run, but their times are made up."""

import itertools
import json
import os
import random
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest

import isotach as it
from isotach import backends, cache
from isotach.cache import manage
from isotach.runtime import tuning
from isotach.schedule.choices import Choices
from isotach.tools.cutout.bench import Bench
from isotach.tools.tune.search import FINAL_ROUNDS, duel
from tests.tools import models

SAMPLE = Path(__file__).parent / "samples" / "tuning-1.json"
KWARGS = {"weight": 0.25}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def no_records(folder, monkeypatch):
    """A cache of this module's own, which keeps its builds from test to test."""
    monkeypatch.setenv("ISOTACH_CACHE_DIR", str(folder))
    monkeypatch.delenv("ISOTACH_TUNING", raising=False)
    cache.scratch.remove(str(folder / "v1" / "tuning"))


@pytest.fixture
def clock(monkeypatch):
    """Search only `space`, and let `cost(choices)` be every kernel's time."""

    def install(space, cost):
        real = Bench.timer

        def timer(bench, choices=None):
            run = real(bench, choices)
            return lambda: (run(), cost(choices or {}))[1]

        monkeypatch.setattr(Bench, "timer", timer)
        monkeypatch.setattr(tuning, "search_space", lambda backend: space)

    return install


def tuned(stencil, **options):
    return it.tune(stencil, models.smoothing(), KWARGS, seconds=200, **options)


def source(stencil, shape=(12, 10, 6)):
    return stencil.lower(*models.smoothing(shape), **KWARGS).source


def test_winners_combine_and_later_runs_and_bundles_use_them(clock, command, tmp_path, monkeypatch, capsys):
    space = {"threaded": (False,), "swap_loops": (True,), "vector_bits": (256,)}
    gains = {"threaded": 0.5, "swap_loops": 1.3, "vector_bits": 0.8}
    clock(space, lambda choices: 0.01 * np.prod([gains[name] for name in choices]))
    stencil, (q, out) = it.stencil(models.smooth), models.smoothing()
    stencil(q, out, **KWARGS)
    default, kernels = source(stencil), len(manage.listing("kernel"))
    found = tuned(stencil)
    assert "100%" in capsys.readouterr().err
    assert found.kernels[0].choices == {"threaded": False, "vector_bits": 256}
    assert found.speed_up == pytest.approx(2.5) and "2.50x" in str(found)
    assert len(manage.listing("kernel")) == kernels + 1, "the losers are gone"
    assert source(stencil) != default == source(stencil, (100, 100, 6))

    assert command("cache", "export", tmp_path / "bundle")[0] == 0
    monkeypatch.setenv("ISOTACH_CACHE_DIR", str(tmp_path / "elsewhere"))
    assert command("cache", "import", tmp_path / "bundle")[0] == 0
    script = (
        "import isotach as it; from tests.tools import models; q, out = models.smoothing();"
        "it.stencil(models.smooth)(q, out, weight=0.25); print(out.tobytes().hex())"
    )
    environment = os.environ | {"ISOTACH_LOG": "info", "ISOTACH_CACHE_MODE": "require"}
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=Path(__file__).parents[2],
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.stdout.strip() == out.tobytes().hex() and "uses the tuning record" in done.stderr
    with monkeypatch.context() as other_machine:
        other_machine.setenv("OMP_NUM_THREADS", str(tuning.threads() + 1))
        assert source(stencil) == default
    monkeypatch.setenv("ISOTACH_TUNING", "off")
    assert source(stencil) == default


def test_a_fast_schedule_with_wrong_bits_is_refused(clock, monkeypatch):
    clock({"threaded": (False,)}, lambda choices: 0.001 if choices else 0.01)
    generate = type(backends.load("cpu")).generate

    def careless(backend, name, program, choices):
        code = generate(backend, name, program, choices)
        return (
            code._replace(text=code.text.replace("work(Worker worker) {", "work(Worker worker) { return 0;"))
            if choices
            else code
        )

    monkeypatch.setattr(type(backends.load("cpu")), "generate", careless)
    with pytest.warns(it.IsotachWarning, match="changes the results"):
        (kernel,) = tuned(it.stencil(models.smooth)).kernels
    assert (kernel.tried, kernel.choices, manage.listing("tuning")) == (1, {}, [])


def test_only_a_gain_beyond_the_noise_wins():
    rng = random.Random(0)

    def wins(gain, noise):
        old, new = (lambda scale=scale: scale * (1 + noise * rng.random()) for scale in (1.0, 1 - gain))
        return sum(duel(old, new, FINAL_ROUNDS, 1).is_win for _ in range(500))

    assert wins(0.0, 0.5) <= 2 and wins(0.02, 0.0) == 0
    assert wins(0.1, 0.03) == 500


def test_an_interrupted_search_keeps_what_it_found(clock):
    def cost(choices):
        if "swap_loops" in choices:
            raise KeyboardInterrupt
        return 0.005 if choices else 0.01

    clock({"threaded": (False,), "swap_loops": (True,)}, cost)
    stencil, (q, out) = it.stencil(models.smooth), models.smoothing()
    default = source(stencil)
    with pytest.raises(KeyboardInterrupt):
        it.tune(stencil, (q, out), KWARGS, seconds=200)
    assert not out.any() and source(stencil) != default
    assert it.profile(stencil, (q, out), KWARGS).kernels[0].choices == {"threaded": False}


def test_a_record_that_no_longer_pays_is_withdrawn(clock):
    costs = [0.005]
    clock({"threaded": (False,)}, lambda choices: costs[0] if choices else 0.01)
    stencil = it.stencil(models.smooth)
    default = source(stencil)
    assert tuned(stencil).kernels[0].choices and tuned(stencil).kernels[0].choices
    costs[0] = 0.02
    assert not tuned(stencil).kernels[0].choices and source(stencil) == default


def test_tuning_a_cutout_tunes_the_model_that_it_came_from(clock, tmp_path):
    clock({"vector_bits": (256,)}, lambda choices: 0.005 if choices else 0.01)
    step, args = it.program(models.nested), (models.patch(), 3, 0.5)
    for cut in it.cutouts(step, args):
        cut.save(tmp_path / "cut")
        it.tune(it.load_cutout(tmp_path / "cut"), seconds=200)
    step.dispatcher.forget()
    assert [row.choices for row in it.profile(step, args).kernels] == [{"vector_bits": 256}] * 3


def test_the_hottest_kernel_comes_first_and_no_time_means_no_search():
    found = it.tune(it.program(models.nested), (models.patch(), 3, 0.5), seconds=0)
    shares = [kernel.share for kernel in found.kernels]
    assert len(shares) == 3 and shares == sorted(shares, reverse=True)
    assert not any(kernel.tried for kernel in found.kernels)
    assert "nothing to tune" in str(tuned(it.stencil(models.smooth, backend="numpy")))


def test_every_value_of_every_choice_gives_the_same_bits(compiled_backend):
    space = tuning.search_space(compiled_backend)
    if compiled_backend == "cpu":
        assert space.keys() == {field.name for field in fields(Choices)}
    (cut,) = it.cutouts(
        it.stencil(models.smooth, backend=compiled_backend), models.smoothing((20, 19, 70)), KWARGS
    )
    bench = Bench(cut._reproducer())
    for values in itertools.zip_longest(*space.values()):
        assert bench.reproduces(
            bench.timer({n: v for n, v in zip(space, values, strict=True) if v is not None})
        )


@pytest.mark.parametrize(
    ("edit", "is_used"),
    [
        ({}, True),
        ({"format": 2}, False),
        ({"choices": {"unknown": 1}}, False),
        ({"choices": {"row_tile": "8"}}, False),
    ],
)
def test_the_sample_record_of_format_1_is_used_and_strange_ones_are_not(edit, is_used):
    record = json.loads(SAMPLE.read_text())
    cache.put_json(tuning.record_key("cpu", "0" * 64, 3), record | edit)
    assert tuning.choices_for("cpu", "0" * 64, 3) == (record["choices"] if is_used else {})


def test_bad_budgets_and_modes_are_refused(monkeypatch):
    stencil = it.stencil(models.smooth)
    for seconds, error in [(-1, ValueError), (float("nan"), ValueError), ("30", TypeError)]:
        with pytest.raises(error, match="seconds"):
            it.tune(stencil, models.smoothing(), KWARGS, seconds=seconds)
    monkeypatch.setenv("ISOTACH_CACHE_MODE", "require")
    with pytest.raises(ValueError, match="require"):
        tuned(stencil)
