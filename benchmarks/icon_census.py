"""Compile every program and operator of icon4py's dycore and diffusion packages, and say which fail.

    python -m benchmarks.icon_census [--run] [--embedded] [pattern]

Each gets random arguments on a small mesh with missing neighbours. `--run` also compares the cpu backend with
the reference, and `--embedded` compares the reference with GT4Py's embedded mode, wherever that can run.
"""

import argparse
import collections
import importlib
import pkgutil
import sys
import warnings
from fnmatch import fnmatchcase

import gt4py.next as gtx
import numpy as np
from gt4py.next.type_system import type_specifications as ts
from icon4py.model.common import dimension as dims

import isotach as it

PACKAGES = ("icon4py.model.atmosphere.dycore", "icon4py.model.atmosphere.diffusion")
POINTS = 24  # along each horizontal dimension
LEVELS, MARGIN = 20, 4  # the domain keeps this far from the top and the bottom
WIDTHS = {"E2C": 2, "E2V": 2, "C2E": 3, "C2V": 3, "C2E2C": 3, "E2C2EO": 5, "C2E2C2E": 9, "C2E2C2E2C": 9}
WIDTHS |= {"V2C": 6, "V2E": 6, "V2E2V": 6, "E2C2V": 4, "E2C2E": 4, "C2E2CO": 4}
CHOICES = {"rayleigh_type": 2, "divdamp_type": 32, "divdamp_order": 24, "type_shear": 2, "igradp_method": 3}


def operators(packages=PACKAGES):
    """All that the packages define, by name."""
    found = {}
    for package in packages:
        path = importlib.import_module(package).__path__
        for module in pkgutil.walk_packages(path, f"{package}."):
            for name, value in vars(importlib.import_module(module.name)).items():
                is_operator = type(value).__name__ in ("Program", "FieldOperator")
                if is_operator and value.definition.__module__ == module.name:
                    found[f"{module.name.rpartition('.')[2]}.{name}"] = value
    return found


def tables(rng):
    provider = {}
    for name, width in WIDTHS.items():
        offset = getattr(dims, name)
        table = rng.integers(0, POINTS, (POINTS, width), np.int32)
        if width == 6:
            table[::5, -1] = -1
        provider[name] = gtx.as_connectivity(list(offset.target), offset.source, table)
    return provider


def integer(name):
    """A plausible value for a bound, a level or a switch."""
    if name in CHOICES:
        return CHOICES[name]
    if name.startswith("vertical_start"):
        return MARGIN
    if name.startswith(("vertical_end", "nlev", "n_lev", "surface", "last_inner")):
        return LEVELS - MARGIN
    if any(word in name for word in ("flat", "damping", "nrdmax", "kstart", "nshift")):
        return MARGIN + 3
    if name.startswith("horizontal") and name.endswith(("start", "end")):
        return 1 if name.endswith("start") else POINTS - 1
    return POINTS - 4 if "end" in name or "halo" in name else 5


def sample(name, kind, rng, pointwise=False):
    if isinstance(kind, ts.TupleType):
        return tuple(sample(name, item, rng, pointwise) for item in kind.types)
    if pointwise:
        kind = ts.FieldType([dims.CellDim, dims.KDim], kind)
    if isinstance(kind, ts.ScalarType):
        dtype = np.dtype(str(kind))
        return dtype.type(integer(name) if dtype.kind == "i" else rng.uniform(0.5, 1.5))
    dtype = np.dtype(str(kind.dtype))
    levels = LEVELS + (name == "vect_a")  # it has no domain to keep it from the last level
    shape = [levels if dim == dims.KDim else WIDTHS.get(dim.value, POINTS) for dim in kind.dims]
    data = rng.uniform(0.5, 1.5, shape) if dtype.kind == "f" else rng.integers(0, 2, shape)
    return gtx.as_field(kind.dims, data.astype(dtype))


def arguments(operator, flags=True):
    """The keywords of a call; the same each time."""
    rng = np.random.default_rng(0)
    if hasattr(operator, "past_stage"):
        params = operator.past_stage.past_node.params
        kwargs = {str(param.id): sample(str(param.id), param.type, rng) for param in params}
    else:
        signature = operator.foast_stage.foast_node.type.definition
        is_scan = "axis" in operator.definition_stage.attributes
        kinds = [*signature.pos_or_kw_args.items(), ("out", signature.returns)][is_scan:]
        kwargs = {name: sample(name, kind, rng, is_scan) for name, kind in kinds}
        inner = dict.fromkeys(dims.horizontal_dims(), (1, POINTS - 1)) | {
            dims.KDim: (MARGIN, LEVELS - MARGIN)
        }
        boxes = [
            {dim: inner[dim] for dim in out.domain.dims if dim in inner} for out in fields(kwargs["out"])
        ]
        kwargs["domain"] = boxes[0] if all(box == boxes[0] for box in boxes) else tuple(boxes)
    kwargs |= {name: flags for name, value in kwargs.items() if isinstance(value, np.bool_)}
    return kwargs | {"offset_provider": tables(rng)}


def fields(value):
    if isinstance(value, tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        return [field for item in items for field in fields(item)]
    return [value] if hasattr(value, "ndarray") else []


def results(call, operator, flags):
    kwargs = arguments(operator, flags)
    call(**kwargs)
    return [field.ndarray for field in fields(kwargs)]


def compare(got, expected):
    pairs = list(zip(got, expected, strict=True))
    if all(np.array_equal(a, b, equal_nan=True) for a, b in pairs):
        return "identical"
    # exp, log and pow are each backend's own.
    tolerance = 1e-12 if all(a.dtype != np.float32 for a in got) else 1e-5
    close = all(np.allclose(1.0 * a, 1.0 * b, tolerance, tolerance, equal_nan=True) for a, b in pairs)
    return "close" if close else "FAILED: the results differ"


def examine(operator, options):
    """What became of one operator at each step."""
    compiled, reference = it.mesh.compile(operator, options.backend), it.mesh.compile(operator, "numpy")
    compiled.lower(**arguments(operator)).compile()
    yield "compiled"
    for flags in (True, False) if options.run or options.embedded else ():
        try:
            expected = results(reference, operator, flags)
        except ValueError as error:
            yield f"not run: the made-up arguments do not fit ({error})"
            return
        if options.run:
            yield f"{options.backend} and reference: {compare(results(compiled, operator, flags), expected)}"
        if options.embedded:
            try:
                with warnings.catch_warnings(action="ignore"):
                    theirs = results(operator, operator, flags)
            except Exception:
                yield "GT4Py's embedded mode cannot run it"
            else:
                yield f"reference and GT4Py: {compare(expected, theirs)}"
        if not any(value is flags for value in arguments(operator, flags).values()):
            return


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.icon_census", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="*")
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--package", action="append", help="look in this package instead")
    parser.add_argument("--run", action="store_true")
    parser.add_argument("--embedded", action="store_true")
    options = parser.parse_args()
    counts = collections.Counter()
    for name, operator in operators(options.package or PACKAGES).items():
        if not fnmatchcase(name, options.pattern):
            continue
        counts["programs" if hasattr(operator, "past_stage") else "operators"] += 1
        outcomes = []
        try:
            for outcome in examine(operator, options):
                outcomes.append(outcome)
        except Exception as error:
            outcomes.append(f"FAILED: ({type(error).__name__}: {error})")
        for outcome in dict.fromkeys(outcomes):
            counts[outcome.partition(" (")[0]] += 1
            if "FAILED" in outcome or outcome.startswith("not run"):
                print(f"{name}: {outcome}", flush=True)
    for outcome, count in counts.items():
        print(f"{count:5} {outcome}")
    return any("FAILED" in outcome for outcome in counts)


if __name__ == "__main__":
    sys.exit(main())
