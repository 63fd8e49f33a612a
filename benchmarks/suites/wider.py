"""Stencils of other kinds than the six, so that tuning for those does not pass for a general result."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks import generate, wider
from benchmarks.harness import import_text
from benchmarks.stencils import Case
from benchmarks.suites.stencils import Workload, compare


@dataclass(frozen=True)
class SingleCase(Case):
    def arrays(self, domain, **options):
        return {name: a.astype(np.float32) for name, a in super().arrays(domain, **options).items()}


@dataclass(frozen=True)
class RemapCase(Case):
    def arrays(self, domain, **options):
        """Both sets of interfaces rise from 0 to 1 in every column."""
        arrays = super().arrays(domain, **options)
        for name in ("old", "fresh"):
            height = np.cumsum(arrays[name], axis=2) - arrays[name][:, :, :1]
            arrays[name] = height / height[:, :, -1:]
        return arrays | {"lev": np.zeros(arrays["q"].shape[:2], dtype=np.int64)}


@dataclass(frozen=True)
class CloudCase(Case):
    def arrays(self, domain, **options):
        """Broken cloud fills the lowest quarter of the levels, and the air above is clear."""
        arrays = super().arrays(domain, **options)
        is_low = np.arange(domain[2]) >= 0.75 * domain[2]
        return arrays | {"qc": np.maximum(arrays["qc"], 0.0) * is_low}


def physics(assignments, inputs, outputs, folder):
    name, text = f"physics_{assignments}", generate.physics(assignments, inputs, outputs)
    ranges = {f"in{n}": (0, 1) for n in range(inputs)}
    case = Case(import_text(name, text, folder).physics, ranges, tuple(f"out{n}" for n in range(outputs)))
    return Workload(case, name, text)


def workloads(folder):
    text = Path(wider.__file__).read_text()
    edges = Case(wider.edges, {"q": (0, 1), "cx": (-0.4, 0.4), "cy": (-0.4, 0.4)}, ("out",))
    remap = RemapCase(wider.remap, {"q": (0, 1), "old": (1, 2), "fresh": (1, 2)}, ("out",))
    sweep = Case(wider.sweep, {"t": (220, 300), "dp": (800, 1500)}, ("u_tend", "v_tend"), {"rdx": 1e-4})
    single = SingleCase(wider.single, {"q": (0, 0.01), "t": (250, 300), "p": (5e4, 1e5)}, ("out",))
    air = {"t": (255, 290), "qv": (0, 0.01), "qc": (-0.001, 0.001), "p": (5e4, 1e5)}
    clouds = CloudCase(wider.clouds, air, ("heating", "fallout"), {"dt": 30.0})
    return {
        "edges": Workload(edges, "wider", text),
        "remap": Workload(remap, "wider", text),
        "sweep": Workload(sweep, "wider", text, tolerance=1e-11),
        "single": Workload(single, "wider", text, {"literal_float_precision": 32}, tolerance=1e-5),
        "clouds": Workload(clouds, "wider", text),
        "physics": physics(500, 8, 4, folder),
    }


def run(options):
    for _, table in compare("Wider set", workloads(options.folder / "generated"), options):
        yield table
