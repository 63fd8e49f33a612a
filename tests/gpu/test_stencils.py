"""Stencils on a GPU give the CPU's bits, and the six reference stencils get the schedule that they should."""

import numpy as np
import pytest

import isotach as it
from benchmarks.stencils import CASES
from isotach import backends, labels
from isotach.gtscript import (
    IJ,
    PARALLEL,
    Field,
    I,
    J,
    computation,
    exp,
    horizontal,
    interval,
    log,
    region,
    sqrt,
)
from tests.conftest import ARCHITECTURES
from tests.gpu.support import assert_same_bits, launches, traffic, with_choices

F = Field[np.float64]
ORIGIN = (3, 3, 0)


def fields(case, domain, backend=None):
    arrays = case.arrays(domain, smooth=False)
    if backend is None:
        return arrays
    return {
        name: it.storage.from_array(array, backend=backend, aligned_index=ORIGIN[: array.ndim])
        for name, array in arrays.items()
    }


def assert_as_on_cpu(definition, backend, arrays, **options):
    expected = {name: labels.on_host(array).copy("K") for name, array in arrays.items()}
    it.stencil(definition, "cpu")(**expected, **options)
    it.stencil(definition, backend)(**arrays, **options)
    for name, array in arrays.items():
        assert_same_bits(array, expected[name])


def lowered(name, backend="cuda"):
    case, domain = CASES[name], (8, 8, 8)
    stencil = it.stencil(case.definition, backend)
    return stencil.lower(**fields(case, domain, "cpu"), **case.scalars, origin=ORIGIN, domain=domain)


@pytest.mark.parametrize("name", CASES)
def test_the_reference_stencils_give_the_cpus_bits_in_place(gpu, name):
    case = CASES[name]
    for domain in ((70, 19, 5), (1, 1, 3)):
        arrays = fields(case, domain, gpu)
        with traffic(gpu) as counts:
            assert_as_on_cpu(case.definition, gpu, arrays, **case.scalars, origin=ORIGIN, domain=domain)
        assert counts["launch"] == 1
        assert counts["upload"] == 0 or not backends.load(gpu).open().has_unified_memory


@pytest.mark.parametrize(
    ("name", "choices"),
    [("ppm", {}), ("ppm", {"tiles": False}), ("hdiff", {"recompute": 0, "tile_points": 2, "threads": 64})],
)
def test_other_layouts_and_choices_give_the_same(gpu, name, choices):
    case, domain = CASES[name], (13, 21, 35)
    expected, found = fields(case, domain), fields(case, domain)
    it.stencil(case.definition, "numpy")(**expected, origin=ORIGIN, domain=domain)
    with with_choices(choices):
        it.stencil(case.definition, gpu)(**found, origin=ORIGIN, domain=domain)
    assert_same_bits(found["out"], expected["out"])


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("name", CASES)
def test_the_reference_stencils_spill_no_register(nvrtc, name, architecture):
    (code,) = lowered(name).codes
    (usage,) = nvrtc.compile_source(code.text, architecture).usage.values()
    assert (usage.spilled_bytes, usage.stack_bytes) == (0, 0)
    # With more, fewer than a third of a multiprocessor's threads could be resident.
    # Columns in shared memory leave room for fewer in any case.
    assert usage.registers <= (128 if name == "vadv" else 80)


def test_where_the_reference_stencils_keep_their_temporaries():
    in_memory = {name: len(lowered(name).codes[0].facts["scratch"]) for name in CASES}
    assert in_memory == dict.fromkeys(CASES, 0) | {"vadv": 2}
    assert [name for name in CASES if "SHARED double" in lowered(name).source] == ["ppm"]
    assert {name: len(launches(lowered(name))[0]["boxes"][0]) for name in ("triad", "vadv")} == {
        "triad": 3,
        "vadv": 2,
    }


def test_both_dialects_print_one_schedule():
    for name in CASES:
        assert launches(lowered(name, "cuda")) == launches(lowered(name, "opencl"))


def lookup(q: F, level: Field[IJ, np.int64], out: F):
    with computation(PARALLEL), interval(...):
        out = q[0, 0, level]


def test_a_level_out_of_range_is_reported_and_leaves_no_trace(gpu):
    stencil, q = it.stencil(lookup, gpu), np.random.default_rng(0).random((9, 70, 4))
    level, out = np.zeros((9, 70), np.int64), np.zeros_like(q)
    level[5, 66] = 10**12
    with pytest.raises(IndexError, match=r"test_stencils.py:\d+: .*'q'"):
        stencil(q, level, out)
    level[5, 66] = 0
    stencil(q, level, out)
    assert_same_bits(out, q)


def corners(old: F, q: F):
    with computation(PARALLEL), interval(...):
        with horizontal(region[I[0], J[0]], region[I[-1], J[0]]):
            q = old[0, 2, 0]
        with horizontal(region[I[0] + 1, J[0] : J[0] + 2], region[I[-1], J[-1]]):
            q = old[-1, 0, 0] + old[0, -1, 0]
        with horizontal(region[I[0], J[0] + 1]):
            q = old[1, 0, 0] - old[0, -1, 0]


def test_corners_that_depend_on_each_other_take_one_launch(gpu):
    stencil, placed = it.stencil(corners, gpu), {"origin": ORIGIN}
    for domain in ((1, 1, 3), (2, 3, 40), (9, 8, 140)):
        q = it.storage.from_array(np.random.default_rng(0).random((15, 14, domain[2])))
        it.stencil(corners, "numpy")(expected := q.copy(), expected, **placed, domain=domain)
        with traffic(gpu) as counts:
            stencil(q, q, **placed, domain=domain)
        assert_same_bits(q, expected)
    assert counts["launch"] == 1


def single(a: Field[np.float32], b: Field[np.float32], out: Field[np.float32]):
    with computation(PARALLEL), interval(...):
        out = a * b + a / b + sqrt(a) + exp(b) * log(a) + a**b


def test_float32_gives_the_cpus_bits(gpu):
    rng = np.random.default_rng(0)
    arrays = {name: rng.uniform(0, 9, (8, 8, 64)).astype(np.float32) for name in ("a", "b", "out")}
    arrays["a"][0, 0, :4] = 0, 1e-42, np.inf, np.nan
    assert_as_on_cpu(single, gpu, arrays)


def test_more_rows_than_a_grid_has_blocks(gpu, monkeypatch):
    monkeypatch.setattr("isotach.backends.gpu.grids._MOST_BLOCKS_IN_Y", 4)
    for name in ("triad", "ppm"):
        case, domain = CASES[name], (40, 20, 7)
        arrays = fields(case, domain, "cpu")
        assert_as_on_cpu(case.definition, gpu, arrays, **case.scalars, origin=ORIGIN, domain=domain)
