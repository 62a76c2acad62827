"""BCa's acceleration, for any quantity, from the influence of each unit."""

import numpy as np

from genboot.arrays import Array
from genboot.procedures.quantity import Quantity
from genboot.solvers.exact import ExactSolver, Fit
from genboot.solvers.failures import reported_coefficients
from genboot.solvers.parallel import block_size, split
from genboot.weights.grid import Grid
from genboot.weights.units import Units

_MOST_REFITS = 200
# Past these counts, units are pooled at random. That adds noise of about 0.4 / count to the
# acceleration, and keeps a weighted statistic from costing rows × rows.
_MOST_UNITS = 20_000
_MOST_WEIGHTED_UNITS = 1_000


class Jackknife:
    """The fits without each unit: refits on small data, else the fit less the unit's influence."""

    def __init__(self, exact: ExactSolver, grid: Grid, fit: Fit, weighted: bool) -> None:
        assert fit.influence is not None
        self.units = units = exact.model.units
        # Scaling up the rest of its stratum multiplies the effect of leaving one out by this.
        self.leverage = (units.sizes / (units.sizes - 1))[units.stratum]
        changes = units.centred(fit.influence())
        changes *= self.leverage[:, None]
        self.pool = np.arange(units.count)
        self.multiplicity = units.copies / units.inflation
        count = _MOST_WEIGHTED_UNITS if weighted else _MOST_UNITS
        if units.count > count and not units.repeated:
            self.pool = np.random.default_rng(0).permutation(units.count) % count
            changes = Units(self.pool, np.ones(count), np.array([0, count]), False).collect(changes)
            self.multiplicity = np.ones(count)
        self.fits = fit.estimate - changes
        if len(self.fits) <= _MOST_REFITS and exact.model.family.smooth and self._quick(exact):
            refits = exact.solve(self.weights(range(len(self.fits))), grid).flattened()
            found = reported_coefficients(refits, fit.probes)[:, 0]
            # A refit counts if it estimates every term that the full fit does.
            expected = np.isfinite(reported_coefficients(fit.solution, fit.probes)[0, 0])
            sound = np.isfinite(found[:, expected]).all(axis=1, keepdims=True)
            self.fits = np.where(sound, refits.coefficients[:, 0], self.fits)

    def weights(self, indices: range) -> Array:
        """Row weights (len(indices), n) that leave out these units or pools."""
        units = self.units
        left_out = (self.pool == np.array(indices)[:, None]) * 1.0
        shares = (units.stratum_totals(left_out) / units.sizes)[:, units.stratum]
        weights = 1 - self.leverage * (left_out / units.copies - shares)
        return units.expand(np.maximum(weights, 0))

    def acceleration(self, quantity: Quantity) -> Array:
        """(q,) `a = Σ U³ / (6 (Σ U²)^1.5)`, for the units' influence values U (Efron 1987)."""
        size = block_size(len(quantity.own_weights)) if quantity.weighted else 2048
        with np.errstate(all="ignore"):
            values = np.vstack(
                [
                    quantity.values(
                        self.fits[rows], self.weights(rows) if quantity.weighted else None
                    )
                    for rows in split(range(len(self.fits)), size)
                ]
            )
            influence = np.average(values, axis=0, weights=self.multiplicity) - values
            largest = np.abs(influence).max(axis=0)
            influence /= largest
            squares = influence**2
            skew = self.multiplicity @ (influence * squares) / (self.multiplicity @ squares) ** 1.5
        return np.where(largest > 1e-9 * quantity.scale, skew / 6, 0.0)

    @staticmethod
    def _quick(exact: ExactSolver) -> bool:
        model = exact.model
        return model.units.count * len(model.rows) * (len(model.terms) + 10) ** 2 < 2e8
