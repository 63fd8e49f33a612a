"""Seeded random operators against NumPy.

The model computes every field everywhere, with a second array that says where it exists. So it also knows
which calls must be refused.
"""

from typing import NamedTuple

import numpy as np
import pytest

from isotach import mesh
from tests.mesh.generated import operator_from
from tests.mesh.meshes import Cell, Edge, K, Mesh, same
from tests.seeds import seeds

SEEDS = seeds(120)
# The model's levels. Fields start further in, and some end further in.
LEVELS = np.arange(-12, 22)
PARAMETERS = "a: Cells, b: Cells, c: Edges, d: Edges, level: Field[Dims[K], int32], n: int32, flag: bool"


class Model(NamedTuple):
    name: str
    dim: mesh.Dimension
    values: np.ndarray
    exists: np.ndarray


class Writer:
    """Writes an operator line by line, and works out its values as it goes."""

    def __init__(self, m, inputs, n, flag):
        self.m, self.rng, self.n, self.flag = m, m.rng, n, flag
        self.fields, self.lines = [self._input(*item) for item in inputs.items()], []

    def _input(self, name, field):
        dim = field.domain.dims[0]
        values, exists = np.zeros((2, self.m.sizes[dim], len(LEVELS)))
        levels = np.isin(LEVELS, list(field.domain[K].unit_range))
        values[:, levels], exists[:, levels] = field.ndarray, 1
        return Model(name, dim, values, exists > 0)

    def pick(self, dim=None):
        options = [field for field in self.fields if dim in (None, field.dim)]
        return options[-min(self.rng.geometric(0.4), len(options))]

    def write(self):
        x = self.pick()
        steps = [self.arithmetic, self.shift, self.gather, self.region, self.region, self.branch, self.guard]
        text, dim, values, exists = steps[self.rng.integers(len(steps))](x, self.pick(x.dim))
        self.fields.append(Model(f"t{len(self.lines)}", dim, values, exists))
        self.lines.append(f"{self.fields[-1].name} = {text}")

    def arithmetic(self, x, y):
        a, b = x.values, y.values
        forms = [
            ("{} - {} * 0.5", a - b * 0.5),
            ("where({0} > {1}, {0} * 0.25, {1})", np.where(a > b, a / 4, b)),
            (
                "where(concat_where(K < n, {0} > {1}, False), {0}, {1})",
                np.where((a > b) & (self.n > LEVELS), a, b),
            ),
        ]
        text, values = forms[self.rng.integers(len(forms))]
        exists = y.exists & (x.exists | (self.n <= LEVELS) & ("concat_where" in text))
        return text.format(x.name, y.name), x.dim, values, exists

    def guard(self, x, y):
        text, _, values, exists = self.shift(x, y)
        chosen = (LEVELS > 1) & (self.n > LEVELS)
        values, exists = np.where(chosen, values, y.values), np.where(chosen, exists, y.exists)
        return f"where((level > 1) & (level < n), {text}, {y.name})", x.dim, values, exists

    def shift(self, x, _):
        by = int(self.rng.choice([-2, -1, 1]))
        return f"{x.name}(Koff[{by}])", x.dim, np.roll(x.values, -by, 1), np.roll(x.exists, -by, 1)

    def gather(self, x, _):
        name, dim, table = ("E2C", Edge, self.m.e2c) if x.dim == Cell else ("C2E", Cell, self.m.c2e)
        present = table[..., None] >= 0
        values, exists = x.values[table], x.exists[table] | ~present
        if self.rng.random() < 0.3:
            return f"{x.name}({name}[1])", dim, np.where(present, values, np.nan)[:, 1], exists[:, 1]
        total = sum(np.where(present, values, 0).transpose(1, 0, 2))
        return f"neighbor_sum({x.name}({name}), axis={name}Dim)", dim, total, exists.all(axis=1)

    def region(self, x, y):
        forms = ["K < n", "K >= {0}", "K == {0}", "(K > 0) & (K < n)", "(K < {0}) | (K > n)"]
        text = self.rng.choice([*forms, "{1} > {0}", "({1} <= n) & (K != {0})"])
        text = text.format(self.rng.integers(6), x.dim)
        inside = eval(text, {"K": LEVELS, "n": self.n, x.dim.value: np.arange(len(x.values))[:, None]})
        values, exists = np.where(inside, x.values, y.values), np.where(inside, x.exists, y.exists)
        return f"concat_where({text}, {x.name}, {y.name})", x.dim, values, exists

    def branch(self, x, y):
        return f"{x.name} if flag else {y.name}", *(x if self.flag else y)[1:]


def check(seed, folder, backend):
    m = Mesh(seed, cells=19, edges=27, missing=seed % 2)
    rng, order = m.rng, "CF"[seed // 2 % 2]
    inputs = {}
    for name, dim in zip("abcd", (Cell, Cell, Edge, Edge), strict=True):
        box = mesh.domain({dim: m.sizes[dim], K: (rng.choice([-4, -4, 0]), rng.choice([6, 9, 9]))})
        inputs[name] = mesh.Field(box, np.asarray(rng.uniform(-1, 1, box.shape), order=order))
    n, flag = int(rng.integers(-1, 8)), bool(rng.integers(2))
    writer = Writer(m, inputs, n, flag)
    for _ in range(rng.integers(3, 12)):
        writer.write()
    results = [writer.fields[-1], writer.pick()]
    operator = operator_from(
        folder, PARAMETERS, [*writer.lines, f"return {results[0].name}, {results[1].name}"]
    )
    # Each output is new, or is one of the inputs.
    spares = [inputs[names[result.dim == Edge]] for result, names in zip(results, ("ac", "bd"), strict=True)]
    outs = [spare if rng.random() < 0.5 else spare * 1.0 for spare in spares]
    rows, levels = (rng.integers(3), rng.integers(4, 20)), (rng.integers(3), rng.integers(3, 7))
    boxes = [{result.dim: rows, K: levels} for result in results]
    before, expected = [out * 1.0 for out in outs], [out * 1.0 for out in outs]
    window = slice(*rows), slice(*np.searchsorted(LEVELS, levels))
    for result, field, box in zip(results, expected, boxes, strict=True):
        field[box] = result.values[window]
    # Ranges are boxes: a horizontal cut can make a call need more than its points do.
    cut = any("Cell" in line or "Edge" in line for line in writer.lines) or seed % 2
    inputs["level"] = mesh.Field({K: (LEVELS[0], LEVELS[-1] + 1)}, LEVELS.astype(np.int32))
    try:
        call = operator.with_backend(backend)
        call(**inputs, n=n, flag=flag, out=tuple(outs), domain=tuple(boxes), offset_provider=m.tables)
    except IndexError:  # a guarded read, so the outputs may be partly written
        assert cut or not all(result.exists[window].all() for result in results)
        return False
    except ValueError:
        expected = before
        assert cut or not all(result.exists[window].all() for result in results)
    else:
        assert all(result.exists[window].all() for result in results)
    for out, field in zip(outs, expected, strict=True):
        same(out, field.ndarray)
    return expected is not before


def test_on_the_reference(tmp_path):
    assert sum(check(seed, tmp_path, "numpy") for seed in SEEDS) > len(SEEDS) * 0.7


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 8])
def test_compiled(tmp_path, seed, compiled_backend):
    check(seed, tmp_path, compiled_backend)


def test_cost_follows_nodes_not_paths(tmp_path):
    lines = ["a = (a + a(K + 1)) * 0.5"] * 40 + ["a = a * 0.5 + a * 0.5"] * 1500
    operator = operator_from(tmp_path, "a: Cells", [*lines, "return " + " + ".join(["a"] * 400)])
    out = np.zeros((2, 3))
    operator.with_backend("numpy")(np.ones((2, 43)), out=out)
    same(out, 400)
