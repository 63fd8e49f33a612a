"""Reads at a vertical offset that leave their field where a choice leaves them aside."""

import numpy as np
import pytest

import isotach as it
from isotach import mesh
from isotach.mesh import Dims, Field, concat_where, field_operator, int32, neighbor_sum, scan_operator, where
from tests.mesh.meshes import C2E, C2EDim, Cell, Cells, Edge, Edges, K, Mesh, same

Half = mesh.flip_staggered(K)
Levels = Field[Dims[K], int32]
LEVEL = np.arange(6, dtype=int32)


@field_operator
def jump(q: Cells, level: Levels, last: int32):
    return where(level == last, 0.0, q(K + 1) - q)


@scan_operator(axis=K, forward=True, init=1.0)
def running(total: float, x: float) -> float:
    return 2.0 * total + x


def running_by_numpy(x):
    total = 1.0
    return np.transpose([total := 2.0 * total + level for level in x.T])


def test_a_shift_on_the_side_of_a_where_that_is_not_chosen_may_leave_the_field(backend):
    out = np.ones((1, 3))
    jump.with_backend(backend)(np.array([[1.0, 3.0, 7.0]]), LEVEL, 2, out=out)
    same(out, [[2, 4, 0]])


def test_it_is_checked_where_it_is_chosen(backend):
    with pytest.raises(IndexError, match="'q'"):
        jump.with_backend(backend)(np.ones((1, 3)), LEVEL, 1, out=np.ones((1, 3)))


def test_a_check_in_one_branch_does_not_stand_for_that_in_another(backend):
    @field_operator(backend=backend)
    def twice(q: Cells, level: Levels):
        return where(level < 1, where(level > 1, q(K - 1), q)(K + 1), 2.0 * q)

    with pytest.raises(IndexError, match="'q'"):
        twice(np.ones((3, 4)), LEVEL, out=np.ones((3, 5)))


def test_what_no_choice_guards_is_still_refused_before_anything_is_written(backend):
    out = np.ones((1, 3))
    with pytest.raises(ValueError, match="'level' is read outside its range along 'K'"):
        jump.with_backend(backend)(np.zeros((1, 3)), LEVEL[:2], 2, out=out)
    same(out, 1)


def test_only_calls_that_may_leave_the_field_check_their_reads(backend):
    operator, q = jump.with_backend(backend), np.arange(8.0).reshape(2, 4) ** 2
    for levels in (3, 4, 2, 4):
        out = np.ones((2, levels))
        operator(q, LEVEL, 3, out=out)
        same(out, np.diff(q, append=q[:, -1:])[:, :levels])
        assert ("checked" in str(operator.lower(q, LEVEL, 3, out=out).program)) == (levels == 4)


def test_guards_nest_and_reach_through_gathers_and_shared_values(backend):
    @field_operator(backend=backend)
    def nested(f: Edges, level: Levels):
        total = neighbor_sum((f * f)(C2E), axis=C2EDim)
        far = where(level < 4, total(K + 2), -total)
        return where(level > 0, concat_where(K == 1, total(K - 1), total(K - 2) + far), total), total

    m = Mesh(missing=True)
    f, outs = m.field(Edge, K), (m.field(Cell, K), m.field(Cell, K))
    nested(f, LEVEL, out=outs, offset_provider=m.tables)
    total = sum(np.where(m.c2e[:, n, None] >= 0, f.ndarray[m.c2e[:, n]] ** 2, 0) for n in range(3))
    far = np.where(LEVEL < 4, np.roll(total, -2, 1), -total)
    same(outs[0], np.where(LEVEL < 2, total[:, :1], np.roll(total, 2, 1) + far))
    same(outs[1], total)


def test_a_scan_can_feed_a_guarded_scan_at_an_offset(backend):
    """A read above the column that a test of the level guards does not make the first scan start there."""

    @scan_operator(axis=K, forward=False, init=0.0)
    def upwards(total: float, above: float, level: int32) -> float:
        if level > 0:
            return total + above
        return total

    @field_operator(backend=backend)
    def both(x: Cells, level: Levels):
        return upwards(running(x)(K - 1), level)

    out = np.zeros((1, 4))
    both(np.ones((1, 4)), LEVEL, out=out)
    same(out, [[25, 25, 22, 15]])
    with pytest.raises(IndexError, match="'running'"):
        both(np.ones((1, 4)), LEVEL + 1, out=out)


def test_a_guarded_scan_starts_at_the_first_level_that_its_operands_have(backend):
    @field_operator(backend=backend)
    def above(x: Cells, level: Levels):
        shifted = concat_where(K == 0, 0.0, x(K - 1)), where(level > 0, x(K - 1), 0.0)
        return where(level > 0, (running(shifted[0])(K - 1), running(shifted[1])(K - 1)), (0.0, 0.0))

    m = Mesh()
    x, outs = m.field(Cell, K), (m.field(Cell, K), m.field(Cell, K))
    above(x, LEVEL, out=outs)
    down = running_by_numpy(np.pad(x.ndarray, ((0, 0), (1, 0))))
    same(outs, [np.pad(down[:, :5], ((0, 0), (1, 0)))] * 2)


def test_a_half_step_may_leave_the_field(backend):
    @field_operator(backend=backend)
    def faces(q: Cells, inner: Field[Dims[Half], bool]):
        return where(inner, q(Half + 0.5) - q(Half - 0.5), 0.0)

    q, out = np.array([[1.0, 3.0, 7.0]]), np.ones((1, 4))
    faces(q, np.array([False, True, True, False]), out=out)
    same(out, [[0, 2, 4, 0]])


def test_inside_a_program_the_levels_may_be_known_only_when_it_runs(backend):
    @it.program(backend=backend, strict=True)
    def by_level(q, level, out, count):
        jump(q, level, 2, out=out[0])
        for k in range(count):
            jump(q, level, 2, out=out[1], domain={K: (k, k + 1)})

    out = np.ones((2, 1, 3))
    by_level(np.array([[1.0, 3.0, 7.0]]), LEVEL, out, 3)
    same(out, [[[2, 4, 0]]] * 2)


def test_only_the_reads_that_may_leave_the_field_are_checked():
    lowered = jump.lower(np.ones((2, 4)), LEVEL, 3, out=np.ones((2, 4)))
    assert str(lowered.program).count("checked") == 1
