"""The whole ICON model on the Jablonowski-Williamson test, through icon4py's own driver.

    python -O benchmarks/icon_jw.py MODULE:BACKEND [--grid R2B3] [--steps 6] [--moist] [--save state.npz]

Needs Python 3.12 with icon4py==0.4.1, icon4py-driver==0.4.1 and icon-grid-generator, all from PyPI.
GT4Py's own backend is gt4py.next:gtfn_cpu, and ours is isotach.plugins.gt4py_next:cpu.
The last line printed is JSON.
"""

import argparse
import json
import os
import pkgutil
import tempfile
import time
from pathlib import Path

START = time.perf_counter()
os.environ |= {
    "ICON4PY_ENABLE_GRID_DOWNLOAD": "0",
    "ICON4PY_ENABLE_TESTDATA_DOWNLOAD": "0",
    "ICON4PY_DRIVER_LOGGING_LEVEL": "warning",
}

EXPERIMENT = """
geometry: {{}}
metrics: {{rayleigh_coeff: 0.1}}
interpolation: {{}}
vertical_grid: {{num_levels: 35, model_top_height: 35000.0, rayleigh_damping_height: 22500.0}}
topography: {{config: {{type: jablonowski_williamson}}}}
initial_condition: {{config: {{type: jablonowski_williamson}}}}
prescribed_tendencies: {{data_path: null}}
driver:
  experiment_name: jw
  profiling_options:
  dtime: 300
  start_of_simulation: '2020-01-01T00:00:00'
  start_of_timestepping: '2020-01-01T00:00:00'
  end_of_simulation: {{type: numsteps, value: {steps}}}
  output_path: {output}
  do_prep_adv: {moist}
nonhydrostatic: {{}}
diffusion: {{}}
"""


def with_moisture(config):
    from icon4py.model.atmosphere.subgrid_scale_physics.muphys.config import MuphysConfig
    from icon4py.model.atmosphere.tracer_advection import tracer_advection as schemes
    from icon4py.model.common.states.tracer_states import TracerConfig

    advection = schemes.AdvectionConfig(
        horizontal_advection_type=schemes.HorizontalAdvectionType.LINEAR_2ND_ORDER,
        horizontal_advection_limiter=schemes.HorizontalAdvectionLimiter.POSITIVE_DEFINITE,
        vertical_advection_type=schemes.VerticalAdvectionType.PPM_3RD_ORDER,
        vertical_advection_limiter=schemes.VerticalAdvectionLimiter.SEMI_MONOTONIC,
    )
    return config.with_overrides(
        tracer_config=TracerConfig.all(), muphys=MuphysConfig(), tracer_advection=advection
    )


def run(options, folder):
    import numpy as np
    from grid_generator import generate_grid
    from icon4py.model.common import model_backends
    from icon4py.model.common.config import config_io
    from icon4py.model.common.decomposition import definitions
    from icon4py.model.driver import config as configs
    from icon4py.model.driver import driver, driver_utils

    imported = time.perf_counter()
    backend = pkgutil.resolve_name(options.backend)
    generate_grid(options.grid).to_netcdf(folder / "grid.nc")
    text = EXPERIMENT.format(steps=options.steps, output=folder / "output", moist=options.moist)
    config = config_io.read_yaml_str(text, configs.ExperimentConfig)
    config = with_moisture(config) if options.moist else config
    ranks = definitions.get_process_properties(definitions.get_runtype(with_mpi=False))
    allocator = model_backends.get_allocator(backend)
    grid = driver_utils.create_grid_manager(folder / "grid.nc", config.vertical_grid, allocator, ranks)

    step, spans = driver.Icon4pyDriver._integrate_one_time_step, []

    def timed(self, **arguments):
        start = time.perf_counter()
        step(self, **arguments)
        spans.append((start, time.perf_counter()))

    driver.Icon4pyDriver._integrate_one_time_step = timed
    states, _ = driver.run_driver(config=config, grid_manager=grid, process_props=ranks, backend=backend)
    now = states.prognostics.current
    fields = {name: getattr(now, name).asnumpy() for name in ("vn", "w", "rho", "exner", "theta_v")}
    if options.moist:
        fields |= {tracer.name: tracer.field.asnumpy() for tracer in states.tracers.current.active_fields()}
    if options.save:
        np.savez(options.save, **fields)
    return {
        "import_s": imported - START,
        "first_step_s": spans[0][1] - START,
        "step_s": float(np.median([end - start for start, end in spans[2:] or spans])),
        "finite": all(bool(np.isfinite(values).all()) for values in fields.values()),
    }


if __name__ == "__main__":  # GT4Py compiles in worker processes, which import this file
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backend")
    parser.add_argument("--grid", default="R2B3")
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--moist", action="store_true")
    parser.add_argument("--save")
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(run(parser.parse_args(), Path(scratch))))
