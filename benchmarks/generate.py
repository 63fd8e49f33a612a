"""Seeded GTScript source the size of real models: long physics stencils, and a whole model like FV3.

Every value is a bounded mix of earlier ones and reaches an output, so that no compiler can drop it.
"""

import random
from functools import partial

HEADER = """\
import numpy as np
from isotach.gtscript import BACKWARD, FORWARD, PARALLEL, Field, I, J, computation
from isotach.gtscript import exp, horizontal, interval, log, region, sqrt

F = Field[np.float64]
"""
INDENT = "    "

# With operands in [0, 1] and a weight in (0, 1), each stays in [0, 1]. Physics is mostly the cheap ones.
FORMULAS = (
    *["{w} * {a} + (1.0 - {w}) * {b}"] * 8,
    *["{a} + {w} * {b} * ({c} - {a})"] * 8,
    *["({a} + {w} * {b}) / (1.0 + {w} + {c} * {c})"] * 4,
    *["0.5 * ({a} + max({b}, {w} * {c}))"] * 4,
    *["0.5 * ({a} + min({b}, {c} + {w}))"] * 3,
    *["0.5 * ({a} + abs({b} - {w} * {c}))"] * 2,
    "sqrt(0.5 * ({a} + {w} * {b}))",
    "0.5 * ({a} + exp(-{b} - {w} * {c}))",
    "0.5 * ({a} + log(1.0 + {w} * {b}))",
)


def _formula(rng, first, others):
    weight = round(rng.uniform(0.1, 0.9), 4)
    return rng.choice(FORMULAS).format(a=first, b=rng.choice(others), c=rng.choice(others), w=weight)


def _updates(rng, count, names, others, depth=0):
    """`count` assignments that update the named variables, in branches nested up to three deep."""
    lines = []
    while count:
        if depth < 3 and count >= 4 and rng.random() < 0.15:
            inside = rng.randint(3, min(count, 24))
            then = rng.randint(1, inside - 1)
            lines.append(f"if {rng.choice(names)} > {rng.choice(others)}:")
            lines += [INDENT + line for line in _updates(rng, then, names, others, depth + 1)]
            lines.append("else:")
            lines += [INDENT + line for line in _updates(rng, inside - then, names, others, depth + 1)]
            count -= inside
        else:
            name = rng.choice(names)
            lines.append(f"{name} = {_formula(rng, name, names + others)}")
            count -= 1
    return lines


def _column_physics(rng, assignments, inputs, outputs):
    names = [f"t{n}" for n in range(max(len(outputs), min(assignments // 5, 30)))]
    lines = [f"{name} = {_formula(rng, inputs[n % len(inputs)], inputs)}" for n, name in enumerate(names)]
    lines += _updates(rng, max(assignments - len(names) - len(outputs), 0), names, inputs)
    for n, output in enumerate(outputs):
        share = names[n :: len(outputs)]
        lines.append(f"{output} = ({' + '.join(share)}) / {len(share)}.0")
    return _block("PARALLEL", "...", lines)


def _dynamics(rng, assignments, inputs, outputs, regions):
    """Differences of the inputs, perhaps one-sided at the edges, and then their divergence."""
    source = inputs[0]
    lines = [f"flux = {_formula(rng, f'{source}[-1, 0, 0]', [f'{name}[0, 1, 0]' for name in inputs])}"]
    for where in rng.sample(["I[0], :", "I[-1], :", ":, J[0]", ":, J[-1]", "I[0], J[0]"], regions):
        lines.append(f"with horizontal(region[{where}]):")
        lines.append(f"{INDENT}flux = {_formula(rng, f'{source}[1, 0, 0]', inputs)}")
    lines.append(f"t0 = {_formula(rng, 'flux[1, 0, 0]', ['flux', 'flux[0, -1, 0]'])}")
    lines += _updates(rng, max(assignments - regions - 2 - len(outputs), 0), ["t0"], inputs)
    lines += [f"{output} = {_formula(rng, 't0', inputs)}" for output in outputs]
    return _block("PARALLEL", "...", lines)


def _solver(rng, assignments, inputs, outputs):
    """A sweep down the column and one back up."""
    out = outputs[0]
    down = [f"t0 = {_formula(rng, 'carry[0, 0, -1]', inputs)}"]
    down += [*_updates(rng, max(assignments - 5, 0), ["t0"], inputs), "carry = t0"]
    return [
        *_block("FORWARD", "0, 1", [f"carry = {inputs[0]}"]),
        *_block("FORWARD", "1, None", down),
        *_block("BACKWARD", "-1, None", [f"{out} = carry"]),
        *_block("BACKWARD", "0, -1", [f"{out} = {_formula(rng, f'{out}[0, 0, 1]', ['carry'])}"]),
    ]


def _block(order, levels, lines):
    return [f"with computation({order}), interval({levels}):", *(INDENT + line for line in lines)]


def _definition(name, inputs, outputs, body):
    parameters = ", ".join(f"{parameter}: F" for parameter in inputs + outputs)
    return f"\n\ndef {name}({parameters}):\n" + "".join(f"{INDENT}{line}\n" for line in body)


def _names(prefix, count):
    return [f"{prefix}{n}" for n in range(count)]


def physics(assignments, inputs=25, outputs=10):
    """A module with one stencil, `physics(in0, ..., out0, ...)`, for inputs in [0, 1]."""
    ins, outs = _names("in", inputs), _names("out", outputs)
    return HEADER + _definition(
        "physics", ins, outs, _column_physics(random.Random(0), assignments, ins, outs)
    )


def stencil(seed):
    """A module with one stencil, `drawn(in0, in1, in2, out0)`: physics, dynamics or a solver, in turn."""
    rng, ins, outs = random.Random(seed), _names("in", 3), ["out0"]
    kind = (_column_physics, partial(_dynamics, regions=rng.randint(0, 3)), _solver)[seed % 3]
    return HEADER + _definition("drawn", ins, outs, kind(rng, rng.randint(4, 30), ins, outs))


FIELDS = 50
STENCILS = 200
# The sizes of the largest stencils of FV3 and its physics; the median has 4 assignments.
LARGEST = (1551, 570, 406, 301, 278)

MODEL = """

import dataclasses
import isotach as it

DIMS = ("i", "j", "k")
Air = dataclasses.make_dataclass(
    "Air",
    [(f"f{{n}}", it.Quantity, dataclasses.field(metadata={{"dims": DIMS}})) for n in range({fields})],
    bases=(it.State,),
)
{components}

class Model:
    def __init__(self, domain, backend="cpu"):
        def build(definition):
            return it.stencil(definition, backend=backend).freeze(origin=(3, 3, 0), domain=domain)

        self.components = [component(build) for component in ({classes},)]

    def __call__(self, air, steps):
        for _ in range(steps):
            for component in self.components:
                component(air)
"""


def model(edited=None):
    """A module with `Air`, a State of 50 fields, and `Model(domain)(air, steps)`, which runs 200 stencils.

    A third have regions and a fifth are sweeps. `edited` is the number of a stencil to alter.
    """
    rng = random.Random(0)
    small = STENCILS - len(LARGEST)
    sizes = [*LARGEST, *(round(3 + 62 * (n / small) ** 5.6) for n in range(small))]
    rng.shuffle(sizes)
    text, calls = HEADER, []
    for n, size in enumerate(sizes):
        large = size in LARGEST
        ins = _names("in", 24 if large else rng.randint(2, 5))
        outs = _names("out", 10 if large else 1 + (size > 12 and n % 3 != 1))
        if large or n % 15 in (2, 5, 8, 11):
            body = _column_physics(rng, size, ins, outs)
        elif n % 15 in (1, 4, 7):
            body = _solver(rng, size, ins, outs)
        else:
            body = _dynamics(rng, size, ins, outs, regions=rng.randint(1, 3) if n % 3 == 0 else 0)
        if n == edited:
            body += _block("PARALLEL", "...", ["out0 = 0.999 * out0"])
        text += _definition(f"stencil{n}", ins, outs, body)
        fields = rng.sample(range(FIELDS), len(ins + outs))
        calls.append(", ".join(f"{name}=air.f{f}" for name, f in zip(ins + outs, fields, strict=True)))
    groups = [range(first, first + 10) for first in range(0, STENCILS, 10)]
    components = "".join(_component(n, group, calls) for n, group in enumerate(groups))
    classes = ", ".join(_names("Component", len(groups)))
    return text + MODEL.format(fields=FIELDS, components=components, classes=classes)


def _component(number, stencils, calls):
    lines = [f"\n\nclass Component{number}:", "    def __init__(self, build):"]
    lines += [f"        self.stencil{n} = build(stencil{n})" for n in stencils]
    lines += ["", "    def __call__(self, air):"]
    lines += [f"        self.stencil{n}({calls[n]})" for n in stencils]
    return "\n".join(lines) + "\n"
