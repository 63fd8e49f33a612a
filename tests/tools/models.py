"""Small programs for the tools to work on."""

from dataclasses import dataclass, field

import numpy as np

import isotach as it
from isotach.gtscript import PARALLEL, Field, computation, interval


def smooth(q: Field[np.float64], out: Field[np.float64], *, weight: float):
    with computation(PARALLEL), interval(...):
        flux = q[1, 0, 0] - q
        out = q + weight * (flux - flux[-1, 0, 0] + q[0, 1, 0] + q[0, -1, 0])


def numbers(*shape, seed=0):
    return np.random.default_rng(seed).random(shape)


def smoothing(shape=(12, 10, 6)):
    return numbers(*shape), np.zeros(shape)


@dataclass
class Wind:
    vn: np.ndarray
    w: np.ndarray


@dataclass
class Level:
    wind: Wind
    tracers: dict


@dataclass
class Patch:
    prog: list
    now: np.ndarray
    later: np.ndarray
    time: float = 0.0
    log: list = field(default_factory=list)


def patch(n=12):
    levels = [
        Level(Wind(numbers(n, n, seed=k), numbers(n, n, seed=k + 5)), {"qv": numbers(n, n, seed=k + 9)})
        for k in range(2)
    ]
    return Patch(levels, numbers(n, n, seed=20), numbers(n, n, seed=21))


@it.callback
def note(p, step):
    p.log.append(step)


def advect(level, dt):
    gradient = level.wind.vn[1:] - level.wind.vn[:-1]
    level.tracers["qv"][1:] -= dt * gradient
    return gradient


def relax(p, step):
    p.later[1:-1] = 0.5 * (p.now[2:] + p.now[:-2]) + step


def lift(w, gradient, step):
    row = w[step]
    row[1:] += gradient[step, 1:]


def never(p):
    p.now[...] = 0.0


def nested(p, steps, dt):
    """Members three levels deep, dict entries, views, a temporary that outlives a callback, and a swap."""
    for step in range(steps):
        gradient = advect(p.prog[0], dt)
        note(p, step)
        if step > 0:
            lift(p.prog[1].wind.w, gradient, step)
        if dt < 0:
            never(p)
        relax(p, step)
        p.now, p.later = p.later, p.now
        p.time += dt


def arrays_of(p):
    levels = [a for level in p.prog for a in (level.wind.vn, level.wind.w, level.tracers["qv"])]
    return [*levels, p.now, p.later]


def assert_same_bits(got, expected):
    assert got.keys() == expected.keys()
    for path, array in expected.items():
        assert (got[path].dtype, got[path].shape) == (array.dtype, array.shape), path
        assert got[path].tobytes() == array.tobytes(), path
