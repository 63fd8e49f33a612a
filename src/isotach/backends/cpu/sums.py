"""Reductions in lanes on the CPU, where the lanes are those of a few vector registers."""

from __future__ import annotations

from isotach.analysis.stages import Access
from isotach.backends.c.statements import StatementWriter
from isotach.backends.c.values import Scope
from isotach.ir import Expr, build, substitute, visit, walk
from isotach.ir.types import ITEMSIZE
from isotach.schedule.rows import calls_library

_NARROWEST_VECTOR = 4
_WIDENED = ("float32", "float64")


class SumWriter(StatementWriter):
    def is_contiguous(self, access: Access, axis: str) -> bool:
        if access.indices is None or any(index.reads_memory for index in access.indices):
            return False
        steps = self.memory[access.buffer].strides
        moving = [pair for pair in zip(access.indices, steps, strict=True) if axis in pair[0].free]
        return (
            len(moving) == 1
            and moving[0][1] is build.ONE
            and axis not in (moving[0][0] - build.var(axis)).free
        )

    def fill_lanes(self, node: Expr, total: str, start: str, stop: str) -> None:
        _, name, lanes = node.value
        first, lane = self.fresh("n"), self.fresh("l")
        inside = walk(node.args[2:])
        moving = [load for load in visit.loads(node.args[2:]) if name in load.free]
        if (
            node.can_fail
            or calls_library(inside, {name})
            or any(index.reads_memory and name in index.free for load in moving for index in load.args)
        ):
            # Scalar code gains nothing from passes of many terms, and one loop's end is easier to guess.
            header = f"for (long {first} = {start}; {first} < {stop}; {first}++)"
            self._accumulate(node, f"{total}[({first} - {start}) & {lanes - 1}]", [header], first, True)
            return
        self.line(f"long {first} = {start};")
        here, place = f"{total}[{lane}]", f"{first} + {lane}"
        each = f"for (long {lane} = 0; {lane} < {{}}; {lane}++)"
        whole = Scope(certain=True)
        with self.scope(f"for (; {first} + {lanes} <= {stop}; {first} += {lanes})", scope=whole):
            self._accumulate(node, here, [*self.vector_loop(), each.format(lanes)], place, True)
        maskable = all(
            self.is_contiguous(Access(load.value, load.args), name)
            and (ITEMSIZE[load.dtype] == ITEMSIZE[node.dtype] or (load.dtype, node.dtype) == _WIDENED)
            for load in moving
        )
        branches = node.args[2] is not build.TRUE or any(n.op in ("select", "reduce") for n in inside)
        if maskable and not branches and ITEMSIZE[node.dtype] >= 4:
            self._masked_pass(node, total, first, stop)
        else:
            self._accumulate(node, here, [each.format(f"{stop} - {first}")], place, True)

    def _masked_pass(self, node: Expr, total: str, first: str, stop: str) -> None:
        """The last terms, and the identity in the lanes beyond them, which changes no accumulator."""
        combine, name, lanes = node.value
        kind, narrow = self.printer.type(node.dtype), self.printer.type(f"int{8 * ITEMSIZE[node.dtype]}")
        lane, counter, term, old = self.fresh("l"), self.fresh("r"), self.fresh(), self.fresh()
        self.variables[counter] = counter
        each = f"for ({narrow} {lane} = 0; {lane} < {lanes}; {lane}++)"
        with self.scope(*self.vector_loop(), each, scope=Scope(certain=True)):
            self.line(f"{kind} {term} = {self.value(build.identity(combine, node.dtype))};")
            active = Scope((counter,), certain=True, is_loop=True)
            with self.scope(f"if ({lane} < ({narrow})({stop} - {first}))", scope=active):
                self.line(f"long {counter} = {first} + {lane};")
                body = substitute(node.args[3], {name: build.var(counter)})
                self.line(f"{term} = {self._result_of(node, body)};")
            self.line(f"{kind} {old} = {total}[{lane}];")
            self.line(f"{total}[{lane}] = {self._combined(node, old, term)};")
        self._users.pop(("var", counter), None)

    def across_lanes(self, width: int) -> list[str]:
        return ["#pragma omp simd"] if width >= _NARROWEST_VECTOR else []
