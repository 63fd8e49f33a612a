"""A library's header, and its parameters and plans as the constants that templates/host.c runs."""

from __future__ import annotations

import struct
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate

import numpy as np

from isotach.ir.types import FLOATS, ITEMSIZE
from isotach.runtime import layout
from isotach.runtime.native import enumeration
from isotach.runtime.native.assembler import WORDS_PER_INSTRUCTION, kind
from isotach.tools.export import text
from isotach.tools.export.dummies import TYPES, Dummies, Dummy
from isotach.tools.export.interface import Parameter, Procedure
from isotach.tools.export.variants import Variant

_PER_LINE = 6


def header(name: str, named: Dummies, fixed: Sequence[str]) -> str:
    members = []
    for dummy in named.data:
        parameter, member = dummy.parameter, text.c_name(dummy.name, name)
        element = "const " * (not parameter.is_written) + TYPES[parameter.dtype].c
        if parameter.rank is None:
            members.append(f"    {element} *{member}; /* {dummy.description} */")
        else:
            members.append(
                f"    {name}_array {member}; /* {element}, rank {parameter.rank}: {dummy.description} */"
            )
    for member, procedure in named.procedures.items():
        operands = "; ".join(f"{x.path}: {TYPES[x.dtype].c}, rank {x.rank or 0}" for x in procedure.operands)
        members += [f"    /* {line} */" for line in textwrap.wrap(procedure.duty, 100)]
        members.append(f"    {name}_procedure {text.c_name(member, name)}; /* {operands or 'no operands'} */")
    return text.filled(
        "library.h.in",
        name=name,
        rank=named.most_rank,
        members="\n".join(members) or "    void *unused;",
        fixed="\n".join(f"     {text.comment(line)}" for line in fixed) or "     nothing",
    )


def _word(value: int) -> str:
    # C has no literal for the least of them.
    return str(value) if -(2**63) < value < 2**63 else f"(word){value % 2**64}u"


def _array(declaration: str, items: Iterable[str], are_structs: bool = False) -> str:
    """C has no empty arrays, so each ends in a zero."""
    cells = [*items, "{0}" if are_structs else "0"]
    step = 1 if are_structs else _PER_LINE
    lines = (", ".join(cells[start : start + step]) + "," for start in range(0, len(cells), step))
    return f"static {declaration} = {{\n" + "".join(f"    {line}\n" for line in lines) + "};\n"


def _own_values(number: int, dummy: Dummy) -> str:
    """The library's copy of an array, in Fortran's order, as unsigned integers that keep every bit."""
    parameter = dummy.parameter
    size = layout.alignment(parameter.dtype)
    bits = np.frombuffer(np.asarray(parameter.example).tobytes("F"), f"u{size}")
    # Zeros take no room in the library unless they are constant.
    qualifier = "const " * bool(not parameter.is_written and bits.any())
    declaration = f"{qualifier}uint{8 * size}_t own_{number}[{bits.size + 1}]"
    return _array(declaration, map(hex, np.trim_zeros(bits, "b").tolist()))


def _form(parameter: Parameter) -> dict[str, object]:
    return {
        "rank": "NUMBER" if parameter.rank is None else parameter.rank,
        "kind": list(enumeration("Kind"))[kind(parameter.dtype)],
        "shift": ITEMSIZE[parameter.dtype].bit_length() - 1,
        "is_written": int(parameter.is_written),
    }


def _initialiser(fields: Mapping[str, object]) -> str:
    return "{" + ", ".join(f".{name} = {value}" for name, value in fields.items()) + "}"


def _parameter(number: int, dummies: Sequence[Dummy], is_given: bool) -> str:
    dummy = dummies[number]
    parameter = dummy.parameter
    fields = {
        "name": text.c_string(dummy.name),
        "offset": f"OFFSET_{number}" if is_given else -1,
        **_form(parameter),
        "alignment": layout.alignment(parameter.dtype),
        "is_optional": int(parameter.is_optional),
        "is_read": int(parameter.is_read),
        "is_replaced": int(parameter.is_replaced),
        "same_as": next((n for n, other in enumerate(dummies) if other.parameter is parameter.same_as), -1),
        "group": parameter.group,
    }
    if dummy.follows:
        array, dim, margin = dummy.follows
        fields |= {"follows": f"&parameters[{array}]", "dim": dim, "margin": margin}
    elif parameter.is_optional and parameter.rank is None:
        value = parameter.example
        bits = struct.unpack("q", struct.pack("d", value))[0] if parameter.dtype in FLOATS else int(value)
        fields["own_number"] = f"&(Register){{{_word(bits)}}}"
    elif parameter.is_optional:
        shape = parameter.example.shape
        strides = list(accumulate(shape, lambda a, b: a * b, initial=ITEMSIZE[parameter.dtype]))[:-1]
        lists = ", ".join("{" + ", ".join(map(str, items or [0])) + "}" for items in (shape, strides))
        fields["own_array"] = f"{{own_{number}, {lists}}}"
    return _initialiser(fields)


def _procedure(procedure: Procedure, named: Dummies) -> str:
    operands = ", ".join([*(_initialiser(_form(operand)) for operand in procedure.operands), "{0}"])
    name, offset = procedure.path, "0"
    for position, (label, given) in enumerate(named.procedures.items(), len(named.data)):
        if given is procedure:
            name, offset = label, f"OFFSET_{position}"
    fields = text.c_string(name), name if procedure.header else "NULL", offset, len(procedure.operands)
    return f"{{{', '.join(map(str, fields))}, (const Parameter[]){{{operands}}}}}"


def _tables(
    number: int, variant: Variant, dummies: Sequence[Dummy], kernels: Mapping[str, str]
) -> Iterator[str]:
    encoder, names = variant.encoder, list(enumeration("Op"))
    code = encoder.assembler.code
    rows = (code[n : n + WORDS_PER_INSTRUCTION] for n in range(0, len(code), WORDS_PER_INSTRUCTION))
    instructions = (f"{{{names[op]}, {', '.join(map(_word, rest))}}}" for op, *rest in rows)
    yield _array(f"const Instruction code_{number}[]", instructions, are_structs=True)
    words = {
        "tables": encoder.assembler.tables,
        "homes": [encoder.home(dummy.parameter).start for dummy in dummies],
        "holders": list(encoder.machine.holders),
        "failures": list(accumulate(map(len, variant.messages), initial=0)),
    }
    for name, values in words.items():
        yield _array(f"const word {name}_{number}[]", map(_word, values))
    yield _array(f"const Kernel kernels_{number}[]", map(kernels.__getitem__, variant.kernels))
    messages = (
        f"{{{text.c_string(message)}, {'REFUSED' if failure in encoder.refusals else 'STOPPED_EARLY'}}}"
        for failure, messages in enumerate(variant.messages)
        for message in messages
    )
    yield _array(f"const Message messages_{number}[]", messages, are_structs=True)


def _variant(number: int, variant: Variant) -> str:
    encoder = variant.encoder
    sizes = encoder.assembler.register_count, encoder.start, encoder.pooled, encoder.pooled_count
    bytecode = f"{{code_{number}, tables_{number}, {', '.join(map(str, sizes))}}}"
    tables = ", ".join(f"{name}_{number}" for name in ("kernels", "homes", "holders", "failures", "messages"))
    return f"{{{variant.contiguous}, {bytecode}, {tables}, {len(encoder.machine.holders)}}}"


def plans(name: str, named: Dummies, variants: Sequence[Variant], kernels: Mapping[str, str]) -> str:
    dummies = [*named.data, *named.fixed]
    owned = [
        (n, d) for n, d in enumerate(dummies) if d.parameter.is_optional and d.parameter.rank is not None
    ]
    tables = [_own_values(number, dummy) for number, dummy in owned]
    rows = (_parameter(number, dummies, number < len(named.data)) for number in range(len(dummies)))
    tables.append(_array(f"const Parameter parameters[{len(dummies) + 1}]", rows, are_structs=True))
    rows = (_procedure(procedure, named) for procedure in named.called)
    tables.append(_array("const Procedure procedures[]", rows, are_structs=True))
    for number, variant in enumerate(variants):
        tables += _tables(number, variant, dummies, kernels)
    tables.append(
        _array(
            "const Variant variants[]", (_variant(*pair) for pair in enumerate(variants)), are_structs=True
        )
    )
    offsets = (
        f"    OFFSET_{number} = offsetof({name}_arguments, {text.c_name(member, name)}),\n"
        for number, member in enumerate([*(dummy.name for dummy in named.data), *named.procedures])
    )
    return text.filled(
        "plans.c.in",
        name=name,
        count=len(dummies),
        headers="".join(f'#include "isotach_{header}.h"\n' for header in named.headers),
        rank=named.most_rank,
        offsets="".join(offsets),
        kernels="".join(f"KernelFunction {symbol};\n" for symbol in kernels.values()),
        tables="\n".join(tables),
    )
