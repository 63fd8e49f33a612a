"""Report compiler, OpenMP, CPU target, cache, MPI and GPUs, and how to mend what is missing."""

from __future__ import annotations

import argparse

_COLOURS = {"ok": "green", "absent": "yellow", "problem": "bold red"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--check", action="store_true", help="exit with 1 if there is a problem")


def run(arguments: argparse.Namespace) -> int:
    from rich.console import Console
    from rich.text import Text

    from isotach.tools.doctor import examine

    console = Console(soft_wrap=True)
    problems = False
    for finding in examine():
        text = "\n".join(filter(None, [finding.summary, finding.remedy])).replace("\n", "\n" + " " * 23)
        status = (f"{finding.status:9}", _COLOURS[finding.status])
        console.print(Text.assemble((f"{finding.topic:14}", "bold"), status, text))
        problems |= finding.status == "problem"
    return int(problems and arguments.check)
