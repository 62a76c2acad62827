"""Smooth linear families with a factor of many levels, as in `y ~ x + C(firm)`.

Only a fit in which other terms than the levels run off to infinity goes to the general solver.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from genboot.arrays import Array
from genboot.design.indicators import Indicators
from genboot.model.model import Model
from genboot.solvers.exact import ExactSolver, Fit, generic_vectors
from genboot.solvers.interface import Solutions, Solver, Status
from genboot.solvers.levels import kernel
from genboot.solvers.levels.objective import LevelsObjective, eliminated
from genboot.solvers.levels.refits import FAR, WEAK, Refits
from genboot.solvers.matrices import exceeds
from genboot.solvers.smooth.linear_derivatives import row_derivatives
from genboot.solvers.smooth.solver import SmoothSolver
from genboot.weights import Grid, Point, Sampler, Units

_SELDOM_LOST = 10  # units


@dataclass(frozen=True, eq=False)
class _Replicates:
    """The `Solver`."""

    refits: dict[Point, Refits]
    general: Callable[[Grid], Solver]

    def solve(self, weights: Array, grid: Grid, start: Array | None = None) -> Solutions:
        parts = []
        for point in grid:
            solved = self.refits[point].solve(weights)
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
        if (indicators := Indicators.of(model.design())) is None:
            return False
        # Dense steps can be quicker for a few large levels, but never if replicates lose some.
        cheaper = _cost(model, indicators) < SmoothSolver(model).fit_cost(1)
        return cheaper or _fewest_units(model, indicators, model.units) < _SELDOM_LOST

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.indicators: Any = Indicators.of(model.design())
        self._refits: dict[Point, Refits | None] = {}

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
        return _Replicates(
            {point: replace(own, tolerance=tolerance) for point, own in refits.items()},
            partial(SmoothSolver._solver, self, None, tolerance=0.0),
        )

    @contextmanager
    def preparing(self) -> Iterator[None]:
        yield

    def fit_cost(self, n_points: int) -> float:
        return n_points * _cost(self.model, self.indicators)

    def _loses_directions(self, sampler: Sampler, kept_share: float) -> bool:
        fewest = _fewest_units(self.model, self.indicators, sampler.units)
        found = (1 - min(kept_share, 1)) ** fewest > 1 / 64  # as `fragility` would, but slowly
        return found or super()._loses_directions(sampler, kept_share)

    def _about_full_fit(self, point: Point) -> Refits | None:
        if point not in self._refits:
            self._refits[point] = self._fitted(point)
        return self._refits[point]

    def _fitted(self, point: Point) -> Refits | None:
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
        refits = Refits(objective, centre, signs)
        absent, drift = refits.lost_levels(refits.totals(model.weights[None]))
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
            refits = Refits(objective := objective.rescaled(np.sqrt(variance)), centre, signs)
            (delta,), hessians, converged = refits.minimum((objective.own * finite)[None])
            if not (family.linear_tails or exceeds(eliminated(hessians)[2], WEAK)[0]):
                return None
            if converged[0] and np.linalg.norm(delta) < 1e-6:
                return refits
            centre = centre + objective.terms(delta)
        return None


def _ways_out(objective: LevelsObjective) -> Array | None:
    """`Refits.signs`, or None for a link under which such a level's loss does not level off."""
    slopes, signs = objective.slopes(), []
    for rows in objective.family.outcomes(objective.response):
        signs.append(-np.sign(slope := slopes[~rows].sum()))
        if not np.abs(objective.slopes(FAR * signs[-1])[~rows]).sum() <= abs(slope) / 2:
            return None
    return np.array(signs)


def _cost(model: Model, indicators: Indicators) -> float:
    family, (n, p) = model.family.linear, model.design().shape
    assert family is not None
    q = p - len(indicators.columns)
    each = 2e-8 + 5e-10 * q + 3e-11 * q * q
    if kernel.may_serve(family, indicators):
        each = 3e-10 + 4e-11 * q + 1e-11 * q * q
    return n * (1e-9 + each * (1 if family.quadratic else 4)) + 4e-8 * p


def _fewest_units(model: Model, indicators: Indicators, units: Units) -> int:
    """In any level, or among its rows with some one outcome."""
    codes, fewest = indicators.codes, units.count
    for outcome in model.family.outcomes(model.response) or [np.array(True)]:
        rows = (model.weights > 0) & outcome
        pairs = pd.unique(codes[rows] * units.count + units.labels[rows])
        fewest = min(fewest, np.bincount(pairs // units.count, minlength=codes.max() + 1).min())
    return int(fewest)
