"""Unwritten points of temporaries read as zero. This finds the few places where that takes a store.

A zero goes just before the first statement that might write the point, so that the value can stay in a
register. Points that no earlier statement might write are zeroed at the start of the stencil.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

from isotach.analysis import boxes
from isotach.analysis.boxes import DOMAIN, EVERYWHERE, Box, Least
from isotach.frontend.gtscript import limits
from isotach.frontend.gtscript.nodes import (
    NO_MASK,
    Access,
    Assignment,
    Branch,
    IntervalBlock,
    Mask,
    Region,
    Statement,
    StencilStage,
    Variable,
    narrowed,
)
from isotach.frontend.gtscript.scope import Build

# A temporary and one of its components; None stands for all of them.
_Part: TypeAlias = tuple[Variable, tuple[object, ...] | None]
_HUGE: Least = (2**50, 2**50, 2**50)


def touched(access: Access, box: Box, mask: Mask) -> Box:
    """The points of its variable that an access may touch, when its statement runs over `box`."""
    along_i, along_j, levels = box
    if mask is not NO_MASK:
        along_i, along_j = along_i.meet(mask[0]), along_j.meet(mask[1])
    di, dj, dk = access.offset
    if "K" not in access.variable.axes:
        levels = EVERYWHERE
    elif access.level is not None:
        levels = DOMAIN
    return along_i.shifted(di), along_j.shifted(dj), levels.shifted(dk)


@dataclass
class _History:
    """What has happened to one temporary so far."""

    # Boxes that certainly hold a value, by component. Dictionaries serve as ordered sets.
    defined: dict[tuple[object, ...] | None, dict[Box, None]] = field(default_factory=dict)
    # Boxes that may have been written, each with the write that could be first to do so.
    reached: dict[Box, Access] = field(default_factory=dict)
    # The same without regard to regions, with the stage before which a zero could go; None if there is none.
    claims: dict[Box, StencilStage | None] = field(default_factory=dict)


def place_zeros(blocks: list[IntervalBlock], least: Least, build: Build) -> list[tuple[Variable, Box]]:
    """Fill in each stage's `zeroed`, and return what is to be zeroed before the first block."""
    analysis = _Analysis(least, build)
    for block in blocks:
        analysis.visit(block)
    return analysis.at_start


class _Analysis:
    def __init__(self, least: Least, build: Build) -> None:
        self.at_start: list[tuple[Variable, Box]] = []
        self._least = least
        self._build = build
        self._histories: dict[Variable, _History] = {}
        # Of the sweep being visited. A zero inside it could wipe out what another level wrote.
        self._block_writes: dict[Variable, dict[Box, Access]] = {}
        self._written_across_levels: set[Variable] = set()

    def visit(self, block: IntervalBlock) -> None:
        """A read at another level sees this block's writes if the sweep has passed there, else none."""
        behind = {"FORWARD": -1, "BACKWARD": 1, "PARALLEL": 0}[block.order]
        levels = block.levels
        beforehand, afterwards = [], []
        self._block_writes, self._written_across_levels = {}, set()
        for stage in block.stages:
            for access, is_write, mask, _ in stage.uses:
                if access.variable.is_parameter:
                    continue
                if is_write:
                    if block.order != "PARALLEL":
                        writes = self._block_writes.setdefault(access.variable, {})
                        writes.setdefault(touched(access, stage.box(levels), mask), access)
                    if "K" not in access.variable.axes or access.offset[2] or access.level is not None:
                        self._written_across_levels.add(access.variable)
                elif access.offset[2] * behind > 0:
                    afterwards.append((access, stage.box(levels), mask))
                elif access.offset[2] or access.level is not None:
                    beforehand.append((access, stage.box(levels), mask))
        for read in beforehand:
            self._read(*read)
        for stage in block.stages:
            self._step(stage, stage.box(levels))
        for read in afterwards:
            self._read(*read)

    def _history(self, variable: Variable) -> _History:
        if variable not in self._histories:
            self._histories[variable] = _History()
        return self._histories[variable]

    def _step(self, stage: StencilStage, box: Box) -> None:
        for access, is_write, mask, _ in stage.uses:
            if is_write and not access.variable.is_parameter:
                history = self._history(access.variable)
                history.reached.setdefault(touched(access, box, mask), access)
                place = None if access.variable in self._written_across_levels else stage
                history.claims.setdefault(touched(access, box, NO_MASK), place)
        statement, mask = stage.statement, NO_MASK
        body = [statement]
        if isinstance(statement, Region):
            body, mask = statement.body, statement.mask
        written: dict[_Part, Access] = {}
        self._walk(body, box, mask, written)
        for (variable, component), access in written.items():
            self._history(variable).defined.setdefault(component, {})[touched(access, box, mask)] = None

    def _walk(self, body: list[Statement], box: Box, mask: Mask, written: dict[_Part, Access]) -> None:
        """Check the reads, and add to `written` what every path assigns at the current point."""
        if mask is not NO_MASK and boxes.is_empty(boxes.meet(box, (*mask, EVERYWHERE)), self._least):
            return
        for at, statement in enumerate(body):
            for read in statement.reads:
                variable = read.variable
                if variable.is_parameter or read.offset[2] or read.level is not None:
                    continue
                if read.is_sideways or (variable, _component(read)) not in written:
                    self._read(read, box, mask, itertools.islice(body, at, None))
            if isinstance(statement, Assignment):
                target = statement.target
                if not (target.variable.is_parameter or target.offset[2] or target.computed_parts):
                    written[target.variable, _component(target)] = target
                continue
            inner_mask = narrowed(mask, statement.mask) if isinstance(statement, Region) else mask
            outcomes = [self._added_by(inner, box, inner_mask, written) for inner in statement.bodies]
            if isinstance(statement, Branch):
                written.update((part, access) for part, access in outcomes[0].items() if part in outcomes[1])

    def _added_by(
        self, body: list[Statement], box: Box, mask: Mask, written: dict[_Part, Access]
    ) -> dict[_Part, Access]:
        count = len(written)
        self._walk(body, box, mask, written)
        return dict(reversed([written.popitem() for _ in range(len(written) - count)]))

    def _read(self, access: Access, box: Box, mask: Mask, onwards: Iterable[Statement] = ()) -> None:
        """`onwards` is the statement that reads, and those that follow it in its body."""
        variable, least = access.variable, self._least
        history = self._history(variable)
        wanted = touched(access, box, mask)
        whole = history.defined.setdefault(None, {})
        if wanted in whole or boxes.is_empty(wanted, least):
            return
        for component in _components(access):
            own = history.defined.setdefault(component, {})
            if wanted in own:
                continue
            defined = [*reversed(own), *(whole if component is not None else ())]
            missing = boxes.minus_all(wanted, defined, least)
            if missing != []:
                self._warn_if_never_written(access, wanted, history, onwards)
                self._zero(variable, history, missing or [wanted])
            own[wanted] = None

    def _zero(self, variable: Variable, history: _History, missing: list[Box]) -> None:
        """Arrange for all components to be zeroed at these points before anything writes there."""
        least, whole = self._least, history.defined[None]
        earlier: list[Box] = []
        for claimed, stage in history.claims.items():
            if stage is not None and any(
                not boxes.is_empty(boxes.meet(part, claimed), least) for part in missing
            ):
                fresh = boxes.minus_all(claimed, earlier, least, most_pieces=4)
                for part in fresh or ():
                    if (variable, part) not in stage.zeroed:
                        stage.zeroed.append((variable, part))
                    whole[part] = None
                    missing = [rest for each in missing for rest in boxes.minus(each, part, least)]
            earlier.append(claimed)
        for part in missing:
            self.at_start.append((variable, part))
            whole[part] = None

    def _warn_if_never_written(
        self, read: Access, wanted: Box, history: _History, onwards: Iterable[Statement]
    ) -> None:
        reached = history.reached | self._block_writes.get(read.variable, {})
        if read.level is not None or not reached or boxes.is_empty(wanted, _HUGE):
            return
        unwritten = boxes.minus_all(wanted, reached, _HUGE)
        if (unwritten == [wanted] or (unwritten and not read.guarded)) and not _is_overwritten(onwards):
            write = next(iter(reached.values()))
            self._build.warn(
                f"the temporary '{read.variable.name}' is read at points that its assignment at {write.loc} "
                "does not reach; it is zero there",
                read.loc,
                "assign it at every point that is read",
            )


def _is_overwritten(statements: Iterable[Statement]) -> bool:
    """Whether the others replace what the first assigns, before anything reads it."""
    first, *others = *statements, None
    if not isinstance(first, Assignment) or first.target.computed_parts:
        return False
    target = first.target
    for statement in others:
        if not isinstance(statement, Assignment) or any(
            r.variable is target.variable for r in statement.reads
        ):
            break
        other = statement.target
        if (other.variable, other.offset, other.index) == (target.variable, target.offset, target.index):
            return other.level is None
    return False


def _component(access: Access) -> tuple[object, ...] | None:
    return access.index or None


def _components(access: Access) -> list[tuple[object, ...] | None]:
    """The components that a read may touch."""
    sizes = access.variable.data_dims
    if all(isinstance(part, int) for part in access.index):
        return [_component(access)]
    if math.prod(sizes) > limits.UNROLLED_COPIES:
        return [None]
    pairs = zip(access.index, sizes, strict=True)
    return list(
        itertools.product(*([part] if isinstance(part, int) else range(size) for part, size in pairs))
    )
