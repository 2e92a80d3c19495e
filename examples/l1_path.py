"""The L1-logistic path on the Wisconsin breast cancer data, with cross-validation."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_breast_cancer

import jaxlin as jl

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
held = np.random.default_rng(0).permutation(len(y)) < len(y) // 4
cv = jl.cross_validate(
    jl.l1_logistic(), X[~held], y[~held], folds=10, standardize=True, min_ratio=3e-4
)
print(cv)

errors = {}
for name, fit in ("best", cv.best), ("one_se", cv.one_se), ("weakest", cv.path[-1]):
    errors[name] = np.sum(fit.predict(X[held]) != y[held])
    print(f"{name}: {np.count_nonzero(fit.coef)} columns, {errors[name]} of {held.sum()} wrong")
dropped = (cv.path.coef[:-1] != 0) & (cv.path.coef[1:] == 0)
print(f"{dropped.any(axis=0).sum()} columns leave the model again as the penalty weakens")

figure, axes = plt.subplots(1, 2, figsize=(10, 3.8), width_ratios=[5, 4], layout="constrained")
cv.path.plot(axes[0], labels=6, scale=X[~held].std())
cv.plot(axes[1])
figure.savefig("l1_path.png", dpi=90)
