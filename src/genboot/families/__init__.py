"""Losses. A subclass of `LinearFamily` with a `name` is a family that `Model` accepts."""

from genboot.errors import GenbootError, listed
from genboot.families import glm, robust  # noqa: F401 (defining a family registers it)
from genboot.families.base import FAMILIES, Family, LinearFamily
from genboot.families.cox import Cox
from genboot.families.custom import CustomLoss
from genboot.families.robust import Huber, Quantile

__all__ = ["Cox", "CustomLoss", "Family", "Huber", "LinearFamily", "Quantile", "as_family"]


def as_family(family: str | Family) -> Family:
    """Return the family that a name or an object stands for."""
    if isinstance(family, Family):
        return family
    name = family.lower() if isinstance(family, str) else None
    if name == "lad":
        return Quantile(0.5)
    if name not in FAMILIES:
        raise GenbootError(
            f"Unknown family {family!r}. The families are {listed([*FAMILIES, 'lad'], 20)}."
        )
    return FAMILIES[name]()
