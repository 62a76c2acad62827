"""`gb.solve`, and the broadcasting that it shares with a trained generator."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.blas import one_blas_thread
from genboot.errors import GenbootError, listed, warn
from genboot.families import CustomLoss, Huber
from genboot.limits import require_room
from genboot.model.model import Model
from genboot.model.penalty import checked_lambdas
from genboot.solvers.choose import exact_solver, required_value
from genboot.solvers.exact import ExactSolver
from genboot.solvers.failures import reported_coefficients


@one_blas_thread()
def solve(model: Model, weights: Any = None, lam: Any = None, eta: Any = None) -> Array:
    """Fit a model exactly, to 1e-6 of a standard error.

    The arguments broadcast as in NumPy, with the weights' last axis left out.

    Args:
        model: What to fit.
        weights: (..., n), multiplying the model's own. By default, ones.
        lam: Penalty weights, in place of the model's own. A grid gives the path.
        eta: Values of the loss's parameter, such as quantile levels, in place of the model's own.

    Returns:
        float64 (..., p), in the order of `model.terms`. A term that the weights leave undetermined
        is NaN, and one that diverges is ±inf.
    """
    solver = exact_solver(model)
    if model.penalty is None or eta is None:
        fits = _solve(solver, weights, grid_values(solver, lam, eta))
    else:
        etas = _checked_etas(model, eta)
        fits = np.zeros(())
        for value in np.unique(etas):
            solver = exact_solver(_with_eta(model, float(value)))
            part = _solve(solver, weights, grid_values(solver, lam, None))
            fits = np.where((etas == value)[..., None], part, fits)
    if (failed := ~np.isfinite(fits).all(axis=tuple(range(fits.ndim - 1)))).any():
        warn(
            f"{'The data' if weights is None else 'Some weights'} give no finite estimate of "
            f"{listed(np.array(model.terms)[failed])}: NaN where a term is not identified or the "
            "fit did not converge, ±inf where it diverges."
        )
    return fits


def grid_values(solver: ExactSolver, lam: Any, eta: Any) -> Array:
    """Check a call's λ or η, which default to the model's own."""
    if lam is not None:
        if solver.model.penalty is None:
            raise GenbootError("lam needs a model with a penalty, such as penalty='lasso'.")
        return checked_lambdas(lam)
    return np.array(required_value(solver)) if eta is None else _checked_etas(solver.model, eta)


def broadcast_solves(
    solve_grid: Callable[[Array, Array], Array], weights: Array, values: Array, n_terms: int
) -> Array:
    """Broadcast weights (..., n) against grid values, through a map (B, n), (K,) → (B, K, p)."""
    vectors = weights.reshape(-1, weights.shape[-1])
    grid, columns = np.unique(values, return_inverse=True)
    try:
        rows, columns = np.broadcast_arrays(
            np.arange(len(vectors)).reshape(weights.shape[:-1]), columns.reshape(values.shape)
        )
    except ValueError as error:
        raise GenbootError(
            f"Weights of shape {weights.shape} do not broadcast against lam or eta of shape "
            f"{values.shape}. For every pair, add an axis: weights[:, None]."
        ) from error
    require_room("The result", rows.size, n_terms, "Solve fewer at a time.")
    if rows.size and len(vectors) * len(grid) <= 2 * rows.size:
        return np.array(solve_grid(vectors, grid)[rows, columns])
    fits = np.empty((*rows.shape, n_terms))
    for k in range(len(grid) if rows.size else 0):
        fits[columns == k] = solve_grid(vectors[rows[columns == k]], grid[k : k + 1])[:, 0]
    return fits


def _solve(solver: ExactSolver, weights: Any, values: Array) -> Array:
    model = solver.model

    def solve_grid(vectors: Array, grid: Array) -> Array:
        solutions = solver.solve(vectors, grid)
        if not solutions.status.any():
            return solutions.coefficients
        return reported_coefficients(solutions, solver.fit(grid[-1]).probes)

    vectors = np.ones(len(model.rows)) if weights is None else model.row_weights(weights)
    return broadcast_solves(solve_grid, vectors, values, len(model.terms))


def _checked_etas(model: Model, eta: Any) -> Array:
    try:
        etas = np.asarray(eta, dtype=float)
    except (TypeError, ValueError) as error:
        raise GenbootError(f"eta must be numeric, not {eta!r}.") from error
    model.family.check_eta(etas)
    return etas


def _with_eta(model: Model, eta: float) -> Model:
    if isinstance(model.family, CustomLoss):
        return model.replace(family=replace(model.family, default_eta=eta))
    return model.replace(family=Huber(eta))
