"""ISOTACH_CHECK=sums: a checksum of each field that a kernel writes, recorded for `isotach diff`.

The kernels are the front end's, before fusion, so that they do not depend on layouts or on the back end.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from isotach.errors import Location
from isotach.ir import Allocate, BufferRef, HostCall, Kernel, Stmt, visit
from isotach.runtime import trace
from isotach.runtime.call import Call
from isotach.runtime.contract import Contract, access_path
from isotach.runtime.dispatch import Dispatcher
from isotach.tools.subject import rewrite, to_host

_summed: WeakKeyDictionary[Contract, tuple[Dispatcher, Contract]] = WeakKeyDictionary()


def run_checked(dispatcher: Dispatcher, call: Call) -> Any:
    """A call under ISOTACH_CHECK=sums."""
    if not trace.enabled():
        raise ValueError("ISOTACH_CHECK=sums needs ISOTACH_TRACE_DIR, the folder to record the sums in")
    if call.contract not in _summed:
        contract = _with_sums(call.contract)
        own = Dispatcher(
            lambda args, kwargs: contract.traced,
            name=dispatcher.name,
            backend=dispatcher.backend,
            fma=dispatcher.fma,
        )
        own.obeys_checks = False
        _summed[call.contract] = own, contract
    own, contract = _summed[call.contract]
    return own.run(call._replace(contract=contract))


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


def _with_sums(contract: Contract) -> Contract:
    functions, table = [*contract.traced.functions], contract.table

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

    program = replace(contract.program, body=rewrite(contract.program.body, summed))
    result = Contract(
        replace(contract.traced, program=program, functions=tuple(functions)), contract.form, contract.view_of
    )
    # The probes keep no array, so one that only they see may still be merged with another, or be a copy.
    result.samples, result.exposed = contract.samples, contract.exposed
    return result
