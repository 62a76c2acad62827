"""`gb.solve`, and the broadcasting that it shares with a trained generator."""

from collections.abc import Callable
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.blas import one_blas_thread
from genboot.errors import GenbootError, listed, warn
from genboot.limits import require_room
from genboot.model.model import Model
from genboot.model.several import as_model
from genboot.solvers.choose import exact_solver
from genboot.solvers.exact import ExactSolver
from genboot.solvers.failures import reported_coefficients
from genboot.solvers.interface import Solutions
from genboot.weights import Grid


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
    solver = exact_solver(model := as_model(model))

    vectors = np.ones(len(model.rows)) if weights is None else model.row_weights(weights)
    source = "The data" if weights is None else "Some weights"
    return broadcast_solves(solver, solver.solve, vectors, *solver.checked(lam, eta), source)


def broadcast_solves(
    exact: ExactSolver,
    solve_grid: Callable[[Array, Grid], Solutions],
    weights: Array,
    lam: Array,
    eta: Array,
    source: str = "Some weights",
) -> Array:
    """Coefficients for weights (..., n), λ and η, with a warning if `source` leaves any missing."""

    def coefficients(vectors: Array, grid: Grid) -> Array:
        solutions = solve_grid(vectors, grid)
        if not solutions.status.any():
            return solutions.coefficients
        return reported_coefficients(solutions, exact.fit(grid[-1]).probes)

    terms = exact.model.terms
    fits = _broadcast(coefficients, weights, lam, eta, len(terms))
    if (failed := ~np.isfinite(fits).all(axis=tuple(range(fits.ndim - 1)))).any():
        warn(
            f"{source} give no finite estimate of {listed(np.array(terms)[failed])}: NaN where a "
            "term is not identified or the fit did not converge, ±inf where it diverges."
        )
    return fits


def _broadcast(
    solve_grid: Callable[[Array, Grid], Array], weights: Array, lam: Array, eta: Array, n_terms: int
) -> Array:
    """Broadcast weights (..., n), λ and η, through a map from (B, n) and a grid to (B, K, p)."""
    vectors = weights.reshape(-1, weights.shape[-1])
    try:
        pairs = np.stack(np.broadcast_arrays(lam, eta), axis=-1)
        points, columns = np.unique(pairs.reshape(-1, 2), axis=0, return_inverse=True)
        rows, columns = np.broadcast_arrays(
            np.arange(len(vectors)).reshape(weights.shape[:-1]), columns.reshape(pairs.shape[:-1])
        )
    except ValueError as error:
        raise GenbootError(
            f"Weights of shape {weights.shape} do not broadcast against lam of shape {lam.shape} "
            f"and eta of shape {eta.shape}. For every pair, add an axis: weights[:, None]."
        ) from error
    grid = Grid.of(*points.T)
    require_room("The result", rows.size, n_terms, "Solve fewer at a time.")
    if rows.size and len(vectors) * len(grid) <= 2 * rows.size:
        return np.array(solve_grid(vectors, grid)[rows, columns])
    fits = np.empty((*rows.shape, n_terms))
    for k in range(len(grid) if rows.size else 0):
        fits[columns == k] = solve_grid(vectors[rows[columns == k]], grid.taken(k))[:, 0]
    return fits
