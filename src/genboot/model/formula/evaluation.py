"""A variable's value in every row, with missing values carried through as R does.

NumPy and pandas alone would call `NaN > 2` false, and make `scale(x)` missing in every row.
"""

import ast
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from genboot.arrays import Array
from genboot.errors import GenbootError, unknown_name
from genboot.model.formula import functions
from genboot.model.formula.expression import Expression, function_name
from genboot.model.formula.functions import Factor

type Value = pd.Series | pd.DataFrame | Factor

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


@dataclass
class Learned:
    """What a variable took from the data, by node of its tree, to give new rows the same meaning.

    Attributes:
        constants: Such as `x.median()`.
        states: Of formulaic's stateful transforms, such as a spline's knots.
        reads_other_rows: Whether it is known to, as a lag does.
    """

    constants: dict[ast.AST, Any] = field(default_factory=dict)
    states: dict[ast.AST, dict[str, Any]] = field(default_factory=dict)
    reads_other_rows: bool = False


class Evaluation:
    """Evaluates one variable on a frame, learning from it unless `learned` is given.

    Attributes:
        value: A value, or a row of values, for each row.
        missing: (n,) where the value is missing because one that it needs is.
        undefined: (n,) where it is infinite or undefined, as `log(-1)` is.
    """

    def __init__(
        self,
        expression: Expression,
        frame: pd.DataFrame,
        learned: Learned | None = None,
        check_width: Callable[[int], None] = lambda width: None,
    ) -> None:
        self.expression, self.learned = expression, learned or Learned()
        self._frame, self._learning, self._check_width = frame, learned is None, check_width
        self._index, self.undefined = frame.index, np.zeros(len(frame), bool)
        try:
            with np.errstate(all="ignore"):  # log(0) gets its own message
                self.value: Value = self._value(expression.tree)
        except GenbootError:
            raise
        except Exception as error:  # the formula is the user's own code
            reason = str(error).split("\n")[0].rstrip(".")
            raise GenbootError(
                f"The formula fails on {expression.name!r}: {reason}. Correct it, or compute the "
                "column first."
            ) from error
        del self._check_width  # a closure would keep the model from being pickled
        values = self.value.values if isinstance(self.value, Factor) else self.value
        if not self._has_rows(values):
            raise GenbootError(
                f"{expression.name!r} must give one value for each row. Compute the column first."
            )
        absent = _absent(values)
        self.undefined &= absent
        self.missing: Array = absent & ~self.undefined
        if not isinstance(self.value, Factor) and not is_text(values):
            self.undefined |= (
                np.isinf(values.to_numpy(float, na_value=0).T).reshape(-1, len(frame)).any(axis=0)
            )

    def _value(self, node: ast.expr) -> Any:
        if node in self.learned.constants:
            return self.learned.constants[node]
        value = self._computed(node)
        is_data = np.isscalar(value) or hasattr(value, "__array__")
        if self._learning and is_data and not self._has_rows(value):
            self.learned.constants[node] = value
        return value

    def _computed(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name) if name in self.expression.aliases:
                column = self._frame[self.expression.aliases[name]]
                return column.astype(float) if types.is_integer_dtype(column) else column
            case ast.Name(name):
                if name not in functions.FUNCTIONS:
                    raise GenbootError(unknown_name("function", name, list(functions.FUNCTIONS)))
                return functions.FUNCTIONS[name]
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                return (tuple if isinstance(node, ast.Tuple) else list)(map(self._plain, items))
            case ast.Dict(keys, values):
                return dict(zip(map(self._plain, keys), map(self._plain, values), strict=True))
            case ast.Slice(lower, upper, step):
                return slice(*(part and self._plain(part) for part in (lower, upper, step)))
            case ast.Attribute(owner, name):
                return self._as_rows(getattr(self._plain(owner), name), self._index)
            case ast.Subscript(owner, key):
                whole, part = self._plain(owner), self._plain(key)
                whole = np.asarray(whole) if isinstance(part, tuple) else whole
                return self._as_rows(whole[part], self._index)
            case ast.BoolOp(sign, values):
                join = operator.and_ if isinstance(sign, ast.And) else operator.or_
                return reduce(join, (_logical(self._plain(value)) for value in values))
            case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
                return _logical(self._plain(operand)) ^ True
            case ast.UnaryOp(sign, operand):
                return self._on_complete_rows(_OPERATORS[type(sign)], [self._number(operand)])
            case ast.BinOp(left, sign, right):
                operands = [self._number(left), self._number(right)]
                return self._on_complete_rows(_OPERATORS[type(sign)], operands)
            case ast.Compare(first, signs, others):
                values = [self._plain(part) for part in (first, *others)]
                return reduce(operator.and_, map(self._compared, signs, values, values[1:]))
            case ast.Call():
                return self._called(node)
        raise ValueError("a formula takes only operators and calls. For a branch, use ifelse()")

    def _compared(self, sign: ast.cmpop, left: Any, right: Any) -> Any:
        if isinstance(sign, ast.In | ast.NotIn):
            return functions.is_in(left, right) ^ isinstance(sign, ast.NotIn)
        return self._on_complete_rows(_OPERATORS[type(sign)], [left, right])

    def _called(self, call: ast.Call) -> Any:
        name, owner = function_name(call), getattr(call.func, "value", None)
        read = self._label if name in functions.TAKE_LABELS else self._plain
        read = self._value if name == "I" else read
        read = partial(self._coded, call) if name in ("as_numeric", "as_integer") else read
        arguments = [read(argument) for argument in call.args]
        options = {str(option.arg): self._plain(option.value) for option in call.keywords}
        receiver = None if owner is None else self._plain(owner)
        if self._has_rows(receiver):
            function: Any = partial(_method, name)
            arguments = [receiver, *arguments]
        else:
            function = self._value(call.func) if owner is None else getattr(receiver, name)
        if getattr(function, "__is_stateful_transform__", False):
            options["_state"] = self.learned.states.setdefault(call, {})
        if name in functions.SUMMARIES and options.get("na_rm"):  # they always skip missing values
            del options["na_rm"]
        if name == "poly" and any(map(self._has_rows, arguments[1:])):
            raise GenbootError(
                f"In {self.expression.name!r}, poly takes only one column. Write out the terms, as "
                "in poly(x, 2) + poly(w, 2) + x:w."
            )
        if name in functions.WIDTHS:
            count = arguments[1] if arguments[1:] else options.get(functions.WIDTHS[name])
            self._check_width(count or np.size(options.get("knots", 0)))
        self.learned.reads_other_rows |= name in functions.READ_OTHER_ROWS
        if name not in functions.SEE_MISSING:
            return self._on_complete_rows(function, arguments, options)
        if name in functions.FILL_NUMBERS and not any(isinstance(a, bool) for a in arguments):
            arguments = [a.astype(float) if is_logical(a) else a for a in arguments]
        if function is np.where:
            function = functions.ifelse
        elif name in ("where", "mask"):
            own, test, other = [*arguments, options.get("other", np.nan)][:3]
            return functions.ifelse(test, *((own, other) if name == "where" else (other, own)))
        return self._as_rows(function(*arguments, **options), self._index)

    def _on_complete_rows(
        self, function: Callable[..., Any], arguments: list[Any], options: Any = None
    ) -> Any:
        """Call a function on the rows where none of its arguments is missing."""
        seen: list[Array] = []

        def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
            if type(value) in (list, tuple):
                return type(value)(mapped(item, change) for item in value)
            return change(value) if self._has_rows(value) else value

        given = [arguments, list((options or {}).items())]
        mapped(given, lambda rows: seen.append(_absent(rows)))
        complete = ~np.any([np.zeros(len(self._index)), *seen], axis=0)
        arguments, named = mapped(given, lambda rows: without_gaps(rows[complete]))
        value = function(*arguments, **dict(named))
        index = self._index[complete]
        value = self._as_rows(value, index)
        if not self._has_rows(value, index):
            return value
        if seen:  # otherwise it came from a whole column, as in `name.str.lower()`
            self.undefined[complete] |= _absent(value)
        if complete.all():
            return value
        return (value.convert_dtypes() if _is_exact(value) else value).reindex(self._index)

    def _as_rows(self, value: Any, index: pd.Index) -> Any:
        """A Series or a frame, if the value has an entry for each of these rows."""
        metadata = getattr(value, "__formulaic_metadata__", None)
        value = value.__wrapped__ if metadata else value
        if isinstance(value, Mapping) and all(np.shape(v) == index.shape for v in value.values()):
            value = pd.DataFrame(value, index, copy=False)
            value.attrs["spans_intercept"] = bool(metadata and metadata.spans_intercept)
        elif isinstance(value, np.ndarray) and value.shape[:1] == index.shape and value.ndim == 2:
            value = pd.DataFrame(value, index, metadata and metadata.column_names, copy=False)
        elif isinstance(value, np.ndarray | pd.api.extensions.ExtensionArray):
            value = pd.Series(value, index) if value.shape == index.shape else value
        if isinstance(value, pd.Series) and value.dtype == object:
            kind = types.infer_dtype(value.dropna())
            if kind in ("boolean", "integer", "floating", "mixed-integer-float"):
                return value.astype("boolean" if kind == "boolean" else float)
        return value

    def _has_rows(self, value: Any, index: pd.Index | None = None) -> bool:
        index = self._index if index is None else index
        return isinstance(value, pd.Series | pd.DataFrame) and value.index.equals(index)

    def _label(self, node: Any) -> Any:
        """Labels keep their type, so that whole numbers never pass through floats."""
        name = self.expression.aliases.get(getattr(node, "id", ""))
        return self._value(node) if name is None else self._frame[name]

    def _coded(self, call: ast.Call, node: ast.expr) -> Any:
        """As a number, a factor is its levels' positions, counted from 1."""
        value = self._value(node)
        if isinstance(getattr(value, "dtype", None), pd.CategoricalDtype):
            # R would count the levels that no row has, which are gone by now.
            raise GenbootError(
                f"In {self.expression.name!r}, categories could become their positions or their "
                "values. Write as.numeric(factor(g)) for the one, or g.astype(float) for the other."
            )
        if not isinstance(value, Factor):
            return value
        levels = functions.kept_levels(value, self.learned.states.setdefault(call, {}))
        codes = functions.positions(value.values, levels)
        self.undefined |= (codes < 0) & ~_absent(value.values)
        return pd.Series(codes + 1.0, self._index).where(codes >= 0)

    def _plain(self, node: Any) -> Any:
        value = self._value(node)
        return value.values if isinstance(value, Factor) else value

    def _number(self, node: ast.expr) -> Any:
        """In NumPy, True + True would be True."""
        value = self._plain(node)
        return value.astype(float) if is_logical(value) else value


def is_text(values: pd.Series | pd.DataFrame) -> bool:
    """Whether values can only be levels."""
    return values.ndim == 1 and not types.is_numeric_dtype(values)


def is_logical(values: Any) -> bool:
    """Whether values are a column of True and False."""
    return isinstance(values, pd.Series) and types.is_bool_dtype(values) and not is_text(values)


def without_gaps(values: Any) -> Any:
    """Complete values of a nullable type, as the NumPy type that other libraries expect."""
    dtype = getattr(getattr(values, "dtype", None), "numpy_dtype", None)
    return values if dtype is None or is_text(values) else values.astype(dtype)


def _absent(values: pd.Series | pd.DataFrame) -> Array:
    return np.array(pd.isna(values.array) if values.ndim == 1 else values.isna().any(axis=1))


def _is_exact(values: Any) -> bool:
    return is_logical(values) or (values.ndim == 1 and types.is_integer_dtype(values))


def _logical(value: Any) -> Any:
    """pandas's nullable truth values follow R's rules: NA and False is False."""
    if not isinstance(value, pd.Series):
        return bool(value)
    return (value.astype(float) != 0).astype("boolean").mask(value.isna())


def _method(name: str, receiver: Any, *arguments: Any, **options: Any) -> Any:
    return getattr(receiver, name)(*arguments, **options)
