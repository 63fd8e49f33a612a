"""The six reference stencils as array code, for CuPy and JAX.

Arrays are indexed (K, J, I), so that I is contiguous, and have a halo of 3. Each function takes the array
module and a `scan` like JAX's, and returns the interiors of its outputs.
"""

from benchmarks.stencils import HALO


def loop_scan(xp):
    """`jax.lax.scan` over levels, for a library that runs eagerly."""

    def scan(step, carry, levels, reverse=False):
        results = []
        for k in range(len(levels[0]))[:: -1 if reverse else 1]:
            carry, result = step(carry, [array[k] for array in levels])
            results.append(result)
        return carry, [xp.stack(parts[:: -1 if reverse else 1]) for parts in zip(*results, strict=True)]

    return scan


def inner(array, i=0, j=0, margin=HALO):
    """Without `margin` points on each side, and shifted."""
    nj, ni = array.shape[-2:]
    return array[..., margin + j : nj - margin + j, margin + i : ni - margin + i]


def triad(xp, scan, a, b, s):
    return [inner(a) + s * inner(b)]


def hdiff(xp, scan, q, coeff):
    lap = 4.0 * inner(q, margin=2) - sum(inner(q, i, j, 2) for i, j in ((1, 0), (-1, 0), (0, 1), (0, -1)))

    def flux(low, high):
        rise = inner(lap, *high, 1) - inner(lap, *low, 1)
        return xp.where(rise * (inner(q, *high) - inner(q, *low)) > 0.0, 0.0, rise)

    here = (0, 0)
    net = flux(here, (1, 0)) - flux((-1, 0), here) + flux(here, (0, 1)) - flux((0, -1), here)
    return [inner(q) - inner(coeff) * net]


def vadv(xp, scan, q, w, tend, dt):
    q, wind = inner(q), 0.125 * dt * (inner(w, 1) + inner(w))[1:]
    zero, rise = xp.zeros_like(q[:1]), q[1:] - q[:-1]
    a, c = xp.concatenate([zero, -wind]), xp.concatenate([wind, zero])
    d = q + dt * inner(tend) + a * xp.concatenate([zero, rise]) - c * xp.concatenate([rise, zero])

    def eliminate(above, level):
        a, c, d = level
        m = 1.0 / (1.0 - a - c - a * above[0])
        return ((c * m, (d - a * above[1]) * m),) * 2

    def substitute(below, level):
        out = level[1] - level[0] * below
        return out, (out,)

    return list(scan(substitute, zero[0], scan(eliminate, (zero[0], zero[0]), (a, c, d))[1], reverse=True)[1])


def _transport(xp, q, c):
    """What the fluxes along the last axis add to each point, of which three at each end have no result."""
    left, mid, right = q[..., :-2], q[..., 1:-1], q[..., 2:]
    centred = 0.25 * (right - left)
    highest, lowest = xp.maximum(xp.maximum(left, mid), right), xp.minimum(xp.minimum(left, mid), right)
    size = xp.minimum(abs(centred), xp.minimum(highest - mid, mid - lowest))
    slope = xp.where(centred > 0.0, size, -size)
    edge = 0.5 * (mid[..., :-1] + mid[..., 1:]) + (slope[..., :-1] - slope[..., 1:]) / 3.0
    q, slope, c = q[..., 2:-2], slope[..., 1:-1], c[..., 3:-2]
    lo, hi = (xp.minimum(2.0 * abs(slope), abs(side - q)) for side in (edge[..., :-1], edge[..., 1:]))
    lo, hi = xp.where(slope > 0.0, -lo, lo), xp.where(slope > 0.0, hi, -hi)
    both = lo + hi
    from_left = q[..., :-1] + (1.0 - c) * (hi[..., :-1] - c * both[..., :-1])
    from_right = q[..., 1:] + (1.0 + c) * (lo[..., 1:] + c * both[..., 1:])
    flux = c * xp.where(c > 0.0, from_left, from_right)
    return flux[..., :-1] - flux[..., 1:]


def ppm(xp, scan, q, cx, cy):
    along_i = _transport(xp, q[:, HALO:-HALO], cx[:, HALO:-HALO])
    along_j = _transport(xp, *(array[..., HALO:-HALO].swapaxes(1, 2) for array in (q, cy)))
    return [inner(q) + along_i + along_j.swapaxes(1, 2)]


def condense(xp, scan, t, qv, qc, p):
    t, qv, qc, p = map(inner, (t, qv, qc, p))
    for _ in range(3):
        es = 611.2 * xp.exp(17.67 * (t - 273.15) / (t - 29.65))
        qs = 0.622 * es / (p - 0.378 * es)
        dqs = qs * 4302.645 / ((t - 29.65) * (t - 29.65))
        cond = xp.maximum((qv - qs) / (1.0 + 2490.0 * dqs), -qc)
        t, qv, qc = t + 2490.0 * cond, qv - cond, qc + cond
    return [t * xp.exp(0.2857 * xp.log(100000.0 / p)), qv, qc]


def sediment(xp, scan, qr, rho, dz, dt):
    qr, rho, dz = map(inner, (qr, rho, dz))
    speed = xp.where(qr > 1.0e-4, 36.34 * (1.0e-3 * rho * qr) ** 0.1364 * xp.sqrt(1.2 / rho), 0.0)

    def fall(flux, level):
        qr, rho, dz, speed = level
        out = (qr * dz + dt * flux / rho) / (dz + dt * speed)
        return rho * out * speed, (out,)

    flux, (out,) = scan(fall, xp.zeros_like(qr[0]), (qr, rho, dz, speed))
    return [out, dt * flux]
