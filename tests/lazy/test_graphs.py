"""Lazy arrays on one rank: NumPy's results, sizes, inputs and errors."""

import ast
import dataclasses
import enum
import subprocess
import sys

import numpy as np
import pytest

import isotach as it
from isotach import lazy
from isotach.ir import Parallel, visit
from isotach.lazy.tags import canonical_tag
from tests.array.harness import assert_same, execute, inputs, leaves
from tests.array.snippets import CLOSE, EXACT

SHAPES = {5: "n", 7: "m"}
# These change arrays, give shapes that depend on data, or are functions that NumPy hands to no other class.
NOT_LAZY = (
    "[mask]",
    "a[a[0, 0] > 0]",
    "out=",
    "math.",
    "int(",
    "np.int8(",
    "grid[",
    "np.r_",
    "bincount",
    "indices",
    "len(",
    "flatnonzero",
    "np.asarray",
    "np.array([x",
    "np.ones(a",
    "np.polynomial",
)


def expressions():
    lines = [line for line in EXACT + CLOSE if ";" not in line and not line.startswith("k + 1")]
    return [line for line in lines if not any(word in line for word in NOT_LAZY)]


@pytest.mark.parametrize("symbolic", [False, True], ids=["fixed", "symbolic"])
@pytest.mark.parametrize("source", expressions())
def test_gives_what_numpy_gives(source, symbolic):
    used = {node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)}
    arrays = {name: value for name, value in inputs().items() if name in used and np.ndim(value)}
    sizes = SHAPES if symbolic else {}
    names = {
        name: lazy.placeholder(name, [sizes.get(length, length) for length in array.shape], array.dtype)
        for name, array in arrays.items()
    }
    with np.errstate(all="ignore"):
        expected = leaves(execute(source, inputs()))
        results = leaves(execute(source, inputs() | names))
    outputs = {str(n): result for n, result in enumerate(results) if isinstance(result, lazy.LazyArray)}
    program = lazy.compile(outputs | names, backend="numpy")
    for name, value in program(**arrays).items():
        if name in outputs:
            wanted = np.asarray(expected[int(name)])
            assert_same(np.asarray(value), wanted)
            assert outputs[name].dtype == wanted.dtype
            assert symbolic or outputs[name].shape == wanted.shape


def test_one_build_serves_every_size(backend):
    x, w = lazy.placeholder("x", ("n", 3)), lazy.placeholder("w", (lazy.size("n") - 1,))
    slope = (x[1:] - x[:-1]) * w[:, None] / x.shape[0]
    assert slope.shape == (lazy.size("n") - 1, 3)
    program = lazy.compile({"slope": slope, "total": slope.sum()}, backend=backend)
    fingerprints = set()
    for n in (4, 9, 100):
        a, b = np.random.default_rng(n).random((n, 3)), np.arange(n - 1.0)
        expected = np.diff(a, axis=0) * b[:, None] / n
        result = program(x=a, w=b)
        np.testing.assert_array_equal(result["slope"], expected)
        assert result["total"] == pytest.approx(expected.sum())
        fingerprints.add(program.lower(x=a, w=b).fingerprint)
    assert len(fingerprints) == 1
    with pytest.raises(ValueError, match=r"'w' has shape \(4,\).*here \(3,\)"):
        program(x=np.ones((4, 3)), w=np.ones(4))


def test_a_size_that_no_shape_gives_is_a_keyword():
    program = lazy.compile({"y": lazy.arange(lazy.size("n")) + lazy.ones("n")}, backend="numpy")
    assert program(n=3)["y"].tolist() == [1, 2, 3]
    assert program(n=5)["y"].tolist() == [1, 2, 3, 4, 5]
    with pytest.raises(TypeError, match="pass it as n="):
        program()


def test_wrapped_data_is_read_on_each_call_and_an_operand_when_it_is_used(backend):
    live, plain = np.ones(3), np.ones(3)
    x = lazy.placeholder("x", (3,))
    first = x * lazy.data(live) + plain
    plain[:] = 100
    program = lazy.compile({"first": first, "second": x + plain}, backend=backend)
    live[:] = 2
    assert [y[0] for y in program(x=np.ones(3)).values()] == [3, 101]
    live[:] = 5
    assert program(x=np.ones(3))["first"][0] == 6


def test_outputs_share_no_memory(backend):
    x = lazy.placeholder("x", (4,))
    program = lazy.compile({"a": x, "b": x[::-1], "c": x + 1, "d": x + 1}, backend=backend)
    given = np.arange(4.0)
    arrays = [given, *program(x=given).values(), *program(x=given).values()]
    assert not any(np.shares_memory(a, b) for n, a in enumerate(arrays) for b in arrays[:n])


@pytest.mark.parametrize("nodes", [4, 35, 120])
def test_small_matrices_act_on_rows(backend, nodes):
    rng = np.random.default_rng(0)
    given = {"u": rng.random((50, nodes)), "d": rng.random((2, nodes, nodes))}
    matrix = rng.random((6, nodes))

    def apply(u, d, matrix):
        return {
            "gradient": np.einsum("rij,ej->eri", d, u),
            "product": u @ matrix.T,
            "both": np.einsum("irj,erj->ei", d.transpose(1, 0, 2), np.stack([u, u * u], 1)),
        }

    symbols = {name: lazy.placeholder(name, array.shape) for name, array in given.items()}
    program = lazy.compile(apply(**symbols, matrix=lazy.data(matrix)), backend=backend)
    for _ in range(2):
        for name, result in program(**given).items():
            np.testing.assert_allclose(result, apply(**given, matrix=matrix)[name], rtol=1e-13)
        matrix += 1
        given["d"] += 1


def test_an_index_out_of_bounds_raises(backend):
    x, at = lazy.placeholder("x", (4,)), lazy.placeholder("at", (2,), np.int32)
    program = lazy.compile({"y": x[at]}, backend=backend)
    assert program(x=np.arange(4.0), at=np.int32([3, -4]))["y"].tolist() == [3, 0]
    with pytest.raises(IndexError, match="'x'"):
        program(x=np.arange(4.0), at=np.int32([3, 4]))
    with pytest.raises(IndexError):
        lazy.compile({"y": x[np.array([4])]}, backend=backend)(x=np.arange(4.0))


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("x + np.ones(3)", ValueError, "broadcast"),
        ("x[9]", IndexError, "out of bounds"),
        ("x[x > 0]", TypeError, "np.where"),
        ("bool(x.sum() > 0)", TypeError, "no value"),
        ("np.asarray(x)", TypeError, "no value"),
        ("x[0] = 1", TypeError, "cannot be changed"),
        ("np.add(x, 1, out=x)", TypeError, "in place"),
        ("np.unique(x)", TypeError, "unique cannot be applied"),
        ("lazy.placeholder('y', (2,), object)", TypeError, "dtype"),
        ("lazy.compile([x])", TypeError, "dictionary"),
        ("lazy.compile({'y': x[:2] + lazy.placeholder('x', 2)})", ValueError, "'x' is both"),
        ("p()", TypeError, "no value is given for the placeholder 'x'"),
        ("p(np.ones(4))", TypeError, "keywords"),
        ("p(x=np.ones(4), z=1)", TypeError, "'z' is not a placeholder"),
        ("p(x=np.ones(5))", ValueError, "'x' has shape"),
        ("p(x=np.ones(4, np.float32))", TypeError, "'x' has dtype float32"),
        ("lazy.receive(0, [1], (1,))", TypeError, "hashable"),
        ("lazy.receive(0, object(), (1,))", TypeError, "other ranks could not recognise"),
        ("lazy.compile({'y': lazy.receive(0, 'a', 1)})", ValueError, "unmatched"),
        ("lazy.compile({'y': lazy.send(x, 1, 'a', x)})", ValueError, "outside the job"),
    ],
)
def test_mistakes_are_named(source, error, message):
    x = lazy.placeholder("x", (4,))
    p = lazy.compile({"y": x + 1}, backend="numpy")
    p(x=np.ones(4))
    with pytest.raises(error, match=message):
        execute(source, {"lazy": lazy, "x": x, "p": p})


class Side(enum.Enum):
    LEFT = 1


@dataclasses.dataclass(frozen=True)
class Face:
    side: Side
    names: frozenset


def test_tags_are_alike_exactly_when_they_are_equal():
    tags = [1, 1.0, True, np.int8(1), "1", b"1", (1,), (1.0,), 1.5, None, "None", Side.LEFT, Side, range(1)]
    tags += [Face(Side.LEFT, frozenset(names)) for names in ("abc", "cba", "ab")] + [("a, b",), ("a", "b")]
    for a in tags:
        for b in tags:
            assert (canonical_tag(a) == canonical_tag(b)) == (len({a, b}) == 1)


def test_the_order_of_declaration_does_not_matter():
    def lowered(names):
        x = lazy.placeholder("x", (8,))
        makers = {
            "a": lambda: np.sin(x) + 1,
            "b": lambda: x[::-1] * np.arange(8),
            "c": lambda: np.sin(x).sum(),
        }
        return lazy.compile({name: makers[name]() for name in names}).lower(x=np.ones(8))

    one, other = lowered("abc"), lowered("cba")
    assert (one.fingerprint, one.source) == (other.fingerprint, other.source)
    assert it.from_json(one.to_json()).fingerprint == one.fingerprint
    assert not one.callbacks


def test_cost_follows_nodes_and_not_paths():
    def chain(x):
        for _ in range(1200):
            x = (x + x) * 0.5
        return x

    program = lazy.compile({"y": chain(lazy.placeholder("x", ("n",)))}, backend="numpy")
    assert program(x=np.arange(3.0))["y"].tolist() == [0, 1, 2]


def test_without_mpi_a_rank_is_its_own_neighbour():
    code = """if True:
        import sys
        sys.modules["mpi4py"] = None
        import numpy as np
        from isotach import lazy
        x = lazy.placeholder("x", (3,), np.float64)
        ghost = lazy.receive(source=0, tag="edge", shape=(1,), dtype=np.float64)
        y = lazy.send(x[-1:], dest=0, tag="edge", attach_to=np.concatenate([ghost, x[:-1]]))
        print(lazy.compile({"y": y}, backend="numpy")(x=np.arange(3.0))["y"])
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[2. 0. 1.]\n"


def test_elements_and_their_rows_share_loops_whatever_the_rank_of_the_arrays():
    shapes = {"metric": (3, 2, 500, 10), "d": (2, 10, 10), "u": (500, 10)}
    metric, d, u = (lazy.placeholder(name, shape) for name, shape in shapes.items())
    gradient = np.einsum("xrej,rij,ej->xei", metric, d, u)
    program = lazy.compile({"gradient": gradient, "smooth": u @ d[0]})
    lowered = program.lower(**{name: np.ones(shape) for name, shape in shapes.items()})
    loops = [s.axes for s in visit.statements(lowered.optimised.body) if isinstance(s, Parallel)]
    names = {(axis.name, axes[-1].name) for axes in loops for axis in axes if axis.stop.value == 500}
    assert len(names) == 1


def test_an_output_has_the_order_in_memory_that_its_inputs_share():
    x, y = np.random.default_rng(0).random((2, 5, 7))
    a, b = (lazy.placeholder_like(name, x) for name in "ab")
    program = lazy.compile({"sum": a + b, "turned": a.T})
    for first, second, expected in ("FFF", "CCC", "FCC", "CFC", "FFF"):
        found = program(a=np.array(x, order=first), b=np.array(y, order=second))
        np.testing.assert_array_equal(found["sum"], x + y)
        np.testing.assert_array_equal(found["turned"], x.T)
        assert found["sum"].flags[f"{expected}_CONTIGUOUS"]
