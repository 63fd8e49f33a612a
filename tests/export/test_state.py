"""The numbers that an exported program keeps, hands to the host and returns."""

from functools import cached_property
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import isotach as it
from tests.export.support import Library

seen = []


@it.callback
def report(x):
    seen.append(float(x))


def adapts(s, u):
    lost = 0
    for i in range(len(u)):
        s.dt = min(1.5 * s.dt, 1.0 / u.max())
        report(s.dt)
        lost += s.dt * u[i]
        u *= 1.0 - s.dt
        s.time += s.dt
    return lost


def accumulates(s, u):
    for i in range(len(u)):
        report(u[i])
        s.time += u[i]
    return s.time


def counts(s, u):
    s.time += s.dt
    report(s.time)
    u += s.time
    return s.time


class Delegating(SimpleNamespace):
    def __getattr__(self, name):
        raise AttributeError(name)


class Cached(SimpleNamespace):
    @cached_property
    def time(self):
        return 0.0


@pytest.mark.parametrize(
    ("function", "cls"),
    [(adapts, SimpleNamespace), (accumulates, SimpleNamespace), (counts, Delegating), (counts, Cached)],
)
def test_a_number_has_one_home_whatever_its_type_and_its_owners_hooks(function, cls, tmp_path):
    library = Library(tmp_path, it.program(function), cls(time=0.0, dt=0.5), np.ones(3))
    state, u = cls(time=2.0, dt=0.01), np.linspace(1.0, 9.0, 5)
    given = {f"s_{name}": np.array(x) for name, x in vars(state).items() if f"s_{name}" in library.types}
    assert library.types.keys() == {*given, "u", "report", "result"}
    ours, result, reported = u.copy(), np.zeros(()), []
    seen.clear()
    for _ in range(3):
        library(**given, u=ours, result=result, report=lambda x: reported.append(float(x)))
        assert result == function(state, u)
        assert all(value == getattr(state, name[2:]) for name, value in given.items())
        assert_array_equal(ours, u)
    assert reported == seen


def sets_on_one_path(s, u):
    if u[0] > 1:
        s.dt = np.float64(u[1])
    report(u[0])
    u *= s.dt


def limits(s, u):
    u *= s.dt
    s.dt = min(0.5, np.float64(u[0]))


@pytest.mark.parametrize(("function", "dt"), [(sets_on_one_path, 0.1), (limits, np.float64(0.1))])
def test_beside_single_precision_a_number_must_keep_its_type(function, dt, tmp_path):
    with pytest.raises(it.CompileError, match=r"changes the type of 's\.dt'"):
        it.export(it.program(function), (SimpleNamespace(dt=dt), np.ones(3, np.float32)), tmp_path)
