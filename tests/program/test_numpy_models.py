"""The idioms of models that are written in NumPy."""

import collections
import contextlib
import dataclasses
import operator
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


def halo_widths(width):
    try:
        west, east, south, north = width
    except (ValueError, TypeError):
        try:
            west, east = south, north = width
        except (ValueError, TypeError):
            west = east = south = north = width
    return west, east, south, north


@example
def unpacks_what_it_can(n):
    return halo_widths(n), halo_widths((n, 1)), halo_widths((1, 2, 3, n)), halo_widths(None)


@example
def asks_for_its_namespace(a, x):
    from . import harness
    from .harness import SCALE

    return (
        a.__array_namespace__().abs(a) * (SCALE + harness.SCALE),
        np.iterable(a),
        np.iterable(x),
        np.iterable(a[0]),
    )


@example
def rolls_along_each_axis(m, n):
    for axis in range(m.ndim):
        for _ in range(n):
            m = m + np.roll(m, 1, axis)
    return m


@example(callbacks=None)
def reads_what_no_iteration_has_bound(a, zero):
    a += 1.0
    for position in range(zero):
        print(position)
        print(a[position])
    a[position] = 0.0


@example(callbacks=None)
def never_consumes_a_generator_that_would_fail(n):
    try:
        firsts = (first for first, _ in [n])
    except TypeError:
        return "caught"
    return "passed"


@example
def sums_a_short_series(a):
    total = a * 0.0
    for power in range(7):
        total = total + (1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0)[power] * a.astype(int) ** power
    return total


@example(callbacks=1)
def calls_a_library_for_each_row(m):
    m += 1.0
    for row in range(len(m)):
        m[row] = sorted(set(np.unique(m[row]).tolist()))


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


class Gridded(np.ndarray):
    def __new__(cls, data, halo=1):
        new = np.asarray(data).view(cls)
        new.halo = halo
        return new

    def __array_finalize__(self, parent):
        self.halo = getattr(parent, "halo", None)
        if isinstance(parent, Gridded):
            self.is_derived = True

    def interior(self):
        return np.asarray(self[self.halo : -self.halo])

    def copy(self, order="C"):
        return Gridded(np.asarray(self).copy(order), self.halo + 1)


class Doubling(Gridded):
    def __getitem__(self, key):
        return self.view(np.ndarray)[key] * 2.0


class Counting(np.ndarray):
    made = 0

    def __array_finalize__(self, parent):
        Counting.made += 1
        self.rank = self.ndim


def described(*results):
    return results, [(type(each), getattr(each, "__dict__", None)) for each in results]


@pytest.mark.parametrize(
    ("function", "cls", "callbacks"),
    [
        (lambda g, m: (g * 2.0, m + g, -g, np.sqrt(g), g > 3.0, g + Gridded(m, 5)), Gridded, 0),
        (lambda g, m: (g[1:], g.T, g[g > 2.0], g[[0, 0]], g.reshape(-1), g.interior(), g.copy()), Gridded, 0),
        (
            lambda g, m: (g.max(axis=0), g.sum(), g.astype(int), np.zeros_like(g), np.where(g > 1, g, m)),
            Gridded,
            0,
        ),
        (
            lambda g, m: (m.view(Gridded), g.view(Doubling), g.view(np.ndarray), Gridded(g, 3)[1:] + 1),
            Gridded,
            0,
        ),
        (lambda g, m: (g[1:], g * m, g.T), Doubling, 0),
        (lambda g, m: (np.diff(g), np.flip(g), np.sort(g)), Doubling, None),
        (lambda g, m: (g.__setitem__(slice(1), 9.0), operator.setitem(g, slice(2), 7.0), g), Doubling, None),
        (lambda g, m: (operator.iadd(g.T.astype(float, order="C", copy=False), 1.0), sum(g)), Gridded, None),
        (lambda g, m: (g[1:], g + m, g.T), Counting, None),
    ],
)
@pytest.mark.filterwarnings("ignore::isotach.IsotachWarning")
def test_a_subclass_passes_its_attributes_on_as_numpy_has_it(function, cls, callbacks):
    def arguments():
        gridded = np.arange(12.0).reshape(3, 4).view(cls)
        gridded.halo = 1
        return [gridded, np.arange(12.0).reshape(3, 4)[::-1].copy()]

    program = check(function, arguments, callbacks=callbacks)
    assert repr(described(*program(*arguments()))) == repr(described(*function(*arguments())))


@pytest.mark.parametrize("name", ["sum", "max", "mean", "cumsum", "transpose", "ravel", "clip"])
@pytest.mark.filterwarnings("ignore::isotach.IsotachWarning")
def test_numpy_calls_a_method_that_the_instance_holds(name):
    function = getattr(np, name)
    apply = (lambda g: function(g, 1.0, 2.0)) if name == "clip" else (lambda g: function(g))
    program = it.program(apply)
    plain, own, lent = (Gridded(np.arange(4.0)) for _ in range(3))
    setattr(own, name, lambda *args, **kwargs: 7.0)
    setattr(lent, name, getattr(Gridded(np.ones(4)), name))
    for gridded in (plain, own, lent, plain):
        np.testing.assert_array_equal(program(gridded), apply(gridded))


def test_an_instance_made_before_a_callback_is_computed_on_after_it():
    pause = it.callback(lambda held: None)

    def step(m):
        held = Gridded(m * 2.0)
        pause(held)
        return held.interior() + 1.0

    check(step, callbacks=1)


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


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int32])
def test_the_transforms_and_the_solver_of_scipy_need_no_callback(dtype, backend):
    fft, linalg = pytest.importorskip("scipy.fft"), pytest.importorskip("scipy.linalg")

    def spectral(m):
        k = fft.fftshift(fft.fftfreq(m.shape[1], 0.5)) + fft.rfftfreq(2 * m.shape[1] - 2)
        waves = fft.irfft2(fft.rfft2(m), m.shape, (0, 1)), fft.ifft(fft.fft(m, 6, axis=0), norm="ortho")
        cosines = fft.idctn(fft.dct(m, axis=0), type=3, norm="ortho"), fft.dst(m, 1)
        return k, waves, cosines, linalg.solve(m[:, :3] + 9 * np.eye(3, dtype=m.dtype), m)

    check(spectral, lambda: [np.arange(12).reshape(3, 4).astype(dtype)], backend, callbacks=0)
