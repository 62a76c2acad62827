"""The derivatives of Cox's partial likelihood, in closed form.

JAX takes three seconds to compile them for data with ties. And as a fit diverges its risks
overflow, which hides that it does, so here each is measured against the largest in its set.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from genboot.arrays import Array
from genboot.design.products import Gram
from genboot.families.losses import NoLosses
from genboot.families.partial_likelihood import EventSets, PartialLikelihood
from genboot.kernels import cached_kernel
from genboot.solvers.parallel import split
from genboot.solvers.smooth.derivatives import Derivatives, Screen
from genboot.solvers.smooth.objective import Objective

_ENTRIES = 2**18  # of a temporary array
_EMPTY = -1e300  # the largest linear predictor among no rows


class CoxDerivatives(Derivatives):
    """JAX still takes the derivatives of any penalty."""

    @staticmethod
    def supports(objective: Objective) -> bool:
        return type(objective.losses) is PartialLikelihood

    def __init__(self, objective: Objective) -> None:
        rows = objective.losses
        self.objective, self.losses, self._gram = objective, rows, Gram(rows.design)
        self._penalty = (
            Derivatives(replace(objective, losses=NoLosses())) if objective.penalty else None
        )

    def evaluate(self, delta: Array, weights: Array) -> tuple[Array, Array, Array]:
        sums = self._derivatives_along(self, delta, weights)
        if self._penalty:
            for total, part in zip(sums, self._penalty.evaluate(delta, weights), strict=True):
                total += part
        return sums

    def within(self, directions: Array) -> Screen:
        narrowed = CoxDerivatives(self.objective.moved(np.zeros(len(directions)), directions))
        penalty = self._penalty.within(directions) if self._penalty else None
        return partial(self._hessians_along, narrowed, penalty)

    def _hessians_along(
        self, narrowed: CoxDerivatives, penalty: Screen | None, delta: Array, weights: Array
    ) -> Array:
        hessians = self._derivatives_along(narrowed, delta, weights)[2]
        return hessians + penalty(delta, weights) if penalty else hessians

    @np.errstate(all="ignore")  # a wild step may still overflow, and is then rejected
    def _derivatives_along(
        self, axes: CoxDerivatives, delta: Array, weights: Array
    ) -> tuple[Array, Array, Array]:
        """Of the loss alone, at δ, in the coordinates of `axes`."""
        design, count, p = axes.losses.design, len(delta), axes.losses.design.shape[1]
        sums = np.empty(count), np.empty((count, p)), np.empty((count, p, p))
        for block in split(range(count), max(1, _ENTRIES // design.size)):
            own = self.objective.normalised(weights[block].astype(float)).take(
                self.losses.order, axis=1
            )
            linear = self.losses.linear + delta[block] @ self.losses.design.T
            sums[0][block], exposure, shares, means = self._parts(design, own, linear)
            means *= np.sqrt(shares)[:, :, None]
            sums[1][block] = (exposure - own * self.losses.event) @ design
            sums[2][block] = axes._gram(exposure) - means.mT @ means
        return sums

    def scores(self) -> Array:
        (_, events, bounds, efron), design = self.losses.sets, self.losses.design
        weights, linear = self.objective.weights[self.losses.order], self.losses.linear[None]
        _, exposure, _, (means,) = self._parts(design, weights[None], linear)
        own, by_row = weights[events, None], design * exposure.T
        for j, factors in enumerate(means.T):
            by_row[:, j] -= self._parts(design[:, :0], weights[None], linear, factors)[1][0]
        if efron:  # tied events share their weights
            firsts = bounds[:-1].astype(int)
            means = np.add.reduceat(means, firsts) / np.add.reduceat(own > 0, firsts).clip(1)
            means = means.repeat(np.diff(bounds).astype(int), axis=0)
        by_row[events] += own * (means - design[events])
        scores = np.empty(by_row.shape)
        scores[self.losses.order] = by_row
        # A row's weight also rescales all the others.
        scores -= np.outer(self.objective.weights / weights.sum(), scores.sum(axis=0))
        return scores + self._penalty.scores() if self._penalty else scores

    def _parts(
        self, design: Array, weights: Array, linear: Array, factors: Array | None = None
    ) -> tuple[Array, Array, Array, Array]:
        """For sorted rows, with weights and linear predictors (B, n).

        Returns:
            The losses (B,); each row's expected events (B, n), where each event counts its factor;
            each event's weight on its logarithm (B, E); and its set's mean by risk (B, E, p).
        """
        sets, count, p = self.losses.sets, len(weights), design.shape[1]
        n_events, n_nodes = len(sets.events), len(sets.tree.parents)
        shapes = (count,), weights.shape, (count, n_events), (count, n_events, p)
        losses, exposure, shares, means = map(np.zeros, shapes)
        given = design, weights, linear, np.ones(n_events) if factors is None else factors
        _fill_parts(
            sets,
            *(np.require(array, float, ["C", "W"]) for array in given),
            np.empty((4, n_nodes)),
            np.empty((n_nodes, p)),
            np.empty(len(sets.tree.nodes)),
            losses,
            exposure,
            shares,
            means,
        )
        return losses, exposure, shares, means


@cached_kernel(error_model="numpy", _nrt=False)
def _fill_parts(
    sets: EventSets,
    design: Array,
    weights: Array,
    linear: Array,
    factors: Array,
    by_node: Array,
    moments: Array,
    risks: Array,
    losses: Array,
    exposure: Array,
    shares: Array,
    means: Array,
) -> None:
    """A node's sums are over `exp(top)`, and `decay` takes its parent's to that scale."""
    (starts, nodes, parents, leaves), events, bounds, efron = sets
    (n, p), top, decay, total, hazard = design.shape, by_node[0], by_node[1], by_node[2], by_node[3]
    for b in range(len(weights)):
        for node in range(len(parents)):
            top[node], total[node], hazard[node] = _EMPTY, 0.0, 0.0
            for j in range(p):
                moments[node, j] = 0.0
        for i in range(n):
            for entry in range(starts[i], starts[i + 1]):
                if weights[b, i] > 0 and linear[b, i] > top[nodes[entry]]:
                    top[nodes[entry]] = linear[b, i]
        for node in range(len(parents)):
            gap, decay[node] = top[parents[node]] - top[node], 1.0
            if gap < 0:
                decay[node] = math.exp(gap)
            else:
                top[node] = top[parents[node]]
        for i in range(n):
            for entry in range(starts[i], starts[i + 1]):
                node, risks[entry] = nodes[entry], 0.0
                if weights[b, i] > 0:
                    risks[entry] = risk = weights[b, i] * math.exp(linear[b, i] - top[node])
                    total[node] += risk
                    for j in range(p):
                        moments[node, j] += risk * design[i, j]
        for node in range(len(parents)):
            total[node] += decay[node] * total[parents[node]]
            for j in range(p):
                moments[node, j] += decay[node] * moments[parents[node], j]

        for k in range(len(leaves)):
            # Efron's rule needs the tied events' own sums. Node 0 holds their moments meanwhile.
            leaf, count, shared, tied, taken_out, rank = leaves[k], 0.0, 0.0, 0.0, 0.0, 0.0
            for e in range(bounds[k], bounds[k + 1]):
                i = events[e]
                if efron and weights[b, i] > 0:
                    exposure[b, i] = risk = weights[b, i] * math.exp(linear[b, i] - top[leaf])
                    count, shared, tied = count + 1, shared + weights[b, i], tied + risk
                    for j in range(p):
                        moments[0, j] += risk * design[i, j]
            for e in range(bounds[k], bounds[k + 1]):
                i = events[e]
                if weights[b, i] > 0:
                    share, discount = (
                        (shared / count, rank / count) if efron else (weights[b, i], 0.0)
                    )
                    inverse, rank, shares[b, e] = (
                        1 / (total[leaf] - discount * tied),
                        rank + 1,
                        share,
                    )
                    losses[b] += weights[b, i] * (top[leaf] - linear[b, i])
                    losses[b] -= share * math.log(inverse)
                    hazard[leaf] += share * inverse * factors[e]
                    taken_out += share * inverse * factors[e] * discount
                    for j in range(p):
                        means[b, e, j] = (moments[leaf, j] - discount * moments[0, j]) * inverse
            for e in range(bounds[k], bounds[k + 1]):
                exposure[b, events[e]] *= -taken_out
            for j in range(p):
                moments[0, j] = 0.0

        for node in range(len(parents) - 1, 0, -1):
            hazard[parents[node]] += decay[node] * hazard[node]
        for i in range(n):
            for entry in range(starts[i], starts[i + 1]):
                exposure[b, i] += risks[entry] * hazard[nodes[entry]]
