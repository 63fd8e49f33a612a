"""Running hand-built IR on a GPU back end, counting copies, and making other libraries' device arrays."""

from collections import Counter
from contextlib import contextmanager
from unittest import mock

import numpy as np

import isotach as it
from isotach import backends
from isotach.backends.gpu import foreign, transfers
from isotach.runtime import tuning


def with_choices(choices):
    return mock.patch.object(tuning, "choices_for", return_value=choices)


def random_choices(rng, backend):
    return {
        name: rng.choice(values)
        for name, values in backends.load(backend).knobs.items()
        if rng.random() < 0.4
    }


def launches(lowered):
    """The recipe's entry for each function of each kernel."""

    def leaves(steps):
        return [leaf for step in steps for leaf in (leaves(step["steps"]) if "steps" in step else [step])]

    return [leaf for code in lowered.codes for leaf in leaves(code.facts["steps"])]


@contextmanager
def traffic(backend):
    """Counts launches, and the bytes that go up to the device and come down."""
    device, counts = backends.load(backend).open(), Counter()

    def counting(name, amount):
        original = getattr(device, name)

        def counted(*args):
            counts[name] += amount(*args)
            return original(*args)

        return mock.patch.object(device, name, counted)

    def size(place, data):
        return data.nbytes

    with counting("upload", size), counting("download", size), counting("launch", lambda *args: 1):
        yield counts


def on_device(backend, array):
    """A copy as a CuPy or PyOpenCL array."""
    if backend == "cuda":
        import cupy

        return cupy.asarray(array)
    import pyopencl.array

    return pyopencl.array.to_device(it.storage.opencl_queue(), array)


def assert_same_bits(found, expected):
    found = transfers.to_host(found) if foreign.is_device_array(found) else np.asarray(found)
    expected = transfers.to_host(expected) if foreign.is_device_array(expected) else np.asarray(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(found, expected)
    if found.dtype.kind == "f":
        np.testing.assert_array_equal(
            np.signbit(found) | np.isnan(found), np.signbit(expected) | np.isnan(found)
        )
