"""Handing symbolic values to Python functions, as the real objects that they stand for."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from isotach.backends.base import External, Rebuild
from isotach.frontend.array.layout import lay_out
from isotach.frontend.array.values import Array, Scalar
from isotach.ir import BufferRef, Expr, HostCall, Operand

if TYPE_CHECKING:
    from isotach.frontend.array.builder import Builder


def to_host(builder: Builder, value: Any, escape: bool = True) -> tuple[tuple[Operand, ...], Rebuild]:
    """The operands of a host call, and a function from their values at run time to `value` made real.

    Without `escape` the buffers stay temporaries, which suits library calls and messages.
    """
    packer = Packer(builder, escape)
    rebuild = packer.pack(value)
    return tuple(packer.operands), rebuild


def library_call(
    builder: Builder,
    routine: Callable[..., Any],
    args: Sequence[Any],
    outputs: Sequence[Array],
    options: Mapping[str, Any] = {},
    name: str = "",
) -> None:
    """Have the results of `routine(*args, **options)`, which changes nothing, put into `outputs`."""
    packer = Packer(builder, escape=False)
    arguments, results = packer.pack((*args, *options.values())), packer.pack(tuple(outputs))
    number = builder.function(External(routine, arguments, tuple(options), results, tuple(packer.views)))
    written = tuple(dict.fromkeys(array.buffer for array in outputs))
    builder.emit(
        HostCall("library", number, name or routine.__name__, tuple(packer.operands), writes=written)
    )
    if builder.linearise:
        builder.linearise(routine, args, options, outputs)


class StandIn:
    """An operand in place of an array, by which a tool learns what a host call would be given."""


class Viewed(NamedTuple):
    """A `ViewOp` of a stand-in."""

    base: StandIn | Viewed
    function: Callable[..., Any]
    args: tuple[Any, ...]


_UNMADE = (StandIn, Viewed)


@dataclass(frozen=True, slots=True)
class _Constant:
    value: Any

    def __call__(self, values: Sequence[Any]) -> Any:
        return self.value


def gathered(make: Callable[[list[Any]], Any], parts: Sequence[Rebuild]) -> Rebuild:
    """Every host call runs these, so they spend nothing on constants."""
    template = [part.value if isinstance(part, _Constant) else None for part in parts]
    varying = [(n, part) for n, part in enumerate(parts) if not isinstance(part, _Constant)]
    if not varying and make is not list:
        return _Constant(make(template))

    def rebuild(values: Sequence[Any]) -> Any:
        items = template.copy()
        for n, part in varying:
            items[n] = part(values)
        return make(items)

    return rebuild


class Packer:
    """Its functions hold no symbolic value, so that a finished trace can be freed."""

    def __init__(self, builder: Builder, escape: bool) -> None:
        self._builder, self._escape = builder, escape
        self.operands: dict[Operand, int] = {}
        # Each array that has been packed, after the position of its buffer.
        self.views: list[tuple[int, Rebuild]] = []

    def _operand(self, operand: Operand) -> Rebuild:
        return itemgetter(self.operands.setdefault(operand, len(self.operands)))

    def pack(self, value: Any) -> Rebuild:
        kind = type(value)
        if isinstance(value, Array):
            view = self._array(value)
            self.views.append((self.operands[BufferRef(value.buffer)], view))
            return view
        if isinstance(value, Scalar):
            return self._scalar(value)
        if isinstance(value, Expr):
            return self.pack(value.value) if value.op == "const" else self._operand(value)
        if kind is slice:
            bounds = [self.pack(bound) for bound in (value.start, value.stop, value.step)]
            return gathered(lambda items: slice(*items), bounds)
        if kind is dict:
            keys, members = tuple(value), self.pack(tuple(value.values()))
            return lambda values: dict(zip(keys, members(values), strict=True))
        if kind in (tuple, list) or (isinstance(value, tuple) and hasattr(kind, "_make")):
            return gathered(getattr(kind, "_make", kind), [self.pack(item) for item in value])
        return _Constant(value)

    def _scalar(self, scalar: Scalar) -> Rebuild:
        kind = scalar.type
        real, *imag = map(self.pack, scalar.parts)
        if imag:
            return lambda values: kind(complex(real(values), imag[0](values)))
        return lambda values: kind(real(values))

    def _array(self, array: Array) -> Rebuild:
        if self._escape:
            self._builder.escape(array)
            # Now, so that the array has a known layout when it is found again after a callback.
            lay_out(self._builder, array.buffer)
        base = self._operand(BufferRef(array.buffer))
        steps = [(step.function, self.pack(step.args)) for step in array.steps]

        def take(values: Sequence[Any], view: Any) -> Any:
            for function, args in steps:
                given = args(values)
                view = Viewed(view, function, given) if isinstance(view, _UNMADE) else function(view, *given)
            return view

        def rebuild(values: Sequence[Any]) -> Any:
            whole = base(values)
            # A GPU's buffer is no array, and takes its own views.
            return whole.window(partial(take, values)) if hasattr(whole, "window") else take(values, whole)

        return rebuild if steps else base
