"""Every operation and cast in every type, and the constants that the printer treats apart."""

import math

from isotach.ir import build as b
from isotach.ir.ops import ELEMENTWISE
from isotach.ir.types import COMPLEX_PART, FLOATS, INTEGERS, REALS, integer_limits
from tests.math.harness import operand


def operations():
    for name, (arity, dtypes, *_) in ELEMENTWISE.items():
        for dtype in dtypes:
            if name == "powi":
                yield from (b.op(name, operand(0, dtype), operand(1, n)) for n in ("int8", "uint64"))
            else:
                yield b.op(name, *(operand(n, dtype) for n in range(arity)))


def casts():
    return [b.cast(operand(0, source), target) for source in REALS for target in REALS if source != target]


def with_constants():
    for dtype in FLOATS:
        x = operand(0, dtype)
        for value in (0.0, -0.0, -1.5, math.inf, math.nan):
            for name in ("min", "max"):
                yield from (b.op(name, x, b.const(value, dtype)), b.op(name, b.const(value, dtype), x))
        yield from (b.op("sub", x, b.const(value, dtype)) for value in (0.1, -1e-45, 5e-324, 1e22, -math.inf))
    for dtype in INTEGERS:
        low, high = integer_limits(dtype)
        for value in (0, 8, 7, -1, low, high):
            yield from (b.op(name, operand(0, dtype), b.const(value, dtype)) for name in ("floordiv", "mod"))


def choices():
    flag, single, double = operand(0, "bool"), operand(1, "float32"), operand(2, "float64")
    for dtype in REALS:
        yield b.blend(flag, operand(1, dtype), operand(2, dtype))
    small, large = b.op("lt", single, b.const(1, "float32")), b.op("gt", double, b.const(2, "float64"))
    mixed = b.op("or", b.op("and", small, b.op("not", large)), flag)
    yield from (mixed, b.blend(mixed, single, -single), b.blend(mixed, double, b.cast(single, "float64")))
    yield b.blend(b.blend(small, large, flag), double, -double)
    for dtype, part in COMPLEX_PART.items():
        z = operand(0, dtype)
        yield b.complex_(b.imag(z), b.op("neg", b.real(z)))
        yield b.complex_(operand(0, part), operand(1, part))


CASES = list(dict.fromkeys([*operations(), *casts(), *with_constants(), *choices()]))


def describe(root):
    return f"{root!r} of {[arg.dtype for arg in root.args]} giving {root.dtype}"
