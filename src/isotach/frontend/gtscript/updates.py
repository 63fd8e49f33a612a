"""`x += e` on a parameter of a function that returns a value.

It changes the caller's field, as it would a NumPy array, and models rely on that. But a function can also
be read as working on numbers, which leaves the field alone. Where its text suggests that reading, and the
two would differ, the stencil is refused.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable

from isotach.errors import CompileError, Location
from isotach.frontend.gtscript.nodes import Access, Use, Variable
from isotach.frontend.gtscript.scope import Frame


class Updates:
    def __init__(self) -> None:
        self._doubtful: set[tuple[ast.AST, Frame]] = set()

    def note(self, place: Access, name: str, *, is_operand: bool) -> None:
        """An update of the caller's field. One that the function never reads can only be meant for it."""
        outline = place.frame.definition.outline
        is_returned = any(
            getattr(node, "id", "") == name for each in outline.returns for node in ast.walk(each)
        )
        if is_operand or is_returned or (place.variable.is_parameter and not outline.lost_write(name)):
            self._doubtful.add((place.node, place.frame))

    def check(self, uses: Iterable[Use]) -> None:
        """Each doubtful update must be overwritten before the caller could see it."""
        pending: dict[Variable, Access] = {}
        for access, is_write, _, _ in uses if self._doubtful else ():
            update = pending.get(access.variable)
            if update is not None and not _is_within(access.frame.caller, update.frame.caller):
                if not is_write:
                    raise _refusal(update, f"which is read at {access.loc}")
                del pending[access.variable]
            if is_write and (access.node, access.frame) in self._doubtful:
                pending.setdefault(access.variable, access)
        for variable, update in pending.items():
            if variable.is_parameter:
                raise _refusal(update, "an argument of the stencil")


def _is_within(place: Location | None, call: Location | None) -> bool:
    while place is not None and place != call:
        place = place.caller
    return place is not None


def _refusal(update: Access, seen: str) -> CompileError:
    name = ast.unparse(update.node)
    return update.frame.error(
        f"besides giving a result, this changes the caller's '{update.variable.name}', {seen}",
        update.node,
        f"write '{name} = {name} + ...' to leave that alone, or assign the result to it",
    )
