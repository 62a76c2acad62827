"""The weighted AUC (Hanley and McNeil 1982) and concordance (Harrell and others 1982), in batches.

A pair of rows counts for the product of their weights, and for half if their scores tie. The
answer is NaN where no pair can be compared, or where a row with weight has a NaN score.

Scores are (n,) or (B, n). Weights are (n,), (B, n) or (M, B, n), and are broadcast against them.
Each row of scores is sorted once, however many weights it meets.
"""

from collections.abc import Callable

import numpy as np

from genboot.arrays import Array
from genboot.kernels import cached_kernel

_LEAVE, _COMPARE, _ENTER = -1, 0, 1


def auc(outcome: Array, scores: Array, weights: Array, order: Array | None = None) -> Array:
    """The chance that an event scores above a non-event.

    An `outcome` between 0 and 1 is the share of its row's weight that is events. `order` is the
    scores' `argsort`, for a caller that uses the same scores in many calls.
    """
    return _batched(_auc, np.ascontiguousarray(outcome, float), scores, weights, order)


class Concordance:
    """Harrell's C, for scores of risk, with the pairs of R's `survival::concordance`.

    An event is compared with the rows of its stratum that are at risk then, and that have no event
    at that same time. A row is at risk after `start`, up to and including `time`.
    """

    def __init__(
        self, time: Array, event: Array, strata: Array | None = None, start: Array | None = None
    ) -> None:
        n, happened = len(time), np.asarray(event) > 0
        rows = np.r_[np.arange(n), np.flatnonzero(happened), np.arange(n)]
        actions = np.repeat([_LEAVE, _COMPARE, _ENTER], [n, int(happened.sum()), n])
        times = np.r_[np.full(n, -np.inf) if start is None else start, time[happened], time]
        # Time runs backwards, so that the risk set is built up. Tied events enter after comparing.
        turns = np.r_[np.zeros(n), np.ones(happened.sum()), 2 * happened]
        order = np.lexsort((turns, -times, np.zeros_like(rows) if strata is None else strata[rows]))
        self._steps = np.column_stack([rows, actions])[order]

    def __call__(self, scores: Array, weights: Array) -> Array:
        return _batched(_concordance, self._steps, scores, weights, None)


def _batched(
    kernel: Callable[..., None], data: Array, scores: Array, weights: Array, order: Array | None
) -> Array:
    shape = np.broadcast_shapes(np.shape(scores)[:-1], np.shape(weights)[:-1])
    order = _order(np.atleast_2d(scores)) if order is None else np.atleast_2d(order)
    dtype = np.result_type(np.asarray(scores), np.asarray(weights), np.float32)
    scores = np.ascontiguousarray(np.atleast_2d(scores), dtype)
    weights = np.ascontiguousarray(weights, dtype)
    weights = weights.reshape((1,) * (3 - weights.ndim) + weights.shape)
    out = np.empty((len(weights), *np.broadcast_shapes((len(scores),), (weights.shape[1],))))
    kernel(data, scores, np.ascontiguousarray(order, np.uint32), weights, out)
    return out.reshape(shape)


def _order(scores: Array) -> Array:
    """`argsort`. As a float64, a float32 has 29 spare bits for its place, and `sort` is quicker."""
    if scores.dtype != np.float32 or not np.isfinite(scores).all():
        return np.argsort(scores)
    keys = scores.astype(float).view(np.int64)
    keys |= np.arange(scores.shape[1])
    keys.view(float).sort()
    return keys & (2**29 - 1)


@cached_kernel()
def _auc(outcome: Array, scores: Array, orders: Array, weights: Array, out: Array) -> None:
    n = len(outcome)
    shares, closes = np.empty(n), np.ones(n, np.bool_)
    for b in range(out.shape[1]):
        score, order = scores[b % len(scores)], orders[b % len(scores)]
        previous = np.nan
        for k in range(n - 1, -1, -1):
            own = score[order[k]]
            shares[k], closes[k], previous = outcome[order[k]], own != previous, own
        for m in range(len(weights)):
            w = weights[m, b % weights.shape[1]]
            events = tied = below = before = pairs = 0.0
            for k in range(n):
                weight = w[order[k]]
                tied, below = tied + weight * shares[k], below + weight * (1 - shares[k])
                if closes[k]:  # a run of equal scores
                    pairs, events = pairs + tied * (before + below), events + tied
                    tied, before = 0.0, below
            for k in range(n - 1, -1, -1):  # NaN comes last
                if not np.isnan(score[order[k]]):
                    break
                pairs = np.nan if w[order[k]] else pairs
            out[m, b] = pairs / (2 * events * below) if events * below else np.nan


@cached_kernel()
def _concordance(steps: Array, scores: Array, orders: Array, weights: Array, out: Array) -> None:
    """The weight at risk below each score is kept in a Fenwick (1994) tree."""
    n = scores.shape[1]
    rank, tree, tied = np.empty(n, np.int64), np.empty(n + 1), np.empty(n + 1)
    for b in range(out.shape[1]):
        score, order = scores[b % len(scores)], orders[b % len(scores)]
        distinct, previous = 0, np.nan
        for i in order:
            distinct += score[i] != previous
            rank[i], previous = distinct, score[i]
        for m in range(len(weights)):
            w = weights[m, b % weights.shape[1]]
            tree[:], tied[:] = 0.0, 0.0
            at_risk = pairs = total = 0.0
            rows_at_risk = 0
            for s in range(len(steps)):
                i, action = steps[s, 0], steps[s, 1]
                if w[i] == 0:
                    continue
                if np.isnan(score[i]):
                    pairs = np.nan
                if action != _COMPARE:
                    rows_at_risk += action
                    at_risk += action * w[i]
                    tied[rank[i]] += action * w[i]
                    node = rank[i]
                    while node <= distinct:
                        tree[node] += action * w[i]
                        node += node & -node
                elif rows_at_risk:  # counted, since weights that have left may not cancel exactly
                    lower, node = tied[rank[i]] / 2, rank[i] - 1
                    while node:
                        lower += tree[node]
                        node &= node - 1
                    pairs += w[i] * lower
                    total += w[i] * at_risk
            out[m, b] = pairs / total if total else np.nan
