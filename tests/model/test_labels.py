"""Dimension names, origins, units and masks on the data that users bring."""

import sys
from dataclasses import dataclass, field

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import isotach as it
from isotach import labels, lazy, mesh
from isotach.distributed import Decomposition
from isotach.frontend.gtscript import arguments
from isotach.runtime.dispatch import Dispatcher
from tests.gtscript.support import build, noise, wrap

xarray = pytest.importorskip("xarray")

GRID = ("i", "j", "k")
I, J, Cell = map(mesh.Dimension, ("IDim", "JDim", "Cell"))
K = mesh.Dimension("K", mesh.DimensionKind.VERTICAL)
Columns = mesh.Field[mesh.Dims[Cell, K], float]
CUBE = noise(3, 3, 3)


@dataclass
class Air(it.State):
    p: it.Quantity = field(metadata={"dims": GRID, "units": "Pa"})


@mesh.field_operator
def below(a: Columns):
    return a(K + 1)


@mesh.field_operator
def same(a: Columns):
    return a


def ndsl_quantity(data, dims, units="Pa", **geometry):
    ndsl = pytest.importorskip("ndsl")
    backend = ndsl.Backend.python() if hasattr(ndsl, "Backend") else "numpy"
    return ndsl.Quantity(np.ascontiguousarray(data), dims, units, backend=backend, **geometry)


def data_array(data, dims, units="Pa"):
    return xarray.DataArray(data, dims=dims, attrs={"units": units})


def mesh_field(data, dims, **options):
    named = {"i": I, "j": J, "k": K, "cell": Cell}
    return mesh.as_field([named[labels.canonical(dim)] for dim in dims], data, **options)


def with_halo(kind, interior, dims, before, after):
    """The halo holds -1."""
    data = np.pad(interior, list(zip(before, after, strict=True)), constant_values=-1)
    if kind is mesh_field:
        return kind(data, dims, origin=dict(zip(mesh_field(data, dims).domain.dims, before, strict=True)))
    return kind(data, dims, "Pa", origin=before, extent=interior.shape)


def copied(source):
    return Air.copy_memory(it.QuantityFactory((3, 3, 3), halo=1), {"p": source}).p


def moved(source):
    return Air.move_memory(it.QuantityFactory((3, 3, 3), halo=0), {"p": source}).p


def assigned(source):
    quantity = it.QuantityFactory((3, 3, 3), halo=1).zeros(GRID, "Pa")
    quantity.field = source
    return quantity


def swapped(source):
    quantity = it.Quantity(np.zeros((3, 3, 3)), GRID, "Pa")
    quantity.swap_buffer(source)
    return quantity


def from_array(source):
    return it.QuantityFactory((3, 3, 3), halo=2).from_array(source, GRID, "Pa")


def wrapped(source):
    return it.Quantity(source, GRID, "Pa")


WAYS_IN = [copied, moved, assigned, swapped, from_array, wrapped]
KINDS = [it.Quantity, ndsl_quantity, data_array, mesh_field]


@pytest.fixture(params=["direct", "program"])
def call(request, backend):
    """Makes the given stencil or operator run directly, or inside a program that has no callback."""
    if request.param == "direct":
        return lambda compiled: compiled
    return lambda compiled: it.program(lambda *a, **k: compiled(*a, **k), backend=backend, strict=True)


@pytest.mark.parametrize(
    ("dims", "wanted", "order"),
    [
        (("Z", "y", "I"), GRID, (2, 1, 0)),
        (("N", "n"), ("n", "N"), (1, 0)),
        (("level", "y", "x"), GRID, (2, 1, 0)),
        (("dim_0", "dim_1", "dim_2"), GRID, (0, 1, 2)),
        (("bin", "k", "mode"), ("K", "0", "1"), (1, 0, 2)),
        (("k", "lat", "lon"), GRID, None),
        (("i_interface", "j", "k"), GRID, None),
        (("i", "x", "k"), GRID, None),
        (("i", "j"), GRID, None),
    ],
)
def test_names_decide_the_axes(dims, wanted, order):
    if order is None:
        with pytest.raises(ValueError, match="'t' has the dimensions"):
            labels.axis_order(dims, wanted, "'t'", is_strict=False)
    else:
        assert labels.axis_order(dims, wanted, "'t'", is_strict=False) == order


def test_units_may_be_spelt_otherwise_but_not_differ(capfd):
    for same in [("m/s", "m s-1"), ("kelvin", "K"), ("kg/kg", "1"), ("psu", "psu"), ("", "K")]:
        labels.require_units(*same, "'t'")
    for given, wanted in [("hPa", "Pa"), ("degC", "K"), ("g/kg", "kg/kg"), ("(0 - 1)", "1")]:
        with pytest.raises(ValueError, match=f"'t' has the units .* must have '{wanted}'"):
            labels.require_units(given, wanted, "'t'")
    assert capfd.readouterr().err == ""


def test_only_units_that_differ_need_the_library(monkeypatch):
    monkeypatch.setitem(sys.modules, "cf_units", None)
    for units in ("Pa", ""):
        assert_array_equal(copied(data_array(CUBE, GRID, units)).field, CUBE)
    with pytest.raises(ImportError, match="'pascals' and 'Pa' needs cf-units"):
        copied(data_array(CUBE, GRID, "pascals"))


def test_kernels_warn_when_they_take_named_dimensions_by_position(call):
    out = np.zeros_like(CUBE)
    arguments._order.cache_clear()  # a stencil warns once of the same names
    with pytest.warns(it.IsotachWarning, match="field 'a' .*'lat', 'lon'.* by position"):
        call(build(wrap("out = a"), "cpu"))(data_array(CUBE, ("lev", "lat", "lon")), out)
    assert_array_equal(out, CUBE)

    @mesh.field_operator
    def fresh(a: Columns):
        return a

    with pytest.warns(it.IsotachWarning, match="'lev', 'ncells'.* by position"):
        call(fresh)(data_array(CUBE[0], ("lev", "ncells")), out=out[1])
    assert_array_equal(out[1], CUBE[0])


def test_only_masked_points_count():
    sea = np.ma.masked_greater([1.0, 9e36], 1e30)
    assert labels.has_masked_points(sea) and labels.has_masked_points([[sea]])
    assert not labels.has_masked_points(sea[:1])


@pytest.mark.parametrize("way", WAYS_IN)
@pytest.mark.parametrize("kind", KINDS)
def test_a_quantity_is_filled_by_the_names_of_dimensions(kind, way):
    assert_array_equal(way(kind(CUBE.transpose(2, 0, 1), ("Z", "i", "y"))).field, CUBE)


@pytest.mark.parametrize("way", WAYS_IN)
@pytest.mark.parametrize("kind", [it.Quantity, ndsl_quantity, mesh_field])
def test_interiors_line_up_whatever_the_halos(kind, way):
    quantity = way(with_halo(kind, CUBE.T, GRID[::-1], (0, 1, 2), (0, 1, 0)))
    assert_array_equal(quantity.field[:3, :3], CUBE)
    if way is from_array:  # as much of the halo as both have
        assert quantity.data[:, 2, 0].tolist() == [-1, -1, *CUBE[:, 0, 0], 0, 0]


@pytest.mark.parametrize("way", WAYS_IN)
def test_what_does_not_suit_a_quantity_is_refused(way):
    assert_array_equal(way(data_array(CUBE, GRID, "N/m2")).field, CUBE)
    assert_array_equal(way(np.ma.masked_greater(CUBE, 5)).field, CUBE)
    with pytest.raises(ValueError, match=r"'hPa'.*'Pa'"):
        way(data_array(CUBE, GRID, "hPa"))
    with pytest.raises(ValueError, match="'bin'"):
        way(it.Quantity(CUBE, ("i", "j", "bin")))
    with pytest.raises(TypeError, match="masked points"):
        way(np.ma.masked_greater(CUBE, 0))
    with pytest.warns(it.IsotachWarning, match="by position"):
        assert_array_equal(way(data_array(CUBE, ("lat", "lon", "lev"))).field, CUBE)


def test_adopted_memory_is_shared_and_must_have_the_halo():
    source = with_halo(it.Quantity, CUBE, ("j", "i", "k"), (2, 1, 0), (3, 1, 1))
    air = Air.move_memory(it.QuantityFactory((3, 3, 3), halo=1), {"p": source})
    air.p.field[0, 1, 2] = 7
    assert source.field[1, 0, 2] == 7
    with pytest.raises(ValueError, match=r"'p' has .* origin \(0, 2, 0\)"):
        air.update_move_memory({"p": with_halo(it.Quantity, CUBE, GRID, (0, 2, 0), (2, 0, 0))})
    with pytest.raises(ValueError, match=r"'p' has the extent \(2, 3, 3\)"):
        air.update_copy_memory({"p": with_halo(it.Quantity, CUBE[1:], GRID, (1, 1, 0), (2, 1, 0))})


def test_a_member_keeps_its_declared_units_when_it_holds_a_spare():
    air = Air(it.Quantity(np.zeros((3, 3, 3)), GRID))
    for update in (air.update_copy_memory, air.update_move_memory):
        with pytest.raises(ValueError, match="'hPa'"):
            update({"p": data_array(CUBE, GRID, "hPa")})


def test_a_lazy_program_takes_a_masked_array_until_a_point_is_masked():
    program, sea = lazy.compile({"y": 2 * lazy.placeholder("x", (3,))}), np.ma.array([1.0, 2.0, 3.0])
    assert program(x=sea)["y"].tolist() == [2, 4, 6]
    sea[0] = np.ma.masked
    with pytest.raises(TypeError, match="'x' has masked points"):
        program(x=sea)


def test_an_attached_origin_is_kept_in_a_copy():
    source = xarray.DataArray(np.pad(CUBE, [(2, 0), (0, 0), (0, 0)]), attrs={"__gt_origin__": (2, 0, 0)})
    assert_array_equal(copied(source).field, CUBE)


def test_a_field_is_broadcast_by_name():
    assert_array_equal(assigned(data_array(CUBE[0], ("k", "i"))).field[:, 1], CUBE[0].T)


def test_storage_and_mesh_fields_follow_names_and_refuse_masks():
    assert_array_equal(it.storage.from_array(data_array(CUBE.T, ("k", "j", "i"))), CUBE)
    assert_array_equal(it.storage.from_array(data_array(CUBE, GRID), dimensions="KJI"), CUBE.T)
    assert_array_equal(it.storage.from_array(it.Quantity(CUBE[0], ("bin", "k"))), CUBE[0].T)
    made = mesh.as_field([Cell, K], with_halo(it.Quantity, CUBE[0].T, ("z", "cell"), (1, 0), (0, 0)))
    assert_array_equal(made[{K: (0, 3)}].ndarray, CUBE[0])
    sea = np.ma.masked_greater(CUBE[0], 0)
    for lose_the_mask in (
        lambda: it.storage.from_array([sea, sea]),
        lambda: mesh.as_field([Cell, K], sea),
        lambda: mesh.Field({Cell: 3, K: 3}, sea),
        lambda: mesh.zeros({Cell: 3, K: 3}) + sea,
        lambda: it.Quantity(np.zeros((3, 3)), GRID[:2]).__setitem__(..., sea),
    ):
        with pytest.raises(TypeError, match="masked points"):
            lose_the_mask()


@pytest.mark.parametrize("kind", KINDS)
def test_a_stencil_follows_names_that_change_between_calls(kind, call, backend):
    stencil = call(build(wrap("out = a"), backend))
    for dims, order in [(GRID, (0, 1, 2)), (("Z", "y", "I"), (2, 1, 0)), (("j", "k", "i"), (1, 2, 0))] * 2:
        stencil(kind(CUBE.transpose(order).copy(), dims), out := np.zeros((3, 3, 3)))
        assert_array_equal(out, CUBE)


def test_a_stencil_keeps_the_origin_of_a_mesh_field(call, backend):
    stencil = call(build(wrap("out = a"), backend))
    for before in [(0, 1, 2), (0, 0, 0), (1, 0, 1)]:
        stencil(with_halo(mesh_field, CUBE.T, GRID[::-1], before, (0, 0, 0)), out := np.zeros((3, 3, 3)))
        assert_array_equal(out, CUBE)


@pytest.mark.parametrize("kind", KINDS)
def test_an_operator_follows_names_that_change_between_calls(kind, call, backend):
    operator = call(same.with_backend(backend))
    for dims, order in [(("cell", "k"), (0, 1)), (("Z", "CELL"), (1, 0))] * 2:
        operator(kind(CUBE[0].transpose(order).copy(), dims), out=(out := np.zeros((3, 3))))
        assert_array_equal(out, CUBE[0])
        operator(CUBE[1], out=(out := kind(np.zeros((3, 3)), dims)))
        assert_array_equal(np.asarray(out).transpose(order), CUBE[1])


@pytest.mark.parametrize("kind", [it.Quantity, ndsl_quantity])
def test_an_operator_keeps_origins_and_writes_the_interior(kind, call, backend):
    operator = call(below.with_backend(backend))
    for start in (1, 0, 2):
        out = with_halo(kind, np.zeros((3, 2)), ("cell", "k"), (1, 2), (1, 1))
        operator(with_halo(kind, CUBE[0].T, ("k", "cell"), (start, 2), (0, 0)), out=out)
        assert_array_equal(out.field, CUBE[0, :, 1:])
        assert (np.asarray(out) == -1).sum() == 25 - 6


@pytest.mark.parametrize("holder", [None, it.Quantity, mesh_field])
def test_a_point_that_is_masked_between_calls_is_seen(holder, call, backend):
    stencil = call(
        build(wrap("out = a", "a: Plane, out: Plane", "computation(FORWARD), interval(...)"), backend)
    )
    operator = call(same.with_backend(backend))
    for run in (stencil, lambda a, out: operator(a, out=out)):
        given = sea = np.ma.array(CUBE[0].copy(), mask=False)
        if holder:
            given = holder(CUBE[0], ("i", "j") if run is stencil else ("cell", "k"))
            run(given, np.zeros((3, 3)))
            setattr(given, labels.holding_attribute(type(given)), sea)
        for _ in range(2):
            run(given, out := np.zeros((3, 3)))
            assert_array_equal(out, CUBE[0])
        sea[1, 1] = np.ma.masked
        with pytest.raises((TypeError, it.CompileError), match="masked points"):
            run(given, out := np.zeros((3, 3)))
        assert not out.any()


def test_a_point_that_a_program_masks_is_seen():
    stencil = build(wrap("out = a"), "cpu")

    @it.program
    def step(a, out):
        stencil(a, out)
        a[0, 0, 0] = np.ma.masked
        stencil(a, out)

    with pytest.raises((TypeError, ValueError), match="masked points"):
        step(np.ma.array(CUBE.copy()), np.zeros((3, 3, 3)))


@pytest.mark.parametrize("kind", [*KINDS, lambda data, dims: np.ma.array(data, mask=False)])
def test_repeated_calls_are_bound_by_the_native_runtime(kind, monkeypatch):
    stencil, operator = build(wrap("out = a"), "cpu"), same.with_backend("cpu")
    program = it.program(lambda a, out: stencil(a, out), strict=True)
    for _ in range(2):
        stencil(kind(CUBE, ("k", "j", "i")), np.zeros((3, 3, 3)))
        program(kind(CUBE, ("k", "j", "i")), np.zeros((3, 3, 3)))
        operator(kind(CUBE[0], ("k", "cell")), out=(out := np.zeros((3, 3))))
        monkeypatch.setattr(Dispatcher, "bind", None)
    assert out.any()


def test_programs_compile_quantities_that_are_given_quantities(backend):
    @it.program(backend=backend, strict=True)
    def step(a, b, c):
        a.field = b
        a.swap_buffer(c)

    a, c = (it.Quantity(np.zeros((3, 3, 3)), GRID, "Pa") for _ in "ac")
    first = a.data
    step(a, it.Quantity(CUBE.T, GRID[::-1], "Pa"), c)
    assert_array_equal(first, CUBE)
    assert a.data is c.data


@pytest.mark.filterwarnings("ignore:.*compiles to no kernel")
@pytest.mark.parametrize("kind", KINDS)
def test_a_decomposition_follows_names(kind):
    grid = Decomposition((3, 3), halo=1)
    whole = kind(CUBE.T, ("k", "Y", "x"))
    local = grid.scatter(whole)
    assert_array_equal(local.data.T, grid.scatter(CUBE))
    assert_array_equal(grid.gather(whole), CUBE.T)
    padded = np.pad(CUBE.T, [(0, 0), (1, 1), (1, 1)])
    is_quantity = kind in (it.Quantity, ndsl_quantity)
    geometry = {"origin": (0, 1, 1), "extent": (3, 3, 3)} if is_quantity else {}
    for update in (grid.update_halo, it.program(lambda a: grid.update_halo(a))):
        update(given := kind(padded.copy(), ("k", "j", "i"), **geometry))
        assert_array_equal(np.asarray(given), local.data)
    assert grid.sum(given) == it.program(lambda a: grid.sum(a))(given) == grid.sum(local)


@pytest.mark.filterwarnings("ignore:.*compiles to no kernel")
def test_a_decomposition_refuses_masked_points():
    grid, sea = Decomposition((3, 3), halo=0), np.ma.masked_greater(CUBE, 5)
    total = it.program(lambda a: grid.sum(a))
    assert not total.lower(sea).callbacks
    assert grid.sum(grid.scatter(sea)) == total(sea) == grid.sum(CUBE)
    sea[0, 0, 0] = np.ma.masked
    for method in (grid.scatter, grid.gather, grid.update_halo, grid.sum, grid.max, total):
        with pytest.raises(TypeError, match="masked points"):
            method(sea)
