"""Stencils unlike the six: edge regions, a search, a sweep with neighbours, float32, a rare branch."""

import numpy as np

from isotach import gtscript
from isotach.gtscript import (
    FORWARD,
    PARALLEL,
    Field,
    I,
    J,
    computation,
    exp,
    horizontal,
    interval,
    log,
    region,
    sqrt,
)

F = Field[np.float64]
F32 = Field[np.float32]


def edges(q: F, cx: F, cy: F, out: F):
    """Centred transport whose face values turn one-sided at the edges, as on a tile of a cubed sphere."""
    with computation(PARALLEL), interval(...):
        qx = 7.0 / 12.0 * (q[-1, 0, 0] + q) - 1.0 / 12.0 * (q[-2, 0, 0] + q[1, 0, 0])
        with horizontal(region[I[0], :], region[I[-1] + 1, :]):
            qx = 0.75 * (q[-1, 0, 0] + q) - 0.25 * (q[-2, 0, 0] + q[1, 0, 0])
        with horizontal(region[I[0] + 1, :]):
            qx = (3.0 * q[-1, 0, 0] + 13.0 * q - 2.0 * q[1, 0, 0]) / 14.0
        with horizontal(region[I[-1], :]):
            qx = (3.0 * q + 13.0 * q[-1, 0, 0] - 2.0 * q[-2, 0, 0]) / 14.0
        qy = 7.0 / 12.0 * (q[0, -1, 0] + q) - 1.0 / 12.0 * (q[0, -2, 0] + q[0, 1, 0])
        with horizontal(region[:, J[0]], region[:, J[-1] + 1]):
            qy = 0.75 * (q[0, -1, 0] + q) - 0.25 * (q[0, -2, 0] + q[0, 1, 0])
        with horizontal(region[:, J[0] + 1]):
            qy = (3.0 * q[0, -1, 0] + 13.0 * q - 2.0 * q[0, 1, 0]) / 14.0
        with horizontal(region[:, J[-1]]):
            qy = (3.0 * q + 13.0 * q[0, -1, 0] - 2.0 * q[0, -2, 0]) / 14.0
        out = q + cx * qx - cx[1, 0, 0] * qx[1, 0, 0] + cy * qy - cy[0, 1, 0] * qy[0, 1, 0]
        with horizontal(region[I[0], J[0]], region[I[-1], J[0]], region[I[0], J[-1]], region[I[-1], J[-1]]):
            out = q


def remap(q: F, old: F, fresh: F, out: F, lev: Field[gtscript.IJ, np.int64]):
    """Conservative remapping from layers with the interfaces `old` to layers with the interfaces `new`."""
    with computation(FORWARD), interval(0, 1):
        lev = 0
    with computation(FORWARD), interval(0, -1):
        top = fresh
        mass = 0.0
        while old[0, 0, lev + 1] < fresh[0, 0, 1]:
            mass += q[0, 0, lev] * (old[0, 0, lev + 1] - top)
            top = old[0, 0, lev + 1]
            lev += 1
        out = (mass + q[0, 0, lev] * (fresh[0, 0, 1] - top)) / (fresh[0, 0, 1] - fresh)
        lev -= 1


def sweep(t: F, dp: F, u_tend: F, v_tend: F, *, rdx: float):
    """Hydrostatic geopotential, integrated in each column, and its horizontal gradient on every level."""
    with computation(FORWARD):
        with interval(0, 1):
            p = 100.0 + dp
            phi = 287.0 * t * dp / p
        with interval(1, None):
            p = p[0, 0, -1] + dp
            phi = (
                phi[0, 0, -1] + 287.0 * 0.25 * (t[1, 0, 0] + t[-1, 0, 0] + t[0, 1, 0] + t[0, -1, 0]) * dp / p
            )
    with computation(FORWARD):
        with interval(0, 1):
            u_tend = -rdx * (phi - phi[-1, 0, 0])
            v_tend = -rdx * (phi - phi[0, -1, 0])
        with interval(1, None):
            u_tend = 0.1 * u_tend[0, 0, -1] - rdx * (phi - phi[-1, 0, 0] + t * (p - p[-1, 0, 0]) / p)
            v_tend = 0.1 * v_tend[0, 0, -1] - rdx * (phi - phi[0, -1, 0] + t * (p - p[0, -1, 0]) / p)


def single(q: F32, t: F32, p: F32, out: F32):
    """Fourth-order diffusion of vapour, capped at saturation, all in single precision."""
    with computation(PARALLEL), interval(...):
        lap = q[1, 0, 0] + q[-1, 0, 0] + q[0, 1, 0] + q[0, -1, 0] - 4.0 * q
        smooth = q - 0.02 * (lap[1, 0, 0] + lap[-1, 0, 0] + lap[0, 1, 0] + lap[0, -1, 0] - 4.0 * lap)
        es = 611.2 * exp(17.67 * (t - 273.15) / (t - 29.65))
        out = min(smooth, 0.622 * es / (p - 0.378 * es))


def clouds(t: F, qv: F, qc: F, p: F, heating: F, fallout: F, *, dt: float):
    """Warm and cold microphysics, which only the few cloudy points need."""
    with computation(PARALLEL), interval(...):
        heating = 0.0
        fallout = 0.0
        if qc > 1.0e-6:
            rho = p / (287.0 * t)
            es = 611.2 * exp(17.67 * (t - 273.15) / (t - 29.65))
            qs = 0.622 * es / (p - 0.378 * es)
            slope = (8.0e6 * 3141.6 / (rho * qc)) ** 0.25
            ventilation = 0.78 / (slope * slope) + 210.0 * sqrt(1.2 / rho) * slope**-2.9
            evaporation = max(1.0 - qv / qs, 0.0) * ventilation * 5.0e7 / (rho * (5.4e5 + 2.55e8 / es))
            collection = 1350.0 * qc**2.47 * (100.0 * rho) ** -1.79 + 67.0 * (0.1 * qc * qc) ** 1.15
            if t < 273.15:
                ice = 611.2 * exp(22.46 * (t - 273.15) / (t - 0.53))
                nuclei = 5.0 * exp(0.304 * (273.15 - t))
                freezing = 100.0 * (exp(0.66 * (273.15 - t)) - 1.0) * rho * qc * qc / 1.0e11
                deposition = (es / ice - 1.0) * 1.0e-9 * (nuclei / rho) ** 0.667 * log(1.0 + 1.0e4 * qc)
                heating = 332.0 * min(freezing + deposition, qc / dt)
            heating = heating - 2490.0 * min(evaporation, qc / dt)
            fallout = min(collection * dt, qc)
