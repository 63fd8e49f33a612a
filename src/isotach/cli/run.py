"""Run an unedited script, with Isotach in place of GT4Py's compiled backends and NDSL's orchestration."""

from __future__ import annotations

import argparse
import builtins
import os
import runpy
import sys
import traceback
from importlib.machinery import SourceFileLoader
from types import ModuleType

from isotach import backends
from isotach.plugins import takeover


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "isotach run [--backend NAME] (SCRIPT | -m MODULE) [ARG ...]"
    parser.add_argument("--backend", default="cpu", choices=("cpu", *backends.GPUS), help="default: cpu")
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="a module, as for python -m")
    parser.add_argument("script", nargs=argparse.REMAINDER, help="the script, and its arguments")


def run(arguments: argparse.Namespace) -> int:
    is_module = arguments.module is not None
    command = [*arguments.module, *arguments.script] if is_module else arguments.script
    if command[:1] == ["--"]:
        command = command[1:]
    if not command:
        raise ValueError("name a script, or a module after -m")
    target = command[0]
    if not is_module and not os.path.isfile(target):
        raise ValueError(f"there is no script {target!r}")
    takeover.install(arguments.backend)
    sys.argv[:] = command
    if not sys.flags.safe_path:
        sys.path[0] = os.getcwd() if is_module else os.path.dirname(os.path.realpath(target))
    # It stays `__main__` to the end, for exit handlers and for the order in which objects are finalised.
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __cached__=None)
    try:
        if is_module:
            runpy._run_module_as_main(target)  # type: ignore[attr-defined]
        else:
            main.__file__ = os.path.abspath(target)
            main.__loader__ = loader = SourceFileLoader("__main__", main.__file__)
            exec(loader.source_to_code(loader.get_data(target), main.__file__), vars(main))
    except Exception as error:  # The script's own: it must not pass for bad input to this command.
        _report(error)
        return 1
    return 0


def _report(error: Exception) -> None:
    """As Python would, through the script's hook and without the frames that started the script."""
    trace = error.__traceback__
    for frame, _ in traceback.walk_tb(trace):
        if trace is None or frame.f_globals.get("__name__") not in (
            __name__,
            "runpy",
            "importlib._bootstrap",
            "importlib._bootstrap_external",
        ):
            break
        trace = trace.tb_next
    sys.excepthook(type(error), error.with_traceback(trace), trace)
