"""Poisson regression with absorbed effects: Newton's method on the profile likelihood."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from genboot.arrays import Array
from genboot.design.effects import Effects
from genboot.errors import GenbootError, listed
from genboot.families.glm import Poisson
from genboot.model.absorbed import informative_weights
from genboot.model.model import Model
from genboot.solvers.interface import Solutions, Solver, Status
from genboot.solvers.smooth.newton import newton
from genboot.solvers.within.poisson_kernels import fit_effects, profile
from genboot.solvers.within.solver import WithinFit, WithinSolver, relative, whitening
from genboot.weights import Grid, Sampler


@dataclass(frozen=True, eq=False)
class _Profile:
    """The loss at the slopes `centre + basis @ δ`, and the `Solver` that minimises it.

    Attributes:
        columns: (p, n) the change in each row's log mean with δ, apart from the effects.
        own: (n,) the model's weights, times a constant that sets the loss's scale.
        baseline: (n,) the means at δ = 0.
        goal: As for `newton`.
    """

    effects: Effects
    columns: Array
    own: Array
    response: Array
    baseline: Array
    centre: Array
    basis: Array
    goal: float = 1e-14

    def evaluate(self, delta: Array, weights: Array) -> tuple[Array, Array, Array]:
        data = self.columns, self.own, self.response, self.baseline, delta, relative(weights)
        arrays = (np.require(array, float, ["C", "W"]) for array in data)
        return profile(self.effects.codes, self.effects.layout, *arrays)

    def information(self, weights: Array) -> Array:
        return self.evaluate(np.zeros((len(weights), len(self.centre))), weights)[2]

    def solve(self, weights: Array, grid: Grid, start: Array | None = None) -> Solutions:
        solved = newton(self, weights, np.zeros((len(weights), len(self.centre))), True, self.goal)
        return Solutions.side_by_side([solved.mapped(self.centre, self.basis)] * len(grid))

    def moved(self, delta: Array) -> _Profile:
        """About another δ, with its effects fitted and with the identity as its Hessian."""
        means = self.own * self.baseline * np.exp((delta @ self.columns) * (self.own > 0))
        counts = self.own * self.response
        if np.isnan(fit_effects(self.effects.codes, self.effects.layout, counts, means)):
            raise _unconverged()
        baseline = means / np.where(self.own > 0, self.own, 1)
        moved = replace(self, baseline=baseline, centre=self.centre + self.basis @ delta)
        return moved.whitened(means)

    def whitened(self, weights: Array) -> _Profile:
        """With columns that are orthonormal under these weights, and orthogonal to the effects."""
        columns = self.effects.residuals(self.columns.T, weights)
        transform = whitening(columns, weights)
        return replace(self, columns=transform.T @ columns.T, basis=self.basis @ transform)

    def rescaled(self, error: float) -> _Profile:
        """With this distance as the unit of δ, and the same Hessian."""
        columns, basis = self.columns * error, self.basis * error
        return replace(self, columns=columns, basis=basis, own=self.own / error**2)

    def as_fit(self) -> WithinFit:
        """At δ = 0, where the scores sum to Newton's step."""
        scores = self.columns.T * (self.own * (self.response - self.baseline))[:, None]
        leverages = self.own * self.baseline * np.sum(self.columns**2, axis=0)
        return WithinFit(self.centre, self.basis, scores, leverages)


class AbsorbedPoissonSolver(WithinSolver):
    """Effects that run off to minus infinity take their rows with them, and fail no slope."""

    @staticmethod
    def supports(model: Model) -> bool:
        return bool(model.absorbed) and type(model.family) is Poisson

    @cached_property
    def full_fit(self) -> WithinFit:
        return self._profile.as_fit()

    def information(self, weights: Array) -> Array:
        return self._profile.information(weights)

    def efficient_scores(self, term: int, null: float) -> Array:
        from genboot.solvers.smooth.restricted import restricted_fit

        full, ones = self._profile, np.ones((1, len(self.model.rows)))
        delta = restricted_fit(full, ones, True, full.basis[term], null - full.centre[term])
        if delta is not None:
            with suppress(GenbootError, np.linalg.LinAlgError):  # the null may be far out
                there = full.moved(delta).as_fit()
                return there.scores @ there.basis[term]
        return np.nan * ones[0]

    def fit_cost(self, n_points: int) -> float:
        p, n_factors = len(self.model.terms), len(self.model.absorbed)
        return 4 * (self.effects.cost(p + 10 * (n_factors - 1)) + 3e-9 * len(self.model.rows))

    def _solver(self, sampler: Sampler | None, grid: Grid, tolerance: float) -> Solver:
        # After a last step of this squared length, the error is well below it.
        return replace(self._profile, goal=max(tolerance * self._least_error / 4, 1e-14))

    @cached_property
    def _least_error(self) -> float:
        """The smallest standard error of a term, as a distance in δ, but at most 1."""
        fit, units = self.full_fit, self.model.units
        variances = np.diag(units.covariance(units.centred(fit.scores @ fit.basis.T)))
        return float(np.sqrt(min(1, (variances / np.sum(fit.basis**2, axis=1)).min())))

    @cached_property
    def _profile(self) -> _Profile:
        """About the full fit, with δ in standard errors."""
        model, (n, p) = self.model, self.model.design().shape
        own = informative_weights(model.table, model.family, model.response, model.weights)
        own, offset = own / own.mean(), np.zeros(n) if model.offset is None else model.offset
        # The effects take up any constant, so neither scale changes the slopes.
        response = model.response / np.average(model.response, weights=own)
        baseline = np.exp(self.effects.residuals(offset[:, None], own)[:, 0] * (own > 0))
        start = np.zeros(p), np.eye(p)
        current = _Profile(self.effects, model.design().T, own, response, baseline, *start)
        current = current.whitened(own)
        for attempt in range(6):
            solved = newton(current, np.ones((1, n)), np.zeros((1, p)), True)
            delta, status = solved.coefficients[0, 0], solved.status[0, 0]
            if status == Status.PARTIAL:
                raise self._no_estimate(current.basis, solved.directions[0])
            if attempt and status == Status.SOLVED and np.linalg.norm(delta) < 1e-7:
                return current
            current = current.moved(delta)
            current = current.rescaled(current.as_fit().error(model.units))
        raise _unconverged()

    def _no_estimate(self, basis: Array, directions: Array) -> GenbootError:
        involved = np.abs(directions @ basis.T) > 1e-3 * np.linalg.norm(basis, axis=1)
        return GenbootError(
            "There is separation in the full data: with the absorbed effects, "
            f"{listed(np.array(self.model.terms)[involved.any(axis=0)])} has no finite estimate, "
            "as when every count is 0 where an indicator is 1. Leave out the term and those rows."
        )


def _unconverged() -> GenbootError:
    return GenbootError(
        "The fit to the full data did not converge. Check for extreme values, and that an offset "
        "is the log of the exposure."
    )
