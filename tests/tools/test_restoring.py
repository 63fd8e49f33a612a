"""Each tool runs the program once, and puts its state back."""

import random
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import isotach as it

TOOLS = {"cutouts": it.cutouts, "profile": it.profile, "tune": partial(it.tune, seconds=0, progress=False)}
TOTALS = np.zeros(4)
COUNT = 0


@pytest.fixture(params=TOOLS)
def tool(request):
    return TOOLS[request.param]


@dataclass(slots=True)
class Levels:
    old: np.ndarray
    new: np.ndarray


class Model:
    def __init__(self):
        self.levels = Levels(np.ones(4), np.zeros(4))
        self.ring = [np.ones(4), np.zeros(4)]
        self.named = {"a": np.ones(4), "b": np.zeros(4)}
        self.time = 0.0

    def held(self):
        return [self.levels.old, self.levels.new, *self.ring, *self.named.values()]

    def __call__(self, dt):
        global COUNT
        self.levels.new[...] = self.levels.old + dt
        self.ring[1] += self.levels.new
        self.named["b"] += self.ring[1]
        TOTALS[...] += self.named["b"]
        self.levels.old, self.levels.new = self.levels.new, self.levels.old
        self.ring[0], self.ring[1] = self.ring[1], self.ring[0]
        self.named["a"], self.named["b"] = self.named["b"], self.named["a"]
        self.time += dt
        self.last = dt
        COUNT += 1


def test_slots_lists_dicts_numbers_and_globals_go_back(tool, backend):
    model = Model()
    held = model.held()
    tool(it.program(model, backend=backend), (0.5,))
    for now, before, fresh in zip(model.held(), held, Model().held(), strict=True):
        assert now is before and np.array_equal(now, fresh)
    assert (model.time, COUNT, TOTALS.any(), hasattr(model, "last")) == (0.0, 0, False, False)


class Coupled:
    def __init__(self):
        self.sea, self.spare, self.unnamed = np.ones(4), np.full(4, 2.0), np.zeros(4)
        self.dt, self.calls = 1.0, 0

    @it.callback
    def couple(self):
        self.calls += 1
        self.dt /= 2
        self.unnamed += 1
        self.sea, self.spare = self.spare, self.sea


def coupled(state):
    state.sea += state.dt
    state.couple()
    state.sea += state.dt


def test_callbacks_run_once_and_keep_only_their_own_books(tool, backend):
    state = Coupled()
    sea, spare = state.sea, state.spare
    tool(it.program(coupled, backend=backend), (state,))
    assert (state.calls, state.dt) == (1, 1.0) and state.sea is sea and state.spare is spare
    assert (sea == 1).all() and (spare == 2).all() and not state.unnamed.any()


def failing(a, position):
    a += 1.0
    a[position] = 0.0


def test_an_error_is_raised_after_the_state_is_back(tool, backend):
    a = np.zeros(4)
    with pytest.raises(IndexError):
        tool(it.program(failing, backend=backend), (a, 9))
    assert not a.any()


def test_arrays_that_are_chosen_at_run_time_are_put_back(tool):
    def step(state, steps):
        larger = state.levels[0] if state.levels[0][0] > state.levels[1][0] else state.levels[1]
        larger += 1
        for n in range(steps):
            state.levels[(n + 1) % 3][:] = state.levels[n % 3] + 1

    state = SimpleNamespace(levels=[np.zeros(2) for _ in range(3)])
    tool(it.program(step), (state, 4))
    assert not np.any(state.levels)


def test_what_the_program_stores_is_put_back_beside_a_callback(tool):
    def step(state):
        state.a += 1
        state.started = True
        print(end="")

    state = SimpleNamespace(a=np.zeros(2), started=False)
    tool(it.program(step), (state,))
    assert not state.started and not state.a.any()


NOISE = np.random.default_rng(1)


class Stochastic:
    shared = random.Random(2)

    def __init__(self):
        self.a = np.zeros(3)
        self.modern, self.legacy = np.random.default_rng(3), np.random.RandomState(4)
        self.nested = {"members": [random.Random(5), np.random.Generator(np.random.Philox(6))]}
        self.bound = partial(np.random.default_rng(7).normal, 1.0)
        hidden = np.random.default_rng(8)
        self.closure = lambda: hidden.random()
        NOISE.bit_generator.state = np.random.PCG64(1).state
        for shared in (self.shared, random, np.random):
            shared.seed(9)

    @it.callback
    def draw(self):
        first, second = self.nested["members"]
        held = [self.legacy.normal(), first.gauss(0, 1), second.random(), self.bound(), self.closure()]
        shared = [self.shared.random(), NOISE.random(), random.random(), np.random.normal()]
        return [*held, *shared, self.modern.random(), self.modern.spawn(1)[0].random()]


def test_random_generators_go_back(tool):
    def step(state):
        state.a += state.modern.normal(size=3)
        state.draw()

    expected, state = Stochastic().draw(), Stochastic()
    tool(it.program(step), (state,))
    assert state.draw() == expected
