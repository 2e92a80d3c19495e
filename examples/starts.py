"""Do starts matter? The same number of random starts, for a convex and a redescending loss."""

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jaxlin as jl


def tukey(eta, y):
    return 1 - jnp.maximum(1 - ((y - eta) / 4.685) ** 2, 0) ** 3


rng = np.random.default_rng(0)
x = rng.uniform(-3, 3, 150)
line = np.where(np.arange(150) < 90, 4 * x + 5, -3 * x - 8)  # two groups that nothing tells apart
problems = {
    "logistic": (jl.logistic01, 1.5 * x + rng.logistic(size=150) > 0),
    "Tukey": (tukey, line + rng.normal(size=150)),
}

fits, grid = {}, np.linspace(-3, 3, 100)[:, None]
figure, axes = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
for ax, (name, (loss, y)) in zip(axes, problems.items(), strict=True):
    fits[name] = fit = jl.fit(loss, x[:, None], y, starts=100, seed=0)
    reached = sum(each.hits for each in fit.minima)
    print(f"{name}: {reached} of 100 starts converged, to {len(fit.minima)} distinct minima")
    ax.plot(x, y, ".", color="0.6")
    ax.set(title=name, xlabel="x", ylabel="y", ylim=ax.get_ylim())
    for each in fit.minima[:4]:
        text = f"objective {each.objective:.1f}, hits {each.hits}"
        print(f"  {text}: {each.coef[0]:.2f} x {each.intercept:+.2f}")
        curve = each.predict(grid) if each.classes is None else each.predict_proba(grid)[:, 1]
        ax.plot(grid, curve, label=text)
    ax.legend(fontsize="small")
figure.savefig("starts.png", dpi=90)
