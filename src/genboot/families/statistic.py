"""The family of a plain statistic, which its model's source computes."""

from dataclasses import dataclass
from typing import Any

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.families.base import Family


@dataclass(frozen=True)
class PlainStatistic(Family, register=False):
    """A statistic that is a smooth function of the weights, or may be taken for one."""

    name = "statistic"
    has_loss = False
    has_null = False
    separable = False

    def losses(self, model: Any) -> Any:
        raise GenbootError("A plain statistic has no loss to score. Use gb.bootstrap on it.")

    def describe(self, eta: Array) -> str:
        return "plain statistic"


@dataclass(frozen=True)
class OrderStatistic(PlainStatistic, register=False):
    """A sample quantile, whose draws jump from one value of the data to the next."""

    smooth = False
