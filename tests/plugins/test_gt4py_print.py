"""GT4Py's own parsers refuse `print`, but do not run under `isotach run`."""

import subprocess
import sys

import pytest

pytest.importorskip("gt4py.next")

MODEL = """
import numpy as np
import gt4py.next as gtx
from gt4py.cartesian.gtscript import PARALLEL, Field, computation, interval, stencil

K = gtx.Dimension("K", gtx.DimensionKind.VERTICAL)

@stencil(backend="gt:cpu_ifirst")
def cartesian(q: Field[np.float64]):
    with computation(PARALLEL), interval(...):
        if q > 1.0:
            print(q)

@gtx.field_operator(backend=gtx.gtfn_cpu)
def on_a_mesh(q: gtx.Field[gtx.Dims[K], float]):
    if q > 1.0:
        print(q)
    return q

cartesian(np.arange(3.0).reshape(1, 1, 3))
on_a_mesh(gtx.as_field([K], np.arange(3.0)), out=gtx.zeros({K: 3}))
"""


def test_both_front_ends_print(tmp_path):
    (script := tmp_path / "model.py").write_text(MODEL)
    done = subprocess.run([sys.executable, "-m", "isotach", "run", script], capture_output=True, text=True)
    assert done.stdout == "model.py:12 [I=0, J=0, K=2]: 2.0\nmodel.py:17 [K=2]: 2.0\n", done.stderr
