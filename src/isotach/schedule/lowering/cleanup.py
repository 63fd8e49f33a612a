"""The last steps on the loop IR: dead-code elimination, tests for NaN, bundling, outlining, verification."""

from __future__ import annotations

from isotach.ir.loops import EFFECTS, Function, Instruction, instructions, verify
from isotach.ir.types import INDEX
from isotach.schedule.lowering.extremes import with_tests_for_nan
from isotach.schedule.lowering.interleaving import bundled


def finish(function: Function) -> Function:
    """Regions marked "outlined" become functions, as a C compiler takes too long over large ones."""
    live = _live(list(instructions(function.body)))
    outlined: list[Function] = []

    def cleaned(block: list[Instruction]) -> list[Instruction]:
        block = bundled(with_tests_for_nan([node for node in block if node in live], live))
        for node in block:
            if node.blocks:
                node.blocks = [cleaned(inner) for inner in node.blocks]
                if node.detail == "outlined":
                    outlined.append(_outline(node, f"row{len(outlined)}"))
        return block

    function = function._replace(body=cleaned(function.body))
    for each in (*outlined, function):
        verify(each)
    return function


def _live(nodes: list[Instruction]) -> dict[Instruction, int]:
    """The instructions that are needed, and how often."""
    sets: dict[Instruction, list[Instruction]] = {}
    for node in nodes:
        if node.op == "set":
            sets.setdefault(node.args[0], []).append(node)
    pending = [node for node in nodes if node.op in EFFECTS]
    live = dict.fromkeys(pending, 0)
    while pending:
        node = pending.pop()
        for needed in (*node.args, *sets[node]) if node in sets else node.args:
            if needed not in live:
                pending.append(needed)
            live[needed] = live.get(needed, 0) + 1
    return live


def _outline(region: Instruction, name: str) -> Function:
    """The region becomes an `invoke`, which passes on what the function returns unless that is 0."""
    inside = dict.fromkeys(instructions(region.blocks[0]))
    free = dict.fromkeys(
        arg for node in inside for arg in node.args if arg not in inside and arg.op != "const"
    )
    body, returns = region.blocks[0], any(node.op == "return" for node in inside)
    if returns:
        body.append(
            Instruction("return", "", (Instruction("const", INDEX, (), 0, False, None),), None, False, None)
        )
    function = Function(name, tuple(free), body, INDEX if returns else "")
    region.op, region.args, region.detail, region.blocks = "invoke", tuple(free), function, ()
    return function
