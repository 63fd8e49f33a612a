"""Writing a restart file.

Each member is a variable that holds its interior, as other tools expect. The halo around that is kept in a
group, so that a restart gets every bit back.
"""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import numpy as np

from isotach.model.files import netcdf, values
from isotach.model.files.parts import Part, Ranks, is_numeric_array, parts_of
from isotach.model.members import Member, children, has_children
from isotach.model.quantity import Local, Quantity, import_extra

if TYPE_CHECKING:
    from isotach.distributed import Decomposition


def is_kept(member: Member) -> bool:
    return bool(member.declared.get("restart", True)) and not isinstance(member.value, Local)


def kept(owner: Any, prefix: str = "") -> Iterator[Member]:
    """The members of a restart, containers among them."""
    for member in filter(is_kept, children(owner, prefix)):
        yield member
        if has_children(member.value):
            yield from kept(member.value, f"{member.name}.")


def save(state: Any, path: str | os.PathLike[str], grid: Decomposition | None) -> None:
    ranks = Ranks(grid)
    numbers, texts, structure = ranks.each(lambda: _sorted_out(state))
    parts = parts_of(ranks, numbers)
    for member in numbers:
        if isinstance(member.value, np.ma.MaskedArray):
            mask = np.ma.getmaskarray(member.value)
            parts[f"{member.name}.mask"] = dataclasses.replace(parts[member.name], data=mask)
    ranks.agree(lambda: structure | texts | {name: part.summary() for name, part in parts.items()})
    attributes = {f"{member.name}.mask": {"member": f"{member.name}.mask"} for member in numbers}
    attributes |= {member.name: _attributes(member) for member in numbers}

    with ExitStack() as stack:

        def begin() -> Any:
            draft = stack.enter_context(netcdf.published(netcdf.destination(path)))
            file = stack.enter_context(import_extra("netCDF4").Dataset(draft, "w"))
            file.setncattr(netcdf.RESTART_FORMAT, np.int32(netcdf.RESTART_VERSION))
            file.setncattr(netcdf.STRUCTURE, json.dumps(structure))
            file.createGroup(netcdf.HALOS)
            for name, (text, attrs) in texts.items():
                variable = file.createVariable(netcdf.free_name(name, file), str)
                variable[...] = np.array(text, object)
                variable.setncatts(attrs)
            return file

        file = ranks.first(begin)
        for name, part in parts.items():
            _write(ranks, file, name, part, attributes[name])
        ranks.first(stack.close)


def _sorted_out(state: Any) -> tuple[list[Member], dict[str, tuple[str, Any]], dict[str, Any]]:
    """The members that go as numbers; the text and attributes of the other leaves; containers and Nones."""
    numbers, texts, names = [], {}, set()
    structure: dict[str, Any] = {}
    for member in kept(state):
        name, value = member.name, member.value
        for taken in (name, f"{name}.mask") if isinstance(value, np.ma.MaskedArray) else (name,):
            if taken in names:
                raise ValueError(f"two members of the state are both called '{taken}'")
            names.add(taken)
        if value is None:
            structure[name] = None
        elif has_children(value):
            keys = [child.key for child in children(value)]
            is_plain = type(value) in (dict, list, tuple) and all(type(key) in (str, int) for key in keys)
            structure[name] = [type(value).__name__, keys if is_plain else None]
        elif is_numeric_array(value) or _is_number(value):
            numbers.append(member)
        elif type(value) is str and value.replace("\n", "").isprintable():
            texts[name] = value, netcdf.description(member)
        else:
            kind = {"member_type": values.kind_of(value)}
            texts[name] = values.encode(value, name), netcdf.description(member) | kind
    return numbers, texts, structure


def _is_number(value: Any) -> bool:
    is_scalar = type(value) in (bool, int, float, complex) or isinstance(value, np.generic)
    return is_scalar and is_numeric_array(np.asarray(value))


def _attributes(member: Member) -> dict[str, Any]:
    """The member's class serves where the state that is restored holds None, or another class of number."""
    value = member.value
    kind = "Quantity" if isinstance(value, Quantity) else "ndarray" if is_numeric_array(value) else "number"
    attrs: dict[str, Any] = {"member_type": "scalar" if isinstance(value, np.generic) else kind}
    if isinstance(value, np.ma.MaskedArray):
        attrs["member_fill"] = np.ravel(netcdf.storable(np.asarray(value.fill_value, value.dtype)))
    return netcdf.description(member) | attrs


def _write(ranks: Ranks, file: Any, name: str, part: Part, attrs: dict[str, Any]) -> None:
    dtype = part.data.dtype

    def define() -> Any:
        variable = netcdf.define(file, name, part.sizes, dtype, fletcher32=True)
        variable.setncatts(attrs | {"member_dtype": dtype.name, "member_dims": "\n".join(part.dims)})
        return variable

    def write(box: Any, chunk: Any) -> None:
        variable[*box, ...] = netcdf.storable(chunk)

    def write_rim(rim: Any) -> None:
        variable.setncatts(dict(zip(("halo_before", "halo_after"), part.halo, strict=True)))
        sizes = {f"{variable.name}_halo": rim.size}
        netcdf.define(file[netcdf.HALOS], variable.name, sizes, dtype, fletcher32=True)[...] = (
            netcdf.storable(rim)
        )

    variable = ranks.first(define)
    part.send(ranks, write, part.dims)
    if part.rim_size:
        part.send_rim(ranks, write_rim)
