"""SciPy's sparse matrices in programs and derivatives."""

import warnings

import numpy as np
import pytest

import isotach as it
from tests.derivatives import checks
from tests.program.harness import check

sparse, linalg = (pytest.importorskip(name) for name in ("scipy.sparse", "scipy.sparse.linalg"))


def laplacian(kind, side=5):
    line = sparse.diags([1.1, -2.0, 0.9], [-1, 0, 1], shape=(side, side))
    return getattr(sparse, kind)(sparse.kronsum(line, line))


@pytest.mark.parametrize("kind", ["csr_matrix", "csr_array", "csc_matrix", "coo_array", "dia_matrix"])
def test_sparse_products_have_the_bits_of_scipy(kind, backend):
    matrix = laplacian(kind)

    def diffuse(u, many, steps):
        for _ in range(steps):
            u += 0.1 * u * (matrix @ u) + 0.01 * matrix.dot(u[::-1])
        return matrix @ many, matrix * u if kind.endswith("matrix") else None

    def make(length=25):
        return np.cos(np.arange(length)), np.random.default_rng(0).random((25, 3), np.float32), 3

    program = check(diffuse, make, backend, callbacks=0)
    matrix.data = matrix.data * 0.5
    np.testing.assert_array_equal(program(*make())[0], diffuse(*make())[0])
    with pytest.raises(ValueError, match="mismatch"):
        program(*make(24))


def test_a_sparse_matrix_that_a_callback_fills():
    def grown(u, steps):
        matrix = held[0]
        for step in range(steps):
            u = matrix @ u
            link(matrix, step)
        return u

    @it.callback
    def link(matrix, step):
        matrix[0, 7 + step] = 1.0

    results = []
    for function in (grown, it.program(grown, backend="numpy")):
        held = [laplacian("csr_matrix")]
        with warnings.catch_warnings(action="ignore"):
            results.append(function(np.arange(25.0), 3))
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "dia"])
@pytest.mark.parametrize("shape", [(4, 7), (7, 4)])
def test_transposes_and_products_from_the_left(form, shape, backend):
    rng = np.random.default_rng(0)
    matrix = sparse.csr_array(rng.random(shape) * (rng.random(shape) < 0.5)).asformat(form)

    def observe(x, y):
        return matrix.T @ (matrix @ x - y[0]) ** 2, matrix.T.dot(y.T), y[1] @ matrix, y @ matrix

    x, y = rng.random(shape[1]), rng.random((2, shape[0]))
    check(observe, lambda: (x, y), backend, callbacks=0)
    checks.check(observe, backend=backend, x=x, y=y)


def test_a_transpose_is_left_to_scipy_where_its_product_is():
    matrix = laplacian("csr_array")
    program = it.program(lambda m: (m.T @ m, m.T.dot(m)), backend="numpy")
    with warnings.catch_warnings(action="ignore"):
        for product in program(matrix):
            assert (product != matrix.T @ matrix).nnz == 0


@pytest.mark.parametrize("kind", ["csr_array", "csc_matrix"])
@pytest.mark.parametrize("columns", [(), (2,)])
def test_implicit_steps(kind, columns, backend):
    matrix = laplacian(kind)
    factors, solve = linalg.splu(matrix.tocsc()), linalg.factorized(matrix.tocsc())

    def implicit(u, steps):
        for _ in range(steps):
            u = linalg.spsolve(matrix, u * u) + factors.solve(u, "T") * solve(u)
        return u

    start = checks.drawn(25, *columns)
    check(implicit, lambda: (start, 3), backend, callbacks=0)
    checks.check(implicit, backend=backend, u=start, steps=3)


@pytest.mark.parametrize("kind", ["csr_array", "csc_array"])
def test_the_derivative_by_the_values_of_a_matrix(kind):
    def model(matrix, u):
        return linalg.spsolve(matrix, u) * (matrix.T @ u)

    def make():
        return {"matrix": laplacian(kind), "u": checks.drawn(25)}

    assert checks.Case(model, make, ["matrix.data", "u"], plain=it.program(model, "numpy")).check()


def test_factors_of_another_type_get_another_variant():
    program, u = it.program(lambda factors, u: factors.solve(u), backend="numpy"), np.ones(25, np.float32)
    for dtype in (np.float64, np.float32, np.complex128):
        factors = linalg.splu(laplacian("csc_array").astype(dtype))
        with warnings.catch_warnings(action="ignore"):
            np.testing.assert_array_equal(program(factors, u), factors.solve(u), strict=True)


def test_factors_that_are_made_from_an_input_are_refused():
    def model(u):
        return linalg.splu(sparse.diags_array(u).tocsc()).solve(u * u).sum()

    with pytest.raises(it.CompileError):
        it.value_and_grad(model, "u", backend="numpy")(np.arange(1.0, 4.0))


def test_a_full_row_does_not_make_the_adjoint_quadratic(backend):
    size = 2000
    matrix = sparse.vstack([np.ones((1, size)), sparse.eye_array(size)], "csr")
    gradient, x = it.value_and_grad(lambda x: np.sum((matrix @ x) ** 2), "x", backend=backend), np.ones(size)
    assert (gradient(x)[1]["x"] == 2 * size + 2).all()
    assert all(buffer.rank < 2 for buffer in gradient.lower(x).program.buffers)
    hessian = it.jvp(gradient)(x, tangents={"x": x})[1]["return"][1]["x"]
    assert (hessian == 2 * size + 2).all()


def test_spsolve_sorts_its_matrix_as_in_scipy():
    def solved(matrix, b):
        x = linalg.spsolve(matrix, b)
        matrix.data[0] += 1
        return matrix @ x

    def unsorted():
        return sparse.csr_array(([1, 5, 2, 6, 7, 1.5], [2, 0, 1, 0, 2, 1], [0, 2, 4, 6]))

    with warnings.catch_warnings(action="ignore"):
        found = it.program(solved, backend="numpy")(unsorted(), np.ones(3))
    np.testing.assert_array_equal(found, solved(unsorted(), np.ones(3)))


def test_one_row_of_coordinates_gives_what_scipy_gives():
    matrix, x = sparse.coo_array(np.ones((1, 3))), np.ones(3)
    with warnings.catch_warnings(action="ignore"):
        assert np.shape(it.program(lambda: matrix @ x, backend="numpy")()) == np.shape(matrix @ x)
