"""`genboot quantiles`."""

from dataclasses import replace
from typing import Annotated

import genboot as gb
from genboot.cli.options import (
    DataOptions,
    Inner,
    Kind,
    Lam,
    Level,
    PenaltyOptions,
    Resamples,
    RunOptions,
    WeightOptions,
    checked_inner,
    numbers,
    option,
)
from genboot.cli.output import OutputOptions
from genboot.errors import GenbootError


def quantiles(
    *,
    penalty: PenaltyOptions,
    lam: Lam = None,
    data: DataOptions,
    taus: Annotated[
        str | None,
        option("Quantile levels, such as 0.1,0.5,0.9. By default 0.05, 0.1, …, 0.95.", "LEVELS"),
    ] = None,
    gap: Annotated[
        str | None,
        option("Report each term's difference between two levels, such as 0.9,0.1.", "TAU,TAU"),
    ] = None,
    resamples: Resamples = 2000,
    inner: Inner = "auto",
    level: Level = 0.95,
    kind: Kind = None,
    weights: WeightOptions,
    run: RunOptions,
    output: OutputOptions,
) -> None:
    """Quantile regression over many levels, with bands and tests."""
    n_inner = checked_inner(inner, level, kind)
    pair = numbers("--gap", gap)
    if pair is not None and (taus is not None or len(pair) != 2 or pair[0] == pair[1]):
        raise GenbootError("--gap takes two different levels, such as 0.9,0.1, and no --taus.")
    levels = numbers("--taus", taus) if pair is None else pair
    model = data.model("quantile", penalty=penalty.chosen(), lam=lam)
    process = gb.quantile_process(
        model, levels, resamples, n_inner, **weights.keywords(), **run.keywords(model)
    )
    if pair is not None:
        gaps = process.gap(*pair)
        plots = {"Draws of the gaps": lambda: gaps.plot(level, kind)}
        output.show(gaps, gaps.summary(level, kind), plots, run.seed)
        return
    summary = process.summary(level, kind)
    if output.format == "csv":  # so that the header starts as every other command's does
        table = summary.table.droplevel("tau")
        table.insert(4, "tau", summary.table.index.get_level_values("tau"))
        summary = replace(summary, table=table)
    plots = {"Coefficients by quantile level": lambda: process.plot(level, kind)}
    output.show(process, summary, plots, run.seed)
