"""A kernel as a program of its own, with canonical names, so that equal kernels compile once."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from isotach.errors import Location
from isotach.ir import (
    Allocate,
    Assign,
    Axis,
    Buffer,
    Expr,
    For,
    Kernel,
    Parallel,
    Program,
    Require,
    Rewriter,
    Stmt,
    Store,
    build,
    visit,
)


class Failure(NamedTuple):
    """One way in which a kernel can end early: the built-in exception to raise, and where."""

    error: str
    message: str
    location: Location | None


@dataclass(frozen=True)
class Outlined:
    # Its body is one Kernel. Its argument buffers, then its scalars, are the kernel's parameters in order.
    # The payload of each `checked`, and the message of each Require, is its number in `failures`, as text.
    program: Program
    # What the enclosing program passes for those parameters.
    buffers: tuple[str, ...]
    scalars: tuple[Expr, ...]
    failures: tuple[Failure, ...]

    @property
    def kernel(self) -> Kernel:
        (kernel,) = self.program.body
        assert isinstance(kernel, Kernel)
        return kernel


def out_of_range(buffer: str) -> str:
    return f"an index into '{buffer}' is out of range"


def outline(kernel: Kernel, table: Mapping[str, Buffer]) -> Outlined:
    """Cut `kernel` out of a program whose buffers are `table`."""
    renamer = _Renamer(kernel)
    body = tuple(map(renamer.statement, kernel.body))
    outer = [table[name] for name in renamer.buffers if name not in renamer.allocated]
    overlaps = _overlap_groups(outer)
    buffers = [
        replace(buffer, name=renamer.buffers[buffer.name], kind="argument", epoch=0, overlap=overlap)
        for buffer, overlap in zip(outer, overlaps, strict=True)
    ]
    buffers += [
        replace(table[old], name=new) for old, new in renamer.buffers.items() if old in renamer.allocated
    ]
    program = Program(
        "kernel", tuple(buffers), tuple(renamer.scalars.values()), (Kernel("kernel", body, loc=kernel.loc),)
    )
    return Outlined(program, tuple(b.name for b in outer), tuple(renamer.scalars), tuple(renamer.failures))


def _overlap_groups(buffers: list[Buffer]) -> list[int]:
    groups = [0] * len(buffers)
    if len({(buffer.epoch, buffer.overlap) for buffer in buffers} | {(0, 0)}) == 1:
        return groups
    for position, buffer in enumerate(buffers):
        linked = [earlier for earlier in range(position) if buffer.may_overlap(buffers[earlier])]
        joined = {groups[earlier] for earlier in linked} - {0}
        for member in range(position + 1):
            if linked and (member == position or member in linked or groups[member] in joined):
                groups[member] = position
    return groups


class _Renamer:
    """Numbers buffers, variables and failures in traversal order."""

    def __init__(self, kernel: Kernel) -> None:
        inside = list(visit.statements(kernel.body))
        self.allocated = {stmt.buffer for stmt in inside if isinstance(stmt, Allocate)}
        self._bound = {stmt.name for stmt in inside if isinstance(stmt, Assign)}
        self._bound |= {stmt.axis.name for stmt in inside if isinstance(stmt, For)}
        self._bound |= {axis.name for stmt in inside if isinstance(stmt, Parallel) for axis in stmt.axes}
        self._bound |= {node.value.var for node in visit.nodes(kernel.body) if node.op == "reduce"}
        self.buffers: dict[str, str] = {}
        self.scalars: dict[Expr, Expr] = {}
        self.failures: list[Failure] = []
        self._locals: dict[str, str] = {}
        self._rename = Rewriter(self._node)

    def _buffer(self, name: str) -> str:
        return self.buffers.setdefault(name, f"b{len(self.buffers)}")

    def _local(self, name: str) -> str:
        return self._locals.setdefault(name, f"v{len(self._locals)}")

    def _node(self, node: Expr) -> Expr:
        if node.op == "var" and node.value in self._bound:
            return build.var(self._local(node.value), node.dtype)
        if node.op in ("var", "size"):
            return self.scalars.setdefault(node, build.var(f"p{len(self.scalars)}", node.dtype))
        if node.op == "load":
            return Expr("load", node.dtype, node.args, self._buffer(node.value))
        if node.op == "reduce":
            return Expr("reduce", node.dtype, node.args, node.value._replace(var=self._local(node.value.var)))
        return node

    def _expr(self, root: Expr, location: Location | None) -> Expr:
        def number(node: Expr) -> Expr:
            if node.op != "checked":
                return node
            failure = self._failure(Failure("IndexError", out_of_range(node.value), location))
            return Expr("checked", node.dtype, node.args, failure)

        return Rewriter(number, keep=lambda node: not node.can_fail)(self._rename(root))

    def _failure(self, failure: Failure) -> str:
        # Never shared between statements: which of them stand on one line must not shape the code.
        self.failures.append(failure)
        return str(len(self.failures) - 1)

    def _axis(self, axis: Axis) -> Axis:
        return axis._replace(name=self._local(axis.name))

    def statement(self, stmt: Stmt) -> Stmt:
        location = stmt.loc
        stmt = visit.map_own_exprs(stmt, lambda root: self._expr(root, location))
        match stmt:
            case Store() | Allocate():
                return replace(stmt, buffer=self._buffer(stmt.buffer))
            case Assign():
                return replace(stmt, name=self._local(stmt.name))
            case Require():
                return replace(stmt, message=self._failure(Failure(stmt.error, stmt.message, location)))
            case Parallel():
                stmt = replace(stmt, axes=tuple(map(self._axis, stmt.axes)))
            case For():
                stmt = replace(stmt, axis=self._axis(stmt.axis))
        return visit.map_blocks(stmt, lambda body: map(self.statement, body))
