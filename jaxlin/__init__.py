"""Linear models with any loss: write the loss, and JAX differentiates and solves it."""

from jaxlin import closed_form
from jaxlin.analysis.check import check
from jaxlin.analysis.cross_validate import CrossValidation, cross_validate
from jaxlin.analysis.path import Path, path
from jaxlin.core.status import ConvergenceWarning, RankWarning, Status
from jaxlin.fitting.fit import fit
from jaxlin.fitting.minimize import minimize
from jaxlin.fitting.results import Fit, Minimum
from jaxlin.models.builtin import (
    huber,
    l1_logistic,
    lasso,
    logistic01,
    logistic_pm1,
    poisson,
    ridge,
    softmax,
    softmax_reference,
    squared_error,
)
from jaxlin.models.loss import Loss, loss
from jaxlin.models.model import Model
from jaxlin.models.penalties import Penalty, bounds, group_l1, l1, l2, penalty, tikhonov
from jaxlin.solvers.gradient import GradientDescent, ProximalGradient
from jaxlin.solvers.lbfgs import LBFGS
from jaxlin.solvers.newton import Newton, ProximalNewton
from jaxlin.solvers.optax import Optax
from jaxlin.solvers.sampled_newton import SampledNewton
from jaxlin.solvers.solve import History

__all__ = [
    "LBFGS",
    "ConvergenceWarning",
    "CrossValidation",
    "Fit",
    "GradientDescent",
    "History",
    "Loss",
    "Minimum",
    "Model",
    "Newton",
    "Optax",
    "Path",
    "Penalty",
    "ProximalGradient",
    "ProximalNewton",
    "RankWarning",
    "SampledNewton",
    "Status",
    "bounds",
    "check",
    "closed_form",
    "cross_validate",
    "fit",
    "group_l1",
    "huber",
    "l1",
    "l1_logistic",
    "l2",
    "lasso",
    "logistic01",
    "logistic_pm1",
    "loss",
    "minimize",
    "path",
    "penalty",
    "poisson",
    "ridge",
    "softmax",
    "softmax_reference",
    "squared_error",
    "tikhonov",
]
