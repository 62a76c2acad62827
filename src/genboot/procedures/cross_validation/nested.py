"""`gb.nested_cross_validate`."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from genboot import storage
from genboot.arrays import Array
from genboot.blas import one_blas_thread
from genboot.errors import GenbootError
from genboot.limits import require_choice, require_count
from genboot.model.model import Model
from genboot.procedures.cross_validation.base import TuningResult
from genboot.procedures.cross_validation.folds import read_folds, weighted_copies
from genboot.procedures.cross_validation.held_out import (
    FoldErrors,
    fold_blocks,
    with_folds,
)
from genboot.procedures.cross_validation.metrics import Metric
from genboot.procedures.cross_validation.result import RULES, CrossValidationResult, chosen_position
from genboot.procedures.cross_validation.run import Validation, solver_at
from genboot.procedures.cross_validation.scoring import Measure
from genboot.report.summary import Summary
from genboot.result import Packed
from genboot.weights import Folds, Grid, Plan, Stream, as_seed, random_stream


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NestedResult(TuningResult):
    """The error of a model whose λ is chosen by cross-validation.

    Attributes:
        mean: The held-out error, with λ chosen anew inside each outer fold.
        se: Its standard error, from the spread of the outer folds.
        fold_lambdas: (F,) the λ that each outer fold's training rows chose.
        fold_errors: (F,) that fold's error at it.
        rule: "min" or "1se".
        cv: The plain cross-validation on the outer folds, which tunes the final model.
    """

    kind = "nested cross-validation"

    mean: float
    se: float
    fold_lambdas: Array
    fold_errors: Array
    rule: str
    cv: CrossValidationResult = field(metadata={"saved": False})

    def summary(self) -> Summary:
        """The error of the tuned model, beside the one that plain cross-validation reports."""
        cv = self.cv
        k = cv._position(self.rule)
        rows = {
            "nested": (self.mean, self.se),
            f"plain, at lambda_{self.rule}": (cv.mean[k], cv.se[k]),
        }
        table = pd.DataFrame.from_dict(rows, "index", columns=[cv._column, "std_error"])
        low, high = np.nanmin(self.fold_lambdas), np.nanmax(self.fold_lambdas)
        facts = self._facts | {
            "Measure": cv.measure,
            f"lambda_{self.rule}": f"{cv.lambdas[k]:.6g}; by outer fold, {low:.3g} to {high:.3g}",
        }
        return Summary("Nested cross-validation", facts, table.rename_axis("estimate"))

    def plot(self) -> Figure:
        """The plain curve, with each outer fold's choice of λ and its error."""
        from genboot.report.tuning_plots import plot_nested

        curve = self.cv.lambdas, self.cv.mean
        return plot_nested(*curve, self.fold_lambdas, self.fold_errors, self.mean, self.cv.measure)

    def packed(self) -> Packed:
        (description, arrays), (inner, inner_arrays) = super().packed(), self.cv.packed()
        arrays = storage.under("own", arrays) | storage.under("cv", inner_arrays)
        return description | {"cv": inner}, arrays

    @classmethod
    def unpacked(
        cls, model: Model | None, description: dict[str, Any], arrays: dict[str, Array]
    ) -> Self:
        cv = CrossValidationResult.unpacked(model, description["cv"], storage.within("cv", arrays))
        whole = {"fields": description["fields"] | {"cv": cv}}
        return super().unpacked(model, whole, storage.within("own", arrays))


@one_blas_thread()
def nested_cross_validate(
    model: Model,
    lambdas: Any = None,
    folds: Any = 10,
    inner_folds: int = 10,
    *,
    eta: float | None = None,
    rule: str = "min",
    repeats: int = 1,
    metric: Measure | None = None,
    greater_is_better: bool | None = None,
    measure: Measure = "deviance",
    method: Any = "auto",
    rng: Any = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> NestedResult:
    """Estimate the error of tuning a penalised model by cross-validation and then using it.

    Each outer fold is scored at the λ that a cross-validation of the other rows chose, so no row
    helps to choose the λ at which it is scored. The grid comes from all the rows.

    Args:
        model: A penalised model.
        lambdas: As for `cross_validate`.
        folds: The outer folds, as for `cross_validate`.
        inner_folds: How many random folds choose λ inside each.
        eta: As for `cross_validate`.
        rule: "min" or "1se".
        repeats: Random divisions into outer folds.
        metric: As for `cross_validate`; it both chooses λ and scores it.
        greater_is_better: As for `cross_validate`.
        measure: As for `cross_validate`.
        method: As for `cross_validate`.
        rng: A seed or a NumPy generator.
        n_jobs: Workers.
        progress: Whether to show a progress bar.
    """
    exact, seed = solver_at(model, eta), as_seed(rng)
    if model.penalty is None:
        raise GenbootError("A model with no penalty has nothing to tune. Use gb.cross_validate.")
    require_choice("rule", rule, RULES)
    outer = read_folds(model, folds, seed, repeats)
    count = require_count("inner_folds", inner_folds, 2)
    units, copies = model.units, weighted_copies(model)

    def inner(fold: int) -> Folds:
        """Divide what an outer fold leaves."""
        kept = np.rint(outer.unit_training(units, range(fold, fold + 1))[0] * copies).astype(int)
        return Folds.random(units, kept, count, 1, random_stream(seed, Stream.FOLDS, fold))

    def job(block: tuple[int, range]) -> FoldErrors:
        fold, chosen = block
        return held_out(outer.training(range(fold, fold + 1)), inner(fold), chosen)

    inner(int(np.argmax(np.diff(outer.bounds))))  # refuses too many folds before any work

    plan = Plan.of(
        model, "multinomial", seed, Grid.of(0, exact.eta), n_resamples=0, inner_folds=count
    )
    scoring = Metric.of(measure, metric, greater_is_better)
    validation = Validation.run(
        exact, with_folds(plan, outer), lambdas, scoring, method, n_jobs, progress
    )
    if validation.held_out.scorer.pooled:
        raise GenbootError(
            f"The outer folds are too small to have their own {validation.measure}. Use fewer."
        )
    cv, runner, held_out = validation.result(), validation.runner, validation.held_out

    parts = fold_blocks(inner(0), cv.path.size, runner.fit_cost, held_out.width(outer))[1]
    blocks = [(fold, part) for fold in range(len(outer)) for part in parts]
    scored = runner.stream(job, blocks, len(parts[0]), "Tuning in each fold")
    chosen, pending = [], []
    for errors in scored:
        pending.append(errors)
        if len(pending) == len(parts):
            curve = FoldErrors.joined(pending).curve(np.ones(count), 1)
            chosen.append(chosen_position(*curve, rule))
            pending = []

    errors = validation.errors
    errors = replace(errors, sums=errors.sums[np.arange(len(outer)), chosen][:, None])
    mean, se = errors.curve(outer.multiplicity, outer.repeats)
    return NestedResult(
        mean=float(held_out.scorer.sign * mean[0]),
        se=float(se[0]),
        fold_lambdas=cv.lambdas[chosen],
        fold_errors=held_out.scorer.sign * errors.means[:, 0],
        rule=rule,
        cv=cv,
        **NestedResult._run(runner, {"Folds": outer.describe(), "Inner folds": f"{count:,}"}),
    )
