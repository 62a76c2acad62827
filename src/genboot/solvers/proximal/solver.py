"""Newton's method with proximal steps, along a path of λ."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.limits import MAX_UNPENALISED_TERMS
from genboot.model.model import Model
from genboot.solvers.exact import OUTER_TOLERANCE, ExactSolver, Fit, generic_vectors
from genboot.solvers.interface import Solutions, Solver, Status
from genboot.solvers.matrices import exceeds
from genboot.solvers.proximal.norms import NormSteps
from genboot.solvers.proximal.step import ProxSteps
from genboot.solvers.smooth.derivatives import Derivatives
from genboot.solvers.smooth.full_fit import derivatives_of
from genboot.solvers.smooth.newton import newton
from genboot.solvers.smooth.objective import Objective
from genboot.solvers.smooth.penalty_term import PenaltyTerm
from genboot.solvers.walk import walked
from genboot.weights import Grid, Point, Sampler

_GOAL = 1e-10  # the squared length of a last step, in standard errors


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
        ones, total = np.ones((1, len(self.model.rows))), self.loss.weights.sum()
        loss, scales = self.at(Point(1.0, self.eta)).loss, self.loaded(ones)[:, ones.size :]
        gradient = loss.evaluate(self._standardised[1][None], ones)[1]
        high = 1e4 * np.max((1 + abs(gradient[scales > 0])) / scales[scales > 0])
        solved = self.full_fit(Point(high / total, self.eta))
        self.require_estimate(solved, high / total)
        null = solved.coefficients[0]
        gradient = loss.evaluate(null, ones)[1] * (scales > 0)
        return float(self._steps.least_lambda(scales, null, gradient, high) / total * (1 + 1e-6))

    def loaded(self, weights: Array) -> Array:
        """Weights (B, n), and after them the penalty's scales (B, p) under those weights."""
        scales = self._standardised[2].load(self.loss.normalised(weights))
        return np.hstack([weights, np.broadcast_to(scales, (len(weights), len(self.loss.centre)))])

    @property
    def loss(self) -> Objective:
        """The objective without its penalty, in δ."""
        return self._standardised[0]

    def at(self, point: Point) -> _Penalised:
        """The objective at one λ and η."""
        loss, _, term = self._standardised
        if point.eta not in self._derivatives:
            derivatives = derivatives_of(loss.at(point))
            self._derivatives[point.eta] = derivatives.for_replicates(self.design)
        lam = point.lam * loss.weights.sum()
        return _Penalised(self._derivatives[point.eta], self._steps, term.scales > 0, lam)

    def full_fit(self, point: Point) -> Solutions:
        """The fit to the full data, in δ."""
        if point not in self._fits:
            ones, start = (
                self.loaded(np.ones((1, len(self.model.rows)))),
                self._standardised[1][None],
            )
            self._fits[point] = self.at(point).minimise(ones, start, self.model.family.can_diverge)
        return self._fits[point]

    def _solver(self, sampler: Sampler | None, grid: Grid, tolerance: float) -> Solver:
        # Newton's last step leaves an error of about its own squared length.
        return _Path(self, max(_GOAL, min(tolerance, OUTER_TOLERANCE) / 10))

    @cached_property
    def _steps(self) -> NormSteps | ProxSteps:
        term = self._standardised[2]
        if norms := term.traced.penalty.norms(len(term.scales)):
            return NormSteps.of(norms, term.scales == 0)
        return ProxSteps(replace(term, z_scores=None))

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
    goal: float

    def solve(self, weights: Array, grid: Grid, start: Array | None = None) -> Solutions:
        return self.solve_until(weights, grid, None)

    def fold_width(self, lambdas: Array) -> int:
        """How many folds to take together, where each alone would mostly wait for Python."""
        return 10 if 0.01 < self.exact.fit_cost(len(lambdas)) < 5e-3 * len(lambdas) else 1

    def solve_until(self, weights: Array, grid: Grid, most: int | None) -> Solutions:
        """A path stands still once `most` penalised terms have entered."""
        exact, model, loss = self.exact, self.exact.model, self.exact.loss
        loaded = exact.loaded(weights)

        path: list[tuple[Point, Solutions]] = []

        def solve_at(point: Point, last: Solutions | None) -> Solutions:
            # A user's loss may have several minima, and the one meant is that near the full fit.
            if last is None or model.table.design is None:
                starts = exact.full_fit(point).coefficients[:, 0].repeat(len(weights), axis=0)
            else:
                starts = _extrapolated(path[-2:], point)
            solved = exact.at(point).minimise(loaded, starts, model.family.can_diverge, self.goal)
            path.append((point, solved))
            return solved

        return walked(solve_at, grid, model.factors, most).mapped(loss.centre, loss.basis)


def _extrapolated(path: list[tuple[Point, Solutions]], point: Point) -> Array:
    """(B, p) the last fits, moved on along the line from those before, and stopped at 0."""
    (first, before), (second, last) = path[0], path[-1]
    starts, gap = last.coefficients[:, 0], first.lam - second.lam
    if not (first.eta == point.eta and 0 < second.lam - point.lam < 2 * gap):
        return starts
    moved = starts + (starts - before.coefficients[:, 0]) * ((second.lam - point.lam) / gap)
    solved = (before.status == Status.SOLVED) & (last.status == Status.SOLVED)
    return np.where(solved, moved * (moved * starts > 0), starts)


@dataclass(frozen=True)
class _Penalised:
    """A loss plus `lam` times a penalty, as `newton` needs it. The derivatives are the loss's.

    Its weights are those of `ProximalSolver.loaded`.
    """

    loss: Derivatives
    steps: NormSteps | ProxSteps
    penalised: Array
    lam: float

    def minimise(
        self, loaded: Array, start: Array, can_diverge: bool, goal: float = _GOAL
    ) -> Solutions:
        start = self.steps.inside(self._split(loaded)[1], start)
        held = np.diag(self.penalised * float(self.lam > 0))
        return newton(self, loaded, start, can_diverge, goal, self.step, held)

    def evaluate(self, delta: Array, loaded: Array) -> tuple[Array, Array, Array]:
        weights, scales = self._split(loaded)
        values, gradients, hessians = self.loss.evaluate(delta, weights)
        with np.errstate(invalid="ignore"):  # outside a constraint, at a λ of 0
            return values + self.lam * self.steps.values(scales, delta), gradients, hessians

    def information(self, loaded: Array) -> Array:
        return self.loss.information(self._split(loaded)[0])

    def step(
        self, hessians: Array, damping: Array, gradients: Array, delta: Array, loaded: Array
    ) -> tuple[Array, Array, Array]:
        """As `newton_step`."""
        identity, scales = np.eye(delta.shape[1]), self._split(loaded)[1]
        hessians = hessians + damping[:, None, None] * identity
        # With more terms than rows H is singular. Curvature on the zeros alone moves no optimum.
        zeros, definite = (delta == 0) & self.penalised & (self.lam > 0), np.ones(len(delta), bool)
        for added in (1e-3, 1.0, 1e2):
            if not (flat := ~exceeds(hessians, 1e-9)).any():
                break
            hessians += added * (flat[:, None] & zeros)[:, None] * identity
        else:
            definite = exceeds(hessians, 0.0)
        ends, reached = self.steps.minima(self.lam, scales, hessians, gradients, delta)
        sound = reached & definite
        steps = np.where(sound[:, None], ends - delta, 0)
        return steps, np.vecdot(steps, (hessians @ steps[..., None])[..., 0]), sound

    def _split(self, loaded: Array) -> tuple[Array, Array]:
        return loaded[:, : -len(self.penalised)], loaded[:, -len(self.penalised) :]
