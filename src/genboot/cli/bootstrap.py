"""`genboot bootstrap`."""

from typing import Annotated, Literal

import genboot as gb
from genboot.cli.options import (
    DataOptions,
    FamilyOptions,
    Inner,
    Kind,
    Lam,
    Level,
    PenaltyOptions,
    RunOptions,
    Stepdown,
    WeightOptions,
    checked_inner,
    option,
)
from genboot.cli.output import OutputOptions
from genboot.cli.survey import SurveyOptions
from genboot.errors import GenbootError


def bootstrap(
    *,
    family: FamilyOptions,
    penalty: PenaltyOptions,
    lam: Lam = None,
    data: DataOptions,
    resamples: Annotated[int | None, option("How many to draw. By default, 9,999.", "B")] = None,
    inner: Inner = "auto",
    level: Level = 0.95,
    kind: Kind = None,
    alternative: Annotated[
        Literal["two-sided", "less", "greater"], option("less gives only an upper limit.")
    ] = "two-sided",
    exp: Annotated[bool, option("Report odds, rate or hazard ratios.")] = False,
    marginal_effects: Annotated[bool, option("Report average marginal effects.")] = False,
    stepdown: Stepdown = False,
    weights: WeightOptions,
    survey: SurveyOptions,
    run: RunOptions,
    output: OutputOptions,
) -> None:
    """Standard errors and confidence intervals for a regression."""
    n_inner = checked_inner(inner, level, kind)
    if exp and marginal_effects:
        raise GenbootError("Marginal effects are differences, not logarithms. Leave out --exp.")
    if survey.keywords() and weights.weights != "auto":
        raise GenbootError("--replicates are the weights. Leave out --weights.")
    if (penalty.chosen() is None) != (lam is None):
        raise GenbootError(
            "--penalty and --lam go together. `genboot cv` chooses a value for --lam."
        )
    model = data.model(family.chosen(), weights=survey.columns(), penalty=penalty.chosen(), lam=lam)
    keywords = weights.keywords() | survey.keywords() | run.keywords(model)
    boot = gb.bootstrap(model, resamples, n_inner, **keywords)
    boot = boot.exp() if exp else boot.marginal_effects() if marginal_effects else boot
    summary = boot.summary(level, kind, alternative, "stepdown" if stepdown else None)
    output.show(boot, summary, {"Bootstrap draws": lambda: boot.plot(level, kind)}, run.seed)
