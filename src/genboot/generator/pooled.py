"""The expansion for many terms on very many units, whose Hessians would be larger than the data.

A replicate's Hessian is then within about √(p/U) of the full fit's, which stands in for it. What
is left of the second-order term is mostly a bias, which grows with the squared length of the move.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np

from genboot.generator.expansion import ExpansionProblem, ExpansionTask
from genboot.solvers import ExactSolver, block_size, split
from genboot.solvers.smooth.solver import SmoothSolver
from genboot.weights import Plan, Stream, random_stream
from genboot.xla import cast, pytree

_MOST_TERMS_A_UNIT = 0.004  # for an error of about 0.08 standard errors
_PROBES = 128


@pytree("n_iterations")
@dataclass(frozen=True)
class PooledTask(ExpansionTask):
    """Scores (U, p + 1) ending in ones, a Hessian of 1, and the mean third derivative (p,)."""

    scales_weights = True  # passes of their own would take as long as the product

    def load(self, weights: Any, position: Any) -> Any:
        sums = weights @ self.scores
        means = jax.numpy.maximum(sums[:, -1:] / weights.shape[1], 1e-30)
        return weights / means, sums[:, :-1] / means, self.hessians

    def _curved(self, delta: Any, hessian: Any, share: float) -> Any:
        return hessian * delta + share * self.third * (delta**2).sum(axis=1, keepdims=True)


class PooledProblem(ExpansionProblem):
    """A draw is one product of the weights with the units' scores."""

    @staticmethod
    def supports(exact: ExactSolver, plan: Plan, n_units: int | None = None) -> bool:
        variety = len(exact.model.terms) * (1 + plan.nested) ** 2 / plan.sampler.units.count
        return (
            isinstance(exact, SmoothSolver)
            and len(plan.grid) == 1
            and variety <= _MOST_TERMS_A_UNIT
            and not ExpansionProblem.supports(exact, plan)
        )

    def stage(self, parameters: dict[str, Any]) -> str:
        return super().stage(parameters).replace("expansion", "expansion with a pooled Hessian")

    def guesses(self, weights: Any) -> Any:
        return None

    def unit_factors(self) -> Any:
        return None

    def draw_cost(self) -> float:
        return self._n_units * (1e-9 + 3e-12 * len(self.model.terms))

    def training_cost(self) -> float:
        checks = self.n_audit * (1 + self.plan.nested) * self.exact.fit_cost(1)
        return 1 + 2 * _PROBES * self.exact.gradient_cost + checks

    @cached_property
    def _task(self) -> PooledTask:
        """The bias comes from the loss's gradients at the first-order map, for some weights."""
        p, units = len(self.model.terms), self.units
        scores = np.ones((units.count, p + 1), np.float32)
        scores[:, :p] = units.collect(self._derivatives.scores())
        rng, bias, total = random_stream(self.plan.sampler.seed, Stream.NETWORK, 0), 0, 1e-300
        for block in split(range(_PROBES), block_size(len(self.model.rows))):
            weights = self.plan.training_weights(block, rng).astype(np.float32, copy=False)
            delta = -(weights @ scores)[:, :p]
            squares = np.sum(delta**2, axis=1)
            bias += squares @ self.loss_gradients(delta, weights)[1]
            total += squares @ squares
        return cast(PooledTask(scores, np.ones(()), 2 * bias / total, 1), np.float32)
