import os
import tempfile

import pytest

# Set before anything loads OpenMP: test workers and MPI ranks outnumber the cores, and spinning starves them.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")


def pytest_configure(config):
    """Keep the suite out of the user's own cache. Workers inherit the folder, and so share their builds."""
    if "ISOTACH_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="isotach-tests-")
        config.add_cleanup(folder.cleanup)
        os.environ["ISOTACH_CACHE_DIR"] = folder.name


@pytest.fixture(params=["numpy", "cpu"])
def backend(request):
    """Each backend that can run here. Tests that take this must hold on all of them."""
    return request.param
