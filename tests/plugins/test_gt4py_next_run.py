"""Unedited scripts for gt4py.next and icon4py under `isotach run`. Skipped where those are not installed."""

import importlib.util
import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(importlib.util.find_spec("gt4py") is None, reason="needs gt4py")
needs_icon4py = pytest.mark.skipif(importlib.util.find_spec("icon4py") is None, reason="needs icon4py")

MODEL = """
import gt4py.next as gtx
from gt4py.eve.utils import FrozenNamespace
from gt4py.next.ffront import dialect_parser
from gt4py.next.program_processors.runners import dace, gtfn

parsed, parse = [], dialect_parser.DialectParser.apply.__func__
dialect_parser.DialectParser.apply = classmethod(lambda *args: parsed.append(args) or parse(*args))

Cell = gtx.Dimension("Cell")
Cells = gtx.Field[gtx.Dims[Cell], float]
CONSTANTS = FrozenNamespace(factor=2.0)

@gtx.field_operator
def scale(f: Cells) -> Cells:
    return f * CONSTANTS.factor

@gtx.program
def step(f: Cells, out: Cells):
    scale(f, out=out)

def result(backend):
    f, out = gtx.ones({Cell: 2}, allocator=backend), gtx.zeros({Cell: 2}, allocator=backend)
    program = step.with_backend(backend)
    program(f, out)
    return out.asnumpy().tolist(), backend and program._compiled_programs.backend.name
"""


def python(tmp_path, script, *launcher):
    (tmp_path / "model.py").write_text(script)
    command = [sys.executable, *launcher, "model.py"]
    environment = os.environ | {"GT4PY_BUILD_JOBS": "0"}  # its workers would import the script again
    return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)


def passes_under_isotach(tmp_path, script):
    done = python(tmp_path, script + "\nprint('reached the end')", "-m", "isotach", "run")
    assert done.stdout.endswith("reached the end\n"), done.stderr


def test_compiled_backends_are_ours_and_gt4py_parses_only_for_its_own(tmp_path):
    script = """
made = dace.make_dace_backend(gpu=False, auto_optimize=False)
for backend in (gtx.gtfn_cpu, gtx.gtfn_gpu, gtfn.run_gtfn_no_transforms, dace.run_dace_cpu, made):
    assert result(backend) == ([2, 2], "isotach_cpu")
assert not parsed

# As in GT4Py, only embedded mode sees this.
CONSTANTS = FrozenNamespace(factor=3.0)
assert result(gtx.gtfn_cpu) == ([2, 2], "isotach_cpu")
assert result(gtx.itir_python) == ([2, 2], "roundtrip")
assert result(None) == ([3, 3], None)
assert parsed

@gtx.field_operator
def faulty(f: Cells) -> Cells:
    return f + 1

try:
    faulty(gtx.ones({Cell: 2}), out=gtx.ones({Cell: 2}))
except gtx.errors.DSLError:
    pass
else:
    raise AssertionError("embedded mode ran what GT4Py refuses")
"""
    passes_under_isotach(tmp_path, MODEL + script)


def test_a_script_may_import_the_plug_in_first(tmp_path):
    script = f"from isotach.plugins.gt4py_next import cpu{MODEL}"
    passes_under_isotach(tmp_path, script + "assert result(cpu) == result(gtx.gtfn_cpu) and not parsed")


@needs_icon4py
@pytest.mark.parametrize("first", ["", "import isotach.plugins.icon4py"])
def test_icon4pys_names_and_descriptions(first, tmp_path):
    script = """
from icon4py.model.common import model_backends, model_options

names = model_backends.BACKENDS
assert names["embedded"] is None and names["isotach_opencl"].name == "isotach_opencl"
for backend in (names["isotach_cpu"], names["dace_gpu"], names["cpu"], {"device": model_backends.CPU}):
    allocator = model_backends.get_allocator(backend)
    f, out = gtx.ones({Cell: 2}, allocator=allocator), gtx.zeros({Cell: 2}, allocator=allocator)
    prepared = model_options.setup_program(program=step, backend=backend, constant_args={"f": f})
    prepared(out=out)
    assert out.asnumpy().tolist() == [2, 2]
assert not parsed
"""
    passes_under_isotach(tmp_path, first + MODEL + script)


@pytest.mark.parametrize(
    ("module", "plugin"),
    [("gt4py", "gt4py_next"), pytest.param("icon4py.model.common", "icon4py", marks=needs_icon4py)],
)
def test_another_release_is_refused(module, plugin, tmp_path):
    done = python(tmp_path, f"import {module}\n{module}.__version__ = '9.0'\nimport isotach.plugins.{plugin}")
    assert f"Isotach does not support {module.partition('.')[0]} 9.0: install" in done.stderr.splitlines()[-1]


def test_under_isotach_run_another_release_is_refused_at_its_first_use(tmp_path):
    script = f"import gt4py\ngt4py.__version__ = '1.1.0'\nimport gt4py.next\nprint('imported'){MODEL}"
    done = python(tmp_path, script, "-m", "isotach", "run")
    assert (done.returncode, done.stdout) == (1, "imported\n")
    assert "Isotach does not support gt4py 1.1.0: install" in done.stderr.splitlines()[-1]
