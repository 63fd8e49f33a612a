"""From C source to shared objects, through the cache."""

from __future__ import annotations

import shlex
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from isotach import cache, log
from isotach.backends.cpu import target, toolchain
from isotach.backends.cpu.affinity import cores
from isotach.backends.cpu.toolchain import NoCompilerError, Toolchain
from isotach.cache import scratch
from isotach.cache.keys import family_of, is_id, kind_of, variant_id
from isotach.errors import BuildError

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


def build(units: Sequence[Unit]) -> list[Built]:
    """One Built for each unit, compiling in parallel whatever the cache lacks.

    Raises NoCompilerError, BuildError, or in mode `require` CacheMissError.
    """
    if not units:
        return []
    try:
        tools = toolchain.current()
    except (NoCompilerError, BuildError) as trouble:
        return [_without_compiler(unit, trouble) for unit in units]
    try:
        return _build_with(tools, units)
    except _NoOpenMP:
        return _build_with(tools._replace(openmp=False), units)


def fetch(keys: Sequence[str]) -> list[Built] | None:
    """The units that once had these keys, as the present toolchain builds them; None if any is missing."""
    if not keys:
        return []
    if not all(map(is_id, keys)):
        return None
    try:
        tools = toolchain.current()
    except (NoCompilerError, BuildError):
        entries = [_best_variant(key) for key in keys]
    else:
        entries = [cache.get(variant_id(family_of(key), tools.parts(kind_of(key)))) for key in keys]
    found = [Built(entry) for entry in entries if entry is not None]
    return found if len(found) == len(keys) else None


def is_built(units: Sequence[Unit]) -> bool:
    """Whether `build` would compile nothing."""
    return fetch([_key(unit, {}).id for unit in units]) is not None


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


def _build_with(tools: Toolchain, units: Sequence[Unit]) -> list[Built]:
    keys = [_key(unit, tools.parts(unit.kind)) for unit in units]
    distinct: dict[cache.Key, Unit] = {}
    for key, unit in zip(keys, units, strict=True):
        distinct.setdefault(key, unit)
    entries = {key: entry for key in distinct if (entry := cache.get(key))}
    if misses := {key: unit for key, unit in distinct.items() if key not in entries}:
        entries |= _build_misses(tools, misses)
    return [Built(entries[key]) for key in keys]


def _build_misses(tools: Toolchain, misses: dict[cache.Key, Unit]) -> dict[cache.Key, cache.Entry]:
    if cache.mode() == "require":
        # A kernel says more about what changed than the runtime does.
        key = min(misses, key=lambda key: key.kind != "kernel")
        raise cache.miss_error(key, misses[key].name)
    scratch.sweep()
    entries = {}
    largest_first = sorted(misses, key=lambda key: -len(misses[key].source))
    queue = deque((key, len(misses) == 1) for key in largest_first)

    def work_on(key: cache.Key, wait: bool) -> None:
        # What another process is building goes to the back of the queue, so that ranks share the work.
        obtain = cache.obtain if wait else cache.try_obtain
        if entry := obtain(key, lambda: _compile(tools, misses[key]), misses[key].name):
            entries[key] = entry
        else:
            queue.append((key, True))

    _drain(queue, work_on)
    return entries


def _drain(queue: deque[tuple[cache.Key, bool]], work_on: Callable[[cache.Key, bool], None]) -> None:
    """Work through the queue on all available cores. The first error stops it, and is raised."""
    errors: list[BaseException] = []

    def worker() -> None:
        while not errors:
            try:
                job = queue.popleft()
            except IndexError:
                return
            try:
                work_on(*job)
            except BaseException as error:
                errors.append(error)

    threads = [threading.Thread(target=worker, daemon=True) for _ in range(min(len(queue), cores()) - 1)]
    for thread in threads:
        thread.start()
    worker()
    if not errors or isinstance(errors[0], Exception):  # Ctrl-C does not wait.
        for thread in threads:
            thread.join()
    if errors:
        raise errors[0]


def _compile(tools: Toolchain, unit: Unit) -> cache.Contents:
    from isotach.backends.cpu import compiler

    threaded = unit.kind == "kernel" and tools.openmp
    if threaded and not toolchain.current().openmp:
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
