"""`genboot cv`."""

import dataclasses
from typing import Annotated, Any, Literal

import typer

import genboot as gb
from genboot.cli.options import (
    DataOptions,
    FamilyOptions,
    Level,
    PenaltyOptions,
    RunOptions,
    numbers,
    option,
)
from genboot.cli.output import OutputOptions
from genboot.errors import GenbootError
from genboot.limits import require_share


def cv(
    *,
    family: FamilyOptions,
    penalty: PenaltyOptions,
    data: DataOptions,
    lambdas: Annotated[
        str | None, option("The penalties to try. By default, a grid that suits.", "A,B,...")
    ] = None,
    folds: Annotated[
        str, option("A count, loo to leave out one at a time, or a column of labels.", "K")
    ] = "10",
    repeats: Annotated[int, option("Average over this many random divisions.", "R")] = 1,
    metric: Annotated[
        Literal["deviance", "mse", "mae", "brier", "misclassification", "auc", "concordance"],
        typer.Option("--metric", "--measure", help="What scores the held-out rows."),
    ] = "deviance",
    resamples: Annotated[int, option("Bootstrap the curve, for a band.", "B")] = 0,
    weights: Annotated[
        str, option("multinomial, dirichlet, poisson or mammen.", "SCHEME")
    ] = "multinomial",
    level: Level = 0.95,
    inner_folds: Annotated[
        int | None, option("Nest the tuning in K folds, for the tuned model's error.", "K")
    ] = None,
    curve: Annotated[bool, option("Print the error at each λ, not the coefficients.")] = False,
    held_out: Annotated[bool, option("Print each row's held-out prediction instead.")] = False,
    run: RunOptions,
    output: OutputOptions,
) -> None:
    """Held-out error and, with a --penalty, the choice of its weight λ."""
    require_share("confidence_level", level)
    if inner_folds is not None and (resamples or curve or held_out):
        raise GenbootError(
            "--inner-folds cannot be combined with --resamples, --curve or --held-out."
        )
    if curve and held_out:
        raise GenbootError("--curve and --held-out each print a table. Give one of them.")
    is_column = not folds.lstrip("-").isdecimal() and folds != "loo"
    grid = numbers("--lambdas", lambdas)
    model = data.model(family.chosen(), folds if is_column else None, penalty=penalty.chosen())
    shared: dict[str, Any] = {
        "lambdas": grid,
        "folds": folds if is_column or folds == "loo" else int(folds),
        "repeats": repeats,
        "metric": metric,
        **run.keywords(model),
    }
    if inner_folds is not None:
        nested = gb.nested_cross_validate(model, inner_folds=inner_folds, **shared)
        output.show(nested, nested.summary(), {"Outer folds": nested.plot}, run.seed)
        return
    result = gb.cross_validate(model, n_resamples=resamples, weights=weights, **shared)
    plots: dict[str, Any] = {"Held-out error": lambda: result.plot(level)}
    if len(result.lambdas) > 1:
        plots["Coefficient path"] = result.plot_path
    summary = result.summary(level)
    if curve:
        summary = dataclasses.replace(summary, table=result.table(level))
    if held_out:
        table = result.held_out.rename_axis("row")
        table = table if table.ndim == 2 else table.to_frame()
        summary = dataclasses.replace(summary, table=table)
    output.show(result, summary, plots, run.seed)
