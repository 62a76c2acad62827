"""A user's function of the data: how it is called, and what it returns."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import RLock
from typing import Any

import numpy as np
import pandas as pd

from genboot.arrays import Array
from genboot.errors import GenbootError, listed


class UserFunction:
    """`function(*samples)`, with the weights last if it takes them.

    Attributes:
        lock: Held while it runs, since it may share state between calls, such as a fitted model.
        takes_axis: Whether it may serve many resamples in one call, as SciPy lets it.
    """

    def __init__(self, function: Callable[..., Any], n_samples: int, weighted: bool) -> None:
        self.function, self.weighted, self.lock = function, weighted, RLock()
        name = getattr(getattr(function, "func", function), "__name__", "statistic")
        self.name = name.replace("<lambda>", "statistic")
        self.unpacks, self.takes_axis = True, False
        self.keywords: dict[str, int] = {}
        with suppress(TypeError, ValueError):  # some built-in functions have no signature
            signature = inspect.signature(function)
            if axis := signature.parameters.get("axis"):
                self.takes_axis = not weighted
                self.keywords = {"axis": 0} if axis.default is axis.empty else {}
            self.unpacks = n_samples == 1  # unless it has room for each sample
            signature.bind(*range(n_samples + weighted), **self.keywords)
            self.unpacks = True
        if weighted and function is np.average:  # whose second argument is the axis
            self.function = _average

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, lock=RLock())

    def __call__(self, samples: Sequence[Any], weights: Any, where: str = "a resample") -> Any:
        arguments = samples if self.unpacks else (tuple(samples),)
        try:
            return self.function(*arguments, *(weights,) * self.weighted, **self.keywords)
        except Exception as error:
            remedy = (
                "A resample repeats some rows and lacks others. Return NaN where the statistic is "
                "undefined, or keep every group present with resample_within."
            )
            if where == "the data":
                remedy = f"Correct it so that it runs as fn(data{', w' * self.weighted})."
            raise GenbootError(
                f"The statistic raised {type(error).__name__} on {where}: "
                f"{str(error).rstrip('.')}. {remedy}"
            ) from error

    def along_last_axis(self, samples: Sequence[Array]) -> Array:
        """Values (B, q) for samples (B, n)."""
        arguments = samples if self.unpacks else (tuple(samples),)
        result = self.function(*arguments, axis=-1)
        values = np.array(list(result.values()) if isinstance(result, Mapping) else result, float)
        return values.reshape(-1, len(samples[0])).T


def count_calls(function: Callable[..., Any], *arguments: Any) -> int:
    """How many functions it calls in turn, which measures its cost without a clock."""
    events = 0

    def count(*_: Any) -> None:
        nonlocal events
        events += 1

    @np.errstate(all="ignore")
    def counted() -> None:
        sys.setprofile(count)
        function(*arguments)

    with ThreadPoolExecutor(1) as thread:  # its own, so that no user's profiler is replaced
        thread.submit(counted).result()
    return events // 2


def _average(data: Any, weights: Array) -> Any:
    return np.average(data, 0, weights)


def labelled(result: Any) -> tuple[list[str] | None, Array]:
    """What a function returned, as numbers (q,) with their names if they have any."""
    names = None
    try:
        if isinstance(result, pd.DataFrame):
            names = [f"{row}: {column}" for row in result.index for column in result.columns]
        elif isinstance(result, pd.Series):
            names = [str(label) for label in result.index]
        elif isinstance(result, Mapping) or hasattr(result, "_fields"):
            keys = result if isinstance(result, Mapping) else result._fields
            parts = map(labelled, result.values() if isinstance(result, Mapping) else result)
            names, values = [], [np.zeros(0)]
            for key, (inner, own) in zip(keys, parts, strict=False):
                names += (
                    [f"{key}[{label}]" for label in inner] if inner else numbered(key, len(own))
                )
                values.append(own)
            return names, np.concatenate(values)
        if isinstance(result, pd.Series | pd.DataFrame):
            result = result.to_numpy(float, na_value=np.nan)
        if result is None or isinstance(result, str) or np.iscomplexobj(result):
            raise TypeError
        if np.asarray(result).dtype.kind in "mM":
            raise TypeError
        return names, np.ma.filled(np.asanyarray(result, float), np.nan).ravel()
    except GenbootError:
        raise
    except (TypeError, ValueError) as error:
        raise GenbootError(
            f"The statistic returned {type(result).__name__} where real numbers are needed. Return "
            "a number, a vector of numbers or a dict of them."
        ) from error


def numbered(name: Any, count: int) -> list[str]:
    return [str(name)] if count == 1 else [f"{name}[{j}]" for j in range(count)]


def as_terms(results: list[Any], terms: list[str]) -> Array:
    """Results as values (B, q). Named values are matched by name."""
    if isinstance(results[0], float | int | np.number):
        with suppress(TypeError, ValueError):
            values = np.array(results)
            if values.dtype.kind in "biuf" and values.ndim == len(terms) == 1:
                return values[:, None].astype(float)
    return np.array([_matched(*labelled(result), terms) for result in results])


def _matched(names: list[str] | None, values: Array, terms: list[str]) -> Array:
    if len(values) == len(terms) and (names is None or names == terms):
        return values
    if names is not None and sorted(names) == sorted(terms):
        return values[[names.index(term) for term in terms]]
    if len(values) == 1 and np.isnan(values[0]):
        return np.full(len(terms), np.nan)
    changed = f"its length, from {len(terms)} on the data to {len(values)} on a resample"
    if names is not None:
        differing = listed(sorted(set(names) ^ set(terms)))
        same = len(values) == len(terms)
        changed = f"its names on a resample, at {differing}" if same else f"{changed} ({differing})"
    raise GenbootError(
        f"The statistic changed {changed}. Return the same values every time, with NaN for a "
        "group that a resample lacks, or keep every group present with resample_within."
    )
