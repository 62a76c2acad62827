"""An objective's values, gradients, Hessians and row scores, in float64, by JAX."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.design.design import Design
from genboot.design.products import Gram
from genboot.solvers.exact import generic_vectors
from genboot.solvers.fragility import broadly_supported, fragile_directions
from genboot.solvers.matrices import inverse_root
from genboot.solvers.smooth.objective import Objective
from genboot.weights import Units
from genboot.xla import Resident, cast, compiled, device_batch, in_blocks, jax, jnp, widened

Screen = Callable[[Array, Array], Array]


class Derivatives:
    """For any objective. Subclasses are quicker for the objectives that they support."""

    @staticmethod
    def supports(objective: Objective) -> bool:
        return True

    def __init__(self, objective: Objective) -> None:
        self.objective = objective

    @cached_property
    def _resident(self) -> Resident[Objective]:
        return Resident(self.objective.padded())

    def evaluate(self, delta: Array, weights: Array) -> tuple[Array, Array, Array]:
        """Values (B,), gradients (B, p) and Hessians (B, p, p)."""
        return _derivatives_along(self._resident, np.eye(delta.shape[1]), delta, weights, 16)

    def for_replicates(self, predictors: Design | None) -> Derivatives:
        """The same, prepared for many weight vectors."""
        return self

    def gradient(self, weights: Array) -> Array:
        """The gradient (p,) at δ = 0, for weights (n,)."""
        return self.evaluate(np.zeros((1, self.objective.basis.shape[1])), weights[None])[1][0]

    def value_and_gradient(self, delta: Array) -> tuple[Array, Array]:
        """The full data's, at δ (p,)."""
        ones = np.ones((1, len(self.objective.weights)))
        values, gradients = self.values_and_gradients(delta[None], ones)
        return values[0], gradients[0]

    def values_and_gradients(self, delta: Array, weights: Array) -> tuple[Array, Array]:
        """As `evaluate`, without the Hessians, in the objective's own precision."""
        objective = self._resident.tree
        arrays = delta, widened(weights, len(objective.weights))
        return _values_and_gradients(objective, *cast(arrays, objective.weights.dtype))

    def information(self, weights: Array) -> Array:
        """Matrices (B, p, p) that are singular in just the directions that the rows leave free."""
        origin = np.zeros((len(weights), self.objective.basis.shape[1]))
        return self.evaluate(origin, weights)[2]

    def scores(self) -> Array:
        """(n, p): the gradient's derivative in each row's resampling weight, at δ = 0."""
        return np.array(_scores(self._resident.tree)[: len(self.objective.weights)])

    def support(self, stride: int = 1) -> Array:
        """Every so many of the rows (n, p) whose leverages show how widely a direction is held."""
        return self.scores()[::stride]

    def fragile(self, units: Units, kept_share: float) -> Array:
        """As `fragile_directions`. What a sample of the rows supports, they all do."""
        if (stride := len(self.objective.weights) // 2**15) > 1:
            sample = self.support(stride) * np.sqrt(stride)
            if broadly_supported(sample, units.thinned(stride), 4 / kept_share):
                return np.zeros((sample.shape[1], 0))
        return fragile_directions(self.information, self.support(), units, kept_share)

    def within(self, directions: Array) -> Screen:
        """Maps δ (B, p) and weights (B, n) to the Hessians along these directions (p, d)."""
        return partial(_hessians_along, self._resident, directions)


class RowDerivatives(Derivatives):
    """For an unpenalised sum over rows: a direction is free if no row present depends on it.

    That is far quicker to ask than a Hessian is.
    """

    @staticmethod
    def supports(objective: Objective) -> bool:
        return objective.separable

    def for_replicates(self, predictors: Design | None) -> Derivatives:
        from genboot.solvers.smooth.coloured_derivatives import coloured

        return coloured(self) or self

    def information(self, weights: Array) -> Array:
        return self._support_gram(weights)

    def support(self, stride: int = 1) -> Array:
        return self._support_gram.rows[::stride]

    def within(self, directions: Array) -> Screen:
        rows, own = self._touched(directions), self.objective.weights
        taken = self.objective.losses.taken(lambda column: column[rows])
        resident = Resident(replace(self.objective, losses=taken, weights=own[rows]).padded())
        return partial(_hessians_on_rows, resident, directions, rows, own[rows] / own[rows].sum())

    def _touched(self, directions: Array) -> Array:
        """The rows whose losses change along these directions."""
        rows = self.support() @ directions
        rows = rows @ inverse_root(rows.T @ rows, floor=1e-6)
        return np.flatnonzero(np.abs(rows).max(axis=1) > 1e-7)

    def run_hessians(self, rows: Array, weights: Array, deltas: Array) -> Array:
        """(R, p, p) for runs of rows (R, m) with these weights, each at its own δ."""
        taken = self.objective.losses.taken(lambda column: column[rows])
        return _run_hessians(taken, weights, deltas, self.objective.eta)

    @cached_property
    def _support_gram(self) -> Gram:
        """Scores away from the fit, where none is zero just because its row is fitted exactly."""
        p, shares = (
            self.objective.basis.shape[1],
            self.objective.weights / self.objective.weights.sum(),
        )
        aside = type(self)(self.objective.moved(generic_vectors(1, p)[0] / np.sqrt(p)))
        rows = np.nan_to_num(
            aside.scores() + np.outer(shares, aside.value_and_gradient(np.zeros(p))[1])
        )
        return Gram(rows * np.sqrt(p / (np.sum(rows**2) + 1e-300)))


def _derivatives_along(
    objective: Resident[Objective], directions: Array, delta: Array, weights: Array, most: int
) -> tuple[Array, Array, Array]:
    weights = widened(weights, len(objective.tree.weights))
    work = weights.shape[1] * directions.shape[1] << objective.tree.doublings
    size = int(np.clip(2**16 // work, 1, most))
    size = min(device_batch(size, work), 8 * most)
    function = partial(hessian_products, objective.tree, directions.T, directions)
    return in_blocks(function, size, delta, weights.astype(float))


def _hessians_along(
    objective: Resident[Objective], directions: Array, delta: Array, weights: Array
) -> Array:
    return _derivatives_along(objective, directions, delta, weights, 256)[2]


def _hessians_on_rows(
    objective: Resident[Objective],
    directions: Array,
    rows: Array,
    shares: Array,
    delta: Array,
    weights: Array,
) -> Array:
    """An objective rescales weights to its own total, which is undone for one of a few rows."""
    weights = weights[:, rows]
    return (
        _hessians_along(objective, directions, delta, weights) * (weights @ shares)[:, None, None]
    )


@compiled
def hessian_products(objective: Objective, axes: Any, onto: Any, delta: Any, weights: Any) -> Any:
    """Values, gradients and `axes @ Hessian @ onto`."""
    loaded = objective.load(weights)

    def total(at: Any) -> Any:
        values = objective.value(at, loaded)
        return values.sum(), values

    def along(axis: Any) -> Any:
        tangent = jnp.broadcast_to(axis, delta.shape)
        return jax.jvp(jax.grad(total, has_aux=True), (delta,), (tangent,), has_aux=True)

    gradients, hessians, values = _over_axes(along, axes, weights)
    values, gradients = values[0], gradients[0]
    return values, gradients, hessians.transpose(1, 0, 2) @ onto


@compiled
def _values_and_gradients(objective: Objective, delta: Any, weights: Any) -> Any:
    values, back = jax.vjp(partial(objective.value, loaded=objective.load(weights)), delta)
    return values, back(jnp.ones_like(values))[0]


@compiled
def _scores(objective: Objective) -> Any:
    ones, axes = jnp.ones_like(objective.weights)[None], jnp.eye(objective.basis.shape[1])

    def by_weight(at: Any) -> Any:
        return jax.grad(lambda w: objective.value(at[None], objective.load(w))[0])(ones)[0]

    return _over_axes(
        lambda axis: jax.jvp(by_weight, (jnp.zeros(len(axes)),), (axis,))[1], axes, ones
    ).T


@compiled
def _run_hessians(rows: Any, weights: Any, deltas: Any, eta: Any) -> Any:
    def hessian(run: Any, delta: Any) -> Any:
        own = rows.taken(lambda column: column[run])
        return jax.hessian(lambda at: own.total(at[None], weights[run][None], eta)[0])(delta)

    return jax.vmap(hessian)(jnp.arange(len(deltas)), deltas)


def _over_axes(function: Any, axes: Any, weights: Any) -> Any:
    """Map over the coordinate axes, a few at a time where all at once would take much memory."""
    together = max(1, 2**23 // weights.size)
    if together >= len(axes):
        return jax.vmap(function)(axes)
    return jax.lax.map(function, axes, batch_size=together)
