import jax.numpy as jnp
import numpy as np
import optax
import pytest
from matplotlib.figure import Figure

import jaxlin as jl
from tests.support import data

X, Y = data("binary")


def test_a_race_on_a_model(compilations):
    expected = jl.fit(jl.logistic01, X, Y)
    compilations.clear()
    race = jl.compare(jl.logistic01, X, Y, [jl.Newton(), optax.sgd(1e-4)], max_iter=40, repeats=2)
    assert len(compilations) >= 4  # Newton's too, though the fit above had compiled it
    assert race.names == ["Newton", "Optax"] and race.converged.tolist() == [True, False]
    assert race.n_iter.tolist() == [expected.n_iter, 40]
    assert race.optimum == expected.objective and race.gap[0] == 0 < race.gap[1]
    assert (race.compile_seconds > 0).all() and race["Optax"].times.shape == (2,)
    iterations, _, objective = race["Optax"].checkpoints.T
    np.testing.assert_allclose(objective, race[1].result.history.objective[iterations.astype(int)])
    assert "MAX_ITER" in repr(race)


def test_a_race_on_a_function_keeps_names_as_text():
    name = "_<b> $\\nonsense$"
    race = jl.compare(
        lambda x, c: jnp.cosh(x - c).sum(),
        np.zeros(2),
        {name: None},
        args=(1.0,),
        optimum=1.5,
        repeats=1,
    )
    assert race.gap == pytest.approx([0.5])
    assert "<b>" not in race.to_html()
    figure = Figure()
    axes = race.plot(figure.subplots(1, 2))
    figure.draw_without_rendering()
    assert axes[0].get_legend().get_texts()[0].get_text() == name


@pytest.mark.parametrize(
    ("solvers", "options"),
    [
        ([], {}),
        (jl.Newton(), {}),
        (["newton"], {}),
        ([None], {"repeats": 0}),
        ([None], {"optimum": np.nan}),
    ],
)
def test_bad_arguments(solvers, options):
    with pytest.raises((TypeError, ValueError), match=r"solver|repeats|optimum"):
        jl.compare(jl.logistic01, X, Y, solvers, **options)
