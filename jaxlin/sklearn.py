"""Any loss as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils.metaestimators import available_if
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data
except ImportError as error:
    raise ImportError(
        'jaxlin.sklearn needs the extra jaxlin[sklearn]; pip install "scikit-learn>=1.10"'
    ) from error

from jaxlin.core.naming import Columns
from jaxlin.fitting.fit import fit
from jaxlin.inputs.checks import as_array, as_numbers, as_weights, live_rows, require_finite
from jaxlin.inputs.labels import Labels, read_labels
from jaxlin.inputs.series import columns_of, require_aligned
from jaxlin.models.builtin import softmax, squared_error
from jaxlin.models.model import Model, ModelLike, as_model
from jaxlin.models.penalties import l2
from jaxlin.results.fits import Fit
from jaxlin.solvers.base import Solver

__all__ = ["Classifier", "Regressor"]

# jaxlin finds NaN and infinity itself, without a pass over X for the purpose.
CHECKS = {"accept_sparse": "csr", "ensure_all_finite": False}


def _weights(weights: Any, X: Any) -> Any:
    return as_weights(np.full(X.shape[0], weights) if np.isscalar(weights) else weights, X.shape[0])


def _plain(values: Any) -> Any:
    """NumPy's own reading of a masked entry, or of a null in an Arrow dictionary, is a value."""
    is_plain = columns_of("y", values) is None and not np.ma.isMaskedArray(values)
    return values if is_plain else as_array("y", values)


def _complete(X: Any) -> Any:
    """The same for X, which has to keep its column names."""
    if np.ma.isMaskedArray(X) or hasattr(type(X), "column_names"):
        require_finite("X", as_numbers("X", X))
    return X


class _Estimator(BaseEstimator):
    _default: Model

    def __init__(
        self,
        model: ModelLike | None = None,
        *,
        strength: float = 1.0,
        fit_intercept: bool = True,
        standardize: bool = False,
        solver: Solver | None = None,
        tol: float | None = None,
        max_iter: int | None = None,
        jit: bool | None = None,
    ) -> None:
        self.model, self.strength, self.fit_intercept = model, strength, fit_intercept
        self.standardize, self.solver, self.tol, self.max_iter = standardize, solver, tol, max_iter
        self.jit = jit

    def _model(self) -> Model:
        model = self._default if self.model is None else as_model(self.model)
        if self.strength != 1 and not model.penalty.terms:
            raise ValueError(f"strength multiplies a penalty, but {model} has none; add jl.l2(1)")
        return Model(model.loss, self.strength * model.penalty)

    def _fitted(self, X: Any, y: Any, weights: Any) -> Fit:
        options = {"solver": self.solver, "tol": self.tol, "max_iter": self.max_iter}
        flags = {"intercept": self.fit_intercept, "standardize": self.standardize, "jit": self.jit}
        model = self._model()
        if hasattr(self, "feature_names_in_"):  # X has become an array, which has no names
            columns = Columns(X.shape[1], lambda: [(name,) for name in self.feature_names_in_])
            model = Model(model.loss, model.penalty.on_columns(columns))
        return fit(model, X, y, weights=weights, **flags, **options)  # type: ignore[arg-type]

    def _checked(self, X: Any) -> Any:
        check_is_fitted(self)
        return validate_data(self, _complete(X), reset=False, **CHECKS)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class Regressor(RegressorMixin, _Estimator):
    """``jl.fit`` for a loss of real targets.

    Args:
        model: a loss, with any penalty. By default it is ``jl.ridge(1)``.
        strength: multiplies the penalty, for a grid search.
        fit_intercept, standardize, solver, tol, max_iter, jit: as for :func:`jaxlin.fit`.

    Attributes:
        coef_: of shape (p,), or (T, p) for T targets or outputs.
        fit_: the :class:`jaxlin.Fit`, with its status and any learned parameters.
    """

    _default = squared_error + l2(1.0)

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        if (loss := self._model().loss).labels is not None:
            raise ValueError(f"the loss {loss} is a classifier's; use jaxlin.sklearn.Classifier")
        require_aligned(X=X, y=y, sample_weight=sample_weight)
        X, y = validate_data(
            self, _complete(X), _plain(y), y_numeric=True, multi_output=True, **CHECKS
        )
        if np.shape(y)[1:] == (1,) and not self.__sklearn_tags__().target_tags.multi_output:
            y = column_or_1d(y, warn=True)
        self.fit_ = result = self._fitted(X, y, _weights(sample_weight, X))
        self.coef_, self.intercept_ = result.coef.T, result.intercept
        if np.shape(y)[1:] == (1,) and result.coef.ndim == 1:
            self.coef_, self.intercept_ = result.coef[None], np.array([result.intercept])
        self.n_iter_ = max(1, result.n_iter)
        return self

    def predict(self, X: ArrayLike) -> NDArray[np.float64]:
        X = self._checked(X)
        return (
            self.fit_.predict(X).reshape(X.shape[0], -1)
            if self.coef_.ndim > 1
            else self.fit_.predict(X)
        )

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        require_aligned(X=X, y=y, sample_weight=sample_weight)
        return super().score(X, _plain(y), sample_weight)

    def __sklearn_tags__(self) -> Any:
        tags, loss = super().__sklearn_tags__(), as_model(self.model or self._default).loss
        tags.target_tags.positive_only = loss.support is not None and loss.support[0] >= 0
        tags.target_tags.multi_output = (loss.params, loss.outputs, loss.support) == (None,) * 3
        return tags


def _has_probabilities(classifier: Classifier) -> bool:
    if hasattr(classifier, "fits_"):
        return classifier.fits_[0].response.is_likelihood
    loss = as_model(classifier.model or classifier._default).loss
    return bool(loss.likelihood) or not loss.pure


class Classifier(ClassifierMixin, _Estimator):
    """``jl.fit`` for a loss that declares ``labels``.

    A loss of two labels is fitted to more classes as one against the rest. The arguments are
    :class:`Regressor`'s, and the default model is ``jl.softmax + jl.l2(0.5)``.

    Attributes:
        coef_: of shape (1, p) for two classes or one eta, and otherwise (K, p).
        classes_: sorted, whatever order y declares.
        fits_: the :class:`jaxlin.Fit`, or one for each class against the rest.
    """

    _default = softmax + l2(0.5)

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        if (labels := (loss := self._model().loss).labels) is None:
            raise ValueError(
                f"the loss {loss} does not say which labels it takes; declare them, as in "
                "jl.loss(fn, labels=(-1, 1))"
            )
        require_aligned(X=X, y=y, sample_weight=sample_weight)
        given, (X, y) = y, validate_data(self, _complete(X), _plain(y), **CHECKS)
        check_classification_targets(y)
        classes, weights = None, _weights(sample_weight, X)
        if not isinstance(labels, str) and len(labels) == 2:
            classes = np.unique(np.asarray(y)[live_rows(weights)])
        if classes is not None and len(classes) > 2:
            self.fits_ = [self._fitted(X, y == label, weights) for label in classes]
        else:
            declared = read_labels("y", given, np.shape(X)[0]) if labels == "ordered" else None
            self.fits_ = [self._fitted(X, declared or Labels(np.asarray(y), True), weights)]
            classes = self.fits_[0].classes
        assert classes is not None
        self._order = np.argsort(classes)
        self.classes_ = classes[self._order]
        tables = (np.concatenate([each.coef, [each.intercept]]) for each in self.fits_)
        table = np.hstack([self._linear(each.reshape(len(each), -1)) for each in tables])
        self.coef_, self.intercept_ = table[:-1].T, table[-1]
        self.n_iter_ = np.array([max(1, each.n_iter) for each in self.fits_])
        return self

    def _linear(self, eta: NDArray[Any]) -> NDArray[Any]:
        """From a column for each of one fit's outputs, one for each class, or one for two."""
        response = self.fits_[0].response
        if not self.fits_[0].coef.shape[1:] or response.coding is None:
            return eta
        eta = np.pad(eta, ((0, 0), (0, max(0, len(response.coding.labels) - eta.shape[1]))))
        if len(self.fits_) == 1 and eta.shape[1] == len(self._order):
            eta = eta[:, self._order]
        return np.diff(eta) if eta.shape[1] == 2 else eta

    def decision_function(self, X: ArrayLike) -> NDArray[np.float64]:
        """``X @ coef_.T + intercept_``. If that would not rank the classes as the loss does, as for
        ``jl.ordinal``, it is minus each class's loss instead."""
        X = self._checked(X)
        etas = [each.decision_function(X) for each in self.fits_]
        if self._is_linear():
            scores = np.hstack([self._linear(eta.reshape(len(eta), -1)) for eta in etas])
        else:
            scores = np.hstack(
                [self._from_losses(each, eta) for each, eta in zip(self.fits_, etas, strict=True)]
            )
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def _from_losses(self, each: Fit, eta: NDArray[Any]) -> NDArray[Any]:
        scores = each.response.scores(eta)
        scores = scores[:, self._order] if len(self.fits_) == 1 else scores
        return np.diff(scores) if scores.shape[1] == 2 else scores

    def _is_linear(self) -> bool:
        each = self.fits_[0]
        probes = np.random.default_rng(0).normal(size=(64, *each.coef.shape[1:]))
        probes = (probes.T * np.geomspace(1e-6, 10, 64)).T
        linear, losses = self._linear(probes.reshape(64, -1)), self._from_losses(each, probes)
        return linear.shape == losses.shape and np.array_equal(_choice(linear), _choice(losses))

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        if len(getattr(self, "fits_", ())) != 1:
            best = self.decision_function(X).argmax(axis=1)
            return self.classes_[best]
        return self.fits_[0].predict(self._checked(X))

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        require_aligned(X=X, y=y, sample_weight=sample_weight)
        return super().score(X, _plain(y), sample_weight)

    @available_if(_has_probabilities)
    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        X = self._checked(X)
        if len(self.fits_) == 1:
            return self.fits_[0].predict_proba(X)[:, self._order]
        chances = np.column_stack([each.predict_proba(X)[:, 1] for each in self.fits_]) + 1e-300
        return chances / chances.sum(axis=1, keepdims=True)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))


def _choice(scores: NDArray[Any]) -> NDArray[Any]:
    return scores[:, 0] > 0 if scores.shape[1] == 1 else scores.argmax(axis=1)
