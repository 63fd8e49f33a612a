"""Python's data model: what classes, metaclasses, proxies and namespaces have a say in."""

import enum
import functools
import json
import signal
import threading
import types
import typing
import weakref
from collections.abc import Mapping
from types import SimpleNamespace

import numpy as np
import pytest

import isotach as it
from isotach.errors import InternalError
from isotach.frontend.array.builder import Builder
from tests.program.harness import Examples, Winds, air, check

example = Examples()
DRAG = 3.0


class VectorType(type):
    def __instancecheck__(cls, value):
        return isinstance(value, np.ndarray) and value.ndim == 1


class Vector(metaclass=VectorType):
    pass


@example
def asks_the_metaclass(a, m):
    return isinstance(a, Vector), isinstance(m, Vector), isinstance(a, (int, Vector))


class Settings(types.ModuleType):
    @property
    def gain(self):
        return 2.0

    def __setattr__(self, name, value):
        super().__setattr__(name, min(value, 1.0))


settings = Settings("settings")


@example
def uses_the_hooks_of_a_module(a, x):
    settings.limit = x + 5.0
    return a * getattr(settings, "gain", 1.0) + settings.limit


@typing.runtime_checkable
class Steps(typing.Protocol):
    def step(self, a): ...


@example(callbacks=None)
def asks_a_protocol_about_the_instance(a):
    return isinstance(SimpleNamespace(step=np.negative), Steps), isinstance(SimpleNamespace(), Steps)


@example
def reads_its_own_globals(a):
    return a * globals().get("DRAG", 0.0)


@example(callbacks=None)
def lists_a_member_that_it_added(s):
    s.winds.w = 2 * s.winds.u
    for member in vars(s.winds).values():
        member *= 0.5


class Keys:
    @staticmethod
    def __getitem__(key):
        return key


class Table(Mapping):
    def __init__(self, content):
        self.content = content

    def __len__(self):
        return self.content.__len__()

    def __iter__(self):
        return self.content.__iter__()

    def __getitem__(self, key):
        return self.content.__getitem__(key)


keys, context = Keys(), threading.local()
context.gain = 2.0


@example
def uses_a_static_special_method(a):
    return a[keys[1:]] * 2.0


@example
def copies_a_mapping(s):
    return dict(Table(s.tracers))["qv"] + len(Table(s.tracers))


@example
def replaces_an_object_under_a_condition_in_a_loop(s, x, n):
    for _ in range(n):
        if x > 0.0:
            s.winds = Winds(s.winds.u + 1.0, s.winds.v)
    return s.winds.u


def reads_what_its_thread_holds(a):
    return a * getattr(context, "gain", 0.5)


@pytest.mark.parametrize(("function", "backend", "callbacks"), example, ids=example.ids())
def test_does_what_python_does(function, backend, callbacks):
    check(function, backend=backend, callbacks=callbacks)


def test_each_thread_sees_its_own_values():
    program, found = check(reads_what_its_thread_holds, callbacks=0), []
    thread = threading.Thread(target=lambda: found.append(program(np.ones(6))[0]))
    thread.start()
    thread.join()
    assert (found, program(np.ones(6))[0]) == ([0.5], 2.0)


class Cached:
    def __init__(self):
        self.t = np.ones(3)

    @functools.cached_property
    def doubled(self):
        return 2.0 * self.t


class Computed:
    __init__ = Cached.__init__

    def __getattr__(self, name):
        if name != "doubled":
            raise AttributeError(name)
        self.doubled = 2.0 * self.t
        return self.doubled


@pytest.mark.parametrize("kind", [Cached, Computed])
def test_a_guard_does_not_compute_a_lazy_attribute(kind):
    def warm_then_read(column):
        column.t += 1.0
        return column.doubled + 0.0

    program = check(warm_then_read, lambda: [kind()])
    assert program(kind()).tolist() == [4.0] * 3


def test_a_store_is_seen_through_a_weak_proxy():
    class Model:
        def __init__(self):
            self.time, self.parent = 0.0, weakref.proxy(self)

    def run(model, a):
        for _ in range(3):
            model.time += 1.0
            a += model.parent.time

    a = np.zeros(2)
    it.program(run)(Model(), a)
    assert a.tolist() == [6.0, 6.0]


def test_the_attributes_of_an_enum_are_not_stale():
    species = enum.Enum("Species", "RAIN")
    mass, species.RAIN.density = it.program(lambda volume: volume * species.RAIN.density), 1000.0
    assert mass(1.0) == 1000.0
    species.RAIN.density = 900.0
    assert mass(1.0) == 900.0


def test_a_special_method_that_is_added_later_takes_effect():
    class Box:
        value = 0.0

        def __add__(self, other):
            return Box()

    def in_place(box, other):
        box.value += other
        return box

    @it.program
    def bump(box):
        box += 1.0

    box = Box()
    bump(box)
    Box.__iadd__ = in_place
    bump(box)
    assert box.value == 1.0


def test_a_flag_that_a_signal_handler_sets_ends_the_loop():
    @it.program
    def run(state, most):
        steps = 0
        while not state.stop and steps < most:
            state.a += 1.0
            steps += 1
        return steps

    state, most = SimpleNamespace(stop=False, a=np.zeros(2000)), 10_000_000
    run(state, 1)
    before = signal.signal(signal.SIGVTALRM, lambda *_: setattr(state, "stop", True))
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
        steps = run(state, most)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    assert state.stop
    assert steps < most


def loads_settings(s):
    vars(s).update(json.loads('{"damp": false, "count": 0.5}'))


def runs_text(s):
    exec("s.damp, s.count = False, 0.5")


def runs_text_through_a_partial(s):
    functools.partial(exec, "s.damp, s.count = False, 0.5")({"s": s})


def sets_names_that_it_is_given(s):
    try:
        for pair in ["damp=0", "count=0.5"]:
            setattr(s, pair.partition("=")[0], json.loads(pair.partition("=")[2]))
    except OSError:
        pass


@pytest.mark.parametrize("mark", [it.callback, lambda function: function])
@pytest.mark.parametrize(
    "change", [loads_settings, runs_text, runs_text_through_a_partial, sets_names_that_it_is_given]
)
def test_a_call_goes_on_after_its_configuration_has_changed(change, mark):
    change = mark(change)

    def run(s):
        s.t += s.count
        change(s)
        if s.damp:
            s.t *= 0.5
        s.t += s.count

    check(run, lambda: [air()])


def test_the_code_that_python_holds_is_compiled_and_not_the_file(tmp_path):
    file, names = tmp_path / "model.py", {}
    file.write_text("def scale(a):\n    return a * 2.0\n")
    exec(compile("def scale(a):\n    return a * 5.0\n", file, "exec"), names)
    with pytest.warns(it.IsotachWarning):
        assert it.program(names["scale"])(np.ones(1)).tolist() == [5.0]


@pytest.mark.parametrize("strict", [False, True])
def test_a_fault_of_the_compiler_is_not_hidden_by_a_callback(monkeypatch, strict):
    def broken(*args, **kwargs):
        raise InternalError("ill-typed IR")

    monkeypatch.setattr(Builder, "compute", broken)
    with pytest.raises(InternalError):
        it.program(lambda a: a * 2.0, strict=strict, backend="numpy")(np.ones(3))
