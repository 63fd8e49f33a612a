"""Lazy programs on real ranks."""

import re
from pathlib import Path

import pytest

from tests.distributed.ranks import launch

CHECKS = re.findall(r"^def check_(\w+)", Path(__file__).with_name("checks.py").read_text(), re.MULTILINE)


def test_four_ranks():
    assert launch(4, "-m", "tests.lazy.checks").stdout.split() == CHECKS


FAILING = """
import numpy as np
from mpi4py import MPI
from isotach import lazy

rank = MPI.COMM_WORLD.rank
x, at = lazy.placeholder("x", (3,)), lazy.placeholder("at", (1,), int)
y = lazy.send(x[at] + x[{recorded}], 1 - rank, "a", lazy.receive(1 - rank, "a", (1,)))
lazy.compile({{"y": y}}, backend="numpy")(x=np.ones(3), at=np.array([{run}]))
"""


@pytest.mark.parametrize("when", ["recorded", "run"])
def test_an_error_on_one_rank_ends_the_job(when):
    script = FAILING.format(**{"recorded": 0, "run": 0, when: "9 * rank"})
    done = launch(2, "-c", script, check=False, MPIEXEC_TIMEOUT="60")
    assert done.returncode and "IndexError" in done.stderr
    assert "TIMED OUT" not in (done.stdout + done.stderr).upper()
