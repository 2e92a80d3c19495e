"""Two codings, one model: logistic regression with {0, 1} and {-1, 1} labels, by three methods."""

import warnings

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_breast_cancer

import jaxlin as jl

X, y = load_breast_cancer(return_X_y=True)
X = X[:, :6]  # in units from 0.1 to 1000; all 30 columns would separate the classes

eta = np.linspace(-30, 30, 61)
losses = [jl.logistic01(eta, label) - jl.logistic_pm1(eta, 2 * label - 1) for label in (0, 1)]
zero_one, plus_minus = jl.fit(jl.logistic01, X, y), jl.fit(jl.logistic_pm1, X, 2 * y - 1)
difference = abs(zero_one.coef / plus_minus.coef - 1).max()
print(f"the losses differ by at most {np.abs(losses).max():.0e} in float32")
print(f"the coefficients differ by at most {difference:.0e}, relatively")

methods = {
    "Newton": {"solver": jl.Newton(), "tol": 1e-10},
    "gradient descent": {"solver": jl.GradientDescent()},
    "gradient descent, standardised": {"solver": jl.GradientDescent(), "standardize": True},
}
gaps = {}
figure, ax = plt.subplots(figsize=(6.5, 3.6), layout="constrained")
for name, options in methods.items():
    with warnings.catch_warnings(action="ignore", category=jl.ConvergenceWarning):
        fit = jl.fit(jl.logistic01, X, y, history=True, max_iter=50_000, **options)
    gaps[name] = gap = fit.history.objective - zero_one.objective
    ax.loglog(np.arange(1, len(gap)), gap[1:].clip(1e-14), label=name)
    print(f"{name}: {fit.status.name} after {fit.n_iter:,} iterations, gap {abs(gap[-1]):.0e}")
print("Newton's gaps:", " ".join(f"{abs(gap):.0e}" for gap in gaps["Newton"]))
ax.set(xlabel="iterations", ylabel="gap to the optimum")
ax.legend(frameon=False)
figure.savefig("codings.png", dpi=90)
