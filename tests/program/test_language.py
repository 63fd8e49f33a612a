"""Python that compiles with no callbacks."""

import collections
import copy
import dataclasses
import enum
import functools
import itertools
import math
import operator
import types
import typing

import numpy as np
import pytest

from tests.program.harness import Examples, Winds, check

example = Examples()
GRAVITY = 9.81
WEIGHTS = [0.25, 0.5, 0.25]
TABLE = np.arange(6.0)
INNER = np.s_[1:-1]


def scale(a, by=2.0, *, shift=0.0):
    a[:] = a * by + shift


def forward(function, *args, **kwargs):
    return function(*args, **kwargs)


@example
def defaults_and_keywords(a, b, x):
    scale(a)
    scale(b, x, shift=1.0)
    forward(scale, a, by=x, shift=x)
    forward(scale, *[b, 3])


@example
def globals_of_all_kinds(a):
    a[INNER] = WEIGHTS[0] * a[:-2] + WEIGHTS[1] * a[1:-1] + WEIGHTS[-1] * a[2:] + GRAVITY * TABLE[1:-1]
    a[np.s_[:2]] *= np.pi * math.e + np.finfo(a.dtype).eps


@example
def closures(a, x):
    total = 0.0

    def add(value, weight=2):
        nonlocal total
        total += weight * value + x

    for value in a:
        add(value)
    twice = lambda f: lambda v: f(f(v))  # noqa: E731
    return total, twice(lambda v: v * total)(a)


def factorial(n):
    return 1 if n <= 1 else n * factorial(n - 1)


def v_cycle(a):
    if a.shape[0] <= 2:
        return a * 0.5
    coarse = v_cycle(a[::2].copy())
    a[::2] += coarse
    return a


@example
def recursion(a, n):
    return factorial(n), v_cycle(a)


def decorated(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs) + 1

    return wrapper


@decorated
def doubled(a):
    return 2 * a


halve = functools.partial(scale, by=0.5)


@example
def decorators_and_partials(a):
    halve(a, shift=1.0)
    functools.partial(scale, a)(3.0)
    return doubled(a), functools.reduce(operator.add, [a, a, a])


@example
def dicts_of_arrays(s, name):
    for q in s.tracers.values():
        q *= 2
    for key in s.tracers:
        s.tracers[key] += 1
    for position, (key, q) in enumerate(sorted(s.tracers.items())):
        q[position] = len(key)
    s.tracers[name] -= s.tracers.get("qr", 0.5)
    return "qv" in s.tracers, "qr" not in s.tracers, len(s.tracers), list(s.tracers)


@example
def lists_and_tuples(s, a, b):
    fields = [a, b, *s.levels]
    fields.append(s.t)
    fields += [s.winds.u]
    first, *rest, last = fields
    for left, right in zip(fields, fields[1:], strict=False):  # noqa: RUF007
        left += right
    for field in reversed(rest):
        field *= 0.5
    for k in range(len(s.levels)):
        s.levels[k][k] = k
    return first is a, last.sum() > 0, (1, 2) + a.shape, [0] * 2, a.shape == b.shape  # noqa: RUF005


@example
def comprehensions(s, a, n):
    squares = [q * q for q in s.tracers.values()]
    named = {key: q + 1 for key, q in s.tracers.items() if key != "qc"}
    total = sum(q for q in squares)
    return total, named, sum(a[i] for i in range(n)), any(v > 1.5 for v in a), max(q[0] for q in squares)


@example
def new_keys_and_items(s, a, log):
    s.tracers["qr"] = a * 2
    s.levels[0] = s.levels[0] + 1
    for i in range(3):
        log.append((i, a[i]))
    return len(log)


@example
def swap_locals(a, b, n):
    old, new = a, b
    for _ in range(n):
        new[1:-1] = 0.5 * (old[2:] + old[:-2])
        old, new = new, old
    return old


@example
def swap_attributes(s, n):
    for _ in range(n):
        s.winds.v[1:] = s.winds.u[:-1] + 1
        s.winds.u, s.winds.v = s.winds.v, s.winds.u
        s.time += 0.1
        s.count += 1


@example
def swap_items(s, n):
    for _ in range(n):
        s.levels[1][:] = s.levels[0] * 2
        s.levels[0], s.levels[1] = s.levels[1], s.levels[0]
        s.tracers["qv"], s.tracers["qc"] = s.tracers["qc"], s.tracers["qv"] + 1


@example
def rotate_three_levels(a, b, n):
    before, now, after = a, b, np.zeros_like(a)
    for _ in range(n + 1):
        after[:] = 2 * now - before
        before, now, after = now, after, before
    return now, a


@example
def swap_by_parity(s, n):
    for step in range(n):
        s.levels[(step + 1) % 2][:] = s.levels[step % 2] + 1


@example
def swap_by_reversing(s, n):
    for _ in range(n):
        s.levels[1][:] = s.levels[0] + 1
        s.levels.reverse()


@example
def swap_sometimes(a, b, n):
    for step in range(n + 2):
        if step % 2:
            a, b = b, a
        a += b
    return a


@example
def swap_views(m, n):
    old, new = m[0], m[1]
    for _ in range(n):
        new[:] = old + 1
        old, new = new, old


@example
def replace_in_loop(s, a, n):
    for _ in range(n):
        a = a + 0.5 * a * a
        s.t = s.t * 0.5 + a
    return a


@example
def previous_tendency(a, n):
    previous = None
    for _ in range(n):
        tendency = -0.1 * a
        a += tendency if previous is None else 1.5 * tendency - 0.5 * previous
        previous = tendency


def tendencies(winds):
    return Winds(0.1 * winds.v, -0.1 * winds.u)


@example
def functional_stepping(s, n):
    winds = s.winds
    for _ in range(n):
        change = tendencies(winds)
        winds = dataclasses.replace(winds, u=winds.u + change.u, v=winds.v + change.v)
    return winds


@example
def loops_with_exits(a, b, n):
    found = -1
    for i in range(len(b)):
        if b[i] < 0:
            continue
        if b[i] > 4.5:
            found = i
            break
        a[i] = 0
    else:
        found = -2
    while n:
        n -= 1
    else:
        found += 100
    for i in range(5, 0, -2):
        for j in range(i):
            if a[j] > 1.5:
                return found, i, j
    return found


@example
def loop_that_never_runs(a, zero):
    for _ in range(zero):
        a += 1
        a = a * 2
    return a


@example
def iterate_to_convergence(a):
    passes = 0
    while True:
        new = 0.5 * (a + 2.0 / a)
        error = np.abs(new - a).max()
        a[:] = new
        passes += 1
        if error < 1e-12 or passes > 50:
            return passes


@example
def adaptive_time_step(a, x):
    time = 0.0
    while time < 1.0:
        dt = min(x / float(np.max(a)), 1.0 - time)
        a *= 1 + dt
        time += dt
    return time


@example
def scalars(n, x, flag):
    steps = math.ceil(1 / x) + int(x * 10) // n - n % 2
    return (
        steps,
        abs(-x),
        round(x * 7),
        divmod(n, 2),
        flag and n,
        not flag,
        0 < x < n,
        n if x > 1 else x,
        2**n,
    )


@example
def configuration(s, a):
    if s.scheme == "upwind" and s.damp is True:
        a *= 2
    elif s.scheme in ("centred", "lax"):
        raise NotImplementedError(s.scheme)
    if s.extra is not None:
        a += s.extra
    if s.scheme.startswith("up") and s.scheme in {"upwind"} and __debug__:
        a += 1
    return hasattr(s, "nothing"), getattr(s, "nothing", 1), isinstance(a, np.ndarray), type(s).__name__


@example
def match_statement(s, a, n):
    match s.scheme:
        case "centred" | "lax":
            a += 1
        case "upwind" if n > 2:
            a += 2
        case _:
            a += 3
    match n:
        case 0:
            return None
        case other:
            return other


@example
def raises_midway(a, x):
    a += 1
    if a[0] > 2.5:
        raise ValueError(f"too warm: {a[0]:.1f} after {x}")
    a += 0.1


@example
def asserts(a, n):
    assert n > 0, "no steps"
    a *= 2
    assert a.max() < 5


@example
def divides_by_zero(a, zero):
    a += 1
    return 1.0 / zero


@example
def index_out_of_range(a, n):
    for i in range(n * 3):
        a[i] = i


@example
def maybe_unbound(a):
    a -= 0.7
    if a[0] > 0:
        y = 1.0
    return y


@example
def finally_runs(a, s):
    try:
        a += 1
        if a[0] > 2.5:
            raise KeyError("late")
        return a[0]
    finally:
        s.count += 1


class Counting:
    def __init__(self, s):
        self.s = s

    def __enter__(self):
        self.s.count += 1
        return self.s.t

    def __exit__(self, kind, error, traceback):
        self.s.count += 10 if kind is None else 100


@example
def with_a_manager(s, a, n):
    for step in range(n):
        with Counting(s) as t, np.errstate(all="ignore"):
            t += 1
            if step == 1:
                continue
            if t[0] > 4:
                raise OverflowError
            a += t


class Scheme(enum.Enum):
    EULER = 1
    HEUN = 2


class Grid(typing.NamedTuple):
    dx: float
    halo: int = 1

    @property
    def area(self):
        return self.dx * self.dx


Pair = collections.namedtuple("Pair", "first second")
CONFIG = types.SimpleNamespace(scheme=Scheme.HEUN, grid=Grid(2.0))


@example
def enums_and_named_tuples(a, x):
    if CONFIG.scheme is Scheme.HEUN and CONFIG.scheme != Scheme(1):
        a *= CONFIG.scheme.value + CONFIG.grid.area
    grid = Grid(x)._replace(halo=2)
    return Pair(a[grid.halo :], second=grid), CONFIG.scheme.name, types.SimpleNamespace(q=a)


class Component:
    factor = 2.0

    def __init__(self, field):
        self.__field = field

    @property
    def field(self):
        return self.__field

    @field.setter
    def field(self, values):
        self.__field[:] = values

    @staticmethod
    def tendency(field):
        return -0.1 * field

    @classmethod
    def around(cls, field):
        return cls(field)

    def __call__(self, dt):
        self.field += dt * self.factor * self.tendency(self.field)


class Damped(Component):
    factor = 3.0

    def __call__(self, dt):
        super().__call__(dt)
        self.field = self.field * Component.factor


class Vector:
    __slots__ = ("x", "y")

    def __init__(self, x, y):
        self.x, self.y = x, y

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __rmul__(self, factor):
        return Vector(factor * self.x, factor * self.y)

    def __neg__(self):
        return -1 * self

    def __getitem__(self, position):
        return (self.x, self.y)[position]

    def __len__(self):
        return 2


class Forwarding:
    def __init__(self, target):
        self.target = target

    def __getattr__(self, name):
        return getattr(self.target, name)


@example
def classes(a, b, s, x):
    for component in (Component(a), Damped.around(b)):
        component(x)
    vector = Vector(a, b) + x * -Vector(b, a)
    Forwarding(s).t[:] = vector[len(vector) - 1]


@dataclasses.dataclass(frozen=True)
class Settings:
    dt: float
    names: list = dataclasses.field(default_factory=list)
    rate: float = dataclasses.field(init=False, default=0.0)

    def __post_init__(self):
        object.__setattr__(self, "rate", 1 / self.dt)


@example
def dataclass_tools(s, x):
    for field in dataclasses.fields(s.winds):
        getattr(s.winds, field.name)[:] *= 2
    for name, value in vars(s.winds).items():
        setattr(s.winds, name, value + 1)
    for name in ("u", "v"):
        s.tracers["qv"] += getattr(s.winds, f"{name}")
    return Settings(x), copy.deepcopy(s.t)


@example
def iteration_tools(m, a):
    for i, j in itertools.product(range(3), range(4)):
        m[i, j] += i * j
    for i, j in np.ndindex(m.shape):
        m[i, j] *= 2
    for position, row in enumerate(m, 1):
        row += position
    for left, right in itertools.pairwise([a, a[::-1]]):
        left += right
    return list(map(float, a[:2])), next(iter(m))


@example
def built_indices(m):
    for axis in range(m.ndim):
        index = [slice(None)] * m.ndim
        index[axis] = slice(1, None)
        m[tuple(index)] += np.roll(m, 1, axis)[tuple(index)]


@example
def collects_results(a, n):
    history = []
    for _ in range(n):
        a *= 2
        history.append(a.copy())
    return history


@example
def stacks_results(a):
    stages = []
    for k in range(3):
        stages.append(a * k)
    return np.stack(stages)


@example
def single_precision_stays(single, x, n):
    total = 0.0
    for _ in range(n):
        single *= x
        total += single[0]
    return total, single * total


@example
def returns_views_and_arguments(a, m, s):
    return a, a[1:], m.T, s, s.winds.u, {"mean": m[0, 0], "text": f"{a.size} points"}


@example
def global_counter(a):
    global CALLS
    CALLS = 5
    CALLS += 1
    a += CALLS


@example
def imports_inside(a):
    import math as m
    from math import sqrt

    del_me = a * sqrt(4.0) * m.pi
    a[:] = del_me
    del del_me
    if (top := a[-1]) > 1:
        return top


@example
def aliases_of_attributes(s):
    winds, same = s.winds, s
    winds.u = same.t
    s.winds.u += 1
    same.count = 4
    return s.count, s.t


@pytest.mark.parametrize(("function", "backend", "callbacks"), example, ids=example.ids())
def test_compiles_and_does_what_python_does(function, backend, callbacks):
    check(function, backend=backend, callbacks=callbacks)
