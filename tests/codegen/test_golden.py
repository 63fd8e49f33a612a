"""Generated code against reviewed files. After `pytest --update-golden`, read what has changed."""

from pathlib import Path

import numpy as np
import pytest

import isotach as it
from isotach.gtscript import FORWARD, IJ, PARALLEL, Field, computation, interval


def diffuse(q: Field[np.float64], out: Field[np.float64], *, nu: float):
    with computation(PARALLEL), interval(...):
        out = q + nu * (q[1, 0, 0] + q[-1, 0, 0] - 2.0 * q)


def search(height: Field[np.float64], top: Field[np.float64], level: Field[IJ, np.int64]):
    with computation(FORWARD), interval(0, 1):
        if top > 0.0:
            while height[0, 0, level] < top:
                level += 1


@pytest.mark.parametrize(
    ("file", "definition", "device"),
    [("diffuse.c", diffuse, "cpu"), ("search.c", search, "cpu"), ("diffuse.cu", diffuse, "cuda")],
)
def test_generated_code_is_as_reviewed(file, definition, device, request):
    arguments = [np.zeros((8, 8, 8), order="F") for _ in range(2)]
    stencil = it.stencil(definition, backend=device)
    if definition is search:
        source = stencil.lower(*arguments, np.zeros((8, 8), np.int64, order="F")).source
    else:
        source = stencil.lower(*arguments, nu=0.1, origin=(1, 0, 0)).source
    path = Path(__file__).with_name("golden") / file
    if request.config.getoption("update_golden"):
        path.write_text(source)
    assert source == path.read_text()
