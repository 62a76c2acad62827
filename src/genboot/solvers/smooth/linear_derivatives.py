"""The derivatives of a linear predictor's loss: each row's, summed by BLAS."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.design.products import Gram, SparseGram
from genboot.families import LinearFamily
from genboot.families.losses import LinearLosses
from genboot.solvers.smooth.closed_forms import code_of, slope_and_curvature
from genboot.solvers.smooth.derivatives import RowDerivatives, Screen
from genboot.solvers.smooth.objective import Objective
from genboot.xla import compiled, in_blocks, jax, jnp, pytree

_CHUNK = 2**15


class LinearDerivatives(RowDerivatives):
    """For an unpenalised model. One compilation for a family serves every shape of data."""

    @staticmethod
    def supports(objective: Objective) -> bool:
        return objective.penalty is None and isinstance(objective.losses, LinearLosses)

    def __init__(self, objective: Objective) -> None:
        self.objective, self.losses = objective, objective.losses
        # Chunks keep large data's temporaries in cache, and out of the process's memory.
        self._chunks = [np.s_[i : i + _CHUNK] for i in range(0, len(objective.weights), _CHUNK)]
        self._whole = Gram(self.losses.design) if len(self._chunks) == 1 else None

    def for_replicates(self, predictors: Any) -> LinearDerivatives:
        """Hessians are quicker if the model's own design is wide and mostly zeros."""
        design = predictors.matrix
        copied, wide = copy.copy(self), design.shape[1] >= 24
        if self._whole and wide and 8 * np.count_nonzero(design) < design.size:
            copied._whole = SparseGram(self._whole.rows, design, self.objective.basis)
        return copied

    def evaluate(
        self, delta: Array, weights: Array, shifts: Array | None = None
    ) -> tuple[Array, Array, Array]:
        """`shifts` (B, n) are added to the offset."""
        weights, sums = self.objective.normalised(weights.astype(float, copy=False)), []
        with np.errstate(all="ignore"):  # a step too far overflows, and is then rejected
            for chunk, gram in self._grams():
                linear = self.losses.linear[chunk] + delta @ gram.rows.T
                if shifts is not None:
                    linear += shifts[:, chunk]
                parts = self._row_derivatives(chunk, linear)
                losses, slopes, curvatures = (weights[:, chunk] * part for part in parts)
                if not np.isfinite(losses.sum()):  # an absent row may overflow, and must not count
                    for terms in (losses, slopes, curvatures):
                        terms[weights[:, chunk] == 0] = 0
                sums.append((losses.sum(axis=1), slopes @ gram.rows, gram(curvatures)))
            values, gradients, hessians = (reduce(np.add, part) for part in zip(*sums, strict=True))
        return values, gradients, hessians

    def gradient(self, weights: Array) -> Array:
        slopes = self.objective.normalised(weights[None])[0] * self._at_origin[0]
        return reduce(np.add, (slopes[rows] @ gram.rows for rows, gram in self._grams()))

    def information(self, weights: Array) -> Array:
        each = self._row_information
        return reduce(np.add, (gram(weights[:, rows] * each[rows]) for rows, gram in self._grams()))

    def scores(self) -> Array:
        return self.losses.design * (self.objective.weights * self._at_origin[0])[:, None]

    def support(self, stride: int = 1) -> Array:
        return self.losses.design[::stride] * np.sqrt(self._row_information[::stride, None])

    def within(self, directions: Array) -> Screen:
        touched = self._touched(directions)
        rows = self.losses.taken(lambda column: column[touched])
        gram = Gram((rows.design @ directions).astype(np.float32))
        return partial(self._hessians_on_rows, touched, rows, gram)

    def _hessians_on_rows(
        self, touched: Array, rows: LinearLosses, gram: Gram, delta: Array, weights: Array
    ) -> Array:
        if not rows.family.can_diverge:
            return gram(weights[:, touched] * self._row_information[touched])
        curvatures = self._row_derivatives(touched, rows.linear + delta @ rows.design.T)[2]
        with np.errstate(all="ignore"):  # an overflow fails the screen
            return gram(weights[:, touched] * self.objective.weights[touched] * curvatures)

    def run_hessians(self, rows: Array, weights: Array, deltas: Array) -> Array:
        design = self.losses.design[rows]
        if deltas.any():
            linear = self.losses.linear[rows] + (design @ deltas[:, :, None])[:, :, 0]
            curvatures = self._row_derivatives(rows, linear)[2]
        else:
            curvatures = self._at_origin[1, rows]
        return design.mT @ (design * (weights * curvatures)[:, :, None])

    def _grams(self) -> Iterator[tuple[slice, Gram]]:
        return ((chunk, self._whole or Gram(self.losses.design[chunk])) for chunk in self._chunks)

    @cached_property
    def _at_origin(self) -> Array:
        """(2, n) each row's slope and curvature."""
        values = np.empty((2, len(self.losses.linear)))
        for chunk in self._chunks:
            values[:, chunk] = self._row_derivatives(chunk, self.losses.linear[chunk])[1:]
        return values

    @cached_property
    def _row_information(self) -> Array:
        curvatures = self._at_origin[1]
        if not self.losses.family.can_diverge:  # a row in Huber's tails still identifies its terms
            curvatures = max(curvatures.mean(), 0.01)
        return self.objective.weights * curvatures

    def _row_derivatives(self, chunk: slice | Array, linear: Array) -> list[Array]:
        """Each row's loss and its first two derivatives, at linear predictors (..., rows)."""
        losses = self.losses
        return row_derivatives(losses.family, self.objective.eta, linear, losses.response[chunk])


def row_derivatives(family: LinearFamily, eta: float, linear: Array, y: Array) -> list[Array]:
    """Each row's loss and its first two derivatives, at linear predictors (..., rows)."""
    if (code := code_of(family)) is not None:
        with np.errstate(all="ignore"):
            return [family.loss(linear, y, eta), *slope_and_curvature(code, eta, linear, y)]
    response, loss = np.broadcast_to(y, linear.shape).ravel(), _Loss(family, float(eta))
    flat = in_blocks(lambda *b: _loss_derivatives(loss, *b), 2**13, linear.ravel(), response)
    return [part.reshape(linear.shape) for part in flat]


@pytree("family")
@dataclass(frozen=True)
class _Loss:
    family: LinearFamily
    eta: float


@compiled
def _loss_derivatives(loss: _Loss, linear: Any, response: Any) -> Any:
    def with_slopes(at: Any) -> Any:
        return jax.jvp(lambda x: loss.family.loss(x, response, loss.eta), (at,), (ones,))

    ones = jnp.ones_like(linear)
    (losses, slopes), (_, curvatures) = jax.jvp(with_slopes, (linear,), (ones,))
    return losses, slopes, curvatures
