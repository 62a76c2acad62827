"""`gb.stability_selection`."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from genboot.arrays import Array
from genboot.blas import one_blas_thread
from genboot.errors import GenbootError, warn
from genboot.limits import require_count, require_room
from genboot.model.model import Model
from genboot.procedures.choice import choose_runner
from genboot.procedures.cross_validation.base import TuningResult
from genboot.procedures.cross_validation.folds import weighted_copies
from genboot.procedures.cross_validation.held_out import with_folds
from genboot.procedures.cross_validation.lambdas import GRID_SIZE, given_lambdas
from genboot.report.summary import Summary
from genboot.solvers import (
    OUTER_TOLERANCE,
    ExactSolver,
    Solutions,
    Solver,
    Status,
    exact_solver,
    split,
)
from genboot.weights import Folds, Grid, Plan, Point, Stream, Units, as_seed, random_stream


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class StabilityResult(TuningResult):
    """How often each penalised term is among the first q to enter a half-sample's path.

    Attributes:
        candidates: The penalised terms. The others are in every fit.
        lambdas: (K,), descending.
        paths: (K, candidates) the share of half-samples that have selected each term by each λ.
        q: How many terms each half-sample selects.
        threshold: The share at which a term is stable.
    """

    kind = "stability selection"

    candidates: list[str]
    lambdas: Array
    paths: Array
    q: int
    threshold: float

    @property
    def frequencies(self) -> pd.Series:
        """The share of half-samples that selected each candidate."""
        return pd.Series(self.paths[-1], pd.Index(self.candidates, name="term"), name="frequency")

    @property
    def selected(self) -> list[str]:
        """The stable terms, in the model's order."""
        return [self.candidates[j] for j in np.flatnonzero(self._stable)]

    @property
    def bound(self) -> float:
        """Meinshausen and Bühlmann's bound on the expected number of false selections."""
        return self.q**2 / ((2 * self.threshold - 1) * len(self.candidates))

    def summary(self) -> Summary:
        """The terms that any half-sample selected, the most frequent first."""
        table = self.frequencies.to_frame().assign(selected=self._stable)
        table = table[table["frequency"] > 0].sort_values(
            "frequency", ascending=False, kind="stable"
        )
        facts = self._facts | {
            "Each selects": f"the first {self.q:,} of {len(self.candidates):,} terms to enter",
            "Selected": f"{len(self.selected):,}, with a frequency of {self.threshold:g} or more",
            "False selections": f"at most {self.bound:.3g} expected",
        }
        note = (
            "The bound assumes that the irrelevant terms are all equally likely to be selected, "
            "and no likelier than by random guessing. An irrelevant term that is strongly "
            "correlated with a relevant one breaks that, and may be selected in its place."
        )
        return Summary("Stability selection", facts, table, (note,))

    def plot(self) -> Figure:
        """Each term's selection frequency against λ."""
        from genboot.report.tuning_plots import plot_stability

        return plot_stability(
            self.lambdas, self.paths, self.candidates, self._stable, self.threshold
        )

    @property
    def _stable(self) -> Array:
        return self.paths[-1] >= self.threshold - 1e-12


@one_blas_thread()
def stability_selection(
    model: Model,
    n_pairs: int = 50,
    threshold: float = 0.75,
    max_false: float = 1,
    *,
    method: Any = "auto",
    rng: Any = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> StabilityResult:
    """Select the terms that the lasso picks in most half-samples.

    The method is Meinshausen and Bühlmann's (2010), with the pairs of Shah and Samworth (2013).
    The data are cut into two random halves `n_pairs` times, with clusters whole. Each half selects
    the first `q = ⌊√(max_false · (2 · threshold − 1) · p)⌋` of the p penalised terms to enter its
    path. The expected number of false selections is then at most `max_false`, provided that the
    irrelevant terms are exchangeable and are selected no more often than by random guessing.

    Args:
        model: A lasso, elastic-net or group-lasso model. Its own `lam`, if any, is not used.
        n_pairs: Complementary pairs of half-samples.
        threshold: The share of half-samples that must select a term, above 0.5.
        max_false: The expected number of false selections to allow.
        method: "exact", "generator", a trained `Generator`, or "auto", which here is exact.
        rng: A seed or a NumPy generator.
        n_jobs: Workers. By default every core, or what `joblib.parallel_config` says.
        progress: Whether to show a progress bar. By default, in terminals and notebooks.
    """
    exact, seed = exact_solver(model), as_seed(rng)
    model.require_one_stage("Stability selection")
    if not (model.selects_terms and model.factors.any()):
        raise GenbootError(
            "Stability selection needs penalty='lasso', an elastic net or a group lasso. Add one."
        )
    n_pairs = require_count("n_pairs", n_pairs, 1)
    require_room("The half-samples", n_pairs, 64, "Use fewer pairs.")
    penalised, design = model.factors > 0, model.term_design
    names = model.penalty.group_names(model.terms)  # type: ignore[union-attr]
    groups, candidates = pd.factorize(pd.Series(names).where(penalised))
    q = _selection_size(len(candidates), threshold, max_false)
    most = int(np.sort(np.bincount(groups[penalised]))[-q:].sum())  # terms, in q candidates

    halves = partial(_halves, model.units, weighted_copies(model), seed)
    plan = Plan.of(model, "multinomial", seed, Grid.of(0, exact.eta), n_resamples=0)
    if (lambdas := given_lambdas(exact, None, method)) is None:
        lambdas = _lambdas(exact, plan, most, whole=method in ("auto", "exact"))
    grid = Grid.of(lambdas, exact.eta)
    plan = with_folds(replace(plan, grid=grid), halves(0))
    runner = choose_runner(exact, plan, method, None, n_jobs, progress)

    sizes = design.size if design else np.ones(len(penalised))
    job = partial(_entries, runner.solver(), halves, grid, q, most, sizes, groups)
    size = int(np.clip(min(2**19 // (len(grid) * len(penalised)), 0.05 / runner.fit_cost), 1, 8))
    counts, n_failed = np.zeros((len(grid) + 1, len(candidates))), 0
    for entries, failed in runner.stream(job, split(range(n_pairs), size), 2 * size, "Selecting"):
        np.add.at(counts, (entries, np.arange(counts.shape[1])), 1)
        n_failed += failed
    if n_failed:
        warn(
            f"In {n_failed:,} of {2 * n_pairs:,} half-samples the fit did not converge, or an "
            "unpenalised term diverged or had no estimate. They count the terms that did enter."
        )

    used = max(2, np.flatnonzero(counts[:-1].any(axis=1)).max(initial=0) + 1)
    return StabilityResult(
        candidates=list(candidates),
        lambdas=lambdas[:used],
        paths=np.cumsum(counts[:-1], axis=0)[:used] / (2 * n_pairs),
        q=q,
        threshold=float(threshold),
        **StabilityResult._run(runner, {"Half-samples": f"{n_pairs:,} complementary pairs"}),
    )


def _selection_size(p: int, threshold: float, max_false: float) -> int:
    if not isinstance(threshold, Real) or not 0.5 < float(threshold) <= 1:
        raise GenbootError(f"threshold must be above 0.5 and at most 1, not {threshold!r}.")
    if not isinstance(max_false, Real) or not 0 < float(max_false) < math.inf:
        raise GenbootError(f"max_false must be a positive number, not {max_false!r}.")
    q = math.floor(math.sqrt(max_false * (2 * threshold - 1) * p) + 1e-9)
    if q < 1:
        raise GenbootError(
            f"With {p} penalised terms, these settings let a half-sample select none. Raise "
            f"max_false to at least {math.ceil(100 / ((2 * threshold - 1) * p)) / 100:g}."
        )
    if q >= p:
        raise GenbootError(
            f"These settings let every half-sample select all {p} terms. Lower max_false."
        )
    return q


def _until(solver: Any, weights: Array, grid: Grid, q: int) -> Solutions:
    """Paths that stop once q terms are in, if the solver can do that."""
    if hasattr(solver, "solve_until"):
        return solver.solve_until(weights, grid, q)
    return solver.solve(weights, grid)


def _lambdas(exact: ExactSolver, plan: Plan, q: int, whole: bool) -> Array:
    """Values of λ that see q terms in. Exact paths stop by themselves, so theirs may run on."""
    exact.fit(Point(top := 2 * exact.largest_lambda(), exact.eta))
    grid = Grid.of(scan := np.geomspace(top, 1e-8 * top, 200), exact.eta)
    solver = exact.for_resampling(plan.sampler, grid, OUTER_TOLERANCE)
    path = _until(solver, np.ones((1, len(exact.model.rows))), grid, q).coefficients[0]
    last = np.flatnonzero((path[1:] != path[:-1]).any(axis=1)).max(initial=0) + 1
    lambdas = np.geomspace(top, scan[last] / 2, GRID_SIZE)
    return np.r_[lambdas, lambdas[-1] * 0.7 ** np.arange(1, 21)] if whole else lambdas


def _halves(units: Units, copies: Array, seed: int, pair: int) -> Folds:
    """One complementary pair, as two folds."""
    return Folds.random(units, copies, 2, 1, random_stream(seed, Stream.FOLDS, pair))


def _entries(
    solver: Solver,
    halves: Callable[[int], Folds],
    grid: Grid,
    q: int,
    most: int,
    sizes: Array,
    groups: Array,
    pairs: range,
) -> tuple[Array, int]:
    """Where on the grid each half-sample selects each candidate (K for never), and the failures.

    `sizes` are the columns'. `groups` holds each term's candidate, or -1 if it is not penalised.
    """
    fits = _until(
        solver, np.vstack([halves(pair).training(range(2)) for pair in pairs]), grid, most
    )
    order = np.argsort(groups, kind="stable")[np.count_nonzero(groups < 0) :]
    firsts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    paths = np.maximum.reduceat(np.abs(fits.coefficients * sizes)[..., order], firsts, axis=-1)
    entries = np.where(paths.any(axis=1), (paths > 0).argmax(axis=1), len(grid))
    for path, entry in zip(paths, entries, strict=True):
        # Not every path stops at q terms. Within one step, the larger term entered first.
        terms = np.flatnonzero(entry < len(grid))
        entry[terms[np.lexsort((-path[entry[terms], terms], entry[terms]))[q:]]] = len(grid)
    return entries, int(np.count_nonzero((fits.status != Status.SOLVED).any(axis=1)))
