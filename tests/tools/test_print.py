"""`print` in stencils and mesh operators."""

import re

import numpy as np
import pytest

import isotach as it
from isotach import mesh
from isotach.gtscript import BACKWARD, IJK, PARALLEL, Field, I, K, computation, horizontal, interval, region
from isotach.mesh import Dimension, DimensionKind, Dims, FieldOffset, neighbor_sum

F = Field[np.float64]


@pytest.fixture
def printed(capsys):
    """The lines since it was last called, less this file's name and the line number."""
    return lambda: [
        re.fullmatch(r"test_print\.py:\d+:? (.*)", s)[1] for s in capsys.readouterr().out.splitlines()
    ]


def peek(q: F, out: F, by: float):
    with computation(BACKWARD), interval(...):
        out = by * q
        if q < 0.0:
            print('%s {0} "*/\\', out, f"{q=:+.1f}", K, q < -1.5, sep="|")
        out = 1.0
        if by > 5.0:
            print()


PEEKED = [
    '[I=1, J=2, K=0]: %s {0} "*/\\|-2.0|q=-1.0|0|False',
    '[I=1, J=2, K=3]: %s {0} "*/\\|-4.0|q=-2.0|3|True',
    '[I=2, J=0, K=1]: %s {0} "*/\\|-6.0|q=-3.0|1|True',
]


def negatives(order="C"):
    q = np.ones((4, 3, 5), order=order)
    q[0, 0, 0], q[1, 2, 0], q[1, 2, 3], q[2, 0, 1] = -9.0, -1.0, -2.0, -3.0
    return q


@pytest.mark.parametrize("order", "CF")
def test_a_stencil_prints_the_values_of_that_moment_in_order(backend, order, printed):
    q, out = negatives(order), np.zeros((4, 3, 5), order=order)
    it.stencil(peek, backend=backend)(q, out, 2.0, origin=(1, 0, 0))
    assert printed() == PEEKED and (out[1:] == 1.0).all()


def test_output_is_capped(backend, printed):
    q = np.ones((70, 60, 50))
    it.stencil(peek, backend=backend)(q, q.copy(), 6.0)
    assert printed() == [*(f"[I=0, J={n // 50}, K={n % 50}]: " for n in range(100)), "209900 more not shown"]


def test_prints_keep_their_place_in_a_program(backend, capsys):
    stencil = it.stencil(peek, backend=backend)

    @it.program(backend=backend)
    def step(q, out):
        for n in range(2):
            stencil(q, out, 2.0, origin=(1, 0, 0))
            print("between", n)
            q[1] = 1.0

    step(negatives(), np.zeros((4, 3, 5)))
    lines = [line.partition(" ")[2] for line in capsys.readouterr().out.splitlines()]
    assert lines == [*PEEKED, "0", PEEKED[2], "1"]


def halving(q: F):
    with computation(PARALLEL), interval(...):
        while q > 1.0:
            q = q / 2.0
            print(q)


def test_a_loop_prints_each_turn_up_to_a_cap(backend, printed):
    it.stencil(halving, backend=backend)(np.array([4.0, 1.0, 2.0**20]).reshape(3, 1, 1))
    many = [f"[I=2, J=0, K=0]: {2.0 ** (19 - n)}" for n in range(16)]
    assert printed() == ["[I=0, J=0, K=0]: 2.0", "[I=0, J=0, K=0]: 1.0", *many, "4 more not shown"]


def show(label, x):
    print(label, x)


def edges(q: Field[np.float32], v: Field[IJK, (np.int32, (2,))], out: F):
    with computation(PARALLEL), interval(1, None):
        t = 0.0
        if q > 0.0:
            t = q
            show("t", q)
        out = t[-1, 0, 0]
        with horizontal(region[I[-1], :]):
            print((v, 1))


def test_functions_regions_and_only_the_domain(backend, printed):
    q, v = np.full((3, 1, 2), 0.1, np.float32), np.arange(12, dtype=np.int32).reshape(3, 1, 2, 2)
    it.stencil(edges, backend=backend)(q, v, np.zeros((3, 1, 2)), origin=(1, 0, 0))
    assert printed() == ["[I=1, J=0, K=1]: t 0.1", "[I=2, J=0, K=1]: t 0.1", "[I=2, J=0, K=1]: ([10, 11], 1)"]


def test_bad_prints_are_refused():
    def to_a_file(q: F):
        with computation(PARALLEL), interval(...):
            print(q, end="")

    def as_integer(q: F):
        with computation(PARALLEL), interval(...):
            print(f"{q:d}")

    def varying(q: F):
        with computation(PARALLEL), interval(...):
            print(f"{q:{q}}")

    for function, message in (
        (to_a_file, "no keywords"),
        (as_integer, "not suit"),
        (varying, "constant text"),
    ):
        with pytest.raises(it.CompileError, match=message):
            it.stencil(function)


Cell, Edge, Level = Dimension("Cell"), Dimension("Edge"), Dimension("K", DimensionKind.VERTICAL)
C2EDim = Dimension("C2E", DimensionKind.LOCAL)
C2E = FieldOffset("C2E", source=Edge, target=(Cell, C2EDim))
Edges, Cells = mesh.Field[Dims[Edge, Level], float], mesh.Field[Dims[Cell, Level], float]


@mesh.scan_operator(axis=Level, forward=True, init=0.0)
def running(above: float, x: float):
    total = above + x
    if total > 20.0:
        total = total - 1.0
        print("was", above, "is", total)
    return total


@mesh.field_operator
def spread(f: Edges, verbose: bool):
    rise = f - f(Level - 1)
    if rise < 0.0:
        print(f"{rise = }")
    total = neighbor_sum(f(C2E), axis=C2EDim)
    if verbose:
        print("verbose", verbose)
        if total > 10.0:
            print(f(C2E))
    return running(total)


@mesh.program
def twice(f: Edges, out: Cells):
    if f > 7.0:
        print("f", f)
    spread(f, False, out=out[:, 1:])
    if out > 20.0:
        print("out", out)


def test_mesh_operators(backend, printed):
    tables = {"C2E": mesh.as_connectivity([Cell, C2EDim], Edge, np.array([[0, 1], [1, 2]]))}
    f = mesh.as_field([Edge, Level], np.array([[0.0, 1.0, 2.0], [5.0, 4.0, 5.0], [6.0, 7.0, 8.0]]))
    out = mesh.zeros({Cell: 2, Level: 3})
    rise, scan = "[Edge=1, K=1]: rise = -1.0", "[Cell=1, K=2]: was 11.0 is 23.0"
    mesh.compile(twice, backend)(f, out, offset_provider=tables)
    assert printed() == ["[Edge=2, K=2]: f 8.0", rise, scan, "[Cell=1, K=2]: out 23.0"]
    assert out.ndarray.tolist() == [[0.0, 5.0, 12.0], [0.0, 11.0, 23.0]]

    @it.program(backend=backend)
    def step(f, out, verbose):
        spread(f, verbose, out=out, domain={Cell: (0, 2), Level: (1, 3)}, offset_provider=tables)

    step(f, out, True)
    assert printed() == [rise, "verbose True", "[Cell=1, K=1]: [4.0, 7.0]", "[Cell=1, K=2]: [5.0, 8.0]", scan]
    step(f, out, False)
    assert printed() == [rise, scan] and not step.lower(f, out, False).callbacks


@mesh.field_operator
def guarded(f: Edges):
    inverse = 1.0 / f
    if f > 0.0:
        print(inverse)
    return mesh.where(f > 0.0, inverse, 0.0)


def test_a_print_uses_no_bad_number(backend, printed):
    f, operator = np.array([[2.0], [0.0]]), mesh.compile(guarded, backend=backend)
    assert it.find_nan(operator, (f,), {"out": np.zeros_like(f), "offset_provider": {}}) is None
    assert printed() == ["[Edge=0, K=0]: 0.5"]
