"""The parts of an iteration, each against its defining conditions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxlin.core.compiled import call
from jaxlin.core.record import static
from jaxlin.core.status import Status
from jaxlin.objectives.base import Objective, Point
from jaxlin.objectives.kinks import Kinks
from jaxlin.status.verdict import Evidence, status_of
from jaxlin.steps.cholesky import DAMPING, SINGULAR, factorise
from jaxlin.steps.curvature import Dense, MatrixFree
from jaxlin.steps.line_search import line_search
from jaxlin.steps.proximal_model import minimise_model
from tests.support import assert_close, assert_kkt

seeds = st.integers(0, 10**6)


@pytest.fixture(autouse=True)
def _trials_may_overflow():
    with np.errstate(all="ignore"):
        yield


class Explicit(Objective):
    """A function that gives its own value and gradient, and perhaps a constant Hessian."""

    function: object = static()
    matrix: object = None

    def evaluate(self, x):
        return Point(x, *self.function(x))

    def magnitudes(self, x):
        return abs(x)

    def curvature_products(self, x):
        return self.matrix.__matmul__, self.matrix.diagonal()


def searched(function, x, direction, size=1.0, **conditions):
    objective = Explicit(None, None, function)
    start = objective.evaluate(x)
    return start, line_search(
        objective, start, lambda t: x + t * direction, np.float64(size), **conditions
    )


def cosh(x):
    return np.cosh(x).sum(), np.sinh(x)


@given(seeds, st.integers(-10, 30))
def test_a_search_meets_wolfes_conditions_from_any_first_size(seed, exponent):
    x = np.random.default_rng(seed).uniform(0.5, 3, 3)
    start, found = searched(cosh, x, -np.sinh(x), 10.0**exponent, flat=0.9)
    move = found.point.x - x
    assert found.moved and found.point.value - start.value <= 1e-4 * start.gradient @ move < 0
    assert found.point.gradient @ move >= 0.9 * start.gradient @ move


def test_a_search_backs_away_from_where_the_function_is_undefined():
    _, found = searched(lambda x: ((x - np.log(x)).sum(), 1 - 1 / x), np.array([3.0]), -100.0)
    assert found.moved and 0 < found.point.x[0] < 3


def test_a_search_descends_where_differences_are_lost_in_rounding():
    _, found = searched(lambda x: (1e20 + x @ x, 2 * x), np.ones(2), -np.ones(2))
    assert found.size == 1 and not found.point.x.any()


def test_a_search_uphill_stays_where_it_is():
    start, found = searched(cosh, np.ones(2), np.ones(2))
    assert not found.moved and np.array_equal(found.point.x, start.x)


def with_eigenvalues(values, rng):
    basis = np.linalg.qr(rng.normal(size=(len(values),) * 2))[0]
    return basis * values @ basis.T


def solved(matrix, rhs, free):
    return factorise(matrix, abs(matrix.diagonal()), free, DAMPING).solve(rhs)


@pytest.mark.parametrize("run", [lambda f, *args: f(*args), call], ids=["numpy", "compiled"])
@given(seeds)
def test_cholesky_solves_the_free_part_in_any_units(run, seed):
    rng = np.random.default_rng(seed)
    matrix, rhs = with_eigenvalues(rng.uniform(0.1, 9, 5), rng), rng.normal(size=5)
    units, free = 10 ** rng.uniform(-50, 50, 5), np.append(rng.random(4) < 0.7, True)
    found = run(solved, matrix * np.outer(units, units), rhs * units, free)
    assert found.damping == 0 and not found.indefinite and not found.step[~free].any()
    assert_close((found.step * units)[free], np.linalg.solve(matrix[free][:, free], rhs[free]))


@given(seeds, st.sampled_from([0.0, -0.5]))
def test_a_damped_step_still_descends(seed, least):
    rng = np.random.default_rng(seed)
    matrix = with_eigenvalues(np.array([least, 1, 2, 3]), rng)
    rhs = matrix @ rng.normal(size=4)
    found = solved(matrix, rhs, None)
    assert found.pivot < SINGULAR and found.damping > 0 and found.step @ rhs > 0
    assert found.indefinite == (least < 0)
    if not least:
        assert_close(matrix @ found.step, rhs, 1e-6)


@pytest.mark.parametrize("dense", [True, False], ids=["dense", "matrix-free"])
@given(seeds, st.integers(1, 30))
def test_the_proximal_subproblem_meets_its_optimality_conditions(dense, seed, size):
    rng = np.random.default_rng(seed)
    hessian, x = with_eigenvalues(np.geomspace(1e-2, 10, size), rng), rng.normal(size=size)
    kinks = Kinks(np.full(size, 0.7))
    # Beside so large a value the gain is small, which asks for an exact solution.
    objective, point = (
        Explicit(None, kinks, None, hessian),
        Point(x, np.float64(1e12), rng.normal(size=size)),
    )
    curvature = Dense(objective, point, hessian, DAMPING) if dense else MatrixFree(objective, point)
    found = minimise_model(curvature, point, kinks)
    assert found.complete
    assert_kkt(x + found.step, point.gradient + hessian @ found.step, 0.7, 1e-5)


@pytest.mark.parametrize(
    ("evidence", "status"),
    [
        (Evidence(), Status.STALLED),
        (Evidence(exhausted=True), Status.MAX_ITER),
        (Evidence(certified=True, exhausted=True), Status.CONVERGED),
        (Evidence(certified=True, finite=False), Status.NON_FINITE),
        (Evidence(certified=True, finite=False, diverges=True), Status.NO_MINIMUM),
    ],
)
def test_the_verdict(evidence, status):
    assert status_of(evidence) is status
