"""The wild bootstrap's statistic and its draws, with any null value imposed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.limits import require_room
from genboot.model.model import Model
from genboot.procedures.testing.cluster_sums import Clustering, ClusterSums
from genboot.procedures.testing.individuals import Individuals, codes, summing

# Evaluates the sums of several terms under all the weights, giving (B, terms, ·).
Evaluate = Callable[[Sequence[ClusterSums]], Array]


@dataclass(frozen=True)
class LeastSquares:
    """The restricted wild bootstrap-t (Cameron, Gelbach and Miller 2008).

    The restricted residuals are linear in the null value, so five numbers a draw serve them all.

    Attributes:
        sums: (B, q, 5) from `ClusterSums`.
    """

    estimate: Array
    standard_error: Array
    sums: Array

    @classmethod
    def of(
        cls,
        model: Model,
        data: Individuals,
        clustering: Clustering,
        tested: list[int],
        estimate: Array,
        jackknife: bool,
        evaluate: Evaluate,
    ) -> LeastSquares:
        root = np.sqrt(data.weights)
        response = model.response - (0 if model.offset is None else model.offset)
        columns = np.column_stack([model.design(), response])[data.rows] * root[:, None]
        effects, others, n_effects = _effects(model, data, clustering, jackknife)
        if effects is not None:
            columns -= effects.T @ (effects @ columns)
            columns -= others @ (others.T @ columns)
        basis, factor = np.linalg.qr(columns[:, :-1])
        residuals = columns[:, -1] - basis @ (basis.T @ columns[:, -1])
        influences = (basis @ np.linalg.inv(factor)[tested].T).T
        basis, n = np.hstack([basis, others]), len(root)
        correction = (n - 1) / max(n - len(factor) - n_effects, 1)
        leave_out = _leaving_out(basis, clustering) if jackknife else None
        variances, sums = [], []
        for influence in influences * np.sqrt(correction):
            variances.append(clustering.variance(influence * residuals))
            direction = influence / (influence @ influence) * np.sqrt(correction)
            both = np.array([residuals, direction])
            both = leave_out(both, direction) if leave_out else both
            sums.append(ClusterSums(clustering, influence, list(both), basis, effects))
        drawn = evaluate(sums)
        drawn[..., :2] /= np.sqrt(correction)
        with np.errstate(invalid="ignore"):
            return cls(estimate, np.sqrt(variances), drawn)

    def __call__(self, terms: Array, nulls: Array) -> tuple[Array, Array]:
        """The statistics (m,) and their draws (B, m), for some terms and a null value of each."""
        gap = self.estimate[terms] - nulls
        change, slope, first, mixed, second = self.sums[:, terms].transpose(2, 0, 1)
        with np.errstate(all="ignore"):
            drawn = (change + gap * slope) / np.sqrt(first + gap * (2 * mixed + gap * second))
            return gap / self.standard_error[terms], drawn


@dataclass(frozen=True)
class Score:
    """The score bootstrap (Kline and Santos 2012), for any smooth loss.

    Attributes:
        scores: Maps a term's position and a null value to each row's efficient score (n,) at the
            fit with that null imposed.
    """

    scores: Callable[[int, float], Array]
    data: Individuals
    shares: Array  # of its row's score that each individual has
    clustering: Clustering
    tested: list[int]
    evaluate: Evaluate

    def contributions(self, term: int, null: float) -> Array:
        """(N,) each individual's efficient score."""
        return self.scores(self.tested[term], null)[self.data.rows] * self.shares

    def __call__(self, terms: Array, nulls: Array) -> tuple[Array, Array]:
        """As for `LeastSquares`."""
        scores = list(map(self.contributions, terms, nulls))
        ones, none = np.ones(len(self.shares)), np.zeros((len(self.shares), 0))
        drawn = self.evaluate([ClusterSums(self.clustering, ones, [s], none) for s in scores])
        with np.errstate(all="ignore"):
            observed = [s.sum() / np.sqrt(self.clustering.variance(s)) for s in scores]
            return np.array(observed), drawn[..., 0] / np.sqrt(drawn[..., 1])


def _effects(
    model: Model, data: Individuals, clustering: Clustering, jackknife: bool
) -> tuple[Any, Array, int]:
    """Orthonormal columns for the absorbed effects: sparse for the largest factor, then dense.

    The count is of those that are not nested in the clusters, as in Stata's boottest.
    """
    factors = sorted((codes(labels[data.rows]) for labels in model.absorbed), key=np.max)
    root = np.sqrt(data.weights)
    if not factors:
        return None, np.zeros((len(root), 0)), 0
    nested = [
        any(summing(f).dot(summing(labels).T).nnz == f.max() + 1 for labels in clustering.labels)
        for f in factors
    ]
    count = sum(f.max() for f, inside in zip(factors, nested, strict=True) if not inside) + 1
    largest: Any = factors.pop()
    if jackknife and summing(largest).dot(clustering.drawn.T).nnz > largest.max() + 1:
        factors, largest = [*factors, largest], None  # leaving a cluster out changes these too
    effects = (
        summing(0 * data.units, 0.0)
        if largest is None
        else summing(largest, root / np.sqrt(np.bincount(largest, data.weights))[largest])
    )
    width = sum(f.max() + 1 for f in factors)
    require_room("The absorbed effects' columns", len(root), 4 * width, "Use gb.bootstrap.")
    dense = np.hstack([np.zeros((len(root), 0)), *(summing(f, root).T.toarray() for f in factors)])
    dense -= effects.T @ (effects @ dense)
    values, vectors = np.linalg.eigh(dense.T @ dense)
    kept = values > 1e-10 * data.weights.max()
    return effects, dense @ (vectors[:, kept] / np.sqrt(values[kept])), int(count)


def _leaving_out(basis: Array, clustering: Clustering) -> Callable[[Array, Array], Array]:
    """For WCR31 (MacKinnon, Nielsen and Webb 2023).

    The function takes restricted residuals (2, N), and the direction (N,) that the null removes
    from `basis`. It gives each cluster's residuals from the restricted fit to the other clusters.
    """
    labels, k = clustering.labels[0], basis.shape[1]
    single = clustering.drawn.shape[0] == len(basis)
    if not single:
        require_room("The clusters' cross-products", labels.max() + 1, k * k, "Drop jackknife.")
        members = np.split(np.argsort(labels), np.cumsum(np.bincount(labels))[:-1])
        grams = np.array([basis[rows].T @ basis[rows] for rows in members])

    def leave_out(residuals: Array, direction: Array) -> Array:
        removed = basis.T @ direction / np.linalg.norm(direction)
        kept = np.eye(k) - np.outer(removed, removed)
        restricted = basis @ kept
        if single:
            return residuals / np.maximum(1 - np.sum(restricted**2, axis=1), 1e-6)
        values, vectors = np.linalg.eigh(np.eye(k) - kept @ grams @ kept)
        inverses = vectors / np.where(values > 1e-9, values, np.inf)[:, None] @ vectors.mT
        moves = [
            np.einsum("gij,gj->gi", inverses, summing(labels, r) @ restricted) for r in residuals
        ]
        return residuals + np.array([np.sum(restricted * move[labels], axis=1) for move in moves])

    return leave_out
