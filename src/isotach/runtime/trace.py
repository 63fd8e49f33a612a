"""Recording every stage of every compilation in ISOTACH_TRACE_DIR, for `isotach diff`.

    if recording := trace.start(name):
        recording.stage("front end", lines)

While a trace is on, the pipeline must run its passes even where the cache would spare them.
"""

from __future__ import annotations

import fcntl
import itertools
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator

from isotach import log
from isotach.errors import Location

FORMAT = 1
RANK_FOLDER = re.compile(r"rank-(\d+)(?:\.(\d+))?")
PROGRAM_FILE = re.compile(r"(\d{4,})-[\w.-]*\.jsonl")
SUMS_FILE = "sums.jsonl"

Line = tuple[str, Location | None]

_RANK_VARIABLES = (
    "OMPI_COMM_WORLD_RANK",
    "PMIX_RANK",
    "PMI_RANK",
    "MV2_COMM_WORLD_RANK",
    "PALS_RANKID",
    "ALPS_APP_PE",
    "FLUX_TASK_RANK",
    "SLURM_PROCID",
)
_claimed: dict[tuple[str, int, int], tuple[str, Iterator[int]]] = {}


class Recording:
    """One compilation: a file with a header, then a line of JSON for each stage as it ends."""

    def __init__(self, path: str, name: str) -> None:
        self._path = path
        _append(self._path, {"format": FORMAT, "program": name})

    def stage(self, name: str, lines: str | Iterable[Line]) -> None:
        """Record a stage's text: plain, or as lines paired with the user's source locations."""
        pairs = [(lines, None)] if isinstance(lines, str) else lines
        rows = [[line, _place(location)] for text, location in pairs for line in text.splitlines()]
        _append(self._path, {"stage": name, "lines": rows})


def enabled() -> bool:
    return bool(os.environ.get("ISOTACH_TRACE_DIR"))


def start(name: str) -> Recording | None:
    """Begin to record one compilation of the program `name`; None if tracing is off."""
    if (claimed := _claim()) is None:
        return None
    folder, numbers = claimed
    label = re.sub(r"[^A-Za-z0-9_.-]", "_", name)[:80]
    return Recording(os.path.join(folder, f"{next(numbers):04d}-{label}.jsonl"), name)


def record_sum(kernel: str, field: str, checksum: str, location: Location | None) -> None:
    """Add to this rank's checksums: a file with a header, then a line of JSON for each."""
    if claimed := _claim():
        if not os.path.exists(path := os.path.join(claimed[0], SUMS_FILE)):
            _append(path, {"format": FORMAT})
        _append(path, {"kernel": kernel, "field": field, "checksum": checksum, "place": _place(location)})


def _claim() -> tuple[str, Iterator[int]] | None:
    """This process's folder, and the numbers for its compilations."""
    if not enabled():
        return None
    root = os.path.abspath(os.path.expanduser(os.environ["ISOTACH_TRACE_DIR"]))
    owner = (root, rank(), os.getpid())
    try:
        if owner not in _claimed or not os.path.isdir(_claimed[owner][0]):
            _claimed[owner] = _claim_folder(root), itertools.count(1)
    except OSError as error:
        _warn(error)
        return None
    return _claimed[owner]


def _append(path: str, record: dict[str, object]) -> None:
    try:
        with open(path, "a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")
    except OSError as error:
        _warn(error)


def rank() -> int:
    """This process's MPI rank, or 0. Never starts MPI."""
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is not None and mpi.Is_initialized() and not mpi.Is_finalized() and mpi.COMM_WORLD.Get_size() > 1:
        return int(mpi.COMM_WORLD.Get_rank())
    values = (os.environ.get(variable, "") for variable in _RANK_VARIABLES)
    return next((int(value) for value in values if value.isdecimal()), 0)


def _claim_folder(root: str) -> str:
    """This rank's folder, emptied of an earlier run. If a live process has it, the next free one."""
    for suffix in itertools.count():
        folder = os.path.join(root, f"rank-{rank()}" + (f".{suffix}" if suffix else ""))
        os.makedirs(folder, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)  # Stays open, to hold the lock until the process ends.
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            continue
        except OSError:
            os.close(descriptor)
        break
    for name in os.listdir(folder):
        if PROGRAM_FILE.fullmatch(name) or name == SUMS_FILE:
            os.unlink(os.path.join(folder, name))
    return folder


def _place(location: Location | None) -> list[object] | None:
    # The source line goes along: the file may have changed, or be elsewhere, when traces are compared.
    return None if location is None else [location.file, location.line, location.text.strip()]


def _warn(error: OSError) -> None:
    log.warn_once("trace", f"Isotach cannot write its trace ({error}). Check ISOTACH_TRACE_DIR.")
