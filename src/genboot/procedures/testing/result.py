"""What `gb.wild_bootstrap` and `gb.permutation_test` return."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from genboot.arrays import Array
from genboot.blas import one_blas_thread
from genboot.errors import GenbootError
from genboot.inference import tests
from genboot.inference.intervals import ALTERNATIVES
from genboot.limits import require_choice, require_share
from genboot.model.model import Model
from genboot.report.summary import Summary
from genboot.result import Packed, Result

Statistics = Callable[[Array, Array], tuple[Array, Array]]
_FARTHEST = 200  # standard errors, beyond which a limit is infinite
_PRECISION = {"xatol": 1e-7}
_SIDES: dict[str, Any] = {"two-sided": np.abs, "less": np.negative, "greater": np.positive}


@dataclass(frozen=True, eq=False, repr=False)
class NullDraws(Result):
    """Studentised statistics, with their draws under the null hypothesis of no effect.

    Attributes:
        draws: (n_resamples, terms).
    """

    title: ClassVar[str]

    draws: Array
    _observed: Array
    _estimate: Array
    _description: dict[str, Any]  # the call, the facts and the notes, as a saved file keeps them
    _fingerprint: Callable[[], str]

    @property
    def estimate(self) -> pd.Series:
        """The tested coefficients."""
        return self._series(self._estimate, "estimate")

    @property
    def statistic(self) -> pd.Series:
        """Each term's t statistic, for the null value 0."""
        return self._series(self._observed, "statistic")

    @property
    def n_resamples(self) -> int:
        """How many draws there are, which is fewer than was asked for if they are enumerated."""
        return len(self.draws)

    @property
    def seed(self) -> int:
        """The seed that gives these draws again."""
        return self._description["call"]["rng"]

    def p_values(self, *, alternative: str = "two-sided", adjust: str | None = None) -> pd.Series:
        """P-values for no effect.

        Args:
            alternative: "two-sided", "less" or "greater".
            adjust: "stepdown" holds the chance of any false rejection among the tested terms.
        """
        return self._p_values(self._observed, self.draws, alternative, adjust)

    def plot(self, terms: Sequence[str] | str | None = None) -> Figure:
        """Histograms of the draws of `terms` (by default all), with the observed statistics."""
        from genboot.report.plots import plot_null_draws

        return plot_null_draws(self.draws, self._names, self._observed, terms)

    def packed(self) -> Packed:
        arrays = {"draws": self.draws, "statistic": self._observed, "estimate": self._estimate}
        return self._description | {"fingerprint": self._fingerprint()}, arrays

    @classmethod
    def unpacked(
        cls, model: Model | None, description: dict[str, Any], arrays: dict[str, Array], *more: Any
    ) -> Self:
        """The inverse of `packed`."""
        own = arrays["draws"], arrays["statistic"], arrays["estimate"]
        return cls(*own, description, description["fingerprint"].__str__, *more)

    def _p_values(
        self, observed: Array, drawn: Array, alternative: str, adjust: str | None
    ) -> pd.Series:
        side = _SIDES[require_choice("alternative", alternative, ALTERNATIVES)]
        shares = self._shares(side(observed), side(drawn), tests.steps_down(adjust))
        return self._series(np.where(np.isnan(observed), np.nan, shares), "p_value")

    def _shares(self, observed: Array, drawn: Array, step_down: bool) -> Array:
        raise NotImplementedError

    def _summary(self, columns: list[Any], adjust: str | None, **facts: str) -> Summary:
        table, notes = pd.concat(columns, axis=1), self._description["notes"]
        if adjust is not None:
            table["p_adjusted"] = self.p_values(adjust=adjust)
        return Summary(self.title, self._description["facts"] | facts, table, tuple(notes))

    @property
    def _names(self) -> list[str]:
        return self._description["call"]["terms"]

    def _series(self, values: Array, name: str) -> pd.Series:
        return pd.Series(np.array(values), pd.Index(self._names, name="term"), name=name)


@dataclass(frozen=True, eq=False, repr=False)
class PermutationResult(NullDraws):
    """Studentised statistics, with their draws under permutation."""

    kind = "permutation test"
    title = "Permutation test"

    def summary(self, adjust: str | None = None) -> Summary:
        """The estimates, statistics and two-sided p-values. `adjust` adds adjusted ones."""
        return self._summary([self.estimate, self.statistic, self.p_values()], adjust)

    def _shares(self, observed: Array, drawn: Array, step_down: bool) -> Array:
        """Ties count as extreme, and so does the observed order among random ones."""
        extra = not self._description["enumerated"]
        drawn = np.where(np.isnan(drawn), np.inf, drawn)
        counts = tests.exceedances(observed - _tie(observed), drawn, step_down)
        return (counts + extra) / (len(drawn) + extra)


@dataclass(frozen=True, eq=False, repr=False)
class WildResult(NullDraws):
    """Studentised statistics, with their wild bootstrap draws, and limits by inversion."""

    kind = "wild bootstrap"
    title = "Wild bootstrap"

    _spread: Array
    _statistics: Statistics | None
    _found: dict[float, Array] = field(default_factory=dict)  # limits by confidence level

    @classmethod
    def of(
        cls,
        model: Model,
        call: dict[str, Any],
        facts: dict[str, str],
        notes: list[str],
        estimate: Array,
        spread: Array,
        statistics: Statistics,
    ) -> WildResult:
        """Test against 0. A term whose `spread` is NaN gets no test."""
        observed, drawn = _imposed(statistics, spread, 0 * estimate)
        description = {"call": call, "facts": facts, "notes": notes}
        return cls(drawn, observed, estimate, description, model.fingerprint, spread, statistics)

    @property
    def standard_error(self) -> pd.Series:
        """The cluster-robust standard errors."""
        return self._series(self._spread, "std_error")

    def p_values(
        self, null: Any = None, *, alternative: str = "two-sided", adjust: str | None = None
    ) -> pd.Series:
        """The share of draws that are strictly more extreme than the statistic.

        Args:
            null: The value under the null hypothesis: one for all, or one a term. By default 0.
            alternative: "two-sided", "less" or "greater".
            adjust: "stepdown" holds the chance of any false rejection among the tested terms.
        """
        found = self._observed, self.draws
        if null is not None:
            found = _imposed(self._live(), self._spread, tests.checked_nulls(null, self._names))
        return self._p_values(*found, alternative, adjust)

    def conf_int(self, confidence_level: float = 0.95) -> pd.DataFrame:
        """The null values whose two-sided p-value is above 1 − level: `lower` and `upper`."""
        level = require_share("confidence_level", confidence_level)
        if level not in self._found:
            self._found[level] = self._inverted(1 - level)
        return pd.DataFrame(
            self._found[level].T, self.estimate.index, ["lower", "upper"], copy=True
        )

    def summary(self, confidence_level: float = 0.95, adjust: str | None = None) -> Summary:
        """The estimates, limits, statistics and p-values. `adjust` adds adjusted p-values."""
        columns = [self.estimate, self.standard_error, self.conf_int(confidence_level)]
        described = f"{100 * confidence_level:g}%, by inverting the test"
        return self._summary(
            [*columns, self.statistic, self.p_values()], adjust, Intervals=described
        )

    def packed(self) -> Packed:
        self.conf_int()
        description, arrays = super().packed()
        arrays |= {"spread": self._spread, "limits": np.array(list(self._found.values()))}
        return description | {"levels": list(self._found)}, arrays

    @classmethod
    def unpacked(
        cls, model: Model | None, description: dict[str, Any], arrays: dict[str, Array], *more: Any
    ) -> Self:
        found = dict(zip(description["levels"], arrays["limits"], strict=True))
        return super().unpacked(model, description, arrays, arrays["spread"], None, found)

    def _shares(self, observed: Array, drawn: Array, step_down: bool) -> Array:
        """A draw whose two-way variance is negative does not count."""
        counts = tests.exceedances(observed + _tie(observed), drawn, step_down)
        return counts / np.maximum(np.count_nonzero(~np.isnan(drawn), axis=0), 1)

    @one_blas_thread()
    def _inverted(self, alpha: float) -> Array:
        """(2, q) the first null values, going out from the estimate, that are rejected."""
        from scipy.optimize.elementwise import find_root

        statistics, limits = self._live(), np.full((2, len(self._spread)), np.nan)
        sides, terms = np.nonzero(np.tile(~np.isnan(self._spread), (2, 1)))
        origins, units = self._estimate[terms], (2 * sides - 1) * self._spread[terms]

        def margin(distances: Array, ends: Array) -> Array:
            """Positive where the null value is kept. It is continuous, unlike the p-value."""
            observed, drawn = statistics(terms[ends], origins[ends] + distances * units[ends])
            ordered = np.sort(-np.abs(drawn), axis=0)
            ranks = (alpha * np.count_nonzero(~np.isnan(drawn), axis=0) + 1e-9).astype(int)
            critical = -ordered[np.minimum(ranks, len(drawn) - 1), np.arange(len(ends))]
            return np.nan_to_num(critical - np.abs(observed) - _tie(observed), nan=1.0).clip(
                max=1e6
            )

        near, far, searching = np.zeros(len(terms)), np.full(len(terms), 1.5), np.arange(len(terms))
        while len(searching):
            searching = searching[margin(far[searching], searching) > 0]
            near[searching], far[searching] = far[searching], 1.5 * far[searching]
            far[far > _FARTHEST] = np.inf
            searching = searching[np.isfinite(far[searching])]
        if len(ends := np.flatnonzero(np.isfinite(far))):
            found = find_root(margin, (near[ends], far[ends]), args=(ends,), tolerances=_PRECISION)
            far[ends] = np.nan_to_num(found.x)
        limits[sides, terms] = origins + far * units
        return limits

    def _live(self) -> Statistics:
        if self._statistics is None:
            raise GenbootError("Another null value or level needs the model: gb.load(path, model).")
        return self._statistics


def _imposed(statistics: Statistics, spread: Array, nulls: Array) -> tuple[Array, Array]:
    """The statistics and draws of every term, with NaN for those that have no test."""
    terms = np.flatnonzero(usable := ~np.isnan(spread))
    observed, drawn = statistics(
        terms if len(terms) else np.zeros(1, int), nulls[terms] if len(terms) else nulls[:1]
    )
    found = np.full((1 + len(drawn), len(spread)), np.nan)
    found[:, usable] = np.vstack([observed, drawn])[:, : len(terms)]
    return found[0], found[1:]


def _tie(observed: Array) -> Array:
    """The most that rounding moves a statistic."""
    return 1e-9 * (1 + np.abs(observed)) * np.abs(observed).clip(1, 1e6)
