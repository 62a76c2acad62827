"""The exact solver of a model with a random intercept: Newton's method, on a compiled kernel."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.families.random_intercept import MOST_NODES, RandomIntercept
from genboot.model.model import Model
from genboot.solvers.exact import generic_vectors
from genboot.solvers.interface import Solutions, Solver, Status
from genboot.solvers.matrices import solve_shifted
from genboot.solvers.smooth.full_fit import FullFit, full_fit_of
from genboot.solvers.smooth.marginal_derivatives import MarginalDerivatives
from genboot.solvers.smooth.newton import newton
from genboot.solvers.smooth.objective import Objective
from genboot.solvers.smooth.solver import SmoothSolver
from genboot.weights import Grid, Point, Sampler


class RandomInterceptSolver(SmoothSolver):
    """The gradient in the intercept's standard deviation s is always 0 at s = 0.

    So no fit sets out from near there, and Newton's method accepts it only as a minimum.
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
        fixed = model.altered(family=model.family.given, factors=np.zeros(model.design().shape[1]))
        return SmoothSolver(fixed)._loses_directions(sampler, kept_share)

    def _solver(self, sampler: Sampler | None, grid: Grid, tolerance: float) -> Solver:
        derivatives: Any = self._fewest_nodes if sampler else self._full_fit.derivatives
        family = self.model.family
        return _Newton(derivatives, family.n_scales, self._start[2], family.can_diverge, tolerance)

    @cached_property
    def _start(self) -> tuple[Array, Array, float]:
        """Rough terms, a basis for them, and about the least s that the data can tell from 0."""
        model: Any = self.model
        given, k, matrix = model.family.given, model.family.n_scales, model.design()
        loss = Objective.of(model, Point(0.0, 0.0))
        rows, basis = loss.losses, np.linalg.inv(loss.losses.basis)
        linear, shares = given.start(rows.response), loss.weights[rows.order]
        fit = (shares * (linear - rows.offset)) @ rows.design
        spread = np.sqrt(shares @ (linear - rows.offset - rows.design @ fit) ** 2)
        spread = spread if given.quadratic else 1.0
        information = rows.counts @ given.variance(given.mean(linear)) / spread**2
        n_groups = len(rows.bounds) - 1
        least = (2 / n_groups) ** 0.25 * np.sqrt(n_groups / information)
        start = np.append(basis[: matrix.shape[1], : matrix.shape[1]] @ fit, [0.7 * spread] * k)
        return start, basis * spread, float(least)

    @cached_property
    def _full_fit(self) -> FullFit:
        (start, basis, least), k = self._start, self.model.family.n_scales
        loss = Objective.of(self.model, Point(0.0, 0.0))
        for _ in range(2):
            fit = full_fit_of(self.model, Point(0.0, 0.0), loss.moved(start, basis))
            start = _sizes(fit.objective.centre, k, least)
            if np.array_equal(start, fit.objective.centre):
                break
        if fit.objective.centre[-k] and not start[-k]:
            fit.objective.centre[-k] = 0
        return fit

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
    can_diverge: bool
    tolerance: float

    def solve(self, weights: Array, grid: Grid, start: Array | None = None) -> Solutions:
        objective, k = self.derivatives.objective, self.n_scales
        centre, basis = objective.centre, objective.basis
        gradients, hessians = self.derivatives.at_origin(weights)
        steps = solve_shifted(hessians, 0.0, -gradients)[0]
        steps[np.linalg.norm(steps, axis=1) > 3 * np.linalg.norm(gradients, axis=1)] = 0
        moves = steps @ basis.T
        floors = np.append(self.least, centre[len(centre) - k + 1 :] / 2)
        moves[:, -k:] = np.maximum(moves[:, -k:], floors - centre[-k:])
        start = np.linalg.solve(basis, moves.T).T
        # After a last step of this squared length, the error is about a third of it.
        fits = newton(self.derivatives, weights, start, self.can_diverge, goal=self.tolerance / 2)
        near = np.abs(fits.coefficients[:, 0] @ basis[-k] + centre[-k]) < self.least
        if self.tolerance and near.any():  # the loss is flatter there, so they go on to the end
            rest = newton(
                self.derivatives, weights[near], fits.coefficients[near, 0], self.can_diverge
            )
            fits = fits.replaced(near, rest)
        if (stuck := fits.status[:, 0] == Status.UNCONVERGED).any():  # too few nodes, that far out
            losses = replace(objective.losses, n_nodes=MOST_NODES)
            precise = MarginalDerivatives(replace(objective, losses=losses))
            restart = np.linalg.solve(basis, np.pad(floors, (len(centre) - k, 0)))
            starts = np.tile(restart, (stuck.sum(), 1))
            fits = fits.replaced(stuck, newton(precise, weights[stuck], starts, self.can_diverge))
        fits = fits.mapped(centre, basis)
        fits.directions[..., -k:] *= np.sign(fits.coefficients[fits.status == Status.PARTIAL])[
            :, None, -k:
        ]
        return replace(fits, coefficients=_sizes(fits.coefficients, k, self.least))


def _sizes(theta: Array, n_scales: int, least: float) -> Array:
    """With the standard deviations' signs dropped, and rounding error about 0 removed."""
    sizes = np.abs(theta[..., -n_scales:])
    sizes[..., 0] *= sizes[..., 0] > 1e-5 * least
    return np.concatenate([theta[..., :-n_scales], sizes], axis=-1)
