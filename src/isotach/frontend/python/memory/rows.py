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


def stands_for_list(local: Local | None, value: Value) -> bool:
    return local is not None and local.name in local.frame.listed and isinstance(value, Array)


def is_copied(local: Local | None, array: Array) -> bool:
    return local is not None and local.frame.listed[local.name] and array.ndim > 1


def as_list(t: Trace, local: Local | None, value: Value) -> Value:
    """What a variable holds, for code that could tell an array from a list."""
    return t.call(Rows, (value, is_copied(local, value))) if stands_for_list(local, value) else value
