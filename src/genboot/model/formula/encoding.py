"""From variables' values to the columns of a design, for the data and for new rows."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.materializers import FactorValues, PandasMaterializer
from formulaic.transforms import C

from genboot.arrays import Array
from genboot.errors import GenbootError, listed
from genboot.model.columns import as_frame, checked_columns, numbers_or_missing, require_columns
from genboot.model.formula.evaluation import Evaluation, Value, is_logical, is_text, without_gaps
from genboot.model.formula.expression import Expression
from genboot.model.formula.functions import Factor, positions
from genboot.model.formula.parsing import ParsedFormula
from genboot.model.source import NewRows


def as_factor(value: Any) -> Factor:
    return value if isinstance(value, Factor) else Factor(value)


def taken(value: Value, rows: Array) -> Any:
    """A variable on some rows, none of which is missing."""
    if isinstance(value, Factor):
        return replace(value, values=taken(value.values, rows))
    return without_gaps(value.iloc[rows].reset_index(drop=True))


def logical_factors(terms: Iterable[Any], values: dict[str, Any]) -> set[str]:
    """The logical variables, if the model changes when they are factors, as they are in R.

    In `flag * x` it does not, but `flag:x` has a slope for False too.
    """
    logicals = {key for key, value in values.items() if is_logical(value)}
    factors = {key for key, value in values.items() if _spans_intercept(value)}

    def spanned(keys: set[str]) -> set[frozenset[str]]:
        """A term spans what is left of it without any of its factors."""
        own = [frozenset(f.expr for f in term.factors if f.expr in values) for term in terms]
        return {
            term.difference(absent)
            for term in own
            for count in range(len(term & keys) + 1)
            for absent in combinations(term & keys, count)
        }

    return logicals if logicals and spanned(factors | logicals) != spanned(factors) else set()


def _spans_intercept(value: Any) -> bool:
    if isinstance(value, Factor):
        return value.spans_intercept
    return value.ndim == 2 and value.attrs.get("spans_intercept", False)


def design_matrix(
    spec: Any, values: dict[str, Any], logicals: set[str], n_rows: int
) -> tuple[Array, Any]:
    """formulaic's contrasts and interactions of evaluated variables, and its record of them."""
    context = {key: _for_formulaic(value, key in logicals) for key, value in values.items()}
    materializer = PandasMaterializer(pd.DataFrame(index=range(n_rows)), context)
    try:
        with np.errstate(all="ignore"):
            matrix: Any = materializer.get_model_matrix(spec, output="numpy", na_action="ignore")
    except (FormulaicError, ValueError, TypeError) as error:
        raise GenbootError(f"A factor cannot be coded ({error}). Check its contrasts.") from error
    return np.asarray(matrix, dtype=float), matrix.model_spec


def _for_formulaic(value: Any, logical: bool) -> Any:
    if isinstance(value, Factor):
        codes = positions(value.values, value.levels or ())
        values = pd.Series(pd.Categorical.from_codes(codes, value.levels))
        return C(
            values, value.contrasts, levels=value.levels, spans_intercept=value.spans_intercept
        )
    if logical:  # where the other terms make False redundant, True keeps the plain name
        true = value.to_numpy(float)
        return FactorValues(
            {"False": 1 - true, "True": true},
            kind="numerical",
            spans_intercept=True,
            drop_field="False",
            format_reduced="{name}",
        )
    if value.ndim == 1:
        return value.to_numpy(float)
    columns = {name: column.to_numpy(float) for name, column in value.items()}
    spans = _spans_intercept(value)
    return FactorValues(columns, kind="numerical", spans_intercept=spans, drop_field=0)


class FormulaEncoder:
    """Makes the design's columns for new rows, each from its own values alone."""

    def __init__(
        self,
        parsed: ParsedFormula,
        columns: pd.DataFrame,
        fitted: dict[Expression, Evaluation],
        values: dict[str, Any],
        logicals: set[str],
        spec: Any,
        skip: int,
    ) -> None:
        self.parsed, self.columns, self.fitted = parsed, columns, fitted
        self.factors = {key: value for key, value in values.items() if isinstance(value, Factor)}
        self.logicals, self.spec, self.skip = logicals, spec, skip
        self.variables = [*parsed.variables.values(), *parsed.offsets]
        self.predictors = list(
            dict.fromkeys(n for v in parsed.variables.values() for n in v.columns)
        )

    def __call__(self, new_data: Any, with_offset: bool) -> NewRows:
        if self.read_other_rows:
            raise GenbootError(
                f"{listed(self.read_other_rows)} depends on the other rows, so it means something "
                "else in new data. Compute the column first, in the data and in the new rows."
            )
        given = as_frame(new_data)
        parts = [*self.parsed.variables.values(), *self.parsed.offsets * with_offset]
        frame = self._cleaned(given, {name for part in parts for name in part.columns})
        new = NewRows(np.full((len(given), len(self.spec.column_names) - self.skip), np.nan))
        if not len(given):
            return new
        found = {part: Evaluation(part, frame, self.fitted[part].learned) for part in parts}
        for part, value in found.items():
            new.reject(value.missing, f"{part.name!r} is missing")
            new.reject(value.undefined, f"{part.name!r} is undefined, or outside its fitted range")
        values = {key: found[part].value for key, part in self.parsed.variables.items()}
        for key, factor in self.factors.items():
            labels = as_factor(values[key]).values
            unseen = labels.notna() & (positions(labels, factor.levels or ()) < 0)
            new.reject(
                unseen.to_numpy(),
                f"{self.parsed.named(key)!r} has {listed(labels[unseen].unique())}, which the "
                f"model has not seen (its levels are {listed(factor.levels or ())})",
            )
            values[key] = replace(factor, values=labels)
        if len(rows := np.flatnonzero(~new.rejected)):
            values = {key: taken(value, rows) for key, value in values.items()}
            matrix, _ = design_matrix(self.spec, values, self.logicals, len(rows))
            new.design[rows] = matrix[:, self.skip :]
        for part in self.parsed.offsets * with_offset:
            new.offset += np.asarray(as_factor(found[part].value).values.astype(float))
        return new

    def _cleaned(self, given: pd.DataFrame, names: set[str]) -> pd.DataFrame:
        """New columns of the data's kinds, in which a bad cell is only missing."""
        require_columns(given, sorted(names))
        frame = pd.DataFrame(index=range(len(given)))
        for name in names:
            fitted, column = self.columns[name], given[name].reset_index(drop=True)
            if column.isna().all():
                frame[name] = pd.Series(
                    index=frame.index, dtype=object if is_text(fitted) else float
                )
            elif is_text(fitted):
                labels = checked_columns(column.astype("category").to_frame(), [name])[name]
                # The order of the levels is the data's, for comparisons and codes.
                known = list(getattr(fitted.dtype, "categories", []))
                if known:
                    known += labels[positions(labels, known) < 0].dropna().unique().tolist()
                    kind = pd.CategoricalDtype(known, fitted.cat.ordered)
                    frame[name] = pd.Categorical.from_codes(positions(labels, known), dtype=kind)
                else:
                    frame[name] = labels.astype(object)
            else:
                numbers = numbers_or_missing(column).to_frame(name)
                values = checked_columns(numbers, [name], self.parsed.labels)[name]
                if not is_logical(fitted):
                    frame[name] = values.astype(float) if is_logical(values) else values
                elif name in self.parsed.labels:
                    frame[name] = (values == 1).astype("boolean").where(values.isin([0, 1]))
                else:  # a share between 0 and 1 predicts for a mixture of the two
                    exact = values.dropna().astype(float).isin([0, 1]).all()
                    frame[name] = values.astype("boolean") if exact else values
        return frame

    @cached_property
    def read_other_rows(self) -> list[str]:
        """The variables that change when some of the data's own rows are evaluated alone."""
        n = len(self.columns)
        order = np.argsort(np.cos(np.arange(n) ** 2.0))[:2000]
        samples = [order[: n // 2 + 1], *order[:6, None]]
        computed = [part for part in self.variables if part.columns != [part.name]]
        return [
            part.name
            for part in computed
            if self.fitted[part].learned.reads_other_rows
            or not all(self._same_alone(part, rows) for rows in samples)
        ]

    def _same_alone(self, part: Expression, rows: Array) -> bool:
        fitted = self.fitted[part]
        if not len(rows := rows[~(fitted.missing | fitted.undefined)[rows]]):
            return True
        try:
            alone = Evaluation(part, self.columns.iloc[rows].reset_index(drop=True), fitted.learned)
        except GenbootError:
            return False
        before, now = as_factor(fitted.value).values.iloc[rows], as_factor(alone.value).values
        if is_text(before) or before.shape != now.shape:
            return np.array_equal(before.astype(object), now.astype(object))
        old, new = before.to_numpy(float), now.to_numpy(float, na_value=np.nan)
        return bool(np.allclose(old, new, rtol=1e-12, atol=1e-9 * np.ptp(old) + 1e-13))
