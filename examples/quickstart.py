"""A loss of your own and the built-in models, on data sets that ship with scikit-learn."""

import jax.numpy as jnp
import numpy as np
from sklearn.datasets import load_breast_cancer, load_diabetes, load_wine

import jaxlin as jl


def heading(text):
    print(f"\n{text}\n{'-' * len(text)}")


def split(X, y):
    """Hold out every fourth row."""
    held = np.arange(len(y)) % 4 == 0
    return X[~held], y[~held], X[held], y[held]


heading("Your own loss: underestimating diabetes progression costs nine times as much")


@jl.loss
def asymmetric(eta, y):
    return jnp.where(y > eta, 9.0, 1.0) * (y - eta) ** 2


X, y, X_new, y_new = split(*load_diabetes(return_X_y=True, as_frame=True, scaled=False))
cautious = jl.fit(asymmetric + jl.l1(3000), X, y, standardize=True)
print(cautious)
for fit in jl.fit(jl.squared_error, X, y), cautious:
    share = np.mean(fit.predict(X_new) < y_new)
    print(f"{fit.model} underestimates {share:.0%} of new patients")

heading("Ridge regression, against its closed form")
difference = jl.fit(jl.ridge(10), X, y).coef - jl.closed_form.ridge(X, y, 10).coef
print(f"largest difference between the coefficients: {abs(difference).max():.0e}")

heading("Sparse logistic regression on breast cancer diagnoses")
cancer = load_breast_cancer(as_frame=True)
X, y, X_new, y_new = split(cancer.data, cancer.target_names[cancer.target])
fit = jl.fit(jl.l1_logistic(5), X, y, standardize=True)
print(fit)
print(f"accuracy on new patients: {np.mean(fit.predict(X_new) == y_new):.1%}")

heading("Softmax on three wine cultivars")
X, y, X_new, y_new = split(*load_wine(return_X_y=True, as_frame=True))
fit = jl.fit(jl.softmax + jl.l2(1), X, y, standardize=True)
print(f"{fit.status.name} after {fit.n_iter} iterations of {fit.solver}")
print(f"accuracy on new wines: {np.mean(fit.predict(X_new) == y_new):.1%}")
print(f"probabilities for the first: {fit.predict_proba(X_new)[0].round(3)}")
