"""Scatter-adds and sparse products, whose terms have NumPy's order and so its bits."""

import numpy as np
import pytest

from isotach import lazy


def rough(rng, shape):
    """Numbers whose sum depends on their order."""
    return rng.normal(size=shape) * 10.0 ** rng.integers(-8, 8, shape)


@pytest.mark.parametrize("fixed", [np.array, list, lazy.constant])
@pytest.mark.parametrize("minlength", [0, 12])
def test_bincount_with_fixed_bins_has_a_known_length(backend, fixed, minlength):
    rng = np.random.default_rng(minlength)
    bins, weights = rng.integers(0, 9, 200), rough(rng, 200).astype(np.float32)
    summed = np.bincount(fixed(bins.tolist()), lazy.placeholder_like("w", weights), minlength=minlength)
    expected = np.bincount(bins, weights, minlength)
    assert (summed.shape, summed.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(lazy.compile({"y": summed}, backend=backend)(w=weights)["y"], expected)


def test_bincount_names_its_mistakes():
    w = lazy.placeholder("w", (2,))
    with pytest.raises(ValueError, match="negative"):
        np.bincount([0, -1], w)
    with pytest.raises(ValueError, match="same length"):
        np.bincount([0], w)
    with pytest.raises(TypeError, match="depend on data"):
        np.bincount(lazy.data(np.array([0, 1])), w)


@pytest.mark.parametrize(
    ("key", "shape"),
    [
        (lambda i, j: i, (60, 4)),
        (lambda i, j: (i, j), (60,)),
        (lambda i, j: (slice(1, None), j), (4, 60)),
        (lambda i, j: (i.reshape(6, 10), 2), ()),
    ],
)
def test_add_at_is_numpys_on_a_copy(backend, key, shape):
    rng = np.random.default_rng(0)
    given = {"a": rough(rng, (5, 4)), "i": rng.integers(-5, 5, 60), "b": np.asarray(rough(rng, shape))}
    j, original = rng.integers(0, 4, 60), given["a"].copy()
    expected = original.copy()
    np.add.at(expected, key(given["i"], j), given["b"])
    a, i, b = (lazy.placeholder_like(name, value) for name, value in given.items())
    outputs = {"y": lazy.add_at(a, key(i, j), b), "a": a * 1}
    results = lazy.compile(outputs, inputs=[a, i, b], backend=backend)(**given)
    known = lazy.add_at(lazy.constant(original), key(given["i"], j), given["b"])
    for result, wanted in ((results["y"], expected), (known.value, expected), (results["a"], original)):
        np.testing.assert_array_equal(result, wanted)


@pytest.mark.parametrize(("trailing", "dtype"), [((), np.float64), ((3, 2), np.float32), ((2,), np.int32)])
def test_a_sparse_product_sums_each_row_in_order(backend, trailing, dtype):
    rng = np.random.default_rng(len(trailing))
    starts = np.cumsum([0, 0, *rng.integers(0, 40, 10), 0])
    columns = rng.integers(0, 7, starts[-1]).astype(np.int32)
    values, x = (100 * rng.normal(size=starts[-1])).astype(dtype), rough(rng, (7, *trailing)).astype(dtype)
    expected = np.zeros((len(starts) - 1, *trailing), dtype)
    with np.errstate(over="ignore"):
        for row in range(len(expected)):
            for n in range(starts[row], starts[row + 1]):
                expected[row] += values[n] * x[columns[n]]
    given = {"values": values, "columns": columns, "starts": starts, "x": x}
    symbols = {name: lazy.placeholder_like(name, value) for name, value in given.items()}
    outputs = {
        "free": lazy.csr_matmul(*symbols.values()),
        "fixed": lazy.csr_matmul(values, columns, starts, symbols["x"]),
    }
    known = lazy.csr_matmul(values, columns, starts, lazy.constant(x))
    for result in (*lazy.compile(outputs, backend=backend)(**given).values(), known.value):
        assert result.dtype == dtype
        np.testing.assert_array_equal(result, expected)


def test_a_sparse_product_takes_symbolic_sizes_and_complex_numbers(backend):
    matrix = [lazy.placeholder("v", "k"), lazy.placeholder("c", "k", int), lazy.placeholder("s", "m", int)]
    program = lazy.compile(
        {"y": lazy.csr_matmul(*matrix, lazy.placeholder("x", "n", complex))}, backend=backend
    )
    x = np.array([1j, 2])
    y = program(v=np.array([2.0, 3, 4]), c=np.array([1, 0, 1]), s=np.array([0, 1, 3]), x=x)["y"]
    assert y.tolist() == [4, 8 + 3j]
    assert program(v=np.zeros(0), c=np.zeros(0, int), s=np.zeros(2, int), x=x)["y"].tolist() == [0]


@pytest.mark.parametrize(
    ("columns", "starts", "error", "message"),
    [
        ([0, 3], [0, 1, 2], IndexError, "column"),
        ([0, -1], [0, 1, 2], IndexError, "column"),
        ([0, 1], [0, 9, 2], ValueError, "row starts"),
        ([0, 1], [0, 1, 3], ValueError, "row starts"),
        ([0, 1], [1, 2], ValueError, "row starts"),
        ([0], [0, 2], ValueError, "one length"),
        ([0.0, 1.0], [0, 2], ValueError, "integer columns"),
    ],
)
def test_a_faulty_sparse_matrix_raises(backend, columns, starts, error, message):
    matrix = np.ones(2), np.array(columns), np.array(starts)
    with pytest.raises(error, match=message):
        lazy.compile({"y": lazy.csr_matmul(*matrix, lazy.placeholder("x", 3))}, backend=backend)(x=np.ones(3))
    with pytest.raises(error, match=message):
        lazy.csr_matmul(*matrix, lazy.constant(np.ones(3)))


def test_a_product_waits_for_the_check_of_all_rows():
    matrix = np.ones(2), np.array([0, 1]), np.array([0, 1 << 40, 2])
    program = lazy.compile({"y": lazy.csr_matmul(*matrix, lazy.placeholder("x", 3))})
    with pytest.raises(ValueError, match="row starts"):
        program(x=np.ones(3))
