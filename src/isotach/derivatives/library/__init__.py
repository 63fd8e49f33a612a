"""The derivatives of the routines that programs leave to libraries, and of those that ranks run together."""

# Importing a module defines its rules.
from isotach.derivatives.library import (  # noqa: F401
    banded,
    decompositions,
    filters,
    messages,
    order,
    products,
    solvers,
    sparse,
    special,
    statistics,
)
from isotach.derivatives.library.table import Evaluated, Rules, rules_for

__all__ = ["Evaluated", "Rules", "rules_for"]
