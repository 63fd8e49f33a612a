"""Inspect, thin, export and import the cache."""

from __future__ import annotations

import argparse
import re
import time
from collections.abc import Callable, Mapping, Sequence

from isotach import cache
from isotach.cache import manage
from isotach.cache.store import PROBE_KIND

_DAY = 86400
_DEFAULT_AGE = 30 * _DAY
_AGE_UNITS = {"s": 1, "m": 60, "h": 3600, "d": _DAY, "w": 7 * _DAY, "": _DAY}
_SIZE_UNITS = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("", 1000), ("b", 1000), ("ib", 1024))
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(action=_info)
    actions = parser.add_subparsers(metavar="ACTION")

    def add(name: str, action: Callable[[argparse.Namespace], int], summary: str) -> argparse.ArgumentParser:
        subparser = actions.add_parser(name, help=summary, description=summary)
        subparser.set_defaults(action=action)
        return subparser

    add("info", _info, "show the folder, the mode, and counts and sizes by kind")
    listing = add("list", _list, "list the entries")
    listing.add_argument("--kind", help="only this kind: kernel, runtime, plan, tuning, probe, ...")
    add("verify", _verify, "check every entry against its checksums; exit 1 if any is damaged")
    prune = add("prune", _prune, "remove damaged and old entries; tuning records stay")
    prune.add_argument("--max-size", type=parse_size, metavar="SIZE", help="such as 500M or 2G")
    prune.add_argument("--max-age", type=_age, metavar="AGE", help="such as 12h or 7d; with no option, 30d")
    add("clear", _clear, "remove every entry, tuning records too")
    add("export", _export, "write every sound entry to a bundle").add_argument("file", metavar="FILE")
    add("import", _import, "check a bundle and add its entries").add_argument("file", metavar="FILE")


def run(arguments: argparse.Namespace) -> int:
    status: int = arguments.action(arguments)
    return status


def _info(arguments: argparse.Namespace) -> int:
    rows = manage.listing()
    table = [["folder", cache.directory()], ["mode", cache.mode()], ["total", _amount(rows)]]
    for kind in dict.fromkeys(row.kind for row in rows):
        table.append([f"  {kind}", _amount([row for row in rows if row.kind == kind])])
    _print_table(table)
    return 0


def _list(arguments: argparse.Namespace) -> int:
    table = [["KIND", "NAME", "SIZE", "LAST USED", "TARGET", "KEY"]]
    for row in manage.listing(arguments.kind):
        if arguments.kind or row.kind != PROBE_KIND:
            name = row.name if row.name.isprintable() else repr(row.name)
            used = time.strftime("%Y-%m-%d %H:%M", time.localtime(row.last_used))
            target = re.split("[: ]", row.toolchain.get("target", "-"))[0]
            table.append([row.kind, name or "-", _bytes(row.size), used, target, row.id])
    _print_table(table if len(table) > 1 else [["No entries."]])
    return 0


def _verify(arguments: argparse.Namespace) -> int:
    faults = manage.verify()
    damaged = {entry_id: fault for entry_id, fault in faults.items() if fault}
    for entry_id, fault in damaged.items():
        print(f"{entry_id}: {fault}")
    if damaged:
        print(
            f"Damaged: {len(damaged)} of {_entries(len(faults))}. None will be loaded; `prune` removes them."
        )
    else:
        print(f"Verified {_entries(len(faults))}: all sound.")
    return int(bool(damaged))


def _prune(arguments: argparse.Namespace) -> int:
    limited = arguments.max_size is not None or arguments.max_age is not None
    removed = manage.prune(arguments.max_size, arguments.max_age if limited else _DEFAULT_AGE)
    print(f"Removed {_amount(removed)}. Left: {_amount(manage.listing())}.")
    return 0


def _clear(arguments: argparse.Namespace) -> int:
    print(f"Removed {_amount(manage.clear())}.")
    return 0


def _export(arguments: argparse.Namespace) -> int:
    from isotach.cache.bundle import export_bundle

    exported = export_bundle(arguments.file)
    print(f"Exported {_entries(len(exported))} to {arguments.file}.")
    if (left_out := len(manage.listing()) - len(exported)) > 0:
        print(f"Left out as damaged: {_entries(left_out)}.")
    return 0


def _import(arguments: argparse.Namespace) -> int:
    from isotach.cache.bundle import import_bundle

    print(f"Imported {_entries(len(import_bundle(arguments.file)))} into {cache.directory()}.")
    return 0


def parse_size(text: str) -> int:
    return int(_quantity(text, _SIZE_UNITS, "a size such as 500M or 2G"))


def _age(text: str) -> float:
    return _quantity(text, _AGE_UNITS, "an age such as 90m, 12h or 7d")


def _quantity(text: str, units: Mapping[str, int], expected: str) -> float:
    match = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) *([a-z]*)", text.strip().lower())
    if not match or match[2] not in units:
        raise argparse.ArgumentTypeError(f"{text!r} is not {expected}")
    return float(match[1]) * units[match[2]]


def _entries(count: int) -> str:
    return "1 entry" if count == 1 else f"{count} entries"


def _amount(rows: Sequence[manage.Listing]) -> str:
    return f"{_entries(len(rows))}, {_bytes(sum(row.size for row in rows))}"


def _bytes(size: int) -> str:
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size} B"


def _print_table(rows: Sequence[Sequence[str]]) -> None:
    """One line a row, never wrapped, so that grep and awk can read it."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
