"""Adjoints of column physics, whose statements run on variables and keep their branches."""

import random

import numpy as np
import pytest

import isotach as it
from benchmarks.harness import import_text
from isotach.gtscript import PARALLEL, Field, computation, exp, interval, log, sqrt
from isotach.ir import Allocate, If
from isotach.transforms import scalar_replacement
from tests.derivatives.checks import Case
from tests.ir.shorthand import find
from tests.seeds import seeds
from tests.transforms.test_random_physics import HEADER, LEVELS, SIGNATURE, Physics, arguments

NAMES = ("a", "b", "c", "x", "y", "top", "level", "wet")


def column_physics(seed, statements, folder):
    physics, temporaries = Physics(rng := random.Random(seed)), [f"t{n}" for n in range(4)]
    lines = [f"{name} = {physics.value()}" for name in temporaries]
    order, back = rng.choice([("FORWARD", -1), ("BACKWARD", 1)])
    physics.known += [*temporaries, "x", "y", "top", f"x[0, 0, {back}]"]
    lines += physics.statements(statements, [*temporaries, "x", "y", "top"], loops=False)
    lines.append(f"y = y + {' + '.join(temporaries)}")
    head = f"def physics{SIGNATURE}\n    with computation({order}), interval(1, -1):\n"
    text = HEADER.format("float64") + head + "".join(f"        {line}\n" for line in lines)
    return import_text(f"column{seed}", text, folder).physics


def call(seed):
    given = dict(zip(NAMES, arguments(seed, "float64", 19, "FFFC"[seed % 4]), strict=True))
    return given | {"flag": bool(seed % 2), "origin": (1, 1, 0), "domain": (19, 3, LEVELS)}


@pytest.fixture
def short_runs(monkeypatch):
    monkeypatch.setattr(scalar_replacement, "_LONG_RUN", 0)
    monkeypatch.setattr(scalar_replacement, "WORTH_BRANCHING", 0)


@pytest.mark.usefixtures("short_runs")
@pytest.mark.parametrize("seed", seeds(8))
def test_random_physics(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(scalar_replacement, "_LONGEST_RUN", [8000, 100][seed % 4 == 2])
    if seed % 2:
        definition = column_physics(seed, 6, tmp_path)
    else:
        text = HEADER.format("float64") + Physics(random.Random(seed)).stencil("physics")
        definition = import_text(f"physics{seed}", text, tmp_path).physics
    stencil = it.stencil(definition, backend="numpy")
    Case(stencil, lambda: call(seed), ["a", "b", "x", "top"], seed=seed).check(step=None)


@pytest.mark.usefixtures("short_runs")
@pytest.mark.parametrize("seed", seeds(3))
def test_gradients_have_the_bits_of_the_reference(seed, compiled_backend, tmp_path):
    definition = column_physics(seed, 6, tmp_path)

    def outcome(backend):
        given = call(seed)
        adjoint = it.vjp(it.stencil(definition, backend=backend), ["a", "b", "x", "top"])
        _, found = adjoint(**given, cotangents={name: given[name].copy("K") for name in "xy"})
        return given["x"], given["y"], *found.values()

    for mine, theirs in zip(outcome(compiled_backend), outcome("numpy"), strict=True):
        np.testing.assert_array_equal(mine, theirs)


def test_branches_stay_and_few_values_are_stored(tmp_path, monkeypatch):
    definition, given = column_physics(2, 30, tmp_path), call(0)

    def counts():
        adjoint = it.vjp(it.stencil(definition), ["a", "b"])
        body = adjoint.lower(**given, cotangents={name: given[name] for name in "xy"}).program.body
        return len(find(If, body)), len(find(Allocate, body))

    branches, stored = counts()
    monkeypatch.setattr(scalar_replacement, "_LONGEST_RUN", 0)
    assert branches > 30
    assert 5 * stored < counts()[1]


def rate(q: Field[np.float64], out: Field[np.float64]):
    with computation(PARALLEL), interval(...):
        steep = exp(1000.0 * q)
        root = sqrt(q)
        if q > 0.0:
            out = log(q) * root
            if q < 0.5:
                out = out + 1.0 / steep
        else:
            out = q * q
        out = out + min(steep, 2.0)


@pytest.mark.usefixtures("short_runs")
def test_a_side_that_is_not_taken_adds_nothing(backend):
    q = np.array([-3.0, -0.5, 0.0, 0.25, 1.0, 4.0]).reshape(-1, 1, 1)
    adjoint = it.vjp(it.stencil(rate, backend=backend), "q")
    with np.errstate(all="ignore"):
        found = adjoint(q, np.zeros_like(q), cotangents={"out": np.ones_like(q)})[1]["q"]
        expected = np.where(q > 0, (1 + np.log(q) / 2) / np.sqrt(q), 2 * q + 1000 * np.exp(1000 * q))
    np.testing.assert_allclose(found, expected, rtol=1e-13)
