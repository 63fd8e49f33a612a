"""The backends of `gt4py.cartesian`, through the real GT4Py."""

import subprocess
import sys
import textwrap

import numpy as np
import pytest

import isotach as it

pytest.importorskip("gt4py")

import gt4py.storage
from gt4py.cartesian import StencilObject, gtscript
from gt4py.cartesian.frontend.gtscript_frontend import GTScriptFrontend
from gt4py.cartesian.gtscript import PARALLEL, Field, computation, interval

import isotach.plugins.gt4py_cartesian


@gtscript.function
def slope(q):
    return q[1, 0, 0] - q


def smooth(q: Field["real"], out: Field["real"], *, w: float):  # noqa: F821
    from __externals__ import scale

    with computation(PARALLEL), interval(...):
        out = scale * q + w * slope(q)


OPTIONS = {"externals": {"scale": 2.0}, "dtypes": {"real": np.float64}}
PLACE = {"origin": (1, 1, 0), "domain": (4, 3, 2)}


def fields(backend="isotach:cpu"):
    q = gt4py.storage.from_array(np.random.default_rng(0).random((6, 5, 2)), backend=backend)
    return q, gt4py.storage.zeros(q.shape, backend=backend, aligned_index=(1, 1, 0))


@pytest.fixture
def theirs(tmp_path):
    return gtscript.stencil("numpy", smooth, cache_settings={"root_path": str(tmp_path)}, **OPTIONS)


@pytest.mark.parametrize("make", [gtscript.stencil, gtscript.lazy_stencil])
def test_it_gives_gt4pys_numbers_without_its_front_end(compiled_backend, theirs, make, monkeypatch):
    if compiled_backend == "cuda":
        pytest.skip("its storage is CuPy's")
    q, expected = fields()
    theirs(q, expected, w=0.3, **PLACE)
    monkeypatch.setattr(GTScriptFrontend, "prepare_stencil_definition", None)
    name = f"isotach:{compiled_backend}"
    q, out = fields(name)
    make(name, smooth, **OPTIONS)(q, out, w=0.3, **PLACE)
    assert out.tolist() == expected.tolist() and out.any()


def test_storage_has_i_contiguous_and_aligned():
    out = fields()[1]
    assert out.strides[0] == 8 and out[1:, 1:].ctypes.data % 64 == 0


def test_it_describes_itself_as_gt4pys_stencils_do(theirs):
    ours = gtscript.stencil("isotach:cpu", smooth, build_info=(built := {}), **OPTIONS)
    assert isinstance(ours, StencilObject) and ours.backend == "isotach:cpu" and built["parse_time"] > 0
    for name, info in theirs.field_info.items():
        assert (ours.field_info[name].access, ours.field_info[name].boundary) == (info.access, info.boundary)
    infos = [{"__aggregate_data": True} for _ in range(2)]
    for stencil, info in zip((ours, theirs), infos, strict=True):
        stencil(*fields(), w=0.3, exec_info=info, **PLACE)
        info["totals"] = info.pop(type(stencil).__name__)
    assert infos[0].keys() == {*infos[1], "run_cpp_start_time", "run_cpp_end_time"}
    assert infos[0]["totals"].keys() == {*infos[1]["totals"], "run_cpp_time", "total_run_cpp_time"}
    assert (infos[0]["origin"], infos[0]["domain"]) == (infos[1]["origin"], infos[1]["domain"])


def test_builds_of_one_definition_have_their_own_names():
    first, second = (
        gtscript.stencil("isotach:cpu", smooth, **OPTIONS | {"externals": {"scale": scale}})
        for scale in (1.0, 2.0)
    )
    assert type(first).__name__ != type(second).__name__ and type(first).__name__.startswith("smooth")


def test_an_unknown_option_warns():
    with pytest.warns(RuntimeWarning, match="Unknown options.*colour"):
        gtscript.stencil("isotach:cpu", smooth, colour="red", verbose=True, **OPTIONS)


def test_a_program_inlines_it():
    stencil = gtscript.lazy_stencil("isotach:cpu", smooth, **OPTIONS)

    @it.program(strict=True)
    def step(q, out):
        stencil(q, out, w=0.0, **PLACE)

    step(*(given := fields()))
    assert (given[1][1:5, 1:4] == 2 * given[0][1:5, 1:4]).all()


def python(folder, text, *command):
    (folder / "model.py").write_text(textwrap.dedent(text))
    return subprocess.run([sys.executable, *command, "model.py"], cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("first", ["pass", "import isotach.plugins.gt4py_cartesian"])
def test_isotach_run_takes_over_the_compiled_backends_alone(tmp_path, first):
    text = f"""
        {first}
        import numpy as np
        from gt4py import storage
        from gt4py.cartesian.gtscript import PARALLEL, Field, computation, interval, stencil

        def bump(q: Field[np.float64]):
            with computation(PARALLEL), interval(...):
                q += 1.0

        for name in ("gt:cpu_ifirst", "gt:cpu_kfirst", "dace:cpu", "gt:gpu", "numpy", "debug"):
            built, q = stencil(name, bump), storage.zeros((2, 3, 4), backend=name)
            built(q)
            print(name, hasattr(built, "lower"), q.sum(), np.argmin(q.strides))
    """
    done = python(tmp_path, text, "-m", "isotach", "run")
    assert done.stdout.splitlines() == [
        *("gt:cpu_ifirst True 24.0 0", "gt:cpu_kfirst True 24.0 2", "dace:cpu True 24.0 1"),
        *("gt:gpu True 24.0 0", "numpy False 24.0 2", "debug False 24.0 2"),
    ], done.stderr


def test_an_unsupported_version_is_refused(tmp_path):
    text = """
        import gt4py.__about__
        gt4py.__about__.__version__ = "2.0.0"
        import isotach.plugins.gt4py_cartesian
    """
    assert "Isotach does not support gt4py 2.0.0: install 'gt4py>=" in python(tmp_path, text).stderr


@pytest.mark.parametrize("name", ["numpy", "isotach:cpu"])
def test_a_lazy_stencil_is_known_as_one(name):
    def double(q: gtscript.Field[np.float64]):
        with computation(PARALLEL), interval(...):
            q = 2.0 * q

    assert isinstance(gtscript.lazy_stencil(name, double), gtscript.LazyStencil)
    assert not isinstance(double, gtscript.LazyStencil)
