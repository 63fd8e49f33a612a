"""Plain Python is the oracle: a program must return, raise, print and change just what its function does."""

import contextlib
import dataclasses
import inspect
import io
import os
import zlib

import numpy as np

import isotach as it
from isotach.ir.verify import verify

# ISOTACH_TEST_SCALE=10 runs every example as generated code, and ten times the random programs.
SCALE = int(os.environ.get("ISOTACH_TEST_SCALE", "1"))


@dataclasses.dataclass
class Winds:
    u: np.ndarray
    v: np.ndarray


@dataclasses.dataclass
class Air:
    t: np.ndarray
    winds: Winds
    tracers: dict
    levels: list
    time: float = 0.0
    count: int = 0
    scheme: str = "upwind"
    damp: bool = True
    extra: np.ndarray | None = None


def air(size=6, seed=0):
    u, v, t, qv, qc, old, new = np.random.default_rng(seed).random((7, size)).tolist()
    return Air(
        np.array(t),
        Winds(np.array(u), np.array(v)),
        {"qv": np.array(qv), "qc": np.array(qc)},
        [np.array(old), np.array(new)],
    )


# An example's arguments are chosen by the names of its parameters.
ARGUMENTS = {
    "a": lambda: np.linspace(1.0, 2.0, 6),
    "b": lambda: np.array([3.0, -1.0, 4.0, -1.5, 5.0, 9.0]),
    "m": lambda: np.arange(12.0).reshape(3, 4),
    "single": lambda: np.linspace(1.0, 2.0, 6, dtype=np.float32),
    "n": lambda: 3,
    "zero": lambda: 0,
    "x": lambda: 0.3,
    "flag": lambda: True,
    "name": lambda: "qv",
    "s": air,
    "log": list,
}


def snapshot(value, seen):
    """A value's types, bits and sharing of objects, in a form that compares with `==`."""
    if isinstance(value, bool | int | float | complex | str | np.generic | type(None) | type):
        return type(value).__name__, repr(value)
    if isinstance(value, tuple):
        return type(value).__name__, [snapshot(item, seen) for item in value]
    # Two equal views count as one, as a program makes a view anew each time that Python needs it.
    key = (value.ctypes.data, value.shape, value.strides) if isinstance(value, np.ndarray) else id(value)
    if key in seen:
        return "again", seen[key][0]
    seen[key] = len(seen), value
    if isinstance(value, np.ndarray):
        return str(value.dtype), value.shape, repr(value.tolist())
    if isinstance(value, list):
        return [snapshot(item, seen) for item in value]
    if isinstance(value, dict):
        return [(key, snapshot(item, seen)) for key, item in value.items()]
    if (hasattr(value, "__dict__") and not callable(value)) or getattr(value, "is_model", False):
        return type(value).__name__, snapshot(vars(value), seen)
    return type(value).__name__ if callable(value) else repr(value)


def outcome(function, args):
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed), np.errstate(all="ignore"):
        try:
            result = function(*args)
        except Exception as error:
            result = type(error)
    return printed.getvalue(), snapshot((result, *args), {})


def check(function, make=None, backend="numpy", callbacks=None, calls=2):
    """Call the function and its program on equal arguments, several times over."""
    names = inspect.signature(function).parameters
    make = make or (lambda: [ARGUMENTS[name]() for name in names])
    program, ours, theirs = it.program(function, backend=backend), make(), make()
    lowered = program.lower(*ours)
    verify(lowered.program)
    for _ in range(calls):
        got, expected = outcome(program, ours), outcome(function, theirs)
        assert got == expected, f"\n{got}\n{expected}"
    if callbacks is not None:
        assert len(lowered.callbacks) == callbacks, [(c.name, c.reason) for c in lowered.callbacks]
    return program


def backends_for(name):
    """Generated code costs a compiler run, so only some examples get it."""
    return ["numpy", "cpu"] if SCALE > 1 or zlib.crc32(name.encode()) % 6 == 0 else ["numpy"]


class Examples(list):
    """A decorator that collects examples, with the number of callbacks that each may have."""

    def __call__(self, function=None, *, callbacks=0):
        if function is None:
            return lambda function: self(function, callbacks=callbacks)
        self += [(function, backend, callbacks) for backend in backends_for(function.__name__)]
        return function

    def ids(self):
        return [f"{function.__name__}-{backend}" for function, backend, _ in self]
