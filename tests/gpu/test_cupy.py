"""CuPy's functions in programs; and the imitation beside the real package, which needs no device."""

import inspect
import re
from functools import reduce

import numpy as np
import pytest

import isotach as it
from isotach.frontend.array import cupy_names, supports
from tests.gpu import imitation
from tests.gpu.support import assert_same_bits
from tests.gpu.test_programs import numbers


def cupys(name):
    def function(*args, **kwargs):
        raise AssertionError("it ran in Python")

    function.__module__, function.__qualname__ = "cupy._core", name
    function.__code__ = function.__code__.replace(co_qualname=name)
    return function


def test_cupys_functions_compile_as_numpys(cupy):
    cupy.where, cupy.zeros_like = cupys("where"), cupys("zeros_like")
    where, zeros_like = cupy.where, cupy.zeros_like
    clipped = it.program(lambda a: where(a > 0.5, a, zeros_like(a)), "cuda", strict=True)
    assert_same_bits(clipped(cupy.asarray(a := numbers(9))), np.where(a > 0.5, a, 0))


def test_cupys_ufuncs_compile_as_numpys(cupy):
    cupy.sqrt = sqrt = type("ufunc", (), {"__module__": "cupy._core._kernel", "__call__": cupys("sqrt")})()
    root = it.program(lambda a: sqrt(a), "cuda", strict=True)
    assert_same_bits(root(cupy.asarray(a := numbers(9))), np.sqrt(a))


def test_functions_that_mean_something_else_do_not_compile_as_numpys(cupy):
    cupy.take, cupy.sum = cupys("take"), lambda a: 0
    assert not supports(cupy.take)
    assert not supports(cupy.sum)


def test_the_real_package_has_the_functions_that_compile():
    cupy = pytest.importorskip("cupy")
    for name in (*cupy_names._FUNCTIONS, "sqrt", "abs", "maximum", "matmul"):
        assert cupy_names.numpy_twin(getattr(cupy, name)) is getattr(np, name)


def test_the_imitation_has_only_what_the_real_package_has():
    real, ours = pytest.importorskip("cupy"), imitation.Cupy()
    for path in ("cuda", "cuda.runtime", "cuda.driver"):
        theirs, mine = (reduce(getattr, path.split("."), root) for root in (real, ours))
        for name, member in vars(mine).items():
            # Cython puts a function's signature at the start of its docstring.
            found = re.match(rf"{name}\((.*?)\)", getattr(theirs, name).__doc__ or "")
            if found and path != "cuda":
                inspect.signature(member).bind(*filter(None, found[1].split(",")))
    for name in imitation.TRANSFORMS:
        theirs, numpys = (inspect.signature(getattr(xp.fft, name)).parameters for xp in (real, np))
        assert list(theirs)[:4] == list(numpys)[:4]
    for name in ("Stream", "Graph", "UnownedMemory", "MemoryPointer"):
        members = {member for member in vars(getattr(imitation, name)) if member[0] != "_"} - {"queue"}
        assert members <= set(dir(getattr(real.cuda, name)))
    assert real.ndarray.__weakrefoffset__
    for kind in (real.ndarray, ours.ndarray):
        with pytest.raises(ValueError, match="Unsupported dtype"):
            kind((0,), np.dtype("M8[s]"), None, None)
    assert all(
        hasattr(real.ndarray, name) for name in vars(imitation.Array).keys() - {"contents"} if name[0] != "_"
    )
    assert not hasattr(real.ndarray, "__array_interface__")
