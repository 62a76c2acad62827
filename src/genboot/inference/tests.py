"""P-values."""

from typing import NamedTuple

import numpy as np

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.inference.intervals import Interval


class JointTest(NamedTuple):
    """A Wald statistic, its rank, and its p-value from the draws."""

    statistic: float
    df: int
    p_value: float


def p_values(interval: Interval, null: Array, alternative: str) -> Array:
    """P-values by inversion: the least alpha at which the interval excludes the null value.

    B draws cannot support a p-value under `1 / (B + 1)`, so only the normal kind gives one.
    """
    sample = interval.sample
    floor = 1 / (sample.quantile.counts + 1)
    low = np.log(np.full(floor.shape, 1e-15) if interval.has_tails else floor)
    high = np.zeros(len(low))
    for _ in range(50):
        middle = (low + high) / 2
        lower, upper = interval(np.exp(middle), alternative)
        outside = (null < lower) | (null > upper)
        low, high = np.where(outside, low, middle), np.where(outside, middle, high)
    undefined = sample.constant | np.isnan(interval(0.05, alternative)).any(axis=0)
    return np.where(undefined, np.nan, np.exp(high))


def joint_test(gap: Array, errors: Array) -> JointTest:
    """A bootstrap Wald test that `gap` (q,), the estimate minus its null value, is zero.

    The statistic `gapᵀ V⁻¹ gap`, with V the covariance of `errors` (B, q), is compared with the
    same form in each row of `errors` (Hall and Wilson 1991 explain why these are centred at θ̂).
    """
    errors = errors[~np.isnan(errors).any(axis=1)]
    finite = errors[np.isfinite(errors).all(axis=1)]
    if len(finite) <= 2 * len(gap):
        raise GenbootError(
            f"A joint test of {len(gap)} terms needs more than the {len(finite)} replicates that "
            "estimate them all. Raise n_resamples, or test fewer terms."
        )
    spread = finite.std(axis=0)
    values, vectors = np.linalg.eigh(np.atleast_2d(np.corrcoef(finite.T)))
    varying = values > 1e-10 * values[-1]
    whitening = vectors[:, varying] / np.sqrt(values[varying]) / spread[:, None]
    statistic = float(np.sum((gap @ whitening) ** 2))
    # Each draw is part of the covariance and the gap is not. For a fair comparison the draw is left
    # out of it, which turns its statistic s into s / (1 − s / B).
    own = np.sum((finite @ whitening) ** 2, axis=1)
    as_large = np.sum(own >= statistic / (1 + statistic / len(finite)))
    as_large += len(errors) - len(finite)
    return JointTest(statistic, int(varying.sum()), float((1 + as_large) / (1 + len(errors))))
