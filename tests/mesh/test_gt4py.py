"""GT4Py's own operators, fields and tables, and icon4py's programs. Skipped where those are not installed."""

import importlib

import numpy as np
import pytest

import isotach as it
from tests.mesh.meshes import same

pytestmark = pytest.mark.filterwarnings("ignore:Field View Program")
gtx = pytest.importorskip("gt4py.next")
maximum, neighbor_sum = gtx.maximum, gtx.neighbor_sum

Cell, Edge = gtx.Dimension("Cell"), gtx.Dimension("Edge")
K, C2EDim = gtx.Dimension("K", gtx.DimensionKind.VERTICAL), gtx.Dimension("C2E", gtx.DimensionKind.LOCAL)
C2E = gtx.FieldOffset("C2E", source=Edge, target=(Cell, C2EDim))
VELOCITY_TENDENCIES = [
    "compute_diagnostics_from_normal_wind",
    "compute_advection_in_predictor_vertical_momentum",
    "compute_advection_in_corrector_vertical_momentum",
    "compute_advection_in_horizontal_momentum",
]


@gtx.scan_operator(axis=K, forward=False, init=1.5)
def accumulate(below: float, value: float) -> float:
    return 0.5 * below + value


@gtx.field_operator
def column(f: gtx.Field[gtx.Dims[Edge, K], float], by: float) -> gtx.Field[gtx.Dims[Cell, K], float]:
    return accumulate(neighbor_sum(maximum(f, -0.5)(C2E), axis=C2EDim)(K - 1) * by)


@gtx.program
def columns(f: gtx.Field[gtx.Dims[Edge, K], float], by: float, out: gtx.Field[gtx.Dims[Cell, K], float]):
    column(f, by, out=out, domain={Cell: (0, 2), K: (1, 4)})


def test_gt4pys_objects_give_gt4pys_results(backend):
    f = gtx.as_field([Edge, K], np.random.default_rng(0).normal(size=(4, 5)), origin={K: 1})
    tables = {"C2E": gtx.as_connectivity([Cell, C2EDim], Edge, np.array([[0, 3], [2, -1], [1, 1]], np.int32))}
    expected, first, second = (gtx.zeros({Cell: 3, K: 4}) for _ in range(3))
    columns(f, 2.0, expected, offset_provider=tables)
    it.mesh.compile(columns.with_bound_args(by=2.0), backend)(f, first, offset_provider=tables)
    box = gtx.domain({Cell: 2, K: (1, 4)})
    it.mesh.compile(column, backend)(f, 2.0, out=second, domain=box, offset_provider=tables)
    same([first.ndarray, second.ndarray], [expected.ndarray] * 2)
    assert expected.ndarray[:2, 1:].all()


def test_gt4pys_built_ins_are_all_offered():
    assert all(hasattr(it.mesh, name) for name in gtx.fbuiltins.BUILTIN_NAMES)


def icon(name):
    pytest.importorskip("icon4py.model.atmosphere.dycore")
    inputs = importlib.import_module("benchmarks.icon_inputs")
    kwargs, tables = inputs.arguments(name, 4, 5, 12)
    return inputs.PROGRAMS[name], kwargs | {"offset_provider": tables}


def results(name, make):
    program, kwargs = icon(name)
    make(program)(**kwargs)
    return np.concatenate([value.ndarray.ravel() for value in kwargs.values() if hasattr(value, "ndarray")])


@pytest.mark.parametrize("name", VELOCITY_TENDENCIES)
def test_velocity_tendencies(name):
    expected = results(name, lambda program: it.mesh.compile(program, "numpy"))
    same(results(name, it.mesh.compile), expected)
    # GT4Py's embedded mode cannot run the other two; the benchmarks compare all four with gtfn_cpu.
    if "vertical" not in name:
        np.testing.assert_allclose(expected, results(name, lambda program: program), rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("name", VELOCITY_TENDENCIES)
def test_their_kernels_cut_out_and_replay(name, tmp_path):
    program, kwargs = icon(name)
    cuts = it.cutouts(it.mesh.compile(program), (), kwargs=kwargs)
    assert cuts
    for number, cut in enumerate(cuts):
        cut.save(tmp_path / f"{number}.cutout")
        for path, array in it.load_cutout(tmp_path / f"{number}.cutout").run().items():
            same(array, cut.expected[path])


@pytest.mark.parametrize("wrap", [it.mesh.compile, lambda program: program], ids=["wrapped", "as it is"])
def test_they_run_inside_a_python_program(wrap):
    name = VELOCITY_TENDENCIES[-1]

    def twice(operator, kwargs):
        for _ in range(2):
            operator(**kwargs)

    compiled = it.program(twice, strict=True)
    got = results(name, lambda program: lambda **kwargs: compiled(wrap(program), kwargs))
    same(got, results(name, it.mesh.compile))
