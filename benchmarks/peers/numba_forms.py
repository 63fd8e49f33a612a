"""The programs as Numba runs them best: loops fused by hand, threaded, with fast-math."""

import numba
import numpy as np
from numba import prange

from benchmarks.programs import GRAVITY

serial = numba.njit(cache=True, fastmath=True, error_model="numpy")
threaded = numba.njit(cache=True, fastmath=True, error_model="numpy", parallel=True)


@serial
def _average_1d(a, b):
    for i in range(a.size - 2):
        b[i + 1] = (a[i] + a[i + 1] + a[i + 2]) / 3.0


@serial
def jacobi_1d(steps, a, b):
    for _ in range(steps):
        _average_1d(a, b)
        _average_1d(b, a)


@threaded
def _average_2d(a, b):
    for i in prange(1, a.shape[0] - 1):
        for j in range(a.shape[1] - 2):
            b[i, j + 1] = 0.2 * (a[i, j + 1] + a[i, j] + a[i, j + 2] + a[i + 1, j + 1] + a[i - 1, j + 1])


@serial
def jacobi_2d(steps, a, b):
    for _ in range(steps):
        _average_2d(a, b)
        _average_2d(b, a)


@threaded
def _conduct(a, b):
    for i in prange(1, a.shape[0] - 1):
        for j in range(1, a.shape[1] - 1):
            for k in range(a.shape[2] - 2):
                across = a[i + 1, j, k + 1] + a[i - 1, j, k + 1] + a[i, j + 1, k + 1] + a[i, j - 1, k + 1]
                b[i, j, k + 1] = 0.25 * a[i, j, k + 1] + 0.125 * (across + a[i, j, k] + a[i, j, k + 2])


@serial
def heat_3d(steps, a, b):
    for _ in range(steps):
        _conduct(a, b)
        _conduct(b, a)


@threaded
def fdtd_2d(ex, ey, hz, source):
    n, m = hz.shape
    for t in range(source.size):
        for i in prange(n):
            for j in range(m):
                ey[i, j] = source[t] if i == 0 else ey[i, j] - 0.5 * (hz[i, j] - hz[np.int64(i) - 1, j])
            for j in range(m - 1):
                ex[i, j + 1] -= 0.5 * (hz[i, j + 1] - hz[i, j])
        for i in prange(n - 1):
            for j in range(m - 1):
                hz[i, j] -= 0.7 * (ex[i, j + 1] - ex[i, j] + ey[i + 1, j] - ey[i, j])


@serial
def _solve_columns(old, new, p, q, r):
    n = old.shape[0]
    p[0], q[0] = 0.0, new[0]
    for i in range(1, n - 1):
        for j in range(n - 2):
            rhs = r * old[i, j] + (1.0 - 2.0 * r) * old[i, j + 1] + r * old[i, j + 2]
            inverse = 1.0 / (1.0 + 2.0 * r - r * p[i - 1, j + 1])
            p[i, j + 1] = r * inverse
            q[i, j + 1] = (rhs + r * q[i - 1, j + 1]) * inverse
    for i in range(n - 2, 0, -1):
        for j in range(1, n - 1):
            new[i, j] = p[i, j] * new[i + 1, j] + q[i, j]


@threaded
def _solve_rows(old, new, p, q, r):
    n = old.shape[0]
    for i in prange(1, n - 1):
        p[i, 0], q[i, 0] = 0.0, new[i, 0]
        for j in range(1, n - 1):
            rhs = r * old[i - 1, j] + (1.0 - 2.0 * r) * old[i, j] + r * old[i + 1, j]
            inverse = 1.0 / (1.0 + 2.0 * r - r * p[i, j - 1])
            p[i, j] = r * inverse
            q[i, j] = (rhs + r * q[i, j - 1]) * inverse
        for j in range(n - 2, 0, -1):
            new[i, j] = p[i, j] * new[i, j + 1] + q[i, j]


@serial
def adi(steps, u, r):
    v, p, q = u.copy(), np.zeros_like(u), np.zeros_like(u)
    for _ in range(steps):
        _solve_columns(u, v, p, q, r)
        _solve_rows(v, u, p, q, r)


@serial
def seidel_2d(steps, a):
    for _ in range(steps):
        for i in range(1, a.shape[0] - 1):
            for j in range(1, a.shape[1] - 1):
                above = a[i - 1, j - 1] + a[i - 1, j] + a[i - 1, j + 1]
                below = a[i + 1, j - 1] + a[i + 1, j] + a[i + 1, j + 1]
                a[i, j] = (a[i, j] + above + a[i, j + 1] + below + a[i, j - 1]) / 9.0


@threaded
def _source(b, u, v, dt, dx, rho):
    for i in prange(1, b.shape[0] - 1):
        for j in range(b.shape[1] - 2):
            dudx, dudy = (u[i, j + 2] - u[i, j]) / (2 * dx), (u[i + 1, j + 1] - u[i - 1, j + 1]) / (2 * dx)
            dvdx, dvdy = (v[i, j + 2] - v[i, j]) / (2 * dx), (v[i + 1, j + 1] - v[i - 1, j + 1]) / (2 * dx)
            b[i, j + 1] = rho * ((dudx + dvdy) / dt - dudx**2 - 2 * dudy * dvdx - dvdy**2)


@threaded
def _relax(old, new, b, dx):
    for i in prange(1, b.shape[0] - 1):
        for j in range(b.shape[1] - 2):
            around = old[i, j + 2] + old[i, j] + old[i + 1, j + 1] + old[i - 1, j + 1]
            new[i, j + 1] = 0.25 * (around - dx * dx * b[i, j + 1])


@serial
def _moved(f, u, v, i, j, dt, dx, nu):
    mid = f[i, j + 1]
    advection = u[i, j + 1] * (mid - f[i, j]) + v[i, j + 1] * (mid - f[i - 1, j + 1])
    diffusion = f[i, j + 2] + f[i, j] + f[i + 1, j + 1] + f[i - 1, j + 1] - 4 * mid
    return mid - dt / dx * advection + nu * dt / (dx * dx) * diffusion


@threaded
def _momentum(u, v, un, vn, p, dt, dx, rho, nu, force):
    push = dt / (2 * rho * dx)
    for row in prange(1, p.shape[0] - 1):
        i = np.int64(row)
        for j in range(p.shape[1] - 2):
            u[i, j + 1] = _moved(un, un, vn, i, j, dt, dx, nu) - push * (p[i, j + 2] - p[i, j]) + force * dt
            v[i, j + 1] = _moved(vn, un, vn, i, j, dt, dx, nu) - push * (p[i + 1, j + 1] - p[i - 1, j + 1])


@serial
def cavity_flow(steps, sweeps, u, v, p, dt, dx, rho, nu):
    b, new, old = np.zeros_like(p), p.copy(), p.copy()
    for _ in range(steps):
        _source(b, u, v, dt, dx, rho)
        for _ in range(sweeps):
            old, new = new, old
            _relax(old, new, b, dx)
            for i in range(p.shape[0]):
                new[i, 0], new[i, -1] = new[i, 1], new[i, -2]
            for j in range(p.shape[1]):
                new[0, j], new[-1, j] = new[1, j], 0.0
        _momentum(u, v, u.copy(), v.copy(), new, dt, dx, rho, nu, 0.0)
        u[0] = u[:, 0] = u[:, -1] = v[0] = v[-1] = v[:, 0] = v[:, -1] = 0.0
        u[-1] = 1.0
    p[:] = new


@serial
def _wrap_rows(a):
    for i in range(a.shape[0]):
        a[i, 0], a[i, -1] = a[i, -2], a[i, 1]


@serial
def _with_ghosts(a):
    wide = np.empty((a.shape[0], a.shape[1] + 2))
    wide[:, 1:-1] = a
    _wrap_rows(wide)
    return wide


@serial
def channel_flow(tolerance, sweeps, u, v, p, dt, dx, rho, nu, force):
    uw, vw, new, old = _with_ghosts(u), _with_ghosts(v), _with_ghosts(p), _with_ghosts(p)
    b = np.zeros_like(new)
    change, flux, steps = 1.0, u.sum(), 0
    while change > tolerance:
        _source(b, uw, vw, dt, dx, rho)
        for _ in range(sweeps):
            old, new = new, old
            _relax(old, new, b, dx)
            for j in range(new.shape[1]):
                new[0, j], new[-1, j] = new[1, j], new[-2, j]
            _wrap_rows(new)
        _momentum(uw, vw, uw.copy(), vw.copy(), new, dt, dx, rho, nu, force)
        _wrap_rows(uw)
        _wrap_rows(vw)
        before, flux = flux, uw.sum() - uw[:, 0].sum() - uw[:, -1].sum()
        change = (flux - before) / flux
        steps += 1
    u[:], v[:], p[:] = uw[:, 1:-1], vw[:, 1:-1], new[:, 1:-1]
    return steps


@serial
def _laplacian(q, i, j, k):
    return 4.0 * q[i, j, k] - (q[i + 1, j, k] + q[i - 1, j, k] + q[i, j + 1, k] + q[i, j - 1, k])


@serial
def _limited(flux, slope):
    return 0.0 if flux * slope > 0 else flux


@threaded
def horizontal_diffusion(q, coeff, out):
    for row in prange(out.shape[0]):
        i = np.int64(row) + 2
        for j in range(2, out.shape[1] + 2):
            for k in range(out.shape[2]):
                mid, lap = q[i, j, k], _laplacian(q, i, j, k)
                e = _limited(_laplacian(q, i + 1, j, k) - lap, q[i + 1, j, k] - mid)
                w = _limited(lap - _laplacian(q, i - 1, j, k), mid - q[i - 1, j, k])
                n = _limited(_laplacian(q, i, j + 1, k) - lap, q[i, j + 1, k] - mid)
                s = _limited(lap - _laplacian(q, i, j - 1, k), mid - q[i, j - 1, k])
                out[i - 2, j - 2, k] = mid - coeff[i - 2, j - 2, k] * (e - w + n - s)


@threaded
def vertical_advection(q, w, tend, out, dt):
    ni, nj, nk = q.shape
    for i in prange(ni):
        cp, dp = np.zeros(nk + 1), np.zeros(nk + 1)
        for j in range(nj):
            for k in range(nk):
                below, above, here = max(k - 1, 0), min(k + 1, nk - 1), q[i, j, k]
                a = -0.125 * dt * (w[i + 1, j, k] + w[i, j, k]) if k > 0 else 0.0
                c = 0.125 * dt * (w[i + 1, j, above] + w[i, j, above]) if k < nk - 1 else 0.0
                d = here + dt * tend[i, j, k] - a * (q[i, j, below] - here) - c * (q[i, j, above] - here)
                m = 1.0 / (1.0 - a - c - a * cp[k])
                cp[k + 1], dp[k + 1] = c * m, (d - a * dp[k]) * m
            value = 0.0
            for k in range(nk - 1, -1, -1):
                out[i, j, k] = value = dp[k + 1] - cp[k + 1] * value


@threaded
def _gravity(pos, mass, softening):
    x, y, z = pos[:, 0].copy(), pos[:, 1].copy(), pos[:, 2].copy()
    acc = np.empty_like(pos)
    for i in prange(mass.size):
        ax = ay = az = 0.0
        for j in range(mass.size):
            dx, dy, dz = x[j] - x[i], y[j] - y[i], z[j] - z[i]
            r2 = dx * dx + dy * dy + dz * dz + softening * softening
            pull = mass[j] / (r2 * np.sqrt(r2))
            ax, ay, az = ax + dx * pull, ay + dy * pull, az + dz * pull
        acc[i, 0], acc[i, 1], acc[i, 2] = ax, ay, az
    return acc


@serial
def nbody(steps, pos, vel, mass, dt, softening):
    energy = np.empty(steps)
    acc = _gravity(pos, mass, softening)
    for n in range(steps):
        vel += 0.5 * dt * acc
        pos += dt * vel
        acc = _gravity(pos, mass, softening)
        vel += 0.5 * dt * acc
        energy[n] = 0.5 * np.sum(mass.reshape(-1, 1) * vel**2)
    return energy


@threaded
def csr_matvec(indptr, indices, values, x):
    y = np.empty(indptr.size - 1)
    for row in prange(y.size):
        total = 0.0
        for n in range(indptr[row], indptr[row + 1]):
            total += values[n] * x[indices[n]]
        y[row] = total
    return y


@threaded
def covariance(data):
    samples, m = data.shape
    centred = (data - data.sum(axis=0) / samples).T.copy()
    cov = np.empty((m, m))
    for turn in prange(m):
        i = np.int64(turn) // 2 if turn % 2 else m - 1 - np.int64(turn) // 2  # long and short rows in turn
        for j in range(i, m):
            cov[i, j] = cov[j, i] = _dot(centred[i], centred[j], samples) / (samples - 1.0)
    return cov


@serial
def _dot(a, b, length):
    total = 0.0
    for n in range(length):
        total += a[n] * b[n]
    return total


@threaded
def softmax(x):
    rows = x.reshape(-1, x.shape[-1])
    out = np.empty_like(rows)
    for i in prange(rows.shape[0]):
        top, total = rows[i, 0], np.float32(0.0)
        for j in range(rows.shape[1]):
            top = max(top, rows[i, j])
        for j in range(rows.shape[1]):
            out[i, j] = np.exp(rows[i, j] - top)
            total += out[i, j]
        for j in range(rows.shape[1]):
            out[i, j] /= total
    return out.reshape(x.shape)


@threaded
def floyd_warshall(path):
    for k in range(path.shape[0]):
        onward = path[k].copy()
        for i in prange(path.shape[0]):
            row, to_k = path[i], path[i, k]
            for j in range(row.size):
                row[j] = min(row[j], np.int32(to_k + onward[j]))


@serial
def cholesky(a):
    for i in range(a.shape[0]):
        for j in range(i):
            a[i, j] = (a[i, j] - _dot(a[i], a[j], j)) / a[j, j]
        a[i, i] = np.sqrt(a[i, i] - _dot(a[i], a[i], i))


@serial
def triangular_solve(lower, b, x):
    for i in range(b.size):
        x[i] = (b[i] - _dot(lower[i], x, i)) / lower[i, i]


@threaded
def deriche(alpha, image):
    n, m = image.shape
    decay = np.exp(-alpha)
    k = (1.0 - decay) ** 2 / (1.0 + 2.0 * alpha * decay - decay**2)
    a1, a2, a3, a4 = k, k * decay * (alpha - 1.0), k * decay * (alpha + 1.0), -k * decay**2
    b1, b2 = 2.0 * decay, -(decay**2)
    half, out = np.empty_like(image), np.empty_like(image)
    for i in prange(n):
        x1 = y1 = y2 = 0.0
        for j in range(m):
            x1, y1, y2 = image[i, j], a1 * image[i, j] + a2 * x1 + b1 * y1 + b2 * y2, y1
            half[i, j] = y1
        x1 = x2 = y1 = y2 = 0.0
        for j in range(m - 1, -1, -1):
            x1, x2, y1, y2 = image[i, j], x1, a3 * x1 + a4 * x2 + b1 * y1 + b2 * y2, y1
            half[i, j] += y1
    past = np.zeros((4, m))
    for i in range(n):
        for j in range(m):
            out[i, j] = a1 * half[i, j] + a2 * past[0, j] + b1 * past[2, j] + b2 * past[3, j]
            past[0, j], past[2, j], past[3, j] = half[i, j], out[i, j], past[2, j]
    past[:] = 0.0
    for i in range(n - 1, -1, -1):
        for j in range(m):
            y = a3 * past[0, j] + a4 * past[1, j] + b1 * past[2, j] + b2 * past[3, j]
            past[0, j], past[1, j], past[2, j], past[3, j] = half[i, j], past[0, j], y, past[2, j]
            out[i, j] += y
    return out


@threaded
def mandelbrot(nx, ny, iterations):
    x, y = np.linspace(-2.0, 0.5, nx), np.linspace(-1.25, 1.25, ny)
    count = np.zeros((ny, nx), dtype=np.int64)
    for i in prange(ny):
        for j in range(nx):
            z, c = 0j, complex(x[j], y[i])
            for n in range(iterations):
                if z.real * z.real + z.imag * z.imag >= 4.0:
                    break
                count[i, j] = n
                z = z * z + c
    return count


@threaded
def great_circle(lat1, lon1, lat2, lon2):
    h = np.sin((lat2 - lat1) / 2) ** 2 + np.cos(lat1) * np.cos(lat2) * np.sin((lon2 - lon1) / 2) ** 2
    return 2 * np.arctan2(np.sqrt(h), np.sqrt(1 - h))


@serial
def _wrap(a):
    for j in range(a.shape[1]):
        a[0, j], a[-1, j] = a[-2, j], a[1, j]
    _wrap_rows(a)


@threaded
def shallow_water(h, u, v, steps, dt, dx, f):
    fu, fv, q, b = np.zeros_like(h), np.zeros_like(h), np.zeros_like(h), np.zeros_like(h)
    n, m = h.shape
    for _ in range(steps):
        for i in prange(1, n):
            for j in range(m - 1):
                fu[i, j + 1] = 0.5 * (h[i, j + 1] + h[i - 1, j + 1]) * u[i, j + 1]
                fv[i, j + 1] = 0.5 * (h[i, j + 1] + h[i, j]) * v[i, j + 1]
            fu[i, 0] = 0.5 * (h[i, 0] + h[i - 1, 0]) * u[i, 0]
        for j in range(m - 1):
            fv[0, j + 1] = 0.5 * (h[0, j + 1] + h[0, j]) * v[0, j + 1]
        for i in prange(1, n - 1):
            for j in range(m - 2):
                h[i, j + 1] -= dt / dx * (fu[i + 1, j + 1] - fu[i, j + 1] + fv[i, j + 2] - fv[i, j + 1])
        _wrap(h)
        for i in prange(n - 1):
            for j in range(m - 1):
                curl = (v[i + 1, j + 1] - v[i, j + 1] - u[i + 1, j + 1] + u[i + 1, j]) / dx
                q[i + 1, j + 1] = 4.0 * (f + curl) / (h[i + 1, j + 1] + h[i, j + 1] + h[i + 1, j] + h[i, j])
                speed2 = u[i, j] ** 2 + u[i + 1, j] ** 2 + v[i, j] ** 2 + v[i, j + 1] ** 2
                b[i, j] = GRAVITY * h[i, j] + 0.25 * speed2
        for i in prange(1, n - 1):
            for j in range(m - 2):
                fv_u = fv[i, j + 1] + fv[i - 1, j + 1] + fv[i, j + 2] + fv[i - 1, j + 2]
                fu_v = fu[i, j + 1] + fu[i + 1, j + 1] + fu[i, j] + fu[i + 1, j]
                q0, b0 = q[i, j + 1], b[i, j + 1]
                u[i, j + 1] += dt * (0.125 * (q0 + q[i, j + 2]) * fv_u - (b0 - b[i - 1, j + 1]) / dx)
                v[i, j + 1] -= dt * (0.125 * (q0 + q[i + 1, j + 1]) * fu_v + (b0 - b[i, j]) / dx)
        _wrap(u)
        _wrap(v)
    return np.max(np.abs(u))
