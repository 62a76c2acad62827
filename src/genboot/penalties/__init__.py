"""Penalties. A subclass of `Penalty` is one that `Model` accepts."""

from collections.abc import Callable
from typing import Any

from genboot.errors import GenbootError
from genboot.penalties.base import (
    FormulaTerm,
    Norms,
    Penalty,
    SmoothFunction,
    Spline,
    checked_lambdas,
)
from genboot.penalties.elastic_net import ElasticNet
from genboot.penalties.group_lasso import GroupLasso
from genboot.penalties.roughness import Roughness

__all__ = [
    "ElasticNet",
    "FormulaTerm",
    "GroupLasso",
    "Norms",
    "Penalty",
    "Roughness",
    "Spline",
    "as_penalty",
    "checked_lambdas",
]


def as_penalty(penalty: Any, unpack: Callable[[Any], Any]) -> Penalty | None:
    """The penalty that a name, an object or a function of `unpack(theta)` stands for."""
    if penalty is None or isinstance(penalty, Penalty):
        return penalty
    if callable(penalty) and not isinstance(penalty, type):
        return SmoothFunction(penalty, unpack)
    if penalty not in ("lasso", "ridge"):
        raise GenbootError(
            f"Unknown penalty {penalty!r}. Use 'lasso', 'ridge', gb.ElasticNet(l1_ratio), "
            "gb.GroupLasso(), gb.Roughness() or an instance of your own subclass of gb.Penalty."
        )
    return ElasticNet(float(penalty == "lasso"))
