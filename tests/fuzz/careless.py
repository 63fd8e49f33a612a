"""Tiny stencils written with no regard for the parallel model, to compare what is refused."""

import random

from tests.fuzz.generator import indented

OFFSETS = ["", "", "", "", "", "", "[1, 0, 0]", "[-1, 0, 0]", "[0, 1, 0]", "[0, 0, 1]", "[0, 0, -1]"]
INTERVALS = ["...", "...", "0, 1", "1, None", "1, -1", "0, -1", "-1, None"]
REGIONS = [
    "I[0], :",
    "I[-1], :",
    "I[0] - 1, :",
    "I[0] + 1, J[0]",
    ": I[0] + 1, :",
    ":, J[-1] + 1",
    "I[0] - 999, :",
]
FUNCTIONS = """\
@function
def ahead(p):
    return p[1, 0, 0] - p
@function
def patch(p, q):
    with horizontal(region[I[0], :]):
        p = q[1, 0, 0]
    return p
"""


def generate(seed):
    chooser = random.Random(f"careless {seed}")
    choice, names = chooser.choice, ["a", "a", "a", "x", "y"]

    def read():
        return choice(names) + choice(OFFSETS)

    def block(count, kinds):
        return indented([line for _ in range(count) for line in statement(kinds)])

    def statement(kinds):
        kind = choice(kinds)
        if kind == "if":
            return [
                f"if {choice([read(), read(), 'w'])} > 0.0:",
                *block(choice([1, 2]), ["="] * 3 + ["with"]),
            ]
        if kind == "with":
            return [f"with horizontal(region[{choice(REGIONS)}]):", *block(choice([1, 2]), ["="])]
        calls = [f"ahead({read()})", f"patch({choice(names)}, {choice(names)})"]
        value, target = choice([read(), read(), f"{read()} - {read()}", choice(calls)]), choice("xyttuu")
        names.extend([target] * 2 * (target not in names))
        return [f"{target} = {value}"]

    lines = []
    for _ in range(choice([1, 2, 2])):
        order = choice(["PARALLEL", "PARALLEL", "FORWARD", "BACKWARD"])
        lines.append(f"with computation({order}), interval({choice(INTERVALS)}):")
        lines += block(choice([1, 2, 3]), ["=", "=", "=", "if", "with"])
    return "\n".join([FUNCTIONS + "def s(a: F, x: F, y: F, w: float):", *indented(lines), "OPTIONS = {}", ""])
