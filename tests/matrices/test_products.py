"""Factorisations and products on the host agree with the plain formulas."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jaxlin.matrices.block import Scaling
from jaxlin.matrices.in_place import ScaledView
from jaxlin.matrices.triangular import cholesky

SEEDS = st.integers(0, 999)


@given(SEEDS, st.integers(1, 130), st.sampled_from([np.float32, np.float64]))
def test_cholesky_in_blocks(seed, size, dtype):
    rng = np.random.default_rng(seed)
    A, rhs = rng.normal(size=(3 * size + 5, size)), rng.normal(size=(size, 2))
    matrix, tol = A.T @ A / len(A), 300 * np.finfo(dtype).eps
    factor = cholesky(matrix.astype(dtype))
    assert factor.lower.dtype == dtype
    np.testing.assert_allclose(factor.lower, np.linalg.cholesky(matrix), atol=tol)
    np.testing.assert_allclose(matrix @ factor.solve(rhs), rhs, atol=10 * tol)
    np.testing.assert_allclose(matrix @ factor.solve(rhs[:, 0]), rhs[:, 0], atol=10 * tol)
    for spoilt in -1, np.nan:
        matrix[seed % size, seed % size] = spoilt
        assert cholesky(matrix.copy()) is None


LAYOUTS = {
    "rows": np.asarray,
    "columns": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "float32": np.float32,
}


@given(
    SEEDS,
    st.sampled_from(list(LAYOUTS)),
    st.sampled_from([0, 20, 1e5]),
    st.sampled_from([1e-30, 1, 1e7, 1e30]),
    st.booleans(),
    st.integers(1, 4),
)
def test_products_with_an_unscaled_x(seed, layout, centre, unit, intercept, outputs):
    rng = np.random.default_rng(seed)
    X = LAYOUTS[layout]((rng.normal(size=(60, 5)) + centre) * unit)
    mean, sd = X.mean(axis=0, dtype=float), X.astype(float).std(axis=0)
    Z = np.column_stack([(X - mean) / sd, np.ones(60)])[:, : 5 + intercept]
    block = ScaledView(X, Scaling(mean, 1 / sd, intercept)).block(slice(None))
    theta, slopes = rng.normal(size=(outputs, Z.shape[1])), rng.normal(size=(outputs, 60))
    curvatures = slopes[:, None] * slopes[None]
    gram = np.einsum("kln,ni,nj->kilj", curvatures, Z, Z).reshape(theta.size, -1)
    np.testing.assert_allclose(block.matvec(theta), theta @ Z.T, atol=1e-11)
    np.testing.assert_allclose(block.rmatvec(slopes), slopes @ Z, atol=1e-11)
    np.testing.assert_allclose(block.rmatvec_squares(slopes), slopes @ Z**2, atol=1e-11)
    np.testing.assert_allclose(block.gram(curvatures, None, float), gram, atol=1e-11)
    np.testing.assert_allclose(block.gram(curvatures, None, np.float32), gram, atol=1e-3)


def test_a_constant_column_has_exactly_no_slope():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=999), np.full(999, 0.7)])
    block = ScaledView(X, Scaling(np.array([0, 0.7]), np.ones(2), True)).block(slice(None))
    assert block.rmatvec(rng.normal(size=999))[1] == 0
