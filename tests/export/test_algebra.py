"""Linear algebra by the host's BLAS and LAPACK."""

import numpy as np
import pytest

import isotach as it
from tests.export.support import Library, leaves, require_library

DTYPES = ["float64", "float32", "complex128"]


def sampler(dtype):
    rng = np.random.default_rng(0)
    return lambda *shape: (rng.random(shape) + (1j * rng.random(shape) if "complex" in dtype else 0)).astype(
        dtype
    )


def check(folder, function, arguments, example, *sizes):
    program = it.program(function, strict=True)
    library = Library(folder, program, **arguments(*example))
    for given in (arguments(*size) for size in sizes):
        expected = function(**given)
        before = {name: array.copy() for name, array in given.items()}
        found = library.results(expected, **given)
        for name, leaf in leaves(expected).items():
            tolerance = 1e3 * np.finfo(next(iter(given.values())).dtype).eps * np.abs(leaf).max(initial=1)
            np.testing.assert_allclose(found[name], leaf, atol=tolerance, rtol=0, err_msg=name)
        np.testing.assert_equal(given, before)
    return library


@pytest.mark.parametrize("dtype", DTYPES)
def test_products(dtype, tmp_path):
    require_library("blas")
    random = sampler(dtype)

    def products(a, b, c, narrow):
        return (
            (a + 1.0) @ b,
            np.tensordot(a, c, ((2, 0), (0, 2))),
            a @ c.transpose(2, 0, 1),
            b.T @ a[:, ::-2].mT,
            a[:, None] @ c.transpose(2, 0, 1),
            a[1:, :, 1:] @ narrow[1:],
            b[:, 0] @ c.transpose(2, 0, 1),
            a.reshape(len(a) * a.shape[1], len(b)) @ b,
        )

    def arguments(i, j, k, n):
        narrow = random(k, n).real.astype(np.float32)
        return {"a": random(i, j, k), "b": random(k, n), "c": random(k, n, i), "narrow": narrow}

    check(tmp_path, products, arguments, (3, 20, 40, 30), (4, 33, 50, 21), (2, 2, 3, 2), (3, 0, 5, 4))
    assert f"product_{dtype}" in (tmp_path / "src" / "model_plans.c").read_text()


@pytest.mark.parametrize("dtype", DTYPES)
def test_dense_systems(dtype, tmp_path):
    require_library("lapack")
    random = sampler(dtype)

    def solutions(a, b, v):
        return np.linalg.solve(a, b), np.linalg.solve(a.mT, v), np.linalg.inv(a)

    def arguments(count, n, m):
        return {"a": random(count, n, n) + 2 * np.eye(n, dtype=dtype), "b": random(n, m), "v": random(n)}

    library = check(tmp_path, solutions, arguments, (2, 3, 4), (3, 6, 2), (0, 2, 2), (2, 0, 3), (2, 3, 0))
    given = arguments(2, 3, 4)
    results = leaves(solutions(**given))
    assert library.status(**given | {"a": 0 * given["a"]}, **results) == 2
    assert "singular matrix" in library.message
    assert library.status(**given | {"v": random(4)}, **results) in (1, 2)


@pytest.mark.parametrize("dtype", DTYPES)
def test_banded_systems(dtype, tmp_path):
    require_library("lapack")
    linalg, random = pytest.importorskip("scipy.linalg"), sampler(dtype)
    gtsv = linalg.get_lapack_funcs("gtsv", dtype=dtype)

    def solutions(bands, b):
        return (
            linalg.solve_banded((2, 1), bands, b),
            linalg.solve_banded((1, 1), bands[:3], b[:, 0]),
            gtsv(bands[2, 1:], bands[1], bands[0, 1:], b),
        )

    def arguments(n, m):
        return {"bands": random(4, n) + np.array([[0], [3], [0], [0]], dtype), "b": random(n, m)}

    check(tmp_path, solutions, arguments, (5, 2), (9, 3), (2, 1))


@pytest.mark.parametrize("dtype", DTYPES)
def test_factorisations(dtype, tmp_path):
    require_library("lapack")
    random = sampler(dtype)

    def factors(a, b):
        values, vectors = np.linalg.eigh(a, "U")
        full, thin = np.linalg.svd(b), np.linalg.svd(b.mT, full_matrices=False)
        return {
            "cholesky": (np.linalg.cholesky(a), np.linalg.cholesky(a, upper=True)),
            "det": (np.linalg.det(a[:, ::-1]), tuple(np.linalg.slogdet(a)), np.linalg.det(0 * a)),
            # The vectors' signs are free.
            "eigh": (values, np.abs(vectors), np.linalg.eigvalsh(a), np.linalg.eigvalsh(a, UPLO="U")),
            "svd": ([np.abs(x) for x in (*full, *thin)], np.linalg.svd(b, compute_uv=False)),
        }

    def arguments(count, n, m):
        return {"a": 0.1 * random(count, n, n) + np.diag(1 + np.arange(n)).astype(dtype), "b": random(n, m)}

    library = check(tmp_path, factors, arguments, (2, 3, 4), (3, 5, 4), (0, 2, 3), (2, 0, 3), (1, 1, 1))
    given = arguments(2, 3, 4)
    results = leaves(factors(**given))
    for name, factor in [("a", -1.0), ("a", np.nan), ("b", np.nan)]:
        assert library.status(**given | {name: factor * given[name]}, **results) == 2
        assert "cannot factorise" in library.message
