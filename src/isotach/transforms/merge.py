"""Join neighbouring kernels, so that later passes see across statements and stencils."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from isotach.analysis.stages import Stage, is_regular, to_stages
from isotach.ir import Allocate, Assign, Block, Buffer, Expr, Kernel, Program, Stmt, visit, walk

# The caps bound what one edit recompiles. They count kernels and arguments rather than statements, so
# that an edit inside one kernel does not move the cuts between the others.
_MOST_WEIGHT = 128
_STENCIL_WEIGHT = 16
_MOST_ARGUMENTS = 20
_TOO_LARGE_TO_JOIN = 48

_Join = Callable[[Sequence[Allocate], Sequence[Kernel]], list[Stmt]]


def merge_kernels(program: Program) -> Program:
    table = program.buffer_table()

    def merged(block: Block) -> list[Stmt]:
        return merge_block(
            [s if isinstance(s, Kernel) else visit.map_blocks(s, merged) for s in block], table
        )

    return replace(program, body=tuple(merged(program.body)))


def _as_one_kernel(allocations: Sequence[Allocate], kernels: Sequence[Kernel]) -> list[Stmt]:
    return [*allocations, replace(kernels[0], body=tuple(stmt for kernel in kernels for stmt in kernel.body))]


def merge_block(block: Iterable[Stmt], table: dict[str, Buffer], join: _Join = _as_one_kernel) -> list[Stmt]:
    """Join the kernels that stand directly in a block."""
    run = _Run(table, join)
    for stmt in block:
        if not run.take(stmt):
            run.flush()
            if not run.take(stmt):
                run.flush()
                run.out.append(stmt)
    run.flush()
    return run.out + run.allocations


class _Run:
    """Kernels waiting to be joined. Assignments and allocations between them move ahead of them all."""

    def __init__(self, table: dict[str, Buffer], join: _Join) -> None:
        self.out: list[Stmt] = []
        self._table, self._join = table, join
        self._reset()

    def _reset(self) -> None:
        self.allocations: list[Allocate] = []
        self._allocated: set[str] = set()
        self._settled = 0
        self._kernels: list[Kernel] = []
        self._variables: set[str] = set()
        self._buffers: set[str] = set()
        self._arguments: set[str] = set()
        self._weight = 0
        self._can_fail = self._writes_visibly = False

    def flush(self) -> None:
        """Allocations that follow the last kernel belong with the next."""
        mine, later = self.allocations[: self._settled], self.allocations[self._settled :]
        self.out += self._join(mine, self._kernels) if self._kernels else later
        later *= bool(self._kernels)
        self._reset()
        for allocation in later:
            self.take(allocation)

    def take(self, stmt: Stmt) -> bool:
        if isinstance(stmt, Assign):
            movable = stmt.name not in self._variables and _is_plain(stmt.value)
            if movable and self._allocated.isdisjoint(_sized((stmt.value,))):
                self.out.append(stmt)
                return True
        elif isinstance(stmt, Allocate):
            if stmt.buffer not in self._buffers and all(map(_is_plain, stmt.shape)):
                self.allocations.append(stmt)
                self._allocated.add(stmt.buffer)
                self._buffers.update((stmt.buffer, *_sized(stmt.shape)))
                self._variables.update(*(length.free for length in stmt.shape))
                return True
        elif isinstance(stmt, Kernel) and all(map(is_regular, stmt.body)):
            return self._take_kernel(stmt, to_stages(stmt.body, {}))
        return False

    def _take_kernel(self, kernel: Kernel, stages: list[Stage]) -> bool:
        touched = {access.buffer for stage in stages for access in stage.accesses}
        arguments = self._arguments | {name for name in touched if self._table[name].kind == "argument"}
        size = sum(len(stage.statements) for stage in stages)
        weight = 1 if len(stages) == 1 else _STENCIL_WEIGHT
        weight = weight if size <= _TOO_LARGE_TO_JOIN else _MOST_WEIGHT
        can_fail = self._can_fail or any(stage.can_fail for stage in stages)
        visible = self._writes_visibly or any(
            self._table[write.buffer].kind != "temporary" for stage in stages for write in stage.writes
        )
        crowded = len(arguments) > max(_MOST_ARGUMENTS, len(self._arguments))
        # An exception must find the statements before it done and those after it not begun.
        if self._kernels and (self._weight + weight > _MOST_WEIGHT or crowded or (can_fail and visible)):
            return False
        self._kernels.append(kernel)
        self._weight, self._settled = self._weight + weight, len(self.allocations)
        self._arguments, self._can_fail, self._writes_visibly = arguments, can_fail, visible
        self._buffers |= touched
        for stage in stages:
            for node in (*stage.nodes, *walk(stage.bounds)):
                if node.op == "var":
                    self._variables.add(node.value)
                elif node.op == "size":
                    self._buffers.add(node.value[0])
        return True


def _is_plain(value: Expr) -> bool:
    return not (value.reads_memory or value.can_fail)


def _sized(roots: tuple[Expr, ...]) -> list[str]:
    return [node.value[0] for node in walk(roots) if node.op == "size"]
