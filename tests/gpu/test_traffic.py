"""What the host asks of the device, counted: threads, waits and bytes."""

import math

import numpy as np
import pytest

import isotach as it
from isotach import mesh
from isotach.distributed import Decomposition
from tests.gpu.support import assert_same_bits, launches, on_device, traffic
from tests.gpu.test_programs import numbers

Cell, Edge = mesh.Dimension("Cell"), mesh.Dimension("Edge")
C2EDim, E2CDim = (mesh.Dimension(name, mesh.DimensionKind.LOCAL) for name in ("C2E", "E2C"))
C2E = mesh.FieldOffset("C2E", source=Edge, target=(Cell, C2EDim))
E2C = mesh.FieldOffset("E2C", source=Cell, target=(Edge, E2CDim))

# For tests of many kernels, each of which the imitation would give to a C++ compiler.
on_drivers = pytest.mark.parametrize("gpu", ["opencl", "cuda"], indirect=True)


@mesh.field_operator
def spread(q: mesh.Field[[Cell], np.float64]):
    return mesh.neighbor_sum((q(E2C[0]) - q(E2C[1]))(C2E), axis=C2EDim)


def mesh_inputs(cells):
    rng = np.random.default_rng(0)
    tables = {
        "C2E": mesh.as_connectivity([Cell, C2EDim], Edge, rng.integers(0, cells, (cells, 3), np.int32)),
        "E2C": mesh.as_connectivity([Edge, E2CDim], Cell, rng.integers(0, cells, (cells, 2), np.int32)),
    }
    return mesh.as_field([Cell], numbers(cells)), mesh.zeros({Cell: cells}), tables


def advance(q, out, tables, steps, between=None):
    for _ in range(steps):
        spread(q, out=out, offset_provider=tables)
        q.ndarray[...] += 0.1 * out.ndarray
        if between:
            between()


@pytest.mark.parametrize("table", ["C2E", "E2C"])
def test_threads_share_the_check_of_a_table_and_miss_no_row(gpu, table):
    (q, out, tables), compiled = mesh_inputs(cells := 20_000), mesh.compile(spread, backend=gpu)
    first, *_ = launches(compiled.lower(q, out=out, offset_provider=tables))
    assert first["threads"] > 1
    tables["C2E"].ndarray[1:3, 0] = 0, cells - 1
    for row, wrong in ((0, cells), (16_383, -2), (16_384, cells), (cells - 1, -2)):
        entries = tables[table].ndarray
        kept, entries[row, 1] = entries[row, 1], wrong
        with pytest.raises(ValueError, match=f"'{table}'"):
            compiled(q, out=out, offset_provider=tables)
        entries[row, 1] = kept


def test_a_time_loop_checks_its_tables_once(gpu):
    downloads, step = [], it.program(advance, gpu, strict=True)
    for steps in (2, 9):
        found, expected = mesh_inputs(100), mesh_inputs(100)
        with traffic(gpu) as counts:
            step(*found, steps)
        it.program(advance, "numpy")(*expected, steps)
        assert_same_bits(found[0].ndarray, expected[0].ndarray)
        downloads.append(counts["download"])
    assert downloads[0] == downloads[1]


@on_drivers
def test_a_table_that_changes_in_a_loop_is_checked_again(gpu):
    def spoil():
        tables["C2E"].ndarray[5, 0] = 100

    for between in (spoil, it.callback(spoil)):
        q, out, tables = mesh_inputs(100)
        with pytest.raises(ValueError, match="'C2E'"):
            it.program(advance, gpu)(q, out, tables, 3, between)


@on_drivers
def test_a_number_from_constant_arrays_follows_the_scalars_of_a_loop(gpu):
    def count(a, steps):
        total = 0
        for n in range(steps):
            total += 1 if (a > n // 2).sum() > 2 else 10
        return total

    assert it.program(count, gpu, strict=True)(np.arange(5), 7) == count(np.arange(5), 7)


def test_a_product_of_two_levels_moves_only_those_levels(gpu):
    def product(a):
        return a[3] @ a[70, ::-1].T + (a + 1)[5] @ a[2]

    values = numbers(80, 32, 32)
    given = on_device(gpu, values)
    with traffic(gpu) as counts:
        found = it.program(product, gpu, strict=True)(given)
    assert counts["download"] <= 4 * values[0].nbytes
    assert_same_bits(found, it.program(product, "cpu")(values))


def totals(grid, field):
    return grid.sum(field), grid.max(field), grid.min(field)


@on_drivers
def test_global_reductions_bring_back_only_numbers(gpu):
    grid, values = Decomposition((16, 16), halo=1), numbers(18, 18, 20) - 0.5
    given = on_device(gpu, values)
    for function in (totals, it.program(totals, gpu, strict=True)):
        with traffic(gpu) as counts:
            assert function(grid, given) == totals(grid, values)
        assert counts["download"] < 200


@on_drivers
def test_a_sum_on_the_device_is_exact(gpu):
    grid, rng = Decomposition((40, 40), halo=0), np.random.default_rng(0)
    wide = np.ldexp(rng.uniform(-1, 1, 800), rng.integers(-1074, 1024, 800))
    tiny = rng.integers(-9, 9, 1600) * 5e-324
    for values in (
        np.concatenate([wide, -wide[1:], [5e-324]]),
        np.concatenate([wide[:799], -wide[:799], [1.0, 2.0**-53 + 2.0**-105]]),
        tiny,
        tiny * 0,
        np.full(1600, np.finfo(float).max),
        np.append(tiny[1:], math.inf),
        np.append(tiny[1:], math.nan),
        rng.standard_normal(1600).astype(np.float32),
        rng.integers(-(2**63), 2**63, 1600),
        rng.integers(0, 2**64, 1600, np.uint64),
    ):
        field = values.reshape(40, 40)
        assert repr(grid.sum(on_device(gpu, field))) == repr(grid.sum(field))
