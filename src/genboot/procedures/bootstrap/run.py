"""`gb.bootstrap`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.blas import one_blas_thread
from genboot.errors import GenbootError
from genboot.generator.demand import Demand
from genboot.limits import require_count
from genboot.model.model import Model
from genboot.procedures.bootstrap.account import default_kind
from genboot.procedures.bootstrap.jackknife import Jackknife
from genboot.procedures.bootstrap.replicates import Replicates, joined_fit, require_room_for_draws
from genboot.procedures.bootstrap.result import BootstrapResult
from genboot.procedures.engine import choose_engine
from genboot.procedures.quantity import Quantity, Statistic
from genboot.solvers.choose import exact_solver, required_value
from genboot.solvers.exact import ExactSolver
from genboot.weights.sampler import as_seed

_DEFAULT_RESAMPLES = 9999


def bootstrap(
    model: Model,
    n_resamples: int | None = None,
    n_inner: int = 0,
    weights: Any = "multinomial",
    n_subgroups: int | str | None = "auto",
    statistic: Callable[..., Any] | Statistic | None = None,
    *,
    method: Any = "auto",
    rng: Any = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> BootstrapResult:
    """Refit a model under random weights.

    Args:
        model: What to refit.
        n_resamples: Replicates: by default 9,999, or all the rows of a matrix of weights.
        n_inner: Resamples of each replicate. Above 0, this is the double bootstrap, which gives
            calibrated, symmetric and studentized intervals.
        weights: "multinomial", "dirichlet", "poisson", "mammen", "moving-block" or a
            `MovingBlock`, or your own matrix (replicates, rows).
        n_subgroups: Let random groups of rows share a weight. "auto" does so only for the
            generator on large data, and None never does.
        statistic: Report this function of the coefficients, as `BootstrapResult.apply` would. With
            `n_inner`, that saves solving the inner replicates twice.
        method: "exact", "generator", a trained `Generator`, or "auto" for the generator only where
            it is faster, passes its audit and can hide no failed replicate.
        rng: A seed or a NumPy generator.
        n_jobs: Workers. By default every core, or what `joblib.parallel_config` says.
        progress: Whether to show a progress bar. By default, in terminals and notebooks.
    """
    exact = exact_solver(model)
    grid = np.array([required_value(exact)])
    running = {"method": method, "n_subgroups": n_subgroups, "n_jobs": n_jobs, "progress": progress}
    return resample(
        exact, grid, model.terms, n_resamples, n_inner, weights, statistic, rng, running
    )


@one_blas_thread()
def resample(
    exact: ExactSolver,
    grid: Array,
    names: list[str],
    n_resamples: int | None,
    n_inner: int,
    weights: Any,
    statistic: Callable[..., Any] | Statistic | None,
    rng: Any,
    running: dict[str, Any],
    default_resamples: int = _DEFAULT_RESAMPLES,
) -> BootstrapResult:
    """Bootstrap the coefficients at all grid values, side by side under `names`.

    `running` holds the keywords of `choose_engine`.
    """
    model, n_inner = exact.model, require_count("n_inner", n_inner, 0)
    demand = Demand.of(model, weights, as_seed(rng), grid, n_inner > 0)
    n_resamples = checked_resamples(demand, n_resamples, default_resamples)
    require_room_for_draws(n_resamples, n_inner, len(names))

    with exact.preparing():
        fit = joined_fit(exact, grid)
        quantity = Quantity.coefficients(names, fit, model.weights)
        if statistic is not None:  # tried before the work, in case it raises
            statistic = statistic if isinstance(statistic, Statistic) else Statistic(statistic)
            quantity = quantity.then(statistic, fit)
        jackknives = {}
        if default_kind(model, demand.sampler.scheme, n_inner) == "bca" and len(model.rows) > 2**18:
            # It needs a table as large as the data, so it goes before the solvers take theirs.
            jackknives[quantity.weighted] = Jackknife(exact, grid, fit, quantity.weighted)
        engine = choose_engine(exact, demand, n_resamples, n_inner, **running)
        replicates = Replicates(*engine.replicates(range(n_resamples)), n_inner, jackknives)
    return BootstrapResult.of(replicates, quantity)


def checked_resamples(demand: Demand, n_resamples: int | None, default: int) -> int:
    """The number of replicates, which a matrix of weights limits."""
    matrix = demand.sampler.matrix
    if n_resamples is None:
        n_resamples = default if matrix is None else len(matrix)
    if matrix is not None and require_count("n_resamples", n_resamples, 2) > len(matrix):
        raise GenbootError(f"n_resamples is {n_resamples}, but weights has {len(matrix)} rows.")
    return require_count("n_resamples", n_resamples, 2)
