"""The source made of a formula and a data frame."""

import ast
import re
import unicodedata
from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser.algos.tokenize import tokenize
from formulaic.transforms import TRANSFORMS

from genboot.arrays import Array
from genboot.errors import GenbootError, listed
from genboot.model.columns import as_frame, checked_columns, require_columns
from genboot.model.source import Table, refuse_non_finite, require_width


class FormulaSource:
    """`response ~ terms`, in formulaic's notation."""

    def __init__(self, formula: str, data: Any) -> None:
        self.description = formula
        self.frame = as_frame(data).copy(deep=False)
        self.index: pd.Index | None = self.frame.index
        self.left, self.right = _sides(formula, list(self.frame.columns))
        require_columns(self.frame, bare_names(formula))  # or a typo in ". - id" would do nothing
        self.responses, response_labels = _columns_read(self.left, self.frame.columns)
        self.predictors, self.labels = _columns_read(self.right, self.frame.columns)
        self.columns = checked_columns(
            self.frame, self.responses + self.predictors, self.labels | response_labels
        )
        for side in (self.left, self.right):
            _refuse_sums_of_booleans(side, set(self.columns.select_dtypes(bool)))
        self.complete = self.columns.notna().all(axis=1).to_numpy()

    def column(self, name: str, is_label: bool) -> pd.Series:
        return checked_columns(self.frame, [name], [name] * is_label)[name]

    def table(self, rows: Array, allow_intercept: bool, penalised: bool) -> Table:
        kept = self.columns.iloc[rows]
        row_names, kept = kept.index, kept.reset_index(drop=True)
        for name in kept.select_dtypes("category"):
            kept[name] = kept[name].cat.remove_unused_categories()
        self._refuse_large_expansion(kept, penalised)
        # A Cox model's baseline plays the intercept's part, so its factors still lose a level.
        terms = self.right if allow_intercept else SimpleFormula([*Formula("1"), *self._slopes()])
        if not len(terms):
            raise GenbootError(f"{self.description!r} has no terms to estimate.")
        with _explained(self.description):
            matrix = terms.get_model_matrix(kept, output="numpy", na_action="ignore")
        skip = int(not allow_intercept)
        names = list(matrix.model_spec.column_names)[skip:]
        require_width(len(rows), len(names), penalised, "Use fewer terms.")
        design = np.ascontiguousarray(np.asarray(matrix, dtype=float)[:, skip:])
        refuse_non_finite(~np.isfinite(design), names, row_names)
        levels = {name: set(kept[name]) for name in self.predictors if self._has_levels(kept, name)}
        few = np.linspace(0, len(design) - 1, 3).astype(int)
        return Table(
            names,
            design,
            allow_intercept and len(self._slopes()) < len(terms),
            self._response(kept, row_names),
            _FormulaEncoder(
                matrix.model_spec, levels, skip, kept[self.predictors].iloc[few], design[few]
            ),
        )

    def _slopes(self) -> list[Any]:
        return [term for term in self.right if term.degree]

    def _has_levels(self, kept: pd.DataFrame, name: str) -> bool:
        return name in self.labels or not pd.api.types.is_numeric_dtype(kept[name])

    def _response(self, kept: pd.DataFrame, row_names: pd.Index) -> pd.DataFrame:
        parts = []
        for term in self.left:
            name = term.factors[0].expr
            if len(term.factors) == 1 and name in kept:
                parts.append(kept[[name]])
                continue
            with _explained(self.description):
                values = pd.DataFrame(
                    SimpleFormula([term]).get_model_matrix(kept, na_action="ignore"), dtype=float
                )
            refuse_non_finite(~np.isfinite(values.to_numpy()), list(values.columns), row_names)
            parts.append(values)
        return pd.concat(parts, axis=1)

    def _refuse_large_expansion(self, kept: pd.DataFrame, penalised: bool) -> None:
        """Count columns from the levels, before any memory is spent on them."""

        def width(factor: Any) -> int:
            names = [name for name, _ in _names_in(factor) if name in kept]
            plain = factor.expr in kept or factor.expr.startswith("C(")
            if plain and len(names) == 1 and self._has_levels(kept, names[0]):
                return max(1, kept[names[0]].nunique() - 1)
            return 1

        widths = {str(term): prod(map(width, term.factors)) for term in self.right}
        if widths:
            widest = max(widths, key=widths.__getitem__)
            remedy = f"{widest!r} alone gives {widths[widest]:,}: merge its levels or drop it."
            require_width(len(kept), sum(widths.values()), penalised, remedy)


@dataclass(frozen=True)
class _FormulaEncoder:
    """Encodes new rows beside a few known ones, which show whether the others affect a row."""

    spec: Any
    levels: dict[str, set[Any]]
    skip: int
    known_rows: pd.DataFrame
    known_design: Array

    @property
    def predictors(self) -> list[str]:
        return list(self.known_rows.columns)

    def __call__(self, new_data: Any) -> Array:
        frame = checked_columns(as_frame(new_data), self.predictors, self.levels)
        refuse_non_finite(frame.isna().to_numpy(), self.predictors, frame.index, "missing")
        for name in self.predictors:
            if name not in self.levels:
                if not pd.api.types.is_numeric_dtype(frame[name]):
                    raise GenbootError(f"Column {name!r} was numeric when the model was made.")
            elif unseen := set(frame[name]) - self.levels[name]:
                raise GenbootError(
                    f"Column {name!r} has {listed(unseen)}, which the model has not seen. Its "
                    f"levels are {listed(sorted(self.levels[name], key=str))}."
                )
            else:
                frame[name] = frame[name].astype(object)
        known = self.known_rows.astype(dict.fromkeys(self.levels, object))
        with _explained("the new data"):
            matrix = self.spec.get_model_matrix(pd.concat([frame, known], ignore_index=True))
        names = self.spec.column_names[self.skip :]
        design, again = np.split(np.asarray(matrix, dtype=float)[:, self.skip :], [len(frame)])
        refuse_non_finite(~np.isfinite(design), names, frame.index)
        size = np.abs(self.known_design).max(axis=0)
        if (
            changed := (np.abs(again - self.known_design) > 1e-9 * (size + 1e-6)).any(axis=0)
        ).any():
            raise GenbootError(
                f"{listed(np.array(names)[changed])} depends on the other rows, so it means "
                "something else in new data. Use center() or scale(), or compute the column first."
            )
        return design


@contextmanager
def _explained(subject: str, remedy: str = "") -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):  # log(0) gets its own message
            yield
    except (FormulaicError, SyntaxError, ValueError, TypeError) as error:
        reason = str(error).split("\n\n")[0]
        raise GenbootError(
            f"The formula fails on {subject!r}: {reason.rstrip('.')}.{remedy}"
        ) from error


def columns_named(formula: str, available: list[str]) -> list[str]:
    """The columns that a formula needs from a table that has the `available` ones."""
    return [
        name for side in _sides(formula, available) for name in _columns_read(side, available)[0]
    ]


def bare_names(formula: str) -> list[str]:
    """The columns that a valid formula names outside any function, those it removes included."""
    return [token.token for token in tokenize(formula) if token.kind is token.Kind.NAME]


def _sides(formula: str, available: list[str]) -> tuple[SimpleFormula, SimpleFormula]:
    if not isinstance(formula, str) or "~" not in formula:
        raise GenbootError(f"A formula looks like 'y ~ x1 + x2', not {formula!r}.")
    if re.search(r"\boffset\(", formula):
        raise GenbootError("Give an offset as its own argument, not inside the formula.")
    context = {"__formulaic_variables_available__": available}
    with _explained(formula, " Put any name with spaces or symbols, or a keyword, in backticks."):
        parsed: Any = Formula(_with_symbols_quoted(formula), _context=context, _ordering="none")
    response = takewhile(lambda token: token.token != "~", tokenize(formula))
    if any(token.kind is token.Kind.OPERATOR and token.token != "+" for token in response) or (
        formula.lstrip().startswith("~")
    ):
        raise GenbootError(
            f"The left of {formula!r} must be a response. Wrap any arithmetic in I(), as in "
            "'I(after - before) ~ x'; a formula would otherwise ignore it."
        )
    left, right = getattr(parsed, "lhs", None), getattr(parsed, "rhs", None)
    if not isinstance(left, SimpleFormula) or not isinstance(right, SimpleFormula):
        raise GenbootError(f"{formula!r} must have one response, one '~' and no '|'.")
    return left, SimpleFormula(list(right))  # terms in order of degree


def _with_symbols_quoted(formula: str) -> str:
    """Inside a call, formulaic fails on a name that Python would respell, such as `area (m²)`."""

    def quoted(name: re.Match[str]) -> str:
        return name[0] if unicodedata.is_normalized("NFKC", name[1]) else f"Q({name[1]!r})"

    for token in list(tokenize(formula)):
        if token.kind is token.Kind.PYTHON:
            formula = formula.replace(token.token, re.sub("`([^`]*)`", quoted, token.token))
    return formula


def _columns_read(side: SimpleFormula, available: Container[str]) -> tuple[list[str], set[str]]:
    """The columns that one side reads, and those of them that it wraps in C()."""
    found = [
        (name, as_levels)
        for term in side
        for factor in term.factors
        for name, as_levels in _names_in(factor)
        if name in available or name == factor.expr or name not in TRANSFORMS
    ]
    return list(dict.fromkeys(name for name, _ in found)), {name for name, is_c in found if is_c}


def _syntax(factor: Any) -> ast.AST:
    return ast.parse(re.sub("`([^`]*)`", lambda name: f"Q({name[1]!r})", factor.expr))


def _refuse_sums_of_booleans(side: SimpleFormula, booleans: set[str]) -> None:
    """In NumPy, True + True is True."""
    spellings = booleans | {f"Q({name!r})" for name in booleans}
    factors = (f for term in side for f in term.factors if f.eval_method.value == "python")
    for node in (node for factor in factors for node in ast.walk(_syntax(factor))):
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
            parts = node.left, node.right
            if all(isinstance(p, ast.Compare) or ast.unparse(p) in spellings for p in parts):
                raise GenbootError(
                    f"In {ast.unparse(node)!r}, + between true-or-false values means 'or'. To "
                    "count them, write 1*a + 1*b; for 'or', write a | b."
                )


def _names_in(factor: Any) -> Iterator[tuple[str, bool]]:
    """formulaic's own `required_variables` misses those inside bs(), poly() and center()."""
    if factor.eval_method.value == "lookup":
        yield factor.expr, False
    if factor.eval_method.value != "python":
        return
    tree = _syntax(factor)
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
    functions = [call.func for call in calls]
    wrapped = [call.args[0] for call in calls if ast.unparse(call.func) == "C" and call.args]
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node not in functions:
            yield node.id, node in wrapped
        elif isinstance(node, ast.Call) and ast.unparse(node.func) == "Q" and node.args:
            yield str(getattr(node.args[0], "value", "")), node in wrapped
