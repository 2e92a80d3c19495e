"""LDA against logistic regression, over thousands of samples, when its assumptions hold and not."""

import jax
import matplotlib.pyplot as plt
import numpy as np

import jaxlin as jl

REPLICATES, ROWS, COLUMNS, DISTANCE = 2000, 200, 4, 2.5
rng = np.random.default_rng(0)


def sample(world, *shape):
    y = np.broadcast_to(np.arange(shape[-1]) % 2, shape)
    X = rng.normal(size=(*shape, COLUMNS))
    if world == "unequal covariances":
        X *= np.where(y, 1.7, 0.5)[..., None]
    elif world == "heavy tails":
        X /= np.sqrt(rng.chisquare(2.5, (*shape, 1)) / 2.5)
    X[..., 0] += DISTANCE * (y - 0.5)
    return X, y


logistic = jax.jit(jax.vmap(lambda X, y: jl.fit(jl.logistic01, X, y)))
errors, spreads = {}, {}
figure, axes = plt.subplots(1, 3, figsize=(10, 3.2), layout="constrained")
for ax, world in zip(axes, ["Gaussian", "unequal covariances", "heavy tails"], strict=True):
    (X, y), (X_test, y_test) = sample(world, REPLICATES, ROWS), sample(world, 20_000)
    fits, ldas = logistic(X, y), list(map(jl.closed_form.lda, X, y, strict=True))
    thetas = {
        "LDA": -np.array([np.append(lda.coef, lda.intercept) for lda in ldas]),
        "logistic": np.column_stack([fits.coef, fits.intercept]),
    }
    kept = np.asarray(fits.converged)  # a separable sample has no logistic fit
    print(f"{world}: {kept.sum():,} of {REPLICATES:,} samples have a logistic fit")
    for name, theta in thetas.items():
        wrong = [np.mean((X_test @ w + b > 0) != y_test) for *w, b in theta[kept]]
        errors[world, name], spreads[world, name] = np.mean(wrong), theta[kept].var(axis=0).sum()
        print(f"  {name:9} error {np.mean(wrong):.2%}, variance {spreads[world, name]:.2f}")
        bins = np.min(wrong).round(2) + np.linspace(-0.02, 0.06, 60)
        ax.hist(wrong, bins, histtype="step", label=name)
    ax.set(title=world, xlabel="test error", yticks=[])
axes[0].legend(frameon=False)
figure.savefig("lda.png", dpi=90)
