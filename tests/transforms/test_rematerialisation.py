"""Adjoints of column physics, whose way back computes each level again."""

import random

import numpy as np
import pytest

import isotach as it
from benchmarks.harness import import_text
from isotach.ir import Kernel
from isotach.schedule.choices import Choices
from isotach.schedule.cpu import schedule
from isotach.transforms import optimise, outline, rematerialisation, scalar_replacement
from tests.ir.shorthand import find
from tests.seeds import seeds
from tests.transforms.test_random_physics import HEADER, LEVELS, SIGNATURE, Physics, arguments

PLACE = {"origin": (1, 1, 0), "domain": (19, 3, LEVELS)}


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


def call(seed, order="F"):
    given = arguments(seed, "float64", 19, order)
    weights = {"x": given[0].copy(order), "y": given[1].copy(order)}
    return given, {"flag": bool(seed % 2), "cotangents": weights, **PLACE}


def test_few_values_are_kept_for_all_levels(tmp_path, monkeypatch):
    given, options = call(0)
    lowered = it.vjp(it.stencil(column_physics(2, 40, tmp_path)), ["a", "b"]).lower(*given, **options)

    def kept():
        program = optimise(lowered.program)
        table = program.buffer_table()
        plans = (schedule(outline(k, table).program, Choices()) for k in find(Kernel, program.body))
        scratch = (each for plan in plans for each in plan.scratch)
        return sum(sum(not dim.ring for dim in each.dimensions) > 1 for each in scratch)

    few = kept()
    monkeypatch.setattr(rematerialisation, "_FEWEST_VALUES", 10_000)
    assert 3 * few < kept()


@pytest.mark.parametrize("seed", seeds(3))
def test_gradients_have_the_bits_of_the_reference(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(scalar_replacement, "_LONG_RUN", 10)
    monkeypatch.setattr(scalar_replacement, "_LONGEST_RUN", [4000, 60][seed % 2])
    monkeypatch.setattr(rematerialisation, "_FEWEST_VALUES", 1 + seed % 3)
    monkeypatch.setattr(rematerialisation, "_WORK_PER_VALUE", 10_000)
    definition = column_physics(seed, 6, tmp_path)

    def outcome(backend):
        given, options = call(seed, "FFFC"[seed % 4])
        _, found = it.vjp(it.stencil(definition, backend=backend), ["a", "b", "x", "top"])(*given, **options)
        return *given, *found.values()

    for mine, theirs in zip(outcome("cpu"), outcome("numpy"), strict=True):
        np.testing.assert_array_equal(mine, theirs)
