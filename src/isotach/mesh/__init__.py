"""Field operators on unstructured meshes, under the names of `gt4py.next`. docs/mesh.md describes them."""

from builtins import bool, float, int, tuple  # noqa: UP029
from typing import Any

import numpy as np
from numpy import float32, float64, int8, int16, int32, int64, uint8, uint16, uint32, uint64

from isotach.frontend.mesh.builtins import Builtin
from isotach.frontend.mesh.dimensions import (
    Dimension,
    DimensionKind,
    FieldOffset,
    NamedIndex,
    as_non_staggered,
    flip_staggered,
    is_staggered,
)
from isotach.mesh.domains import Domain, NamedRange, UnitRange, domain, unit_range
from isotach.mesh.fields import Connectivity, Dims, Field, as_connectivity, as_field, empty, full, ones, zeros
from isotach.mesh.operators import (
    GridType,
    Operator,
    compile,
    field_operator,
    program,
    scan_operator,
    wait_for_compilation,
)

abs = Builtin("abs")
arccos = Builtin("arccos")
arccosh = Builtin("arccosh")
arcsin = Builtin("arcsin")
arcsinh = Builtin("arcsinh")
arctan = Builtin("arctan")
arctanh = Builtin("arctanh")
cbrt = Builtin("cbrt")
ceil = Builtin("ceil")
cos = Builtin("cos")
cosh = Builtin("cosh")
exp = Builtin("exp")
floor = Builtin("floor")
fmod = Builtin("fmod")
gamma = Builtin("gamma")
isfinite = Builtin("isfinite")
isinf = Builtin("isinf")
isnan = Builtin("isnan")
log = Builtin("log")
maximum = Builtin("maximum")
minimum = Builtin("minimum")
neg = Builtin("neg")
power = Builtin("power")
sin = Builtin("sin")
sinh = Builtin("sinh")
sqrt = Builtin("sqrt")
tan = Builtin("tan")
tanh = Builtin("tanh")
trunc = Builtin("trunc")
neighbor_sum = Builtin("neighbor_sum")
max_over = Builtin("max_over")
min_over = Builtin("min_over")
where = Builtin("where")
concat_where = Builtin("concat_where")
broadcast = Builtin("broadcast")
astype = Builtin("astype")
as_offset = Builtin("as_offset")

IndexType = int32
# GT4Py's back ends, by the names of ours that stand for them.
gtfn_cpu, gtfn_gpu, itir_python = "cpu", "cuda", "numpy"


def is_scalar_type(value: Any) -> bool:
    return isinstance(value, int | float | np.number | np.bool_)


from isotach.mesh import experimental  # noqa: E402  (it takes its names from here)

__all__ = [
    "Connectivity",
    "Dimension",
    "DimensionKind",
    "Dims",
    "Domain",
    "Field",
    "FieldOffset",
    "GridType",
    "IndexType",
    "NamedIndex",
    "NamedRange",
    "Operator",
    "UnitRange",
    "abs",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctanh",
    "as_connectivity",
    "as_field",
    "as_non_staggered",
    "as_offset",
    "astype",
    "bool",
    "broadcast",
    "cbrt",
    "ceil",
    "compile",
    "concat_where",
    "cos",
    "cosh",
    "domain",
    "empty",
    "exp",
    "experimental",
    "field_operator",
    "flip_staggered",
    "float",
    "float32",
    "float64",
    "floor",
    "fmod",
    "full",
    "gamma",
    "gtfn_cpu",
    "gtfn_gpu",
    "int",
    "int8",
    "int16",
    "int32",
    "int64",
    "is_scalar_type",
    "is_staggered",
    "isfinite",
    "isinf",
    "isnan",
    "itir_python",
    "log",
    "max_over",
    "maximum",
    "min_over",
    "minimum",
    "neg",
    "neighbor_sum",
    "ones",
    "power",
    "program",
    "scan_operator",
    "sin",
    "sinh",
    "sqrt",
    "tan",
    "tanh",
    "trunc",
    "tuple",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "unit_range",
    "wait_for_compilation",
    "where",
    "zeros",
]
