"""Rows printed as functions, and temporaries that share memory, leave the results as they were."""

import numpy as np
import pytest

import isotach as it
from benchmarks import generate
from benchmarks.harness import import_text
from isotach.backends.interpreter import Interpreter
from isotach.schedule.choices import Choices
from isotach.schedule.lowering import rows
from isotach.transforms import optimise
from tests.seeds import seeds
from tests.transforms.random_programs import Generator
from tests.transforms.running import Compiled, assert_same, outcome


@pytest.mark.parametrize("seed", seeds(4))
def test_any_row_can_be_a_function(seed, monkeypatch):
    monkeypatch.setattr(rows, "_MOST_ROWS", 0)
    generator = Generator(seed)
    program = generator.program()
    compiled = Compiled(
        optimise(program), Choices(row_work=8, threaded=True, streaming=True, prefetch=True), 2
    )
    assert_same(outcome(compiled, generator, seed), outcome(Interpreter(program), generator, seed))


def test_a_long_stencil_keeps_its_branches_and_needs_little_scratch(tmp_path):
    text = generate.physics(200, inputs=4, outputs=2).replace("exp(-", "abs(").replace("log(1.0 + ", "abs(")
    definition = import_text("long_physics", text, tmp_path).physics
    rng = np.random.default_rng(0)
    fields = {name: rng.random((3, 2, 21)) for name in definition.__annotations__}
    expected = {name: field.copy() for name, field in fields.items()}
    stencil = it.stencil(definition)
    stencil(**fields)
    it.stencil(definition, backend="numpy")(**expected)
    for name, field in fields.items():
        np.testing.assert_array_equal(field, expected[name])
    source = stencil.lower(**fields).source
    assert source.count("EACH_VECTOR") < 5 and "ANY(" in source
    assert source.count("BYTES_AFTER") < 40
