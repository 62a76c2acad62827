"""A survey's replicate weights, with the conventions of R's survey package (Lumley 2004)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.errors import GenbootError, listed
from genboot.limits import require_share
from genboot.weights.sampler import Given
from genboot.weights.units import Units

_TYPES = ("bootstrap", "JK1", "JKn", "BRR", "Fay")
_REMEDY = (
    "For a survey's replicate weights, pass weights=gb.ReplicateWeights(columns, type=...), with "
    "the base weight as the model's case_weights."
)


@dataclass(frozen=True)
class Replicated(Given):
    """The scheme of checked replicate weights, whose multipliers `Sampler.matrix` holds."""

    type: str
    factors: list[float]
    mse: bool
    df: float

    name = "replicate"


@dataclass(frozen=True)
class ReplicateWeights:
    """The replicate weights that come with a survey. They already include the base weight.

    The variance is `scale · Σ rscales · (replicate − centre)²`. The base weight is the model's
    `case_weights`.

    Args:
        columns: The names of the data's columns, or a table (rows, replicates).
        type: "bootstrap", "JK1", "JKn", "BRR" or "Fay".
        scale: By default, for R replicates: 1/(R − 1) for the bootstrap, (R − 1)/R for JK1, 1 for
            JKn, 1/R for BRR and 1/(R(1 − rho)²) for Fay.
        rscales: A factor for each replicate, or one for all. JKn needs them: (n − 1)/n for a
            stratum of n units, times any finite population correction.
        rho: Fay's factor.
        mse: Whether the centre is the estimate, rather than the replicates' mean.
        df: The design's degrees of freedom. By default the weights' rank, less 1.
    """

    columns: Any
    type: str = "JKn"
    scale: float | None = None
    rscales: Any = None
    rho: float | None = None
    mse: bool = False
    df: float | None = None

    def __post_init__(self) -> None:
        known = {name.lower(): name for name in _TYPES}
        if str(self.type).lower() not in known:
            raise GenbootError(f"Unknown type of replicates {self.type!r}. Use {listed(_TYPES)}.")
        object.__setattr__(self, "type", known[self.type.lower()])
        if self.type == "BRR" and self.rho:
            raise GenbootError("rho belongs to Fay's method. Pass type='Fay'.")
        if self.type == "Fay" and self.rho != 0:
            require_share("Fay's rho", self.rho)
        if self.type == "JKn" and self.rscales is None:
            raise GenbootError(
                "JKn replicates need rscales: (n − 1)/n for each replicate whose stratum has n "
                "units. The survey's documentation gives them. For no strata, use type='JK1'."
            )

    def scheme(self, weights: Array) -> Replicated:
        """For these complete weights (R, n)."""
        factors, df = self._factors(len(weights)).tolist(), self._degrees_of_freedom(weights)
        return Replicated(self.type, factors, bool(self.mse), float(df))

    def _factors(self, count: int) -> Array:
        """(R,) what multiplies each replicate's squared distance from the centre."""
        defaults = {"bootstrap": 1 / (count - 1), "JK1": (count - 1) / count, "JKn": 1}
        scale = defaults.get(self.type, 1 / (count * (1 - (self.rho or 0)) ** 2))
        try:
            each = np.asarray(1 if self.rscales is None else self.rscales, float)
            factors = np.broadcast_to(each, count) * (scale if self.scale is None else self.scale)
        except (TypeError, ValueError) as error:
            raise GenbootError(f"Give one scale, and 1 or {count} rscales, as numbers.") from error
        if not (np.isfinite(factors).all() and factors.min() >= 0 and factors.any()):
            raise GenbootError(
                "scale and rscales must be positive. See the survey's documentation."
            )
        return factors

    def _degrees_of_freedom(self, weights: Array) -> float:
        if self.df is not None and not self.df > 0:
            raise GenbootError(f"df must be positive, not {self.df!r}.")
        # Weights are often stored to a few digits, so R's tolerance is a wide one.
        return self.df or max(int(np.linalg.matrix_rank(weights, rtol=1e-5)) - 1, 1)


def multipliers(weights: Array, base: Array) -> Array:
    """Complete weights (R, n), as multiples of the base weights (n,)."""
    if len(weights) < 2:
        raise GenbootError(
            "There must be at least two columns of replicate weights. Name them all."
        )
    ratios = weights / np.where(base > 0, base, np.inf)
    means = ratios.mean(axis=0)[base > 0]
    # Drawn counts alone move a row's mean by about its standard deviation over √R.
    noise = ratios.var(axis=0).mean() / len(ratios)
    if (
        np.mean((means - 1) ** 2) > 0.05 + 30 * noise * min(1, means.mean() ** -2)
        or weights[:, base == 0].any()
    ):
        raise GenbootError(
            "The replicate weights do not average to the model's case_weights. They must include "
            "the base weight, and the model must have it too: gb.Model(..., case_weights=...)."
        )
    return ratios


def require_bootstrap_spread(matrix: Array, own: Array, units: Units) -> None:
    """Refuse a bare matrix (B, n) that would give wrong standard errors without saying so."""
    counted = own > 0
    ratios = matrix[:, counted] / matrix[:, counted].mean(axis=1, keepdims=True)
    means, variances = ratios.mean(axis=0), ratios.var(axis=0, ddof=1)
    if means.var() > 0.05 + 4 * variances.mean() / len(ratios):
        raise GenbootError(
            "Some rows have far more weight than others in all these replicates, as if a base "
            f"weight were included, but weights multiply the model's own. {_REMEDY}"
        )
    spread = float(np.mean(variances * units.expand(units.copies)[counted]))
    # A few replicates of a few clusters show their variance only roughly.
    distinct = len(np.unique(ratios[:8], axis=1).T) if len(ratios) < 30 else np.inf
    slack = 1 + 3 / np.sqrt((len(ratios) - 1) * distinct)
    if not 0.6 / slack**2 < spread < 1.7 * slack:
        raise GenbootError(
            f"These weights have a variance of {spread:.2g}, where a bootstrap's have 1, so "
            f"standard errors would be {np.sqrt(spread):.2g} times what they should be. {_REMEDY}"
        )
