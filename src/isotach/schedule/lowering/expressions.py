"""Expressions as instructions. A `select` is a branch, which vectors skip when no lane takes it."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from isotach.analysis.stages import Overlaps
from isotach.ir import Expr, build, walk
from isotach.ir.loops import Function, Instruction
from isotach.ir.types import BOOL, COMPLEX_PART, FLOATS, INTEGERS, DType
from isotach.schedule.lowering.extremes import EXTREMES
from isotach.schedule.lowering.memory import MemoryLowering
from isotach.schedule.lowering.routines import (
    Routine,
    is_instruction,
    is_long_division,
    is_small_divisor,
    routine_for,
)

# These do not want all their operands, or not as they stand.
_LAZY = frozenset(("select", "reduce", "load", "checked"))

Values = dict[str, Instruction]


def _as_one_gather(blend: Expr) -> Expr | None:
    """A choice between two neighbours, as upwinding makes, is one load at the chosen index."""
    condition, a, b = blend.args
    if not (a.op == b.op == "load" and a.value == b.value):
        return None
    pairs = list(zip(a.args, b.args, strict=True))
    if not all(x is y or (x.reads_memory and y.reads_memory) for x, y in pairs):
        return None
    return build.load(a.value, a.dtype, (build.blend(condition, x, y) for x, y in pairs))


def _before_wrapping(check: Expr) -> Expr | None:
    """If the checked position is an index with the length added where it is negative: that index."""
    position, length = check.args
    if position.op not in ("blend", "select"):
        return None
    condition, wrapped, given = position.args
    return given if condition is build.op("lt", given, build.ZERO) and wrapped is given + length else None


class ExpressionLowering(MemoryLowering):
    def __init__(self, overlaps: Overlaps) -> None:
        super().__init__(overlaps)
        # The values of the present statement.
        self.known: dict[Expr, Instruction] = {}
        # The blends that run as branches, with the sides that may be skipped.
        self.costly: Mapping[Expr, tuple[bool, bool]] = {}
        # Within a nest of branches, the lanes that have taken them all.
        self.taken: Instruction | None = None
        # For a mask and a joined value, an earlier value that it equals in all other lanes.
        self._confined: dict[tuple[Instruction, Instruction], Instruction] = {}

    @abstractmethod
    def fail(self, number: int) -> None:
        """End the kernel with that failure."""

    @abstractmethod
    def reduce(self, node: Expr) -> Instruction: ...

    @abstractmethod
    def function(self, routine: Routine, varying: bool) -> Function: ...

    def zero(self, dtype: DType) -> Instruction:
        part = self.number(0, COMPLEX_PART.get(dtype, dtype))
        return self.operation("complex", part, part, dtype=dtype) if dtype in COMPLEX_PART else part

    def _is_known(self, node: Expr) -> bool:
        found = self.known.get(node)
        return found is not None and found.scope.is_open

    def value(self, root: Expr) -> Instruction:
        if root.op == "var":
            return self.variables.get(root.value) or self.zero(root.dtype)
        if root.op == "const":
            return self.constant(root)
        if not self._is_known(root):
            for node in self._needed(root):
                self.known[node] = self._lower(node)
        return self.known[root]

    def _needed(self, root: Expr) -> Iterator[Expr]:
        """What is certainly evaluated, operands first. Chains can be too long for recursion."""
        has_selects = False

        def is_left_out(node: Expr) -> bool:
            nonlocal has_selects
            is_branch = node.op == "select" or node in self.costly
            has_selects |= is_branch
            return is_branch or not node.args or node.op in _LAZY or self._is_known(node)

        order = walk((root,), is_left_out) or [root]
        if has_selects:
            # What both a side and the rest need goes ahead of the branch, or it would be done twice.
            certain = self._certain(root)
            order = [n for n in walk((root,), self._is_known) if n in certain and n.args]
        return (node for node in order if not self._is_known(node))

    def _certain(self, root: Expr, looks_into_sides: bool = True) -> set[Expr]:
        found: set[Expr] = set()
        pending = [root]
        while pending:
            node = pending.pop()
            if node in found or self._is_known(node):
                continue
            found.add(node)
            if node.op == "select" or node in self.costly:
                pending.append(node.args[0])
                if looks_into_sides:
                    pending += self._certain(node.args[1], False) & self._certain(node.args[2], False)
            elif node.op not in _LAZY:
                pending += node.args
        return found

    def _lower(self, node: Expr) -> Instruction:
        op = node.op
        if op == "load":
            return self.load(node)
        if op == "select" or node in self.costly:
            return self._select(node)
        if op == "blend" and self.lanes and (gather := _as_one_gather(node)):
            return self.load(gather)
        if op in _LAZY:
            return self.reduce(node) if op == "reduce" else self._check(node)
        return self.apply(node, [self.value(arg) for arg in node.args])

    def apply(self, node: Expr, args: list[Instruction]) -> Instruction:
        """The element-wise operation of `node`, on these values of its operands."""
        op = node.op
        if op == "blend":
            return self.blend(*args)
        if op == "div" and args[0].varying and is_small_divisor(node.args[1]):
            sides = (lambda: {"": self._by_routine(node, args)}, lambda: {"": self.operation(op, *args)})
            return self._uniform_branch(self.setting("HAS_FMA", BOOL), sides, {})[""]
        if op == "fmod" and self.lanes and args[0].varying:
            rest = self._by_routine(Expr("short_fmod", node.dtype, node.args), args)
            failed = self.operation("and", self.lanes.safe, self.operation("ne", rest, rest))
            again = (lambda: {"": self._library_call(op, args)}, dict)
            return self._uniform_branch(self.any_lane(failed), again, {"": rest})[""]
        if self.lanes and is_long_division(node) and any(arg.varying for arg in args):
            return self._divided(node, args)
        may_lose_nan = op in EXTREMES and node.dtype in FLOATS and all(arg.op != "const" for arg in node.args)
        if may_lose_nan or is_instruction(op, args[0].dtype):
            return self.operation(op, *args, dtype=node.dtype)
        return self._by_routine(node, args)

    def _divided(self, node: Expr, args: list[Instruction]) -> Instruction:
        """By the quickest way that suits all lanes. An index that wraps around mostly needs none."""

        def routine(name: str, dtype: DType = node.dtype) -> Callable[[], Values]:
            return lambda: {"": self._by_routine(Expr(name, dtype, node.args), args)}

        def if_any(test: str, then: Callable[[], Values], orelse: Callable[[], Values]) -> Values:
            assert self.lanes is not None
            lanes = self.operation("and", self.lanes.safe, routine(test, BOOL)()[""])
            return self._uniform_branch(self.any_lane(lanes), (then, orelse), {})

        divide = partial(if_any, "outgrows_floats", routine(node.op), routine(f"short_{node.op}"))
        if node.op == "mod" and node.args[1].op != "const":
            return if_any("wraps", divide, lambda: {"": args[0]})[""]
        return divide()[""]

    def _by_routine(self, node: Expr, args: list[Instruction]) -> Instruction:
        op = node.op
        routine = routine_for(op, node.dtype, tuple([x if x.op == "const" else x.dtype for x in node.args]))
        if routine is None:
            return self._library_call(op, args)
        args = [arg for arg, operand in zip(args, node.args, strict=True) if operand.op != "const"]
        if routine.is_short or not args:
            outer, self.known, self.variables = (self.known, self.variables), {}, {}
            self.variables = {p.value: arg for p, arg in zip(routine.parameters, args, strict=True)}
            result = self.value(routine.value)
            self.known, self.variables = outer
            return result
        function = self.function(routine, any(arg.varying for arg in args))
        return self.operation("call", *args, dtype=node.dtype, detail=function)

    def _library_call(self, name: str, args: list[Instruction]) -> Instruction:
        if not any(arg.varying for arg in args):
            return self.operation("library", *args, detail=name)
        arrays = [self.in_array(arg) for arg in args]
        with self.each_lane() as lane:
            result = self.operation("library", *(self.element(array, lane) for array in arrays), detail=name)
            self.emit("store", arrays[0], lane, result)
        return self.load_all(arrays[0], self.number(0))

    def require(self, holds: Instruction, failure: int) -> None:
        self.fail_where(self.operation("not", holds), failure)

    def fail_where(self, is_wrong: Instruction, failure: int) -> None:
        if self.lanes and is_wrong.varying:
            is_wrong = self.any_lane(self.operation("and", self.lanes.running, is_wrong))
        with self.block("if", is_wrong, detail="seldom"):
            self.fail(failure)

    def _check(self, node: Expr) -> Instruction:
        """One unsigned comparison settles the usual case, also for an index that may count from the end."""
        given, length = _before_wrapping(node), self.value(build.op("max", node.args[1], build.ZERO))

        def is_outside(index: Instruction) -> Instruction:
            return self.operation(
                "ge", *(self.operation("convert", x, dtype="uint64") for x in (index, length))
            )

        if given is None or self.lanes:
            position = self.value(node.args[0])
            self.fail_where(is_outside(position), int(node.value))
            # A copy, so that no scalar load through it moves ahead of the check, and so that the
            # position does not pass for checked once the branch that has checked it ends.
            is_confined = position.varying and position.scope is self.scopes[-1]
            return position if is_confined else self.variable(position, position.varying)
        result = self.variable(position := self.value(given), False)
        with self.block("if", is_outside(position), detail="seldom"):
            self.set(result, position := self.operation("add", position, length))
            self.fail_where(is_outside(position), int(node.value))
        return result

    def _select(self, node: Expr) -> Instruction:
        (condition, then, orelse), lanes = node.args, self.lanes
        if lanes and lanes.safe is not lanes.running and node.dtype in INTEGERS:
            # It may be an index, through which idle lanes load too.
            with self.in_lanes(lanes._replace(running=lanes.safe)):
                return self._select(node)

        def side(value: Expr) -> Callable[[], Values]:
            return lambda: {"": self.value(value)}

        taken, skips = self.value(condition), self.costly.get(node, (True, True))
        if orelse.args and skips[1]:
            return self.branch(taken, side(then), side(orelse), {}, node in self.costly, skips)[""]
        return self.branch(taken, side(then), None, side(orelse)(), node in self.costly)[""]

    def branch(
        self,
        condition: Instruction,
        then: Callable[[], Values],
        orelse: Callable[[], Values] | None,
        before: Mapping[str, Instruction],
        is_eager: bool,
        skips: tuple[bool, bool] = (True, True),
        is_nest: bool = False,
    ) -> Values:
        """Lower two sides, each of which gives the values that it has changed, and join those.

        In vectors, a side `skips` if it runs only when a lane takes it. One that does not must be eager.
        In a nest, an inner branch blends by the conditions of all, so that the outer ones need not.
        """
        if not condition.varying and any(skips):
            return self._uniform_branch(condition, (then, orelse or dict), before)
        joined: Values = {}
        firsts: Values = {}
        outer, is_nest = self.taken, is_nest and condition.varying
        for holds, side, skip in ((True, then, skips[0]), (False, orelse, skips[1])):
            if side is None:
                continue
            mask = condition if holds else self.operation("not", condition)
            if is_nest:
                self.taken = self.operation("and", outer, mask) if outer else mask
            if skip:
                with self.where(mask, is_eager) as running:
                    wanted = self.any_lane(running)
                    self.open()
                    changed = side()
            else:
                # Later code may share its values, so they must be right in the other side's lanes too.
                changed = side()
            taken, self.taken = self.taken if is_nest else None, outer
            olds = {name: old for name in changed if (old := joined.get(name) or before.get(name))}
            if holds and not any(skips):
                firsts = dict(changed)
            for name, old in olds.items():
                new = changed[name]
                if not holds and name in firsts:
                    changed[name] = self.blend(condition, firsts[name], new)
                elif taken is None or (outer is None and not self._is_confined(new, old, taken)):
                    changed[name] = self.blend(condition, *((new, old) if holds else (old, new)))
                elif not self._is_confined(new, old, taken):
                    changed[name] = self.blend(taken, new, old)
            if skip:
                changed = self._leave_branch(wanted, changed, olds)
            if is_nest and outer:
                for name, old in olds.items():
                    if (holds or name not in firsts) and changed[name] is not old:
                        self._confined.setdefault((outer, changed[name]), old)
            joined |= changed
        return joined

    def _is_confined(self, new: Instruction, old: Instruction, mask: Instruction) -> bool:
        """Whether the two are known to differ only in the lanes of `mask`."""
        while new is not old and (mask, new) in self._confined:
            new = self._confined[mask, new]
        return new is old

    def _leave_branch(self, wanted: Instruction, changed: Values, olds: Values) -> Values:
        places = {}
        for name, new in changed.items():
            places[name] = self._place_outside(new, olds.get(name), new.varying)
            self.set(places[name], new)
        body = self.close()
        self.emit("if", wanted).blocks = body, []
        return places

    def _place_outside(self, new: Instruction, old: Instruction | None, varying: bool) -> Instruction:
        inside = self.scopes.pop()
        place = self.variable(old or self.zero(new.dtype), varying or bool(old and old.varying))
        self.scopes.append(inside)
        return place

    def _uniform_branch(
        self,
        condition: Instruction,
        sides: tuple[Callable[[], Values], ...],
        before: Mapping[str, Instruction],
    ) -> Values:
        outcomes = []
        for side in sides:
            scope = self.open()
            outcomes.append((side(), scope))
            self.close()
        places = {}
        for name in dict.fromkeys(name for changed, _ in outcomes for name in changed):
            news = [(changed[name], scope) for changed, scope in outcomes if name in changed]
            first = before.get(name) or self.zero(news[0][0].dtype)
            place = places[name] = self.variable(first, first.varying or any(new.varying for new, _ in news))
            for new, scope in news:
                self.scopes.append(scope)
                if place.varying and not new.varying:
                    new = self.emit("broadcast", new, dtype=new.dtype, varying=True)
                self.set(place, new)
                self.scopes.pop()
        self.emit("if", condition).blocks = [scope.body for _, scope in outcomes]
        return places

    @contextmanager
    def where(self, taken: Instruction, is_eager: bool = False) -> Iterator[Instruction]:
        """Narrow the lanes that run to those of a mask."""
        lanes = self.lanes
        if lanes is None:
            yield taken
            return
        running = self.operation("and", lanes.running, taken)
        with self.in_lanes(lanes._replace(running=running, safe=lanes.safe if is_eager else running)):
            yield running
