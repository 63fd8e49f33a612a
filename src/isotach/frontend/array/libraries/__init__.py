"""Routines that are best left to NumPy and SciPy, which is never imported here.

Their results' shapes follow from their operands', so they run between kernels without being callbacks.
"""

from isotach.frontend.array.libraries import (  # noqa: F401
    banded,
    filters,
    fourier,
    linear_algebra,
    matrices,
    order,
    special,
    statistics,
)
