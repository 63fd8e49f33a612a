"""Seeded random programs of every front end. ISOTACH_TEST_SEEDS=start:stop runs more."""

import random
import textwrap
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

import isotach as it
from isotach import mesh
from isotach.backends.interpreter import Interpreter
from isotach.frontend.python.hooks import inlined_as
from isotach.ir import substitution, visit
from tests.array import random_programs as arrays
from tests.derivatives.checks import Case
from tests.fuzz import generator as stencils
from tests.fuzz.checks import define
from tests.fuzz.inputs import Caller
from tests.mesh.generated import operator_from
from tests.mesh.meshes import Cell, Edge, K, Mesh
from tests.mesh.test_random import LEVELS, PARAMETERS, Writer
from tests.program import random_programs as python
from tests.seeds import seeds
from tests.transforms.random_programs import Generator
from tests.transforms.running import Frame


def backend_for(seed):
    """Generated code costs a compiler run."""
    return "cpu" if seed % 10 == 0 else "numpy"


def some(names, seed):
    chooser = random.Random(seed)
    return chooser.sample(names, chooser.randint(1, len(names))) if seed % 2 else names


# In 117, the points of a term that waits for its sweep's end differ from level to level.
@pytest.mark.parametrize("seed", dict.fromkeys([*seeds(10), 117]))
def test_updates_in_place_at_any_offset(seed):
    generator = Generator(seed)
    program = generator.program()

    def make():
        fields, numbers = generator.inputs(seed)
        return fields | numbers

    def emit(scope, **given):
        builder = scope.builder
        names = {b.name: f"%own{b.name}" for b in program.buffers if b.kind == "temporary"}
        builder.buffers.update(
            {new: replace(program.buffer_table()[old], name=new) for old, new in names.items()}
        )
        numbers = substitution({scalar.value: given[scalar.value].expr for scalar in program.scalars})
        for stmt in visit.rename_buffers(program.body, names):
            builder.emit(visit.map_exprs(stmt, numbers))

    @inlined_as(emit)
    def run(**given):
        Interpreter(program).run(Frame({name: given[name] for name in generator.arguments}, dict(given)))

    Case(run, make, some([*generator.arguments, "s"], seed), backend_for(seed), seed=seed).check()


@pytest.mark.parametrize("seed", seeds(16))
def test_stencils(seed):
    chooser = random.Random(f"stencil {seed}")
    features = [name for name in stencils.features_of(seed) if name not in ("wild", "unwritten")]
    try:
        stencil = define(stencils.Generator(chooser, features).module(), backend_for(seed))
        caller = Caller(stencil, seed, plain=True)
    except it.CompileError:
        pytest.skip("it is not a legal stencil")
    ((domain, _),) = caller.domains()

    def make():
        call = caller.call(domain)
        return call.arguments | call.options

    given = make()
    floats = [name for name, value in given.items() if getattr(value, "dtype", np.dtype(int)).kind == "f"]
    is_narrow = any(node.dtype == "float32" for node in visit.nodes(stencil.lower(**given).program.body))
    case = Case(stencil, make, some(floats, seed), backend_for(seed), seed=seed)
    case.check(*((1e-4, None) if is_narrow else ()))


@pytest.mark.parametrize("seed", seeds(16))
def test_numpy(seed):
    *lines, last = arrays.program(seed).splitlines()
    body = textwrap.indent("\n".join([*lines, f"return {last}"]), "    ")
    text = f"import numpy as np\ndef f(a, b, c, d, e, v, j, k, x):\n{body}\n"
    function, layout = (
        python.load(text, f"<random NumPy {seed}>")["f"],
        ("C", "F", "strided", "shared")[seed % 4],
    )

    def make():
        return arrays.arguments(seed, layout=layout)

    floats = [name for name, value in make().items() if np.asarray(value).dtype.kind in "fc"]
    is_narrow = "float32" in text or any(np.asarray(value).dtype == np.float32 for value in make().values())
    plain = it.program(function, backend=backend_for(seed))
    given = make()
    is_finite = False
    with np.errstate(all="ignore"), suppress(ValueError):
        is_finite = all(np.isfinite(value).all() for value in (*function(**given), *given.values()))
    if not is_finite or plain.lower(**make()).callbacks:
        pytest.skip("it has no derivative")
    Case(function, make, some(floats, seed), backend_for(seed), plain, seed).check(
        *((1e-4, None) if is_narrow else ())
    )


class Model(python.Writer):
    """Its callbacks only look, and it ends without an exception."""

    def __init__(self, seed):
        super().__init__(seed)
        self.prints, self.has_callbacks, self.has_python = self.has_python, False, False

    def simple(self):
        if self.prints and self.rng.random() < 0.2:
            return [f"print({self.number()})"]
        return [line.replace("[::-1]", "") if line.count(" ") == 2 else line for line in super().simple()]

    def function(self, name, depth, most):
        return super().function(name, min(depth, 2), 2)

    def exit(self, in_loop):
        return self.rng.choice(
            [f"return {self.name()}, {self.number()}"] + ["break", "continue"] * 2 * in_loop
        )


# Two that store a constant before a callback, and that replace an array in a loop.
@pytest.mark.parametrize("seed", dict.fromkeys([*seeds(16), 1336, 1282]))
def test_python(seed):
    names = python.load(Model(seed + 1).module(), f"<random model {seed}>")

    def make():
        return dict(zip(("s", "a", "b", "x", "n"), python.arguments(names, 3 * seed), strict=True))

    wrt = ["a", "b", "x", "s.p", "s.q", "s.w", "s.box.p", "s.box.w", "s.d['u']", "s.d['v']", "s.pair[0]"]
    try:
        Case(names["main"], make, some(wrt, seed), backend_for(seed), seed=seed).check()
    except it.CompileError as error:
        assert "known only at run time" in str(error) or "can follow" in str(error)
        pytest.skip("it is past a limit that the manual states")


@pytest.mark.parametrize("seed", seeds(10))
def test_mesh_operators(seed, tmp_path):
    def fields(m):
        box = {dim: mesh.domain({dim: m.sizes[dim], K: (-12, 22)}) for dim in (Cell, Edge)}
        dims = zip("abcd", (Cell, Cell, Edge, Edge), strict=True)
        return {name: mesh.Field(box[dim], m.rng.uniform(-1, 1, box[dim].shape)) for name, dim in dims}

    m = Mesh(seed, cells=19, edges=27, missing=False)
    writer = Writer(m, fields(m), seed % 7, bool(seed % 3))
    for _ in range(m.rng.integers(3, 7)):
        writer.write()
    result = writer.fields[-1]
    lines = [*writer.lines, f"return {result.name} * sin({writer.pick(result.dim).name})"]
    operator = operator_from(tmp_path, PARAMETERS, lines).with_backend(backend_for(seed))

    def make():
        given = fields(own := Mesh(seed, cells=19, edges=27, missing=False))
        out = given["ac"[result.dim == Edge]]
        return given | {
            "level": mesh.Field({K: (LEVELS[0], LEVELS[-1] + 1)}, LEVELS.astype(np.int32)),
            "n": writer.n,
            "flag": writer.flag,
            "out": out if seed % 4 == 0 else out * 1.0,
            "domain": {result.dim: (1, 17), K: (1, 6)},
            "offset_provider": own.tables,
        }

    Case(operator, make, some(list("abcd"), seed), backend_for(seed), seed=seed).check()


STEPS = [
    *(
        "u = u + 0.1 * s * np.roll(u, 1)",
        "u *= 1 - 0.1 * s",
        "s = (u * u).mean()",
        "s, t = t, 0.5 * s",
        "u, v = v, u",
    ),
    *("v = u * t + 0.1 * v", "v[1:] += 0.1 * u[:-1] * s", "t = 0.5 * t + 0.1 * u[2]", "total += s * v.sum()"),
    *("v = u.copy()", "u[0] = t * u[1]", "u[i % 3] = v[i] * u[i + 1]", "v = np.tanh(u)"),
]
TESTS = ["s > 0.4", "t < s", "i == 2", "i % 2 == 1", "v[3] > u[3]"]


def time_loop(seed):
    """Numbers and arrays that are carried past jumps, and through loops of sub-steps."""
    rng = random.Random(seed)

    def block(depth):
        for _ in range(rng.randint(2, 4)):
            kind, test = rng.random(), rng.choice(TESTS)
            if kind < 0.2:
                yield f"if {test}: " + rng.choice(
                    ["break", "break", "continue", "return total + s * u.sum()"]
                )
            elif kind < 0.5 and depth:
                yield f"if {test}:" if kind < 0.35 else "for j in range(n - 2):"
                yield from (f"    {line}" for line in block(depth - 1))
            else:
                yield rng.choice(STEPS)

    lines = ["s, t, total = u.mean(), v[0], 0.0", "for i in range(n):"]
    lines += [*(f"    {line}" for line in (*block(1), *block(1))), "return total + s + t + u @ v"]
    return "import numpy as np\ndef main(u, v, n):\n" + textwrap.indent("\n".join(lines), "    ")


@pytest.mark.parametrize("seed", seeds(20))
def test_time_loops(seed):
    def make():
        u, v = np.random.default_rng(seed).random((2, 8))
        return {"u": u.copy(), "v": v.copy(), "n": 4}

    main = python.load(time_loop(seed), f"<time loop {seed}>")["main"]
    backend = backend_for(seed)
    try:
        Case(main, make, ["u"], backend, it.program(main, backend=backend), seed).check()
    except it.CompileError as error:
        assert "known only at run time" in str(error) or "can follow" in str(error)
        pytest.skip("it is past a limit that the manual states")
