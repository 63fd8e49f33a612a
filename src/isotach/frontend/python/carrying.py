"""What a run-time loop carries from one pass to the next, found by tracing its body until nothing is new."""

from __future__ import annotations

from collections.abc import Iterable

from isotach.frontend.array import Array, Scalar
from isotach.frontend.python import host, merging, rebinding, unions
from isotach.frontend.python.likeness import NUMERIC, Like, LikeArray, join, like_of
from isotach.frontend.python.state import Edge, Local, Loop, Place, State, Trace
from isotach.frontend.python.values import UNBOUND, Either, Made, Opaque, is_number, variables
from isotach.ir import Expr


class Carry:
    def __init__(self, t: Trace, loop: Loop, assigned: Iterable[Local], may_peel: bool) -> None:
        self._t, self._loop, self._may_peel = t, loop, may_peel
        # Whether the loop would compile better with its first pass taken out.
        self.wants_peeling = False
        # Whether it changes the size of a list or dict that the program made.
        self.grows = False
        numbers = [local for local in assigned if is_number(t.state.slots.get(local))]
        self._likes: dict[merging.Path, Like] = {
            (local,): like_of(t, t.state.slots[local]) for local in numbers
        }
        self._real: dict[Made, None] = {}
        self._places: dict[Place, None] = {}
        self._unbound: dict[Local, None] = {}
        # The integers that may grow quickly or start large, so that adding to them must be checked.
        self._unbounded: set[merging.Path] = set()
        self._permutes = True
        self._entry = self._head = t.state
        self._carriers: dict[merging.Path, merging.Carrier] = {}
        self._levels: dict[merging.Path, Array] = {}
        self._older = 0

    def enter(self) -> None:
        """Before the loop: give the carriers their first values."""
        t, plan = self._t, self._loop.plan
        for made in self._real:
            host.realise(t, made)
        for local in self._unbound:
            merging.allow_unbound(t.state, local)
        if not plan.refetch and not all(merging.recall(t, t.state, place) for place in self._places):
            plan.refetch = True
        arrays = self._array_paths()
        if not rebinding.can_begin(t, [merging.at(t.state, path) for path in arrays]):
            self._permutes = False
        arrays = self._array_paths()
        others = {path: like for path, like in self._likes.items() if path not in arrays}
        plan.refetch |= any(map(merging.needs_refetch, others, others.values()))
        if plan.refetch:
            t.state.forget_stores()
            self._likes = {path: like for path, like in self._likes.items() if type(path[0]) is not Place}
            arrays = self._array_paths()
        self._carriers = {
            path: merging.carrier_for(t, like) for path, like in self._likes.items() if path not in arrays
        }
        for path, carrier in self._carriers.items():
            if (variable := merging.integer_of(t, carrier)) is not None and self._counts(path, t.state):
                t.builder.counters.add(variable)
        self._loop.carried = set(variables(tuple(self._carriers.values())))
        merging.hand_over(t, self._carriers)
        self._older = len(t.builder.buffers)
        levels = rebinding.begin(t, [merging.at(t.state, path) for path in arrays])
        self._levels = dict(zip(arrays, levels, strict=True))
        self._entry = t.state.copy()

    def _counts(self, path: merging.Path, state: State) -> bool:
        return path not in self._unbounded and merging.is_count(self._t, merging.at(state, path))

    def _array_paths(self) -> list[merging.Path]:
        refetch = self._loop.plan.refetch
        return [
            path
            for path, like in self._likes.items()
            if self._permutes and isinstance(like, LikeArray) and not (refetch and type(path[0]) is Place)
        ]

    def arrive(self) -> None:
        """At the top of a pass, or after the last: read the carriers."""
        t = self._t
        t.state = self._entry.copy()
        if self._loop.plan.refetch:
            t.refetch()
        merging.receive(t, self._carriers, self._likes)
        for path, level in self._levels.items():
            merging.put(t.state, path, level)
        self._head = t.state.copy()

    def leave(self, edges: list[Edge], is_entered: Expr) -> None:
        """After a counted loop. Where all passes end with one type, only their number decides which it is."""
        t = self._t
        self.arrive()
        for path, carrier in self._carriers.items():
            first = merging.at(self._entry, path)
            if isinstance(carrier, Either) and first is not UNBOUND:
                ends = [merging.at(edge.state, path) for edge in edges]
                if all(isinstance(end, Scalar) and end.type is carrier.widest.type for end in ends):
                    number = unions.choose(t.builder, is_entered, carrier.widest, first)
                    if isinstance(number, Either):
                        number = Either(number.tests, (*number.sides[:-1], carrier.widest))
                    merging.put(t.state, path, number)

    def repeat(self, edge: Edge) -> None:
        """At the end of a pass: give the carriers their next values."""
        with merging.on(self._t, edge):
            ends = [merging.at(self._t.state, path) for path in self._levels]
            merging.hand_over(self._t, self._carriers)
            rebinding.repeat(self._t, list(self._levels.values()), ends)

    def learn(self, edges: list[Edge]) -> bool:
        """Take note of all that differs at the end of a pass. Says whether any of it was new."""
        before = self._summary()
        for edge in edges:
            if self._loop.plan.refetch:
                edge.state.forget_stores()
            self._learn_slots(edge.state)
            self._learn_values(edge.state)
        if before == self._summary() and not all(map(self._can_permute, edges)):
            self._permutes = False
            self.wants_peeling = self._may_peel
        return before != self._summary()

    def _summary(self) -> object:
        counts = len(self._real), len(self._places), len(self._unbound), len(self._unbounded)
        return dict(self._likes), counts, self._permutes, self.wants_peeling

    def _can_permute(self, edge: Edge) -> bool:
        ends = [merging.at(edge.state, path) for path in self._levels]
        return rebinding.can_repeat(self._t, list(self._levels.values()), ends, self._older)

    def _learn_slots(self, end: State) -> None:
        for local in self._unbound:
            merging.allow_unbound(end, local)
        head = self._head.slots
        for slot in [*(s for s in end.slots if s not in head), *(s for s in head if s not in end.slots)]:
            if type(slot) is Place:
                self._places[slot] = None
            elif type(slot) is Local and slot.frame in self._t.frames:
                self._unbound[Local(slot.frame, slot.name.rstrip("?"))] = None

    def _learn_values(self, end: State) -> None:
        for path in merging.differences([self._head, end], set()):
            if isinstance(merging.at(self._head, path), list | dict):
                self.grows |= isinstance(merging.at(end, path), list | dict)
                self._make_real(path[0])
            elif not any(path[:length] in self._likes for length in range(1, len(path) + 1)):
                self._forget(path)
                self._likes[path] = merging.like_in(self._t, self._entry, merging.at(self._entry, path))
        for path in list(self._likes):
            if path in self._likes and path[0] in end.slots:
                self._widen(path, end)

    def _forget(self, prefix: merging.Path) -> None:
        self._likes = {path: like for path, like in self._likes.items() if path[: len(prefix)] != prefix}

    def _make_real(self, made: Made) -> None:
        self._real[made] = None
        self._forget((made,))

    def _is_tested(self, carrier: merging.Carrier | None) -> bool:
        """Whether each pass asks for the type of the number."""
        return isinstance(carrier, Either) and not self._t.tested.isdisjoint(variables(carrier.tests))

    def _widen(self, path: merging.Path, end: State) -> None:
        t, first, last = self._t, merging.at(self._entry, path), merging.at(end, path)
        like = join(t, self._likes[path], merging.like_in(t, end, last))
        if not isinstance(like, NUMERIC) and (first is UNBOUND or last is UNBOUND):
            like = None
        self._likes[path] = like
        is_mixed = like is None or self._is_tested(self._carriers.get(path))
        if is_mixed and not any(isinstance(value, Opaque | Either) for value in (first, last)):
            self.wants_peeling = self._may_peel
        if isinstance(like, NUMERIC):
            is_counter = merging.integer_of(t, self._carriers.get(path)) in t.builder.counters
            if is_counter and not self._counts(path, end):
                self._unbounded.add(path)
            return
        for state in (self._entry, end):
            present, t.state = t.state, state
            virtual = merging.virtual_at(t, path)
            t.state = present
            for made in virtual:
                if made in self._entry.slots:
                    self._make_real(made)
