"""`genboot stability`."""

from typing import Annotated

import genboot as gb
from genboot.cli.options import DataOptions, FamilyOptions, PenaltyOptions, RunOptions, option
from genboot.cli.output import OutputOptions


def stability(
    *,
    family: FamilyOptions,
    penalty: PenaltyOptions,
    data: DataOptions,
    pairs: Annotated[int, option("Complementary pairs of half-samples.", "B")] = 50,
    threshold: Annotated[
        float, option("The share of half-samples that must select a term.", "SHARE")
    ] = 0.75,
    max_false: Annotated[float, option("The expected false selections to allow.", "COUNT")] = 1,
    run: RunOptions,
    output: OutputOptions,
) -> None:
    """The terms that the lasso selects in most half-samples."""
    model = data.model(family.chosen(), penalty=penalty.chosen("lasso"))
    result = gb.stability_selection(model, pairs, threshold, max_false, **run.keywords(model))
    output.show(result, result.summary(), {"Selection paths": result.plot}, run.seed)
