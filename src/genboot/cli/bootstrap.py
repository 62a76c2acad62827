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
    Resamples,
    RunOptions,
    WeightOptions,
    option,
    require_interval,
)
from genboot.cli.output import OutputOptions
from genboot.errors import GenbootError


def bootstrap(
    *,
    family: FamilyOptions,
    penalty: PenaltyOptions,
    lam: Lam = None,
    data: DataOptions,
    resamples: Resamples = 9999,
    inner: Inner = 0,
    level: Level = 0.95,
    kind: Kind = None,
    alternative: Annotated[
        Literal["two-sided", "less", "greater"], option("less gives only an upper limit.")
    ] = "two-sided",
    weights: WeightOptions,
    run: RunOptions,
    output: OutputOptions,
) -> None:
    """Standard errors and confidence intervals for a regression."""
    require_interval(level, kind, inner)
    if (penalty.chosen() is None) != (lam is None):
        raise GenbootError(
            "--penalty and --lam go together. `genboot cv` chooses a value for --lam."
        )
    model = data.model(family.chosen(), penalty=penalty.chosen(), lam=lam)
    boot = gb.bootstrap(
        model, resamples, n_inner=inner, **weights.keywords(), **run.keywords(model)
    )
    plots = {"Bootstrap draws": lambda: boot.plot(level, kind)}
    output.show(boot, boot.summary(level, kind, alternative), plots, run.seed)
