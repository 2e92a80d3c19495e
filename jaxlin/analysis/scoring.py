"""Scores of held-out rows: the model's own loss, or the user's metric."""

import inspect
import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxlin.autodiff.by_row import slopes_at
from jaxlin.core.types import Array
from jaxlin.problems.problem import Problem
from jaxlin.results.prediction import Response

RESPONSES = "predict", "predict_proba", "decision_function"
UNDEFINED = ValueError, ArithmeticError  # as a deviance raises for a negative prediction


class Scorer:
    """Etas have the shape (outputs, rows), and ``rows`` says which of the problem's they are."""

    def __init__(
        self, problem: Problem, response: Response, metric: Callable[..., Any] | None, kind: str
    ) -> None:
        if kind not in RESPONSES:
            raise ValueError(f"response must be one of {', '.join(RESPONSES)}, not {kind!r}")
        if metric is not None and not callable(metric):
            raise TypeError(f"metric must be a function of (y, prediction), not {metric!r}")
        if metric is not None:
            options = {} if problem.weights is None else {"sample_weight": None}
            try:
                inspect.signature(metric).bind("y", "prediction", **options)
            except TypeError:
                raise TypeError(
                    "metric is called as metric(y, prediction), with sample_weight=... if there "
                    "are weights, like sklearn.metrics.r2_score and unlike a scorer"
                ) from None
        self.metric, self._kind, self._response = metric, kind, response
        self._target, self._weights = problem.target.tied(), problem.weights
        self.jit = False
        """Whether the loss is compiled."""
        self.name = "loss" if metric is None else getattr(metric, "__name__", "metric")

    def weights(self, rows: Array) -> Array:
        return np.ones(len(rows)) if self._weights is None else self._weights[rows]

    def losses(self, etas: Array, y: Array) -> Array:
        """The loss of each row, for each of several etas."""
        loss = self._target.loss.replace(jit=self.jit)
        return slopes_at(loss, etas.swapaxes(0, 1).reshape(*loss.shape, len(etas), -1), y)[0]

    def scores(self, etas: Array, rows: Array) -> Array:
        """One for each of several etas."""
        if self.metric is None:
            return np.average(
                self.losses(etas, self._target.y[rows]), axis=1, weights=self.weights(rows)
            )
        finite = np.isfinite(etas).all(axis=(1, 2))
        return np.array(
            [
                self._measure(self._prediction(eta), rows) if ok else np.nan
                for eta, ok in zip(etas, finite, strict=True)
            ]
        )

    def is_reward(self, perfect: Array, fitted: Array, rows: Array) -> bool | None:
        """Whether more of the metric is better, or None if perfect predictions do not settle that.

        They do if they score at least as well, or at least as badly, as each of several kinds of
        wrong prediction. ``perfect`` and ``fitted`` are etas.
        """
        shuffle = np.random.default_rng(0).permutation(len(rows))
        if (coding := self._response.coding) is not None and self._kind == "predict":
            labels = self._labels(rows)
            constants = (np.full_like(labels, label) for label in coding.classes[[0, -1]])
            predictions = [labels, labels, labels[shuffle], self._prediction(fitted), *constants]
        else:
            own = np.arange(len(perfect)) < math.prod(self._target.outputs)
            mean = perfect.mean(axis=1, keepdims=True)
            shift = ((perfect.std(axis=1) + (np.ptp(perfect, axis=1) == 0)) * own)[:, None]
            stretched = (mean + factor * (perfect - mean) for factor in (0.0, 0.5, 2.0))
            wrong = perfect[:, shuffle], fitted, perfect + shift, perfect - shift, *stretched
            nearly = perfect + 1e-9 * shift * np.sign(shuffle - np.median(shuffle))
            predictions = [self._prediction(eta) for eta in (perfect, nearly, *wrong)]
        best, beside, *others = (self._measure_if_defined(each, rows) for each in predictions)
        gains = best - np.array(others)
        if not len(gains := gains[np.isfinite(gains)]):
            return None
        if abs(beside - best) > 0.25 * abs(gains).max():  # as for the share of y below a quantile
            return None
        tie = max(1e-3 * np.median(abs(gains)), 1e-12 * abs(gains).max())
        better, worse = (gains > tie).any(), (gains < -tie).any()
        return None if better == worse else bool(better)

    def is_defined(self, eta: Array, rows: Array) -> bool:
        """Whether the metric gives a number for these rows."""
        return bool(np.isfinite(self._measure_if_defined(self._prediction(eta), rows)))

    def _measure_if_defined(self, prediction: Array, rows: Array) -> float:
        with warnings.catch_warnings(action="ignore"):
            try:
                return self._measure(prediction, rows)
            except UNDEFINED:
                return np.nan

    def _labels(self, rows: Array) -> Array:
        y, coding = self._target.y[rows], self._response.coding
        return y if coding is None else coding.classes[np.searchsorted(coding.codes, y)]

    def _prediction(self, eta: Array) -> Array:
        """Classes are in sorted order, which scikit-learn's metrics take them to be in."""
        eta, coding = eta.T.reshape(-1, *self._target.loss.shape), self._response.coding
        if self._kind == "predict":
            return self._response.predict(eta)
        order = np.zeros(0, int) if coding is None else np.argsort(coding.classes)
        if self._kind == "predict_proba":
            chances = self._response.probabilities(eta)[:, order]
            return chances[:, 1] if len(order) == 2 else chances
        eta = self._response.own(eta)
        if eta.shape[1:] == order.shape:
            return eta[:, order]
        return -eta if order.tolist() == [1, 0] else eta

    def _measure(self, prediction: Array, rows: Array) -> float:
        assert self.metric is not None
        options = {} if self._weights is None else {"sample_weight": self._weights[rows]}
        score = self.metric(self._labels(rows), prediction, **options)
        if np.ndim(score):
            raise ValueError(
                f"metric must return one number, not an array of shape {np.shape(score)}"
            )
        return float(score)
