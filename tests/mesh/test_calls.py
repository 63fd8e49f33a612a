"""What a call binds, checks and compiles."""

import numpy as np
import pytest

from isotach import mesh
from isotach.mesh import Dims, Field, concat_where, field_operator, int32, neighbor_sum, program
from tests.mesh.meshes import C2E, E2C, C2EDim, Cell, Cells, E2CDim, Edge, Edges, K, Mesh, Weights, same


@field_operator
def smooth(f: Cells, dt: float) -> Cells:
    on_edges = neighbor_sum(f(E2C), axis=E2CDim) * dt
    return neighbor_sum(on_edges(C2E), axis=C2EDim)


@field_operator
def copy(f: Cells) -> Cells:
    return f


@field_operator
def unchanged(f):
    return f


@program
def copy_then_smooth(f: Cells, first: Cells, second: Cells, dt: float, stop: int32):
    copy(f, out=first)
    smooth(f, dt, out=second, domain={Cell: (0, stop)})


def smoothed(m, f, dt):
    return (f.ndarray[m.e2c].sum(axis=1) * dt)[m.c2e].sum(axis=1)


def test_another_mesh_reuses_the_build(backend):
    compiled, fingerprints = mesh.compile(smooth, backend), set()
    for seed, cells, levels in [(0, 7, 6), (1, 7, 6), (2, 12, 3)]:
        m = Mesh(seed, cells, levels=levels)
        f, out = m.field(Cell, K), m.field(Cell, K)
        compiled(f, seed + 0.5, out=out, offset_provider=m.tables)
        same(out, smoothed(m, f, seed + 0.5))
        fingerprints.add(compiled.lower(f, seed + 0.5, out=out, offset_provider=m.tables).fingerprint)
    assert len(fingerprints) == 1


@pytest.mark.parametrize("name", ["C2E", "E2C"])
@pytest.mark.parametrize("entry", [-1, -2, 11, 2**31 - 1, -(2**31)])
def test_an_edited_table_is_refused_before_anything_is_written(backend, name, entry):
    m, compiled = Mesh(), mesh.compile(copy_then_smooth, backend)
    m.c2e[0] = 0, 5, 10
    f, first, second = (m.field(Cell, K) for _ in range(3))
    compiled(f, first, second, 1.0, 7, offset_provider=m.tables)
    first.ndarray[...] = second.ndarray[...] = 0
    m.tables[name].ndarray[5, 1] = entry
    with pytest.raises(ValueError, match=f"table '{name}' is out of range"):
        compiled(f, first, second, 1.0, 7, offset_provider=m.tables)
    same([first, second], 0)


@program
def renumber_then_smooth(new: Field[Dims[Cell, C2EDim], int32], table, f: Cells, out: Cells):
    unchanged(new, out=table)
    smooth(f, 1.0, out=out)


def test_a_table_that_the_program_writes_is_checked_afterwards(backend):
    m, compiled = Mesh(), renumber_then_smooth.with_backend(backend)
    f, out, new = m.field(Cell, K), m.field(Cell, K), m.c2e[::-1].copy()
    compiled(new, m.tables["C2E"], f, out, offset_provider=m.tables)
    same(m.c2e, new)
    same(out, smoothed(m, f, 1.0))
    new[3, 1] = 10**9
    with pytest.raises(ValueError, match="table 'C2E' is out of range"):
        compiled(new, m.tables["C2E"], f, out, offset_provider=m.tables)


@pytest.mark.parametrize("dtype", [np.int64, np.uint64, np.int8])
def test_tables_of_other_integer_types(backend, dtype):
    m, compiled = Mesh(), mesh.compile(smooth, backend)
    f, out = m.field(Cell, K), m.field(Cell, K)
    tables = {"C2E": m.c2e.astype(dtype), "E2C": m.e2c.astype(dtype)}
    compiled(f, 1.0, out=out, offset_provider=tables)
    same(out, smoothed(m, f, 1.0))
    tables["C2E"][0, 0] = np.iinfo(dtype).max
    with pytest.raises(ValueError, match="out of range"):
        compiled(f, 1.0, out=out, offset_provider=tables)


def test_an_empty_domain_reads_and_writes_nothing(backend):
    m = Mesh()
    m.c2e[...] = 99
    f, out = m.field(Cell, K), mesh.zeros({Cell: 7, K: 6})
    smooth.with_backend(backend)(f, 1.0, out=out, domain={Cell: (30, 2)}, offset_provider=m.tables)
    same(out, 0)


def test_fields_and_domains_on_ranges(backend):
    compiled = copy.with_backend(backend)
    for start in (-3, 5, 0):
        f = mesh.as_field({Cell: (start, start + 4), K: (1, 3)}, np.arange(8.0).reshape(4, 2))
        out = mesh.zeros({Cell: (-5, 10), K: 4})
        compiled(f, out=out, domain=f.domain)
        same(out[f.domain], f.ndarray)
        assert out.ndarray.sum() == 28


def test_static_parameters_are_compiled_in():
    m = Mesh()
    f, out = m.field(Cell, K), m.field(Cell, K)
    fixed = mesh.compile(smooth, "numpy", static=["dt"])
    fingerprints = set()
    for dt in (0.0, -0.0, 2.0):
        fixed(f, dt, out=out, offset_provider=m.tables)
        same(out, smoothed(m, f, dt))
        fingerprints.add(fixed.lower(f, dt, out=out, offset_provider=m.tables).fingerprint)
    assert len(fingerprints) == 3
    with pytest.raises(ValueError, match="no parameter 'step'"):
        mesh.compile(smooth, static=["step"])
    with pytest.raises(TypeError, match="'f' must be a static number"):
        mesh.compile(smooth, static=["f"])(f, 1.0, out=out, offset_provider=m.tables)


def test_compile_builds_ahead(monkeypatch, tmp_path):
    monkeypatch.setenv("ISOTACH_CACHE_DIR", str(tmp_path))
    m = Mesh()
    compiled = copy_then_smooth.with_bound_args(stop=7).compile(dt=[1.0, 2.0], offset_provider=m.tables)
    monkeypatch.setenv("ISOTACH_CACHE_MODE", "require")
    f, first, second = (m.field(Cell, K) for _ in range(3))
    compiled(f, first, second, 2.0, offset_provider=m.tables)
    same(second, smoothed(m, f, 2.0))


def test_outer_names_are_fixed_at_definition():
    def scaled_by(factor):
        operator = field_operator(lambda f: f * factor, backend="numpy")
        factor = 0.0
        return operator

    f, out = mesh.ones({K: 2}), mesh.zeros({K: 2})
    for factor in (2.0, 3.0):
        scaled_by(factor)(f, out=out)
        same(out, factor)


def test_annotations_kept_as_text():
    Level = mesh.Dimension("Level", mesh.DimensionKind.VERTICAL)

    @field_operator(backend="numpy")
    def halve(f: "Field[Dims[Level], mesh.float32]", by: "mesh.float32"):
        return f / by

    out = np.empty(3, np.float32)
    halve(np.ones(3, np.float32), 2, out=out)
    same(out, 0.5)


@field_operator
def lagged(f: Edges, w: Weights, n: int32) -> Cells:
    return concat_where(n <= K, neighbor_sum(f(C2E) * w, axis=C2EDim)(K - 1), 0.0)


BAD_CALLS = [
    (lambda m: {"f": m.field(Cell, K)}, TypeError, r"'f' must lie on \(Edge, K\)"),
    (lambda m: {"f": m.field(Edge, K, dtype=np.float32)}, TypeError, "'f' must have dtype float64"),
    (lambda m: {"f": np.zeros(11)}, TypeError, "'f' must have the dimensions"),
    (lambda m: {"f": 1.0}, TypeError, "'f' must be a field"),
    (lambda m: {"f": m.field(Edge, K)[:, :4]}, ValueError, "'f' is read outside its range along 'K'"),
    (lambda m: {"w": np.zeros((7, 4))}, ValueError, "3 slots in one field or table and 4"),
    (lambda m: {"w": np.zeros((6, 3))}, ValueError, "'w' is read outside its range along 'Cell'"),
    (lambda m: {"n": 0}, ValueError, "'f' is read outside its range along 'K'"),
    (lambda m: {"n": 1.0}, TypeError, "'n' must be a number of type int32"),
    (lambda m: {"n": 2**31}, ValueError, "does not fit in int32"),
    (lambda m: {"out": m.field(Edge, K), "domain": None}, TypeError, "but 'out' is a field of float64 on"),
    (lambda m: {"out": m.field(Cell, K, dtype=np.float32)}, TypeError, "but 'out' is a field of float32"),
    (lambda m: {"out": (m.field(Cell, K),) * 2}, TypeError, "out= is a tuple of 2"),
    (lambda m: {"out": np.broadcast_to(0.0, (7, 6))}, ValueError, "'out"),
    (lambda m: {"domain": {Cell: (0, 8)}}, ValueError, "the domain reaches outside 'out' along 'Cell'"),
    (lambda m: {"domain": {Edge: (0, 3)}}, TypeError, "the dimension 'Edge'"),
    (lambda m: {"domain": {Cell: (0, 1, 2)}}, TypeError, r"must be \(start, stop\)"),
    (lambda m: {"offset_provider": {}}, ValueError, "no table named 'C2E'"),
    (lambda m: {"offset_provider": {"C2E": m.tables["E2C"]}}, TypeError, "its table leads from 'Edge'"),
    (lambda m: {"offset_provider": {"C2E": m.c2e[:5]}}, ValueError, r"C2E.*is read outside its range"),
    (lambda m: {"offset_provider": {"C2E": m.c2e * 1.0}}, TypeError, "a table of integers"),
    (lambda m: {"typo": 1}, TypeError, "typo"),
]


@pytest.mark.parametrize(("change", "error", "message"), BAD_CALLS)
def test_a_bad_call_after_a_good_one(backend, change, error, message):
    m, compiled = Mesh(), lagged.with_backend(backend)
    out = m.field(Cell, K)
    good = {"f": m.field(Edge, K), "w": m.field(Cell, C2EDim), "n": 1, "out": out}
    good |= {"domain": {Cell: (0, 7)}, "offset_provider": m.tables}
    compiled(**good)
    out.ndarray[...] = 0
    with pytest.raises(error, match=message):
        compiled(**good | change(m))
    same(out, 0)


def test_out_is_required():
    with pytest.raises(TypeError, match="needs out="):
        copy(Mesh().field(Cell, K))


@pytest.mark.parametrize(
    ("gathered", "summed"), [(np.float32, np.float32), (np.float32, np.float64), (np.int32, np.int32)]
)
def test_gathers_along_the_contiguous_axis(compiled_backend, gathered, summed):
    @field_operator
    def update(f, wet, old):
        total = neighbor_sum(mesh.astype(f(C2E), summed), axis=C2EDim)
        return mesh.where(wet & (total > 0), old + total, old)

    m, results = Mesh(cells=53, edges=70, missing=True), []
    f, old, wet = m.field(Edge, K, dtype=gathered), m.field(Cell, K, dtype=summed), m.field(Cell) > 0
    for backend in (compiled_backend, "numpy"):
        source, out = (Field(x.domain, np.array(x.ndarray, order="F")) for x in (f, old))
        mesh.compile(update, backend)(source, wet, out, out=out, offset_provider=m.tables)
        results.append(out.ndarray)
    same(*results)
    assert (results[0] != old.ndarray).any()
