"""A run of a stretch that left bad numbers, put by until one of them is used."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from isotach.backends.interpreter import Frame
from isotach.ir import Program, Store, visit
from isotach.runtime.contract import access_path
from isotach.tools.nans.finding import Finding, Iteration
from isotach.tools.nans.ledger import Layer, Origin, Origins, Run, fresh_origins, overlaid
from isotach.tools.nans.origins import NONE, UNWRITTEN, shadow
from isotach.tools.nans.replay import Checkpoint

# A chain of runs that wait is replayed once it holds this much, and each counts for at least a share of it.
_HEAVIEST_CHAIN = 1 << 30
_LONGEST_CHAIN = 64


class Start(NamedTuple):
    """A stretch, and what one run of it found."""

    program: Program
    frame: Frame
    # The layers of its inputs.
    inherited: Mapping[str, Sequence[Layer]]
    locals_read: Collection[str]
    loops: tuple[Iteration, ...]

    def replay(self, first: int, may_fail: bool = False) -> tuple[Frame, list[Origins | Origin]]:
        """The values and shadows at the end, and all that can explain those."""
        program, start, inherited, locals_read, loops = self
        given = {name: overlaid(layers, np.shape(_value(start, name))) for name, layers in inherited.items()}
        shadows = {name: origins.numbers for name, origins in given.items()}
        for name in locals_read:
            known = shadows.get(name, NONE)
            shadows[name] = np.where(np.isnan(start.buffers[name]) & (known == NONE), UNWRITTEN, known)
        checkpoint = Checkpoint(program, start, shadows, loops, first)
        return checkpoint.replay(may_fail), [*given.values(), Origin(first, checkpoint.finding)]


def first_at_failure(start: Start, interiors: Mapping[str, Any]) -> Origin | None:
    """Of the bad numbers outside halos at the moment when a run raises."""
    end, among = start.replay(fresh_origins(), may_fail=True)
    parts = {shadow(name): interior for name, interior in interiors.items()}
    shadows = [
        np.asarray(values)[parts.get(name, ...)]
        for name, values in (end.buffers | end.variables).items()
        if name.endswith(shadow(""))
    ]
    least = [each.min(initial=NONE, where=each != UNWRITTEN) for each in shadows]
    return Origins(np.array(least, np.int64), among).first(...)


def put_by(start: Start, outputs: Mapping[str, Any]) -> Run:
    """`outputs` has the bad points that the run left."""
    program, frame, inherited, _, loops = start
    first = fresh_origins()

    def work_out() -> dict[str, Origins]:
        (end, among), found = start.replay(first), {}
        for name, points in outputs.items():
            numbers = np.where(_value(end, shadow(name)) == UNWRITTEN, NONE, _value(end, shadow(name)))
            if (unexplained := points & np.isfinite(_value(end, name))).any():
                origin = Origin.of(_unexplained(program, name, first_of(unexplained), loops))
                numbers[unexplained] = origin.number
                among.append(origin)
            found[name] = Origins(numbers[points], among)
        return found

    before = max((layer.run.weight for layers in inherited.values() for layer in layers), default=0)
    size = sum(array.nbytes for array in frame.buffers.values())
    run = Run(work_out, before + max(size, _HEAVIEST_CHAIN // _LONGEST_CHAIN))
    if before and run.weight > _HEAVIEST_CHAIN:
        run.origins()
    return run


def first_of(points: Any) -> tuple[int, ...]:
    return tuple(map(int, np.argwhere(points)[0]))


def _value(frame: Frame, name: str) -> Any:
    return frame.buffers[name] if name in frame.buffers else frame.variables[name]


def _unexplained(
    program: Program, name: str, index: tuple[int, ...], loops: tuple[Iteration, ...]
) -> Finding:
    inside = list(visit.statements(program.body))
    stores = [stmt for stmt in inside if isinstance(stmt, Store) and stmt.buffer == name]
    what = "a value" if name.startswith("%") else f"'{access_path(name)}'"
    cause = (
        f"{what} gets NaN or infinity by here, but not when NumPy replays the statements: "
        "it depends on the last bits of a function such as exp, or on fma"
    )
    return Finding((stores or inside)[-1].loc, cause, index=index, loops=loops)
