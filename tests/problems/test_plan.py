"""The plan follows from the call's arguments alone, and the result names what really ran."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxlin as jl
from jaxlin.data.in_memory import Execution
from jaxlin.models.model import Penalty
from jaxlin.objectives.shape import Shape
from jaxlin.problems.plan import Placement, Summary, Traits, choose
from tests.support import data, parameters


def plan_for(n, p, penalty=None, named=None, jit=None, traits=None, **summary):
    sizes = Summary(n, Shape(p, (), True), n * p, **summary)
    return choose(sizes, traits or Traits(), penalty or Penalty(), named, jit)


@pytest.mark.parametrize(
    ("plan", "solver", "execution"),
    [
        (plan_for(500, 30), jl.Newton, Execution.NUMPY),
        (plan_for(500, 30, jit=True), jl.Newton, Execution.PROGRAM),
        (plan_for(500, 30, named=jl.LBFGS()), jl.LBFGS, Execution.PROGRAM),
        (plan_for(500, 30, named=jl.LBFGS(), jit=False), jl.LBFGS, Execution.NUMPY),
        (plan_for(500_000, 100), jl.SampledNewton, Execution.NUMPY),
        (plan_for(5_000_000, 100), jl.SampledNewton, Execution.FUSED),
        (plan_for(5_000_000, 100, jit=False), jl.SampledNewton, Execution.NUMPY),
        (plan_for(500, 30, jl.l1()), jl.ProximalNewton, Execution.NUMPY),
        (plan_for(500, 30, traits=Traits(kinks=True)), jl.InteriorPoint, Execution.NUMPY),
        (plan_for(500, 30, placement=Placement.ACCELERATORS), jl.Newton, Execution.FUSED),
    ],
)
def test_what_runs_and_what_is_compiled(plan, solver, execution):
    assert (type(plan.solver), plan.execution) == (solver, execution)


@given(st.integers(1, 10**8), st.integers(1, 10**6), st.booleans(), st.booleans())
def test_without_jit_nothing_on_the_host_is_compiled(n, p, sparse, lasso):
    plan = plan_for(n, p, jl.l1() if lasso else jl.l2(), jit=False, sparse=sparse)
    assert plan.execution is Execution.NUMPY and not plan.jit_loss


@pytest.mark.parametrize(
    ("model", "solver"),
    [
        (jl.lasso(9), jl.Homotopy),
        (jl.ridge(), jl.Newton),
        (jl.huber() + jl.l1(), jl.ProximalNewton),
    ],
    ids=repr,
)
def test_an_option_at_its_default_changes_nothing(model, solver):
    plain = jl.fit(model, *data())
    spelt_out = jl.fit(model, *data(), tol=solver.default_tol, max_iter=solver.default_max_iter)
    assert type(plain.solver) is type(spelt_out.solver) is solver
    assert np.array_equal(parameters(plain), parameters(spelt_out))


def test_a_homotopy_that_cannot_run_is_not_reported():
    assert (
        type(jl.fit(jl.l1_logistic(), *data("binary"), solver=jl.Homotopy()).solver)
        is jl.ProximalNewton
    )
