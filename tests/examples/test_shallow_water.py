"""ISOTACH_TEST_EXHAUSTIVE=1 tries more layouts, and counts compiler runs on 3x3 and 4x3 ranks."""

import json
import math
import os
import shlex
import shutil
from collections import Counter

import numpy as np
import pytest

import isotach as it
from examples import shallow_water as sw
from isotach.distributed import Decomposition
from isotach.distributed.comm import SingleRank
from tests.distributed.ranks import launch

SPEED = math.sqrt(sw.GRAVITY * sw.DEPTH)
# Small enough that the linear solutions hold to a part in ten million.
AMPLITUDE = 1e-4
EXHAUSTIVE = bool(os.environ.get("ISOTACH_TEST_EXHAUSTIVE"))


def grid_of(shape, boundary):
    return Decomposition(shape, sw.HALO, sw.PERIODIC[boundary], SingleRank())


def poincare_wave(t):
    """A gravity wave that rotation modifies, travelling obliquely."""
    k, l, f = 2 * np.pi / sw.LENGTH, 4 * np.pi / sw.LENGTH, sw.CORIOLIS
    omega = math.sqrt(f**2 + SPEED**2 * (k**2 + l**2))
    scale = AMPLITUDE / (sw.DEPTH * (k**2 + l**2))

    def wave(mean, cosine, sine):
        return lambda x, y: mean + cosine * np.cos(p := k * x + l * y - omega * t) + sine * np.sin(p)

    return (
        wave(sw.DEPTH, AMPLITUDE, 0),
        wave(0, scale * omega * k, -scale * f * l),
        wave(0, scale * omega * l, scale * f * k),
    )


def kelvin_wave(t):
    """A gravity wave that leans on the southern wall."""

    def rise(x, y):
        return AMPLITUDE * np.exp(-y * sw.CORIOLIS / SPEED) * np.cos(2 * np.pi / sw.LENGTH * (x - SPEED * t))

    return lambda x, y: sw.DEPTH + rise(x, y), lambda x, y: SPEED / sw.DEPTH * rise(x, y), lambda x, y: 0 * x


@pytest.mark.parametrize(("wave", "boundary"), [(poincare_wave, "periodic"), (kelvin_wave, "channel")])
def test_a_gravity_wave_converges_at_second_order(wave, boundary):
    duration, errors = 4e4, []
    for n in (32, 64, 128):
        grid = grid_of((n, n // 2), boundary)
        # The Kelvin wave has shear at the wall, so it is no solution once there is viscosity.
        model = sw.ShallowWater(grid, **({"damping": 0.0} if boundary == "channel" else {}))
        fluid, exact = sw.spread_out(grid, *wave(0)), sw.spread_out(grid, *wave(duration))
        it.program(model, strict=True)(fluid, 2 * n, duration / (2 * n))
        pairs = zip(sw.arrays(fluid), sw.arrays(exact), (1, sw.DEPTH / SPEED, sw.DEPTH / SPEED), strict=True)
        errors.append(max(scale * np.abs(got.field - wanted.field).max() for got, wanted, scale in pairs))
    np.testing.assert_allclose(np.log2(np.divide(errors[:-1], errors[1:])), 2, atol=0.15)
    assert errors[-1] < 0.01 * AMPLITUDE


@pytest.mark.parametrize("boundary", sw.PERIODIC)
def test_mass_is_conserved_and_only_the_time_step_loses_energy(boundary):
    grid, losses = grid_of((48, 24), boundary), []
    for steps in (40, 80):
        model, fluid = sw.ShallowWater(grid, "numpy", damping=0.0), sw.jets(grid)
        mass, energy = model(fluid, 0, 0.0)
        later_mass, later_energy = model(fluid, steps, 4 * model.longest_step / steps)
        assert later_mass == pytest.approx(mass, rel=1e-15)
        losses.append(abs(later_energy / energy - 1))
    assert losses[1] < losses[0] / 3.5 < 1e-5


def test_the_program_equals_plain_python_on_the_reference_backend(compiled_backend):
    grid = grid_of((20, 12), "channel")
    plain, compiled = sw.jets(grid), sw.jets(grid)
    advance = it.program(sw.ShallowWater(grid, compiled_backend), backend=compiled_backend, strict=True)
    assert not advance.lower(compiled, 5, 300.0).callbacks
    assert advance(compiled, 5, 300.0) == sw.ShallowWater(grid, "numpy")(plain, 5, 300.0)
    assert compiled.time == plain.time == 1500.0
    for got, wanted in zip(sw.arrays(compiled), sw.arrays(plain), strict=True):
        np.testing.assert_array_equal(got.data, wanted.data)


def test_the_command_rolls_up_the_jets_and_writes_its_files(tmp_path, capsys):
    xarray = pytest.importorskip("xarray")
    pytest.importorskip("matplotlib")
    sw.main(["--size", "128", "64", "--days", "3", "--output", str(tmp_path)])
    assert "day 3.00: mass changed by" in capsys.readouterr().out
    assert (tmp_path / "vorticity.png").read_bytes().startswith(b"\x89PNG")
    with xarray.open_dataset(tmp_path / "shallow_water.nc") as saved:
        assert saved["fluid.time"] == pytest.approx(3 * sw.DAY)
        assert saved["diagnostics.vorticity"].shape == (128, 64, 1)
        assert saved["fluid.winds.v"].max() > 0.1 * sw.JET_SPEED  # it starts at about a hundredth
    with xarray.open_dataset(tmp_path / "history.nc") as history:
        assert history.time[-1] == np.datetime64("2000-01-04") and len(history.time) == 13
        panels = history.vorticity[1::3].plot(col="time", col_wrap=3, aspect=2)
        assert panels.axs[1, 0].get_xlabel().startswith("eastward distance")


def test_a_run_goes_on_from_four_ranks_to_six_and_one_with_the_same_bits(tmp_path):
    xarray = pytest.importorskip("xarray")
    options = ["--size", "43", "25", "--boundary", "channel", "--output"]
    sw.main([*options, str(tmp_path / "whole"), "--days", "0.75"])
    for ranks, *more in ((4,), (6, "--resume"), (1, "--resume")):
        launch(ranks, "-m", "examples.shallow_water", *options, tmp_path / "parts", "--days", "0.25", *more)
    for name in ("history.nc", "shallow_water.nc"):
        xarray.testing.assert_identical(
            *(xarray.load_dataset(tmp_path / run / name) for run in ("whole", "parts"))
        )


def test_every_number_of_ranks_gives_the_same_bits():
    layouts = [(1, 1), (1, 2), (3, 1), (2, 2), (2, 3)]
    cases = {"periodic": [(1, 1), (3, 2)], "channel": layouts}
    if EXHAUSTIVE:
        cases = dict.fromkeys(sw.PERIODIC, (*layouts, (1, 3), (4, 1), (3, 2), (1, 6)))
    printed = launch(6, "-m", "tests.examples.shallow_water_ranks", json.dumps(cases)).stdout
    outcomes = Counter(printed.splitlines())
    assert [(line.split()[0], n) for line, n in outcomes.items()] == [(b, len(cases[b])) for b in cases]


def compiler_runs(folder, boundary, layout):
    """Counted from outside, by a compiler that keeps a log."""
    folder.mkdir()
    compiler, log = folder / "cc", folder / "log"
    real = os.environ.get("CC") or shutil.which("cc")
    compiler.write_text(f'#!/bin/sh\necho run >> {shlex.quote(str(log))}\nexec {real} "$@"\n')
    compiler.chmod(0o755)
    cases = json.dumps({boundary: [layout]})
    environment = {"CC": str(compiler), "ISOTACH_CACHE_DIR": str(folder / "cache")}
    launch(math.prod(layout), "-m", "tests.examples.shallow_water_ranks", cases, **environment)
    return len(log.read_text().splitlines())


def test_more_ranks_run_the_compiler_no_more_often(tmp_path):
    # Each position beside, between or in a corner of the walls has kernels of its own.
    boundary, few, many = ("box", (3, 3), (4, 3)) if EXHAUSTIVE else ("channel", (1, 3), (1, 4))
    assert (
        0 < compiler_runs(tmp_path / "many", boundary, many) <= compiler_runs(tmp_path / "few", boundary, few)
    )
