from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import pytest

import isotach as it
from tests.model.states import FACTORY, Air, counted


def test_allocation_follows_the_metadata():
    air = Air.ones(FACTORY)
    assert list(air.quantities()) == ["winds.u", "winds.v", "t", "land", "work"]
    assert (air.winds.u.extent, air.winds.u.units, air.winds.v.dtype) == ((5, 3, 2), "m s-1", np.float32)
    assert (air.ozone, air.gusts, air.step) == (None, None, 0)
    assert isinstance(air.work, it.Local)
    assert air.t.data.min() == 1


def test_optional_members_are_allocated_on_request():
    air = Air.zeros(FACTORY, include=["ozone", "gusts"])
    assert (air.ozone.shape, air.gusts.v.extent) == ((3,), (4, 4, 2))
    with pytest.raises(ValueError, match="no member 'ozon'"):
        Air.zeros(FACTORY, include=["ozon"])


def test_states_defined_in_a_function_may_nest():
    @dataclass
    class Inner(it.State):
        q: it.Quantity = field(metadata={"dims": ("k",)})

    @dataclass
    class Outer(it.State):
        inner: Inner

    assert Outer.zeros(FACTORY).inner.q.shape == (2,)


def test_faulty_declarations_are_named():
    @dataclass
    class Bare(it.State):
        q: it.Quantity

    class Undecorated(it.State):
        q: it.Quantity

    with pytest.raises(TypeError, match="cannot allocate 'q' of Bare"):
        Bare.zeros(FACTORY)
    with pytest.raises(TypeError, match="@dataclass"):
        Undecorated.zeros(FACTORY)


def test_outside_memory_is_adopted_or_copied():
    t, u = np.ones((6, 5, 2)), np.ones((7, 5, 2))
    moved = Air.move_memory(FACTORY, {"t": t, "winds": {"u": u}})
    assert moved.t.data is t
    assert moved.winds.u.data is u
    copied = Air.copy_memory(FACTORY, {"t": t, "winds.u": u[1:-1, 1:-1], "ozone": [1, 2, 3]})
    assert not np.shares_memory(copied.t.data, t)
    assert (copied.winds.u.data.sum(), copied.ozone.data.sum()) == (30, 6)


@pytest.mark.parametrize("update", [Air.update_copy_memory, Air.update_move_memory])
def test_a_bad_update_changes_nothing(update):
    air = Air.zeros(FACTORY)
    with pytest.raises(ValueError, match=r"'winds\.u'"):
        update(air, {"t": np.ones((6, 5, 2)), "winds": {"u": np.ones((2, 2, 2))}})
    assert not air.t.data.any()


def test_a_copy_has_its_own_memory():
    air = counted()
    twin = air.copy()
    air.fill(0)
    np.testing.assert_array_equal(twin.winds.u.field, counted().winds.u.field)


def test_xarray_holds_the_interiors():
    pytest.importorskip("xarray")
    air = counted()
    dataset = air.to_xarray()
    assert list(dataset) == ["winds.u", "winds.v", "t", "land", "step", "time", "title"]
    assert dataset["winds.u"].attrs == {"long_name": "eastward wind", "units": "m s-1"}
    np.testing.assert_array_equal(dataset["t"], air.t.field)
