"""Run a saved cutout, check its results and time it."""

from __future__ import annotations

import argparse

from isotach.cli.cache import parse_size


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="CUTOUT", help="a file that a cutout's save() wrote")
    parser.add_argument("--backend", help="default: the one that it was cut on")
    parser.add_argument("--seconds", type=float, default=0.2, help="how long to time it (default: 0.2)")
    parser.add_argument(
        "--max-size",
        type=parse_size,
        metavar="SIZE",
        help="refuse a larger one (default: half of the memory)",
    )


def run(arguments: argparse.Namespace) -> int:
    import statistics

    from isotach import backends
    from isotach.tools import units
    from isotach.tools.cutout import archive
    from isotach.tools.cutout.replay import replay

    if not 0 <= arguments.seconds < float("inf"):
        raise ValueError(f"--seconds must be 0 or more, not {arguments.seconds}")
    backend = arguments.backend and backends.canonical(arguments.backend)
    reproducer = archive.read(arguments.file, arguments.max_size)
    outcome = replay(reproducer, backend, arguments.seconds)
    origin = f" ({reproducer.location})" if reproducer.location else ""
    lines = [f"{reproducer.program.name}{origin}, cut on {reproducer.backend}, run on {outcome.backend}"]
    lines += [f"MISMATCH in {path}: {fault}" for path, fault in outcome.mismatches.items()]
    if not outcome.mismatches:
        how = (
            f"to rounding ({outcome.inexact} may differ between backends)"
            if outcome.inexact
            else "bit for bit"
        )
        lines.append(f"OK: {', '.join(reproducer.after) or 'no outputs'} reproduced {how}")
    if times := outcome.seconds:
        lines.append(
            f"{units.duration(statistics.median(times))} a call "
            f"(best {units.duration(min(times))}, {units.counted(len(times), 'sample')})"
        )
    print("\n".join(map(units.printable, lines)))
    return int(bool(outcome.mismatches))
