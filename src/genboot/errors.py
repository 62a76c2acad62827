"""The refusal and the warning that every other one derives from."""

import sys
import warnings
from collections.abc import Iterable
from pathlib import Path

_PACKAGE = str(Path(__file__).parent)


class GenbootError(ValueError):
    """Base of every refusal. The message names the cause and, where there is one, the remedy."""


class GenbootWarning(UserWarning):
    """Base of every warning."""


def warn(message: str) -> None:
    """Warn, pointing at the caller's line rather than at one of ours."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, GenbootWarning, stacklevel=level)


def listed(names: Iterable[object], most: int = 8) -> str:
    """Quote names for a message, cutting a long list short."""
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest
