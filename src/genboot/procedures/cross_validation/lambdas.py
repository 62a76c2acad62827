"""The values of λ that a cross-validation tries."""

from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.penalties import checked_lambdas
from genboot.solvers import ExactSolver

GRID_SIZE = 100


def given_lambdas(exact: ExactSolver, lambdas: Any, method: Any) -> Array | None:
    """The user's values in descending order, or else a supplied generator's, or else None."""
    if lambdas is None:
        problem = getattr(method, "problem", None)
        if problem is None or exact.model.penalty is None:
            return None
        lambdas = problem.plan.grid.lam
        lambdas = lambdas if len(lambdas) > 2 else problem.domain.lam.spread(GRID_SIZE)
    if exact.model.penalty is None:
        raise GenbootError("lambdas needs a model with a penalty, such as penalty='lasso'.")
    if not len(values := np.unique(checked_lambdas(lambdas))):
        raise GenbootError("lambdas cannot be empty. Leave it out for values that suit the data.")
    return values[::-1].copy()


def automatic_lambdas(exact: ExactSolver) -> Array:
    """Descending values, from where the penalty leaves nothing to where it hardly matters.

    A lasso's start where the first term enters, as glmnet's do. No λ zeroes a ridge, so its values
    span the loss's curvature instead, whatever the response's units.
    """
    model = exact.model
    if not model.factors.any() or not len(halving := exact.halving_lambdas()):
        raise GenbootError(
            "No term is penalised, or none that varies, so there is no lam to choose. Drop the "
            "penalty."
        )
    rows = np.count_nonzero(model.weights)
    depth = 1e-4 if rows > len(model.terms) else 1e-2
    bottom = depth * halving.min() * max(1, len(halving) / rows)
    if top := exact.largest_lambda():
        return np.geomspace(top, min(depth * top, bottom), GRID_SIZE)
    return np.geomspace(100 * halving.sum(), bottom, GRID_SIZE)
