import gc
import subprocess
import sys
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

import isotach as it
from examples import moist_transport, shallow_water
from isotach import lazy, mesh
from isotach.backends import GPUS
from isotach.distributed import Decomposition
from isotach.tools.kernel_names import stem
from tests.mesh import meshes
from tests.tools import models
from tests.tools.models import assert_same_bits, numbers

REPLAY_ALL = """
import sys
import isotach as it
for path in sys.argv[1:]:
    cut = it.load_cutout(path)
    got = cut.run()
    assert cut.expected and got.keys() == cut.expected.keys(), path
    assert all(got[name].tobytes() == array.tobytes() for name, array in cut.expected.items()), path
assert not any(name.startswith(("examples", "tests", "isotach.frontend")) for name in sys.modules)
print(len(sys.argv) - 1)
"""


def replay_elsewhere(cuts, folder):
    paths = [str(folder / f"{number}.cutout") for number in range(len(cuts))]
    for cut, path in zip(cuts, paths, strict=True):
        cut.save(path)
    done = subprocess.run(
        [sys.executable, "-c", REPLAY_ALL, *paths], cwd=folder, capture_output=True, text=True
    )
    assert done.stdout.strip() == str(len(cuts)), done.stderr


def replays(cuts, backend=None):
    assert cuts
    for cut in cuts:
        assert_same_bits(cut.run(backend), cut.expected)


def arrays_in(cut):
    return {path for path, value in cut.inputs.items() if isinstance(value, np.ndarray)}


def test_a_stencil_and_its_frozen_form(backend):
    q, out = models.smoothing()
    stencil = it.stencil(models.smooth, backend=backend)
    frozen = stencil.freeze(origin=(1, 1, 0), domain=(10, 8, 6))
    cuts = it.cutouts(stencil, (q, out), {"weight": 0.25})
    cuts += it.cutouts(frozen, kwargs={"q": q, "out": out, "weight": 0.25})
    assert not out.any()
    stencil(q, out, weight=0.25)
    for cut in cuts:
        assert (cut.name, cut.backend, cut.location.file) == ("smooth", backend, models.__file__)
        assert cut.inputs.keys() == {"q", "out", "weight"} and cut.inputs["weight"] == 0.25
        assert np.array_equal(cut.inputs["q"], q) and not cut.inputs["out"].any()
        assert_same_bits(cut.expected, {"out": out})
    for other in (None, "numpy", "cpu"):
        replays(cuts, other)


def test_nested_members_replay_in_a_fresh_process(backend, tmp_path):
    p, step = models.patch(), it.program(models.nested, backend=backend)
    held = models.arrays_of(p)
    cuts = it.cutouts(step, (p, 3, 0.5))
    assert p.log == [0, 1, 2] and p.time == 0.0
    for now, before, fresh in zip(models.arrays_of(p), held, models.arrays_of(models.patch()), strict=True):
        assert now is before and np.array_equal(now, fresh)
    kernels = [kernel.name for kernel in step.lower(p, 3, 0.5).kernels]
    assert sorted(stem(cut.name) for cut in cuts) == sorted(name for name in kernels if name != "never")
    assert cuts[-1].name == "lift", "it first runs in the second pass"
    by_name = {stem(cut.name): cut for cut in cuts}
    wind, qv = p.prog[0].wind.vn, p.prog[0].tracers["qv"].copy()
    qv[1:] -= 0.5 * (wind[1:] - wind[:-1])
    assert np.array_equal(by_name["advect"].expected["p.prog[0].tracers['qv']"], qv)
    w = p.prog[1].wind.w.copy()
    w[1, 1:] += wind[2, 1:] - wind[1, 1:]
    assert np.array_equal(by_name["lift"].expected["p.prog[1].wind.w"], w)
    relaxed = {path for cut in cuts if stem(cut.name) == "relax" for path in arrays_in(cut) if path[0] != "%"}
    assert relaxed == {"p.now", "p.later"}
    replays(cuts, "numpy")
    replay_elsewhere(cuts, tmp_path)


def sphere_of_water(backend):
    grid = Decomposition((16, 12), shallow_water.HALO, True)
    model = shallow_water.ShallowWater(grid, backend)
    return model, (shallow_water.jets(grid), 3, model.longest_step)


def moist_air(backend):
    grid = Decomposition((8, 6), 2)
    model = moist_transport.Model(grid, 5, backend)
    return model, (moist_transport.rising_air(grid, 5), 2, model.longest_step)


@pytest.mark.parametrize("example", [sphere_of_water, moist_air])
def test_every_kernel_of_the_example_models(example, compiled_backend, tmp_path):
    model, args = example(compiled_backend)
    step = it.program(model, backend=compiled_backend)
    cuts = it.cutouts(step, args)
    assert len(cuts) == len(it.profile(step, args).kernels) > 3
    replay_elsewhere(cuts, tmp_path)


def two_of_fifty(s):
    s.m7[1:] += s.m31[:-1]


@pytest.mark.parametrize("sharing", ["none", "same", "shifted", "reversed"])
def test_two_of_fifty_members_travel_and_keep_their_sharing(backend, sharing, tmp_path):
    state = SimpleNamespace(**{f"m{n}": numbers(1000, seed=n) for n in range(50)})
    whole = numbers(1010)
    if sharing != "none":
        state.m7 = whole[10:]
        state.m31 = {"same": state.m7, "shifted": whole[:-10], "reversed": whole[:9:-1]}[sharing]
    cuts = it.cutouts(it.program(two_of_fifty, backend=backend), (state,), together=True)
    cuts[0].save(tmp_path / "cut")
    assert len(cuts) == 1 and (tmp_path / "cut").stat().st_size < 5 * 8000
    two_of_fifty(state)
    for cut in (cuts[0], it.load_cutout(tmp_path / "cut")):
        assert cut.inputs.keys() == {"s.m7", "s.m31"}
        assert np.shares_memory(cut.inputs["s.m7"], cut.inputs["s.m31"]) == (sharing != "none")
        assert_same_bits(cut.run(), {path: getattr(state, path[2:]) for path in cut.expected})
        replays([cut], "cpu")
        replays([cut], "numpy")


def combine(out, a, b):
    out[...] = a * b


@pytest.mark.parametrize(
    "make",
    [
        lambda: (np.zeros((4, 5)), numbers(4000, 500)[::1000, ::-100], np.broadcast_to(numbers(5), (4, 5))),
        lambda: (np.zeros((0, 5)), numbers(0, 5), numbers(0, 5)),
        lambda: (np.zeros(2, complex), np.array([1 + 2j]), np.array([3, np.nan], np.float32)),
        lambda: (np.zeros(6, "i1,f8")["f1"], numbers(6), numbers(6) > 0.5),
    ],
    ids=["thin and broadcast", "empty", "complex", "unaligned"],
)
def test_odd_arrays_take_no_more_room_than_their_elements(make, backend, tmp_path):
    (cut,) = it.cutouts(it.program(combine, backend=backend), make(), together=True)
    cut.save(tmp_path / "cut")
    out, a, b = make()
    for again in (cut, it.load_cutout(tmp_path / "cut", max_bytes=50_000)):
        np.testing.assert_array_equal(again.inputs["a"], a, strict=True)
        np.testing.assert_array_equal(again.inputs["b"], b, strict=True)
        np.testing.assert_array_equal(again.run()["out"], a * b, strict=True)


def spread(a, b):
    b[1:-1] = a[2:] - a[:-2]


def total(a, b):
    scale = np.sum(b)
    a[...] = b / scale


def two_phases(a, b):
    spread(a, b)
    total(a, b)
    print(end="")
    spread(b, a)


def test_a_filter_picks_kernels_and_neighbours_are_cut_as_one(backend):
    step, a, b = it.program(two_phases, backend=backend), numbers(30, 4), np.zeros((30, 4))
    names = [cut.name for cut in it.cutouts(step, (a, b))]
    assert len(names) > 2
    assert [cut.name for cut in it.cutouts(step, (a, b), match="spr*")] == [n for n in names if "spread" in n]
    either = [name for name in names if "spread" in name or "total" in name]
    assert [cut.name for cut in it.cutouts(step, (a, b), match=["spread", "total"])] == either
    # On a GPU another kernel works out the scale.
    assert len(either) + (backend in GPUS) == len(names)
    with pytest.warns(it.IsotachWarning, match="matches 'spraed'. The nearest names are spread"):
        assert it.cutouts(step, (a, b), match="spraed") == []
    first, second = it.cutouts(step, (a, b), together=True)
    assert first.expected.keys() == arrays_in(first) == {"a", "b"}
    assert_same_bits(first.expected, {path: second.inputs[path] for path in "ab"})
    for other in (None, "numpy", "cpu"):
        replays([first, second], other)


def test_lazy_programs(backend, tmp_path):
    x = lazy.placeholder("x", ("n",), np.float64)
    program = lazy.compile({"y": (x[1:] - x[:-1]) / np.max(x)}, backend=backend)
    data = numbers(40)
    cuts = it.cutouts(program, kwargs={"x": data})
    assert any(np.array_equal(a, program(x=data)["y"]) for a in cuts[-1].expected.values())
    replays(cuts)
    assert len(it.profile(program, kwargs={"x": data}).kernels) == len(cuts)


@mesh.field_operator
def divergence(flux: meshes.Edges, weights: meshes.Weights) -> meshes.Cells:
    return mesh.neighbor_sum(flux(meshes.C2E) * weights, axis=meshes.C2EDim)


def test_mesh_operators_bring_their_tables(backend):
    m, compiled = meshes.Mesh(), mesh.compile(divergence, backend)
    args = m.field(meshes.Edge, meshes.K), m.field(meshes.Cell, meshes.C2EDim)
    out = m.field(meshes.Cell, meshes.K)
    kwargs, before = {"out": out, "offset_provider": m.tables}, out.ndarray.copy()
    cuts = it.cutouts(compiled, args, kwargs)
    assert len(it.profile(compiled, args, kwargs).kernels) == len(cuts)
    assert np.array_equal(out.ndarray, before)
    compiled(*args, **kwargs)
    assert np.array_equal(cuts[-1].expected["out"], out.ndarray)
    tables = [a for cut in cuts for a in cut.inputs.values() if getattr(a, "dtype", None) == np.int32]
    assert tables and all(np.array_equal(table, m.c2e) for table in tables)
    replays(cuts, "cpu")
    replays(cuts, "numpy")


def many_passes(fields):
    for position in range(len(fields)):
        fields[position][...] += 1.0
        print(end="")


def test_capture_holds_no_copy_for_each_kernel():
    whole = np.zeros(1 << 18)
    step, fields = it.program(many_passes), (whole,) * 24
    step(fields)
    gc.collect()
    tracemalloc.start()
    try:
        cuts = it.cutouts(step, (fields,))
        for passes, cut in enumerate(cuts, 25):
            assert all(array[-1] == passes for array in cut.expected.values())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(cuts) == 24 and peak < 6 * whole.nbytes


def test_edits_to_a_cutout_are_its_own_and_are_checked():
    q, out = models.smoothing((40, 30, 10))
    stencil = it.stencil(models.smooth)
    (cut,) = it.cutouts(stencil, (q, out), {"weight": 0.25})
    cut.inputs["q"][3] = q[3] = 7.0
    cut.inputs["weight"] = 2
    stencil(q, out, weight=2.0)
    assert_same_bits(cut.run(), {"out": out})
    assert not cut.inputs["out"].any()
    cut.inputs["q"] = q[1:]
    with pytest.raises(ValueError, match="'q' must keep"):
        cut.run()
    del cut.inputs["q"]
    with pytest.raises(ValueError, match="'q' has been added to or removed"):
        cut.run()


@pytest.mark.parametrize("tool", [it.cutouts, it.profile, it.tune])
def test_bad_arguments_are_named(tool):
    q, out = models.smoothing()
    with pytest.raises(TypeError, match=r"Wrap it in isotach\.program"):
        tool(combine, (out, q, q))
    with pytest.raises(TypeError, match="as a tuple, not ndarray"):
        tool(it.program(combine), q)
    with pytest.raises(TypeError, match="float32"):
        tool(it.stencil(models.smooth), (q.astype("f4"), out), {"weight": 1.0})


def test_a_strided_array_that_is_found_in_mid_call(tmp_path):
    @it.callback
    def column(m):
        return m[::-1, 0]

    cut = it.cutouts(it.program(lambda m: column(m) + 1), (np.arange(16.0).reshape(4, 4),))[-1]
    cut.save(tmp_path / "cut")
    assert [result.tolist() for result in it.load_cutout(tmp_path / "cut").run().values()] == [[13, 9, 5, 1]]
