"""A program that holds every kind of statement and every structural node."""

from isotach import ir
from isotach.errors import Location
from isotach.ir import build as b


def everything(temporary="%t.1", local="%x.1", kernel="smooth", argument="state.u", number=-0.0, line=3):
    i, n, step, dt = b.var("%i"), b.var("%n"), b.var("%step"), b.var("dt", "float64")
    x, size, here = b.var(local, "float64"), b.size(argument, 0), Location("model.py", line)

    def u(index):
        return b.load(argument, "float64", [index])

    neighbour = b.cast(b.load("table", "int32", [i, n]), "int64")
    gathered = u(b.checked(neighbour, size, argument))
    total = b.reduce("add", "%n", b.ZERO, b.const(3), gathered, b.compare("ge", neighbour, 0), lanes=2)
    large, z = b.op("gt", x, dt), b.load("z", "complex128", [])
    shared = (u(i - 1) + u(i + 1)) * dt
    points = (
        ir.Assign(local, b.blend(b.op("isnan", shared), b.const(number, "float64"), shared - (x0 := u(i)))),
        ir.While(large, (ir.Assign(local, x * dt), ir.If(large, (ir.Continue(),), (ir.Break(),)))),
        ir.Store(temporary, (i,), b.select(large, total, x0), loc=here),
    )
    inner = (
        ir.Allocate(temporary, (size,)),
        ir.Parallel((ir.Axis("%i", b.ONE, size - 1),), points),
        ir.Store("z", (), b.complex_(b.imag(z) + b.real(z), b.load(temporary, "float64", [1]))),
    )
    args = (ir.BufferRef(argument), step, ir.ObjectRef("log"))
    body = (
        ir.Kernel(kernel, inner),
        ir.Rebind((argument, "old"), ("old", argument)),
        ir.HostCall("callback", 0, "report", args, (ir.ObjectRef("%reply"),), reason="it prints"),
        ir.Fetch(1, scalars=(b.var("dt@1", "float32"),)),
    )
    positive = ir.Require(b.op("gt", dt, b.const(0.1, "float64")), "ValueError", "too\nshort")
    buffers = (
        ir.Buffer(argument, "float64", 1, order=(0,), dense=True),
        ir.Buffer("old", "float64", 1),
        ir.Buffer("table", "int32", 2, order=(1, 0)),
        ir.Buffer("z", "complex128", 0),
        ir.Buffer(temporary, "float64", 1, "temporary"),
    )
    loop = ir.For(ir.Axis("%step", b.ZERO, b.const(2)), body, backward=True)
    return ir.Program("model", buffers, (dt,), (positive, loop, ir.Return(ir.BufferRef("old"))), ("log",))


def doubling(levels):
    """An expression with `2 ** levels` paths."""
    value = b.var("x", "float64")
    for _ in range(levels):
        value = value * value
    return ir.Program("deep", (), (b.var("x", "float64"),), (ir.Return(value),))
