"""The exact solver for every smooth objective: GLMs, Huber, Cox and users' losses and penalties."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from genboot.arrays import Array
from genboot.model.model import Model
from genboot.solvers.exact import ExactSolver, Fit, generic_vectors
from genboot.solvers.interface import Solutions, Solver, Status
from genboot.solvers.matrices import inverse_root
from genboot.solvers.one_unit import decided_directions
from genboot.solvers.smooth import glm_kernel
from genboot.solvers.smooth.closed_forms import code_of
from genboot.solvers.smooth.derivatives import Derivatives
from genboot.solvers.smooth.full_fit import FullFit, Separation, derivatives_of, full_fit_of
from genboot.solvers.smooth.lbfgs import compile_ahead
from genboot.solvers.smooth.newton import newton
from genboot.solvers.smooth.objective import Objective
from genboot.solvers.smooth.resampler import PointSolver, Resampler, single_precision_suffices
from genboot.solvers.smooth.restricted import efficient_scores
from genboot.solvers.smooth.separation import Limit, LimitSolver
from genboot.weights import Grid, Point, Sampler
from genboot.xla import cast


class SmoothSolver(ExactSolver):
    """Newton's method for `solve`, and L-BFGS for resampling."""

    @staticmethod
    def supports(model: Model) -> bool:
        return model.family.smooth and not model.selects_terms and not model.groups

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._fits: dict[Point, FullFit] = {}
        self._point_solvers: dict[tuple[Point, object], PointSolver] = {}
        self._limit: tuple[Limit, ExactSolver] | None = None

    def full_fit(self, point: Point) -> FullFit:
        """The full-data fit, with its whitened objective."""
        if (fit := self._fits.get(point)) is None:
            near = [fit.objective for fit in list(self._fits.values())[-1:]]
            fit = full_fit_of(self.model, point, *near)
            # Each fit holds a whitened copy of the data, so a long grid cannot keep them all.
            if len(self._fits) * len(self.model.rows) * len(self.model.terms) > 2**24:
                self._fits = {}
            self._fits[point] = fit
        return fit

    def quick_derivatives(self, point: Point) -> Derivatives:
        """For `values_and_gradients` of the full fit's objective, as precise as replicates need."""
        fit = self.full_fit(point)
        return Derivatives(
            cast(fit.objective, np.float32 if single_precision_suffices(fit) else float)
        )

    def limiting_model(self, point: Point) -> tuple[Limit, ExactSolver] | None:
        """The limiting model and its solver, if some terms run off to infinity in the full data."""
        if self._limit is None:
            try:
                self.full_fit(point)
            except Separation as separation:
                if (limit := Limit.of(self.model, separation.direction)) is None:
                    raise
                self._limit = limit, self.for_model(limit.model)
        return self._limit

    def fit(self, point: Point) -> Fit:
        if limit := self.limiting_model(point):
            return limit[0].fit(limit[1].fit(point))
        fit = self.full_fit(point)
        probes = generic_vectors(4, len(self.model.terms)) @ fit.objective.basis.T
        return Fit(fit.objective.centre, probes, fit.influence)

    def efficient_scores(self, term: int, null: float) -> Array:
        fit = self.full_fit(Point(0.0, self.eta))
        return efficient_scores(fit, self.model.family.can_diverge, term, null)

    def halving_lambdas(self) -> Array:
        centre, ones = self.fit(Point(1.0, self.eta)).estimate, np.ones((1, len(self.model.rows)))
        objectives = (Objective.of(self.model, Point(lam, self.eta)) for lam in (0.0, 1.0))
        loss, both = (derivatives_of(o).evaluate(centre[None], ones)[2][0] for o in objectives)
        penalty = np.diag(both - loss)
        free = penalty <= 1e-12 * np.abs(np.diag(both))
        across = loss[np.ix_(free, ~free)]
        explained = across * np.linalg.lstsq(loss[np.ix_(free, free)], across)[0]
        curvature = np.diag(loss)[~free] - explained.sum(axis=0)
        halving = (curvature / penalty[~free])[curvature > 1e-12 * np.abs(np.diag(loss)[~free])]
        if not len(halving) or not np.triu(both - loss, 1).any():
            return halving
        # A penalty on differences holds a gentle bend far less than it does any one term.
        return np.append(halving, self._last_halving(halving.max()))

    def _last_halving(self, lam: float) -> float:
        """The largest λ that halves some combination of terms, judged from the fit at `lam`."""
        objective = self.full_fit(Point(lam, self.eta)).objective
        at = np.zeros((1, len(self.model.terms))), np.ones((1, len(self.model.rows)))
        objectives = objective.at(Point(0.0, self.eta)), objective
        loss, both = (derivatives_of(o).evaluate(*at)[2][0] for o in objectives)
        root = inverse_root(both)
        shares = np.linalg.eigvalsh(root @ (both - loss) @ root)
        return float(lam / shares[shares > 1e-10].min(initial=1))

    @cached_property
    def one_unit_directions(self) -> Array:
        model = self.model
        if self.design is not None or not (model.factors == 0).any():
            return super().one_unit_directions
        derivatives, weights = self._some_derivatives(), model.weights.copy()
        weights[self.extremes.rows] = 0  # their scores would dwarf all the others'
        found = decided_directions(derivatives.support(), weights, model.units)
        return found @ derivatives.objective.basis.T

    def _solver(self, sampler: Sampler | None, grid: Grid, tolerance: float) -> Solver:
        if limit := self.limiting_model(grid[0]):
            return LimitSolver(limit[0], limit[1]._solver(sampler, grid, tolerance))
        if sampler is None:
            return _Newton(self)
        # Many random subgroups seldom join two units of a rare level, so they lose what units do.
        units = self.model.units if sampler.units.count >= 256 else sampler.units
        drawn, can_diverge = (
            units if sampler.scheme.exchangeable else None,
            self.model.family.can_diverge,
        )
        for point in grid:
            if (point, drawn) not in self._point_solvers:
                self._point_solvers[point, drawn] = PointSolver(
                    self.full_fit(point), drawn, can_diverge
                )
        return Resampler({point: self._point_solvers[point, drawn] for point in grid}, tolerance)

    @contextmanager
    def preparing(self) -> Iterator[None]:
        family = self.model.family.linear
        with ThreadPoolExecutor(1) as background:
            if family and code_of(family) is None and not self.model.penalty:
                background.submit(compile_ahead, Objective.of(self.model, Point(0.0, 0.0)))
            yield

    @property
    def gradient_cost(self) -> float:
        """Nominal seconds for one gradient of one replicate."""
        n, p = len(self.model.rows), len(self.model.terms)
        return n * (self.model.family.row_cost + 1.2e-11 * p) * (1.5 if n > 2**14 else 1)

    def fit_cost(self, n_points: int) -> float:
        iterations = 3 + 40 * np.sqrt(len(self.model.terms) / self.model.units.count)
        return float(n_points * iterations * self.gradient_cost)

    @cached_property
    def uses_jax(self) -> bool:
        return not glm_kernel.supports(Objective.of(self.model, Point(0.0, self.eta)))

    @property
    def overhead(self) -> float:
        return super().overhead * self.uses_jax

    def _loses_directions(self, sampler: Sampler, kept_share: float) -> bool:
        if self.design is not None:
            return super()._loses_directions(sampler, kept_share)
        return bool(self._some_derivatives().fragile(sampler.units, kept_share).size)

    def _some_derivatives(self) -> Derivatives:
        """A user's loss has no design, so its scores at some fit show which rows hold each term."""
        point = next(iter(self._fits), Point(self.model.lam or 0, self.eta))
        return self.full_fit(point).derivatives


@dataclass(frozen=True)
class _Newton:
    """The precise `Solver`."""

    exact: SmoothSolver

    def solve(self, weights: Array, grid: Grid, start: Array | None = None) -> Solutions:
        model = self.exact.model
        parts, origin = [], np.zeros((len(weights), len(model.terms)))
        weights = weights / weights.mean(axis=1, keepdims=True)
        anchor, fit, start = grid[0], self.exact.full_fit(grid[0]), origin
        for point in grid:
            # A full fit costs as much as ten folds, and its whitening suits the λ near it too.
            if point.eta != anchor.eta or not anchor.lam / 20 <= point.lam <= anchor.lam * 20:
                anchor, fit, start = point, self.exact.full_fit(point), origin
            own = point == anchor
            derivatives = fit.derivatives if own else derivatives_of(fit.objective.at(point))
            solved = newton(derivatives, weights, start, model.family.can_diverge)
            start = np.where(solved.status == Status.SOLVED, solved.coefficients[:, 0], 0)
            parts.append(solved.mapped(fit.objective.centre, fit.objective.basis))
        return Solutions.side_by_side(parts)
