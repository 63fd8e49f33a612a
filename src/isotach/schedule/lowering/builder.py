"""Emits instructions of the loop IR: each value once, and outside the loops in which it does not change."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

from isotach.ir import Expr, build
from isotach.ir.loops import Instruction
from isotach.ir.ops import COMPARISONS
from isotach.ir.types import BOOL, INDEX, DType


class Scope:
    """A block that is being filled."""

    __slots__ = ("body", "depth", "is_certain", "is_open", "loop_depth", "stored", "writes")

    def __init__(self, depth: int, loop_depth: int, is_certain: bool, writes: Collection[str]) -> None:
        self.body: list[Instruction] = []
        self.depth, self.is_open = depth, True
        # The depth of the innermost loop's body.
        self.loop_depth = loop_depth
        # Whether it runs whenever its parent does, so that loads may move out. Those of `writes` stay.
        self.is_certain, self.writes = is_certain, writes
        # The buffers that its own instructions have stored in so far.
        self.stored: list[str] = []


class Builder:
    def __init__(self) -> None:
        self.scopes = [Scope(0, 0, False, ())]
        # Vectors are made no further out than this.
        self.vector_depth = 0
        self._numbered: dict[Hashable, Instruction] = {}
        self.lane_count = self.setting("LANES", INDEX)

    def setting(self, name: str, dtype: DType) -> Instruction:
        """A constant that depends on the C compiler's target, so that generated code does not."""
        return Instruction("const", dtype, (), name, False, self.scopes[0])

    def constant(self, node: Expr) -> Instruction:
        found = self._numbered.get(node)
        if found is None:
            found = Instruction("const", node.dtype, (), node.value, False, self.scopes[0])
            self._numbered[node] = found
        return found

    def number(self, value: float, dtype: DType = INDEX) -> Instruction:
        return self.constant(build.const(value, dtype))

    def parameter(self, dtype: DType, name: str, varying: bool = False) -> Instruction:
        return Instruction("parameter", dtype, (), name, varying, self.scopes[0])

    def emit(
        self,
        op: str,
        *args: Instruction,
        dtype: DType = "",
        detail: Any = None,
        varying: bool = False,
        depth: int = -1,
    ) -> Instruction:
        """An instruction that is not shared, at the end of the block of that depth."""
        scope = self.scopes[depth]
        node = Instruction(op, dtype, args, detail, varying, scope)
        scope.body.append(node)
        return node

    def pure(
        self, op: str, dtype: DType, args: tuple[Instruction, ...], detail: Any = None, varying: bool = False
    ) -> Instruction:
        """An instruction whose result follows from its operands, and which cannot trap."""
        key = (op, dtype, args, detail)
        found = self._numbered.get(key)
        if found is not None and found.scope.is_open:
            return found
        known = self.vector_depth if varying else 0
        for arg in args:
            if arg.scope.depth > known:
                known = arg.scope.depth
        scope = self.scopes[-1]
        while scope.loop_depth > known:
            scope = self.scopes[scope.loop_depth - 1]
        found = self._numbered[key] = Instruction(op, dtype, args, detail, varying, scope)
        scope.body.append(found)
        return found

    def operation(self, op: str, *args: Instruction, dtype: DType = "", detail: Any = None) -> Instruction:
        """An element-wise operation, on vectors if any operand is one."""
        dtype = dtype or (BOOL if op in COMPARISONS else args[-1].dtype)
        for arg in args:
            if arg.varying:
                return self.pure(op, dtype, tuple([self.broadcast(each) for each in args]), detail, True)
        return self.pure(op, dtype, args, detail)

    def builtin(self, name: str, dtype: DType, *args: Instruction, varying: bool = False) -> Instruction:
        """A value that the headers define."""
        return self.pure("builtin", dtype, args, name, varying)

    def effect(self, name: str, *args: Instruction, dtype: DType = "") -> Instruction:
        """An action that the headers define. If it takes vectors, it is also given the first one's type."""
        return self.emit("effect", *args, dtype=dtype, detail=name)

    def broadcast(self, value: Instruction) -> Instruction:
        return value if value.varying else self.pure("broadcast", value.dtype, (value,), None, True)

    def blend(self, condition: Instruction, a: Instruction, b: Instruction) -> Instruction:
        if a is b:
            return a
        if a.dtype != BOOL:
            return self.operation("blend", condition, a, b)
        if b.op == "const" and not b.detail:
            return self.operation("and", condition, a)
        if a.op == "const" and a.detail:
            return self.operation("or", condition, b)
        otherwise = self.operation("and", self.operation("not", condition), b)
        return self.operation("or", self.operation("and", condition, a), otherwise)

    def variable(self, first: Instruction, varying: bool, depth: int = -1) -> Instruction:
        """A place for a value that leaves a block, or that one iteration hands to the next.

        Once it is set for the last time, it stands for its value. Until then, `get` takes a copy.
        """
        if varying and not first.varying:
            first = self.emit("broadcast", first, dtype=first.dtype, varying=True, depth=depth)
        return self.emit("variable", first, dtype=first.dtype, varying=varying, depth=depth)

    def get(self, variable: Instruction) -> Instruction:
        return self.emit("get", variable, dtype=variable.dtype, varying=variable.varying)

    def set(self, variable: Instruction, value: Instruction) -> None:
        self.emit("set", variable, self.broadcast(value) if variable.varying else value)

    def open(self, is_loop: bool = False, is_certain: bool = False, writes: Collection[str] = ()) -> Scope:
        depth = len(self.scopes)
        self.scopes.append(Scope(depth, depth if is_loop else self.scopes[-1].loop_depth, is_certain, writes))
        return self.scopes[-1]

    def close(self) -> list[Instruction]:
        scope = self.scopes.pop()
        scope.is_open = False
        return scope.body

    @contextmanager
    def block(
        self,
        op: str,
        *args: Instruction,
        detail: Any = None,
        is_certain: bool = False,
        writes: Collection[str] = (),
    ) -> Iterator[Instruction]:
        """An instruction with a body. It is emitted last, after the values that have moved out of it."""
        counts = op in ("for", "vectors")
        scope = self.open(counts or op == "forever", is_certain, writes)
        node = Instruction(op, INDEX if counts else "", args, detail, False, scope)
        yield node
        node.blocks = (self.close(), []) if op == "if" else (self.close(),)
        self.scopes[-1].body.append(node)
