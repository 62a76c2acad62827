"""`gb.quantile_process`."""

from collections.abc import Callable
from typing import Any, overload

import numpy as np

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.families import Family
from genboot.model.model import Model
from genboot.procedures.bootstrap.result import BootstrapResult
from genboot.procedures.bootstrap.run import resample
from genboot.procedures.quantiles.result import QuantileProcess, by_level, level_names
from genboot.procedures.quantity import Statistic
from genboot.solvers import exact_solver
from genboot.weights import Grid

_DEFAULT_TAUS = np.arange(1, 20) / 20
_DEFAULT_RESAMPLES = 2000


@overload
def quantile_process(
    model: Model, *arguments: Any, statistic: None = None, **keywords: Any
) -> QuantileProcess: ...
@overload
def quantile_process(
    model: Model, *arguments: Any, statistic: Callable[..., Any] | Statistic, **keywords: Any
) -> BootstrapResult: ...
def quantile_process(  # type: ignore[misc]
    model: Model,
    taus: Any = None,
    n_resamples: int | None = None,
    n_inner: int | str = "auto",
    weights: Any = "auto",
    n_subgroups: int | str | None = "auto",
    statistic: Callable[..., Any] | Statistic | None = None,
    *,
    method: Any = "auto",
    rng: Any = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> QuantileProcess | BootstrapResult:
    """Bootstrap a quantile regression at several levels, which share each replicate's weights.

    Args:
        model: A quantile model. Its own level is ignored.
        taus: The levels, which results keep in this order. By default 0.05, 0.1, …, 0.95.
        n_resamples: Replicates: by default 2,000, or all the rows of a matrix of weights.
        n_inner: As for `bootstrap`.
        weights: As for `bootstrap`.
        n_subgroups: As for `bootstrap`.
        statistic: Return what `QuantileProcess.apply` would for this function, in place of the
            process. In a large double bootstrap, that saves solving the inner replicates twice.
        method: As for `bootstrap`. A trained generator must cover the levels.
        rng: As for `bootstrap`.
        n_jobs: As for `bootstrap`.
        progress: As for `bootstrap`.
    """
    exact = exact_solver(model)
    if not model.family.has_levels:
        raise GenbootError(
            f"A quantile process needs a quantile model, not a {model.family.name} one. Use "
            'model.replace(family="quantile").'
        )
    grid = _checked_taus(model.family, _DEFAULT_TAUS if taus is None else taus)
    if statistic is not None:
        statistic = statistic if isinstance(statistic, Statistic) else Statistic(statistic)
        statistic = by_level(statistic, len(grid), model.terms)
    names = level_names(grid, model.terms)
    running = {"method": method, "n_subgroups": n_subgroups, "n_jobs": n_jobs, "progress": progress}
    job = Grid.of(exact.checked()[0], grid), names, n_resamples, n_inner, weights
    result = resample(exact, *job, statistic, rng, running, _DEFAULT_RESAMPLES)
    if statistic is not None:
        return result
    return QuantileProcess(grid, model.terms, model.terms[model.intercept :], result)


def _checked_taus(family: Family, taus: Any) -> Array:
    try:
        grid = np.array(taus, dtype=float, ndmin=1)
    except (TypeError, ValueError) as error:
        raise GenbootError(f"taus must be a list of numbers, not {taus!r}.") from error
    if grid.ndim != 1 or not len(grid):
        raise GenbootError("taus must be a flat list of at least one level.")
    family.check_eta(grid)
    if len(np.unique(grid)) < len(grid):
        raise GenbootError("taus lists a level twice. Give each once.")
    grid.flags.writeable = False
    return grid
