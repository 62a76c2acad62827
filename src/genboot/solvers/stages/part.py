"""One model's solver, as a part of a job whose weights are for more rows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from genboot.arrays import Array
from genboot.model.model import Model
from genboot.model.union import Union
from genboot.solvers.choose import exact_solver
from genboot.solvers.exact import ExactSolver, Fit
from genboot.solvers.interface import Solutions, Solver
from genboot.weights import Grid, Sampler


@dataclass(frozen=True, eq=False)
class Part:
    """A model at its own λ and η. Its rows are at `places` among `n_rows`."""

    exact: ExactSolver
    places: Array
    n_rows: int

    @classmethod
    def of(cls, model: Model, union: Union) -> Part:
        return cls(exact_solver(union.resampled(model)), union.places_of(model), len(union.rows))

    @cached_property
    def grid(self) -> Grid:
        return Grid.of(*self.exact.checked())

    @cached_property
    def fit(self) -> Fit:
        return self.exact.fit(self.grid[0])

    def influence(self) -> Array:
        """(n_rows, p) as `Fit.influence`."""
        assert self.fit.influence is not None
        values = np.zeros((self.n_rows, len(self.fit.estimate)))
        values[self.places] = self.fit.influence()
        return values

    def own(self, sampler: Sampler) -> Sampler:
        """Stands in for the job's sampler, since a solver asks only what is drawn, and how."""
        return replace(sampler, units=self.exact.model.units)

    def solver(self, sampler: Sampler | None, tolerance: float) -> PartSolver:
        own = self.exact._on_own_scale(sampler and self.own(sampler), self.grid, tolerance)
        whole = np.array_equal(self.places, np.arange(self.n_rows))
        return PartSolver(own, self.grid, None if whole else self.places)


@dataclass(frozen=True, eq=False)
class PartSolver:
    """Takes its own rows' weights from those of all."""

    solver: Solver
    grid: Grid
    places: Array | None

    def rows(self, weights: Array) -> Array:
        return weights if self.places is None else weights.take(self.places, axis=1)

    def __call__(self, weights: Array, start: Array | None = None) -> Solutions:
        return self.solver.solve(self.rows(weights), self.grid, start)
