"""A loss that the user writes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import isnan, prod
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.families.base import Family
lazy from genboot.families.losses import Losses


@dataclass(frozen=True)
class CustomLoss(Family, register=False):
    """A per-row loss in `jax.numpy`, and how the flat coefficients map to its parameters.

    Attributes:
        layout: The name and shape of each parameter, or None if the loss takes a plain vector.
        unread: The same for the entries of the data that do not affect the loss.
        digest: Of the function's trace, by which losses are compared. Equal traces share
            their compiled code, and a changed one is compiled anew.
        operations: As in its `Trace`, and so is `has_loops`.
    """

    function: Callable[..., Any] = field(compare=False)
    layout: tuple[tuple[str, tuple[int, ...]], ...] | None
    takes_eta: bool
    default_eta: float = field(compare=False)
    unread: tuple[tuple[str, tuple[int, ...]], ...] = ()
    digest: str = ""
    operations: float = 0.0
    has_loops: bool = False

    name = "custom"
    can_diverge = True

    @property
    def row_cost(self) -> float:  # type: ignore[override]
        return 5e-10 + 2.5e-11 * self.operations

    @property
    def eta(self) -> float:
        return self.default_eta

    def losses(self, model: Any) -> Losses:
        from genboot.families.losses import CustomLosses

        p = len(model.terms)
        return CustomLosses(model.source.current(self), model.table.columns, np.zeros(p), np.eye(p))

    def check_eta(self, eta: Array) -> None:
        if isnan(self.default_eta):
            raise GenbootError("This loss has no eta. Pass eta= to Model.from_loss to give it one.")
        if not np.isfinite(eta).all():
            raise GenbootError("eta must be finite.")

    def unpack(self, theta: Any) -> Any:
        """Shape flat coefficients as the user's `init` was."""
        if self.layout is None:
            return theta
        parameters, start = {}, 0
        for name, shape in self.layout:
            parameters[name] = theta[start : start + prod(shape)].reshape(shape)
            start += prod(shape)
        return parameters

    def whole_row(self, row: dict[str, Any]) -> dict[str, Any]:
        return {name: np.zeros(shape) for name, shape in self.unread} | row

    def row_loss(self, theta: Any, row: dict[str, Any], eta: Any) -> Any:
        """One row's loss at flat coefficients."""
        return self.function(self.unpack(theta), self.whole_row(row), *[eta] * self.takes_eta)
