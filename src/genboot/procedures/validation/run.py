"""`gb.validate`."""

from collections.abc import Callable
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.blas import one_blas_thread
from genboot.errors import GenbootError, listed, warn
from genboot.inference.sample import finite_moments
from genboot.limits import require_choice, require_count, require_room
from genboot.model.model import Model
from genboot.procedures.choice import choose_runner
from genboot.procedures.cross_validation.folds import read_folds
from genboot.procedures.cross_validation.held_out import FoldErrors, fold_solver, with_folds
from genboot.procedures.cross_validation.lambdas import given_lambdas
from genboot.procedures.cross_validation.metrics import Metric
from genboot.procedures.cross_validation.result import RULES, chosen_position
from genboot.procedures.cross_validation.run import Validation
from genboot.procedures.row_predictions import LEAST_CHANCE, RowPredictor, predicting_family
from genboot.procedures.runner import Runner
from genboot.procedures.validation.result import ValidationResult
from genboot.procedures.validation.scores import ORIGINAL, OWN, Scored, Scorer
from genboot.solvers import Fit, Solutions, Status, exact_solver, split
from genboot.weights import Grid, Plan, Point, Units, as_seed

_REFUSAL = "Validation", "Use gb.cross_validate for the held-out loss."
_PREDICTIONS = 2**17  # scored at a time. With fewer, threads mostly wait for Python.
_ROW_COST = 6e-8  # nominal seconds to score one row under one fit


@one_blas_thread()
def validate(
    model: Model,
    n_resamples: int = 2000,
    *,
    lambdas: Any = None,
    folds: Any = 10,
    rule: str = "min",
    method: Any = "auto",
    rng: Any = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> ValidationResult:
    """Estimate how well a model will predict new rows, by correcting its scores for optimism.

    Optimism is the mean of a replicate's score on its own resample, less its score on the original
    rows (Efron 1983; Harrell, Lee and Mark 1996).

    Args:
        model: What to validate. With a penalty, cross-validation chooses λ for the data and anew
            for each replicate, and the model's own `lam` is not used.
        n_resamples: Replicates.
        lambdas: As for `cross_validate`. A single value holds λ fixed.
        folds: Those that choose λ, as for `cross_validate`. A row's copies share its fold.
        rule: "min" or "1se".
        method: As for `bootstrap`.
        rng: A seed or a NumPy generator.
        n_jobs: Workers. By default every core, or what `joblib.parallel_config` says.
        progress: Whether to show a progress bar. By default, in terminals and notebooks.
    """
    exact, seed = exact_solver(model), as_seed(rng)
    model.require_one_stage("Validation")
    predicting_family(model, *_REFUSAL)
    count = require_count("n_resamples", n_resamples, 2)
    require_room("The replicates", count, len(model.terms) + 128, "Ask for fewer.")
    require_choice("rule", rule, RULES)
    grid = given_lambdas(exact, lambdas, None)
    fixed = 0.0 if model.penalty is None else None if grid is None or len(grid) > 1 else grid[0]
    plan = Plan.of(model, "multinomial", seed, Grid.of(fixed or 0, exact.eta), n_resamples=count)
    if fixed is None:
        plan, metric = (
            with_folds(plan, read_folds(model, folds, seed)),
            Metric("deviance", None, True),
        )
        tuning = Validation.run(exact, plan, lambdas, metric, method, n_jobs, progress)
        runner, chosen = tuning.runner, _chosen_positions(tuning, rule)
        point = runner.plan.grid[chosen_position(*tuning.curve, rule)]
        facts = {"λ": f"{point.lam:.6g}, lambda_{rule} of {tuning.folds.describe()} folds"}
    else:
        point, chosen, facts = Point(float(fixed), exact.eta), None, {}
        exact.fit(point)
        runner = choose_runner(exact, plan, method, None, n_jobs, progress)
        if model.penalty is not None:
            facts = {"λ": f"{fixed:.6g}, held fixed"}

    fit = exact.fit(point)
    scorer = Scorer.of(exact, RowPredictor.of(exact, point, *_REFUSAL), fit)
    if chosen is None:
        runner, solutions = runner.replicates(range(count))
        scored, status = _scored(
            runner, scorer, lambda b, _: solutions.taken(np.s_[b.start : b.stop]), 0
        )
    else:
        cost = exact.fit_cost(1)
        scored, status = _scored(runner, scorer, _tuned_fits(runner, chosen), cost)
    lambda_draws = np.full(count, point.lam) if chosen is None else runner.plan.grid.lam[chosen]
    if chosen is not None:
        lambda_draws[chosen < 0] = np.nan
    facts = {"Resamples": f"{count:,}"} | facts
    return _result(
        runner, scorer, fit, scored, status, facts, point.lam, lambda_draws, fixed is None
    )


def _chosen_positions(tuning: Validation, rule: str) -> Array:
    """(B,) where on the grid each replicate's own cross-validation puts λ, or −1 if it cannot."""
    chosen = np.empty(tuning.runner.plan.n_resamples, np.int64)
    for replicates, parts in groupby(tuning.resampled_errors(), lambda block: block[0][0]):
        errors = FoldErrors.stacked((part for _, part in parts), axis=1)
        for b, *own in zip(replicates, *vars(errors).values(), strict=True):
            mean, se = FoldErrors(*own).curve(tuning.folds.multiplicity, 1)
            chosen[b] = chosen_position(mean, se, rule) if np.isfinite(mean).any() else -1
    return chosen


def _tuned_fits(runner: Runner, chosen: Array) -> Callable[[range, Array], Solutions]:
    """Maps replicates and their row weights to their fits, each at its own λ."""
    grid = runner.plan.grid
    solver = fold_solver(runner.exact, grid, None)

    def fits(block: range, weights: Array) -> Solutions:
        own = chosen[block.start : block.stop]
        parts = [solver.solve(weights[own == k], grid.taken(k)) for k in np.unique(own)]
        solved = Solutions.stacked(parts).taken(np.argsort(np.argsort(own, kind="stable")))
        failed = Solutions.solved(solved.coefficients[own < 0])
        return solved.replaced(own < 0, replace(failed, status=failed.status + Status.UNCONVERGED))

    return fits


def _scored(
    runner: Runner, scorer: Scorer, fits: Callable[[range, Array], Solutions], fit_cost: float
) -> tuple[Scored, Array]:
    """Every replicate's scores, and its status."""
    sampler, n = runner.plan.sampler, len(scorer.predictor.weights)

    def job(block: range) -> list[tuple[Scored, Array]]:
        drawn, parts = sampler.outer(block), []
        for places in split(range(len(block)), max(1, _PREDICTIONS // n)):
            own = drawn[places.start : places.stop]
            weights = sampler.units.expand(own)
            solved = fits(block[places.start : places.stop], weights)
            parts.append((scorer(solved, weights, _left_out(sampler.units, own)), solved.status))
        return parts

    blocks = split(range(runner.plan.n_resamples), sampler.batch)
    cost = sampler.batch * (n * _ROW_COST + fit_cost) / runner.fit_cost
    parts = [part for some in runner.stream(job, blocks, cost, "Scoring") for part in some]
    scores = {name: np.hstack([s.scores[name] for s, _ in parts]) for name in parts[0][0].scores}
    gaps = np.concatenate([scored.gaps for scored, _ in parts], axis=1)
    return Scored(scores, gaps), np.concatenate([status[:, 0] for _, status in parts])


def _left_out(units: Units, drawn: Array) -> Array:
    """(B, n) the expected share of each row's individuals that a resample did not draw."""
    if not units.repeated:
        return units.expand(drawn == 0)
    return units.expand((1 - 1 / units.copies) ** np.rint(drawn * units.copies / units.inflation))


def _result(
    runner: Runner,
    scorer: Scorer,
    fit: Fit,
    scored: Scored,
    status: Array,
    facts: dict[str, str],
    lam: float,
    lambda_draws: Array,
    tuned: bool,
) -> ValidationResult:
    model, apparent, chance = runner.exact.model, scorer.apparent(fit), scorer.no_information(fit)
    names, draws = list(scored.scores), np.stack(list(scored.scores.values()), axis=2)
    missing = ~np.isfinite(draws[OWN] - draws[ORIGINAL])
    if missing.all():
        raise GenbootError(
            "No replicate could predict all the rows, since each lost a level or did not converge. "
            "Merge rare levels, drop terms, or add penalty='ridge'."
        )
    if cautions := _failures(names, missing, status):
        warn(" ".join(cautions))
    curve = np.zeros((0, 3))
    if scorer.smoother is not None:
        predicted, y = scorer.smoother.predicted, model.response
        observed = predicted + apparent.gaps[OWN, 0]
        corrected = observed - finite_moments(scored.gaps[OWN] - scored.gaps[ORIGINAL])[0]
        curve = np.column_stack([predicted, np.clip(np.c_[observed, corrected], y.min(), y.max())])
    if tuned and model.lam is not None:
        cautions.append(
            f"The model's own lam is not used. To hold λ there, pass lambdas={model.lam:g}."
        )
    return ValidationResult(
        lam=float(lam),
        lambda_draws=lambda_draws,
        _names=names,
        _apparent=np.array([apparent.scores[name][OWN, 0] for name in names]),
        _no_information=np.array([chance.get(name, np.nan) for name in names]),
        _draws=draws,
        _curve=curve,
        _notes=cautions,
        **ValidationResult._run(runner, facts),
    )


def _failures(names: list[str], missing: Array, status: Array) -> list[str]:
    """What became of the replicates with no estimate. `missing` is (B, scores)."""
    notes, count, lost = [], len(status), missing.all(axis=1)
    if lost.any():
        notes.append(
            f"{lost.sum():,} of {count:,} replicates are left out, because they cannot predict "
            "every row: a level is absent, or the fit did not converge."
        )
    if diverged := np.count_nonzero((status == Status.PARTIAL) & ~lost):
        notes.append(
            f"{diverged:,} of {count:,} replicates diverge (separation, or a level with no "
            f"events). They are scored at their limits, kept {LEAST_CHANCE:g} from certainty."
        )
    if (rest := missing[~lost]).any():
        which = listed(np.array(names)[rest.any(axis=0)])
        notes.append(
            f"{rest.any(axis=1).sum():,} of {count:,} replicates are left out of {which} alone, "
            "as when the predictions are constant or separate the outcomes."
        )
    if lost.any() or diverged:
        notes.append("Merge rare levels, drop terms, or add penalty='ridge'.")
    return notes
