"""NDSL hands its stencils bare arrays, so the check for NaN is told of each quantity, to know its halo."""

from __future__ import annotations

import functools
from typing import Any

import ndsl

from isotach.runtime import checks


def install() -> None:
    theirs = ndsl.Quantity.__init__

    @functools.wraps(theirs)
    def initialise(self: Any, /, *args: Any, **kwargs: Any) -> None:
        theirs(self, *args, **kwargs)
        checks.quantities[id(self)] = self

    if checks.chosen():
        ndsl.Quantity.__init__ = initialise
