"""A name of its own for each kernel of a plan."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from isotach.ir import Kernel, visit
from isotach.runtime.contract import access_path

_LONGEST = 64


def distinct_names(kernels: Sequence[Kernel]) -> Iterator[str]:
    """Namesakes get the first of the user's fields that they write, and then a number if need be."""
    given = Counter(kernel.name for kernel in kernels)
    names = [_with_field(kernel) if given[kernel.name] > 1 else kernel.name for kernel in kernels]
    totals, seen = Counter(names), Counter[str]()
    for name in names:
        seen[name] += 1
        yield f"{name}#{seen[name]}" if totals[name] > 1 else name


def stem(name: str) -> str:
    """Without what `distinct_names` has added."""
    return re.split("[:#]", name, maxsplit=1)[0]


def abridged(name: str) -> str:
    """For a table. Of many fused stencils, the last keeps its place and the first ones what room is left."""
    parts = stem(name).split("+")
    first, last = parts[:-1], name[len(stem(name)) - len(parts[-1]) :]
    while len(name) > _LONGEST and len(first) > 1:
        first.pop()
        name = "+".join([*first, "…", last])
    return name


def _with_field(kernel: Kernel) -> str:
    fields = [name for name in visit.buffers_written(kernel.body) if not name.startswith("%")]
    # Paths through a model's components are long, and their ends say the most.
    return f"{kernel.name}:{_member(access_path(fields[0]))}" if fields else kernel.name


def _member(path: str) -> str:
    owner = re.sub(r"(\._?(data|ndarray))+$", "", path)
    return owner.rpartition(".")[2]
