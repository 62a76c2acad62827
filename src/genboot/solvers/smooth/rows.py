"""The data's part of a smooth objective, in coordinates δ with `θ = centre + basis @ δ`.

Each class is a JAX pytree. `load` does the work that depends on the weights alone, once per block,
and `total` gives the weighted losses (B,) at δ (B, p).
"""

from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import jax

from genboot.arrays import Array
from genboot.families import CustomLoss, LinearFamily
from genboot.solvers.xla import pytree


class Rows(Protocol):
    """See the module's description."""

    def load(self, weights: Any) -> Any: ...

    def total(self, delta: Any, loaded: Any, eta: Any) -> Any: ...

    def moved(self, shift: Array, transform: Array | None) -> Self:
        """The same losses in coordinates ε, with `δ = shift + transform @ ε`."""
        ...


@pytree("family")
@dataclass(frozen=True)
class LinearRows:
    """Losses of a linear predictor, `linear + design @ δ`.

    Attributes:
        pivot: Each row's weighted slope at δ = 0, with `pull`, their sum over the design. Taking
            the one from the rows and adding the other back keeps float32 sums small, and so
            accurate, when the rows are sorted.
    """

    family: LinearFamily
    design: Any
    linear: Any
    response: Any
    pivot: Any = None
    pull: Any = None

    def load(self, weights: Any) -> Any:
        return weights

    def total(self, delta: Any, loaded: Any, eta: Any) -> Any:
        change = delta @ self.design.T
        losses = loaded * self.family.loss(self.linear + change, self.response, eta)
        if self.pivot is None:
            return losses.sum(axis=-1)
        return (losses - self.pivot * change).sum(axis=-1) + delta @ self.pull

    def moved(self, shift: Array, transform: Array | None) -> "LinearRows":
        linear, response = self.linear + self.design @ shift, self.response
        if self.family.location:  # residuals keep digits that a large response would lose
            linear, response = 0 * linear, response - linear
        design = self.design if transform is None else self.design @ transform
        return LinearRows(self.family, design, linear, response)

    def taken(self, indices: Any) -> "LinearRows":
        """These rows alone."""
        columns = (self.design, self.linear, self.response)
        return LinearRows(self.family, *(column[indices] for column in columns))


@pytree("family")
@dataclass(frozen=True)
class CustomRows:
    """A user's loss, mapped over rows and replicates."""

    family: CustomLoss
    columns: dict[str, Any]
    centre: Any
    basis: Any

    def load(self, weights: Any) -> Any:
        return weights

    def total(self, delta: Any, loaded: Any, eta: Any) -> Any:
        losses = jax.vmap(jax.vmap(self.family.row_loss, (None, 0, None)), (0, None, None))
        return (loaded * losses(self.centre + delta @ self.basis.T, self.columns, eta)).sum(axis=-1)

    def moved(self, shift: Array, transform: Array | None) -> "CustomRows":
        basis = self.basis if transform is None else self.basis @ transform
        return replace(self, centre=self.centre + self.basis @ shift, basis=basis)

    def taken(self, indices: Any) -> "CustomRows":
        """These rows alone."""
        return replace(self, columns={k: column[indices] for k, column in self.columns.items()})
