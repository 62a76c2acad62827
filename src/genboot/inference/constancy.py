"""A test that a quantity is the same at every point of a grid."""

from typing import NamedTuple

import numpy as np

from genboot.inference.sample import Sample, finite_moments


class ConstancyTest(NamedTuple):
    """The largest departure from a constant, in standard errors, and its p-value."""

    statistic: float
    p_value: float

    def __repr__(self) -> str:
        return f"Largest departure {self.statistic:.4g} standard errors, p = {self.p_value:.3g}"


def constancy_test(sample: Sample, n_levels: int) -> ConstancyTest:
    """Test that each run of `n_levels` quantities is constant.

    The statistic is the largest `|θ̂ₖ − m| / seₖ`, where m is the run's precision-weighted mean and
    seₖ the standard error of that difference. Unlike a Wald statistic it needs no inverse
    covariance, so it keeps its level and power however fine the grid is.
    """
    shape = (-1, n_levels)
    floor = np.maximum(sample.resolution, 1e-150).reshape(shape)
    precision = (floor.max() / np.fmax(sample.standard_error.reshape(shape), floor)) ** 2
    values = np.vstack([sample.estimate, sample.errors]).reshape(-1, *precision.shape)
    means = np.sum(values * precision, axis=2) / precision.sum(axis=1)
    departures = (values - means[..., None]).reshape(len(values), -1)
    spread = np.fmax(finite_moments(departures[1:])[1], floor.ravel())
    # Replicates that do not identify a term still count, by the terms that they do identify.
    largest = np.fmax.reduce(np.abs(departures) / spread, axis=1)
    statistic, drawn = largest[0], largest[1:][~np.isnan(largest[1:])]
    as_large = np.sum(drawn >= statistic - 1e-6)
    return ConstancyTest(float(statistic), float((1 + as_large) / (1 + len(drawn))))
