"""How a formula's columns change with each variable, through interactions, splines and offsets."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from genboot.arrays import Array
from genboot.errors import GenbootError, listed
from genboot.limits import require_room
from genboot.model.changes import Change, Columns
from genboot.model.formula.encoding import FormulaEncoder, as_factor, design_matrix, taken
from genboot.model.formula.evaluation import Evaluation, is_logical, is_text
from genboot.model.formula.expression import Expression
from genboot.model.formula.functions import Factor, levels_of, positions


def formula_changes(encoder: FormulaEncoder, rows: Array, names: list[str]) -> Iterator[Change]:
    """The changes of these columns of the data, at these rows.

    A step made from a number, such as `I(age > 40)`, has no slope. It has its own change instead,
    and is held fixed in the number's slope.
    """
    done: set[Expression] = set()
    for name in names:
        parts = [part for part in encoder.variables if name in part.columns]
        if tied := [part.name for part in parts if part.name in encoder.read_other_rows]:
            raise GenbootError(
                f"{listed(tied)} depends on the other rows, so a change in one row's {name!r} has "
                "no effect of its own. Compute the column first, or leave it out of variables."
            )
        column, terms = encoder.columns[name].iloc[rows], encoder.parsed.variables.values()
        steps = [p for p in parts if p in terms and _is_step(encoder.fitted[p].value, rows)]
        tests = all(is_logical(encoder.fitted[p].value) and p.name != name for p in parts)
        if (name in encoder.parsed.labels or _is_step(encoder.columns[name], rows)) and not tests:
            yield _levels_of_column(_Terms(encoder, rows, parts), column)
            continue
        smooth = [part for part in parts if part not in steps]
        if any(part in terms for part in smooth):
            yield Change({name: _slope(_Terms(encoder, rows, smooth), name)})
        for part in steps:
            if part not in done:
                done.add(part)
                yield _levels_of_step(_Terms(encoder, rows, [part]), part)


class _Terms:
    """The terms and offsets that hold some variables, to be encoded with other values for those."""

    def __init__(self, encoder: FormulaEncoder, rows: Array, parts: list[Expression]) -> None:
        self.encoder, self.rows, self.parts = encoder, rows, parts
        variables, spec = encoder.parsed.variables, encoder.spec
        keys = {key for key, part in variables.items() if part in parts}
        terms = [t for t in spec.terms if any(factor.expr in keys for factor in t.factors)]
        self.spec = spec.subset(terms, ordering="none")
        self.variables = {
            f.expr: variables[f.expr] for t in terms for f in t.factors if f.expr in variables
        }
        self.offsets = [part for part in encoder.parsed.offsets if part in parts]
        places = {name: j - encoder.skip for j, name in enumerate(spec.column_names)}
        self.places = np.array(
            [*map(places.get, self.spec.column_names), len(places) - encoder.skip]
        )

    @property
    def columns(self) -> list[str]:
        """Those of the data that it reads."""
        return list({c for part in [*self.variables.values(), *self.offsets] for c in part.columns})

    def own(self, part: Expression, rows: Array) -> Any:
        """A variable as it is in the data."""
        return taken(self.encoder.fitted[part].value, rows)

    def evaluated(self, part: Expression, rows: Array, name: str, values: Any) -> Evaluation:
        """A variable, with other values in the column `name`."""
        frame = self.encoder.columns[part.columns].iloc[rows].reset_index(drop=True)
        frame[name] = values
        return Evaluation(part, frame, self.encoder.fitted[part].learned)

    def encoded(self, changed: dict[Expression, Any], rows: Array) -> Array:
        """(rows, places), in which the offset is the change from the data's."""
        encoder, values = self.encoder, {}
        for key, part in self.variables.items():
            values[key] = changed[part] if part in changed else self.own(part, rows)
            if key in encoder.factors:
                values[key] = replace(encoder.factors[key], values=as_factor(values[key]).values)
        offset = np.zeros(len(rows))
        for part in filter(changed.__contains__, self.offsets):
            offset += _numbers(changed[part])[:, 0] - _numbers(self.own(part, rows))[:, 0]
        matrix = design_matrix(self.spec, values, encoder.logicals, len(rows))[0]
        return np.column_stack([matrix, offset])

    def at_levels(self, names: list[str], settings: Iterator[Array]) -> Change:
        """The reference is the level whose columns are all zero, or else the first."""
        levels, size = [], 0
        for values in settings:
            levels.append(Columns(self.places, values).nonzero())
            size += levels[-1].values.size
            require_room("The design at every level", size, 1, "Pass fewer variables.")
        first = next((k for k, level in enumerate(levels) if not len(level.places)), 0)
        base = levels[first]
        reference = np.zeros((len(base.values), len(self.places)))
        reference[:, np.isin(self.places, base.places)] = base.values
        effects = {
            name: level for name, level in zip(names, levels, strict=True) if level is not base
        }
        return Change(effects, Columns(self.places, reference))


def _levels_of_column(terms: _Terms, column: pd.Series) -> Change:
    name, alone = str(column.name), [part for part in terms.parts if len(part.columns) == 1]
    factors = terms.encoder.factors
    main = next((k for k, part in terms.variables.items() if k in factors and part in alone), None)
    rows = terms.rows[:1] if terms.columns == [name] and not terms.offsets else terms.rows
    levels = levels_of(column)
    examples = np.unique(positions(column, levels), return_index=True)[1]
    names = [_level_name(name, level, is_text(column) or len(levels) > 2) for level in levels]
    if main is not None:  # its levels have the order and the names of the model's terms
        part, declared = terms.variables[main], factors[main].levels or []
        places = positions(as_factor(terms.own(part, terms.rows[examples])).values, declared)
        if len(set(places)) == len(levels):
            examples = examples[np.argsort(places)]
            names = [_level_name(part.name, declared[place], True) for place in sorted(places)]

    def setting(example: int) -> Array:
        values, changed = column.array.take(np.full(len(rows), example)), {}
        for part in terms.parts:
            found = terms.evaluated(part, rows, name, values)
            if (found.missing | found.undefined).any():
                raise GenbootError(
                    f"{part.name!r} is undefined in some rows if {name!r} is {values[0]!r}. Leave "
                    "that out of variables."
                )
            changed[part] = taken(found.value, np.arange(len(rows)))
        return terms.encoded(changed, rows)

    return terms.at_levels(names, map(setting, examples))


def _levels_of_step(terms: _Terms, part: Expression) -> Change:
    key = next(key for key, variable in terms.variables.items() if variable is part)
    factor = terms.encoder.factors.get(key)
    levels = (factor.levels or []) if factor else [0.0, 1.0]
    rows = terms.rows[:1] if len(terms.variables) == 1 else terms.rows
    names = [_level_name(part.name, level, factor is not None) for level in levels]
    settings = (terms.encoded({part: pd.Series([level] * len(rows))}, rows) for level in levels)
    return terms.at_levels(names, settings)


def _slope(terms: _Terms, name: str) -> Columns:
    """A column is a product of variables, so it is linear in each: that gives the product rule."""
    plain = terms.columns == [name] and all(p.name == name for p in terms.variables.values())
    rows, total = terms.rows[:1] if plain and not terms.offsets else terms.rows, 0.0
    for part in terms.parts:
        own = terms.own(part, rows).astype(float)
        zero, slope = own.copy(), own.copy()
        zero.iloc[:] = 0.0
        slope.iloc[:] = (
            1.0 if part.name == name else _derivative(terms, part, name).reshape(own.shape)
        )
        total = total + (terms.encoded({part: slope}, rows) - terms.encoded({part: zero}, rows))
    return Columns(terms.places, np.asarray(total)).nonzero()


def _derivative(terms: _Terms, part: Expression, name: str) -> Array:
    """(n, c) central differences, with shorter steps for the rows whose two sides disagree.

    At the end of a spline's range, or at a jump, one side serves.
    """
    x, here = (
        terms.encoder.columns[name].to_numpy(float)[terms.rows],
        _numbers(terms.own(part, terms.rows)),
    )
    spread = np.std(x) or 1.0
    slopes, unsure, typical = np.zeros(here.shape), np.arange(len(x)), np.std(here, axis=0) / spread
    for share in (1e-5, 1e-7, 1e-9):
        at, sides = x[unsure], []
        for sign in (-1, 1):
            moved = at + sign * np.maximum(share * spread, 1e-13 * np.abs(at))
            there = _numbers(terms.evaluated(part, terms.rows[unsure], name, moved).value)
            sides.append((there - here[unsure]) / (moved - at)[:, None])
        left, right = np.where(np.isfinite(sides), sides, np.flip(sides, axis=0))
        gap, previous = np.abs(left - right), slopes[unsure]
        gentler = np.where(np.abs(left) < np.abs(right), left, right)
        jumps = gap > 1e3 * (np.abs(gentler) + typical)
        slopes[unsure] = found = np.where(jumps, gentler, (left + right) / 2)
        steady = np.abs(found) <= 5 * (np.abs(previous) + typical)
        settled = (
            np.isfinite(sides).all(axis=0) & (gap <= 1e-3 * (np.abs(gentler) + typical))
        ).all(axis=1)
        if not len(unsure := unsure[~settled]):
            return slopes
    if not steady[~settled].all():
        raise GenbootError(
            f"{part.name!r} has no finite slope in some rows, as sqrt(x) has none at 0. Leave "
            f"{name!r} out of variables, or compute the column first."
        )
    return slopes


def _is_step(value: Any, rows: Array) -> bool:
    """Whether it has levels, or is 0 or 1."""
    if isinstance(value, Factor) or is_text(value):
        return True
    return value.ndim == 1 and bool(np.isin(_numbers(value)[rows], (0, 1)).all())


def _numbers(value: Any) -> Array:
    return value.to_numpy(float, na_value=np.nan).reshape(len(value), -1)


def _level_name(name: str, level: Any, is_factor: bool) -> str:
    return f"{name}[T.{level}]" if is_factor else name
