"""`genboot validate`."""

import dataclasses
from typing import Annotated, Literal

import genboot as gb
from genboot.cli.options import (
    DataOptions,
    FamilyOptions,
    PenaltyOptions,
    Resamples,
    RunOptions,
    numbers,
    option,
)
from genboot.cli.output import OutputOptions


def validate(
    *,
    family: FamilyOptions,
    penalty: PenaltyOptions,
    data: DataOptions,
    resamples: Resamples = 2000,
    lambdas: Annotated[
        str | None, option("The penalties to choose among. One value holds λ fixed.", "A,B,...")
    ] = None,
    folds: Annotated[int, option("The folds that choose λ in each replicate.", "K")] = 10,
    rule: Annotated[Literal["min", "1se"], option("How the folds choose λ.")] = "min",
    curve: Annotated[bool, option("Print the calibration curve, not the scores.")] = False,
    run: RunOptions,
    output: OutputOptions,
) -> None:
    """How well a model predicts, corrected for optimism."""
    grid = numbers("--lambdas", lambdas)
    model = data.model(family.chosen(), penalty=penalty.chosen())
    result = gb.validate(
        model, resamples, lambdas=grid, folds=folds, rule=rule, **run.keywords(model)
    )
    summary = result.summary()
    if curve:
        summary = dataclasses.replace(summary, table=result.calibration.set_index("predicted"))
    plots = {"Calibration": result.plot} if len(result._curve) else {}
    output.show(result, summary, plots | {"Scores": result.plot_scores}, run.seed)
