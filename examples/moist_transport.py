"""A cloud forms where moist air rises: a small 3D model built from nested components.

    python -m examples.moist_transport [--minutes 30] [--output cloud.nc]

Each component is an ordinary class that calls stencils, NumPy and other components. One `it.program` around
the outermost compiles them all together. The winds are prescribed, and the density is constant.
"""

import argparse
import math
from dataclasses import dataclass, field

import numpy as np

import isotach as it
from isotach.distributed import Decomposition
from isotach.gtscript import BACKWARD, FORWARD, PARALLEL, Field, K, computation, exp, function, interval

LENGTH, HEIGHT = 2e4, 3e3  # m
LAPSE_RATE = 9.81 / 1004  # K m-1, of dry air as it rises
LATENT_WARMING = 2.5e6 / 1004  # K for each kg kg-1 that condenses
BREEZE, UPDRAUGHT = 4.0, 2.0  # m s-1
CELLS = ("i", "j", "k")

Float = Field[np.float64]
Column = Field[K, np.float64]


@dataclass
class Winds(it.State):
    u: it.Quantity = field(metadata={"dims": ("i_interface", "j", "k"), "units": "m s-1"})
    v: it.Quantity = field(metadata={"dims": ("i", "j_interface", "k"), "units": "m s-1"})
    w: it.Quantity = field(metadata={"dims": ("i", "j", "k_interface"), "units": "m s-1"})


@dataclass
class Air(it.State):
    winds: Winds
    # Dry static energy over the heat capacity, which air keeps as it rises.
    heat: it.Quantity = field(metadata={"dims": CELLS, "units": "K"})
    tracers: dict[str, it.Quantity] = field(default_factory=dict)
    time: float = 0.0


@function
def limited_slope(behind, ahead):
    return 2.0 * behind * ahead / (behind + ahead) if behind * ahead > 0.0 else 0.0


@function
def face_flux(courant, before, after, slope_before, slope_after):
    reach = 0.5 * (1.0 - abs(courant))
    return courant * (before + reach * slope_before if courant > 0.0 else after - reach * slope_after)


def net_outflow(q: Float, u: Float, v: Float, w: Float, outflow: Float, dt_dx: float, dt_dz: float):
    """Van Leer's fluxes, with none through the ground or the lid."""
    with computation(PARALLEL), interval(...):
        slope_i = limited_slope(q - q[-1, 0, 0], q[1, 0, 0] - q)
        slope_j = limited_slope(q - q[0, -1, 0], q[0, 1, 0] - q)
        west = face_flux(u * dt_dx, q[-1, 0, 0], q, slope_i[-1, 0, 0], slope_i)
        south = face_flux(v * dt_dx, q[0, -1, 0], q, slope_j[0, -1, 0], slope_j)
        slope_k = 0.0
        below = 0.0
    with computation(PARALLEL), interval(1, -1):
        slope_k = limited_slope(q - q[0, 0, -1], q[0, 0, 1] - q)
    with computation(PARALLEL), interval(1, None):
        below = face_flux(w * dt_dz, q[0, 0, -1], q, slope_k[0, 0, -1], slope_k)
    with computation(PARALLEL):
        with interval(0, -1):
            outflow = west[1, 0, 0] - west + south[0, 1, 0] - south + below[0, 0, 1] - below
        with interval(-1, None):
            outflow = west[1, 0, 0] - west + south[0, 1, 0] - south - below


def diffuse(q: Float, diffusivity: Column, dt_dz2: float):
    """A backward Euler step by the Thomas algorithm. The diffusivity is zero at the ground and the lid."""
    with computation(FORWARD):
        with interval(0, 1):
            pivot = 1.0 + dt_dz2 * diffusivity[1]
            ratio = dt_dz2 * diffusivity[1] / pivot
            q = q / pivot
        with interval(1, None):
            pivot = 1.0 + dt_dz2 * (diffusivity * (1.0 - ratio[0, 0, -1]) + diffusivity[1])
            ratio = dt_dz2 * diffusivity[1] / pivot
            q = (q + dt_dz2 * diffusivity * q[0, 0, -1]) / pivot
    with computation(BACKWARD), interval(0, -1):
        q = q + ratio * q[0, 0, 1]


def condense(heat: Float, vapour: Float, cloud: Float, height: Column, pressure: Column):
    """Newton's method finds saturation. Cloud evaporates until none is left."""
    with computation(PARALLEL), interval(...):
        for _ in range(3):
            celsius = heat - LAPSE_RATE * height - 273.15
            saturation = 380.0 / pressure * exp(17.67 * celsius / (celsius + 243.5))
            slope = saturation * 17.67 * 243.5 / (celsius + 243.5) ** 2
            condensed = max((vapour - saturation) / (1.0 + LATENT_WARMING * slope), -cloud)
            vapour = vapour - condensed
            cloud = cloud + condensed
            heat = heat + LATENT_WARMING * condensed


class Transport:
    def __init__(self, grid, levels, backend):
        self.grid, self.dx, self.dz = grid, LENGTH / grid.shape[0], HEIGHT / levels
        self._outflow = grid.factory(levels).local(CELLS)
        self._net_outflow = it.stencil(net_outflow, backend).freeze(
            origin=grid.origin, domain=(*grid.extent, levels)
        )

    def __call__(self, quantities, winds, dt):
        self.grid.update_halo(*quantities)
        for q in quantities:
            self._net_outflow(q, winds.u, winds.v, winds.w, self._outflow, dt / self.dx, dt / self.dz)
            q.field[...] -= self._outflow.field


class VerticalDiffusion:
    def __init__(self, levels, backend):
        self.dz = HEIGHT / levels
        z = np.linspace(0.0, 1.0, levels + 1)
        self.diffusivity = 200.0 * z * (1.0 - z) ** 4  # m2 s-1
        self._diffuse = it.stencil(diffuse, backend)

    def __call__(self, q, dt):
        self._diffuse(q.field, self.diffusivity, dt / (self.dz * self.dz))


class Condensation:
    def __init__(self, levels, backend):
        self.height = (np.arange(levels) + 0.5) * HEIGHT / levels
        self.pressure = 1e5 * np.exp(-self.height / 8400.0)
        self._condense = it.stencil(condense, backend)

    def __call__(self, air):
        vapour, cloud = air.tracers["vapour"], air.tracers["cloud"]
        self._condense(air.heat.field, vapour.field, cloud.field, self.height, self.pressure)


class Physics:
    def __init__(self, levels, backend, is_moist):
        self.diffusion = VerticalDiffusion(levels, backend)
        self.condensation = Condensation(levels, backend) if is_moist else None

    def __call__(self, air, dt):
        for q in (air.heat, *air.tracers.values()):
            self.diffusion(q, dt)
        if self.condensation is not None:
            self.condensation(air)


class Model:
    def __init__(self, grid, levels, backend="cpu", is_moist=True):
        self.grid = grid
        self.transport = Transport(grid, levels, backend)
        self.physics = Physics(levels, backend, is_moist)
        fastest = 2 * BREEZE + UPDRAUGHT * LENGTH / (2 * HEIGHT)
        self.longest_step = 0.5 / (fastest / self.transport.dx + UPDRAUGHT / self.transport.dz)

    def __call__(self, air, steps, dt, report_every=0):
        for step in range(1, steps + 1):
            self.transport((air.heat, *air.tracers.values()), air.winds, dt)
            self.physics(air, dt)
            air.time += dt
            if report_every and step % report_every == 0:
                self.report(air)

    def totals(self, air):
        """Water and moist static energy, which every component conserves."""
        vapour, cloud = self.grid.sum(air.tracers["vapour"]), self.grid.sum(air.tracers["cloud"])
        return vapour + cloud, self.grid.sum(air.heat) + LATENT_WARMING * vapour

    @it.callback
    def report(self, air):
        (water, energy), cloud = self.totals(air), self.grid.max(air.tracers["cloud"])
        if self.grid.rank == 0:
            print(
                f"{air.time / 60:5.1f} min: densest cloud {1e3 * cloud:.3f} g/kg, "
                f"total water {water:.10f}, total energy {energy:.5f}"
            )


def rising_air(grid, levels):
    """A moist layer with a puff of smoke in it, under a breeze and an overturning cell."""
    factory = grid.factory(levels)
    air = Air.zeros(factory)
    air.tracers = {name: factory.zeros(CELLS, "kg kg-1") for name in ("vapour", "cloud", "smoke")}
    dx, dz = LENGTH / grid.shape[0], HEIGHT / levels
    x_faces = dx * (grid.start[0] + np.arange(grid.extent[0] + 1))[:, None, None]
    z_faces = dz * np.arange(levels + 1)
    x, z = x_faces[:-1] + dx / 2, z_faces[:-1] + dz / 2
    y = (grid.start[1] + 0.5 + np.arange(grid.extent[1]))[:, None] / grid.shape[1]

    # Winds that are differences of a stream function have no divergence, so they keep a constant constant.
    strength = UPDRAUGHT * LENGTH / (2 * np.pi) * np.sin(np.pi * y) ** 2
    stream = -strength * np.sin(2 * np.pi * x_faces / LENGTH) * np.sin(np.pi * z_faces / HEIGHT)
    air.winds.u.field = BREEZE - np.diff(stream, axis=2) / dz
    air.winds.v.field = BREEZE
    air.winds.w.field = np.diff(stream, axis=0) / dx
    grid.update_halo(air.winds.u, air.winds.v)

    air.heat.field = 295.0 + 0.003 * z
    air.tracers["vapour"].field = 0.013 * np.exp(-z / 2000.0)
    air.tracers["smoke"].field = 1e-6 * np.exp(-80 * ((x / LENGTH - 0.3) ** 2 + (y - 0.5) ** 2) - z / 400.0)
    return air


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, nargs=3, default=(64, 48, 30), metavar=("NX", "NY", "NZ"))
    parser.add_argument("--minutes", type=float, default=30.0)
    parser.add_argument("--backend", default="cpu", help="cpu, numpy, opencl or cuda")
    parser.add_argument("--output", metavar="FILE", help="save the last state as NetCDF (one rank only)")
    options = parser.parse_args(arguments)
    *shape, levels = options.size
    if min(shape) < 1 or levels < 3 or not 0 < options.minutes < math.inf:
        parser.error("the grid needs a cell each way and three levels, and --minutes must be positive")
    grid = Decomposition(shape, halo=2)
    if options.output and grid.size > 1:
        parser.error("--output needs a single rank")

    model, air = Model(grid, levels, options.backend), rising_air(grid, levels)
    reports = 6
    between = math.ceil(60 * options.minutes / reports / model.longest_step)
    model.report(air)
    advance = it.program(model, backend=options.backend, strict=True)
    advance(air, reports * between, 60 * options.minutes / (reports * between), report_every=between)
    if options.output:
        air.to_netcdf(options.output)


if __name__ == "__main__":
    main()
