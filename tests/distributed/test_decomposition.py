import math
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest

import isotach as it
from isotach.distributed import Decomposition
from isotach.distributed.comm import SingleRank
from isotach.distributed.reductions import exact_sum, global_extreme, global_sum
from isotach.distributed.topology import Rectangle, best_layout
from tests.distributed import checks
from tests.distributed.ranks import launch


@pytest.mark.parametrize("check", [c for c in checks.CHECKS if c is not checks.check_programs])
def test_one_rank_without_mpi(check):
    check(SingleRank())


def test_programs_on_one_rank(backend):
    checks.check_programs(SingleRank(), backend)


def test_sums_on_seven_ranks_of_which_some_own_nothing():
    code = "import tests.distributed.checks as c; from mpi4py import MPI; c.check_reductions(MPI.COMM_WORLD)"
    assert launch(7, "-c", f"{code}; print('equal')").stdout.count("equal") == 7


def test_many_ranks():
    sizes = (2, 3, 4)
    printed = launch(4, "-m", "tests.distributed.checks", *sizes).stdout
    assert printed.splitlines() == [f"{len(checks.CHECKS)} checks hold on {size} ranks" for size in sizes]


@pytest.mark.parametrize(("launched", "outcome"), [("1", "1 24.0"), ("4", "one of 4 ranks")])
def test_without_mpi4py(launched, outcome):
    code = (
        f"import os, sys; sys.modules['mpi4py'] = None; os.environ['PMI_SIZE'] = '{launched}'\n"
        "from isotach.distributed import Decomposition\n"
        "grid = Decomposition((4, 6)); print(grid.size, grid.sum(grid.zeros() + 1))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert outcome in done.stdout + done.stderr


def test_sums_are_exact_over_the_whole_range():
    rng = np.random.default_rng(0)
    values = rng.integers(0, 2**64, 40_000, dtype=np.uint64).view(np.float64)
    values = values[np.isfinite(values)]
    tiny = np.array([5e-324, 3e-320, -1e-310])
    assert exact_sum(np.concatenate([values, tiny, -values[::-1]])).rounded() == float(
        sum(map(Fraction, tiny))
    )
    assert exact_sum(np.array([1.7e308, 1.7e308, -1.7e308])).rounded() == 1.7e308
    assert exact_sum(np.array([-1.7e308, -1.7e308])).rounded() == -math.inf
    assert exact_sum(np.array([1.0, 2.0**-53, 2.0**-200])).rounded() == 1 + 2.0**-52
    assert exact_sum(np.zeros((0, 3))).rounded() == 0.0


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "float32", ">f8", "complex64"])
def test_sums_of_every_kind_of_number(dtype):
    values = np.arange(120).reshape(4, 5, 6).astype(dtype)[::2, :, ::-1]
    assert global_sum(SingleRank(), values) == sum(values.ravel().tolist())


def test_the_sign_of_a_zero_extreme_does_not_depend_on_order():
    for zeros in ([0.0, -0.0], [-0.0, 0.0]):
        assert [str(global_extreme(SingleRank(), np.array(zeros), w)) for w in ("max", "min")] == [
            "0.0",
            "0.0",
        ]


def test_layouts_keep_cuts_short_and_ranks_busy():
    assert best_layout((100, 100), 12) == (3, 4)
    assert best_layout((400, 100), 4) == (4, 1)
    assert best_layout((1, 100), 6) == (1, 6)


def test_anchors_are_true_near_an_edge_and_equal_far_from_it():
    grid = Decomposition((20, 20), halo=2, comm=SingleRank())
    grid.topology = Rectangle((20, 20), (False, True), (10, 1))
    offsets = []
    for grid.rank in range(4):
        anchors = grid.anchors()
        offsets.append(anchors["i_start"].offset)
        assert anchors["j_start"].offset == -32767
    assert offsets == [0, -2, -32767, -32767]


def test_any_number_of_ranks_has_the_same_nine_sets_of_anchors():
    def positions(layout):
        grid = Decomposition((90, 60), halo=3, comm=SingleRank())
        grid.topology = Rectangle(grid.shape, (False, False), layout)
        for grid.rank in range(math.prod(layout)):
            yield tuple(anchor.offset for anchor in grid.anchors().values())

    assert len(set(positions((3, 3)))) == 9
    assert set(positions((3, 3))) == set(positions((4, 3))) == set(positions((9, 6)))


def test_a_quantity_may_have_a_wider_halo_and_padding():
    grid = Decomposition((4, 5), halo=1, comm=SingleRank())
    quantity = it.Quantity(np.zeros((11, 12)), ("i", "j"), origin=(3, 3), extent=(4, 5))
    quantity.field = np.arange(1.0, 21.0).reshape(4, 5)
    expected = np.pad(np.pad(quantity.field, 1, mode="wrap"), (2, 3))
    grid.update_halo(quantity)
    np.testing.assert_array_equal(quantity.data, expected)


@pytest.mark.parametrize(
    ("field", "error", "message"),
    [
        (np.zeros((4, 5)), ValueError, r"must start with \(6, 7\)"),
        (np.zeros(6), ValueError, "must start with"),
        ([[0.0] * 7] * 6, TypeError, "array or a Quantity"),
        (np.broadcast_to(0.0, (6, 7)), ValueError, "read-only"),
        (it.Quantity(np.zeros((4, 5)), ("i", "j")), ValueError, "with its halo"),
        (it.Quantity(np.zeros((4, 5)), ("i", "k")), ValueError, "both horizontal"),
    ],
)
def test_a_bad_field_is_refused_before_any_is_written(field, error, message):
    grid = Decomposition((4, 5), halo=1, comm=SingleRank())
    good = np.pad(np.ones((4, 5)), 1)
    with pytest.raises(error, match=message):
        grid.update_halo(good, field)
    assert good.sum() == 20


def test_a_program_checks_shapes_on_every_call(backend):
    grid = Decomposition((4, 5), halo=1, comm=SingleRank())
    program = it.program(lambda grid, field: grid.update_halo(field), backend=backend)
    program(grid, np.zeros((6, 7)))
    with pytest.raises(ValueError, match=r"this rank"):
        program(grid, np.zeros((5, 7)))
