"""What a call without `domain=` writes, directly and inside a program."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import isotach as it
from tests.gtscript.support import build, column, noise, wrap

IJK = ("i", "j", "k")


@pytest.fixture(params=["direct", "timed", "program"])
def call(request, backend):
    """Makes a function that calls the stencil of a text."""

    def make(text):
        stencil = build(text, backend)
        if request.param == "program":
            return it.program(lambda *args, **kwargs: stencil(*args, **kwargs), backend=backend, strict=True)
        return lambda *args, **kwargs: stencil(
            *args, **kwargs, exec_info={} if request.param == "timed" else None
        )

    return make


def levels(interval, body="out = a"):
    return wrap(body, header=f"computation(PARALLEL), interval({interval})")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (levels("1, -1"), [0, 2, 3, 4, 0]),
        (levels("0, -2"), [1, 2, 3, 0, 0]),
        (levels("-2, -1"), [0, 0, 0, 4, 0]),
        (levels("1, -1", "out = a[0, 0, -1]"), [0, 1, 2, 3, 0]),
        (levels("0, -1", "out = a[0, 0, 1]"), [2, 3, 4, 5, 0]),
    ],
)
def test_intervals_count_from_the_last_level_of_the_arrays(text, expected, call):
    call(text)(column(1, 2, 3, 4, 5), out := np.zeros((1, 1, 5)))
    assert out.ravel().tolist() == expected


@pytest.mark.parametrize("body", ["out = a[0, 0, 1]", "out = a + 1"])
def test_interfaces_give_the_levels_where_there_are_some(body, call):
    call(levels("0, -1", body))(column(1, 2, 3, 4), out := np.zeros((1, 1, 3)))
    assert out.ravel().tolist() == [2, 3, 4]


def quantity(origin=(2, 1, 1), extent=(3, 4, 4), order=IJK, value=0.0):
    made = it.Quantity(np.full((8, 7, 6), value), IJK, origin=origin, extent=extent)
    return made.transpose(order)


def assert_only_interior(q, expected):
    assert_array_equal(q.field, np.broadcast_to(expected, q.extent))
    assert np.count_nonzero(q.data) == np.count_nonzero(q.field)


def test_each_call_writes_the_interior_of_its_own_quantity(call):
    stencil = call(wrap("out = a[1, 0, 0] + a[0, -1, 1]"))
    for options in ({}, {"extent": (2, 5, 3)}, {"origin": (1, 2, 0)}, {"order": ("k", "i", "j")}, {}):
        stencil(quantity(**options, value=1.0), out := quantity(**options))
        assert_only_interior(out, 2)


def test_intervals_count_from_the_last_level_of_the_interior(call):
    call(levels("1, -1"))(quantity(value=1.0), out := quantity())
    assert_only_interior(out, [0, 1, 1, 0])


def test_the_written_quantity_decides_on_a_staggered_grid(call):
    factory = it.QuantityFactory((4, 3, 2), halo=2)
    faces, centres = factory.zeros(("i_interface", "j", "k")), factory.zeros(IJK)
    call(wrap("out = a + a[-1, 0, 0]"))(factory.ones(IJK), faces)
    assert_only_interior(faces, 2)
    call(levels("0, -1", "out = a + a[0, 0, 1]"))(factory.ones(("i", "j", "k_interface")), centres)
    assert_only_interior(centres, 2)


def test_a_quantity_that_is_read_decides_where_none_is_written(call):
    call(wrap("out = a"))(quantity(value=1.0), out := np.zeros((8, 7, 6)))
    assert out[:3, :4, :4].all() and out.sum() == 48
    surface = it.Quantity(np.zeros((8, 7)), ("i", "j"), origin=(2, 1), extent=(3, 4))
    call(wrap("p += a", "a: F, p: Plane", "computation(FORWARD), interval(...)"))(
        quantity(value=1.0), surface
    )
    assert_only_interior(surface, 4)


def test_a_written_quantity_may_be_read_in_its_halo(call):
    q = quantity()
    q.data[..., 5] = 1
    call(wrap("q = q[0, 0, 1] + 1", "q: F", "computation(BACKWARD), interval(...)"))(q)
    assert q.data[2, 1].tolist() == [0, 5, 4, 3, 2, 1]


def test_an_origin_or_a_domain_can_still_reach_the_halo(call):
    stencil = call(wrap("out = 1", "out: F"))
    stencil(out := quantity(), origin=(1, 1, 1))
    assert out.data[1:5, 1:5, 1:5].all() and out.data.sum() == 64
    stencil(out := quantity(), domain=(6, 6, 5))
    assert out.data[2:, 1:, 1:].all()


def test_exec_info_tells_the_domain_of_each_quantity():
    stencil = build(wrap("out = 1", "out: F"))
    for extent in ((3, 4, 4), (2, 2, 2), (3, 4, 4)):
        stencil(quantity(extent=extent), exec_info=(info := {}))
        assert (info["domain"], info["origin"]["out"]) == (extent, (2, 1, 1))


class Labelled:
    def __init__(self, array, dims, origin):
        self.array, self.__gt_dims__, self.__gt_origin__ = array, dims, origin

    def __array__(self, dtype=None, copy=None):
        return self.array


def test_an_attached_origin_that_transposing_makes_ambiguous_is_refused(call):
    stencil, a, out = call(wrap("out = a")), noise(3, 3, 3), np.zeros((3, 3, 3))
    stencil(Labelled(a, ("J", "I", "K"), (1, 1, 0)), out)
    assert_array_equal(out[:2, :2], a.transpose(1, 0, 2)[1:, 1:])
    with pytest.raises((ValueError, it.CompileError), match="__gt_origin__"):
        stencil(Labelled(a, ("J", "I", "K"), (1, 0, 0)), out)


def test_the_quantities_of_ndsl_have_an_interior_too(call):
    ndsl = pytest.importorskip("ndsl")
    backend = ndsl.Backend.python() if hasattr(ndsl, "Backend") else "numpy"
    q = ndsl.Quantity(np.zeros((8, 7, 6)), IJK, "m", origin=(2, 1, 0), extent=(3, 4, 5), backend=backend)
    call(wrap("out = 1", "out: F"))(q)
    assert q.view[:].all() and np.asarray(q).sum() == 60


def test_quantities_that_a_loop_swaps_keep_their_own_interiors(backend):
    stencil = build(wrap("out += 1", "out: F"), backend)

    @it.program(backend=backend)
    def march(a, b, steps):
        for _ in range(steps):
            stencil(a)
            a, b = b, a

    for options in ({}, {"extent": (2, 2, 2)}, {"origin": (1, 2, 0)}):
        march(a := quantity(), b := quantity(**options), 5)
        assert_only_interior(a, 3)
        assert_only_interior(b, 2)
