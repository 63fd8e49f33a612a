"""Brief ways to write small kernels. A buffer's name gives its type, and `t`, `u` and `v` are temporaries."""

from isotach.analysis.stages import Access, Stage
from isotach.ir import Allocate, Axis, Buffer, Kernel, Parallel, Program, Store, build, visit
from isotach.transforms import optimise, outline

i, j, k, n = build.var("%i"), build.var("%j"), build.var("%k"), build.var("n")
ROW, INNER = Axis("%i", build.ZERO, n), Axis("%i", build.ONE, n - 1)
COLUMNS, LEVELS = Axis("%j", build.ZERO, n), Axis("%k", build.ONE, n)


class Array:
    def __init__(self, name, dtype="float64"):
        self.name, self.dtype = name, dtype

    def __getitem__(self, indices):
        return build.load(self.name, self.dtype, indices if isinstance(indices, tuple) else (indices,))


a, b, c, out, t, u, v = map(Array, ("a", "b", "c", "out", "t", "u", "v"))
wet, table = Array("wet", "bool"), Array("table", "int64")


def real(number):
    return build.const(number, "float64")


def above(value, limit):
    return build.op("gt", value, real(limit))


def costly(value):
    """Enough work for a branch to be worth keeping."""
    for step in range(1, 9):
        value = build.op("div", real(step), value + real(1))
    return value


def put(element, value):
    return Store(element.value, element.args, value)


def access(element):
    return Access(element.value, element.args)


def each(*body, over=(ROW,)):
    return Parallel(over, body)


def stage(*body, over=(ROW,), sweeps=()):
    return Stage(over, body, sweeps, None, {})


def program(*body):
    """Arguments are dense, in C's order."""
    elements = {load.value: (load.dtype, len(load.args)) for load in visit.loads(visit.nodes(body))}
    elements |= {store.buffer: (store.value.dtype, len(store.indices)) for store in find(Store, body)}
    buffers = tuple(
        Buffer(name, dtype, rank, "temporary")
        if name in "tuv"
        else Buffer(name, dtype, rank, order=tuple(range(rank)), dense=True)
        for name, (dtype, rank) in sorted(elements.items())
    )
    return Program("test", buffers, (n,), body)


def kernel(*body):
    """A program of one kernel, with its temporaries allocated just before it."""
    own = [buffer for buffer in program(*body).buffers if buffer.kind == "temporary"]
    return program(*(Allocate(buffer.name, (n,) * buffer.rank) for buffer in own), Kernel("test", body))


def find(kind, block):
    return [stmt for stmt in visit.statements(block) if isinstance(stmt, kind)]


def stores(code):
    return find(Store, code.body)


def outlined(*body):
    """The one kernel that the passes make of it, as a schedule takes it."""
    optimised = optimise(kernel(*body))
    (only,) = find(Kernel, optimised.body)
    return outline(only, optimised.buffer_table()).program
