"""The rule behind `n_inner="auto"`: whether to correct intervals, and how.

The coverage study in the benchmarks set every constant here.
"""

import numpy as np

from genboot.arrays import Array
from genboot.inference.sample import Sample, Widening
from genboot.model.model import Model
from genboot.procedures.bootstrap.jackknife import Moments
from genboot.procedures.quantity import Quantity
from genboot.procedures.runner import Runner
from genboot.solvers import Fit, split

ENOUGH_DF = 60
N_NESTED, N_INNER = 1000, 256
_LEAST_NESTED = 200
_MOST_COST = 2.5  # nominal seconds. Widening covers about as well, so nesting is not worth more.
_MOST_RATIO = 3.0
_HALF_TRUSTED = 10  # degrees of freedom


def applies(runner: Runner) -> bool:
    """Whether the draws are meant to have the spread of a frequentist's sampling error."""
    return runner.plan.sampler.scheme.skewness == 1 and not runner.exact.biased(runner.plan.grid)


def n_nested(runner: Runner, quantity: Quantity, n_resamples: int) -> int:
    """How many outer replicates to nest, which is 0 where that is impossible or slow."""
    plan, count, n = runner.plan, min(n_resamples, N_NESTED), len(quantity.own_weights)
    if runner.generator or plan.subgroups or not plan.sampler.nests or count < _LEAST_NESTED:
        return 0
    if not runner.exact.model.family.smooth:  # inner quantiles are too coarse to calibrate by
        return 0
    if any(step.weighted and not step.vectorized for step in quantity.steps):
        return 0
    width = len(quantity.estimate)
    cost = runner.fit_cost + 1e-8 * width + quantity.weighted * 2e-9 * n * (width + 10)
    most = _MOST_COST / (N_NESTED * N_INNER)
    return count if cost <= most and cost + runner.exact.overhead <= most else 0


def widening(
    runner: Runner, fit: Fit, quantity: Quantity, sample: Sample, moments: Moments
) -> Widening:
    """The degrees of freedom of each quantity, and how far its standard error falls short."""
    model, df = runner.exact.model, moments.df
    family, units = model.family, model.units
    # Such responses have bounded residuals, and estimates that are biased away from 0.
    ranks = family.binary or family.has_baseline or bool(family.predicted_levels)
    ranks = ranks and not model.clustered
    by_tails, trust = ranks or not family.smooth, np.ones((2, len(df)))
    ratio = np.full(len(df), 1 if units.stratified else np.sqrt(1 + 1 / units.spare))
    if not by_tails and family.has_loss:
        with np.errstate(all="ignore"):
            ratio = np.fmax(
                ratio, np.fmin(moments.standard_error / sample.standard_error, _MOST_RATIO)
            )
    # Mammen's weights are for rare levels, whose few rows estimate BCa's constants badly.
    if not runner.plan.sampler.scheme.drops_units and ranks:
        # Here the mean fixes the variance, and what the draws miss is the overfitting.
        copies = units.expand(units.copies)
        effective = model.weights.sum() ** 2 / np.sum(model.weights**2 / copies)
        df, trust = np.full(len(df), max(effective / len(model.terms), 2)), trust * [[0.5], [0.0]]
    elif not runner.plan.sampler.scheme.drops_units:
        if not by_tails and model.predictors is not None and not quantity.weighted:
            df = np.fmin(df, _design_df(model, fit, quantity))
        trust *= df / (df + _HALF_TRUSTED)
    return Widening(df, ratio, trust, by_tails, ranks)


def _design_df(model: Model, fit: Fit, quantity: Quantity) -> Array:
    """How many units a quantity rests on, whatever their residuals (Carter et al. 2017).

    The residuals of three rows cannot show how little they say about their own variance.
    """
    units, steps = model.units, 1e-3 * np.abs(fit.probes).max(axis=0)
    root = model.design() * np.sqrt(model.weights)[:, None]
    lengths = np.linalg.norm(root, axis=0)
    inverse = np.linalg.pinv(root.T @ root / np.outer(lengths, lengths), hermitian=True)
    with np.errstate(all="ignore"):
        values = quantity.values(fit.estimate + np.vstack([0 * steps, np.diag(steps)]), None)
        ways = inverse @ ((values[1:] - values[0]) / (steps * lengths)[:, None]) / lengths[:, None]
        parts, case_weights = [], model.weights / units.expand(units.copies)
        for some in split(range(ways.shape[1]), max(1, 2**22 // len(root))):
            shares = units.collect((root @ ways[:, some]) ** 2 * case_weights[:, None])
            shares /= shares.sum(axis=0)
            parts.append(1 / ((1 / units.copies) @ shares**2))
    return np.concatenate(parts)
