"""Scores of held-out rows: the model's own loss, or the user's metric."""

import contextlib
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxlin.core.control import Array
from jaxlin.fitting.prediction import Response
from jaxlin.fitting.problem import Problem
from jaxlin.objectives.by_row import slopes_at

RESPONSES = "predict", "predict_proba", "decision_function"


class Scorer:
    """Etas have the shape (outputs, rows), and ``rows`` says which of the problem's they are."""

    def __init__(
        self, problem: Problem, response: Response, metric: Callable[..., Any] | None, kind: str
    ) -> None:
        if kind not in RESPONSES:
            raise ValueError(f"response must be one of {', '.join(RESPONSES)}, not {kind!r}")
        if metric is not None and not callable(metric):
            raise TypeError(f"metric must be a function of (y, prediction), not {metric!r}")
        if metric is not None and problem.weights is not None:
            try:
                inspect.signature(metric).bind("y", "prediction", sample_weight=None)
            except TypeError:
                raise TypeError(
                    "with weights, metric is called as metric(y, prediction, sample_weight=...)"
                ) from None
        self.metric, self._kind, self._response = metric, kind, response
        self._target, self._weights = problem.target.tied(), problem.weights
        self.name = "loss" if metric is None else getattr(metric, "__name__", "metric")

    def weights(self, rows: Array) -> Array:
        return np.ones(len(rows)) if self._weights is None else self._weights[rows]

    def losses(self, etas: Array, rows: Array) -> Array:
        """The loss of each row, for each of several etas."""
        loss, y = self._target.loss, np.concatenate([self._target.y[rows]] * len(etas))
        flat = etas.transpose(1, 0, 2).reshape(*loss.shape, -1)
        return slopes_at(loss, flat, y)[0].reshape(len(etas), -1)

    def scores(self, etas: Array, rows: Array) -> Array:
        """One for each of several etas."""
        if self.metric is None:
            return np.average(self.losses(etas, rows), axis=1, weights=self.weights(rows))
        finite = np.isfinite(etas).all(axis=(1, 2))
        return np.array(
            [
                self._measure(self._prediction(eta), rows) if ok else np.nan
                for eta, ok in zip(etas, finite, strict=True)
            ]
        )

    def is_reward(self, scores: Array, rows: Array) -> bool:
        """Whether more of the metric is better, as shown by its score for perfect predictions."""
        if self.metric is None or not np.isfinite(scores).any():
            return False
        perfect, coding = self._labels(rows), self._response.coding
        if coding is not None and self._kind != "predict":
            perfect = 1.0 * (perfect[:, None] == coding.classes)
            if self._kind == "decision_function":
                perfect = 60 * perfect - 30
                perfect = (
                    perfect[:, : self._target.loss.shape[0]]
                    if self._target.loss.shape
                    else perfect[:, 1]
                )
            elif len(coding.classes) == 2:
                perfect = perfect[:, 1]
        with contextlib.suppress(ValueError):  # a deviance may refuse a prediction of zero
            return bool(self._measure(perfect, rows) > np.nanmean(scores))
        return False

    def _labels(self, rows: Array) -> Array:
        y, coding = self._target.y[rows], self._response.coding
        return y if coding is None else coding.classes[np.searchsorted(coding.codes, y)]

    def _prediction(self, eta: Array) -> Array:
        eta = eta.T.reshape(-1, *self._target.loss.shape)
        if self._kind == "predict_proba":
            chances = self._response.probabilities(eta)
            return chances[:, 1] if chances.shape[1] == 2 else chances
        return self._response.predict(eta) if self._kind == "predict" else eta

    def _measure(self, prediction: Array, rows: Array) -> float:
        assert self.metric is not None
        options = {} if self._weights is None else {"sample_weight": self._weights[rows]}
        score = self.metric(self._labels(rows), prediction, **options)
        if np.ndim(score):
            raise ValueError(
                f"metric must return one number, not an array of shape {np.shape(score)}"
            )
        return float(score)
