"""The exceptions and warnings that users see, and the source locations they point at."""

from __future__ import annotations

import linecache
from typing import NamedTuple


class Location(NamedTuple):
    """A place in the user's source. Columns count characters from 0."""

    file: str
    line: int
    column: int = 0
    end_column: int = 0
    function: str = ""
    caller: Location | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def text(self) -> str:
        """The source line, or "" where the file is not at hand."""
        return linecache.getline(self.file, self.line).rstrip()

    def excerpt(self) -> list[str]:
        """The source line with a caret under the place."""
        text = self.text
        if not text:
            return []
        indent = len(text) - len(text.lstrip())
        column = min(max(self.column, indent), len(text) - 1)
        width = max(1, min(self.end_column, len(text)) - column)
        return [f"    {text[indent:]}".replace("\t", " "), "    " + " " * (column - indent) + "^" * width]

    def callers(self) -> list[str]:
        """The calls that lead here, innermost first, each with its source line."""
        lines, place = [], self.caller
        while place is not None:
            lines.append(f"  called from {place}" + (f", in {place.function}" if place.function else ""))
            lines += place.excerpt()[:1]
            place = place.caller
        return lines


class CompileError(Exception):
    """A fault in the user's definition: says where, through which calls, and what to do."""

    def __init__(self, message: str, location: Location | None = None, hint: str | None = None) -> None:
        super().__init__(message, location, hint)
        self.message = message
        self.location = location
        self.hint = hint

    @property
    def file(self) -> str | None:
        return self.location.file if self.location else None

    @property
    def line(self) -> int | None:
        return self.location.line if self.location else None

    def __str__(self) -> str:
        place = self.location
        if place is None:
            lines = [self.message]
        else:
            lines = [f"{place}:{place.column + 1}: {self.message}", *place.excerpt(), *place.callers()]
        if self.hint:
            lines.append(f"Hint: {self.hint}")
        return "\n".join(lines)


class CacheMissError(RuntimeError):
    """The cache lacks an entry, and its mode forbids building one."""


class BuildError(RuntimeError):
    """The C or GPU compiler failed on generated code."""


class InternalError(RuntimeError):
    """A fault in Isotach itself, never in the user's code."""


class IsotachWarning(UserWarning):
    """The category of every warning that Isotach gives."""
