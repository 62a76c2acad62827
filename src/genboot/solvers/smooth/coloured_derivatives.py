"""Hessians of a loss in which most terms never share a row, as the levels of a factor do not.

Their block is diagonal, so one product with the Hessian finds it all (Curtis, Powell and Reid
1974). A loss has no design to show this, but its rows' scores do.
"""

from functools import partial

import numpy as np

from genboot.arrays import Array
from genboot.design.indicators import FEWEST_LEVELS, Indicators
from genboot.solvers.smooth.derivatives import RowDerivatives, Screen, hessian_products
from genboot.xla import in_blocks, widened


class ColouredDerivatives(RowDerivatives):
    """`levels` are the places of the terms that share no row."""

    def __init__(self, dense: RowDerivatives, levels: Array) -> None:
        vars(self).update(vars(dense))
        basis = self.objective.basis
        self._levels, self._others = levels, np.delete(np.arange(len(basis)), levels)
        # Terms are measured in their standard errors, so that none hides another in rounding.
        self._basis = basis / np.linalg.norm(basis, axis=1, keepdims=True)
        self._inverse = np.linalg.inv(self._basis)
        self._axes = np.vstack([self._inverse.T[self._others], self._inverse.T[levels].sum(axis=0)])

    def evaluate(self, delta: Array, weights: Array) -> tuple[Array, Array, Array]:
        return self._along(self._basis, delta, weights)

    def within(self, directions: Array) -> Screen:
        return partial(self._screened, self._basis @ directions)

    def _screened(self, directions: Array, delta: Array, weights: Array) -> Array:
        return self._along(directions, delta, weights)[2]

    def _along(self, directions: Array, delta: Array, weights: Array) -> tuple[Array, Array, Array]:
        objective, levels, others = self._resident.tree, self._levels, self._others
        weights = widened(weights, len(objective.weights)).astype(float)
        size = int(np.clip(2**18 // (weights.shape[1] * len(self._axes)), 1, 8))
        function = partial(hessian_products, objective, self._axes, self._inverse)
        values, gradients, products = in_blocks(function, size, delta, weights)
        with np.errstate(all="ignore"):  # a step too far overflows, and is then rejected
            moved = np.empty((len(delta), *directions.shape))
            moved[:, others] = products[:, :-1] @ directions
            moved[:, levels] = products[:, :-1, levels].mT @ directions[others]
            moved[:, levels] += products[:, -1, levels, None] * directions[levels]
            return values, gradients, directions.T @ moved


def coloured(dense: RowDerivatives) -> ColouredDerivatives | None:
    """For a whitened objective, if it has such terms and their Hessian proves to be right."""
    basis, n = dense.objective.basis, len(dense.objective.weights)
    if (p := len(basis)) < FEWEST_LEVELS or n * p > 2**24:
        return None
    scores = np.abs(dense.support() @ np.linalg.inv(basis))
    if (found := Indicators.of(scores > 1e-9 * scores.max(axis=0))) is None:
        return None
    derivatives, at = ColouredDerivatives(dense, found.columns), (np.zeros((1, p)), np.ones((1, n)))
    error = derivatives.evaluate(*at)[2] - np.eye(p)
    return derivatives if np.abs(error).max() < 1e-11 else None
