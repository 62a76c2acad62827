"""How far a generator's answers are from exact solves."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from genboot.arrays import Array
from genboot.weights import Grid


@dataclass(frozen=True)
class Limits:
    """What passes, for every term and whitened coordinate."""

    se: float  # the standard error's relative error
    error: float  # RMS, in standard errors
    mean: float = 0.02  # in standard errors, beyond Monte Carlo error


SMOOTH_LIMITS: Limits = Limits(se=0.02, error=0.1)
QUANTILE_LIMITS = Limits(se=0.05, error=0.3)


@dataclass(frozen=True)
class Comparison:
    """Three answers (B, K, p) for the same weights (B, U) of one kind.

    Attributes:
        linear: The first-order map's.
        n_failed: Exact solves that had no estimate. They are not in the arrays.
    """

    kind: str
    weights: Array
    grid: Grid
    exact: Array
    generated: Array
    linear: Array
    n_failed: int


@dataclass(frozen=True, eq=False)
class Audit:
    """A generator's accuracy on fresh weights. Each figure is for the worst kind of input.

    Attributes:
        error: RMS error over the terms, in standard errors.
        linear_error: The same for the first-order map, which is the normal approximation.
        se_ratio: The generator's standard error over the exact one, by term.
        worst_error: RMS error of the worst term or whitened coordinate.
        worst_se_error: The largest relative error of any of their standard errors.
        worst_mean_error: Their largest mean error beyond Monte Carlo error, in standard errors.
        n_solves: Exact solves compared.
        n_failed: Exact solves that had no estimate, which a network cannot reproduce.
        share_of_limit: The largest ratio of a figure to its limit.
        curve_error: For cross-validation, the largest relative error of the curve.
        steps: The optimiser's steps behind the weights in use; 0 if they are untrained.
        expansion_error: As `error`, for the expansion alone, if the generator sets out from one.
        reach: How far out the audited draws went. Draws beyond that are solved exactly.
    """

    error: float
    linear_error: float
    se_ratio: pd.Series
    worst_error: float
    worst_se_error: float
    worst_mean_error: float
    n_solves: int
    n_failed: int
    share_of_limit: float
    curve_error: float | None = None
    steps: int = 0
    expansion_error: float | None = None
    reach: list[float] | None = None

    @property
    def passed(self) -> bool:
        """Whether every figure is within its limit, and every exact solve had an estimate."""
        return bool(self.share_of_limit <= 1 and not self.n_failed)

    def __str__(self) -> str:
        others = f"first-order map {self.linear_error:.2g}, worst direction {self.worst_error:.2g}"
        if self.steps and self.expansion_error is not None:
            others = f"expansion {self.expansion_error:.2g}, {others}"
        text = (
            f"{'passed' if self.passed else 'FAILED'} on {self.n_solves:,} exact solves: RMS error "
            f"{self.error:.2g} SE ({others}), standard errors within {self.worst_se_error:.2%}, "
            f"mean error {self.worst_mean_error:.2g} SE"
        )
        if self.curve_error is not None:
            text += f", curve within {self.curve_error:.2%}"
        return text + (f"; {self.n_failed} solves had no estimate" if self.n_failed else "")

    def __repr__(self) -> str:
        return f"<Audit {self}>"

    def describe(self) -> dict[str, Any]:
        """The figures as plain values, for JSON."""
        return asdict(self) | {"se_ratio": self.se_ratio.to_dict()}

    @classmethod
    def restored(cls, description: dict[str, Any]) -> Audit:
        """The inverse of `describe`."""
        ratios = pd.Series(description["se_ratio"], name="se_ratio")
        return cls(**description | {"se_ratio": ratios})


def measure(
    comparisons: list[Comparison],
    limits: Limits,
    terms: list[str],
    coordinates: Callable[[Array, Grid], Array],
    least_spread: Array | None = None,
) -> Audit:
    """Audit the terms, and the further `coordinates` (B, q) of fits (B, K, p) over a grid.

    `least_spread` (p,) is for sparse fits, in which a term may have no spread to be judged by.
    """
    errors, linear_errors, ratios, worst = [], [], [], []
    for case in comparisons:
        shape, split = case.exact.shape[1:], int(np.prod(case.exact.shape[1:]))
        exact, generated = (
            np.hstack([fits.reshape(len(fits), split), coordinates(fits, case.grid)])
            for fits in (case.exact, case.generated)
        )
        floor = np.zeros(exact.shape[1])
        if least_spread is not None:
            floor[:split] = np.tile(least_spread, shape[0])
        se = np.maximum(_spread(exact), floor)
        misses = (generated - exact) / se
        squares, ratio = np.mean(misses**2, axis=0), np.maximum(_spread(generated), floor) / se
        noise = 3 * misses.std(axis=0) / np.sqrt(len(misses))
        offset = np.maximum(np.abs(misses.mean(axis=0)) - noise, 0)
        linear_misses = (case.linear - case.exact) / se[:split].reshape(shape)

        errors.append(np.sqrt(squares[:split].reshape(shape).mean(axis=1)).max())
        linear_errors.append(np.sqrt(np.mean(linear_misses**2, axis=(0, 2))).max())
        ratios.append(ratio[:split].reshape(shape))
        worst.append([np.sqrt(squares.max()), np.abs(ratio - 1).max(), offset.max()])

    stacked = np.vstack(ratios)
    farthest = stacked[np.abs(stacked - 1).argmax(axis=0), np.arange(len(terms))]
    figures = np.nan_to_num(np.max(worst, axis=0), nan=np.inf, posinf=np.inf)
    return Audit(
        float(np.max(errors)),
        float(np.max(linear_errors)),
        pd.Series(farthest, terms, name="se_ratio"),
        float(figures[0]),
        float(figures[1]),
        float(figures[2]),
        sum((len(case.exact) + case.n_failed) * len(case.grid) for case in comparisons),
        sum(case.n_failed for case in comparisons),
        float(np.max(figures / [limits.error, limits.se, limits.mean])),
    )


def _spread(values: Array) -> Array:
    """Standard deviations, floored so that a constant that is reproduced exactly has no error."""
    return np.maximum(values.std(axis=0), 1e-12 * np.abs(values).max(axis=0) + 1e-100)
