"""Python's loggers. Their levels are configuration, so a message that is switched off costs nothing."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from isotach.frontend.array import Unsupported
from isotach.frontend.python.core.state import Trace
from isotach.frontend.python.core.values import Found, Value
from isotach.frontend.python.memory import bytecode, constants, heap, inputs

_LEVELS = {
    "debug": logging.DEBUG,
    "info": logging.INFO,
    "warning": logging.WARNING,
    "error": logging.ERROR,
    "exception": logging.ERROR,
    "critical": logging.CRITICAL,
}
_SWITCHES = (*bytecode.LOGGING, "disabled")


@dataclass(frozen=True)
class _IsEnabled:
    level: int
    # The module's own functions also give the root logger a handler, if it has none.
    sets_up: bool = False

    def __call__(self, logger: logging.Logger) -> bool:
        return bool(logger.isEnabledFor(self.level)) or (self.sets_up and not logger.handlers)


def _is_enabled(t: Trace, logger: Value, level: Value, /, sets_up: bool = False) -> bool:
    t.memory.consult(*_SWITCHES)
    if any(name in t.memory.volatile or name in t.memory.written for name in _SWITCHES):
        raise Unsupported("what is logged changes while the program runs")
    if not isinstance(logger, Found) or logger.cls.isEnabledFor is not logging.Logger.isEnabledFor:  # type: ignore[attr-defined]
        raise Unsupported("this logger has no compiled form")
    return heap.decide(t, logger, _IsEnabled(constants.of(t, level), sets_up))


def _log(t: Trace, logger: Value, level: Value, message: Value, /, *args: Value, **options: Value) -> None:
    if _is_enabled(t, logger, level):
        raise Unsupported("it writes to a log")


def _log_at(level: int, t: Trace, logger: Value, /, *args: Value, **options: Value) -> None:
    _log(t, logger, level, *args, **options)


def _log_to_root(level: int, t: Trace, message: Value, /, *args: Value, **options: Value) -> None:
    if _is_enabled(t, inputs.handle(t, logging.root, "logging.root"), level, sets_up=True):
        raise Unsupported("it writes to a log")


def _get_logger(t: Trace, name: Value = None) -> Value:
    """A name keeps its logger for good."""
    name = constants.of(t, name)
    return inputs.adopt(t, logging.getLogger(name), f"getLogger({name!r})")


HANDLERS: dict[Any, Callable[..., Value]] = {
    logging.getLogger: _get_logger,
    logging.Logger.isEnabledFor: _is_enabled,
    logging.Logger.log: _log,
    **{getattr(logging.Logger, name): partial(_log_at, level) for name, level in _LEVELS.items()},
    **{getattr(logging, name): partial(_log_to_root, level) for name, level in _LEVELS.items()},
}
