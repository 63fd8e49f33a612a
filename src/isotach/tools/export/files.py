"""All files of an exported library, by their paths in its folder."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from isotach.backends.cpu.toolchain import INCLUDE, SEMANTIC_FLAGS
from isotach.runtime import native
from isotach.tools.export import c, fortran, text
from isotach.tools.export.dummies import dummies_of
from isotach.tools.export.interface import Interface
from isotach.tools.export.variants import Variant


def sources(
    name: str, interface: Interface, variants: Sequence[Variant], fixed: Sequence[str], fma: bool
) -> dict[str, str]:
    dummies = dummies_of(name, interface)
    texts = dict.fromkeys(kernel for variant in variants for kernel in variant.kernels)
    kernels = {source: f"{name}_kernel_{number}" for number, source in enumerate(texts)}
    units = {f"src/{name}_plans.c": c.plans(name, dummies, variants, kernels)}
    for source, symbol in kernels.items():
        units[f"src/{symbol}.c"] = text.filled("kernel.c.in", symbol=symbol, source=source)
    headers = [*sorted(Path(INCLUDE).glob("isotach_*.h")), *sorted(text.TEMPLATES.glob("isotach_*.h"))]
    libraries = [library for library in ("lapack", "blas") if library in dummies.headers]
    build = {
        "name": name,
        "flags": " ".join(SEMANTIC_FLAGS),
        "contract": "fast" if fma else "off",
        "libraries": "".join(f" -l{library}" for library in libraries),
        "packages": " ".join(libraries).upper(),
        "plans": next(iter(units)),
    }
    return {
        f"{name}.h": c.header(name, dummies, fixed),
        f"{name}.f90": fortran.module(name, dummies),
        "Makefile": text.filled("Makefile.in", **build, sources=" \\\n    ".join(units)),
        "CMakeLists.txt": text.filled("CMakeLists.txt.in", **build, sources="\n    ".join(units)),
        "src/isotach_core.h": native.amalgamation("../core/core.c"),
        "src/isotach_host.h": (text.TEMPLATES / "host.c").read_text(encoding="utf-8"),
        **{f"src/{path.name}": path.read_text(encoding="utf-8") for path in headers},
        **units,
    }
