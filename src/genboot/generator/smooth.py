"""The network for a smooth objective that takes steps on the data's own score.

It serves ranges of λ and η, and single points at which the expansion cannot be made to pass.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from genboot.arrays import Array
from genboot.generator.problem import TrainingProblem
from genboot.generator.steps import initial_steps, take_steps
from genboot.solvers import ExactSolver
from genboot.solvers.matrices import inverse_root
from genboot.solvers.smooth.objective import Objective
from genboot.solvers.smooth.solver import SmoothSolver
from genboot.weights import Grid, Plan, Point
from genboot.xla import cast, pytree

_KNOTS = 17


@pytree()
@dataclass(frozen=True)
class Knots:
    """Full-data fits over a domain, to interpolate between. Arrays are (λ, η, ...)."""

    values: Any
    centres: Any
    bases: Any
    scales: Any

    def at(self, position: Any) -> Knots:
        """Bilinear interpolation at a position (2,). Works on NumPy or JAX arrays."""
        xp, shares = self.values.__array_namespace__(), []
        for place, count in zip(position, self.values.shape, strict=False):
            distance = abs(
                (place + 1) / 2 * (count - 1) - xp.arange(count, dtype=self.values.dtype)
            )
            shares.append(xp.maximum(1 - distance, 0))
        both = xp.outer(*shares)
        return Knots(*(xp.tensordot(both, column, 2) for column in vars(self).values()))


@pytree()
@dataclass(frozen=True)
class SmoothTask:
    """The model's own objective."""

    whitened: Objective
    knots: Knots | None

    def load(self, weights: Any, position: Any) -> Any:
        origin = jnp.zeros((len(weights), len(self.whitened.centre)), weights.dtype)
        return position, self.whitened.load(weights), self.knots and self.knots.at(position), origin

    def objective(self, delta: Any, loaded: Any) -> Any:
        _, weights, knot, _ = loaded
        if knot is None:
            return self.whitened.value(delta, weights)
        objective = replace(self.whitened, lam=jnp.exp(knot.values[0]), eta=knot.values[1])
        return knot.scales * objective.value(knot.centres + delta @ knot.bases.T, weights)

    def first_order(self, loaded: Any) -> Any:
        return -self._score(loaded[-1], loaded)

    def anchored(self, parameters: Any, loaded: Any) -> Any:
        first = -self.first_order(loaded)
        return take_steps(parameters, lambda at: self._score(at, loaded), first, loaded[0].sum())

    def _score(self, delta: Any, loaded: Any) -> Any:
        return jax.grad(lambda at: self.objective(at, loaded).sum())(delta)


class SmoothProblem(TrainingProblem):
    """GLMs, Huber, Cox and users' losses, over any range of η or of a smooth penalty's λ."""

    exact: SmoothSolver

    @staticmethod
    def supports(exact: ExactSolver, plan: Plan) -> bool:
        return isinstance(exact, SmoothSolver) and not exact.model.groups

    @cached_property
    def _middle(self) -> Any:
        return self.exact.full_fit((grid := self.domain.spread(3))[len(grid) // 2])

    @cached_property
    def _knots(self) -> Knots | None:
        if self.domain.single:
            return None
        lams, etas = self.domain.lam, self.domain.eta
        count = _KNOTS if lams.single or etas.single else _KNOTS // 2 + 1
        middle, grid, columns = self._middle.objective, self.domain.spread(count), []
        inverse = np.linalg.inv(middle.basis)
        for point in grid:
            objective = self.exact.full_fit(point).objective
            # The symmetric root, unlike each fit's own, varies smoothly from knot to knot.
            backward = np.linalg.solve(objective.basis, middle.basis)
            basis = inverse_root(backward.T @ backward)
            scale = objective.weights.sum() / middle.weights.sum()
            values = np.log(max(point.lam, 1e-300)), point.eta
            columns.append((values, inverse @ (objective.centre - middle.centre), basis, scale))
        shape = len(lams.spread(count)), -1
        arrays = map(np.array, zip(*columns, strict=True))
        return Knots(*(array.reshape(*shape, *array.shape[1:]) for array in arrays))

    @cached_property
    def task(self) -> SmoothTask:
        task = SmoothTask(self._middle.objective, self._knots)
        return cast(task, np.float32)

    def frame(self, point: Point) -> tuple[Array, Array]:
        objective = self._middle.objective
        if self._knots is None:
            return objective.centre, objective.basis
        knot = self._knots.at(self.domain.positions(Grid.of(*point))[0])
        return objective.centre + objective.basis @ knot.centres, objective.basis @ knot.bases

    @property
    def _n_blocks(self) -> int:
        """More blocks where replicates' Hessians differ more from the full fit's."""
        variety = len(self.model.terms) * (1 + self.plan.nested) / self.model.units.count
        return int(np.clip(np.ceil(1 + 16 * np.sqrt(variety)), 2, 12))

    def initial(self, rng: np.random.Generator) -> dict[str, Array]:
        return initial_steps(rng, self._n_blocks, len(self.model.terms))

    def draw_cost(self) -> float:
        return 1e-9 * self.n_inputs + (1 + self._n_blocks) * self.exact.gradient_cost

    def training_cost(self) -> float:
        checks = (self.n_validation + self.n_audit) * self.exact.fit_cost(1)
        return 2.5 + 200 * 3 * self.batch * self.draw_cost() + checks
