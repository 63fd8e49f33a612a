"""The programs as JAX runs them best: pure functions with compiled loops and scans.

Each returns a dict: the new values of the arguments that NumPy's form changes, and its result as "return".
"""

import jax.numpy as jnp
from jax import lax, ops

from benchmarks.kernels import transported
from benchmarks.programs import GRAVITY


def _repeat(times, step, state):
    return lax.fori_loop(0, times, lambda _, state: step(*state), state)


def _two_levels(steps, a, b, smooth):
    inner = (slice(1, -1),) * a.ndim

    def step(a, b):
        b = b.at[inner].set(smooth(a))
        return a.at[inner].set(smooth(b)), b

    return dict(zip("ab", _repeat(steps, step, (a, b)), strict=True))


def _around(p):
    return p[1:-1, 2:] + p[1:-1, :-2] + p[2:, 1:-1] + p[:-2, 1:-1]


def jacobi_1d(steps, a, b):
    return _two_levels(steps, a, b, lambda a: (a[:-2] + a[1:-1] + a[2:]) / 3.0)


def jacobi_2d(steps, a, b):
    return _two_levels(steps, a, b, lambda a: 0.2 * (a[1:-1, 1:-1] + _around(a)))


def heat_3d(steps, a, b):
    def conduct(a):
        return 0.25 * a[1:-1, 1:-1, 1:-1] + 0.125 * (
            _around(a[..., 1:-1]) + a[1:-1, 1:-1, 2:] + a[1:-1, 1:-1, :-2]
        )

    return _two_levels(steps, a, b, conduct)


def fdtd_2d(ex, ey, hz, source):
    def step(fields, drive):
        ex, ey, hz = fields
        ey = (ey - 0.5 * jnp.pad(hz[1:] - hz[:-1], ((1, 0), (0, 0)))).at[0].set(drive)
        ex = ex - 0.5 * jnp.pad(hz[:, 1:] - hz[:, :-1], ((0, 0), (1, 0)))
        return (
            ex,
            ey,
            hz - 0.7 * jnp.pad(ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1], (0, 1)),
        ), None

    return dict(zip(("ex", "ey", "hz"), lax.scan(step, (ex, ey, hz), source)[0], strict=True))


def _twice(value):
    return value, value


def adi(steps, u, r):
    def solve(old, new):
        def eliminate(carry, rhs):
            pivot = 1.0 + 2.0 * r - r * carry[0]
            return _twice((r / pivot, (rhs + r * carry[1]) / pivot))

        rhs = r * old[1:-1, :-2] + (1.0 - 2.0 * r) * old[1:-1, 1:-1] + r * old[1:-1, 2:]
        _, rows = lax.scan(eliminate, (jnp.zeros_like(rhs[0]), new[0, 1:-1]), rhs)
        _, solved = lax.scan(lambda x, row: _twice(row[0] * x + row[1]), new[-1, 1:-1], rows, reverse=True)
        return new.at[1:-1, 1:-1].set(solved)

    def step(u, v):
        v = solve(u, v)
        return solve(v.T, u.T).T, v

    return {"u": _repeat(steps, step, (u, u))[0]}


def seidel_2d(steps, a):
    def row(above, rows):
        here, below = rows
        others = above + below
        known = others[:-2] + others[1:-1] + others[2:] + here[1:-1] + here[2:]
        return _twice(here.at[1:-1].set(lax.scan(lambda x, k: _twice((k + x) / 9.0), here[0], known)[1]))

    return {
        "a": _repeat(steps, lambda a: (a.at[1:-1].set(lax.scan(row, a[0], (a[1:-1], a[2:]))[1]),), (a,))[0]
    }


def _source(u, v, dt, dx, rho):
    dudx, dudy = (u[1:-1, 2:] - u[1:-1, :-2]) / (2 * dx), (u[2:, 1:-1] - u[:-2, 1:-1]) / (2 * dx)
    dvdx, dvdy = (v[1:-1, 2:] - v[1:-1, :-2]) / (2 * dx), (v[2:, 1:-1] - v[:-2, 1:-1]) / (2 * dx)
    return rho * ((dudx + dvdy) / dt - dudx**2 - 2 * dudy * dvdx - dvdy**2)


def _momentum(u, v, p, dt, dx, rho, nu):
    push = dt / (2 * rho * dx)
    return (
        transported(u, u, v, dt, dx, nu) - push * (p[1:-1, 2:] - p[1:-1, :-2]),
        transported(v, u, v, dt, dx, nu) - push * (p[2:, 1:-1] - p[:-2, 1:-1]),
    )


def cavity_flow(steps, sweeps, u, v, p, dt, dx, rho, nu):
    def step(u, v, p):
        b = dx * dx * _source(u, v, dt, dx, rho)
        (p,) = _repeat(sweeps, lambda p: (jnp.pad(0.25 * (_around(p) - b), 1, "edge").at[-1].set(0.0),), (p,))
        u, v = _momentum(u, v, p, dt, dx, rho, nu)
        return jnp.pad(u, 1).at[-1].set(1.0), jnp.pad(v, 1), p

    return dict(zip("uvp", _repeat(steps, step, (u, v, p)), strict=True))


def channel_flow(tolerance, sweeps, u, v, p, dt, dx, rho, nu, force):
    def wide(a):
        return jnp.pad(a, ((0, 0), (1, 1)), "wrap")

    def relax(p, b):
        return jnp.pad(0.25 * (_around(wide(p)) - b), ((1, 1), (0, 0)), "edge"), b

    def step(state):
        un, vn, p, _, steps = state
        p, _ = _repeat(sweeps, relax, (p, dx * dx * _source(wide(un), wide(vn), dt, dx, rho)))
        u, v = _momentum(wide(un), wide(vn), wide(p), dt, dx, rho, nu)
        u, v = un.at[1:-1].set(u + force * dt), vn.at[1:-1].set(v)
        return u, v, p, (u.sum() - un.sum()) / u.sum(), steps + 1

    u, v, p, _, steps = lax.while_loop(lambda state: state[3] > tolerance, step, (u, v, p, 1.0, 0))
    return {"u": u, "v": v, "p": p, "return": steps}


def horizontal_diffusion(q, coeff, out):
    lap = 4.0 * q[1:-1, 1:-1] - _around(q)
    fx, fy = lap[1:, 1:-1] - lap[:-1, 1:-1], lap[1:-1, 1:] - lap[1:-1, :-1]
    fx = jnp.where(fx * (q[2:-1, 2:-2] - q[1:-2, 2:-2]) > 0, 0.0, fx)
    fy = jnp.where(fy * (q[2:-2, 2:-1] - q[2:-2, 1:-2]) > 0, 0.0, fy)
    return {"out": q[2:-2, 2:-2] - coeff * (fx[1:] - fx[:-1] + fy[:, 1:] - fy[:, :-1])}


def vertical_advection(q, w, tend, out, dt):
    def eliminate(carry, level):
        (cp, dp), (a, c, d) = carry, level
        m = 1.0 / (1.0 - a - c - a * cp)
        return _twice((c * m, (d - a * dp) * m))

    q, w, tend = (jnp.moveaxis(field, 2, 0) for field in (q, w, tend))
    faces = jnp.pad(0.125 * dt * (w[1:, 1:] + w[1:, :-1]), ((1, 1), (0, 0), (0, 0)))
    a, c = -faces[:-1], faces[1:]
    d = q + dt * tend - a * (jnp.roll(q, 1, 0) - q) - c * (jnp.roll(q, -1, 0) - q)
    zero = jnp.zeros_like(q[0])
    _, levels = lax.scan(eliminate, (zero, zero), (a, c, d))
    _, solved = lax.scan(lambda x, level: _twice(level[1] - level[0] * x), zero, levels, reverse=True)
    return {"out": jnp.moveaxis(solved, 0, 2)}


def nbody(steps, pos, vel, mass, dt, softening):
    def gravity(pos):
        apart = [x[None, :] - x[:, None] for x in pos.T]
        pull = mass * lax.rsqrt(sum(d * d for d in apart) + softening**2) ** 3
        return jnp.stack([(d * pull).sum(axis=1) for d in apart], axis=1)

    def step(state, _):
        pos, vel, acc = state
        vel = vel + 0.5 * dt * acc
        pos = pos + dt * vel
        acc = gravity(pos)
        vel = vel + 0.5 * dt * acc
        return (pos, vel, acc), 0.5 * jnp.sum(mass[:, None] * vel**2)

    (pos, vel, _), energy = lax.scan(step, (pos, vel, gravity(pos)), length=steps)
    return {"pos": pos, "vel": vel, "return": energy}


def csr_matvec(indptr, indices, values, x):
    rows = jnp.cumsum(jnp.zeros_like(indices).at[indptr[1:]].add(1))
    return {"return": ops.segment_sum(values * x[indices], rows, indptr.size - 1, indices_are_sorted=True)}


def covariance(data):
    centred = data - data.mean(axis=0)
    return {"return": centred.T @ centred / (data.shape[0] - 1.0)}


def softmax(x):
    weights = jnp.exp(x - x.max(axis=-1, keepdims=True))
    return {"return": weights / weights.sum(axis=-1, keepdims=True)}


def floyd_warshall(path):
    return {
        "path": lax.fori_loop(0, len(path), lambda k, p: jnp.minimum(p, p[:, k, None] + p[None, k, :]), path)
    }


def cholesky(a):
    def column(j, lower):
        rest = a[:, j] - lower @ lower[j]
        return lower.at[:, j].set(jnp.where(jnp.arange(len(a)) >= j, rest / jnp.sqrt(rest[j]), 0.0))

    return {"a": lax.fori_loop(0, len(a), column, jnp.zeros_like(a)) + jnp.triu(a, 1)}


def triangular_solve(lower, b, x):
    def row(i, x):
        return x.at[i].set((b[i] - lower[i] @ x) / lower[i, i])

    return {"x": lax.fori_loop(0, b.size, row, jnp.zeros_like(x))}


def deriche(alpha, image):
    decay = jnp.exp(-alpha)
    k = (1.0 - decay) ** 2 / (1.0 + 2.0 * alpha * decay - decay**2)
    a1, a2, a3, a4 = k, k * decay * (alpha - 1.0), k * decay * (alpha + 1.0), -k * decay**2
    b1, b2 = 2.0 * decay, -(decay**2)

    def fore(past, x):
        y = a1 * x + a2 * past[0] + b1 * past[1] + b2 * past[2]
        return (x, y, past[1]), y

    def back(past, x):
        y = a3 * past[0] + a4 * past[1] + b1 * past[2] + b2 * past[3]
        return (x, past[0], y, past[2]), y

    def smooth(rows):
        zero = (jnp.zeros_like(rows[0]),)
        return lax.scan(fore, zero * 3, rows)[1] + lax.scan(back, zero * 4, rows, reverse=True)[1]

    return {"return": smooth(smooth(image.T).T)}


def mandelbrot(nx, ny, iterations):
    c = jnp.linspace(-2.0, 0.5, nx) + 1j * jnp.linspace(-1.25, 1.25, ny)[:, None]

    def step(n, state):
        z, count = state
        inside = z.real**2 + z.imag**2 < 4.0
        return jnp.where(inside, z * z + c, z), jnp.where(inside, n, count)

    return {"return": lax.fori_loop(0, iterations, step, (jnp.zeros_like(c), jnp.zeros(c.shape, int)))[1]}


def great_circle(lat1, lon1, lat2, lon2):
    h = jnp.sin((lat2 - lat1) / 2) ** 2 + jnp.cos(lat1) * jnp.cos(lat2) * jnp.sin((lon2 - lon1) / 2) ** 2
    return {"return": 2 * jnp.arctan2(jnp.sqrt(h), jnp.sqrt(1 - h))}


def shallow_water(h, u, v, steps, dt, dx, f, wrapper=lambda step: step):
    def step(h, u, v):
        fu = 0.5 * (h[1:] + h[:-1]) * u[1:]
        fv = 0.5 * (h[:, 1:] + h[:, :-1]) * v[:, 1:]
        divergence = fu[1:, 1:-1] - fu[:-1, 1:-1] + fv[1:-1, 1:] - fv[1:-1, :-1]
        h = jnp.pad(h[1:-1, 1:-1] - dt / dx * divergence, 1, "wrap")
        curl = (v[1:, 1:] - v[:-1, 1:] - u[1:, 1:] + u[1:, :-1]) / dx
        q = 4.0 * (f + curl) / (h[1:, 1:] + h[:-1, 1:] + h[1:, :-1] + h[:-1, :-1])
        b = GRAVITY * h[:-1, :-1] + 0.25 * (
            u[:-1, :-1] ** 2 + u[1:, :-1] ** 2 + v[:-1, :-1] ** 2 + v[:-1, 1:] ** 2
        )
        fv_u = fv[1:-1, :-1] + fv[:-2, :-1] + fv[1:-1, 1:] + fv[:-2, 1:]
        fu_v = fu[:-1, 1:-1] + fu[1:, 1:-1] + fu[:-1, :-2] + fu[1:, :-2]
        du = 0.125 * (q[:-1, :-1] + q[:-1, 1:]) * fv_u - (b[1:, 1:] - b[:-1, 1:]) / dx
        dv = 0.125 * (q[:-1, :-1] + q[1:, :-1]) * fu_v + (b[1:, 1:] - b[1:, :-1]) / dx
        return h, jnp.pad(u[1:-1, 1:-1] + dt * du, 1, "wrap"), jnp.pad(v[1:-1, 1:-1] - dt * dv, 1, "wrap")

    h, u, v = _repeat(steps, wrapper(step), (h, u, v))
    return {"h": h, "u": u, "v": v, "return": jnp.abs(u).max()}
