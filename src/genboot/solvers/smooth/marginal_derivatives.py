"""The derivatives of a random intercept's marginal likelihood, from its compiled kernel."""

from functools import cached_property

import numpy as np

from genboot.arrays import Array
from genboot.design.products import Gram
from genboot.families.random_intercept import MarginalLosses
from genboot.solvers.exact import generic_vectors
from genboot.solvers.smooth.derivatives import Derivatives
from genboot.solvers.smooth.objective import Objective


class MarginalDerivatives(Derivatives):
    """Each row takes a share of its group's score."""

    @staticmethod
    def supports(objective: Objective) -> bool:
        return type(objective.losses) is MarginalLosses

    def __init__(self, objective: Objective) -> None:
        self.objective, self.losses = objective, objective.losses

    def evaluate(self, delta: Array, weights: Array) -> tuple[Array, Array, Array]:
        return self.losses.evaluate(delta, self._by_group(weights))

    def values_and_gradients(self, delta: Array, weights: Array) -> tuple[Array, Array]:
        return self.losses.evaluate(delta, self._by_group(weights), hessians=False)[:2]

    def at_origin(self, weights: Array) -> tuple[Array, Array]:
        """The gradients and Hessians at δ = 0, which need no pass over the rows."""
        by_group, (_, scores, hessians) = self._by_group(weights), self._apart
        return by_group @ scores, np.tensordot(by_group, hessians, 1)

    def scores(self) -> Array:
        losses, own = self.losses, self.objective.weights[self.losses.order]
        sizes = np.diff(losses.bounds)
        totals = np.maximum(np.add.reduceat(losses.counts, losses.bounds[:-1]), 1e-300)
        scores = np.empty((len(own), len(self.objective.centre)))
        scores[losses.order] = np.repeat(self._apart[1] / totals[:, None], sizes, 0) * own[:, None]
        return scores

    def information(self, weights: Array) -> Array:
        return self._support_gram(weights)

    def support(self, stride: int = 1) -> Array:
        return self._support_gram.rows[::stride]

    def _by_group(self, weights: Array) -> Array:
        return self.losses.by_group(self.objective.normalised(weights.astype(float)))

    @cached_property
    def _apart(self) -> tuple[Array, Array, Array]:
        ones = np.ones((1, len(self.losses.bounds) - 1))
        return self.losses.evaluate(np.zeros((1, len(self.objective.centre))), ones, apart=True)

    @cached_property
    def _support_gram(self) -> Gram:
        """Each row holds its own columns' direction, and one in the standard deviations."""
        losses, (n, p) = self.losses, self.losses.design.shape
        rows = np.empty((n, len(losses.centre)))
        rows[losses.order] = np.hstack([losses.design, generic_vectors(n, rows.shape[1] - p)])
        rows = rows @ losses.basis * np.sqrt(self.objective.weights)[:, None]
        return Gram(rows * np.sqrt(rows.shape[1] / np.sum(rows**2)))
