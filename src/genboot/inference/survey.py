"""Estimates under a survey's replicate weights, whose spread follows the survey's own formula."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.inference.sample import Sample, finite_moments

_SIMULATED = 9999


@dataclass(frozen=True, eq=False)
class SurveySample(Sample):
    """The variance is `Σ factors · (replicate − centre)²`, and `widening` has the design's df.

    Attributes:
        factors: (R,).
        mse: Whether the centre is the estimate, rather than the replicates' mean.
    """

    factors: Array = field(kw_only=True)
    mse: bool = field(kw_only=True)

    @cached_property
    def _deviations(self) -> Array:
        """As in R, a replicate with no estimate is left out."""
        centre = self.estimate if self.mse else finite_moments(self.usable[self.factors > 0])[0]
        with np.errstate(invalid="ignore"):
            scaled = (self.usable - centre) * np.sqrt(self.factors)[:, None]
        return np.where(np.isnan(self.usable) & np.isfinite(centre), 0, scaled)

    @cached_property
    def standard_error(self) -> Array:
        spread = np.linalg.norm(self._deviations, axis=0)
        return np.where(np.isnan(self.usable).all(axis=0), np.nan, spread) * ~self.constant

    @cached_property
    def often_infinite(self) -> Array:
        return np.zeros(len(self.estimate), bool)

    @cached_property
    def bias(self) -> Array:
        return np.full(len(self.estimate), np.nan)

    @cached_property
    def errors(self) -> Array:
        """Normal draws with the replicates' covariance, since they are not draws themselves."""
        normal = np.random.default_rng(0).standard_normal((_SIMULATED, len(self.factors)))
        with np.errstate(invalid="ignore"):
            return normal @ self._deviations

    def covariance(self) -> Array:
        with np.errstate(invalid="ignore"):
            return self._deviations.T @ self._deviations

    def resampled(self, rng: np.random.Generator) -> Sample:
        raise GenbootError("Replicate weights are fixed, so they have no Monte Carlo error.")
