"""One kernel as a C file with OpenMP. It includes no header of the system, so that it compiles quickly."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from isotach.codegen.dialect import C
from isotach.codegen.printer import Printer, callees, routine
from isotach.ir import Program
from isotach.ir.loops import Function, instructions
from isotach.ir.types import part_size
from isotach.schedule.choices import Choices
from isotach.schedule.lowering.cpu import lower

# Beyond this many calls of routines, copies of them cost more to compile than they save.
_MOST_INLINED_CALLS = 12


def generate(program: Program, choices: Choices, names: Mapping[str, str] = {}) -> str:
    """The source of an outlined kernel. docs/architecture.md gives its calling convention."""
    kernel = lower(program, choices)
    printer = Printer(C, kernel.labels, names)
    tops = [kernel.work, *filter(None, [kernel.estimate])]
    functions = list(dict.fromkeys(callee for top in tops for callee in callees(top)))
    nodes = [node for function in (*functions, *tops) for node in instructions(function.body)]
    calls: Counter[Function] = Counter(node.detail for node in nodes if node.op == "call")
    inlines = calls.total() <= _MOST_INLINED_CALLS
    # A loop over vectors may be left with nothing that varies.
    widths = (part_size(node.dtype) if node.varying else 4 * (node.op == "vectors") for node in nodes)
    widest = max(widths, default=0)
    settings = {
        "WIDEST": widest and max(widest, 4),
        "MOST_VECTOR_BITS": choices.vector_bits,
        "PHASES": kernel.estimate and kernel.phases,
        "SIGNALS_SLOT": kernel.signals_slot,
        "TRANSPOSES": int(any(node.op == "effect" and node.detail.startswith("transpose") for node in nodes)),
    }
    head = "".join(
        f"#define {name} {value}\n"
        for name, value in settings.items()
        if value or (value == 0 and name == "SIGNALS_SLOT")
    )
    texts = [
        routine(f, C, "INLINE" if inlines or calls[f] == 1 else "OUTLINE")
        if f in calls
        else printer.function(f, "OUTLINE")
        for f in functions
    ]
    texts += [printer.function(top, "static") for top in tops]
    return "\n".join((f'{head}#include "isotach_kernel.h"\n', *texts))
