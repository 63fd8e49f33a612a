import pytest

from tests.distributed.ranks import launch


def route(name, ranks, **environment):
    return launch(ranks, "-m", "tests.gpu.halo_ranks", name, **environment).stdout.strip()


def test_halos_go_through_the_host(gpu, request):
    assert route(request.node.callspec.params["gpu"], 2, ISOTACH_GPU_AWARE_MPI="0") == "through the host"


@pytest.mark.parametrize("ranks", [2, 4])
def test_halos_stay_on_the_device_if_mpi_can_reach_it(cupy, ranks):
    """The imitation's memory is the host's, so any MPI can."""
    assert route("imitation", ranks, ISOTACH_GPU_AWARE_MPI="1") == "on the device"
