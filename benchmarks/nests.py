"""Physics as loops over elements, in the style of Fortran and Numba. Levels are the first axis."""

import math

import numpy as np


def adjust(t, p, q, out):
    """Saturation adjustment by Newton's method."""
    nz, ny, nx = t.shape
    for k in range(nz):
        for j in range(ny):
            for i in range(nx):
                x = t[k, j, i]
                for _ in range(10):
                    qs = 380.0 / p[k, j, i] * math.exp(17.67 * (x - 273.15) / (x - 29.65))
                    step = (x - t[k, j, i] + 2490.0 * (qs - q[k, j, i])) / (
                        1.0 + 1.07e7 * qs / (x - 29.65) ** 2
                    )
                    x -= step
                    if abs(step) < 1e-4:
                        break
                out[k, j, i] = x


def condense(t, p, q, out):
    """Condensation, with its total."""
    nz, ny, nx = t.shape
    total = 0.0
    for k in range(nz):
        for j in range(ny):
            for i in range(nx):
                qs = 380.0 / p[k, j, i] * math.exp(17.67 * (t[k, j, i] - 273.15) / (t[k, j, i] - 29.65))
                out[k, j, i] = max(q[k, j, i] - qs, 0.0)
                total += out[k, j, i]
    return total


def fall(t, p, q, out):
    """Sedimentation of rain, from the top down."""
    nz, ny, nx = t.shape
    for j in range(ny):
        for i in range(nx):
            above = 0.0
            for k in range(nz):
                rho = p[k, j, i] / (287.0 * t[k, j, i])
                flux = 36.3 * math.pow(rho * q[k, j, i], 1.1364) * math.sqrt(1.2 / rho)
                out[k, j, i] = q[k, j, i] + 0.06 * (above - flux) / rho
                above = flux


def mix(t, p, q, out):
    """Implicit vertical diffusion, with work arrays."""
    nz, ny, nx = t.shape
    for j in range(ny):
        for i in range(nx):
            c, d = np.empty(nz), np.empty(nz)
            c[0], d[0] = -q[0, j, i], t[0, j, i]
            for k in range(1, nz):
                pivot = 1.0 + q[k, j, i] * (2.0 + c[k - 1])
                c[k], d[k] = -q[k, j, i] / pivot, (t[k, j, i] + q[k, j, i] * d[k - 1]) / pivot
            out[nz - 1, j, i] = d[nz - 1]
            for k in range(nz - 2, -1, -1):
                out[k, j, i] = d[k] - c[k] * out[k + 1, j, i]


def tropopause(t, p, q, out):
    """The pressure of the first cold level."""
    nz, ny, nx = t.shape
    for j in range(ny):
        for i in range(nx):
            for k in range(nz):
                if t[k, j, i] < 252.0:
                    out[0, j, i] = p[k, j, i]
                    break


def advect(t, p, q, out):
    """A semi-Lagrangian step on a periodic grid."""
    nz, ny, nx = t.shape
    for k in range(nz):
        for j in range(ny):
            for i in range(nx):
                x = i - 150.0 * q[k, j, i]
                west = math.floor(x)
                out[k, j, i] = (west + 1 - x) * t[k, j, west % nx] + (x - west) * t[k, j, (west + 1) % nx]


NESTS = {function.__name__: function for function in (adjust, condense, fall, mix, tropopause, advect)}
