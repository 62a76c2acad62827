"""Refusals and warnings, and the wording that they share."""

import contextlib
import difflib
import sys
import unicodedata
import warnings
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from pathlib import Path

_OURS = (str(Path(__file__).parent), contextlib.__file__)  # contextlib wraps public functions
_silent = ContextVar("silent", default=False)


class GenbootError(ValueError):
    """Base of every refusal. The message names the cause and ends with the remedy."""


class GenbootWarning(UserWarning):
    """Base of every warning."""


def warn(message: str) -> None:
    """Warn, pointing at the caller's line rather than at one of ours."""
    if _silent.get():
        return
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_OURS):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, GenbootWarning, stacklevel=level)


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Hold back our warnings in this thread alone, which `warnings.catch_warnings` cannot do."""
    token = _silent.set(True)
    try:
        yield
    finally:
        _silent.reset(token)


def listed(names: Iterable[object], most: int = 8) -> str:
    """Quote names for a message, cutting a long list short."""
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def unknown_name(noun: str, name: str, known: list[str]) -> str:
    """Say that there is no such name, and offer the nearest ones."""
    folded = {_folded(candidate): candidate for candidate in known}
    nearest = [folded[match] for match in difflib.get_close_matches(_folded(name), folded)]
    longer = [other for other in known if name in other.replace("-", " ").split() and other != name]
    suggestions = list(dict.fromkeys(nearest + longer))[:4]
    if not suggestions:
        return f"There is no {noun} {name!r}. The {noun}s are {listed(known, most=20)}."
    message = f"There is no {noun} {name!r}. The nearest names are {listed(suggestions)}."
    awkward = [suggestion for suggestion in suggestions if not suggestion.isidentifier()]
    if awkward and noun == "column":
        message += f" In a formula, put such a name in backticks: `{awkward[0]}`."
    return message


def _folded(name: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", name.casefold())))
