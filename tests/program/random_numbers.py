"""Seeded random scalar code in which the type of a number depends on the data."""

import random
import textwrap

import numpy as np

PRELUDE = """\
import math
import numpy as np
import isotach as it

@it.callback
def pause(s):
    pass
"""
VARIABLES = ["x", "y", "s.dt"]
ATOMS = [
    *VARIABLES * 3,
    "0",
    "1",
    "-2",
    "0.0",
    "0.1",
    "2.5",
    "True",
    "n",
    "c",
    "a[0]",
    "a[1]",
    "a[2]",
    "b[1]",
]
NUMBERS = [
    *["min({0}, {1})", "max({0}, {1})", "({0} if {1} > {2} else {1})"] * 2,
    *["({0} + {1})", "({0} * {1})", "({0} - {1})", "({0} / {1})", "({0} // {1})", "({0} % {1})"],
    *["({0} or {1})", "(({0} > 0) + ({1} > 0.5))", "abs({0})", "(-{0})", "sum([{0}, 1])", "float({0})"],
    *[
        "math.sqrt({0})",
        "math.floor({0})",
        "np.maximum({0}, {1})",
        "np.abs({0})",
        "{0}.real",
        "round({0}, 1)",
    ],
    *["(b * {0})[1]", "np.where(b > 0, {0}, b)[0]", "np.full(2, {0})[1]", "np.clip(b, {0}, 3)[2]"],
    *["a[int({0} > 1)]", "np.array([{0}, {1}])[0]", "isinstance({0}, int)", "len(repr({0} > 0))"],
]


class Writer:
    def __init__(self, seed):
        self.pick = random.Random(seed).choice

    def number(self, depth=2):
        if depth == 0 or self.pick([True, False, False, False]):
            return f"({self.pick(ATOMS)})"
        return self.pick(NUMBERS).format(*(self.number(depth - 1) for _ in range(3)))

    def block(self, depth):
        count = self.pick([1, 2]) + 2 * (depth == 0)
        return textwrap.indent("\n".join(self.statement(depth) for _ in range(count)), "    ")

    def statement(self, depth):
        simple = [f"{self.pick(VARIABLES)} {self.pick(['=', '=', '+='])} {self.number()}"] * 6
        simple += [f"out[{self.pick('012')}] = {self.number()}", "pause(s)"]
        kind = self.pick(["simple"] * 4 + ["if", "for"] * (depth < 2))
        if kind == "if":
            return f"if {self.number(1)} > {self.number(1)}:\n{self.block(depth + 1)}"
        if kind == "for":
            return f"for _ in range({self.pick(['n', 'int(a[0] > 0)'])}):\n{self.block(depth + 1)}"
        return self.pick(simple)

    def module(self):
        start = f"    x, y = {self.number(1)}, {self.number(1)}\n".replace("(x)", "(0)").replace(
            "(y)", "(0.0)"
        )
        return f"{PRELUDE}\ndef main(s, a, b, out, n, c):\n{start}{self.block(0)}\n    return x, y\n"


def arguments(seed, call):
    """The arrays and numbers for `main`. Their types follow the seed alone."""
    kinds, rng = random.Random(seed), np.random.default_rng([seed, call])
    types = kinds.choice(["f8", "f8", "f4", "i8"]), kinds.choice(["f8", "f8", "f4"])
    a, b = (rng.choice([-1.5, 0.0, 0.25, 1.0, 3.0], 3).astype(dtype) for dtype in types)
    return a, b, np.zeros(3), int(rng.integers(3)), float(rng.choice([0.0, 0.7]))
