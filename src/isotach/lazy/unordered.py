"""A lazy array flattened in the order of its memory, which it does not have."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from isotach.frontend.array.protocol import ArrayProtocol
from isotach.frontend.array.registry import name_of

_IGNORE_ORDER = (
    *(np.min, np.amin, np.nanmin, np.max, np.amax, np.nanmax, np.ptp, np.all, np.any, np.count_nonzero),
    *(np.sum, np.nansum, np.prod, np.mean, np.nanmean, np.var, np.std, np.linalg.norm),
)


class Unordered(ArrayProtocol):
    """It serves only reductions whose results do not depend on the order, beyond rounding."""

    __slots__ = ("_flat",)

    def __init__(self, flat: Any) -> None:
        self._flat = flat

    def apply(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if function not in _IGNORE_ORDER or not args or args[0] is not self or "where" in kwargs:
            raise TypeError(
                f"{name_of(function)} would depend on the order in memory of a lazy array, which has none; "
                "flatten it with order='C'"
            )
        return function(self._flat, *args[1:], **kwargs)

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        return self.apply(np.asarray, (self,), {})
