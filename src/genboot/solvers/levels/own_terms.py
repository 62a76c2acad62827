"""Many levels in a family with one predictor and m terms of its own: α, or cut points."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from genboot.arrays import Array
from genboot.design.design import Design
from genboot.families.vector import RowParts
from genboot.solvers.levels.objective import LevelsObjective, eliminated
from genboot.solvers.matrices import inverse_root


@dataclass(frozen=True, eq=False)
class OwnTermsObjective(LevelsObjective):
    """Their δ come last, and count among the q others, but are scaled and not made orthogonal.

    Attributes:
        own_terms: (m,) their values at δ = 0.
        own_transform: (m, m) takes their δ to them.
    """

    own_terms: Array
    own_transform: Array

    @classmethod
    def started(cls, design: Design, y: Array, **fields: Any) -> tuple[Self | None, Array]:
        theta = fields["family"].start(design, y)
        return cls.about(design, y, theta, np.ones(len(y), bool), **fields), theta

    @classmethod
    def about(
        cls, design: Design, y: Array, theta: Array, finite: Array, **fields: Any
    ) -> Self | None:
        slopes, own_terms = np.split(theta, [design.matrix.shape[1]])
        linear, ones = design.linear(slopes), np.ones((1, len(y)))
        parts = _parts(fields["family"], linear[None], own_terms[None], y, ones, design.shares)
        fields |= {"own_terms": own_terms, "own_transform": np.eye(m := len(own_terms))}
        curvatures = np.abs(next(iter(parts.curvatures))[0, 0])
        if not (rough := cls.whitened(design, curvatures, finite, linear, y, **fields)):
            return None
        complement = eliminated(rough.information((rough.own * finite)[None]))[2][0]
        if not np.isfinite(complement).all():
            return None
        left = complement[-m:, -m:] - complement[-m:, :-m] @ complement[:-m, -m:]
        return replace(rough, own_transform=inverse_root(left, floor=1e-12))

    def rescaled(self, error: float) -> Self:
        return replace(super().rescaled(error), own_transform=self.own_transform * error)

    @property
    def size(self) -> int:
        return super().size + len(self.own_terms)

    def needed_rows(self) -> list[Array]:
        """Of ordered outcomes, a level needs some row above the lowest and some below the top."""
        y, count = self.response, len(self.family.predicted_levels)
        return [y > 0, y < count - 1] if count else super().needed_rows()

    def terms(self, delta: Array) -> Array:
        rest, own = np.split(delta, [-len(self.own_terms)], axis=-1)
        return np.concatenate([super().terms(rest), own @ self.own_transform.T], axis=-1)

    def slopes(self, move: float = 0.0) -> Array:
        at = self.linear[None] + move, np.zeros((1, self.size)), np.ones((1, len(self.own)))
        return self._parts(*at).slopes[0, 0]

    def influence(self) -> Array:
        weights, codes = (self.own * self.finite)[None], self.indicators.codes
        slopes = self._parts(self.linear[None], np.zeros((1, self.size)), weights).slopes[0]
        (inverse,), (moves,), (complement,) = eliminated(self.information(weights))
        levels = slopes[0] * self.scales[codes]
        others = np.hstack([slopes[0, :, None] * self.columns, slopes[1:].T @ self.own_transform])
        others = np.linalg.solve(complement, (others - levels[:, None] * moves[codes]).T).T
        steps = np.hstack([-others @ moves.T, others])
        steps[np.arange(len(codes)), codes] += levels * inverse[codes]
        return -self.terms(steps)

    def information(self, weights: Array) -> Array:
        return self.evaluate(np.zeros((len(weights), self.size)), weights)[2]

    def _evaluated(self, linear: Array, delta: Array, weights: Array) -> tuple[Array, Array, Array]:
        parts, count, m = self._parts(linear, delta, weights), len(self.scales), len(self.own_terms)
        curvatures, present = next(iter(parts.curvatures)), (weights > 0) * 1.0
        rows = np.zeros(weights.shape), parts.slopes[:, 0], curvatures[:, 0]
        _, gradients, hessians = self._summed(present, *rows)
        gradients[:, -m:] = parts.slopes[:, 1:].sum(axis=2) @ self.own_transform
        across = self.own_transform.T @ curvatures[:, 1:]
        by_level = self.totals(across.reshape(-1, len(self.own)))[:, 0] * self.scales
        hessians[:, :count, -1 - m : -1] = by_level.reshape(-1, m, count).mT
        hessians[:, -m:, : -1 - m] = across @ self.columns
        hessians[:, count:-m, -1 - m : -1] = hessians[:, -m:, : -1 - m].mT
        own = self.own_transform.T @ parts.own_hessian @ self.own_transform
        hessians[:, -m:, -1 - m : -1] = own
        return parts.values, gradients, hessians

    def _parts(self, linear: Array, delta: Array, weights: Array) -> RowParts:
        own = self.own_terms + delta[:, -len(self.own_terms) :] @ self.own_transform.T
        return _parts(self.family, linear, own, self.response, weights, self.own / self.own.sum())


@np.errstate(all="ignore")
def _parts(
    family: Any, linear: Array, own: Array, y: Array, weights: Array, shares: Array
) -> RowParts:
    linear = np.where(weights > 0, linear, 0)  # an absent row may overflow
    return family.row_parts(linear[:, None], own, y, family.load(weights, y, shares))
