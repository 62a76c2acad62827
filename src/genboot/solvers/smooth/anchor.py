"""The full-data fit, and the whitened coordinates around it in which every replicate is solved."""

from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np

from genboot.arrays import Array
from genboot.errors import GenbootError, listed
from genboot.families import Cox, CustomLoss, Huber, LinearFamily
from genboot.model.model import Model
from genboot.model.rank import (
    centred_within,
    independent_columns,
    stacked_factor,
    triangular_factor,
)
from genboot.solvers.interface import Status
from genboot.solvers.matrices import inverse_root
from genboot.solvers.smooth.calculus import Calculus, RowCalculus
from genboot.solvers.smooth.cox import CoxRows
from genboot.solvers.smooth.cox_calculus import CoxCalculus
from genboot.solvers.smooth.linear_calculus import LinearCalculus
from genboot.solvers.smooth.newton import newton
from genboot.solvers.smooth.rows import CustomRows, LinearRows
from genboot.solvers.smooth.surface import Surface
from genboot.xla import in_background


class Separation(GenbootError):
    """The fit to the full data runs off to infinity, along `direction`."""

    direction: Array


@dataclass(frozen=True)
class Anchor:
    """A surface whose minimum is at δ = 0, with Hessian I and δ in standard errors on average.

    Attributes:
        covariance: The sandwich covariance of δ under the model's sampling design.
        sway: The largest share of the variance, in any direction, that comes from one unit.
    """

    calculus: Calculus
    covariance: Array
    sway: float

    @property
    def surface(self) -> Surface:
        return self.calculus.surface

    @property
    def narrowest(self) -> float:
        """The smallest standard error of a term, as a distance in δ."""
        basis = self.surface.basis / np.abs(self.surface.basis).max(axis=1, keepdims=True)
        variances = np.sum(basis @ self.covariance * basis, axis=1) / np.sum(basis**2, axis=1)
        return float(np.sqrt(max(variances.min(), 0)))

    def influence(self) -> Array:
        """As `Fit.influence`."""
        values = self.calculus.scores()
        bread = -self.surface.basis.T
        for first in range(0, len(values), 8192):  # in place, for large data
            values[first : first + 8192] @= bread
        return values


def calculus_of(surface: Surface) -> Calculus:
    """The quickest calculus that suits the surface."""
    if isinstance(surface.rows, CoxRows):
        return CoxCalculus(surface)
    if surface.penalty is not None:
        return Calculus(surface)
    return LinearCalculus(surface) if isinstance(surface.rows, LinearRows) else RowCalculus(surface)


def find_anchor(model: Model, eta: float, lam: float, near: Surface | None = None) -> Anchor:
    """Fit the full data, from scratch or from another grid value's surface."""
    ones, origin = np.ones((1, len(model.rows)), np.float32), np.zeros((1, len(model.terms)))
    if near is not None:
        anchor = _whitened(model, near.at(np.array(eta if near.penalty is None else lam)))
    elif piloted := _piloted(model, eta, lam):
        if np.linalg.norm(piloted.calculus.pull(ones[0].astype(float))) < 1e-7:
            return piloted
        anchor = piloted
        del piloted
    else:
        anchor = _whitened(model, _rough_surface(model, eta, lam))
    custom = isinstance(model.family, CustomLoss)
    for _ in range(8):
        solution = newton(anchor.calculus, ones, origin, model.family.can_diverge)
        delta, status = solution.coefficients[0, 0], solution.status[0, 0]
        if status == Status.PARTIAL and custom:
            _refuse_if_truly_flat(model, anchor, delta, solution.directions[0])
        elif status == Status.PARTIAL:
            # One extreme row can make any other curvature look flat, so see whether the loss rises.
            way = solution.directions[0, 0] + solution.directions[0, 1]
            if _no_higher(anchor, delta, way * (1 + abs(way @ delta)), 1e-6):
                _refuse(model, anchor.surface.basis, solution.directions[0])
        if status == Status.SOLVED and np.linalg.norm(delta) < 1e-6:
            if isinstance(anchor.calculus, LinearCalculus):
                return replace(anchor, calculus=anchor.calculus.for_replicates(model.design()))
            return anchor
        surface = anchor.surface.moved(delta)
        del anchor  # large data has room for only so many copies
        anchor = _whitened(model, surface)
        del surface
        if custom and status != Status.UNCONVERGED:
            _require_a_minimum(model, anchor)
    raise GenbootError(
        "The fit to the full data did not converge. Check for extreme values; for a custom loss, "
        "check that it is smooth and bounded below, and try another init."
    )


def _piloted(model: Model, eta: float, lam: float) -> Anchor | None:
    """On large data, set out from the fit to a sample of the rows, and with its whitening."""
    stride = len(model.rows) // max(2**14, 100 * len(model.terms))
    if stride < 4 or isinstance(model.family, CustomLoss):
        return None
    # One row at random from each stretch, since panel data repeat with a period.
    firsts = np.arange(0, len(model.rows) - stride + 1, stride)
    thin = model.thinned(firsts + np.random.default_rng(0).integers(stride, size=len(firsts)))
    design = thin.design()
    if isinstance(model.family, Cox):
        design = centred_within(design, thin.baselines)
    if np.ptp(thin.response) == 0 or not independent_columns(design, thin.weights).all():
        return None  # it missed a rare level
    try:
        pilot = find_anchor(thin, eta, lam).surface
    except GenbootError:  # it missed a level's few events
        return None
    scale = stride * pilot.weights.sum()
    surface = Surface.of(model, eta, lam).moved(pilot.centre, pilot.basis / np.sqrt(stride), scale)
    # The sample has a finite fit, so the whole has, and a looser goal saves a pass over the rows.
    ones, origin = np.ones((1, len(model.rows)), np.float32), np.zeros((1, len(model.terms)))
    solution = newton(calculus_of(surface), ones, origin, model.family.can_diverge, goal=1e-8)
    if solution.status.any():
        return None
    surface = surface.moved(solution.coefficients[0, 0])
    return _whitened(model, surface)


def _rough_surface(model: Model, eta: float, lam: float) -> Surface:
    """Start near the answer, in coordinates that do not depend on the columns' units."""
    surface, p = Surface.of(model, eta, lam), len(model.terms)
    if isinstance(surface.rows, CustomRows):
        surface = surface.moved(_descended(surface, model.source.init))
        calculus = Calculus(surface)
        hessian = calculus.information(np.ones((1, len(model.rows))))[0]
        sizes = np.sqrt(np.abs(np.diag(hessian)))
        return surface.moved(np.zeros(p), np.diag(1 / np.where(sizes > 0, sizes, 1)))

    design = surface.rows.design  # type: ignore[attr-defined]
    weights = surface.weights[getattr(surface.rows, "order", slice(None))]
    factor = triangular_factor(design, weights)
    if model.penalty is not None:  # its columns may be collinear
        sizes = np.linalg.norm(factor, axis=0)
        stiffening = np.diag(np.where(sizes > 0, sizes, 1) * 1e-2 * (model.factors > 0))
        factor = stacked_factor(factor, stiffening)
    surface = surface.moved(np.zeros(p), np.linalg.inv(factor))
    if not isinstance(model.family, LinearFamily):
        return surface
    goal = model.family.start(model.response) - (0 if model.offset is None else model.offset)
    return surface.moved((weights * goal) @ model.design() @ surface.basis)


def _descended(surface: Surface, start: Array) -> Array:
    """From far away Newton's steps leap between valleys, where a line search keeps to one."""
    from scipy.optimize import minimize

    calculus = Calculus(surface)

    def objective(theta: Array) -> tuple[float, Array]:
        value, gradient = calculus.slope(theta)
        finite = np.isfinite(value) and np.isfinite(gradient).all()
        return (float(value), gradient) if finite else (1e300, 0 * start)

    return minimize(objective, start, jac=True, method="L-BFGS-B", options={"maxiter": 100}).x


def _whitened(model: Model, surface: Surface) -> Anchor:
    """Rescale so that the Hessian at δ = 0 is the identity and the mean sandwich variance is 1."""
    calculus, (n, p) = calculus_of(surface), (len(model.rows), len(model.terms))
    # On a first call, the two then compile together.
    derivatives = in_background(calculus.derivatives, np.zeros((1, p)), np.ones((1, n)))
    scores = calculus.scores()
    hessian = derivatives.result()[2][0]
    if not (np.isfinite(hessian).all() and np.isfinite(scores).all()):
        raise GenbootError(
            "The loss or its derivatives overflow. Rescale the response, and check that an "
            "offset is on the scale of the linear predictor (for counts, the log of the exposure)."
        )
    if not hessian.any() and isinstance(model.family, CustomLoss):
        raise GenbootError(
            "The loss has no curvature, as with an absolute value, and from_loss needs a smooth "
            "one. For absolute or check losses, use family='lad' or gb.Quantile."
        )
    if isinstance(model.family, Huber):  # its loss may have no curvature in some direction
        hessian = hessian + 1e-3 * calculus.information(np.ones((1, n)))[0]
    root = inverse_root(hessian, floor=1e-12)
    by_row = np.sum(root @ (scores.T @ scores) * root) / p / model.units.copies.max()
    scores = model.units.centred(scores)
    meat = root @ model.units.covariance(scores) @ root
    whitening = root @ inverse_root(meat, floor=1e-12)
    parts = (scores[first : first + 8192] @ whitening for first in range(0, len(scores), 8192))
    with np.errstate(all="ignore"):  # a perfect fit has no variance
        sway = max(np.einsum("ij,ij->i", part, part).max() for part in parts)
    del scores
    # The floors keep a perfect fit, whose residuals are rounding error, from setting the scale.
    size = np.linalg.norm(np.linalg.solve(surface.basis @ root, surface.centre))
    variance = max(np.trace(meat) / p, 1e-4 * by_row, 1e-16 * size**2 / n, 1e-200)
    whitened = surface.moved(np.zeros(p), root * np.sqrt(variance), 1 / variance)
    return Anchor(calculus_of(whitened), meat / variance, float(sway))


def _require_a_minimum(model: Model, anchor: Anchor) -> None:
    """Whitening anew would hide a direction that has gone flat, so look one unit along each way.

    A user's loss has no natural scale by which to call a curvature small.
    """
    gradient = anchor.calculus.slope(np.zeros(len(model.terms)))[1]
    if 0 < (length := np.linalg.norm(gradient)) < 1e-2:
        way = -gradient / length
        if _no_higher(anchor, 0 * way, way):
            _refuse(model, anchor.surface.basis, np.outer([0, 1, 1], way))


def _refuse_if_truly_flat(model: Model, anchor: Anchor, delta: Array, directions: Array) -> None:
    """A user's start may be so far off that, beside its curvature, any other looks flat.

    So see whether the loss rises as far again: straight on from the start, or along the flat way.
    """
    basis, way = anchor.surface.basis, directions[0] + directions[1]
    onward = delta + np.linalg.solve(basis, anchor.surface.centre - model.source.init)
    if onward.any() and _no_higher(anchor, delta, onward):
        _refuse(model, basis, np.outer([0, 1, 1], onward / np.linalg.norm(onward)))
    if _no_higher(anchor, delta, way * (1 + abs(way @ delta))):
        _refuse(model, basis, directions)


def _no_higher(anchor: Anchor, delta: Array, move: Array, slack: float = 0.0) -> bool:
    ones = np.ones((2, len(anchor.surface.weights)))
    here, there = anchor.calculus.derivatives(np.array([delta, delta + move]), ones)[0]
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
        "outcomes perfectly. Merge such levels, leave the term out, or add penalty='ridge'."
    )
    error.direction = basis @ directions[1]
    raise error
