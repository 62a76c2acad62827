"""Smooth linear families with a factor of many levels, as in `y ~ x + C(firm)`.

A level that a replicate lacks, or whose rows all have one outcome, is settled by counting. Only a
fit in which the other terms run off to infinity goes to the general solver.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.design.indicators import Indicators
from genboot.model.model import Model
from genboot.solvers.exact import ExactSolver, Fit, generic_vectors
from genboot.solvers.interface import Solutions, Solver, Status
from genboot.solvers.levels.objective import LevelsObjective, eliminated, schur_step
from genboot.solvers.matrices import exceeds
from genboot.solvers.parallel import split
from genboot.solvers.smooth.linear_derivatives import row_derivatives
from genboot.solvers.smooth.newton import minimise
from genboot.solvers.smooth.solver import SmoothSolver
from genboot.weights import Grid, Point, Sampler

_FLAT, _WEAK = 1e-10, 1e-7  # curvatures, beside the full data's 1
_FAR = 40.0  # a move of the linear predictor that stands in for an infinite one


@dataclass(frozen=True, eq=False)
class _Refits:
    """Solves at one η.

    Attributes:
        centre: (p,) the terms at δ = 0.
        signs: For each of the family's outcomes, the way that a level without it runs off.
        goal: As for `newton`.
    """

    objective: LevelsObjective
    centre: Array
    signs: Array
    goal: float = 1e-14

    def solve(self, weights: Array) -> Solutions:
        """Those that are left for the general solver are marked as unconverged."""
        objective, count = self.objective, len(self.objective.scales)
        totals = weights @ objective.own / objective.own.sum()
        weights = weights * objective.own / np.where(totals > 0, totals, 1)[:, None]
        absent, drift = self.lost_levels(weights)
        if drift.any():
            weights *= (drift == 0).take(objective.indicators.codes, axis=1)
        delta, hessians, sound = self.minimum(weights)

        generic = generic_vectors(1, objective.size)[0]
        directions = np.zeros((len(weights), 3, objective.size))
        drift = drift / np.where(objective.scales > 0, objective.scales, 1)
        directions[:, 0, :count] = absent * generic[:count]
        directions[:, 1, :count], directions[:, 2, :count] = drift, drift * generic[:count]
        delta[:, :count] += _FAR * drift
        if not objective.family.linear_tails:  # whose minimum may well be flat
            fitted = ~absent & (drift == 0) & (objective.scales > 0)
            sound &= ~(fitted & (hessians[:, :count, -1] < _WEAK)).any(axis=1)
        complement = eliminated(hessians)[2]
        if (flat := sound & ~exceeds(complement, _WEAK)).any():
            _, moves, information = eliminated(objective.information(weights[flat]))
            values, vectors = np.linalg.eigh(information)
            null = vectors * (values < _FLAT)[:, None]
            projection = null @ null.mT
            others = projection @ generic[count:]
            directions[flat, 0] += np.hstack([-(moves @ others[:, :, None])[:, :, 0], others])
            rest = information if objective.family.linear_tails else complement[flat]
            sound[flat] = exceeds(rest + projection, _WEAK)
        partial = sound & directions.any(axis=(1, 2))
        status = np.where(sound, partial * Status.PARTIAL, Status.UNCONVERGED).astype(np.int8)
        theta = self.centre + objective.terms(delta)
        return Solutions(theta[:, None], status[:, None], objective.terms(directions[partial]))

    def minimum(self, weights: Array) -> tuple[Array, Array, Array]:
        """As `minimise`, for weights that include the model's own."""
        origin = np.zeros((len(weights), self.objective.size))
        floor = 1e-7 if self.objective.family.linear_tails else 1e-13
        return minimise(self.objective, schur_step, weights, origin, self.goal, floor)

    def lost_levels(self, weights: Array) -> tuple[Array, Array]:
        """(B, L + 1) twice: the levels with no rows, and ±1 for those that run off to infinity."""
        objective = self.objective
        totals = (self._members @ weights.T).T.reshape(len(weights), -1, len(objective.scales))
        lacking = (totals == 0) & (objective.scales > 0)
        return lacking[:, 0], self.signs @ lacking[:, 1:] * ~lacking[:, 0]

    @cached_property
    def _members(self) -> Any:
        """Sums by level: of all the rows, and then of those with each outcome."""
        from scipy.sparse import csr_array, vstack

        objective, n = self.objective, len(self.objective.own)
        places, shape = (objective.indicators.codes, np.arange(n)), (len(objective.scales), n)
        masks = [np.ones(n), *objective.family.outcomes(objective.response)]
        return vstack([csr_array((mask * 1.0, places), shape) for mask in masks])


@dataclass(frozen=True, eq=False)
class _Replicates:
    """The `Solver`."""

    refits: dict[Point, _Refits]
    general: Callable[[Grid], Solver]

    def solve(self, weights: Array, grid: Grid, start: Array | None = None) -> Solutions:
        blocks, parts = split(range(len(weights)), max(1, 2**18 // weights.shape[1])), []
        for point in grid:
            solved = Solutions.stacked([self.refits[point].solve(weights[b]) for b in blocks])
            if (hard := solved.status[:, 0] == Status.UNCONVERGED).any():
                alone = Grid.of(*point)
                solved = solved.replaced(hard, self.general(alone).solve(weights[hard], alone))
            parts.append(solved)
        return Solutions.side_by_side(parts)


class LevelsSolver(SmoothSolver):
    """The general smooth solver's dense fit is made only if something needs it."""

    @staticmethod
    def supports(model: Model) -> bool:
        if not (SmoothSolver.supports(model) and model.family.linear) or model.penalty is not None:
            return False
        return Indicators.of(model.design()) is not None

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.indicators: Any = Indicators.of(model.design())
        self._refits: dict[Point, _Refits | None] = {}

    def for_model(self, model: Model) -> ExactSolver:
        solver = (LevelsSolver if self.supports(model) else SmoothSolver)(model)
        solver.eta = self.eta
        return solver

    def fit(self, point: Point) -> Fit:
        if (refits := self._about_full_fit(point)) is None:
            return super().fit(point)
        objective, whole = refits.objective, refits.solve(np.ones((1, len(self.model.rows))))
        probes = objective.terms(generic_vectors(4, objective.size))
        return Fit(whole.coefficients[0, 0], probes, objective.influence, *whole.directions)

    def _solver(self, sampler: Sampler | None, grid: Grid, tolerance: float) -> Solver:
        refits: dict[Point, Any] = {point: self._about_full_fit(point) for point in grid}
        if None in refits.values():
            return super()._solver(sampler, grid, tolerance)
        # After a last step of this squared length, the error is well below it.
        family = self.model.family
        goal = max(tolerance / 10 * (not family.linear_tails), 1e-14)
        goal = np.inf if family.linear and family.linear.quadratic else goal
        return _Replicates(
            {point: replace(own, goal=goal) for point, own in refits.items()},
            partial(SmoothSolver._solver, self, None, tolerance=0.0),
        )

    @contextmanager
    def preparing(self) -> Iterator[None]:
        yield

    def fit_cost(self, n_points: int) -> float:
        n, q = len(self.model.rows), len(self.model.terms) - len(self.indicators.columns)
        passes = 1 if self.model.family.linear and self.model.family.linear.quadratic else 5
        return n_points * passes * n * (1.2e-8 + 5e-10 * q + 3e-11 * q * q)

    def _loses_directions(self, sampler: Sampler, kept_share: float) -> bool:
        model, codes, units = self.model, self.indicators.codes, sampler.units
        for outcome in model.family.outcomes(model.response) or [True]:
            rows = (model.weights > 0) & outcome
            pairs = np.unique(codes[rows] * units.count + units.labels[rows])
            counts = np.bincount(pairs // units.count, minlength=codes.max() + 1)
            if (1 - min(kept_share, 1)) ** counts.min() > 1 / 64:  # as `fragility` would find
                return True
        return super()._loses_directions(sampler, kept_share)

    def _about_full_fit(self, point: Point) -> _Refits | None:
        if point not in self._refits:
            self._refits[point] = self._fitted(point)
        return self._refits[point]

    def _fitted(self, point: Point) -> _Refits | None:
        """None where some other term has no estimate, which the general solver then explains."""
        model, design, family = self.model, self.model.column_design, self.model.family.linear
        assert family is not None
        y, ones, linear = model.response, np.ones(len(model.rows)), family.start(model.response)
        fields = {"family": family, "eta": point.eta, "indicators": self.indicators}
        whitened = partial(LevelsObjective.whitened, design, model.weights, **fields)
        objective = whitened(ones, ones, linear=linear, response=y)
        if objective is None or (signs := _ways_out(objective)) is None:
            return None
        gap = model.weights * (linear - design.offset)
        start = self.indicators.totals(gap) * objective.scales, gap @ objective.columns
        centre = objective.terms(np.concatenate(start))
        absent, drift = _Refits(objective, centre, signs).lost_levels(model.weights[None])
        finite = (drift[0] == 0)[self.indicators.codes]
        if absent.any() or not (own := model.weights * finite).any():
            return None

        for _ in range(8):
            linear = design.linear(centre)
            # Residuals keep digits that a large response would lose.
            at = (0 * linear, y - linear) if family.location else (linear, y)
            slopes, curvatures = row_derivatives(family, point.eta, *at)[1:]
            if not np.isfinite(slopes + curvatures).all() or (curvatures < 0).any():
                return None
            curvatures = curvatures + 1e-3 * family.linear_tails * max(curvatures.mean(), 0.01)
            if (objective := whitened(curvatures, finite, linear=at[0], response=at[1])) is None:
                return None
            lengths = objective.scales[self.indicators.codes] ** 2 + np.sum(objective.columns**2, 1)
            variance = (own * slopes) ** 2 @ lengths / len(centre) / model.units.copies.max()
            # The floors keep a perfect fit, whose residuals are rounding error, from setting it.
            variance = max(variance, 1e-16 * np.mean(own * curvatures * linear**2), 1e-200)
            refits = _Refits(objective := objective.rescaled(np.sqrt(variance)), centre, signs)
            (delta,), hessians, converged = refits.minimum((objective.own * finite)[None])
            if not (family.linear_tails or exceeds(eliminated(hessians)[2], _WEAK)[0]):
                return None
            if converged[0] and np.linalg.norm(delta) < 1e-6:
                return refits
            centre = centre + objective.terms(delta)
        return None


def _ways_out(objective: LevelsObjective) -> Array | None:
    """`_Refits.signs`, or None for a link under which such a level's loss does not level off."""
    slopes, signs = objective.slopes(), []
    for rows in objective.family.outcomes(objective.response):
        signs.append(-np.sign(slope := slopes[~rows].sum()))
        if not np.abs(objective.slopes(_FAR * signs[-1])[~rows]).sum() <= abs(slope) / 2:
            return None
    return np.array(signs)
