"""Newton's method with proximal steps, along a path of λ."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.limits import MAX_UNPENALISED_TERMS
from genboot.model.model import Model
from genboot.solvers.exact import ExactSolver, Fit, generic_vectors
from genboot.solvers.interface import Solutions, Solver
from genboot.solvers.matrices import exceeds
from genboot.solvers.proximal.step import model_minima, shrunk
from genboot.solvers.smooth.derivatives import Derivatives
from genboot.solvers.smooth.full_fit import derivatives_of
from genboot.solvers.smooth.newton import newton
from genboot.solvers.smooth.objective import Objective
from genboot.solvers.smooth.penalty_term import PenaltyTerm
from genboot.solvers.walk import walked
from genboot.weights import Grid, Point, Sampler
from genboot.xla import in_blocks


class ProximalSolver(ExactSolver):
    """It works on standardised coefficients δ, which are exactly 0 where the terms are."""

    follows_path = True

    @staticmethod
    def supports(model: Model) -> bool:
        return (
            model.family.smooth and not model.groups and len(model.terms) <= MAX_UNPENALISED_TERMS
        )

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._derivatives: dict[float, Derivatives] = {}
        self._fits: dict[Point, Solutions] = {}

    def fit(self, point: Point) -> Fit:
        loss = self.loss
        solved = self.full_fit(point).mapped(loss.centre, loss.basis)
        self.require_estimate(solved, point.lam)
        probes = generic_vectors(4, len(loss.centre)) @ loss.basis.T
        return Fit(solved.coefficients[0, 0], probes, None, next(iter(solved.directions), None))

    def fit_cost(self, n_points: int) -> float:
        n, p = len(self.model.rows), len(self.model.terms)
        hessian = n * (20 * self.model.family.row_cost + 3e-11 * p * p)
        return n_points * 4 * (hessian + 2e-5 + 5e-8 * p * p + 1e-10 * p**3)

    def largest_lambda(self) -> float:
        """Bisect for the least λ at which the most penalised fit is still a fixed point."""
        ones = np.ones((1, len(self.model.rows)))
        problem = self.at(Point(1.0, self.eta))
        scales, total = problem.scales(ones), problem.loss.objective.weights.sum()
        gradient = problem.loss.evaluate(self._standardised[1][None], ones)[1]
        high = 1e4 * np.max((1 + abs(gradient[scales > 0])) / scales[scales > 0]) / total
        solved = self.full_fit(Point(high, self.eta))
        self.require_estimate(solved, high)
        null, low = solved.coefficients[0], 1e-12 * high
        gradient = problem.loss.evaluate(null, ones)[1] * (scales > 0)
        if not self.model.penalty.separable:  # type: ignore[union-attr]
            gradient *= (scales.max() / np.where(scales > 0, scales, np.inf)) ** 2
        while high > low * (1 + 1e-7):
            middle = np.sqrt(low * high)
            moved = problem.shrunk(middle * total, scales, null - gradient)[0]
            low, high = (low, middle) if np.allclose(moved, null, 1e-9, 1e-7) else (middle, high)
        return float(high * (1 + 1e-6))

    @property
    def loss(self) -> Objective:
        """The objective without its penalty, in δ."""
        return self._standardised[0]

    def at(self, point: Point) -> "_Penalised":
        """The objective at one λ and η."""
        loss, _, term = self._standardised
        if point.eta not in self._derivatives:
            derivatives = derivatives_of(loss.at(point))
            self._derivatives[point.eta] = derivatives.for_replicates(self.design)
        return _Penalised(self._derivatives[point.eta], term, point.lam * loss.weights.sum())

    def full_fit(self, point: Point) -> Solutions:
        """The fit to the full data, in δ."""
        if point not in self._fits:
            ones, start = np.ones((1, len(self.model.rows))), self._standardised[1][None]
            self._fits[point] = self.at(point).minimise(ones, start, self.model.family.can_diverge)
        return self._fits[point]

    def _solver(self, sampler: Sampler | None, grid: Grid, tolerance: float) -> Solver:
        return _Path(self)

    @cached_property
    def _standardised(self) -> tuple[Objective, Array, PenaltyTerm]:
        """The loss, with a curvature and a score variance near 1; a first δ; and the penalty."""
        model, design, p = self.model, self.design, len(self.model.terms)
        loss = Objective.of(model.altered(penalty=None), Point(0.0, self.eta))
        start = np.zeros(p) if model.table.design is not None else model.source.init
        if family := model.family.vector:
            columns = model.column_design
            loss = loss.moved(family.start(columns, model.response), family.centring(columns))
        if design and model.family.linear and design.intercept and not model.factors[0]:
            level = design.shares @ (model.family.linear.start(model.response) - design.offset)
            loss = loss.moved(level * np.eye(p)[0], design.unstandardised(np.eye(p)).T)
        derivatives, ones = derivatives_of(loss.moved(start)), np.ones((1, len(model.rows)))
        hessian = (
            derivatives.information(ones)
            if design
            else derivatives.evaluate(0 * start[None], ones)[2]
        )
        curvatures, scores = np.abs(np.diag(hessian[0])), model.units.centred(derivatives.scores())
        if not np.isfinite(curvatures).all() or not curvatures.any():
            raise GenbootError("The loss has no finite curvature at its start. Try another init.")
        curvatures = np.where(curvatures > 0, curvatures, curvatures.max())
        variance = np.mean(np.diag(model.units.covariance(scores)) / curvatures) or 1.0
        sizes = np.sqrt(variance / curvatures)
        loss = loss.moved(np.zeros(p), np.diag(sizes), 1 / variance)
        term = PenaltyTerm.of(model)
        return loss, start / sizes, replace(term, scales=term.scales * np.diag(loss.basis))


@dataclass(frozen=True)
class _Path:
    """The `Solver`. Each replicate sets out from its own fit at the λ before."""

    exact: ProximalSolver

    def solve(self, weights: Array, grid: Grid, start: Array | None = None) -> Solutions:
        return self.solve_until(weights, grid, None)

    def solve_until(self, weights: Array, grid: Grid, most: int | None) -> Solutions:
        """A path stands still once `most` penalised terms have entered."""
        exact, model, loss = self.exact, self.exact.model, self.exact.loss

        def solve_at(point: Point, last: Solutions | None) -> Solutions:
            # A user's loss may have several minima, and the one meant is that near the full fit.
            near = last if last and model.table.design is not None else exact.full_fit(point)
            starts = np.broadcast_to(near.coefficients[:, 0], (len(weights), len(loss.centre)))
            return exact.at(point).minimise(weights, starts, model.family.can_diverge)

        return walked(solve_at, grid, model.factors, most).mapped(loss.centre, loss.basis)


@dataclass(frozen=True)
class _Penalised:
    """A loss plus `lam` times a penalty, as `newton` needs it. The derivatives are the loss's."""

    loss: Derivatives
    term: PenaltyTerm
    lam: float

    def minimise(self, weights: Array, start: Array, can_diverge: bool) -> Solutions:
        start = self.shrunk(1e-100, self.scales(weights), start)[0]  # into the penalty's domain
        held = np.diag((self.term.scales > 0) * float(self.lam > 0))
        return newton(self, weights, start, can_diverge, step=self.step, held=held)

    def scales(self, weights: Array) -> Array:
        scales = self.term.load(self.loss.objective.normalised(weights))
        return np.broadcast_to(scales, (len(weights), len(self.term.scales)))

    def shrunk(self, size: float, scales: Array, delta: Array) -> tuple[Array, Array]:
        return self._in_blocks(shrunk, size, scales, delta)

    def evaluate(self, delta: Array, weights: Array) -> tuple[Array, Array, Array]:
        values, gradients, hessians = self.loss.evaluate(delta, weights)
        # Rounding can leave δ just outside a constraint, where the penalty is infinite.
        inside, penalties = self.shrunk(1e-100, self.scales(weights), delta)
        allowed = np.isclose(inside, delta, 1e-9, 1e-9).all(axis=1)
        return np.where(allowed, values + self.lam * penalties, np.inf), gradients, hessians

    def information(self, weights: Array) -> Array:
        return self.loss.information(weights)

    def step(
        self, hessians: Array, damping: Array, gradients: Array, delta: Array, weights: Array
    ) -> tuple[Array, Array, Array]:
        """As `newton_step`."""
        identity, scales = np.eye(delta.shape[1]), self.scales(weights)
        hessians = hessians + damping[:, None, None] * identity
        # With more terms than rows H is singular. Curvature on the zeros alone moves no optimum.
        for added in (1e-3, 1.0, 1e2):
            zeros = ~exceeds(hessians, 1e-9)[:, None] & (delta == 0) & (scales > 0) & (self.lam > 0)
            hessians += added * zeros[:, None] * identity
        ends, reached = self._in_blocks(model_minima, self.lam, scales, hessians, gradients, delta)
        sound = reached & exceeds(hessians, 0.0)
        steps = np.where(sound[:, None], ends - delta, 0)
        return steps, np.einsum("bi,bij,bj->b", steps, hessians, steps), sound

    def _in_blocks(self, function: Any, size: float, *stacks: Array) -> Any:
        count = int(np.clip(2**12 // len(self.term.scales) ** 2, 1, 32))
        term = replace(self.term, z_scores=None)
        return in_blocks(partial(function, term, np.float64(size)), count, *stacks)
