"""A sparse X gives what the same X gives when dense."""

import tracemalloc

import jax
import numpy as np
import optax
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import jaxlin as jl
from jaxlin.inputs import sparse
from jaxlin.matrices.gathered import Gathered
from jaxlin.matrices.sparse_gathered import SparseGathered
from tests.support import assert_close

RNG = np.random.default_rng(0)
X = RNG.normal(1, 1, (300, 12)) * (RNG.random((300, 12)) < 0.2) * np.geomspace(0.1, 10, 12)
X[:, 0] = 1e6 + RNG.normal(size=300)
ETA = (X - X.mean(axis=0)) / X.std(axis=0) @ RNG.normal(size=12) / 3
Y, BINARY = ETA + RNG.normal(size=300), ETA + RNG.logistic(size=300) > 0
CLASSES, WEIGHTS = np.digitize(Y, [-0.5, 0.5]), RNG.integers(3, size=300)
CSR = sp.csr_array(X)


pytestmark = pytest.mark.usefixtures("keep_sparse")


@given(st.integers(0, 10**6), st.booleans(), st.booleans())
def test_the_products_are_those_of_dense_columns(seed, intercept, weighted):
    rng, weights = np.random.default_rng(seed), WEIGHTS * 1.0 if weighted else None
    columns = np.column_stack([X, np.full(300, 0.1), np.zeros(300)])
    ours = SparseGathered(sparse.Sparse(sp.csr_array(columns)), weights, intercept)
    theirs, wanted = Gathered(columns, weights, intercept), rng.random(len(ours.scale)) < 0.7
    wanted[1] = True
    blocks = [each.hold(wanted).block(slice(7, 150)) for each in (ours, theirs)]
    size, c = len(ours.held), rng.normal(size=(2, 2, 143))
    c += c.transpose(1, 0, 2)
    for name, arguments in {
        "matvec": (rng.normal(size=(3, size)),),
        "rmatvec": (c[0],),
        "rmatvec_squares": (c[0],),
        "dense": (np.arange(size),),
        "gram": (c, None, float),
    }.items():
        assert_close(*(getattr(block, name)(*arguments) for block in blocks), 1e-8)
    slopes = rng.normal(size=(2, ours.n))
    assert_close(ours.rmatvec_all(slopes), theirs.rmatvec_all(slopes), 1e-8)


CASES = {
    "ridge": (jl.ridge(2), np.column_stack([Y, ETA]), {"weights": WEIGHTS, "offset": ETA / 2}),
    "l1": (jl.l1_logistic(4), BINARY, {"standardize": True}),
    "softmax": (jl.softmax + jl.group_l1(3), CLASSES, {}),
    "quantile": (jl.quantile(0.3) + jl.l2(0.1), Y, {}),
    "learned": (jl.student_t(), Y, {}),
    "cg": (jl.logistic01 + jl.l2(1), BINARY, {"solver": jl.Newton("cg")}),
    "sampled": (jl.logistic01, BINARY, {"solver": jl.SampledNewton()}),
    "lbfgs": (jl.huber(), Y, {"solver": jl.LBFGS()}),
    "optax": (jl.ridge(2), Y, {"solver": jl.Optax(optax.sgd(1e-3), precondition=True)}),
}


@pytest.mark.parametrize("name", CASES)
def test_a_fit(name):
    model, y, options = CASES[name]
    found, expected = (jl.fit(model, columns, y, jit=False, **options) for columns in (CSR, X))
    assert_close(found.coef, expected.coef, 1e-6)
    assert np.array_equal(found.coef == 0, expected.coef == 0)
    assert_close(
        found.decision_function(CSR, offset=0), expected.decision_function(X, offset=0), 1e-6
    )


def test_paths_inference_and_resampling():
    for call in (
        lambda X: jl.path(jl.lasso(), X, Y, n_lambdas=8, standardize=True).coef,
        lambda X: jl.cross_validate(jl.l1_logistic(), X, BINARY, n_lambdas=5).mean_loss,
        lambda X: jl.cross_validate(jl.ridge(), X, Y, folds="alo", n_lambdas=5).mean_loss,
        lambda X: jl.infer(jl.logistic01, X, BINARY, cluster=np.arange(300) // 9).se[1:],
        lambda X: jl.bootstrap(jl.ridge(), X, Y, 3).coef,
    ):
        assert_close(call(CSR), call(X), 1e-5)


def doubled():
    """With each entry split in two, in no order, and 64-bit indices."""
    indptr, order = 2 * CSR.indptr.astype(np.int64), np.repeat(np.arange(CSR.nnz), 2)
    matrix = sp.csr_array((CSR.data[order] / 2, CSR.indices[order].astype(np.int64), indptr))
    matrix.data.flags.writeable = matrix.indices.flags.writeable = False
    return matrix


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("form", ["csc", "coo", "lil", "dok", "dia", "bsr", "doubled"])
def test_any_format(form):
    matrix = doubled() if form == "doubled" else sp.csr_matrix(X).asformat(form)
    assert_close(jl.fit(jl.lasso(9), matrix, Y).coef, jl.fit(jl.lasso(9), X, Y).coef, 1e-7)
    assert form != "doubled" or matrix.nnz == 2 * CSR.nnz


def test_dependent_columns_get_the_least_norm():
    dummies = np.eye(6)[np.arange(300) % 6]
    with pytest.warns(jl.RankWarning, match="rank 5"):
        found = jl.fit(jl.squared_error, sp.csr_array(dummies), Y)
    assert_close(found, jl.closed_form.ols(dummies, Y), 1e-7)


def test_bad_input():
    holed = CSR.copy()
    holed[0, 0] = np.nan
    with pytest.raises(ValueError, match="NaN at row 0, column 0"):
        jl.fit(jl.ridge(), holed, Y)
    ignoring = jl.fit(jl.ridge(), holed, Y, weights=np.arange(300) > 0)
    assert_close(ignoring.coef, jl.fit(jl.ridge(), X[1:], Y[1:]).coef, 1e-7)
    for call, message in [
        (
            lambda: jl.fit(jl.ridge(), CSR, Y, solver=jl.Optax(optax.sgd(1), batch_size=9)),
            "sparse X",
        ),
        (lambda: jl.fit(jl.ridge(), CSR, Y, solver=jl.Optax(optax.lbfgs())), "line search"),
        (lambda: jl.closed_form.ols(CSR, Y), "closed form"),
        (lambda: jax.jit(lambda y: jl.fit(jl.ridge(), CSR, y))(Y), "traced fit"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()


@pytest.mark.parametrize("penalty", [jl.l2(1), jl.l1(3)], ids=["l2", "l1"])
def test_a_million_columns(penalty):
    rng, n, p = np.random.default_rng(1), 2000, 10**6
    places = np.repeat(np.arange(n), 10), (rng.zipf(1.3, 10 * n) * 7919) % p
    matrix = sp.coo_array((np.ones(10 * n), places), (n, p))
    y = matrix @ rng.normal(size=p) + rng.normal(size=n)
    tracemalloc.start()
    fit = jl.fit(jl.huber() + penalty, matrix, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60 * 8 * p  # dense, it would be 2000 * 8 * p
    gradient = (fit.predict(matrix) - y).clip(-1.345, 1.345) @ matrix
    if penalty.is_ridge:
        assert_close(gradient, -2 * fit.coef, 1e-5)
    else:
        assert abs(gradient).max() == pytest.approx(3, rel=1e-5)


def test_a_category_with_thousands_of_levels():
    rng, n = np.random.default_rng(2), 30_000
    codes, x = rng.integers(6000, size=n), rng.normal(size=n)
    frame, y = (
        pd.DataFrame({"x": x, "id": codes.astype(str)}),
        x + np.sin(codes) + rng.normal(size=n),
    )
    tracemalloc.start()
    fit = jl.fit(jl.ridge(), frame, y)
    residuals = y - fit.predict(frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6
    sums = pd.Series(residuals).groupby("id[" + frame["id"] + "]").sum()
    assert_close(sums[fit.feature_names[1:]].to_numpy(), fit.coef[1:], 1e-5)
