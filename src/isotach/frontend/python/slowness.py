"""Says once that a program is compiled in name only: it has no kernel, or its time goes into callbacks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from isotach import log
from isotach.errors import Location
from isotach.runtime import clock

# Less time than this in callbacks is not worth a word, and may be a first call's imports.
_NOTICEABLE = 0.1
# One call may be a whole run, so it is judged after this many seconds if it has not ended.
_LONG_CALL = 10.0
_ADVICE = "`lower(...).callbacks` lists all causes; mark with @isotach.callback what should stay in Python."


class Watch:
    """Times a program's calls, and the callbacks in them that nobody marked."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        code = getattr(function, "__code__", None)
        self._name, self._place = name, code and Location(code.co_filename, code.co_firstlineno)
        # Whether there is anything to time. Other programs pay nothing.
        self.is_on = False
        self._has_warned = False
        self._first_cause = ""
        self._total = self._start = 0.0
        # The seconds in callbacks, by cause.
        self._spent: defaultdict[str, float] = defaultdict(float)

    def traced(self, first_cause: str, has_kernels: bool) -> None:
        """A trace has ended that has such callbacks, and the program is about to run."""
        self._first_cause = self._first_cause or first_cause
        if not has_kernels:
            self._warn("compiles to no kernel, and so runs in Python")
        if not self.is_on and not self._has_warned:
            self.is_on = True
            self.start()

    def start(self) -> None:
        self._start = clock.now()

    def stop(self) -> None:
        now = clock.now()
        self._total += now - self._start
        self._start = now
        spent = sum(self._spent.values())
        if spent > max(_NOTICEABLE, self._total / 2):
            worst = max(self._spent, key=self._spent.__getitem__)
            more = "" if worst == self._first_cause else f" The costliest is {worst}."
            self._warn("spends most of its time in Python callbacks", more)

    def timed(self, callback: Callable[..., Any], cause: str) -> Callable[..., Any]:
        def run(*args: Any) -> Any:
            if not self.is_on:
                return callback(*args)
            start = clock.now()
            result = callback(*args)
            end = clock.now()
            self._spent[cause] += end - start
            if end - self._start > _LONG_CALL:
                self.stop()
            return result

        return run

    def _warn(self, fault: str, more: str = "") -> None:
        self.is_on, self._has_warned = False, True
        message = f"program '{self._name}' {fault}. The first cause is {self._first_cause}.{more} {_ADVICE}"
        log.warn_once(f"slow {self._name} {self._place}", message, self._place)
