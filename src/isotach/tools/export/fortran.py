"""A library's Fortran module. Its own names end in an underscore, which no dummy argument does."""

from __future__ import annotations

import textwrap

from isotach.tools.export import text
from isotach.tools.export.dummies import TYPES, Dummies, Dummy
from isotach.tools.export.interface import Parameter, Procedure

# A line may have 132 characters.
_WIDTH = 120


def _type(parameter: Parameter) -> str:
    return f"{TYPES[parameter.dtype].fortran}({TYPES[parameter.dtype].kind}_)"


def _dimensions(parameter: Parameter) -> str:
    return f"({','.join(':' * parameter.rank)})" if parameter.rank else ""


def _helper_name(parameter: Parameter) -> str:
    return f"{parameter.dtype}_{'number' if parameter.rank is None else parameter.rank}_"


def _helper(parameter: Parameter) -> str:
    """The procedure that says where an argument of this type and rank lies."""
    values = {"helper": _helper_name(parameter), "type": _type(parameter)}
    if parameter.rank is None:
        return text.filled("number.f90.in", **values)
    dims = range(1, parameter.rank + 1)

    def element(step: int) -> str:
        return f"x({','.join('2' if dim == step else '1' for dim in dims)})" if dims else "x"

    shapes = "".join(f"    array%shape({dim}) = size(x, {dim}, c_int64_t_)\n" for dim in dims)
    strides = "".join(
        f"    if (array%shape({dim}) > 1) "
        f"array%strides({dim}) = distance_(array%data, c_loc_({element(dim)}))\n"
        for dim in dims
    )
    shaped = {"dimensions": _dimensions(parameter), "rank": parameter.rank, "first": element(0)}
    return text.filled("array.f90.in", **values, **shaped, shapes=shapes, strides=strides)


def _declaration(dummy: Dummy) -> str:
    parameter = dummy.parameter
    intent = "intent(inout)" if parameter.is_written else "intent(in)"
    attributes = ", ".join([_type(parameter), intent, "target", *["optional"] * parameter.is_optional])
    comments = "".join(
        f"    ! {text.comment(line)}\n" for line in textwrap.wrap(dummy.description, _WIDTH - 20)
    )
    entity = dummy.name + _dimensions(parameter)
    gap = " " if len(attributes) + len(entity) < _WIDTH else " &\n        "
    return f"{comments}    {attributes} ::{gap}{entity}\n"


def _procedure(procedure: Procedure) -> tuple[str, str]:
    """The interface of the host's procedure, and the function by which C calls it."""
    declarations = pointers = conversions = ""
    for n, operand in enumerate(procedure.operands, 1):
        x = operand.path
        intent = "out" if operand.is_result else "inout" if operand.is_written else "in"
        declarations += f"      {_type(operand)}, intent({intent}) :: {x}{_dimensions(operand)}\n"
        pointers += f"    {_type(operand)}, pointer :: {x}{_dimensions(operand)}\n"
        shape = f", operands({n})%shape(1:{operand.rank})" if operand.rank else ""
        conversions += f"    call c_f_pointer_(operands({n})%data, {x}{shape})\n"
    names = ", ".join(operand.path for operand in procedure.operands)
    shared = {
        "prefix": f"q{procedure.number}_",
        "names": " &\n      ".join(textwrap.wrap(names, _WIDTH - 40)),
    }
    return (
        text.filled("procedure_types.f90.in", **shared, declarations=declarations),
        text.filled("procedure.f90.in", **shared, pointers=pointers, conversions=conversions),
    )


def module(name: str, named: Dummies) -> str:
    dummies = named.data
    names = [dummy.name for dummy in dummies]
    required = sum(not dummy.parameter.is_optional for dummy in dummies)
    names[required:required] = [*named.procedures, "status"]
    helpers = {_helper_name(dummy.parameter): dummy.parameter for dummy in dummies}
    members = "".join(
        f"    type({'c_ptr_' if dummy.parameter.rank is None else 'array_'}) :: p{number}\n"
        for number, dummy in enumerate(dummies)
    )
    declarations, contexts = "".join(map(_declaration, dummies)), ""
    for called, procedure in named.procedures.items():
        n = procedure.number
        members += f"    type(procedure_) :: q{n}\n"
        declarations += "".join(f"    ! {line}\n" for line in textwrap.wrap(procedure.duty, _WIDTH - 20))
        declarations += (
            f"    procedure(q{n}_interface_) :: {called}\n    type(q{n}_context_), target :: q{n}_\n"
        )
        contexts += f"    q{n}_%call => {called}\n"
        contexts += f"    arguments_%q{n} = procedure_(c_funloc_(q{n}_call_), c_loc_(q{n}_), 0)\n"
    procedures = list(map(_procedure, named.procedures.values()))
    return text.filled(
        "module.f90.in",
        contexts=contexts,
        interfaces="".join(interface for interface, _ in procedures),
        callers="".join(caller for _, caller in procedures),
        name=name,
        rank=named.most_rank,
        members=members or "    type(c_ptr_) :: unused\n",
        names=" &\n      ".join(textwrap.wrap(", ".join(names), _WIDTH)),
        declarations=declarations,
        descriptions="".join(
            f"    call {_helper_name(dummy.parameter)}(arguments_%p{number}, {dummy.name})\n"
            for number, dummy in enumerate(dummies)
        ),
        helpers="".join(map(_helper, helpers.values())),
    )
