"""One ridge strength for each column, tuned by gradient descent on the validation loss."""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax

import jaxlin as jl

COLUMNS, RELEVANT, STEPS = 40, 8, 300
rng = np.random.default_rng(0)
truth = rng.choice([-1.0, 1.0], COLUMNS) * (np.arange(COLUMNS) < RELEVANT)


def sample(rows):
    X = rng.normal(size=(rows, COLUMNS))
    return X, X @ truth + 2 * rng.normal(size=rows)


train, validation, test = sample(80), sample(80), sample(20_000)


@jax.jit
def error(log_strengths, X, y):
    fit = jl.fit(jl.squared_error + jl.l2(factors=jnp.exp(log_strengths)), *train)
    return jnp.mean((fit.predict(X) - y) ** 2)


# The start is the best single strength on a grid.
grid = np.linspace(-2, 6, 33)[:, None] * np.ones(COLUMNS)
start = log_strengths = grid[jax.vmap(lambda each: error(each, *validation))(grid).argmin()]
optimizer, slope = optax.adam(0.1), jax.jit(jax.value_and_grad(error))
state, curves = optimizer.init(log_strengths), {"validation": [], "test": []}
for _ in range(STEPS):
    value, gradient = slope(log_strengths, *validation)
    curves["validation"].append(float(value))
    curves["test"].append(float(error(log_strengths, *test)))
    updates, state = optimizer.update(gradient, state)
    log_strengths = optax.apply_updates(log_strengths, updates)

strengths = np.exp(log_strengths)
print(f"the best single strength is {np.exp(start[0]):.1f}, and noise alone gives an error of 4")
for name, curve in curves.items():
    least = f"{min(curve):.2f} at step {np.argmin(curve)}"
    print(f"{name} error: {curve[0]:.2f} at first, {curve[-1]:.2f} at last, least {least}")
relevant, others = np.split(strengths, [RELEVANT])
print(f"median strength: {np.median(relevant):.2g} if relevant, else {np.median(others):.0f}")

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
for name, curve in curves.items():
    left.plot(curve, label=name)
left.axhline(4, color="0.5", linestyle=":", label="noise")
left.set(xlabel="step", ylabel="mean squared error")
right.semilogy(np.arange(RELEVANT), relevant, "o", color="C2", label="relevant")
right.semilogy(np.arange(RELEVANT, COLUMNS), others, "o", color="0.6", label="irrelevant")
right.set(xlabel="column", ylabel="tuned strength", ylim=(1e-2, 1e7))
left.legend(frameon=False)
right.legend(loc="upper left")
figure.savefig("tuning.png", dpi=90)
