"""Leave-one-out predictions from one Newton step (Pregibon 1981), wherever that is precise."""

import numpy as np

from genboot.arrays import Array
from genboot.design.rank import triangular_factor
from genboot.solvers import OUTER_TOLERANCE, ExactSolver
from genboot.weights import Folds, Point

_FEWEST_ROWS = 2000  # with fewer, refitting takes under a second


def one_step_predictions(exact: ExactSolver, folds: Folds) -> Array | None:
    """(F,) each fold's linear predictor, for folds of one row, with NaN where it needs a refit.

    Returns None if most do. For least squares the step is exact. Otherwise its error is bounded
    through `|ℓ‴| ≤ ℓ″`, which holds for the logit and log links (Bach 2010) and roughly for others.
    """
    model, family, design = exact.model, exact.model.family.linear, exact.design
    if not (family and design and hasattr(exact, "full_fit")) or model.penalty is not None:
        return None
    if model.instruments is not None or model.absorbed:  # a row also moves the projection
        return None
    if (np.diff(folds.bounds) != 1).any() or (not family.quadratic and len(folds) < _FEWEST_ROWS):
        return None
    if (fit := exact.fit(Point(0.0, exact.eta))).directions is not None:
        return None
    from genboot.solvers.smooth.linear_derivatives import row_derivatives

    linear, weights, rows = design.linear(fit.estimate), model.weights, folds.rows
    _, slopes, curvatures = row_derivatives(family, exact.eta, linear, model.response)
    if not (curvatures >= 0).all():
        return None
    whitened = design.matrix @ np.linalg.inv(triangular_factor(design.matrix, weights * curvatures))
    lengths = np.einsum("ij,ij->i", whitened, whitened)
    removed = weights[rows] * folds.shares
    remaining = 1 - removed * (curvatures * lengths)[rows]  # one less the leverage
    trusted = remaining > 1e-4
    with np.errstate(all="ignore"):
        moves = removed * slopes[rows] / remaining  # the fit moves by this times the whitened row
        if not family.quadratic:
            fourth = (whitened.T * (weights * curvatures * lengths)) @ whitened
            sizes = np.sqrt(np.einsum("ij,ij->i", whitened @ fourth, whitened) * lengths)[rows]
            unit = np.sqrt(folds.multiplicity @ (moves**2 * lengths[rows] * trusted) / len(fourth))
            if family.location:
                unit *= np.sqrt(np.average(slopes**2, weights=weights))
            trusted &= sizes * moves**2 / remaining < 2 * OUTER_TOLERANCE * unit
        predictions = np.where(trusted, linear[rows] + moves * lengths[rows], np.nan)
    return predictions if trusted.mean() > 0.5 else None
