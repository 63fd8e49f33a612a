"""Twenty kernels of scientific computing in plain NumPy, with seeded inputs.

`KERNELS[name].arguments("test")` gives fresh arguments for `KERNELS[name].function`, and "bench" large ones.
A kernel's results are what it returns and what it leaves in its arguments.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


def jacobi_1d(steps, a, b):
    for _ in range(steps):
        b[1:-1] = (a[:-2] + a[1:-1] + a[2:]) / 3.0
        a[1:-1] = (b[:-2] + b[1:-1] + b[2:]) / 3.0


def jacobi_2d(steps, a, b):
    for _ in range(steps):
        b[1:-1, 1:-1] = 0.2 * (a[1:-1, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:] + a[2:, 1:-1] + a[:-2, 1:-1])
        a[1:-1, 1:-1] = 0.2 * (b[1:-1, 1:-1] + b[1:-1, :-2] + b[1:-1, 2:] + b[2:, 1:-1] + b[:-2, 1:-1])


def conduct(old, new):
    centre = old[1:-1, 1:-1, 1:-1]
    new[1:-1, 1:-1, 1:-1] = (
        centre
        + 0.125 * (old[2:, 1:-1, 1:-1] - 2.0 * centre + old[:-2, 1:-1, 1:-1])
        + 0.125 * (old[1:-1, 2:, 1:-1] - 2.0 * centre + old[1:-1, :-2, 1:-1])
        + 0.125 * (old[1:-1, 1:-1, 2:] - 2.0 * centre + old[1:-1, 1:-1, :-2])
    )


def heat_3d(steps, a, b):
    for _ in range(steps):
        conduct(a, b)
        conduct(b, a)


def fdtd_2d(ex, ey, hz, source):
    """Maxwell's equations on a Yee grid, driven along one edge."""
    for t in range(source.shape[0]):
        ey[0, :] = source[t]
        ey[1:, :] -= 0.5 * (hz[1:, :] - hz[:-1, :])
        ex[:, 1:] -= 0.5 * (hz[:, 1:] - hz[:, :-1])
        hz[:-1, :-1] -= 0.7 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])


def adi(steps, u, r):
    """Heat conduction by alternating directions: tridiagonal solves down columns, then along rows."""
    n = u.shape[0]
    v = u.copy()
    p = np.zeros_like(u)
    q = np.zeros_like(u)
    for _ in range(steps):
        p[0, 1:-1] = 0.0
        q[0, 1:-1] = v[0, 1:-1]
        for i in range(1, n - 1):
            rhs = r * u[i, :-2] + (1.0 - 2.0 * r) * u[i, 1:-1] + r * u[i, 2:]
            pivot = 1.0 + 2.0 * r - r * p[i - 1, 1:-1]
            p[i, 1:-1] = r / pivot
            q[i, 1:-1] = (rhs + r * q[i - 1, 1:-1]) / pivot
        for i in range(n - 2, 0, -1):
            v[i, 1:-1] = p[i, 1:-1] * v[i + 1, 1:-1] + q[i, 1:-1]

        p[1:-1, 0] = 0.0
        q[1:-1, 0] = u[1:-1, 0]
        for j in range(1, n - 1):
            rhs = r * v[:-2, j] + (1.0 - 2.0 * r) * v[1:-1, j] + r * v[2:, j]
            pivot = 1.0 + 2.0 * r - r * p[1:-1, j - 1]
            p[1:-1, j] = r / pivot
            q[1:-1, j] = (rhs + r * q[1:-1, j - 1]) / pivot
        for j in range(n - 2, 0, -1):
            u[1:-1, j] = p[1:-1, j] * u[1:-1, j + 1] + q[1:-1, j]


def seidel_2d(steps, a):
    """Nine-point Gauss-Seidel: each point uses its western neighbour's new value."""
    n, m = a.shape
    for _ in range(steps):
        for i in range(1, n - 1):
            above = a[i - 1, :-2] + a[i - 1, 1:-1] + a[i - 1, 2:]
            below = a[i + 1, :-2] + a[i + 1, 1:-1] + a[i + 1, 2:]
            a[i, 1:-1] += above + a[i, 2:] + below
            for j in range(1, m - 1):
                a[i, j] += a[i, j - 1]
                a[i, j] /= 9.0


def pressure_source(b, u, v, dt, dx, rho):
    dudx = (u[1:-1, 2:] - u[1:-1, :-2]) / (2 * dx)
    dudy = (u[2:, 1:-1] - u[:-2, 1:-1]) / (2 * dx)
    dvdx = (v[1:-1, 2:] - v[1:-1, :-2]) / (2 * dx)
    dvdy = (v[2:, 1:-1] - v[:-2, 1:-1]) / (2 * dx)
    b[1:-1, 1:-1] = rho * ((dudx + dvdy) / dt - dudx**2 - 2 * dudy * dvdx - dvdy**2)


def transported(f, u, v, dt, dx, nu):
    """The interior of f after a step of upwind advection and diffusion."""
    mid = f[1:-1, 1:-1]
    advection = u[1:-1, 1:-1] * (mid - f[1:-1, :-2]) + v[1:-1, 1:-1] * (mid - f[:-2, 1:-1])
    diffusion = f[1:-1, 2:] + f[1:-1, :-2] + f[2:, 1:-1] + f[:-2, 1:-1] - 4 * mid
    return mid - dt / dx * advection + nu * dt / (dx * dx) * diffusion


def cavity_flow(steps, sweeps, u, v, p, dt, dx, rho, nu):
    """Incompressible flow in a box with a moving lid."""
    b = np.zeros_like(p)
    for _ in range(steps):
        un = u.copy()
        vn = v.copy()
        pressure_source(b, u, v, dt, dx, rho)
        for _ in range(sweeps):
            pn = p.copy()
            around = pn[1:-1, 2:] + pn[1:-1, :-2] + pn[2:, 1:-1] + pn[:-2, 1:-1]
            p[1:-1, 1:-1] = 0.25 * (around - dx * dx * b[1:-1, 1:-1])
            p[:, -1] = p[:, -2]
            p[0, :] = p[1, :]
            p[:, 0] = p[:, 1]
            p[-1, :] = 0.0
        push = dt / (2 * rho * dx)
        u[1:-1, 1:-1] = transported(un, un, vn, dt, dx, nu) - push * (p[1:-1, 2:] - p[1:-1, :-2])
        v[1:-1, 1:-1] = transported(vn, un, vn, dt, dx, nu) - push * (p[2:, 1:-1] - p[:-2, 1:-1])
        u[0, :] = 0.0
        u[:, 0] = 0.0
        u[:, -1] = 0.0
        u[-1, :] = 1.0
        v[0, :] = 0.0
        v[-1, :] = 0.0
        v[:, 0] = 0.0
        v[:, -1] = 0.0


def east(f):
    return np.roll(f, -1, axis=1)[1:-1]


def west(f):
    return np.roll(f, 1, axis=1)[1:-1]


def channel_flow(tolerance, sweeps, u, v, p, dt, dx, rho, nu, force):
    """Forced flow between two walls, periodic along them, stepped until the flux settles."""
    b = np.zeros_like(p)
    change = 1.0
    steps = 0
    while change > tolerance:
        un = u.copy()
        vn = v.copy()
        dudx = (east(u) - west(u)) / (2 * dx)
        dudy = (u[2:] - u[:-2]) / (2 * dx)
        dvdx = (east(v) - west(v)) / (2 * dx)
        dvdy = (v[2:] - v[:-2]) / (2 * dx)
        b[1:-1] = rho * ((dudx + dvdy) / dt - dudx**2 - 2 * dudy * dvdx - dvdy**2)
        for _ in range(sweeps):
            p[1:-1] = 0.25 * (east(p) + west(p) + p[2:] + p[:-2] - dx * dx * b[1:-1])
            p[-1] = p[-2]
            p[0] = p[1]
        push = dt / (2 * rho * dx)
        spread = nu * dt / (dx * dx)
        u[1:-1] = (
            un[1:-1]
            - dt / dx * (un[1:-1] * (un[1:-1] - west(un)) + vn[1:-1] * (un[1:-1] - un[:-2]))
            - push * (east(p) - west(p))
            + spread * (east(un) + west(un) + un[2:] + un[:-2] - 4 * un[1:-1])
            + force * dt
        )
        v[1:-1] = (
            vn[1:-1]
            - dt / dx * (un[1:-1] * (vn[1:-1] - west(vn)) + vn[1:-1] * (vn[1:-1] - vn[:-2]))
            - push * (p[2:] - p[:-2])
            + spread * (east(vn) + west(vn) + vn[2:] + vn[:-2] - 4 * vn[1:-1])
        )
        change = (np.sum(u) - np.sum(un)) / np.sum(u)
        steps += 1
    return steps


def horizontal_diffusion(q, coeff, out):
    """Fourth-order diffusion with a flux limiter; q has a halo of 2."""
    lap = 4.0 * q[1:-1, 1:-1] - (q[2:, 1:-1] + q[:-2, 1:-1] + q[1:-1, 2:] + q[1:-1, :-2])
    fx = lap[1:, 1:-1] - lap[:-1, 1:-1]
    fx = np.where(fx * (q[2:-1, 2:-2] - q[1:-2, 2:-2]) > 0, 0.0, fx)
    fy = lap[1:-1, 1:] - lap[1:-1, :-1]
    fy = np.where(fy * (q[2:-2, 2:-1] - q[2:-2, 1:-2]) > 0, 0.0, fy)
    out[:] = q[2:-2, 2:-2] - coeff * (fx[1:] - fx[:-1] + fy[:, 1:] - fy[:, :-1])


def vertical_advection(q, w, tend, out, dt):
    """Crank-Nicolson advection along the last axis, by the Thomas algorithm; w is staggered in x."""
    nk = q.shape[2]
    cp = np.empty_like(q)
    dp = np.empty_like(q)
    c = 0.125 * dt * (w[1:, :, 1] + w[:-1, :, 1])
    cp[:, :, 0] = c / (1.0 - c)
    dp[:, :, 0] = (q[:, :, 0] + dt * tend[:, :, 0] - c * (q[:, :, 1] - q[:, :, 0])) / (1.0 - c)
    for k in range(1, nk - 1):
        a = -0.125 * dt * (w[1:, :, k] + w[:-1, :, k])
        c = 0.125 * dt * (w[1:, :, k + 1] + w[:-1, :, k + 1])
        here = q[:, :, k]
        d = here + dt * tend[:, :, k] - a * (q[:, :, k - 1] - here) - c * (q[:, :, k + 1] - here)
        m = 1.0 / (1.0 - a - c - a * cp[:, :, k - 1])
        cp[:, :, k] = c * m
        dp[:, :, k] = (d - a * dp[:, :, k - 1]) * m
    a = -0.125 * dt * (w[1:, :, -1] + w[:-1, :, -1])
    d = q[:, :, -1] + dt * tend[:, :, -1] - a * (q[:, :, -2] - q[:, :, -1])
    out[:, :, -1] = (d - a * dp[:, :, -2]) / (1.0 - a - a * cp[:, :, -2])
    for k in range(nk - 2, -1, -1):
        out[:, :, k] = dp[:, :, k] - cp[:, :, k] * out[:, :, k + 1]


def gravity(pos, mass, softening):
    x, y, z = pos[:, 0:1], pos[:, 1:2], pos[:, 2:3]
    dx, dy, dz = x.T - x, y.T - y, z.T - z
    inv_r3 = (dx**2 + dy**2 + dz**2 + softening**2) ** -1.5
    return np.stack([(dx * inv_r3) @ mass, (dy * inv_r3) @ mass, (dz * inv_r3) @ mass], axis=1)


def nbody(steps, pos, vel, mass, dt, softening):
    """Leapfrog under softened gravity; returns the kinetic energy after each step."""
    energy = np.empty(steps)
    acc = gravity(pos, mass, softening)
    for n in range(steps):
        vel += 0.5 * dt * acc
        pos += dt * vel
        acc = gravity(pos, mass, softening)
        vel += 0.5 * dt * acc
        energy[n] = 0.5 * np.sum(mass[:, None] * vel**2)
    return energy


def csr_matvec(indptr, indices, values, x):
    y = np.empty(indptr.size - 1)
    for row in range(indptr.size - 1):
        start, stop = indptr[row], indptr[row + 1]
        y[row] = values[start:stop] @ x[indices[start:stop]]
    return y


def covariance(data):
    samples, m = data.shape
    centred = data - np.mean(data, axis=0)
    cov = np.zeros((m, m))
    for i in range(m):
        cov[i, i:] = centred[:, i] @ centred[:, i:] / (samples - 1.0)
        cov[i:, i] = cov[i, i:]
    return cov


def softmax(x):
    weights = np.exp(x - np.max(x, axis=-1, keepdims=True))
    return weights / np.sum(weights, axis=-1, keepdims=True)


def floyd_warshall(path):
    for k in range(path.shape[0]):
        path[:] = np.minimum(path, path[:, k, None] + path[None, k, :])


def cholesky(a):
    """Overwrite the lower triangle of a positive definite matrix with its Cholesky factor."""
    for i in range(a.shape[0]):
        for j in range(i):
            a[i, j] -= np.dot(a[i, :j], a[j, :j])
            a[i, j] /= a[j, j]
        a[i, i] = np.sqrt(a[i, i] - np.dot(a[i, :i], a[i, :i]))


def triangular_solve(lower, b, x):
    for i in range(b.shape[0]):
        x[i] = (b[i] - lower[i, :i] @ x[:i]) / lower[i, i]


def deriche(alpha, image):
    """A recursive smoothing filter: a causal and an anticausal pass along each axis."""
    n, m = image.shape
    decay = np.exp(-alpha)
    k = (1.0 - decay) ** 2 / (1.0 + 2.0 * alpha * decay - decay**2)
    a1, a2, a3, a4 = k, k * decay * (alpha - 1.0), k * decay * (alpha + 1.0), -k * decay**2
    b1, b2 = 2.0 * decay, -(decay**2)

    fore = np.empty_like(image)
    back = np.empty_like(image)
    fore[:, 0] = a1 * image[:, 0]
    fore[:, 1] = a1 * image[:, 1] + a2 * image[:, 0] + b1 * fore[:, 0]
    for j in range(2, m):
        fore[:, j] = a1 * image[:, j] + a2 * image[:, j - 1] + b1 * fore[:, j - 1] + b2 * fore[:, j - 2]
    back[:, -1] = 0.0
    back[:, -2] = a3 * image[:, -1]
    for j in range(m - 3, -1, -1):
        back[:, j] = a3 * image[:, j + 1] + a4 * image[:, j + 2] + b1 * back[:, j + 1] + b2 * back[:, j + 2]
    half = fore + back

    fore[0] = a1 * half[0]
    fore[1] = a1 * half[1] + a2 * half[0] + b1 * fore[0]
    for i in range(2, n):
        fore[i] = a1 * half[i] + a2 * half[i - 1] + b1 * fore[i - 1] + b2 * fore[i - 2]
    back[-1] = 0.0
    back[-2] = a3 * half[-1]
    for i in range(n - 3, -1, -1):
        back[i] = a3 * half[i + 1] + a4 * half[i + 2] + b1 * back[i + 1] + b2 * back[i + 2]
    return fore + back


def mandelbrot(nx, ny, iterations):
    """For each point, the last iteration at which its orbit was still inside the circle of radius 2."""
    x = np.linspace(-2.0, 0.5, nx)
    y = np.linspace(-1.25, 1.25, ny)
    c = x + 1j * y[:, None]
    z = np.zeros_like(c)
    count = np.zeros(c.shape, dtype=np.int64)
    for n in range(iterations):
        inside = np.abs(z) < 2.0
        count[inside] = n
        z[inside] = z[inside] ** 2 + c[inside]
    return count


def great_circle(lat1, lon1, lat2, lon2):
    """The haversine distance on the unit sphere."""
    h = np.sin((lat2 - lat1) / 2) ** 2 + np.cos(lat1) * np.cos(lat2) * np.sin((lon2 - lon1) / 2) ** 2
    return 2 * np.arctan2(np.sqrt(h), np.sqrt(1 - h))


@dataclass(frozen=True)
class Kernel:
    function: Callable[..., object]
    inputs: Callable[..., tuple]  # (random generator, *size) -> arguments
    test: tuple
    bench: tuple
    exact: bool = True  # only + - * / and sqrt in a stated order, so that NumPy's bits can be expected

    def arguments(self, size: str = "test", seed: int = 0) -> tuple:
        return self.inputs(np.random.default_rng(seed), *getattr(self, size))


def _two_levels(rng, steps, *shape):
    return steps, rng.random(shape), rng.random(shape)


def _fdtd(rng, steps, *shape):
    return rng.random(shape), rng.random(shape), rng.random(shape), np.sin(0.1 * np.arange(steps))


def _cavity(rng, steps, sweeps, n):
    dx = 2.0 / (n - 1)
    u, v, p = (1e-3 * rng.random((n, n)) for _ in range(3))
    return steps, sweeps, u, v, p, 0.4 * dx * dx, dx, 1.0, 0.1


def _channel(rng, tolerance, sweeps, n):
    dx = 2.0 / (n - 1)
    u, v = np.zeros((n, n)), np.zeros((n, n))
    v[1:-1] = 1e-6 * rng.random((n - 2, n))
    return tolerance, sweeps, u, v, np.ones((n, n)), 0.4 * dx * dx, dx, 1.0, 0.1, 1.0


def _horizontal(rng, ni, nj, nk):
    return rng.random((ni + 4, nj + 4, nk)), 0.03 * rng.random((ni, nj, nk)), np.zeros((ni, nj, nk))


def _vertical(rng, ni, nj, nk):
    shape = (ni, nj, nk)
    return rng.random(shape), rng.uniform(-1, 1, (ni + 1, nj, nk)), rng.random(shape), np.zeros(shape), 0.5


def _bodies(rng, steps, n):
    return steps, rng.normal(size=(n, 3)), rng.normal(size=(n, 3)), rng.uniform(1, 2, n) / n, 0.01, 0.1


def _sparse(rng, n, per_row):
    indptr = np.concatenate([[0], np.cumsum(rng.integers(0, 2 * per_row + 1, n))]).astype(np.int32)
    return indptr, rng.integers(0, n, indptr[-1], dtype=np.int32), rng.random(indptr[-1]), rng.random(n)


def _positive_definite(rng, n):
    a = rng.random((n, n))
    return (a + a.T + 2 * n * np.eye(n),)


def _triangular(rng, n):
    return np.tril(rng.random((n, n))) + n * np.eye(n), rng.random(n), np.zeros(n)


def _places(rng, n):
    return tuple(rng.uniform(-limit, limit, n) for limit in (1.5, 3.1, 1.5, 3.1))


KERNELS = {
    kernel.function.__name__: kernel
    for kernel in (
        Kernel(jacobi_1d, _two_levels, (5, 37), (400, 32_000)),
        Kernel(jacobi_2d, _two_levels, (4, 19, 23), (30, 700, 700)),
        Kernel(heat_3d, _two_levels, (3, 9, 10, 11), (15, 70, 70, 70)),
        Kernel(fdtd_2d, _fdtd, (5, 17, 21), (50, 500, 600)),
        Kernel(adi, lambda rng, steps, n: (steps, rng.random((n, n)), 0.8), (3, 14), (10, 400)),
        Kernel(seidel_2d, lambda rng, steps, n: (steps, rng.random((n, n + 3))), (3, 12), (8, 200)),
        Kernel(cavity_flow, _cavity, (4, 5, 15), (25, 30, 200)),
        Kernel(channel_flow, _channel, (0.15, 4, 13), (0.03, 20, 200)),
        Kernel(horizontal_diffusion, _horizontal, (9, 11, 5), (192, 192, 80)),
        Kernel(vertical_advection, _vertical, (7, 9, 8), (128, 128, 80)),
        Kernel(nbody, _bodies, (3, 13), (20, 500), exact=False),
        Kernel(csr_matvec, _sparse, (29, 4), (50_000, 32), exact=False),
        Kernel(covariance, lambda rng, n, m: (rng.random((n, m)),), (17, 11), (800, 600), exact=False),
        Kernel(
            softmax,
            lambda rng, *shape: (rng.standard_normal(shape, dtype=np.float32),),
            (2, 3, 5, 19),
            (16, 8, 256, 256),
            exact=False,
        ),
        Kernel(floyd_warshall, lambda rng, n: (rng.integers(1, 999, (n, n), dtype=np.int32),), (15,), (500,)),
        Kernel(cholesky, _positive_definite, (13,), (400,), exact=False),
        Kernel(triangular_solve, _triangular, (21,), (4000,), exact=False),
        Kernel(deriche, lambda rng, *shape: (0.25, rng.random(shape)), (13, 17), (1500, 1000), exact=False),
        Kernel(mandelbrot, lambda rng, *size: size, (23, 17, 12), (400, 400, 60)),
        Kernel(great_circle, _places, (41,), (1_000_000,), exact=False),
    )
}
