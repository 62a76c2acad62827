"""Values that stand for something else: a missing value, or a label."""

import contextlib
import re
from collections import Counter
from collections.abc import Collection, Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from genboot.errors import warn


def without_missing(column: pd.Series, spellings: Collection[str]) -> pd.Series:
    """Blank the cells that equal a code, so that -99 covers -99.0, at the column's precision."""
    if not spellings or types.infer_dtype(column) == "boolean":
        return column
    numbers = [number for number in map(_exact, spellings) if number is not None]
    if column.dtype.kind == "f":
        with np.errstate(over="ignore"):
            codes = np.array(numbers, getattr(column.dtype, "numpy_dtype", column.dtype))
        return column.mask(np.isin(column.to_numpy(codes.dtype, na_value=np.nan), codes))
    found = [*spellings, *numbers]
    if column.dtype == "category":
        found += [level for level in column.cat.categories if _exact(str(level)) in numbers]
    # Python compares integers and decimals exactly, where NumPy would compare floats.
    return column.mask(column.astype(object).isin(found))


def with_value_labels(
    codes: pd.Series, labels: Mapping[Any, str], missing: Collection[str], is_response: bool
) -> pd.Series:
    """A fully labelled variable is a factor, in the order of its codes. Any other is its codes."""
    labels = {code: " ".join(label.split()) for code, label in labels.items() if label.strip()}
    absent = [code for code, label in labels.items() if label in missing]
    codes = codes.mask(codes.astype(object).isin(absent))
    used = sorted(codes.dropna().unique().tolist())
    if unlabelled := [code for code in used if code not in labels]:
        for code in used if codes.dtype.kind in "iuf" else []:
            if not unlabelled[0] - 1 <= code <= unlabelled[-1] + 1:
                warn(
                    f"In column {codes.name!r}, {_plain(code)} has the label {labels[code]!r}, "
                    f"and is used as a number. If it means missing, add --missing={_plain(code)}."
                )
        return codes
    # The words of a label must not decide which of 0 and 1 is the event.
    if is_response and (len(used) != 2 or used == [0, 1]):
        return codes
    count = Counter(labels[code] for code in used)
    levels = {c: labels[c] if count[labels[c]] == 1 else f"{labels[c]} ({_plain(c)})" for c in used}
    return codes.astype(object).map(levels).astype(pd.CategoricalDtype(list(levels.values()), True))


def _exact(text: str) -> Decimal | None:
    with contextlib.suppress(ArithmeticError):
        number = Decimal(re.sub(r",(?!\d{3}$)", ".", text))
        return None if number.is_nan() else number
    return None


def _plain(code: object) -> str:
    return str(code).removesuffix(".0")
