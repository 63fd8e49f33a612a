"""A generated model of FV3's size: its cold build, its warm start, and the cost of editing one stencil."""

import os
import re
import shlex
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import first_call, generate
from benchmarks.harness import Seconds, Table, import_text, in_new_process

EDITED = 100
MOST_WARM_STARTS = 3


class Workplace:
    """An empty cache, and a compiler that keeps count from outside."""

    def __init__(self, folder):
        self._folder = Path(folder)
        self._log, self._compiler = self._folder / "compiles", self._folder / "cc"
        note = f'case "$*" in *kernel.c*) echo >> {shlex.quote(str(self._log))};; esac'
        self._compiler.write_text(f'#!/bin/sh\n{note}\nexec {os.environ.get("CC") or "cc"} "$@"\n')
        self._compiler.chmod(0o755)

    def first_step(self, module, stencil=None):
        """What `first_call.model` reports, with the kernels compiled and the resulting fields."""
        self._log.write_text("")
        source, output = Path(module.__file__), self._folder / "fields.npy"
        environment = {"ISOTACH_CACHE_DIR": str(self._folder / "cache"), "CC": str(self._compiler)}
        facts = in_new_process(first_call.model, source.stem, source.parent, output, stencil, **environment)
        return facts | {"compiled": len(self._log.read_text()), "fields": np.load(output)}


def expected(module):
    """The step in plain Python. NumPy's `exp` and `log` would not do: their last bits tip branches."""
    air = first_call.seeded_air(module)
    module.Model(first_call.DOMAIN)(air, 1)
    return np.array([quantity.data for quantity in vars(air).values()])


def run(options):
    text, folder = generate.model(), options.folder / "generated"
    original, edited = (
        import_text("fv3", text, folder),
        import_text("fv3_edited", generate.model(EDITED), folder),
    )
    assignments = len(re.findall(r"^ +(?:t\d+|out\d+|flux|carry) = ", text, re.MULTILINE))
    table = Table(
        f"A model of {generate.STENCILS} stencils and {assignments:,} assignments: to the first step's end"
    )
    with tempfile.TemporaryDirectory() as home:
        workplace = Workplace(home)
        cold = workplace.first_step(original)
        starts = [
            workplace.first_step(original) for _ in range(max(1, min(options.rounds, MOST_WARM_STARTS)))
        ]
        edit = workplace.first_step(edited, f"stencil{EDITED}")
    warm = min(starts, key=lambda start: start["seconds"])
    for name, facts in (("cold", cold), ("warm", warm), ("one stencil edited", edit)):
        table.add(name, {"time": Seconds(facts["seconds"]), "kernels compiled": facts["compiled"]})
    table.check("cold", cold["fields"], expected(original))
    table.check("warm", warm["fields"], cold["fields"])
    table.check("edited", edit["fields"], expected(edited))
    table.target("Cold build", Seconds(cold["seconds"]), at_most=90)
    table.target("Warm start", Seconds(warm["seconds"]), at_most=3)
    table.target("Kernels compiled at a warm start", sum(start["compiled"] for start in starts), at_most=0)
    table.target("Kernels compiled after the edit", edit["compiled"], at_most=edit["holders"])
    table.notes.append(
        f"Times include all imports. The edited stencil is in {edit['holders']} of {edit['kernels']} kernels."
    )
    yield table
