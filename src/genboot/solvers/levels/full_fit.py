"""The full-data fit of a model with many levels."""

import numpy as np

from genboot.arrays import Array
from genboot.design.indicators import Indicators
from genboot.model.model import Model
from genboot.solvers.levels.objective import LevelsObjective, eliminated
from genboot.solvers.levels.own_terms import OwnTermsObjective
from genboot.solvers.levels.refits import FAR, WEAK, Refits
from genboot.solvers.matrices import exceeds


def about_full_fit(model: Model, indicators: Indicators, eta: float) -> Refits | None:
    """None where some other term has no estimate, which the general solver then explains."""
    design, y, family = model.column_design, model.response, model.family
    kind = OwnTermsObjective if family.own_terms else LevelsObjective
    fields = {"family": family, "eta": eta, "indicators": indicators}
    objective, centre = kind.started(design, y, **fields)
    if objective is None or (signs := _ways_out(objective)) is None:
        return None
    totals = objective.totals(model.weights[None])
    absent, drift = Refits(objective, centre, signs).lost_levels(totals)
    finite = (drift[0] == 0)[indicators.codes]
    if absent.any() or not (own := model.weights * finite).any():
        return None

    for _ in range(8):
        if (objective := kind.about(design, y, centre, finite, **fields)) is None:
            return None
        lengths = objective.scales[indicators.codes] ** 2 + np.sum(objective.columns**2, axis=1)
        variance = (own * objective.slopes()) ** 2 @ lengths / len(centre)
        # The floors keep a perfect fit, whose residuals are rounding error, from setting the scale.
        linear = design.linear(centre[: design.matrix.shape[1]])
        rounding = 1e-16 * np.mean(own * objective.curvatures * linear**2)
        error = np.sqrt(max(variance / model.units.copies.max(), rounding, 1e-200))
        refits = Refits(objective := objective.rescaled(error), centre, signs)
        (delta,), hessians, converged = refits.minimum((objective.own * finite)[None])
        if not (family.linear_tails or exceeds(eliminated(hessians)[2], WEAK)[0]):
            return None
        if converged[0] and np.linalg.norm(delta) < 1e-6:
            return refits
        centre = centre + objective.terms(delta)
    return None


def _ways_out(objective: LevelsObjective) -> Array | None:
    """`Refits.signs`, or None for a link under which such a level's loss does not level off."""
    slopes, signs = objective.slopes(), []
    for rows in objective.needed_rows():
        signs.append(-np.sign(slope := slopes[~rows].sum()))
        if not np.abs(objective.slopes(FAR * signs[-1])[~rows]).sum() <= abs(slope) / 2:
            return None
    return np.array(signs)
