"""What `gb.quantile_process` returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from genboot.arrays import Array
from genboot.errors import GenbootError, unknown_name, warn
from genboot.generator.audit import Audit
from genboot.inference.constancy import ConstancyTest, constancy_test
from genboot.model.model import Model
from genboot.named import by_name
from genboot.procedures.bootstrap.draws import Draws
from genboot.procedures.bootstrap.metadata import NOT_CONFIDENCE
from genboot.procedures.bootstrap.replicates import require_room_for_draws
from genboot.procedures.bootstrap.result import BootstrapResult
from genboot.procedures.prediction import LinearPredictor, varying_column
from genboot.procedures.quantity import Quantity, Statistic
from genboot.report.summary import Summary
from genboot.result import Packed, Result
lazy from genboot.generator.generator import Generator

Terms = Sequence[Any] | str | None


def level_names(taus: Array, columns: list[Any]) -> list[str]:
    """What messages call the values at all levels, side by side."""
    return [f"{column} at {tau:g}" for tau in taus for column in columns]


def by_level(statistic: Statistic, n_levels: int, columns: list[Any]) -> Statistic:
    """Adapt a function of (levels, columns) to the values side by side."""

    @wraps(statistic.function, updated=())
    def function(theta: Array, *weights: Array) -> Any:
        table = theta.reshape(*theta.shape[:-1], n_levels, -1)
        return statistic.function(by_name(table, tuple(columns)), *weights)

    return replace(statistic, function=function)


@dataclass(frozen=True, eq=False, repr=False)
class QuantileProcess(Result):
    """Draws of the coefficients, or of predictions, at several quantile levels.

    Attributes:
        taus: The levels.
    """

    kind = "quantile process"

    taus: Array
    _columns: list[Any]
    _slopes: list[Any]
    _flat: BootstrapResult  # all levels side by side
    _axis: tuple[str, list[Any]] | None = None  # for predictions, what varies along them
    _predictor: LinearPredictor | None = None

    @property
    def draws(self) -> Array:
        """(n_resamples, levels, terms). NaN where a replicate does not identify a term."""
        return self._flat.draws.reshape(-1, len(self.taus), len(self._columns))

    @property
    def estimate(self) -> pd.DataFrame:
        """The exact fits to the full data, level by term."""
        return self._table(self._flat.estimate)

    @property
    def standard_error(self) -> pd.DataFrame:
        """Level by term."""
        return self._table(self._flat.standard_error)

    @property
    def n_failed(self) -> pd.DataFrame:
        """How many replicates have no estimate, level by term."""
        return self._table(self._flat.n_failed)

    @property
    def method(self) -> str:
        """The solver used: "exact" or "generator"."""
        return self._flat.method

    @property
    def audit(self) -> Audit | None:
        """The generator's audit, or None if the solver was exact."""
        return self._flat.audit

    @property
    def generator(self) -> Generator | None:
        """The generator that made the draws, if one did."""
        return self._flat.generator

    @property
    def seed(self) -> int:
        """The seed that gives these weights again."""
        return self._flat.seed

    def weights(self, indices: Sequence[int] | Array) -> Array:
        """These replicates' row weights (len(indices), n), which all levels share."""
        return self._flat.weights(indices)

    def at(self, tau: float) -> BootstrapResult:
        """One of the levels, as `bootstrap` would give it."""
        k, flat, width = self._position(tau), self._flat, len(self._columns)
        family = flat._metadata.facts["Family"].partition(" (")[0]
        facts = flat._metadata.facts | {"Family": f"{family} ({self.taus[k]:g})"}
        metadata = replace(flat._metadata, names=self._columns, facts=facts, axis=self._axis)
        sample = flat._sample.selected(k * width + np.arange(width))
        level = replace(flat, _sample=sample, _metadata=metadata)
        if flat._replicates is None:
            return level
        replicates = flat._replicates.at(k)
        model, fit = replicates.model, replicates.fit
        quantity = Quantity.coefficients(model.terms, fit, model.weights)
        if self._predictor is not None:
            statistic = Statistic(self._predictor, vectorized=True)
            quantity = quantity.then(statistic, fit, self._columns)
        return replace(level, _replicates=replicates, _quantity=quantity)

    def conf_int(
        self,
        confidence_level: float = 0.95,
        kind: str | None = None,
        alternative: str = "two-sided",
    ) -> pd.DataFrame:
        """Pointwise limits, `lower` and `upper` by level and term. See `BootstrapResult`."""
        limits = self._flat.conf_int(confidence_level, kind, alternative)
        return limits.set_axis(self._index)

    def band(self, confidence_level: float = 0.95) -> pd.DataFrame:
        """Limits that hold for a term at all levels at once: `lower` and `upper`."""
        if self._flat._metadata.penalised:
            warn(NOT_CONFIDENCE)
        return self._band(confidence_level)

    def _band(self, confidence_level: float) -> pd.DataFrame:
        flat, limits = self._flat, np.empty((len(self._index), 2))
        for column in self._by_term:
            names = [flat._metadata.names[j] for j in column]
            metadata = replace(flat._metadata, names=names, penalised=False)  # said once, above
            limits[column] = Draws(flat._sample.selected(column), metadata).band(confidence_level)
        return pd.DataFrame(limits, self._index, ["lower", "upper"])

    def constancy_test(self, terms: Terms = None) -> ConstancyTest:
        """Test that each of `terms` is the same at all levels. By default, all but the intercept.

        The statistic is the largest distance, in standard errors, of a term at any level from its
        average over the levels. The p-value comes from the same distance in the draws.
        """
        chosen = self._slopes if terms is None else [terms] if np.ndim(terms) == 0 else list(terms)
        for term in chosen:
            if term not in self._columns:
                raise GenbootError(unknown_name("term", str(term), list(map(str, self._columns))))
        if len(self.taus) < 2 or not chosen:
            raise GenbootError("A test of constancy needs at least two levels and one slope.")
        self._flat._require_unpenalised()
        columns = self._by_term[[self._columns.index(term) for term in chosen]]
        return constancy_test(self._flat._sample.selected(columns.ravel()), len(self.taus))

    def gap(self, tau: float, other: float) -> BootstrapResult:
        """Each term at `tau` less the same term at `other`, with every kind of interval."""
        first, second = self._position(tau), self._position(other)
        if first == second:
            raise GenbootError("A gap needs two different levels.")
        difference = Statistic(lambda theta: theta[:, first] - theta[:, second], vectorized=True)
        result = self._then(difference, self._columns)
        facts = result._metadata.facts | {"Gap": f"level {tau:g} less level {other:g}"}
        return replace(
            result,
            _metadata=replace(result._metadata, facts=facts, axis=self._axis, null=0.0),
        )

    def apply(
        self, fn: Callable[..., Any], weighted: bool = False, vectorized: bool = False
    ) -> BootstrapResult:
        """As `BootstrapResult.apply`, but `fn` sees an array (levels, terms)."""
        return self._then(Statistic(fn, weighted, vectorized))

    def predict(self, new_data: Any, offset: Any = None) -> QuantileProcess:
        """The same kind of result, with the conditional quantiles of new rows in place of terms.

        Args:
            new_data: A frame with the formula's columns, or a matrix for `Model.from_arrays`.
            offset: For the new rows, if the model's was given as an array.
        """
        if self._axis is not None:
            raise GenbootError("predict needs the result for the coefficients, not predictions.")
        flat, model = self._flat, self._flat._live()[0].model
        predictor = LinearPredictor.of(model, new_data, offset)
        n_rows = len(predictor.design)
        require_room_for_draws(len(flat.draws), flat._live()[0].n_inner, len(self.taus) * n_rows)
        rows, axis = varying_column(model, new_data, n_rows)
        result = self._then(Statistic(predictor, vectorized=True), level_names(self.taus, rows))
        return QuantileProcess(self.taus, rows, [], result, axis, predictor)

    def extend(self, n_resamples: int) -> QuantileProcess:
        """Return a result with `n_resamples` more draws, from the same seed and solver."""
        return replace(self, _flat=self._flat.extend(n_resamples))

    def summary(self, confidence_level: float = 0.95, kind: str | None = None) -> Summary:
        """Each term at each level, with both kinds of limits and the slopes' tests of constancy."""
        flat = self._flat.summary(confidence_level, kind)
        table, facts, notes = flat.table.set_axis(self._index), flat.facts, flat.notes
        table.insert(4, "band_lower", (band := self._band(confidence_level))["lower"])
        table.insert(5, "band_upper", band["upper"])
        notes += ("band_lower and band_upper hold for a term at all levels at once.",)
        if len(self.taus) > 1 and self._slopes and not self._flat._metadata.penalised:
            p_values = [self.constancy_test([term]).p_value for term in self._columns]
            table["p_constant"] = p_values * len(self.taus)
            facts = facts | {"All slopes constant": f"p = {self.constancy_test().p_value:.3g}"}
            notes += ("p_constant tests that the term is the same at all levels.",)
        table = table.drop(columns="bias", errors="ignore").iloc[self._by_term.ravel()].swaplevel()
        return Summary("Quantile process", facts, table, notes)

    def plot(
        self, confidence_level: float = 0.95, kind: str | None = None, terms: Terms = None
    ) -> Figure:
        """Each of `terms` against τ, with both bands; or predicted curves, one for each level."""
        from genboot.report.figures import is_continuous
        from genboot.report.quantile_plots import plot_curves, plot_process

        estimate = self.estimate.to_numpy()
        pointwise = self._flat._limits(confidence_level, kind, "two-sided")[0]
        pointwise = pointwise.reshape(2, *estimate.shape)
        names, x = list(map(str, self._columns)), np.array(self._axis[1] if self._axis else [])
        if self._axis and terms is None and is_continuous(x):
            return plot_curves(x, self.taus, estimate, pointwise, self._axis[0])
        band = self._band(confidence_level).to_numpy().T.reshape(pointwise.shape)
        chosen = None if terms is None else list(map(str, np.atleast_1d(terms)))
        return plot_process(self.taus, names, estimate, pointwise, band, chosen)

    def packed(self) -> Packed:
        description, arrays = self._flat.packed()
        labels = [self._columns, self._slopes, self._axis]
        return description | {"taus": self.taus.tolist(), "labels": labels}, arrays

    @classmethod
    def unpacked(
        cls, model: Model | None, description: dict[str, Any], arrays: dict[str, Array]
    ) -> QuantileProcess:
        """The inverse of `packed`."""
        columns, slopes, axis = description["labels"]
        flat = BootstrapResult.unpacked(model, description, arrays)
        return cls(np.array(description["taus"]), columns, slopes, flat, axis)

    def _then(self, statistic: Statistic, names: list[Any] | None = None) -> BootstrapResult:
        replicates, quantity = self._flat._live()
        longer = quantity.then(
            by_level(statistic, len(self.taus), self._columns), replicates.fit, names
        )
        return BootstrapResult.of(replicates, longer)

    def _position(self, tau: float) -> int:
        distances = np.abs(self.taus - tau) if isinstance(tau, Real) else np.array([np.inf])
        if not distances.min() < 1e-9:
            levels = ", ".join(f"{level:g}" for level in self.taus)
            raise GenbootError(f"tau = {tau!r} is not one of this result's levels: {levels}.")
        return int(distances.argmin())

    @cached_property
    def _by_term(self) -> Array:
        """(terms, levels) positions in the flat result."""
        return np.arange(len(self._index)).reshape(len(self.taus), -1).T

    @cached_property
    def _index(self) -> pd.MultiIndex:
        # Rounded, so that the levels of np.arange(0.05, 1, 0.05) can be looked up as written.
        name = "term" if self._axis is None else "row"
        return pd.MultiIndex.from_product([self.taus.round(14), self._columns], names=["tau", name])

    def _table(self, values: pd.Series) -> pd.DataFrame:
        taus = pd.Index(self.taus.round(14), name="tau")
        columns = pd.Index(self._columns, name=self._index.names[1])
        return pd.DataFrame(values.to_numpy().reshape(len(taus), -1), taus, columns)
