"""`gb.bootstrap`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from genboot.blas import one_blas_thread
from genboot.errors import GenbootError
from genboot.limits import require_choice, require_count
from genboot.model.model import Model
from genboot.model.several import as_model
from genboot.model.short_panels import by_levels
from genboot.procedures.bootstrap.jackknife import Jackknife
from genboot.procedures.bootstrap.metadata import plain_kind
from genboot.procedures.bootstrap.replicates import (
    Replicates,
    joined_fit,
    require_room_for_draws,
    without_interval,
)
from genboot.procedures.bootstrap.result import BootstrapResult
from genboot.procedures.choice import choose_runner
from genboot.procedures.quantity import Quantity, Statistic
from genboot.solvers import OUTER_TOLERANCE, ExactSolver, Fit, block_size, exact_solver, split
from genboot.weights import Grid, Plan, Stream, as_seed
from genboot.weights.replicates import Replicated, require_bootstrap_spread
from genboot.weights.sampler import Given

_DEFAULT_RESAMPLES = 9999
# If 1% of replicates fail, which makes limits infinite, these hold two failures 96% of the time.
_PILOT = 512


def bootstrap(
    model: Model | Mapping[str, Model],
    n_resamples: int | None = None,
    n_inner: int | str = "auto",
    weights: Any = "auto",
    n_subgroups: int | str | None = "auto",
    statistic: Callable[..., Any] | Statistic | None = None,
    *,
    lam: float | None = None,
    eta: float | None = None,
    method: Any = "auto",
    rng: Any = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> BootstrapResult:
    """Refit a model under random weights.

    Args:
        model: What to refit, or a dict of models that share their resamples. Their rows are matched
            by index, and their terms are named "key: term".
        n_resamples: Replicates: by default 9,999, or all the rows of a matrix of weights.
        n_inner: "auto" calibrates or widens the intervals where they would cover too seldom, and
            0 never does. A count is the double bootstrap, with so many resamples of each replicate.
        weights: "multinomial", "dirichlet", "poisson", "mammen", "moving-block" or a
            `MovingBlock`, a survey's `ReplicateWeights`, or your own matrix (replicates, rows).
            "auto" is "mammen" if multinomial replicates would often lose a term, and `n_inner` is
            no count.
        n_subgroups: Let random groups of rows share a weight. "auto" does so only on large data,
            for the generator and most compiled statistics. None never does.
        statistic: Report this function of the coefficients, as `BootstrapResult.apply` would. In a
            large double bootstrap, that saves solving the inner replicates twice.
        lam: The penalty's weight, in place of the model's own.
        eta: The loss's parameter, such as a quantile's level, in place of the model's own.
        method: "exact", "generator", a trained `Generator`, or "auto" for the generator only where
            it is faster, passes its audit and can hide no failed replicate.
        rng: A seed or a NumPy generator.
        n_jobs: Workers. By default every core, or what `joblib.parallel_config` says.
        progress: Whether to show a progress bar. By default, in terminals and notebooks.
    """
    exact = exact_solver(as_model(model))
    if isinstance(weights, str) and weights == "auto" and exact.model.absorbed:
        exact = exact_solver(by_levels(exact.model))
    if np.asarray(lam).ndim or np.asarray(eta).ndim:
        raise GenbootError(
            "bootstrap takes one lam and one eta. For many levels, use quantile_process."
        )
    if lam is not None:
        exact = exact_solver(exact.model.replace(lam=lam))
    grid = Grid.of(*exact.checked(None, eta))
    running = {"method": method, "n_subgroups": n_subgroups, "n_jobs": n_jobs, "progress": progress}
    return resample(
        exact, grid, exact.model.terms, n_resamples, n_inner, weights, statistic, rng, running
    )


@one_blas_thread()
def resample(
    exact: ExactSolver,
    grid: Grid,
    names: list[str],
    n_resamples: int | None,
    n_inner: int | str,
    weights: Any,
    statistic: Callable[..., Any] | Statistic | None,
    rng: Any,
    running: dict[str, Any],
    default_resamples: int = _DEFAULT_RESAMPLES,
) -> BootstrapResult:
    """Bootstrap the coefficients at all grid points, side by side under `names`.

    `running` holds the keywords of `choose_runner`.
    """
    model, corrects = exact.model, isinstance(n_inner, str)
    if corrects:
        require_choice("n_inner, if not a count,", n_inner, ("auto",))
    n_inner = 0 if corrects else require_count("n_inner", n_inner, 0)
    plan = Plan.of(model, weights, as_seed(rng), grid, n_inner=n_inner)
    if plan.sampler.scheme == Given() and len(matrix := np.asarray(plan.sampler.matrix)) > 1:
        require_bootstrap_spread(matrix, model.weights, model.units)
    n_resamples = checked_resamples(plan, n_resamples, default_resamples)
    plan = replace(plan, n_resamples=n_resamples)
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
        if automatic and _often_fails(exact, plan, fit, names):
            plan = Plan.of(model, "mammen", plan.sampler.seed, grid, n_resamples=n_resamples)
        jackknives = {}
        if not n_inner and len(model.rows) > 2**18 and plain_kind(exact, plan) == "bca":
            # Its table is as large as the data, so building it first lowers the peak memory.
            jackknives[quantity.weighted] = Jackknife(exact, grid, quantity.weighted)
        runner = choose_runner(exact, plan, **running)
        replicates = Replicates(
            *runner.replicates(range(n_resamples)), n_inner, corrects, jackknives
        )
    return BootstrapResult.of(replicates, quantity)


def _often_fails(exact: ExactSolver, plan: Plan, fit: Fit, names: list[str]) -> bool:
    """Whether multinomial replicates would lose a term that has an interval, in a pilot of them.

    The pilot has its own seed, so that the choice depends on the data alone.
    """
    sampler, grid = replace(plan.sampler, seed=0, stream=Stream.VALIDATION), plan.grid
    model, cost = exact.model, _PILOT * exact.fit_cost(len(grid))
    # The design does not show when a resample is small enough to be separated by chance.
    small = cost < (0.01 if model.units.count < 12 * len(model.terms) else 0.001)
    if not (small and model.family.can_diverge) and not exact.failure_likely(sampler, 100, 0):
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


def checked_resamples(plan: Plan, n_resamples: int | None, default: int) -> int:
    """The number of replicates, which a matrix of weights limits."""
    matrix = plan.sampler.matrix
    if n_resamples is None:
        n_resamples = default if matrix is None else len(matrix)
    n_resamples = require_count("n_resamples", n_resamples, 2)
    whole = isinstance(plan.sampler.scheme, Replicated)  # a survey's variance needs every replicate
    if matrix is not None and (n_resamples != len(matrix) if whole else n_resamples > len(matrix)):
        raise GenbootError(
            f"n_resamples is {n_resamples}, but weights has {len(matrix)} replicates. Leave it out."
        )
    return n_resamples
