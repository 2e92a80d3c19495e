"""Linear models with any loss: write the loss, and JAX differentiates and solves it."""

from jaxlin import closed_form
from jaxlin.analysis.check import check
from jaxlin.analysis.compare import Comparison, compare
from jaxlin.analysis.cross_validate import CrossValidation, cross_validate
from jaxlin.analysis.path import Path, path
from jaxlin.core.status import ConvergenceWarning, RankWarning, Status
from jaxlin.fitting.fit import fit
from jaxlin.fitting.minimize import minimize
from jaxlin.inference.bootstrap import Bootstrap, bootstrap
from jaxlin.inference.infer import Inference, infer
from jaxlin.inputs.batches import Batches
from jaxlin.models.builtin import (
    cloglog,
    gamma,
    hinge,
    huber,
    l1_logistic,
    lasso,
    logistic01,
    logistic_pm1,
    negative_binomial,
    ordinal,
    poisson,
    probit,
    quantile,
    ridge,
    softmax,
    softmax_reference,
    squared_error,
    student_t,
)
from jaxlin.models.loss import Loss, loss
from jaxlin.models.model import Model, Penalty
from jaxlin.models.params import increasing, positive
from jaxlin.models.penalties import bounds, group_l1, l1, l2, penalty, tikhonov
from jaxlin.results.fits import Fit, Minimum
from jaxlin.results.loading import load
from jaxlin.solvers.gradient import GradientDescent, ProximalGradient
from jaxlin.solvers.homotopy import Homotopy
from jaxlin.solvers.interior_point import InteriorPoint
from jaxlin.solvers.lbfgs import LBFGS
from jaxlin.solvers.newton import Newton, ProximalNewton
from jaxlin.solvers.optax import Optax
from jaxlin.solvers.sampled_newton import SampledNewton
from jaxlin.solvers.solve import History

__all__ = [
    "LBFGS",
    "Batches",
    "Bootstrap",
    "Comparison",
    "ConvergenceWarning",
    "CrossValidation",
    "Fit",
    "GradientDescent",
    "History",
    "Homotopy",
    "Inference",
    "InteriorPoint",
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
    "bootstrap",
    "bounds",
    "check",
    "cloglog",
    "closed_form",
    "compare",
    "cross_validate",
    "fit",
    "gamma",
    "group_l1",
    "hinge",
    "huber",
    "increasing",
    "infer",
    "l1",
    "l1_logistic",
    "l2",
    "lasso",
    "load",
    "logistic01",
    "logistic_pm1",
    "loss",
    "minimize",
    "negative_binomial",
    "ordinal",
    "path",
    "penalty",
    "poisson",
    "positive",
    "probit",
    "quantile",
    "ridge",
    "softmax",
    "softmax_reference",
    "squared_error",
    "student_t",
    "tikhonov",
]
