"""Unroll and jam: a loop over vectors takes two at a time, with their instructions in turn.

A processor overlaps only the instructions that fit its queues, so one long chain would leave it mostly idle.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache

from isotach.ir.loops import Function, Instruction
from isotach.ir.types import BOOL, FLOATS, INDEX

# What stands for each instruction: one for both vectors, or one for each.
_Copies = dict[Instruction, Sequence[Instruction]]
# The other effects, like `FIRST_OF`, need a lane that runs, and one of the two vectors may have none.
_EFFECTS = ("PREFETCH", "SCATTER")


class _Inseparable(Exception):
    """The two vectors cannot keep in step."""


def interleaved(loop: Instruction) -> list[Instruction] | None:
    """The instructions to put in place of a loop, if there are any.

    A second vector that would lie past the row repeats the first, and so stores the same values.
    """
    (start, stop, _), lanes = loop.args, _made("const", INDEX, detail="LANES")
    step = _made("add", INDEX, lanes, lanes)
    first = _made("for", INDEX, start, stop, step)
    after = _made("add", INDEX, first, lanes)
    is_inside = _made("lt", BOOL, after, stop)
    second = _made("blend", INDEX, is_inside, after, first)
    rests = [_made("sub", INDEX, stop, each) for each in (first, second)]
    copies: _Copies = {loop: (first, second)}
    for node in loop.blocks[0]:
        if node.op == "builtin" and node.detail in ("POINTS", "IS_WHOLE"):
            op = "least" if node.detail == "POINTS" else "ge"
            copies[node] = [_made(op, node.dtype, rest, lanes) for rest in rests]
    try:
        first.blocks = ([after, is_inside, second, *rests, *_jammed(loop.blocks[0], copies)],)
    except _Inseparable:
        return None
    return [step, first]


def _made(
    op: str, dtype: str, *args: Instruction, detail: object = None, varying: bool = False
) -> Instruction:
    return Instruction(op, dtype, args, detail, varying, None)


def _jammed(block: Sequence[Instruction], copies: _Copies) -> Iterator[Instruction]:
    for node in block:
        if node in copies:
            yield from copies[node]
            continue
        operands = [copies.get(arg, (arg,)) for arg in node.args]
        is_place = node.op == "array" or (node.op == "variable" and node.varying)
        differs = is_place or any(len(each) > 1 for each in operands)
        if node.detail == "FIRST_OF" or (node.op == "effect" and node.detail not in _EFFECTS):
            raise _Inseparable
        if differs and (node.blocks or (node.op == "set" and len(operands[0]) == 1)):
            raise _Inseparable
        if differs and node.detail == "ANY":
            yield (either := _made("or", BOOL, *operands[0], varying=True))
            copies[node] = [_made("builtin", BOOL, either, detail="ANY")]
        elif differs and node.op == "call" and node.varying and node.dtype in FLOATS:
            function = _for_pairs(node.detail)
            args = (each[part] for each in operands for part in (0, -1))
            yield (pair := _made("call", function.dtype, *args, detail=function))
            copies[node] = [
                _made("builtin", node.dtype, pair, detail=part, varying=True) for part in ("FORMER", "LATTER")
            ]
        else:
            parts = (tuple([each[part] for each in operands]) for part in (0, -1)[: 1 + differs])
            copies[node] = [
                Instruction(node.op, node.dtype, p, node.detail, node.varying, None) for p in parts
            ]
            copies[node][0].blocks = [list(_jammed(inner, copies)) for inner in node.blocks]
        yield from copies[node]


@cache
def _for_pairs(routine: Function) -> Function:
    """The routine on two vectors for each operand."""
    copies: _Copies = {
        p: [_made("parameter", p.dtype, detail=f"{p.detail}{part}", varying=True) for part in range(2)]
        for p in routine.parameters
    }
    parameters = tuple(each for both in copies.values() for each in both)
    body = list(_jammed(routine.body[:-1], copies))
    results = copies[routine.body[-1].args[0]]
    pair = _made("builtin", f"pair_{routine.dtype}", results[0], results[-1], detail="PAIR")
    return Function(f"two_{routine.name}", parameters, [*body, pair, _made("return", "", pair)], pair.dtype)
