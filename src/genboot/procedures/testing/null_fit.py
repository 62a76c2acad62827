"""What a permutation test needs of the model without the tested columns."""

import numpy as np

from genboot.arrays import Array
from genboot.errors import GenbootError, listed
from genboot.limits import require_room
from genboot.model.model import Model
from genboot.procedures.testing.individuals import summing
from genboot.solvers import ExactSolver
from genboot.weights import Point


def permuted_together(model: Model, term: int) -> tuple[Array, int]:
    """Mark the columns that are made from the term's own variables, and give its place in them."""
    reads = model.column_variables
    if term >= len(reads):
        raise GenbootError(f"{model.terms[term]!r} has no column to permute. Use gb.bootstrap.")
    shared = np.array([bool(names & reads[term]) for names in reads])
    shared[term] = True
    if mixed := [model.terms[j] for j in np.flatnonzero(shared) if reads[j] != reads[term]]:
        raise GenbootError(
            f"{model.terms[term]!r} cannot be permuted apart from {listed(mixed)}, which is made "
            "from the same data. Use gb.wild_bootstrap, or a model without the interaction."
        )
    return shared, int(shared[:term].sum())


def other_columns(model: Model, kept: Array) -> Array:
    """The marked columns of the design, and indicators for any baselines and absorbed effects."""
    factors = [
        *getattr(model, "absorbed", ()),
        *([] if model.baselines is None else [model.baselines]),
    ]
    width = sum(labels.max() + 1 for labels in factors)
    require_room("The effects' columns", len(model.rows), 4 * width, "Use gb.wild_bootstrap.")
    return np.hstack([model.design()[:, kept], *(summing(f).T.toarray() for f in factors)])


def null_residuals(exact: ExactSolver, without: Array, term: int) -> tuple[Array, Array]:
    """Each row's residual on the score's scale, and its working weight, without those columns."""
    model = exact.model
    kept = np.append(~without, np.ones(len(model.terms) - len(without), bool))
    theta = np.zeros(len(kept))
    if kept.any():
        smaller = exact.for_model(model.with_terms(kept))
        theta[kept] = smaller.fit(Point(0.0, exact.eta)).estimate
    return model.family.working_residuals(model, theta, exact.eta, term)
