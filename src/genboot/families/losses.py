"""The data's part of a smooth objective, in coordinates δ with `θ = centre + basis @ δ`.

Each class is a JAX pytree. `load` does the work that depends on the weights alone, once per block,
and `total` gives the weighted losses (B,) at δ (B, p).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import jax

from genboot.arrays import Array
from genboot.families.custom import CustomLoss
from genboot.families.linear import LinearFamily
from genboot.xla import compiled, padded, pytree


class Losses(Protocol):
    """If `separable`, it also has `taken(pick)`: the rows that `pick` takes from each array."""

    @property
    def separable(self) -> bool: ...

    def load(self, weights: Any) -> Any: ...

    def total(self, delta: Any, loaded: Any, eta: Any) -> Any: ...

    def moved(self, shift: Array, transform: Array | None) -> Self:
        """The same losses in coordinates ε, with `δ = shift + transform @ ε`."""
        ...

    def padded(self, size: int) -> Self:
        """Made up to `size` by copies of a row, whose losses are finite wherever its own is."""
        ...


@pytree("family")
@dataclass(frozen=True)
class LinearLosses:
    """Losses of a linear predictor, `linear + design @ δ`."""

    separable = True

    family: LinearFamily
    design: Any
    linear: Any
    response: Any

    def load(self, weights: Any) -> Any:
        return weights

    def total(self, delta: Any, loaded: Any, eta: Any) -> Any:
        linear = self.linear + delta @ self.design.T
        if linear.dtype == float:  # an absent row may overflow; float32 leaves those to float64
            linear = jax.numpy.where(loaded > 0, linear, 0)
        return (loaded * self.family.loss(linear, self.response, eta)).sum(axis=-1)

    def moved(self, shift: Array, transform: Array | None) -> "LinearLosses":
        linear, response = self.linear + self.design @ shift, self.response
        if self.family.location:  # residuals keep digits that a large response would lose
            linear, response = 0 * linear, response - linear
        design = self.design if transform is None else self.design @ transform
        return LinearLosses(self.family, design, linear, response)

    def taken(self, pick: Callable[[Any], Any]) -> "LinearLosses":
        return LinearLosses(self.family, pick(self.design), pick(self.linear), pick(self.response))

    def padded(self, size: int) -> "LinearLosses":
        return self.taken(lambda column: padded(column, size))


@pytree("family")
@dataclass(frozen=True)
class CustomLosses:
    """A user's loss, mapped over rows and replicates."""

    separable = True

    family: CustomLoss
    columns: dict[str, Any]
    centre: Any
    basis: Any

    def load(self, weights: Any) -> Any:
        return weights

    def total(self, delta: Any, loaded: Any, eta: Any) -> Any:
        losses = jax.vmap(jax.vmap(self.family.row_loss, (None, 0, None)), (0, None, None))
        return (loaded * losses(self.centre + delta @ self.basis.T, self.columns, eta)).sum(axis=-1)

    def moved(self, shift: Array, transform: Array | None) -> "CustomLosses":
        basis = self.basis if transform is None else self.basis @ transform
        return replace(self, centre=self.centre + self.basis @ shift, basis=basis)

    def taken(self, pick: Callable[[Any], Any]) -> "CustomLosses":
        return replace(self, columns={name: pick(column) for name, column in self.columns.items()})

    def padded(self, size: int) -> "CustomLosses":
        return self.taken(lambda column: padded(column, size))


@pytree()
@dataclass(frozen=True)
class NoLosses:
    """No data, which leaves an objective its penalty alone."""

    separable = False

    def load(self, weights: Any) -> None:
        return None

    def total(self, delta: Any, loaded: None, eta: Any) -> Any:
        return 0

    def moved(self, shift: Array, transform: Array | None) -> "NoLosses":
        return self

    def padded(self, size: int) -> "NoLosses":
        return self


@compiled
def total_loss(losses: Losses, delta: Any, weights: Any, eta: Any) -> Any:
    """The weighted losses (B,) at δ (B, p), for weights (B, n)."""
    return losses.total(delta, losses.load(weights), eta)
