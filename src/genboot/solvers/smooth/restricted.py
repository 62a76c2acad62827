"""The fit with one coefficient held at a null value, and the score test's contributions there."""

from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.solvers.interface import Status
from genboot.solvers.smooth.full_fit import FullFit, derivatives_of
from genboot.solvers.smooth.newton import Differentiable, newton, newton_step


def efficient_scores(fit: FullFit, can_diverge: bool, term: int, null: float) -> Array:
    """(n,) each row's score for the term, less its regression on the others' (Boos 1992).

    They sum to the Newton step from `null`. They are NaN if the restricted fit does not converge.
    """
    objective = fit.objective
    row, ones = objective.basis[term], np.ones((1, len(objective.weights)))
    delta = restricted_fit(fit.derivatives, ones, can_diverge, row, null - objective.centre[term])
    if delta is None:
        return np.full(ones.shape[1], np.nan)
    there, free = derivatives_of(objective.moved(delta)), _across(row)
    _, (gradient,), (hessian,) = there.evaluate(0 * delta[None], ones)
    # The term's own direction, with the others refitted.
    way = row - free @ np.linalg.lstsq(free.T @ hessian @ free, free.T @ hessian @ row)[0]
    scores = there.scores() @ way
    # Weights are rescaled to a fixed total, which centres some objectives' scores.
    scores += objective.weights / objective.weights.sum() * (gradient @ way - scores.sum())
    return -scores * (row @ row) / max(abs(way @ hessian @ way), 1e-12 * (row @ row))


def restricted_fit(
    derivatives: Differentiable, ones: Array, can_diverge: bool, row: Array, change: float
) -> Array | None:
    """The best δ for which `row @ δ` is `change`, or None if that does not converge."""
    free, start = _across(row), row * change / (row @ row)

    def step(hessians: Array, damping: Array, gradients: Array, *_: Any) -> tuple[Array, ...]:
        moves, *rest = newton_step(free.T @ hessians @ free, damping, gradients @ free)
        return moves @ free.T, *rest

    solved = newton(derivatives, ones, start[None], can_diverge, step=step)
    return None if solved.status[0, 0] == Status.UNCONVERGED else solved.coefficients[0, 0]


def _across(row: Array) -> Array:
    return np.linalg.svd(row[None])[2][1:].T
