"""The programs that DaCe cannot take, or runs badly, as they stand. The others it is given unchanged."""

import dace
import numpy as np

from benchmarks.kernels import pressure_source, transported
from benchmarks.programs import GRAVITY, wrap


def wrap_rows(a):
    a[:, 0] = a[:, -2]
    a[:, -1] = a[:, 1]


def channel_flow(tolerance, sweeps, u, v, p, dt, dx, rho, nu, force):
    """With ghost columns in place of np.roll."""
    un = np.zeros((u.shape[0], u.shape[1] + 2))
    vn = np.zeros_like(un)
    pn = np.zeros_like(un)
    b = np.zeros_like(un)
    change = 1.0
    steps = 0
    while change > tolerance:
        un[:, 1:-1] = u
        vn[:, 1:-1] = v
        wrap_rows(un)
        wrap_rows(vn)
        pressure_source(b, un, vn, dt, dx, rho)
        for _ in range(sweeps):
            pn[:, 1:-1] = p
            wrap_rows(pn)
            p[1:-1] = 0.25 * (
                pn[1:-1, 2:] + pn[1:-1, :-2] + pn[2:, 1:-1] + pn[:-2, 1:-1] - dx * dx * b[1:-1, 1:-1]
            )
            p[-1] = p[-2]
            p[0] = p[1]
        pn[:, 1:-1] = p
        wrap_rows(pn)
        push = dt / (2 * rho * dx)
        before = np.sum(u)
        u[1:-1] = transported(un, un, vn, dt, dx, nu) - push * (pn[1:-1, 2:] - pn[1:-1, :-2]) + force * dt
        v[1:-1] = transported(vn, un, vn, dt, dx, nu) - push * (pn[2:, 1:-1] - pn[:-2, 1:-1])
        change = (np.sum(u) - before) / np.sum(u)
        steps += 1
    return steps


def gravity(pos, mass, softening, acc):
    for i in dace.map[0 : mass.shape[0]]:
        ax = 0.0
        ay = 0.0
        az = 0.0
        for j in range(mass.shape[0]):
            dx = pos[j, 0] - pos[i, 0]
            dy = pos[j, 1] - pos[i, 1]
            dz = pos[j, 2] - pos[i, 2]
            r2 = dx * dx + dy * dy + dz * dz + softening * softening
            pull = mass[j] / (r2 * np.sqrt(r2))
            ax = ax + dx * pull
            ay = ay + dy * pull
            az = az + dz * pull
        acc[i, 0] = ax
        acc[i, 1] = ay
        acc[i, 2] = az


def nbody(steps, pos, vel, mass, dt, softening):
    energy = np.empty(steps, np.float64)
    acc = np.empty_like(pos)
    gravity(pos, mass, softening, acc)
    for n in range(steps):
        vel += 0.5 * dt * acc
        pos += dt * vel
        gravity(pos, mass, softening, acc)
        vel += 0.5 * dt * acc
        energy[n] = 0.5 * np.sum(mass[:, None] * vel**2)
    return energy


def csr_matvec(indptr, indices, values, x):
    y = np.empty(indptr.shape[0] - 1, np.float64)
    for row in dace.map[0 : indptr.shape[0] - 1]:
        total = 0.0
        for n in range(indptr[row], indptr[row + 1]):
            total = total + values[n] * x[indices[n]]
        y[row] = total
    return y


def mandelbrot(nx, ny, iterations):
    count = np.zeros((ny, nx), dtype=np.int64)
    for i, j in dace.map[0:ny, 0:nx]:
        x = 0.0
        y = 0.0
        for n in range(iterations):
            if x * x + y * y >= 4.0:
                break
            count[i, j] = n
            following = x * x - y * y - 2.0 + j * (2.5 / (nx - 1))
            y = 2.0 * x * y - 1.25 + i * (2.5 / (ny - 1))
            x = following
    return count


def shallow_water(h, u, v, steps, dt, dx, f):
    """Over arrays in place of a dataclass."""
    fu = np.zeros_like(h)
    fv = np.zeros_like(h)
    q = np.zeros_like(h)
    b = np.zeros_like(h)
    for _ in range(steps):
        fu[1:, :] = 0.5 * (h[1:, :] + h[:-1, :]) * u[1:, :]
        fv[:, 1:] = 0.5 * (h[:, 1:] + h[:, :-1]) * v[:, 1:]
        h[1:-1, 1:-1] -= dt / dx * (fu[2:, 1:-1] - fu[1:-1, 1:-1] + fv[1:-1, 2:] - fv[1:-1, 1:-1])
        wrap(h)
        curl = (v[1:, 1:] - v[:-1, 1:] - u[1:, 1:] + u[1:, :-1]) / dx
        q[1:, 1:] = 4.0 * (f + curl) / (h[1:, 1:] + h[:-1, 1:] + h[1:, :-1] + h[:-1, :-1])
        speed2 = u[:-1, :-1] ** 2 + u[1:, :-1] ** 2 + v[:-1, :-1] ** 2 + v[:-1, 1:] ** 2
        b[:-1, :-1] = GRAVITY * h[:-1, :-1] + 0.25 * speed2
        fv_u = fv[1:-1, 1:-1] + fv[:-2, 1:-1] + fv[1:-1, 2:] + fv[:-2, 2:]
        fu_v = fu[1:-1, 1:-1] + fu[2:, 1:-1] + fu[1:-1, :-2] + fu[2:, :-2]
        u[1:-1, 1:-1] += dt * (
            0.125 * (q[1:-1, 1:-1] + q[1:-1, 2:]) * fv_u - (b[1:-1, 1:-1] - b[:-2, 1:-1]) / dx
        )
        v[1:-1, 1:-1] -= dt * (
            0.125 * (q[1:-1, 1:-1] + q[2:, 1:-1]) * fu_v + (b[1:-1, 1:-1] - b[1:-1, :-2]) / dx
        )
        wrap(u)
        wrap(v)
    return np.max(np.abs(u))


def covariance(data):
    centred = data - np.mean(data, axis=0)
    cov = np.zeros((data.shape[1], data.shape[1]), np.float64)
    for i in range(data.shape[1]):
        cov[i, i:] = centred[:, i] @ centred[:, i:] / (data.shape[0] - 1.0)
        cov[i:, i] = cov[i, i:]
    return cov


def softmax(x):
    weights = np.exp(x - np.max(x, axis=3)[:, :, :, None])
    return weights / np.sum(weights, axis=3)[:, :, :, None]
