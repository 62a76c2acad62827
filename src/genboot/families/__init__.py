"""Losses. A subclass of `LinearFamily` with a `name` is a family that `Model` accepts."""

from genboot.errors import GenbootError, listed
from genboot.families.base import FAMILIES, Family
from genboot.families.binary import ComplementaryLogLog, Probit
from genboot.families.cox import Cox
from genboot.families.glm import Binomial, Gamma, Gaussian, Poisson
from genboot.families.linear import LinearFamily
from genboot.families.multinomial import Multinomial
from genboot.families.negative_binomial import NegativeBinomial
from genboot.families.ordinal import Ordinal
from genboot.families.robust import Huber, Quantile
from genboot.families.tweedie import Tweedie

__all__ = [
    "Binomial",
    "ComplementaryLogLog",
    "Cox",
    "Family",
    "Gamma",
    "Gaussian",
    "Huber",
    "LinearFamily",
    "Multinomial",
    "NegativeBinomial",
    "Ordinal",
    "Poisson",
    "Probit",
    "Quantile",
    "Tweedie",
    "as_family",
]


def as_family(family: str | Family) -> Family:
    """Return the family that a name or an object stands for."""
    if isinstance(family, Family):
        return family
    name = family.lower() if isinstance(family, str) else None
    if name == "lad":
        return Quantile(0.5)
    if name not in FAMILIES:
        raise GenbootError(
            f"Unknown family {family!r}. Use one of {listed([*FAMILIES, 'lad'], 20)}."
        )
    return FAMILIES[name]()
