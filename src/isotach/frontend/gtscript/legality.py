"""The rules of the parallel model that concern a whole block, and branches that must be taken apart."""

from __future__ import annotations

from isotach.analysis.boxes import DOMAIN
from isotach.errors import CompileError
from isotach.frontend.gtscript.nodes import (
    Access,
    Assignment,
    Branch,
    IntervalBlock,
    Region,
    Statement,
    StencilStage,
    Use,
    Variable,
)
from isotach.ir.types import BOOL

_COPY_HINT = "assign the argument to a temporary in an earlier computation, and pass that by its bare name"


def check_blocks(blocks: list[IntervalBlock]) -> None:
    """Refuse what has no meaning, and split each statement that reads its own results sideways."""
    homes: dict[Variable, IntervalBlock] = {}
    stage_counts: dict[Variable, int] = {}
    for block in blocks:
        for stage in block.stages:
            for variable in dict.fromkeys(use.access.variable for use in stage.uses):
                stage_counts[variable] = stage_counts.get(variable, 0) + 1
    for block in blocks:
        if not block.implicit:
            _check_block(block, homes)
            block.stages = [part for stage in block.stages for part in _separated(stage, stage_counts)]


def _check_block(block: IntervalBlock, homes: dict[Variable, IntervalBlock]) -> None:
    uses = [use for stage in block.stages for use in stage.uses]
    writes: dict[Variable, Access] = {}
    loop_writes: dict[tuple[Statement, Variable], Access] = {}
    for access, is_write, _, loop in uses:
        if is_write:
            writes.setdefault(access.variable, access)
            if loop is not None:
                loop_writes.setdefault((loop, access.variable), access)
            if not access.variable.is_parameter:
                homes.setdefault(access.variable, block)
    for stage in block.stages:
        _check_self_reads(stage.statement)
    for access, _, _, loop in uses:
        variable = access.variable
        if variable not in writes or (access.offset == (0, 0, 0) and access.level is None):
            continue
        is_home = homes.get(variable) is block
        if access.is_sideways:
            if loop is not None and (write := loop_writes.get((loop, variable))):
                hint = "points run a loop independently; read neighbours only of what it does not write"
                raise _conflict(access, "at a horizontal offset, and written in the same loop", write, hint)
            if not is_home:
                hint = "write the result under a new name"
                raise _conflict(
                    access, "at a horizontal offset, and written in the same block", writes[variable], hint
                )
        if access.offset[2] or access.level is not None:
            _check_vertical(access, writes[variable], block, is_home)


def _check_vertical(access: Access, write: Access, block: IntervalBlock, is_home: bool) -> None:
    variable = access.variable
    if block.order == "PARALLEL" and not block.is_one_level:
        hint = "read it in a later computation, or use FORWARD or BACKWARD for a recurrence"
        how = "at another level, and written in the same PARALLEL block"
        raise _conflict(access, how, write, _COPY_HINT if variable.kind == "copy" else hint)
    levels = block.levels.shifted(access.offset[2])
    if is_home and not DOMAIN.contains(levels, _HUGE):
        message = f"the temporary '{variable.name}', written at {write.loc}, is accessed "
        message += "before the first level" if levels.lowest(_HUGE) < 0 else "past the last level"
        hint = "temporaries have only the domain's levels; give the edge level an interval of its own"
        raise CompileError(message, access.loc, _COPY_HINT if variable.kind == "copy" else hint)


_HUGE = 2**60


def _check_self_reads(statement: Statement) -> None:
    if isinstance(statement, Assignment):
        for read in statement.reads:
            if read.variable is statement.target.variable and read.is_sideways:
                how = "at a horizontal offset by the statement that writes it"
                raise _conflict(read, how, statement.target, "write the result under a new name")
    for body in statement.bodies:
        for inner in body:
            _check_self_reads(inner)


def _conflict(read: Access, how: str, write: Access, hint: str) -> CompileError:
    return CompileError(f"'{read.variable.name}' is read {how}, at {write.loc}", read.loc, hint)


def _separated(stage: StencilStage, stage_counts: dict[Variable, int]) -> list[StencilStage]:
    """A branch runs over one extent, which is too small for a temporary that it also reads sideways."""
    if isinstance(stage.statement, Assignment):
        return [stage]
    writes: dict[Variable, Access] = {}
    dependent: list[Use] = []
    for use in stage.uses:
        if use.is_write:
            writes.setdefault(use.access.variable, use.access)
        elif use.access.is_sideways and use.access.variable in writes:
            dependent.append(use)
    if not dependent:
        return [stage]
    masked = _written_under_field_conditions(stage.statement, False)
    for use in dependent:
        variable = use.access.variable
        if variable in masked and stage_counts[variable] == 1:
            hint = "compute it before the 'if', because a neighbour may take the other branch"
            how = "at a horizontal offset, but written only under the same 'if'"
            raise _conflict(use.access, how, writes[variable], hint)
    return [StencilStage.of(part) for part in _split(stage.statement)]


def _reads_fields(statement: Statement) -> bool:
    return any(read.variable.axes for read in statement.reads)


def _written_under_field_conditions(statement: Statement, masked: bool) -> set[Variable]:
    if isinstance(statement, Assignment):
        return {statement.target.variable} if masked else set()
    masked = masked or (isinstance(statement, Branch) and _varies_sideways(statement))
    parts = (inner for body in statement.bodies for inner in body)
    return set().union(*(_written_under_field_conditions(inner, masked) for inner in parts))


def _varies_sideways(statement: Statement) -> bool:
    return any(read.variable.axes not in ("", "K") for read in statement.reads)


def _split(statement: Statement) -> list[Statement]:
    """The same work as a row of statements, each of which assigns once or is one loop."""
    loc = statement.loc
    if isinstance(statement, Region):
        return [Region(loc, statement.mask, [part]) for inner in statement.body for part in _split(inner)]
    if not isinstance(statement, Branch):
        return [statement]
    parts: list[Statement] = []
    condition = statement.condition
    if _reads_fields(statement):
        first = statement.reads[0]
        held = Access(Variable("mask", BOOL, "IJK", (), "copy", loc), BOOL, first.node, first.frame, True)
        parts.append(Assignment(loc, held, condition))
        condition = held
    parts += [Branch(loc, condition, [part], []) for inner in statement.then for part in _split(inner)]
    parts += [Branch(loc, condition, [], [part]) for inner in statement.orelse for part in _split(inner)]
    return parts
