"""Starting real ranks."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from isotach.distributed.comm import assembled

ROOT = Path(__file__).resolve().parents[2]
SETTINGS = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MPIEXEC_TIMEOUT": "240",
    # Open MPI, in a container with few cores.
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,sm",
}


def launch(ranks, *arguments, check=True, **environment):
    """Run Python with these arguments on that many ranks, from the root of the repository.

    A variable that is given as None is unset.
    """
    pytest.importorskip("mpi4py")
    mpiexec = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    if mpiexec is None:
        pytest.skip("mpiexec is not installed")
    variables = os.environ | SETTINGS | environment
    done = subprocess.run(
        [mpiexec, "-n", str(ranks), sys.executable, *map(str, arguments)],
        cwd=ROOT,
        env={name: value for name, value in variables.items() if value is not None},
        capture_output=True,
        text=True,
    )
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


def each_size(sizes):
    """On every rank of a job: a communicator of each of these sizes that this rank belongs to."""
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    for size in sizes:
        comm = world.Split(0 if world.rank < size else MPI.UNDEFINED)
        if world.rank < size:
            yield comm
        assembled(world)
