"""What is shared while a compiled function is traced: its messages, and the functions that it outlines."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import reduce
from typing import Any

import numpy as np

from isotach import lazy

_current: ContextVar[Trace | None] = ContextVar("trace", default=None)


class Trace:
    def __init__(self, comm: Any) -> None:
        self.comm = comm
        self.outlined: dict[Hashable, Callable[..., Any]] = {}
        self._uses: Counter[Hashable] = Counter()

    def swap(self, array: Any, rank: int, tag: Hashable) -> lazy.LazyArray:
        """What that rank gives for `array`. As in MPI, messages with one tag pair up in their order."""
        self._uses[rank, tag] += 1
        tag = (tag, self._uses[rank, tag])
        return lazy.send(array, rank, tag, attach_to=lazy.receive(rank, tag, array.shape, array.dtype))


def current() -> Trace | None:
    return _current.get()


@contextmanager
def tracing(comm: Any) -> Iterator[None]:
    token = _current.set(Trace(comm))
    try:
        yield
    finally:
        _current.reset(token)


def is_traced(value: Any) -> bool:
    return isinstance(value, lazy.LazyArray) and not isinstance(value, lazy.Constant)


class TracingCommunicator:
    """A communicator whose `allreduce` also takes arrays that have no value yet."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    def __getattr__(self, name: str) -> Any:
        return getattr(self._trace.comm, name)

    def allreduce(self, sendobj: Any, op: Any = None) -> Any:
        comm = self._trace.comm
        if comm.Get_size() == 1:
            return sendobj
        from mpi4py import MPI

        op = MPI.SUM if op is None else op
        # A rank that has no part in a sum gives a plain number, perhaps of another type.
        kinds = comm.allgather((is_traced(sendobj), getattr(sendobj, "dtype", type(sendobj))))
        if not any(traced for traced, _ in kinds):
            return comm.allreduce(sendobj, op)
        joins = ((MPI.SUM, np.add), (MPI.PROD, np.multiply), (MPI.MIN, np.minimum), (MPI.MAX, np.maximum))
        join = next((ufunc for known, ufunc in joins if op == known), None)
        if join is None:
            raise ValueError("a compiled function can reduce across ranks with SUM, PROD, MIN and MAX")
        own = sendobj if is_traced(sendobj) else lazy.constant(sendobj)
        own = own.astype(np.result_type(*(dtype for _, dtype in kinds)))
        ranks = range(comm.Get_size())
        return reduce(
            join, (own if n == comm.Get_rank() else self._trace.swap(own, n, "allreduce") for n in ranks)
        )
