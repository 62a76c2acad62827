"""The exact solver of a plain statistic: it computes the statistic under each set of weights."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.model.model import Model
from genboot.model.statistic.estimator import Estimator, Evaluate
from genboot.solvers.exact import ExactSolver, Fit, generic_vectors
from genboot.solvers.interface import Solutions, Solver, Status
from genboot.weights import Grid, Point, Sampler, Units

_LEAST_UNITS_TO_GROUP = 2**16  # with fewer, a weight for each takes under a second


class StatisticSolver(ExactSolver):
    """For a model whose source has an `Estimator`."""

    least_training_cost = np.inf
    overhead = 0.0

    @staticmethod
    def supports(model: Model) -> bool:
        return not model.family.has_loss

    def __init__(self, model: Model) -> None:
        if model.penalty is not None:
            raise GenbootError("A plain statistic has no loss to penalise. Leave the penalty out.")
        super().__init__(model)
        self.estimator: Estimator = model.source.estimator(model)
        self.prefers_subgroups = (
            self.estimator.sums_by_unit and model.units.count >= _LEAST_UNITS_TO_GROUP
        )
        self._solvers: dict[Units, Solver] = {}

    def fit(self, point: Point) -> Fit:
        return self._fit

    @cached_property
    def _fit(self) -> Fit:
        estimate, units = self._estimate, self.model.units
        centred = units.centred(self._influence.copy())
        spread = np.sqrt(np.einsum("u,uj,uj->j", units.copies * units.inflation, centred, centred))
        # Among ties, no one unit may move the statistic at all.
        scale = np.maximum(spread, 1e-9 * np.abs(estimate))
        probes = generic_vectors(4, len(estimate)) * np.where(scale > 0, scale, 1e-9)
        bounds = np.array([np.broadcast_to(end, len(estimate)) for end in self.estimator.bounds])
        return Fit(
            estimate,
            probes,
            self._influence.copy,
            None,
            bounds if np.isfinite(bounds).any() else None,
        )

    @cached_property
    def _estimate(self) -> Array:
        return self.estimator.on(np.zeros(len(self.model.rows), np.int64), 1)(np.ones((1, 1)))[0]

    @cached_property
    def _influence(self) -> Array:
        return self.estimator.influence()

    def balancing_scores(self, point: Point) -> Array | None:
        if self.estimator.pooled or not self._influence.any():
            return None
        return self._influence.copy()

    @cached_property
    def one_unit_directions(self) -> Array:
        return self.estimator.decided(self.model.units)

    def fit_cost(self, n_points: int) -> float:
        share = 1.0
        if self.estimator.sums_by_unit:
            share = max(self.model.units.count, 100) / max(len(self.model.rows), 100)
        return self.estimator.cost * share

    def failure_likely(self, sampler: Sampler, n_outer: int, n_inner: int) -> bool:
        return False

    def _on_own_scale(self, sampler: Sampler | None, grid: Grid, tolerance: float) -> Solver:
        return self._solver(sampler, grid, tolerance)

    def _solver(self, sampler: Sampler | None, grid: Grid, tolerance: float) -> Solver:
        units = self._rows if sampler is None else sampler.units
        if units not in self._solvers:
            evaluate = self.estimator.on(units.labels, units.count)
            # The scale may cost a jackknife, which `solve` needs only if some weights fail.
            scale = self._scale().copy if sampler else self._scale
            self._solvers[units] = _Evaluator(evaluate, units, self._estimate, scale)
        return self._solvers[units]

    @cached_property
    def _rows(self) -> Units:
        return Units.build(len(self.model.rows))

    def _scale(self) -> Array:
        return np.abs(self._fit.probes).max(axis=0)


@dataclass(frozen=True, eq=False)
class _Evaluator:
    """A `Solver` for weights that are constant within these units."""

    evaluate: Evaluate
    units: Units
    estimate: Array
    scale: Callable[[], Array]

    def solve(self, weights: Array, grid: Grid, start: Any = None) -> Solutions:
        by_unit = np.empty((len(weights), self.units.count), weights.dtype)
        by_unit[:, self.units.labels] = weights
        return self.solve_units(by_unit, grid)

    def solve_units(self, weights: Array, grid: Grid, start: Any = None) -> Solutions:
        """As `solve`, for weights (B, U)."""
        values = self.evaluate(np.require(weights, None, ["C", "W"]))
        solutions = Solutions.solved(values[:, None])
        if (failed := np.asarray(~np.isfinite(values).all(axis=1))).any():
            solutions = solutions.replaced(failed, self._failures(values[failed]))
        return Solutions.side_by_side([solutions] * len(grid))

    def _failures(self, values: Array) -> Solutions:
        """NaN and ±inf, as the directions from which `failures.reported` gives them back."""
        drift = np.where(np.isinf(values), np.sign(values), 0)
        # Unequal lengths, so that no difference of two missing terms seems to be determined.
        lengths = self.scale() * (1 + np.abs(generic_vectors(1, values.shape[1])))
        return Solutions(
            np.where(np.isfinite(values), values, self.estimate)[:, None],
            np.full((len(values), 1), Status.PARTIAL, np.int8),
            np.stack([np.isnan(values), drift, drift], axis=1) * lengths,
        )
