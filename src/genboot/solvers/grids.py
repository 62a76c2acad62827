"""The automatic grid of λ."""

import numpy as np

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.solvers.exact import ExactSolver
from genboot.solvers.penalised import PenalisedSolver

GRID_SIZE = 100


def automatic_lambdas(exact: ExactSolver) -> Array:
    """Descending values, from where the penalty leaves nothing to where it hardly matters.

    A lasso's grid starts where the first term enters, as glmnet's does. No λ zeroes a ridge, so its
    grid spans the loss's curvature instead, whatever the response's units.
    """
    model = exact.model
    if not model.factors.any():
        raise GenbootError("No term is penalised, so there is no lam to choose. Drop the penalty.")
    rows = np.count_nonzero(model.weights)
    depth = 1e-4 if rows > len(model.terms) else 1e-2
    if isinstance(exact, PenalisedSolver):
        stiffness, l1_ratio = _path_stiffness(exact), exact.net.l1_ratio
    else:
        stiffness, l1_ratio = _smooth_stiffness(exact), 0.0
    if not len(stiffness):
        raise GenbootError("The penalty touches no term that varies, so no lam can be chosen.")
    slack = depth * stiffness.min() * max(1, len(stiffness) / rows)
    if l1_ratio == 0:
        return np.geomspace(100 * stiffness.sum(), slack, GRID_SIZE)
    assert isinstance(exact, PenalisedSolver)
    top = exact.path.largest_lambda(np.ones(len(model.rows))) or 1.0
    bottom = depth * top if l1_ratio == 1 else min(depth * top, slack / (1 - l1_ratio))
    return np.geomspace(top, bottom, GRID_SIZE)


def _path_stiffness(exact: PenalisedSolver) -> Array:
    """For each penalised term, the λ at which a ridge would halve it if it stood alone."""
    model, (_, size, spread) = exact.model, exact.columns
    penalty = model.factors * (spread**2 if exact.net.standardize else 1)
    counted = (penalty > 0) & ((spread > 0) | (not model.intercept))
    curvature = exact.curvature(np.array(exact.shares @ model.response))
    return curvature * size[counted] ** 2 / penalty[counted]


def _smooth_stiffness(exact: ExactSolver) -> Array:
    """The same, from the Hessians with and without the penalty."""
    from genboot.solvers.smooth.anchor import calculus_of
    from genboot.solvers.smooth.solver import SmoothSolver
    from genboot.solvers.smooth.surface import Surface

    assert isinstance(exact, SmoothSolver)
    model, centre = exact.model, exact.fit(1.0).estimate
    ones = np.ones((1, len(model.rows)))
    loss, both = (
        calculus_of(Surface.of(model, exact.eta, lam)).derivatives(centre[None], ones)[2][0]
        for lam in (0.0, 1.0)
    )
    penalty = np.diag(both - loss)
    free = penalty <= 1e-12 * np.abs(np.diag(both))
    across = loss[np.ix_(free, ~free)]
    explained = across * np.linalg.lstsq(loss[np.ix_(free, free)], across)[0]
    curvature = np.diag(loss)[~free] - explained.sum(axis=0)
    return (curvature / penalty[~free])[curvature > 1e-12 * np.abs(np.diag(loss)[~free])]
