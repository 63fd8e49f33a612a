"""NumPy on symbolic values: the one array layer behind programs and lazy arrays. See docs/numpy.md."""

# Importing a module registers the functions that it compiles.
from isotach.frontend.array import (  # noqa: F401
    assembly,
    compressed,
    creation,
    differences,
    indexing,
    libraries,
    maths,
    operators,
    products,
    reductions,
    scalars,
    segments,
    ufuncs,
    views,
)
from isotach.frontend.array.builder import Builder
from isotach.frontend.array.grids import INDEXERS
from isotach.frontend.array.host import to_host
from isotach.frontend.array.registry import Unsupported, supports
from isotach.frontend.array.values import Array, Scalar, Symbolic, call

__all__ = ["INDEXERS", "Array", "Builder", "Scalar", "Symbolic", "Unsupported", "call", "supports", "to_host"]
