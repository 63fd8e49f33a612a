"""Seeded random IR programs. Unlike stencils, they update arrays in place at any offset."""

import random

import numpy as np

from isotach.ir import (
    Allocate,
    Assign,
    Axis,
    Break,
    Buffer,
    For,
    If,
    Kernel,
    Names,
    Parallel,
    Program,
    Store,
    While,
    axis_name,
)
from isotach.ir import build as b

REAL = "float64"
MARGIN = 2


class Generator:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.rank = rng.choice([1, 2, 2, 3, 3, 3])
        self.order = tuple(rng.sample(range(self.rank), self.rank))
        self.sizes = [b.var(f"n{dim}") for dim in range(self.rank)]
        self.shifty = [rng.choice([0, 0.15, 0.5]) for _ in range(self.rank)]
        self.names = Names()
        self.arguments = [f"a{n}" for n in range(rng.randint(2, 6))]
        self.outputs = self.arguments[: rng.randint(1, 3)]
        # Mostly, what is written is read only at the point itself, as in a stencil.
        self.in_place = rng.random() < 0.4
        dense = rng.random() < 0.8
        self.buffers = [
            Buffer(name, REAL, self.rank, order=self.order, dense=dense) for name in self.arguments
        ]
        self.temporaries = []

    def program(self):
        body = self.kernels(self.rng.randint(1, 5))
        if self.rng.random() < 0.25:
            body.append(For(Axis("%step", b.ZERO, b.const(2)), tuple(self.kernels(2))))
        if self.rng.random() < 0.3:
            body.append(self.outer_loop())
        scalars = (*self.sizes, b.var("s", REAL), b.var("flag", "bool"))
        return Program("random", tuple(self.buffers), scalars, tuple(body))

    def inputs(self, seed):
        rng = np.random.default_rng(seed)
        sizes = [int(rng.choice([1, 2, 3, 7, 19, 41])) + 2 * MARGIN for _ in self.sizes]
        arrays = {}
        for buffer in self.buffers[: len(self.arguments)]:
            shape = [sizes[dim] * (1 if buffer.dense or dim != self.order[-1] else 2) for dim in self.order]
            array = rng.uniform(-1, 1, shape)[..., :: 1 if buffer.dense else 2]
            arrays[buffer.name] = array.transpose(np.argsort(self.order))
        variables = {size.value: n for size, n in zip(self.sizes, sizes, strict=True)}
        return arrays, {**variables, "s": 0.37, "flag": bool(rng.integers(2))}

    def kernels(self, count):
        known, out = len(self.temporaries), []
        for _ in range(count):
            body = []
            for _ in range(self.rng.randint(1, 4)):
                body += self.new_temporary() if self.rng.random() < 0.45 else [self.nest()]
            out += [stmt for stmt in body if isinstance(stmt, Allocate)]
            out.append(Kernel("part", tuple(stmt for stmt in body if not isinstance(stmt, Allocate))))
        out.append(Kernel("last", (Parallel(axes := self.box(), (self.store(axes, self.outputs[0]),)),)))
        del self.temporaries[known or self.rng.randint(0, 3) :]
        return out

    def box(self, whole=False):
        axes = []
        for dim, size in enumerate(self.sizes):
            low, high = b.const(MARGIN), size - MARGIN
            chance = self.rng.random()
            if whole:
                low, high = b.ZERO, size
            elif chance < 0.07:
                high = low + 1
            elif chance < 0.14:
                low = high - 1
            elif chance < 0.25:
                low, high = low + self.rng.randint(0, 2), high - self.rng.randint(0, 2)
            axes.append(Axis(axis_name(dim), low, high))
        return tuple(axes)

    def new_temporary(self):
        name = self.names.fresh("t")
        self.buffers.append(Buffer(name, REAL, self.rank, "temporary"))
        whole = self.box(whole=True)
        point = tuple(axis.var for axis in whole)
        out = [
            Allocate(name, tuple(self.sizes)),
            Parallel(whole, (Store(name, point, self.value(whole, 2, 0)),)),
        ]
        if self.rng.random() < 0.6:
            out.append(Parallel(axes := self.box(), (self.store(axes, name),)))
        self.temporaries.append(name)
        return out

    def nest(self):
        axes = self.box()
        if self.rng.random() < 0.3:
            dim = self.rng.randrange(self.rank) if self.rng.random() < 0.3 else self.rank - 1
            rest = axes[:dim] + axes[dim + 1 :]
            body = tuple(Parallel(rest, self.block(axes, 1)) for _ in range(self.rng.randint(1, 3)))
            return For(axes[dim], body, self.rng.random() < 0.4)
        return Parallel(axes, self.block(axes, 2))

    def outer_loop(self):
        axes = self.box()
        count = self.rng.randint(1, self.rank)
        nest = Kernel("rows", (Parallel(axes[count:], self.block(axes, 1)),))
        for axis in reversed(axes[:count]):
            nest = For(axis, (nest,), self.rng.random() < 0.3)
        return nest

    def block(self, axes, depth):
        return tuple(stmt for _ in range(self.rng.randint(1, 2)) for stmt in self.statement(axes, depth))

    def statement(self, axes, depth):
        chance = self.rng.random()
        if chance < 0.2 and depth:
            orelse = self.block(axes, depth - 1) if self.rng.random() < 0.5 else ()
            return [If(self.condition(axes), self.block(axes, depth - 1), orelse, self.rng.random() < 0.8)]
        if chance < 0.26:
            total = b.var(self.names.fresh("total"), REAL)
            grow = Assign(total.value, total + b.const(0.4, REAL))
            stop = If(b.op("gt", total, self.read(axes, 1)), (Break(),))
            loop = While(b.op("lt", total, b.const(1.0, REAL)), (grow, stop))
            first = Assign(total.value, b.op("max", self.read(axes, 1), b.const(-2.0, REAL)))
            return [first, loop, Store(self.target(), tuple(axis.var for axis in axes), total)]
        return [self.store(axes, self.target())]

    def target(self):
        return self.rng.choice(self.outputs + self.temporaries * 2)

    def store(self, axes, name):
        indices = [axis.var for axis in axes]
        if self.in_place and self.rng.random() < 0.1:
            dim = self.rng.randrange(self.rank)
            indices[dim] = self.rng.choice([indices[dim] + 1, indices[dim] - 2, b.ONE])
        return Store(name, tuple(indices), self.value(axes, 3, 1))

    def condition(self, axes):
        chance, axis = self.rng.random(), self.rng.choice(axes)
        if chance < 0.15:
            return b.var("flag", "bool")
        if chance < 0.35:
            return b.op(
                self.rng.choice(["lt", "ge", "eq"]),
                axis.var,
                self.rng.choice([axis.start + 1, axis.stop - 1]),
            )
        return b.op("gt", self.read(axes, 1), self.read(axes, 1))

    def read(self, axes, reach):
        name = self.rng.choice(self.arguments + self.temporaries[-3:] * 3)
        indices = [axis.var for axis in axes]
        if reach and (self.in_place or name not in self.outputs):
            for dim, size in enumerate(self.sizes):
                if self.rng.random() < self.shifty[dim]:
                    indices[dim] += self.rng.choice([-2, -1, -1, 1, 1, 2])
                elif self.rng.random() < 0.01:
                    indices[dim] = self.rng.choice([b.ONE, size - 1 - indices[dim]])
                elif self.rng.random() < 0.03:
                    at = indices[dim]
                    behind = b.blend(b.op("lt", at, b.const(3)), at + size - 3, at - 3)
                    ahead = b.blend(b.op("lt", size - 5, at), at - size + 4, at + 4)
                    indices[dim] = self.rng.choice([behind, ahead, b.op("min", at + 4, size - 1)])
        return b.load(name, REAL, indices)

    def value(self, axes, depth, reach):
        chance = self.rng.random()
        if not depth or chance < 0.15:
            return self.read(axes, reach) if self.rng.random() < 0.9 else b.var("s", REAL)
        left, right = self.value(axes, depth - 1, reach), self.value(axes, depth - 1, reach)
        if chance < 0.25:
            return self.rng.choice([b.blend, b.select])(b.op("lt", left, right), left, self.read(axes, reach))
        if chance < 0.28:
            return self.reduction(axes, left)
        if chance < 0.36:
            return b.op("div", left, b.op("abs", right) + b.const(1.0, REAL))
        return b.op(self.rng.choice(["add", "add", "sub", "sub", "min", "max"]), left, right) * b.const(
            0.75, REAL
        )

    def reduction(self, axes, weight):
        name, dim = self.names.fresh("r"), self.rng.randrange(self.rank)
        indices = [axis.var for axis in axes]
        indices[dim] = b.var(name)
        term = b.load(self.rng.choice(self.arguments[-1:] + self.temporaries), REAL, indices)
        stop = self.rng.choice([self.sizes[dim], b.const(3)])
        mask = self.rng.choice([b.TRUE, b.TRUE, b.op("gt", term, b.const(-0.5, REAL))])
        combine, lanes = self.rng.choice(["add", "max"]), self.rng.choice([1, 1, 4])
        total = b.reduce(combine, name, b.ZERO, stop, term * weight, mask, lanes)
        return b.op("max", b.op("min", total, b.const(3.0, REAL)), b.const(-3.0, REAL))
