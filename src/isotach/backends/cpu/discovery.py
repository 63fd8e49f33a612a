"""Finding the C compiler, and remembering what it is so that a warm start never runs it."""

from __future__ import annotations

import contextlib
import os
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from isotach import cache, log
from isotach.backends.cpu.toolchain import (
    INSTALL_COMPILER,
    NoCompilerError,
    Request,
    Toolchain,
    openmp_key,
    stamp,
    which,
    words_of,
)
from isotach.errors import BuildError

_USUAL_COMPILERS = ("cc", "gcc", "clang")


def current() -> Toolchain:
    """The toolchain in force. Raises NoCompilerError, or BuildError for a compiler that does not work.

    One that works, but cannot build our code, gives way to the first of the usual ones that can.
    """
    candidates = _requests()
    first = next(candidates)
    facts = _facts(first)
    if "unsuitable" not in facts:
        return _toolchain(first, facts)
    for other in candidates:
        with contextlib.suppress(NoCompilerError, BuildError):
            if "unsuitable" not in (others := _facts(other)):
                log.warn_once(
                    f"compiler {first.command}",
                    f"Isotach builds with {other.command[0]} in place of {shlex.join(first.command)}. "
                    f"Set CC to a suitable compiler to silence this. {facts['unsuitable']}",
                )
                return _toolchain(other, others)
    raise BuildError(f"{facts['unsuitable']}\nHint: check CC, ISOTACH_CFLAGS and ISOTACH_TARGET.")


def _requests() -> Iterator[Request]:
    """The compilers to try, at least one. Reads the environment; runs nothing."""
    named = words_of("CC")
    if named and not which(named[0]):
        raise NoCompilerError(
            f"No C compiler was found: CC names {named[0]!r}, which is no program. {INSTALL_COMPILER}"
        )
    if not named and not any(map(which, _USUAL_COMPILERS)):
        raise NoCompilerError(f"No C compiler was found: PATH has no cc, gcc or clang. {INSTALL_COMPILER}")
    chosen = os.environ.get("ISOTACH_TARGET", "").strip() or "native"
    for program, *arguments in filter(None, [named, *([name] for name in _USUAL_COMPILERS)]):
        if path := which(program):
            yield Request((path, *arguments), tuple(words_of("ISOTACH_CFLAGS")), chosen)


def _facts(asked: Request) -> Mapping[str, Any]:
    """What `compiler.examine` has found out, now or in an earlier run."""
    key = asked.key("identity")

    def examine() -> cache.Contents:
        from isotach.backends.cpu import compiler

        return cache.Contents({}, compiler.examine(asked))

    label = os.path.basename(asked.command[0])
    facts = cache.obtain(key, examine, label).facts
    if any(stamp(path) != seen for path, seen in facts["behind"].items()):
        # The wrapper is as it was, but the compiler behind it has changed.
        stamps = "\n".join(map(stamp, facts["behind"]))
        facts = cache.obtain(asked.key(f"identity after {stamps}"), examine, label).facts
        cache.put(key, cache.Contents({}, facts), label)
    return facts


def _toolchain(asked: Request, facts: Mapping[str, Any]) -> Toolchain:
    openmp = cache.get(openmp_key(asked, facts["identity"]))
    return Toolchain(
        asked,
        facts["version"],
        facts["identity"],
        facts["cpu"],
        tuple(facts["cpu_flags"]),
        tuple(facts["needs"]),
        openmp is None or openmp.facts["works"],
    )
