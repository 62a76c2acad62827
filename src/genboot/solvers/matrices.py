"""Linear algebra on stacks of small matrices."""

import math

import numpy as np
from numba.extending import register_jitable

from genboot.arrays import Array
from genboot.kernels import cached_kernel


def inverse_root(matrix: Array, floor: float = 0.0) -> Array:
    """The symmetric `M^(−1/2)`, taking eigenvalues by size and no less than `floor` of the top."""
    values, vectors = np.linalg.eigh(matrix)
    sizes = np.maximum(np.abs(values), floor * np.abs(values).max() + 1e-300)
    return (vectors / np.sqrt(sizes)) @ vectors.T


def solve_shifted(matrices: Array, shifts: Array | float, right: Array) -> tuple[Array, Array]:
    """Solve `(M + shift·I) x = right` for a stack, and mark the positive definite ones."""
    factors = np.array(matrices, float, order="C")
    solutions, definite = np.array(right, float, order="C"), np.empty(len(factors), bool)
    _solve_each(factors, np.full(len(factors), shifts, float), solutions, definite)
    solutions[~definite] = 0
    return solutions, definite


def exceeds(matrices: Array, bound: Array | float) -> Array:
    """Mark the matrices whose eigenvalues are all above `bound`."""
    return solve_shifted(matrices, -bound, np.zeros(matrices.shape[:2]))[1]


def flat_projections(matrices: Array, bound: float) -> Array:
    """The sum, over a stack, of the projections on eigenvectors with values within `bound` of 0."""
    values, vectors = np.linalg.eigh(matrices[~exceeds(matrices, bound)])
    flat = vectors.mT[np.abs(values) < bound]
    return flat.T @ flat


@cached_kernel(_nrt=False)
def _solve_each(matrices: Array, shifts: Array, x: Array, definite: Array) -> None:
    """NumPy would raise for the whole stack when one matrix is not definite."""
    for b in range(len(x)):
        definite[b] = cholesky_solve(matrices[b], x.shape[1], shifts[b], x[b])


@register_jitable(fastmath={"reassoc", "contract"}, error_model="numpy", _nrt=False)
def cholesky_solve(lower: Array, p: int, shift: float, x: Array) -> bool:
    """As `solve_shifted`, for kernels: in place, with the first p rows of a lower triangle."""
    for i in range(p):
        pivot, rest = lower[i, i] + shift, x[i]
        for j in range(i):
            entry = lower[i, j]
            for k in range(j):
                entry -= lower[i, k] * lower[j, k]
            lower[i, j] = entry = entry * lower[j, j]
            pivot, rest = pivot - entry * entry, rest - entry * x[j]
        if not pivot > 0:
            return False
        lower[i, i] = 1 / math.sqrt(pivot)  # kept inverted, to save divisions
        x[i] = rest * lower[i, i]
    for i in range(p - 1, -1, -1):
        x[i] = entry = x[i] * lower[i, i]
        for k in range(i):
            x[k] -= lower[i, k] * entry
    return True
