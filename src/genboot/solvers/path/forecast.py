"""A warm start for the next fit on a path, by extrapolation from the last few.

Between the values of λ at which a term enters or leaves, a path is smooth. A polynomial through a
few fits then lands so near the next that one pass over the rows does the work of three or four.
"""

import numpy as np

from genboot.arrays import Array
from genboot.solvers.path.linalg import cholesky_solve, kernel
from genboot.solvers.path.newton import IN_FACTOR, Problem, State

DEPTH = 6


@kernel
def remember(
    problem: Problem, state: State, lam: float, fits: Array, lambdas: Array, run: int
) -> int:
    """Put this fit first in `fits` (DEPTH, p), and return how many in a row have its signs."""
    coefficients, size = state.coefficients, state.counts[IN_FACTOR]
    for j in range(len(coefficients)):
        if problem.l1[j] > 0.0 and np.sign(coefficients[j]) != np.sign(fits[0, j]):
            run = 0
    for back in range(min(run, DEPTH - 1), 0, -1):
        lambdas[back] = lambdas[back - 1]
        for j in range(len(coefficients)):
            fits[back, j] = fits[back - 1, j]
    lambdas[0] = lam
    for j in range(len(coefficients)):
        fits[0, j] = coefficients[j]
    if run == 0:
        return 1

    # Extrapolation magnifies each fit's error, so refine the fit by one more Newton step.
    step = np.empty(size)
    for a in range(size):
        j = state.members[state.active[a]]
        penalty = problem.l2[j] * coefficients[j] + problem.l1[j] * np.sign(coefficients[j])
        step[a] = (state.score[j] - lam * penalty) * (coefficients[j] != 0.0)
    cholesky_solve(state.factor, size, step)
    for a in range(size):
        j = state.members[state.active[a]]
        fits[0, j] += step[a] * (coefficients[j] != 0.0)
    return min(run + 1, DEPTH)


@kernel
def forecast(fits: Array, lambdas: Array, run: int, lam: float) -> Array:
    """Lagrange's polynomial through the first `run` fits, at `lam`. Empty if they are too few."""
    guess = np.zeros(fits.shape[1] if run > 2 else 0)
    for back in range(run):
        weight = 1.0
        for other in range(run):
            if other != back:
                weight *= (lam - lambdas[other]) / (lambdas[back] - lambdas[other])
        for j in range(len(guess)):
            guess[j] += weight * fits[back, j]
    return guess
