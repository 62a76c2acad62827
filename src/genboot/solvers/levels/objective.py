"""A linear family's loss, with one factor held as codes, and Newton's method on it.

The levels' block of the Hessian is diagonal, so a step factors only the Schur complement of the q
other terms (Prentice and Gloeckler 1978), and costs n·q² whatever the number of levels.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from genboot.arrays import Array
from genboot.design.design import Design
from genboot.design.indicators import Indicators
from genboot.design.products import Gram
from genboot.design.rank import independent_columns, triangular_factor
from genboot.kernels import cached_kernel
from genboot.solvers.matrices import solve_shifted
from genboot.solvers.smooth.linear_derivatives import row_derivatives

_SHIFT = 1e-11  # above the rounding in a singular Schur complement


@dataclass(frozen=True, eq=False)
class LevelsObjective:
    """The loss in coordinates δ: one for each of the L levels, the reference, and the q others.

    A Hessian is held as (L + 1 + q, q + 1): its last q columns, and then the levels' diagonal.

    Attributes:
        own: (n,) the model's weights, times a constant that sets the loss's scale.
        curvatures: (n,) those under which the Hessian is the identity.
        finite: (n,) marks the rows whose level has a finite effect in the full data.
        linear: (n,) the linear predictors at δ = 0.
        scales: (L + 1,) the change in each level's linear predictor with its δ. The reference has
            0 where there is no intercept.
        columns: (n, q) the change in each row's with the other δ.
        means: (L + 1, q) what those columns have had taken out of them, level by level.
        transform: (q, q) takes their δ to their terms.
    """

    family: Any
    eta: float
    indicators: Indicators
    intercept: bool
    response: Array
    own: Array
    curvatures: Array
    finite: Array
    linear: Array
    scales: Array
    columns: Array
    means: Array
    transform: Array

    @classmethod
    def started(cls, design: Design, y: Array, **fields: Any) -> tuple[Self | None, Array]:
        """The loss near some rough terms, and those terms."""
        linear, ones = fields["family"].start(y), np.ones(len(y))
        if not (rough := cls.whitened(design, ones, ones, linear, y, **fields)):
            return None, ones[:0]
        gap = design.weights * (linear - design.offset)
        delta = rough.indicators.totals(gap) * rough.scales, gap @ rough.columns
        return rough, rough.terms(np.concatenate(delta))

    @classmethod
    def about(
        cls, design: Design, y: Array, theta: Array, finite: Array, **fields: Any
    ) -> Self | None:
        """With δ = 0 at these terms."""
        family, linear = fields["family"], design.linear(theta)
        if family.location:  # residuals keep digits that a large response would lose
            linear, y = 0 * linear, y - linear
        curvatures = row_derivatives(family, fields["eta"], linear, y)[2]
        curvatures = curvatures + 1e-3 * family.linear_tails * max(curvatures.mean(), 0.01)
        return cls.whitened(design, curvatures, finite, linear, y, **fields)

    @classmethod
    def whitened(
        cls,
        design: Design,
        curvatures: Array,
        finite: Array,
        linear: Array,
        y: Array,
        **fields: Any,
    ) -> Self | None:
        """None if the loss is not convex here, or the `finite` rows leave a term undetermined."""
        indicators, weights = fields["indicators"], design.weights * curvatures
        if not (np.isfinite(weights) & (weights >= 0)).all():
            return None
        raw = np.delete(design.matrix, np.r_[: design.intercept + 0, indicators.columns], axis=1)
        totals, q = indicators.totals(weights), raw.shape[1]
        inverse = 1 / np.where(totals > 0, totals, 1)
        inverse[-1] *= design.intercept
        means, columns, transform = np.zeros((len(totals), q)), raw.copy(), np.eye(q)
        for j in [*range(q)] * 2:  # the second pass mends the rounding of a column far from zero
            shift = indicators.totals(weights * columns[:, j]) * inverse
            means[:, j] += shift
            columns[:, j] -= shift[indicators.codes]
        if q:
            if not independent_columns(columns, weights * finite, raw=raw).all():
                return None
            transform = np.linalg.inv(triangular_factor(columns, weights * finite))
        return cls(
            intercept=design.intercept,
            own=design.weights,
            linear=linear,
            response=y,
            curvatures=curvatures,
            finite=finite,
            scales=np.sqrt(inverse),
            columns=columns @ transform,
            means=means @ transform,
            transform=transform,
            **fields,
        )

    def rescaled(self, error: float) -> Self:
        """With this distance as the unit of δ, and the same Hessian."""
        names = "scales", "columns", "means", "transform"
        return replace(
            self, own=self.own / error**2, **{name: getattr(self, name) * error for name in names}
        )

    @property
    def size(self) -> int:
        return len(self.scales) + len(self.transform)

    @property
    def quadratic(self) -> bool:
        return self.family.linear is not None and self.family.quadratic

    def needed_rows(self) -> list[Array]:
        """Masks of the rows, such as events, without which a level runs off to infinity."""
        return self.family.outcomes(self.response)

    def totals(self, weights: Array) -> Array:
        """(B, outcomes, L + 1) the sums of weights (B, n)."""
        return (self._members @ weights.T).T.reshape(len(weights), -1, len(self.scales))

    @cached_property
    def outcomes(self) -> Array:
        """(outcomes, n) marks all the rows, and then each of `needed_rows`."""
        return np.array([np.ones(len(self.own), bool), *self.needed_rows()])

    def terms(self, delta: Array) -> Array:
        """The change in the model's terms (..., p), for δ (..., L + 1 + q)."""
        levels, others = np.split(delta, [len(self.scales)], axis=-1)
        effects, slopes = levels * self.scales - others @ self.means.T, others @ self.transform.T
        reference, before = effects[..., -1:], self.indicators.columns[0] - self.intercept
        parts = slopes[..., :before], effects[..., :-1] - reference, slopes[..., before:]
        return np.concatenate([reference[..., : self.intercept + 0], *parts], axis=-1)

    def slopes(self, move: float = 0.0) -> Array:
        """(n,) those of the rows' losses, after this move of every linear predictor."""
        return row_derivatives(self.family, self.eta, self.linear + move, self.response)[1]

    def influence(self) -> Array:
        """As `Fit.influence`, for a δ of 0 that is the minimum."""
        codes, values = self.indicators.codes, -self.own * self.finite * self.slopes()
        units, count = self.terms(np.eye(self.size)), len(self.scales)
        changes = (units[:count] * self.scales[:, None])[codes]
        for first in range(0, len(codes), 8192):  # in place, for large data
            changes[first : first + 8192] += self.columns[first : first + 8192] @ units[count:]
        changes *= values[:, None]
        return changes

    def evaluate(self, delta: Array, weights: Array) -> tuple[Array, Array, Array]:
        """Values, gradients and Hessians, for weights (B, n) that include `own`."""
        count, step, parts = len(self.scales), max(1, 2**15 // len(self.linear)), []
        for first in range(0, len(delta), step):  # a few at a time, to stay in cache
            at = delta[first : first + step]
            linear = (at[:, :count] * self.scales).take(self.indicators.codes, axis=1)
            linear += self.linear
            linear += at[:, count : count + len(self.transform)] @ self.columns.T
            with np.errstate(all="ignore"):  # a step too far overflows, and is then rejected
                parts.append(self._evaluated(linear, at, weights[first : first + step]))
        values, gradients, hessians = map(np.concatenate, zip(*parts, strict=True))
        return values, gradients, hessians

    def information(self, weights: Array) -> Array:
        """Hessians that are singular in just the directions that the rows leave free."""
        zeros = np.zeros(weights.shape)
        return self._summed(weights, zeros, zeros, zeros + self.curvatures)[2]

    def _evaluated(self, linear: Array, delta: Array, weights: Array) -> tuple[Array, Array, Array]:
        return self._summed(weights, *row_derivatives(self.family, self.eta, linear, self.response))

    def _summed(self, weights: Array, *rows: Array) -> tuple[Array, Array, Array]:
        (count, q), n_fits = self.means.shape, len(weights)
        gradients = np.zeros((n_fits, self.size))
        hessians = np.zeros((n_fits, self.size, self.size - count + 1))
        losses, slopes, curvatures = (np.require(part, float, ["C", "W"]) for part in rows)
        data = self.indicators.codes, self.scales, self.columns
        values = _add_levels(*data, weights, losses, slopes, curvatures, gradients, hessians)
        if q:
            gradients[:, count : count + q] = slopes @ self.columns
            hessians[:, count : count + q, :q] = self._gram(curvatures)
        return values, gradients, hessians

    @cached_property
    def _gram(self) -> Gram:
        return Gram(self.columns)

    @cached_property
    def _members(self) -> Any:
        from scipy.sparse import csr_array, vstack

        n = len(self.own)
        places, shape = (self.indicators.codes, np.arange(n)), (len(self.scales), n)
        return vstack([csr_array((rows * 1.0, places), shape) for rows in self.outcomes])


def eliminated(hessians: Array, damping: Array | float = 0.0) -> tuple[Array, Array, Array]:
    """The levels' inverse curvatures (B, L + 1), their moves (B, L + 1, q) against each other
    term, and the Schur complement (B, q, q)."""
    count = hessians.shape[1] - hessians.shape[2] + 1
    diagonal, cross = hessians[:, :count, -1], hessians[:, :count, :-1]
    inverse = 1 / (np.maximum(diagonal, 0) + np.reshape(damping, (-1, 1)) + 1e-300)
    moves = cross * inverse[:, :, None]
    return inverse, moves, hessians[:, count:, :-1] - cross.mT @ moves


def schur_step(hessians: Array, damping: Array, gradients: Array, *_: Any) -> tuple[Array, ...]:
    """As `newton_step`. Where the Hessian is not definite, it still goes downhill."""
    inverse, moves, complement = eliminated(hessians, damping)
    levels, others = np.split(gradients, [inverse.shape[1]], axis=1)
    descent = (levels[:, None] @ moves)[:, 0] - others
    others, definite = solve_shifted(complement, damping + _SHIFT, descent)
    if len(bad := np.flatnonzero(~definite & np.isfinite(complement).all(axis=(1, 2)))):
        shifts = damping[bad] + _SHIFT - 2 * np.linalg.eigvalsh(complement[bad])[:, 0]
        others[bad] = solve_shifted(complement[bad], shifts, descent[bad])[0]
    steps = np.hstack([-levels * inverse - (moves @ others[:, :, None])[:, :, 0], others])
    return steps, -np.sum(steps * gradients, axis=1), np.ones(len(steps), bool)


@cached_kernel()
def _add_levels(
    codes: Array,
    scales: Array,
    columns: Array,
    weights: Array,
    losses: Array,
    slopes: Array,
    curvatures: Array,
    gradients: Array,
    hessians: Array,
) -> Array:
    """Weight the slopes and curvatures in place, sum them by level, and return the total losses."""
    values, q = np.zeros(len(weights)), columns.shape[1]
    for b in range(len(weights)):
        total = 0.0
        for i in range(len(codes)):
            weight, level = weights[b, i], np.uint64(codes[i])
            # An absent row may overflow, and must not count.
            total += weight * (losses[b, i] if weight else 0.0)
            slope = slopes[b, i] = weight * (slopes[b, i] if weight else 0.0)
            curvature = curvatures[b, i] = weight * (curvatures[b, i] if weight else 0.0)
            gradients[b, level] += slope * scales[level]
            curvature *= scales[level]
            hessians[b, level, -1] += curvature * scales[level]
            for j in range(q):
                hessians[b, level, j] += curvature * columns[i, j]
        values[b] = total
    return values
