"""Linear algebra on stacks of small matrices."""

import numpy as np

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
    _cholesky_solve(factors, np.full(len(factors), shifts, float), solutions, definite)
    return solutions, definite


def exceeds(matrices: Array, bound: Array | float) -> Array:
    """Mark the matrices whose eigenvalues are all above `bound`."""
    return solve_shifted(matrices, -bound, np.zeros(matrices.shape[:2]))[1]


def flat_projections(matrices: Array, bound: float) -> Array:
    """The sum, over a stack, of the projections on eigenvectors with values within `bound` of 0."""
    values, vectors = np.linalg.eigh(matrices[~exceeds(matrices, bound)])
    flat = vectors.mT[np.abs(values) < bound]
    return flat.T @ flat


@cached_kernel(fastmath={"reassoc", "contract"})
def _cholesky_solve(matrices: Array, shifts: Array, vectors: Array, definite: Array) -> None:
    """In place. NumPy's would raise for the whole stack when one matrix is not definite."""
    p = matrices.shape[1]
    for b in range(len(matrices)):
        lower, x = matrices[b], vectors[b]
        definite[b] = True
        for i in range(p):
            for j in range(i):
                lower[i, j] = (lower[i, j] - _dot(lower[i], lower[j], j)) * lower[j, j]
            pivot = lower[i, i] + shifts[b] - _dot(lower[i], lower[i], i)
            if not pivot > 0:
                definite[b] = False
                break
            lower[i, i] = 1 / np.sqrt(pivot)  # kept inverted, to save divisions
            x[i] = (x[i] - _dot(lower[i], x, i)) * lower[i, i]
        for i in range(p - 1, -1, -1):
            if definite[b]:
                x[i] *= lower[i, i]
                for k in range(i):
                    x[k] -= lower[i, k] * x[i]
            else:
                x[i] = 0


@cached_kernel(fastmath={"reassoc", "contract"})
def _dot(first: Array, second: Array, length: int) -> float:
    total = 0.0
    for k in range(length):
        total += first[k] * second[k]
    return total
