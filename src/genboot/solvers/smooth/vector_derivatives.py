"""The derivatives of a vector family's loss: each row's in closed form, summed by BLAS.

JAX would take seconds to compile them, in every process and for every shape of data.
"""

from functools import partial
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.design.products import Gram
from genboot.families.vector import RowParts
from genboot.families.vector_losses import VectorLosses
from genboot.solvers.parallel import split
from genboot.solvers.smooth.derivatives import Derivatives, RowDerivatives, Screen
from genboot.solvers.smooth.objective import Objective

_ENTRIES = 2**14  # for each predictor in a temporary array, so that it stays in cache


class VectorDerivatives(Derivatives):
    """For an unpenalised model."""

    @staticmethod
    def supports(objective: Objective) -> bool:
        return objective.penalty is None and isinstance(objective.losses, VectorLosses)

    def __init__(self, objective: Objective, reused: bool = False) -> None:
        self.objective, self.losses = objective, objective.losses
        self._gram = Gram(self.losses.design, reused)

    def for_replicates(self, predictors: Any) -> VectorDerivatives:
        return type(self)(self.objective, reused=True)

    def evaluate(self, delta: Array, weights: Array) -> tuple[Array, Array, Array]:
        return self._along(self.losses.basis, slice(None), self.losses, self._gram, delta, weights)

    def within(self, directions: Array) -> Screen:
        moves, last = self.losses.basis @ directions, len(self.losses.basis) - len(self.losses.own)
        k, design = self.losses.linear.shape[1], self.losses.design
        sizes = np.abs(design @ moves[:last].reshape(k, design.shape[1], moves.shape[1])).max(
            axis=0
        )
        sizes = np.maximum(sizes, np.abs(moves[last:]).max(axis=0, initial=0))
        rows = np.flatnonzero((sizes > 1e-7 * sizes.max(axis=0)).any(axis=1))
        touched = self.losses.taken(lambda column: column[rows])
        return partial(self._hessians, moves, rows, touched, Gram(touched.design, reused=True))

    def value_and_gradient(self, delta: Array) -> tuple[Array, Array]:
        values, gradients, _ = self.evaluate(delta[None], np.ones((1, len(self.losses.design))))
        return values[0], gradients[0]

    @np.errstate(all="ignore")
    def scores(self) -> Array:
        design, basis, own = self.losses.design, self.losses.basis, self.objective.weights
        (n, width), k = design.shape, self.losses.linear.shape[1]
        origin = np.zeros((1, basis.shape[1])), np.ones((1, n))
        slopes = self._parts(slice(None), self.losses, *origin).slopes[0]
        scores = slopes[k:].T @ basis[k * width :]
        for j in range(k):
            scores += (design * slopes[j, :, None]) @ basis[j * width : (j + 1) * width]
        return scores - np.outer(own / own.sum(), scores.sum(axis=0))

    def _hessians(self, *arguments: Any) -> Array:
        return self._along(*arguments)[2]

    @np.errstate(all="ignore")  # a step too far overflows, and is then rejected
    def _along(
        self, moves: Array, rows: Any, taken: VectorLosses, gram: Gram, delta: Array, weights: Array
    ) -> tuple[Array, Array, Array]:
        """For the `rows` that are `taken`, along directions that `basis` turns into `moves`."""
        (n, k), sums = taken.linear.shape, []
        size = min(_ENTRIES // n // (1 + k // 16), 2**20 // max(weights.shape[1], len(moves) ** 2))
        for block in split(range(len(delta)), max(1, size)):
            parts = self._parts(rows, taken, delta[block], weights[block])
            values, gradients, hessians = self._sums(gram, parts)
            sums.append((values, gradients @ moves, moves.T @ hessians @ moves))
        values, gradients, hessians = map(np.concatenate, zip(*sums, strict=True))
        return values, gradients, hessians

    def _parts(self, rows: Any, taken: VectorLosses, delta: Array, weights: Array) -> RowParts:
        weights, loaded = self.losses.load(self.objective.normalised(weights.astype(float)))
        linear, own = taken.at(delta, weights := weights[:, rows])
        return taken.family.row_parts(linear, own, taken.response, weights, loaded)

    def _sums(self, gram: Gram, parts: RowParts) -> tuple[Array, Array, Array]:
        """Along the design's columns, once for each predictor, and then the family's own terms."""
        design, count, size = gram.rows, len(parts.values), len(self.losses.basis)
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
            grams = gram(curvatures[:, : k - j].reshape(-1, n))
            grams = grams.reshape(count, (k - j) * width, width)
            below = np.concatenate([grams, curvatures[:, k - j :] @ design], axis=1)
            hessians[:, onward, here], hessians[:, here, onward] = below, below.mT
        return parts.values, gradients, hessians


class VectorRowDerivatives(VectorDerivatives, RowDerivatives):
    """Where the loss is a sum over the rows."""

    @staticmethod
    def supports(objective: Objective) -> bool:
        return VectorDerivatives.supports(objective) and objective.separable
