"""The exact solver for every smooth model: GLMs, Huber, Cox and users' losses, with any ridge."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from genboot.arrays import Array
from genboot.families import Cox, CustomLoss, LinearFamily
from genboot.model.model import Model
from genboot.solvers.exact import ExactSolver, Fit, generic_vectors
from genboot.solvers.interface import Solutions, Solver
from genboot.solvers.one_unit import decided_directions
from genboot.solvers.smooth.anchor import Anchor, Separation, find_anchor
from genboot.solvers.smooth.newton import newton
from genboot.solvers.smooth.resampler import Resampler, Sweeper, grid_key
from genboot.solvers.smooth.separation import Limit, LimitSolver
from genboot.solvers.smooth.surface import Surface
from genboot.solvers.smooth.sweeps import compile_ahead
from genboot.weights.sampler import Sampler


class SmoothSolver(ExactSolver):
    """Newton's method for `solve`, and sweeps for resampling."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._anchors: dict[str, Anchor] = {}
        self._sweepers: dict[tuple[str, object], Sweeper] = {}
        self._limit: tuple[Limit, ExactSolver] | None = None

    @cached_property
    def eta(self) -> float:
        """The loss's η, decided from the data if the family leaves it open."""
        model, family = self.model, self.model.family
        if family.eta is not None:
            return family.eta
        assert isinstance(family, LinearFamily)
        response = model.response - (0 if model.offset is None else model.offset)
        design = model.design()
        if model.penalty is not None and 2 * design.shape[1] > len(design):
            design = design[:, model.factors == 0]  # all the columns would fit every row
        return family.choose_eta(design, response, model.weights)

    @property
    def own_value(self) -> float | None:
        return self.eta if self.model.penalty is None else self.model.lam

    def anchor(self, value: float) -> Anchor:
        """The full-data fit at a grid value."""
        if (anchor := self._anchors.get(grid_key(value))) is None:
            eta, lam = (value, 0.0) if self.model.penalty is None else (self.eta, value)
            near = [anchor.surface for anchor in list(self._anchors.values())[-1:]]
            anchor = find_anchor(self.model, float(eta), float(lam), *near)
            # Each anchor holds a whitened copy of the data, so a long grid cannot keep them all.
            if len(self._anchors) * len(self.model.rows) * len(self.model.terms) > 2**24:
                self._anchors = {}
            self._anchors[grid_key(value)] = anchor
        return anchor

    def for_model(self, model: Model) -> "SmoothSolver":
        solver = SmoothSolver(model)
        solver.eta = self.eta
        return solver

    def limit(self, value: float) -> tuple[Limit, ExactSolver] | None:
        """The limiting model and its solver, if some terms run off to infinity in the full data."""
        if self._limit is None:
            try:
                self.anchor(value)
            except Separation as separation:
                if (limit := Limit.of(self.model, separation.direction)) is None:
                    raise
                self._limit = limit, self.for_model(limit.model)
        return self._limit

    def fit(self, value: float) -> Fit:
        if limit := self.limit(value):
            return limit[0].fit(limit[1].fit(value))
        anchor = self.anchor(value)
        probes = generic_vectors(4, len(self.model.terms)) @ anchor.surface.basis.T
        return Fit(anchor.surface.centre, probes, anchor.influence)

    @cached_property
    def decided(self) -> Array:
        model = self.model
        if not isinstance(model.family, CustomLoss) or not (model.factors == 0).any():
            return super().decided
        calculus = self.anchor(self.own_value or 0.0).calculus
        weights = model.weights.copy()
        weights[self.extremes.rows] = 0  # whitening has hidden the other rows behind these
        found = decided_directions(calculus.support(), weights, model.units)
        return found @ calculus.surface.basis.T

    def _solver(self, sampler: Sampler | None, grid: Array, tolerance: float) -> Solver:
        if limit := self.limit(grid[0]):
            return LimitSolver(limit[0], limit[1]._solver(sampler, grid, tolerance))
        if sampler is None:
            return _Newton(self)
        # Many random subgroups seldom join two units of a rare level, so they lose what units do.
        units = self.model.units if sampler.units.count >= 256 else sampler.units
        drawn = units if sampler.scheme.exchangeable else None
        sweepers = {}
        for value in grid:
            if (key := (grid_key(value), drawn)) not in self._sweepers:
                can_diverge = self.model.family.can_diverge
                self._sweepers[key] = Sweeper(self.anchor(value), drawn, can_diverge)
            sweepers[key[0]] = self._sweepers[key]
        return Resampler(sweepers, tolerance)

    @contextmanager
    def preparing(self) -> Iterator[None]:
        family = self.model.family
        with ThreadPoolExecutor(1) as background:
            if isinstance(family, LinearFamily) and not family.quadratic and not self.model.penalty:
                background.submit(compile_ahead, Surface.of(self.model, 0.0, 0.0))
            yield

    @property
    def sweep_seconds(self) -> float:
        """Rough time for one gradient of one replicate."""
        n, p = len(self.model.rows), len(self.model.terms)
        per_row = 2.0 if isinstance(self.model.family, Cox | CustomLoss) else 0.3
        return 1e-9 * n * (per_row + 0.012 * p) * (1.5 if n > 2**14 else 1)

    def seconds(self, n_values: int) -> float:
        sweeps = 3 + 40 * np.sqrt(len(self.model.terms) / self.model.units.count)
        return float(n_values * sweeps * self.sweep_seconds)

    def _loses_directions(self, sampler: Sampler, kept_share: float) -> bool:
        if not isinstance(self.model.family, CustomLoss):
            return super()._loses_directions(sampler, kept_share)
        calculus = self.anchor(self.own_value or 0.0).calculus
        return bool(calculus.fragile(sampler.units, kept_share).size)


@dataclass(frozen=True)
class _Newton:
    """The precise `Solver`."""

    exact: SmoothSolver

    def solve(self, weights: Array, grid: Array, start: Array | None = None) -> Solutions:
        model = self.exact.model
        parts, origin = [], np.zeros((len(weights), len(model.terms)))
        weights = weights / weights.mean(axis=1, keepdims=True)
        for value in grid:
            anchor = self.exact.anchor(value)
            solved = newton(anchor.calculus, weights, origin, model.family.can_diverge)
            parts.append(solved.mapped(anchor.surface.centre, anchor.surface.basis))
        return Solutions.side_by_side(parts)
