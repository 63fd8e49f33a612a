"""The threads that stay together between a plan's kernels. The rest of the suite asks OpenMP not to spin."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import os, signal, threading
import numpy as np
import isotach as it

def note(log, a):
    log.append(float(np.linalg.norm(a[3], 1)))

def relax(a, b, where, steps, log):
    for step in range(steps):
        a[1:-1, 1:-1] = 0.25 * (a[2:, 1:-1] + a[:-2, 1:-1] + a[1:-1, 2:] + a[1:-1, :-2])
        a[0] = a[-2]
        b[:] = b * 0.5 + a.ravel()[where + step].reshape(a.shape)
        a[:, 0] = b.max()
        if step % 16 == 5:
            it.callback(note)(log, a)

def inputs(steps, spare):
    rng = np.random.default_rng(0)
    return [*rng.random((2, 150, 170)), rng.integers(0, 150 * 170 - spare, 150 * 170), steps, []]

def check(spare):
    ours, theirs, errors = inputs(40, spare), inputs(40, spare), []
    for function, arguments in ((program, ours), (relax, theirs)):
        try:
            function(*arguments)
        except IndexError:
            errors.append(function)
    assert len(errors) == (2 if spare < 40 else 0)
    assert all(np.array_equal(mine, other) for mine, other in zip(ours, theirs))

program = it.program(relax)
check(40)
check(9)
done = []
callers = [threading.Thread(target=lambda: done.append(check(40))) for _ in range(3)]
for caller in callers:
    caller.start()
for caller in callers:
    caller.join()
assert len(done) == 3

def with_blas(a, b, log):
    for step in range(6):
        a[1:-1] = np.floor((a[2:] + a[:-2]) / 2) + (a @ b)[1:-1] % 3
        if step == 3:
            it.callback(note)(log, a)

oversubscribed = it.program(with_blas)
for _ in range(3):
    ours, theirs = ([*np.random.default_rng(1).integers(0, 9, (2, 300, 300)) * 1.0, []] for _ in range(2))
    oversubscribed(*ours), with_blas(*theirs)
    assert all(np.array_equal(mine, other) for mine, other in zip(ours, theirs))

@it.program
def for_ever(a, b):
    while True:
        b[1:] = a[:-1] * 0.5
        a[1:] = b[:-1] + 1.0
        if a[0, 0] < 0:
            break

for_ever(-np.ones((300, 300)), np.ones((300, 300)))
# A background job inherits an ignored SIGINT.
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    for_ever(np.ones((300, 300)), np.ones((300, 300)))
except KeyboardInterrupt:
    check(40)
    print("well")
"""


@pytest.mark.parametrize("threads", [2, 5])
def test_results_errors_callbacks_and_interrupts(threads, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    environment = {name: value for name, value in os.environ.items() if name != "OMP_WAIT_POLICY"}
    done = subprocess.run(
        [sys.executable, tmp_path / "script.py"],
        env=environment | {"OMP_NUM_THREADS": str(threads)},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.stdout == "well\n", done.stderr
