"""`gb.train`."""

from dataclasses import replace
from typing import Any

import numpy as np

from genboot.blas import one_blas_thread
from genboot.errors import GenbootError, warn
from genboot.generator.choose import automatic_groups, blueprint_for, requested_groups
from genboot.generator.demand import Demand
from genboot.generator.generator import Generator, checked_schedule
from genboot.generator.networks import ARCHITECTURES
from genboot.limits import require_choice
from genboot.model.folds import read_folds
from genboot.model.model import Model
from genboot.solvers.choose import exact_solver
from genboot.solvers.solve import grid_values
from genboot.weights.sampler import as_seed


@one_blas_thread()
def train(
    model: Model,
    weights: Any = "multinomial",
    nested: bool = False,
    lambdas: Any = None,
    etas: Any = None,
    folds: Any = None,
    n_subgroups: int | str | None = "auto",
    architecture: str = "anchored",
    rng: Any = None,
    *,
    learning_rate: float | None = None,
    max_steps: int | None = None,
    progress: bool | None = None,
) -> Generator:
    """Train one network to return the model's refit for any weights, and audit it.

    Training minimises the expected weighted loss, with no solved examples. It stops when the
    error on validation weights is well inside the audit's limits, or no longer falls.

    Args:
        model: What to refit.
        weights: The weights to serve, as for `bootstrap`. None, with `folds`, serves only the
            folds of the data as they are.
        nested: Whether to serve the inner weights of a double bootstrap too.
        lambdas: Values of λ; the generator serves everything between their ends.
        etas: The same for the loss's parameter, such as quantile levels.
        folds: The folds of a cross-validation to serve, as for `cross_validate`.
        n_subgroups: As for `bootstrap`.
        architecture: "anchored", or the method's authors' "wm-mlp" or "mlp".
        rng: A seed or a NumPy generator.
        learning_rate: Adam's first rate. It is cut whenever the error stops falling.
        max_steps: The most steps to take: by default 2,000 anchored, or 20,000 otherwise.
        progress: Whether to show a progress bar. By default, in terminals and notebooks.
    """
    require_choice("architecture", architecture, ARCHITECTURES)
    schedule = checked_schedule(learning_rate, max_steps, progress)
    exact = exact_solver(model)
    if model.penalty is not None and etas is not None:
        raise GenbootError("The generator of a penalised model takes lambdas, but not etas.")
    grid = np.unique(grid_values(exact, lambdas, etas))
    if not len(grid):
        raise GenbootError("lambdas and etas cannot be empty.")
    if weights is None and (folds is None or nested):
        raise GenbootError("weights=None serves folds alone, so it needs folds and no nesting.")
    scheme, seed = "multinomial" if weights is None else weights, as_seed(rng)
    demand = Demand.of(model, scheme, seed, grid, bool(nested))
    if folds is not None:
        demand = replace(
            demand, folds=read_folds(model, folds, seed), resampled=weights is not None
        )
    demand = requested_groups(exact, demand, n_subgroups)
    if n_subgroups == "auto" and folds is None:
        demand = automatic_groups(exact, demand)
    generator = Generator.trained(blueprint_for(exact, demand), architecture, schedule)
    if not generator.audit.passed:
        warn(f"The generator's audit {generator.audit}.")
    return generator
