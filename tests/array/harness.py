"""Runs a snippet twice, in plain Python and as a program, and compares all that it did."""

import ast
import linecache
import math
import textwrap
import warnings
import zlib

import numpy as np
import pytest

import isotach as it


def as_function(source, names):
    """A function of those of `names` that the statements use. It returns the value of a final expression."""
    tree = ast.parse(source)
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    parameters = [name for name in names if name in used]
    if isinstance(tree.body[-1], ast.Expr):
        tree.body[-1] = ast.Return(tree.body[-1].value)
    text = f"def snippet({', '.join(parameters)}):\n{textwrap.indent(ast.unparse(tree), '    ')}\n"
    file = f"<snippet {zlib.crc32(text.encode())}>"
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    scope = {"np": np, "math": math}
    exec(compile(text, file, "exec"), scope)
    return scope["snippet"], parameters


def execute(source, names):
    function, parameters = as_function(source, names)
    return function(*(names[name] for name in parameters))


class Snippet:
    def __init__(self, source, backend="numpy"):
        self.source, self.backend, self.program = source, backend, None

    def check(self, make_inputs, exact=False):
        """`make_inputs()` gives equal arguments each time, with their layouts and shared memory.

        Returns the error that both raised, if any.
        """
        function, parameters = as_function(self.source, make_inputs())
        self.program = self.program or it.program(function, backend=self.backend, strict=True)
        theirs, ours = ({k: v for k, v in make_inputs().items() if k in parameters} for _ in range(2))
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            try:
                expected = function(**theirs)
            except (ValueError, TypeError, IndexError, ArithmeticError) as error:
                family = next(k for k in type(error).__mro__ if k.__module__ == "builtins")
                with pytest.raises(family):
                    it.program(function, backend=self.backend)(**ours)
                return error
            result = self.program(**ours)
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
    return values | {"k": 2, "x": 0.75, "s": np.float32(1.5), "g": 1 - 2j, "flag": True}
