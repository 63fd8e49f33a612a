"""From C source to shared objects, through the cache."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import tee
from typing import TYPE_CHECKING, NamedTuple

from isotach import cache, log
from isotach.backends.cpu import discovery, target, toolchain
from isotach.backends.cpu.affinity import cores, unbound
from isotach.backends.cpu.toolchain import NoCompilerError, Toolchain
from isotach.cache import scratch
from isotach.cache.keys import family_of, is_id, kind_of, variant_id
from isotach.errors import BuildError

if TYPE_CHECKING:
    from concurrent.futures import Executor

__all__ = ["Built", "NoCompilerError", "Unit", "build", "fetch", "is_built", "toolchain_parts"]


class Unit(NamedTuple):
    """One C file, of kind "kernel" or "runtime". `name` labels it in messages and is no part of its key."""

    kind: str
    name: str
    source: str
    fma: bool = False
    flags: tuple[str, ...] = ()


class Built:
    """A verified shared object."""

    def __init__(self, entry: cache.Entry) -> None:
        self._entry = entry
        self.key = entry.key.id

    @property
    def path(self) -> str:
        """A private copy to load. Ask only in order to load: code built for another CPU raises here."""
        entry = self._entry
        if lacking := target.lacking(entry.facts["needs"]):
            raise BuildError(
                f"The {entry.key.kind} {entry.name!r} is built for the CPU target {entry.facts['cpu']}, and "
                f"cannot run here: this CPU lacks {', '.join(lacking)}. Unset ISOTACH_TARGET, or name a "
                "target that this CPU supports."
            )
        if entry.key.toolchain.get("OpenMP") == "no":
            log.warn_once(
                "OpenMP",
                f"The C compiler ({entry.facts['compiler']}) has no OpenMP, so Isotach runs on one thread. "
                + toolchain.INSTALL_OPENMP,
            )
        return entry.path(f"{entry.key.kind}.so")


class _NoOpenMP(Exception):
    """The compiler has turned out to lack OpenMP, so the kernels' keys change."""


def toolchain_parts() -> dict[str, str]:
    """What to add to the key of a record that lists `Built.key`s. It needs no compiler.

    Compiler and target are left out on purpose: `fetch` settles them for each unit, and so one
    record serves a login node and a compute node alike.
    """
    return {"flags": shlex.join(toolchain.flags("kernel")), "isotach": cache.source_digest()}


def build(units: Iterable[Unit]) -> list[Built]:
    """One Built for each unit, compiling in parallel whatever the cache lacks.

    Raises NoCompilerError, BuildError, or in mode `require` CacheMissError.
    """
    try:
        tools = discovery.current()
    except (NoCompilerError, BuildError) as trouble:
        return [_without_compiler(unit, trouble) for unit in units]
    units, again = tee(units)
    try:
        return _build_with(tools, units)
    except _NoOpenMP:
        return _build_with(tools._replace(openmp=False), again)


def fetch(keys: Sequence[str]) -> list[Built | None]:
    """The units that once had these keys, as the present toolchain builds them; None for a missing one."""
    try:
        tools = discovery.current() if keys else None
    except (NoCompilerError, BuildError):
        tools = None

    def find(key: str) -> cache.Entry | None:
        if tools is None:
            return _best_variant(key)
        return cache.get(variant_id(family_of(key), tools.parts(kind_of(key))))

    return [Built(entry) if is_id(key) and (entry := find(key)) else None for key in keys]


def is_built(units: Iterable[Unit]) -> bool:
    """Whether `build` would compile nothing."""
    return all(fetch([_key(unit, {}).id for unit in units]))


def _flags(unit: Unit) -> list[str]:
    return [*toolchain.flags(unit.kind, unit.fma), *unit.flags]


def _key(unit: Unit, toolchain_share: dict[str, str]) -> cache.Key:
    parts = {"source": unit.source, "flags": shlex.join(_flags(unit)), "isotach": cache.source_digest()}
    return cache.Key(unit.kind, parts, toolchain_share)


def _best_variant(entry_id: str) -> cache.Entry | None:
    """Of any compiler's builds that suit this CPU, the one likely to be fastest."""
    suitable = [entry for entry in cache.variants(entry_id) if not target.lacking(entry.facts["needs"])]
    return max(
        suitable,
        key=lambda entry: (entry.key.toolchain.get("OpenMP") == "yes", len(entry.facts["needs"])),
        default=None,
    )


def _without_compiler(unit: Unit, trouble: Exception) -> Built:
    key = _key(unit, {})
    if entry := _best_variant(key.id):
        return Built(entry)
    remarks = [
        f"The cache has {unit.name!r} for the CPU target {entry.facts['cpu']}, but this CPU lacks "
        f"{', '.join(target.lacking(entry.facts['needs']))}."
        for entry in cache.variants(key.id)
    ]
    message = "\n".join([*remarks, str(trouble)])
    if cache.mode() == "require":
        raise cache.miss_error(key, unit.name, message)
    if log.enabled():
        log.info(f"cannot compile {unit.kind} {unit.name!r}; cache miss: {cache.explain(key, unit.name)}")
    raise type(trouble)(message)


def _build_with(tools: Toolchain, units: Iterable[Unit]) -> list[Built]:
    keys: list[cache.Key] = []
    entries: dict[cache.Key, cache.Entry | None] = {}
    misses: dict[cache.Key, Unit] = {}
    attempts = []

    def attempt(key: cache.Key, obtain: Callable[..., cache.Entry | None]) -> None:
        entries[key] = obtain(key, lambda: _compile(tools, misses[key]), misses[key].name)

    with workers() as pool:
        for unit in units:
            keys.append(key := _key(unit, tools.parts(unit.kind)))
            if key not in entries and not entries.setdefault(key, cache.get(key)):
                if cache.mode() == "require":
                    raise cache.miss_error(key, unit.name)
                if not misses:
                    scratch.sweep()
                misses[key] = unit
                attempts.append(pool.submit(attempt, key, cache.try_obtain))
        for future in attempts:
            future.result()
        # What another process is building has been left for last, so that ranks share the work.
        list(pool.map(partial(attempt, obtain=cache.obtain), [key for key in misses if not entries[key]]))
    return [Built(entry) for key in keys if (entry := entries[key])]


@contextmanager
def workers() -> Iterator[Executor]:
    """A thread for each core. An error waits for the work that has begun; Ctrl-C does not."""
    from concurrent.futures import ThreadPoolExecutor

    pool, waits = ThreadPoolExecutor(cores()), False
    try:
        with unbound():
            yield pool
    except Exception:
        waits = True
        raise
    finally:
        pool.shutdown(wait=waits, cancel_futures=True)


def _compile(tools: Toolchain, unit: Unit) -> cache.Contents:
    from isotach.backends.cpu import compiler

    threaded = unit.kind == "kernel" and tools.openmp
    if threaded and not discovery.current().openmp:
        raise _NoOpenMP  # Another process has found out meanwhile.
    try:
        binary = compiler.compile_source(tools, unit.kind, _flags(unit), unit.source, unit.name)
    except BuildError as error:
        if threaded and "kernel.c:" not in str(error) and _lacks_openmp(tools):
            raise _NoOpenMP from None
        raise
    facts = {"needs": list(tools.needs_for(unit.kind)), "cpu": tools.cpu, "compiler": tools.version}
    return cache.Contents({f"{unit.kind}.so": binary, f"{unit.kind}.c": unit.source.encode()}, facts)


def _lacks_openmp(tools: Toolchain) -> bool:
    from isotach.backends.cpu import compiler

    def trial() -> cache.Contents:
        return cache.Contents({}, {"works": compiler.openmp_works(tools)})

    try:
        verdict = cache.obtain(toolchain.openmp_key(tools.request, tools.identity), trial, "OpenMP")
    except BuildError:
        return False
    return not verdict.facts["works"]
