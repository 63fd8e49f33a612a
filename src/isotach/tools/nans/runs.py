"""A run of a stretch that left bad numbers, put by until one of them is used."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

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


def put_by(
    program: Program,
    start: Frame,
    inherited: Mapping[str, Sequence[Layer]],
    locals_read: Collection[str],
    loops: tuple[Iteration, ...],
    outputs: Mapping[str, Any],
) -> Run:
    """`inherited` has the layers of its inputs, and `outputs` the bad points that it left."""
    first = fresh_origins()

    def work_out() -> dict[str, Origins]:
        given = {name: overlaid(layers, np.shape(_value(start, name))) for name, layers in inherited.items()}
        shadows = {name: origins.numbers for name, origins in given.items()}
        for name in locals_read:
            known = shadows.get(name, NONE)
            shadows[name] = np.where(np.isnan(start.buffers[name]) & (known == NONE), UNWRITTEN, known)
        checkpoint = Checkpoint(program, start, shadows, loops, first)
        end, found = checkpoint.replay(), {}
        for name, points in outputs.items():
            among: list[Origins | Origin] = [*given.values(), Origin(first, checkpoint.finding)]
            numbers = np.where(_value(end, shadow(name)) == UNWRITTEN, NONE, _value(end, shadow(name)))
            if (unexplained := points & np.isfinite(_value(end, name))).any():
                origin = Origin.of(_unexplained(program, name, first_of(unexplained), loops))
                numbers[unexplained] = origin.number
                among.append(origin)
            found[name] = Origins(numbers[points], among)
        return found

    before = max((layer.run.weight for layers in inherited.values() for layer in layers), default=0)
    size = sum(array.nbytes for array in start.buffers.values())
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
    cause = (
        f"'{access_path(name)}' gets NaN or infinity by here, but not when NumPy replays the statements: "
        "it depends on the last bits of a function such as exp, or on fma"
    )
    return Finding((stores or inside)[-1].loc, cause, index=index, loops=loops)
