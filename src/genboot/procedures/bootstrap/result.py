"""What `gb.bootstrap` returns."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from genboot import storage
from genboot.arrays import Array
from genboot.errors import GenbootError, warn
from genboot.families import Family, as_family
from genboot.generator.audit import Audit
from genboot.inference.sample import Sample
from genboot.limits import require_count, require_room
from genboot.model.model import Model
from genboot.procedures.bootstrap import saving
from genboot.procedures.bootstrap.draws import Draws
from genboot.procedures.bootstrap.metadata import Metadata
from genboot.procedures.bootstrap.replicates import Replicates, require_room_for_draws
from genboot.procedures.marginal_effects import MarginalEffects
from genboot.procedures.prediction import LinearPredictor, varying_column
from genboot.procedures.quantity import Quantity, Statistic
from genboot.result import Packed
lazy from genboot.generator.generator import Generator


@dataclass(frozen=True, eq=False, repr=False)
class BootstrapResult(Draws):
    """Draws of the coefficients, or of a function of them, with their intervals and tests.

    Attributes:
        audit: The generator's audit, or None if the solver was exact.
    """

    kind = "bootstrap"

    audit: Audit | None
    _replicates: Replicates | None
    _quantity: Quantity | None
    _linear: tuple[Quantity | Sample, Family] | None = None  # `_linked`, or its recipe
    _fingerprint: str | None = None

    @classmethod
    def of(
        cls, replicates: Replicates, quantity: Quantity, earlier: Sample | None = None
    ) -> BootstrapResult:
        """Evaluate a quantity on the replicates, and warn of any that failed."""
        replicates = replicates.by_unit if quantity.weighted else replicates
        sample = replicates.sample(quantity, earlier)
        metadata = Metadata.of(replicates, quantity, sample)
        for message in metadata.warnings:
            warn(message)
        if failures := metadata.failures(sample):
            warn(" ".join(filter(None, [failures, metadata.standard_errors(sample)])))
        return cls(sample, metadata, replicates.runner.audit, replicates, quantity)

    @property
    def generator(self) -> Generator | None:
        """The generator that made the draws, if one did."""
        return self._replicates.runner.generator if self._replicates else None

    def weights(self, indices: Sequence[int] | Array) -> Array:
        """These replicates' row weights (len(indices), n), drawn again from the seed.

        They multiply the model's own, so `solve(model, weights)` gives the replicates' fits.
        """
        replicates, count = self._live()[0], len(self.draws)
        wanted = np.atleast_1d(indices)
        if wanted.size and (wanted.dtype.kind not in "iu" or wanted.ndim > 1):
            raise GenbootError("indices must be a list of whole numbers.")
        if ((wanted < -count) | (wanted >= count)).any():
            raise GenbootError(f"indices must be below the number of replicates, {count}.")
        require_room("The weights", len(wanted), len(replicates.model.rows), "Ask for fewer.")
        return replicates.row_weights(wanted % count)

    def apply(
        self, fn: Callable[..., Any], weighted: bool = False, vectorized: bool = False
    ) -> BootstrapResult:
        """The same kind of result, for a function of the coefficients.

        Args:
            fn: `fn(theta)`, in NumPy, where `theta[1]` or `theta["age"]` is a term. It returns
                a number, a vector, or a dict or Series whose keys name the values.
            weighted: Call `fn(theta, w)`, where `w` is the replicate's weights over `model.rows`,
                case weights and frequencies included; `solve(model, w)` counts those once. After
                subgroups, the replicates are drawn and solved again with a weight for each row.
            vectorized: Call `fn` on many replicates at once, with a row for each.
        """
        replicates, quantity = self._live()
        statistic = Statistic(fn, weighted, vectorized)
        return self.of(replicates, quantity.then(statistic, replicates.fit))

    def exp(self) -> BootstrapResult:
        """The same kind of result, for odds, rate or hazard ratios. Tests are against 1."""
        replicates, quantity = self._live()
        ratios = quantity.then(Statistic(np.exp, vectorized=True), replicates.fit, quantity.names)
        result, null = self.of(replicates, ratios), self._metadata.null
        facts = self._metadata.facts | {"Scale": "exponentiated"}
        changes: dict[str, Any] = {"facts": facts, "axis": self._metadata.axis}
        metadata = replace(result._metadata, **changes, null=float(np.exp(null or 0.0)))
        return replace(result, _metadata=metadata, _linear=(quantity, as_family("poisson")))

    def predict(self, new_data: Any, offset: Any = None) -> BootstrapResult:
        """The same kind of result, for predictions on the response's scale.

        For a Cox model these are hazard ratios against a row whose columns are all zero. For an
        ordinal or multinomial one they are probabilities, named "row: level".

        Args:
            new_data: A frame with the formula's columns, or a matrix for `Model.from_arrays`.
            offset: For the new rows, if the model's was given as an array.
        """
        replicates, quantity = self._live()
        model, fit = replicates.model, replicates.fit
        if quantity.steps:
            raise GenbootError("predict needs the result for the coefficients, not a function's.")
        predictor = LinearPredictor.of(model, new_data, offset)
        names, axis = varying_column(model, new_data, len(predictor.design))
        require_room_for_draws(len(self.draws), replicates.n_inner, len(names))
        linear = quantity.then(Statistic(predictor, vectorized=True), fit, names)
        mean = linear.then(Statistic(model.family.mean, vectorized=True), fit, names)
        result = self.of(replicates, mean)
        linked = type(model.family).mean is not Family.mean
        metadata = replace(result._metadata, axis=axis)
        return replace(
            result, _metadata=metadata, _linear=(linear, model.family) if linked else None
        )

    def marginal_effects(self, variables: Sequence[str] | str | None = None) -> BootstrapResult:
        """The same kind of result, for average marginal effects on the scale of `predict`.

        A numeric variable has its mean slope, through any interactions and splines. A factor, or
        a column of 0 and 1, has the mean change from its reference level. Each replicate averages
        over its own rows. Tests are against 0.

        Args:
            variables: Columns of the data. By default, all that the predictors read.
        """
        replicates, quantity = self._live()
        if quantity.steps:
            raise GenbootError("marginal_effects needs the result for the coefficients.")
        replicates.model.require_one_stage("An average over the rows")
        effects = MarginalEffects.of(replicates.model, replicates.fit, variables)
        statistic = Statistic(effects, weighted=True, vectorized=True)
        result = self.of(replicates, quantity.then(statistic, replicates.fit, effects.names))
        facts = result._metadata.facts | {"Quantity": "average marginal effects"}
        return replace(result, _metadata=replace(result._metadata, facts=facts, null=0.0))

    def survival(
        self, times: Any, new_data: Any, offset: Any = None, strata: Any = None
    ) -> BootstrapResult:
        """The same kind of result, for a Cox model's survival curves, one new row after another.

        The baseline hazard is estimated anew in each replicate.

        Args:
            times: Where each curve is read. An event at that very time counts.
            new_data: As for `predict`, with the columns of any strata.
            offset: As for `predict`.
            strata: Of the new rows, if the model's were given as an array.
        """
        from genboot.procedures.survival import SurvivalCurves

        replicates, quantity = self._live()
        if quantity.steps:
            raise GenbootError("survival needs the result for the coefficients, not a function's.")
        replicates.model.require_one_stage("The baseline hazard")
        curves = SurvivalCurves.of(replicates.model, times, new_data, offset, strata)
        require_room_for_draws(
            len(self.draws), replicates.n_inner, len(curves.labels) * len(curves.times)
        )
        statistic = Statistic(curves, weighted=True, vectorized=True)
        result = self.of(replicates, quantity.then(statistic, replicates.fit, curves.names))
        return replace(result, _metadata=replace(result._metadata, axis=curves.axis))

    def prediction_interval(
        self, new_data: Any, confidence_level: float = 0.95, offset: Any = None
    ) -> pd.DataFrame:
        """Limits for a new observation of a continuous response: `prediction`, `lower`, `upper`.

        The errors need not be normal. `new_data` and `offset` are as for `predict`.
        """
        from genboot.procedures.prediction_intervals import prediction_intervals

        replicates, quantity = self._live()
        if quantity.steps:
            raise GenbootError("Call prediction_interval on the result for the coefficients.")
        replicates.model.require_one_stage("The residuals' spread")
        return prediction_intervals(replicates, new_data, confidence_level, offset)

    def extend(self, n_resamples: int) -> BootstrapResult:
        """Return a result with `n_resamples` more draws, from the same seed, groups and solver."""
        replicates, quantity = self._live()
        total = len(self.draws) + require_count("n_resamples", n_resamples, 1)
        width = max(len(quantity.names), len(replicates.fit.estimate))
        require_room_for_draws(total, replicates.n_inner, width)
        if (matrix := replicates.sampler.matrix) is not None and total > len(matrix):
            raise GenbootError(f"The matrix of weights has only {len(matrix)} rows. Ask for fewer.")
        result = self.of(replicates.extended(n_resamples), quantity, self._sample)
        own = self._metadata
        facts = own.facts | result._metadata.facts
        metadata = replace(result._metadata, facts=facts, axis=own.axis, null=own.null)
        return replace(result, _metadata=metadata, _linear=self._linear)

    def packed(self) -> Packed:
        parts = {"sample": saving.pack_sample(self._accelerated)}
        if self._linked:
            parts["linear"] = saving.pack_sample(self._linked[0])
        # A user's function cannot be stored, so only the coefficients can be drawn again.
        if self._replicates and self._quantity and not self._quantity.steps:
            parts["replicates"] = saving.pack_replicates(self._replicates)
        description: dict[str, Any] = {
            "fingerprint": self._fingerprint or self._live()[0].model.fingerprint(),
            "account": asdict(self._metadata),
            "audit": self.audit and self.audit.describe(),
            "family": self._linked and self._linked[1].name,
        }
        arrays: dict[str, Array] = {}
        for name, (words, own) in parts.items():
            description[name] = words
            arrays |= storage.under(name, own)
        return description, arrays

    @classmethod
    def unpacked(
        cls, model: Model | None, description: dict[str, Any], arrays: dict[str, Array]
    ) -> BootstrapResult:
        """The inverse of `packed`."""

        def part(name: str) -> Packed:
            return description[name], storage.within(name, arrays)

        saved = dict(description["account"])
        if "hazards" in saved:  # format 1, which kept replicates only for the coefficients
            saved["ratio_name"] = "hazard_ratio" if saved.pop("hazards") else None
            saved["null"] = 0.0 if "replicates" in description or "Gap" in saved["facts"] else None
        metadata = Metadata(**saved)
        replicates, quantity = None, None
        if model is not None and "replicates" in description:
            replicates = saving.unpack_replicates(model, *part("replicates"))
            quantity = Quantity.coefficients(metadata.names, replicates.fit, model.weights)
        audit = description["audit"] and Audit.restored(description["audit"])
        sample, linear = saving.unpack_sample(*part("sample")), None
        if "linear" in description:
            own = model and model.family.name == description["family"]
            family = model.family if model and own else as_family(description["family"])
            linear = saving.unpack_sample(*part("linear")), family
        return cls(
            sample, metadata, audit, replicates, quantity, linear, description["fingerprint"]
        )

    @cached_property
    def _bounded(self) -> Sample:
        if not self._replicates or not self._quantity:
            return self._sample
        reached = self._quantity.reached(
            self._replicates.fit, self._replicates.model.family.n_bounded
        )
        return self._sample if reached is None else replace(self._sample, reached=reached)

    @cached_property
    def _accelerated(self) -> Sample:
        sample, linear = self._sample, self._linear and self._linear[0]
        known = sample.acceleration is not None and not isinstance(linear, Quantity)
        if known or not self._replicates or not self._quantity:
            return self._bounded
        quantity = linear if isinstance(linear, Quantity) else self._quantity
        moments = self._replicates.moments(quantity, refined=bool(sample.widening))
        return replace(self._bounded, acceleration=moments and moments.acceleration)

    @cached_property
    def _linked(self) -> tuple[Sample, Family] | None:
        if self._linear is None:
            return None
        linear, family = self._linear
        if isinstance(linear, Quantity):
            linear = self._live()[0].sample(linear, like=self._sample)
        return linear, family

    def _live(self) -> tuple[Replicates, Quantity]:
        if self._replicates is None or self._quantity is None:
            raise GenbootError(
                "This needs the replicates themselves. Save the result for the coefficients, and "
                "open it with its model: gb.load(path, model)."
            )
        return self._replicates, self._quantity
