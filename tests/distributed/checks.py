"""Checks that hold for any communicator. Run as a module, this makes them on several rank counts."""

import math
import sys

import numpy as np
import pytest

import isotach as it
from isotach.distributed import Decomposition
from tests.distributed.ranks import each_size

JUNK = -7


def expected_local(grid, whole, stagger=(0, 0), beyond=JUNK):
    """This rank's block and halo, cut from the whole field with NumPy's padding."""
    for axis in (0, 1):
        widths = [(0, 0)] * whole.ndim
        if grid.periodic[axis]:
            widths[axis] = (grid.halo, grid.halo + stagger[axis])
            whole = np.pad(whole.take(range(grid.shape[axis]), axis), widths, mode="wrap")
        else:
            widths[axis] = (grid.halo, grid.halo)
            whole = np.pad(whole, widths, constant_values=beyond)
    (i, j), (ni, nj) = grid.start, np.add(grid.local_shape, stagger)
    return whole[i : i + ni, j : j + nj]


def without_halo(grid, whole):
    local = np.full(grid.local_shape + whole.shape[2:], JUNK, whole.dtype)
    grid.interior(local)[...] = grid.interior(expected_local(grid, whole))
    return local


def grids(comm):
    size = 1 if comm is None else comm.size
    yield Decomposition((13, 11), 2, (True, True), comm)
    yield Decomposition((13, 11), 3, (True, False), comm, layout=(1, size))
    yield Decomposition((7, 5), 1, (False, False), comm, layout=(size, 1))
    yield Decomposition((2, 3), 5, (True, True), comm)  # the halo wraps round more than once
    yield Decomposition((3, 2), 2, (False, True), comm, layout=(size, 1))  # some ranks own nothing
    yield Decomposition((6, 6), 0, True, comm)


def check_halos(comm):
    rng = np.random.default_rng(0)
    for grid in grids(comm):
        wholes = [
            rng.random((*grid.shape, 3)),
            rng.integers(0, 99, grid.shape).astype(np.int8),
            rng.random((*grid.shape, 2, 2)).astype(np.float32),
        ]
        first, second, third = (without_halo(grid, whole) for whole in wholes)
        first = np.asfortranarray(first)
        earlier, later = grid.start_halo(first, second), grid.start_halo(third)
        later.wait()
        earlier.wait()
        for local, whole in zip((first, second, third), wholes, strict=True):
            np.testing.assert_array_equal(local, expected_local(grid, whole))


def check_scatter_and_gather(comm):
    rng = np.random.default_rng(1)
    for grid in grids(comm):
        whole = rng.random((*grid.shape, 2))
        local = grid.scatter(whole if grid.rank == 0 else None)
        np.testing.assert_array_equal(local, expected_local(grid, whole, beyond=0))
        np.testing.assert_array_equal(grid.gather(local), whole if grid.rank == 0 else None)


def check_staggered_quantities(comm):
    rng = np.random.default_rng(2)
    for grid in grids(comm):
        nx, ny = grid.shape
        faces = rng.random((nx + 1, ny, 2))
        if grid.periodic[0]:
            faces[-1] = faces[0]
        whole = it.Quantity(faces.transpose(2, 1, 0), ("k", "j", "i_interface"), "m")
        local = grid.scatter(whole if grid.rank == 0 else None)
        assert (local.dims, local.units) == (whole.dims, "m")
        np.testing.assert_array_equal(local.data.T, expected_local(grid, faces, (1, 0), beyond=0))
        np.testing.assert_array_equal(grid.gather(local), whole.data if grid.rank == 0 else None)
        assert grid.sum(local) == math.fsum((faces[:-1] if grid.periodic[0] else faces).flat)


def check_reductions(comm):
    rng = np.random.default_rng(3)
    for grid in grids(comm):
        whole = rng.normal(size=(*grid.shape, 4)) * 10.0 ** rng.integers(-200, 200, (*grid.shape, 4))
        whole[..., 1] = -whole[::-1, ::-1, 0]
        local = without_halo(grid, whole)
        assert (grid.sum(local), grid.max(local), grid.min(local)) == (
            math.fsum(whole.flat),
            whole.max(),
            whole.min(),
        )
    counts = np.full(grid.shape, 2**62)
    assert grid.sum(without_halo(grid, counts)) == 2**62 * counts.size
    for first, last, total in [(np.inf, 1, "inf"), (np.inf, -np.inf, "nan"), (1, np.nan, "nan")]:
        whole[0, 0, 0], whole[-1, -1, -1] = first, last
        assert str(grid.sum(without_halo(grid, whole))) == total
    assert math.isnan(grid.max(without_halo(grid, whole)))
    assert math.isnan(grid.min(without_halo(grid, whole)))


def check_faults_raise_on_every_rank(comm):
    grid = Decomposition((8, 6), 1, comm=comm)
    with pytest.raises(ValueError, match=r"must start with \(8, 6\)"):
        grid.scatter(np.zeros((6, 8)) if grid.rank == 0 else None)
    with pytest.raises(ValueError, match="must start with"):
        grid.gather(np.zeros((1, 1)) if grid.rank == grid.size - 1 else grid.zeros())
    with pytest.raises(ValueError, match="is for 35 ranks"):
        Decomposition((8, 6), comm=comm, layout=(5, 7))
    if grid.size > 1:
        with pytest.raises(ValueError, match="disagree"):
            Decomposition((8, 6 + grid.rank), comm=comm)


def smooth(grid, a, b, steps):
    for _ in range(steps):
        update = grid.start_halo(a, b)
        a[1:-1, 1:-1] *= 0.5
        update.wait()
        a[1:-1, 1:-1] += a[2:, 2:] + b.data[:-3, :-2, 0]
        b.field[...] = b.field * 0.25 + b.data[2:, 2:]
    grid.update_halo(a)
    return grid.sum(a), grid.max(b), grid.min(a)


def with_scratch(grid, a, b, steps):
    scratch = grid.zeros()
    while grid.max(a) > 0.01 / steps:
        scratch[...] = 0.25 * a
        grid.update_halo(scratch)
        a[1:-1, 1:-1] = scratch[2:, 1:-1] + scratch[1:-1, :-2]
    whole = grid.gather(b)
    b.field[...] = 0.0
    return whole, grid.sum(a > 0.001)


def waits_far_from_its_start(grid, a, b, steps):
    update = grid.start_halo(a)
    for step in range(steps):
        if step % 2 == 0:
            other = grid.start_halo(b)
        update.wait()
        a[1:-1, 1:-1] += a[2:, 2:] + b.data[:-3, :-2, 0]
        b.field[...] *= 0.5
        update = grid.start_halo(a)
        if step % 2 == 0:
            other.wait()
    update.wait()
    a += grid.scatter(grid.gather(a))


def check_programs(comm, backend="cpu"):
    rng = np.random.default_rng(4)
    grid = Decomposition((13, 11), 1, (True, False), comm)
    wholes = rng.random(grid.shape), it.Quantity(rng.random((14, 11, 2)), ("i_interface", "j", "k"))
    for function in (smooth, with_scratch, waits_far_from_its_start):
        a, b, c, d = map(grid.scatter, wholes * 2)
        program = it.program(function, backend=backend)
        assert function is waits_far_from_its_start or not program.lower(grid, c, d, 3).callbacks
        np.testing.assert_equal((program(grid, c, d, 3), c, d.data), (function(grid, a, b, 3), a, b.data))


CHECKS = [
    check_halos,
    check_scatter_and_gather,
    check_staggered_quantities,
    check_reductions,
    check_faults_raise_on_every_rank,
    check_programs,
]

if __name__ == "__main__":
    for comm in each_size(map(int, sys.argv[1:])):
        for check in CHECKS:
            check(comm)
        if comm.rank == 0:
            print(f"{len(CHECKS)} checks hold on {comm.size} ranks")
