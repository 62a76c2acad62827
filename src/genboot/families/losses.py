"""The data's part of a smooth objective, in coordinates δ with `θ = centre + basis @ δ`.

Each class is a JAX pytree. `load` does the work that depends on the weights alone, once per block,
and `total` gives the weighted losses (B,) at δ (B, p).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, Self

import numpy as np

from genboot.arrays import Array
from genboot.families.custom import CustomLoss
from genboot.families.linear import LinearFamily
from genboot.xla import compiled, jax, padded, pytree

_MOST_FORWARD = 12  # terms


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

    def moved(self, shift: Array, transform: Array | None) -> LinearLosses:
        linear, response = self.linear + self.design @ shift, self.response
        if self.family.location:  # residuals keep digits that a large response would lose
            linear, response = 0 * linear, response - linear
        design = self.design if transform is None else self.design @ transform
        return LinearLosses(self.family, design, linear, response)

    def taken(self, pick: Callable[[Any], Any]) -> LinearLosses:
        return LinearLosses(self.family, pick(self.design), pick(self.linear), pick(self.response))

    def padded(self, size: int) -> LinearLosses:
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
        losses = partial(_row_losses, self.family)
        if self.family.has_loops and len(self.centre) <= _MOST_FORWARD:
            losses = _by_forward_mode(losses)
        return (loaded * losses(self.centre + delta @ self.basis.T, self.columns, eta)).sum(axis=-1)

    def moved(self, shift: Array, transform: Array | None) -> CustomLosses:
        basis = self.basis if transform is None else self.basis @ transform
        return replace(self, centre=self.centre + self.basis @ shift, basis=basis)

    def taken(self, pick: Callable[[Any], Any]) -> CustomLosses:
        return replace(self, columns={name: pick(column) for name, column in self.columns.items()})

    def padded(self, size: int) -> CustomLosses:
        return self.taken(lambda column: padded(column, size))


def _row_losses(family: CustomLoss, theta: Any, columns: Any, eta: Any) -> Any:
    return jax.vmap(jax.vmap(family.row_loss, (None, 0, None)), (0, None, None))(
        theta, columns, eta
    )


def _by_forward_mode(losses: Callable[..., Any]) -> Any:
    """The same losses (B, n). Reverse mode would store every turn of a loop, for every row."""
    function = jax.custom_jvp(lambda *arguments: losses(*arguments))

    @function.defjvp
    def derivative(primals: Any, tangents: Any) -> Any:
        theta, *others = primals

        def along(axis: Any) -> Any:
            return jax.jvp(
                lambda at: losses(at, *others),
                (theta,),
                (jax.numpy.broadcast_to(axis, theta.shape),),
            )

        values, slopes = jax.vmap(along, out_axes=(None, 0))(
            np.eye(theta.shape[1], dtype=theta.dtype)
        )
        return values, (slopes * tangents[0].T[:, :, None]).sum(axis=0)

    return function


@pytree()
@dataclass(frozen=True)
class NoLosses:
    """No data, which leaves an objective its penalty alone."""

    separable = False

    def load(self, weights: Any) -> None:
        return None

    def total(self, delta: Any, loaded: None, eta: Any) -> Any:
        return 0

    def moved(self, shift: Array, transform: Array | None) -> NoLosses:
        return self

    def padded(self, size: int) -> NoLosses:
        return self


@compiled
def total_loss(losses: Losses, delta: Any, weights: Any, eta: Any) -> Any:
    """The weighted losses (B,) at δ (B, p), for weights (B, n)."""
    return losses.total(delta, losses.load(weights), eta)
