"""The solver of a model with estimated weights or offsets, which refits every stage."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.model.model import Model
from genboot.solvers.choose import exact_solver
from genboot.solvers.exact import ExactSolver, Fit
from genboot.solvers.failures import reported, scale_of
from genboot.solvers.interface import Solutions, Solver, Status
from genboot.solvers.parallel import split
from genboot.solvers.stages.offsets import OffsetSolver
from genboot.solvers.stages.part import Part, PartSolver
from genboot.weights import Grid, Point, Sampler, Units
from genboot.weights.sampler import Given

_LEAST_WEIGHT = 1e-12  # of the mean, for a row whose weight is 0 at the estimate alone
_VALUES = 2**16  # at a time, to stay in cache


class StagedSolver(ExactSolver):
    """For a model that has `stages`."""

    least_training_cost = np.inf

    @staticmethod
    def supports(model: Model) -> bool:
        return model.stages is not None

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        assert model.stages is not None
        self.stages = stages = model.stages
        self.firsts = {
            k: Part.of(e.fitted.model, stages.union) for k, e in stages.estimated.items()
        }
        last = stages.last
        weights = np.maximum(last.weights, _LEAST_WEIGHT * last.weights.mean())
        # Estimated weights vary within clusters, so to the last solver each row is a unit.
        last = last.altered(units=Units.build(len(last.rows)), lam=model.lam)
        last = last.altered(weights=weights) if "case_weights" in self.firsts else last
        self.last, self.places = exact_solver(last), stages.union.places[0]
        self.eta, self._fits = self.last.eta, dict[Point, Fit]()

    def fit(self, point: Point) -> Fit:
        if point not in self._fits:
            fit = self.last.fit(point)
            known = fit.influence and all(part.fit.influence for part in self.firsts.values())
            self._fits[point] = replace(
                fit, influence=self._influence(point).copy if known else None
            )
        return self._fits[point]

    def _influence(self, point: Point) -> Array:
        """Each stage's own, and the earlier ones' by the chain rule."""
        fit, solver = self.last.fit(point), self._solver(None, Grid.of(*point), 0.0)
        assert fit.influence is not None
        values = np.zeros((len(self.model.rows), len(fit.estimate)))
        values[self.places] = fit.influence()
        step = 0.02 if self.model.family.smooth else 1.0  # in standard errors
        for role, part in self.firsts.items():
            rows, sizes, ways = np.linalg.svd(part.influence(), full_matrices=False)
            moves = step * np.vstack([sizes[:, None] * ways, -sizes[:, None] * ways])
            firsts = {role: Solutions.solved((part.fit.estimate + moves)[:, None])}
            ones = np.ones((len(moves), len(self.places)))
            up, down = np.split(solver.given(firsts, ones, Grid.of(*point)).coefficients[:, 0], 2)
            values += rows @ ((up - down) / (2 * step))
        return values

    def biased(self, grid: Grid) -> bool:
        return self.last.biased(grid)

    def fit_cost(self, n_points: int) -> float:
        firsts = sum(part.exact.fit_cost(1) for part in self.firsts.values())
        calls = sum(not part.fitted.vectorized for part in self.stages.estimated.values())
        last = self.last.fit_cost(n_points)
        if "offset" in self.firsts:
            last = 30 * last + 5e-3 * (not OffsetSolver.is_batched(self.last))
        return firsts + last + 1e-8 * len(self.places) + 3e-5 * calls

    @property
    def overhead(self) -> float:
        return self.last.overhead + sum(part.exact.overhead for part in self.firsts.values())

    @cached_property
    def one_unit_directions(self) -> Array:
        return exact_solver(self.stages.union.resampled(self.stages.last)).one_unit_directions

    def failure_likely(self, sampler: Sampler, n_outer: int, n_inner: int) -> bool:
        parts = [*self.firsts.values(), Part.of(self.stages.last, self.stages.union)]
        return any(part.exact.failure_likely(part.own(sampler), n_outer, n_inner) for part in parts)

    def _on_own_scale(self, sampler: Sampler | None, grid: Grid, tolerance: float) -> Solver:
        return self._solver(sampler, grid, tolerance)

    def _solver(self, sampler: Sampler | None, grid: Grid, tolerance: float) -> _InTurn:
        stages, last = self.stages, self.last.model
        firsts = {}
        for role, part in self.firsts.items():
            fitted, places = stages.estimated[role].fitted, stages.estimated[role].places[last.rows]
            scale = scale_of(fitted.values, part.fit.estimate, part.fit.probes)[places]
            own = part.solver(sampler, tolerance / 2)
            firsts[role] = _First(own, fitted, places, fitted.at_estimate[places], scale)
        inverse = np.ones(1)
        if "case_weights" in firsts:
            counts = stages.union.design.get("frequencies", np.ones(len(self.model.rows)))
            inverse = np.asarray(counts)[self.places] / last.weights
        if "offset" in firsts:
            solver: Any = OffsetSolver.of(self.last, grid)
        else:
            any_weights = sampler and Sampler(Given(), last.units, 0)
            solver = self.last._on_own_scale(any_weights, grid, tolerance / 2)
        whole = len(self.places) == len(self.model.rows)
        return _InTurn(firsts, PartSolver(solver, grid, None if whole else self.places), inverse)


@dataclass(frozen=True, eq=False)
class _First:
    """An earlier stage, and what it gives each row of the last."""

    solver: PartSolver
    fitted: Any
    places: Array
    at_estimate: Array
    scale: Array

    @cached_property
    def _in_order(self) -> bool:
        return np.array_equal(self.places, np.arange(len(self.places)))

    def values(self, fits: Solutions) -> Array:
        def function(theta: Array, _: Any) -> Array:
            values = self.fitted.values(theta)
            in_order = self._in_order and values.shape[1] == len(self.places)
            return values if in_order else values[:, self.places]

        return reported(function, fits, self.scale)


@dataclass(frozen=True, eq=False)
class _InTurn:
    firsts: dict[str, _First]
    last: PartSolver
    inverse: Array  # of the case weights that the last solver has already

    def solve(self, weights: Array, grid: Grid, start: Array | None = None) -> Solutions:
        fits = {role: first.solver(weights) for role, first in self.firsts.items()}
        return self.given(fits, self.last.rows(weights), grid)

    def given(self, fits: dict[str, Solutions], weights: Array, grid: Grid) -> Solutions:
        """Solve the last stage, for these fits of earlier ones and weights of its own rows."""
        weights, failed = np.array(weights), np.zeros(len(weights), bool)
        offsets = np.zeros(weights.shape if "offset" in self.firsts else 0)
        for role, solutions in fits.items():
            for block in split(range(len(weights)), max(1, _VALUES // weights.shape[1])):
                at = np.s_[block.start : block.stop]
                values = self.firsts[role].values(solutions.taken(at))
                if not np.isfinite(values.sum()):  # which does no harm in an absent row
                    missing = ~np.isfinite(values)
                    failed[at] |= (missing & (weights[at] > 0)).any(axis=1)
                    values = np.where(missing, self.firsts[role].at_estimate, values)
                if role == "offset":
                    offsets[at] = values - self.firsts[role].at_estimate
                elif values.min() < 0:
                    raise GenbootError(
                        "The function of a Fitted gives a negative weight in some replicate. Make "
                        "it positive for any coefficients, as by np.exp."
                    )
                else:
                    weights[at] *= np.multiply(values, self.inverse, dtype=weights.dtype)
        solver: Any = self.last.solver
        found = (
            solver.shifted(weights, offsets, grid) if offsets.size else solver.solve(weights, grid)
        )
        if not failed.any():
            return found
        lost = Solutions.solved(found.coefficients[failed])
        return found.replaced(failed, replace(lost, status=lost.status + Status.UNCONVERGED))
