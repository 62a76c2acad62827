"""The source made of a formula and a data frame.

As in R, every variable is evaluated on all the rows, and incomplete rows are left out afterwards.
"""

from collections.abc import Collection, Iterable
from functools import partial
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula, SimpleFormula

from genboot.arrays import Array
from genboot.design.rank import distance_from_origin
from genboot.errors import GenbootError, listed, warn
from genboot.model.columns import as_frame, checked_columns, require_columns
from genboot.model.extras import crossed_codes
from genboot.model.formula.encoding import (
    FormulaEncoder,
    as_factor,
    design_matrix,
    logical_factors,
    taken,
)
from genboot.model.formula.evaluation import Evaluation, is_text
from genboot.model.formula.expression import Expression
from genboot.model.formula.functions import SPLINES, Factor, is_whole, levels_of, positions
from genboot.model.formula.parsing import bare_names, parse
from genboot.model.source import Source, Table, refuse_non_finite, require_width
from genboot.penalties import FormulaTerm, Spline


class FormulaSource(Source):
    """`response ~ terms`, in R's or formulaic's notation.

    Args:
        formula: As for `Model`.
        data: As for `Model`.
        roles: The values of the options, such as `cluster`, whose columns `.` leaves out.
        penalised: Whether the wider limit on columns holds.
    """

    format_1 = False  # whether logicals are always numbers, and levels stay the floats they came as

    def __init__(self, formula: str, data: Any, roles: Iterable[Any], penalised: bool) -> None:
        self.description = formula
        self.frame = as_frame(data).copy(deep=False)
        self.index = self.frame.index
        self.parsed = parse(formula, list(self.frame.columns), self._reserved(roles))
        require_columns(self.frame, bare_names(formula))  # or a typo in ". - id" would do nothing
        self.form, self.group, self.implied = (
            self.parsed.form,
            self.parsed.group,
            self.parsed.implied,
        )
        columns = checked_columns(self.frame, self.parsed.columns, self.parsed.labels)
        self.columns = columns.reset_index(drop=True)
        if not len(columns):
            raise GenbootError("The data leaves no rows to fit: it is empty. Pass some rows.")
        self.values: dict[Expression, Evaluation] = {}
        width = 0

        def check_width(variable: Expression, count: int) -> None:
            nonlocal width
            width += count
            require_width(len(columns), width, penalised, f"Give {variable.name!r} fewer columns.")

        for part in self.parsed.expressions:
            self.values[part] = Evaluation(part, self.columns, None, partial(check_width, part))
        self.complete = ~np.any([value.missing for value in self.values.values()], axis=0)

    def for_roles(self, roles: Iterable[Any], penalised: bool) -> FormulaSource:
        parsed = parse(self.description, list(self.frame.columns), self._reserved(roles))
        if parsed.implied == self.implied:
            return self
        return FormulaSource(self.description, self.frame, roles, penalised)

    def column(self, name: str, is_label: bool) -> pd.Series:
        return checked_columns(self.frame, [name], [name] * is_label)[name]

    def identity(self) -> list[Any]:
        parsed = self.parsed
        names = [[part.name for part in parts] for parts in (parsed.offsets, parsed.strata)]
        responses = [parsed.form, *(part.name for part in parsed.responses)]
        terms = [parsed.named(term) for term in parsed.terms]
        if parsed.absorbed or parsed.endogenous:  # other models keep their fingerprints
            stages = parsed.endogenous, parsed.instruments
            names += [list(parsed.absorbed), *(list(map(parsed.named, side)) for side in stages)]
        return [responses, terms, names, *(self.columns[name] for name in sorted(self.columns))]

    def table(self, rows: Array, allow_intercept: bool, penalised: bool) -> Table:
        parsed = self.parsed
        for part, value in self.values.items():
            refuse_non_finite(value.undefined[rows, None], [part.name], self.frame.index[rows])
        values = {key: self._levelled(part, rows) for key, part in parsed.variables.items()}
        slopes = [term for term in parsed.terms if term.degree]
        # A baseline or absorbed effects play the intercept's part, so factors still lose a level.
        allow_intercept = allow_intercept and not parsed.absorbed
        terms = parsed.terms if allow_intercept else _in_order([*Formula("1"), *slopes])
        if not len(terms):
            raise GenbootError(f"{self.description!r} has no terms to estimate. Add one.")
        self._refuse_large_expansion(parsed.terms, values, len(rows), penalised)
        logicals = set() if self.format_1 else logical_factors(terms, values)
        matrix, spec = design_matrix(terms, values, logicals, len(rows))
        skip = int(not allow_intercept)
        names = [parsed.named(name) for name in spec.column_names][skip:]
        require_width(len(rows), len(names), penalised, "Use fewer terms.")
        if repeated := {
            name for name, count in pd.Series(names).value_counts().items() if count > 1
        }:
            raise GenbootError(f"Two terms would be named {listed(repeated)}. Rename the column.")
        if empty := [parsed.named(part.term) for part in spec.structure if not part.columns]:
            warn(f"Dropped {listed(empty)}: a factor with one level has nothing to estimate.")
        design = np.ascontiguousarray(matrix[:, skip:])
        refuse_non_finite(~np.isfinite(design), names, self.frame.index[rows])
        offsets = [self._numbers(part, rows) for part in parsed.offsets]
        return Table(
            names,
            design,
            allow_intercept and len(slopes) < len(terms),
            pd.concat([self._response(part, rows) for part in parsed.responses], axis=1),
            FormulaEncoder(parsed, self.columns, self.values, values, logicals, spec, skip),
            offset=np.sum(offsets, axis=0) if offsets else None,
            strata=[as_factor(taken(self._labels(part), rows)).values for part in parsed.strata],
            distances=self._distances(spec)[skip:],
            formula=[self._formula_term(part) for part in spec.structure[skip:]],
            reads=[self._reads(part) for part in spec.structure[skip:] for _ in part.columns],
            absorbed={name: self._codes(parts, rows) for name, parts in parsed.absorbed.items()},
            instruments=self._instruments(terms, values, rows) if parsed.endogenous else None,
            n_endogenous=sum(len(p.columns) for p in spec.structure if p.term in parsed.endogenous),
        )

    def _reads(self, part: Any) -> frozenset[str]:
        variables = (self.parsed.variables.get(f.expr) for f in part.term.factors)
        return frozenset(name for variable in filter(None, variables) for name in variable.columns)

    def _codes(self, parts: list[Expression], rows: Array) -> Any:
        labels = [as_factor(taken(self._labels(part), rows)).values for part in parts]
        for part, column in zip(parts, labels, strict=True):
            if column.ndim > 1:
                raise GenbootError(f"{part.name!r} is not a factor. Move it before the '|'.")
        return crossed_codes(labels)

    def _instruments(self, terms: Any, values: dict[str, Any], rows: Array) -> Table:
        """They are coded after the exogenous terms, so that a factor loses the right levels."""
        parsed = self.parsed
        own = {key: self._levelled(part, rows) for key, part in parsed.instrument_variables.items()}
        exogenous, values = [t for t in terms if t not in parsed.endogenous], values | own
        terms = _in_order([*exogenous, *parsed.instruments])
        self._refuse_large_expansion(terms, values, len(rows), False)
        matrix, spec = design_matrix(terms, values, logical_factors(terms, values), len(rows))
        skip = sum(len(part.columns) for part in spec.structure[: len(exogenous)])
        names, design = [parsed.named(name) for name in spec.column_names[skip:]], matrix[:, skip:]
        refuse_non_finite(~np.isfinite(design), names, self.frame.index[rows])
        return Table(names, np.ascontiguousarray(design))

    def _formula_term(self, part: Any) -> FormulaTerm:
        splines = []
        for variable in (self.parsed.variables.get(f.expr) for f in part.term.factors):
            if variable and variable.function in SPLINES:
                state = self.values[variable].learned.states.get(variable.tree, {})
                knots = np.array(state["knots"]) if SPLINES[variable.function] else None
                splines.append(Spline(variable.name, knots, state.get("basis")))
        columns = [self.parsed.named(name) for name in part.columns]
        return FormulaTerm(columns, splines, self.parsed.named(part.term))

    def _reserved(self, roles: Iterable[Any]) -> Collection[str]:
        """The columns that options name, or pass whole, as `cluster=data.school` does."""
        names = [role for role in roles if isinstance(role, str)]
        passed = [role for role in roles if isinstance(role, pd.Series) and role.name in self.frame]
        return names + [str(role.name) for role in passed if role.equals(self.frame[role.name])]

    def _labels(self, part: Expression) -> Any:
        return self.columns[part.name] if part.columns == [part.name] else self.values[part].value

    def _levelled(self, part: Expression, rows: Array) -> Any:
        """A variable on the rows kept, with its levels settled if it has any."""
        value = taken(self.values[part].value, rows)
        if not isinstance(value, Factor) and not is_text(value):
            return value
        factor = as_factor(value)
        levels = levels_of(factor.values) if factor.levels is None else factor.levels
        if unlisted := set(factor.values[positions(factor.values, levels) < 0]):
            raise GenbootError(
                f"{part.name!r} has the values {listed(sorted(unlisted, key=str))}, which are not "
                "among its levels. List them too, or leave their rows out of the data."
            )
        # One missing value is enough for pandas to store whole numbers as floats.
        if self.values[part].missing.any() and all(map(is_whole, levels)) and not self.format_1:
            levels = [int(level) for level in levels]
        return Factor(factor.values, factor.contrasts, levels, factor.spans_intercept)

    def _numbers(self, part: Expression, rows: Array) -> Array:
        value = self.values[part].value
        if not isinstance(value, pd.Series) or is_text(value):
            raise GenbootError(f"The offset {part.name!r} must be numeric. Convert it to numbers.")
        return value.iloc[rows].to_numpy(float)

    def _response(self, part: Expression, rows: Array) -> pd.DataFrame:
        value = self._levelled(part, rows)
        if isinstance(value, Factor):
            plain = taken(self.values[part].value, rows)
            codes = positions(value.values, value.levels or ())
            declared = pd.Series(pd.Categorical.from_codes(codes, value.levels, ordered=True))
            value = declared if getattr(plain, "levels", None) else value.values
        elif part.columns != [part.name]:
            value = value.astype(float)
        return value if value.ndim == 2 else value.to_frame(part.name)

    def _distances(self, spec: Any) -> Array:
        """For each column, the product of the distances from 0 of the columns that make it."""
        numbers = ((name, c) for name, c in self.columns.items() if c.dtype == float)
        distance = {name: distance_from_origin(c.to_numpy()) for name, c in numbers}
        products = []
        for part in spec.structure:
            variables = (self.parsed.variables.get(f.expr) for f in part.term.factors)
            read = {name for v in filter(None, variables) for name in set(v.columns) - v.labels}
            products += [prod(distance.get(name, 1) for name in read)] * len(part.columns)
        return np.array(products, float)

    def _refuse_large_expansion(
        self, formula: Any, values: dict[str, Any], n_rows: int, penalised: bool
    ) -> None:
        """Count columns from the levels, before any memory is spent on them."""
        widths = {
            key: max(1, len(v.levels or ()) - 1) if isinstance(v, Factor) else prod(v.shape[1:])
            for key, v in values.items()
        }
        terms = {t: prod(widths.get(f.expr, 1) for f in t.factors) for t in formula}
        if terms:
            widest = max(terms, key=terms.__getitem__)
            name = self.parsed.named(widest)
            remedy = f"{name!r} alone gives {terms[widest]:,}: merge its levels or drop it."
            if not penalised and isinstance(values.get(widest.factors[0].expr), Factor):
                remedy += " If its coefficients are not wanted, absorb it: y ~ x | firm."
            require_width(n_rows, sum(terms.values()), penalised, remedy)


def _in_order(terms: list[Any]) -> SimpleFormula:
    return SimpleFormula(terms, _ordering="none")
