"""The variants of an exported library: for Fortran's order, for C's if the example has it, and for any."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Literal, NamedTuple, TypeAlias

from isotach import backends
from isotach.ir import Buffer, Fetch, Program, visit
from isotach.runtime import layout
from isotach.runtime.compilation import Compilation
from isotach.runtime.plan import from_record
from isotach.runtime.specialise import Signature, specialise
from isotach.tools.export.encoder import ExportEncoder
from isotach.tools.export.interface import Interface

# The dimension that must be contiguous in all arrays, as host.c names it.
Contiguous: TypeAlias = Literal["FIRST_DIMENSION", "LAST_DIMENSION", "NO_DIMENSION"]


class Variant(NamedTuple):
    contiguous: Contiguous
    encoder: ExportEncoder
    # The source of each of the plan's units.
    kernels: list[str]
    # For each of the bytecode's failures, a message for each value that it may have tested.
    messages: list[list[str]]


def variants_of(interface: Interface, fma: bool) -> list[Variant]:
    """In the order in which a call tries them."""
    signature = interface.call.observe().signature
    program = specialise(interface.contract, signature)
    views = [view for view in interface.call.inputs.views.values() if len(view.shape) > 1]
    largest = max(views, key=layout.elements, default=None)
    kinds: list[Contiguous] = ["FIRST_DIMENSION", "NO_DIMENSION"]
    if largest and layout.layout_of(largest).order[-1] == len(largest.shape) - 1:
        kinds.insert(1, "LAST_DIMENSION")
    variants = [_variant(interface, _laid_out(interface, program, kind), kind, fma) for kind in kinds]
    _settle_sharing(interface, signature)
    return variants


def _laid_out(interface: Interface, program: Program, contiguous: Contiguous) -> Program:
    """All arrays that may change places get one contiguous dimension, so kernels suit whichever they meet."""
    views, swapped = (
        interface.call.inputs.views,
        {name for names in interface.contract.linked for name in names},
    )
    is_large = any(layout.elements(view) >= layout.LARGE for view in views.values())

    def laid_out(buffer: Buffer) -> Buffer:
        if buffer.kind == "temporary":
            return buffer
        order = tuple(range(buffer.rank))[:: 1 if contiguous == "LAST_DIMENSION" else -1]
        if is_large and buffer.name in views and buffer.name not in swapped:
            # As for a call from Python, dimensions of length 1 go outermost.
            shape = views[buffer.name].shape
            order = (*sorted(order[:-1], key=lambda dim: shape[dim] > 1), *order[-1:])
        return replace(buffer, order=order, dense=contiguous != "NO_DIMENSION" or not order)

    return replace(program, buffers=tuple(map(laid_out, program.buffers)))


def _variant(interface: Interface, program: Program, contiguous: Contiguous, fma: bool) -> Variant:
    compilation = Compilation(program, backends.load("cpu"), fma)
    plan = from_record(compilation.lowering().record(), program)
    encoder = ExportEncoder(interface, program, plan)
    # Tuning records are left aside, as they belong to one machine.
    kernels = [code.text for code in compilation.generate([{} for _ in plan.units])]
    files = {stmt.loc.file: None for stmt in visit.statements(program.body) if stmt.loc}
    failures = zip(encoder.assembler.failures, encoder.assembler.failure_counts, strict=True)
    messages = [[_message(fail, n + 1, list(files)) for n in range(count)] for fail, count in failures]
    return Variant(contiguous, encoder, kernels, messages)


def _message(fail: Callable[[int], None], detail: int, files: list[str]) -> str:
    """What Python would raise, without the folders of the machine that exports."""
    text = ""
    try:
        fail(detail)
    except Exception as error:
        text = "; ".join([str(error), *getattr(error, "__notes__", ())])
    for file in sorted(files, key=len, reverse=True):
        text = text.replace(file, os.path.basename(file))
    return text


def _settle_sharing(interface: Interface, signature: Signature) -> None:
    """Let the caller's arrays share memory as the example's do, where the kernels were made for that."""
    contract = interface.contract
    arrays = [array for array in interface.parameters() if array.rank is not None and not array.is_result]
    at_entry = [interface.arrays[name] for _, name in contract.entry.arrays]
    for array, expected in zip(at_entry, signature.entry, strict=True):
        if expected.same_as >= 0 and at_entry[expected.same_as] is not array:
            array.same_as = at_entry[expected.same_as]
        array.group = array.group or expected.group
    is_fetched = any(isinstance(stmt, Fetch) for stmt in visit.outer_statements(contract.program.body))
    views = [contract.view_of(array.example) for array in arrays]
    for pair in layout.conflicts(views, [array.is_written for array in arrays]):
        first, second = (arrays[position] for position in pair)
        if is_fetched or first.is_replaced or second.is_replaced:
            shared = f"'{first.path}' and '{second.path}' share memory"
            message = f"{shared}, in a program that has callbacks, or swaps or replaces arrays"
            raise interface.refusal(message, "export it with separate arrays", first.path)
        # The library's own copy would share nothing.
        first.is_optional = second.is_optional = False
