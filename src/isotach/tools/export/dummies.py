"""Parameters under the names and types that C and Fortran give them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from isotach.tools.export import text
from isotach.tools.export.configuration import pinned_numbers
from isotach.tools.export.interface import Interface, Parameter, Procedure


class Type(NamedTuple):
    c: str
    fortran: str
    kind: str


# Fortran has no unsigned integers, so those of the same size stand for them.
TYPES = {
    "bool": Type("bool", "logical", "c_bool"),
    "float32": Type("float", "real", "c_float"),
    "float64": Type("double", "real", "c_double"),
    "complex64": Type("float _Complex", "complex", "c_float_complex"),
    "complex128": Type("double _Complex", "complex", "c_double_complex"),
    **{
        f"{sign}int{bits}": Type(f"{sign}int{bits}_t", "integer", f"c_int{bits}_t")
        for sign in ("", "u")
        for bits in (8, 16, 32, 64)
    },
}


class Dummy(NamedTuple):
    name: str
    parameter: Parameter
    # For a number that follows the size of an array: that array's position, the dimension, and the margin.
    follows: tuple[int, int, int] | None
    # For comments.
    description: str


class Dummies(NamedTuple):
    data: list[Dummy]
    # The numbers that only the plans see.
    fixed: list[Dummy]
    # Those that the caller gives, and all that the plans call.
    procedures: dict[str, Procedure]
    called: list[Procedure]

    @property
    def headers(self) -> list[str]:
        return sorted({procedure.header for procedure in self.called} - {""})

    @property
    def most_rank(self) -> int:
        operands = (operand for procedure in self.called for operand in procedure.operands)
        return max([1, *(x.rank or 0 for x in (*(dummy.parameter for dummy in self.data), *operands))])


def dummies_of(library: str, interface: Interface) -> Dummies:
    pinned = {number for number, _ in pinned_numbers(interface) if number.is_optional}
    # One that follows an array's size is still checked against that.
    fixed = [p for p in interface.parameters() if p in pinned and not interface.measured_array(p)]
    parameters = [parameter for parameter in interface.parameters() if parameter not in fixed]
    # A result keeps its name, whatever the arguments are called.
    ranked = sorted(parameters, key=lambda parameter: not parameter.is_result)
    reserved = ("status", f"{library}_run")
    results = sum(parameter.is_result for parameter in ranked)
    names = dict(zip(ranked, text.distinct_names([p.path for p in ranked], reserved, results), strict=True))
    dummies = []
    for parameter in parameters:
        follows, default = None, ""
        if parameter.rank is None and (measured := interface.measured_array(parameter)):
            array, dim = measured
            follows = parameters.index(array), dim, int(array.example.shape[dim] - parameter.example)
            default = f"the size of {names[array]} along dimension {dim} (from 0), less {follows[2]}"
        elif parameter.rank is not None and not parameter.is_result:
            default = f"the library's own, of shape {parameter.example.shape}"
        elif parameter.is_read:
            default = repr(np.asarray(parameter.example, parameter.dtype).item())
        notes = [parameter.path, "updated" if parameter.is_written and not parameter.is_result else ""]
        if parameter.is_optional:
            notes.append(f"if left out, {default}" if default else "may be left out")
        dummies.append(
            Dummy(names[parameter], parameter, follows, text.comment("; ".join(filter(None, notes))))
        )
    called = list(interface.procedures.values())
    procedures = [procedure for procedure in called if not procedure.header]
    labels = text.distinct_names([procedure.path for procedure in procedures], (*reserved, *names.values()))
    hidden = [Dummy(text.identifier(number.path), number, None, "") for number in fixed]
    return Dummies(dummies, hidden, dict(zip(labels, procedures, strict=True)), called)
