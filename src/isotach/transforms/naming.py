"""Name and place each kernel after the stencils and functions whose statements it ended up with."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from isotach.ir import Block, Kernel, Program, Stmt, Store, visit


def name_kernels(optimised: Program, original: Block) -> Program:
    """The passes keep the very objects that are the statements' locations, and so those tell."""
    origins = {
        id(stmt.loc): kernel
        for kernel in visit.outer_statements(original)
        if isinstance(kernel, Kernel)
        for stmt in visit.statements(kernel.body)
        if stmt.loc is not None
    }

    def stores(kernel: Kernel) -> list[Store]:
        return [s for s in visit.statements(kernel.body) if isinstance(s, Store) and id(s.loc) in origins]

    def sources(kernel: Kernel) -> dict[int, Kernel]:
        return {id(origins[id(store.loc)]): origins[id(store.loc)] for store in stores(kernel)}

    kernels = [stmt for stmt in visit.outer_statements(optimised.body) if isinstance(stmt, Kernel)]
    found = {id(kernel): sources(kernel) for kernel in kernels}
    pieces = Counter(source for kernel in kernels for source in found[id(kernel)])

    def named(stmt: Stmt) -> Stmt:
        if not isinstance(stmt, Kernel):
            return visit.map_blocks(stmt, lambda block: map(named, block))
        if not (own := list(found[id(stmt)].values())):
            return stmt
        # A stencil in one piece stands where it is defined or called; each of several pieces where it starts.
        location = own[0].loc if pieces[id(own[0])] == 1 else stores(stmt)[0].loc
        return replace(stmt, name="+".join(dict.fromkeys(kernel.name for kernel in own)), loc=location)

    return replace(optimised, body=tuple(map(named, optimised.body)))
