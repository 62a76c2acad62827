"""The solver of several models, which refits each under the same weights."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.model.model import Model
from genboot.solvers.exact import ExactSolver, Fit, generic_vectors
from genboot.solvers.interface import Solutions, Solver, Status
from genboot.solvers.stages.part import Part, PartSolver
from genboot.weights import Grid, Point, Sampler


class SeveralSolver(ExactSolver):
    """For a model whose source has `models`."""

    least_training_cost = np.inf

    @staticmethod
    def supports(model: Model) -> bool:
        return hasattr(model.source, "models")

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.parts = {k: Part.of(m, model.source.union) for k, m in model.source.models.items()}

    def fit(self, point: Point) -> Fit:
        return self._fit

    @cached_property
    def _fit(self) -> Fit:
        fits, parts = [], self.parts.values()
        for name, part in self.parts.items():
            try:
                fits.append(part.fit)
            except GenbootError as error:
                raise GenbootError(f"In the model {name!r}: {error}") from error
        # Rolled, or the same term of two like models would seem to have no difference.
        probes = np.hstack([np.roll(fit.probes[:4], k, axis=0) for k, fit in enumerate(fits)])
        directions = np.hstack(
            [np.zeros((3, len(f.estimate))) if f.directions is None else f.directions for f in fits]
        )
        bounds = np.hstack([_bounds(part) for part in parts])
        return Fit(
            np.hstack([fit.estimate for fit in fits]),
            probes,
            self._influence if all(fit.influence for fit in fits) else None,
            directions if directions.any() else None,
            bounds if np.isfinite(bounds).any() else None,
        )

    def _influence(self) -> Array:
        return np.hstack([part.influence() for part in self.parts.values()])

    def biased(self, grid: Grid) -> bool:
        return any(part.exact.biased(part.grid) for part in self.parts.values())

    def fit_cost(self, n_points: int) -> float:
        return sum(part.exact.fit_cost(1) for part in self.parts.values())

    @property
    def overhead(self) -> float:
        return sum(part.exact.overhead for part in self.parts.values())

    @cached_property
    def one_unit_directions(self) -> Array:
        return block_diag(*(part.exact.one_unit_directions for part in self.parts.values()))

    def failure_likely(self, sampler: Sampler, n_outer: int, n_inner: int) -> bool:
        parts = self.parts.values()
        return any(part.exact.failure_likely(part.own(sampler), n_outer, n_inner) for part in parts)

    def _on_own_scale(self, sampler: Sampler | None, grid: Grid, tolerance: float) -> Solver:
        return self._solver(sampler, grid, tolerance)

    def _solver(self, sampler: Sampler | None, grid: Grid, tolerance: float) -> Solver:
        parts = self.parts.values()
        scales = [np.abs(part.fit.probes).max(axis=0) for part in parts]
        return _SideBySide([part.solver(sampler, tolerance) for part in parts], scales)


def _bounds(part: Part) -> Array:
    if part.fit.bounds is not None:
        return part.fit.bounds
    bounds = np.tile([[-np.inf], [np.inf]], len(part.fit.estimate))
    bounds[0, bounds.shape[1] - part.exact.model.family.n_bounded :] = 0
    return bounds


@dataclass(frozen=True, eq=False)
class _SideBySide:
    solvers: list[PartSolver]
    scales: list[Array]

    def solve(self, weights: Array, grid: Grid, start: Array | None = None) -> Solutions:
        ends = np.cumsum([len(scale) for scale in self.scales])
        starts = [None] * len(ends) if start is None else np.split(start, ends[:-1], axis=2)
        fits = [solver(weights, own) for solver, own in zip(self.solvers, starts, strict=True)]
        coefficients = np.concatenate([fit.coefficients for fit in fits], axis=2)
        failed = np.any([fit.status[:, 0] for fit in fits], axis=0)
        directions = np.zeros((np.count_nonzero(failed), 3, ends[-1]))
        for fit, scale, end in zip(fits, self.scales, ends, strict=True):
            own, status = directions[:, :, end - len(scale) : end], fit.status[failed, 0]
            own[status == Status.PARTIAL] = fit.directions
            # One model's failure must not cost the others their draws.
            own[status == Status.UNCONVERGED, 0] = scale * (
                1 + abs(generic_vectors(1, end)[0, -len(scale) :])
            )
        status = (failed * Status.PARTIAL).astype(np.int8)[:, None]
        return Solutions.side_by_side([Solutions(coefficients, status, directions)] * len(grid))
