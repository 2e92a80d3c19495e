"""Every call gives the same answer and status, however X is stored and wherever its rows live."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from jax.sharding import Mesh

import jaxlin as jl
from tests.support import assert_close

N, P = 600, 18  # wide enough for sparse blocks to stay sparse
RNG = np.random.default_rng(0)
X = RNG.normal(1, 1, (N, P)) * (RNG.random((N, P)) < 0.3) * np.geomspace(0.1, 10, P)
ETA = (X - X.mean(axis=0))[:, :5] @ [4, -3, 2, 2, -1]
Y = ETA + RNG.logistic(size=N)
WEIGHTS, LABELS = RNG.integers(4, size=N), RNG.integers(40, size=N)
GRADES = np.digitize(Y, [-1, 1])

LOSSES = {
    "squares": (jl.squared_error, Y),
    "logistic": (jl.logistic01, Y > 0),
    "softmax": (jl.softmax, GRADES),
    "learned": (jl.ordinal, GRADES),
    "own": (jl.loss(lambda eta, y: jnp.sqrt(4 + (eta - y) ** 2)), Y),
}
PENALTIES = {
    "l2": jl.l2(3),
    "l1": jl.l1(8) + jl.l2(1),
    "groups": jl.group_l1(10, np.arange(P) // 5),
    "tikhonov": jl.tikhonov(np.eye(P) + 1),
}
LAMBDAS = [3.0, 1.0, 0.8]
CALLS = {
    "fit": jl.fit,
    "starts": functools.partial(jl.fit, starts=3),
    "path": functools.partial(jl.path, n_lambdas=4, min_ratio=0.2),
    "folds": functools.partial(jl.cross_validate, lambdas=LAMBDAS, folds=LABELS % 3),
    "alo": functools.partial(jl.cross_validate, lambdas=LAMBDAS, folds="alo"),
    "infer": jl.infer,
    "clustered": functools.partial(jl.infer, cluster=LABELS),
    "bootstrap": functools.partial(jl.bootstrap, draws=3, cluster=LABELS),
}
PLACES = ["sparse", "stream", "sparse stream", "shards", "jit"]


pytestmark = pytest.mark.usefixtures("keep_sparse")


def placed(place, X, y, weights):
    """The arguments that give these rows to a call."""
    columns = sp.csr_array(X) if "sparse" in place else X
    if "stream" in place:
        runs = [slice(0, 7), slice(7, 7), slice(7, 400), slice(400, None)]
        return {"X": jl.Batches(lambda: [(columns[r], y[r], weights[r]) for r in runs])}
    options = {"shards": {"mesh": Mesh(jax.devices("cpu")[:2], "rows")}, "jit": {"jit": True}}
    return {"X": columns, "y": y, "weights": weights, **options.get(place, {})}


def outcome(result):
    """Its numbers and its statuses."""
    if isinstance(result, jl.CrossValidation):
        return [result.mean_loss, result.se, result.path.coef], result.converged.tolist()
    if isinstance(result, jl.Inference):
        df = np.minimum(result.effective_df, 1e6)
        return [result.estimate, result.se, df], result.notes
    if isinstance(result, jl.Bootstrap):
        return [result.coef], result.converged.tolist()
    if isinstance(result, jl.Path):
        return [result.lambdas, result.coef, result.objective], (
            result.status,
            result.n_nonzero.tolist(),
        )
    return [result.coef, result.objective], (result.status, (result.coef == 0).tolist())


@functools.cache
def result_of(call, place, loss, penalty):
    function, y = LOSSES[loss]
    data = placed(place, X, y, WEIGHTS)
    # Few cases need to compile a batch of draws, which takes seconds for each model.
    plain = call == "bootstrap" and loss != "logistic" and place not in ("shards", "jit")
    options = {"jit": False} if plain else {}
    return outcome(
        CALLS[call](
            function + PENALTIES[penalty], **data, **options, standardize=loss == "logistic"
        )
    )


def cases():
    """All combinations on the host, and a spread of those that would each have to be compiled."""
    for c, call in enumerate(CALLS):
        for k, loss in enumerate(LOSSES):
            for j, penalty in enumerate(PENALTIES):
                if call in ("infer", "clustered") and penalty in ("l1", "groups"):
                    continue
                yield from ((call, place, loss, penalty) for place in PLACES[:3])
                if (c + k + j) % 9 == 0:
                    yield call, "shards", loss, penalty
                if (c + 3 * k + j) % 14 == 1 and call in ("fit", "path", "infer"):
                    yield call, "jit", loss, penalty


@pytest.mark.parametrize(("call", "place", "loss", "penalty"), list(cases()))
def test_the_same_answer_and_status(call, place, loss, penalty):
    numbers, statuses = result_of(call, place, loss, penalty)
    expected, expected_statuses = result_of(call, "dense", loss, penalty)
    assert statuses == expected_statuses
    for found, wanted in zip(numbers, expected, strict=True):
        assert_close(found, wanted, 2e-5)


@pytest.mark.parametrize("place", PLACES[:4])
def test_working_sets_among_many_columns(place):
    noise = sp.random_array((N, 1600), density=0.02, rng=0).toarray()
    wide, model = np.hstack([X, noise]), jl.l1_logistic(8)
    for call in jl.fit, CALLS["path"]:
        found, expected = (
            outcome(call(model, **placed(p, wide, Y > 0, WEIGHTS))) for p in (place, "dense")
        )
        assert found[1] == expected[1]
        for numbers, wanted in zip(found[0], expected[0], strict=True):
            assert_close(numbers, wanted, 1e-3)


FAILURES = {
    "separated": (jl.logistic01, ETA > 0, jl.Status.NO_MINIMUM),
    "separated grades": (jl.ordinal, np.digitize(ETA, [-1, 1]), jl.Status.NO_MINIMUM),
    "a group of zeros": (jl.poisson, GRADES * (X[:, 0] <= 0), jl.Status.NO_MINIMUM),
    "undefined": (jl.loss(lambda eta, y: jnp.log(-1 - eta**2)), Y, jl.Status.NON_FINITE),
}


@pytest.mark.parametrize("place", ["dense", *PLACES[:4]])
@pytest.mark.parametrize("name", FAILURES)
def test_the_same_failure(name, place):
    model, y, status = FAILURES[name]
    columns = np.column_stack([X[:, 0] > 0, X[:, 1:]]) if name == "a group of zeros" else X
    with pytest.warns(jl.ConvergenceWarning):
        assert jl.fit(model, **placed(place, columns, y, WEIGHTS)).status is status


@pytest.mark.parametrize("place", PLACES[:4])
def test_check_finds_the_same(place):
    data = placed(place, X, Y, WEIGHTS)
    data.pop("weights", None)
    assert jl.check(jl.huber(), **data).ok
    assert [finding.kind for finding in jl.check(jl.quantile(), **data).findings] == ["kink"]


def streamed(*arrays):
    return jl.Batches(lambda: [arrays])


def test_rows_of_weight_zero_belong_to_no_cluster_or_fold():
    columns, groups = X[:, :3], np.arange(N) // 20
    weights, holed = 1.0 * (groups > 9), np.where(groups > 9, groups, np.nan)
    for call in (
        lambda *data, **rest: jl.bootstrap(jl.ridge(), *data, draws=3, cluster=holed, **rest).coef,
        lambda *data, **rest: jl.infer(jl.squared_error, *data, cluster=holed, **rest).se,
        lambda *data, **rest: (
            jl.cross_validate(jl.ridge(), *data, groups=holed, lambdas=[9], **rest).se
        ),
        lambda *data, **rest: (
            jl.cross_validate(jl.ridge(), *data, folds=groups // 5, lambdas=[9], **rest).se
        ),
    ):
        assert_close(call(streamed(columns, Y, weights)), call(columns, Y, weights=weights), 1e-5)


def test_a_fold_does_not_start_from_what_its_held_out_rows_taught():
    group = np.arange(N) // 200
    columns, y = np.column_stack([X[:, :3], group == 1, group == 2]), Y + 9 * group
    model = jl.squared_error + jl.l1(factors=[1, 1, 1, 0, 0])
    found, expected = (
        jl.cross_validate(model, *data, lambdas=[5, 1], folds=group).mean_loss
        for data in ([streamed(columns, y)], (columns, y))
    )
    assert_close(found, expected, 0.05)  # a fold has many minimisers, and a leak would score 2


def test_a_wide_ridge_has_one_default_grid():
    wide = X[:9], Y[:9]
    expected = jl.path(jl.ridge(), *wide, n_lambdas=3).lambdas
    for data in [streamed(*wide)], (sp.csr_array(wide[0]), wide[1]):
        np.testing.assert_allclose(jl.path(jl.ridge(), *data, n_lambdas=3).lambdas, expected)


def test_a_short_stream_may_leave_a_fold_or_a_draw_empty():
    short = streamed(X[:6, :2], Y[:6])
    for seed in range(5):
        assert np.isfinite(jl.cross_validate(jl.ridge(), short, lambdas=[1], seed=seed).se).all()
    with pytest.warns(jl.ConvergenceWarning, match="empty"):
        assert jl.bootstrap(jl.ridge(), streamed(X[:2, :2], Y[:2]), draws=40).failures["empty"]


def test_a_fold_that_lacks_a_class_is_refused_on_a_stream_too():
    rare = np.where(np.arange(N) == 5, 3, GRADES)
    with pytest.raises(ValueError, match="fold 2 trains on no row of class 3"):
        jl.cross_validate(jl.softmax + jl.l2(), streamed(X, rare), folds=np.arange(N) % 3)


@pytest.mark.parametrize("seed", [0, 3])
def test_errors_of_nearly_equal_columns_that_are_mostly_zero(seed):
    rng = np.random.default_rng(seed)
    base, noise = rng.normal(size=(400, 3)) * (rng.random((400, 3)) < 0.4), rng.normal(size=400)
    y, near = (
        base[:, 0] + rng.normal(size=400) > 0,
        np.column_stack([base, base[:, 0] + 1e-7 * noise]),
    )
    expected = 1e7 * jl.infer(jl.logistic01, np.column_stack([base, noise]), y).se[-1]
    for data in [streamed(near, y)], (near, y):
        assert jl.infer(jl.logistic01, *data).se[-1] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("place", ["dense", *PLACES[:3]])
def test_a_fixed_step_is_taken_in_the_users_units(place):
    data = placed(place, X, Y, WEIGHTS)
    with pytest.warns(jl.ConvergenceWarning):
        fit = jl.fit(
            jl.squared_error, **data, solver=jl.GradientDescent(1e-6), max_iter=1, jit=False
        )
    assert_close(fit.coef, 2e-6 * (WEIGHTS * Y) @ X, 1e-10)


@pytest.mark.parametrize("place", ["dense", *PLACES[:3]])
@pytest.mark.parametrize("loss", ["squares", "own"])
def test_dependent_columns_with_a_wild_entry_predict_as_the_independent_ones(place, loss):
    """A wild entry has its column centred on the median, and medians do not add up."""
    own = X.copy()
    own[:, :2] = np.random.default_rng(1).exponential(size=(N, 2))
    own[WEIGHTS.argmax(), 0] = 1e6
    dependent, (function, y) = np.column_stack([own, own[:, 0] + own[:, 1]]), LOSSES[loss]
    with pytest.warns(jl.RankWarning):
        fit = jl.fit(function, **placed(place, dependent, y, WEIGHTS))
    assert_close(
        fit.predict(dependent), jl.fit(function, own, y, weights=WEIGHTS).predict(own), 1e-5
    )


@pytest.mark.parametrize("place", [*PLACES[:3], "trace"])
def test_two_grades_are_logistic_regression(place):
    """Adding one number to eta and to the only threshold changes no loss."""
    model, expected = (
        jl.ordinal + jl.l2(1),
        jl.fit(jl.logistic01 + jl.l2(1), X, Y > 0, weights=WEIGHTS),
    )
    if place == "trace":
        fit = jax.jit(lambda weights: jl.fit(model, X, Y > 0, weights=weights))(WEIGHTS)
    else:
        fit = jl.fit(model, **placed(place, X, Y > 0, WEIGHTS))
    assert_close(fit.coef, expected.coef, 1e-3 if place == "trace" else 1e-6)
