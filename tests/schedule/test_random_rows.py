"""Random code for one point, which shares values between branches and loops, against the reference."""

import random

import numpy as np
import pytest

from isotach.backends.interpreter import Frame, Interpreter
from isotach.ir import Assign, Axis, For, If, Names, While, build, walk
from isotach.schedule.choices import Choices
from isotach.schedule.lowering import cleanup, vectors
from tests.ir.shorthand import Array, a, above, b, c, costly, each, i, kernel, out, put, real, table, wet
from tests.seeds import seeds
from tests.transforms.running import Compiled, assert_same

VARIABLES = [build.var(f"%x{number}", "float64") for number in range(3)]
# It holds a wild index wherever `wet` is false.
wild, count = Array("wild", "int64"), Array("count", "int64")
# Three levels of each point, of which a variable and an array each name one.
layers, LEVEL, level = Array("layers"), build.var("%level"), Array("level", "int64")
scattered, flags = Array("scattered"), Array("flags", "bool")


class Point:
    def __init__(self, rng, has_routines=False):
        self.rng, self.names, self.has_routines = rng, Names(), has_routines
        self.values = [a[i], b[i], a[0], a[table[i]], c[i], out[i], *VARIABLES]
        self.has_levels = rng.random() < 0.5

    def condition(self):
        return self.rng.choice([wet[i], wet[0], above(self.value(0), 0.5), above(self.value(0), 0.9)])

    def value(self, depth):
        rng = self.rng
        if not depth:
            return rng.choice(self.values[-5:] if rng.random() < 0.5 else self.values)
        x, y, term = self.value(depth - 1), self.value(rng.randrange(depth)), self.names.fresh("term")
        length = rng.choice([count[i], count[0]])
        forms = [
            (x + y) * real(0.5),
            build.blend(self.condition(), *rng.sample([x, costly(y)], 2)),
            build.blend(self.condition(), *rng.sample([x, costly(y)], 2)),
            build.select(self.condition(), x, y),
            build.select(wet[i], b[wild[i]] * x, y),
            build.reduce("max", term, 0, length + 1, a[build.var(term)] * self.value(0)),
        ]
        if self.has_levels:
            forms = [*forms[: rng.choice([1, 6])], self.layer() * x, self.layer() - self.layer()]
        elif rng.random() < 0.7:
            forms = [forms[0], forms[1], x - y]
        if self.has_routines:
            forms += [build.op(rng.choice(["tanh", "sin"]), x) + build.op("tanh", y)] * len(forms)
        value = rng.choice(forms)
        if len(walk([value])) < 60:
            self.values.append(value)
        return value

    def layer(self):
        at = self.rng.choice([LEVEL, level[i], count[i]]) + self.rng.randrange(2)
        return layers[self.rng.choice([at, build.checked(at, build.const(4), "layers")]), i]

    def block(self, depth, stores=True):
        return tuple(s for _ in range(self.rng.randint(1, 3)) for s in self.statement(depth, stores))

    def choices(self, stores):
        """Statements with the same conditions, and work in common."""
        rng, outer, inner, rate = self.rng, self.condition(), self.condition(), costly(self.value(0))
        flips, found = rng.random() < 0.3, []
        for target in rng.sample([*VARIABLES, *[c[i], out[i]] * stores], rng.randint(2, 3)):
            sides = [build.blend(inner, rate * self.value(0), self.value(0)), self.value(rng.randrange(2))]
            value = build.blend(outer, *sides[:: -1 if flips else 1])
            found.append(Assign(target.value, value) if target.op == "var" else put(target, value))
        return found

    def statement(self, depth, stores):
        rng, name = self.rng, self.names.fresh("counter")
        kind = rng.choice(["assign", "store"] + (["if", "eager"] * 2 + ["for", "while"]) * bool(depth))
        if self.has_levels and rng.random() < 0.2:
            moved = build.op("mod", rng.choice([LEVEL, level[i], count[0]]) + 1, build.const(3))
            return [put(level[i], moved) if stores and rng.random() < 0.5 else Assign(LEVEL.value, moved)]
        if stores and rng.random() < 0.05:
            return [put(scattered[table[i]], self.value(1)), put(flags[table[i]], self.condition())]
        if rng.random() < 0.15:
            return self.choices(stores)
        if kind in ("if", "eager"):
            sides = (self.block(depth - 1, stores and kind == "if") for _ in range(rng.randint(1, 2)))
            return [If(self.condition(), *sides, eager=kind == "eager")]
        if kind == "for":
            axis = Axis(name, build.ZERO, rng.choice([count[i], count[0]]))
            return [For(axis, self.block(depth - 1, stores), rng.random() < 0.5)]
        if kind == "while":
            goes_on = build.op("and", build.compare("lt", build.var(name), 3), self.condition())
            body = *self.block(depth - 1, stores), Assign(name, build.var(name) + 1)
            return [Assign(name, build.ZERO), While(goes_on, body)]
        value = self.value(rng.randint(1, 2))
        return [
            put(rng.choice([c, out])[i], value)
            if kind == "store" and stores
            else Assign(rng.choice(VARIABLES).value, value)
        ]


def outcome(runner, length):
    rng = np.random.default_rng(length)
    arrays = {name: rng.random(length) for name in ("a", "b", "c", "out", "scattered")}
    arrays |= {
        "wet": rng.random(length) < 0.5,
        "table": rng.permutation(length),
        "count": rng.integers(0, 3, length),
        "level": np.arange(length) // 7 % 3,
        "layers": rng.random((4, length)),
        "flags": rng.random(length) < 0.5,
    }
    arrays["wild"] = np.where(arrays["wet"], arrays["table"], 1 << 40)
    runner.run(Frame(dict(arrays), {"n": length}))
    return arrays


def random_row(seed, has_routines=False):
    point = Point(random.Random(seed), has_routines)
    firsts = (Assign(var.value, first) for var, first in zip(VARIABLES, (a[i], b[0], real(0.7)), strict=True))
    last = put(out[i], sum(VARIABLES, out[i]))
    body = *point.block(2 + (seed % 3 == 0)), *point.block(1)
    return kernel(each(*firsts, Assign(LEVEL.value, level[i]), *body, last))


@pytest.mark.parametrize("seed", seeds(16))
def test_a_random_row_agrees_with_the_reference(seed, monkeypatch):
    monkeypatch.setattr(vectors, "is_mostly_routines", lambda nodes: seed % 2)
    program = random_row(seed)
    compiled = Compiled(program, Choices(), 1)
    for length in (3, 8, 13, 21, 70):
        assert_same(outcome(compiled, length), outcome(Interpreter(program), length))


@pytest.mark.parametrize("seed", seeds(8))
def test_calls_that_run_together_give_the_bits_of_calls_in_turn(seed, monkeypatch):
    monkeypatch.setattr(vectors, "is_mostly_routines", lambda nodes: seed % 2)
    program = random_row(seed, has_routines=True)
    together = Compiled(program, Choices(), 1)
    found = [outcome(together, length) for length in (3, 21)]
    monkeypatch.setattr(cleanup, "bundled", lambda block: block)
    in_turn = Compiled(program, Choices(), 1)
    for arrays in found:
        assert_same(arrays, outcome(in_turn, len(arrays["a"])))
