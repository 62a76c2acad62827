"""`gb.bootstrap`."""

from collections.abc import Callable
from dataclasses import replace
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
from genboot.procedures.bootstrap.replicates import (
    Replicates,
    joined_fit,
    require_room_for_draws,
    without_interval,
)
from genboot.procedures.bootstrap.result import BootstrapResult
from genboot.procedures.engine import choose_engine
from genboot.procedures.quantity import Quantity, Statistic
from genboot.solvers.choose import exact_solver, required_value
from genboot.solvers.exact import OUTER_TOLERANCE, ExactSolver, Fit
from genboot.solvers.parallel import block_size, split
from genboot.weights.sampler import Stream, as_seed

_DEFAULT_RESAMPLES = 9999
# Two failures among these show a rate of 1%, where limits go infinite, 96% of the time.
_PILOT = 512


def bootstrap(
    model: Model,
    n_resamples: int | None = None,
    n_inner: int = 0,
    weights: Any = "auto",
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
            `MovingBlock`, or your own matrix (replicates, rows). "auto" is multinomial, unless
            replicates would often lose a term and there is no `n_inner`; then it is "mammen".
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
            statistic.refuse_summary_of_data(len(names))
            quantity = quantity.then(statistic, fit)
        if quantity.weighted and isinstance(running["method"], str):
            running = running | {"n_subgroups": None}
        automatic = isinstance(weights, str) and weights == "auto" and not n_inner
        if automatic and _often_fails(exact, demand, fit, names):
            demand = Demand.of(model, "mammen", demand.sampler.seed, grid)
        jackknives = {}
        if default_kind(model, demand.sampler.scheme, n_inner) == "bca" and len(model.rows) > 2**18:
            # It needs a table as large as the data, so it goes before the solvers take theirs.
            jackknives[quantity.weighted] = Jackknife(exact, grid, fit, quantity.weighted)
        engine = choose_engine(exact, demand, n_resamples, n_inner, **running)
        replicates = Replicates(*engine.replicates(range(n_resamples)), n_inner, jackknives)
    return BootstrapResult.of(replicates, quantity)


def _often_fails(exact: ExactSolver, demand: Demand, fit: Fit, names: list[str]) -> bool:
    """Whether multinomial replicates would lose a term that has an interval, in a pilot of them.

    The pilot has its own seed, so that the choice depends on the data alone.
    """
    sampler, grid = replace(demand.sampler, seed=0, stream=Stream.VALIDATION), demand.grid
    costly = _PILOT * exact.seconds(len(grid)) > 0.01
    if (costly or not exact.model.family.can_diverge) and not exact.failure_likely(sampler, 100, 0):
        return False
    terms = Quantity.coefficients(names, fit, exact.model.weights)
    judged, n_failed = ~np.any(without_interval(exact, fit, terms), axis=0), 0
    solver = exact.for_resampling(sampler, grid, OUTER_TOLERANCE)
    for block in split(range(_PILOT), block_size(len(exact.model.rows), 2**16)):
        solutions = solver.solve(sampler.units.expand(sampler.outer(block)), grid)
        n_failed += int((~np.isfinite(terms.draws(solutions, None)[:, judged])).any(axis=1).sum())
        if n_failed > 1:
            return True
    return False


def checked_resamples(demand: Demand, n_resamples: int | None, default: int) -> int:
    """The number of replicates, which a matrix of weights limits."""
    matrix = demand.sampler.matrix
    if n_resamples is None:
        n_resamples = default if matrix is None else len(matrix)
    if matrix is not None and require_count("n_resamples", n_resamples, 2) > len(matrix):
        raise GenbootError(f"n_resamples is {n_resamples}, but weights has {len(matrix)} rows.")
    return require_count("n_resamples", n_resamples, 2)
