"""Several vectors go through a long chain of operations in step: those of a row, and the calls of a routine.

A processor overlaps only the instructions that fit its queues, so one long chain would leave it mostly idle.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache

from isotach.ir.loops import EFFECTS, Function, Instruction, instructions
from isotach.ir.types import BOOL, FLOATS, INDEX

# As many chains as keep the arithmetic units busy, and about as many as fit the registers.
_MOST_IN_STEP = 4
# How many instructions ahead a call looks for others; the limit keeps this linear.
_REACH = 400
# What stands for each instruction: one for all vectors, or one for each.
_Copies = dict[Instruction, Sequence[Instruction]]
# The other effects, like `FIRST_OF`, need a lane that runs, and one of the vectors may have none.
_EFFECTS = ("PREFETCH", "SCATTER")
_PINNED = frozenset((*EFFECTS, "variable", "get", "set", "array"))


class _Inseparable(Exception):
    """The vectors cannot keep in step."""


def interleaved(loop: Instruction) -> list[Instruction] | None:
    """Unroll and jam: the instructions to put in place of a loop over vectors, if there are any.

    A second vector that would lie past the row repeats the first, and so stores the same values.
    """
    (start, stop, *_), lanes = loop.args, _made("const", INDEX, detail="LANES")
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
        first.blocks = ([after, is_inside, second, *rests, *_jammed(loop.blocks[0], copies, 2)],)
    except _Inseparable:
        return None
    return [step, first]


def _made(
    op: str, dtype: str, *args: Instruction, detail: object = None, varying: bool = False
) -> Instruction:
    return Instruction(op, dtype, args, detail, varying, None)


def _jammed(block: Sequence[Instruction], copies: _Copies, count: int) -> Iterator[Instruction]:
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
            either, *others = operands[0]
            for other in others:
                yield (either := _made("or", BOOL, either, other, varying=True))
            copies[node] = [_made("builtin", BOOL, either, detail="ANY")]
        else:
            parts = (
                tuple([each[n % len(each)] for each in operands]) for n in range(count if differs else 1)
            )
            copies[node] = [
                Instruction(node.op, node.dtype, p, node.detail, node.varying, None) for p in parts
            ]
            copies[node][0].blocks = [list(_jammed(inner, copies, count)) for inner in node.blocks]
        yield from copies[node]


def bundled(block: list[Instruction]) -> list[Instruction]:
    """Calls of one routine that need nothing from each other become one call on several vectors."""
    place = 0
    while place < len(block):
        call = block[place]
        if call.op == "call" and call.varying and call.dtype in FLOATS:
            ahead = block[place + 1 : place + _REACH]
            calls, needed = _companions(call, ahead)
            if len(calls) > 1 and (function := _for_several(call.detail, len(calls))):
                bundle = _made("call", function.dtype, *(a for c in calls for a in c.args), detail=function)
                for number, each in enumerate(calls):
                    each.op, each.detail = "builtin", "PART"
                    each.args = bundle, _made("const", INDEX, detail=number)
                moved = [*(node for node in ahead if node in needed), bundle, *calls]
                needed.update(calls)
                block[place : place + _REACH] = moved + [node for node in ahead if node not in needed]
                continue
        place += 1
    return block


def _companions(
    call: Instruction, ahead: Sequence[Instruction]
) -> tuple[list[Instruction], set[Instruction]]:
    """It and the calls ahead that can be made with it, and the instructions that must then come first."""
    calls, stuck, may_load = [call], {call}, True
    free: set[Instruction] = set()
    for node in ahead:
        if node.op in _PINNED:
            inside = list(instructions((node,)))
            if any(each.op in ("break", "continue", "return", "leave") for each in inside):
                break
            stuck.update((node,), (each.args[0] for each in inside if each.op == "set"))
            may_load &= not any(each.op in ("store", "effect") for each in inside)
        elif not stuck.isdisjoint(node.args) or (node.op in ("load", "gather") and not may_load):
            stuck.add(node)
        elif node.detail is call.detail:
            calls.append(node)
            stuck.add(node)
            if len(calls) == _MOST_IN_STEP:
                break
        else:
            free.add(node)
    needed, pending = set(), calls[1:]
    while pending:
        found = free.intersection(pending.pop().args)
        free -= found
        needed |= found
        pending += found
    return calls, needed


@cache
def _for_several(routine: Function, count: int) -> Function | None:
    """The routine on so many vectors: its parameters for the first, then for the second, and so on."""
    copies: _Copies = {
        p: [_made("parameter", p.dtype, detail=f"{p.detail}{part}", varying=True) for part in range(count)]
        for p in routine.parameters
    }
    parameters = tuple(each for part in zip(*copies.values(), strict=True) for each in part)
    try:
        body = bundled(list(_jammed(routine.body[:-1], copies, count)))
    except _Inseparable:
        return None
    results = copies[routine.body[-1].args[0]]
    parts = (results[n % len(results)] for n in range(count))
    bundle = _made("builtin", f"bundle{count}_{routine.dtype}", *parts, detail="BUNDLE")
    body += bundle, _made("return", "", bundle)
    return Function(f"{routine.name}_on_{count}", parameters, body, bundle.dtype)
