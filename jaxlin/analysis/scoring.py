"""Scores of held-out rows: the model's own loss, or the user's metric."""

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

    def is_reward(self, eta: Array, rows: Array) -> bool | None:
        """Whether more of the metric is better, or None if that does not show.

        It scores the same predictions twice, handed to the rows in a good and in a bad order.
        """
        shuffle, y = np.random.default_rng(0).permutation(len(rows)), self._target.y[rows]
        if self._response.coding is not None and self._kind == "predict":
            good, bad = self._labels(rows), self._labels(rows)[shuffle]
        else:
            orders = [np.arange(len(rows)), shuffle]
            if y.ndim == 1:
                rank = np.argsort(np.argsort(y))
                orders += [np.argsort(eta[0])[rank], np.argsort(-eta[0])[rank]]
            etas = np.array([eta[:, order] for order in orders])
            losses = np.nan_to_num(self.losses(etas, rows) @ self.weights(rows), nan=np.inf)
            good, bad = (self._prediction(etas[k]) for k in (losses.argmin(), losses.argmax()))
        difference = self._measure(good, rows) - self._measure(bad, rows)
        return bool(difference > 0) if abs(difference) > 0 else None

    def _labels(self, rows: Array) -> Array:
        y, coding = self._target.y[rows], self._response.coding
        return y if coding is None else coding.classes[np.searchsorted(coding.codes, y)]

    def _prediction(self, eta: Array) -> Array:
        eta = eta.T.reshape(-1, *self._target.loss.shape)
        if self._kind == "predict_proba":
            chances = self._response.probabilities(eta)
            return chances[:, 1] if chances.shape[1] == 2 else chances
        return self._response.predict(eta) if self._kind == "predict" else self._response.own(eta)

    def _measure(self, prediction: Array, rows: Array) -> float:
        assert self.metric is not None
        options = {} if self._weights is None else {"sample_weight": self._weights[rows]}
        score = self.metric(self._labels(rows), prediction, **options)
        if np.ndim(score):
            raise ValueError(
                f"metric must return one number, not an array of shape {np.shape(score)}"
            )
        return float(score)
