"""Rotating shallow water, in which two unstable jets roll up into vortices.

    python -m examples.shallow_water
    mpiexec -n 4 python -m examples.shallow_water --boundary channel

It writes a picture, a restart file from which --resume goes on, and a history. To plot that:

    xarray.open_dataset("output/history.nc").vorticity[1::3].plot(col="time", col_wrap=3, aspect=2)

The equations are in vector-invariant form on a C grid, with Sadourny's energy-conserving vorticity flux,
hyperviscosity and three Runge-Kutta stages. Any number of ranks gives the same bits.
"""

import argparse
import importlib.util
import math
import time
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

import numpy as np
from rich.progress import Progress

import isotach as it
from isotach.distributed import Decomposition
from isotach.gtscript import PARALLEL, Field, computation, function, horizontal, interval, region

GRAVITY = 9.81  # m s-2
DEPTH = 1000.0  # m, at rest
CORIOLIS = 1e-4  # s-1
LENGTH = 1e7  # m, from west to east
JET_SPEED, JET_WIDTH = 30.0, 2e5  # m s-1, m
DAY = 86400.0
HALO = 2
PERIODIC = {"periodic": (True, True), "channel": (True, False), "box": (False, False)}

Float = Field[np.float64]


@dataclass
class Winds(it.State):
    u: it.Quantity = field(metadata={"dims": ("i_interface", "j", "k"), "units": "m s-1"})
    v: it.Quantity = field(metadata={"dims": ("i", "j_interface", "k"), "units": "m s-1"})


@dataclass
class Fluid(it.State):
    h: it.Quantity = field(metadata={"dims": ("i", "j", "k"), "units": "m", "long_name": "depth"})
    winds: Winds
    time: float = 0.0


@dataclass
class Diagnostics(it.State):
    vorticity: it.Quantity = field(metadata={"dims": ("i", "j", "k"), "units": "s-1"})
    energy: it.Quantity = field(metadata={"dims": ("i", "j", "k"), "units": "m3 s-2"})


@dataclass
class Snapshot(it.State):
    fluid: Fluid
    diagnostics: Diagnostics


# u lies on a cell's west face, v on its south face, and vorticity at its south-west corner. The anchors
# i_start to j_end are the first and last cells inside the walls; a rank with no wall nearby has them far off.


@function
def curl(u, v):
    """Vorticity times the grid spacing. The flow slips freely along walls."""
    from __externals__ import i_end, i_start, j_end, j_start

    spin = v - v[-1, 0, 0] - u + u[0, -1, 0]
    with horizontal(region[i_start, :], region[i_end + 1, :], region[:, j_start], region[:, j_end + 1]):
        spin = 0.0
    return spin


@function
def stopped_at_walls(along_i, along_j):
    from __externals__ import i_end, i_start, j_end, j_start

    u = along_i
    v = along_j
    with horizontal(region[i_start, :], region[i_end + 1, :]):
        u = 0.0
    with horizontal(region[:, j_start], region[:, j_end + 1]):
        v = 0.0
    return u, v


@function
def divergence(u, v):
    return u[1, 0, 0] - u + v[0, 1, 0] - v


@function
def kinetic_energy(u, v):
    return 0.25 * (u * u + u[1, 0, 0] * u[1, 0, 0] + v * v + v[0, 1, 0] * v[0, 1, 0])


def runge_kutta_stage(
    h_old: Float, u_old: Float, v_old: Float,
    h: Float, u: Float, v: Float,
    h_new: Float, u_new: Float, v_new: Float,
    dt: float, dx: float, coriolis: float, damping: float,
):  # fmt: skip
    """new = old + dt * (the tendency of h, u and v)."""
    with computation(PARALLEL), interval(...):
        flux_u = 0.5 * (h + h[-1, 0, 0]) * u
        flux_v = 0.5 * (h + h[0, -1, 0]) * v
        spin = curl(u, v)
        pv = (coriolis * dx + spin) / (h + h[-1, 0, 0] + h[0, -1, 0] + h[-1, -1, 0])
        pv_flux_u = pv * (flux_u + flux_u[0, -1, 0])
        pv_flux_v = pv * (flux_v + flux_v[-1, 0, 0])

        # Hyperviscosity is the vector Laplacian twice: the gradient of a divergence less the curl of a curl.
        spread = divergence(u, v)
        rough_u, rough_v = stopped_at_walls(
            spread - spread[-1, 0, 0] - spin[0, 1, 0] + spin, spread - spread[0, -1, 0] + spin[1, 0, 0] - spin
        )
        stress = damping * curl(rough_u, rough_v)
        head = GRAVITY * h + kinetic_energy(u, v) + damping * divergence(rough_u, rough_v)

        du, dv = stopped_at_walls(
            head[-1, 0, 0] - head + pv_flux_v + pv_flux_v[0, 1, 0] + stress[0, 1, 0] - stress,
            head[0, -1, 0] - head - pv_flux_u - pv_flux_u[1, 0, 0] - stress[1, 0, 0] + stress,
        )
        h_new = h_old - dt / dx * divergence(flux_u, flux_v)
        u_new = u_old + dt / dx * du
        v_new = v_old + dt / dx * dv


def diagnose(h: Float, u: Float, v: Float, vorticity: Float, energy: Float, dx: float):
    with computation(PARALLEL), interval(...):
        spin = curl(u, v)
        vorticity = 0.25 * (spin + spin[1, 0, 0] + spin[0, 1, 0] + spin[1, 1, 0]) / dx
        energy = h * kinetic_energy(u, v) + 0.5 * GRAVITY * (h - DEPTH) ** 2


def arrays(fluid):
    return fluid.h, fluid.winds.u, fluid.winds.v


class ShallowWater:
    """Plain Python that calls stencils. `it.program(model)` compiles all of it, messages included."""

    def __init__(self, grid, backend="cpu", coriolis=CORIOLIS, damping=0.04 * JET_SPEED):
        """`damping` is the hyperviscosity over the cube of the grid spacing."""
        self.grid, self.coriolis, self.damping = grid, coriolis, damping
        self.dx = LENGTH / grid.shape[0]
        self.longest_step = 0.5 * self.dx / (math.sqrt(GRAVITY * DEPTH) + JET_SPEED)
        self.diagnostics = Diagnostics.zeros(grid.factory())
        self._first, self._second = Fluid.zeros(grid.factory()), Fluid.zeros(grid.factory())
        self._stage, self._diagnose = (
            it.stencil(definition, backend, externals=grid.anchors()).freeze(
                origin=grid.origin, domain=(*grid.extent, 1)
            )
            for definition in (runge_kutta_stage, diagnose)
        )

    def __call__(self, fluid, steps, dt):
        """Advance the fluid. Returns its volume and its energy, per unit of density."""
        self.grid.update_halo(*arrays(fluid))
        for _ in range(steps):
            self.stage(fluid, fluid, self._first, dt / 3)
            self.stage(fluid, self._first, self._second, dt / 2)
            self.stage(fluid, self._second, fluid, dt)
            fluid.time += dt
        self._diagnose(*arrays(fluid), self.diagnostics.vorticity, self.diagnostics.energy, self.dx)
        area = self.dx * self.dx
        return area * self.grid.sum(fluid.h), area * self.grid.sum(self.diagnostics.energy)

    def stage(self, old, guess, new, dt):
        self._stage(*arrays(old), *arrays(guess), *arrays(new), dt, self.dx, self.coriolis, self.damping)
        self.grid.update_halo(*arrays(new))


def spread_out(grid, h, u, v):
    """A fluid on all ranks, from functions of x and y that rank 0 evaluates."""
    whole = Fluid.zeros(it.QuantityFactory((*grid.shape, 1), halo=0)) if grid.rank == 0 else None
    if whole:
        dx = LENGTH / grid.shape[0]
        for quantity, formula in zip(arrays(whole), (h, u, v), strict=True):
            x, y = (
                dx * (np.arange(n) + 0.5 * (dim in "ij"))
                for n, dim in zip(quantity.extent[:2], quantity.dims, strict=False)
            )
            quantity.field[:, :, 0] = formula(x[:, None], y[None, :])
        whole.winds.u.field[[0, -1]] *= grid.periodic[0]
        whole.winds.v.field[:, [0, -1]] *= grid.periodic[1]
    h, u, v = map(grid.scatter, arrays(whole) if whole else [None] * 3)
    return Fluid(h, Winds(u, v))


def jets(grid):
    """An eastward and a westward jet in geostrophic balance, nudged sideways by a few waves."""
    breadth = LENGTH * grid.shape[1] / grid.shape[0]

    def across(y):
        return np.tanh((y - 0.72 * breadth) / JET_WIDTH), np.tanh((y - 0.28 * breadth) / JET_WIDTH)

    def h(x, y):
        north, south = across(y)
        return DEPTH + CORIOLIS * JET_SPEED * JET_WIDTH / GRAVITY * (south - north - 0.88)

    def u(x, y):
        north, south = across(y)
        return JET_SPEED * (south**2 - north**2)

    def v(x, y):
        north, south = across(y)
        phase = 2 * np.pi * x / LENGTH
        return 0.3 * (
            (1 - north**2) * (np.sin(6 * phase) + 0.3 * np.sin(5 * phase + 1))
            + (1 - south**2) * (np.sin(7 * phase) + 0.3 * np.sin(4 * phase + 2))
        )

    return spread_out(grid, h, u, v)


def collect(model, fluid):
    """The whole grid's fields on rank 0; elsewhere None."""
    local = Snapshot(fluid, model.diagnostics)
    gathered = {name: model.grid.gather(quantity) for name, quantity in local.quantities().items()}
    if model.grid.rank:
        return None
    whole = Snapshot.copy_memory(it.QuantityFactory((*model.grid.shape, 1), halo=0), gathered)
    whole.fluid.time = fluid.time
    return whole


def draw(snapshot, path):
    from matplotlib.figure import Figure

    vorticity = snapshot.diagnostics.vorticity.field[:, :, 0].T / CORIOLIS
    aspect, limit = vorticity.shape[0] / vorticity.shape[1], 0.8 * JET_SPEED / JET_WIDTH / CORIOLIS
    figure = Figure(figsize=(10, 0.9 + 8.2 * min(aspect, 1)), layout="constrained")
    axes = figure.subplots()
    extent = (0, LENGTH / 1e3, 0, aspect * LENGTH / 1e3)
    image = axes.imshow(vorticity, "RdBu_r", vmin=-limit, vmax=limit, origin="lower", extent=extent)
    axes.set(xlabel="km", ylabel="km", title=f"Two unstable jets after {snapshot.fluid.time / DAY:.3g} days")
    figure.colorbar(image, label="relative vorticity / f", shrink=0.85, pad=0.015)
    figure.savefig(path, dpi=110, bbox_inches="tight")


def history_of(grid, path, append):
    kilometres = LENGTH / 1e3 / grid.shape[0]
    coords = {
        dim: (dim, kilometres * (np.arange(cells) + 0.5), {"long_name": name, "units": "km"})
        for dim, name, cells in zip(
            "ij", ("eastward distance", "northward distance"), grid.shape, strict=True
        )
    }
    return it.History(path, grid=grid, coords=coords, start=datetime(2000, 1, 1), append=append)


def simulate(model, fluid, days, backend, history=None):
    """Run in bursts, between which rank 0 reports. The history gets a record every six hours."""
    advance = it.program(model, backend=backend, strict=True)
    bursts = max(1, math.ceil(20 * days))
    steps = math.ceil(days * DAY / bursts / model.longest_step)
    dt = days * DAY / bursts / max(steps, 1)
    is_reporter = model.grid.rank == 0
    with Progress(disable=not is_reporter) as progress:
        task = progress.add_task("Compiling", total=bursts)
        started = time.perf_counter()
        first_mass, first_energy = advance(fluid, 0, dt)
        ready = time.perf_counter()
        shown = {"h": fluid.h, "vorticity": model.diagnostics.vorticity}
        if history:
            history.write(shown, round(fluid.time))
        for burst in range(1, bursts + 1):
            mass, energy = advance(fluid, steps, dt)
            if not math.isfinite(energy):
                raise FloatingPointError(f"the run blew up before day {fluid.time / DAY:.2f}")
            if history and days * DAY > 1 and (burst % 5 == 0 or burst == bursts):
                history.write(shown, round(fluid.time))
            progress.update(task, advance=1, description=f"Day {fluid.time / DAY:.2f}")
            if is_reporter and (burst % 20 == 0 or burst == bursts):
                print(
                    f"day {fluid.time / DAY:4.2f}: mass changed by {mass / first_mass - 1:+.1e}, "
                    f"energy by {energy / first_energy - 1:+.1e}"
                )
    seconds = time.perf_counter() - ready
    if is_reporter:
        print(f"Ready in {ready - started:.1f} s; {bursts * steps} steps in {seconds:.1f} s.")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, nargs=2, default=(480, 240), metavar=("NX", "NY"), help="cells")
    parser.add_argument("--days", type=float, default=4.0)
    parser.add_argument("--boundary", choices=PERIODIC, default="periodic", help="a channel has two walls")
    parser.add_argument("--layout", type=int, nargs=2, metavar=("PX", "PY"), help="ranks along each axis")
    parser.add_argument("--backend", default="cpu", help="cpu, numpy, opencl or cuda")
    parser.add_argument("--output", type=Path, default=Path("output"), metavar="FOLDER")
    parser.add_argument("--resume", action="store_true", help="go on from the run in that folder")
    options = parser.parse_args(arguments)
    if not 0 <= options.days < math.inf:
        parser.error("--days must be zero or more")
    try:
        grid = Decomposition(options.size, HALO, PERIODIC[options.boundary], layout=options.layout)
        model = ShallowWater(grid, options.backend)
    except ValueError as error:
        parser.error(str(error))
    if grid.rank == 0:
        options.output.mkdir(parents=True, exist_ok=True)
        print("{} x {} cells, {}, on {} x {} ranks".format(*grid.shape, options.boundary, *grid.layout))

    fluid = jets(grid)
    snapshot, history = Snapshot(fluid, model.diagnostics), None
    restart, picture = options.output / "shallow_water.nc", options.output / "vorticity.png"
    if options.resume:
        snapshot.update_from_netcdf(restart, grid=grid)
    if all(map(importlib.util.find_spec, ("netCDF4", "h5py", "xarray"))):
        history = history_of(grid, options.output / "history.nc", options.resume)
    simulate(model, fluid, options.days, options.backend, history)

    if history:
        snapshot.to_netcdf(restart, grid=grid)
    if whole := collect(model, fluid):
        print(
            f"Wrote {restart} and its history.nc" if history else "Install isotach[netcdf] to get a history."
        )
        if importlib.util.find_spec("matplotlib"):
            draw(whole, picture)
            print(f"Wrote {picture}")
        else:
            print(f"Install matplotlib to get {picture.name}.")


if __name__ == "__main__":
    main()
