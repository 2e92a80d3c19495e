"""An outlier and ridge: what does a penalty do about one wild point, and what does Huber's loss?"""

import matplotlib.pyplot as plt
import numpy as np

import jaxlin as jl

x = np.random.default_rng(0).uniform(-50, 50, 21)
y = x**2 + 56
samples = {"clean": (x, y), "outlier": (np.append(x[:-1], -15), np.append(y[:-1], -2000))}
models = {
    "least squares": (jl.squared_error, 0),
    "ridge 10": (jl.ridge(10), 10),
    "ridge 300": (jl.ridge(300), 300),
    "Huber": (jl.huber(), None),
}

coefs, disagreement, grid = {}, 0.0, np.linspace(-50, 50, 200)
figure, axes = plt.subplots(1, 2, figsize=(9, 3.6), sharey=True, layout="constrained")
for ax, (sample, (x, y)) in zip(axes, samples.items(), strict=True):
    X = np.column_stack([np.ones(len(x)), x**2])  # the constant is a column, so it is penalised
    ax.plot(x, y - x**2, "k.")
    for name, (model, lam) in models.items():
        coefs[sample, name] = coef = jl.fit(model, X, y, intercept=False).coef
        ax.plot(grid, coef[0] + (coef[1] - 1) * grid**2, label=name)
        if lam is not None:
            exact = jl.closed_form.ridge(X, y, lam, intercept=False).coef
            disagreement = max(disagreement, abs(coef / exact - 1).max())
        if lam:  # a common slip adds lam to every entry of X'X, not to its diagonal
            coefs[sample, f"X'X + {lam}"] = np.linalg.solve(X.T @ X + lam, X.T @ y)
    ax.set(title=sample, xlabel="x", ylim=(-220, 160))
axes[0].set_ylabel("y - x^2")
axes[0].legend(frameon=False)
axes[1].annotate("outlier, at -2225", (-15, -220), (-15, -195), arrowprops={"arrowstyle": "->"})
figure.savefig("outlier.png", dpi=90)

for (sample, name), coef in coefs.items():
    print(f"{sample:8} {name:14} constant {coef[0]:9.3f}   x^2 {coef[1]:.5f}")
print(f"the engine and the closed form differ by at most {disagreement:.0e}, relatively")
