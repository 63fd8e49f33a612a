import numpy as np
import pytest

import isotach as it
from examples import moist_transport as mt
from isotach.distributed import Decomposition
from isotach.distributed.comm import SingleRank

LEVELS = 8


@pytest.fixture
def grid():
    return Decomposition((12, 6), halo=2, comm=SingleRank())


def test_a_cloud_forms_while_water_and_energy_are_conserved(grid):
    model, air = mt.Model(grid, LEVELS), mt.rising_air(grid, LEVELS)
    air.tracers["even"] = grid.factory(LEVELS).ones(mt.CELLS)
    before = model.totals(air)
    model(air, 40, model.longest_step)
    assert model.totals(air) == pytest.approx(before, rel=1e-13)
    assert air.tracers["cloud"].field.max() > 1e-4
    assert all(tracer.field.min() >= 0 for tracer in air.tracers.values())
    np.testing.assert_allclose(air.tracers["even"].field, 1, rtol=1e-13)


def test_diffusion_solves_its_linear_system(grid):
    diffusion, q = mt.VerticalDiffusion(LEVELS, "numpy"), grid.factory(LEVELS).zeros(mt.CELLS)
    q.field = before = np.random.default_rng(0).random(q.extent)
    diffusion(q, 5e4)
    flux = diffusion.diffusivity * np.diff(q.field, prepend=0, append=0) / diffusion.dz
    np.testing.assert_allclose(q.field - 5e4 * np.diff(flux) / diffusion.dz, before, atol=1e-12)


def test_the_program_equals_plain_python_and_reports_in_order(grid, capsys, backend):
    model = mt.Model(grid, LEVELS, backend)
    plain, compiled = mt.rising_air(grid, LEVELS), mt.rising_air(grid, LEVELS)
    model(plain, 30, model.longest_step, report_every=10)
    reports = capsys.readouterr().out
    advance = it.program(model, backend=backend, strict=True)
    advance(compiled, 30, model.longest_step, report_every=10)
    assert capsys.readouterr().out == reports
    assert len(reports.splitlines()) == 3
    for name, quantity in plain.quantities().items():
        np.testing.assert_array_equal(compiled.quantities()[name].data, quantity.data, name)


def test_the_command_saves_a_state_that_can_be_restored(grid, tmp_path):
    pytest.importorskip("netCDF4")
    mt.main(["--size", "12", "6", str(LEVELS), "--minutes", "20", "--output", str(tmp_path / "cloud.nc")])
    air = mt.rising_air(grid, LEVELS)
    air.update_from_netcdf(tmp_path / "cloud.nc")
    assert air.time == pytest.approx(1200)
    assert air.tracers["cloud"].field.max() > 0
