"""The generator's task for a smooth loss, with a weight for each row."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from genboot.arrays import Array
from genboot.generator.blueprint import Blueprint
from genboot.generator.steps import initial_steps, take_steps
from genboot.solvers.matrices import inverse_root
from genboot.solvers.smooth.solver import SmoothSolver
from genboot.solvers.smooth.surface import Surface
from genboot.xla import cast, pytree

_KNOTS = 17


class ScoreSteps:
    """The maps of a task whose `load` returns the position first."""

    def objective(self, delta: Any, loaded: Any) -> Any:
        raise NotImplementedError

    def score(self, delta: Any, loaded: Any) -> Any:
        return jax.grad(lambda at: self.objective(at, loaded).sum())(delta)

    def first_order(self, loaded: Any) -> Any:
        raise NotImplementedError

    def anchored(self, parameters: Any, loaded: Any) -> Any:
        first_score = -self.first_order(loaded)
        return take_steps(parameters, lambda at: self.score(at, loaded), first_score, loaded[0])


@pytree()
@dataclass(frozen=True)
class Knots:
    """Full-data fits over the span, in the surface's coordinates, to interpolate between."""

    values: Any
    centres: Any
    bases: Any
    scales: Any

    def at(self, position: Any) -> "Knots":
        """Works on NumPy or JAX arrays."""
        xp, last = self.values.__array_namespace__(), len(self.values) - 1
        distance = xp.abs((position + 1) / 2 * last - xp.arange(last + 1, dtype=self.values.dtype))
        shares = xp.maximum(1 - distance, 0)
        return Knots(*(xp.tensordot(shares, column, 1) for column in vars(self).values()))


@pytree("logarithmic")
@dataclass(frozen=True)
class SmoothTask(ScoreSteps):
    """The model's own objective."""

    surface: Surface
    knots: Knots | None
    logarithmic: bool

    def load(self, weights: Any, position: Any) -> Any:
        origin = jnp.zeros((len(weights), len(self.surface.centre)), weights.dtype)
        return position, self.surface.load(weights), self.knots and self.knots.at(position), origin

    def objective(self, delta: Any, loaded: Any) -> Any:
        _, weights, knot, _ = loaded
        if knot is None:
            return self.surface.objective(delta, weights)
        surface = self.surface.at(jnp.exp(knot.values) if self.logarithmic else knot.values)
        return knot.scales * surface.objective(knot.centres + delta @ knot.bases.T, weights)

    def first_order(self, loaded: Any) -> Any:
        return -self.score(loaded[-1], loaded)


class SmoothBlueprint(Blueprint):
    """GLMs, Huber, Cox and users' losses, over any range of their η or a ridge's λ."""

    exact: SmoothSolver

    @cached_property
    def _middle(self) -> Any:
        return self.exact.anchor(self.span.spread(3)[int(not self.span.single)])

    @cached_property
    def _knots(self) -> Knots | None:
        if self.span.single:
            return None
        middle, values, columns = self._middle.surface, self.span.spread(_KNOTS), []
        inverse = np.linalg.inv(middle.basis)
        for value in values:
            surface = self.exact.anchor(value).surface
            # The symmetric root, unlike each anchor's own, varies smoothly from knot to knot.
            backward = np.linalg.solve(surface.basis, middle.basis)
            basis = inverse_root(backward.T @ backward)
            scale = surface.weights.sum() / middle.weights.sum()
            columns.append((inverse @ (surface.centre - middle.centre), basis, scale))
        values = np.log(values) if self.span.logarithmic else values
        return Knots(values, *(np.array(column) for column in zip(*columns, strict=True)))

    @cached_property
    def task(self) -> SmoothTask:
        task = SmoothTask(self._middle.surface, self._knots, self.span.logarithmic)
        return cast(task, np.float32)

    def frame(self, value: float) -> tuple[Array, Array]:
        surface = self._middle.surface
        if self._knots is None:
            return surface.centre, surface.basis
        knot = self._knots.at(self.span.position(np.array([value]))[0])
        return surface.centre + surface.basis @ knot.centres, surface.basis @ knot.bases

    @property
    def _n_blocks(self) -> int:
        """More blocks where replicates' Hessians differ more from the full fit's."""
        variety = len(self.model.terms) * (1 + self.demand.nested) / self.model.units.count
        return int(np.clip(np.ceil(1 + 16 * np.sqrt(variety)), 2, 12))

    def initial(self, rng: np.random.Generator) -> dict[str, Array]:
        return initial_steps(rng, self._n_blocks, len(self.model.terms))

    def seconds(self, n_replicates: int) -> float:
        draw = (1 + self._n_blocks) * self.exact.sweep_seconds
        checks = (self.n_validation + self.n_audit) * self.exact.seconds(1)
        training = 2.5 + 200 * 3 * self.batch * draw
        return training + checks + n_replicates * len(self.demand.grid) * draw
