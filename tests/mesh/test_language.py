"""Each construct of the language against NumPy."""

import dataclasses
import enum
from typing import NamedTuple

import numpy as np
import pytest

from isotach import mesh
from isotach.mesh import (
    Dims,
    Field,
    astype,
    broadcast,
    field_operator,
    float32,
    int32,
    max_over,
    min_over,
    neighbor_sum,
    program,
    scan_operator,
    where,
)
from isotach.mesh.experimental import as_offset, concat_where
from tests.mesh.meshes import (
    C2E,
    E2C,
    C2EDim,
    Cell,
    Cells,
    E2CDim,
    Edge,
    Edges,
    K,
    Koff,
    Mesh,
    Weights,
    same,
)


@field_operator
def outflow(f: Edges, w: Weights) -> Cells:
    total = neighbor_sum(f(C2E) * w, axis=C2EDim)
    return concat_where(K > 0, total - total(K - 1), total)


@pytest.mark.parametrize("missing", [False, True])
def test_weighted_sum_and_difference(backend, missing):
    m = Mesh(missing=missing)
    f, w, out = m.field(Edge, K), m.field(Cell, C2EDim), m.field(Cell, K)
    w.ndarray[m.c2e < 0] = np.nan
    before = out.ndarray.copy()
    outflow.with_backend(backend)(f, w, out=out, domain={Cell: (1, 6), K: (0, 5)}, offset_provider=m.tables)
    terms = np.where(m.c2e[..., None] >= 0, f.ndarray[m.c2e] * w.ndarray[..., None], 0)
    before[1:6, :5] = np.diff(terms[:, 0] + terms[:, 1] + terms[:, 2], prepend=0)[1:6, :5]
    same(out, before)


def test_missing_neighbours(backend):
    @field_operator(backend=backend)
    def read(f: Edges, n: Field[Dims[Edge], int32], w: Weights):
        every = f(C2E)
        extremes = max_over(every, axis=C2EDim), min_over(every, axis=C2EDim)
        count = neighbor_sum(broadcast(1, (Cell, C2EDim)), axis=C2EDim)
        return extremes, f(C2E[2]), every[C2EDim(0)], n(C2E[2]), neighbor_sum(w, axis=C2EDim), count

    m = Mesh(missing=True)
    f, n, w = m.field(Edge, K), m.field(Edge, dtype=int32), m.field(Cell, C2EDim)
    top, bottom, last, first = (m.field(Cell, K) for _ in range(4))
    number, total, count = m.field(Cell, dtype=int32), m.field(Cell), m.field(Cell, dtype=int32)
    read(f, n, w, out=((top, bottom), last, first, number, total, count), offset_provider=m.tables)
    gathered = np.where(m.c2e[..., None] >= 0, f.ndarray[m.c2e], np.nan)
    same(top, np.nanmax(gathered, axis=1))
    same(bottom, np.nanmin(gathered, axis=1))
    same(last, gathered[:, 2])
    same(first, gathered[:, 0])
    same(number, np.where(m.c2e[:, 2] >= 0, n.ndarray[m.c2e[:, 2]], 0))
    same(total, np.where(m.c2e >= 0, w.ndarray, 0).sum(axis=1))
    same(count, (m.c2e >= 0).sum(axis=1))


def test_rows_with_no_neighbour_at_all(backend):
    @field_operator(backend=backend)
    def read(f: Cells) -> Edges:
        return (f * 2.0)(E2C[1])

    m = Mesh(missing=True)
    m.e2c[:, 1] = -1
    f, out = mesh.ones({Cell: (3, 5), K: 6}), m.field(Edge, K)
    read(f, out=out, offset_provider=m.tables)
    assert np.isnan(out.ndarray).all()


def test_gathers_of_computed_fields_need_only_what_they_reach(backend):
    @field_operator(backend=backend)
    def twice(f: Cells, scale: Field[Dims[Edge], float]) -> Cells:
        on_edges = scale * neighbor_sum((f * f)(E2C), axis=E2CDim)
        return on_edges(C2E[0]) - on_edges(C2E[1])(K + 1)

    m = Mesh()
    m.c2e[2:4], m.e2c[4:8] = [[4, 6, 99], [7, 5, -5]], [[2, 3], [3, 4], [4, 2], [3, 3]]
    f, scale, out = m.field(Cell, K), m.field(Edge), mesh.zeros({Cell: (2, 4), K: (1, 5)})
    twice(f[2:5, 1:], scale[4:8], out=out, offset_provider=m.tables)
    on_edges = scale.ndarray[:, None] * (f.ndarray**2)[m.e2c].sum(axis=1)
    same(out, on_edges[m.c2e[2:4, 0], 1:5] - on_edges[m.c2e[2:4, 1], 2:6])


def test_shifts_in_every_spelling():
    half = mesh.flip_staggered(K)

    @field_operator(backend="numpy")
    def shifted(f: Cells, n: int32):
        faces = f(half + 0.5) - f(half - 0.5)
        return f(K + 1), f(Koff[-1]), f(K - 1)(Koff[2]), f(K + n), faces(K + 0.5)

    m = Mesh()
    f, outs = m.field(Cell, K), tuple(mesh.zeros({Cell: 7, K: (1, 4)}) for _ in range(5))
    shifted(f, 2, out=outs)
    for out, start in zip(outs, (2, 0, 2, 3), strict=False):
        same(out, f.ndarray[:, start : start + 3])
    same(outs[4], f.ndarray[:, 2:5] - f.ndarray[:, 1:4])


def test_cartesian_dimensions(backend):
    X, Y = mesh.Dimension("X"), mesh.Dimension("Y")

    @field_operator(backend=backend)
    def laplacian(f: Field[Dims[X, Y, K], float], row: Field[Dims[Y], float]):
        g = f * mesh.abs(row)
        return g(X + 1) + g(X - 1) + g(Y + 1) + g(Y - 1) - 4.0 * g

    f, row = np.random.default_rng(0).random((5, 6, 3)), np.arange(6.0)
    out = np.zeros_like(f)
    laplacian(mesh.as_field([K, Y, X], f.T), row, out=out, domain={X: (1, 4), Y: range(1, 5)})
    g = f * row[:, None]
    same(out[1:-1, 1:-1], g[2:, 1:-1] + g[:-2, 1:-1] + g[1:-1, 2:] + g[1:-1, :-2] - 4 * g[1:-1, 1:-1])


def test_as_offset(backend):
    @field_operator(backend=backend)
    def displaced(f: Cells, steps: Field[Dims[Edge, K], int32], valid: Field[Dims[Edge, K], bool]):
        value = concat_where(K > 0, f - f(K - 1), f)(E2C[0])(as_offset(Koff, steps))
        return where(valid, value, 0.0), where(valid, -value, 1.0)

    m = Mesh()
    f, steps, outs = m.field(Cell, K), m.field(Edge, K, dtype=int32), (m.field(Edge, K), m.field(Edge, K))
    levels = np.arange(6) + steps.ndarray
    valid = (levels >= 0) & (levels < 6)
    displaced(f, steps, valid, out=outs, offset_provider=m.tables)
    value = np.diff(f.ndarray, prepend=0)[m.e2c[:, :1], levels.clip(0, 5)]
    same(outs[0], np.where(valid, value, 0))
    same(outs[1], np.where(valid, -value, 1))
    for step in (-1, 6, 10**9):
        steps.ndarray[2, 0], valid[2, 0] = step, True
        with pytest.raises(IndexError, match="'f'"):
            displaced(f, steps, valid, out=outs, offset_provider=m.tables)


def test_regions(backend):
    @field_operator(backend=backend)
    def regions(a: Cells, b: Cells, low: int32, high: int32):
        box = concat_where((low <= K) & (high > K) & (Cell >= 2), a, b)
        either = concat_where((K == 0) | (Cell > high), a * 2.0, 1.0)
        return box + box, either, concat_where(low != K, a, b), concat_where(~(low < K <= high), a, b)

    m = Mesh()
    a, b, outs = m.field(Cell, K), m.field(Cell, K), tuple(m.field(Cell, K) for _ in range(4))
    cell, k = np.ogrid[:7, :6]
    for low, high in [(1, 4), (-3, 99), (4, 2), (6, 6)]:
        regions(a, b, low, high, out=outs)
        same(outs[0], 2 * np.where((low <= k) & (k < high) & (cell >= 2), a, b))
        same(outs[1], np.where((k == 0) | (cell > high), a.ndarray * 2, 1))
        same(outs[2], np.where(k != low, a, b))
        same(outs[3], np.where((low < k) & (k <= high), b, a))


def test_each_side_need_exist_only_where_it_is_chosen(backend):
    @field_operator(backend=backend)
    def joined(top: Cells, bottom: Cells, extra: Cells, edge: Field[Dims[Cell], float], flag: bool):
        column = concat_where(K < 2, top, bottom)
        if flag:
            column = column + extra * edge
        return column

    m = Mesh()
    f, out = m.field(Cell, K), m.field(Cell, K)
    joined(f[:, :2], f[:, 2:], np.zeros((0, 0)), np.zeros(0), False, out=out)
    same(out, f.ndarray)
    with pytest.raises(ValueError, match=r"'(extra|edge)' is read outside"):
        joined(f[:, :2], f[:, 2:], np.zeros((0, 0)), np.zeros(0), True, out=out)


@scan_operator(axis=K, forward=True, init=(0.0, 0.0))
def eliminate(state: tuple[float, float], a: float, b: float, c: float, d: float):
    scale = 1.0 / (b - a * state[0])
    return c * scale, (d - a * state[1]) * scale


@scan_operator(axis=K, forward=False)
def substitute(below: float, c: float, d: float) -> float:
    return d - c * below


@pytest.mark.parametrize("order", "CF")
def test_tridiagonal_solve_starts_where_it_is_needed(backend, order):
    @field_operator(backend=backend)
    def solve(d: Cells, side: Field[Dims[K], float]) -> Cells:
        return concat_where(K > 0, substitute(*eliminate(side, 9.0, -side, d)), 0.0)

    m = Mesh()
    d, side = np.array(m.field(Cell, K), order=order), m.field(K).ndarray
    matrix = 9 * np.eye(5) + np.diag(side[2:], -1) - np.diag(side[1:-1], 1)
    expected = np.linalg.solve(matrix, d[:, 1:].T).T
    solve(d, side, out=d)
    np.testing.assert_allclose(d[:, 1:], expected, rtol=1e-12)
    same(d[:, 0], 0)


class Peak(NamedTuple):
    value: float
    count: int32


def test_scan_called_directly_with_branches_and_a_record(backend):
    @scan_operator(axis=K, init=Peak(-9.0, 0), backend=backend)
    def records(peak: Peak, x: float) -> Peak:
        if x > peak.value:
            return Peak(x, peak.count + 1)
        return peak

    m = Mesh()
    f, out = m.field(Cell, K), Peak(m.field(Cell, K), m.field(Cell, K, dtype=int32))
    records(f, out=out)
    best = np.maximum.accumulate(f.ndarray, axis=1)
    same(out.value, best)
    same(out.count, np.cumsum(np.diff(best, prepend=-9) > 0, axis=1))


class Physics(np.float64, enum.Enum):
    gravity = 9.8


class Scheme(enum.IntEnum):
    PLAIN = 1
    DAMPED = 2


class Tuning:
    damping = 0.5


class Winds(NamedTuple):
    u: Cells
    v: Cells


@dataclasses.dataclass
class Air:
    winds: Winds
    dt: float


def test_records_constants_and_scalar_branches(backend, monkeypatch):
    @field_operator
    def turn(winds: Winds, by: float = 1.0) -> Winds:
        u, *rest = winds
        return Winds(v=u * by, u=-rest[0])

    @field_operator(backend=backend)
    def step(air: Air, scheme: int32) -> Winds:
        if scheme == Scheme.DAMPED:
            return turn(air.winds, by=air.dt * Tuning.damping)
        return Winds(*tuple(wind * Physics.gravity for wind in turn(air.winds)))

    m = Mesh()
    air, out = Air(Winds(m.field(Cell, K), m.field(Cell, K)), 4.0), Winds(m.field(Cell, K), m.field(Cell, K))
    u, v = (wind.ndarray for wind in air.winds)
    step(air, Scheme.PLAIN, out=out)
    same(out, [-v * 9.8, u * 9.8])
    step(air, 2, out=out)
    same(out, [-v, u * 2.0])
    monkeypatch.setattr(Tuning, "damping", 0.25)
    step(air, 2, out=out)
    same(out, [-v, u])


def test_precision_is_as_written(backend):
    @field_operator(backend=backend)
    def mixed(
        single: Field[Dims[Cell], float32], double: Field[Dims[Cell], float], n: Field[Dims[Cell], int32]
    ):
        a, b = astype((single * 0.1 + float32("0.3"), n), float)
        return a * double + b, single**2, (n / -3, n // -3, n % 3, mesh.fmod(n, 3)), astype(double, int32)

    m = Mesh()
    single, double, n = (
        m.field(Cell, dtype=float32).ndarray,
        m.field(Cell).ndarray,
        np.arange(-3, 4, dtype=int32),
    )
    first, square, integers = np.empty(7), np.empty(7, float32), np.empty((5, 7), int32)
    mixed(single, double, n, out=(first, square, tuple(integers[:4]), integers[4]))
    same(first, (single * float32(0.1) + float32(0.3)).astype(float) * double + n)
    same(square, single * single)
    same(integers, [np.trunc(n / -3), n // -3, n % 3, np.fmod(n, 3), np.trunc(double)])


@pytest.mark.parametrize("name", [n for n in mesh.__all__ if isinstance(getattr(np, n, None), np.ufunc)])
def test_functions_match_numpy(name):
    function, ufunc = getattr(mesh, name), getattr(np, name)
    unary = field_operator(lambda x: function(x), backend="numpy")
    binary = field_operator(lambda x: function(x, 0.75), backend="numpy")
    x = np.array([0.25, 0.5, 1.5, np.inf])
    with np.errstate(all="ignore"):
        expected = ufunc(x, *[0.75][: ufunc.nin - 1])
    out = np.empty_like(expected)
    (unary if ufunc.nin == 1 else binary)(mesh.as_field([K], x), out=out)
    np.testing.assert_allclose(out, expected, rtol=1e-14)


def test_programs_run_their_calls_in_order(backend):
    @field_operator
    def both(f: Cells):
        return f(K - 1), f * 2.0

    @program(backend=backend)
    def run(f: Cells, a: Cells, b: Cells, levels: int32, again: bool):
        both(f, out=(a, b), domain=({Cell: (0, 7), K: (1, levels + 1)}, {Cell: (2, 4), K: (0, levels)}))
        if again:
            both(a, out=(b[:1, 1:], f[-2:, 1:-1]))

    m = Mesh()
    for again in (False, True):
        fields = [m.field(Cell, K) for _ in range(3)]
        f, a, b = (field.ndarray.copy() for field in fields)
        run(*fields, 5, again)
        a[:, 1:], b[2:4, :5] = f[:, :-1], 2 * f[2:4, :5]
        if again:
            b[:1, 1:], f[-2:, 1:-1] = a[:1, :-1], 2 * a[-2:, 1:-1]
        same(fields, [f, a, b])


def test_outputs_with_a_local_or_no_dimension(backend):
    @field_operator(backend=backend)
    def spread(f: Field[Dims[Edge], float], x: Field[Dims[()], float]):
        return f(C2E) * x, x + 1.0

    m = Mesh()
    f, x, out = m.field(Edge), np.array(2.0), m.field(Cell, C2EDim)
    spread(f, x, out=(out, x), offset_provider=m.tables)
    same(out, f.ndarray[m.c2e] * 2)
    assert x == 3


def test_operators_are_pure(backend):
    @field_operator(backend=backend)
    def rotate(a: Cells, b: Cells):
        return neighbor_sum(b(E2C[0])(C2E), axis=C2EDim), concat_where(K > 0, a(K - 1), b)

    m = Mesh()
    a, b = m.field(Cell, K), m.field(Cell, K)
    old_a, old_b = a.ndarray.copy(), b.ndarray.copy()
    rotate(a, b, out=(b, a), offset_provider=m.tables)
    same(b, old_b[m.e2c[:, 0]][m.c2e].sum(axis=1))
    same(a, np.hstack([old_b[:, :1], old_a[:, :-1]]))
