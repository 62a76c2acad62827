"""The wild bootstrap's t statistics, from sums over clusters (Roodman et al. 2019).

A draw multiplies each cluster's residuals by a weight v. The estimate is linear in v and its
variance is quadratic, so after these sums a draw costs nothing for each row.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.procedures.testing.individuals import codes, summing

PAIRS = {1: [(0, 0)], 2: [(0, 0), (0, 1), (1, 1)]}


@dataclass(frozen=True)
class Clustering:
    """One or two sets of cluster labels (N,). The first is the one that gets the weights."""

    labels: Sequence[Array]

    @cached_property
    def drawn(self) -> Any:
        """Sums rows by the clusters that get the weights."""
        return summing(self.labels[0])

    @cached_property
    def parts(self) -> list[tuple[Array, float]]:
        """The groupings whose squared sums make up the variance, each with its factor.

        With two, their intersection is subtracted (Cameron, Gelbach and Miller 2011).
        """
        signed = [(labels, 1) for labels in self.labels]
        if len(self.labels) == 2:
            signed.append((codes(self.labels[0] * len(self.labels[0]) + self.labels[1]), -1))
        return [(labels, sign * (1 + 1 / labels.max())) for labels, sign in signed]

    def variance(self, contributions: Array) -> float:
        """The cluster-robust variance of the sum of these (N,)."""
        return sum(f * np.sum(np.bincount(labels, contributions) ** 2) for labels, f in self.parts)


class ClusterSums:
    """For one term: maps weights to its estimate's change and that estimate's variance.

    Args:
        clustering: The clusters.
        influence: (N,) the change in the estimate for a unit change in each row's response.
        residuals: One or two vectors (N,) that the weights multiply. With two, the results hold
            for any mixture of them.
        basis: (N, k) orthonormal columns, along which each draw is refitted.
        effects: More such columns, transposed and sparse, or None.
    """

    def __init__(
        self,
        clustering: Clustering,
        influence: Array,
        residuals: Sequence[Array],
        basis: Array,
        effects: Any = None,
    ) -> None:
        from scipy.sparse import triu

        self.pairs, self.k = PAIRS[len(residuals)], basis.shape[1]
        by_cluster = [summing(clustering.labels[0], vector) for vector in residuals]
        self.refitted, quadratics = np.zeros((self.k, self.k)), [0] * len(self.pairs)
        across = [0] * len(residuals)
        for labels, factor in clustering.parts:
            by_group = summing(labels, influence)
            own, along = [by_group @ sums.T for sums in by_cluster], by_group @ basis
            if (
                effects is not None
                and abs(shared := by_group @ effects.T).max() > 1e-10 * np.abs(influence).max()
            ):
                own = [
                    c - shared @ (effects @ sums.T) for c, sums in zip(own, by_cluster, strict=True)
                ]
            self.refitted += factor * along.T @ along
            across = [total + factor * (c.T @ along) for total, c in zip(across, own, strict=True)]
            for place, (s, t) in enumerate(self.pairs):
                quadratics[place] += factor * (own[s].T @ own[t])
        changes = [sums @ influence for sums in by_cluster]
        self.linear = np.column_stack([*changes, *(sums @ basis for sums in by_cluster), *across])
        forms: list[Any] = quadratics
        self.diagonals = np.column_stack([form.diagonal() for form in forms])
        rest = [triu(form + form.T, 1, "csr") for form in forms]
        self.rest = [
            form.toarray() if 16 * form.nnz > form.shape[0] ** 2 else form
            for form in rest
            if any(f.nnz for f in rest)
        ]

    def __call__(self, weights: Array, squares: Array) -> Array:
        """(B, ·) the change for each vector of residuals, then the variance for each pair."""
        count = self.pairs[-1][0] + 1
        sums, variances = (
            weights @ self.linear,
            squares @ self.diagonals + np.zeros((len(weights), 1)),
        )
        fits, across = sums[:, count:].reshape(len(sums), 2, count, self.k).transpose(1, 2, 0, 3)
        halfway = across - fits @ self.refitted / 2
        for place, (s, t) in enumerate(self.pairs):
            variances[:, place] -= _dots(fits[s], halfway[t]) + _dots(fits[t], halfway[s])
            if self.rest:
                variances[:, place] += _dots(weights @ self.rest[place], weights)
        return np.hstack([sums[:, :count], variances])


def _dots(first: Array, second: Array) -> Array:
    return np.einsum("ij,ij->i", first, second)
