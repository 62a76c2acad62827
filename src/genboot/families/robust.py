"""Losses that grow linearly in the tails."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.families.linear import LinearFamily
from genboot.limits import require_share

_EFFICIENT_THRESHOLD = 1.345  # in scales; 95% efficient when the errors are normal
_NORMAL_MEDIAN_DEVIATION = 0.6744897501960817


@dataclass(frozen=True)
class Quantile(LinearFamily):
    """The check loss `r (τ − [r < 0])`, with `tau` as its η (Koenker and Bassett 1978)."""

    tau: float = 0.5

    name = "quantile"
    smooth = False
    has_levels = True
    location = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "tau", require_share("The quantile level tau", self.tau))

    @property
    def eta(self) -> float:
        return self.tau

    def check_eta(self, eta: Array) -> None:
        for level in np.unique(eta):
            require_share("The quantile level tau", float(level))

    def loss(self, linear: Any, y: Any, eta: Any) -> Any:
        residual = y - linear
        return linear.__array_namespace__().where(residual < 0, eta - 1, eta) * residual


@dataclass(frozen=True)
class Huber(LinearFamily):
    """The loss `r²/2` up to a threshold, which is its η, and linear beyond (Huber 1964).

    Args:
        delta: The threshold, in the response's units. By default it is 1.345 robust scales of the
            full fit's residuals, and every replicate uses that same threshold.
    """

    delta: float | None = None

    name = "huber"
    linear_tails = True
    location = True

    def __post_init__(self) -> None:
        if self.delta is not None:
            self.check_eta(np.array(self.delta if isinstance(self.delta, Real) else np.nan))
            object.__setattr__(self, "delta", float(self.delta))

    @property
    def eta(self) -> float | None:
        return self.delta

    def describe(self, eta: Array) -> str:
        if self.delta is None and len(eta) == 1:
            return f"{self.name} (threshold {eta[0]:.4g})"
        return super().describe(eta)

    def check_eta(self, eta: Array) -> None:
        if not (np.isfinite(eta) & (eta > 0)).all():
            raise GenbootError("Huber's threshold delta must be a positive number.")

    def loss(self, linear: Any, y: Any, eta: Any) -> Any:
        xp = linear.__array_namespace__()
        residual = y - linear
        size = xp.abs(residual)
        return xp.where(size <= eta, residual**2 / 2, eta * (size - eta / 2))

    def rough_mean(self, y: Array) -> Array:
        """Wild responses are clipped, or the first fit would start far from any of the others."""
        middle = np.median(y)
        reach = 20 * np.median(np.abs(y - middle))
        return np.clip(y, middle - reach, middle + reach)

    def choose_eta(self, design: Array, y: Array, weights: Array) -> float:
        """Alternate the fit and its residuals' median size until the threshold settles."""
        scaled = design / np.maximum(np.linalg.norm(design, axis=0), 1e-300)
        basis = np.linalg.qr(scaled)[0]
        shrunk, threshold = weights, np.inf
        for _ in range(200):
            weighted = basis.T * shrunk
            size = np.abs(y - basis @ np.linalg.lstsq(weighted @ basis, weighted @ y)[0])
            scale = _weighted_median(size, weights) / _NORMAL_MEDIAN_DEVIATION
            if scale <= 1e-12 * np.median(np.abs(y)) + 1e-300:
                raise GenbootError(
                    "Over half of the rows are fitted exactly, so the residuals have no robust "
                    "scale. Give the threshold yourself, as in gb.Huber(delta=1.0)."
                )
            previous, threshold = threshold, _EFFICIENT_THRESHOLD * scale
            if abs(threshold - previous) < 1e-10 * threshold:
                break
            shrunk = weights * threshold / np.maximum(size, threshold)
        return float(threshold)


def _weighted_median(values: Array, weights: Array) -> float:
    if np.ptp(weights) == 0:
        return float(np.median(values))
    order = np.argsort(values)
    share = np.cumsum(weights[order]) / weights.sum()
    return float(values[order[np.searchsorted(share, [0.5 - 1e-12, 0.5 + 1e-12])]].mean())
