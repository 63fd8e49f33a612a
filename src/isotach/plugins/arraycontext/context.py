"""The array context. Its arrays are `lazy.Constant`s, except while a compiled function is traced."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import update_wrapper
from typing import Any, Self

import numpy as np
from arraycontext import ArrayContext, CSRMatrix, rec_map_container, with_array_context

from isotach import lazy
from isotach.plugins.arraycontext import discretisations, tracing
from isotach.plugins.arraycontext.compiled import CompiledFunction, call_outlined
from isotach.plugins.arraycontext.kernels import run_loopy
from isotach.plugins.arraycontext.namespace import Namespace


class IsotachArrayContext(ArrayContext):  # type: ignore[misc]
    """NumPy computes at once, and `compile` makes a program. Without `comm`, this process works alone."""

    array_types = (lazy.LazyArray,)
    permits_inplace_modification = False
    supports_nonscalar_broadcasting = True
    permits_advanced_indexing = True

    def __init__(self, comm: Any = None, backend: str = "cpu") -> None:
        super().__init__()
        self._comm, self.backend = lazy.SingleRank() if comm is None else comm, backend
        # Refuse an unknown backend now rather than at the first compiled call.
        lazy.compile({}, lazy.SingleRank(), backend=backend)
        discretisations.adapt(IsotachArrayContext, communicates=not isinstance(self._comm, lazy.SingleRank))

    def _get_fake_numpy_namespace(self) -> Namespace:
        return Namespace(self)

    @property
    def mpi_communicator(self) -> Any:
        trace = tracing.current()
        return tracing.TracingCommunicator(trace) if trace and trace.comm is self._comm else self._comm

    def clone(self) -> Self:
        return type(self)(self._comm, self.backend)

    def from_numpy(self, array: Any) -> Any:
        return with_array_context(rec_map_container(_from_numpy, array), self)

    def to_numpy(self, array: Any) -> Any:
        return with_array_context(
            rec_map_container(lambda leaf: _to_numpy(self._evaluated(leaf)), array), None
        )

    def freeze(self, array: Any) -> Any:
        return with_array_context(rec_map_container(lambda leaf: _frozen(self._evaluated(leaf)), array), None)

    def thaw(self, array: Any) -> Any:
        return with_array_context(rec_map_container(_thawed, array), self)

    def freeze_thaw(self, array: Any) -> Any:
        return self.thaw(rec_map_container(self._evaluated, array))

    def _evaluated(self, leaf: Any) -> Any:
        """Even outside a trace, `lazy.data` and its kin give arrays that have no value yet."""
        if not tracing.is_traced(leaf) or tracing.current() is not None:
            return leaf
        program = lazy.compile({"value": leaf}, lazy.SingleRank(), inputs=(), backend=self.backend)
        return lazy.constant(program()["value"], copy=False)

    def tag(self, tags: Any, array: Any) -> Any:
        return array

    def tag_axis(self, iaxis: int, tags: Any, array: Any) -> Any:
        return array

    def einsum(self, spec: str, *args: Any, arg_names: Any = None, tagged: Any = ()) -> Any:
        return np.einsum(spec, *map(_as_array, args), optimize=True)

    def sparse_matmul(self, x1: Any, x2: Any) -> Any:
        if not isinstance(x1, CSRMatrix):
            raise TypeError(f"unrecognized sparse matrix type '{type(x1).__name__}'")

        def multiply(x: Any) -> lazy.LazyArray:
            if (len(x1.row_starts) - 1, *np.shape(x)[:1]) != tuple(x1.shape):
                raise ValueError(
                    f"a sparse matrix of shape {x1.shape}, with {len(x1.row_starts)} row starts, "
                    f"cannot multiply an array of shape {np.shape(x)}"
                )
            return lazy.csr_matmul(x1.elem_values, x1.elem_col_indices, x1.row_starts, _as_array(x))

        return rec_map_container(multiply, x2)

    def call_loopy(self, t_unit: Any, **kwargs: Any) -> dict[str, lazy.Constant]:
        return run_loopy(t_unit, kwargs)

    def compile(self, f: Callable[..., Any]) -> CompiledFunction:
        return CompiledFunction(f, self._comm, self.backend)

    def outline(self, f: Callable[..., Any], *, id: Hashable = None) -> Callable[..., Any]:
        return update_wrapper(lambda *args, **kwargs: call_outlined(f, *args, **kwargs), f, updated=())


def _as_array(leaf: Any) -> lazy.LazyArray:
    return leaf if isinstance(leaf, lazy.LazyArray) else lazy.constant(leaf)


def _from_numpy(leaf: Any) -> lazy.LazyArray:
    if isinstance(leaf, lazy.Constant):
        raise TypeError("from_numpy takes NumPy's arrays and numbers, not the context's own")
    return _as_array(leaf)


def _to_numpy(leaf: Any) -> Any:
    """A traced array stays as it is, so that it can pass through `mpi_communicator.allreduce` and back."""
    if isinstance(leaf, np.ndarray):
        raise TypeError("to_numpy takes the context's arrays and numbers, not NumPy's")
    return np.array(leaf, order="C") if isinstance(leaf, lazy.Constant) else leaf


def _thawed(leaf: Any) -> Any:
    return leaf if np.isscalar(leaf) else _as_array(leaf)


def _frozen(leaf: Any) -> Any:
    if tracing.is_traced(leaf):
        raise ValueError(f"{leaf!r} cannot be frozen: it has no value until its compiled function runs")
    return _thawed(leaf)
