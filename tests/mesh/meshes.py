"""Dimensions, types and small random meshes for the tests."""

import numpy as np

from isotach import mesh
from isotach.mesh import Dimension, DimensionKind, Dims, Field, FieldOffset

Cell, Edge = Dimension("Cell"), Dimension("Edge")
K = Dimension("K", DimensionKind.VERTICAL)
C2EDim, E2CDim = Dimension("C2E", DimensionKind.LOCAL), Dimension("E2C", DimensionKind.LOCAL)
C2E = FieldOffset("C2E", source=Edge, target=(Cell, C2EDim))
E2C = FieldOffset("E2C", source=Cell, target=(Edge, E2CDim))
Koff = FieldOffset("Koff", source=K, target=(K,))

Cells, Edges = Field[Dims[Cell, K], float], Field[Dims[Edge, K], float]
Weights = Field[Dims[Cell, C2EDim], float]


class Mesh:
    """Random tables, and random fields to go with them."""

    def __init__(self, seed=0, cells=7, edges=11, levels=6, missing=False):
        self.rng = np.random.default_rng(seed)
        self.sizes = {Cell: cells, Edge: edges, K: levels, C2EDim: 3, E2CDim: 2}
        self.tables = {"C2E": self._table(C2E, missing), "E2C": self._table(E2C, missing)}
        self.c2e, self.e2c = self.tables["C2E"].ndarray, self.tables["E2C"].ndarray

    def _table(self, offset, missing):
        entries = self.rng.integers(0, self.sizes[offset.source], self.shape(*offset.target), np.int32)
        if missing:
            entries[::3, -1] = entries[1, 0] = -1
        return mesh.as_connectivity(offset.target, offset.source, entries)

    def shape(self, *dims):
        return [self.sizes[dim] for dim in dims]

    def field(self, *dims, dtype=float):
        return mesh.as_field(dims, self.rng.uniform(-4, 4, self.shape(*dims)), dtype)


def same(field, expected):
    np.testing.assert_array_equal(np.asarray(field), expected)
