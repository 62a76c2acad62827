"""A surface's values, gradients, Hessians and row scores, in float64. All come from JAX."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from genboot.arrays import Array
from genboot.families import LinearFamily
from genboot.solvers.exact import generic_vectors
from genboot.solvers.matrices import Gram, inverse_root
from genboot.solvers.smooth.rows import LinearRows, SeparateRows
from genboot.solvers.smooth.surface import Surface
from genboot.solvers.xla import Resident, compiled, in_blocks, pytree

Screen = tuple[Callable[[Array], Array], Array | slice]


class Calculus:
    """Differentiates any surface as a whole."""

    def __init__(self, surface: Surface) -> None:
        self.surface = surface
        self._resident = Resident(surface)

    def derivatives(self, delta: Array, weights: Array) -> tuple[Array, Array, Array]:
        """Values (B,), gradients (B, p) and Hessians (B, p, p)."""
        n, p = weights.shape[1], delta.shape[1]
        size = int(np.clip(2**16 // (n * p), 1, 16))
        surface = self._resident.tree
        return in_blocks(
            lambda *block: _derivatives(surface, *block), size, delta, weights.astype(float)
        )

    def slope(self, delta: Array) -> tuple[Array, Array]:
        """The full data's value and gradient at δ (p,)."""
        return _slope(self._resident.tree, delta)

    def information(self, weights: Array) -> Array:
        """Matrices (B, p, p) that are singular in just the directions that the rows leave free."""
        origin = np.zeros((len(weights), self.surface.basis.shape[1]))
        return self.derivatives(origin, weights)[2]

    def scores(self) -> Array:
        """(n, p): the gradient's derivative in each row's resampling weight, at δ = 0."""
        return np.array(_scores(self._resident.tree))

    def support(self) -> Array:
        """(n, p) rows whose leverages show how widely each direction is supported."""
        return self.scores()

    def within(self, directions: Array) -> Screen:
        """`information` along these directions (p, d), and the rows whose weights it reads."""
        narrowed = Calculus(self.surface.moved(np.zeros(len(directions)), directions))
        return narrowed.information, slice(None)


class RowCalculus(Calculus):
    """For an unpenalised sum over rows: a direction is free if no row present depends on it.

    That is far quicker to ask than a Hessian is.
    """

    def information(self, weights: Array) -> Array:
        return self._support_gram(weights)

    def support(self) -> Array:
        return self._support_gram.rows

    def within(self, directions: Array) -> Screen:
        rows = self.support() @ directions
        rows = rows @ inverse_root(rows.T @ rows, floor=1e-6)
        touched = np.flatnonzero(np.abs(rows).max(axis=1) > 1e-7)
        return Gram(rows[touched].astype(np.float32)), touched

    @cached_property
    def _support_gram(self) -> Gram:
        """Scores away from the fit, where none is zero just because its row is fitted exactly."""
        p, shares = self.surface.basis.shape[1], self.surface.weights / self.surface.weights.sum()
        aside = Calculus(self.surface.moved(generic_vectors(1, p)[0] / np.sqrt(p)))
        rows = np.nan_to_num(aside.scores() + np.outer(shares, aside.slope(np.zeros(p))[1]))
        return Gram(rows * np.sqrt(p / (np.sum(rows**2) + 1e-300)))


class LinearCalculus(RowCalculus):
    """For unpenalised linear predictors: JAX differentiates each row's loss, and BLAS sums.

    That is quicker, and its one compilation per family serves every shape of data.
    """

    def __init__(self, surface: Surface) -> None:
        assert isinstance(surface.rows, LinearRows)
        self.surface, self.rows = surface, surface.rows
        self._gram = Gram(self.rows.design)

    def derivatives(self, delta: Array, weights: Array) -> tuple[Array, Array, Array]:
        weights = self.surface.normalised(weights.astype(float))
        with np.errstate(all="ignore"):  # a step too far overflows, and is then rejected
            parts = self._at_origin
            if delta.any():
                parts = self._row_derivatives(self.rows.linear + delta @ self.rows.design.T)
            losses, slopes, curvatures = (np.where(weights > 0, weights * v, 0) for v in parts)
            return losses.sum(axis=1), slopes @ self.rows.design, self._gram(curvatures)

    def information(self, weights: Array) -> Array:
        return self._gram(weights * self._row_information)

    def scores(self) -> Array:
        return self.rows.design * (self.surface.weights * self._at_origin[1])[:, None]

    def support(self) -> Array:
        return self.rows.design * np.sqrt(self._row_information)[:, None]

    @cached_property
    def _at_origin(self) -> list[Array]:
        return self._row_derivatives(self.rows.linear)

    def _row_derivatives(self, linear: Array) -> list[Array]:
        """Each row's loss and its first two derivatives, at linear predictors (..., n)."""
        response = np.broadcast_to(self.rows.response, linear.shape).ravel()
        loss = _Loss(self.rows.family, float(self.surface.eta))
        flat = in_blocks(lambda *b: _loss_derivatives(loss, *b), 2**13, linear.ravel(), response)
        return [part.reshape(linear.shape) for part in flat]

    @cached_property
    def _row_information(self) -> Array:
        curvatures = self._at_origin[2]
        if not self.rows.family.can_diverge:  # a row in Huber's tails still identifies its terms
            curvatures = np.full_like(curvatures, max(curvatures.mean(), 0.01))
        return self.surface.weights * curvatures


def calculus_of(surface: Surface) -> Calculus:
    """The quickest calculus that suits the surface."""
    if surface.penalty is not None or not isinstance(surface.rows, SeparateRows):
        return Calculus(surface)
    return LinearCalculus(surface) if isinstance(surface.rows, LinearRows) else RowCalculus(surface)


@pytree("family")
@dataclass(frozen=True)
class _Loss:
    family: LinearFamily
    eta: float


@compiled
def _loss_derivatives(loss: _Loss, linear: Any, response: Any) -> Any:
    def with_slopes(at: Any) -> Any:
        return jax.jvp(lambda x: loss.family.loss(x, response, loss.eta), (at,), (ones,))

    ones = jnp.ones_like(linear)
    (losses, slopes), (_, curvatures) = jax.jvp(with_slopes, (linear,), (ones,))
    return losses, slopes, curvatures


@compiled
def _derivatives(surface: Surface, delta: Any, weights: Any) -> Any:
    loaded = surface.load(weights)

    def total(at: Any) -> Any:
        values = surface.objective(at, loaded)
        return values.sum(), values

    gradients, along, values = jax.linearize(jax.grad(total, has_aux=True), delta, has_aux=True)
    axes = jnp.eye(delta.shape[1], dtype=delta.dtype)
    hessians = _over_axes(lambda axis: along(jnp.broadcast_to(axis, delta.shape)), axes, weights)
    return values, gradients, hessians.transpose(1, 0, 2)


@compiled
def _slope(surface: Surface, delta: Any) -> Any:
    loaded = surface.load(jnp.ones_like(surface.weights)[None])
    return jax.value_and_grad(lambda at: surface.objective(at[None], loaded)[0])(delta)


@compiled
def _scores(surface: Surface) -> Any:
    ones, axes = jnp.ones_like(surface.weights)[None], jnp.eye(surface.basis.shape[1])

    def by_weight(at: Any) -> Any:
        return jax.grad(lambda w: surface.objective(at[None], surface.load(w))[0])(ones)[0]

    along = jax.linearize(by_weight, jnp.zeros(len(axes)))[1]
    return _over_axes(along, axes, ones).T


def _over_axes(function: Any, axes: Any, weights: Any) -> Any:
    """Map over the coordinate axes, a few at a time where all at once would take much memory."""
    together = max(1, 2**23 // weights.size)
    if together >= len(axes):
        return jax.vmap(function)(axes)
    return jax.lax.map(function, axes, batch_size=together)
