"""The stated limits, and the checks that refuse a request before any work is done."""

from numbers import Integral, Real

from genboot.errors import GenbootError

MAX_ARRAY_BYTES = 4 * 2**30
MAX_UNPENALISED_TERMS = 2_000  # each solve factors a terms × terms matrix
MAX_LEVELS = 200  # of an ordinal or multinomial response
MAX_TERMS = 50_000
MAX_INNER_REPLICATES = 10**9  # n_resamples × n_inner


def require_room(what: str, rows: int, columns: int, remedy: str) -> None:
    """Refuse a float64 table that would pass `MAX_ARRAY_BYTES`."""
    size = 8 * int(rows) * int(columns)
    if size > MAX_ARRAY_BYTES:
        raise GenbootError(
            f"{what} would be {rows:,} × {columns:,} numbers ({size / 2**30:,.1f} GB), and the "
            f"limit is {MAX_ARRAY_BYTES // 2**30} GB. {remedy}"
        )


def require_count(name: str, value: object, least: int) -> int:
    """Return `value` as an int, if it is a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise GenbootError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def require_share(name: str, value: object) -> float:
    """Return `value` as a float, if it lies strictly between 0 and 1."""
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise GenbootError(f"{name} must lie strictly between 0 and 1, not {value!r}.")
    return float(value)


def require_choice(name: str, value: object, choices: tuple[str, ...]) -> str:
    """Return `value`, if it is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise GenbootError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value
