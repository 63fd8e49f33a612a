"""Fields and domains outside operators."""

import numpy as np
import pytest

from isotach import mesh
from tests.mesh.meshes import C2EDim, Cell, Edge, K, same


def test_constructors():
    data = np.arange(6).reshape(2, 3)
    field = mesh.as_field([Cell, K], data, mesh.float32, origin={K: 1})
    assert field.domain == mesh.domain({Cell: 2, K: range(-1, 2)})
    assert (field.shape, field.dtype) == ((2, 3), np.float32)
    assert not np.shares_memory(mesh.as_field([Cell, K], data).asnumpy(), data)
    same(mesh.full({K: (2, 4)}, 7), [7, 7])
    assert mesh.as_connectivity([Cell, C2EDim], Edge, data).skip_value is None
    assert mesh.as_connectivity([Cell, C2EDim], Edge, data - 1).skip_value == -1


@pytest.mark.parametrize(
    "make",
    [
        lambda: mesh.as_field([Cell], np.zeros((2, 3))),
        lambda: mesh.as_field({Cell: 3}, np.zeros(2)),
        lambda: mesh.as_field([Cell], np.zeros(2), origin={K: 1}),
        lambda: mesh.as_field([Cell, Cell], np.zeros((2, 2))),
        lambda: mesh.as_connectivity([Cell, K], Edge, np.zeros((2, 2), int)),
        lambda: mesh.FieldOffset("C2E", source=Edge, target=(Cell, K)),
        lambda: mesh.zeros({K: range(0, 4, 2)}),
    ],
)
def test_misfits_are_refused(make):
    with pytest.raises(ValueError):
        make()


def test_views_keep_their_positions():
    field = mesh.as_field({Cell: 2, K: (10, 14)}, np.arange(8).reshape(2, 4))
    assert field[..., 1:-1].domain[K].unit_range == mesh.UnitRange(11, 13)
    same(field[K(11)], [1, 5])
    assert field[1, -1].as_scalar() == 7
    field[{K: (12, 14)}] = mesh.as_field({Cell: 2}, [-1, -2])
    same(field, [[0, 1, -1, -1], [4, 5, -2, -2]])
    with pytest.raises(IndexError, match="outside"):
        field[K(3)]


def test_arithmetic_matches_dimensions_and_positions():
    profile, cells = mesh.as_field({K: (1, 4)}, [1, 2, 3]), mesh.as_field([Cell], [10, 20])
    total = profile + cells - mesh.ones({K: 3})
    assert total.domain == mesh.domain({Cell: 2, K: (1, 3)})
    total *= 2
    same(total, [[20, 22], [40, 42]])
    assert np.max(total) == 42
