"""Never stale: a call uses the arrays, values and code that it has now, and rebuilds only if it must."""

import argparse
import dataclasses
import functools
import gc
import importlib
import subprocess
import sys
import weakref

import numpy as np
import pytest

import isotach as it
from isotach.gtscript import PARALLEL, Field, computation, interval
from tests.program.harness import Air, air, outcome

RATE = 0.5
LIMITED = False


def damp(field):
    field *= RATE


def step(s, steps, dt):
    for _ in range(steps):
        s.winds.u[1:] += dt * (s.t[1:] - s.t[:-1])
        s.t[:-1] -= dt * (s.winds.u[1:] - s.winds.v[:-1])
        if s.damp:
            damp(s.tracers["qv"])
        if LIMITED:
            np.minimum(s.t, 0.5, out=s.t)
        s.winds.u, s.winds.v = s.winds.v, s.winds.u
        s.time += dt


def hinted_step(s: Air, steps: int, dt: float) -> None:
    step(s, steps, dt)


class Twins:
    """Does everything both to a program's states and to plain Python's."""

    def __init__(self, function, backend):
        self.function, self.program = function, it.program(function, backend=backend, strict=True)
        self.ours, self.theirs = {}, {}

    def change(self, edit):
        edit(self.ours)
        edit(self.theirs)

    def step(self, name, steps=3, dt=0.1):
        ours = outcome(lambda states: self.program(states[name], steps, dt), [self.ours])
        assert ours == outcome(lambda states: self.function(states[name], steps, dt), [self.theirs])


@pytest.fixture(params=[step, hinted_step])
def twins(request, backend):
    twins = Twins(request.param, backend)
    twins.change(lambda states: states.update(A=air(seed=1), B=air(seed=2)))
    twins.step("A")
    return twins


def test_a_second_state_advances_and_the_first_is_untouched(twins):
    twins.step("B")
    twins.step("A")


def test_a_rebound_member_is_used(twins):
    twins.change(lambda states: setattr(states["A"], "t", np.linspace(0, 1, 6)))
    twins.step("A")
    twins.change(lambda states: setattr(states["A"], "winds", states["B"].winds))
    twins.step("A")
    twins.change(lambda states: states["A"].tracers.update(qv=np.ones(6)))
    twins.step("A")


def test_time_levels_swapped_between_calls_are_used(twins):
    def swap(states):
        winds = states["A"].winds
        winds.u, winds.v = winds.v, winds.u

    twins.change(swap)
    twins.step("A", steps=2)


def test_a_new_state_at_the_address_of_a_freed_one_is_used(twins):
    for seed in range(5):
        twins.change(lambda states: states.pop("A"))
        twins.change(lambda states, seed=seed: states.update(A=air(seed=seed)))
        twins.step("A")


def test_members_may_come_to_share_memory(twins):
    def overlap(states):
        wide = np.arange(7.0)
        states["B"].t, states["B"].winds.v = wide[1:], wide[:-1]

    twins.change(lambda states: setattr(states["A"].winds, "u", states["A"].t))
    twins.step("A")
    twins.change(overlap)
    twins.step("B")


def test_a_changed_flag_global_or_helper_takes_effect(twins, monkeypatch):
    twins.change(lambda states: setattr(states["A"], "damp", False))
    twins.step("A")
    for name, value in {"RATE": 0.25, "LIMITED": True, "damp": lambda field: field.fill(RATE)}.items():
        monkeypatch.setitem(globals(), name, value)
        twins.step("B")


def test_other_sizes_counts_and_floats_are_not_even_traced_again(backend, monkeypatch):
    program = it.program(step, backend=backend)
    program(air(), 3, 0.1)
    monkeypatch.setattr(program.dispatcher, "tracer", None)
    monkeypatch.setitem(globals(), "RATE", 0.75)
    for size, steps, dt in [(6, 3, 0.1), (50, 1, 0.25), (9, 0, -1.0), (3, 8, 0.0)]:
        assert outcome(program, [air(size), steps, dt]) == outcome(step, [air(size), steps, dt])


def test_each_mesh_uses_its_own_table_and_scalar(backend):
    @dataclasses.dataclass
    class Mesh:
        neighbours: np.ndarray
        first: int

    def gather(mesh, values):
        return values[mesh.neighbours[mesh.first :]].sum(axis=1)

    program, values = it.program(gather, backend=backend, strict=True), np.arange(8.0)
    for seed in range(3):
        mesh = Mesh(np.random.default_rng(seed).integers(0, 8, (5, 3)), seed)
        assert program(mesh, values).tolist() == gather(mesh, values).tolist()


def test_a_program_keeps_no_state_alive(backend):
    program, s = it.program(step, backend=backend), air()
    program(s, 2, 0.1)
    held = [weakref.ref(s), weakref.ref(s.t), weakref.ref(s.winds.u)]
    del s
    gc.collect()
    assert [reference() for reference in held] == [None] * 3


def test_patched_classes_methods_closures_and_defaults_take_effect(monkeypatch):
    weight = 1.0

    class Part:
        offset = 1.0

        @property
        def gain(self):
            return 2.0

        def apply(self, a, power=1):
            return a**power * self.gain * weight + self.offset

    def run(part, a):
        return part.apply(a)

    program, part, a = it.program(run, backend="numpy", strict=True), Part(), np.arange(3.0)
    edits = [
        lambda: None,
        lambda: setattr(Part, "offset", 2.0),
        lambda: setattr(part, "offset", 3.0),
        lambda: setattr(Part, "gain", property(lambda self: 4.0)),
        lambda: setattr(Part.apply, "__defaults__", (2,)),
        lambda: setattr(Part, "apply", lambda self, a: a * weight),
        lambda: setattr(part, "apply", lambda a: -a * weight),
        lambda: setattr(run, "__code__", (lambda part, a: a + 7).__code__),
    ]
    for edit in edits:
        edit()
        weight += 1
        assert program(part, a).tolist() == run(part, a).tolist()


def test_one_object_under_two_names_is_noticed():
    def run(first, second):
        first.count += 1
        second.count += 10
        return first.count

    program, s = it.program(run, backend="numpy", strict=True), air()
    assert [program(air(), air()), program(s, s), program(air(), air())] == [1, 11, 1]


def test_a_helper_two_imports_away_that_is_edited_and_reloaded_takes_effect(tmp_path, monkeypatch):
    (tmp_path / "near_module.py").write_text(
        "import far_module\ndef step(a):\n    return far_module.helper(a)\n"
    )
    far = tmp_path / "far_module.py"
    far.write_text("def helper(a):\n    return a + 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    program = it.program(importlib.import_module("near_module").step, backend="numpy", strict=True)
    assert program(np.ones(1)) == 2
    far.write_text("def helper(a):\n    return a + 20\n")
    assert program(np.ones(1)) == 2
    importlib.reload(sys.modules["far_module"])
    assert program(np.ones(1)) == 21


def test_a_read_only_array_may_start_a_loop_that_replaces_it(backend):
    def run(a, steps):
        for _ in range(steps):
            a = a + 1
        return a

    program, a = it.program(run, backend=backend, strict=True), np.zeros(3)
    assert program(a, 2).tolist() == [2, 2, 2]
    a.flags.writeable = False
    assert program(a, 3).tolist() == [3, 3, 3]
    assert a.tolist() == [0, 0, 0]


def smooth(old: Field[np.float64], new: Field[np.float64], weight: float):
    with computation(PARALLEL), interval(...):
        new = old + weight * (old[1, 0, 0] - old)


def test_models_on_other_grids_have_the_same_program():
    class Model:
        def __init__(self, size):
            factory = it.QuantityFactory((size, size + 1, 3), halo=1)
            self.old, self.new = (factory.ones(("i", "j", "k")) for _ in range(2))
            self.smooth = it.stencil(smooth).freeze(origin=(1, 1, 0), domain=(size, size + 1, 3))

        def __call__(self):
            self.smooth(self.old, self.new, 0.5)
            self.old.field[:] = self.new.field * 2

    assert len({it.program(Model(size)).lower().fingerprint for size in (3, 4, 17)}) == 1


def test_the_program_does_not_depend_on_the_hash_seed():
    script = (
        "import isotach as it; from tests.program.random_programs import *\n"
        "for seed in range(12):\n"
        "    names = load(Writer(seed).module(), f'<{seed}>')\n"
        "    print(it.program(names['main'], backend='numpy').lower(*arguments(names, seed)).fingerprint)"
    )
    command = [sys.executable, "-c", script]
    runs = [subprocess.check_output(command, env={"PYTHONHASHSEED": seed}) for seed in "12"]
    assert runs[0] == runs[1]


@pytest.mark.filterwarnings("ignore::isotach.IsotachWarning")
@pytest.mark.parametrize("change", [{"count": 0.5}, {"scheme": "centred"}])
def test_a_library_changes_an_object_that_has_gained_a_second_name(change):
    # A library's function is not studied, so nothing tells what it changes.
    library = functools.partial(argparse.Namespace.__init__, **change)

    def run(given, other):
        given.t += 1.0
        library(given)
        other.t *= other.count + (other.scheme == "upwind")

    program = it.program(run, backend="numpy")
    for make in (lambda: [air(), air()], lambda: [air()] * 2, lambda: [air(), air()]):
        assert outcome(program, make()) == outcome(run, make())
