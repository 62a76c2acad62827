"""Which columns of a design carry information of their own."""

import numpy as np

from genboot.arrays import Array

_TOLERANCE = 1e-7  # as in R's lm


def triangular_factor(design: Array, weights: Array) -> Array:
    """R with `RᵀR = Xᵀ diag(w) X`, accurate for ill-conditioned X, in bounded memory."""
    width = design.shape[1]
    step = max(4 * width, 2**17 // width)
    blocks = [slice(first, first + step) for first in range(0, len(design), step)]
    roots = np.sqrt(weights)[:, None]

    gram = np.zeros((width, width))
    with np.errstate(over="ignore", invalid="ignore"):
        for rows in blocks:
            scaled = design[rows] * roots[rows]
            gram += scaled.T @ scaled
    norms = np.sqrt(np.diag(gram))
    # Cholesky is several times faster than QR, and as good when the columns are far from collinear.
    if ((norms > 1e-100) & (norms < 1e100)).all():
        correlation = gram / np.outer(norms, norms)
        if np.linalg.eigvalsh(correlation)[0] > 1e-6:
            return np.linalg.cholesky(correlation).T * norms

    factor = np.zeros((width, width))
    for rows in blocks:
        factor = stacked_factor(factor, design[rows] * roots[rows])
    return factor


def stacked_factor(top: Array, bottom: Array) -> Array:
    """The R of the QR decomposition of two matrices, one above the other."""
    return np.asarray(np.linalg.qr(np.vstack([top, bottom]), mode="r"))


def independent_columns(design: Array, weights: Array) -> Array:
    """Mark the columns to keep: as in R, one goes when those before it explain it."""
    factor = triangular_factor(design, weights)
    factor /= np.maximum(np.abs(factor).max(axis=0), 1e-300)
    norms = np.linalg.norm(factor, axis=0)
    keep = np.abs(np.diag(factor)) > _TOLERANCE * norms
    if keep.all():
        return keep
    basis = np.zeros_like(factor)
    for j, column in enumerate(factor.T):
        for _ in range(2):  # a second pass restores orthogonality
            column = column - basis @ (column @ basis)
        length = np.linalg.norm(column)
        keep[j] = length > _TOLERANCE * norms[j]
        if keep[j]:
            basis[:, j] = column / length
    return keep


def centred_within(design: Array, groups: Array | None) -> Array:
    """Subtract each group's column means. A column constant within groups becomes exactly 0."""
    groups = np.zeros(len(design), int) if groups is None else groups
    _, first, groups = np.unique(groups, return_index=True, return_inverse=True)
    shifted = design - design[first][groups]
    sums = np.column_stack([np.bincount(groups, column) for column in shifted.T])
    return shifted - (sums / np.bincount(groups)[:, None])[groups]
