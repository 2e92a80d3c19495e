"""Hard problems at default settings: right, warned, or silently wrong.

Run ``python -m benchmarks reliability``. A library is right if its objective is within 1e-8 of
the certified one, relatively, or if it warns or raises where there is no minimum. A wrong answer
with any warning or error counts as warned.
"""

import importlib.util
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

import jaxlin as jl
from benchmarks import hard_cases
from benchmarks.hard_cases import Case

SEEDS = 5
CASES = list(hard_cases.CASES)
LENIENT = 1e-4  # a second tally, as some libraries' defaults do not aim at 1e-8

Answer = tuple[Any, Any] | None
"""Coefficients and intercept, or None if the library has no such model."""


def with_jaxlin(case: Case) -> jl.Fit:
    model = getattr(jl, case.loss)
    model = model(**case.loss_params) if case.loss in ("huber", "quantile") else model
    for penalty, strength in (jl.l1, case.l1), (jl.l2, case.l2):
        if strength:
            model += penalty(strength)
    return jl.fit(model, case.X, case.y, weights=case.weights, offset=case.offset)


def _jaxlin(case: Case) -> Answer:
    fit = with_jaxlin(case)
    return fit.coef, fit.intercept


def _total(case: Case) -> float:
    return len(case.y) if case.weights is None else case.weights.sum()


def _sklearn(case: Case) -> Answer:
    from sklearn import linear_model as lm

    if case.loss == "huber":  # its Huber regression also estimates a scale
        return None
    if case.loss == "quantile":
        model = lm.QuantileRegressor(quantile=case.loss_params["tau"], alpha=0)
    elif case.loss == "poisson":
        model = lm.PoissonRegressor(alpha=0)
    elif case.loss != "squared_error":
        sparse = {"l1_ratio": 1, "solver": "saga"} if case.l1 else {}
        strength = case.l1 + 2 * case.l2
        model = lm.LogisticRegression(C=1 / strength if strength else np.inf, **sparse)
    elif case.l1:
        model = lm.Lasso(case.l1 / (2 * _total(case)))
    else:
        model = lm.Ridge(case.l2) if case.l2 else lm.LinearRegression()
    model.fit(case.X, case.y, sample_weight=case.weights)
    return model.coef_.T, model.intercept_


def _glum(case: Case) -> Answer:
    from glum import GeneralizedLinearRegressor

    family = {"squared_error": "normal", "logistic01": "binomial", "poisson": "poisson"}
    if case.loss not in family:
        return None
    alpha = (case.l1 + 2 * case.l2) / _total(case) / (2 if case.loss == "squared_error" else 1)
    model = GeneralizedLinearRegressor(
        family=family[case.loss], alpha=alpha, l1_ratio=float(case.l1 > 0)
    )
    model.fit(case.X, case.y, sample_weight=case.weights)
    return model.coef_, model.intercept_


def _statsmodels(case: Case) -> Answer:
    import statsmodels.api as sm

    if case.loss == "huber" or (case.loss == "softmax" and case.l1):
        return None
    Z = sm.add_constant(case.X, has_constant="add")
    weights = np.ones(len(Z)) if case.weights is None else case.weights
    if case.loss == "quantile":
        theta = sm.QuantReg(case.y, Z).fit(case.loss_params["tau"]).params
        return theta[1:], theta[0]
    if case.loss == "softmax":
        theta = np.pad(sm.MNLogit(case.y, Z).fit(disp=False).params, ((0, 0), (1, 0)))
        return theta[1:], theta[0]
    if case.loss == "squared_error":
        model, halved = sm.WLS(case.y, Z, weights), 2
    else:
        family = sm.families.Poisson() if case.loss == "poisson" else sm.families.Binomial()
        model, halved = sm.GLM(case.y, Z, family, freq_weights=weights), 1
    if case.l1 or case.l2:
        alpha = (case.l1 + 2 * case.l2) / len(Z) / halved * (np.arange(Z.shape[1]) > 0)
        theta = model.fit_regularized(alpha=alpha, L1_wt=float(case.l1 > 0)).params
    else:
        theta = model.fit().params
    return theta[1:], theta[0]


LIBRARIES = {"jaxlin": _jaxlin, "sklearn": _sklearn, "glum": _glum, "statsmodels": _statsmodels}


def verdicts(solve: Callable[[Case], Answer], case: Case) -> list[str]:
    """The verdict at 1e-8, then at ``LENIENT``."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            answer = solve(case)
        except Exception:
            return ["right" if case.objective is None else "warned"] * 2
    if answer is None:
        return ["no such model"] * 2
    warned = any(not issubclass(w.category, DeprecationWarning | FutureWarning) for w in caught)
    if case.objective is None:
        return ["right" if warned else "silently wrong"] * 2
    gap = (hard_cases.objective(case, *answer) - case.objective) / abs(case.objective)
    wrong = "warned" if warned else "silently wrong"
    return ["right" if gap <= tolerance else wrong for tolerance in (1e-8, LENIENT)]


def main() -> None:
    cases = [hard_cases.CASES[name](seed) for name in CASES for seed in range(SEEDS)]
    kinds = "right", "warned", "silently wrong", "no such model"
    print(f"| library | {' | '.join(kinds)} | silently wrong by over {LENIENT:.0e} |")
    print("| --- " * (len(kinds) + 2) + "|")
    for name, solve in LIBRARIES.items():
        if importlib.util.find_spec(name) is None:
            print(f"| {name} | missing |")
            continue
        strict, lenient = map(Counter, zip(*(verdicts(solve, case) for case in cases), strict=True))
        counts = " | ".join(str(strict[kind]) for kind in kinds)
        print(f"| {name} | {counts} | {lenient['silently wrong']} |")
