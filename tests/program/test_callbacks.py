"""What stays in Python: in order, with memory up to date, and with its results and changes taken up."""

import collections
import contextlib
import functools
import json
import logging
import operator
import random
import signal
import time
import warnings

import numpy as np
import pytest

import isotach as it
from tests.program.harness import Examples, air, check

example = Examples()
LOGGER = logging.getLogger("model")


@it.callback
def record(log, *values):
    log.append([np.copy(value) for value in values])


@it.callback
def forcing(step):
    return 0.5 * step


@it.callback
def unknowable(value):
    return json.loads(json.dumps(value))


def dace_inhibitor(function):
    return function


@example(callbacks=1)
def sees_memory_up_to_date(a, n, log):
    for step in range(n):
        a += 1
        record(log, step, a, a[1:] * 2)
        a *= 2


@example(callbacks=2)
def prints_and_logs(a, n, x, name):
    for step in range(n):
        a += x
        if step % 2 == 0:
            print(f"{name} {step:3d}: {a.max():.3f} {a[:2]}", "%.1f" % x, "{}".format(n), a, sep="|")  # noqa
    LOGGER.debug("done after %d", n)
    warnings.warn("done", DeprecationWarning, stacklevel=1) if n > 5 else time.sleep(0)


@example(callbacks=1)
def uses_a_result(a, n):
    for step in range(n):
        a += forcing(step)


@it.callback
def halve_step(s):
    s.time = s.time / 2 + 1
    s.count += 1
    s.damp = not s.damp
    s.t = s.t[::-1] + 1
    s.winds.u, s.winds.v = s.winds.v, s.winds.u


@example(callbacks=1)
def rewrites_attributes(s, n):
    for _ in range(n):
        halve_step(s)
        for _ in range(s.count):
            s.t += s.time
        if s.damp and s.count % 2:
            s.winds.u *= 0.5


@dace_inhibitor
def inhibited(s):
    s.count = int(s.t[0] * 3)
    return 1.5


@example(callbacks=1)
def honours_ndsl_mark(s):
    w = inhibited(s)
    for _ in range(s.count):
        s.t += w


@it.callback
def grow(s):
    s.t = np.append(s.t, 1.0)
    s.extra = s.t * 2
    s.scheme = s.scheme + "!"
    s.tracers["qr"] = np.ones(6)


@example(callbacks=None)
def changes_shapes_and_types(s):
    grow(s)
    s.t += 1
    if s.extra is not None and s.scheme != "upwind":
        s.extra += s.t
    for q in s.tracers.values():
        q *= 2


@it.callback
def spoil(a):
    a[0] = -1


@example(callbacks=2)
def writes_arrays(a):
    scratch = a * 2
    spoil(scratch[1:])
    spoil(a)
    return scratch + a


@example(callbacks=None)
def results_of_unknown_type(a, b, n):
    total = 0
    for step in range(n):
        weight = unknowable(step * 0.5)
        b[:] = a * weight
        a, b = b, a
        total += weight
        if total > 1:
            break
    first, second = unknowable([1, 2.5])
    return total, a * first + second, np.array(unknowable([1, 2]))


@it.callback
def should_stop(a):
    return a[0] > 3


@example(callbacks=1)
def stops_when_told(a):
    while not should_stop(a):
        a += 1


@example(callbacks=1)
def numpy_that_is_lacking(a, b):
    a[:] = np.unwrap(b) + np.median(b)
    a *= 2


@example(callbacks=None)
def more_numpy_that_is_lacking(a, b):
    values, counts = np.unique(b, return_counts=True)
    a += np.median(b) + values[0] * counts
    return b[b > 0] * 2, a.tolist(), np.linalg.eigvals(np.diag(a)) + 1, a.strides, a.tobytes()


@example(callbacks=None)
def random_numbers(a):
    rng = np.random.default_rng(0)
    a += rng.normal(size=a.shape) + random.Random(1).random()
    return a * 2


@example(callbacks=0)
def timers(a):
    start = time.perf_counter()
    a += 1
    return time.perf_counter() - start >= 0


@contextlib.contextmanager
def clock(log, name):
    log.append(f"start {name}")
    try:
        yield name
    finally:
        log.append(f"stop {name}")


@example
def generator_manager(a, log, n):
    for _ in range(n):
        with clock(log, "step"):
            a += 1
            if a[0] > 5:
                raise FloatingPointError("blown up")


@example(callbacks=None)
def swallows_exceptions(a, s):
    with contextlib.suppress(KeyError):
        a += 1
        a += s.tracers["nothing"]
    a *= 2


@example(callbacks=None)
def catches_exceptions(a, s, n):
    done = 0
    for step in range(n + 2):
        try:
            a += 1
            done += 1
            s.count += 1
            if step == 1:
                raise ValueError("odd")
            if step == 3:
                break
        except ValueError as error:
            print(error, done)
            continue
        else:
            a *= 2
        if s.count > 2:
            a -= 0.5
    return done


def pairs(s):
    yield "t", s.t
    yield from s.tracers.items()


@example(callbacks=None)
def generators(s):
    for name, field in pairs(s):
        field += len(name)
    lazy = (q * 2 for q in s.levels)
    s.levels[0] += 1
    return list(lazy), dict(pairs(s))


@example(callbacks=None)
def other_containers(a, b, n):
    seen, queue, totals = set(), collections.deque(maxlen=2), collections.defaultdict(float)
    for step in range(n):
        seen.add(step % 2)
        queue.append(a * step)
        totals["a"] += a[0]
    order = sorted(range(6), key=lambda i: -b[i])
    return len(seen), sum(queue), dict(totals), order, min([a, b], key=lambda q: q[0])


@example(callbacks=None)
def local_function_reaches_python(a, log, n):
    count = 0

    def bump():
        nonlocal count
        count += 1
        return count

    for _ in range(n):
        a += it.callback(bump)()
    return count, (lambda: count)()


@example(callbacks=None)
def local_class(a):
    class Box:
        def __init__(self, value):
            self.value = value + a

    return Box(a).value * 2


@functools.lru_cache
def coefficient(order):
    return 1.0 / order


@example(callbacks=1)
def cached_helper(a, n):
    a *= coefficient(n)


@example(callbacks=None)
def python_errors(a, m, s):
    a += 1
    s.count += 1
    if s.count == 1:
        return a + m
    return s.nothing


@example(callbacks=None)
def undefined_name(a):
    a += 1
    return nowhere  # noqa: F821


@example(callbacks=None)
def unusual_arrays(a):
    masked = np.ma.masked_greater(a, 1.5)
    half = a.astype(np.float16)
    flat = a.copy()
    flat.shape = (2, 3)
    return masked.sum(), half * 2, flat + 1, np.array(["a", "b"])


@example(callbacks=None)
def lists_that_python_changes(a, b, log):
    fields = [a]
    record(fields, b)
    fields[0] += 1
    log.append(1.0)
    for value in log:
        a += value
    return fields


@pytest.mark.parametrize(("function", "backend", "callbacks"), example, ids=example.ids())
def test_does_what_python_does(function, backend, callbacks):
    check(function, backend=backend, callbacks=callbacks)


def report(a):
    a += 1
    print(a)


def test_callbacks_are_listed_with_place_and_reason():
    (found,) = it.program(lambda a: report(a)).lower(np.ones(3)).callbacks
    assert (found.name, found.location.text.strip()) == ("print", "print(a)")
    assert "print" in found.reason


def test_strict_refuses_unmarked_callbacks_before_anything_runs():
    def step(a):
        report(a)

    a = np.ones(3)
    with pytest.raises(
        it.CompileError, match=r"(?s)print\(a\).*called from.*report\(a\).*callback"
    ) as caught:
        it.program(step, strict=True)(a)
    assert caught.value.file == __file__
    assert a.tolist() == [1, 1, 1]


@pytest.mark.parametrize("function", [uses_a_result, rewrites_attributes, honours_ndsl_mark])
def test_strict_allows_marked_callbacks(function):
    args = {"a": np.ones(3), "s": air(), "n": 2}
    given = [args[name] for name in function.__code__.co_varnames[: function.__code__.co_argcount]]
    assert len(it.program(function, strict=True).lower(*given).callbacks) == 1


def test_lowering_runs_no_callback():
    log = []
    it.program(sees_memory_up_to_date).lower(np.ones(3), 2, log)
    assert log == []


def test_a_callbacks_exception_is_passed_on_as_it_is(backend):
    error = LookupError("from the callback")

    @it.callback
    def fail(step):
        if step == 2:
            raise error

    def run(a):
        for step in range(5):
            a += 1
            fail(step)

    a = np.zeros(3)
    with pytest.raises(LookupError) as caught:
        it.program(run, backend=backend)(a)
    assert caught.value is error
    assert a.tolist() == [3, 3, 3]


def test_a_change_that_cannot_be_foreseen_raises_and_names_the_path(backend):
    def run(s):
        flip()
        if s.damp:
            s.t += 1

    s = air()
    flip = functools.partial(operator.methodcaller("__setattr__", "damp", False), s)
    with pytest.raises(ValueError, match=r"s\.damp"):
        it.program(run, backend=backend)(s)


def test_an_interrupt_stops_a_long_loop_with_swapped_attributes_in_place():
    def run(s, steps):
        for _ in range(steps):
            s.winds.v[:] = s.winds.u + 1
            s.winds.u, s.winds.v = s.winds.v, s.winds.u

    def spin(a, steps):
        for _ in range(steps):
            a += 1

    s = air()
    for function, first in ((run, s), (spin, np.zeros(4))):
        program = it.program(function)
        program(first, 1)
        before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
        try:
            with pytest.raises(KeyboardInterrupt):
                program(first, 10**15)
        finally:
            signal.signal(signal.SIGVTALRM, before)
    assert s.winds.u is not s.winds.v


def test_what_a_callback_changes_is_seen_at_the_top_of_the_next_iteration():
    @it.callback
    def note(log):
        if len(log) < 3:
            log.append(len(log))

    def run(a, log, n):
        for _ in range(n + 2):
            for _ in range(n):
                a += len(log)
            note(log)

    check(run, callbacks=1)
