import copy
import gc
import itertools
import sys
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal

from isotach import backends
from isotach.backends.base import host_view
from isotach.ir import Buffer, BufferRef, HostCall, ObjectRef, Program, Return, build
from isotach.runtime import dispatch, layout, native
from isotach.runtime.binding import ArrayInput, Binding, Guard, ScalarInput, Source, Traced
from isotach.runtime.dispatch import Dispatcher
from tests.runtime.support import F64, Fixed, argument, axpy, by_name, numbers, same_shape, smooth_kernel


def check(run, a, b, out):
    expected = a * 2.0 + b
    run(a=a, b=b, out=out, factor=2.0)
    assert_array_equal(out, expected)


def fields(*shape):
    return [numbers(*shape, seed=seed) for seed in range(3)]


def test_other_sizes_use_the_same_variant_and_stay_in_c():
    run = axpy()
    for shape in [(4, 5), (9, 3), (1, 6), (6, 1), (1, 1), (0, 3), (3, 0)]:
        check(run, *fields(*shape))
    assert (run.traces, run.slow_calls, run.variants) == (1, 1, 1)


@pytest.mark.parametrize("order", "CF")
def test_small_degenerate_shapes_lower_to_the_ordinary_program(order):
    def fingerprint(*shape):
        a, b, out = (np.zeros((7, 7), order=order)[: shape[0], : shape[1]] for _ in range(3))
        return axpy().lower(a=a, b=b, out=out, factor=1.0).fingerprint

    assert fingerprint(4, 5) == fingerprint(1, 5) == fingerprint(4, 1) == fingerprint(1, 1)


def test_a_large_array_keeps_length_one_out_of_the_inner_loop():
    assert layout.layout_of(host_view(np.empty((200, 200, 1))), is_large=True) == ((2, 0, 1), True)
    assert layout.layout_of(host_view(np.empty((200, 1, 200))), is_large=True) == ((1, 0, 2), True)


def test_the_variant_of_a_small_call_does_not_serve_a_large_thin_one():
    run = axpy()
    for shape in ((8, 1), (layout.LARGE, 1), (layout.LARGE + 5, 1), (8, 1)):
        check(run, *fields(*shape))
    assert (run.traces, run.slow_calls, run.variants) == (1, 2, 2)


def test_every_layout_gives_the_same_answer(backend):
    run = axpy(backend)
    layouts = [
        lambda x: x[:4, :6],
        lambda x: x.T[:4, :6],
        lambda x: x[:8:2, :12:2],
        lambda x: x[3::-1, 5::-1],
    ]
    for _ in range(2):
        for view in layouts:
            check(run, *map(view, fields(12, 12)))
        check(run, np.broadcast_to(numbers(6), (4, 6)), *fields(4, 6)[1:])
    assert run.traces == 1
    if backend == "cpu":
        assert run.slow_calls == run.variants == 3


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("out", "error", "words"),
    [
        (np.zeros((4, 4), np.float32), TypeError, "float32"),
        (np.zeros((4, 4), ">f8"), TypeError, "dtype"),
        ([[0.0] * 4] * 4, TypeError, "must be an array"),
        (np.zeros(4), ValueError, "1 dimensions"),
        (np.zeros((4, 5)), ValueError, "does not hold"),
        (read_only(np.zeros((4, 4))), ValueError, "read-only"),
        (as_strided(np.zeros(4), (4, 4), (0, 8)), ValueError, "zero stride"),
        (as_strided(np.zeros(16), (4, 4), (16, 8)), ValueError, "overlap"),
    ],
)
def test_a_bad_output_is_refused_by_name_also_after_a_good_call(backend, out, error, words):
    run = axpy(backend)
    a, b, good = fields(4, 4)
    for _ in range(2):
        with pytest.raises(error, match=words) as raised:
            run(a=a, b=b, out=out, factor=2.0)
        assert "'out'" in str(raised.value)
        assert not np.any(out)
        check(run, a, b, good)


def smoother(backend):
    program = Program("smooth", (Buffer("a", F64, 1), Buffer("b", F64, 1)), (), (smooth_kernel("a", "b"),))
    return Fixed(program, backend=backend, entry=by_name(program, conditions=same_shape(1, "a", "b")))


def test_shared_memory_is_read_before_it_is_written(backend):
    run = smoother(backend)
    apart, same, shifted, mirrored = (0, 20), (0, 0), (0, 1), (0, None)
    for first, second in [apart, same, shifted, mirrored] * 2:
        memory = numbers(40)
        a = memory[first : first + 20]
        b = a[::-1] if second is None else memory[second : second + 20]
        expected = a[:-2] + a[2:]
        run(a=a, b=b)
        assert_array_equal(b[1:-1], expected)


def test_the_variant_for_overlap_does_not_serve_arrays_that_are_apart():
    run, memory = smoother("cpu"), numbers(40)
    run(a=memory[:20], b=memory[1:21])
    run(a=memory[:20], b=memory[20:])
    assert run.variants == 2


def test_sharing_that_cannot_matter_makes_no_variant():
    run = axpy()
    a, b, out = fields(4, 6)
    check(run, a, b, out)
    check(run, a, a, out)
    whole = numbers(4, 18)
    check(run, whole[:, :6], whole[:, 3:9], whole[:, 12:])
    assert run.slow_calls == 1
    woven = numbers(4, 6, 3)
    low = run.lower(a=woven[..., 0], b=woven[..., 1], out=woven[..., 2], factor=1.0)
    assert not any(buffer.overlap for buffer in low.program.buffers)


def random_view(rng, memory):
    strides = 8 * rng.choice([-12, -3, -1, 0, 1, 2, 3, 4, 6, 12, 24], 2)
    return as_strided(memory[100 + rng.integers(16) :], (3, 3), tuple(strides.tolist()))


def test_views_that_share_an_element_are_never_called_apart():
    rng, memory = np.random.default_rng(1), np.zeros(300)
    apart = 0
    for _ in range(3000):
        a, b = random_view(rng, memory), random_view(rng, memory)
        if not layout.may_share(host_view(a), host_view(b)):
            apart += np.may_share_memory(a, b)
            assert not np.shares_memory(a, b)
    assert apart > 100


def test_the_c_binder_agrees_with_python_on_random_views():
    """The program has no kernel, so variants cost no compiling: its library call is what writes."""
    body = (HostCall("library", 0, "touch", (BufferRef("b"),), writes=("b",)),)
    run = Fixed(Program("p", tuple(Buffer(n, F64, 2) for n in "abc"), (), body), functions=[id])
    rng, memory = np.random.default_rng(2), np.zeros(300)
    dispatcher, outcomes = run.dispatcher, set()
    for _ in range(400):
        kwargs = {name: random_view(rng, memory) for name in "abc"}
        accepted = [
            v for v in dispatcher._variants if native.dispatch((v.bytecode.encoded,), (), kwargs) is None
        ]
        try:
            call = dispatcher.bind((), kwargs)
        except ValueError:
            assert not accepted
            continue
        seen = call.observe()
        assert accepted == [variant for variant in dispatcher._variants if seen.suits(variant.signature)]
        outcomes.add(bool(accepted))
        bytecode = dispatcher.variant(call).bytecode
        assert native.dispatch((bytecode.encoded,), (), kwargs) is None
    assert outcomes == {True, False}


def test_misaligned_arrays_are_copied_in_and_out():
    run = axpy()
    records = np.zeros((4, 6), [("flag", "i1"), ("a", "f8"), ("out", "f8")])
    records["a"], records["flag"] = numbers(4, 6), 5
    check(run, *fields(4, 6))
    check(run, records["a"], numbers(4, 6), records["out"])
    assert np.all(records["flag"] == 5)
    with pytest.raises(ValueError, match="'a' is not aligned"):
        run(a=records["a"], b=numbers(4, 6), out=records["a"], factor=2.0)


def guarded(backend, *guards):
    program = Program("guarded", (), (), (Return(build.const(1)),))
    return Fixed(program, backend=backend, entry=Binding(guards))


X, Y = argument("x"), argument("y")
SHARED = []


@pytest.mark.parametrize(
    ("guard", "good", "bad"),
    [
        (Guard(X, "is", SHARED), [SHARED], [[]]),
        (Guard(X, "type", int), [1, 2], [True, 1.0]),
        (Guard(X, "equal", 1000), [int("1000")], [1000.0, 999]),
        (Guard(X, "equal", 0.0), [float("0")], [-0.0, 0, np.float64(0)]),
        (Guard(X, "equal", float("nan")), [float("nan")], [1.0]),
        (Guard(X, "equal", np.float32(0)), [np.float32(0)], [np.float32(-0.0)]),
        (
            Guard(X, "equal", (1, ("a", 0.0))),
            [(1, ("a", float("0")))],
            [(1, ("a", -0.0)), (True, ("a", 0.0)), (1,)],
        ),
        (Guard(X, "length", 2), [[1, 2], "ab"], [[1], 5]),
        (Guard(X, "keys", ("a", "b")), [{"a": 1, "b": 2}], [{"b": 1, "a": 2}, None]),
        (Guard(X, "same", Y), [SHARED], [[]]),
        (Guard(X, "distinct", Y), [[]], [SHARED]),
        (Guard(X, "predicate", lambda x: 1 / x > 0), [2], [-2, 0]),
        (
            Guard(X.attribute("u").item(0).apply(abs), "equal", 3),
            [SimpleNamespace(u=[-3])],
            [SimpleNamespace(u=[]), 3],
        ),
    ],
)
def test_guards(backend, guard, good, bad):
    run = guarded(backend, guard)
    for value in good * 2:
        assert run(x=value, y=SHARED) == 1
    assert run.traces == 1 and (backend != "cpu" or run.slow_calls == 1)
    for value in bad:
        with pytest.raises((TypeError, ValueError), match="'x"):
            run(x=value, y=SHARED)


def test_ctrl_c_in_a_step_is_not_swallowed():
    def interrupted(value):
        if value:
            raise KeyboardInterrupt

    run = guarded("cpu", Guard(X.apply(interrupted), "is", None))
    run(x=False)
    with pytest.raises(KeyboardInterrupt):
        run(x=True)
    assert run.slow_calls == 1


@pytest.mark.parametrize(
    ("dtype", "good", "bad"),
    [
        ("int8", [-128, 127, np.int64(3), True], [128, -129, 1 << 70, "1"]),
        ("int64", [-1, -(1 << 63)], [1 << 63]),
        ("uint64", [0, (1 << 64) - 1], [-1, 1 << 64]),
        ("float32", [-1.0, 0.1, 3, np.float32(2)], [10**400, None]),
        ("bool", [True, np.False_], [None]),
    ],
)
def test_scalars_must_fit(backend, dtype, good, bad):
    x = build.var("x", dtype)
    entry = Binding(scalars=(ScalarInput(X, x, (int, bool, float, np.int64, np.float32, np.bool_)),))
    run = Fixed(Program("echo", (), (x,), (Return(x),)), backend=backend, entry=entry)
    for value in good * 2:
        assert run(x=value) == np.dtype(dtype).type(value).item()
    for value in bad:
        with pytest.raises((TypeError, ValueError), match="'x'"):
            run(x=value)


def test_each_form_of_call_has_its_own_trace():
    def tracer(args, kwargs):
        first = Source("argument", 0 if args else next(iter(kwargs)), "first")
        x = build.var("x")
        return Traced(
            Program("first", (), (x,), (Return(x),)), (Binding(scalars=(ScalarInput(first, x, (int,)),)),)
        )

    dispatcher = Dispatcher(tracer, name="first")
    for _ in range(2):
        assert dispatcher.call((1, 2), {}) == 1
        assert dispatcher.call((), {"a": 3, "b": 4}) == 3
        assert dispatcher.call((), {"b": 4, "a": 3}) == 4


def test_variants_are_bounded(monkeypatch):
    monkeypatch.setattr(dispatch, "MOST_VARIANTS", 4)

    def tracer(args, kwargs):
        guard = Guard(Source("argument", 0, "n"), "equal", args[0])
        return Traced(Program("n", (), (), (Return(build.const(args[0])),)), (Binding((guard,)),))

    dispatcher = Dispatcher(tracer, name="n")
    assert [dispatcher.call((n % 7,), {}) for n in range(14)] == [*range(7)] * 2
    assert len(dispatcher._variants) == len(dispatcher._contracts) == len(dispatcher._encoded) == 4


def test_many_variants_are_traced_once_and_found_at_the_second_try(backend):
    traces, tries = [], []

    def tracer(args, kwargs):
        traces.append(label := args[0])
        guard = Guard(Source("argument", 0, "n"), "predicate", lambda n: tries.append(n) or n == label)
        return Traced(Program("n", (), (), (Return(build.const(label)),)), (Binding((guard,)),))

    dispatcher, labels = Dispatcher(tracer, name="n", backend=backend), list(range(200))
    for order in (labels, labels[::-1], labels[::7], labels):
        assert [dispatcher.call((n,), {}) for n in order] == order
    tries.clear()
    assert [dispatcher.call((n,), {}) for n in labels] == traces == labels
    assert len(tries) == 2 * len(labels)


def test_nothing_is_kept_or_leaked(backend):
    state, token = argument("state"), object()
    body = (
        smooth_kernel("a", "b"),
        HostCall("library", 0, "pair", (ObjectRef("token"),), (ObjectRef("p"), ObjectRef("q"))),
        Return(ObjectRef("q")),
    )
    program = Program("p", (Buffer("a", F64, 1), Buffer("b", F64, 1)), (), body, ("token",))
    arrays = tuple(ArrayInput(state.attribute(name), name) for name in "ab")
    entry = Binding((), arrays, (), by_name(program).objects, tuple(same_shape(1, "a", "b")))
    run = Fixed(program, backend=backend, entry=entry, functions=[lambda value: [value, value]])
    good = SimpleNamespace(a=numbers(9), b=numbers(9))
    bad = SimpleNamespace(a=good.a, b=numbers(8))
    watched = [good, good.a, good.b, bad, bad.b, token]
    before = list(map(sys.getrefcount, watched))
    for _ in range(20):
        assert run(state=good, token=token) is token
        with pytest.raises(ValueError):
            run(state=bad, token=token)
    gc.collect()
    assert list(map(sys.getrefcount, watched)) == before
    fresh = Fixed(program, backend=backend, entry=entry, functions=[lambda value: [value, value]])
    reference = weakref.ref(good.a)
    gc.disable()
    try:
        fresh(state=good, token=token)
        del good, bad, watched
        assert reference() is None
    finally:
        gc.enable()


def test_a_copy_outlives_its_original():
    run = axpy()
    check(run, *fields(3, 3))
    twin = copy.deepcopy(run)
    del run
    gc.collect()
    check(twin, *fields(3, 3))


def test_backend_names():
    names = {
        "debug": "numpy",
        "gt:cpu_kfirst": "cpu",
        "dace:cpu_KJI": "cpu",
        "gt:gpu": "cuda",
        "opencl": "opencl",
    }
    assert {name: backends.canonical(name) for name in names} == names
    with pytest.raises(ValueError, match="unknown backend 'fortran'"):
        Dispatcher(itertools.count, name="p", backend="fortran")
