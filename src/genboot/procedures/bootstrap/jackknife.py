"""What the influence of each unit says of any quantity: its variance, skewness and kurtosis."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from genboot.arrays import Array
from genboot.limits import require_room
from genboot.procedures.quantity import Quantity
from genboot.solvers import ExactSolver, block_size, reported_coefficients
from genboot.weights import Grid, Point, Units

_MOST_REFITS = 200
# Past these counts, units are pooled at random. That adds noise of about 0.4 / count to the
# acceleration, and keeps a weighted statistic from costing rows × rows.
_MOST_UNITS = 20_000
_MOST_WEIGHTED_UNITS = 1_000
_INFLUENTIAL = 0.02  # of a term's variance


class Moments(NamedTuple):
    """From the units' influence values U, each (q,).

    Attributes:
        standard_error: The jackknife's.
        acceleration: For BCa, `Σ U³ / (6 (Σ U²)^1.5)` (Efron 1987).
        df: Those of a χ² as variable as `Σ U²` (Satterthwaite 1946), or else the design's.
    """

    standard_error: Array
    acceleration: Array
    df: Array


class Jackknife:
    """The fits without each unit: refits on small data, else the fit less the unit's influence."""

    def __init__(self, exact: ExactSolver, grid: Grid, weighted: bool) -> None:
        self.exact, self.grid, self.refitted = exact, grid, False
        self.units = units = exact.model.units
        # Scaling up the rest of its stratum multiplies the effect of leaving one out by this.
        self.leverage = (units.sizes / (units.sizes - 1))[units.stratum]
        self.pool = np.arange(units.count)
        self.multiplicity = units.copies / units.inflation
        count = _MOST_WEIGHTED_UNITS if weighted else _MOST_UNITS
        if pooled := units.count > count and not units.repeated:
            self.pool = np.random.default_rng(0).permutation(units.count) % count
            self.multiplicity = np.ones(count)
        self.variance_factor = 1 / self.leverage.mean() if pooled or not units.stratified else 1
        shape = len(self.multiplicity), len(grid) * len(exact.model.terms)
        require_room("The fits behind BCa and a saved result", *shape, "Use fewer levels.")
        # Point by point, so that only one table of the rows' influence is held at a time.
        self.fits = np.hstack([self._fits(exact, point, pooled) for point in grid])

    def _fits(self, exact: ExactSolver, point: Point, pooled: bool) -> Array:
        model, fit, count = exact.model, exact.fit(point), len(self.multiplicity)
        assert fit.influence is not None
        changes = self.units.centred(fit.influence())
        changes *= self.leverage[:, None]
        if pooled:
            changes = Units(self.pool, np.ones(count), np.array([0, count]), False).collect(changes)
        work = count * len(model.rows) * (len(model.terms) + 10) ** 2
        if count > _MOST_REFITS or work >= 2e8 or not self._has_leverage:
            return fit.estimate - changes
        self.refitted = True
        return self._refits(np.arange(count), point, fit.estimate - changes)

    @property
    def _has_leverage(self) -> bool:
        return self.exact.model.family.smooth and self.exact.model.family.has_loss

    def _refits(self, chosen: Array, point: Point, otherwise: Array) -> Array:
        fit, refits = self.exact.fit(point), self.exact.solve(self.weights(chosen), Grid.of(*point))
        found = reported_coefficients(refits, fit.probes)[:, 0]
        # A refit counts if it estimates every term that the full fit does.
        expected = np.isfinite(reported_coefficients(fit.solution, fit.probes)[0, 0])
        sound = np.isfinite(found[:, expected]).all(axis=1, keepdims=True)
        return np.where(sound, refits.coefficients[:, 0], otherwise)

    @cached_property
    def _refined(self) -> Array:
        """With refits for the few units that hold much of a term, which influence understates."""
        if self.refitted or not self._has_leverage or len(self.grid) > 1:
            return self.fits
        squares = (self.fits - self.exact.fit(self.grid[0]).estimate) ** 2
        shares = (squares / np.maximum(self.multiplicity @ squares, 1e-300)).max(axis=1)
        n, p = len(self.exact.model.rows), self.fits.shape[1]
        chosen = np.argsort(-shares)[: int(np.clip(2e9 / (n * (p + 10) ** 2), 8, _MOST_REFITS))]
        fits, chosen = self.fits.copy(), chosen[shares[chosen] > _INFLUENTIAL]
        for first in range(0, len(chosen), size := block_size(n)):
            some = chosen[first : first + size]
            fits[some] = self._refits(some, self.grid[0], fits[some])
        return fits

    def weights(self, indices: range | Array) -> Array:
        """Row weights (len(indices), n) that leave out these units or pools."""
        units = self.units
        if not (units.stratified or units.repeated):
            kept = self.pool != np.array(indices)[:, None]
            shares = 1 - np.count_nonzero(kept, axis=1, keepdims=True) / units.count
            kept_weights = 1 + self.leverage[0] * shares
            return units.expand(
                np.where(kept, kept_weights, np.maximum(kept_weights - self.leverage[0], 0))
            )
        left_out = (self.pool == np.array(indices)[:, None]) * 1.0
        shares = (units.stratum_totals(left_out) / units.sizes)[:, units.stratum]
        weights = 1 - self.leverage * (left_out / units.copies - shares)
        return units.expand(np.maximum(weights, 0))

    def moments(self, quantity: Quantity, refined: bool, n_jobs: int | None) -> Moments:
        """Of a quantity's values without each unit."""
        fits, count = self._refined if refined else self.fits, self.multiplicity.sum()
        unit = np.where(quantity.scale > 0, quantity.scale, 1)
        sums = np.zeros((4, len(unit)))

        @np.errstate(all="ignore")
        def job(rows: range) -> Array:
            return quantity.values(fits[rows], self.weights(rows) if quantity.weighted else None)

        with np.errstate(all="ignore"):
            done = 0
            for values in quantity.in_blocks(job, range(len(fits)), n_jobs):
                if not done:
                    origin = values.mean(axis=0)
                rows = np.s_[done : (done := done + len(values))]
                power = change = (origin - values) / unit
                for total in sums:
                    total += self.multiplicity[rows] @ power
                    power = power * change
            mean, (_, second, third, fourth) = sums[0] / count, sums
            fourth = fourth - 4 * mean * third + 6 * mean**2 * second - 3 * count * mean**4
            third = third - 3 * mean * second + 2 * count * mean**3
            second = second - count * mean**2
            varies = second > 1e-18
            df = 2 / np.maximum(fourth / second**2 - 1 / count, 0)
            return Moments(
                unit * np.sqrt(np.where(varies, second, 0) * self.variance_factor),
                np.where(varies, third / second**1.5 / 6, 0),
                np.fmin(np.where(varies, df, np.inf), self.units.spare),
            )
