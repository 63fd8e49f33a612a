"""One call whose binding holds, as Python runs it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from isotach.ir import Fetch
from isotach.runtime import layout
from isotach.runtime.binder import Finder, Inputs, broken_condition
from isotach.runtime.contract import Contract
from isotach.runtime.specialise import Observation

if TYPE_CHECKING:
    from isotach.backends.interpreter import Frame


class Call(NamedTuple):
    contract: Contract
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    inputs: Inputs

    def observe(self) -> Observation:
        return Observation(self.contract, self.inputs.views, self.contract.preview(self.args, self.kwargs))

    def frame(self, check: Callable[[Inputs], None] | None = None) -> Frame:
        """A frame for an Interpreter. `check` sees the inputs of each Fetch before they are used."""
        from isotach.backends.interpreter import Frame

        contract = self.contract

        def fetch(stmt: Fetch, frame: Frame) -> None:
            inputs = contract.fetch(stmt.binding, Finder(self.args, self.kwargs, frame.objects))
            if check:
                check(inputs)
            _fill(frame, inputs)
            binding = contract.traced.bindings[stmt.binding]
            if broken := broken_condition(binding, frame.buffers, frame.variables):
                raise contract.changed_in_mid_call(ValueError, contract.unmet(broken))

        frame = Frame(functions=contract.traced.functions, fetch=fetch, polls=contract.traced.polls)
        _fill(frame, self.inputs)
        return frame

    @contextmanager
    def aligned(self, write_back: bool = True) -> Iterator[Call]:
        """This call, with copies in place of the arrays that generated code cannot address."""
        contract, inputs = self.contract, self.inputs
        copies = {name: self._copy(name) for name in misaligned(contract, inputs)}
        views = {name: view for name, copy in copies.items() if (view := contract.view_of(copy))}
        try:
            yield self._replace(
                inputs=inputs._replace(arrays=inputs.arrays | copies, views=inputs.views | views)
            )
        finally:
            for name, copy in copies.items():
                if write_back and name in contract.written:
                    np.copyto(inputs.arrays[name], copy)

    def _copy(self, name: str) -> Any:
        contract, views, array = self.contract, self.inputs.views, self.inputs.arrays[name]
        shared = any(
            other != name
            and not contract.written.isdisjoint((name, other))
            and layout.may_share(views[name], view)
            for other, view in views.items()
        )
        returned = name in contract.exposed or any(name in group for group in contract.linked)
        if shared or returned or contract.has_callbacks or not isinstance(array, np.ndarray):
            raise misaligned_error(contract, name)
        return np.array(array, order="K")


def misaligned(contract: Contract, inputs: Inputs) -> list[str]:
    table = contract.table
    return [
        n for n, view in inputs.views.items() if not layout.is_aligned(view, layout.alignment(table[n].dtype))
    ]


def misaligned_error(contract: Contract, name: str) -> ValueError:
    return ValueError(
        f"'{contract.paths[name]}' is not aligned, or has strides that are no multiple of its item size, and "
        f"{contract.program.name} cannot work on a copy of it. Pass an aligned array, such as its .copy()."
    )


def _fill(frame: Frame, inputs: Inputs) -> None:
    # A subclass such as np.matrix has its own idea of indexing.
    frame.buffers.update(
        {
            name: np.asarray(array) if isinstance(array, np.ndarray) else array
            for name, array in inputs.arrays.items()
        }
    )
    frame.variables.update(inputs.scalars)
    frame.objects.update(inputs.objects)
