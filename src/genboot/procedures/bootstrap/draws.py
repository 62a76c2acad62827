"""Everything that follows from the draws alone: labelled statistics, intervals and tests."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from genboot.arrays import Array
from genboot.errors import GenbootError, unknown_name, warn
from genboot.inference import intervals, tests
from genboot.inference.sample import Inner, Sample, finite_moments
from genboot.limits import require_choice, require_room, require_share
from genboot.procedures.bootstrap.metadata import NOT_CONFIDENCE, Metadata
from genboot.report.summary import Summary
from genboot.result import Result


@dataclass(frozen=True, eq=False, repr=False)
class Draws(Result):
    """The part of a bootstrap result that needs no further solving."""

    _sample: Sample
    _metadata: Metadata

    @property
    def draws(self) -> Array:
        """(n_resamples, terms). NaN where a term is not identified, ±inf where it diverges."""
        return self._sample.draws

    @property
    def method(self) -> str:
        """The solver used: "exact" or "generator"."""
        return self._metadata.method

    @property
    def seed(self) -> int:
        """The seed that gives these weights again."""
        return self._metadata.seed

    @property
    def n_inner(self) -> int:
        """Inner resamples of each replicate that has any."""
        return self._sample.n_inner

    @property
    def default_kind(self) -> str:
        """The kind of interval that `kind=None` gives."""
        return self._metadata.default_kind

    @property
    def estimate(self) -> pd.Series:
        """The exact fit to the full data."""
        return self._series(self._sample.estimate, "estimate")

    @property
    def standard_error(self) -> pd.Series:
        """Of the finite draws or, where over 1% are infinite, half the central 68.3% range."""
        return self._series(self._sample.standard_error, "std_error")

    @property
    def bias(self) -> pd.Series:
        """The finite draws' mean, less the estimate."""
        return self._series(self._sample.bias, "bias")

    @property
    def bias_corrected(self) -> pd.Series:
        """The estimate, less its bias."""
        return self._series(self._sample.estimate - self._sample.bias, "bias_corrected")

    @property
    def double_bias_corrected(self) -> pd.Series:
        """`3θ̂ − 3·mean(θ*) + mean(θ**)`, which corrects the bias of the bias too."""
        means, sample = self._inner("Double bias correction").mean, self._sample
        inner_mean = finite_moments(means)[0]
        if len(means) < len(self.draws):  # only the first replicates are nested
            inner_mean += sample.bias - finite_moments(sample.errors[: len(means)])[0]
        return self._series(inner_mean - 3 * sample.bias, "double_bias_corrected")

    @property
    def n_failed(self) -> pd.Series:
        """How many replicates have no finite estimate of each term."""
        return self._series(np.count_nonzero(~np.isfinite(self.draws), axis=0), "n_failed")

    @property
    def n_inner_failed(self) -> pd.Series:
        """The same, over all the inner replicates."""
        failed = self._inner("n_inner_failed").n_failed.sum(axis=0)
        return self._series(failed.astype(np.int64), "n_inner_failed")

    @property
    def selection_frequency(self) -> pd.Series:
        """The share of replicates in which each term is not zero, as under the lasso."""
        return self._series(np.mean(np.abs(self.draws) > 0, axis=0), "selection_frequency")

    def cov(self) -> pd.DataFrame:
        """The covariance of the draws, each pair from the replicates where both are finite."""
        width = self.draws.shape[1]
        require_room("The covariance", width, width, "Select terms with apply.")
        return pd.DataFrame(self._sample.covariance(), self._index, self._index)

    def conf_int(
        self,
        confidence_level: float = 0.95,
        kind: str | None = None,
        alternative: str = "two-sided",
    ) -> pd.DataFrame:
        """Confidence limits: `lower` and `upper` by term.

        Args:
            confidence_level: Between 0 and 1.
            kind: "percentile", "basic", "normal" or "bca"; after a double bootstrap also
                "studentized", "calibrated" or "symmetric"; where the default corrected, "widened".
                By default, `default_kind`.
            alternative: "two-sided", "less" for an upper limit, or "greater" for a lower one.
        """
        limits, _, cautions = self._limits(confidence_level, kind, alternative)
        for caution in cautions:
            warn(caution)
        return self._frame(limits)

    def calibrated_level(
        self,
        confidence_level: float = 0.95,
        kind: str = "calibrated",
        alternative: str = "two-sided",
    ) -> pd.Series:
        """The nominal level that the calibration found to give `confidence_level`."""
        require_choice("kind", kind, ("calibrated", "symmetric"))
        return self._series(self._limits(confidence_level, kind, alternative)[1], "level")

    def monte_carlo_error(
        self,
        confidence_level: float = 0.95,
        kind: str | None = None,
        alternative: str = "two-sided",
    ) -> pd.DataFrame:
        """The standard deviation of each of `conf_int`'s limits from one seed to another."""
        alpha, interval = _alpha(confidence_level), self._interval(kind, alternative)
        return self._frame(intervals.monte_carlo_error(interval, alpha, alternative))

    def band(self, confidence_level: float = 0.95) -> pd.DataFrame:
        """Limits that hold for all the terms or predictions at once: `lower` and `upper`.

        They contain the pointwise limits. For predictions they are formed on the link's scale.
        """
        alpha = _alpha(confidence_level)
        if self._linked is None:
            limits = intervals.simultaneous_band(self._bounded, alpha)
        else:
            sample, family = self._linked
            with np.errstate(all="ignore"):
                limits = np.sort(family.mean(intervals.simultaneous_band(sample, alpha)), axis=0)
        for caution in [NOT_CONFIDENCE] * self._metadata.penalised + self._metadata.too_few(
            self._sample, alpha
        ):
            warn(caution)
        lower, upper = self._limits(confidence_level, None, "two-sided")[0]
        return self._frame(np.array([np.fmin(limits[0], lower), np.fmax(limits[1], upper)]))

    def p_values(
        self,
        null: Any = None,
        kind: str | None = None,
        alternative: str = "two-sided",
        adjust: str | None = None,
    ) -> pd.Series:
        """P-values that are under α just where the interval of that kind leaves `null` out.

        Args:
            null: The value under the null hypothesis: one for all, or one a term. By default 0 for
                coefficients and 1 after `exp`. A function or a prediction has no default.
            kind: As for `conf_int`.
            alternative: "two-sided", "less" or "greater".
            adjust: "stepdown" holds the chance of any false rejection among all these terms
                (Romano and Wolf 2005). Choose the terms first, with `apply`.
        """
        self._require_unpenalised()
        interval, nulls = self._interval(kind, alternative), self._nulls(null, self._metadata.names)
        for caution in self._metadata.cautions(self._sample, interval(0.05, alternative), None):
            warn(caution)
        return self._series(self._p_values(interval, nulls, alternative, adjust), "p_value")

    def _p_values(
        self, interval: intervals.Interval, nulls: Array, alternative: str, adjust: str | None
    ) -> Array:
        single = tests.p_values(interval, nulls, alternative)
        if not tests.steps_down(adjust):
            return single
        return tests.adjusted(single, self._sample.errors, alternative)

    def joint_test(self, terms: Sequence[str] | str, null: Any = None) -> tests.JointTest:
        """Test that several terms all equal `null`, by a Wald statistic and its draws."""
        self._require_unpenalised()
        names, terms = self._metadata.names, [terms] if isinstance(terms, str) else list(terms)
        for term in terms:
            if term not in names:
                raise GenbootError(unknown_name("term", str(term), list(map(str, names))))
        chosen, sample = [names.index(term) for term in terms], self._sample
        if not chosen or sample.constant[chosen].any():
            raise GenbootError("A joint test needs at least one term, and none that never varies.")
        if sample.withheld is not None and sample.withheld[chosen].any():
            raise GenbootError(f"{' '.join(self._metadata.warnings)} Test the other terms alone.")
        gap = sample.estimate[chosen] - self._nulls(null, terms)
        return tests.joint_test(gap, sample.selected(np.array(chosen)).null_errors)

    def summary(
        self,
        confidence_level: float = 0.95,
        kind: str | None = None,
        alternative: str = "two-sided",
        adjust: str | None = None,
    ) -> Summary:
        """The estimates, their limits and the run's facts. Its `table` is a DataFrame.

        Where there is a default null value, `p_value` is below α just if the interval at 1 − α
        leaves that out. `adjust="stepdown"` adds p-values that allow for testing all the terms.
        """
        metadata, sample = self._metadata, self._sample
        limits, level, cautions = self._limits(confidence_level, kind, alternative)
        table = pd.concat([self.estimate, self.standard_error, self._frame(limits)], axis=1)
        if adjust is not None or (metadata.null is not None and not metadata.penalised):
            self._require_unpenalised()
            test = self._interval(kind, alternative), self._nulls(None, metadata.names), alternative
            table["p_value"] = self._p_values(*test, None)
        if adjust is not None:
            table["p_adjusted"] = self._p_values(*test, adjust)
        if self.default_kind != "t":
            table["bias"] = sample.bias
        if level is not None and not sample.widening:
            table["calibrated_level"] = level
        if metadata.ratio_name:
            with np.errstate(over="ignore"):
                ratios = np.exp([sample.estimate, *limits])
            table[metadata.ratio_name], table["ratio_lower"], table["ratio_upper"] = ratios
        if metadata.selects:
            table["selection_frequency"] = self.selection_frequency
        if failures := metadata.failures(sample):
            table["n_failed"] = self.n_failed
        if failures and sample.inner and not sample.widening:
            table["n_inner_failed"] = self.n_inner_failed
        name = (kind or self.default_kind).replace("bca", "BCa")
        described = f"{100 * confidence_level:g}% {name}" + ", one-sided" * (alternative[0] != "t")
        facts = metadata.facts | {"Spread" if metadata.penalised else "Intervals": described}
        notes = filter(
            None,
            [
                *metadata.warnings,
                failures,
                metadata.standard_errors(sample),
                *cautions,
                *metadata.notes,
            ],
        )
        title = "Double bootstrap" if sample.inner and not sample.widening else "Bootstrap"
        return Summary(title, facts, table, tuple(notes))

    def plot(
        self,
        confidence_level: float = 0.95,
        kind: str | None = None,
        terms: Sequence[str] | str | None = None,
    ) -> Figure:
        """Histograms of the draws of `terms` (by default all) or, for predictions, their bands."""
        from genboot.report.plots import plot_band, plot_draws, plot_survival

        sample, metadata = self._sample, self._metadata
        lower, upper = self._limits(confidence_level, kind, "two-sided")[0]
        if metadata.axis is None or (terms is not None and metadata.axis[2:]):
            names = list(map(str, metadata.names))
            return plot_draws(self.draws, names, sample.estimate, lower, upper, terms)
        (label, values, *curves), band = metadata.axis, self.band(confidence_level).to_numpy().T
        if curves:
            return plot_survival(
                values, curves[0], np.vstack([sample.estimate, lower, upper, band])
            )
        return plot_band(
            values, sample.estimate, (lower, upper), (band[0], band[1]), label, "Prediction"
        )

    @property
    def _bounded(self) -> Sample:
        """The sample with its quantity's attainable range, which is found only when needed."""
        return self._sample

    @property
    def _accelerated(self) -> Sample:
        """The same, with BCa's acceleration too."""
        return self._sample

    @property
    def _linked(self) -> Any:
        """For predictions through a link: the linear predictors' sample, and the family."""
        return None

    def _interval(self, kind: str | None, alternative: str) -> intervals.Interval:
        require_choice("alternative", alternative, intervals.ALTERNATIVES)
        kind = kind.lower() if isinstance(kind, str) else kind or self.default_kind
        interval = intervals.KINDS[require_choice("kind", kind, tuple(intervals.KINDS))]
        if interval.needs_inner:
            self._inner(f"A {kind} interval")
        widening = self._sample.widening
        if self.default_kind == "t" and not interval.has_tails:
            raise GenbootError(
                f"Replicate weights give a standard error, and no {kind} interval. Leave kind out."
            )
        if interval.needs_widening and not widening:
            raise GenbootError(
                f"A {kind} interval needs a result that n_inner='auto' corrected. Leave kind out."
            )
        if widening and kind == "calibrated":
            interval = intervals.GuardedCalibrated
        if not interval.among_draws and self._linked:
            return interval(self._linked[0], self._linked[1].mean)
        if not interval.needs_acceleration or interval.needs_widening:
            return interval(self._sample if interval.among_draws else self._bounded)
        if self._accelerated.acceleration is None:
            raise GenbootError(
                "BCa does not hold for moving-block weights, your own weights, a penalty that is "
                "not smooth, a penalised quantile, or a very wide ridge. Use kind='percentile'."
            )
        return interval(self._accelerated)

    def _limits(
        self, confidence_level: float, kind: str | None, alternative: str
    ) -> tuple[Array, Any, list[str]]:
        """The limits, the calibrated levels if there are any, and the cautions."""
        alpha, interval = _alpha(confidence_level), self._interval(kind, alternative)
        limits = interval(alpha, alternative)
        if (collapsed := limits[0] == limits[1]).any():
            # Draws that pile up at a bound say nothing of how far from it the truth may lie.
            side = self._bounded.at_bound * collapsed
            limits = np.where([side > 0, side < 0], np.nan, limits)
        if alternative != "two-sided" and self._linked:  # the open end is that of the mean's range
            with np.errstate(all="ignore"):
                ends = np.sort(self._linked[1].mean(np.array([-np.inf, np.inf])))
            limits = limits.clip(*ends) if ends[0] < ends[1] else limits
        found = interval.calibrated_alpha(np.full(limits.shape[1], alpha), alternative)
        halved = interval.among_draws and alternative == "two-sided"
        tail = None if found is None else found / (1 + halved)
        cautions = self._metadata.cautions(interval.sample, limits, tail)
        if not interval.has_tails:
            cautions += self._metadata.too_few(
                self._sample, alpha / (1 + (alternative == "two-sided"))
            )
        return limits, None if found is None else 1 - found, cautions

    def _inner(self, what: str) -> Inner:
        if self._sample.inner is None:
            raise GenbootError(f"{what} needs the double bootstrap: pass n_inner, such as 1000.")
        return self._sample.inner

    def _nulls(self, null: Any, names: list[Any]) -> Array:
        if null is None and self._metadata.null is None:
            raise GenbootError(
                "A statistic, function or prediction has no default null value. Give one: null=1 "
                "for a ratio or an odds ratio, null=0 for a difference."
            )
        return tests.checked_nulls(self._metadata.null if null is None else null, names)

    def _require_unpenalised(self) -> None:
        if self._metadata.penalised:
            raise GenbootError(
                "A penalty biases the estimates, so the draws give no valid test. Drop the penalty."
            )

    @property
    def _index(self) -> pd.Index:
        return pd.Index(self._metadata.names, name="term" if self._metadata.axis is None else None)

    def _series(self, values: Array, name: str) -> pd.Series:
        return pd.Series(np.array(values), self._index, name=name)

    def _frame(self, limits: Array) -> pd.DataFrame:
        return pd.DataFrame(limits.T, self._index, ["lower", "upper"])


def _alpha(confidence_level: float) -> float:
    return 1 - require_share("confidence_level", confidence_level)
