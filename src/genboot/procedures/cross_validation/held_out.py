"""Fitting without each fold and scoring on it, in blocks."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.procedures.cross_validation.one_out import one_step_predictions
from genboot.procedures.cross_validation.scoring import scorer_for
from genboot.procedures.row_predictions import RowPredictor
from genboot.solvers import OUTER_TOLERANCE, ExactSolver, Solutions, Solver, block_size, split
from genboot.weights import Folds, Grid, Plan, Point, Sampler, Stream
from genboot.weights.sampler import Given, as_scheme

_BLOCK_SECONDS = 0.1
_BLOCK_COEFFICIENTS = 2**18
_PREPARED_ENTRIES = 2**25
_MOST_AUDITED_FOLDS = 100
_MANY_FOLDS = 500


@dataclass(frozen=True)
class FoldErrors:
    """What some folds scored.

    Attributes:
        sums: (..., F, K) weighted sums of held-out errors.
        totals: (..., F) their weights.
        skipped: (..., F) held-out rows that no fit could predict, which are in neither.
    """

    sums: Array
    totals: Array
    skipped: Array

    @classmethod
    def stacked(cls, parts: Iterable[FoldErrors], axis: int = 0) -> FoldErrors:
        """Join blocks of replicates or, along axis 1, of folds."""
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*(np.concatenate(column, axis) for column in columns))

    @classmethod
    def joined(cls, parts: Iterable[FoldErrors]) -> FoldErrors:
        """Join the blocks of folds of a single replicate, whose axis goes."""
        return cls(*(column[0] for column in vars(cls.stacked(parts, axis=1)).values()))

    @property
    def means(self) -> Array:
        """(..., F, K) each fold's mean error; NaN for a fold with no weight."""
        with np.errstate(invalid="ignore", divide="ignore"):
            return self.sums / self.totals[..., None]

    def curve(self, multiplicity: Array, repeats: int) -> tuple[Array, Array]:
        """The mean error (K,) over folds by their weights, and its standard error, as in glmnet.

        Repeats reuse the rows, so they average the variance over folds and do not shrink it.
        """
        shape = repeats, len(multiplicity) // repeats
        weights = (self.totals * multiplicity).reshape(*shape, 1)
        counts = (multiplicity * (self.totals > 0)).reshape(*shape, 1).sum(axis=1)
        errors = np.where(weights > 0, self.means.reshape(*shape, -1), 0)
        with np.errstate(all="ignore"):
            weights = weights / weights.sum(axis=1, keepdims=True)
            means = (weights * errors).sum(axis=1)
            variances = (weights * (errors - means[:, None]) ** 2).sum(axis=1) / (counts - 1)
            return means.mean(axis=0), np.sqrt(variances.mean(axis=0))


@dataclass(frozen=True)
class HeldOut:
    """A solver that reads row weights, a grid and a `Scorer`.

    Attributes:
        known: (F,) for folds of one row, the linear predictors that need no refit, or else NaN.
            They hold only for the data as they are, and not for a resample.
    """

    solver: Solver
    grid: Grid
    scorer: Any
    known: Array | None = None

    @property
    def together(self) -> bool:
        """Whether a division's folds must all be scored in one call."""
        return self.scorer.pooled or self.known is not None

    def width(self, folds: Folds) -> int:
        """How many of these folds the solver takes through the rows in one pass."""
        width = getattr(self.solver, "fold_width", None)
        return width(self.grid.lam) if width and folds.whole else 1

    def __call__(self, weights: Array, folds: Folds, chosen: range) -> FoldErrors:
        """Score the `chosen` folds, all of one division, under replicates' weights (B, n)."""
        if self.together:
            folds = folds.taken(chosen)
            linear = _predictions(self, self.scorer.predictor, weights, folds)
            return FoldErrors(*self.scorer.together(linear, weights, folds))
        fits, usable = _fits(self.solver, self.grid, weights, self.scorer.weights, folds, chosen)
        parts = [
            self.scorer(_of_fold(fits, f, len(chosen)), weights, *folds.held(fold))
            for f, fold in enumerate(chosen)
        ]
        sums, totals, skipped = (np.stack(column, axis=1) for column in zip(*parts, strict=True))
        sums[~usable] = np.nan
        return FoldErrors(sums, totals, skipped)


def _fits(
    solver: Solver, grid: Grid, weights: Array, own: Array, folds: Folds, chosen: range
) -> tuple[Solutions, Array]:
    """The fits, and (B, F) whether each had any row to fit. `own` are the model's weights."""
    present = weights * own > 0
    inside = [present[:, rows[shares == 1]].sum(axis=1) for rows, shares in map(folds.held, chosen)]
    usable = np.transpose(inside) < present.sum(axis=1, keepdims=True)
    if folds.whole and usable.all() and hasattr(solver, "solve_folds"):
        first = chosen.start // folds.count * folds.n_rows
        order = folds.rows[first : first + folds.n_rows]
        bounds = folds.bounds[chosen.start : chosen.stop + 1] - first
        return solver.solve_folds(weights, order, bounds, grid), usable
    training = weights[:, None] * folds.training(chosen)
    training[~usable] = 1
    return solver.solve(training.reshape(-1, folds.n_rows), grid), usable


def held_out_predictions(exact: ExactSolver, predictor: Any, folds: Folds, at: Point) -> Array:
    """(levels or 1, entries) each of `folds.rows` on the link's scale, fitted without its fold."""
    grid, ones = Grid.of(*at), np.ones((1, folds.n_rows))
    known = one_step_predictions(exact, folds)
    held_out = HeldOut(
        fold_solver(exact, grid, folds) if known is None else exact, grid, None, known
    )
    return _predictions(held_out, predictor, ones, folds.taken(range(len(folds))))[0]


def _predictions(held_out: HeldOut, predictor: RowPredictor, weights: Array, folds: Folds) -> Array:
    """(B, K, entries) the same, under replicates' weights (B, n)."""
    shape = len(weights), len(held_out.grid) * (len(predictor.family.predicted_levels) or 1)
    linear, places = np.empty((*shape, len(folds.rows))), np.arange(len(folds.rows))
    if held_out.known is not None:
        linear[:], places = held_out.known, np.flatnonzero(np.isnan(held_out.known))
        folds = folds.taken(places)
    size = min(block_size(folds.n_rows), 2**20 // (shape[1] * predictor.design.shape[1]))
    for chosen in split(range(len(folds)), max(1, size // len(weights))):
        fits, usable = _fits(
            held_out.solver, held_out.grid, weights, predictor.weights, folds, chosen
        )
        for f, fold in enumerate(chosen):
            own = predictor.linear(_of_fold(fits, f, len(chosen)), folds.held(fold)[0])
            own = np.where(usable[:, f, None, None], own.reshape(*shape, -1), np.nan)
            linear[..., places[folds.bounds[fold] : folds.bounds[fold + 1]]] = own
    return linear


def fold_solver(exact: ExactSolver, grid: Grid, folds: Folds | None) -> Solver:
    """The exact solver for fits without a fold: precise for a few, or else quick.

    `folds` is None for the folds of resamples.
    """
    model, many = exact.model, folds is None or len(folds) >= _MANY_FOLDS
    # A smooth model's quick solver keeps a copy of the data for every value of the grid.
    small = len(grid) == 1 or len(grid) * len(model.rows) * len(model.terms) <= _PREPARED_ENTRIES
    if exact.follows_path or (many and small):
        # A user's fold can take away even a common level, as a user's own weights can.
        # Leaving out one unit loses no more than a resample may.
        single = folds is not None and folds.count >= model.units.count
        scheme = as_scheme("multinomial") if single else Given()
        return exact.for_resampling(Sampler(scheme, model.units, 0), grid, OUTER_TOLERANCE)
    return exact


def with_folds(plan: Plan, folds: Folds) -> Plan:
    """The plan, with each of these folds left out in turn."""
    return replace(plan, folds=folds, curve_audit=_curve_audit)


def _curve_audit(
    exact: ExactSolver, plan: Plan, grid: Grid, stream: Stream
) -> Callable[[Solver], float]:
    """Maps a solver to the largest relative error of its curves, plain and resampled."""
    folds = plan.folds
    assert folds is not None
    sampler, etas = plan.sampler.on(stream), np.unique(grid.eta)
    scorers = {eta: scorer_for(exact, "deviance", Point(grid.lam.max(), eta)) for eta in etas}
    weights = np.ones((1, folds.n_rows))
    if plan.n_resamples:
        weights = np.vstack([weights, sampler.units.expand(sampler.outer(range(2)))])

    def curves(solver: Solver) -> Array:
        """Each point is scored by the loss at its own η."""
        sums = np.zeros((len(weights), len(grid)))
        for eta, part in product(etas, split(range(folds.count)[:_MOST_AUDITED_FOLDS], 10)):
            own, errors = grid.eta == eta, HeldOut(solver, grid, scorers[eta])(weights, folds, part)
            sums[:, own] += errors.sums.sum(axis=1)[:, own]
        return sums

    expected = curves(fold_solver(exact, grid, folds))
    return lambda solver: float(
        np.nan_to_num(abs(curves(solver) / expected - 1), nan=np.inf, posinf=np.inf).max()
    )


def fold_blocks(
    folds: Folds, n_coefficients: int, cost: float, width: int
) -> tuple[int, list[range]]:
    """How many replicates, and which folds, go into each block.

    Args:
        folds: All the folds.
        n_coefficients: In one solve, over the whole grid.
        cost: Of one solve.
        width: From `HeldOut.width`.
    """
    room = max(_BLOCK_COEFFICIENTS // n_coefficients, min(16, 2**20 // n_coefficients))
    solves = max(1, min(room, block_size(folds.n_rows), int(_BLOCK_SECONDS / cost)))
    solves = solves if width == 1 else width
    size = -(-folds.count // -(-folds.count // solves))
    divisions = split(range(len(folds)), folds.count)
    return max(1, solves // folds.count), [part for one in divisions for part in split(one, size)]


def _of_fold(fits: Solutions, fold: int, count: int) -> Solutions:
    if fits.directions.size:
        return fits.taken(slice(fold, None, count))
    return Solutions(fits.coefficients[fold::count], fits.status[fold::count], fits.directions)
