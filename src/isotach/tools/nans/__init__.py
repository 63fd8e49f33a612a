"""Finding the first statement that makes NaN or infinity from finite values.

`stretches` cuts the front end's program where Python must step in, and `probes` adds calls of `search` around
each. `watch` says whether one has left a bad number, and `runs` then puts its inputs by in the `ledger`.
Only if that number is used does `replay` run the stretch again on the reference back end, where `origins`
follows each bad number from the statement that made it.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from isotach.frontend.python.unwinding import open_blocks, unwind
from isotach.ir import HostCall, visit
from isotach.runtime.compiled import block_runner
from isotach.runtime.dispatch import Dispatcher
from isotach.tools.nans.finding import BadNumberError, Finding
from isotach.tools.nans.probes import searched, with_probes
from isotach.tools.nans.search import Session
from isotach.tools.snapshot import Snapshot
from isotach.tools.subject import routed

__all__ = ["Finding", "find_nan"]


def _stop(finding: Finding) -> None:
    raise BadNumberError(finding)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.session = Session(_stop)


_thread = _Thread()


def find_nan(
    program: Callable[..., Any], args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
) -> Finding | None:
    """Run the program once and put its state back. None if no bad number that it makes is used."""
    dispatcher, args, kwargs = routed("find_nan", program, args, kwargs)
    call = dispatcher.instrumented(with_probes).bind(args, kwargs)
    found: list[Finding] = []
    # Other ranks may be waiting for this one's messages, which callbacks can send too.
    outer = visit.outer_statements(call.contract.program.body)
    must_finish = any(isinstance(stmt, HostCall) and stmt.kind != "library" for stmt in outer)

    def report(finding: Finding) -> None:
        found.append(finding)
        session.is_over = True
        if not must_finish:
            _stop(finding)

    def run(block: Dispatcher, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return searched(session, block.backend, block.instrumented(with_probes).call, args, kwargs)

    session = Session(report)
    snapshot, depth = Snapshot(call), len(open_blocks.exits)
    token = block_runner.set(run)
    try:
        run(dispatcher, args, kwargs)
    except BaseException as error:
        unwind(depth, error)
        # With ISOTACH_CHECK=nan, a compiled call within a callback raises its own finding.
        if isinstance(error, BadNumberError):
            found.append(error.finding)
        # What a bad number goes on to break is no news.
        if not (found and isinstance(error, Exception)):
            raise
    finally:
        block_runner.reset(token)
        snapshot.restore()
    return found[0] if found else None


def call_checked(dispatcher: Dispatcher, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A call under ISOTACH_CHECK=nan."""
    return searched(
        _thread.session, dispatcher.backend, dispatcher.instrumented(with_probes).call, args, kwargs
    )
