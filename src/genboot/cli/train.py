"""`genboot train`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import genboot as gb
from genboot.cli.options import (
    DataOptions,
    FamilyOptions,
    Lam,
    PenaltyOptions,
    SeedOptions,
    WeightOptions,
    numbers,
    option,
)
from genboot.cli.output import OutputOptions
from genboot.errors import GenbootError


def train(
    *,
    family: FamilyOptions,
    penalty: PenaltyOptions,
    lam: Lam = None,
    data: DataOptions,
    nested: Annotated[bool, option("Serve the inner resamples of --inner too.")] = False,
    taus: Annotated[
        str | None, option("Serve a range of quantile levels, such as 0.1,0.9.", "LOW,HIGH")
    ] = None,
    lambdas: Annotated[str | None, option("Serve a range of penalties.", "LOW,HIGH")] = None,
    folds: Annotated[int | None, option("Serve a cross-validation with K folds.", "K")] = None,
    weights: WeightOptions,
    architecture: Annotated[
        Literal["anchored", "wm-mlp", "mlp"], option("The network.")
    ] = "anchored",
    width: Annotated[int | None, option("Units in a hidden layer.", "N")] = None,
    depth: Annotated[int | None, option("Layers.", "N")] = None,
    max_steps: Annotated[int | None, option("The most steps to take.", "STEPS")] = None,
    learning_rate: Annotated[float | None, option("Adam's highest rate.", "RATE")] = None,
    generator: Annotated[
        Path | None, option("Train a saved generator further, for the jobs it serves.", "FILE")
    ] = None,
    run: SeedOptions,
    output: OutputOptions,
) -> None:
    """Train and audit a generator, to keep with --save."""
    if taus is not None and family.family.lower() not in ("quantile", "lad"):
        raise GenbootError("--taus needs --family quantile.")
    scope: dict[str, Any] = {
        "nested": nested or None,
        "etas": numbers("--taus", taus),
        "lambdas": numbers("--lambdas", lambdas),
        "folds": folds,
    }
    scope = {name: value for name, value in scope.items() if value is not None}
    if generator is not None and (
        scope or width or depth or weights != WeightOptions() or architecture != "anchored"
    ):
        raise GenbootError("A saved generator keeps its architecture, weights and ranges.")
    model = data.model(family.chosen(), penalty=penalty.chosen(), lam=lam)
    schedule: dict[str, Any] = {
        "max_steps": max_steps,
        "learning_rate": learning_rate,
        "progress": run.progress,
    }
    if generator is None:
        trained = gb.train(
            model,
            architecture=architecture,
            rng=run.seed,
            width=width,
            depth=depth,
            **scope,
            **weights.keywords(),
            **schedule,
        )
    else:
        trained = gb.load(generator, model)
        if not isinstance(trained, gb.Generator):
            raise GenbootError(f"{generator} holds a result, not a generator.")
        trained = trained.train(**schedule)
    seed = trained.problem.plan.sampler.seed
    output.show(trained, trained.summary(), {"Training": trained.plot}, seed)
