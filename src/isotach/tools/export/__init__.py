"""`it.export`: a compiled callable as a library for Fortran and C, which needs no Python."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from isotach.runtime.binding import EXPORTING
from isotach.runtime.compiled import Compiled
from isotach.runtime.dispatch import Dispatcher
from isotach.tools.export import text
from isotach.tools.export.configuration import fixed_values
from isotach.tools.export.files import sources
from isotach.tools.export.interface import Interface
from isotach.tools.export.variants import variants_of


def export(
    target: Any,
    args: Sequence[Any],
    folder: str | os.PathLike[str],
    name: str | None = None,
    kwargs: Mapping[str, Any] | None = None,
) -> Path:
    """Write the sources of a library that does what `target(*args, **kwargs)` does, and give their folder.

    Nothing is run or compiled. What needs Python raises CompileError, and then nothing is written.
    """
    if not isinstance(target, Compiled):
        hint = " Wrap it in isotach.program first." if callable(target) else ""
        raise TypeError(f"export takes a stencil, program or operator, not {type(target).__name__}.{hint}")
    if not isinstance(args, tuple | list):
        raise TypeError(f"export takes the call's arguments as a tuple, not {type(args).__name__}")
    if not isinstance(kwargs, Mapping | None):
        raise TypeError(f"export takes the call's keywords as a dict, not {type(kwargs).__name__}")
    token = EXPORTING.set(True)
    try:
        # A library gives no warnings, whatever this process does with them.
        with np.errstate(all="ignore"):
            own, routed, keywords = target.route(tuple(args), dict(kwargs or {}))
            name = text.library_name(text.identifier(own.name) if name is None else name)
            # A dispatcher of its own, so that earlier calls have no say in what is written.
            call = Dispatcher(own.tracer, name=own.name, fma=own.fma).bind(routed, keywords)
    finally:
        EXPORTING.reset(token)
    interface = Interface(call, leading=len(routed) - len(args))
    variants = variants_of(interface, own.fma)
    files = sources(name, interface, variants, fixed_values(interface, target), own.fma)
    path = Path(folder)
    for relative, contents in files.items():
        (path / relative).parent.mkdir(parents=True, exist_ok=True)
        (path / relative).write_text(contents, encoding="utf-8", newline="\n")
    return path
