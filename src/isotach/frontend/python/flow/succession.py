"""Lists, dicts and instances that each iteration of a loop makes anew, as in `state = advance(state)`.

Where nothing can tell, the new object takes the identity of the one that it replaces. The loop then seems
to update that one, and carries its members without Python.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterator

from isotach.frontend.python.core.state import Local, State
from isotach.frontend.python.core.values import Closure, Made, Value, leaves
from isotach.frontend.python.flow import phi_nodes
from isotach.frontend.python.flow.phi_nodes import Path


def are_alike(head: State, old: Value, end: State, new: Value) -> bool:
    """Whether these are two objects of one class with the same members, which Python has not seen."""
    if not (isinstance(old, Made) and isinstance(new, Made) and old.cls is new.cls and old is not new):
        return False
    before, after = head.slots.get(old), end.slots.get(new)
    is_unseen = isinstance(before, list | dict) and isinstance(end.slots.get(old), list | dict)
    return is_unseen and old.template is new.template is None and phi_nodes.same_outline(before, after)


def pass_on(head: State, end: State, older: Container[object]) -> None:
    """Change the state at the end of an iteration. Code outside the loop may hold the `older` objects."""

    def compare(path: Path, old: Value, new: Value) -> None:
        if isinstance(old, tuple | list | dict) and phi_nodes.same_outline(old, new):
            for key in old if isinstance(old, dict) else range(len(old)):
                compare((*path, key), old[key], new[key])
        elif are_alike(head, old, end, new) and old not in older and new not in head.slots:
            counts = _references(end, older)
            if counts and (counts[old], counts[new]) == (0, 1):
                end.slots[old] = end.slots.pop(new)
                phi_nodes.put(end, path, old)
                compare((old,), head.slots[old], end.slots[old])

    for slot in [slot for slot in head.slots if slot in end.slots]:
        if type(slot) is Local or (type(slot) is Made and slot in older):
            compare((slot,), head.slots[slot], end.slots[slot])


def _references(state: State, older: Container[object]) -> Counter[Made] | None:
    """How often each object is held by what the program can still reach; None if that is unclear."""

    def held(value: Value) -> Iterator[Value]:
        return leaves(
            tuple(value.values() if type(value) is dict else value if type(value) is list else [value])
        )

    counts: Counter[Made] = Counter()
    pending = [value for slot, value in state.slots.items() if type(slot) is not Made or slot in older]
    for value in pending:
        for leaf in held(value):
            if isinstance(leaf, Closure) and (leaf.defaults or leaf.keyword_defaults):
                return None
            if isinstance(leaf, Made):
                counts[leaf] += 1
                pending += [state.slots.get(leaf)] * (counts[leaf] == 1 and leaf not in older)
    return counts
