"""What the host asks of the device, counted: threads, waits and bytes."""

import math
import warnings

import numpy as np
import pytest

import isotach as it
from benchmarks.stencils import CASES
from isotach import labels, log, mesh
from isotach.backends.gpu import transfers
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
    assert counts["download"] <= (0 if gpu == "cuda" else 4 * values[0].nbytes)
    np.testing.assert_allclose(transfers.to_host(found), product(values), 1e-13)


def spectral(a, b):
    spectrum = np.fft.rfft2(a[1:, ::-1]) * 1j
    along = np.fft.irfft(np.fft.rfft(a, axis=0) * 1j, axis=0)
    padded = np.fft.irfftn(np.fft.ifftn(np.fft.fft(a, 9)), (7, 20), (0, 1), "ortho")
    product = np.tensordot(a.T, b, 1) + (a.real.T @ b.astype(np.float32))
    return np.fft.irfft2(spectrum), along, padded, product, np.fft.irfft(b, 5), np.sort(a @ a.T)


@pytest.mark.parametrize("place", [on_device, lambda gpu, array: array])
def test_products_and_transforms_give_numpys_results(gpu, place):
    arrays = numbers(6, 8), numbers(6, 5, seed=1)
    results = it.program(spectral, gpu, strict=True)(*(place(gpu, array) for array in arrays))
    for found, expected in zip(results, spectral(*arrays), strict=True):
        np.testing.assert_allclose(labels.on_host(found), expected, 1e-12, 1e-12)


def test_a_loop_of_products_and_transforms_stays_on_the_device(cupy):
    def advance(a, b, steps):
        for _ in range(steps):
            a[...] = np.fft.irfft(0.5 * np.fft.rfft(a @ b))

    found, expected, b = cupy.asarray(numbers(6, 8)), numbers(6, 8), numbers(8, 8)
    it.program(advance, "cuda", strict=True)(found, cupy.asarray(b), 9)
    assert (cupy.counts["waits"], cupy.counts["matmul"], cupy.counts["irfft"]) == (0, 9, 9)
    advance(expected, b, 9)
    assert_same_bits(found, expected)


def test_without_cublas_the_host_multiplies(cupy, monkeypatch):
    def missing(a, b):
        raise ImportError("libcublas.so.12: cannot open shared object file")

    cupy.matmul, square, a = missing, it.program(lambda a: a @ a, "cuda", strict=True), numbers(20, 20)
    log.forget_warnings()
    monkeypatch.setenv("ISOTACH_CUDA_LIBRARIES", "0")
    with warnings.catch_warnings(action="error"):
        assert_same_bits(square(cupy.asarray(a)), a @ a)
    monkeypatch.delenv("ISOTACH_CUDA_LIBRARIES")
    with pytest.warns(UserWarning, match="libcublas"):
        assert_same_bits(square(cupy.asarray(a)), a @ a)


def adaptive(u, limit, steps):
    elapsed = 0.0
    for _ in range(steps):
        dt = limit / float(abs(u).max())
        u[1:] -= dt * u[1:] * (u[1:] - u[:-1])
        elapsed += dt
    return elapsed


def test_a_time_step_from_a_maximum_stays_on_the_device(gpu):
    program = it.program(adaptive, gpu, strict=True)
    found, expected = on_device(gpu, numbers(200)), numbers(200)
    with traffic(gpu) as counts:
        elapsed = program(found, 0.3, 50)
    assert counts["download"] <= 24 and elapsed == adaptive(expected, 0.3, 50)
    assert_same_bits(found, expected)
    with pytest.raises(ZeroDivisionError, match=r"test_traffic.py:\d+"):
        program(found := on_device(gpu, np.zeros(200)), 0.3, 50)
    assert_same_bits(found, np.zeros(200))


@pytest.mark.parametrize(
    ("domain", "least_blocks"),
    [((48, 48, 79), 132), ((130, 131, 80), 250), ((131, 130, 5), 132), ((9, 3, 400), 1)],
)
def test_a_column_solver_fills_the_device(cupy, domain, least_blocks):
    case = CASES["vadv"]
    found, expected = (case.arrays(domain) for _ in range(2))
    for arrays, backend in ((found, "cuda"), (expected, "cpu")):
        it.stencil(case.definition, backend)(**arrays, **case.scalars, origin=(3, 3, 0), domain=domain)
    assert_same_bits(found["out"], expected["out"])
    ((blocks, _),) = cupy.grids
    assert blocks >= least_blocks


def totals(grid, field):
    return grid.sum(field), grid.max(field), grid.min(field)


def test_global_reductions_bring_back_only_numbers(gpu):
    grid, values = Decomposition((16, 16), halo=1), numbers(18, 18, 20) - 0.5
    given = on_device(gpu, values)
    for function in (totals, it.program(totals, gpu, strict=True)):
        with traffic(gpu) as counts:
            assert function(grid, given) == totals(grid, values)
        assert counts["download"] < 200


def test_a_sum_in_a_program_copies_nothing(compiled_backend):
    grid, values = Decomposition((16, 16), halo=1), numbers(18, 18, 20)
    total = it.program(lambda grid, field: grid.sum(field), compiled_backend, strict=True)
    assert not total.lower(grid, values).kernels
    assert total(grid, values) == math.fsum(values[1:-1, 1:-1].flat)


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
