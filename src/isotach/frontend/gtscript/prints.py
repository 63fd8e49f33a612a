"""The temporaries in which the prints of one call note their values, and the host calls that write them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from isotach import ir
from isotach.errors import Location
from isotach.frontend import printing
from isotach.frontend.gtscript.analysis import Checked
from isotach.frontend.gtscript.placement import Position
from isotach.ir import Expr, build
from isotach.ir.types import INDEX, DType


class Prints:
    def __init__(
        self,
        stencil: Checked,
        origins: Mapping[str, Position],
        domain: tuple[Expr, ...],
        names: ir.Names,
        register: printing.Register,
    ) -> None:
        self._stencil, self._origins, self._names, self._register = stencil, origins, names, register
        self._axes = tuple(ir.Axis(ir.axis_name(dim), build.ZERO, size) for dim, size in enumerate(domain))
        self.buffers: list[ir.Buffer] = []
        # What goes before the kernel, at its start, and after it.
        self.allocations: list[ir.Stmt] = []
        self.clearing: list[ir.Stmt] = []
        self.calls: list[ir.Stmt] = []

    def note(
        self, message: printing.Message[Any], values: Sequence[Expr], in_loop: bool, loc: Location
    ) -> ir.Block:
        """The statements for a point of the domain."""
        point, most = tuple(axis.var for axis in self._axes), build.const(printing.MOST_REPEATS)
        counts = self._zeros(INDEX, self._axes, loc)
        count = build.load(counts, INDEX, point)
        turns = (ir.Axis(ir.axis_name(3), build.ZERO, most),) * in_loop
        buffers = [self._zeros(value.dtype, (*turns, *self._axes), loc) for value in values]
        self.calls.append(printing.write(message, loc, self._origin(), counts, buffers, self._register))
        at = (count, *point) if in_loop else point
        body: ir.Block = tuple(
            ir.Store(name, at, value, loc=loc) for name, value in zip(buffers, values, strict=True)
        )
        if in_loop and body:
            body = (ir.If(build.compare("lt", count, most), body, loc=loc),)
        return (*body, ir.Store(counts, point, count + 1, loc=loc))

    def _zeros(self, dtype: DType, axes: tuple[ir.Axis, ...], loc: Location) -> str:
        name = self._names.fresh("printed")
        self.buffers.append(ir.Buffer(name, dtype, len(axes), "temporary"))
        self.allocations.append(ir.Allocate(name, tuple(axis.stop for axis in axes), loc=loc))
        store = ir.Store(name, tuple(axis.var for axis in axes), build.const(0, dtype), loc=loc)
        self.clearing.append(ir.Parallel(axes, (store,), loc=loc))
        return name

    def _origin(self) -> dict[str, Expr]:
        """Points go by their indices in the first output, or else the first field, that has the axis."""
        stencil = self._stencil
        fields = [field for field in stencil.parameters.values() if field in stencil.footprints]
        fields.sort(key=lambda field: field.name not in stencil.write_reaches)
        origin = dict.fromkeys("IJK", build.ZERO)
        for field in reversed(fields):
            origin.update(zip(field.axes, map(build.index, self._origins[field.name]), strict=False))
        return origin
