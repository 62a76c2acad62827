"""`gb.cross_validate`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.blas import one_blas_thread
from genboot.errors import GenbootError, warn
from genboot.limits import require_count, require_room
from genboot.model.absorbed import refuse_prediction
from genboot.model.model import Model
from genboot.procedures.choice import choose_runner
from genboot.procedures.cross_validation.folds import read_folds
from genboot.procedures.cross_validation.held_out import (
    FoldErrors,
    HeldOut,
    fold_blocks,
    fold_solver,
    with_folds,
)
from genboot.procedures.cross_validation.lambdas import automatic_lambdas, given_lambdas
from genboot.procedures.cross_validation.metrics import Metric
from genboot.procedures.cross_validation.one_out import one_step_predictions
from genboot.procedures.cross_validation.result import CrossValidationResult, chosen_position
from genboot.procedures.cross_validation.scoring import Measure
from genboot.procedures.runner import Runner
from genboot.solvers import (
    ExactSolver,
    Solutions,
    Solver,
    exact_solver,
    reported_coefficients,
    split,
)
from genboot.weights import Folds, Grid, Plan, Point, Stream, as_seed, random_stream

_EXTENSIONS = 3
_EXTENSION_SIZE = 25
_SHARED_SPEED_UP = 8  # of a fold's path, where folds share their passes over the rows


@one_blas_thread()
def cross_validate(
    model: Model,
    lambdas: Any = None,
    folds: Any = 10,
    n_resamples: int = 0,
    *,
    eta: float | None = None,
    repeats: int = 1,
    metric: Measure | None = None,
    greater_is_better: bool | None = None,
    measure: Measure = "deviance",
    weights: Any = "multinomial",
    method: Any = "auto",
    rng: Any = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> CrossValidationResult:
    """Estimate a model's error on new rows, at each λ if it has a penalty (Stone 1974).

    Args:
        model: What to fit. Its own `lam`, if any, is not used.
        lambdas: The values of λ, in any order. By default 100 that suit the data, and more if the
            error is still falling at the last.
        folds: A count of random folds, "loo" to leave out one at a time, or a label for each row
            (an array or a column's name). Clusters stay whole.
        n_resamples: Bootstrap the whole cross-validation this many times. Rows keep their folds,
            so no copy of a row is on both sides.
        eta: The loss's parameter, such as a quantile's level, in place of the model's own.
        repeats: Average over this many random divisions into folds.
        metric: "deviance" (the default; for the Gaussian family, the squared error), "mse", "mae",
            "brier", "misclassification", "auc", "concordance", or a function `(y, prediction)`
            that returns a fold's score or each row's.
        greater_is_better: Of such a function. By default, it is tried on good and poor predictions.
        measure: As `metric`, but only for the mean of an error for each row.
        weights: The scheme of the resamples, as for `bootstrap`.
        method: "exact", "generator", a trained `Generator`, or "auto", which here is exact.
        rng: A seed or a NumPy generator.
        n_jobs: Workers. By default every core, or what `joblib.parallel_config` says.
        progress: Whether to show a progress bar. By default, in terminals and notebooks.
    """
    exact, seed = solver_at(model, eta), as_seed(rng)
    n_resamples = require_count("n_resamples", n_resamples, 0)
    plan = Plan.of(model, weights, seed, Grid.of(0, exact.eta), n_resamples=n_resamples)
    plan = with_folds(plan, read_folds(model, folds, seed, repeats))
    scoring = Metric.of(measure, metric, greater_is_better)
    validation = Validation.run(exact, plan, lambdas, scoring, method, n_jobs, progress)
    return validation.result()


def solver_at(model: Model, eta: Any) -> ExactSolver:
    """The model's exact solver, with one η in place of its own."""
    if np.asarray(eta).ndim:
        raise GenbootError("A cross-validation takes one eta. Run one for each value.")
    exact = exact_solver(model)
    model.require_one_stage("Cross-validation")
    refuse_prediction(model.table)
    exact.eta = float(exact.checked(model.penalty and 0, eta)[1])
    return exact


@dataclass(frozen=True)
class Validation:
    """The plain cross-validation, with what is needed to repeat it under other weights."""

    runner: Runner
    held_out: HeldOut
    folds: Folds
    errors: FoldErrors
    measure: str
    path: Solutions | None  # the full data's, if it was solved beside the folds

    @classmethod
    def run(
        cls,
        exact: ExactSolver,
        plan: Plan,
        lambdas: Any,
        metric: Metric,
        method: Any,
        n_jobs: int | None,
        progress: bool | None,
    ) -> Validation:
        """Settle the grid and the solver, and score every fold."""
        folds, grid = plan.folds, given_lambdas(exact, lambdas, method)
        assert folds is not None
        automatic = grid is None and exact.model.penalty is not None
        if grid is None:
            grid = automatic_lambdas(exact) if automatic else np.zeros(1)
        require_room("The curves", max(plan.n_resamples, len(folds)), len(grid), "Ask for fewer.")
        require_room("The path", 2 * len(grid), len(exact.model.terms), "Use fewer lambdas.")
        scorer = metric.scorer(exact, Point(grid[0], exact.eta), folds)
        name = metric.name(scorer)
        if scorer.pooled:
            require_room("The predictions", 4 * len(grid), len(folds.rows), "Use fewer lambdas.")

        def scored(lambdas: Array, method: Any) -> Validation:
            job = replace(plan, grid=Grid.of(lambdas, exact.eta))
            runner = choose_runner(exact, job, method, None, n_jobs, progress)
            steps = runner.generator is None and (scorer.pooled or metric.by_row)
            known = one_step_predictions(exact, folds) if steps else None
            solver = _solver(runner, resampled=False) if known is None else exact
            held_out = HeldOut(solver, job.grid, scorer, known)
            # Folds that share their passes take one core, and about as long as one precise path.
            beside = held_out.width(folds) > 1
            parts: list[Any] = [part for _, part in _scored(runner, held_out, False, beside)]
            path = parts.pop() if beside else None
            return cls(runner, held_out, folds, FoldErrors.joined(parts), name, path)

        if automatic:  # the grid is the same for either solver
            validation = scored(grid, "exact")
            for _ in range(_EXTENSIONS):
                if not _still_falling(*validation.curve):
                    break
                grid = np.r_[grid, np.geomspace(1, 0.01, _EXTENSION_SIZE + 1)[1:] * grid[-1]]
                validation = scored(grid, "exact")
            if isinstance(method, str) and method in ("auto", "exact"):
                return validation
        return scored(grid, method)

    @property
    def curve(self) -> tuple[Array, Array]:
        """The mean error at each λ, and its standard error."""
        mean, se = self.errors.curve(self.folds.multiplicity, self.folds.repeats)
        return mean, se * np.nan if self.held_out.scorer.pooled else se

    def resampled_errors(self) -> Iterator[tuple[tuple[range, range], FoldErrors]]:
        """As `_scored`, for the bootstrap resamples in order."""
        solver = _solver(self.runner, resampled=True)
        return _scored(self.runner, replace(self.held_out, solver=solver, known=None), True)

    def _resampled(self) -> Array:
        """(n_resamples, K) the curves of bootstrap resamples."""
        n_resamples = self.runner.plan.n_resamples
        sums, totals = np.zeros((n_resamples, len(self.held_out.grid))), np.zeros((n_resamples, 1))
        if not n_resamples:
            return sums
        skipped = np.zeros(n_resamples, bool)
        for (replicates, chosen), part in self.resampled_errors():
            multiplicity = self.folds.multiplicity[chosen]
            with np.errstate(invalid="ignore"):
                sums[replicates] += multiplicity @ part.sums
            totals[replicates, 0] += part.totals @ multiplicity
            skipped[replicates] |= part.skipped.any(axis=1)
        with np.errstate(invalid="ignore", divide="ignore"):
            draws = sums / totals
        expected = np.isfinite(self.curve[0])
        if count := np.count_nonzero(skipped | ~np.isfinite(draws[:, expected]).all(axis=1)):
            warn(
                f"In {count:,} of {n_resamples:,} resamples, some fold's fit lost an unpenalised "
                "term or diverged. Rows that it could not predict are left out, and an infinite "
                "error stays infinite. weights='mammen' keeps every row in every resample."
            )
        return draws

    def result(self) -> CrossValidationResult:
        """Add the resamples and the full-data path, and warn of folds that failed."""
        exact, grid, draws = self.runner.exact, self.held_out.grid, self._resampled()
        model, (mean, se) = exact.model, self.curve
        notes = self._failures(mean)
        if notes:
            warn(" ".join(notes))
        if len(grid) > 1 and grid[-1].lam > 0 and _still_falling(mean, se):
            notes.append("The error is still falling at the smallest λ. Try smaller ones.")
        scorer = self.held_out.scorer
        if scorer.pooled:
            notes.append(
                "The folds are too small to score one by one, so their predictions are scored "
                "together, with no standard error. That makes an AUC too low: prefer 5 or 10 folds."
            )
        solved = self.path or exact.solve(np.ones((1, len(model.rows))), grid)
        path = solved.coefficients
        if solved.status.any():
            path = reported_coefficients(solved, exact.fit(grid[0]).probes)
        spread = design.spread if (design := model.term_design) else 1.0
        facts = {"Folds": self.folds.describe()}
        if len(draws):
            facts["Resamples"] = f"{len(draws):,}, {self.runner.plan.sampler.scheme.name}"
        return CrossValidationResult(
            lambdas=grid.lam,
            mean=scorer.sign * mean,
            se=se,
            path=path[0],
            fold_errors=scorer.sign * self.errors.means,
            draws=scorer.sign * draws,
            measure=self.measure,
            greater_is_better=scorer.sign < 0,
            _folds=self.folds,
            _eta=exact.eta,
            _spread=spread * (model.factors > 0),
            _notes=notes,
            _levels=list(model.family.predicted_levels),
            **CrossValidationResult._run(self.runner, facts),
        )

    def _failures(self, mean: Array) -> list[str]:
        notes, remedy = [], "Merge rare levels, penalise their terms, or use more folds."
        weights = self.held_out.scorer.weights[self.folds.rows] * self.folds.shares
        weighted = np.bincount(self.folds.labels, weights, len(self.folds)) > 0
        unscored = weighted & (self.errors.totals == 0) & (self.errors.skipped == 0)
        if unscored.any():
            cause = f"{unscored.sum():,} of {len(unscored):,} folds have no {self.measure}"
            cure = "Use fewer folds, or spread the events evenly with resample_within."
            if not self.errors.totals.any():
                raise GenbootError(f"{cause}: it is undefined on their rows. {cure}")
            notes.append(f"{cause}, as when one has no events, and are left out. {cure}")
        if len(mean) > 1 and not np.isfinite(mean).any():
            raise GenbootError(
                "No λ has a finite error: without some fold, an unpenalised term runs off to "
                f"infinity. {remedy}"
            )
        if skipped := int(self.errors.skipped.sum()):
            notes.append(
                f"{skipped:,} held-out rows are left out of the error, because without their fold "
                f"some unpenalised term has no estimate. {remedy}"
            )
        if failed := np.count_nonzero(~np.isfinite(mean)):
            where = f" at {failed} of the {len(mean)} values of λ" if len(mean) > 1 else ""
            notes.append(
                f"The error is not finite{where}: without some fold the fit diverges, is not "
                "identified or did not converge."
            )
        return notes


def _solver(runner: Runner, resampled: bool) -> Solver:
    plan = runner.plan
    if runner.generator is not None:
        return runner.solver()
    return fold_solver(runner.exact, plan.grid, None if resampled else plan.folds)


def _scored(
    runner: Runner, held_out: HeldOut, resampled: bool, with_path: bool = False
) -> Iterator[tuple[tuple[range, range], Any]]:
    """Yield each block, as ranges of replicates and of folds, with its errors.

    `with_path` adds a last block of no folds, which gives the full data's `Solutions`.
    """
    folds, sampler, count = (
        runner.plan.folds,
        runner.plan.sampler,
        runner.plan.n_resamples if resampled else 1,
    )
    assert folds is not None

    def job(block: tuple[range, range]) -> FoldErrors | Solutions:
        replicates, chosen = block
        if not chosen:
            return held_out.solver.solve(np.ones((1, folds.n_rows)), held_out.grid)
        if not resampled:
            return held_out(np.ones((1, folds.n_rows)), folds, chosen)
        units, weights = sampler.units, sampler.outer(replicates)
        if folds.whole or folds.multiplicity.max() > 1:
            return held_out(units.expand(weights), folds, chosen)
        # A row's individuals lie in several folds, and each is resampled apart.
        division, parts = chosen.start // folds.count, []
        for replicate, own in zip(replicates, weights, strict=True):
            rng = random_stream(sampler.seed, Stream.FOLDS, replicate, division)
            drawn = folds.resampled(division, units, own, sampler.scheme.drops_units, rng)
            parts.append(held_out(units.expand(own[None]), drawn, chosen))
        return FoldErrors.stacked(parts)

    size, width = len(held_out.grid) * len(runner.exact.model.terms), held_out.width(folds)
    together, parts = fold_blocks(folds, size, runner.fit_cost, width)
    if held_out.together:
        together, parts = 1, split(range(len(folds)), folds.count)
    blocks = [(some, part) for some in split(range(count), together) for part in parts]
    blocks += [(range(1), range(0))] * with_path
    n_fits = min(together, count) * len(parts[0]) / min(width, _SHARED_SPEED_UP)
    return zip(blocks, runner.stream(job, blocks, n_fits, "Cross-validating"), strict=True)


def _still_falling(mean: Array, se: Array) -> bool:
    """Whether the least error is at the last λ, and the last stretch of the grid lowered it."""
    last, before = chosen_position(mean, se, "min") == len(mean) - 1, mean[-min(10, len(mean))]
    return bool(last and mean[-1] < before * (0.995 if before > 0 else 1.005))
