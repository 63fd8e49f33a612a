"""Stencils inside programs, called as NDSL and FV3 call them."""

import dataclasses
import inspect
import time

import numpy as np
import pytest

import isotach as it
from isotach import gtscript
from isotach.backends import GPUS
from isotach.gtscript import FORWARD, IJ, PARALLEL, Field, computation, interval
from tests.program.harness import check

SHAPE = (7, 6, 4)


def diffuse(q: Field[np.float64], out: Field[np.float64], weight: float = 0.1):
    with computation(PARALLEL), interval(...):
        flux = q[1, 0, 0] - q
        out = q + weight * (flux - flux[-1, 0, 0])


def integrate(q: Field[np.float64], total: Field[IJ, np.float64], unused: Field[np.float64], count: int):
    with computation(FORWARD), interval(...):
        total += q * count


def fields(count, shape=SHAPE):
    return [values.copy() for values in np.random.default_rng(0).random((count, *shape))]


def test_every_form_of_call(backend):
    plain, column = it.stencil(diffuse, backend="numpy"), it.stencil(integrate, backend="numpy")
    lazy = gtscript.lazy_stencil(backend="numpy", definition=diffuse)
    frozen = plain.freeze(origin={"q": (2, 1, 0), "out": (5, 0, 1)}, domain=(2, 3, 2))

    def run(a, b, steps, dt):
        for step in range(steps):
            plain(a, b)
            plain(b, out=a, weight=dt / 2, origin=(1, 0, step), domain=(4, 5, 1))
            frozen(q=a, out=b, weight=step)
            lazy(b[::-1, 1:], a[:, :-1], origin={"_all_": (2, 0, 0), "q": (1, 0, 0)})
            plain.run(_domain_=(1, 1, 1), _origin_={"q": (1, 0, 0), "out": (0, 0, 0)}, q=a, out=b, weight=dt)
            plain(a, a)
            total = np.zeros(a.shape[:2])
            column(a * 2, total, None, step)
            a, b = b, a
        return total

    check(run, lambda: [*fields(2), 3, 0.2], backend, callbacks=0)


@pytest.mark.parametrize(
    "options",
    [{"origin": (0, 0, 0)}, {"domain": (9, 9, 9)}, {"weight": "heavy"}, {"nothing": 1}, {"out": np.ones(3)}],
)
def test_a_bad_call_raises_what_the_stencil_raises(options):
    stencil = it.stencil(diffuse, backend="numpy")

    def run(a, b, options):
        a += 1
        stencil(**{"q": a, "out": b, **options})

    check(run, lambda: [*fields(2), options])


def test_a_domain_that_grows_too_large_in_a_loop_is_refused(backend):
    stencil = it.stencil(diffuse, backend="numpy")

    def run(a, b):
        for levels in range(1, 9):
            stencil(a, b, origin=(1, 0, 0), domain=(2, 2, levels))

    check(run, lambda: fields(2), backend, callbacks=0)


def dace_inhibitor(function):
    return function


class Quantity:
    """Like NDSL's: it has no origin for stencils, and its array can be swapped."""

    def __init__(self, data):
        self._data = data
        self.dims = ("x", "y", "z")

    @property
    def data(self):
        return self._data

    @property
    def __array_interface__(self):
        return self.data.__array_interface__

    def swap_buffer(self, data):
        self._data = data


class Wrapped:
    """Like NDSL's frozen stencil."""

    def __init__(self, definition, origin, domain):
        self.stencil_object = it.stencil(definition, backend="numpy")
        self._names = tuple(inspect.signature(definition).parameters)
        self._run_kwargs = {"_origin_": {"_all_": origin, "q": origin, "out": origin}, "_domain_": domain}

    def __call__(self, *args, **kwargs):
        args = [arg.data if isinstance(arg, Quantity) and len(args) > 2 else arg for arg in args]
        named = dict(zip(self._names, args, strict=False))
        self.stencil_object.run(**named, **kwargs, **self._run_kwargs, exec_info=None)


class Timer:
    def __init__(self):
        self.hits = {}

    def clock(self, name):
        class Clock:
            def __init__(self, timer):
                self.timer = timer

            @dace_inhibitor
            def __enter__(self):
                self.began = time.perf_counter()
                return self

            @dace_inhibitor
            def __exit__(self, kind, error, traceback):
                self.timer.hits[name] = self.timer.hits.get(name, 0) + (time.perf_counter() >= self.began)

        return Clock(self)


class Halo:
    def __init__(self, state):
        self._state = state

    @dace_inhibitor
    def start(self):
        self._edge = np.asarray(self._state.u)[-2].copy()

    @dace_inhibitor
    def wait(self):
        self._state.u.data[0] = self._edge


@dataclasses.dataclass
class State:
    u: Quantity
    v: Quantity
    tracers: dict
    w: Quantity | None = None


@dataclasses.dataclass(frozen=True)
class Config:
    nord: int = 3
    weights: tuple = (0.1, -0.2)
    hydrostatic: bool = False


class Damping:
    def __init__(self, config):
        self.config = config
        self._passes = [Wrapped(diffuse, (1 + n, 0, 0), (5 - 2 * n, 6, 4)) for n in range(3)]
        self._scratch = Quantity(np.zeros(SHAPE))

    def __call__(self, q, w=None):
        if self.config.hydrostatic is True:
            raise NotImplementedError("hydrostatic")
        for n in range(self.config.nord):
            self._passes[n](q, self._scratch, abs(self.config.weights[1]))
            if n == self.config.nord - 1 or w is not None:
                self._passes[n](self._scratch, out=q)


class Core:
    is_model = True

    def __init__(self, state):
        self.damping, self.halo, self.timer = Damping(Config()), Halo(state), Timer()
        self.advect = Wrapped(diffuse, (1, 1, 0), (5, 4, 4))
        self.dt, self.splits = 0.5, 1

    @dace_inhibitor
    def _adapt(self):
        self.dt /= 2
        self.splits += 1

    @dace_inhibitor
    def _acoustic_step(self):
        return self.dt / self.splits

    def step(self, state):
        self._adapt()
        for split in range(self.splits):
            dt: float = self._acoustic_step()
            if split == 0:
                self.halo.start()
            with self.timer.clock("dynamics"):
                self.advect(state.v, state.u, dt)
                if split == self.splits - 1:
                    self.halo.wait()
                for _, name in enumerate(["qv", "qc", "qr"][0:2]):
                    self.damping(state.tracers[name], state.w)
            old = state.u.data
            state.u.swap_buffer(state.v.data)
            state.v.swap_buffer(old)


def make_core():
    u, v, qv, qc = map(Quantity, fields(4))
    state = State(u, v, {"qv": qv, "qc": qc})
    return [Core(state), state]


def test_a_core_like_fv3s(backend):
    lowered = check(Core.step, make_core, backend, calls=3).lower(*make_core())
    names = {callback.name for callback in lowered.callbacks}
    assert names == {"_adapt", "_acoustic_step", "start", "wait", "__enter__", "__exit__"}


def test_kernels_name_their_arrays_by_access_path():
    def run(self, state):
        self.advect(state.tracers["qv"], state.u)

    (kernel,) = it.program(run).lower(*make_core()).kernels
    assert (list(kernel.reads), list(kernel.writes)) == (["state.tracers['qv']"], ["state.u"])


def test_exec_info_is_filled_in():
    stencil = it.stencil(diffuse, backend="numpy")

    def run(q, out, timings):
        stencil(q, out, 0.1, exec_info=timings)
        first = timings["domain"]
        stencil.run(q=q, out=out, weight=0.1, _origin_=(1, 1, 0), _domain_=(2, 2, 2), exec_info=timings)
        return first, timings["domain"], timings["diffuse"]["ncalls"]

    program, ours, theirs = (
        it.program(run, strict=True),
        {"__aggregate_data": True},
        {"__aggregate_data": True},
    )
    for _ in range(2):
        assert program(*fields(2), ours) == run(*fields(2), theirs)
    assert ours.keys() == theirs.keys()


def test_a_scalar_whose_type_depends_on_the_data_needs_one_kernel(backend):
    stencil = it.stencil(diffuse, backend="numpy")

    def run(q, out):
        stencil(q, out, weight=max(0, min(0.1, q[0, 0, 0])))

    kernels = check(run, lambda: fields(2), backend, callbacks=0).lower(*fields(2)).kernels
    # On a GPU another works out the scalar.
    assert len(kernels) == 1 + (backend in GPUS) and sum(bool(kernel.writes) for kernel in kernels) == 1


def test_a_small_first_call_does_not_decide_the_code_of_a_slice():
    stencil = it.stencil(diffuse)
    step = it.program(lambda q, out: stencil(q, out, origin=(1, 0, 0)), strict=True)
    wide, thin = (fields(2, shape) for shape in ((7, 6, 4), (70, 1, 4)))
    step(*wide)
    assert step.lower(*thin).fingerprint != step.lower(*wide).fingerprint
