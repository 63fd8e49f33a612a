"""Name the first stage, or the first kernel's numbers, at which two runs or ranks diverge."""

from __future__ import annotations

import argparse

_OTHERS_SHOWN = 10


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", metavar="TRACE_A", help="an ISOTACH_TRACE_DIR, or one rank's folder in it")
    parser.add_argument("second", metavar="TRACE_B", nargs="?", help="left out: compare the ranks of TRACE_A")
    parser.add_argument("--all", action="store_true", help="show every divergence in full")
    parser.add_argument(
        "--code", action="store_true", help="compare compilations even if there are checksums"
    )
    parser.add_argument(
        "--tail", action="store_true", help="line checksums up at their ends, as for a restart"
    )


def run(arguments: argparse.Namespace) -> int:
    from isotach.tools.diff import compare

    comparison = compare(arguments.first, arguments.second, arguments.code, arguments.tail)
    if not comparison.divergences:
        compared = (
            f"compilations: {comparison.programs}"
            if comparison.sums is None
            else f"checksums: {comparison.sums}"
        )
        print(f"The traces agree (pairs of ranks: {comparison.pairs}, {compared}).")
        return 0
    in_full = len(comparison.divergences) if arguments.all else 1
    print("\n\n".join(map(str, comparison.divergences[:in_full])))
    if others := comparison.divergences[in_full:]:
        print(f"\nFurther divergences, which --all shows in full: {len(others)}")
        for other in others[:_OTHERS_SHOWN]:
            print(f"  {other.second}: {other.headline}")
    return 1
