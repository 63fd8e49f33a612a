"""A program that runs mostly in Python says so, once."""

import warnings

import numpy as np
import pytest

import isotach as it
from isotach import log
from isotach.runtime import clock


@pytest.fixture(autouse=True)
def seconds(monkeypatch):
    """The clock, which moves only when a test moves it."""
    log.forget_warnings()
    now = [0.0]
    monkeypatch.setattr(clock, "perf_counter", lambda: now[0])
    monkeypatch.setattr(clock._lost, "seconds", 0.0)
    return now


def said(call, times=3):
    with warnings.catch_warnings(record=True, action="always") as caught:
        for _ in range(times):
            call()
    return [str(warning.message) for warning in caught if warning.category is it.IsotachWarning]


def wait(seconds, span):
    yield seconds.append(seconds.pop() + span)


def test_no_kernel_names_the_first_cause():
    @it.program
    def step(q):
        q.sort(kind="heapsort", order=None)
        print(q)

    (message,) = said(lambda: step(np.ones(3)))
    assert "program 'step' compiles to no kernel" in message
    assert f"'sort' at {__file__}:" in message


def test_time_in_callbacks_names_the_first_cause_and_the_costliest(seconds):
    @it.program
    def step(q):
        q += 1.0
        print(end="")
        next(wait(seconds, 0.06))

    assert not said(lambda: step(np.ones(3)), times=1)
    (message,) = said(lambda: step(np.ones(3)))
    assert "spends most of its time in Python callbacks. The first cause is 'print'" in message
    assert "The costliest is" in message


def test_marked_callbacks_are_the_users_choice(seconds):
    @it.callback
    def output():
        seconds[0] += 5.0

    @it.program
    def step(q):
        q += 1.0
        output()
        next(wait(seconds, 1.0))

    assert not said(lambda: step(np.ones(3)))
    assert not said(it.program(lambda: output()))


def test_scalar_code_needs_no_kernel():
    assert not said(lambda: it.program(lambda x: 2 * x)(1.0))


def test_compiling_takes_no_time_by_that_clock(seconds):
    with clock.stopped():
        seconds[0] += 3.0
        with clock.stopped():
            seconds[0] += 2.0
    seconds[0] += 1.0
    assert clock.now() == 1.0
