"""Pairs the results of a call with `out=` and `domain=`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

from isotach.errors import CompileError, Location
from isotach.frontend.mesh.arithmetic import Arithmetic, need_index, need_value
from isotach.frontend.mesh.dimensions import Dimension
from isotach.frontend.mesh.graph import Array, Node
from isotach.frontend.mesh.values import Value, describe, items_of, leaves
from isotach.ir import Block, Buffer, Expr, build

Span = tuple[Expr, Expr]


class Output(NamedTuple):
    """A field to be stored in a box of an array."""

    node: Node
    array: Array
    slot: int | None
    box: dict[Dimension, Span]


class Assignment(NamedTuple):
    """One call with `out=`. It reads all that it needs before it writes."""

    name: str
    outputs: tuple[Output, ...]
    # It is skipped unless these hold.
    conditions: tuple[Expr, ...]
    location: Location | None
    # For a `print`: the temporaries that are its outputs, and the statements that make and use them.
    buffers: tuple[Buffer, ...] = ()
    before: Block = ()
    after: Block = ()


def sliced(field: Value, slices: tuple[Any, ...]) -> Value:
    """`field[1:, :-1]`: the same values at the same positions, as an output over a smaller box."""
    if field.array is None or len(slices) != len(field.array.dims):
        raise CompileError(f"{describe(field)} needs one slice for each dimension, and must be an argument")
    window = []
    for part, (start, stop) in zip(slices, _extent(field), strict=True):
        if not isinstance(part, slice) or part.step is not None:
            raise CompileError("a field is sliced as field[start:stop, ...], without a step")
        window.append((_end(part.start, start, stop) or start, _end(part.stop, start, stop) or stop))
    return replace(field, window=tuple(window))


def _end(bound: Any, start: Expr, stop: Expr) -> Expr | None:
    if bound is None:
        return None
    index = need_index(bound, "the end of a slice")
    return build.select(build.compare("lt", index, 0), stop, start) + index


def _extent(field: Value) -> tuple[Span, ...]:
    assert field.array is not None
    pairs = zip(field.array.starts, field.array.sizes, strict=True)
    return field.window or tuple((start, start + size) for start, size in pairs)


def pair_outputs(arithmetic: Arithmetic, result: Any, out: Any, domain: Any) -> list[Output]:
    if isinstance(domain, dict):
        dims = [dim for leaf in leaves(out) if isinstance(leaf, Value) for dim in leaf.all_dims]
        for dim in domain:
            if dims and dim not in dims:
                raise CompileError(f"the domain has {describe(dim)}, which the output does not have")
    return _pair(arithmetic, result, out, domain)


def _pair(arithmetic: Arithmetic, result: Any, out: Any, domain: Any) -> list[Output]:
    results, outs = items_of(result), items_of(out)
    if results is None and outs is None:
        return _store(arithmetic, need_value(result), out, domain)
    if results is None or outs is None or len(results) != len(outs):
        raise CompileError(f"the operator returns {describe(result)}, but out= is {describe(out)}")
    domains = items_of(domain)
    if domains is None:
        domains = (domain,) * len(outs)
    if len(domains) != len(outs):
        raise CompileError(f"out= is {describe(out)}, but domain= is {describe(domain)}")
    triples = zip(results, outs, domains, strict=True)
    return [output for triple in triples for output in _pair(arithmetic, *triple)]


def _store(arithmetic: Arithmetic, result: Value, out: Any, domain: Any) -> list[Output]:
    if not isinstance(out, Value) or out.array is None:
        raise CompileError(f"out= must be a field that was passed in, not {describe(out)}")
    array = out.array
    value = arithmetic.adapt(result, array.dtype)
    if value is None or any(dim not in array.dims for dim in value.all_dims):
        raise CompileError(f"the operator returns {describe(result)}, but '{array.label}' is {describe(out)}")
    if not isinstance(domain, dict | None):
        raise CompileError(f"a domain is written {{dimension: (start, stop)}}, not as {describe(domain)}")
    box = dict(zip(array.dims, _extent(out), strict=True))
    box |= {dim: _span(dim, ends) for dim, ends in (domain or {}).items() if dim in box}
    if out.local is None:
        return [Output(value.nodes[0], array, None, box)]
    width = len(out.nodes)
    if value.local and len(value.nodes) != width:
        raise ValueError(f"'{array.label}' has {width} slots, but the result has {len(value.nodes)}")
    start, stop = box.pop(out.local)
    if start.op != "const" or (stop.op != "const" and stop not in array.sizes):
        raise CompileError(f"a range along the local dimension '{out.local}' must be constant")
    slots = range(start.value, stop.value if stop.op == "const" else width)
    if slots and not (slots[0] >= 0 and slots[-1] < width):
        raise ValueError(f"the domain reaches outside '{array.label}' along '{out.local}'")
    return [Output(value.at(slot), array, slot, box) for slot in slots]


def _span(dim: Dimension, ends: Any) -> Span:
    if type(ends) is not tuple or len(ends) != 2:
        raise CompileError(f"the range of '{dim}' must be (start, stop), not {describe(ends)}")
    start, stop = (need_index(end, f"an end of the range of '{dim}'") for end in ends)
    return start, stop
