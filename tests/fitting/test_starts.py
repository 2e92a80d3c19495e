"""Losses and functions that are not convex."""

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxlin as jl
from tests.support import assert_close, data


def tukey(eta, y):
    return 1 - jnp.maximum(1 - ((y - eta) / 4.685) ** 2, 0) ** 3


def cauchy(eta, y):
    return jnp.log1p((y - eta) ** 2)


@pytest.mark.parametrize("loss", [tukey, cauchy, jl.student_t(2)])
@given(seed=st.integers(0, 999), size=st.sampled_from([1.0, 1e3]))
def test_the_default_start_finds_the_bulk_of_the_rows(loss, seed, size):
    rng = np.random.default_rng(seed)
    X, coef = rng.normal(size=(200, 4)), size * rng.normal(size=4)
    y = X @ coef + 30 * size + rng.normal(size=200)
    y[:40] = rng.normal(size=40)  # outliers, and just where a start at zero would settle
    assert abs(jl.fit(loss, X, y).coef - coef).max() < 0.6


def two_lines():
    x = np.linspace(-10, 10, 100)
    noise = 0.1 * np.random.default_rng(0).normal(size=100)
    return x[:, None], np.where(np.arange(100) % 5 < 3, 50 + 3 * x, -50 - 2 * x) + noise


def test_starts_report_each_line_and_return_the_better():
    fit = jl.fit(tukey, *two_lines(), init=([-2.0], -50.0), starts=30)
    first, second = fit.minima[:2]
    assert_close(fit, [3, 50], 1e-3)
    assert_close(second, [-2, -50], 1e-3)
    assert fit.objective == first.objective < second.objective and fit.hits == first.hits > 1
    assert sum(each.hits for each in fit.minima) <= 30 and "minima (starts)" in repr(fit)
    again = jl.fit(tukey, *two_lines(), init=([-2.0], -50.0), starts=30)
    assert [each.objective for each in again.minima] == [each.objective for each in fit.minima]


@pytest.mark.parametrize(
    ("kind", "model"), [("binary", jl.logistic01), ("classes", jl.softmax + jl.l1(1))], ids=str
)
def test_a_convex_model_has_one_minimum(kind, model):
    X, y = data(kind)
    fit = jl.fit(model, X * [1, 1e3, 1e-2, 1] + 5, y, starts=8)
    assert [each.hits for each in fit.minima] == [8]
    assert jl.fit(model, X, y).minima == ()


def test_minimize_finds_all_four_of_himmelblaus_minima():
    def himmelblau(x):
        return (x["a"] ** 2 + x["b"] - 11) ** 2 + (x["a"] + x["b"] ** 2 - 7) ** 2

    result = jl.minimize(himmelblau, {"a": 0.0, "b": 0.0}, starts=40)
    found = sorted(round(float(each.x["a"]), 3) for each in result.minima)
    assert found == [-3.779, -2.805, 3.0, 3.584]


def test_minimize_returns_the_lowest_well():
    result = jl.minimize(lambda x: (x**2 - 1) ** 2 + 0.3 * x, 1.0, starts=10, seed=3)
    assert result.x < 0 < result.minima[1].x


def test_a_symmetric_start_leaves_its_saddle():
    x = np.tile([-1.0, 1.0], 50)[:, None]
    fit = jl.fit(cauchy, x, np.repeat([-3.0, 3.0], 50), init=([0.0], 0.0))
    assert abs(fit.predict(x)).min() == pytest.approx(np.sqrt(8))


def test_one_large_entry_does_not_merge_minima():
    result = jl.minimize(lambda x: (x[0] ** 2 - 1) ** 2 + (x[1] - 1e5) ** 2, [1.0, 0.0], starts=10)
    assert sorted(each.x[0].round(6) for each in result.minima) == [-1, 1]
