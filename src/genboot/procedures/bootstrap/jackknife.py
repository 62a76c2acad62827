"""BCa's acceleration, for any quantity, from the influence of each unit."""

import numpy as np

from genboot.arrays import Array
from genboot.limits import require_room
from genboot.procedures.quantity import Quantity
from genboot.solvers import ExactSolver, block_size, reported_coefficients, split
from genboot.weights import Grid, Point, Units

_MOST_REFITS = 200
# Past these counts, units are pooled at random. That adds noise of about 0.4 / count to the
# acceleration, and keeps a weighted statistic from costing rows × rows.
_MOST_UNITS = 20_000
_MOST_WEIGHTED_UNITS = 1_000


class Jackknife:
    """The fits without each unit: refits on small data, else the fit less the unit's influence."""

    def __init__(self, exact: ExactSolver, grid: Grid, weighted: bool) -> None:
        self.units = units = exact.model.units
        # Scaling up the rest of its stratum multiplies the effect of leaving one out by this.
        self.leverage = (units.sizes / (units.sizes - 1))[units.stratum]
        self.pool = np.arange(units.count)
        self.multiplicity = units.copies / units.inflation
        count = _MOST_WEIGHTED_UNITS if weighted else _MOST_UNITS
        if pooled := units.count > count and not units.repeated:
            self.pool = np.random.default_rng(0).permutation(units.count) % count
            self.multiplicity = np.ones(count)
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
        if (
            count > _MOST_REFITS
            or work >= 2e8
            or not (model.family.smooth and model.family.has_loss)
        ):
            return fit.estimate - changes
        refits = exact.solve(self.weights(range(count)), Grid.of(*point))
        found = reported_coefficients(refits, fit.probes)[:, 0]
        # A refit counts if it estimates every term that the full fit does.
        expected = np.isfinite(reported_coefficients(fit.solution, fit.probes)[0, 0])
        sound = np.isfinite(found[:, expected]).all(axis=1, keepdims=True)
        return np.where(sound, refits.coefficients[:, 0], fit.estimate - changes)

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
