"""How a call whose derivative is given as NumPy code takes its place in a program."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from isotach.backends.base import External
from isotach.derivatives.library import Evaluated, Rules, rules_for
from isotach.errors import CompileError
from isotach.frontend.array import Array, Builder, Scalar
from isotach.frontend.array import host as arrays
from isotach.frontend.python.core.state import Trace
from isotach.frontend.python.memory import host
from isotach.ir import Block, BufferRef, HostCall
from isotach.ir.nodes import HostKind
from isotach.transforms.differentiation import Context, Linearisation


def linearise(
    t: Trace, routine: Any, args: Sequence[Any], options: Mapping[str, Any], outputs: Sequence[Array]
) -> None:
    """Say how the outputs of a library call vary, if that is known."""
    if rules := rules_for(routine):
        mark(t.builder, host.Packer(t, escape=False), rules, routine.__name__, args, options, outputs)


def mark(
    builder: Builder,
    packer: arrays.Packer,
    rules: Rules,
    name: str,
    args: Sequence[Any],
    options: Mapping[str, Any],
    outputs: Sequence[Array],
    marker: Callable[..., Linearisation] = Linearisation,
) -> None:
    taken = {output.buffer for output in outputs}
    numbers: dict[str, type] = {}

    def whole(value: Any) -> Any:
        """Each float has a buffer to itself, and so a derivative of its own."""
        if type(value) is tuple:
            return tuple(map(whole, value))
        if not isinstance(value, Array | Scalar) or value.dtype.kind not in "fc":
            return value
        if isinstance(value, Scalar) or not value.is_whole or value.buffer in taken:
            kind, value = (
                value.type if isinstance(value, Scalar) else None,
                builder.compute(value.dims, value.dtype, value.at),
            )
            numbers.update({value.buffer: kind} if kind else {})
        taken.add(value.buffer)
        return value

    given = whole((*args, *options.values()))
    is_complex = any(array.dtype.kind == "c" for array in _arrays(given))
    covered = () if rules.is_real and is_complex else rules.covered
    names = [*(f"argument {place + 1}" for place in range(len(args))), *map(repr, options)]
    lacking = {
        array.buffer: "complex arguments" if covered == () else f"its {names[place]}"
        for place, value in enumerate(given)
        if covered is not None and place not in covered
        for array in _arrays(value)
    }
    arguments = packer.pack(given)
    external = External(rules.forward, arguments, tuple(options), packer.pack(tuple(outputs)))
    operands = tuple(packer.operands)
    kinds = tuple(
        numbers.get(operand.buffer) if isinstance(operand, BufferRef) else None for operand in operands
    )
    written = tuple(output.buffer for output in outputs)
    rule = InNumPy(name, rules, external, kinds, lacking)
    builder.emit(marker("library", 0, name, operands, writes=written, rule=rule))


def _arrays(value: Any) -> list[Array]:
    if type(value) is tuple:
        return [array for item in value for array in _arrays(item)]
    return [value] if isinstance(value, Array) else []


@dataclass(frozen=True)
class InNumPy:
    name: str
    rules: Rules
    # How the call's arguments and results follow from its operands.
    external: External
    # For each operand that is a buffer in place of a number, the number's type.
    kinds: tuple[type | None, ...]
    # The buffers that the rules take for constants, each with what it is to the user.
    lacking: Mapping[str, str]

    def forward(self, call: Linearisation, tangents: Mapping[str, str], context: Context) -> Block:
        return self._emit(call, tangents, [tangents[name] for name in call.writes], self._tangents, context)

    def reverse(self, call: Linearisation, adjoints: Mapping[str, str], context: Context) -> Block:
        written = [own for name, own in adjoints.items() if name not in call.writes]
        return self._emit(call, adjoints, written, self._adjoints, context)

    def _emit(
        self,
        call: Linearisation,
        names: Mapping[str, str],
        written: list[str],
        apply: Callable[..., None],
        context: Context,
    ) -> Block:
        if what := next((what for name, what in self.lacking.items() if name in names), None):
            message = (
                f"'{call.name}' has no derivative by {what}, but an output depends on an input through it."
            )
            raise CompileError(message, call.loc)
        places = [n for n, arg in enumerate(call.args) if isinstance(arg, BufferRef) and arg.buffer in names]
        partners = [BufferRef(names[call.args[n][0]]) for n in places]  # type: ignore[index]
        operands = list(call.args)
        # A linear call's rules need only the shapes, so nothing is kept for them.
        for n, partner in zip(places, partners, strict=True) if self.rules.is_linear else ():
            operands[n] = partner
        buffers = [arg.buffer for arg in operands if isinstance(arg, BufferRef)]
        if (
            self.rules.compiles
            and not self.external.keywords
            and len(buffers) == len(operands)
            and all(context.table[b].rank in (1, 2) for b in buffers)
        ):
            builder = _builder(call, context)
            shapes = [context.shape(name) for name in buffers]
            whole = [
                Array.whole(builder, name, shape, np.dtype(context.table[name].dtype))
                for name, shape in zip(
                    (*buffers, *(p.buffer for p in partners)),
                    (*shapes, *(shapes[n] for n in places)),
                    strict=True,
                )
            ]
            apply(places, *whole)
            calls = (stmt for stmt in builder.body if type(stmt) is HostCall)
            context.repeatable.update(stmt.function for stmt in calls)
            return tuple(builder.body)
        number = context.function(partial(apply, places))
        context.repeatable.add(number)
        kind: HostKind = "message" if self.rules.sends else "library"
        return (
            HostCall(
                kind,
                number,
                f"{call.name}'s rule",
                (*operands, *partners),
                writes=tuple(written),
                loc=call.loc,
            ),
        )

    def _split(self, places: list[int], values: Sequence[Any]) -> tuple[Evaluated, Any, Any]:
        """The call as it was made, and the partners of its arguments and results, or None for each."""
        external, count = self.external, len(self.kinds)
        operands, partners = list(values[:count]), values[count:]
        for place, partner in zip(places, partners, strict=True):
            operands[place] = _Partner(partner, self.kinds[place])
        numbers = [kind(x[()]) if kind else read_only(x) for x, kind in zip(values, self.kinds, strict=False)]
        assert external.outputs is not None
        args, keywords = external.split(numbers)
        own = _only_partners(tuple(external.arguments(operands)))
        call = Evaluated(tuple(args), keywords, external.outputs(numbers), tuple(map(_has_partner, own)))
        return call, own, external.outputs(operands)

    def _tangents(self, places: list[int], *values: Any) -> None:
        call, given, results = self._split(places, values)
        _put(self.name, results, self.rules.forward(call, _values(given)))

    def _adjoints(self, places: list[int], *values: Any) -> None:
        call, given, results = self._split(places, values)
        found = tuple(self.rules.reverse(call, _values(results)))
        _put(self.name, given, found + (None,) * (len(given) - len(found)))


@dataclass(frozen=True)
class _Partner:
    array: Any
    kind: type | None


def read_only(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value


def _only_partners(value: Any) -> Any:
    return (
        tuple(map(_only_partners, value))
        if type(value) is tuple
        else value
        if isinstance(value, _Partner)
        else None
    )


def _has_partner(value: Any) -> bool:
    return any(map(_has_partner, value)) if type(value) is tuple else value is not None


def _values(partners: Any) -> Any:
    if type(partners) is tuple:
        return tuple(map(_values, partners))
    return partners and (partners.kind(partners.array[()]) if partners.kind else read_only(partners.array))


def _put(name: str, partners: Any, value: Any) -> None:
    if type(partners) is tuple:
        for partner, item in zip(partners, [None] * len(partners) if value is None else value, strict=True):
            _put(name, partner, item)
    elif partners is not None:
        array = partners.array
        if isinstance(value, np.ndarray) and value.ndim and value.shape != array.shape:
            raise ValueError(
                f"the rule of '{name}' gives shape {value.shape} for a value of shape {array.shape}"
            )
        is_narrowed = value is not None and array.dtype.kind != "c" and np.iscomplexobj(value)
        array[...] = 0 if value is None else value.real if is_narrowed else value


def _builder(call: Linearisation, context: Context) -> Builder:
    builder = Builder(call.name)
    builder.names, builder.buffers, builder.functions = context.names, context.table, context.functions
    builder.location = call.loc

    def linearise(routine: Any, *rest: Any) -> None:
        if rules := rules_for(routine):
            mark(builder, arrays.Packer(builder, escape=False), rules, routine.__name__, *rest)

    builder.linearise = linearise
    return builder
