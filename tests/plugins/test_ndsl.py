"""NDSL is not on PyPI, so these run only where it has been installed by hand."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(importlib.util.find_spec("ndsl") is None, reason="NDSL is not installed")


def digest(folder, mode):
    command = ["mpiexec", "-n", "6", sys.executable, Path(__file__).with_name("ndsl_model.py"), mode]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    (line,) = (line for line in done.stdout.splitlines() if line.startswith("digest"))
    return line


def test_six_ranks_give_the_bits_of_gt4pys_numpy_backend(tmp_path):
    assert digest(tmp_path, "numpy") == digest(tmp_path, "stencils") == digest(tmp_path, "orchestrated")
