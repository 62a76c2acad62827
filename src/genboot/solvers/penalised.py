"""The exact solver of a Gaussian, binomial or Poisson model with a lasso, ridge or elastic net."""

from functools import cached_property

import numpy as np

from genboot.arrays import Array
from genboot.errors import GenbootError, listed
from genboot.limits import MAX_UNPENALISED_TERMS
from genboot.model.model import Model
from genboot.solvers.exact import ExactSolver, Fit, generic_vectors
from genboot.solvers.interface import Solutions, Solver, Status
from genboot.solvers.path import PathSolver
from genboot.weights.sampler import Sampler


def column_scales(model: Model) -> tuple[Array, Array, Array]:
    """Each column's mean (0 without an intercept), its size about that, and its spread."""
    design, shares = model.design(), model.weights / model.weights.sum()
    origin = design[np.argmax(shares)]
    centred = design - origin  # which leaves a constant column exactly zero
    shift = shares @ centred
    centred -= shift
    spread = np.sqrt(np.einsum("i,ij,ij->j", shares, centred, centred))
    mean = (origin + shift) * model.intercept
    mean[: int(model.intercept)] = 0
    size = np.hypot(spread, origin + shift - mean)
    return mean, np.where(size > 0, size, 1), spread


class PenalisedSolver(ExactSolver):
    """A `PathSolver` for a model, with the scales that procedures and generators need."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        assert model.elastic_net is not None
        self.net = model.elastic_net
        self.shares = model.weights / model.weights.sum()
        self.path = PathSolver(
            model.design(),
            model.response,
            model.weights,
            model.offset,
            model.family.name,
            model.intercept,
            self.net.l1_ratio,
            model.factors,
            self.net.standardize,
        )

    def solve(self, weights: Array, grid: Array, start: Array | None = None) -> Solutions:
        if not grid.all() and len(self.model.terms) > MAX_UNPENALISED_TERMS:
            raise GenbootError(
                f"lam = 0 is no penalty, and the limit without one is {MAX_UNPENALISED_TERMS:,} "
                "terms. Use a positive lam."
            )
        return self.path.solve(weights, grid)

    def for_resampling(self, sampler: Sampler, grid: Array, tolerance: float) -> Solver:
        return self.path  # it standardises each replicate anew, so no row is extreme for it

    def _solver(self, sampler: Sampler | None, grid: Array, tolerance: float) -> Solver:
        return self.path

    def fit(self, value: float) -> Fit:
        solved = self.solve(np.ones((1, len(self.shares))), np.array([value]))
        self._require_estimate(solved, value)
        estimate = solved.coefficients[0, 0]
        mean, size, _ = self.columns
        probes = generic_vectors(4, len(estimate)) * self.standard_error(estimate) / size
        probes[:, 0] -= probes @ mean
        smooth = self.net.l1_ratio == 0 and len(estimate) <= MAX_UNPENALISED_TERMS
        influence = (lambda: self._influence(estimate, value)) if smooth else None
        return Fit(estimate, probes, influence, next(iter(solved.directions), None))

    def seconds(self, n_values: int) -> float:
        n, p = len(self.shares), len(self.model.terms)
        active = min(n, p)
        if self.model.family.name == "gaussian" and p <= min(max(n, 64), 600):
            factorings = 1 if self.net.l1_ratio == 1 else n_values
            work = n * p * (p + 40) / 50 + factorings * p * p * (p + 100) / 40 + 5 * n_values * p
        else:
            passes = (3 + n_values * (3 if p < n else 1)) * (1 if self.model.sparse else 3)
            work = passes * n * (p + 20) / 5 + n * active**2 / 40 + n * p
        return 0.5e-9 * (work + 5000)

    @cached_property
    def columns(self) -> tuple[Array, Array, Array]:
        return column_scales(self.model)

    def linear(self, estimate: Array) -> Array:
        """The rows' linear predictors."""
        offset = self.model.offset
        return self.model.design() @ estimate + (0 if offset is None else offset)

    def curvature(self, fitted: Array) -> Array:
        """The loss's second derivative where the fitted means are these."""
        name = self.model.family.name
        if name == "gaussian":
            return np.ones_like(fitted)
        return fitted * (1 - fitted) if name == "binomial" else fitted

    def standard_error(self, estimate: Array) -> float:
        """The standard error of a standardised column's coefficient, were the others known."""
        model = self.model
        fitted = model.family.mean(self.linear(estimate))
        noise = np.sqrt(self.shares @ (model.response - fitted) ** 2)
        noise = max(noise, 1e-6 * model.response.std())
        count = max(len(fitted), model.units.sizes.sum())
        return float(noise / np.sqrt(count) / (self.shares @ self.curvature(fitted)))

    def _influence(self, estimate: Array, lam: float) -> Array:
        """A ridge fit's derivative in each weight, which moves the columns' spreads as well."""
        model, (mean, size, spread) = self.model, self.columns
        standard = (model.design() - mean) / size
        fitted = model.family.mean(self.linear(estimate))
        ridge = lam * model.factors / size**2
        variance = own = np.ones(len(size))
        if self.net.standardize:
            variance = spread**2
            own = (model.design() - self.shares @ model.design()) ** 2
        hessian = (standard.T * (self.shares * self.curvature(fitted))) @ standard
        hessian += np.diag(ridge * variance)
        scores = standard * (model.response - fitted)[:, None] - ridge * own * size * estimate
        if self.net.standardize:
            held = (spread == 0) & (model.factors > 0)
            hessian[held], hessian[:, held], scores[:, held] = 0, 0, 0
        moves = (self.shares[:, None] * scores) @ np.linalg.pinv(hessian, hermitian=True) / size
        moves[:, 0] -= moves @ mean
        return moves

    def _require_estimate(self, solved: Solutions, lam: float) -> None:
        if solved.status[0, 0] == Status.UNCONVERGED:
            raise GenbootError(f"The fit at lam = {lam:g} did not converge. Use a larger lam.")
        if solved.status[0, 0] == Status.SOLVED:
            return
        undetermined, _, flat = solved.directions[0]
        terms = np.array(self.model.terms)
        remedy = "Give those terms a penalty factor above 0." if lam else "Use a positive lam."
        if undetermined.any():
            raise GenbootError(
                f"Without a penalty, {listed(terms[undetermined != 0])} cannot be told apart: they "
                f"are collinear, or there are fewer rows than terms. {remedy}"
            )
        linear = self.model.design() @ solved.directions[0, 1]
        if (np.abs(linear) > 1e-6 * np.abs(linear).max())[self.shares > 0].all():
            raise GenbootError(
                f"The data show separation: unpenalised, {listed(terms[flat != 0])} would run off "
                f"to infinity, and no row is left for the others. {remedy}"
            )
