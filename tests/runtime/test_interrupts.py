"""Signals reach a `while` inside a kernel, whichever thread is caught in it."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import os, signal, threading
import numpy as np
import isotach as it
from isotach.gtscript import PARALLEL, Field, computation, interval

@it.program
def elements(a):
    for i in range(len(a)):
        x = a[i, 0, 0]
        while abs(x) > 0.5:
            x = -x
        a[i, 0, 0] = x

@it.stencil
def points(a: Field[np.float64]):
    with computation(PARALLEL), interval(...):
        while abs(a) > 0.5:
            a = -a

@it.program
def in_team(a):
    for _ in range(2):
        a[1:] = a[:-1] + 0.0
        points(a)

def soon():
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()

signal.signal(signal.SIGINT, signal.default_int_handler)
for function, places in ((elements, [0]), (points, [0, -1]), (in_team, [-3])):
    for place in places:
        a = np.zeros((100, 100, 40))
        function(a)
        a[place, 0, 0] = 1.0
        soon()
        try:
            function(a)
        except KeyboardInterrupt:
            print("interrupted")

def carry_on(*_):
    points(np.zeros((100, 100, 40)))
    print("handled")
    signal.signal(signal.SIGINT, lambda *_: 1 / 0)
    soon()

signal.signal(signal.SIGINT, carry_on)
soon()
try:
    points(np.ones((100, 100, 40)))
except ZeroDivisionError:
    print("raised")

@it.stencil
def count(a: Field[np.float64], steps: Field[np.float64]):
    with computation(PARALLEL), interval(...):
        while steps < a:
            steps += 1.0

a = np.random.default_rng(0).integers(0, 3000, (40, 40, 10)) * 1.0
count(a, steps := np.zeros_like(a))
assert (steps == a).all()
print("well")
"""


@pytest.mark.parametrize(("threads", "policy"), [(1, "passive"), (3, "passive"), (2, None)])
def test_a_handler_runs_and_its_exception_ends_the_kernel(threads, policy, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    environment = os.environ | {"OMP_NUM_THREADS": str(threads), "OMP_WAIT_POLICY": policy}
    done = subprocess.run(
        [sys.executable, tmp_path / "script.py"],
        env={name: value for name, value in environment.items() if value is not None},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.stdout.split() == [*["interrupted"] * 4, "handled", "raised", "well"], done.stderr
