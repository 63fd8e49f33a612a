"""Isotach as a backend of the real gt4py.next. Skipped where that is not installed."""

import functools
import re
import runpy
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import isotach as it
from isotach.runtime.dispatch import Dispatcher
from tests.mesh.meshes import same

pytestmark = pytest.mark.filterwarnings("ignore:Field View Program", "ignore:Python is not running in opt")
gtx = pytest.importorskip("gt4py.next")

from gt4py.next import config, neighbor_sum  # noqa: E402
from gt4py.next.instrumentation import metrics  # noqa: E402

from isotach.plugins import gt4py_next  # noqa: E402

Cell, Edge = gtx.Dimension("Cell"), gtx.Dimension("Edge")
K, C2EDim = gtx.Dimension("K", gtx.DimensionKind.VERTICAL), gtx.Dimension("C2E", gtx.DimensionKind.LOCAL)
C2E = gtx.FieldOffset("C2E", source=Edge, target=(Cell, C2EDim))
Cells, Edges = gtx.Field[gtx.Dims[Cell, K], float], gtx.Field[gtx.Dims[Edge, K], float]
TABLE = np.array([[0, 3], [2, 1], [1, 1]], np.int32)
VALUES = np.arange(20.0).reshape(4, 5) ** 2
SUMS = VALUES[TABLE].sum(axis=1)


@gtx.field_operator
def gather(f: Edges, by: float) -> Cells:
    return neighbor_sum(f(C2E), axis=C2EDim) * by


@gtx.program
def gather_levels(f: Edges, by: float, out: Cells, levels: gtx.int32):
    gather(f, by, out=out, domain={Cell: (0, 3), K: (0, levels)})


@gtx.scan_operator(axis=K, forward=True, init=0.0)
def accumulate(above: float, value: float) -> float:
    return above + value


class Pair(NamedTuple):
    first: Cells
    second: Cells


@gtx.field_operator
def swap(pair: Pair) -> Pair:
    return Pair(pair.second, pair.first)


def arguments(allocator=gt4py_next.cpu):
    f, out = (
        gtx.as_field([Edge, K], VALUES, allocator=allocator),
        gtx.zeros({Cell: 3, K: 5}, allocator=allocator),
    )
    return f, out, {"C2E": gtx.as_connectivity([Cell, C2EDim], Edge, TABLE, allocator=allocator)}


def top(levels, by=1.0):
    return SUMS * by * (np.arange(5) < levels)


@pytest.fixture
def traces(monkeypatch):
    """The names of what is traced from here on."""
    names, trace = [], Dispatcher._trace
    monkeypatch.setattr(
        Dispatcher, "_trace", lambda self, *call: names.append(self.name) or trace(self, *call)
    )
    return names


def fresh(entry):
    """A new program of the same source, which has no builds in this process."""
    return gtx.program(entry.definition, backend=gt4py_next.cpu)


def test_programs_operators_and_scans(compiled_backend):
    backend = gt4py_next.BACKENDS[compiled_backend]
    f, out, tables = arguments(backend)
    gather_levels.with_backend(backend)(f, 2.0, levels=4, out=out, offset_provider=tables)
    same(out.asnumpy(), top(4, 2.0))
    gather.with_backend(backend)(f, 2.0, out=out, domain={Cell: 3, K: (4, 5)}, offset_provider=tables)
    same(out.asnumpy(), 2 * SUMS)
    accumulate.with_backend(backend)(out, out=out)
    same(out.asnumpy(), 2 * SUMS.cumsum(axis=1))


def test_named_tuples():
    first, second = gtx.as_field([Cell, K], SUMS), gtx.zeros({Cell: 3, K: 5})
    swap.with_backend(gt4py_next.cpu)(Pair(first, second), out=Pair(first, second))
    same([first.ndarray, second.ndarray], [0 * SUMS, SUMS])


def test_the_horizontal_axis_is_contiguous():
    assert gtx.zeros({Cell: 8, K: 5}, allocator=gt4py_next.cpu).ndarray.strides == (8, 64)


def test_one_build_ahead_of_time_serves_all_static_values(traces):
    f, out, tables = arguments()
    program = fresh(gather_levels).with_compilation_options(enable_jit=False)
    program.compile(offset_provider=tables, levels=[2, 4], by=[1.0])
    gtx.wait_for_compilation()
    assert traces == ["gather_levels"]
    for levels in (2, np.int32(4)):
        program(levels=levels, by=np.float64(1), f=f, out=out, offset_provider=tables)
        same(out.ndarray, top(levels))
    assert traces == ["gather_levels"]
    with pytest.raises(gtx.errors.DSLTypeError, match="'levels', expected 'int32'"):
        program.compile(offset_provider=tables, levels=[3.0], by=[1.0])
    with pytest.raises(RuntimeError, match=r"No program compiled .*'levels': 3"):
        program(f, 1.0, out, 3, offset_provider=tables)


@pytest.mark.parametrize(("ahead", "builds"), [([True], 2), ([True, False], 1)])
def test_a_static_boolean_is_compiled_in_unless_both_values_are_asked_for(ahead, builds, traces):
    @gtx.field_operator(backend=gt4py_next.cpu)
    def signed(f: Cells, flip: bool) -> Cells:
        return -f if flip else f

    f, out = gtx.as_field([Cell, K], SUMS), gtx.zeros({Cell: 3, K: 5})
    signed.compile(offset_provider={}, flip=ahead)
    for flip in (True, False, True):
        signed(f, flip, out=out)
        same(out.ndarray, -SUMS if flip else SUMS)
    assert len(traces) == builds


def test_copies_share_their_builds(traces):
    f, out, tables = arguments()
    program = fresh(gather_levels)
    for levels in (1, 2):
        program.with_backend(gt4py_next.cpu)(f, 1.0, out, levels, offset_provider=tables)
    assert traces == ["gather_levels"]


def test_but_not_once_an_outer_name_has_changed():
    factor = 2.0

    @gtx.field_operator(backend=gt4py_next.cpu)
    def scale(f: Cells) -> Cells:
        return f * factor

    f, out = gtx.as_field([Cell, K], SUMS), gtx.zeros({Cell: 3, K: 5})
    scale(f, out=out)
    factor = 3.0
    scale.with_backend(gt4py_next.cpu)(f, out=out)
    same(out.ndarray, 3 * SUMS)
    scale(f, out=out)
    same(out.ndarray, 2 * SUMS)


@pytest.mark.skipif(not hasattr(gather_levels, "with_bound_args"), reason="this GT4Py has none")
def test_bound_arguments():
    f, out, tables = arguments()
    gather_levels.with_backend(gt4py_next.cpu).with_bound_args(by=3.0)(f, out, 2, offset_provider=tables)
    same(out.ndarray, top(2, 3.0))


def test_metrics(monkeypatch):
    monkeypatch.setattr(config, "COLLECT_METRICS_LEVEL", metrics.PERFORMANCE)
    monkeypatch.setattr(metrics, "sources", type(metrics.sources)(metrics.Source))
    f, out, tables = arguments()
    program = fresh(gather_levels).with_static_params("levels")
    for _ in range(3):
        program(f, 1.0, out, 5, offset_provider=tables)
    [(key, source)] = metrics.sources.items()
    assert key.startswith("gather_levels<isotach_cpu>")
    assert source.metadata["static_args"]["levels"].value == 5
    compute, total = (source.metrics[name].samples for name in ("compute", "total"))
    assert len(compute) == 3
    assert all(0 < part <= whole for part, whole in zip(compute, total, strict=True))
    same(out.ndarray, SUMS)


def test_wrong_arguments_are_refused():
    f, out, tables = arguments()
    program = functools.partial(fresh(gather_levels), offset_provider=tables)
    with pytest.raises(gtx.errors.DSLError, match="Invalid argument types"):
        program(out, 1.0, out, 5)
    with pytest.raises(gtx.errors.DSLError, match="levels"):
        program(f, 1.0, out)
    with pytest.raises(ValueError, match="the domain reaches outside 'out'"):
        program(f, 1.0, out, 6)
    with pytest.raises(ValueError, match="'levels' is 4294967297, which does not fit"):
        program(f, 1.0, out, 2**32 + 1)
    same(out.ndarray, 0)


def test_the_backend_compiles_a_definition_stage():
    f, out, tables = arguments()
    gt4py_next.cpu.compile(gather.definition_stage, None)(f, 2.0, out, offset_provider=tables)
    same(out.ndarray, 2 * SUMS)
    with pytest.raises(TypeError, match="from their Python source"):
        gt4py_next.cpu.compile(gather_levels.gtir, None)


def test_other_backends_go_gt4pys_way(traces, monkeypatch):
    monkeypatch.setattr(config, "BUILD_JOBS", 0)
    f, out, tables = arguments()
    for backend, levels in ((None, 1), (gtx.itir_python, 2)):
        gather_levels.with_backend(backend)(f, 1.0, out, gtx.int32(levels), offset_provider=tables)
        same(out.ndarray, top(levels))
    assert not traces


def test_a_prepared_program_becomes_part_of_a_python_program():
    f, out, tables = arguments()
    program = fresh(gather_levels).compile(offset_provider=tables, levels=[4])
    prepared = functools.partial(program, f=f, levels=4, offset_provider=tables)
    scan = accumulate.with_backend(gt4py_next.cpu)

    @it.program(strict=True)
    def step(out, by):
        prepared(by=by, out=out)
        scan(out, out=out)

    step(out, 2.0)
    same(out.ndarray, top(4, 2.0).cumsum(axis=1))


def test_the_manuals_example(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "gt4py-next.md").read_text()
    (tmp_path / "example.py").write_text("".join(re.findall(r"```py\n(.*?)```", page, re.DOTALL)))
    same(runpy.run_path(str(tmp_path / "example.py"))["out"].ndarray, [3, 5, 0])
