import pytest

from isotach import ir
from isotach.errors import InternalError
from isotach.ir import build as b
from isotach.ir.verify import verify
from isotach.transforms import outline
from tests.ir.samples import doubling, everything

I, X, HALF = b.var("%i"), b.var("x", "float64"), b.const(0.5, "float64")
AXIS = ir.Axis("%i", b.ZERO, b.ONE)
BUFFERS = (ir.Buffer("a", "float64", 1), ir.Buffer("m", "int8", 1), ir.Buffer("%t", "int8", 0, "temporary"))


def kernel(*body):
    return ir.Kernel("k", body)


def points(*body):
    return ir.Parallel((AXIS,), body)


def test_good_programs_pass():
    program = everything()
    for good in (program, doubling(5000), outline(program.body[1].body[0], program.buffer_table()).program):
        assert verify(good) is None


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        ([ir.Store("a", (b.ZERO,), HALF)], "cannot stand outside a kernel"),
        ([kernel(ir.Return())], "cannot stand in a kernel"),
        ([kernel(points(points()))], "cannot stand in a Parallel"),
        ([ir.For(AXIS, (kernel(ir.Break()),))], "in no loop"),
        ([kernel(points(ir.Store("a", (I, I), HALF)))], "rank 1, not 2"),
        ([kernel(points(ir.Store("m", (I,), HALF)))], "holds int8, not float64"),
        ([ir.Return(b.load("c", "int8", []))], "not declared"),
        ([ir.Return(b.size("a", 1))], "no dimension 1"),
        ([kernel(ir.Allocate("%t", ())), ir.Return(b.load("%t", "int8", []))], "before it is allocated"),
        ([ir.Allocate("%t", ()), ir.Return(ir.BufferRef("%t"))], "reaches Python"),
        ([ir.Allocate("a", (b.ONE,))], "is an argument"),
        ([kernel(ir.Assign("x", HALF)), ir.Return(X)], "read before it is assigned"),
        ([kernel(ir.Assign("x", HALF), points(ir.Assign("x", X + X)))], "read before it is assigned"),
        ([ir.For(AXIS, ()), ir.Return(I)], "read before it is assigned"),
        ([ir.For(AXIS, (ir.Assign("%i", b.ONE),))], "loop's variable"),
        ([ir.For(AXIS, (kernel(points()),))], "name of another variable"),
        ([ir.Assign("x", b.ONE), ir.Assign("x", HALF)], "is assigned float64"),
        ([ir.Assign("x", b.ONE), ir.Return(X)], "is read as float64"),
        ([ir.Return(ir.Expr("add", "float64", (HALF, b.ONE)))], "cannot give float64"),
        ([ir.If(b.ONE, ())], "condition is int64"),
        ([ir.Require(b.TRUE, "eval", "")], "no built-in exception"),
        ([ir.Rebind(("a",), ("m",))], "no permutation"),
        ([ir.Rebind(("a", "m"), ("m", "a"))], "differ in dtype"),
        ([ir.HostCall("library", 0, "f", writes=("a",))], "not among its operands"),
        ([ir.Return(ir.ObjectRef("o"))], "not bound"),
    ],
)
def test_faults_are_named(body, fault):
    with pytest.raises(InternalError, match=fault):
        verify(ir.Program("test", BUFFERS, (), tuple(body)))
