"""Training problems for a penalised loss over the weights and a rectangle of λ and η."""

from abc import abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import eigh

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.generator.admm import AdmmTask, Shape, SmoothLoss, anchor_of, initial_blocks
from genboot.generator.audit import QUANTILE_LIMITS
from genboot.generator.interior import CheckLoss, InteriorTask
from genboot.generator.problem import TrainingProblem
from genboot.solvers import OUTER_TOLERANCE, ExactSolver
from genboot.solvers.penalised_quantile import PenalisedQuantileSolver
from genboot.solvers.proximal.solver import ProximalSolver
from genboot.solvers.proximal.step import metric_of
from genboot.solvers.smooth.full_fit import derivatives_of
from genboot.solvers.smooth.penalty_term import PenaltyTerm
from genboot.weights import Grid, Plan, Point
from genboot.xla import cast

_KNOTS = 9
_NEWTON_BLOCKS = 12
_MOST_TERMS = 300  # each knot holds two square matrices
_MOST_PRODUCTS = 2**26  # of two entries in a row, over all rows
# Coarser than `lasso.ANCHOR_STEP`, since two interpolations in a row must be exact in float32.
_ANCHOR_STEP = 2.0**-4
_FAR = 1e8  # of the response's scale; keeps wild responses within float32


class AdmmProblem(TrainingProblem):
    """What all losses share. A subclass describes its loss in its exact solver's coordinates b."""

    batch = 32

    @property
    @abstractmethod
    def _solver_frame(self) -> tuple[Array, Array]:
        """`centre` and `basis` in `θ = centre + basis @ b`. A penalised term is a multiple of b."""

    @abstractmethod
    def _derivatives(self, point: Point, fit: Array) -> tuple[Array, Array]:
        """The mean loss's Hessian (p, p) at a fit, and each row's part (n, p) of its gradient."""

    @abstractmethod
    def _task(self, units: Array, *shared: Any) -> AdmmTask:
        """The task, from its loss in the coordinates `b / units` and its other fields."""

    @abstractmethod
    def _blocks(self, rng: np.random.Generator, depth: int | None) -> dict[str, Array]:
        """The parameters before training, of so many blocks or else of the usual number."""

    @cached_property
    def _fits(self) -> Array:
        """(knots, p) the full-data fits b."""
        ones, (centre, basis) = np.ones((1, len(self.model.rows))), self._solver_frame
        solved = self.exact.solve(ones, self.domain.spread(_KNOTS))
        if solved.status.any():
            raise GenbootError("The fit fails at some λ in this range. Train on larger lambdas.")
        return np.linalg.solve(basis, (solved.coefficients[0] - centre).T).T

    def _moments(self, knot: int) -> tuple[Array, Array]:
        """The Hessian at a knot, and the variances (p,) of the gradient over resamples."""
        hessian, scores = self._derivatives(self.domain.spread(_KNOTS)[knot], self._fits[knot])
        return hessian, np.diag(self.model.units.covariance(self.model.units.centred(scores)))

    @cached_property
    def _middle(self) -> tuple[Array, Array, float]:
        """Each b's standard error, were the others known; the Hessian in those; and its unit."""
        hessian, variances = self._moments(len(self._fits) // 2)
        curvatures = np.abs(np.diag(hessian))
        curvatures = np.where(curvatures > 0, curvatures, curvatures.max() or 1.0)
        variance = float(np.mean(variances / curvatures)) or 1.0
        units = np.sqrt(variance / curvatures)
        return units, hessian * np.outer(units, units) / variance, variance

    @cached_property
    def _basis(self) -> Array:
        return self._solver_frame[1] * self._middle[0]

    @cached_property
    def _anchors(self) -> Array:
        anchors = np.round(self._fits / self._middle[0] / _ANCHOR_STEP) * _ANCHOR_STEP
        shape = len(self.domain.lam.spread(_KNOTS)), -1, anchors.shape[1]
        return anchors.reshape(shape).astype(np.float32)

    def _shape(self, knot: int, metric: Array) -> Shape:
        hessian, (units, _, unit) = self._moments(knot)[0], self._middle
        values, vectors = np.linalg.eigh(hessian * np.outer(units, units) / unit)
        # A replicate's rows may curve where the full fit's do not.
        hessian = (vectors * np.abs(values)) @ vectors.T + 1e-3 * np.eye(len(units))
        # ADMM does best with a penalty among the eigenvalues of the nonzero terms' Hessian.
        active = (np.abs(self._fits[knot]) > 1e-9 * units) | (metric == 0)
        values = np.linalg.eigvalsh(hessian[np.ix_(active, active)] if active.any() else hessian)
        usual = np.median(metric[metric > 0]) if metric.any() else 1.0
        rho = 0.5 * np.sqrt(values[0] * np.median(values)) / usual
        shares, vectors = eigh(hessian, hessian + rho * np.diag(metric))
        return Shape(hessian, vectors, shares, rho)

    @cached_property
    def task(self) -> AdmmTask:
        (units, _, unit), term = self._middle, PenaltyTerm.of(self.model)
        term = replace(term, scales=term.scales * np.diag(self._basis))
        metric = np.asarray(metric_of(term, term.scales)[1], float)
        shapes = zip(*(self._shape(k, metric) for k in range(len(self._fits))), strict=True)
        lam, eta, knots = self.domain.lam, self.domain.eta, self._anchors.shape[:2]
        task = self._task(
            units,
            term,
            self.model.weights / (unit * self.model.weights.sum()),
            self._anchors,
            Shape(*(np.reshape(column, knots + np.shape(column[0])) for column in shapes)),
            np.column_stack([np.log(np.maximum([lam.low, lam.high], 1e-300)), [eta.low, eta.high]]),
        )
        return cast(task, np.float32)

    def frame(self, point: Point) -> tuple[Array, Array]:
        position = self.domain.positions(Grid.of(*point)).astype(np.float32)[0]
        anchor = anchor_of(self._anchors, position).astype(float)
        return self._solver_frame[0] + self._basis @ anchor, self._basis

    def coordinates(self, fits: Array, grid: Grid) -> Array:
        """Along the Hessian's eigenvectors, leaving out those that the rows do not see."""
        values, vectors = np.linalg.eigh(self._middle[1])
        seen = values > 1e-10 * values.max()
        whitening = np.linalg.solve(self._basis.T, vectors[:, seen] * np.sqrt(values[seen]))
        return ((fits - self._solver_frame[0]) @ whitening).reshape(len(fits), -1)

    def least_spread(self) -> Array:
        return OUTER_TOLERANCE / self.limits.se * np.abs(np.diag(self._basis))

    def initial(self, rng: np.random.Generator) -> dict[str, Array]:
        return self._blocks(rng, None)

    def trainable(
        self,
        parameters: dict[str, Array],
        rng: np.random.Generator,
        width: int | None,
        depth: int | None,
    ) -> dict[str, Array]:
        if depth is None or depth == len(parameters["bias"]):
            return parameters
        return self._blocks(rng, depth)

    def training_cost(self) -> float:
        n_points = len(self.check_grid(self.plan, True))
        check = self.exact.fit_cost(n_points) + n_points * self.draw_cost()
        checks = (1 + self.plan.nested) * (self.n_validation + self.n_audit) * check
        return 6 + 200 * self.step_cost() + checks

    def cost(self, plan: Plan) -> float:
        """Training counts five times, so that a failed audit wastes little of a job's time."""
        return super().cost(plan) + 4 * self.training_cost()


class ProximalProblem(AdmmProblem):
    """A smooth loss with a penalty that is not smooth."""

    exact: ProximalSolver

    @staticmethod
    def supports(exact: ExactSolver, plan: Plan) -> bool:
        return isinstance(exact, ProximalSolver) and len(exact.model.terms) <= _MOST_TERMS

    @property
    def _solver_frame(self) -> tuple[Array, Array]:
        return self.exact.loss.centre, self.exact.loss.basis

    def _derivatives(self, point: Point, fit: Array) -> tuple[Array, Array]:
        loss, ones = self.exact.loss, np.ones((1, len(self.model.rows)))
        derivatives = derivatives_of(loss.at(point).moved(fit, None, 1 / loss.weights.sum()))
        return derivatives.evaluate(0 * fit[None], ones)[2][0], derivatives.scores()

    def _task(self, units: Array, *shared: Any) -> AdmmTask:
        return AdmmTask(SmoothLoss(self.exact.loss.moved(0 * units, np.diag(units))), *shared)

    @property
    def _variety(self) -> float:
        """Up to 1: how far a replicate's Hessian strays from the full fit's."""
        return (
            min(len(self.model.terms) * (1 + self.plan.nested) / self.model.units.count, 1) ** 0.5
        )

    @property
    def _n_blocks(self) -> int:
        return round(12 + 80 * self._variety)

    def _blocks(self, rng: np.random.Generator, depth: int | None) -> dict[str, Array]:
        controls = [np.log(0.8 - 0.4 * self._variety), 0, 0]
        return initial_blocks(rng, np.tile(controls, (depth or self._n_blocks, 1)), 3)

    def stage(self, parameters: dict[str, Array]) -> str:
        return "proximal steps on the data's score"

    def draw_cost(self) -> float:
        n, p = len(self.model.rows), len(self.model.terms)
        block = n * (self.model.family.row_cost + 2.5e-11 * p) + 1e-9 * p * (10 + 0.05 * p)
        return (self._n_blocks + 4) * block


class PenalisedQuantileProblem(AdmmProblem):
    """The check loss with an elastic net."""

    exact: PenalisedQuantileSolver
    limits = QUANTILE_LIMITS
    goal = 0.7
    learning_rate = 3e-2
    n_validation = 384
    n_audit = 1024

    @staticmethod
    def supports(exact: ExactSolver, plan: Plan) -> bool:
        n, p = len(exact.model.rows), len(exact.model.terms)
        return isinstance(exact, PenalisedQuantileSolver) and (n + p) * p * p <= _MOST_PRODUCTS

    @property
    def _solver_frame(self) -> tuple[Array, Array]:
        return self.exact.rows.centre, self.exact.rows.basis

    @property
    def _data(self) -> tuple[Array, Array]:
        rows, n = self.exact.rows, len(self.model.rows)
        return rows.design[:n], rows.response[:n]

    def _derivatives(self, point: Point, fit: Array) -> tuple[Array, Array]:
        """The density at the fit comes from a difference of quantiles (Siddiqui 1960)."""
        (design, response), shares, tau = self._data, self.exact.design.shares, point.eta
        residuals, reach = response - design @ fit, 0.7 * min(tau, 1 - tau, 0.4)
        low, high = np.quantile(residuals[shares > 0], [tau - reach, tau + reach])
        density = 2 * reach / (high - low) if high - low > 1e-9 else 1.0
        scores = shares * ((residuals < 0) - tau) * self.exact.rows.scale
        hessian = (design.T * shares) @ design * (density * self.exact.rows.scale)
        return hessian, scores[:, None] * design

    def _task(self, units: Array, *shared: Any) -> InteriorTask:
        (design, response), rows, model = self._data, self.exact.rows, self.model
        loss = CheckLoss(design * units * rows.scale, np.clip(response, -_FAR, _FAR) * rows.scale)
        penalty = np.outer([rows.l1_ratio, 1 - rows.l1_ratio], model.factors)
        fields: list[Any] = [*shared, *penalty, model.intercept]
        return InteriorTask(loss, *fields)

    def _blocks(self, rng: np.random.Generator, depth: int | None) -> dict[str, Array]:
        bias = np.tile(np.log([0.3, 0.03]), (depth or _NEWTON_BLOCKS, 1))
        return initial_blocks(rng, bias, 1) | {"log_gap": np.log([0.5])}

    def stage(self, parameters: dict[str, Array]) -> str:
        return "interior-point steps on the data"

    def draw_cost(self) -> float:
        n, p = len(self.model.rows), len(self.model.terms)
        return _NEWTON_BLOCKS * 1e-9 * ((n + p) * (15 + 0.015 * p * p) + 500 + 5 * p * p)
