"""Probes of a user's penalty: whether its prox belongs to it, or whether it needs one."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

from jaxlin.core.types import Array, Flag
from jaxlin.interpreter.evaluator import evaluate
from jaxlin.models.model import Penalty
from jaxlin.models.terms import Custom
from jaxlin.objectives.penalty_parts import penalty_parts
from jaxlin.objectives.shape import Shape
from jaxlin.objectives.smooth_penalty import SmoothPenalty
from jaxlin.objectives.users_prox import INSTANT, UsersProx

SIZES = 0.1, 1.0, 10.0  # of the points that are tried, and also of the steps
RIVALS = 16  # points that each result of the prox has to beat
ROUNDING = 1e-6  # relative


def about_penalty(penalty: Penalty, shape: Shape) -> Iterator[tuple[str, str]]:
    """The kind and the message of each finding."""
    rng = np.random.default_rng(0)
    for term in penalty.of(Custom):
        term = term.replace(strength=1.0)
        smooth, kinks = penalty_parts(Penalty((term,)), shape)
        if smooth is not None:
            x = rng.normal(size=shape.size)
            slopes = evaluate(_slopes, smooth, np.outer([1e-12, -1e-12, 1.0], x))
            if abs(slopes[0] - slopes[1]).max() > 1e-2 * abs(slopes[2]).max() > 0:
                yield "kink", f"the slope of {term} jumps at zero, so it needs a prox."
            continue
        for size, step in ((size, step) for size in SIZES for step in SIZES):
            v, moves = size * rng.normal(size=shape.size), rng.normal(size=(RIVALS, shape.size))
            if evaluate(_is_beaten, kinks, v, np.float64(step), moves):
                yield (
                    "prox",
                    f"the prox of {term} does not minimise step * fn(w) + sum((w - v)**2) / 2 at "
                    f"step = {step:g}, for a v of size {size:g}. Check that it has the same "
                    "factors as fn.",
                )
                break


def _slopes(smooth: SmoothPenalty, points: Array) -> Array:
    return jax.vmap(smooth.value_and_gradient)(points)[1]


def _is_beaten(penalty: UsersProx, v: Array, step: Array, moves: Array) -> Flag:
    """Rivals are passed through the prox too, with next to no step, to meet any constraint."""
    w = penalty.proximal(v, step)
    steps = step * np.array([0.5, 0.9, 1.1, 2.0])
    nearby = w[None] + moves * np.geomspace(1e-3, 1, len(moves))[:, None] * abs(v).mean()
    along = jnp.stack([0.9 * w, 1.1 * w, 0 * w, 0.9 * w + 0.1 * v, v])
    rivals = jnp.concatenate(
        [
            jax.vmap(lambda each: penalty.proximal(v, each))(steps),
            jax.vmap(lambda each: penalty.proximal(each, np.float64(INSTANT)))(
                jnp.vstack([nearby, along])
            ),
        ]
    )

    def cost(w: Array) -> Array:
        return step * penalty(w) + ((w - v) ** 2).sum() / 2

    # Rounding can leave w just outside a constraint, but not a point that is a little further in.
    candidates = jnp.vstack([rivals, abs(w)[None], 0 * w[None]])
    allowed = jnp.isfinite(jax.vmap(penalty.function)(candidates)[0])
    inside = allowed @ jnp.nan_to_num(candidates) / allowed.sum()
    moved = jnp.stack([w, w + ROUNDING * (inside - w), inside])
    outside = (jnp.isinf(jax.vmap(penalty.function)(moved)[0]) == np.array([1, 1, 0])).all()
    outside &= abs(inside - w).max() > ROUNDING * abs(v).max()
    beaten = jnp.nanmin(jax.vmap(cost)(rivals)) < cost(w) - ROUNDING * (abs(cost(w)) + v @ v)
    # A function that is zero everywhere leaves its constraint to the prox. Any other states it.
    points = jnp.vstack([nearby, along])
    values = jax.vmap(penalty.function)(points)[0]
    least = jnp.nanmin(step * values + ((points - v[None]) ** 2).sum(axis=1) / 2)
    is_stated = jax.vmap(penalty.function)(jnp.vstack([points, 1e3 * moves]))[0].any()
    beaten |= is_stated & (least < cost(w) - ROUNDING * (abs(cost(w)) + v @ v))
    return beaten | outside | ~jnp.isfinite(w).all()
