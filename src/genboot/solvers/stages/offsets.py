"""Refits in which each replicate has its own offset."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.model.model import Model
from genboot.solvers.choose import exact_solver
from genboot.solvers.exact import ExactSolver
from genboot.solvers.interface import Solutions
from genboot.solvers.matrices import exceeds
from genboot.solvers.parallel import split
from genboot.weights import Grid, Point

_MOST_STEPS = 10
_LAST_STEP = 1e-4  # in standard errors, which leaves about its square
_LEAST_CURVATURE = 0.01


@dataclass(frozen=True, eq=False)
class OffsetSolver:
    """Batched Newton steps where the loss allows. Any other replicate is solved as a new model."""

    model: Model
    eta: float
    derivatives: dict[Point, Any]

    @staticmethod
    def is_batched(exact: ExactSolver) -> bool:
        model = exact.model
        return bool(hasattr(exact, "limiting_model") and model.family.linear and not model.penalty)

    @classmethod
    def of(cls, exact: Any, grid: Grid) -> OffsetSolver:
        batched = cls.is_batched(exact) and len(grid) == 1 and not exact.limiting_model(grid[0])
        derivatives = {grid[0]: exact.full_fit(grid[0]).derivatives} if batched else {}
        return cls(exact.model, exact.eta, derivatives)

    def shifted(self, weights: Array, shifts: Array, grid: Grid) -> Solutions:
        """As `Solver.solve`, with `shifts` (B, n) added to the model's offset."""
        fits = np.zeros((len(weights), len(grid), len(self.model.terms)))
        rest = np.ones(len(weights), bool)
        for derivatives in self.derivatives.values():
            objective = derivatives.objective
            for block in split(range(len(weights)), max(8, 2**15 // weights.shape[1])):
                delta, rest[block] = _newton(derivatives, weights[block], shifts[block])
                fits[block, 0] = objective.centre + delta @ objective.basis.T
        if not rest.any():
            return Solutions.solved(fits)
        apart = [self._apart(weights[b], shifts[b], grid) for b in np.flatnonzero(rest)]
        return Solutions.solved(fits).replaced(rest, Solutions.stacked(apart))

    def _apart(self, weights: Array, shift: Array, grid: Grid) -> Solutions:
        exact = exact_solver(self.model.altered(offset=self.model.offset + shift))
        exact.eta = self.eta
        return exact.solve(weights[None].astype(float), grid)


def _newton(derivatives: Any, weights: Array, shifts: Array) -> tuple[Array, Array]:
    """δ (B, p), and marks for the replicates that plain Newton steps do not settle."""
    p = len(derivatives.objective.centre)
    delta, unsettled = np.zeros((len(weights), p)), np.ones(len(weights), bool)
    moving = np.arange(len(weights))
    for _ in range(_MOST_STEPS):
        _, gradients, hessians = derivatives.evaluate(
            delta[moving], weights[moving], shifts[moving]
        )
        sound = np.isfinite(gradients).all(axis=1) & exceeds(
            np.nan_to_num(hessians), _LEAST_CURVATURE
        )
        steps = np.linalg.solve(hessians[sound], gradients[sound, :, None])[..., 0]
        delta[moving := moving[sound]] -= steps
        unsettled[moving] = np.linalg.norm(steps, axis=1) > _LAST_STEP
        if not len(moving := moving[unsettled[moving]]):
            break
    return np.where(unsettled[:, None], 0, delta), unsettled
