"""The C machine's arithmetic against the reference backend's."""

import math
import random

import numpy as np
import pytest

from isotach.ir import (
    Assign,
    Axis,
    Break,
    Buffer,
    Continue,
    For,
    HostCall,
    If,
    ObjectRef,
    Program,
    Return,
    While,
    build,
)
from isotach.ir.ops import ELEMENTWISE, INEXACT, REDUCTIONS
from isotach.ir.types import DTYPES, FLOATS, REALS, integer_limits
from tests.runtime.support import F64, HERE, Fixed, at

# Only the elementary routines use `fma`, and a plan leaves those to kernels.
EXACT = {name: row for name, row in ELEMENTWISE.items() if name not in INEXACT}


def both(values, scalars=(), buffers=(), body=()):
    """The same program on each backend. It returns the values as a tuple."""
    pack = HostCall("library", 0, "pack", tuple(values), (ObjectRef("all"),), loc=HERE)
    program = Program("values", tuple(buffers), tuple(scalars), (*body, pack, Return(ObjectRef("all"))))
    return [Fixed(program, backend=name, functions=[lambda *items: items]) for name in ("cpu", "numpy")]


def agree(runs, labels, **kwargs):
    native, reference = (list(map(repr, run(**kwargs))) for run in runs)
    assert [(label, a, b) for label, a, b in zip(labels, native, reference, strict=True) if a != b] == [], (
        kwargs
    )


def samples(dtype):
    if dtype == "bool":
        return [False, True]
    if dtype in FLOATS:
        return [0.0, -0.0, 0.1, -2.5, 3.5, 7.0, 1e-40, 2.0**63, -3e38, 1e19, math.inf, -math.inf, math.nan]
    low, high = integer_limits(dtype)
    return [value for value in (0, 1, -1, 2, 3, -7, 9, 40, 64, low, high, high - 2) if low <= value <= high]


@pytest.mark.parametrize("dtype", REALS)
def test_every_exact_operation_and_cast(dtype):
    a, b, n = build.var("a", dtype), build.var("b", dtype), build.var("n")
    values = [
        build.op(name, *((a, n) if name == "powi" else (a, b)[: signature.arity]))
        for name, signature in EXACT.items()
        if dtype in signature.operands
    ]
    values += [build.cast(a, other) for other in REALS]
    runs = both(values, (a, b, n))
    for first in samples(dtype):
        for position, second in enumerate(samples(dtype)):
            agree(runs, values, a=first, b=second, n=position - 4)


def test_maths_functions_equal_pythons_to_rounding():
    x, y = build.var("x", F64), build.var("y", F64)
    names = sorted(INEXACT)
    operands = {name: (y if name == "acosh" else x, y)[: ELEMENTWISE[name].arity] for name in names}
    run, _ = both([build.op(name, *operands[name]) for name in names], (x, y))
    rng = random.Random(0)
    for _ in range(50):
        given = {x: rng.random(), y: 1 + 9 * rng.random()}
        expected = [getattr(math, name)(*map(given.get, operands[name])) for name in names]
        assert list(run(x=given[x], y=given[y])) == pytest.approx(expected, rel=1e-14)


@pytest.mark.parametrize("dtype", DTYPES)
def test_loads(dtype):
    i = build.var("i")
    element = at("a", i, 1, dtype=dtype)
    values = [element, build.imag(element)] if dtype.startswith("complex") else [element]
    runs = both(values, (i,), [Buffer("a", dtype, 2)])
    data = np.arange(-6, 6).reshape(4, 3) * (37 + 2j if dtype.startswith("complex") else 37)
    for position in range(4):
        agree(runs, values, a=data.astype(dtype)[::-1], i=position)


@pytest.mark.parametrize("lanes", [1, 4])
def test_reductions_keep_their_order(lanes):
    n, m, start = build.var("%n"), build.var("%m"), build.var("start")
    stop, term = build.size("a", 0), at("a", n)
    mask = build.op("ne", build.op("mod", n, build.const(5)), build.ZERO)
    terms = dict.fromkeys(REDUCTIONS, term) | dict.fromkeys(("and", "or"), build.op("gt", term, at("a", 0)))
    values = [build.reduce(name, "%n", start, stop, terms[name], mask, lanes) for name in REDUCTIONS]
    values.append(
        build.reduce("add", "%n", start, stop, build.reduce("max", "%m", start, n + 1, at("a", m) * term))
    )
    runs = both(values, (start,), [Buffer("a", F64, 1)])
    for first in (0, 3, 40):
        agree(runs, values, a=np.random.default_rng(0).normal(size=23), start=first)


def test_a_check_raises_only_where_it_is_reached():
    i, n, size = build.var("i"), build.var("%n"), build.size("a", 0)
    element = at("a", build.checked(i, size, "a"))
    guarded = build.select(build.op("lt", i, size), element, build.const(-1, F64))
    total = build.reduce(
        "add", "%n", build.ZERO, i, at("a", build.checked(n, size * 2 - 2, "b")), build.op("lt", n, size)
    )
    for run in both([guarded, total], (i,), [Buffer("a", F64, 1)]):
        assert run(a=np.arange(3.0), i=1) == (1.0, 0.0)
        assert run(a=np.arange(3.0), i=50) == (-1.0, 3.0)
        with pytest.raises(IndexError, match=r"model\.py:7: an index into 'a'"):
            run(a=np.arange(3.0), i=-(10**9))
        with pytest.raises(IndexError, match="'b'"):
            run(a=np.arange(1.0), i=5)


def test_code_follows_nodes_not_paths():
    i = build.var("i")
    value = at("a", build.checked(i, build.size("a", 0), "a"))
    for level in range(1500):
        value = build.select(build.op("lt", i, build.const(level)), value + 1, value - 2)
    run, _ = both([value], (i,), [Buffer("a", F64, 1)])
    assert run(a=np.zeros(3), i=2) == (1497 - 6,)


class RandomProgram:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.variables = [build.var(f"v{n}", dtype) for n, dtype in enumerate(REALS)]
        self.loops = 0

    def value(self, dtype, known, depth=3):
        rng = self.rng
        if depth == 0 or rng.random() < 0.15:
            return build.cast(rng.choice([*known, build.const(rng.choice(samples(dtype)), dtype)]), dtype)
        if rng.random() < 0.15:
            return build.select(*(self.value(kind, known, depth - 1) for kind in ("bool", dtype, dtype)))
        name, signature = rng.choice(list(EXACT.items()))
        operand = dtype if dtype in signature.operands else rng.choice(signature.operands)
        args = [self.value(operand, known, depth - 1) for _ in range(signature.arity)]
        if name == "powi":
            args[1] = build.cast(args[1], "int8")
        # The sign of a NaN is not promised.
        return build.cast(args[0] if name in ("signbit", "copysign") else build.op(name, *args), dtype)

    def block(self, known, depth, in_loop=False):
        return tuple(
            stmt for _ in range(self.rng.randint(2, 4)) for stmt in self.statements(known, depth, in_loop)
        )

    def statements(self, known, depth, in_loop):
        rng = self.rng
        kind = rng.choice(["assign", "assign", "if", "for", "while", "jump"]) if depth else "assign"
        condition = self.value("bool", known)
        if kind == "if":
            return [
                If(condition, self.block(known, depth - 1, in_loop), self.block(known, depth - 1, in_loop))
            ]
        if kind == "jump" and in_loop:
            return [If(condition, (rng.choice([Break(), Continue()]),))]
        self.loops += 1
        counter = build.var(f"%loop{self.loops}")
        if kind == "for":
            stop = build.op("mod", self.value("int64", known), build.const(4))
            body = self.block([*known, counter], depth - 1, True)
            return [For(Axis(counter.value, build.const(rng.randint(-1, 1)), stop), body, rng.random() < 0.5)]
        if kind == "while":
            body = (Assign(counter.value, counter + 1), *self.block([*known, counter], depth - 1, True))
            return [Assign(counter.value, build.ZERO), While(build.op("lt", counter, build.const(3)), body)]
        target = rng.choice(self.variables)
        return [Assign(target.value, self.value(target.dtype, known))]


@pytest.mark.parametrize("seed", range(40))
def test_random_programs(seed):
    maker = RandomProgram(seed)
    variables = maker.variables
    runs = both(variables, variables, body=maker.block(variables, 3))
    for _ in range(3):
        agree(runs, variables, **{var.value: maker.rng.choice(samples(var.dtype)) for var in variables})
