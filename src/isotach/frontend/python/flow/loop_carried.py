"""The loop-carried values of a run-time loop, found by tracing its body until nothing is new."""

from __future__ import annotations

from collections.abc import Container, Iterable

from isotach.frontend.array import Array, Scalar
from isotach.frontend.python.core import unions
from isotach.frontend.python.core.abstract_values import NUMERIC, Abstract, AbstractArray, abstract_of, join
from isotach.frontend.python.core.escapes import Retrace
from isotach.frontend.python.core.scoped import setting
from isotach.frontend.python.core.state import Edge, HeapSlot, Local, Loop, State, Trace
from isotach.frontend.python.core.values import (
    UNBOUND,
    Either,
    Found,
    Made,
    OneOf,
    Opaque,
    is_number,
    variables,
)
from isotach.frontend.python.flow import alternatives, control, phi_nodes, rebinding, succession
from isotach.frontend.python.memory import host
from isotach.ir import Expr


class LoopCarried:
    def __init__(
        self, t: Trace, loop: Loop, assigned: Iterable[Local], may_peel: bool, outside: Container[object]
    ) -> None:
        """`outside` has the objects from before the loop, and before any iteration that was taken out."""
        self._t, self._loop, self._may_peel, self._outside = t, loop, may_peel, outside
        # Whether the loop would compile better with its first iteration taken out.
        self.wants_peeling = False
        # Whether it changes the size of a list or dict that the program made.
        self.grows = False
        numbers = [local for local in assigned if is_number(t.state.slots.get(local))]
        self._abstracts: dict[phi_nodes.Path, Abstract] = {
            (local,): abstract_of(t, t.state.slots[local]) for local in numbers
        }
        # For what a branch leaves as a word or a number: its cases, or None once it has been anything else.
        self._cases: dict[phi_nodes.Path, alternatives.Cases | None] = {}
        self._real: dict[Made, None] = {}
        self._places: dict[HeapSlot, None] = {}
        self._unbound: dict[Local, None] = {}
        # The integers that may grow quickly or start large, so that adding to them must be checked.
        self._unbounded: set[phi_nodes.Path] = set()
        self._permutes = True
        self._entry = self._head = t.state
        self._phis: dict[phi_nodes.Path, phi_nodes.Phi] = {}
        self._levels: dict[phi_nodes.Path, Array] = {}
        self._older = 0

    @property
    def replaces_arrays(self) -> bool:
        return bool(self._levels)

    def peel(self) -> None:
        """Start again with the first iteration taken out, if that is allowed."""
        if self._may_peel:
            self.wants_peeling = True
            raise Retrace(self._loop)

    def enter(self) -> None:
        """Before the loop: give the phi nodes their first values."""
        t, plan = self._t, self._loop.plan
        for made in self._real:
            host.realise(t, made)
        for local in self._unbound:
            phi_nodes.allow_unbound(t.state, local)
        if not plan.refetch and not all(phi_nodes.recall(t, t.state, place) for place in self._places):
            plan.refetch = True
        arrays = self._array_paths()
        if not rebinding.can_begin(t, [phi_nodes.at(t.state, path) for path in arrays]):
            self._permutes = False
        arrays = self._array_paths()
        others = {path: abstract for path, abstract in self._abstracts.items() if path not in arrays}
        plan.refetch |= any(map(phi_nodes.needs_refetch, others, others.values()))
        if plan.refetch:
            t.state.forget_stores()
            self._abstracts = {
                path: abstract for path, abstract in self._abstracts.items() if type(path[0]) is not HeapSlot
            }
            arrays = self._array_paths()
        self._phis = {
            path: self._phi_for(path, abstract)
            for path, abstract in self._abstracts.items()
            if path not in arrays
        }
        for path, phi in self._phis.items():
            if (variable := phi_nodes.integer_of(t, phi)) is not None and self._counts(path, t.state):
                t.builder.counters.add(variable)
        self._loop.carried = set(variables(tuple(self._phis.values())))
        phi_nodes.hand_over(t, self._phis)
        self._older = len(t.builder.buffers)
        levels = rebinding.begin(t, [phi_nodes.at(t.state, path) for path in arrays])
        self._levels = dict(zip(arrays, levels, strict=True))
        self._entry = t.state.copy()

    def _phi_for(self, path: phi_nodes.Path, abstract: Abstract) -> phi_nodes.Phi:
        t, cases = self._t, self._cases.get(path) if abstract is None else None
        cases = cases and alternatives.cases_of(t, [phi_nodes.at(t.state, path)], cases)
        return alternatives.phi_for(t, cases) if cases else phi_nodes.phi_for(t, abstract)

    def _counts(self, path: phi_nodes.Path, state: State) -> bool:
        return path not in self._unbounded and phi_nodes.is_count(self._t, phi_nodes.at(state, path))

    def _array_paths(self) -> list[phi_nodes.Path]:
        refetch = self._loop.plan.refetch
        return [
            path
            for path, abstract in self._abstracts.items()
            if self._permutes
            and isinstance(abstract, AbstractArray)
            and not (refetch and type(path[0]) is HeapSlot)
        ]

    def arrive(self) -> None:
        """At the top of an iteration, or after the last: read the phi nodes."""
        t = self._t
        t.state = self._entry.copy()
        if self._loop.plan.refetch:
            t.refetch()
        phi_nodes.receive(t, self._phis, self._abstracts)
        for path, level in self._levels.items():
            phi_nodes.put(t.state, path, level)
        self._head = t.state.copy()

    def leave(self, edges: list[Edge], is_entered: Expr) -> None:
        """After a counted loop. If all iterations end with one type, only their number decides the type."""
        t = self._t
        self.arrive()
        for path, phi in self._phis.items():
            first = phi_nodes.at(self._entry, path)
            if isinstance(phi, Either) and first is not UNBOUND:
                ends = [phi_nodes.at(edge.state, path) for edge in edges]
                if all(isinstance(end, Scalar) and end.type is phi.widest.type for end in ends):
                    number = unions.choose(t.builder, is_entered, phi.widest, first)
                    if isinstance(number, Either):
                        number = Either(number.tests, (*number.sides[:-1], phi.widest))
                    phi_nodes.put(t.state, path, number)

    def repeat(self, edge: Edge) -> None:
        """At the end of an iteration: give the phi nodes their next values."""
        with control.on(self._t, edge):
            ends = [phi_nodes.at(self._t.state, path) for path in self._levels]
            phi_nodes.hand_over(self._t, self._phis)
            rebinding.repeat(self._t, list(self._levels.values()), ends)

    def pass_on(self, edge: Edge) -> None:
        """Where an iteration ends or the loop is left: let new objects succeed those at its top."""
        succession.pass_on(self._head, edge.state, self._outside)

    def learn(self, edges: list[Edge]) -> bool:
        """Take note of all that differs at the end of an iteration. Says whether any of it was new."""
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
        return dict(self._abstracts), dict(self._cases), counts, self._permutes, self.wants_peeling

    def _can_permute(self, edge: Edge) -> bool:
        ends = [phi_nodes.at(edge.state, path) for path in self._levels]
        return rebinding.can_repeat(self._t, list(self._levels.values()), ends, self._older)

    def _learn_slots(self, end: State) -> None:
        for local in self._unbound:
            phi_nodes.allow_unbound(end, local)
        head = self._head.slots
        for slot in [*(s for s in end.slots if s not in head), *(s for s in head if s not in end.slots)]:
            if type(slot) is HeapSlot:
                self._places[slot] = None
            elif type(slot) is Local and slot.frame in self._t.frames:
                self._unbound[local := Local(slot.frame, slot.name.rstrip("?"))] = None
                # The next trace may already read it, under a flag that says it has been set.
                if local not in head and isinstance(
                    abstract := phi_nodes.abstract_in(self._t, end, end.slots.get(local)), NUMERIC
                ):
                    self._abstracts.setdefault((local,), abstract)

    def _learn_values(self, end: State) -> None:
        for path in phi_nodes.differences([self._head, end], set()):
            if isinstance(phi_nodes.at(self._head, path), list | dict):
                self.grows |= isinstance(phi_nodes.at(end, path), list | dict)
                self._make_real(path[0])
            elif not any(path[:length] in self._abstracts for length in range(1, len(path) + 1)):
                self._forget(path)
                self._abstracts[path] = phi_nodes.abstract_in(
                    self._t, self._entry, phi_nodes.at(self._entry, path)
                )
        for path in list(self._abstracts):
            if path in self._abstracts and path[0] in end.slots and path[0] in self._entry.slots:
                self._widen(path, end)

    def _forget(self, prefix: phi_nodes.Path) -> None:
        self._abstracts = {
            path: abstract for path, abstract in self._abstracts.items() if path[: len(prefix)] != prefix
        }

    def _make_real(self, made: Made) -> None:
        self._real[made] = None
        self._forget((made,))

    def _is_tested(self, phi: phi_nodes.Phi | None) -> bool:
        """Whether each iteration asks for the type of the number."""
        return isinstance(phi, Either) and not self._t.tested.isdisjoint(variables(phi.tests))

    def _widen(self, path: phi_nodes.Path, end: State) -> None:
        t, first, last = self._t, phi_nodes.at(self._entry, path), phi_nodes.at(end, path)
        abstract = join(t, self._abstracts[path], phi_nodes.abstract_in(t, end, last))
        if not isinstance(abstract, NUMERIC) and (first is UNBOUND or last is UNBOUND):
            abstract = None
        self._abstracts[path] = abstract
        if type(path[0]) is not HeapSlot and (isinstance(last, OneOf) or path in self._cases):
            known = self._cases.get(path, alternatives.NO_CASES)
            self._cases[path] = known and alternatives.cases_of(t, [first, last], known)
        is_mixed = abstract is None or self._is_tested(self._phis.get(path))
        if is_mixed and not any(isinstance(value, Opaque | Either) for value in (first, last)):
            self.wants_peeling = self._may_peel
        if succession.are_alike(self._entry, first, end, last) and first in self._outside:
            self.wants_peeling = self._may_peel
        # The caller's state is replaced by one of the program's own, which later iterations can take over.
        if isinstance(first, Found) and isinstance(last, Made) and first.cls is last.cls and not first.born:
            self.wants_peeling = self._may_peel
        if isinstance(abstract, NUMERIC):
            is_counter = phi_nodes.integer_of(t, self._phis.get(path)) in t.builder.counters
            if is_counter and not self._counts(path, end):
                self._unbounded.add(path)
            return
        for state in (self._entry, end):
            with setting(t, state=state):
                virtual = phi_nodes.virtual_at(t, path)
                # What a new object holds becomes real with it.
                for made in virtual:
                    if made in self._entry.slots:
                        self._make_real(made)
                    else:
                        virtual += [part for part in host.virtual_members(t, made) if part not in virtual]
