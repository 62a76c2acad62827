"""The full-data fit, and the whitened coordinates around it in which every replicate is solved."""

from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np

from genboot.arrays import Array
from genboot.design.rank import (
    independent_columns,
    stacked_factor,
    triangular_factor,
)
from genboot.errors import GenbootError, listed
from genboot.model.model import Model
from genboot.solvers.interface import Status
from genboot.solvers.matrices import inverse_root
from genboot.solvers.smooth.cox_derivatives import CoxDerivatives
from genboot.solvers.smooth.derivatives import Derivatives, RowDerivatives
from genboot.solvers.smooth.linear_derivatives import LinearDerivatives
from genboot.solvers.smooth.marginal_derivatives import MarginalDerivatives
from genboot.solvers.smooth.newton import newton
from genboot.solvers.smooth.objective import Objective
from genboot.solvers.smooth.penalised_derivatives import PenalisedDerivatives
from genboot.solvers.smooth.vector_derivatives import VectorDerivatives, VectorRowDerivatives
from genboot.weights import Point
from genboot.xla import in_background

_KINDS = (
    MarginalDerivatives,
    CoxDerivatives,
    LinearDerivatives,
    VectorRowDerivatives,
    VectorDerivatives,
    PenalisedDerivatives,
    RowDerivatives,
    Derivatives,
)


class Separation(GenbootError):
    """The fit to the full data runs off to infinity, along `direction`."""

    direction: Array


@dataclass(frozen=True)
class FullFit:
    """An objective whose minimum is at δ = 0, with Hessian I and δ in standard errors on average.

    Attributes:
        covariance: The sandwich covariance of δ under the model's sampling design.
        largest_influence: One unit's largest share of the variance, in any direction.
    """

    derivatives: Derivatives
    covariance: Array
    largest_influence: float

    @property
    def objective(self) -> Objective:
        return self.derivatives.objective

    @property
    def least_error(self) -> float:
        """The smallest standard error of a term, as a distance in δ."""
        basis = self.objective.basis / np.abs(self.objective.basis).max(axis=1, keepdims=True)
        variances = np.sum(basis @ self.covariance * basis, axis=1) / np.sum(basis**2, axis=1)
        return float(np.sqrt(max(variances.min(), 0)))

    def influence(self) -> Array:
        """As `Fit.influence`."""
        values = self.derivatives.scores()
        bread = -self.objective.basis.T
        for first in range(0, len(values), 8192):  # in place, for large data
            values[first : first + 8192] @= bread
        return values


def derivatives_of(objective: Objective) -> Derivatives:
    """The quickest way that there is to differentiate the objective."""
    return next(kind for kind in _KINDS if kind.supports(objective))(objective)


def full_fit_of(model: Model, point: Point, near: Objective | None = None) -> FullFit:
    """Fit the full data, from scratch or from the fit at another point."""
    ones, origin = np.ones((1, len(model.rows)), np.float32), np.zeros((1, len(model.terms)))
    if near is not None:
        fit = _whitened(model, near.at(point))
    elif piloted := _piloted(model, point):
        if np.linalg.norm(piloted.derivatives.gradient(ones[0].astype(float))) < 1e-7:
            return piloted
        fit = piloted
        del piloted
    else:
        fit = _whitened(model, _rough_objective(model, point))
    from_loss = model.table.design is None
    for _ in range(8):
        solution = newton(fit.derivatives, ones, origin, model.family.can_diverge)
        delta, status = solution.coefficients[0, 0], solution.status[0, 0]
        if status == Status.PARTIAL and from_loss:
            _refuse_if_truly_flat(model, fit, delta, solution.directions[0])
        elif status == Status.PARTIAL:
            # One extreme row can make any other curvature look flat, so see whether the loss rises.
            way = solution.directions[0, 0] + solution.directions[0, 1]
            if _no_higher(fit, delta, way * (1 + abs(way @ delta)), 1e-6):
                _refuse(model, fit.objective.basis, solution.directions[0])
        if status == Status.SOLVED and np.linalg.norm(delta) < 1e-6:
            return replace(fit, derivatives=fit.derivatives.for_replicates(model.predictors))
        objective = fit.objective.moved(delta)
        del fit  # large data has room for only so many copies
        fit = _whitened(model, objective)
        del objective
        if from_loss and status != Status.UNCONVERGED:
            _require_a_minimum(model, fit)
    raise GenbootError(
        "The fit to the full data did not converge. Check for extreme values; for a custom loss, "
        "check that it is smooth and bounded below, and try another init."
    )


def _piloted(model: Model, point: Point) -> FullFit | None:
    """On large data, set out from the fit to a sample of the rows, and with its whitening."""
    stride = len(model.rows) // max(2**14, 100 * len(model.terms))
    if stride < 4 or model.predictors is None:
        return None
    # One row at random from each stretch, since panel data repeat with a period.
    firsts = np.arange(0, len(model.rows) - stride + 1, stride)
    thin = model.thinned(firsts + np.random.default_rng(0).integers(stride, size=len(firsts)))
    design = thin.predictors.beyond_baselines()  # type: ignore[union-attr]
    if np.ptp(thin.response) == 0 or not independent_columns(design, thin.weights).all():
        return None  # it missed a rare level
    try:
        pilot = full_fit_of(thin, point).objective
    except GenbootError:  # it missed a level's few events
        return None
    scale = stride * pilot.weights.sum()
    objective = Objective.of(model, point).moved(pilot.centre, pilot.basis / np.sqrt(stride), scale)
    # The sample has a finite fit, so the whole has, and a looser goal saves a pass over the rows.
    ones, origin = np.ones((1, len(model.rows)), np.float32), np.zeros((1, len(model.terms)))
    solution = newton(derivatives_of(objective), ones, origin, model.family.can_diverge, goal=1e-8)
    if solution.status.any():
        return None
    objective = objective.moved(solution.coefficients[0, 0])
    return _whitened(model, objective)


def _rough_objective(model: Model, point: Point) -> Objective:
    """Start near the answer, in coordinates that do not depend on the columns' units."""
    objective, p = Objective.of(model, point), len(model.terms)
    if family := model.family.vector:
        start = family.start(model.column_design, model.response)
        return objective.moved(start, np.linalg.inv(np.linalg.qr(objective.losses.basis, "r")))
    if (predictors := model.predictors) is None:
        # A costly loss takes seconds to compile, so what is needed later compiles meanwhile.
        ahead = Derivatives(objective.moved(model.source.init))
        in_background(ahead.information, np.ones((1, len(model.rows))))
        objective = objective.moved(_descended(objective, model.source.init))
        in_background(ahead.scores)
        derivatives = Derivatives(objective)
        hessian = derivatives.information(np.ones((1, len(model.rows))))[0]
        sizes = np.sqrt(np.abs(np.diag(hessian)))
        return objective.moved(np.zeros(p), np.diag(1 / np.where(sizes > 0, sizes, 1)))

    factor = triangular_factor(predictors.beyond_baselines(), objective.weights)
    if model.penalty is not None:  # its columns may be collinear
        sizes = np.linalg.norm(factor, axis=0)
        ridge = np.diag(np.where(sizes > 0, sizes, 1) * 1e-2 * (model.factors > 0))
        factor = stacked_factor(factor, ridge)
    objective = objective.moved(np.zeros(p), np.linalg.inv(factor))
    if model.family.linear is None:
        return objective
    goal = model.family.linear.start(model.response) - predictors.offset
    return objective.moved((objective.weights * goal) @ predictors.matrix @ objective.basis)


def _descended(objective: Objective, start: Array) -> Array:
    """From far away Newton's steps leap between valleys, where a line search keeps to one."""
    from scipy.optimize import minimize

    derivatives = Derivatives(objective)

    def function(theta: Array) -> tuple[float, Array]:
        value, gradient = derivatives.value_and_gradient(theta)
        finite = np.isfinite(value) and np.isfinite(gradient).all()
        return (float(value), gradient) if finite else (1e300, 0 * start)

    return minimize(function, start, jac=True, method="L-BFGS-B", options={"maxiter": 100}).x


def _whitened(model: Model, objective: Objective) -> FullFit:
    """Rescale so that the Hessian at δ = 0 is the identity and the mean sandwich variance is 1."""
    derivatives, (n, p) = derivatives_of(objective), (len(model.rows), len(model.terms))
    # On a first call, the two then compile together.
    at_origin = in_background(derivatives.evaluate, np.zeros((1, p)), np.ones((1, n)))
    scores = derivatives.scores()
    hessian = at_origin.result()[2][0]
    if not (np.isfinite(hessian).all() and np.isfinite(scores).all()):
        raise GenbootError(
            "The loss or its derivatives overflow. Rescale the response, and check that an "
            "offset is on the scale of the linear predictor (for counts, the log of the exposure)."
        )
    if not hessian.any() and model.predictors is None:
        raise GenbootError(
            "The loss has no curvature, as with an absolute value, and from_loss needs a smooth "
            "one. For absolute or check losses, use family='lad' or gb.Quantile."
        )
    if model.family.linear_tails:  # the loss may have no curvature in some direction
        hessian = hessian + 1e-3 * derivatives.information(np.ones((1, n)))[0]
    root = inverse_root(hessian, floor=1e-12)
    by_row = np.sum(root @ (scores.T @ scores) * root) / p / model.units.copies.max()
    scores = model.units.centred(scores)
    meat = root @ model.units.covariance(scores) @ root
    whitening = root @ inverse_root(meat, floor=1e-12)
    parts = (scores[first : first + 8192] @ whitening for first in range(0, len(scores), 8192))
    with np.errstate(all="ignore"):  # a perfect fit has no variance
        largest_influence = max(np.einsum("ij,ij->i", part, part).max() for part in parts)
    del scores
    # The floors keep a perfect fit, whose residuals are rounding error, from setting the scale.
    size = np.linalg.norm(np.linalg.solve(objective.basis @ root, objective.centre))
    variance = max(np.trace(meat) / p, 1e-4 * by_row, 1e-16 * size**2 / n, 1e-200)
    whitened = objective.moved(np.zeros(p), root * np.sqrt(variance), 1 / variance)
    return FullFit(derivatives_of(whitened), meat / variance, float(largest_influence))


def _require_a_minimum(model: Model, fit: FullFit) -> None:
    """Whitening anew would hide a direction that has gone flat, so look one unit along each way.

    A user's loss has no natural scale by which to call a curvature small.
    """
    gradient = fit.derivatives.value_and_gradient(np.zeros(len(model.terms)))[1]
    if 0 < (length := np.linalg.norm(gradient)) < 1e-2:
        way = -gradient / length
        if _no_higher(fit, 0 * way, way):
            _refuse(model, fit.objective.basis, np.outer([0, 1, 1], way))


def _refuse_if_truly_flat(model: Model, fit: FullFit, delta: Array, directions: Array) -> None:
    """A user's start may be so far off that, beside its curvature, any other looks flat.

    So see whether the loss rises as far again: straight on from the start, or along the flat way.
    """
    basis, way = fit.objective.basis, directions[0] + directions[1]
    onward = delta + np.linalg.solve(basis, fit.objective.centre - model.source.init)
    if onward.any() and _no_higher(fit, delta, onward):
        _refuse(model, basis, np.outer([0, 1, 1], onward / np.linalg.norm(onward)))
    if _no_higher(fit, delta, way * (1 + abs(way @ delta))):
        _refuse(model, basis, directions)


def _no_higher(fit: FullFit, delta: Array, move: Array, slack: float = 0.0) -> bool:
    ones = np.ones((2, len(fit.objective.weights)))
    here, there = fit.derivatives.evaluate(np.array([delta, delta + move]), ones)[0]
    return bool(there <= here + 1e-12 * abs(here) + slack)


def _refuse(model: Model, basis: Array, directions: Array) -> NoReturn:
    involved = np.abs(directions @ basis.T) > 1e-3 * np.linalg.norm(basis, axis=1)
    names = np.array(model.terms)
    if involved[0].any():
        raise GenbootError(
            f"The data do not determine {listed(names[involved[0]])}: the loss is the same along "
            "some combination of them. Leave one out, or add a penalty."
        )
    error = Separation(
        f"There is separation in the full data: the estimate of {listed(names[involved.any(0)])} "
        "is infinite, as when a level has no events, or only events, or a predictor splits the "
        "outcomes perfectly. Merge such levels, or leave the term out"
        + ("." if model.groups else ", or add penalty='ridge'.")
    )
    error.direction = basis @ directions[1]
    raise error
