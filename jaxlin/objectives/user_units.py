"""A linear model in the user's own coordinates, for textbook first-order methods."""

from collections.abc import Iterator

from jaxlin.core.types import Array
from jaxlin.data.base import Batch
from jaxlin.data.tiled import Chunk
from jaxlin.objectives.base import Objective, Point
from jaxlin.objectives.linear import LinearObjective


class UserUnits(Objective):
    """``inner`` with parameters ``u``, where its own are ``x = u * scale + (u @ centre) * last``.

    A step size then means what it does on paper. Sums over the data and the measure of
    optimality stay in the well-scaled coordinates.
    """

    inner: LinearObjective
    scale: Array
    """Of shape (1, columns), like ``centre`` and ``last``, which marks the intercept."""
    centre: Array
    last: Array

    def inward(self, u: Array) -> Array:
        u = u.reshape(-1, self.scale.size)
        return (u * self.scale + (u @ self.centre.T) * self.last).ravel()

    def outward(self, x: Array) -> Array:
        u = x.reshape(-1, self.scale.size) / self.scale
        return (u - (u @ self.centre.T) * self.last).ravel()

    def evaluate(self, x: Array) -> Point:
        point = self.inner.evaluate(self.inward(x))
        slope = point.gradient.reshape(-1, self.scale.size)
        gradient = slope * self.scale + (slope @ self.last.T) * self.centre
        return Point(x, point.value, gradient.ravel())

    def judged_at(self, point: Point) -> tuple[Objective, Point]:
        slope = point.gradient.reshape(-1, self.scale.size)
        gradient = (slope - (slope @ self.last.T) * self.centre) / self.scale
        return self.inner, Point(self.inward(point.x), point.value, gradient.ravel())

    def from_judged(self, x: Array) -> Array:
        return self.outward(x)

    @property
    def row_count(self) -> int:
        return self.inner.row_count

    def on_host(self) -> UserUnits:
        return self.replace(inner=self.inner.on_host())

    def chunks(self) -> Iterator[Chunk]:
        return self.inner.chunks()

    def over(self, batch: Batch | None) -> UserUnits:
        return self.replace(inner=self.inner.over(batch))

    def magnitudes(self, x: Array) -> Array:
        return self.inner.magnitudes(x)

    @property
    def traceable(self) -> bool:
        return self.inner.traceable
