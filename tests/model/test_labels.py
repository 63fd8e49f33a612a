"""Dimension names, origins, units and masks on the data that users bring."""

import numpy as np
import pytest

from isotach import labels

GRID = ("i", "j", "k")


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


def test_only_masked_points_count():
    sea = np.ma.masked_greater([1.0, 9e36], 1e30)
    assert labels.has_masked_points(sea) and labels.has_masked_points([[sea]])
    assert not labels.has_masked_points(sea[:1])
