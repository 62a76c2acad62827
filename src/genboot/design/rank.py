"""Which columns of a design carry information of their own."""

import numpy as np

from genboot.arrays import Array

_TOLERANCE = 1e-7  # as in R's lm
_ROUNDING = 1e-13  # of the columns that a fit combines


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


def independent_columns(
    design: Array, weights: Array, distances: Array | None = None, raw: Array | None = None
) -> Array:
    """Mark the columns to keep: one goes when those before it explain it.

    R's `lm` drops a column when 1e-7 of its length is left unexplained, so a column far from zero
    can go just for that. Here the length is divided by the distance from the origin of the
    columns involved, and what is left must also stand clear of rounding error.

    Args:
        design: (n, p).
        weights: (n,).
        distances: (p,) the `distance_from_origin` of what each column was computed from.
        raw: The columns as they were stored, if `design` has been centred since.
    """
    factor = triangular_factor(design, weights)
    largest = np.maximum(np.abs(factor).max(axis=0), 1e-300)
    lengths = largest * np.linalg.norm(factor / largest, axis=0)
    if raw is not None:
        lengths = np.hypot(lengths, np.abs(weights @ raw) / np.sqrt(weights.sum() or 1))
    factor /= np.maximum(lengths, 1e-300)
    keep = np.abs(np.diag(factor)) > _TOLERANCE
    if keep.all() and np.abs(np.linalg.inv(factor)).sum(axis=0).max() < 1 / _ROUNDING:
        return keep
    stored, present = design if raw is None else raw, weights > 0
    own = np.array([distance_from_origin(column[present]) for column in stored.T])
    distances = np.maximum(own, 1 if distances is None else distances)
    basis, recipes = np.zeros((2, *factor.shape))  # basis = factor @ recipes
    for j, (column, recipe) in enumerate(zip(factor.T, np.eye(len(factor)), strict=True)):
        for _ in range(2):  # a second pass restores orthogonality
            along = column @ basis
            column, recipe = column - basis @ along, recipe - recipes @ along
        length = np.linalg.norm(column)
        tolerance = _TOLERANCE / distances[np.abs(recipe) * own[j] > 0.1 * own].max()
        keep[j] = length > max(tolerance, _ROUNDING * np.abs(recipe).sum())
        if keep[j]:
            basis[:, j], recipes[:, j] = column / length, recipe / length
    return keep


def distance_from_origin(column: Array) -> float:
    """A column's mean in standard deviations, but at least 1, and 1 if it is constant."""
    values = column[~np.isnan(column)]
    if not len(values) or not np.ptp(values):
        return 1.0
    values = values / np.abs(values).max()
    return max(float(abs(values.mean()) / values.std()), 1.0)


def extreme_rows(columns: Array) -> tuple[Array, Array]:
    """The rows that dwarf all the others together in some column, such as a code of 999999.

    Returns:
        Their positions, and their distances (k, p) from the medians in typical distances.
    """
    sample = columns[:: 1 + len(columns) // 512]
    middle = np.median(sample, axis=0)
    gaps = np.sort(np.abs(sample - middle), axis=0)
    ties = np.count_nonzero(gaps == 0, axis=0)  # or an indicator's ones would all be extreme
    places = np.minimum((ties + len(gaps) - 1) // 2, len(gaps) - 1)
    typical = np.where(ties < len(gaps), gaps[places, np.arange(len(places))], np.inf)
    reach = 100 * np.sqrt(len(columns)) * typical
    rows = np.zeros(0, int)
    if max(columns.max(initial=0), -columns.min(initial=0)) > (reach - np.abs(middle)).min(
        initial=np.inf
    ):
        far = (columns > middle + reach) | (columns < middle - reach)
        few = far.sum(axis=0) <= max(30, len(columns) // 50)  # no resample loses more
        rows = np.flatnonzero(far[:, few].any(axis=1))
    return rows, (columns[rows] - middle) / typical


def tempered_weights(design: Array, weights: Array) -> Array:
    """Weights under which no row hides the others. Which columns are collinear stays the same."""
    rows, sizes = extreme_rows(design)
    if not len(rows):
        return weights
    tempered = weights.copy()
    tempered[rows] /= np.sum(sizes**2, axis=1)
    return tempered


def centred_within(design: Array, groups: Array | None, weights: Array | None = None) -> Array:
    """Subtract each group's column means. A column constant within groups becomes exactly 0."""
    groups = np.zeros(len(design), int) if groups is None else groups
    weights = np.ones(len(design)) if weights is None else weights
    order = np.argsort(-weights, kind="stable")
    groups = np.unique(groups, return_inverse=True)[1]
    first = order[np.unique(groups[order], return_index=True)[1]]
    shifted = design - design[first][groups]
    sums = np.column_stack([np.bincount(groups, column * weights) for column in shifted.T])
    return shifted - (sums / np.maximum(np.bincount(groups, weights), 1e-300)[:, None])[groups]
