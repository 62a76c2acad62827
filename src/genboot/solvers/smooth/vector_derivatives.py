"""The derivatives of a vector family's loss: each row's in closed form, summed by BLAS.

JAX would take seconds to compile them, in every process and for every shape of data.
"""

import numpy as np

from genboot.arrays import Array
from genboot.design.products import Gram
from genboot.families.vector import RowParts
from genboot.families.vector_losses import VectorLosses
from genboot.solvers.parallel import split
from genboot.solvers.smooth.derivatives import Derivatives, RowDerivatives
from genboot.solvers.smooth.objective import Objective

_ENTRIES = 2**14  # for each predictor in a temporary array, so that it stays in cache


class VectorDerivatives(Derivatives):
    """For an unpenalised model."""

    @staticmethod
    def supports(objective: Objective) -> bool:
        return objective.penalty is None and isinstance(objective.losses, VectorLosses)

    def __init__(self, objective: Objective) -> None:
        super().__init__(objective)
        self.losses, self._gram = objective.losses, Gram(objective.losses.design)

    @np.errstate(all="ignore")  # a step too far overflows, and is then rejected
    def evaluate(self, delta: Array, weights: Array) -> tuple[Array, Array, Array]:
        n, k = self.losses.linear.shape
        blocks = split(range(len(delta)), max(1, _ENTRIES // n // (1 + k // 16)))
        sums = [self._sums(self._parts(delta[block], weights[block])) for block in blocks]
        values, gradients, hessians = map(np.concatenate, zip(*sums, strict=True))
        basis = self.losses.basis
        return values, gradients @ basis, basis.T @ hessians @ basis

    def value_and_gradient(self, delta: Array) -> tuple[Array, Array]:
        values, gradients, _ = self.evaluate(delta[None], np.ones((1, len(self.losses.design))))
        return values[0], gradients[0]

    @np.errstate(all="ignore")
    def scores(self) -> Array:
        design, basis, own = self.losses.design, self.losses.basis, self.objective.weights
        (n, width), k = design.shape, self.losses.linear.shape[1]
        slopes = self._parts(np.zeros((1, basis.shape[1])), np.ones((1, n))).slopes[0]
        scores = slopes[k:].T @ basis[k * width :]
        for j in range(k):
            scores += (design * slopes[j, :, None]) @ basis[j * width : (j + 1) * width]
        return scores - np.outer(own / own.sum(), scores.sum(axis=0))

    def _parts(self, delta: Array, weights: Array) -> RowParts:
        weights, loaded = self.losses.load(self.objective.normalised(weights.astype(float)))
        linear, own = self.losses.at(delta, weights)
        return self.losses.family.row_parts(linear, own, self.losses.response, loaded)

    def _sums(self, parts: RowParts) -> tuple[Array, Array, Array]:
        """Along the design's columns, once for each predictor, and then the family's own terms."""
        design, count, size = self.losses.design, len(parts.values), len(self.losses.basis)
        (n, width), k = design.shape, self.losses.linear.shape[1]
        gradients, hessians = np.empty((count, size)), np.empty((count, size, size))
        own = np.s_[k * width :]
        gradients[:, own], hessians[:, own, own] = (
            parts.slopes[:, k:].sum(axis=2),
            parts.own_hessian,
        )
        for j, curvatures in enumerate(parts.curvatures):
            here, onward = np.s_[j * width : (j + 1) * width], np.s_[j * width :]
            gradients[:, here] = parts.slopes[:, j] @ design
            grams = self._gram(curvatures[:, : k - j].reshape(-1, n))
            grams = grams.reshape(count, (k - j) * width, width)
            below = np.concatenate([grams, curvatures[:, k - j :] @ design], axis=1)
            hessians[:, onward, here], hessians[:, here, onward] = below, below.mT
        return parts.values, gradients, hessians


class VectorRowDerivatives(VectorDerivatives, RowDerivatives):
    """Where the loss is a sum over the rows."""

    @staticmethod
    def supports(objective: Objective) -> bool:
        return VectorDerivatives.supports(objective) and objective.separable
