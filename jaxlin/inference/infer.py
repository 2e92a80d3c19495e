"""``infer``: standard errors, tests and intervals for any smooth loss."""

from typing import Any, Literal

import numpy as np
from jax.sharding import Mesh
from numpy.typing import ArrayLike, NDArray

from jaxlin.core.record import static
from jaxlin.core.status import Status
from jaxlin.fitting.diagnosis import about_dependence, about_failure
from jaxlin.fitting.fit import fit_problem
from jaxlin.fitting.reading import Needs, read_problem
from jaxlin.inference.covariance import Sandwich
from jaxlin.inference.estimates import Estimates, tail
from jaxlin.inference.few_units import Information, information
from jaxlin.inference.resampling import read_clusters
from jaxlin.models.model import Model, ModelLike, Penalty, as_model
from jaxlin.models.terms import Bounds, Custom
from jaxlin.problems.plan import FACTORISED_IN_USE
from jaxlin.problems.problem import Given, Problem
from jaxlin.problems.requirements import dense_for
from jaxlin.problems.traits import has_kinks
from jaxlin.results.fits import Fit
from jaxlin.results.tables import Table, Tabular
from jaxlin.routes.answer import Answer
from jaxlin.solvers.base import Solver
from jaxlin.solvers.solve import Request

KINDS = {
    "model": "model-based",
    "hc0": "HC0 sandwich",
    "hc3": "HC3 sandwich",
    "cluster": "clustered",
}
FEW_CLUSTERS = 30
WORST_SIZE = 0.075  # a test at 5% that is expected to reject more true nulls is corrected
STARS = (0.001, "***"), (0.01, "** "), (0.05, "*  "), (0.1, ".  ")

Floats = NDArray[np.float64]


class Inference(Tabular):
    """The result of :func:`infer`.

    Its arrays hold the intercept if there is one, the coefficients, and then any learned
    parameters. Without those, a loss of several outputs has a column for each.
    """

    fit: Fit
    estimate: Floats
    cov: Floats
    """Of ``estimate.ravel()``."""
    kind: str = static()
    names: tuple[str, ...] = static()
    df: float | None
    """The degrees of freedom of t, for least squares. Otherwise None."""
    effective_df: Floats
    """Those that each estimate is tested on: fewer if few clusters or rows inform it, and
    otherwise ``df``, or infinity for z."""
    shown: Floats
    """For those estimates, the share of their variance that ``se`` is expected to show, else 1."""
    dispersion: float | None
    """For least squares, the residual variance. None unless it was estimated."""
    tested: NDArray[np.bool_]
    """Marks the estimates that have a p-value."""
    positive: NDArray[np.bool_]
    blind: NDArray[np.bool_]
    """Marks those whose error the residuals cannot show."""
    notes: tuple[str, ...] = static()

    @property
    def se(self) -> Floats:
        return np.sqrt(self.cov.diagonal().clip(0)).reshape(self.estimate.shape)

    @property
    def z(self) -> Floats:
        """``estimate / se``, which for least squares is t."""
        with np.errstate(all="ignore"):
            return self.estimate / self.se

    @property
    def p(self) -> Floats:
        """Two-sided, against zero. It is NaN where it would not hold, and ``notes`` says why."""
        from scipy.special import stdtr

        beyond = stdtr(self.effective_df, -abs(self.z) * np.sqrt(self.shown))
        return np.where(self.tested, 2 * beyond, np.nan)

    def interval(self, level: float = 0.95) -> Floats:
        """The lower and upper ends, on a last axis. A positive parameter's come from its log."""
        from scipy.special import stdtrit

        low = stdtrit(self.effective_df, tail(level)) * self.se / np.sqrt(self.shown)
        centre = self.estimate[..., None]
        reach = np.multiply.outer(np.where(self.blind, np.nan, low), [1, -1])
        with np.errstate(all="ignore"):
            return np.where(
                self.positive[..., None], centre * np.exp(reach / centre), centre + reach
            )

    def _table(self) -> Table:
        letter, rows = "z" if self.df is None else "t", []
        numbers = (a.ravel() for a in (self.estimate, self.se, self.z, self.p))
        for name, estimate, se, z, p in zip(self.names, *numbers, strict=True):
            stars = next((mark for level, mark in STARS if p < level), "")
            test = (
                [f"{z:.3f}", "<2e-16" if p < 2e-16 else f"{p:.3g}", stars] if p >= 0 else [""] * 3
            )
            rows.append([name, f"{estimate:.6g}", f"{se:.6g}", *test])
        head = ["", "Estimate", "Std. Error", f"{letter} value", f"Pr(>|{letter}|)", ""]
        title = f"Inference for {self.fit.model}, with {KINDS[self.kind]} standard errors"
        if (self.shown != 1).any():
            head.insert(4, "df")
            for row, df in zip(rows, self.effective_df.ravel(), strict=True):
                row.insert(4, f"{df:.3g}" if row[3] else "")
        if not self.tested.any():
            return Table(title, head[:3], [row[:3] for row in rows], list(self.notes))
        codes = "Significance: *** 0.001, ** 0.01, * 0.05, . 0.1"
        return Table(title, head, rows, [codes, *self.notes])


def infer(
    model: ModelLike,
    X: Any,
    y: ArrayLike | None = None,
    cov: Literal["model", "hc0", "hc3", "cluster"] | None = None,
    cluster: ArrayLike | None = None,
    *,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    intercept: bool = True,
    standardize: bool = False,
    solver: Solver | None = None,
    init: Any = None,
    starts: int | None = None,
    seed: int = 0,
    tol: float | None = None,
    max_iter: int | None = None,
    progress: bool | None = None,
    jit: bool | None = None,
    mesh: Mesh | None = None,
) -> Inference:
    """Fit a smooth model, and estimate the covariance of all that it learns.

    Args:
        cov: ``"model"`` inverts the observed information, which is right only for a likelihood.
            ``"hc0"`` and ``"hc3"`` are sandwiches, which hold for any loss and independent rows.
            ``"cluster"`` holds for independent clusters. The default is ``"cluster"`` if there
            are any, ``"model"`` for a loss declared as a likelihood, and otherwise ``"hc3"``.
        cluster: a label for each row.
        weights, and the rest: as for :func:`fit`.

    Raises:
        ValueError: where standard errors would not hold, with the reason and what to use.
    """
    model = as_model(model)
    data = Given(X, y, weights, offset, intercept, standardize, jit, mesh, dense_for(X, solver))
    data.require_aligned(cluster=cluster)
    reading = read_problem(model, data, Needs(solver, progress, (cov, starts, seed, tol, max_iter)))
    problem = reading.problem
    kind, clusters = _read_kind(model, cov, cluster), read_clusters(cluster, problem)
    _require_smooth(model, problem)
    request = Request(tol, max_iter, False, progress)
    fit, answer = fit_problem(model, reading, solver, request, init, starts, seed)
    _require_regular(problem, fit, answer)

    shrinking = tuple(
        term for term in problem.penalty.terms if term.smooth and np.any(term.strength)
    )
    estimates = Estimates.of(problem, fit)
    least_squares = problem.target.loss.is_quadratic(problem.target.y)
    # A declared likelihood has a known dispersion, even if it is a sum of squares.
    likelihood = model.loss.likelihood
    is_known = kind == "model" and likelihood != "scaled" and (likelihood or not least_squares)
    with np.errstate(all="ignore"):
        sandwich = Sandwich(problem.replace(penalty=Penalty(shrinking)), answer)
        if not (sandwich.residual_df > 0 or is_known):
            raise ValueError(
                f"{sandwich.rows} rows leave no degrees of freedom beside the parameters, so "
                "nothing shows the errors; use fewer columns"
            )
        factor, found = sandwich.factor(estimates, fit.response), None
        if kind == "model":
            middle = sandwich.model_based(scaled=not is_known)
        elif clusters is None:
            middle = sandwich.robust(left_out=kind == "hc3")
            found = information(middle.heavy, factor, left_out=kind == "hc3")
        else:
            middle = sandwich.clustered(clusters)
            found = information(middle.heavy, factor, left_out=False)
            found = found._replace(shown=found.shown * middle.clusters / (middle.clusters - 1))
        covariance = factor.T @ middle.matrix @ factor
        exact = not is_known and sandwich.is_exact_fit

    groups, df = middle.clusters, None
    if least_squares and not is_known:
        df = groups - 1.0 if groups else sandwich.residual_df
    shown, effective_df, blind = _corrected(found, df or np.inf, groups, len(estimates.names))
    positive = _positive(fit, len(estimates.names)).reshape(estimates.shape)
    notes = {
        f"{sandwich.rows:,} rows"
        + (f" in {groups:,} clusters" if groups else "")
        + (f", t on {df:g} degrees of freedom" if df else ""): True,
        "With so few clusters the errors tend to be too small.": 0 < groups < FEW_CLUSTERS,
        "Few clusters or rows inform some estimates. Their p-values and intervals allow for that, "
        "by t on the effective degrees of freedom.": (~blind & (shown != 1)).any(),
        "There is no p-value or interval for an estimate that depends on what one cluster or row "
        "alone decides, since its residuals cannot show that error.": blind.any(),
        "A positive parameter has no p-value, since zero is the edge of its range.": positive.any(),
        "There are no p-values, since the fit is exact and its errors are only rounding.": exact,
        "There are no p-values, since the penalty biases the estimates. The errors and intervals "
        "show their spread and not that bias. To test coefficients, drop the penalty.": shrinking,
    }
    return Inference(
        fit=fit,
        estimate=estimates.of_fit(fit).reshape(estimates.shape),
        cov=(covariance + covariance.T) / 2,
        kind=kind,
        names=estimates.names,
        df=df,
        effective_df=effective_df.reshape(estimates.shape),
        shown=shown.reshape(estimates.shape),
        dispersion=middle.dispersion,
        tested=~positive & ~blind.reshape(estimates.shape) & (not (shrinking or exact)),
        positive=positive,
        blind=blind.reshape(estimates.shape),
        notes=(*fit.about_classes(), *(note for note, applies in notes.items() if applies)),
    )


def _corrected(found: Information | None, df: float, clusters: int, size: int) -> Information:
    """What each estimate is tested with. The usual test on ``df`` stands unless it misleads."""
    if found is None:
        return Information(np.ones(size), np.full(size, df), np.zeros(size, bool))
    from scipy.special import stdtr, stdtrit

    own = found.df.clip(max=min(df, clusters - 1) if clusters else df)
    misleads = 2 * stdtr(own, stdtrit(df, 0.025) * np.sqrt(found.shown)) > WORST_SIZE
    misleads &= ~found.blind
    return Information(
        np.where(misleads, found.shown, 1.0), np.where(misleads, own, df), found.blind
    )


def _read_kind(model: Model, cov: str | None, cluster: Any) -> str:
    if cov is None:
        return "cluster" if cluster is not None else "model" if model.loss.likelihood else "hc3"
    if not isinstance(cov, str) or cov.lower() not in KINDS:
        raise ValueError(f"cov must be one of {', '.join(map(repr, KINDS))}, not {cov!r}")
    if (cov.lower() == "cluster") != (cluster is not None):
        raise ValueError('cov="cluster" and cluster, a label for each row, go together')
    return cov.lower()


def _require_smooth(model: Model, problem: Problem) -> None:
    kinked = problem.penalty.nonsmooth
    if kinked.has(Custom) or any(
        np.any(t.strength) for t in kinked.terms if not isinstance(t, Bounds)
    ):
        raise ValueError(
            f"standard errors and p-values do not hold after selection by {kinked}, which uses the "
            "same data. Use jl.bootstrap for the spread of the estimates, or choose columns on one "
            "half of the rows and call infer with no penalty on the other"
        )
    if has_kinks(problem):
        raise ValueError(
            f"the loss {model.loss} has kinks, so it has no Hessian to give standard errors; use "
            "jl.bootstrap"
        )
    if problem.target.separate or (
        problem.target.loss.separate and not problem.penalty.has(Custom)
    ):
        raise ValueError("y has several columns, each a model of its own; call infer for each")
    if (size := problem.shape.present.sum()) > FACTORISED_IN_USE:
        raise ValueError(
            f"a covariance is limited to {FACTORISED_IN_USE:,} parameters, but there are {size:,}; "
            "use jl.bootstrap"
        )


def _require_regular(problem: Problem, fit: Fit, answer: Answer) -> None:
    if message := about_dependence(answer.worst, fit.feature_names):
        raise ValueError(f"dependent columns have no standard errors. {message}")
    if fit.status is not Status.CONVERGED:
        cause = about_failure(answer, fit.feature_names)
        raise ValueError(
            f"standard errors need a minimum, but the fit is {fit.status.name}. {cause}"
        )
    for box in problem.penalty.of(Bounds):
        held = ((box.lower >= fit.coef.T) | (box.upper <= fit.coef.T)).reshape(-1, len(fit.coef))
        if held.any():
            raise ValueError(
                f"the coefficient of {fit.column_names[held.any(axis=0).argmax()]} is at a bound, "
                "where its distribution is not normal and standard errors do not hold. Use "
                "jl.bootstrap for the spread of the estimates, or drop the bound to test it"
            )


def _positive(fit: Fit, size: int) -> NDArray[np.bool_]:
    params = () if fit.response.learned is None else fit.response.learned.params.items
    marks = [param.kind == "positive" for _, param in params for _ in param.start]
    return np.array([False] * (size - len(marks)) + marks)
