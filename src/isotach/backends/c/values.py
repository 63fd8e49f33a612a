"""Expressions as C statements: each node once, in the outermost scope that may hold it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from isotach.backends.c import Printer
from isotach.ir import Expr, build, substitute, walk
from isotach.ir.affine import Affine, affine
from isotach.ir.types import INDEX, DType

_INDEX_OPERATORS = {"add": "+", "sub": "-", "mul": "*"}


class Memory(NamedTuple):
    """Where a buffer's elements are."""

    pointer: str
    dtype: DType
    strides: Sequence[Expr]
    # Turns the buffer's indices into those of the part of it that is stored.
    localise: Callable[[Sequence[Expr]], Sequence[Expr]] | None = None
    # The address space, in dialects that have them.
    qualifier: str = ""


@dataclass
class Scope:
    # What changes inside: a value that depends on these cannot be computed ahead of the scope.
    variables: Collection[str] = ()
    buffers: Collection[str] = ()
    # Whether its code certainly runs once it is entered, so that loads may move out too.
    certain: bool = False
    is_loop: bool = False
    lines: list[str] = field(default_factory=list)
    known: list[Hashable] = field(default_factory=list)


class _Value(NamedTuple):
    text: str
    depth: int


@lru_cache(maxsize=1 << 12)
def _split_offset(
    indices: tuple[Expr, ...], strides: tuple[Expr, ...], varying: frozenset[str]
) -> tuple[Expr, Expr]:
    """An element's offset as the part that stays while those variables change, and the rest."""
    fixed = moving = build.ZERO
    for index, stride in zip(indices, strides, strict=True):
        form = affine(index)
        varies = {t: f for t, f in form.terms.items() if t.can_fail or not t.free.isdisjoint(varying)}
        steady = {term: factor for term, factor in form.terms.items() if term not in varies}
        displacement = form.constant if stride is build.ONE else 0
        fixed = fixed + build.from_affine(Affine(steady, form.constant - displacement)) * stride
        moving = moving + build.from_affine(Affine(varies, displacement)) * stride
    return fixed, moving


def _before_wrapping(check: Expr) -> Expr | None:
    """If the checked position is an index with the length added where it is negative: that index."""
    position, length = check.args
    if position.op not in ("blend", "select"):
        return None
    condition, wrapped, given = position.args
    return given if condition is build.op("lt", given, build.ZERO) and wrapped is given + length else None


class ValueWriter:
    def __init__(self, printer: Printer, memory: Mapping[str, Memory], variables: Mapping[str, str]) -> None:
        self.printer = printer
        self.memory = dict(memory)
        # The C name of each variable.
        self.variables = dict(variables)
        self.scopes = [Scope()]
        self._values: dict[Hashable, _Value] = {}
        # For a node, a variable or a buffer: the values that go stale with it.
        self._users: dict[Hashable, list[Hashable]] = {}
        self._count = 0

    def fail(self, number: str) -> str:
        """The statement that ends the kernel with that failure."""
        return f"return {int(number) + 1};"

    def vector_loop(self) -> list[str]:
        """The lines that come before a loop whose passes are independent."""
        return []

    def seldom(self, condition: str) -> str:
        """A condition that hardly ever holds."""
        return condition

    def fresh(self, stem: str = "t") -> str:
        self._count += 1
        return f"{stem}{self._count}"

    def line(self, text: str) -> None:
        self.scopes[-1].lines.append(text)

    @contextmanager
    def scope(
        self, *header: str, scope: Scope | None = None, into: list[str] | None = None
    ) -> Iterator[None]:
        """A block in braces. Values that leave it for an outer scope land ahead of its header.

        The halves of an `if` go `into` a list first, so that nothing lands between them.
        """
        scope = scope or Scope()
        if scope.is_loop:
            self.forget(scope.variables, scope.buffers)
        self.scopes.append(scope)
        yield
        self.scopes.pop()
        for key in scope.known:
            self._values.pop(key, None)
        *above, last = header or ("",)
        lines = self.scopes[-1].lines if into is None else into
        lines += [*above, f"{last} {{".lstrip(), *(f"  {line}" for line in scope.lines), "}"]

    def forget(self, variables: Collection[str] = (), buffers: Collection[str] = ()) -> None:
        stale: list[Hashable] = [
            *(("var", name) for name in variables),
            *(("buffer", name) for name in buffers),
        ]
        while stale:
            key = stale.pop()
            self._values.pop(key, None)
            stale += self._users.pop(key, ())

    def value(self, root: Expr) -> str:
        """Emit what `root` needs, and return an identifier or a literal."""
        return self._evaluate(root).text

    def element(self, buffer: str, indices: Sequence[Expr]) -> str:
        """The element as something to assign to."""
        return self._element(buffer, indices, None)[0]

    def recall(self, buffer: str, indices: tuple[Expr, ...], dtype: DType, stored: str) -> None:
        """Let later loads of an element use the value just stored. Compilers fear that arrays overlap."""
        if not any(index.reads_memory or index.can_fail for index in indices):
            load, depth = Expr("load", dtype, indices, buffer), len(self.scopes) - 1
            self._element(buffer, indices, load)
            self._users.setdefault(("buffer", buffer), []).append(load)
            self._define(load, self.printer.type(dtype), stored, depth)

    def _evaluate(self, root: Expr) -> _Value:
        if root not in self._values:
            needed = self._certainly_needed(root)
            for node in walk((root,), self._values.__contains__):
                if node in needed and node not in self._values:
                    self._emit(node)
        return self._values[root]

    def _certainly_needed(self, root: Expr, look_into_sides: bool = True) -> set[Expr]:
        needed: set[Expr] = set()
        pending = [root]
        while pending:
            node = pending.pop()
            if node in needed or node in self._values:
                continue
            needed.add(node)
            if node.op == "select":
                pending.append(node.args[0])
                if look_into_sides:
                    one, other = (self._certainly_needed(side, False) for side in node.args[1:])
                    pending += one & other
            elif node.op == "reduce":
                pending += node.args[:2]
            elif node.op == "checked":
                pending += (_before_wrapping(node) or node.args[0], node.args[1])
            elif node.op == "load":
                # The address is split by what varies, so only its terms are wanted.
                pending += (term for index in node.args if index.reads_memory for term in affine(index).terms)
            else:
                pending += node.args
        return needed

    def _emit(self, node: Expr) -> None:
        kind = self.printer.type(node.dtype)
        for arg in node.args:
            self._users.setdefault(arg, []).append(node)
        if node.op == "const":
            self._remember(node, self.printer.constant(node), 0)
        elif node.op == "var":
            self._users.setdefault(("var", node.value), []).append(node)
            depth = max(
                (n for n, scope in enumerate(self.scopes) if node.value in scope.variables), default=0
            )
            self._remember(node, self.variables[node.value], depth)
        elif node.op == "load":
            self._users.setdefault(("buffer", node.value), []).append(node)
            text, depth = self._element(node.value, node.args, node)
            self._define(
                node, kind, f"{text} != 0" if node.dtype == "bool" else text, self._for_load(node, depth)
            )
        elif node.op == "checked":
            self._check(node)
        elif node.op in ("select", "reduce"):
            name = self._select(node) if node.op == "select" else self._reduce(node)
            self._remember(node, name, len(self.scopes) - 1)
        else:
            operands = [self._evaluate(arg) for arg in node.args]
            texts = [operand.text for operand in operands]
            self._define(node, kind, self.operation(node, texts), max(operand.depth for operand in operands))

    def _check(self, node: Expr) -> None:
        """One unsigned comparison settles the usual case, also for an index that may count from the end."""
        given = _before_wrapping(node)
        position = self._result_of(node, given or node.args[0])
        length = self._result_of(node, build.op("max", node.args[1], build.ZERO))
        self._define(node, self.printer.type(INDEX), position, len(self.scopes) - 1)
        name, unsigned = self._values[node].text, self.printer.type("uint64")
        outside = f"if ({self.seldom(f'({unsigned}){name} >= ({unsigned}){length}')})"
        check = f"{outside} {self.fail(node.value)}"
        self.line(f"{outside} {{ {name} += ({unsigned}){length}; {check} }}" if given else check)

    def operation(self, node: Expr, operands: list[str]) -> str:
        # Compilers find strides and gathers only in plain signed arithmetic.
        if node.dtype == INDEX and node.op in _INDEX_OPERATORS and self.signed_arithmetic_wraps(node):
            return f" {_INDEX_OPERATORS[node.op]} ".join(operands)
        return self.printer.operation(node, operands)

    def signed_arithmetic_wraps(self, node: Expr) -> bool:
        """Whether C's own operators are defined for this `int64` node."""
        return False

    def _for_load(self, node: Expr, depth: int) -> int:
        place = len(self.scopes) - 1
        while place > depth and self.scopes[place].certain and node.value not in self.scopes[place].buffers:
            place -= 1
        return place

    def _remember(self, key: Hashable, text: str, depth: int) -> None:
        self._values[key] = _Value(text, depth)
        self.scopes[depth].known.append(key)

    def _define(self, key: Hashable, kind: str, text: str, depth: int) -> None:
        name = self.fresh()
        self.scopes[depth].lines.append(f"{kind} {name} = {text};")
        self._remember(key, name, depth)

    def _element(self, buffer: str, indices: Sequence[Expr], user: Expr | None) -> tuple[str, int]:
        """A pointer that is fixed in the innermost loop, indexed by what varies in it."""
        memory = self.memory[buffer]
        changing = next((scope.variables for scope in reversed(self.scopes) if scope.is_loop), ())
        local = tuple(memory.localise(indices) if memory.localise else indices)
        varying = frozenset(name for index in local for name in index.free if name in changing)
        fixed, moving = _split_offset(local, tuple(memory.strides), varying)
        key = (buffer, fixed)
        if key not in self._values:
            start = self._evaluate(fixed)
            self._users.setdefault(fixed, []).append(key)
            if fixed is build.ZERO:
                self._remember(key, memory.pointer, 0)
            else:
                kind = f"{memory.qualifier}{self.printer.storage_type(memory.dtype)} *"
                self._define(key, kind, f"{memory.pointer} + {start.text}", start.depth)
        pointer, step = self._values[key], self._evaluate(moving)
        if user is not None:
            self._users.setdefault(key, []).append(user)
            self._users.setdefault(moving, []).append(user)
        return f"{pointer.text}[{step.text}]", max(pointer.depth, step.depth)

    def _result_of(self, node: Expr, part: Expr) -> str:
        self._users.setdefault(part, []).append(node)
        return self.value(part)

    def _select(self, node: Expr) -> str:
        condition, name = self.value(node.args[0]), self.fresh()
        self.line(f"{self.printer.type(node.dtype)} {name};")
        halves: list[str] = []
        for header, side in ((f"if ({condition})", node.args[1]), ("else", node.args[2])):
            with self.scope(header, into=halves):
                self.line(f"{name} = {self._result_of(node, side)};")
        self.scopes[-1].lines += halves
        return name

    def _reduce(self, node: Expr) -> str:
        combine, _, lanes = node.value
        start, stop = (self.value(bound) for bound in node.args[:2])
        kind, index_kind = self.printer.type(node.dtype), self.printer.type(INDEX)
        empty = self.value(build.identity(combine, node.dtype))
        total, first, lane = self.fresh("sum"), self.fresh("n"), self.fresh("l")
        if lanes == 1:
            self.line(f"{kind} {total} = {empty};")
            self._accumulate(
                node, total, [f"for ({index_kind} {first} = {start}; {first} < {stop}; {first}++)"], first
            )
            return total
        result, each = self.fresh(), f"for ({index_kind} {lane} = 0; {lane} < {{}}; {lane}++)"
        self.line(f"{kind} {result} = {empty};")
        with self.scope(f"if ({start} < {stop})"):
            self.line(f"{kind} {total}[{lanes}];")
            with self.scope(*self.across_lanes(lanes), each.format(lanes)):
                self.line(f"{total}[{lane}] = {empty};")
            self.fill_lanes(node, total, start, stop)
            for width in (lanes >> step for step in range(1, lanes.bit_length())):
                with self.scope(*self.across_lanes(width), each.format(width)):
                    self.line(f"{kind} low = {total}[{lane}], high = {total}[{lane} + {width}];")
                    self.line(f"{total}[{lane}] = {self._combined(node, 'low', 'high')};")
            self.line(f"{result} = {total}[0];")
        return result

    def across_lanes(self, width: int) -> list[str]:
        """The lines that come before a loop over that many accumulators."""
        return []

    def fill_lanes(self, node: Expr, total: str, start: str, stop: str) -> None:
        """Join each term of a reduction, which has at least one, to its accumulator in the array `total`."""
        lanes, kind = node.value.lanes, self.printer.type(INDEX)
        first, lane = self.fresh("n"), self.fresh("l")
        self.line(f"{kind} {first} = {start};")
        each = f"for ({kind} {lane} = 0; {lane} < {{}}; {lane}++)"
        with self.scope(f"for (; {first} + {lanes} <= {stop}; {first} += {lanes})"):
            self._accumulate(node, f"{total}[{lane}]", [each.format(lanes)], f"{first} + {lane}")
        self._accumulate(node, f"{total}[{lane}]", [each.format(f"{stop} - {first}")], f"{first} + {lane}")

    def _accumulate(
        self, node: Expr, total: str, header: list[str], position: str, certain: bool = False
    ) -> None:
        # A variable of its own, as the same reduction may be printed twice or within itself.
        counter = self.fresh("r")
        self.variables[counter] = counter
        mask, body = (substitute(part, {node.value.var: build.var(counter)}) for part in node.args[2:])
        with self.scope(*header, scope=Scope((counter,), certain=certain, is_loop=True)):
            self.line(f"{self.printer.type(INDEX)} {counter} = {position};")
            with (
                self.scope(f"if ({self._result_of(node, mask)})") if mask is not build.TRUE else nullcontext()
            ):
                term, old = self._result_of(node, body), self.fresh()
                self.line(f"{self.printer.type(node.dtype)} {old} = {total};")
                self.line(f"{total} = {self._combined(node, old, term)};")
        # Its own variable ends here; that makes no value outside stale.
        self._users.pop(("var", counter), None)

    def _combined(self, node: Expr, a: str, b: str) -> str:
        operands = (build.var("a", node.dtype), build.var("b", node.dtype))
        return self.printer.operation(Expr(node.value.op, node.dtype, operands), (a, b))
