"""Each snippet must do what NumPy does: values, types, views, changes to its inputs, and errors."""

import os

import numpy as np
import pytest

from tests.array.harness import Snippet, inputs
from tests.array.snippets import CLOSE, ERRORS, EXACT

BACKEND = os.environ.get("ISOTACH_TEST_BACKEND", "numpy")


@pytest.mark.parametrize("source", EXACT)
def test_equals_numpy_bit_for_bit(source):
    assert Snippet(source, BACKEND).check(inputs, exact=True) is None


@pytest.mark.parametrize("source", CLOSE)
def test_equals_numpy_to_rounding(source):
    assert Snippet(source, BACKEND).check(inputs) is None


@pytest.mark.parametrize("source", ERRORS)
def test_raises_what_numpy_raises(source):
    assert Snippet(source, BACKEND).check(inputs) is not None


def fortran_inputs():
    return {k: np.asfortranarray(v) if isinstance(v, np.ndarray) else v for k, v in inputs().items()}


@pytest.mark.parametrize("source", EXACT)
def test_one_callable_serves_other_shapes_and_layouts(source):
    snippet = Snippet(source, BACKEND)
    snippet.check(inputs, exact=True)
    snippet.check(lambda: inputs(9, 12), exact=True)
    snippet.check(fortran_inputs, exact=True)
