"""P-values."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.inference.intervals import Interval
from genboot.limits import require_choice


class JointTest(NamedTuple):
    """A Wald statistic, its rank, and its p-value from the draws."""

    statistic: float
    df: int
    p_value: float

    def __repr__(self) -> str:
        return f"Wald statistic {self.statistic:.4g} on {self.df} df, p = {self.p_value:.3g}"


def p_values(interval: Interval, null: Array, alternative: str) -> Array:
    """P-values by inversion: the least alpha at which the interval excludes the null value.

    B draws cannot support a p-value under `1 / (B + 1)`, so only the normal kind gives one.
    """
    sample = interval.sample
    # A limit that stopped at the last draw would exclude a null just past it at every level.
    interval = type(interval)(sample, interval.mean, extended=True)
    floor = 1 / (sample.quantile.counts + 1)
    low = np.log(np.full(floor.shape, 1e-15) if interval.has_tails else floor)
    high = np.zeros(len(low))
    for _ in range(36):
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


def exceedances(observed: Array, drawn: Array, step_down: bool = False) -> Array:
    """How many draws (B, q) are above each observed statistic (q,). NaN is above nothing.

    With `step_down`, each is compared with the largest draw among those hypotheses that are no
    more significant than it, which holds the family-wise error rate (Romano and Wolf 2005, 2016).
    """
    if not step_down:
        return (drawn > observed).sum(axis=0)
    order = np.argsort(np.nan_to_num(observed, nan=-np.inf, posinf=np.inf), kind="stable")
    largest = np.fmax.accumulate(np.where(np.isnan(observed), np.nan, drawn)[:, order], axis=1)
    counts = np.empty(len(order), int)
    counts[order] = np.maximum.accumulate((largest > observed[order]).sum(axis=0)[::-1])[::-1]
    return counts


def adjusted(p_values: Array, errors: Array, alternative: str) -> Array:
    """Step-down p-values, from single ones (q,) and the draws less the estimate (B, q).

    The draws are ranked within each quantity, so they supply only the dependence between the
    tests, and each keeps the calibration of its own interval (Romano and Wolf 2010).
    """
    below = pd.DataFrame(errors).rank(pct=True).to_numpy() - 0.5 / len(errors)
    tails = {"less": below, "greater": 1 - below, "two-sided": 2 * np.minimum(below, 1 - below)}
    counts = exceedances(-p_values, -tails[alternative], step_down=True)
    # Bonferroni's step-down is valid under any dependence, and resolves the smallest p-values.
    order = np.argsort(p_values, kind="stable")
    holm = np.empty(len(order))
    n_left = np.count_nonzero(~np.isnan(p_values)) - np.arange(len(order))
    holm[order] = np.maximum.accumulate(n_left * p_values[order])
    found = np.minimum(np.where(counts < 10, holm, counts / len(errors)), holm)
    found[order] = np.maximum.accumulate(np.maximum(found, p_values)[order])
    return found.clip(max=1)


def checked_nulls(null: Any, names: list[Any]) -> Array:
    """A public `null` argument: one number, one for each name in order, or a mapping."""
    try:
        ordered = [null[name] for name in names] if isinstance(null, dict | pd.Series) else null
        values = np.broadcast_to(np.asarray(ordered, dtype=float), len(names))
    except (KeyError, TypeError, ValueError) as error:
        raise GenbootError(f"null must be one number, or {len(names)}: one a term.") from error
    if not np.isfinite(values).all():
        raise GenbootError("null must be finite. Give a number.")
    return values


def steps_down(adjust: str | None) -> bool:
    """Read a public `adjust` argument."""
    return adjust is not None and bool(require_choice("adjust", adjust, ("stepdown",)))
