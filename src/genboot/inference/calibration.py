"""Calibration curves: the mean response at each prediction, smoothed as by `lowess`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from genboot.arrays import Array
from genboot.kernels import cached_kernel

_BINS = 128
_SPAN = 2 / 3
_LEVELS = np.linspace(0.02, 0.98, 49)


@dataclass(frozen=True)
class Smoother:
    """Local lines with tricube weights (Cleveland 1979), through binned residuals.

    The windows come from the full fit's predictions, so every replicate shares one matrix.

    Attributes:
        predicted: (G,) where the curve is given: quantiles of those predictions.
        low: The linear predictor at which the bins start.
        width: Of a bin.
        moments: (bins, 3G) each window's weights, times the distance to the powers 0, 1 and 2.
    """

    predicted: Array
    low: float
    width: float
    moments: Array

    @classmethod
    def of(cls, linear: Array, weights: Array, mean: Callable[[Array], Array]) -> Smoother:
        points = np.quantile(linear, _LEVELS, weights=weights, method="inverted_cdf")
        reach = np.ptp(points) or 1.0
        points = points[np.diff(points, prepend=-np.inf) > 1e-9 * reach]
        low, width = points[0] - reach / 2, 2 * reach / _BINS
        predicted = np.sort(mean(points))
        gaps = mean(low + width * (np.arange(_BINS) + 0.5))[:, None] - predicted
        counts = _binned(linear[None], linear[None], weights[None], low, width)[0, 0]
        by_bin = np.broadcast_to(counts[:, None], gaps.shape)
        spans = np.quantile(np.abs(gaps), _SPAN, axis=0, weights=by_bin, method="inverted_cdf")
        # Where many rows share a prediction, a replicate's would lie outside so narrow a window.
        gaps /= np.maximum(spans, np.ptp(mean(np.array([0.5, 1.5]) * reach + low)) / 4)
        tricube = np.maximum(1 - np.abs(gaps) ** 3, 0) ** 3
        return cls(predicted, low, width, np.hstack([tricube * gaps**k for k in range(3)]))

    def __call__(self, linear: Array, residuals: Array, weights: Array) -> Array:
        """(B, G) observed less predicted, for rows' values (B, n). NaN where a window is empty."""
        sums = _binned(linear, residuals, np.atleast_2d(weights), self.low, self.width)
        moments = (sums.reshape(-1, _BINS) @ self.moments).reshape(len(sums), 2, 3, -1)
        (count, first, second), (total, cross, _) = moments.transpose(1, 2, 0, 3)
        second = second + 1e-3 * count  # a window with one distinct prediction gets a level line
        with np.errstate(invalid="ignore", divide="ignore"):
            return (second * total - first * cross) / (second * count - first**2)


@cached_kernel()
def _binned(linear: Array, residuals: Array, weights: Array, low: float, width: float) -> Array:
    """(B, 2, bins) the sums of the weights and of the weighted residuals."""
    sums, scale = np.zeros((len(linear), 2, _BINS)), 1 / width
    for b in range(len(linear)):
        own = weights[b % len(weights)]
        for i in range(len(own)):
            place = (linear[b, i] - low) * scale
            if 0 <= place < _BINS:
                sums[b, 0, np.uint64(place)] += own[i]
                sums[b, 1, np.uint64(place)] += own[i] * residuals[b, i]
    return sums
