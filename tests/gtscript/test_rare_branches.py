"""Costly branches that few points take, which the CPU runs only on the stretch of a row that needs them."""

import random
import warnings

import numpy as np
import pytest

import isotach as it
from benchmarks.harness import import_text
from isotach.runtime import tuning
from tests.seeds import seeds

SEEDS = seeds(8)
FIELDS = ("a", "b", "cloud", "cold", "out", "more")
COSTLY = (
    "sqrt(abs({}) + 0.5) / (1.5 + abs({}))",
    "sqrt(sqrt(abs({}) / 1.3) / 1.1) - {} / 1.7",
    "({} / (1.1 + {} * {} * 0.0 + a * a)) if cold > 0.0 else sqrt(abs(b) / 1.3)",
)


def source(seed):
    rng, names = random.Random(seed), ["t0", "t1", "t2", "t3"]

    def value():
        form = rng.choice(COSTLY)
        operands = [*names, *names, "a", "b", "out", "a[1, 0, 0]", "b[0, -1, 0]"]
        return form.format(*rng.choices(operands, k=3))

    def block(depth):
        lines = []
        for _ in range(rng.randint(2, 5) if depth else rng.randint(1, 3)):
            if depth < 3 and rng.random() < (0.2 if depth else 0.9):
                test = rng.choice(
                    ["cloud > 0.0", "cold > 0.0", "cloud <= 0.0", "t0 > 0.9", "cloud * out > 0.0"]
                )
                lines += [f"if {test}:", *(f"    {line}" for line in block(depth + 1))]
                lines += ["else:", *(f"    {line}" for line in block(depth + 1))] * (rng.random() < 0.4)
            else:
                lines.append(f"{rng.choice([*names, *names, 'out', 'more', 'cloud'])} = {value()}")
        return lines

    body = [*(f"{name} = a * {n}.5 - b" for n, name in enumerate(names)), *block(0)]
    body.append(f"more = {rng.choice(['t1', 't1 + t2', 't3 + more'])}")
    order = rng.choice(["PARALLEL", "PARALLEL", "FORWARD"])
    return "\n".join(
        [
            "import numpy as np",
            "from isotach.gtscript import FORWARD, PARALLEL, Field, computation, interval, sqrt",
            f"def physics({', '.join(f'{name}: Field[np.float64]' for name in FIELDS)}):",
            f"    with computation({order}), interval(...):",
            *(f"        {line}" for line in body),
        ]
    )


def fields(shape, order, seed):
    rng = np.random.default_rng(seed)
    made = {name: rng.uniform(-1, 1, shape) for name in FIELDS}
    made["cloud"] = rng.random(shape) - rng.choice([0.5, 0.97, 2.0, 2.0], shape[1])[:, None]
    made["cold"] = np.sin(np.indices(shape).sum(axis=0) / 9.0)
    return {name: np.array(array, order=order) for name, array in made.items()}


@pytest.mark.parametrize("seed", SEEDS)
def test_results_are_the_references(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "choices_for", lambda *_: {"threaded": True})
    definition = import_text(f"rare_branches_{seed}", source(seed), tmp_path).physics
    warnings.filterwarnings("ignore", ".*written but never read")
    stencils = [it.stencil(definition, backend=backend) for backend in ("cpu", "numpy")]
    order = "CF"[seed % 2]
    for shape in ((45, 7, 38), (3, 3, 2), (300, 4, 3), (4, 9, 300)):
        ours, theirs = (fields(shape, order, seed) for _ in stencils)
        for stencil, arrays in zip(stencils, (ours, theirs), strict=True):
            stencil(**arrays, origin=(0, 1, 0), domain=(shape[0] - 1, shape[1] - 1, shape[2]))
        for name in FIELDS:
            np.testing.assert_array_equal(ours[name], theirs[name], err_msg=name)
