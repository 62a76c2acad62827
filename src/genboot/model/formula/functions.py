"""The functions that a formula offers: formulaic's, and R's everyday ones."""

import builtins
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS, basis_spline, stateful_transform

from genboot.arrays import Array
from genboot.errors import listed


@dataclass(frozen=True)
class Factor:
    """Values to be taken as levels, with the arguments of formulaic's `C`."""

    values: pd.Series
    contrasts: Any = None
    levels: list[Any] | None = None
    spans_intercept: bool = True


def as_levels(
    data: Any, contrasts: Any = None, *, levels: Any = None, spans_intercept: bool = True
) -> Factor:
    """`C(x)`."""
    given = data if isinstance(data, Factor) else Factor(data)
    levels = given.levels if levels is None else list(levels)
    return Factor(given.values, contrasts, levels, spans_intercept)


@stateful_transform
def factor(x: Any, levels: Any = None, labels: Any = None, _state: Any = None) -> Factor:
    result = as_levels(x, levels=levels)
    if labels is None:
        return result
    levels = kept_levels(result, _state)
    if np.shape(labels) != (len(levels),):
        raise ValueError(f"it needs one label for each of the levels {listed(levels)}")
    codes = positions(result.values, levels)
    values = pd.Series(np.array([*labels, None], object)[codes], dtype=object)
    # Marked, or a value outside the levels could pass for a label that is spelled like it.
    stray = result.values[(codes < 0) & result.values.notna()]
    values[stray.index] = [f"{_as_text(value)} (unlabelled)" for value in stray]
    return Factor(values, levels=list(dict.fromkeys(labels)))


@stateful_transform
def relevel(x: Any, ref: Any, _state: Any = None) -> Factor:
    result = as_levels(x)
    levels = kept_levels(result, _state)
    if (first := positions(pd.Series([ref]), levels)[0]) < 0:
        raise ValueError(f"{ref!r} is not one of the levels {listed(levels)}")
    return replace(result, levels=[levels[first], *levels[:first], *levels[first + 1 :]])


def kept_levels(given: Factor, state: dict[str, Any]) -> list[Any]:
    """The levels in the data, of which new rows may hold only some."""
    if "levels" not in state:
        state["levels"] = given.levels or levels_of(given.values)
    return list(state["levels"])


def positions(values: pd.Series, levels: Iterable[Any]) -> Array:
    """Each value's place among the levels, or -1. As in R, 10 is 10.0 and "10", and True is 1.

    pandas's own look-ups depend on the type in which the values happen to be stored.
    """
    places = {level: place for place, level in enumerate(levels)}
    texts = {text(level): place for level, place in places.items() for text in (str, _as_text)}
    codes, distinct = pd.factorize(values)
    found = [places.get(value, texts.get(_as_text(value), -1)) for value in distinct.tolist()]
    return np.array([*found, -1])[codes]


def is_in(x: pd.Series, values: Any) -> pd.Series:
    """R's `%in%`, which is never missing."""
    values = np.atleast_1d(np.array(values, object))
    return (x.isna() & pd.isna(values).any()) | (positions(x, values) >= 0)


def is_whole(value: Any) -> bool:
    """Whether a float stands for an integer."""
    return isinstance(value, float) and value.is_integer()


def _as_text(value: Any) -> str:
    """As R spells a level."""
    if isinstance(value, bool):
        return str(value).upper()
    return str(int(value) if is_whole(value) else value)


def levels_of(values: pd.Series) -> list[Any]:
    """The values that occur, in their declared order or else sorted."""
    return values.astype("category").cat.remove_unused_categories().cat.categories.tolist()


def hashed(data: Any, levels: int, contrasts: Any = None, spans_intercept: bool = False) -> Factor:
    codes = pd.Series(np.asarray(TRANSFORMS["hashed"](data, levels))).where(data.notna())
    return Factor(codes, contrasts, list(range(levels)), spans_intercept)


def ifelse(test: pd.Series, yes: Any, no: Any) -> pd.Series:
    """Missing where the test is, or the value that it picks."""
    picked = np.where(test.fillna(False).astype(bool), *map(_keeping_text, (yes, no)))
    result = pd.Series(picked).where(test.notna())
    logical = all(pd.api.types.is_bool_dtype(getattr(v, "dtype", type(v))) for v in (yes, no))
    return result.astype("boolean") if logical else result


def _keeping_text(value: Any) -> Any:
    """NumPy would turn a missing value beside text into the text "nan"."""
    if isinstance(value, pd.Series) and pd.api.types.is_numeric_dtype(value):
        return value.astype(float)
    return np.asarray(value, object) if isinstance(value, str | pd.Series) else value


@stateful_transform
def bs(x: Any, *arguments: Any, _state: Any = None, **options: Any) -> Any:
    """formulaic's B-splines with R's keywords too. A new value beyond the knots is undefined."""
    if "Boundary_knots" in options:
        options["lower_bound"], options["upper_bound"] = options.pop("Boundary_knots")
    if "intercept" in options:
        options["include_intercept"] = options.pop("intercept")
    if options.get("knots") is not None:
        options["knots"] = np.sort(options["knots"], axis=None)
    if _state:
        options.setdefault("extrapolation", "na")
    return basis_spline(x, *arguments, _state=_state, **options)


@stateful_transform
def ns(
    x: Any,
    df: int | None = None,
    knots: Any = None,
    intercept: bool = False,
    Boundary_knots: Any = None,
    _state: Any = None,
) -> Any:
    """Natural cubic splines, in the basis of R's `splines::ns`.

    They are the B-splines' combinations whose second derivative is 0 at the boundary knots, and
    they go on as straight lines beyond those.
    """
    from scipy.interpolate import BSpline

    x = np.asarray(x, float)
    if not _state:
        low, high = (x.min(), x.max()) if Boundary_knots is None else sorted(Boundary_knots)
        if knots is None:
            shares = np.linspace(0, 1, max((df or 1) - intercept, 1) + 1)[1:-1]
            knots = np.quantile(x[(low <= x) & (x <= high)], shares)
        inner = np.sort(knots, axis=None)
        if not (low < high and (low < inner).all() and (inner < high).all()):
            raise ValueError("its knots must lie strictly inside the range. Use a smaller df")
        _state["knots"] = np.r_[[low] * 4, inner, [high] * 4]
    all_knots = _state["knots"]
    ends, unit = all_knots[[0, -1]], np.eye(len(all_knots) - 4)[:, int(not intercept) :]
    curvatures = BSpline(all_knots, unit, 3)(ends, 2)
    spline = BSpline(all_knots, unit @ np.linalg.qr(curvatures.T, "complete")[0][:, 2:], 3)
    _state["basis"] = np.pad(spline.c, [(0, 0), (1, 0)])  # its columns are numbered from 1
    inside = np.clip(x, *ends)
    basis = spline(inside) + (x - inside)[:, None] * spline(inside, 1)
    return {j + 1: column for j, column in enumerate(basis.T)}


@stateful_transform
def cut(
    x: Any,
    breaks: Any,
    labels: Any = None,
    include_lowest: bool = False,
    right: bool = True,
    _state: Any = None,
) -> pd.Series:
    """R's `cut`. A number of intervals keeps the breaks that it gave on the data."""
    if np.ndim(breaks):
        breaks = np.sort(breaks)
    else:
        margin = np.ptp(x) / 1000 * np.r_[-1, np.zeros(int(breaks) - 1), 1]
        breaks = _state.setdefault("breaks", np.linspace(min(x), max(x), len(margin)) + margin)
    if labels is None:
        opening, closing = "(]" if right else "[)"
        labels = [f"{opening}{a:.12g},{b:.12g}{closing}" for a, b in pairwise(breaks)]
    if include_lowest:  # pandas closes only the lowest end, where R closes the open one
        breaks, end = np.array(breaks, float), 0 if right else -1
        breaks[end] = np.nextafter(breaks[end], -np.inf if right else np.inf)
    intervals = pd.cut(x, breaks, right, labels)
    return intervals + 1 if labels is False else intervals


def seq(start: float, to: float, by: float | None = None, length_out: int | None = None) -> Any:
    """R's `seq`, for breaks and knots."""
    if length_out is not None and by is None:
        return np.linspace(start, to, length_out).tolist()
    by = (1 if to >= start else -1) if by is None else by
    if length_out is not None or (to - start) * by < 0:
        raise ValueError("seq takes either length.out, or a step towards its end")
    # Rounding must neither lose the last value nor carry it past the end.
    steps = np.arange(int((to - start) / by + 1e-10) + 1)
    return np.clip(start + by * steps, min(start, to), max(start, to)).tolist()


def interaction(*columns: pd.Series) -> pd.Series:
    texts = (column.astype(object).map(_as_text).astype(str) for column in columns)
    return reduce(lambda left, right: left + "." + right, texts)


_SAME_IN_NUMPY = "sqrt abs log1p expm1 sin cos tan tanh floor trunc round sign mean median quantile"

CONSTANTS: dict[str, Any] = {
    **dict.fromkeys(("TRUE", "T", "True"), True),
    **dict.fromkeys(("FALSE", "F", "False"), False),
    "NA": np.nan,
    "Inf": np.inf,
    "pi": np.pi,
    "NULL": None,
    "None": None,
    "int": int,
    "float": float,
    "bool": bool,
    "str": str,
    "object": object,
    **{name: TRANSFORMS[name] for name in ("np", "contr", "Treatment", "Sum", "Poly", "Helmert")},
    "Diff": TRANSFORMS["Diff"],
}

# A dot in one of R's names is an underscore here.
FUNCTIONS: dict[str, Any] = {
    **{
        n: getattr(builtins, n)
        for n in ("min", "max", "sum", "len", "pow", "range", "list", "dict")
    },
    **TRANSFORMS,
    **CONSTANTS,
    **{name: getattr(np, name) for name in _SAME_IN_NUMPY.split()},
    **{f.__name__: f for f in (factor, relevel, hashed, ifelse, bs, ns, cut, seq, interaction)},
    "C": as_levels,
    "as_factor": factor,
    "as_numeric": lambda x: x.astype(float),
    "as_integer": lambda x: x.astype(float).astype(int),
    "c": lambda *values: list(values),
    "ceiling": np.ceil,
    "exp10": lambda x: 10.0**x,  # formulaic's is x ** 10
    "is_na": pd.isna,
    "log": lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base),
    "pmax": lambda *values: reduce(np.maximum, values),
    "pmin": lambda *values: reduce(np.minimum, values),
    "sd": partial(np.std, ddof=1),
    "var": partial(np.var, ddof=1),
}

MAKE_FACTORS = {"C", "factor", "as_factor", "relevel", "hashed"}
TAKE_LABELS = (MAKE_FACTORS - {"hashed"}) | {"strata", "interaction"}
# Functions and methods whose value in one row comes from other rows.
READ_OTHER_ROWS = {
    *("lag", "shift", "diff", "pct_change", "roll", "rolling", "expanding", "ewm", "groupby"),
    *("ffill", "bfill", "interpolate"),
}
SUMMARIES = {"mean", "median", "quantile", "sd", "var", "min", "max", "sum"}
# These know a missing value only as NaN, or put a number in its place.
FILL_NUMBERS = {
    *("replace", "fillna", "combine_first", "isnan", "isfinite", "nan_to_num"),
    *("fmin", "fmax", "nansum", "nanmean", "nanmin", "nanmax", "nanmedian"),
}
# These get every row, and decide themselves which are missing. The others get only complete rows.
SEE_MISSING = {
    *MAKE_FACTORS,
    *READ_OTHER_ROWS,
    *FILL_NUMBERS,
    *("I", "ifelse", "where", "mask", "len", "is_na", "isna", "isnull", "notna", "notnull"),
}
# Whether each is made of B-splines.
SPLINES = {"bs": True, "ns": True, "cr": False, "cs": False, "cc": False}
# The second argument of these counts their columns.
WIDTHS = {"poly": "degree", **dict.fromkeys(SPLINES, "df")}
