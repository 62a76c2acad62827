"""What `gb.validate` returns."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.inference.sample import finite_moments
from genboot.procedures.cross_validation.base import TuningResult
from genboot.report.summary import Summary

_SAMPLES = ("resample", "original", "out_of_bag")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ValidationResult(TuningResult):
    """A model's scores, before and after the correction for optimism. Each is a Series by score.

    Attributes:
        lam: The λ of the model that is scored, or 0 without a penalty.
        lambda_draws: (n_resamples,) each replicate's λ.
    """

    kind = "validation"

    lam: float
    lambda_draws: Array
    _names: list[str]
    _apparent: Array
    _no_information: Array  # NaN for a score that has no .632+ estimate of its own
    _draws: Array  # (3, n_resamples, scores), in the order of `_SAMPLES`
    _curve: Array
    _notes: list[str]

    @property
    def apparent(self) -> pd.Series:
        """The full fit's scores on the rows that it was fitted to."""
        return self._series(self._apparent, "apparent")

    @property
    def optimism(self) -> pd.Series:
        """The mean of a replicate's score on its own resample, less that on the original rows."""
        return self._series(finite_moments(self._gaps)[0], "optimism")

    @property
    def corrected(self) -> pd.Series:
        """The apparent scores, less their optimism: what to expect on new rows."""
        return (self.apparent - self.optimism).rename("corrected")

    @property
    def monte_carlo_error(self) -> pd.Series:
        """The standard deviation of `corrected` from one seed to another."""
        counts = np.maximum(np.isfinite(self._gaps).sum(axis=0), 1)
        return self._series(finite_moments(self._gaps)[1] / np.sqrt(counts), "monte_carlo_error")

    @property
    def n_failed(self) -> pd.Series:
        """How many replicates have no optimism for each score, and are left out of it."""
        return self._series(np.count_nonzero(~np.isfinite(self._gaps), axis=0), "n_failed")

    @property
    def out_of_bag(self) -> pd.Series:
        """The mean of a replicate's score on the rows that it did not draw."""
        return self._series(finite_moments(self._draws[2])[0], "out_of_bag")

    @property
    def estimate_632_plus(self) -> pd.Series:
        """The .632+ estimate (Efron and Tibshirani 1997, eq. 32), where a score has one."""
        apparent, left_out = self._apparent, self.out_of_bag.to_numpy()
        room = self._no_information - apparent
        with np.errstate(invalid="ignore", divide="ignore"):
            worse = np.where(np.isin(self._names, ["auc", "concordance"]), -room, room)
            overfit = np.where(worse <= 0, 0, np.clip((left_out - apparent) / room, 0, 1))
            extra = overfit * room * 0.368 * 0.632 * overfit / (1 - 0.368 * overfit)
            values = self._series(0.368 * apparent + 0.632 * left_out + extra, "estimate_632_plus")
            if "mse" in values:
                unexplained = (1 - self.apparent["r_squared"]) / self.apparent["mse"]
                values["r_squared"] = 1 - values["mse"] * unexplained
        return values

    @property
    def draws(self) -> pd.DataFrame:
        """Each replicate's scores, under "resample", "original" and "out_of_bag"."""
        columns = pd.MultiIndex.from_product([_SAMPLES, self._names])
        return pd.DataFrame(np.hstack(list(self._draws)), columns=columns)

    @property
    def calibration(self) -> pd.DataFrame:
        """The mean response, `apparent` and `corrected`, at quantiles of the `predicted` one."""
        if not len(self._curve):
            raise GenbootError(
                "A calibration curve needs a model that predicts a mean or a probability. For a "
                "Cox model use calibration_slope, and for a quantile share_below."
            )
        return pd.DataFrame(self._curve, columns=["predicted", "apparent", "corrected"])

    def summary(self) -> Summary:
        """The scores, and the facts of the run."""
        columns = [self.apparent, self.optimism, self.corrected, self.estimate_632_plus]
        columns += [self.monte_carlo_error, *[self.n_failed] * bool(self.n_failed.any())]
        notes = list(self._notes)
        if len(np.unique(lambdas := self.lambda_draws[~np.isnan(self.lambda_draws)])) > 1:
            low, high = np.quantile(lambdas, [0.1, 0.9], method="inverted_cdf")
            notes.append(
                f"Each replicate chose its own λ: {low:.3g} to {high:.3g} (the middle 80%)."
            )
        return Summary("Validation", self._facts, pd.concat(columns, axis=1), tuple(notes))

    def plot(self) -> Figure:
        """The calibration curve or, for a model that has none, `plot_scores`."""
        from genboot.report.validation_plots import plot_calibration

        if not len(self._curve):
            return self.plot_scores()
        return plot_calibration(self.calibration, "auc" in self._names)

    def plot_scores(self) -> Figure:
        """For each score, the corrected values that single replicates give, and their mean."""
        from genboot.report.validation_plots import plot_scores

        corrected = self.corrected.to_numpy()
        return plot_scores(self._names, self._apparent - self._gaps, self._apparent, corrected)

    @property
    def _gaps(self) -> Array:
        with np.errstate(invalid="ignore"):
            return self._draws[0] - self._draws[1]

    def _series(self, values: Array, name: str) -> pd.Series:
        return pd.Series(np.array(values), pd.Index(self._names, name="score"), name=name)
