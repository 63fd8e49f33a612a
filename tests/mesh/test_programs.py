"""Operators inside `it.program`, and under the tools."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest

import isotach as it
from isotach import mesh
from isotach.mesh import concat_where, field_operator, int32, neighbor_sum, program, scan_operator
from tests.mesh.meshes import C2E, E2C, C2EDim, Cell, Cells, E2CDim, K, Mesh, same


@field_operator
def smooth(f: Cells, dt: float) -> Cells:
    on_edges = neighbor_sum(f(E2C), axis=E2CDim) * dt
    return neighbor_sum(on_edges(C2E), axis=C2EDim)


@scan_operator(axis=K, forward=True, init=0.0)
def accumulate(above: float, value: float) -> float:
    return above + value


class Pair(NamedTuple):
    a: Cells
    b: Cells


@field_operator
def exchange(pair: Pair, top: int32, flip: bool) -> Pair:
    return Pair(concat_where(top <= K, accumulate(pair.b), pair.a), -pair.a if flip else pair.a)


@program
def exchange_and_smooth(pair: Pair, top: int32, flip: bool, dt: float):
    exchange(pair, top, flip, out=pair)
    smooth(pair.a, dt, out=pair.b)


fixed_exchange = mesh.compile(exchange_and_smooth.with_bound_args(dt=0.25), static=["flip"])


@dataclass
class Model:
    old: mesh.Field
    new: mesh.Field
    tables: dict


def shrinking_domain(model, steps):
    for step in range(steps):
        model.old.ndarray[...] *= 0.5
        smooth(model.old, 0.1 * step, out=model.new, domain={Cell: (step, 7)}, offset_provider=model.tables)


def swapped_fields(model, steps):
    for _ in range(steps):
        smooth(model.old, 0.1, out=model.new, offset_provider=model.tables)
        model.old, model.new = model.new, model.old


def views_and_new_arrays(model, steps):
    old = model.old.ndarray
    scratch = np.empty_like(old)
    smooth(old * 2.0, old[0, 0], out=scratch, offset_provider=model.tables)
    smooth(scratch[:, ::-2], steps, out=old[:, 1::2], offset_provider=model.tables)
    smooth(old[:, :-1], 1.0, out=old[:, 1:], offset_provider=model.tables)
    return scratch


def step_from_a_maximum(model, steps):
    dt = 1.0
    for _ in range(steps):
        smooth(model.old, dt, out=model.old, offset_provider=model.tables)
        dt = 1.0 / np.abs(model.old.ndarray).max()
    return dt


def records_scans_and_static_flags(model, steps):
    for step in range(steps):
        fixed_exchange(Pair(model.old, model.new), step, steps > 2, offset_provider=model.tables)


def new_fields(model, steps):
    scratch = mesh.zeros(model.old.domain)
    smooth(model.old, steps, out=scratch, domain={K: (1, 4)}, offset_provider=model.tables)
    smooth(mesh.as_field([Cell, K], scratch.ndarray + 1.0), 1.0, out=model.new, offset_provider=model.tables)


MODELS = [
    shrinking_domain,
    swapped_fields,
    views_and_new_arrays,
    step_from_a_maximum,
    records_scans_and_static_flags,
    new_fields,
]


def make_model(seed, cells=7):
    m = Mesh(seed, cells, missing=True)
    return Model(m.field(Cell, K), m.field(Cell, K), m.tables)


@pytest.mark.parametrize("function", MODELS)
def test_a_program_gives_pythons_results(backend, function):
    compiled = it.program(function, backend=backend, strict=True)
    for seed, cells in [(1, 7), (2, 19)]:
        model, expected = make_model(seed, cells), make_model(seed, cells)
        same(compiled(model, 3), function(expected, 3))
        same([model.old, model.new], [expected.old, expected.new])
    assert not compiled.lower(model, 3).callbacks


def test_a_table_is_checked_after_the_program_edits_it(backend):
    def edit(model, entry):
        for _ in range(2):
            smooth(model.old, 1.0, out=model.new, offset_provider=model.tables)
            model.tables["C2E"].ndarray[3, 0] = entry

    compiled = it.program(edit, backend=backend, strict=True)
    compiled(make_model(0), 2)
    with pytest.raises(ValueError, match="'C2E' is out of range"):
        compiled(make_model(0), 11)


def calls():
    model = make_model(0)
    yield smooth, (model.old, 2.0), {"out": model.new, "offset_provider": model.tables}
    yield it.program(shrinking_domain), (model, 2), {}


def test_kernels_cut_out_and_replay(tmp_path):
    for function, args, kwargs in calls():
        cuts = it.cutouts(function, args, kwargs=kwargs)
        assert any("smooth" in cut.name for cut in cuts)
        for cut in cuts:
            cut.save(tmp_path / "kernel.cutout")
            results = it.load_cutout(tmp_path / "kernel.cutout").run()
            assert results
            for path, array in results.items():
                same(array, cut.expected[path])


def test_profiling_and_tuning_change_no_field():
    model, before = make_model(0), make_model(0)
    args, kwargs = (model.old, 2.0), {"out": model.new, "offset_provider": model.tables}
    assert "smooth" in str(it.profile(smooth, args, kwargs=kwargs))
    it.tune(smooth, args, kwargs=kwargs, seconds=1)
    same([model.old, model.new], [before.old, before.new])
    smooth(*args, **kwargs)
    smooth.with_backend("numpy")(*args, **kwargs | {"out": before.new})
    same(model.new, before.new.ndarray)
