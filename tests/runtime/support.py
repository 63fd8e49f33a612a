"""Hand-built programs, and a front end for them that binds keyword arguments by name."""

import numpy as np

from isotach.errors import Location
from isotach.ir import Axis, Buffer, Kernel, Parallel, Program, Store, axis_name, build
from isotach.runtime import native
from isotach.runtime.binding import ArrayInput, Binding, ObjectInput, ScalarInput, Source, Traced
from isotach.runtime.dispatch import Dispatcher

F64 = "float64"
HERE = Location("model.py", 7)


def argument(name):
    return Source("argument", name, name)


def by_name(program, guards=(), conditions=()):
    arrays = [b.name for b in program.buffers if b.kind == "argument" and not b.epoch]
    return Binding(
        tuple(guards),
        tuple(ArrayInput(argument(name), name) for name in arrays),
        tuple(ScalarInput(argument(var.value), var, (bool, int, float)) for var in program.scalars),
        tuple(ObjectInput(argument(name), name) for name in program.objects),
        tuple(conditions),
    )


class Fixed:
    """A callable whose tracer always gives the same answer. It counts the calls that Python had to bind."""

    def __init__(self, program, *, backend="cpu", entry=None, later=(), functions=(), **options):
        self.traced = Traced(program, (entry or by_name(program), *later), tuple(functions), **options)
        self.dispatcher = Dispatcher(self._trace, name=program.name, backend=backend)
        self.traces = self.slow_calls = 0

    def _trace(self, args, kwargs):
        self.traces += 1
        return self.traced

    def __call__(self, *args, **kwargs):
        encoded = self.dispatcher._encoded
        result = native.dispatch(encoded, args, kwargs) if encoded else native.MISSED
        if result is native.MISSED:
            self.slow_calls += 1
            result = self.dispatcher.call(args, kwargs)
        return result

    def lower(self, *args, **kwargs):
        return self.dispatcher.lower(args, kwargs)

    @property
    def variants(self):
        return len(self.dispatcher._variants)


def each_point(name, target, rank, value, loc=HERE, trim=0):
    """A kernel that stores `value(*indices)` all over `target`, less `trim` points at the ends of axis 0."""
    sizes = [build.size(target, dim) for dim in range(rank)]
    edges = [trim] + [0] * rank
    axes = tuple(Axis(axis_name(d), build.const(edges[d]), sizes[d] - edges[d]) for d in range(rank))
    indices = tuple(axis.var for axis in axes)
    return Kernel(
        name, (Parallel(axes, (Store(target, indices, value(*indices), loc=loc),), loc=loc),), loc=loc
    )


def at(name, *indices, dtype=F64):
    return build.load(name, dtype, indices)


def same_shape(rank, first, *others):
    sizes = [(build.size(first, dim), build.size(other, dim)) for other in others for dim in range(rank)]
    return [build.op("eq", a, b) for a, b in sizes]


def axpy(backend="cpu", name="axpy", loc=HERE):
    """out = a * factor + b, in two dimensions."""
    factor = build.var("factor", F64)
    kernel = each_point(name, "out", 2, lambda i, j: at("a", i, j) * factor + at("b", i, j), loc)
    program = Program(name, tuple(Buffer(n, F64, 2) for n in ("a", "b", "out")), (factor,), (kernel,))
    return Fixed(program, backend=backend, entry=by_name(program, conditions=same_shape(2, "out", "a", "b")))


def smooth_kernel(source, target):
    return each_point("smooth", target, 1, lambda i: at(source, i - 1) + at(source, i + 1), trim=1)


def numbers(*shape, seed=0):
    return np.random.default_rng(seed).random(shape)
