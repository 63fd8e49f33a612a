"""The `isotach` command. Each module here is one command, with `configure(parser)` and `run(arguments)`."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence

from isotach.cli import cache, diff, doctor, replay, run

_COMMANDS = {"run": run, "doctor": doctor, "cache": cache, "diff": diff, "replay": replay}


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status: 0, or 1 if a check fails, or 2 for bad input."""
    parser = _parser()
    arguments = parser.parse_args(argv)
    if arguments.version:
        from importlib.metadata import version

        print("isotach", version("isotach"))
        return 0
    if arguments.command is None:
        parser.print_help()
        return 0
    try:
        status: int = _COMMANDS[arguments.command].run(arguments)
        if not sys.stdout.closed:  # by a script that was run
            sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # As in `isotach cache list | head`.
        return 1
    except (ValueError, OSError) as error:
        print(f"isotach {arguments.command}: error: {error}", file=sys.stderr)
        return 2
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("isotach", description="A compiler for weather and climate models.")
    parser.add_argument("--version", action="store_true", help="show the version")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, module in _COMMANDS.items():
        module.configure(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    return parser
