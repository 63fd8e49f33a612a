"""Join neighbouring kernels, so that later passes see across statements and stencils."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypeGuard

from isotach.analysis.stages import Stage, is_regular, to_stages
from isotach.ir import Allocate, Assign, Block, Buffer, Expr, Kernel, Program, Require, Stmt, visit, walk
from isotach.transforms.postponement import independent_terms, is_transparent

# The caps bound what one edit recompiles. They count kernels and arguments rather than statements, so
# that an edit inside one kernel does not move the cuts between the others.
_MOST_WEIGHT = 128
_STENCIL_WEIGHT = 16
_MOST_ARGUMENTS = 20
_TOO_LARGE_TO_JOIN = 48
# A cut inside a formula would store its terms in full, so that must be far longer.
_LONGEST_FORMULA = 2048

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
    block = tuple(block)
    run = _Run(table, join, Counter(name for stmt in block for name in _terms_read(stmt, table)))
    pending = list(reversed(block))
    while pending:
        if run.take(stmt := pending.pop()):
            continue
        waiting = run.postpone(stmt)
        run.flush()
        if waiting and _is_joinable(stmt):
            # The terms neither fail nor show, so it will not ask for this again.
            pending += (stmt, *reversed(waiting))
            continue
        pending += reversed(waiting)
        if not run.take(stmt):
            run.flush()
            run.out.append(stmt)
    run.flush()
    return run.out + run.allocations


def _terms_read(stmt: Stmt, table: dict[str, Buffer]) -> list[str]:
    """The temporaries that a kernel of one statement reads."""
    is_single = isinstance(stmt, Kernel) and len(stmt.body) == 1
    return [name for name in visit.buffers_read((stmt,) * is_single) if table[name].kind == "temporary"]


class _Run:
    """Kernels waiting to be joined. Assignments, checks and allocations between them move ahead of all."""

    def __init__(self, table: dict[str, Buffer], join: _Join, readers: Counter[str]) -> None:
        """`readers` counts the statements to come that read each term."""
        self.out: list[Stmt] = []
        self._table, self._join, self._readers = table, join, readers
        self._reset()

    def _reset(self) -> None:
        self.allocations: list[Allocate] = []
        self._allocated: set[str] = set()
        self._settled = 0
        self._kernels: list[Kernel] = []
        self._variables: set[str] = set()
        self._buffers: set[str] = set()
        self._arguments: set[str] = set()
        self._written: set[Buffer] = set()
        self._live: set[str] = set()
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

    def postpone(self, barrier: Stmt) -> list[Stmt]:
        """Give up the terms of an unfinished formula that can wait until after what ends the run."""
        if not self._live or self._weight > _MOST_WEIGHT:
            return []
        if _is_joinable(barrier):
            # If the order of errors and stores is what parts it from the run, the terms go with it.
            can_fail, is_visible = self._effects(to_stages(barrier.body, {}))
            if can_fail == is_visible or not (self._writes_visibly if can_fail else self._can_fail):
                return []
            past: tuple[Stmt, ...] = ()
        elif is_transparent(barrier):
            past = (barrier,)
        else:
            return []
        waiting = independent_terms(self.allocations, self._kernels, past, self._live, self._table)
        allocations = [stmt for stmt in self.allocations if id(stmt) in waiting]
        kernels = [stmt for stmt in self._kernels if id(stmt) in waiting]
        self.allocations = [stmt for stmt in self.allocations if id(stmt) not in waiting]
        self._kernels = [stmt for stmt in self._kernels if id(stmt) not in waiting]
        self._settled = self._settled - len(allocations) if self._kernels else 0
        self._readers.update(name for stmt in kernels for name in _terms_read(stmt, self._table))
        return [*allocations, *kernels]

    def take(self, stmt: Stmt) -> bool:
        if isinstance(stmt, Assign | Require):
            if isinstance(stmt, Assign):
                movable = stmt.name not in self._variables
            else:
                movable = not (self._can_fail or self._writes_visibly)
            if movable and all(map(self._is_settled, visit.own_exprs(stmt))):
                self.out.append(stmt)
                return True
        elif isinstance(stmt, Allocate):
            if stmt.buffer not in self._buffers and all(map(_is_plain, stmt.shape)):
                self.allocations.append(stmt)
                self._allocated.add(stmt.buffer)
                self._buffers.update((stmt.buffer, *visit.buffers_sized(stmt.shape)))
                self._variables.update(*(length.free for length in stmt.shape))
                return True
        elif _is_joinable(stmt):
            return self._take_kernel(stmt, to_stages(stmt.body, {}))
        return False

    def _is_settled(self, value: Expr) -> bool:
        """Whether it has the same value ahead of the run."""
        if value.can_fail or not self._allocated.isdisjoint(visit.buffers_sized((value,))):
            return False
        read = [self._table[load.value] for load in visit.loads((value,))]
        return not any(
            buffer.name in self._allocated or any(buffer == w or buffer.may_overlap(w) for w in self._written)
            for buffer in read
        )

    def _effects(self, stages: Sequence[Stage]) -> tuple[bool, bool]:
        """Whether they can fail, and whether the caller could then see what they write."""
        written = (write.buffer for stage in stages for write in stage.writes)
        is_visible = any(self._table[n].kind != "temporary" and n not in self._allocated for n in written)
        return any(stage.can_fail for stage in stages), is_visible

    def _earliest_place(self, read: set[str]) -> int:
        """For a check, which would otherwise stand between terms of another shape."""
        for place in range(len(self._kernels), 0, -1):
            last = self._kernels[place - 1].body
            if visit.can_fail(last) or not read.isdisjoint(visit.buffers_written(last)):
                return place
        return 0

    def _take_kernel(self, kernel: Kernel, stages: list[Stage]) -> bool:
        touched = {access.buffer for stage in stages for access in stage.accesses}
        arguments = self._arguments | {name for name in touched if self._table[name].kind == "argument"}
        size = sum(len(stage.statements) for stage in stages)
        weight = 1 if len(stages) == 1 else _STENCIL_WEIGHT
        weight = weight if size <= _TOO_LARGE_TO_JOIN else _MOST_WEIGHT
        can_fail, visible = self._effects(stages)
        can_fail, visible = can_fail or self._can_fail, visible or self._writes_visibly
        crowded = len(arguments) > max(_MOST_ARGUMENTS, len(self._arguments))
        is_full = self._weight + weight > _MOST_WEIGHT or crowded
        if self._live and weight == 1:
            is_full = self._weight >= _LONGEST_FORMULA
        # An exception must find the statements before it done and those after it not begun.
        if self._kernels and (is_full or (can_fail and visible)):
            return False
        self._readers.subtract(_terms_read(kernel, self._table))
        made = (touched & self._allocated).union(write.buffer for stage in stages for write in stage.writes)
        self._live = {name for name in self._live | made if self._readers[name] > 0}
        is_check = not any(stage.writes for stage in stages)
        self._kernels.insert(self._earliest_place(touched) if is_check else len(self._kernels), kernel)
        self._weight, self._settled = self._weight + weight, len(self.allocations)
        self._arguments, self._can_fail, self._writes_visibly = arguments, can_fail, visible
        self._buffers |= touched
        self._written.update(self._table[write.buffer] for stage in stages for write in stage.writes)
        for stage in stages:
            for node in (*stage.nodes, *walk(stage.bounds)):
                if node.op == "var":
                    self._variables.add(node.value)
                elif node.op == "size":
                    self._buffers.add(node.value[0])
        return True


def _is_plain(value: Expr) -> bool:
    return not (value.reads_memory or value.can_fail)


def _is_joinable(stmt: Stmt) -> TypeGuard[Kernel]:
    return isinstance(stmt, Kernel) and all(map(is_regular, stmt.body))
