"""A response with ordered levels."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from genboot.arrays import Array
from genboot.design.design import Design
from genboot.errors import GenbootError, listed
from genboot.families.glm import logistic, softplus
from genboot.families.vector import LevelFamily, RowParts

_LEAST_GAP = 1e-8


@dataclass(frozen=True)
class Ordinal(LevelFamily):
    """Proportional odds (McCullagh 1980): `logit P(y ≤ k) = cut_k − linear`, as in R's `polr`.

    A level's probability is `σ(upper) σ(−lower) (1 − exp(−gap))`, whose last factor depends on the
    gap between its cut points alone. Where the weights leave a level out, nothing keeps that gap
    from going negative, so its cut points are tied. The loss is then no plain sum over the rows.
    """

    name = "ordinal"
    separable = False
    has_intercept = False
    row_cost = 1.5e-9

    @property
    def own_terms(self) -> tuple[str, ...]:
        return tuple(f"{low}|{high}" for low, high in pairwise(self.levels))

    def ordered_levels(self, column: pd.Series) -> list[Any]:
        values = super().ordered_levels(column)
        if len(values) < 2 or not any(isinstance(value, str) for value in values):
            return values
        if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered:
            return values
        numbers = pd.to_numeric(pd.Series(values), errors="coerce")
        if numbers.notna().all():
            return [values[place] for place in np.argsort(numbers.to_numpy(), kind="stable")]
        raise GenbootError(
            f"An ordinal response needs an order, but {column.name!r} holds words with none: "
            f"{listed(values)}. Use family='multinomial', or list the levels from the lowest, as "
            f"in factor({column.name}, levels=[...]) or an ordered Categorical."
        )

    def load(self, weights: Any, y: Any, shares: Any) -> Any:
        """Also the levels' weights, the averaging of tied cut points, and how hard to tie them."""
        xp, indicators = weights.__array_namespace__(), self.indicators(y)
        totals = weights @ indicators.T
        runs = xp.cumsum(totals > 0, axis=1)[:, :-1]
        same = (runs[:, :, None] == runs[:, None]).astype(weights.dtype)
        # About the gap's curvature in the full data, to which the solver's coordinates are scaled.
        curvatures = totals.sum(axis=1, keepdims=True) / (16 * indicators @ shares + 1e-6)
        ties = xp.where(totals > 0, 0, curvatures)
        return weights, totals[:, 1:-1], same / same.sum(axis=2, keepdims=True), ties[:, 1:-1]

    def total(self, linear: Any, own: Any, y: Any, loaded: Any) -> Any:
        xp, (weights, totals, averaging, ties) = linear.__array_namespace__(), loaded
        cuts, indicators = (averaging * own[:, None]).sum(axis=2), self.indicators(y)
        upper, lower = cuts @ indicators[:-1] - linear[:, 0], cuts @ indicators[1:] - linear[:, 0]
        rows = (y < self.n_levels - 1) * softplus(-upper) + (y > 0) * softplus(lower)
        # Below the least gap a parabola goes on, so that crossed cut points have a finite loss.
        gaps = xp.where(totals > 0, xp.diff(cuts, axis=1), 1)
        wide = xp.where(gaps > _LEAST_GAP, gaps, _LEAST_GAP)
        short = xp.where(gaps > _LEAST_GAP, 0, 1 - gaps / _LEAST_GAP)
        barriers = short + short**2 / 2 - xp.log(-xp.expm1(-wide))
        levels = totals * barriers + ties * xp.diff(own, axis=1) ** 2 / 2
        return (weights * rows).sum(axis=1) + levels.sum(axis=1)

    def row_parts(self, linear: Array, own: Array, y: Array, loaded: Any) -> RowParts:
        (weights, totals, averaging, ties), indicators = loaded, self.indicators(y)
        cuts, tops, bottoms = (averaging @ own[..., None])[..., 0], indicators[:-1], indicators[1:]
        above = logistic(linear[:, 0] - cuts @ tops) * (y < self.n_levels - 1)
        below = logistic(cuts @ bottoms - linear[:, 0]) * (y > 0)
        gaps, to_gaps = np.where(totals > 0, np.diff(cuts), 1), np.diff(np.eye(len(tops)), axis=0)
        odds, short = 1 / np.expm1(np.maximum(gaps, _LEAST_GAP)), np.maximum(_LEAST_GAP - gaps, 0)
        gap_slopes, gap_curvatures = -odds - short / _LEAST_GAP**2, totals * odds * (1 + odds)

        by_cut = below[:, None] * bottoms - above[:, None] * tops
        by_cut += (to_gaps.T * gap_slopes[:, None]) @ indicators[1:-1]
        # The ties belong to no row, so all share them.
        tied = (ties * np.diff(own)) @ to_gaps / np.maximum(weights.sum(1, keepdims=True), 1e-300)
        slopes = np.hstack([(above - below)[:, None], averaging @ by_cut + tied[..., None]])

        upper, lower = ((weights * tail * (1 - tail))[:, None] for tail in (above, below))
        at_cut = upper * tops + lower * bottoms
        hessian = at_cut.sum(axis=2)[:, None] * np.eye(len(tops))
        hessian += (to_gaps.T * gap_curvatures[:, None]) @ to_gaps
        return RowParts(
            self.total(linear, own, y, loaded),
            slopes * weights[:, None],
            [np.hstack([upper + lower, -averaging @ at_cut])],
            averaging @ hessian @ averaging + (to_gaps.T * ties[:, None]) @ to_gaps,
        )

    def constants(self, design: Design) -> Array:
        return np.append(np.zeros(design.matrix.shape[1]), -np.ones(self.n_levels - 1))[None]

    def null_fit(self, design: Design, y: Array) -> tuple[Array, Array]:
        shares = self.level_shares(design, y)
        cuts = np.log(np.cumsum(shares)[:-1] / np.cumsum(shares[::-1])[-2::-1])
        return np.array([-np.sum(design.shares * design.offset)]), cuts

    def contrasts(self, matrix: Array, y: Array) -> tuple[Array, Array]:
        """How far each row lies below its upper cut point, and above its lower one."""
        indicators = self.indicators(y).T
        both = np.block([[-matrix, indicators[:, :-1]], [matrix, -indicators[:, 1:]]])
        exist = np.flatnonzero(np.append(y < self.n_levels - 1, y > 0))
        return both[exist], exist % len(y)

    def means(self, linear: Array, own: Array) -> Array:
        below, gaps = own[..., None] - linear, np.diff(own)
        chances = np.ones((*below.shape[:-2], self.n_levels, below.shape[-1]))
        chances[..., :-1, :] = logistic(below)
        chances[..., 1:, :] *= logistic(-below)
        chances[..., 1:-1, :] *= -np.expm1(-np.maximum(gaps, 0))[..., None]
        return chances

    def mean_slopes(self, linear: Array, own: Array) -> Array:
        below = logistic(own[..., None] - linear)
        return -np.diff(below * (1 - below), axis=-2, prepend=0, append=0)[..., None, :]
