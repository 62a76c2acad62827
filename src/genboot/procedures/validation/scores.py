"""How well fits predict: on their own resample, on the original rows, and on the rows left out."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from genboot.arrays import Array
from genboot.inference.calibration import Smoother
from genboot.procedures.row_predictions import LEAST_CHANCE, RowPredictor
from genboot.procedures.validation.recalibration import recalibrated_risks, recalibrated_rows
from genboot.solvers import ExactSolver, Fit, Solutions
from genboot.solvers.smooth.full_fit import derivatives_of
from genboot.solvers.smooth.linear_derivatives import row_derivatives
from genboot.solvers.smooth.objective import Objective
from genboot.weights import Point

OWN, ORIGINAL, LEFT_OUT = range(3)
_LAST_STEP = 0.1  # in standard errors, which leaves an error of about 0.001
_MOST_LOG_ODDS = 12
_FEWEST_ROWS = 500  # with fewer, float32 would save little
_MOST_PREDICTIONS = 256  # that are paired with every response, for the no-information error


class Scored(NamedTuple):
    """Each score (3, B), on the three sets of rows, and calibration gaps (2, B, G) on two."""

    scores: dict[str, Array]
    gaps: Array


@dataclass(frozen=True)
class Scorer:
    """The scores that suit a family, with the definitions of R's `rms::validate`.

    Attributes:
        ends: The linear predictors that stand in for −inf and +inf.
        calibrated: Whether the fit's own equations make its slope 1 and its intercept 0.
        count: Of the individuals.
        risks: The derivatives of a loss over risk sets, or None.
    """

    predictor: RowPredictor
    ends: Array
    calibrated: bool
    count: float
    concordance: Callable[[Array, Array], Array] | None
    smoother: Smoother | None
    risks: Any

    @classmethod
    def of(cls, exact: ExactSolver, predictor: RowPredictor, fit: Fit) -> Scorer:
        model, family, weights = exact.model, predictor.family, predictor.weights
        individuals = model.units.sizes.sum() if model.units.repeated else 0
        count = float(max(np.count_nonzero(weights), individuals))
        linear = predictor.linear(fit.solution)[0]
        finite = linear[np.isfinite(linear) & (weights > 0)]
        ends, risks, smoother = np.array([finite.min(), finite.max()]), None, None
        if family.binary:
            ends = np.r_[ends, family.link(np.array([LEAST_CHANCE, 1 - LEAST_CHANCE]))]
            ends = np.array([ends.min(), ends.max()])
        else:  # a mean that is infinite has no error
            ends += [np.log(LEAST_CHANCE), -np.log(LEAST_CHANCE) if family.has_baseline else np.nan]
        if family.has_baseline:
            objective = Objective.of(model.altered(penalty=None), Point(0.0, predictor.eta))
            risks = derivatives_of(objective.moved(np.zeros(len(model.terms)), None, count))
        elif not family.has_levels:
            smoother = Smoother.of(_bounded(linear[None], ends, weights)[0], weights, family.mean)
        ranks = family.binary or family.has_baseline
        concordance = predictor.concordance() if ranks else None
        scorer = cls(predictor, ends, False, count, concordance, smoother, risks)
        if model.penalty is not None or not (model.intercept or family.has_baseline):
            return scorer
        slope = scorer.apparent(fit).scores.get("calibration_slope", np.zeros((1, 1)))[OWN, 0]
        return replace(scorer, calibrated=abs(slope - 1) < 1e-5)

    def apparent(self, fit: Fit) -> Scored:
        """The full fit's scores."""
        ones = np.ones((1, len(self.predictor.weights)))
        return self._scored(fit.solution, self.linear(fit.solution), ones, ones, 1e-5)

    def linear(self, fits: Solutions) -> Array:
        """(B, n) finite linear predictors, or NaN for a row that counts and is not determined."""
        linear = self.predictor.linear(fits)
        return _bounded(linear, self.ends, self.predictor.weights) if fits.status.any() else linear

    def __call__(self, fits: Solutions, drawn: Array, left_out: Array) -> Scored:
        """Score B fits, given their resampling weights and each row's share left out, (B, n)."""
        linear = self.linear(fits)
        # Moderate log odds and their chances keep enough digits in float32, which is far quicker.
        if self._single and max(linear.max(), -linear.min()) < _MOST_LOG_ODDS:
            return self._single._scored(
                fits, linear.astype(np.float32), drawn, left_out, _LAST_STEP
            )
        return self._scored(fits, linear, drawn, left_out, _LAST_STEP)

    @cached_property
    def _single(self) -> Scorer | None:
        suited = self.predictor.family.binary and len(self.predictor.weights) >= _FEWEST_ROWS
        return replace(self, predictor=self.predictor.in_single_precision()) if suited else None

    def _scored(
        self, fits: Solutions, linear: Array, drawn: Array, left_out: Array, last_step: float
    ) -> Scored:
        own, weights = self.predictor.weights, np.empty((3, *linear.shape), linear.dtype)
        np.multiply(drawn, own, out=weights[OWN])
        np.multiply(left_out, own, out=weights[LEFT_OUT])
        weights[ORIGINAL] = own
        if (failed := np.isnan(linear).any(axis=1)).any():
            linear[failed] = 0
        precision = last_step**2 / self.count
        scores, gaps = {}, np.zeros((2, len(linear), 0))
        with np.errstate(all="ignore"):  # as when a resample leaves no row out
            if self.concordance is not None:
                name = "auc" if self.predictor.family.binary else "concordance"
                scores[name] = self.concordance(linear, weights)
            if self.risks is not None:
                scores |= self._of_risks(fits, drawn, weights, precision)
            else:
                residuals = self.predictor.response - self.predictor.family.mean(linear)
                scores |= self._of_rows(linear, residuals, weights, precision)
                if self.smoother is not None:
                    gaps = np.stack([self.smoother(linear, residuals, w) for w in weights[:2]])
        for values in (*scores.values(), gaps):
            values[:, failed] = np.nan
        return Scored(scores, gaps)

    def no_information(self, fit: Fit) -> dict[str, float]:
        """The scores when every response meets every prediction, which is γ in the .632+ rule."""
        scores = {"auc": 0.5, "concordance": 0.5}
        if self.risks is not None:
            return scores
        weights, linear = self.predictor.weights, self.linear(fit.solution)[0]
        run = np.argsort(np.argsort(linear)) * _MOST_PREDICTIONS // len(linear)
        shares, sums = (np.bincount(run, weights * v) / weights.sum() for v in (1, linear))
        means = sums[shares > 0] / shares[shares > 0]
        y, parts = self.predictor.response, []
        for some in np.array_split(means[:, None], min(len(means), 1 + len(y) // 128)):
            residuals = y - self.predictor.family.mean(some)
            errors = self._errors(np.broadcast_to(some, residuals.shape), residuals)
            parts.append([error @ weights / weights.sum() for error in errors.values()])
        return scores | dict(zip(errors, np.hstack(parts) @ shares[shares > 0], strict=True))

    def _errors(self, linear: Array, residuals: Array) -> dict[str, Array]:
        """(B, n) each row's errors."""
        family, y = self.predictor.family, self.predictor.response
        if family.binary:  # a proportion stands for its trials
            return {"brier": residuals**2 + y * (1 - y)}
        errors = {} if family.has_levels else {"mse": residuals**2}
        errors["mae"] = np.abs(residuals)
        if not family.quadratic:
            losses = family.loss(linear, y, self.predictor.eta)
            errors["deviance"] = 2 * (losses - self.predictor.least_losses)
        return errors

    def _of_rows(
        self, linear: Array, residuals: Array, weights: Array, precision: float
    ) -> dict[str, Array]:
        predictor, totals = self.predictor, weights.sum(axis=2)
        family, y = predictor.family, predictor.response
        errors = self._errors(linear, residuals)
        scores = {name: np.vecdot(error, weights) / totals for name, error in errors.items()}
        if not family.smooth:
            rounding = 1e-9 * np.abs(y)  # a quantile fit passes through some rows, which count half
            below = ((residuals < -rounding) * 1.0 + (residuals <= rounding)) / 2
            return scores | {"share_below": np.vecdot(below, weights) / totals}

        at_fit = row_derivatives(family, predictor.eta, linear, y)
        intercept, slope, least = lines = np.full((3, *totals.shape), np.nan)
        lines[:, ORIGINAL] = recalibrated_rows(
            predictor, linear, at_fit, predictor.weights, precision
        )
        if self.calibrated:
            intercept[OWN], slope[OWN], least[OWN] = 0, 1, np.vecdot(at_fit[0], weights[OWN])
        else:
            lines[:, OWN] = recalibrated_rows(predictor, linear, at_fit, weights[OWN], precision)
        if family.binary:
            r_squared = _nagelkerke(family.least_loss(weights @ y / totals), least / totals)
        else:
            centred = y - np.average(y, weights=predictor.weights)
            variance = weights @ centred**2 / totals - (weights @ centred / totals) ** 2
            r_squared = 1 - scores["mse"] / variance
        calibration = {"calibration_slope": slope, "calibration_intercept": intercept}
        return scores | calibration | {"r_squared": r_squared}

    def _of_risks(
        self, fits: Solutions, drawn: Array, weights: Array, precision: float
    ) -> dict[str, Array]:
        # A fit that diverges has a direction but no length, so it has no slope.
        solved = np.flatnonzero(fits.status[:, 0] == 0)
        slope, least, null = np.full((3, *weights.shape[:2]), np.nan)
        theta, drawn = fits.coefficients[solved, 0], drawn[solved].astype(float)
        if len(solved):
            ones = np.ones(drawn.shape)
            null[OWN, solved] = self.risks.evaluate(0 * theta, drawn)[0]
            null[ORIGINAL] = self.risks.evaluate(0 * theta[:1], ones[:1])[0]
            for rows, own in ((OWN, drawn), (ORIGINAL, ones)):
                found = recalibrated_risks(self.risks, theta, own, precision)
                slope[rows, solved], least[rows, solved] = found
            if self.calibrated:
                slope[OWN, solved] = 1
        r_squared = _nagelkerke(null / self.count, least / self.count)
        return {"calibration_slope": slope, "r_squared": r_squared}


def _nagelkerke(null: Array, fitted: Array) -> Array:
    """R² (Nagelkerke 1991), from negative log-likelihoods for each individual."""
    return np.expm1(2 * (fitted - null)) / np.expm1(-2 * null)


def _bounded(linear: Array, ends: Array, weights: Array) -> Array:
    linear = np.nan_to_num(linear, nan=np.nan, neginf=ends[0], posinf=ends[1])
    return np.where(np.isnan(linear) & (weights == 0), 0, linear)
