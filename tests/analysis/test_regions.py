"""Which temporaries belong to one kernel."""

import pytest

from isotach.analysis.regions import find_regions
from isotach.ir import Assign, BufferRef, HostCall, Kernel
from tests.ir.shorthand import a, each, i, kernel, out, program, put, t, u

FIRST = kernel(each(put(t[i], a[i])), each(put(u[i], t[i])), each(put(out[i], u[i])))


@pytest.mark.parametrize(
    "user",
    [
        Kernel("next", (each(put(a[i], u[i])),)),
        Assign("x", u[0]),
        HostCall("library", 0, "f", (BufferRef("u"),)),
    ],
)
def test_a_temporary_that_anything_else_uses_is_not_private(user):
    assert find_regions(FIRST)[0][0].private == {"t", "u"}
    assert find_regions(program(*FIRST.body, user))[0][0].private == {"t"}
