"""Clean-ups, flags, signal handlers and indirect callbacks, in plain Python and then as programs."""

import contextlib
import enum
import functools
import signal
import warnings
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

import isotach as it
from isotach.frontend.python.memory import bytecode

pytestmark = pytest.mark.filterwarnings("ignore::isotach.IsotachWarning")


def arange(n=3, dtype=float):
    return np.arange(1, n + 1).astype(dtype)


class Sub(np.ndarray):
    pass


def snap(x):
    if isinstance(x, np.ndarray):
        return type(x).__name__, x.dtype.name, x.flags.writeable, x.tolist()
    return [snap(each) for each in x] if isinstance(x, tuple) else repr(x)


def outcome(f, *args):
    try:
        return f(*args)
    except Exception as error:
        return type(error).__name__


def as_in_python(case):
    def test():
        expected = snap(case(lambda f: f))
        got = snap(case(lambda f: it.program(f, backend="numpy")))
        assert got == expected, f"{got} != {expected}"

    return test


@as_in_python
def test_finally_tests_a_flag_that_the_block_sets(wrap):
    def f(s, a):
        try:
            s.busy = True
            if a[0] > 0:
                raise ValueError
            s.busy = False
        finally:
            if s.busy:
                s.failures += 1

    s = SimpleNamespace(busy=False, failures=0)
    return outcome(wrap(f), s, arange()), s.failures


@as_in_python
def test_finally_rolls_back_from_a_local_list(wrap):
    def f(a, i):
        undo = []
        try:
            undo.append(a[0])
            a[0] = 99.0
            a[i] = 1.0
            undo.pop()
        finally:
            for old in undo:
                a[0] = old

    a = arange()
    return outcome(wrap(f), a, 9), a


@as_in_python
def test_finally_reads_a_nonlocal(wrap):
    def f(s, a, i):
        n = 0

        def bump():
            nonlocal n
            n += 1

        try:
            bump()
            a[i] = 1.0
            bump()
        finally:
            s.n = n

    s = SimpleNamespace(n=0)
    return outcome(wrap(f), s, arange(), 9), s.n


@as_in_python
def test_an_int_enum_is_not_a_weak_number(wrap):
    class Count(enum.IntEnum):
        MANY = 100

    def f(a, b):
        return a * Count.MANY, b * Count.MANY

    return wrap(f)(arange(3, "f4"), arange(3, "i1"))


@as_in_python
def test_a_slice_is_locked(wrap):
    def f(a):
        v = a[1:-1]
        v.flags.writeable = False
        return v

    return wrap(f)(arange(5))


@as_in_python
def test_a_locked_slice_refuses_writes(wrap):
    def f(a):
        v = a[1:-1]
        v.flags.writeable = False
        v[0] = 0.0

    a = arange(5)
    return outcome(wrap(f), a), a


@as_in_python
def test_a_subclass_is_locked(wrap):
    def f(a):
        a.flags.writeable = False

    a = arange().view(Sub)
    wrap(f)(a)
    return a


@as_in_python
def test_setflags_is_seen(wrap):
    def f(a):
        a.setflags(write=False)
        return a.flags.writeable

    return wrap(f)(arange())


@as_in_python
def test_an_earlier_view_stays_writeable(wrap):
    def f(a):
        b = a * 2
        v = b[1:]
        b.flags.writeable = False
        v[0] = 7.0
        return b

    return outcome(wrap(f), arange())


@as_in_python
def test_a_view_of_a_locked_array_stays_locked(wrap):
    def f(a):
        b = a * 2
        b.flags.writeable = False
        v = b[1:]
        b.flags.writeable = True
        return v

    return wrap(f)(arange())


@as_in_python
def test_unlocking_after_a_callback_lasts(wrap):
    @it.callback
    def look(b):
        pass

    def f(a):
        b = a * 2
        b.flags.writeable = False
        look(b)
        b.flags.writeable = True
        return b

    return wrap(f)(arange())


@as_in_python
def test_unlock_write_lock(wrap):
    def f(a):
        a.flags.writeable = True
        a += 1
        a.flags.writeable = False

    a = arange()
    a.flags.writeable = False
    return outcome(wrap(f), a), a


def until_signal(wrap, state, handler, stop):
    def f(s, a, n):
        for _ in range(n):
            if stop(s):
                return True
            a += 1
        return False

    old = signal.signal(signal.SIGVTALRM, handler)
    try:
        run, a = wrap(f), np.zeros(200_000)
        run(state, a, 1)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
        return run(state, a, 800_000)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, old)


@as_in_python
def test_a_handler_stores_a_string(wrap):
    def handler(*_):
        s.mode = "stop"

    s = SimpleNamespace(mode="run")
    return until_signal(wrap, s, handler, lambda s: s.mode == "stop")


@as_in_python
def test_a_handler_stores_a_list_item(wrap):
    def handler(*_):
        s[0] = True

    s = [False]
    return until_signal(wrap, s, handler, lambda s: s[0])


@as_in_python
def test_a_handler_appends(wrap):
    s = []
    return until_signal(wrap, s, lambda number, _: s.append(number), lambda s: len(s) > 0)


@as_in_python
def test_a_handler_adds_a_key_deep_in_the_state(wrap):
    def handler(number, _):
        s.run.events[number] = True

    s = SimpleNamespace(run=SimpleNamespace(events={}))
    return until_signal(wrap, s, handler, lambda s: s.run.events)


@as_in_python
def test_a_handler_replaces_a_float_by_an_integer(wrap):
    s = SimpleNamespace(end=1e9)
    return until_signal(wrap, s, lambda *_: setattr(s, "end", 0), lambda s: s.end < 1), s.end


def test_a_list_that_no_handler_sees_is_still_unrolled():
    def f(tracers, n):
        for _ in range(n):
            for tracer in tracers:
                tracer += 1

    caught = []
    old = signal.signal(signal.SIGVTALRM, lambda number, _: caught.append(number))
    try:
        assert not it.program(f).lower([arange(), arange()], 3).callbacks
    finally:
        signal.signal(signal.SIGVTALRM, old)


@as_in_python
def test_a_handler_that_the_program_installs(wrap):
    def handler(*_):
        s.stop = True

    def f(s, a, n):
        signal.signal(signal.SIGVTALRM, handler)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
        for _ in range(n):
            if s.stop:
                return True
            a += 1
        return False

    s, old = SimpleNamespace(stop=False), signal.signal(signal.SIGVTALRM, signal.SIG_IGN)
    try:
        return wrap(f)(s, np.zeros(200_000), 800_000)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, old)


@as_in_python
def test_seterr_in_mid_call(wrap):
    def f(a):
        np.seterr(divide="raise")
        return 1 / a

    with np.errstate():
        return outcome(wrap(f), arange() - 1)


@as_in_python
def test_a_callback_calls_a_list_of_hooks(wrap):
    class Model:
        def __init__(self):
            self.mode, self.hooks = "a", [self.switch]

        def switch(self):
            self.mode = "b"

        @it.callback
        def fire(self):
            for hook in self.hooks:
                hook()

        def step(self, a):
            self.fire()
            return a * 2 if self.mode == "b" else a

    return outcome(wrap(Model().step), arange())


def switched_by(wrap, s, callback):
    def f(s, a):
        callback()
        return a * 2 if s.mode == "b" else a

    return outcome(wrap(f), s, arange())


@as_in_python
def test_a_callback_runs_a_list_of_monitors(wrap):
    class Monitor:
        def run(self):
            s.mode = "b"

    @it.callback
    def fire():
        for monitor in monitors:
            monitor.run()

    s, monitors = SimpleNamespace(mode="a"), [Monitor()]
    return switched_by(wrap, s, fire)


@as_in_python
def test_a_callback_advances_a_generator(wrap):
    def schedule():
        s.mode = "b"
        yield

    s, steps = SimpleNamespace(mode="a"), schedule()
    return switched_by(wrap, s, it.callback(lambda: next(steps)))


@as_in_python
def test_a_marked_partial_of_setattr(wrap):
    s = SimpleNamespace(mode="a")
    return switched_by(wrap, s, it.callback(functools.partial(setattr, s, "mode", "b")))


@as_in_python
def test_a_generator_swallows_by_returning(wrap):
    @contextlib.contextmanager
    def tolerate(s):
        try:
            yield
        except IndexError:
            if s.lenient:
                return
            raise

    def f(s, a, i):
        with tolerate(s):
            a[i] = 1.0
        return 5

    return outcome(wrap(f), SimpleNamespace(lenient=True), arange(), 9)


@as_in_python
def test_real_of_a_subclass_is_the_instance(wrap):
    def f(a):
        return a.real.units

    a = arange().view(Sub)
    a.units = "K"
    return outcome(wrap(f), a)


@as_in_python
def test_stop_iteration_in_a_generator_manager(wrap):
    @contextlib.contextmanager
    def record(before, after):
        next(before)
        yield
        next(after)

    def f(before, inside, after):
        with record(before, after):
            next(inside)

    return tuple(outcome(wrap(f), *(iter(range(n != empty)) for n in range(3))) for empty in range(4))


@as_in_python
def test_a_filter_that_the_program_sets_makes_warnings_raise(wrap):
    def f(a):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            return 1 / a

    def g(a):
        with warnings.catch_warnings(action="error", category=RuntimeWarning):
            return 1 / a

    return outcome(wrap(f), arange() - 1), outcome(wrap(g), arange() - 1)


def test_a_filter_that_a_callback_keeps_to_itself_changes_nothing():
    @it.callback
    def careful(a):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            print(1 / a)

    def f(a):
        careful(a)
        a += 1

    assert len(it.program(f, strict=True).lower(arange()).kernels) == 1


class Wrapped:
    def __init__(self, value):
        self.value = value

    def __len__(self):
        return self.value

    __bool__ = __int__ = __index__ = __float__ = __len__


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@as_in_python
def test_what_special_methods_return_is_converted_or_refused(wrap):
    def f(convert, value):
        return convert(Wrapped(value))

    values = (2, -1, True, 0.5, np.int32(3), np.float64(0.5), np.True_)
    return tuple(outcome(wrap(f), convert, v) for convert in (len, bool, int, float) for v in values)


def test_nullcontext_is_no_callback():
    def f(a):
        with contextlib.nullcontext(a) as same:
            same += 1
            return same.sum()

    assert it.program(f, backend="numpy", strict=True)(arange()) == 9


def test_own_cells_and_constants_that_are_no_keys_are_no_stores():
    def f(table, data):
        data = data + 1
        table["mean"] = [data for _ in ("data", 0)]

    def g(table):
        for key in ("u", "v"):
            table[key] = None

    assert bytecode.in_code(f.__code__) == ("mean",)
    assert {"u", "v"} <= set(bytecode.in_code(g.__code__))


@as_in_python
def test_a_handler_stores_a_variable_of_an_enclosing_function(wrap):
    def handler(*_):
        nonlocal stop
        stop = True

    stop = False
    return until_signal(wrap, None, handler, lambda _: stop)


@as_in_python
def test_a_handler_stores_an_attribute_of_a_module(wrap):
    def handler(*_):
        config.stop = True

    config = ModuleType("config")
    config.stop = False
    return until_signal(wrap, None, handler, lambda _: config.stop)


@as_in_python
def test_a_callback_gives_a_variable_of_a_module_another_type(wrap):
    config = ModuleType("config")
    config.dt, config.mode = 1, "slow"

    @it.callback
    def switch():
        for _ in iter(lambda: config.mode, "fast"):
            config.dt, config.mode = 0.5, "fast"

    def f(a):
        a *= config.dt
        switch()
        return a * config.dt if config.mode == "fast" else a

    return wrap(f)(arange())
