"""A loss that has quick derivatives of its own, plus a smooth penalty."""

from dataclasses import replace

import numpy as np

from genboot.arrays import Array
from genboot.families.losses import NoLosses
from genboot.solvers.smooth.derivatives import Derivatives
from genboot.solvers.smooth.linear_derivatives import LinearDerivatives
from genboot.solvers.smooth.objective import Objective
from genboot.solvers.smooth.vector_derivatives import VectorDerivatives


class PenalisedDerivatives(Derivatives):
    """JAX differentiates only the penalty, so that all families share its compiled code."""

    @staticmethod
    def supports(objective: Objective) -> bool:
        return objective.penalty is not None and _kind(objective) is not None

    def __init__(self, objective: Objective) -> None:
        super().__init__(objective)
        kind = _kind(objective)
        assert kind is not None
        self._loss = kind(replace(objective, penalty=None))
        self._penalty = Derivatives(replace(objective, losses=NoLosses()))

    def evaluate(self, delta: Array, weights: Array) -> tuple[Array, Array, Array]:
        parts = self._loss.evaluate(delta, weights), self._penalty.evaluate(delta, weights)
        values, gradients, hessians = map(np.add, *parts)
        return values, gradients, hessians

    def scores(self) -> Array:
        # Weights are rescaled to a fixed total, and the loss's own gradient is not 0 at the fit.
        scores, own = self._loss.scores(), self.objective.weights
        return scores - np.outer(own / own.sum(), scores.sum(axis=0)) + self._penalty.scores()


def _kind(objective: Objective) -> type[Derivatives] | None:
    loss = replace(objective, penalty=None)
    return next((k for k in (LinearDerivatives, VectorDerivatives) if k.supports(loss)), None)
