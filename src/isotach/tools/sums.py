"""ISOTACH_CHECK=sums: a checksum of each field that a kernel writes, recorded for `isotach diff`.

The kernels are the front end's, before fusion, so that they do not depend on layouts or on the back end.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from isotach.errors import Location
from isotach.ir import Allocate, BufferRef, HostCall, Kernel, Stmt, visit
from isotach.runtime import trace
from isotach.runtime.binding import Traced
from isotach.runtime.contract import access_path
from isotach.runtime.dispatch import Dispatcher
from isotach.tools.subject import rewrite, to_host


def call_checked(dispatcher: Dispatcher, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A call under ISOTACH_CHECK=sums."""
    if not trace.enabled():
        raise ValueError("ISOTACH_CHECK=sums needs ISOTACH_TRACE_DIR, the folder to record the sums in")
    return dispatcher.instrumented(_with_sums).call(args, kwargs)


def checksum(array: Any) -> str:
    """Of the elements in the order of their indices. All NaNs count as one."""
    values = np.array(to_host(array), order="C", ndmin=1)
    if values.dtype.kind in "fc":
        parts = values.view(values.real.dtype)
        parts[np.isnan(parts)] = np.nan
    digest = hashlib.sha256(f"{values.dtype}{values.shape}".encode())
    digest.update(values.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()[:16]


def _record(kernel: str, field: str, location: Location | None, array: Any) -> None:
    trace.record_sum(kernel, field, checksum(array), location)


def _clear(array: Any) -> None:
    array.fill(0)


def _with_sums(traced: Traced) -> Traced:
    functions, table = [*traced.functions], traced.program.buffer_table()

    def probe(function: Any, name: str, writes: tuple[str, ...] = ()) -> HostCall:
        functions.append(function)
        return HostCall("library", len(functions) - 1, "checksum", (BufferRef(name),), writes=writes)

    def summed(stmt: Stmt) -> Iterator[Stmt]:
        yield stmt
        # What a kernel leaves unwritten must not be leftovers of this process's memory.
        if isinstance(stmt, Allocate) and table[stmt.buffer].kind == "result":
            yield probe(_clear, stmt.buffer, (stmt.buffer,))
        elif isinstance(stmt, Kernel | HostCall):
            for name in visit.buffers_written((stmt,)):
                if table[name].kind != "temporary":
                    field = access_path(name) if table[name].kind == "argument" else "a new array"
                    yield probe(partial(_record, stmt.name, field, stmt.loc), name)

    program = replace(traced.program, body=rewrite(traced.program.body, summed))
    return replace(traced, program=program, functions=tuple(functions))
