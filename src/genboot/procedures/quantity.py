"""What is reported: the coefficients, or any function of them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from genboot.arrays import Array
from genboot.errors import GenbootError, silenced, warn
from genboot.model.given_weights import handing_over
from genboot.named import by_name
from genboot.solvers import (
    Fit,
    Solutions,
    Status,
    block_size,
    generic_vectors,
    reported,
    run_blocks,
    split,
)
from genboot.solvers.failures import scale_of

_SUMMARIES = {"mean", "average", "median", "std", "stdev", "var", "variance", "ptp", "fmean"}


@contextmanager
def _quiet_trial() -> Iterator[None]:
    """For calling a user's function where it was not written to work."""
    with silenced(), np.errstate(all="ignore"), suppress(Exception):
        yield


@dataclass(frozen=True)
class Statistic:
    """A function of the coefficients, with the way to call it. See `BootstrapResult.apply`."""

    function: Callable[..., Any]
    weighted: bool = False
    vectorized: bool = False
    terms: tuple[Any, ...] = field(default=(), repr=False, kw_only=True)

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise GenbootError(f"A statistic must be a function, not {self.function!r}.")

    def refuse_summary_of_data(self, n_terms: int) -> None:
        """In SciPy `statistic=np.median` summarises the data. Here it would get coefficients."""
        name, home = (getattr(self.function, key, None) or "" for key in ("__name__", "__module__"))
        message = (
            f"statistic={name or 'function'} would summarise the model's coefficients, not the "
            "data. For a function of the coefficients, use apply on the result. For a statistic of "
            "the data, such as its median, bootstrap gb.Model.from_statistic(statistic, data)."
        )
        library = home.startswith(("numpy", "pandas", "statistics", "scipy.stats"))
        if library and (name.removeprefix("nan") in _SUMMARIES or home.startswith("scipy")):
            raise GenbootError(message)
        if n_terms == 1 and not self.weighted and not self.vectorized and self._is_symmetric():
            warn(message)

    def _is_symmetric(self) -> bool:
        """Whether it reduces a sample to one number, whatever the sample's order."""
        with _quiet_trial():
            samples = np.array([[1.0, 2, 7, 4], [7, 4, 1, 2], [2, 5, 11, 3]])
            first, shuffled, other = (np.asarray(self.function(s), float).item() for s in samples)
            return bool(np.isclose(first, shuffled) and first != other)
        return False

    def call(self, theta: Array, weights: Array | None) -> Any:
        """The function's own return value, for one replicate or, if vectorized, a stack."""
        theta = by_name(theta.copy(), self.terms)  # the function may write to its argument
        return self.function(theta, np.array(weights)) if self.weighted else self.function(theta)

    def __call__(self, theta: Array, weights: Array | None) -> Array:
        """Values (m, q) for coefficients (m, p)."""
        if self.vectorized:
            result = self.call(theta, weights)
            values = np.transpose(list(result.values())) if isinstance(result, Mapping) else result
        else:
            rows = by_name(theta.copy(), self.terms)
            values = list(map(self.function, rows, *[np.array(weights)] * self.weighted))
            if values and isinstance(values[0], Mapping):
                values = [list(result.values()) for result in values]
        try:
            array = np.asarray(values, dtype=float)
        except (TypeError, ValueError) as error:
            raise GenbootError(
                "The function must return a number or a vector of numbers, of the same length for "
                "every replicate."
            ) from error
        if array.shape[:1] != (len(theta),):
            raise GenbootError(
                f"A vectorized function must return a row for each of its {len(theta)} rows of "
                f"coefficients, not shape {array.shape}. Index terms as theta[:, j]."
            )
        return array.reshape(len(theta), -1)


@dataclass(frozen=True, eq=False)
class Quantity:
    """Statistics applied in turn to the coefficients.

    Attributes:
        names: Of the values.
        estimate: (q,) the values at the full fit.
        scale: (q,) how far they move when the coefficients move by a standard error.
        own_weights: (n,) the model's weights, which a weighted statistic sees too.
    """

    names: list[Any]
    estimate: Array
    scale: Array
    own_weights: Array
    steps: tuple[Statistic, ...] = ()

    @classmethod
    def coefficients(cls, names: list[Any], fit: Fit, own_weights: Array) -> Quantity:
        scale = np.abs(fit.probes).max(axis=0)
        return cls(
            names, reported(lambda theta, _: theta, fit.solution, scale)[0], scale, own_weights
        )

    @property
    def weighted(self) -> bool:
        return any(step.weighted for step in self.steps)

    def then(self, statistic: Statistic, fit: Fit, names: list[Any] | None = None) -> Quantity:
        """This quantity, passed through a further statistic. A user's own comes with no `names`."""
        if names is None:
            statistic = replace(statistic, terms=tuple(self.names))
        longer = replace(self, steps=(*self.steps, statistic))
        ones = longer._ones(1 + len(fit.probes))
        estimate = longer.values(fit.estimate[None], longer._ones(1))[0]
        if not len(estimate):
            raise GenbootError("The function returned no values.")
        if np.isnan(estimate).all():
            raise GenbootError("The function returned None or NaN at the estimate.")
        scale = scale_of(lambda theta: longer.values(theta, ones), fit.estimate, fit.probes)
        names = self._names(statistic, len(estimate)) if names is None else names
        longer = replace(longer, names=names, scale=scale)
        return replace(longer, estimate=longer.draws(fit.solution, longer._ones(1))[0])

    def moved_by(self, fit: Fit, direction: Array) -> Array:
        """Mark the values that change when the coefficients move along a direction."""
        lengths = np.abs(direction) / np.maximum(np.abs(fit.probes).max(axis=0), 1e-300)
        directions = np.outer([1, 0, 0], direction / (lengths.max() or 1))[None]
        status = np.full((1, 1), Status.PARTIAL)
        return np.isnan(
            self.draws(Solutions(fit.estimate[None, None], status, directions), self._ones(1))[0]
        )

    def reached(self, fit: Fit, n_scales: int) -> Array | None:
        """As `Sample.reached`. The last `n_scales` terms have a bound at 0, besides `fit`'s."""
        if not self.steps and not n_scales:
            return fit.bounds
        lowest = np.append(np.full(len(fit.estimate) - n_scales, -np.inf), np.zeros(n_scales))
        bounds = (lowest, np.inf) if fit.bounds is None else fit.bounds
        ways, values = np.vstack([fit.probes, -fit.probes]), [self.estimate[None]]
        spread = generic_vectors(len(ways), len(self.own_weights)) if self.weighted else None
        for distance in (8, 32, 1024):  # in standard errors
            weights = None if spread is None else np.exp(np.log(distance) * spread)
            with _quiet_trial():
                values.append(
                    self.values(np.clip(fit.estimate + distance * ways, *bounds), weights)
                )
        far = np.vstack(values)
        return np.array([np.fmin.reduce(far), np.fmax.reduce(far)])

    def in_blocks(
        self, job: Callable[[range], Array], indices: range, n_jobs: int | None
    ) -> Iterator[Array]:
        """Yield `job` for blocks of replicates. Only vectorized, weighted functions get threads."""
        n = len(self.own_weights)
        blocks = split(indices, max(4, block_size(n) >> 2 * (n > 2**16)) if self.weighted else 2048)
        if not (self.weighted and all(step.vectorized for step in self.steps)):
            return map(job, blocks)
        return run_blocks(job, blocks, 2e-8 * n * len(blocks[0]), n_jobs, local=True)

    def _ones(self, count: int) -> Array | None:
        return np.ones((count, len(self.own_weights))) if self.weighted else None

    def values(self, theta: Array, row_weights: Array | None) -> Array:
        """(m, q) for finite coefficients (m, p). The row weights matter only if `weighted`."""
        weights = None if row_weights is None else row_weights * self.own_weights
        with handing_over(self.own_weights if weights is None else weights, self.own_weights):
            for step in self.steps:
                theta = step(theta, weights)
        return theta

    def draws(self, solutions: Solutions, row_weights: Array | None) -> Array:
        """(B, q), with NaN and ±inf where a replicate has no estimate."""
        return reported(
            lambda theta, at: self.values(theta, None if row_weights is None else row_weights[at]),
            solutions.flattened(),
            self.scale,
        )

    def _names(self, statistic: Statistic, count: int) -> list[Any]:
        at = np.s_[None] if statistic.vectorized else np.s_[:]
        with np.errstate(all="ignore"), silenced():  # the estimate may be infinite
            result = statistic.call(self.estimate[at], self.own_weights[at])
        if isinstance(result, Mapping | pd.DataFrame) or (
            isinstance(result, pd.Series) and not statistic.vectorized
        ):
            labels = [str(label) for label in result.keys()]  # noqa: SIM118
            if len(set(labels)) == count:
                return labels
        name = getattr(statistic.function, "__name__", "value").replace("<lambda>", "value")
        return [name] if count == 1 else [f"{name}[{j}]" for j in range(count)]
