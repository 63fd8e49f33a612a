"""On every rank: halos on a GPU back end give NumPy's bits. Rank 0 prints whether steps went by the host."""

import sys

import numpy as np
import pytest

import isotach as it
from isotach.distributed import Decomposition
from isotach.distributed.comm import communicator
from tests.distributed import checks
from tests.gpu import imitation
from tests.gpu.support import assert_same_bits, traffic


def smooth(grid, a, b, steps):
    for _ in range(steps):
        grid.update_halo(a, b)
        a[1:-1, 1:-1] = 0.5 * (a[2:, 1:-1] + a[1:-1, :-2]) + b[:-2, 2:, 1]
        b[1:-1, 1:-1] = b[2:, 2:] - b[:-2, :-2]


def bytes_down(backend, steps):
    grid, rng = Decomposition((13, 11), halo=1), np.random.default_rng(0)
    wholes = rng.random(grid.shape), rng.random((*grid.shape, 3), np.float32)
    a, b, c, d = map(grid.scatter, wholes * 2)
    smooth(grid, a, b, steps)
    with traffic(backend) as counts:
        it.program(smooth, backend, strict=True)(grid, c, d, steps)
    assert_same_bits(c, a)
    assert_same_bits(d, b)
    return grid.rank, counts["download"]


if __name__ == "__main__":
    backend = sys.argv[1]
    if backend == "imitation":
        backend = "cuda"
        imitation.install(pytest.MonkeyPatch())
    checks.check_programs(communicator(), backend)
    (rank, few), (_, many) = bytes_down(backend, 2), bytes_down(backend, 5)
    if rank == 0:
        print("through the host" if many > few else "on the device")
