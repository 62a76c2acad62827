"""A hash that knows a model again on another processor.

Computed columns, such as logarithms, differ between processors in their last bits. So only what
the user supplied is hashed.
"""

import hashlib
import json
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd

from genboot.families import Family

PREFIX = "2:"  # format 1 had none


def digest(parts: list[Any]) -> str:
    """Hash arrays, columns and whatever JSON can hold."""
    total = hashlib.sha256()
    for part in parts:
        if isinstance(part, pd.Series) and part.dtype not in (float, bool):
            part, levels = pd.factorize(part, sort=True)
            total.update(json.dumps([str(level) for level in levels]).encode())
        if not isinstance(part, np.ndarray | pd.Series):
            total.update(json.dumps(part, default=_plain).encode())
            continue
        values = np.asarray(part)
        total.update(str(values.shape).encode())
        for block in np.array_split(values, 1 + values.size // 2**18):
            # NaN has many bit patterns, and so has 0.
            block = np.where(block == block, block + 0.0, np.inf)
            total.update(np.ascontiguousarray(block, "<f8").data)
    return PREFIX + total.hexdigest()


def settings(family: Family) -> list[Any]:
    """A family's name and declared fields. A subclass that inherits its name adds its class's."""
    name = family.name + f" {type(family).__name__}" * ("name" not in vars(type(family)))
    ignored = {field.name for field in fields(family) if not field.compare}
    return [name, {key: value for key, value in vars(family).items() if key not in ignored}]


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    return getattr(value, "__qualname__", None) or getattr(value, "__dict__", None) or str(value)
