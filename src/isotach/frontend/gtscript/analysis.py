"""From a definition to a checked stencil: the stages of the front end, in order."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

import numpy as np

from isotach.analysis import boxes
from isotach.analysis.boxes import DOMAIN, Box, Least, Span
from isotach.errors import CompileError
from isotach.frontend.gtscript.annotations import read_parameters
from isotach.frontend.gtscript.computations import read_blocks
from isotach.frontend.gtscript.definite_assignment import place_zeros
from isotach.frontend.gtscript.definitions import Definition
from isotach.frontend.gtscript.extents import infer_extents
from isotach.frontend.gtscript.info import AccessKind, Boundary, FieldInfo, ParameterInfo
from isotach.frontend.gtscript.legality import check_blocks
from isotach.frontend.gtscript.nodes import (
    NO_EXTENT,
    NO_MASK,
    Access,
    Extent,
    IntervalBlock,
    Statement,
    Variable,
    accesses_in,
)
from isotach.frontend.gtscript.scope import Build, Frame

# For each of I, J and K: the points at which an access runs and its offset, with one such access.
Footprint = tuple[dict[tuple[Span, int], Access], ...]
_Reaches = dict[tuple[Variable, int], int]


@dataclass(frozen=True)
class Checked:
    """All that is known about a stencil before it is called."""

    definition: Definition
    parameters: dict[str, Variable]
    blocks: list[IntervalBlock]
    zeroed_at_start: list[tuple[Variable, Box]]
    # Of the field parameters that are accessed.
    footprints: dict[Variable, Footprint]
    # For each temporary and each of I, J and K: the points to allocate before and after the domain.
    paddings: dict[Variable, list[tuple[int, int]]]
    field_info: dict[str, FieldInfo]
    parameter_info: dict[str, ParameterInfo]
    min_levels: int
    # For each field that is written, how far past the last level; negative if its intervals stop short.
    write_reaches: dict[str, int]
    # A write and a read in one loop, of fields that might be one array, and how many axes are parallel there.
    loop_pairs: list[tuple[Access, Access, int]]
    # Tells stencils apart in reports. It is no key of the cache, which follows the IR.
    digest: str

    @property
    def least(self) -> Least:
        return _least(self.min_levels)


def check(definition: Definition, build: Build) -> Checked:
    frame = Frame(definition, build)
    try:
        parameters = read_parameters(frame)
        blocks = read_blocks(frame)
        check_blocks(blocks)
        # GT4Py counts the accesses in far-away regions, which are dropped next, but not those in indices.
        stated = _level_reaches(blocks, in_indices=False)
        extents = infer_extents(blocks)
        min_levels = _min_levels(blocks)
        zeroed_at_start = place_zeros(blocks, _least(min_levels), build)
    except RecursionError:
        message, hint = "the stencil is nested too deeply", "flatten its calls, branches and expressions"
        raise CompileError(message, frame.locate(definition.source.node), hint) from None
    kinds, needed = _access_kinds(blocks), _level_reaches(blocks, in_indices=True)
    field_info, parameter_info = {}, {}
    for variable in parameters:
        kind, dtype = kinds.get(variable, AccessKind.NONE), np.dtype(variable.dtype)
        if variable.kind == "scalar":
            parameter_info[variable.name] = ParameterInfo(kind, dtype)
            continue
        extent = extents[variable] if kind else NO_EXTENT
        boundary = _boundary(extent, _level_boundary(variable, stated, needed) if kind else (0, 0))
        field_info[variable.name] = FieldInfo(kind, boundary, tuple(variable.axes), variable.data_dims, dtype)
    footprints = _footprints(blocks, _least(min_levels))
    zeroed = zeroed_at_start + [each for block in blocks for stage in block.stages for each in stage.zeroed]
    return Checked(
        definition,
        {variable.name: variable for variable in parameters},
        blocks,
        zeroed_at_start,
        {variable: footprint for variable, footprint in footprints.items() if variable.is_parameter},
        _paddings(footprints, zeroed, _least(min_levels)),
        field_info,
        parameter_info,
        min_levels,
        _write_reaches(blocks),
        _loop_pairs(blocks),
        _digest(build, parameters),
    )


def _digest(build: Build, parameters: list[Variable]) -> str:
    texts = [getattr(ingredient, "text", ingredient) for ingredient in build.ingredients]
    types = [(variable.dtype, variable.axes, variable.data_dims) for variable in parameters]
    return hashlib.sha256(repr((texts, types, build.int_type, build.float_type)).encode()).hexdigest()[:10]


def _least(min_levels: int) -> Least:
    return 0, 0, min_levels


def _boundary(extent: Extent, levels: tuple[int, int]) -> Boundary:
    west, east, south, north = extent
    return Boundary(((-west, east), (-south, north), levels))


def _min_levels(blocks: list[IntervalBlock]) -> int:
    """The fewest levels that leave no interval empty, and keep those at the two ends apart."""
    at_start = at_end = between = 0
    for block in blocks:
        if block.implicit or block.levels == DOMAIN:
            continue
        if not block.stop.from_end:
            at_start = max(at_start, block.stop.offset)
        elif block.start.from_end:
            at_end = max(at_end, -block.start.offset)
        else:
            between = max(between, block.start.offset - block.stop.offset + 1)
    return max(at_start + at_end, between)


def _access_kinds(blocks: list[IntervalBlock]) -> dict[Variable, AccessKind]:
    kinds: dict[Variable, AccessKind] = {}
    read, write, both = AccessKind.READ, AccessKind.WRITE, AccessKind.READ_WRITE
    for block in blocks:
        for stage in block.stages:
            for access, is_write, _, _ in stage.uses:
                first = kinds.setdefault(access.variable, write if is_write else read)
                if is_write and first is read:
                    kinds[access.variable] = both
    return kinds


def _level_reaches(blocks: list[IntervalBlock], *, in_indices: bool) -> _Reaches:
    """For each variable, how far its accesses pass the first level (side 0) and the last (side 1)."""
    reaches: _Reaches = {}
    for block in blocks:
        accesses = [
            use.access for stage in block.stages for use in stage.uses if use.access.variable.is_parameter
        ]
        if not in_indices:
            uses = (use.access for stage in block.stages for use in stage.uses)
            nested = set(
                accesses_in(part for each in uses if each.index or each.level for part in each.computed_parts)
            )
            accesses = [each for each in accesses if each not in nested]
        for variable, offset in {
            (each.variable, each.offset[2]): None for each in accesses if each.level is None
        }:
            if not block.start.from_end:
                reach = -block.start.offset - offset
                reaches[variable, 0] = max(reaches.get((variable, 0), reach), reach)
            if block.stop.from_end:
                reach = block.stop.offset + offset
                reaches[variable, 1] = max(reaches.get((variable, 1), reach), reach)
    return reaches


def _write_reaches(blocks: list[IntervalBlock]) -> dict[str, int]:
    reaches: dict[str, list[int]] = {}
    for block in blocks:
        for access, is_write, _, _ in (use for stage in block.stages for use in stage.uses):
            if is_write and access.variable.is_parameter:
                own = reaches.setdefault(access.variable.name, [])
                if access.level is not None:
                    own.append(0)
                elif block.stop.from_end:
                    own.append(block.stop.offset + access.offset[2])
    return {name: max(own, default=0) for name, own in reaches.items()}


def _level_boundary(variable: Variable, stated: _Reaches, needed: _Reaches) -> tuple[int, int]:
    """GT4Py's figure, on which default domains rest, unless the accesses need more."""
    lower, upper = (stated.get((variable, side), 0) for side in (0, 1))
    return max(lower, needed.get((variable, 0), lower)), max(upper, needed.get((variable, 1), upper))


def _footprints(blocks: list[IntervalBlock], least: Least) -> dict[Variable, Footprint]:
    footprints: dict[Variable, Footprint] = {}
    seen = set()
    for block in blocks:
        levels = block.levels
        for stage in block.stages:
            for access, _, mask, _ in stage.uses:
                variable = access.variable
                key = (variable, access.offset, access.level is None, stage.extent, mask, block)
                if key in seen or variable.kind == "scalar":
                    continue
                seen.add(key)
                box = stage.box(levels)
                if mask is not NO_MASK:
                    box = boxes.meet(box, (*mask, levels))
                    if boxes.is_empty(box, least):
                        continue
                footprint = footprints.setdefault(variable, ({}, {}, {}))
                for axis, name in enumerate("IJK"):
                    if name in variable.axes and (name != "K" or access.level is None):
                        footprint[axis].setdefault((box[axis], access.offset[axis]), access)
    return footprints


def _paddings(
    footprints: dict[Variable, Footprint], zeroed: list[tuple[Variable, Box]], least: Least
) -> dict[Variable, list[tuple[int, int]]]:
    paddings = {variable: [(0, 0)] * 3 for variable in footprints if not variable.is_parameter}
    spans = [(variable, axis, box[axis]) for variable, box in zeroed for axis in range(len(variable.axes))]
    for variable in paddings:
        for axis, accesses in enumerate(footprints[variable]):
            spans += [(variable, axis, span.shifted(offset)) for span, offset in accesses]
    for variable, axis, span in spans:
        before, after = paddings[variable][axis]
        before = max(before, int(-span.lowest(least[axis])))
        paddings[variable][axis] = before, max(after, int(span.overhang(least[axis])))
    return paddings


def _loop_pairs(blocks: list[IntervalBlock]) -> list[tuple[Access, Access, int]]:
    pairs = {}
    for block in blocks:
        parallel_axes = 3 if block.order == "PARALLEL" and not block.is_one_level else 2
        writes: dict[Statement, dict[Variable, Access]] = {}
        reads = {}
        for access, is_write, _, loop in (use for stage in block.stages for use in stage.uses):
            if loop is not None and access.variable.kind == "field":
                if is_write:
                    writes.setdefault(loop, {})[access.variable] = access
                else:
                    reads[loop, access.variable, access.offset, access.level is None] = access
        for (loop, source, *place), read in reads.items():
            for target, write in writes.get(loop, {}).items():
                if target is not source and (target.dtype, target.axes) == (source.dtype, source.axes):
                    pairs[target, source, *place, parallel_axes] = write, read, parallel_axes
    return list(pairs.values())
