import io
from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from sklearn import metrics
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit

import jaxlin as jl
from jaxlin.analysis.folds import read_folds
from jaxlin.data.row_keys import RowIds
from jaxlin.fitting.reading import Needs, read_problem
from jaxlin.models.model import as_model
from jaxlin.problems.problem import Given
from tests.support import assert_close, data, sparse_data

LAMBDAS = np.array([20.0, 5.0, 1.0])


def row_losses(kind, eta, y):
    if kind == "classes":
        return np.logaddexp.reduce(eta, axis=1) - eta[np.arange(len(y)), y]
    return np.logaddexp(0, eta) - y * eta if kind == "binary" else (eta - y) ** 2


def by_hand(loss, penalty, X, y, splits, weights, score, offset=None, **options):
    """The weighted mean and standard error of ``score(fit, test)`` over a plain loop."""
    scores, sizes = [], [weights[test].sum() for _, test in splits]
    for train, test in splits:
        own = {"weights": weights[train], "offset": None if offset is None else offset[train]}
        share = weights[train].sum() / weights.sum()
        models = [loss + lam * share * penalty for lam in LAMBDAS]
        scores.append(
            [score(jl.fit(m, X[train], y[train], **own, **options), test) for m in models]
        )
    mean = np.average(scores, axis=0, weights=sizes)
    return mean, np.sqrt(
        np.average((scores - mean) ** 2, axis=0, weights=sizes) / (len(splits) - 1)
    )


@pytest.mark.parametrize(
    ("kind", "loss", "penalty", "shape"),
    [
        ("binary", jl.logistic01, jl.l1() + jl.l2(0.1), (200, 6)),
        ("binary", jl.logistic01, jl.l1(), (70, 300)),
        ("real", jl.squared_error, jl.l1(), (200, 6)),
        ("real", jl.squared_error, jl.l2(), (41, 90)),
        ("classes", jl.softmax, jl.group_l1(), (200, 6)),
    ],
)
@pytest.mark.parametrize("standardize", [False, True])
def test_equals_a_plain_loop_over_folds(kind, loss, penalty, shape, standardize):
    (X, y), rng = sparse_data(kind, *shape), np.random.default_rng(0)
    X, weights, offset = (
        X * rng.lognormal(size=shape[1]),
        rng.lognormal(size=len(y)),
        rng.random((len(y), 3) if kind == "classes" else len(y)),
    )
    splits, options = list(KFold(3).split(X)), {"offset": offset, "standardize": standardize}

    def score(fit, test):
        eta = fit.decision_function(X[test], offset=offset[test])
        return np.average(row_losses(kind, eta, y[test]), weights=weights[test])

    mean, se = by_hand(loss, penalty, X, y, splits, weights, score, **options)
    cv = jl.cross_validate(loss + penalty, X, y, LAMBDAS, splits, weights=weights, **options)
    assert_close(cv.mean_loss, mean, 1e-6)
    assert_close(cv.se, se, 1e-5)
    assert cv.best_lambda == LAMBDAS[mean.argmin()]
    assert cv.one_se_lambda == LAMBDAS[mean <= mean.min() + se[mean.argmin()]].max()
    for lam, fit in (cv.best_lambda, cv.best), (cv.one_se_lambda, cv.one_se):
        assert_close(fit, jl.fit(loss + lam * penalty, X, y, weights=weights, **options), 1e-6)


@pytest.mark.parametrize(
    ("metric", "response", "best"),
    [
        (metrics.accuracy_score, "predict", np.argmax),
        (metrics.zero_one_loss, "predict", np.argmin),
        (metrics.log_loss, "predict_proba", np.argmin),
        (metrics.roc_auc_score, "decision_function", np.argmax),
    ],
)
def test_a_metric_sees_the_users_labels_and_is_read_the_right_way_up(metric, response, best):
    X, y = sparse_data("binary", 200, 6)
    y, weights = np.where(y, "yes", "no"), np.random.default_rng(0).lognormal(size=200)
    splits = list(KFold(3).split(X))

    def score(fit, test):
        prediction = getattr(fit, response)(X[test])
        return metric(y[test], prediction, sample_weight=weights[test])

    mean, _ = by_hand(jl.logistic01, jl.l1(), X, y, splits, weights, score)
    options = {"metric": metric, "response": response, "weights": weights}
    cv = jl.cross_validate(jl.l1_logistic(), X, y, LAMBDAS, splits, **options)
    assert_close(cv.mean_loss, mean, 1e-6)
    assert cv.best_index == best(mean) and np.ptp(mean) > 0


def log_likelihood(y, mean):
    return np.mean(y * np.log(mean) - mean)


@pytest.mark.parametrize(
    ("metric", "response", "best"),
    [
        (log_likelihood, "predict", np.argmax),
        (metrics.mean_poisson_deviance, "predict", np.argmin),
        (lambda y, eta: -log_likelihood(y, np.exp(eta)), "decision_function", np.argmin),
    ],
)
def test_a_metric_need_not_take_perfect_predictions(metric, response, best):
    call = partial(jl.cross_validate, jl.poisson + jl.l1(), *data("counts"), [1e3, 20, 1])
    cv = call(metric=metric, response=response)
    assert cv.best_index == best(cv.mean_loss) > 0
    assert call(metric=metric, response=response, maximize=best is np.argmin).best_index == 0


def test_alo_gives_no_score_to_a_fit_that_interpolates():
    X, y = data("real", 30, 40)
    with pytest.warns(jl.RankWarning):
        cv = jl.cross_validate(jl.squared_error + jl.tikhonov(np.eye(40)), X, y, [1e9, 1, 0], "alo")
    assert_close(
        cv.mean_loss[:2], jl.cross_validate(jl.ridge(), X, y, [1e9, 1], "alo").mean_loss, 1e-7
    )
    assert np.isnan(cv.mean_loss[2]) and cv.best_lambda > 0


def test_the_ways_of_giving_folds_agree():
    X, y = data()
    labels = np.repeat(list("abcd"), 50)
    masks = [(labels != label, labels == label) for label in "abcd"]

    def curve(folds, **options):
        return jl.cross_validate(jl.lasso(), X, y, LAMBDAS, folds, **options).mean_loss

    expected = curve(KFold(4))
    for same in curve(labels), curve(jnp.arange(200) // 50), curve(masks), curve(KFold(4).split(X)):
        assert_close(same, expected)
    assert_close(curve(GroupKFold(4), groups=labels), expected)
    assert_close(curve(4, groups=labels), expected)
    assert np.array_equal(curve(4, seed=1), curve(4, seed=1))
    assert not np.array_equal(curve(4, seed=1), curve(4, seed=2))
    assert np.isfinite(curve(TimeSeriesSplit(3))).all()


@given(st.lists(st.integers(2, 30), min_size=2, max_size=4), st.integers(2, 4), st.integers(0, 99))
def test_dealt_folds_are_stratified_and_leave_out_rows_of_no_weight(counts, folds, seed):
    y = np.append(np.repeat(np.arange(len(counts)), counts), 0)
    X, weights = np.ones((len(y), 1)), np.arange(len(y)) < len(y) - 1
    problem = read_problem(as_model(jl.softmax), Given(X, y, weights, None, True, False), Needs())[
        0
    ]
    ids = RowIds(np.arange(len(y)))
    splits = [
        (np.flatnonzero(fold.train(ids)), fold.test_rows)
        for fold in read_folds(folds, seed, None, problem, X, y)
    ]
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(len(y) - 1))
    assert all(len(np.union1d(*fold)) == sum(map(len, fold)) == len(y) - 1 for fold in splits)
    shares = np.array([np.bincount(y[test], minlength=len(counts)) for _, test in splits])
    assert np.ptp(shares, axis=0).max() <= 1 and np.ptp(shares.sum(axis=1)) <= 1


def left_out(model, X, y, row_loss, weights):
    losses, whole = [], jl.fit(model, X, y, weights=weights)
    for i in range(len(y)):
        fit = jl.fit(model, X, y, weights=weights * (np.arange(len(y)) != i), init=whole)
        losses.append(row_loss(fit.decision_function(X[[i]]), y[[i]]).sum())
    return np.average(losses, weights=weights)


@pytest.mark.parametrize(
    ("penalty", "p"),
    [
        (jl.l2(), 4),
        (jl.l2(), 90),
        (jl.tikhonov(np.eye(4) + 1), 4),
        (jl.penalty(lambda w: w @ w), 4),
    ],
    ids=str,
)
def test_alo_is_exact_for_ridge(penalty, p):
    (X, y), weights = data("real", 30, p), np.random.default_rng(0).lognormal(size=30)
    cv = jl.cross_validate(jl.squared_error + penalty, X, y, LAMBDAS, "alo", weights=weights)
    exact = [left_out(fit.model, X, y, lambda eta, y: (eta - y) ** 2, weights) for fit in cv.path]
    assert_close(cv.mean_loss, exact, 1e-8)


def cloglog(eta, y, xp=jnp):
    return (1 - y) * xp.exp(eta) - y * xp.log(-xp.expm1(-xp.exp(eta)))


@pytest.mark.parametrize(
    ("kind", "loss", "penalty"),
    [
        ("binary", jl.logistic01, jl.l2()),
        ("binary", jl.logistic01, jl.l1(0.4)),
        ("binary", jl.logistic01, jl.group_l1(0.5, [0, 0, 1, 1, 2, 2])),
        ("binary", cloglog, jl.l2()),
        ("classes", jl.softmax, jl.l2()),
    ],
)
def test_alo_is_close_to_brute_force(kind, loss, penalty):
    X, y = data(kind, 120, 6)

    def row_loss(eta, y):
        return cloglog(eta, y, np) if loss is cloglog else row_losses(kind, eta, y)

    cv = jl.cross_validate(loss + penalty, X, y, LAMBDAS, "alo")
    exact = np.array([left_out(fit.model, X, y, row_loss, np.ones(120)) for fit in cv.path])
    training = np.array([row_loss(fit.decision_function(X), y).mean() for fit in cv.path])
    assert (
        abs(cv.mean_loss - exact) < (0.05 if penalty.is_ridge else 0.2) * (exact - training)
    ).all()


def test_alo_takes_a_metric_and_several_targets():
    X, y = data()
    Y = np.column_stack([y, X[:, 0] - y])
    own = jl.cross_validate(jl.ridge(), X, Y, LAMBDAS, "alo")
    cv = jl.cross_validate(jl.ridge(), X, Y, LAMBDAS, "alo", metric=metrics.mean_squared_error)
    assert_close(2 * cv.mean_loss, own.mean_loss)
    assert_close(2 * cv.se, own.se, 0.5)


def test_a_strength_that_fails_in_a_fold_is_reported_and_not_chosen():
    X, _ = data()
    y = X[:, 0] > 0
    y[X[:, 0].argmin()] = True  # the classes are separable only without this row
    with pytest.warns(jl.ConvergenceWarning, match=r"In fold \d at lambda=0: .*no minimum"):
        cv = jl.cross_validate(jl.l1_logistic(), X, y, [10, 1, 0])
    assert cv.converged.tolist() == [True, True, False] and cv.best_lambda > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "at least 2"),
        ({"folds": 201}, "only 200 rows"),
        ({"folds": 2.5}, "integer"),
        ({"folds": "loo"}, "alo"),
        ({"folds": [0, 1, 0]}, "3 rows but X has 200"),
        ({"folds": np.zeros(200)}, "no rows"),
        ({"folds": [([0, 1], [200])]}, "fold 0 must pick"),
        ({"folds": "alo", "groups": np.arange(200)}, "groups"),
        ({"groups": ["a", None] * 100}, "missing"),
        ({"metric": metrics.get_scorer("r2")}, "scorer"),
        ({"metric": "accuracy"}, "function"),
        ({"metric": lambda y, p: y - p}, "one number"),
        ({"metric": lambda y, p: 0, "weights": np.ones(200)}, "sample_weight"),
        ({"response": "proba"}, "predict_proba"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jl.cross_validate(jl.lasso(), *data(), LAMBDAS, **options)


def test_a_class_of_one_row_is_named():
    X, y = data("classes")
    y[0] = 7
    with pytest.raises(ValueError, match="no row of class 7"):
        jl.cross_validate(jl.softmax + jl.l1(), X, y)


def test_the_plot_shows_the_curve_and_both_choices():
    cv = jl.cross_validate(jl.lasso(), *sparse_data("real", 100, 30), n_lambdas=20)
    ax = Figure().subplots()
    assert cv.plot(ax) is ax
    ax.figure.savefig(io.BytesIO())
    curve, best, one_se = ax.lines
    assert np.array_equal(curve.get_ydata(), cv.mean_loss) and len(ax.collections) == 1
    assert best.get_xdata()[0] == cv.best_lambda < one_se.get_xdata()[0] == cv.one_se_lambda
    assert f"{cv.best_lambda:.6g}" in repr(cv)


@pytest.mark.parametrize("folds", [np.arange(200) % 5, "alo"], ids=["folds", "alo"])
def test_the_error_is_that_of_the_deviance_whatever_constants_the_loss_has(folds):
    X, y = data("counts")

    def with_constant(eta, y):
        return jl.poisson(eta, y) + 50 * y**2

    def deviance(y, mean):
        return metrics.mean_poisson_deviance(y, mean) / 2

    plain = jl.cross_validate(jl.poisson + jl.l2(), X, y, LAMBDAS, folds)
    assert_close(
        jl.cross_validate(with_constant + jl.l2(), X, y, LAMBDAS, folds).se, plain.se, 1e-6
    )
    if not isinstance(folds, str):
        by_deviance = jl.cross_validate(jl.poisson + jl.l2(), X, y, LAMBDAS, folds, metric=deviance)
        assert_close(plain.se, by_deviance.se, 1e-6)


@pytest.mark.parametrize(
    "metric",
    [
        lambda y, p: np.mean(p - y),
        lambda y, p: p.std() / y.std(),
        lambda y, p: abs(np.mean(y <= p) - 0.1),
    ],
)
def test_a_direction_that_perfect_predictions_do_not_settle_is_asked_for(metric):
    with pytest.raises(ValueError, match="maximize"):
        jl.cross_validate(jl.lasso(), *data(), [300, 100, 1], metric=metric)


def test_a_strength_whose_parameter_is_at_its_limit_still_competes():
    X = data()[0]
    y = np.random.default_rng(0).binomial(20, 1 / (1 + np.exp(2 - X[:, 0])))
    with pytest.warns(jl.ConvergenceWarning, match="theta"):
        cv = jl.cross_validate(jl.negative_binomial + jl.l1(), X, y, [1e3, 300, 1])
    assert cv.converged[0] and not cv.converged[2] and cv.best_index == 2


@given(seed=st.integers(0, 1000))
def test_grouped_folds_spread_a_rare_class(seed):
    X, y = data()[0], np.isin(np.arange(200), [3, 4, 52, 55])
    problem = read_problem(as_model(jl.logistic01), Given(X, y, None, None, True, False), Needs())[
        0
    ]
    folds = read_folds(5, seed, np.arange(200) // 10, problem, X, y)
    assert sorted(y[fold.test_rows].sum() for fold in folds) == [0, 0, 0, 2, 2]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
@pytest.mark.parametrize("metric", [metrics.roc_auc_score, metrics.log_loss])
def test_a_fold_on_which_a_metric_is_undefined_is_left_out(metric):
    X, y = data()
    y, options = y >= np.sort(y)[-4], {"metric": metric, "response": "predict_proba"}
    pairs = [(np.arange(200) % 5 != k, np.arange(200) % 5 == k) for k in range(5)]
    scored = [pair for pair in pairs if y[pair[1]].any()]
    with pytest.warns(UserWarning, match=f"not defined on {5 - len(scored)} of 5"):
        cv = jl.cross_validate(jl.logistic01 + jl.l2(), X, y, LAMBDAS, pairs, **options)
    expected = jl.cross_validate(jl.logistic01 + jl.l2(), X, y, LAMBDAS, scored, **options)
    assert_close(cv.mean_loss, expected.mean_loss)
