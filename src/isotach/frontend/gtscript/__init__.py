"""The GTScript front end.

`analysis.check` lists its stages. To put a stencil call into other IR, with `placement` and `lowering`:

    origins = choose_origins(checked, origin, attached)      # a frozen stencil has .origin and .domain
    domain = default_domain(checked, shapes, origins, ends)  # if the call gives none
    for holds, message, field in requirements(checked, shapes, origins, domain): ...
    statements, temporaries = inline(checked, fields, scalars, origins, domain, names, register, name)

Only `used_fields` and `used_scalars` need entries. A direct call takes this same path, in `calls.Call`.
"""

from isotach.frontend.gtscript.factory import stencil
from isotach.frontend.gtscript.stencils import FrozenStencil, LazyStencil, Stencil

__all__ = ["FrozenStencil", "LazyStencil", "Stencil", "stencil"]
