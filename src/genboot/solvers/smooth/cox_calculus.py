"""The derivatives of Cox's partial likelihood, in closed form.

JAX takes three seconds to compile them for data with ties, longer than most jobs need in all.
"""

import numpy as np

from genboot.arrays import Array
from genboot.solvers.matrices import Gram
from genboot.solvers.smooth.calculus import Calculus
from genboot.solvers.smooth.cox import CoxRows
from genboot.solvers.smooth.surface import Surface

_ENTRIES = 2**18  # of a temporary array


class CoxCalculus(Calculus):
    """For an unpenalised model. As in `CoxRows`, the sorted rows are an array's first axis."""

    def __init__(self, surface: Surface) -> None:
        assert isinstance(surface.rows, CoxRows)
        self.surface, self.rows = surface, surface.rows
        self._gram = Gram(self.rows.design)

    def derivatives(self, delta: Array, weights: Array) -> tuple[Array, Array, Array]:
        step = max(1, _ENTRIES // self.rows.design.size)
        parts = [
            self._derivatives(delta[first : first + step], weights[first : first + step])
            for first in range(0, len(delta), step)
        ]
        values, gradients, hessians = map(np.concatenate, zip(*parts, strict=True))
        return values, gradients, hessians

    @np.errstate(all="ignore")
    def scores(self) -> Array:
        rows, (n, p) = self.rows, self.rows.design.shape
        weights, events, discount = rows.load(self.surface.weights[None])
        risks = weights * np.exp(rows.linear[:, None])
        at_risk = np.where(events > 0, rows.risk_sums(risks, discount), 1)
        hazards, own = events / at_risk, weights * rows.event[:, None]
        exposure = risks * rows.spread(hazards, discount)
        scores = np.empty((n, p))
        for columns in self._columns(1):
            design = rows.design[:, columns]
            means = rows.risk_sums(risks * design, discount) / at_risk
            scores[rows.order, columns] = (
                (exposure - own) * design
                - risks * rows.spread(hazards * means, discount)
                + own * rows.tied_means(means, own > 0)
            )
        # A row's weight also rescales all the others.
        scores -= np.outer(self.surface.weights / self.surface.weights.sum(), scores.sum(axis=0))
        return scores

    @np.errstate(all="ignore")  # a step too far overflows, and is then rejected
    def _derivatives(self, delta: Array, weights: Array) -> tuple[Array, Array, Array]:
        rows, (count, p) = self.rows, delta.shape
        loaded = weights, events, discount = self.surface.load(weights.astype(float))[0]
        risks = weights * np.exp(rows.linear[:, None] + rows.design @ delta.T)
        at_risk = np.where(events > 0, rows.risk_sums(risks, discount), 1)
        exposure = risks * rows.spread(events / at_risk, discount)
        gradients = (exposure - weights * rows.event[:, None]).T @ rows.design

        # Each event's mean design over its risk set, times the root of its weight.
        means = np.empty((count, p, np.count_nonzero(rows.event)))
        for columns in self._columns(count):
            products = rows.design[:, columns, None] * risks[:, None]
            sums = rows.risk_sums(products, None if discount is None else discount[:, None])
            means[:, columns] = sums[rows.event].T
        means *= (np.sqrt(events) / at_risk)[rows.event].T[:, None]
        hessians = self._gram(exposure.T) - means @ means.mT
        return rows.total(delta, loaded, None), gradients, hessians

    def _columns(self, count: int) -> list[slice]:
        n, p = self.rows.design.shape
        step = max(4, _ENTRIES // (n * count))
        return [np.s_[first : first + step] for first in range(0, p, step)]
