"""What a permutation test needs of the model without the tested columns."""

from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.errors import GenbootError, listed
from genboot.limits import require_room
from genboot.model.model import Model
from genboot.procedures.testing.individuals import summing
from genboot.solvers import ExactSolver, exact_solver
from genboot.weights import Point


def permuted_together(model: Model, term: int) -> tuple[Array, int]:
    """Mark the columns that are made from the term's own variables, and give its place in them."""
    reads = model.column_variables
    if term >= len(reads) * model.family.n_predictors:
        raise GenbootError(f"{model.terms[term]!r} has no column to permute. Use gb.bootstrap.")
    names, term = model.terms[term - term % len(reads) :], term % len(reads)
    shared = np.array([bool(columns & reads[term]) for columns in reads])
    shared[term] = True
    if mixed := [names[j] for j in np.flatnonzero(shared) if reads[j] != reads[term]]:
        raise GenbootError(
            f"{names[term]!r} cannot be permuted apart from {listed(mixed)}, which is made "
            "from the same data. Use gb.wild_bootstrap, or a model without the interaction."
        )
    return shared, int(shared[:term].sum())


def other_columns(model: Model, kept: Array) -> Array:
    """The marked columns of the design, and indicators for any baselines and absorbed effects."""
    factors = [*model.absorbed, *([] if model.baselines is None else [model.baselines])]
    width = sum(labels.max() + 1 for labels in factors)
    require_room("The effects' columns", len(model.rows), 4 * width, "Use gb.wild_bootstrap.")
    return np.hstack([model.design()[:, kept], *(summing(f).T.toarray() for f in factors)])


def null_residuals(exact: ExactSolver, without: Array, term: int) -> tuple[Array, Array]:
    """Each row's residual on the score's scale, and its working weight, without those columns.

    Any function of the other data keeps the test's level. These give it the score test's power.
    """
    model, family, y = exact.model, exact.model.family, exact.model.response
    design, k = model.design()[:, ~without], family.n_predictors
    theta = np.zeros(len(model.terms) - k * without.sum())
    if len(theta):
        smaller = model.altered(factors=np.zeros(len(without))).with_terms(~without)
        smaller = smaller.altered(factors=0 * theta, intercept=model.intercept and not without[0])
        theta = exact_solver(smaller).fit(Point(0.0, exact.eta)).estimate
    slopes, own = np.split(theta, [k * design.shape[1]])
    linear = slopes.reshape(k, -1) @ design.T + (0 if model.offset is None else model.offset)
    if family.has_baseline:
        expected = _cumulative_hazards(model, np.exp(linear[0] - linear.max()))
        return y[:, 1] - expected, expected
    conditional: Any = getattr(family, "conditional", family)
    if model.absorbed and not conditional.quadratic:
        expected = np.exp(linear[0] - linear.max())
        for codes in model.absorbed * 20:  # iterative proportional fitting
            totals = (np.bincount(codes, model.weights * v) for v in (y, expected))
            expected *= (next(totals) / np.maximum(next(totals), 1e-300))[codes]
        return y - expected, expected

    def losses(shift: float) -> Array:
        moved = linear + shift * (np.arange(k) == term // len(without))[:, None]
        if family.vector:
            return family.vector.deviances(moved, own, y) / 2
        return conditional.loss(moved[0], y, exact.eta)

    location = getattr(conditional, "location", False)
    step = 1e-6 * (np.abs(y - linear).mean() or 1) if location else 1e-3
    below, here, above = map(losses, (-step, 0.0, step))
    curvatures = np.ones(len(y)) if location else (below - 2 * here + above) / step**2
    return (below - above) / (2 * step), np.maximum(curvatures, 1e-6 * curvatures.max())


def _cumulative_hazards(model: Model, risks: Array) -> Array:
    """Each row's expected number of events, from Breslow's baseline."""
    from genboot.families.hazards import RiskSets

    assert model.baselines is not None
    expected = np.zeros(len(risks))
    for rows in np.split(np.argsort(model.baselines), np.bincount(model.baselines).cumsum()[:-1]):
        sets, weights = RiskSets.of(model.response[rows]), model.weights[rows][None]
        hazards = np.nan_to_num(sets.hazards(weights, weights * risks[rows])[0])
        cumulative = np.append(0, hazards.cumsum())
        expected[rows] = risks[rows] * (cumulative[sets.end] - cumulative[sets.first])
    return expected
