import gc
import weakref

import numpy as np
import pytest

import isotach as it
from isotach.gtscript import PARALLEL, Field, computation, interval

IJK = ("i", "j", "k")


def test_views_leave_out_the_halo_and_share_memory():
    data = np.zeros((6, 7, 3))
    q = it.Quantity(data, IJK, "K", origin=(1, 2, 0), extent=(4, 3, 3))
    q.view[:] = 1
    q.field += 1
    q.view[0, 0, 0] = 5
    assert q.data is data
    assert (data.sum(), q[1, 2, 0], q.field.shape, np.sum(q)) == (75, 5, (4, 3, 3), 75)
    assert np.shares_memory(np.asarray(q), data)


def test_swap_buffer_adopts_and_earlier_views_stay_valid():
    q = it.Quantity(np.ones((2, 2)), ("i", "j"))
    view, old, new = np.asarray(q), weakref.ref(q.data), np.zeros((2, 2))
    q.swap_buffer(new)
    gc.collect()
    assert q.data is new
    assert old() is not None
    assert view.sum() == 4
    with pytest.raises(ValueError, match="same shape"):
        q.swap_buffer(np.zeros((2, 3)))
    with pytest.raises(TypeError, match="same dtype"):
        q.swap_buffer(np.zeros((2, 2), np.float32))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dims": ("i",)}, "do not suit"),
        ({"dims": ("i", "i_interface")}, "twice"),
        ({"origin": (5, 0)}, "do not fit"),
        ({"origin": (1, 1), "extent": (4, 3)}, "do not fit"),
        ({"origin": (-1, 0)}, "negative"),
        ({"backend": "abacus"}, "unknown backend"),
    ],
)
def test_bad_descriptions_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        it.Quantity(np.zeros((4, 4)), **({"dims": ("i", "j")} | options))


def test_the_factory_knows_halos_interfaces_and_data_dimensions():
    factory = it.QuantityFactory((5, 4, 3), halo=2, data_dimensions={"bin": 6})
    q = factory.ones(("x_interface", "j", "k_interface", "bin"), "Pa", np.float32)
    assert (q.shape, q.origin, q.extent) == ((10, 8, 4, 6), (2, 2, 0, 0), (6, 4, 4, 6))
    assert q.data.strides[0] == 4
    assert (
        factory.full(("k",), "m", 2.5).field.tolist() == factory.full(("k",), 2.5).field.tolist() == [2.5] * 3
    )
    assert factory.from_array(np.ones((5, 4), int), ("i", "j")).data.sum() == 20
    assert factory.from_array(np.ones((9, 8)), ("i", "j")).data.sum() == 72
    assert np.isnan(factory.local(IJK).data).all()
    with pytest.raises(ValueError, match="unknown dimension 'lev'"):
        factory.zeros(("i", "lev"))
    with pytest.raises(ValueError, match="without the halo"):
        factory.from_array(np.ones((6, 4)), ("i", "j"))


def shift(a: Field[np.float64], b: Field[np.float64]):
    with computation(PARALLEL), interval(...):
        b = a[-1, 1, 0]


def test_a_quantity_is_a_field_with_its_dimensions_in_any_order(backend):
    data = np.random.default_rng(0).random((7, 6, 3))
    a = it.Quantity(data, IJK, origin=(2, 1, 0), extent=(4, 3, 3)).transpose(("k", "i", "j"))
    b = it.QuantityFactory((4, 3, 3), halo=1).zeros(IJK)
    it.stencil(shift, backend=backend)(a, b, domain=b.extent)
    np.testing.assert_array_equal(b.field, data[1:5, 2:5])


def leapfrog(old, new, steps):
    for _ in range(steps):
        new.field[...] = 0.5 * old.view[:] + old[:-2, 2:]
        new.field += old.data[2:, 1:-1]
        old.swap_buffer(new.swap_buffer(old.data))


def test_programs_see_through_quantities(backend):
    factory = it.QuantityFactory((5, 4, 1), halo=1)
    start = np.random.default_rng(0).random((2, 7, 6))
    plain, compiled = ([factory.from_array(data, ("i", "j")) for data in start] for _ in range(2))
    leapfrog(*plain, 3)
    it.program(leapfrog, backend=backend, strict=True)(*compiled, 3)
    np.testing.assert_array_equal([q.data for q in compiled], [q.data for q in plain])


def test_xarray_shares_the_interior():
    pytest.importorskip("xarray")
    q = it.QuantityFactory((5, 4, 3)).zeros(IJK, "K")
    back = it.Quantity.from_xarray(q.to_xarray())
    back.data[...] = 1
    assert (q.data.sum(), back.dims, back.units) == (60, IJK, "K")
