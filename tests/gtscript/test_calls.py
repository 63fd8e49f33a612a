"""The call interface: origins, domains, array-likes, scalars, freeze, run and what a stencil tells."""

import copy
import gc
import inspect
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import isotach as it
from isotach import gtscript
from isotach.frontend.gtscript import stencils
from tests.gtscript.support import build, load, noise, wrap

TEXT = wrap("out = a[-1, 0, 0] + w * p[0, 1]", "a: F, p: Plane, out: F, unused: F = None, *, w: float = 2.0")


def arrays():
    return noise(6, 5, 3), noise(6, 5, seed=1), np.zeros((6, 5, 3))


def expected(origin=(1, 0, 0), domain=(5, 4, 3), w=2.0):
    a, p, out = arrays()
    i, j, k = (slice(start, start + size) for start, size in zip(origin, domain, strict=True))
    out[i, j, k] = (np.roll(a, 1, 0) + w * np.roll(p, -1, 1)[..., None])[i, j, k]
    return out


class Wrapped:
    def __init__(self, array, **attributes):
        self.array = array
        vars(self).update(attributes)

    def __array__(self, dtype=None, copy=None):
        return self.array


@pytest.mark.parametrize(
    "origin",
    [
        (2, 1, 1),
        [2, 1, 1],
        np.array([2, 1, 1]),
        (np.int32(2), np.int16(1), 1),
        {"_all_": (2, 1, 1)},
        {"a": (2, 1, 1), "p": [2, 1], "out": None, "_all_": (2, 1, 1), "other": (0,)},
    ],
)
def test_forms_of_origin(origin, backend):
    a, p, out = arrays()
    build(TEXT, backend)(a, p, out, origin=origin, domain=np.array([3, 2, 2]))
    assert_array_equal(out, expected((2, 1, 1), (3, 2, 2)))


def test_each_call_uses_its_own_arguments(backend):
    stencil = build(TEXT, backend)
    for origin, domain, w in [
        ((1, 0, 0), (5, 4, 3), 1.0),
        ((2, 2, 1), (1, 2, 2), 3),
        ((1, 1, 1), (0, 1, 1), 0.5),
    ]:
        a, p, out = arrays()
        stencil(a, p, out, w=w, origin=origin, domain=domain)
        assert_array_equal(out, expected(origin, domain, w))


def test_origins_that_were_equal_may_part(backend):
    stencil, a = build(wrap("out = a"), backend), noise(4, 1, 1)
    for start in (0, 2, 1, 0):
        out = np.zeros((2, 1, 1))
        stencil(a, out, origin={"a": (start, 0, 0), "out": (0, 0, 0)})
        assert_array_equal(out, a[start : start + 2])


def test_a_negative_origin_suits_a_field_read_only_ahead(backend):
    a, out = noise(2, 1, 1), np.zeros((2, 1, 1))
    build(wrap("out = a[1, 0, 0]"), backend)(a, out, origin={"a": (-1, 0, 0), "out": (0, 0, 0)})
    assert_array_equal(out, a)


def test_defaults_are_the_halo_and_the_largest_domain(backend):
    stencil = build(TEXT, backend)
    for options in ({}, {"origin": None, "domain": None, "exec_info": None, "validate_args": False}):
        a, p, out = arrays()
        stencil(a, out=out, p=p, **options)
        assert_array_equal(out, expected())


def test_attached_origins_and_dimensions(backend):
    stencil = build(TEXT, backend)
    for start in (1, 2):
        a, p, out = arrays()
        stencil(
            Wrapped(a.transpose(0, 2, 1), __gt_dims__=("I", "K", "J"), __gt_origin__=(start, 0, 0)),
            Wrapped(p, __gt_origin__=(start, 0)),
            Wrapped(out.transpose(0, 2, 1), __gt_dims__="IKJ", __gt_origin__=[start, 0, 0]),
        )
        assert_array_equal(out, expected((start, 0, 0), (6 - start, 4, 3)))
    with pytest.raises(ValueError, match="field 'p' has the dimensions"):
        stencil(a, Wrapped(p, __gt_dims__="IK"), out)


def test_xarray_and_buffers_are_used_in_place():
    xarray = pytest.importorskip("xarray")
    a, p, out = arrays()
    build(TEXT)(xarray.DataArray(a), memoryview(p), xarray.DataArray(out.T, dims=("K", "J", "I")))
    assert_array_equal(out, expected())


def test_an_output_that_gives_only_copies_is_refused():
    class Copying(Wrapped):
        def __array__(self, dtype=None, copy=None):
            return self.array.copy()

    a, p, out = arrays()
    with pytest.raises(TypeError, match="field 'out' is written"):
        build(TEXT)(Copying(a), p, Copying(out))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"a": np.zeros((6, 5, 3), np.float32)}, TypeError, "field 'a' must have the dtype float64"),
        ({"a": np.zeros((6, 5, 3), ">f8")}, TypeError, "field 'a' must have the dtype float64"),
        ({"a": [[[1.0]]]}, TypeError, "field 'a' must be an array"),
        ({"a": None}, ValueError, "field 'a' is None"),
        ({"p": np.zeros((6, 5, 3))}, ValueError, "field 'p' must have 2 dimensions"),
        ({"p": np.zeros((6, 4))}, ValueError, "field 'p' is too small along J"),
        ({"w": np.float32(1)}, TypeError, "scalar 'w' must be of type float64"),
        ({"w": None}, TypeError, "scalar 'w'"),
        ({"w": 10**400}, ValueError, "scalar 'w' does not fit"),
        ({"origin": (0, 0, 0)}, ValueError, "origin of field 'a' is too small along I"),
        ({"origin": (1, 0)}, ValueError, "each of I, J and K"),
        ({"origin": (1.0, 0, 0)}, ValueError, "origin must be a sequence of integers"),
        ({"origin": (2**63 - 1, 0, 0)}, ValueError, "out of range"),
        ({"origin": (2**70, 0, 0)}, ValueError, "out of range"),
        ({"origin": {"p": (1, 0, 0)}}, ValueError, "origin of field 'p' has 3 entries"),
        ({"domain": (6, 4, 3)}, ValueError, "field 'p' is too small along I.*either: 'out'"),
        ({"domain": (-1, 4, 3)}, ValueError, "negative along I"),
        ({"domain": (2**63 - 1, 4, 3)}, ValueError, "too large along I"),
        ({"domain": (0, 0, 0)}, ValueError, "zero along every axis"),
        ({"domain": (5, 4)}, ValueError, "each of I, J and K"),
        ({"weight": 1.0}, TypeError, "unexpected keyword argument 'weight'"),
    ],
)
def test_bad_calls_are_refused_even_after_a_good_one(change, error, message, backend):
    stencil = build(TEXT, backend)
    a, p, out = arrays()
    good = {"a": a, "p": p, "out": out, "w": 2.0, "origin": (1, 0, 0), "domain": (5, 4, 3)}
    stencil(**good)
    out[...] = 0
    with pytest.raises(error, match=f"^s: .*{message}"):
        stencil(**good | change)
    assert not out.any()


def test_data_dimensions_are_checked():
    stencil = build(wrap("out = v.A[1]", "v: Vector, out: F"))
    out = np.zeros((1, 1, 1))
    stencil(np.ones((1, 1, 1, 2)), out, origin={"v": (0, 0, 0, 0)})
    with pytest.raises(ValueError, match=r"field 'v' must have the data dimensions \(2,\)"):
        stencil(np.ones((1, 1, 1, 1)), out, origin={"v": (0, 0, 0, 0)})
    with pytest.raises(ValueError, match="must be 0 along its data dimensions"):
        stencil(np.ones((1, 1, 1, 2)), out, origin={"v": (0, 0, 0, 1)})


def test_run_converts_scalars_that_a_call_refuses(backend):
    stencil = build(wrap("out = w * n if on else 0", "out: F, w: np.float32, n: np.int32, on: bool"), backend)
    out, place = (
        np.zeros((1, 1, 1)),
        {"_domain_": (1, 1, 1), "_origin_": {"out": (0, 0, 0)}, "exec_info": None},
    )
    with pytest.raises(TypeError, match="scalar 'w' must be of type float32"):
        stencil(out, 0.1, np.int32(2), True)
    stencil.run(**place, out=out, w=0.1, n=2, on=1)
    assert out.item() == np.float32(0.1) * 2
    with pytest.raises(ValueError, match="scalar 'n' does not fit"):
        stencil.run(**place, out=out, w=0.1, n=2**40, on=1)
    with pytest.raises(TypeError, match="scalar 'n'"):
        stencil.run(**place, out=out, w=0.1, n=2.5, on=1)
    with pytest.raises(TypeError, match="missing a required argument: 'n'"):
        stencil.run(**place, out=out, w=0.1, on=1)


def test_freeze(backend):
    stencil = build(TEXT, backend)
    frozen = stencil.freeze(origin=(2, 1, 1), domain=(3, 2, 2))
    assert frozen is stencil.freeze(origin=[2, 1, 1], domain=[3, 2, 2])
    assert frozen.origin == {"a": (2, 1, 1), "p": (2, 1), "out": (2, 1, 1)}
    a, p, out = arrays()
    frozen(a=a, p=p, out=out, w=3.0)
    assert_array_equal(out, expected((2, 1, 1), (3, 2, 2), 3.0))
    with pytest.raises(ValueError, match="field 'a' is too small"):
        frozen(a=a[:3], p=p, out=out, w=3.0)
    unfrozen = stencil.lower(a, p, out, origin=(1, 0, 0), domain=(1, 1, 1))
    assert frozen.lower(a, p, out).fingerprint == unfrozen.fingerprint


@pytest.mark.parametrize(
    ("origin", "message"),
    [((0, 0, 0), "origin of field 'a' is too small"), ({"a": (1, 0, 0)}, "no origin for field 'p'")],
)
def test_freeze_checks_what_it_can(origin, message):
    with pytest.raises(ValueError, match=message):
        build(TEXT).freeze(origin=origin, domain=(1, 1, 1))


def test_repeated_calls_do_not_come_back_to_the_front_end(monkeypatch):
    stencil = build(TEXT, "cpu")
    frozen = stencil.freeze(origin=(1, 0, 0), domain=(5, 4, 3))

    def call_all(start):
        a, p, out = arrays()
        origins = {"a": (start, 0, 0), "p": (start, 0), "out": (start, 0, 0)}
        stencil(a, p, out, w=1.0 * start, origin=(start, 0, 0))
        stencil.run(
            _domain_=(start, 4, 3), _origin_=origins, exec_info=None, a=a, p=p, out=out, unused=None, w=start
        )
        frozen(a=a, p=p, out=out)

    call_all(1)
    monkeypatch.setattr(stencils, "Call", None)
    call_all(2)


def test_a_call_keeps_no_array_alive(backend):
    stencil, (a, p, out) = build(TEXT, backend), arrays()
    stencil(a, Wrapped(p), out)
    references = [weakref.ref(array) for array in (a, p, out)]
    del a, p, out
    gc.collect()
    assert not any(reference() is not None for reference in references)


def test_exec_info():
    stencil, info = build(TEXT), {"__aggregate_data": True}
    for _ in range(2):
        stencil(*arrays(), exec_info=info)
    assert (info["domain"], info["origin"]["p"]) == ((5, 4, 3), (1, 0))
    stages = ["call_start", "call_run_start", "run_start", "run_end", "call_run_end", "call_end"]
    times = [info[f"{stage}_time"] for stage in stages]
    assert times == sorted(times)
    assert info["s"]["ncalls"] == 2
    assert info["s"]["total_call_time"] > info["s"]["call_time"] >= info["s"]["run_time"] > 0
    stencil.freeze(origin=(1, 0, 0), domain=(1, 1, 1))(*arrays(), exec_info=(info := {}))
    assert info["domain"] == (1, 1, 1)


def test_what_a_stencil_tells():
    text = wrap(
        "from __externals__ import C\nout = a[1, 0, 0] * w\nb = b + out * C + v.A[0]",
        "a: F, b: F, out: F, v: Field[IJ, (np.float32, (3,))], idle: Column, w: float, n: np.int32",
        "computation(FORWARD), interval(1, None)",
    )
    stencil = build(text, externals={"C": 2}, name="pkg.mod.step", build_info=(times := {}), rebuild=True)
    fields = stencil.field_info
    assert [str(info.access) for info in fields.values()] == ["READ", "READ_WRITE", "WRITE", "READ", "NONE"]
    assert fields["a"].boundary == ((-1, 1), (0, 0), (-1, 0))
    assert (fields["v"].axes, fields["v"].ndim, fields["v"].mask) == (
        ("I", "J"),
        3,
        (True, True, False, True),
    )
    assert [(info.access, info.dtype) for info in stencil.parameter_info.values()] == [
        (1, float),
        (0, np.int32),
    ]
    assert stencil.domain_info.min_sequential_axis_size == 2
    assert (stencil.options["module"], stencil.options["name"], stencil.constants) == (
        "pkg.mod",
        "step",
        {"C": 2},
    )
    assert stencil.source == text and times["parse_time"] > 0
    assert list(inspect.signature(stencil).parameters)[-5:-2] == ["n", "domain", "origin"]
    assert copy.deepcopy(stencil) is stencil


def test_lazy_stencils():
    broken = gtscript.lazy_stencil("numpy", load(wrap("out = b"))["s"], check_syntax=False)
    with pytest.raises(it.CompileError):
        broken.check_syntax()
    lazy = gtscript.lazy_stencil(backend="debug", skip_passes=("X",))(load(TEXT)["s"])
    a, p, out = arrays()
    lazy(a, p, out)
    assert_array_equal(out, expected())
    assert lazy.field_info is lazy.implementation.field_info
    assert lazy.lower(a, p, out).fingerprint


def test_a_common_origin_may_have_the_length_of_the_fields():
    flat = build(wrap("out = p[1, 0]", "p: Plane, out: Plane", "computation(FORWARD), interval(...)"))
    flat(p := noise(3, 2), out := np.zeros((3, 2)), origin=(1, 0))
    assert_array_equal(out, [[0, 0], p[2], [0, 0]])
    deep = build(wrap("out = v.A[1]", "v: Vector, out: F"))
    deep(v := noise(1, 1, 1, 2), out := np.zeros((1, 1, 1)), origin=(0, 0, 0, 0))
    assert out.item() == v[0, 0, 0, 1]
    with pytest.raises(ValueError, match="must be 0 along its data dimensions"):
        deep(v, out, origin=(0, 0, 0, 1))


def test_quantities_are_found_anew_without_python(monkeypatch):
    stencil = build(TEXT, "cpu")

    def call(start, is_turned=False):
        a, p, out = arrays()
        held = it.Quantity(np.zeros_like(out), ("i", "j", "k"), origin=(start, 0, 0))
        held.swap_buffer(out)
        turned = it.Quantity(out.T, ("k", "j", "i"), origin=(0, 0, start))
        inputs = (
            it.Quantity(a, ("i", "j", "k"), origin=(start, 0, 0)),
            it.Quantity(p, ("i", "j"), origin=(start, 0)),
        )
        stencil(*inputs, turned if is_turned else held)
        assert_array_equal(out, expected((start, 0, 0), (6 - start, 4, 3)))

    call(1)
    call(1, is_turned=True)
    monkeypatch.setattr(stencils, "Call", None)
    call(2)


@pytest.mark.parametrize(
    ("body", "boundary"),
    [
        ("out = a[0, 0, n]", (0, 0)),
        ("out = a[0, 0, n[0, 0, -2]]", (1, 0)),
        ("out = n\nwith horizontal(region[I[0] - 999, :]):\n    out = n[0, 0, 1]", (-1, 0)),
    ],
)
def test_the_boundary_along_k_is_that_of_gt4py_unless_more_is_needed(body, boundary):
    stencil = build(wrap(body, "a: F, n: N, out: F", "computation(PARALLEL), interval(1, -1)"))
    assert stencil.field_info["n"].boundary[2] == boundary


def test_exec_info_has_what_gt4py_gives():
    stencil, info = build(TEXT), {"__aggregate_data": True}
    for start in (1, 2, 1):
        stencil(*arrays(), origin=(start, 0, 0), exec_info=info)
        assert (info["origin"]["_all_"], info["origin"]["p"]) == ((start, 0, 0), (start, 0))
        assert info["domain"] == (6 - start, 4, 3)
    assert info["run_start_time"] <= info["run_cpp_start_time"] < info["run_cpp_end_time"]
    totals = info[type(stencil).__name__]
    assert totals["total_call_time"] >= totals["total_run_cpp_time"] > totals["run_cpp_time"] > 0


def test_exec_info_does_not_check_a_repeated_call_in_python(monkeypatch):
    stencil, info = build(TEXT), {}
    stencil(*arrays(), exec_info=info)
    monkeypatch.setattr("isotach.frontend.gtscript.stencils.Call", None)
    stencil(*arrays(), exec_info=(again := {}))
    assert (again["domain"], again["origin"]) == (info["domain"], info["origin"])


def test_the_id_of_a_stencil_follows_its_externals():
    text = wrap("q *= factor", "q: F").replace("    with", "    from __externals__ import factor\n    with")
    first, same, other = (build(text, externals={"factor": factor})._gt_id_ for factor in (2.0, 2.0, 3.0))
    assert first == same != other
