"""Long, branchy column physics against the reference: runs in variables, masks, gathers and functions."""

import random

import numpy as np
import pytest

import isotach as it
from benchmarks.harness import import_text
from tests.seeds import seeds

HEADER = """\
import numpy as np
from isotach.gtscript import *
F, G, N = Field[np.{0}], Field[IJ, np.{0}], Field[IJ, np.int32]
"""
SIGNATURE = "(a: F, b: F, c: F, x: F, y: F, top: G, level: N, wet: Field[np.bool_], *, flag: bool):"
FORMULAS = (
    "({0} + {1}) / (2.0 + abs({2}))",
    "sqrt(abs({0} - {1})) / (1.0 + {2} * {2})",
    "max({0}, min({1}, {2})) / 3.0",
    "0.5 * {0} - 0.25 * {1}",
    "sqrt(abs({0})) / (1.0 + abs({2})) / 1.5 if {0} > {1} else {2}",
    "{0}",
    "0.0",
)
LEVELS = 6


class Physics:
    def __init__(self, rng):
        self.rng = rng
        self.known = ["a", "b", "c", "a[1, 0, 0]", "b[0, -1, 0]"]

    def value(self):
        return self.rng.choice(FORMULAS).format(*self.rng.choices(self.known, k=3))

    def condition(self):
        a, b = self.rng.sample(self.known, 2)
        return self.rng.choice(
            [f"{a} > {b}", f"{a} > {b}", f"{a} > 0.9", "wet", "flag", f"wet and {a} < {b}"]
        )

    def statements(self, count, targets, depth=0, loops=True):
        rng, lines = self.rng, []
        for _ in range(count):
            chance = rng.random()
            if chance < 0.3 and depth < 3:
                for head in [f"if {self.condition()}:", "else:"][: rng.randint(1, 2)]:
                    inner = self.statements(rng.randint(1, 3), targets, depth + 1, loops)
                    lines += [head, *(f"    {line}" for line in inner)]
            elif chance < 0.36 and loops and "level" in targets:
                inner = self.statements(1, [name for name in targets if name[0] == "t"], 2, False)
                lines += ["level = 0", f"while level < 2 and c[0, 0, level] > {rng.choice(self.known)}:"]
                lines += [f"    {line}" for line in (*inner, "t0 = t0 + b[0, 0, level]", "level += 1")]
            else:
                lines.append(f"{rng.choice([name for name in targets if name != 'level'])} = {self.value()}")
        return lines

    def stencil(self, name):
        rng, temporaries = self.rng, [f"t{n}" for n in range(5)]
        lines = [
            "with computation(PARALLEL), interval(...):",
            *(f"    {t} = {self.value()}" for t in temporaries),
        ]
        inputs = self.known
        for _ in range(rng.randint(1, 3)):
            order = rng.choice(["PARALLEL", "PARALLEL", "FORWARD", "BACKWARD"])
            targets, self.known = [*temporaries, "x", "y"], [*inputs, *temporaries, "x", "y", "top"]
            if order != "PARALLEL":
                back = -1 if order == "FORWARD" else 1
                targets += ["top", "level"]
                self.known += [f"x[0, 0, {back}]", f"t1[0, 0, {back}]"]
            levels = "..." if order == "PARALLEL" and rng.random() < 0.7 else "1, -2"
            body = self.statements(rng.randint(2, 12), targets)
            if rng.random() < 0.2:
                body[:0] = ["with horizontal(region[I[0] + 1 :, J[-1]]):", f"    t2 = {self.value()}"]
            lines += [f"with computation({order}), interval({levels}):", *(f"    {line}" for line in body)]
        lines += [
            "with computation(PARALLEL), interval(...):",
            f"    y = y + {' + '.join(rng.sample(temporaries, 2))}",
        ]
        self.known = inputs
        return f"\ndef {name}{SIGNATURE}\n" + "".join(f"    {line}\n" for line in lines)


def arguments(seed, dtype, width, order):
    rng, shape = np.random.default_rng(seed), (width + 2, 5, LEVELS)
    fields = [np.asarray(rng.random(shape), dtype, order) for _ in range(5)]
    wet = np.asarray(rng.random(shape) < rng.choice([0.05, 0.5, 0.95]), order=order)
    surface = np.zeros(shape[:2], dtype, order), np.zeros(shape[:2], np.int32, order)
    return [*fields, *surface, wet]


@pytest.mark.parametrize("seed", seeds(4))
def test_physics_agrees_with_the_reference(seed, compiled_backend, tmp_path):
    rng = random.Random(seed)
    dtype, order, physics = rng.choice(["float64", "float64", "float32"]), rng.choice("FFC"), Physics(rng)
    names = [f"stencil{n}" for n in range(rng.choice([1, 3]))]
    module = import_text(
        f"physics{seed}", HEADER.format(dtype) + "".join(map(physics.stencil, names)), tmp_path
    )

    def model(backend):
        options = {"backend": backend, "literal_float_precision": int(dtype[-2:])}
        stencils = [it.stencil(getattr(module, name), **options) for name in names]

        def step(a, b, c, x, y, top, level, wet, flag):
            for stencil in stencils:
                domain = (a.shape[0] - 2, 3, LEVELS)
                stencil(a, b, c, x, y, top, level, wet, flag=flag, origin=(1, 1, 0), domain=domain)

        return step if backend == "numpy" else it.program(step, backend=backend, strict=True)

    compiled, reference = model(compiled_backend), model("numpy")
    for width in (2, 8, 21, 150):
        found, expected = (arguments(seed + width, dtype, width, order) for _ in range(2))
        compiled(*found, bool(width % 4))
        reference(*expected, bool(width % 4))
        for mine, theirs in zip(found, expected, strict=True):
            np.testing.assert_array_equal(mine, theirs)
