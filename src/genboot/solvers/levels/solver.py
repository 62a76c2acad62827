"""Smooth families of one linear predictor, with a factor of many levels, as in `y ~ x + C(firm)`.

Only a fit in which other terms than the levels run off to infinity goes to the general solver.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from genboot.arrays import Array
from genboot.design.indicators import Indicators
from genboot.model.model import Model
from genboot.solvers.choose import exact_solver
from genboot.solvers.exact import ExactSolver, Fit, generic_vectors
from genboot.solvers.interface import Solutions, Solver, Status
from genboot.solvers.levels import kernel
from genboot.solvers.levels.full_fit import about_full_fit
from genboot.solvers.levels.refits import Refits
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
        family = model.family
        single = family.linear or (family.vector and family.own_terms and family.n_predictors == 1)
        if not (single and SmoothSolver.supports(model)) or model.penalty is not None:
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
        solver = exact_solver(model)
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
            {point: own.to_tolerance(tolerance) for point, own in refits.items()},
            partial(SmoothSolver._solver, self, None, tolerance=0.0),
        )

    @contextmanager
    def preparing(self) -> Iterator[None]:
        yield

    def fit_cost(self, n_points: int) -> float:
        return n_points * _cost(self.model, self.indicators)

    def _loses_directions(self, sampler: Sampler, kept_share: float) -> bool:
        lost = self._loses_levels(sampler, kept_share)
        return lost or super()._loses_directions(sampler, kept_share)

    def _loses_levels(self, sampler: Sampler, kept_share: float) -> bool:
        """What `fragility` would find of the levels, but far more slowly."""
        fewest = _fewest_units(self.model, self.indicators, sampler.units)
        return (1 - min(kept_share, 1)) ** fewest > 1 / 64

    def _about_full_fit(self, point: Point) -> Refits | None:
        if point not in self._refits:
            self._refits[point] = about_full_fit(self.model, self.indicators, point.eta)
        return self._refits[point]


def _cost(model: Model, indicators: Indicators) -> float:
    family, n, p = model.family.linear, len(model.rows), len(model.terms)
    q = p - len(indicators.columns)
    each = (2e-8 if family else 8e-8) + 5e-10 * q + 3e-11 * q * q
    if kernel.may_serve(model.family, indicators):
        each = 3e-10 + 4e-11 * q + 1e-11 * q * q
    return n * (1e-9 + each * (1 if family and family.quadratic else 4)) + 4e-8 * p


def _fewest_units(model: Model, indicators: Indicators, units: Units) -> int:
    """In any level, or among its rows with some one outcome."""
    codes, fewest = indicators.codes, units.count
    for outcome in model.family.outcomes(model.response) or [np.array(True)]:
        rows = (model.weights > 0) & outcome
        pairs = pd.unique(codes[rows] * units.count + units.labels[rows])
        fewest = min(
            fewest, int(np.bincount(pairs // units.count, minlength=codes.max() + 1).min())
        )
    return int(fewest)
