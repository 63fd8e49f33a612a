"""A fault in a definition is reported at its line."""

import pytest

import isotach as it
from tests.mesh.generated import operator_from
from tests.mesh.meshes import Cell, Edge, K, Mesh

FAULTS = [
    ("return f + astype(f, float32)", "cannot combine a field of float64"),
    ("return astype(f, int32) * 0.5", "with a Python float"),
    ("return (f > 0.0) + (f > 1.0)", "'+' does not apply to a field of bool"),
    ("return f(C2E[0])", "reads along 'Edge'"),
    ("return g(C2E[3])", "there is no number 3"),
    ("return g(C2E)[E2CDim(0)]", "not the local dimension"),
    ("return g(C2E) * f(E2C)", "cannot have both"),
    ("return neighbor_sum(f, axis=C2EDim)", "cannot reduce"),
    ("return neighbor_sum(g(C2E))", "wrong arguments for 'neighbor_sum'"),
    ("return f(K + 0.25)", "a shift must be a whole number"),
    ("return f(1)", "is shifted by an offset"),
    ("return f(as_offset(Koff, f))", "as_offset needs integers"),
    ("return f[0]", "cannot be indexed"),
    ("return where(K > 0, f, f)", "concat_where"),
    ("return concat_where(f > 0.0, f, f)", "needs a condition on dimensions"),
    ("return concat_where(K > 0, (f, f), f)", "does not match"),
    ("return f if f > 0.0 else -f", "must be a boolean scalar"),
    ("if n > 0:\n    h = f\nreturn h", "assigned in only one branch"),
    ("if n > 0:\n    h = f\nelse:\n    h = (f, f)\nreturn h", "disagree on 'h'"),
    ("return missing", "'missing' is not defined"),
    ("return f.T", "has no attribute 'T'"),
    ("return print(f)", "'print' cannot be called"),
    ("return f * float32('a half')", "not a literal"),
    ("a, b = f, f, f", "cannot unpack"),
    ("f[0] = 1.0", "only names can be assigned"),
    ("while n > 0: pass", "cannot loop"),
    ("return operator(f, g, n)", "calls itself"),
]


def call(operator):
    m = Mesh()
    operator.lower(m.field(Cell, K), m.field(Edge, K), 1, out=m.field(Cell, K), offset_provider=m.tables)


@pytest.mark.parametrize(("body", "message"), FAULTS)
def test_fault(tmp_path, body, message):
    with pytest.raises(it.CompileError) as caught:
        call(operator_from(tmp_path, "f: Cells, g: Edges, n: int32", body.splitlines()))
    assert message in str(caught.value)
    assert caught.value.location.text.strip() == body.splitlines()[-1]


def test_the_call_chain_is_shown(tmp_path):
    helper = "@field_operator\ndef helper(f: Cells):\n    return f(K + f)\n"
    with pytest.raises(it.CompileError, match=r"(?s)f\(K \+ f\).*called from.*helper\(f\)"):
        call(operator_from(tmp_path, "f, g, n", ["return helper(f)"], helper))
    with pytest.raises(it.CompileError, match=r"'f' of 'helper' must be a field on \(Cell, K\)"):
        call(operator_from(tmp_path, "f, g, n", ["return helper(g)"], helper))


def test_a_value_must_be_returned(tmp_path):
    with pytest.raises(it.CompileError, match="must return a value"):
        call(operator_from(tmp_path, "f, g, n", ["if n > 0:", "    return f"]))
