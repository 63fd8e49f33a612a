"""Fresh random programs over shapes, layouts, dtypes and sizes, with the worst cases listed.

ISOTACH_SWEEP_SEEDS=START:STOP picks the programs.
"""

import itertools
import os
import random
from functools import partial

import numpy as np

import isotach as it
from benchmarks import generate
from benchmarks.harness import Ratio, Table, import_text, race, speed_up
from isotach import lazy, mesh

LISTED = 5
# Each has the same number of points.
SHAPES = {
    "tile": (64, 64, 64),
    "tall": (16, 16, 1024),
    "flat": (256, 256, 4),
    "x-z": (4096, 1, 64),
    "y-z": (1, 4096, 64),
}
SMALL = (16, 16, 16)
LAYOUTS = {"C": partial(np.array, order="C"), "F": partial(np.array, order="F")}
# With operands in [0, 1], each stays near that range, and keeps their shape.
ARRAY_FORMULAS = (
    "0.5 * ({a} + {b} * {c})",
    "np.exp(-{a} * {b}) / (1.0 + {c})",
    "np.where({a} > {b}, {c}, 0.5 * {a})",
    "np.where({a} > 0.9, ({b} + 0.1) ** 0.7, {c})",
    "0.5 * (np.roll({a}, 1, axis={axis}) + {b})",
    "0.5 * ({a} + {b}.mean(axis={axis}, keepdims=True))",
    "{a} / (1.0 + {b}.max(axis={axis}, keepdims=True))",
    "np.cumsum({a}, axis={axis}) / {a}.shape[{axis}]",
    "np.concatenate([{a}[..., :1], 0.5 * ({b}[..., 1:] + {b}[..., :-1])], axis=2)",
    "{a} * np.sqrt({b}[0, 0])",
    "0.5 * ({a} + np.einsum('ijk,ijk->ij', {b}, {c})[..., None] / {a}.shape[2])",
    "np.clip(np.gradient({a}, axis=2) + {b}, 0.0, 1.0)",
)
MESH_HEADER = """\
from isotach.mesh import *
Cell, K = Dimension("Cell"), Dimension("K", DimensionKind.VERTICAL)
Side = Dimension("C2C", DimensionKind.LOCAL)
C2C = FieldOffset("C2C", source=Cell, target=(Cell, Side))
F = Field[Dims[Cell, K], float]


@scan_operator(axis=K, forward=True, init=0.0)
def fall(flux: float, q: float):
    return 0.5 * (flux + q)


@field_operator
def operator(a: F, b: F):
"""
MESH_FORMULAS = (
    "0.5 * ({a} + {b} * {c})",
    "where({a} > {b}, exp(-{c}), {a})",
    "0.25 * ({a} + neighbor_sum({b}(C2C), axis=Side))",
    "0.5 * ({a} + {b}(C2C[1]))",
    "fall({a})",
)


def seeds():
    return range(*map(int, os.environ.get("ISOTACH_SWEEP_SEEDS", "0:6").split(":")))


def body(seed, formulas):
    rng, names, lines = random.Random(seed), ["a", "b"], []
    for number in range(rng.randint(2, 6)):
        b, c = rng.choices(names, k=2)
        lines.append(
            f"t{number} = {rng.choice(formulas).format(a=names[-1], b=b, c=c, axis=rng.randrange(3))}"
        )
        names.append(f"t{number}")
    return "".join(f"    {line}\n" for line in (*lines, f"return {names[-1]} * a + b"))


def worst(table, rows, column, key):
    for name in sorted(rows, key=lambda name: key(rows[name][column]))[:LISTED]:
        table.add(name, rows[name])
    table.notes.append(f"The worst of {len(rows)} cases.")
    return table


def arrays(options, kind):
    table, rows = Table(f"Random {kind} beside NumPy"), {}
    for seed in seeds():
        text = "import numpy as np\ndef step(a, b):\n" + body(seed, ARRAY_FORMULAS)
        step = import_text(f"sweep_{seed}", text, options.folder / "generated").step
        dtype, program = (np.float64, np.float32)[seed % 3 == 2], it.program(step, strict=True)
        for (form, shape), layout in itertools.product((SHAPES | {"small": SMALL}).items(), LAYOUTS):
            given = [LAYOUTS[layout](x, dtype) for x in np.random.default_rng(seed).random((2, *shape))]
            ours = partial(program, *given)
            if kind == "lazy graphs":
                graph = lazy.compile({"y": step(*map(lazy.placeholder_like, "ab", given))})
                ours = partial(lambda graph, a, b: graph(a=a, b=b)["y"], graph, *given)
            name = f"seed {seed}, {form}, {layout} order"
            table.check(name, ours(), step(*given), 1e4 * np.finfo(dtype).eps)
            times = race({"isotach": ours, "numpy": partial(step, *given)}, options)
            rows[name] = times | {"speed-up": speed_up(times, "isotach", ["numpy"])}
    worst(table, rows, "speed-up", float).target("Over NumPy, worst", table.least("speed-up"), at_least=0.9)
    return table


def spread(title, cases, options):
    """`cases` yields a name and calls that do the same work."""
    table, rows = Table(f"Random {title}: the slowest shape and layout beside the quickest"), {}
    for name, calls in cases:
        for call in calls.values():
            call()
        times = race(calls, options)
        slow, quick = (pick(times, key=times.get) for pick in (max, min))
        rows[name] = {"slowest": slow, "time": times[slow], "quickest": quick}
        rows[name]["ratio"] = Ratio(times[slow] / times[quick])
    worst(table, rows, "ratio", lambda ratio: -ratio).target("Spread, worst", table.most("ratio"), at_most=2)
    return table


def stencil_call(seed, shape, layout, options):
    definition = import_text(
        f"sweep_stencil_{seed}", generate.stencil(seed), options.folder / "generated"
    ).drawn
    halo = 2 * (seed % 3 == 1 or seed % 2)
    values = np.random.default_rng(seed).random((4, shape[0] + 2 * halo, shape[1] + 2 * halo, shape[2]))
    fields = map(LAYOUTS.get(layout, it.storage.from_array), values)
    return partial(it.stencil(definition), *fields, origin=(halo, halo, 0), domain=shape)


def stencils(options):
    for seed in seeds():
        forms = itertools.product(SHAPES, (*LAYOUTS, "storage"))
        yield f"seed {seed}", {f"{f}, {o}": stencil_call(seed, SHAPES[f], o, options) for f, o in forms}


def operators(options):
    for seed in seeds():
        module = import_text(
            f"sweep_mesh_{seed}", MESH_HEADER + body(seed, MESH_FORMULAS), options.folder / "generated"
        )
        calls = {}
        for (cells, levels), layout in itertools.product(((4096, 64), (32768, 8), (512, 512)), LAYOUTS):
            around = (np.arange(cells)[:, None] + [-1, 1, 40]) % cells
            table = mesh.as_connectivity([module.Cell, module.Side], module.Cell, around.astype(np.int32))
            a, b, out = map(LAYOUTS[layout], np.random.default_rng(seed).random((3, cells, levels)))
            call = partial(module.operator, a, b, out=out, offset_provider={"C2C": table})
            calls[f"{cells}x{levels}, {layout}"] = call
        yield f"seed {seed}", calls


def run(options):
    for kind in options.select(["programs", "lazy graphs"]):
        yield arrays(options, kind)
    for title, cases in {"stencils": stencils, "mesh operators": operators}.items():
        if options.select([title]):
            yield spread(title, cases(options), options)
