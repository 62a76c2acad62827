"""A model's predictions for its own rows, which validation and cross-validation score."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.families import Family
from genboot.model.model import Model
from genboot.solvers import ExactSolver, Solutions, reported
from genboot.weights import Point

LEAST_CHANCE = 1e-5  # as in glmnet, so that one confident miss cannot swamp a score
Rows = Array | slice


def predicting_family(model: Model, purpose: str, remedy: str) -> Family:
    """The family of a row given its linear predictor, or a refusal if there is no such thing."""
    # A new group's random intercept is 0, and a dispersion does not change the mean.
    family = model.family
    family = getattr(family, "conditional", None) or getattr(family, "at_bound", None) or family
    whole = model.table.design is not None and not model.absorbed
    if not whole or not (family.linear or family.has_baseline):
        raise GenbootError(
            f"{purpose} needs a single prediction for each row, which a model does not make if "
            "it has several categories or absorbed effects, or comes from a loss or a statistic. "
            f"{remedy}"
        )
    return family


@dataclass(frozen=True)
class RowPredictor:
    """The linear predictor of a model's rows, with their responses and weights."""

    family: Any
    design: Array
    offset: Array
    response: Array
    weights: Array
    baselines: Array | None
    eta: float
    probes: Array

    @classmethod
    def of(cls, exact: ExactSolver, point: Point, purpose: str, remedy: str) -> RowPredictor:
        """`purpose` and `remedy` begin and end the refusal of a model that predicts no row."""
        model = exact.model
        family, design = predicting_family(model, purpose, remedy), model.design()
        if others := len(model.terms) - design.shape[1]:
            design = np.pad(design, [(0, 0), (0, others)])
        offset = np.zeros(len(design)) + (0 if model.offset is None else model.offset)
        rows = design, offset, model.response, model.weights, model.baselines
        return cls(family, *rows, point.eta, exact.fit(point).probes)

    @cached_property
    def least_losses(self) -> Array:
        """(n,) each row's loss at its own best prediction."""
        return self.family.least_loss(self.response)

    def in_single_precision(self) -> RowPredictor:
        """With float32 responses, offsets and weights. The weights' scale does not count."""
        rows = self.offset, self.response, self.weights / self.weights.mean()
        offset, response, weights = (values.astype(np.float32) for values in rows)
        return replace(self, offset=offset, response=response, weights=weights)

    def linear(self, fits: Solutions, rows: Rows = slice(None)) -> Array:
        """(B·K, rows), with NaN where a fit does not determine a row and ±inf where it diverges."""
        design, offset = self.design[rows], self.offset[rows]

        def linear(theta: Array, _: Rows) -> Array:
            values = theta @ design.T
            values += offset
            return values

        scale = np.abs(self.probes @ design.T).max(axis=0) if fits.status.any() else offset
        return reported(linear, fits, scale)

    def concordance(self, rows: Rows = slice(None)) -> Callable[[Array, Array], Array]:
        """Maps these rows' linear predictors and weights to the share of pairs in the right order.

        For events, that is the AUC.
        """
        from genboot.inference.concordance import Concordance, auc

        y = self.response[rows]
        if self.family.binary:
            return partial(auc, y)
        if y.ndim == 1:
            return Concordance(-y, np.ones(len(y)))
        strata = None if self.baselines is None else self.baselines[rows]
        return Concordance(y[:, 0], y[:, 1], strata, y[:, 2] if y.shape[1] > 2 else None)
