"""What other threads, debuggers and finalizers see of a running program, and what it sees of them."""

import bdb
import math
import pdb
import signal
import sys
import threading
import time
import weakref
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

import isotach as it
from isotach.backends import GPUS

FOREVER = 10**12


def beside(function, backend, state, change, strict=True):
    """Run the program, and have another thread make the change once the loop has begun."""
    a, deadline = np.zeros(2), math.inf

    def wait_and_change():
        while not a[0] and not ended.is_set() and time.monotonic() < deadline:
            time.sleep(0.001)
        change()

    thread, ended = threading.Thread(target=wait_and_change), threading.Event()
    thread.start()
    try:
        program = it.program(function, backend=backend, strict=strict)
        if backend in GPUS:
            # The host's array does not show that the loop has begun.
            program.lower(state, a).compile()
            deadline = time.monotonic() + 1.0
        return program(state, a)
    finally:
        ended.set()
        thread.join()


class State:
    stop = False

    def __init__(self):
        self.dt, self.running, self.end, self.count = 1.0, True, FOREVER, 0

    def is_done(self):
        return self.stop or not self.running


@it.callback
def checkpoint(s):
    s.saved = True


def while_not_stopped(s, a):
    while not s.stop:
        a += 1.0
    return s.dt


def asks_before_too(s, a):
    if s.stop:
        return None
    for _ in range(FOREVER):
        a += 1.0
        if s.is_done():
            break
    return s.dt


def sets_its_own_flag(s, a):
    s.running = True
    while s.running:
        a += 1.0
        if a[0] < 0:
            s.running = False
    return s.dt


def counts_to_a_limit(s, a):
    while s.count < s.end:
        a += 1.0
        s.count += 1
    return s.dt


def nested(s, a):
    for _ in range(2):
        while not s.stop:
            a += 1.0
    return s.dt


def for_each_element(s, a):
    for i in range(len(a)):
        while not s.stop:
            a[i] += 1.0
    return s.dt


def after_a_callback(s, a):
    checkpoint(s)
    return while_not_stopped(s, a)


def saves_on_the_way_out(s, a):
    while True:
        a += 1.0
        if s.stop:
            checkpoint(s)
            return s.dt


def clears_the_flag_afterwards(s, a):
    while not s.stop:
        a += 1.0
    dt, s.stop, s.dt = s.dt, False, 1.0
    return dt


def may_set_the_flag_too(s, a):
    for _ in range(FOREVER):
        a += 1.0
        if a[0] < 0:
            s.stop, s.dt = True, 0.25
        if s.stop:
            return s.dt
    return None


def changed_step(s, a):
    first = s.dt
    while a[1] != 0.5:
        a[0] += 1.0
        a[1] = s.dt
    return s.dt * first


@pytest.mark.parametrize(
    "function",
    [
        while_not_stopped,
        asks_before_too,
        sets_its_own_flag,
        counts_to_a_limit,
        nested,
        for_each_element,
        after_a_callback,
        saves_on_the_way_out,
        clears_the_flag_afterwards,
        may_set_the_flag_too,
        changed_step,
    ],
)
def test_a_loop_sees_another_threads_numbers(function, backend):
    s = State()
    assert (
        beside(function, backend, s, lambda: vars(s).update(dt=0.5, end=0, running=False, stop=True)) == 0.5
    )


def depends_on_much(s, a):
    s.rate = 2.0
    while s.mode == "run" and not s.queue and s.extra is None:
        a += s.forcing * s.rate if s.damp else 1.0


@pytest.mark.parametrize(
    "change",
    [{"mode": "stop"}, {"forcing": np.ones(2)}, {"damp": False}, {"extra": 1}, {"queue": [1]}, {"rate": 3.0}],
    ids=lambda change: next(iter(change)),
)
def test_any_other_change_ends_the_call(change, backend):
    s = SimpleNamespace(mode="run", forcing=np.ones(2), damp=True, extra=None, queue=[], rate=0.0)
    with pytest.raises(RuntimeError, match=f"another thread .* 's.{next(iter(change))}'"):
        beside(depends_on_much, backend, s, lambda: vars(s).update(change))


def assigns_around_loops(s, a, n):
    if a[0] > 0:
        s.mode = "spin-up"
        for _ in range(n):
            a += 1.0
    for _ in range(n):
        s.time += s.dt
        s.is_odd = not s.is_odd
        for _ in range(2):
            a += s.time
    s.dt = s.time
    return s.mode


def test_a_programs_own_stores_are_not_another_threads(backend):

    def run(step, first):
        s, a = SimpleNamespace(mode="run", time=0.0, dt=0.5, is_odd=False), np.full(1, first)
        return step(s, a, 3), s, a[0]

    for first in (0.0, 1.0):
        assert run(it.program(assigns_around_loops, backend), first) == run(assigns_around_loops, first)


def test_a_monitor_sees_the_counter_advance(backend):
    def wait():
        while s.count < 100:
            time.sleep(0.001)
        s.end = 0

    s = State()
    beside(counts_to_a_limit, backend, s, wait)
    assert s.count >= 100


def test_idle_threads_do_not_change_the_code():
    args, done = (State(), np.zeros(2)), threading.Event()
    alone = it.program(asks_before_too).lower(*args).fingerprint
    threading.Thread(target=done.wait).start()
    try:
        assert it.program(asks_before_too).lower(*args).fingerprint == alone
    finally:
        done.set()


def steps_for_ever(s, a):
    for _ in range(FOREVER):
        s.new[:] = s.old + 1.0
        s.old, s.new = s.new, s.old
        s.count += 1
        a += 1.0


def test_an_interrupted_loop_leaves_a_state_that_python_could(compiled_backend):
    def interrupt(*_):
        if s.count:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            raise KeyboardInterrupt

    program = it.program(steps_for_ever, backend=compiled_backend, strict=True)
    outer = signal.signal(signal.SIGVTALRM, interrupt)
    try:
        for _ in range(3):
            s, a = SimpleNamespace(old=np.zeros(9), new=np.zeros(9), count=0), np.zeros(9)
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_VIRTUAL, 0.01, 0.01)
                program(s, a)
            assert s.old is not s.new and (s.old == s.count).all()
            assert set(s.new - s.count) in ({-1}, {1}) and set(a - s.count) in ({0}, {-1})
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, outer)


def doubles(a):
    a *= 2.0
    return a


def test_a_debugger_stops_inside_a_program():
    class Stepper(bdb.Bdb):
        def user_line(self, frame):
            if frame.f_code is doubles.__code__:
                seen.append(frame.f_locals["a"][0])

    seen, outer = [], sys.gettrace()
    try:
        Stepper().runcall(it.program(doubles), np.ones(1))
    finally:
        sys.settrace(outer)
    assert seen == [1.0, 2.0]


def test_a_breakpoint_sees_the_programs_own_frame(monkeypatch):
    def stops(a):
        b = a + 1.0
        pdb.set_trace()

    seen = []
    monkeypatch.setattr(pdb, "set_trace", lambda: seen.append(sys._getframe(1).f_locals["b"][0]))
    with pytest.warns(it.IsotachWarning):
        it.program(stops, backend="numpy")(np.ones(1))
    assert seen == [2.0]


def test_other_tracers_get_compiled_code():
    program, seen, outer = it.program(doubles), [], sys.gettrace()
    program(np.ones(1))
    sys.settrace(lambda frame, *_: seen.append(frame.f_code))
    try:
        program(np.ones(1))
    finally:
        sys.settrace(outer)
    assert seen and doubles.__code__ not in seen


class Loud:
    def __del__(self):
        print("gone")


class Closing:
    def __init__(self, s):
        self.s = s

    def __del__(self):
        self.s.closed = 1.0


def never_bound(s, a):
    for n in range(3):
        open(s.path, "w").write(str(n))  # noqa: SIM115
        a += float(s.path.read_text())


def deleted(s, a):
    first = second = Loud()
    a += 1.0
    del first
    print("one name left")
    del second
    print("none left")


def rebound_after_a_branch(s, a):
    held = Loud()
    if a[0] > 0:
        a += 1.0
    print("still held")
    held = None
    print("dropped")


def in_a_helper(s, a):
    def helper():
        held = [Loud()]
        a[...] += 1.0
        print("inside")

    helper()
    print("outside")


def make_loud():
    return Loud()


def from_a_helper(s, a):
    make_loud()
    held = make_loud()
    print("still held")
    del held
    print("dropped")


def kept_by_the_state(s, a):
    s.resource = Loud()
    held = s.resource
    s.resource = None
    print("still held")
    del held
    print("dropped")


def in_a_with(s, a):
    with nullcontext(Loud()) as held:
        print("inside")
    print("still held")
    del held
    print("dropped")


def as_an_item(s, a):
    for held in (Loud(), Loud()):  # noqa: B007
        print("inside")
    print("one left")
    del held
    print("dropped")


def in_a_test(s, a):
    if Loud():
        print("dropped")


def on_one_path(s, a):
    held = Loud() if a[0] == 0 else None
    print(held is None)
    del held
    print("dropped")


def stores_when_it_goes(s, a):
    held = Closing(s)
    del held
    a += s.closed


def weakly_held(s, a):
    b = a + 1.0
    reference = weakref.ref(b)
    print(reference() is None)
    del b
    print(reference() is None)


def found_at_entry(s, a):
    print(s.resource is None)
    a += s.scratch
    s.resource = s.scratch = None
    print(s.reference() is None)


@pytest.mark.filterwarnings("ignore::isotach.IsotachWarning")
@pytest.mark.parametrize(
    "function",
    [
        never_bound,
        deleted,
        rebound_after_a_branch,
        in_a_helper,
        from_a_helper,
        kept_by_the_state,
        in_a_with,
        as_an_item,
        in_a_test,
        on_one_path,
        stores_when_it_goes,
        weakly_held,
        found_at_entry,
    ],
)
def test_objects_end_when_they_would_in_python(function, backend, tmp_path, capsys):
    def run(step):
        a = np.zeros(2)
        for _ in range(2):
            s = SimpleNamespace(path=tmp_path / "n", closed=0.0, scratch=np.ones(2))
            s.reference = weakref.ref(s.scratch)
            s.resource = Loud() if function is found_at_entry else None
            step(s, a)
        return a.tolist(), capsys.readouterr().out

    assert run(it.program(function, backend=backend)) == run(function)
