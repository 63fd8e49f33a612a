"""A statement with several targets reads all its values before it writes any, as in Python."""

from __future__ import annotations

import dataclasses

from isotach.frontend.gtscript.nodes import Access, Assignment, Statement, Variable


def at_once(statements: list[Statement], parts: list[Assignment]) -> list[Statement]:
    """`statements`, with each value of `parts` that an earlier part could change first kept in a copy."""
    written: dict[Variable, set[tuple[object, ...]]] = {}
    saves: list[Statement] = []
    replaced: dict[Statement, Statement] = {}
    has_written_field = False
    for part in parts:
        target, value = part.target, part.value
        # Any two fields may turn out to be one array.
        if any(
            has_written_field if read.variable.kind == "field" else _is_among(read, written)
            for read in part.reads
        ):
            copy = Variable(target.variable.name, value.dtype, "IJK", (), "copy", part.loc)
            kept = Access(copy, copy.dtype, target.node, target.frame, target.guarded)
            saves.append(Assignment(part.loc, kept, value))
            replaced[part] = Assignment(part.loc, target, dataclasses.replace(kept))
        written.setdefault(target.variable, set()).add(_component(target))
        has_written_field |= target.variable.kind == "field"
    return saves + [replaced.get(statement, statement) for statement in statements]


def _component(access: Access) -> tuple[object, ...]:
    """Empty where it could be any."""
    return access.index if all(isinstance(part, int) for part in access.index) else ()


def _is_among(read: Access, written: dict[Variable, set[tuple[object, ...]]]) -> bool:
    components, own = written.get(read.variable), _component(read)
    return components is not None and (not own or () in components or own in components)
