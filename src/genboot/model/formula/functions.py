"""The functions that a formula offers: formulaic's, and R's everyday ones."""

import builtins
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS, basis_spline, stateful_transform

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


def factor(x: Any, levels: Any = None, labels: Any = None) -> Factor:
    result = as_levels(x, levels=levels)
    if labels is None:
        return result
    names = dict(zip(result.levels or levels_of(result.values), labels, strict=True))
    values = result.values.astype(object).map(lambda value: names.get(value, value))
    return Factor(values, levels=list(dict.fromkeys(labels)))


def relevel(x: Any, ref: Any) -> Factor:
    result = as_levels(x)
    levels = result.levels or levels_of(result.values)
    first = [level for level in levels if level == ref or str(level) == ref]
    if not first:
        raise ValueError(f"{ref!r} is not one of the levels {listed(levels)}")
    return replace(result, levels=first + [v for v in levels if v != first[0]])


def levels_of(values: pd.Series) -> list[Any]:
    """The values that occur, in their declared order or else sorted."""
    return values.astype("category").cat.remove_unused_categories().cat.categories.tolist()


def hashed(data: Any, levels: int, contrasts: Any = None, spans_intercept: bool = False) -> Factor:
    codes = pd.Series(np.asarray(TRANSFORMS["hashed"](data, levels))).where(data.notna())
    return Factor(codes, contrasts, list(range(levels)), spans_intercept)


def ifelse(test: pd.Series, yes: Any, no: Any) -> pd.Series:
    """Missing where the test is, or the value that it picks."""
    picked = np.where(test.fillna(False).astype(bool), *map(_keeping_text, (yes, no)))
    return pd.Series(picked).where(test.notna())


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
    return pd.cut(x, breaks, right, labels)


def interaction(*columns: pd.Series) -> pd.Series:
    return reduce(lambda left, right: left + "." + right, (c.astype(str) for c in columns))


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
    **{f.__name__: f for f in (factor, relevel, hashed, ifelse, bs, ns, cut, interaction)},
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
# These get every row, and decide themselves which are missing. The others get only complete rows.
SEE_MISSING = {
    *MAKE_FACTORS,
    *READ_OTHER_ROWS,
    *("I", "ifelse", "where", "mask", "replace", "fillna", "combine_first", "len"),
    *("is_na", "isna", "isnull", "notna", "notnull", "isnan", "isfinite", "nan_to_num"),
    *("fmin", "fmax", "nansum", "nanmean", "nanmin", "nanmax", "nanmedian"),
}
# The second argument of these counts their columns.
WIDTHS = {"poly": "degree", **dict.fromkeys(("bs", "ns", "cr", "cs", "cc"), "df")}
