import os
import signal
import sys
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from isotach.errors import Location
from isotach.ir import (
    Allocate,
    Assign,
    Axis,
    Buffer,
    BufferRef,
    Fetch,
    For,
    HostCall,
    Kernel,
    ObjectRef,
    Program,
    Rebind,
    Require,
    Return,
    While,
    build,
)
from isotach.runtime.binding import ArrayInput, Binding, Guard, ScalarInput, Source
from tests.runtime.support import (
    F64,
    HERE,
    Fixed,
    argument,
    at,
    axpy,
    by_name,
    each_point,
    numbers,
    same_shape,
    smooth_kernel,
)

STEPS = build.var("steps")
TICK = HostCall("callback", 0, "tick")


def repeat(*body):
    return For(Axis("%step", build.ZERO, STEPS), body)


def vectors(*names, **options):
    return tuple(Buffer(name, F64, 1, **options) for name in names)


def time_loop(backend):
    body = (
        repeat(smooth_kernel("old", "new"), Rebind(("old", "new"), ("new", "old"))),
        Return(BufferRef("old")),
    )
    program = Program("loop", vectors("old", "new"), (STEPS,), body)
    return Fixed(program, backend=backend, entry=by_name(program, conditions=same_shape(1, "old", "new")))


@pytest.mark.parametrize("second", [slice(10, 20), slice(10, 30, 2), slice(0, 10), slice(3, 13)])
def test_time_levels_swap_whatever_their_layouts(backend, second):
    run = time_loop(backend)
    for steps in (3, 4, 0):
        memory, expected = numbers(30), numbers(30)
        old, new = expected[:10], expected[second]
        for _ in range(steps):
            new[1:-1] = old[:-2] + old[2:]
            old, new = new, old
        levels = memory[:10], memory[second]
        assert run(old=levels[0], new=levels[1], steps=steps) is levels[steps % 2]
        assert_array_equal(memory, expected)


def test_both_time_levels_must_be_writable(backend):
    with pytest.raises(ValueError, match=r"'old'.*read-only"):
        time_loop(backend)(old=np.broadcast_to(numbers(5), (5,)), new=numbers(5), steps=2)


def test_a_result_takes_over_an_arguments_name(backend):
    step = (
        Allocate("next", (build.size("u", 0),)),
        each_point("double", "next", 1, lambda i: at("u", i) + at("u", i)),
        Rebind(("u", "next"), ("next", "u")),
    )
    buffers = (*vectors("u"), *vectors("next", kind="result"))
    run = Fixed(Program("grow", buffers, (STEPS,), (repeat(*step), Return(BufferRef("u")))), backend=backend)
    for u in (numbers(6), numbers(12)[::2]):
        before = u.copy()
        first, second = run(u=u, steps=3), run(u=u, steps=2)
        assert_array_equal(first, 8 * before)
        assert_array_equal(second, 4 * before)
        assert_array_equal(u, before)


@pytest.mark.parametrize("hold", [None, lambda x: x, lambda x: x[1:], weakref.ref])
def test_a_loop_reuses_a_result_only_if_python_has_let_go_of_it(hold):
    def look(array):
        addresses.append(array.ctypes.data)
        deaths.append(sum(isinstance(earlier, weakref.ref) and earlier() is None for earlier in held))
        if hold:
            assert all(earlier() is not array for earlier in held if isinstance(earlier, weakref.ref))
            held.append(hold(array))

    addresses, deaths, held = [], [], []
    fill = each_point("fill", "r", 1, lambda i: build.cast(build.var("%step"), F64))
    body = (
        repeat(Allocate("r", (build.const(5),)), fill, HostCall("callback", 0, "look", (BufferRef("r"),))),
    )
    Fixed(Program("results", vectors("r", kind="result"), (STEPS,), body), functions=[look])(steps=4)
    # An array that is held only weakly is freed, so the next one may have its address.
    is_freed = hold is weakref.ref and deaths == [0, 1, 2, 3]
    assert (len(set(addresses)) == 1 and not is_freed) == (hold is None)
    assert is_freed == (hold is weakref.ref)
    assert all(array[-1] == step for step, array in enumerate(held) if isinstance(array, np.ndarray))


def through_temporary():
    """The callback keeps the temporary in memory between two kernels."""
    step = (
        Allocate("%t", (build.size("a", 0) * build.var("scale"),)),
        each_point("double", "a", 1, lambda i: at("a", i) + at("a", i)),
        each_point("fill", "%t", 1, lambda i: build.cast(i, F64)),
        TICK,
        each_point("add", "a", 1, lambda i: at("a", i) + at("%t", build.size("%t", 0) - 1 - i)),
    )
    buffers = (*vectors("a"), *vectors("%t", kind="temporary"))
    return Program("scratch", buffers, (STEPS, build.var("scale")), (repeat(*step),))


def test_temporaries_come_from_the_pool_and_survive_a_call_within_a_call():
    def again():
        if depth:
            depth.pop()
            run(a=np.ones(50_000), steps=1, scale=1)

    depth = []
    run = Fixed(through_temporary(), functions=[again])
    a = np.zeros(50_000)
    run(a=a, steps=0, scale=1)
    tracemalloc.start()
    run(a=a, steps=2, scale=1)
    assert tracemalloc.get_traced_memory()[1] < a.nbytes
    tracemalloc.stop()
    depth += [1, 2]
    run(a=a, steps=1, scale=1)
    assert_array_equal(a, 7 * np.arange(50_000.0)[::-1])


@pytest.mark.parametrize("scale", [1 << 50, 1 << 59])
def test_lack_of_memory_raises(scale):
    with pytest.raises(MemoryError):
        Fixed(through_temporary(), functions=[lambda: None])(a=np.zeros(8), steps=1, scale=scale)


def test_failures_name_the_line(backend):
    def gather(i):
        return at("a", build.checked(at("index", i, dtype="int64"), build.size("a", 0), "a"))

    body = (
        Require(
            build.op("gt", STEPS, build.ZERO), "ZeroDivisionError", "no steps", loc=Location("model.py", 3)
        ),
        each_point("gather", "out", 1, gather, HERE),
    )
    buffers = (*vectors("a", "out"), Buffer("index", "int64", 1))
    run = Fixed(Program("gather", buffers, (STEPS,), body), backend=backend)
    arrays = {"a": numbers(4), "out": np.zeros(2)}
    for _ in range(2):
        with pytest.raises(ZeroDivisionError, match=r"model\.py:3: no steps"):
            run(**arrays, index=np.array([0, 1]), steps=0)
        with pytest.raises(IndexError, match=r"model\.py:7: an index into 'a'"):
            run(**arrays, index=np.array([0, 10**9]), steps=1)


def test_host_calls_pass_numbers_objects_and_exceptions(backend):
    x, flag = build.var("x", "float32"), build.var("flag", "bool")
    pair = build.complex_(x, x)
    body = (
        HostCall("callback", 0, "split", (STEPS,), (x, flag, ObjectRef("o"))),
        HostCall("library", 1, "pack", (x, flag, pair, ObjectRef("o")), (ObjectRef("o"),)),
        Return(ObjectRef("o")),
    )
    functions = [lambda n: iter([1 / n, n, "text"][:n]), lambda *items: items]
    run = Fixed(Program("calls", (), (STEPS,), body), backend=backend, functions=functions)
    third = float(np.float32(1 / 3))
    assert repr(run(steps=3)) == repr((third, True, complex(third, third), "text"))
    with pytest.raises(ZeroDivisionError):
        run(steps=0)
    with pytest.raises(ValueError):
        run(steps=2)


def stepper(backend, callback):
    """Each step calls back, finds the state's members again, and smooths `a` into `b`."""
    state, dt = argument("state"), build.var("dt@1", F64)
    kernel = each_point("smooth", "b@1", 1, lambda i: (at("a@1", i - 1) + at("a@1", i + 1)) * dt, trim=1)
    body = (repeat(TICK, Fetch(1, ("a@1", "b@1"), (dt,)), kernel),)
    program = Program("stepper", vectors("a@1", "b@1", epoch=1), (STEPS,), body)
    later = Binding(
        (Guard(state.attribute("mode"), "equal", "fast"),),
        tuple(ArrayInput(state.attribute(name), f"{name}@1") for name in "ab"),
        (ScalarInput(state.attribute("dt"), dt, (float,)),),
        conditions=tuple(same_shape(1, "a@1", "b@1")),
    )
    return Fixed(program, backend=backend, later=[later], functions=[callback])


def new_state(**members):
    return SimpleNamespace(**{"a": numbers(9), "b": numbers(9, seed=1), "dt": 1.0, "mode": "fast", **members})


def swap(state):
    state.a, state.b, state.dt = state.b, state.a, state.dt / 2


def restride(state):
    state.a = np.repeat(state.b, 2)[::2]


def part(state):
    state.b = state.b.copy()


@pytest.mark.parametrize("change", [swap, restride, part])
def test_inputs_are_found_again_after_a_callback(backend, change):
    run = stepper(backend, lambda: change(state))
    for shared in (False, True, False):
        state, expected = new_state(), new_state()
        if shared:
            state.b, expected.b = state.a, expected.a
        for _ in range(3):
            change(expected)
            expected.b[1:-1] = (expected.a[:-2] + expected.a[2:]) * expected.dt
        run(state=state, steps=3)
        assert_array_equal(state.b, expected.b)
    assert run.traces == 1


@pytest.mark.parametrize(
    ("member", "value"),
    [
        ("mode", "slow"),
        ("dt", None),
        ("a", np.zeros(4)),
        ("b", np.zeros(9, int)),
        ("b", np.broadcast_to(1.0, 9)),
    ],
)
def test_a_break_in_mid_call_names_the_path(backend, member, value):
    state = new_state()
    with pytest.raises((TypeError, ValueError), match=f"'state.{member}'"):
        stepper(backend, lambda: setattr(state, member, value))(state=state, steps=1)


def test_new_sharing_in_mid_call_names_both():
    state = new_state()
    with pytest.raises(ValueError, match=r"'state\.a' has come to share memory with 'state\.b'"):
        stepper("cpu", lambda: setattr(state, "b", state.a))(state=state, steps=1)


def test_an_array_from_a_callback_may_be_any_view(backend):
    body = (
        HostCall("callback", 0, "view", (BufferRef("b"),), (ObjectRef("%view"),)),
        Fetch(1, ("a@1", "b@1")),
        smooth_kernel("a@1", "b@1"),
    )
    program = Program("viewer", (*vectors("b"), *vectors("a@1", "b@1", epoch=1)), (), body)
    later = Binding(
        arrays=(ArrayInput(Source("object", "%view", "view"), "a@1"), ArrayInput(argument("b"), "b@1"))
    )
    run = Fixed(program, backend=backend, later=[later], functions=[lambda b: view(b)])
    for view in (np.copy, np.squeeze, np.flip):
        b = numbers(9)
        expected = view(b)[:-2] + view(b)[2:]
        run(b=b)
        assert_array_equal(b[1:-1], expected)


def test_tools_can_time_a_plan_or_step_through_it():
    run = stepper("cpu", lambda: None)
    state = new_state()
    call = run.dispatcher.bind((), {"state": state, "steps": 5})
    variant = run.dispatcher.variant(call)
    _, timings = variant.bytecode.run_timed(call)
    assert [(type(t.statement), t.calls, t.seconds > 0) for t in timings] == [
        (HostCall, 5, True),
        (Kernel, 5, True),
    ]
    state.b[:], seen = 0, []
    variant.interpret(call, lambda kernel, frame, launch: (seen.append(kernel.name), launch()))
    assert seen == ["smooth"] * 5
    assert_array_equal(state.b[1:-1], state.a[:-2] + state.a[2:])


def test_ctrl_c_stops_an_endless_loop_and_other_threads_run_meanwhile():
    started = threading.Event()
    loop = While(build.op("gt", STEPS, build.ZERO), (Assign("steps", build.op("or", STEPS, build.ONE)),))
    run = Fixed(Program("endless", (), (STEPS,), (TICK, loop)), functions=[started.set])
    thread = threading.Thread(target=lambda: started.wait() and os.kill(os.getpid(), signal.SIGINT))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            thread.start()
            run(steps=1)
    finally:
        thread.join()
        signal.signal(signal.SIGINT, previous)


def test_threads_share_a_program():
    run = Fixed(through_temporary(), functions=[lambda: None])

    def work(size):
        a = np.zeros(size)
        for _ in range(50):
            a[:] = 0
            run(a=a, steps=2, scale=1)
        return np.array_equal(a, 3 * np.arange(size)[::-1])

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, [10, 3000, 77, 20_000]))


@pytest.mark.skipif(sys.platform != "linux", reason="forking a process that has threads")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_run_threaded_kernels():
    run, a, out = axpy(), numbers(800, 800), np.zeros((800, 800))
    run(a=a, b=a, out=out, factor=1.0)
    if (child := os.fork()) == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(30)
            run(a=a, b=a, out=out, factor=3.0)
            os._exit(0 if np.array_equal(out, a * 3 + a) else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
