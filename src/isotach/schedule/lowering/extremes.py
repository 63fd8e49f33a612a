"""The least and the greatest of floats, with few tests for NaN.

The processor's instruction loses a NaN in its first operand. Arithmetic passes a NaN on, so the tests in
a nest such as a limiter can wait for its end. There many imply others, and one comparison makes two.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from isotach.ir.loops import Instruction

EXTREMES = {"min": "least", "max": "most"}
_ARITHMETIC = frozenset(("add", "sub", "mul", "div", "neg", "abs", "sqrt", "fma"))
# A test that waits keeps its operand in a register.
_MOST_WAITING = 2
# How far back the operands of a value are followed, which keeps this linear.
_DEEPEST = 4


def with_tests_for_nan(block: list[Instruction], uses: Mapping[Instruction, int]) -> list[Instruction]:
    """Each `min` and `max` as the processor's own, and `nan_with` where a nest of them ends."""
    if not any(node.op in EXTREMES for node in block):
        return block
    # What only an extreme of this block uses, itself or through arithmetic.
    inner = set[Instruction]()
    for node in reversed(block):
        operands = node.args if node.op in EXTREMES else _passed_on(node) if node in inner else ()
        inner.update(operand for operand in operands if uses[operand] == 1)
    found: list[Instruction] = []
    waiting: dict[Instruction, list[Instruction]] = {}
    for node in block:
        tests = [test for arg in node.args for test in waiting.pop(arg, ())]
        if node.op in EXTREMES:
            node.op = EXTREMES[node.op]
            tests.append(_origin(node.args[0]))
        if tests:
            implied = {node, *(earlier for each in (node, *tests) for earlier in _shown_by(each))}
            tests = [test for test in dict.fromkeys(tests) if test not in implied]
            if node in inner and len(tests) <= _MOST_WAITING:
                waiting[node] = tests
            else:
                found += _tested(node, tests)
        found.append(node)
    return found


def _passed_on(node: Instruction) -> Sequence[Instruction]:
    """The operands whose NaN makes the result one."""
    return node.args if node.op in _ARITHMETIC else node.args[1:] if node.op in ("least", "most") else ()


def _origin(node: Instruction) -> Instruction:
    """The earliest value that is NaN exactly where this one is."""
    while node.op in ("neg", "abs", "least", "most"):
        node = node.args[-1]
    return node


def _shown_by(node: Instruction, depth: int = _DEEPEST) -> Iterator[Instruction]:
    for operand in _passed_on(node) if depth else ():
        yield operand
        yield from _shown_by(operand, depth - 1)


def _tested(node: Instruction, tests: Sequence[Instruction]) -> Iterator[Instruction]:
    """Turn it into the last of the tests, for its users' sake, and give what comes before."""
    for start in range(0, len(tests), 2):
        pair = tests[start : start + 2]
        yield (before := Instruction(node.op, node.dtype, node.args, node.detail, node.varying, None))
        node.op, node.args = "nan_with", (before, pair[0], pair[-1])
