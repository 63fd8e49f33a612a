"""The idioms of models that are written in NumPy."""

import collections
import contextlib
import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest

import isotach as it
from tests.program.harness import Examples, check

example = Examples()


@example
def ends_a_slice_in_or_none(a):
    total = np.zeros(5)
    for side in range(2):
        total += a[side : side - 1 or None]
    return total


@example
def returns_a_named_tuple_of_its_own(a, b):
    pair = collections.namedtuple("Pair", ["first", "second"])(a + b, a - b)
    return pair, pair.second, pair._fields


@example
def gets_a_real_array_itself_back(a, b, x):
    a.conj()[0] = 7.0
    np.conj(b)[0] = 7.0
    return b.conjugate() is b, b.squeeze() is b, x.conjugate(), (x * 1j).conjugate(), (a > 0).conj()


@example(callbacks=None)
def writes_to_the_imaginary_part_of_reals(a):
    a.imag[0] = 1.0


@example
def gathers_out_of_range_for_nothing(a, b):
    return np.zeros_like(a[b.astype(int)])


@contextlib.contextmanager
def editable(*arrays):
    before, copies = [array.flags.writeable for array in arrays], []
    try:
        for array in arrays:
            array = array.copy()
            array.flags.writeable = True
            copies.append(array)
        if len(copies) == 1:
            yield copies[0]
        else:
            yield copies
    finally:
        for array, flag in zip(copies, before, strict=False):
            array.flags.writeable = flag


def with_flag(array, flag):
    array.flags.writeable = flag
    return array


def updated(array, key, value):
    with editable(array) as result:
        result[key] = value
    return result


@example
def edits_copies(a, b):
    with editable(a, b) as (first, second):
        first[1:] = second[:-1]
    return first + 1.0, updated(a, 0, 7.0)


@example(callbacks=None)
def writes_what_it_protected(a):
    fixed = with_flag(a * 2.0, False)
    fixed[0] = 1.0
    return fixed


@example(callbacks=None)
def protects_on_one_path(a, b):
    twice = a * 2.0
    if b[0] > 5.0:
        twice.flags.writeable = False
    twice += 1.0
    return twice, twice.flags.writeable


@example(callbacks=None)
def cleans_up_after_an_error(a, log):
    try:
        a[np.argmax(a) + 1] = 0.0
    finally:
        log.append("closed")


@pytest.mark.parametrize(("function", "backend", "callbacks"), example, ids=example.ids())
def test_does_what_python_does(function, backend, callbacks):
    check(function, backend=backend, callbacks=callbacks)


@pytest.mark.parametrize("count", [0, 1, 4])
def test_an_array_keeps_its_protection(backend, count):
    def fill(a, count):
        a = updated(a, -1, 2.0)
        for level in range(count):
            a = updated(a, level, a[level - 1] + 1.0)
        return a, a[1:], updated(a[::2], 0, 0.0)

    program = it.program(fill, backend=backend, strict=True)
    for flag in (False, True, False):
        given = with_flag(np.zeros(6), flag)
        for got, expected in zip(program(given, count), fill(given, count), strict=True):
            assert (got.tolist(), got.flags.writeable) == (expected.tolist(), flag)


class Field(np.ndarray):
    units = "K"

    def anomaly(self):
        return self - self.max()


@pytest.mark.parametrize(
    "function",
    [
        lambda f, m: (f * 2.0, m + f, -f, np.sqrt(f), f > 3.0),
        lambda f, m: (f[1:], f[0, 1], f.T, f.shape, len(f), f.dtype, np.asarray(f)),
        lambda f, m: (f.max(), f.max(axis=0), f.copy(), f.anomaly(), float(f.min())),
        lambda f, m: (np.where(m > 2, f, m), np.zeros_like(f), np.maximum(f, m), np.roll(f, 1, 0)),
        lambda f, m: (f.units, f.scale, (f + 1).units, hasattr(f + 1, "scale"), isinstance(f[1:], Field)),
        lambda f, m: np.add(m, 1.0, out=f),
        lambda f, m: [row.max() for row in (f[0], f[1])],
    ],
)
def test_a_plain_subclass_of_ndarray_compiles_and_keeps_its_class(function):
    def arguments():
        field = np.arange(12.0).reshape(3, 4).view(Field)
        field.scale = 2.0
        return [field, np.arange(12.0).reshape(3, 4)[::-1].copy()]

    def with_classes(f, m):
        results = function(f, m)
        return results, type(results), [type(each) for each in results] if type(results) is tuple else None

    check(with_classes, arguments, callbacks=0)


def test_a_model_steps_on_a_plain_subclass(backend):
    def diffuse(s, steps):
        for _ in range(steps):
            s.t[1:-1] += 0.1 * (s.t[2:] - 2 * s.t[1:-1] + s.t[:-2])
            s.t *= 0.99
        return s.t

    check(diffuse, lambda: [SimpleNamespace(t=np.hanning(9).view(Field)), 3], backend, callbacks=0)


def test_a_subclass_with_a_say_of_its_own_stays_in_python():
    def square(matrix, masked):
        return (matrix * matrix).tolist(), (masked + 1.0).sum()

    class Matrix(np.ndarray):
        def __mul__(self, other):
            return np.asarray(self) @ np.asarray(other)

    arguments = np.ones((2, 2)).view(Matrix), np.ma.array([1.0, 2.0], mask=[True, False])
    with pytest.warns(it.IsotachWarning):
        assert it.program(square)(*arguments) == square(*arguments)


def test_the_values_of_a_data_array_are_computed_on_in_kernels():
    xarray = pytest.importorskip("xarray")

    @it.program(strict=True)
    def relax(field):
        field.values[1:] += 0.5 * (field.values[:-1] - field.values[1:])

    field = xarray.DataArray(np.arange(3.0), dims="x")
    relax(field)
    assert field.values.tolist() == [0.0, 0.5, 1.5]


def test_arithmetic_on_a_callbacks_result_is_compiled_when_that_is_known():
    @it.callback
    def load(a):
        return np.array(eval("a"))

    def differences(a):
        found = load(a)
        return (found[1:] - found[:-1]) * 2.0 + 1.0

    check(differences, callbacks=2)


def test_time_levels_may_be_objects(backend):
    @dataclasses.dataclass
    class Level:
        q: np.ndarray

    def march(model, steps):
        for _ in range(steps):
            old, new = model.levels[model.now], model.levels[1 - model.now]
            new.q[1:] = old.q[:-1] + 1
            model.now = 1 - model.now

    def model():
        return SimpleNamespace(levels=[Level(np.ones(5)), Level(np.ones(5))], now=0)

    program = check(march, lambda: [model(), 5], backend, callbacks=0)
    assert program.lower(model(), 40).fingerprint == program.lower(model(), 5).fingerprint
