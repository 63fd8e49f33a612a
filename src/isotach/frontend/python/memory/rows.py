"""An array that stands for the list of its rows, where it is indexed or handed to Python."""

from __future__ import annotations

import operator
from typing import Any

from isotach.frontend.array import Array
from isotach.frontend.python.core.state import Local, Trace
from isotach.frontend.python.core.values import Value


class Rows:
    """Takes the indices that a list takes. Making the list itself would cost a step for each row."""

    def __init__(self, array: Any, copies: bool) -> None:
        self.array, self.copies = array, copies

    def __len__(self) -> int:
        return len(self.array)

    def __iter__(self) -> Any:
        return iter(self.array)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return list(self.array[key])
        row = self.array[operator.index(key)]
        return row.copy("K") if self.copies else row


def as_list(t: Trace, local: Local | None, value: Value) -> Value:
    """What a variable holds, for code that could tell an array from a list."""
    if local is None or local.name not in local.frame.listed or not isinstance(value, Array):
        return value
    return t.call(Rows, (value, local.frame.listed[local.name] and value.ndim > 1))
