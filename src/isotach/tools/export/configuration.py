"""What becomes of a binding's guards. Most hold for good, as the library takes only arrays and numbers."""

from __future__ import annotations

import enum
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from types import MappingProxyType
from typing import Any

import numpy as np

from isotach.ir import Expr, build
from isotach.runtime.binding import Binding, Guard, Source
from isotach.runtime.layout import AxisOrder
from isotach.tools.export.interface import Interface, Parameter

# The types of the parameters settle these, or the library's checks do.
_SETTLED = ("dtype", "ndim", "flags", "__class__")
_AS_NUMBER = "work that out before the call, and pass it as a number of its own"


def conditions_of(interface: Interface, binding: Binding) -> Iterator[Expr]:
    """The guards on what the caller can change, as conditions on sizes and numbers."""
    arrays = {interface.way(source): name for source, name in binding.arrays}
    numbers = {interface.way(scalar.source): scalar.var for scalar in binding.scalars}

    def within_array(source: Source) -> tuple[str, list[Any]] | None:
        way, steps = interface.way(source), interface.steps(source)
        cuts = (cut for cut in range(len(way), 0, -1) if way[:cut] in arrays)
        return next(((arrays[way[:cut]], [step.key for step in steps[cut:]]) for cut in cuts), None)

    for source, _, _ in binding.scalars:
        if within_array(source):
            raise interface.refusal(f"only Python can work out '{source.path}'", _AS_NUMBER, source.path)
    for source, test, expected in binding.guards:
        if test == "type" or interface.is_made(source) or isinstance(expected, AxisOrder):
            continue
        if test in ("equal", "is") and (number := numbers.get(interface.way(source))) is not None:
            yield build.op("eq", number, build.const(expected, number.dtype))
        match within_array(source), test:
            case (name, ["shape", int(dim)]), "equal":
                yield build.op("eq", build.size(name, dim), build.const(expected))
            case (name, ["shape"]), "equal":
                yield from (
                    build.op("eq", build.size(name, n), build.const(x)) for n, x in enumerate(expected)
                )
            case (None, _) | ((_, []), "same" | "distinct" | "is") | ((_, ["shape"]), "length"):
                pass
            case (_, keys), _ if not keys or keys[0] not in _SETTLED:
                raise interface.refusal(f"only Python can check '{source.path}'", _AS_NUMBER, source.path)


def identities_of(interface: Interface, binding: Binding) -> Iterator[tuple[Parameter, Parameter, bool]]:
    """The pairs of arrays for which the code has the answer to `is`, with that answer."""
    arrays = {interface.way(source): interface.arrays[name] for source, name in binding.arrays}
    for source, test, other in binding.guards:
        if test not in ("same", "distinct"):
            continue
        first, second = arrays.get(interface.way(source)), arrays.get(interface.way(other))
        if first and second:
            # An array that is written is checked for any overlap.
            if test == "same" or not (first.is_written or second.is_written):
                yield first, second, test == "same"
        elif (first or second) and test == "same":
            message = f"only Python can check that '{source.path}' is '{other.path}'"
            raise interface.refusal(message, "pass a flag in place of the test by `is`", source.path)


def _is_plain(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_plain, value))
    return value is None or isinstance(value, bool | int | float | str | enum.Enum | np.number | np.bool_)


def _is_setting(interface: Interface, guard: Guard) -> bool:
    steps = interface.steps(guard.source)
    is_internal = any(
        step.step == "apply" or step.key in ("flags", "_interior", "__dict__") for step in steps[1:]
    )
    # A tuple's items have lines of their own, and a class's members are code.
    is_internal = is_internal or isinstance(interface.find(guard.source), type | MappingProxyType)
    is_internal = is_internal or (guard.test == "length" and isinstance(interface.find(guard.source), tuple))
    is_value = guard.test in ("equal", "is", "keys", "length") and _is_plain(guard.expected)
    return is_value and not is_internal and "__" not in guard.source.path


def fixed_values(interface: Interface, target: Any) -> list[str]:
    """The configuration that shaped the code, a line for each value."""
    externals = getattr(target, "constants", None)
    values = externals.items() if isinstance(externals, Mapping) else ()
    lines = [f"{name} = {value!r}" for name, value in values if _is_plain(value)]
    for guard in interface.contract.entry.guards:
        if _is_setting(interface, guard):
            source, test, expected = guard
            subject = {"keys": "tuple({})", "length": "len({})"}.get(test, "{}").format(source.path)
            lines.append(f"{subject} = {expected!r}")
    lines += [f"{number.path} = {value!r}" for number, value in pinned_numbers(interface)]
    return list(_joined(dict.fromkeys(lines)))


def _joined(lines: Iterable[str]) -> Iterator[str]:
    """The first items of a sequence on one line, as in `dims[:2] = 'i', 'j'`."""
    parts = ((line, re.fullmatch(r"([^=]*)\[(\d+)\] = (.*)", line)) for line in lines)
    for stem, group in groupby(parts, lambda part: part[1] and part[1][1]):
        own, items = zip(*group, strict=True)
        if stem and len(items) > 1 and all(int(item[2]) == n for n, item in enumerate(items)):
            yield f"{stem}[:{len(items)}] = {', '.join(item[3] for item in items)}"
        else:
            yield from own


def pinned_numbers(interface: Interface) -> Iterator[tuple[Parameter, Any]]:
    """The numbers of which a call may have one value only."""
    numbers = dict(interface.numbers)
    for condition in interface.contract.entry.conditions:
        if condition in numbers:
            yield numbers[condition], True
        elif condition.op == "not" and condition.args[0] in numbers:
            yield numbers[condition.args[0]], False
        elif condition.op == "eq" and condition.args[0] in numbers and condition.args[1].op == "const":
            yield numbers[condition.args[0]], condition.args[1].value
