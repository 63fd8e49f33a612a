"""Name each kernel after the stencils and functions whose statements it ended up with."""

from __future__ import annotations

from dataclasses import replace

from isotach.ir import Block, Kernel, Program, Stmt, Store, visit


def name_kernels(optimised: Program, original: Block) -> Program:
    """The passes keep the very objects that are the statements' locations, and so those tell."""
    origins = {
        id(stmt.loc): kernel.name
        for kernel in visit.outer_statements(original)
        if isinstance(kernel, Kernel)
        for stmt in visit.statements(kernel.body)
        if stmt.loc is not None
    }

    def named(stmt: Stmt) -> Stmt:
        if not isinstance(stmt, Kernel):
            return visit.map_blocks(stmt, lambda block: map(named, block))
        found = (origins.get(id(s.loc)) for s in visit.statements(stmt.body) if isinstance(s, Store))
        return replace(stmt, name="+".join(dict.fromkeys(filter(None, found))) or stmt.name)

    return replace(optimised, body=tuple(map(named, optimised.body)))
