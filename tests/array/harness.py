"""Runs a snippet twice, on real arrays and through the array layer, and compares all that it did."""

import ast
import builtins
import copy
import math
import types
import warnings

import numpy as np
import pytest

from isotach import ir
from isotach.frontend.array import Builder, Symbolic, call, supports, to_host
from isotach.ir.verify import verify
from isotach.runtime.binding import ArrayInput, Binding, Guard, ScalarInput, Source, Traced
from isotach.runtime.dispatch import Dispatcher


class Routed:
    """A module or function whose calls go to the array layer, as they do in a program."""

    def __init__(self, builder, target):
        self.builder, self.target = builder, target

    def __getattr__(self, name):
        value = getattr(self.target, name)
        is_routed = isinstance(value, types.ModuleType) or (supports(value) and not isinstance(value, type))
        return Routed(self.builder, value) if is_routed else value

    def __call__(self, *args, **kwargs):
        return call(self.builder, self.target, args, kwargs)


def execute(source, names):
    """Run statements, and give the value of a final expression."""
    *statements, last = ast.parse(source).body
    if not isinstance(last, ast.Expr):
        statements, last = [*statements, last], ast.parse("None").body[0]
    exec(compile(ast.Module(statements, []), "<snippet>", "exec"), names)
    return eval(compile(ast.Expression(last.value), "<snippet>", "eval"), names)


def trace(source, inputs):
    builder = Builder("snippet")
    names = {"np": Routed(builder, np), "math": Routed(builder, math)}
    names |= {
        name: Routed(builder, getattr(builtins, name)) for name in ("min", "max", "len", "sum", "round")
    }
    names["to"] = lambda kind, *args: call(builder, kind, args)
    sources = {name: Source("argument", name, name) for name in inputs}
    arrays, scalars = [], []
    for name, value in inputs.items():
        if isinstance(value, np.ndarray):
            names[name] = builder.argument(name, value)
            arrays.append(ArrayInput(sources[name], name))
        else:
            names[name] = builder.scalar(name, value)
            steps = [sources[name].attribute(part) for part in ("real", "imag")]
            kind = type(value.real) if np.iscomplexobj(value) else type(value)
            found = steps if np.iscomplexobj(value) else [sources[name]]
            scalars += [
                ScalarInput(s, part, (kind,)) for s, part in zip(found, names[name].parts, strict=True)
            ]
    operands, rebuild = to_host(builder, execute(source, names))
    result = ir.ObjectRef("%result")
    number = builder.function(lambda *values: rebuild(values))
    builder.emit(ir.HostCall("library", number, "return", operands, (result,)))
    builder.emit(ir.Return(result))
    body, buffers = builder.finish()
    program = ir.Program("snippet", buffers, tuple(scalar.var for scalar in scalars), body)
    verify(program)
    arrays += [ArrayInput(Source("constant", array, name), name) for name, array in builder.constants.items()]
    guards = [
        Guard(sources[n], "predicate", holds) for n, holds in builder.layout_guards.items() if n in sources
    ]
    binding = Binding(tuple(guards), tuple(arrays), tuple(scalars), (), builder.conditions())
    return Traced(program, (binding,), tuple(builder.functions))


class Snippet:
    def __init__(self, source, backend="numpy"):
        self.source, self.traces = source, []
        self.dispatcher = Dispatcher(self._trace, name="snippet", backend=backend)

    def _trace(self, args, kwargs):
        self.traces.append(trace(self.source, kwargs))
        return self.traces[-1]

    def check(self, make_inputs, exact=False):
        """`make_inputs()` gives equal arguments each time, with their layouts and shared memory."""
        used = {node.id for node in ast.walk(ast.parse(self.source)) if isinstance(node, ast.Name)}
        theirs, ours = ({k: v for k, v in make_inputs().items() if k in used} for _ in range(2))
        names = {"np": np, "math": math, "to": lambda kind, *args: kind(*args), **theirs}
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            try:
                expected = execute(self.source, names)
            except (ValueError, TypeError, IndexError, ArithmeticError) as error:
                family = next(k for k in type(error).__mro__ if k.__module__ == "builtins")
                with pytest.raises(family):
                    self.dispatcher.call((), ours)
                return error
            result = self.dispatcher.call((), ours)
        assert_same(result, expected, exact)
        assert_same(list(ours.values()), list(theirs.values()), exact)
        for mine, reference in zip(leaves(result), leaves(expected), strict=True):
            assert shared(mine, ours) == shared(reference, theirs)
        return None


def leaves(value):
    return [leaf for item in value for leaf in leaves(item)] if isinstance(value, list | tuple) else [value]


def shared(value, inputs):
    """The inputs that `value` is a view of."""
    arrays = {name: array for name, array in inputs.items() if isinstance(array, np.ndarray)}
    return [name for name, array in arrays.items() if np.shares_memory(value, array)]


def assert_same(result, expected, exact=False):
    assert not isinstance(result, Symbolic)
    assert type(result) is type(expected)
    if isinstance(expected, list | tuple):
        for mine, reference in zip(result, expected, strict=True):
            assert_same(mine, reference, exact)
        return
    result, expected = np.asarray(result), np.asarray(expected)
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    if exact or expected.dtype.kind not in "fc":
        np.testing.assert_array_equal(result, expected)
    else:
        tolerance = 64 * np.finfo(expected.dtype).eps
        np.testing.assert_allclose(result, expected, rtol=tolerance, atol=tolerance)


def inputs(n=5, m=7):
    """The names that snippets use."""
    random = np.random.default_rng(n * 100 + m)
    normal = random.standard_normal
    values = {
        "a": normal((n, m)),
        "b": normal((n, m)),
        "c": normal((3, n, m)),
        "q": normal((n, n)) + n * np.eye(n),
        "u": normal(n),
        "v": normal(m),
        "w": normal(m),
        "f": normal((n, m)).astype(np.float32),
        "z": normal((n, m)) + 1j * normal((n, m)),
        "i": random.integers(-n, n, (n, m)) if n else np.zeros((0, m), int),
        "j": random.integers(0, n, 4).astype(np.int32) if n else np.zeros(0, np.int32),
        "y": random.integers(0, 256, (n, m)).astype(np.uint8),
        "mask": normal((n, m)) > 0,
        "holes": np.where(normal((n, m)) > 0.7, np.nan, normal((n, m))),
    }
    return copy.deepcopy(values) | {"k": 2, "x": 0.75, "s": np.float32(1.5), "g": 1 - 2j, "flag": True}
