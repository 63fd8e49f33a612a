"""The built-ins that GT4Py keeps in `gt4py.next.experimental`."""

from isotach.mesh import as_offset, concat_where

__all__ = ["as_offset", "concat_where"]
