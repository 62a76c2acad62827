"""The exact solver of a model with a random intercept: Newton's method, on a compiled kernel."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.families.random_intercept import MOST_NODES, RandomIntercept
from genboot.model.model import Model
from genboot.solvers.exact import generic_vectors
from genboot.solvers.interface import Solutions, Solver, Status
from genboot.solvers.matrices import solve_shifted
from genboot.solvers.smooth.full_fit import FullFit, Separation, full_fit_of
from genboot.solvers.smooth.marginal_derivatives import MarginalDerivatives
from genboot.solvers.smooth.newton import newton, newton_step
from genboot.solvers.smooth.objective import Objective
from genboot.solvers.smooth.solver import SmoothSolver
from genboot.weights import Grid, Point, Sampler


class RandomInterceptSolver(SmoothSolver):
    """The gradient in the intercept's standard deviation s is always 0 at s = 0.

    So no fit sets out from near there, and Newton's method accepts it only as a minimum. With
    groups of very different sizes there can be two minima, so several starts are compared.
    """

    @staticmethod
    def supports(model: Model) -> bool:
        return type(model.family) is RandomIntercept and model.penalty is None

    def full_fit(self, point: Point) -> FullFit:
        return self._full_fit

    def quick_derivatives(self, point: Point) -> MarginalDerivatives:
        return self._fewest_nodes

    @property
    def gradient_cost(self) -> float:
        return 0.6 * super().gradient_cost

    def fit_cost(self, n_points: int) -> float:
        return 3 * self.gradient_cost

    def _loses_directions(self, sampler: Sampler, kept_share: float) -> bool:
        """The fixed terms can be lost just as they would be without the random intercept."""
        model: Any = self.model
        factors = np.zeros(model.design().shape[1])
        fixed = SmoothSolver(model.altered(family=model.family.conditional, factors=factors))
        few = self._loss.losses.replicated.sum() < 1 / kept_share
        return few or fixed._loses_directions(sampler, kept_share)

    def _solver(self, sampler: Sampler | None, grid: Grid, tolerance: float) -> Solver:
        fit, family, (_, _, information) = self._full_fit, self.model.family, self._start
        derivatives: Any = self._fewest_nodes if sampler else fit.derivatives
        row = fit.objective.basis[-family.n_scales]
        clear = fit.objective.centre[-family.n_scales] > 4.5 * np.sqrt(
            abs(row @ fit.covariance @ row)
        )
        others = () if clear and information.max() < 0.2 * information.sum() else self._other_starts
        # A loose goal relies on the Hessian, which is rough where all the nodes are needed.
        goal = tolerance / 2 * (derivatives.losses.n_nodes < MOST_NODES)
        return _Newton(derivatives, family.n_scales, self._least, others, family.can_diverge, goal)

    @cached_property
    def _loss(self) -> Objective:
        return Objective.of(self.model, Point(0.0, 0.0))

    @cached_property
    def _start(self) -> tuple[Array, Array, Array]:
        """Rough terms, a basis for them, and each group's information about its intercept."""
        model: Any = self.model
        family, rows, p = model.family.conditional, self._loss.losses, model.design().shape[1]
        linear, shares = family.start(rows.response), self._loss.weights[rows.order]
        fit, basis = (shares * (linear - rows.offset)) @ rows.design, np.linalg.inv(rows.basis)
        spread = np.sqrt(shares @ (linear - rows.offset - rows.design @ fit) ** 2)
        spread = spread if family.quadratic else 1.0
        information = rows.counts * family.variance(family.mean(linear)) / spread**2
        start = np.append(basis[:p, :p] @ fit, [0.7 * spread] * model.family.n_scales)
        return start, basis * spread, np.add.reduceat(information, rows.bounds[:-1])

    @property
    def _least(self) -> float:
        """About the least s that the data can tell from 0."""
        information = self._start[2]
        return float((2 / len(information)) ** 0.25 / np.sqrt(information.mean()))

    @property
    def _other_starts(self) -> tuple[float, ...]:
        """Values of s that suit the largest groups and the typical ones, if those differ."""
        largest, typical = self._start[2].max(), np.median(self._start[2][self._start[2] > 0])
        return (0.3 / np.sqrt(largest), 1.5 / np.sqrt(typical)) if largest > 5 * typical else ()

    @cached_property
    def _full_fit(self) -> FullFit:
        (start, _, _), k = self._start, self.model.family.n_scales
        starts = [start, *(_with_s(start, k, s) for s in self._other_starts)]
        fits = list(map(self._fit_from, starts))
        centres = np.array([fit.objective.centre for fit in fits])
        ones = np.ones((len(fits), len(self.model.rows)))
        fit = fits[MarginalDerivatives(self._loss).values_and_gradients(centres, ones)[0].argmin()]
        best = _sizes(fit.objective.centre, k, self._least)
        if (best * fit.objective.centre < 0).any():  # its scores must have the reported signs too
            fit = self._fit_from(np.where(best == 0, fit.objective.centre, best))
        fit.objective.centre[-k:] = best[-k:]
        return fit

    def _fit_from(self, start: Array) -> FullFit:
        near, point = self._loss.moved(start, self._start[1]), Point(0.0, 0.0)
        try:
            return full_fit_of(self.model, point, near)
        except Separation:
            raise
        except GenbootError:
            return full_fit_of(self.model, point, _carefully(near))

    @cached_property
    def _fewest_nodes(self) -> MarginalDerivatives:
        """The shortest rule that agrees with the longest as far out as replicates go."""
        objective, p = self._full_fit.objective, len(self.model.terms)
        probes = np.vstack([np.eye(p)[-1] * 4, generic_vectors(4, p)])
        probes = np.vstack([probes, -probes])
        weights = np.ones((len(probes), len(self.model.rows)))

        def with_nodes(count: int) -> MarginalDerivatives:
            losses = replace(objective.losses, n_nodes=min(count, objective.losses.n_nodes))
            return MarginalDerivatives(replace(objective, losses=losses))

        _, gradients, hessians = with_nodes(MOST_NODES).evaluate(probes, weights)
        for count in (4, 8, 12, 16):
            found = with_nodes(count).evaluate(probes, weights)
            if np.allclose(found[1], gradients, 0, 4e-4) and np.allclose(
                found[2], hessians, 0, 5e-3
            ):
                return with_nodes(count)
        return with_nodes(MOST_NODES)


@dataclass(frozen=True)
class _Newton:
    """The `Solver`. It sets out from one Newton step on the groups' derivatives at the full fit."""

    derivatives: MarginalDerivatives
    n_scales: int
    least: float
    other_starts: tuple[float, ...]
    can_diverge: bool
    goal: float  # after a last step of this squared length, the error is about a third of it

    def solve(self, weights: Array, grid: Grid, start: Array | None = None) -> Solutions:
        objective, k = self.derivatives.objective, self.n_scales
        gradients, hessians = self.derivatives.at_origin(weights)
        steps = solve_shifted(hessians, 0.0, -gradients)[0]
        steps[np.linalg.norm(steps, axis=1) > 3 * np.linalg.norm(gradients, axis=1)] = 0
        starts = objective.centre + steps @ objective.basis.T
        floors = np.append(self.least, objective.centre[starts.shape[1] - k + 1 :] / 2)
        starts[:, -k:] = np.maximum(starts[:, -k:], floors)
        fits = self._minimum(weights, starts)
        for s in (0, *self.other_starts) if self.other_starts else ():
            other = self._minimum(weights, _with_s(starts, k, s), at_zero=not s)
            better = self._values(other, weights) < self._values(fits, weights) - 1e-7
            better &= other.status[:, 0] != Status.UNCONVERGED
            fits = fits.replaced(better, other.taken(better))
        losses = objective.losses
        if (single := losses.by_group(weights) @ losses.replicated == 0).any():
            # With one row in every group, s cannot be told from a row's own variation.
            found = self._minimum(weights[single], _with_s(starts[single], k, 0), at_zero=True)
            lost = np.linalg.norm(objective.basis, axis=1) * (
                np.arange(len(steps.T))[::-1] < (k if k > 1 else np.inf)
            )
            directions = np.zeros((single.sum(), 3, len(lost)))
            directions[:, 0] = np.linalg.solve(objective.basis, lost)
            status = np.full_like(found.status, Status.PARTIAL)
            fits = fits.replaced(single, Solutions(found.coefficients, status, directions))
        fits = fits.mapped(objective.centre, objective.basis)
        signs = np.copysign(1, fits.coefficients[fits.status == Status.PARTIAL])
        fits.directions[..., -k:] *= signs[:, None, -k:]
        return replace(fits, coefficients=_sizes(fits.coefficients, k, self.least))

    def _minimum(self, weights: Array, starts: Array, at_zero: bool = False) -> Solutions:
        """In δ, from starts in the terms' own units. With `at_zero`, s is held at 0."""
        objective, derivatives = self.derivatives.objective, self.derivatives
        start = np.linalg.solve(objective.basis, (starts - objective.centre).T).T
        s = objective.basis[-self.n_scales]
        if at_zero:
            stiff = 1e8 * np.outer(s, s) / (s @ s)
            return newton(
                derivatives,
                weights,
                start,
                self.can_diverge,
                step=lambda H, *rest: newton_step(H + stiff, *rest),
            )
        fits = newton(derivatives, weights, start, self.can_diverge, self.goal)
        near = np.abs(fits.coefficients[:, 0] @ s + objective.centre[-self.n_scales]) < self.least
        if self.goal and near.any():  # the loss is flatter there, so they go on to the end
            rest = newton(derivatives, weights[near], fits.coefficients[near, 0], self.can_diverge)
            fits = fits.replaced(near, rest)
        if (stuck := fits.status[:, 0] == Status.UNCONVERGED).any():
            careful = MarginalDerivatives(_carefully(objective))
            again = np.linalg.solve(objective.basis, _with_s(0 * s, self.n_scales, self.least))
            starts = np.tile(again, (stuck.sum(), 1))  # just beyond the full fit
            fits = fits.replaced(stuck, newton(careful, weights[stuck], starts, self.can_diverge))
        return fits

    def _values(self, fits: Solutions, weights: Array) -> Array:
        return self.derivatives.values_and_gradients(fits.coefficients[:, 0], weights)[0]


def _carefully(objective: Objective) -> Objective:
    """For a large s, where the integrands are so skewed that the kernel's Hessian misleads."""
    return replace(
        objective, losses=replace(objective.losses, n_nodes=MOST_NODES, differences=True)
    )


def _with_s(theta: Array, n_scales: int, s: float) -> Array:
    moved = theta.copy()
    moved[..., -n_scales] = s
    return moved


def _sizes(theta: Array, n_scales: int, least: float) -> Array:
    """With the standard deviations' signs dropped, and rounding error about 0 removed."""
    sizes = np.abs(theta[..., -n_scales:])
    sizes[..., 0] *= sizes[..., 0] > 1e-5 * least
    return np.concatenate([theta[..., :-n_scales], sizes], axis=-1)
