"""`genboot test`."""

from typing import Annotated, Any, Literal

import genboot as gb
from genboot.cli.options import (
    DataOptions,
    FamilyOptions,
    Level,
    Resamples,
    SeedOptions,
    Stepdown,
    option,
)
from genboot.cli.output import OutputOptions
from genboot.errors import GenbootError


def test(
    *,
    family: FamilyOptions,
    data: DataOptions,
    term: Annotated[
        list[str] | None, option("A term or a factor to test. Repeatable. By default all.", "NAME")
    ] = None,
    permute: Annotated[bool, option("A permutation test, in place of the wild bootstrap.")] = False,
    resamples: Resamples = 9999,
    weights: Annotated[
        Literal["auto", "rademacher", "webb", "mammen"],
        option("The wild weights. auto is webb under 10 clusters, and otherwise rademacher."),
    ] = "auto",
    jackknife: Annotated[
        bool, option("Use the wild bootstrap WCR31, for uneven clusters.")
    ] = False,
    level: Level = 0.95,
    stepdown: Stepdown = False,
    jobs: Annotated[int | None, option("Threads. By default, one a core.", "N", "Running")] = None,
    run: SeedOptions,
    output: OutputOptions,
) -> None:
    """Test coefficients by the wild bootstrap, or by permutation."""
    if permute and (jackknife or weights != "auto"):
        raise GenbootError("--weights and --jackknife are for the wild bootstrap, not --permute.")
    if permute and not term:
        raise GenbootError("--permute needs --term, with the name of the term to test.")
    model, adjust = data.model(family.chosen()), "stepdown" if stepdown else None
    running: dict[str, Any] = {"rng": run.seed, "n_jobs": jobs, "progress": run.progress}
    result: Any
    if permute:
        result = gb.permutation_test(model, term or [], resamples, **running)
        summary = result.summary(adjust)
    else:
        result = gb.wild_bootstrap(model, term or None, resamples, weights, jackknife, **running)
        summary = result.summary(level, adjust)
    output.show(result, summary, {"Draws under the null": result.plot}, run.seed)
