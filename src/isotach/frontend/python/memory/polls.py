"""What another thread stores while a loop runs.

Whenever a loop looks for signals, it also looks at all that it and the code after it read of Python's
objects. Numbers are taken over. Any other change is an error, as is a number that breaks a condition. None of
this is in the IR, so it costs no fusion, and the code does not depend on which threads there are.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

from isotach.errors import Location
from isotach.frontend.array import Scalar
from isotach.frontend.array.values import as_scalar
from isotach.frontend.python.core.state import Epoch, HeapSlot, LoopStart, Read, Trace
from isotach.frontend.python.core.values import MISSING, NUMBER_TYPES, is_definition
from isotach.frontend.python.memory import heap, inputs
from isotach.ir import Block, Expr, HostCall, ObjectRef, Operand, Require, Stmt
from isotach.runtime.binding import ObjectInput, Source

_BY_VALUE = NUMBER_TYPES | {str, bytes}
# A loop that reads thousands of places looks more rarely, so that it spends no more than this on looking.
_SHARE_OF_TIME = 0.002
_NOTHING = Source("constant", MISSING, "nothing")
_Hold = Callable[[Source | None], ObjectRef]


class _Watched(NamedTuple):
    path: str
    owner: ObjectRef
    # From the real owner to what it holds now.
    peek: Callable[[Any], Any]
    expected: Operand
    # The type of a number that is expected as an expression.
    type: type | None
    # Its position among the trace's reads. A loop that starts no later than `first` may take it over.
    last: int
    first: int = -1
    # The key of the place, if the program stores there at some point.
    stored_key: Any = MISSING


@dataclass
class _Poll:
    name: str
    location: Location
    # Its own number among the program's functions, and the position at which the loop starts.
    function: int
    start: int
    # Those of the loop's epoch, and those that the program has stored before the loop.
    candidates: tuple[Sequence[_Watched], Sequence[_Watched]]
    # The keys that the program has stored to by the time an iteration ends.
    stored_keys: set[Any]
    # The flags and floats that the loop itself assigns.
    carried: Sequence[_Watched]
    conditions: Sequence[Expr]
    next_look: float = 0.0

    @cached_property
    def _watched(self) -> list[_Watched]:
        items = (item for some in self.candidates for item in some if item.last >= self.start)
        return [item for item in items if item.stored_key not in self.stored_keys]

    @cached_property
    def _taken(self) -> list[int]:
        return [position for position, item in enumerate(self._watched) if item.first >= self.start]

    def statements(self) -> Block:
        """They are made on demand, as most loops end up inside kernels."""
        operands = tuple(operand for item in self._watched for operand in (item.owner, item.expected))
        taken: dict[Any, str] = {self._watched[n].expected: self._watched[n].path for n in self._taken}
        # A carried variable is only assigned, as the passes may have found it dead.
        operands += tuple(item.owner for item in self.carried)
        results: Any = (*taken, *(item.expected for item in self.carried))
        block: list[Stmt] = [HostCall("library", self.function, "poll", operands, results)]
        for condition in self.conditions:
            if paths := [path for variable, path in taken.items() if variable.value in condition.free]:
                block.append(Require(condition, "RuntimeError", self._message(paths), loc=self.location))
        return tuple(block) if operands else ()

    def __call__(self, *operands: Any) -> Any:
        """Gives the numbers that are taken over."""
        count = 2 * len(self._watched)
        numbers = self._look(operands[:count])
        for item, owner in zip(self.carried, operands[count:], strict=True):
            numbers.append(item.peek(owner))
            if type(numbers[-1]) is not item.type:
                raise RuntimeError(f"{self.location}: {self._message([item.path])}")
        return numbers[0] if len(numbers) == 1 else numbers

    def _look(self, operands: Sequence[Any]) -> list[Any]:
        if (began := time.monotonic()) < self.next_look:
            return [operands[2 * position + 1] for position in self._taken]
        numbers, spent = [], time.thread_time()
        for item, owner, old in zip(self._watched, operands[::2], operands[1::2], strict=True):
            new = item.peek(owner)
            if new is old and item.type is None:
                continue
            if item.first >= self.start and type(new) is item.type:
                numbers.append(new)
            elif _has_changed(item, owner, old, new):
                raise RuntimeError(f"{self.location}: {self._message([item.path])}")
        self.next_look = began + (time.thread_time() - spent) / _SHARE_OF_TIME
        return numbers

    def _message(self, paths: Sequence[str]) -> str:
        listed = " or ".join(f"'{path}'" for path in dict.fromkeys(paths))
        return (
            f"{self.name} cannot go on: another thread or a signal handler has changed {listed}, and the "
            "compiled loop depends on that. Make this change between calls, or in a callback."
        )


def _has_changed(item: _Watched, owner: Any, old: Any, new: Any) -> bool:
    if item.type is None and type(new) not in _BY_VALUE:
        # Some built-in attributes are made anew at each look.
        return new is item.peek(owner)
    return type(new) is not (item.type or type(old)) or bool(new != old and (new == new or old == old))


def plan(
    t: Trace, name: str, conditions: Mapping[Epoch, Sequence[Expr]]
) -> dict[Location, Callable[[], Block]]:
    """For each loop's location, what makes its statements. Adds to the bindings what those need held."""
    starts = [start for start in t.loop_starts if not start.plan.refetch and start.epoch in conditions]
    first = {start.epoch: start.reads for start in reversed(starts)}
    reads: dict[Epoch, dict[tuple[HeapSlot, Any], tuple[int, Read]]] = {epoch: {} for epoch in first}
    for position, read in enumerate(t.reads):
        if position >= first.get(read.epoch, len(t.reads)) and not is_definition(read.value):
            variable = read.value.expr if isinstance(read.value, Scalar) else id(read.value)
            reads[read.epoch][read.place, variable] = position, read
    hold = {epoch: partial(_hold, epoch, {}) for epoch in first}
    watched = {e: list(_watch(t, e, hold[e], list(found.values()))) for e, found in reads.items()}
    others = {epoch: [item for read, item in pairs if not read.is_stored] for epoch, pairs in watched.items()}
    stored = {epoch: [pair for pair in pairs if pair[0].is_stored] for epoch, pairs in watched.items()}
    polls = {}
    for loop in starts:
        location, _, epoch, start, holds, _ = loop
        if location is not None:
            kept = [item for read, item in stored[epoch] if holds.get(read.place) is read.value]
            number, keys = len(t.builder.functions), {place.key for place in holds}
            own = list(_carried(loop, hold[epoch]))
            poll = _Poll(name, location, number, start, (others[epoch], kept), keys, own, conditions[epoch])
            t.builder.function(poll)
            polls[location] = poll.statements
    return polls


def _hold(epoch: Epoch, held: dict[Source | None, ObjectRef], source: Source | None) -> ObjectRef:
    if source is not None and source not in held:
        held[source] = ObjectRef(name := f"%polled{epoch.number}.{len(held)}")
        epoch.objects.append(ObjectInput(source, name))
    return held[source]


def _carried(loop: LoopStart, hold: _Hold) -> Iterator[_Watched]:
    """Stores are written through, so these can be read again. Integers cannot, as proofs rest on them."""
    for place, value in loop.stored.items():
        is_variable = isinstance(value, Scalar) and value.expr.op == "var"
        if is_variable and value.dtype.kind in "bf" and value.expr.value in loop.carried:
            for read in heap.read_back(loop.epoch, place, value):
                owner = hold(read.source.parent)
                yield _Watched(read.source.path, owner, _peeker(read), value.expr, value.type, loop.reads)


def _watch(
    t: Trace, epoch: Epoch, hold: _Hold, reads: list[tuple[int, Read]]
) -> Iterator[tuple[Read, _Watched]]:
    bound = {scalar.var: scalar.source for scalar in epoch.scalars}
    for position, read in reads:
        _, place, source, value, is_stored = read
        variable = value.expr if isinstance(value, Scalar) and value.expr in bound else None
        expected: Operand
        cls, first = None, -1
        if is_stored:
            if variable is None and type(value) not in (bool, float):
                continue
            expected, cls = as_scalar(t.builder, value).expr, t.type_of(value)
        elif _is_resized(t, place):
            continue
        elif variable is not None and bound[variable] is source:
            expected, cls = variable, value.type
            first = -1 if place.step == "apply" else t.memory.first_reads[variable]
        else:
            expected = hold(_NOTHING if value is MISSING else source)
        key = place.key if not is_stored and _is_written(t, place) else MISSING
        owner = hold(source.parent)
        yield read, _Watched(source.path, owner, _peeker(read), expected, cls, position, first, key)


def _peeker(read: Read) -> Callable[[Any], Any]:
    key = read.source.key
    if read.source.step == "attribute" and read.value is not MISSING:
        return lambda owner: getattr(owner, key, MISSING)
    return heap.peeker(read.place)


def _is_resized(t: Trace, place: HeapSlot) -> bool:
    """Whether it is in a list or dict that the program itself resizes."""
    is_item = place.step != "attribute" and not heap.is_namespace(place.owner)
    return is_item and not t.memory.resized.isdisjoint(map(inputs.identity, place.owner.roots))


def _is_written(t: Trace, place: HeapSlot) -> bool:
    if place.owner.epoch is not t.entry or place.owner.born:
        return place.key in t.memory.written
    return any((inputs.identity(root), place.key) in t.memory.stored for root in place.owner.roots)
