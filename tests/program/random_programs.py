"""Seeded random Python: control flow, objects, aliasing, swaps and callbacks, over small arrays."""

import linecache
import random

import numpy as np

PRELUDE = """\
import contextlib, pickle
import numpy as np
import isotach as it

class Box:
    def __init__(self, p, w):
        self.p, self.w = p, w

    @property
    def twice(self):
        return self.p * 2.0

    def mix(self, other, weight=0.5):
        self.p[:] = weight * self.p + 0.25 * other
        return self.w

class Scope:
    def __init__(self, s):
        self.s = s

    def __enter__(self):
        self.s.k = (self.s.k + 1) % 7

    def __exit__(self, kind, error, trace):
        self.s.w = self.s.w * 0.5 + (1.0 if kind is None else 2.0)

@it.callback
def note(s, *values):
    s.log.append([np.array(value).tolist() for value in values])

@it.callback
def meddle(s):
    s.k = (s.k + 2) % 5
    s.w = 0.5 * s.w + float(s.p[0])
    s.p, s.box.p = s.box.p, s.p
    s.d["u"] = s.d["u"] * 0.5

@it.callback
def measure(a):
    a[-1] = 0.25
    return float(a[0])

@it.callback
def hide(value):
    return pickle.loads(pickle.dumps(value))
"""
ARRAYS = ["a", "b", "c", "s.p", "s.q", "s.box.p", "s.d['u']", "s.d['v']", "s.pair[0]", "s.pair[1]", "o.p"]
FLOATS = ["x", "y", "s.w", "s.box.w", "o.w"]
INTEGERS = ["i", "j", "s.k"]
SIZE = 5


class Writer:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.has_callbacks = self.rng.random() < 0.5
        self.has_python = self.has_callbacks and self.rng.random() < 0.5
        # Few names make for many collisions.
        self.arrays = self.rng.sample(ARRAYS, self.rng.randint(2, 6))
        self.helpers = 0
        self.counters = []

    def pick(self, *makers):
        return self.rng.choice(makers)()

    def name(self):
        return self.rng.choice(self.arrays)

    def integer(self):
        name = self.rng.choice(INTEGERS + self.counters * 2)
        return self.rng.choice(
            [name, name, f"({name} + {self.rng.randint(1, 3)}) % 4", str(self.rng.randint(0, 3))]
        )

    def number(self, depth=1):
        makers = [
            lambda: self.rng.choice(FLOATS),
            lambda: self.rng.choice(["0.5", "0.25", "-0.75", "1.0"]),
            lambda: f"float({self.name()}[{self.integer()} % {SIZE}])",
            lambda: f"0.125 * ({self.integer()})",
        ]
        if depth:
            makers += [
                lambda: f"({self.number(0)} {self.rng.choice('+-*')} {self.number(0)})",
                lambda: f"({self.number(0)} if {self.condition(0)} else {self.number(0)})",
                lambda: f"min({self.number(0)}, {self.number(0)})",
            ]
            makers += [lambda: f"measure({self.name()})"] * self.has_callbacks
            makers += [lambda: f"hide({self.number(0)})"] * self.has_python
        return self.pick(*makers)

    def array(self):
        return self.pick(
            lambda: f"{self.name()} * {self.number()}",
            lambda: f"0.5 * ({self.name()} + {self.name()}[::-1])",
            lambda: f"np.minimum({self.name()}, {self.name()} - {self.number()})",
            lambda: f"{self.name()}.copy()",
            lambda: "s.box.twice",
        )

    def condition(self, depth=1):
        makers = [
            lambda: f"{self.number(0)} > {self.number(0)}",
            lambda: f"{self.integer()} {self.rng.choice(['<', '==', '!='])} {self.integer()}",
            lambda: f"{self.name()}[1] < {self.name()}[2]",
            lambda: "s.flag",
        ]
        if depth:
            makers += [
                lambda: (
                    f"({self.condition(0)} {self.rng.choice(['and', 'or', 'and not'])} {self.condition(0)})"
                ),
            ]
        return self.pick(*makers)

    def permutation(self):
        names = self.rng.sample(self.arrays, self.rng.randint(2, min(3, len(self.arrays))))
        return f"{', '.join(names)} = {', '.join(names[1:] + names[:1])}"

    def simple(self):
        makers = [
            lambda: f"{self.name()}[:] = {self.array()}",
            lambda: f"{self.name()}[1:] = {self.name()}[:-1] + {self.number()}",
            lambda: (
                f"{self.name()} {self.rng.choice(['+=', '*='])} "
                f"{self.rng.choice([self.name(), self.number()])}"
            ),
            lambda: f"{self.name()}[{self.integer()} % {SIZE}] = {self.number()}",
            lambda: f"{self.name()} = {self.array()}",
            lambda: f"{self.name()} = {self.name()}{self.rng.choice(['', '', '[::-1]'])}",
            self.permutation,
            self.permutation,
            lambda: f"{self.rng.choice(FLOATS)} {self.rng.choice(['=', '+='])} {self.number()}",
            lambda: f"{self.rng.choice(INTEGERS)} = {self.integer()}",
            lambda: self.rng.choice(["x, y = y, x", "i, j = j, (i + j) % 5", "s.flag = not s.flag"]),
            lambda: self.rng.choice([f"o = Box({self.name()}, {self.number()})", "o = s.box", "s.box = o"]),
            lambda: f"y = {self.rng.choice(['o', 's.box'])}.mix({self.name()})",
        ]
        if self.helpers:
            helper = f"helper{self.rng.randrange(self.helpers)}"
            makers += [
                lambda: f"{self.name()}, x = {helper}(s, {self.name()}, {self.name()}, {self.number()}, j)"
            ] * 2
        if self.has_callbacks:
            makers += [
                lambda: f"note(s, {self.name()}, {self.number()}, {self.integer()})",
                lambda: "meddle(s)",
            ]
        if self.has_python:
            makers += [lambda: f"{self.name()} = hide({self.name()})", lambda: f"print({self.number()})"]
        return [self.pick(*makers)]

    def exit(self, in_loop):
        ways = [f"return {self.name()}, {self.number()}", "raise ValueError('stop')"]
        return self.rng.choice(ways + ["break", "continue"] * 2 * in_loop)

    def statement(self, depth, in_loop):
        kind = self.rng.random() if depth else 1.0
        if kind < 0.12:
            lines = [f"if {self.condition()}:", *self.block(depth - 1, in_loop)]
            return lines + (["else:", *self.block(depth - 1, in_loop)] if self.rng.random() < 0.5 else [])
        if kind < 0.18:
            return [f"if {self.condition()}:", f"    {self.exit(in_loop)}"]
        if kind < 0.34:
            counter = f"n{len(self.counters)}"
            numbers = self.rng.choice(
                ["range(n)", "range(3)", f"range({self.integer()})", "range(n, 0, -1)", "(0, 2)"]
            )
            head = [f"for {counter} in {numbers}:"]
            if self.rng.random() < 0.25:
                head = [f"{counter} = 0", f"while {counter} < n:", f"    {counter} += 1"]
            self.counters.append(counter)
            lines = head + self.block(depth - 1, True)
            self.counters.pop()
            return lines + (["else:", *self.block(0, in_loop)] if self.rng.random() < 0.1 else [])
        if kind < 0.37:
            return ["with Scope(s):", *self.block(depth - 1, in_loop)]
        if kind < 0.39:
            return ["try:", *self.block(depth - 1, in_loop), "finally:", "    s.q[0] += 1.0"]
        if kind < 0.42 and self.has_python:
            return ["try:", *self.block(depth - 1, in_loop), "except ValueError:", *self.block(0, in_loop)]
        return self.simple()

    def block(self, depth, in_loop, most=3):
        count = self.rng.randint(1, most)
        return ["    " + line for _ in range(count) for line in self.statement(depth, in_loop)]

    def function(self, name, depth, most):
        start = [f"def {name}(s, a, b, x, n):", "    c, y, i, j, o = a * 0.5, 0.5, 0, n, Box(b, x)"]
        body = self.block(depth, False, most) + self.block(depth, False, most)
        return [*start, *body, f"    return {self.name()}, {self.number(0)}", ""]

    def module(self):
        lines = []
        for _ in range(self.rng.randint(0, 2)):
            lines += self.function(f"helper{self.helpers}", 1, 2)
            self.helpers += 1
        return PRELUDE + "\n".join(lines + self.function("main", 3, 3))


def load(text, label):
    """The names that a module with this text defines."""
    linecache.cache[label] = (len(text), None, text.splitlines(keepends=True), label)
    names = {"__name__": "generated"}
    exec(compile(text, label, "exec"), names)
    return names


class Model:
    pass


def arguments(names, seed):
    """In one call of three, some of the arrays are the same one, or overlap."""
    rng = random.Random(seed)
    arrays = [row.copy() for row in np.random.default_rng(seed).random((9, SIZE))]
    if seed % 3 == 2:
        wide = np.linspace(0.0, 1.0, SIZE + 1)
        first, second, third, fourth = rng.sample(range(9), 4)
        arrays[first], arrays[third], arrays[fourth] = arrays[second], wide[1:], wide[:-1]
    s = Model()
    a, b, s.p, s.q, inner, u, v, *s.pair = arrays
    s.box, s.d, s.log = names["Box"](inner, 0.75), {"u": u, "v": v}, []
    s.w, s.k, s.flag = rng.random(), rng.randint(0, 3), rng.random() < 0.5
    return [s, a, b, rng.random(), rng.randint(0, 3)]
