"""The generator's task for a smooth loss, with a weight for each row."""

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
    """Full-data fits over the span, in the objective's coordinates, to interpolate between."""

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


@pytree("over_lambda")
@dataclass(frozen=True)
class SmoothTask(ScoreSteps):
    """The model's own objective."""

    whitened: Objective
    knots: Knots | None
    over_lambda: bool

    def load(self, weights: Any, position: Any) -> Any:
        origin = jnp.zeros((len(weights), len(self.whitened.centre)), weights.dtype)
        return position, self.whitened.load(weights), self.knots and self.knots.at(position), origin

    def objective(self, delta: Any, loaded: Any) -> Any:
        _, weights, knot, _ = loaded
        if knot is None:
            return self.whitened.value(delta, weights)
        point = {"lam": jnp.exp(knot.values)} if self.over_lambda else {"eta": knot.values}
        objective = replace(self.whitened, **point)
        return knot.scales * objective.value(knot.centres + delta @ knot.bases.T, weights)

    def first_order(self, loaded: Any) -> Any:
        return -self.score(loaded[-1], loaded)


class SmoothProblem(TrainingProblem):
    """GLMs, Huber, Cox and users' losses, over any range of η or of a smooth penalty's λ."""

    exact: SmoothSolver

    @staticmethod
    def supports(exact: ExactSolver, plan: Plan) -> bool:
        return isinstance(exact, SmoothSolver)

    @cached_property
    def _middle(self) -> Any:
        return self.exact.full_fit(self.domain.spread(3)[int(not self.domain.single)])

    @cached_property
    def _knots(self) -> Knots | None:
        if self.domain.single:
            return None
        middle, grid, columns = self._middle.objective, self.domain.spread(_KNOTS), []
        inverse = np.linalg.inv(middle.basis)
        for point in grid:
            objective = self.exact.full_fit(point).objective
            # The symmetric root, unlike each fit's own, varies smoothly from knot to knot.
            backward = np.linalg.solve(objective.basis, middle.basis)
            basis = inverse_root(backward.T @ backward)
            scale = objective.weights.sum() / middle.weights.sum()
            columns.append((inverse @ (objective.centre - middle.centre), basis, scale))
        values = grid.eta if self.domain.lam.single else np.log(grid.lam)
        return Knots(values, *(np.array(column) for column in zip(*columns, strict=True)))

    @cached_property
    def task(self) -> SmoothTask:
        task = SmoothTask(self._middle.objective, self._knots, not self.domain.lam.single)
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
        return (1 + self._n_blocks) * self.exact.gradient_cost

    def training_cost(self) -> float:
        checks = (self.n_validation + self.n_audit) * self.exact.fit_cost(1)
        return 2.5 + 200 * 3 * self.batch * self.draw_cost() + checks
