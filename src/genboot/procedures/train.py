"""`gb.train`, and the opening of a saved generator."""

from dataclasses import replace
from typing import Any

import numpy as np

from genboot import storage
from genboot.arrays import Array
from genboot.blas import one_blas_thread
from genboot.errors import GenbootError, warn
from genboot.generator.generator import Generator, checked_schedule
from genboot.generator.networks import ARCHITECTURES
from genboot.limits import require_choice, require_count
from genboot.model.model import Model
from genboot.procedures.cross_validation.folds import read_folds
from genboot.procedures.cross_validation.held_out import with_folds
from genboot.procedures.subgroups import automatic_groups, requested_groups
from genboot.solvers import exact_solver
from genboot.weights import Grid, Plan, as_seed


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
    width: int | None = None,
    depth: int | None = None,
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
        width: Units in a hidden layer: by default 128, or 96 products in an anchored block.
        depth: Layers: by default 3 for "mlp", and 4 weight-multiplicative ones for the others.
        learning_rate: Adam's highest rate.
        max_steps: The most steps to take.
        progress: Whether to show a progress bar. By default, in terminals and notebooks.
    """
    require_choice("architecture", architecture, ARCHITECTURES)
    schedule = checked_schedule(learning_rate, max_steps, progress)
    sizes = {"width": width, "depth": depth}
    sizes = {
        name: size if size is None else require_count(name, size, 1) for name, size in sizes.items()
    }
    schedule = replace(schedule, width=sizes["width"], depth=sizes["depth"])
    exact = exact_solver(model)
    lams, etas = map(np.unique, exact.checked(lambdas, etas))
    if not len(grid := Grid.of(lams[:, None], etas)):
        raise GenbootError("lambdas and etas cannot be empty. Give the ends of a range.")
    if weights is None and (folds is None or nested):
        raise GenbootError("weights=None serves folds alone, so it needs folds and no nesting.")
    scheme, seed = "multinomial" if weights is None else weights, as_seed(rng)
    plan = Plan.of(
        model, scheme, seed, grid, n_resamples=int(weights is not None), n_inner=int(bool(nested))
    )
    if folds is not None:
        plan = with_folds(plan, read_folds(model, folds, seed))
    plan = requested_groups(exact, plan, n_subgroups)
    if n_subgroups == "auto" and folds is None:
        plan = automatic_groups(exact, plan)
    generator = Generator.trained(exact, plan, architecture, schedule)
    if not generator.audit.passed:
        warn(f"The generator's audit {generator.audit}.")
    return generator


def unpacked(model: Model, description: dict[str, Any], arrays: dict[str, Array]) -> Generator:
    """The inverse of `Generator.packed`."""
    exact = exact_solver(model)
    plan = Plan.restored(model, description["demand"], storage.within("demand", arrays), exact.eta)
    return Generator.restored(
        exact, with_folds(plan, plan.folds) if plan.folds else plan, description, arrays
    )
