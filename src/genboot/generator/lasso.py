"""The generator's task for a lasso, ridge or elastic net.

Its blocks are learned steps of ADMM (Boyd, Parikh, Chu, Peleato and Eckstein 2011).
Coefficients are those of standardised columns, in standard errors, and δ is their distance from the
full-data fit at the same λ.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from genboot.arrays import Array
from genboot.design.design import relative_spread
from genboot.families import LinearFamily
from genboot.xla import pytree

# Anchors and the shares that interpolate them lie on binary lattices. Their products are then
# exact in float32 and float64 alike, so δ = −anchor gives a coefficient of exactly zero.
ANCHOR_STEP = 2.0**-7
_SHARE_STEPS = 32

_FEATURES, _HIDDEN, _CONTROLS = 5, 16, 4
_TINY = 1e-12


def anchor_at(anchors: Any, position: Any) -> Any:
    """Interpolate `anchors` (2ᵏ + 1, p) at a float32 position. Works on NumPy or JAX arrays."""
    xp, last = anchors.__array_namespace__(), len(anchors) - 1
    place = xp.round((position + 1) * (last * _SHARE_STEPS // 2)) / _SHARE_STEPS
    low = xp.minimum(place.astype(xp.int32), max(last - 1, 0))
    share = place - low.astype(place.dtype)
    return (1 - share) * anchors[low] + share * anchors[xp.minimum(low + 1, last)]


def initial_blocks(rng: np.random.Generator, n_blocks: int, step_size: float) -> dict[str, Array]:
    """Parameters that make plain over-relaxed ADMM steps, until training finds better ones."""
    return {
        "features": rng.normal(0, _FEATURES**-0.5, (n_blocks, _FEATURES, _HIDDEN)),
        "controls": np.zeros((n_blocks, _HIDDEN, _CONTROLS)),
        "bias": np.tile([0, np.log(step_size), 0, 0], (n_blocks, 1)),
    }


class Loaded(NamedTuple):
    """What depends on the weights and λ alone."""

    position: Any
    anchor: Any
    linear: Any
    weights: Any
    l1: Any
    l2: Any
    l1_full: Any
    l2_full: Any
    vectors: Any
    values: Any


@pytree("family", "l1_ratio")
@dataclass(frozen=True)
class LassoTask:
    """The model's own objective.

    Attributes:
        design: (n, p) standardised columns, times the standard error that is δ's unit.
        linear: (n,) the linear predictor at the last anchor, where λ is smallest.
        weights: (n,) the model's own, scaled to give the objective a curvature of about 1.
        z_scores: The columns, if the penalty follows their weighted spread.
        factors: (p,) penalty factors, scaled as `weights` are.
        units: (p,) what the penalty measures, per unit of δ, on the full data.
        anchors: Full-data fits at evenly spaced positions.
        log_lambdas: At positions −1 and 1.
        vectors: (J, p, r) eigenvectors of the loss's Hessian at J evenly spaced positions.
        values: (J, r) their eigenvalues.
        rho: (J,) a good ADMM penalty there, from which the blocks learn their own.
    """

    family: LinearFamily
    l1_ratio: float
    design: Any
    linear: Any
    response: Any
    weights: Any
    z_scores: Any
    factors: Any
    units: Any
    anchors: Any
    log_lambdas: Any
    vectors: Any
    values: Any
    rho: Any

    def load(self, weights: Any, position: Any) -> Loaded:
        anchor = anchor_at(self.anchors, position := position[0])
        weights = weights * self.weights
        shares = weights / jnp.maximum(weights.sum(axis=1, keepdims=True), 1e-30)
        units, pinned = self.units[None], self.units == 0
        if self.z_scores is not None:
            spread, pinned = relative_spread(self.z_scores, weights)
            units = self.units * spread
        low, high = self.log_lambdas
        strength = jnp.exp(low + (position + 1) / 2 * (high - low)) * self.factors
        l1, l2 = strength * self.l1_ratio, strength * (1 - self.l1_ratio)
        knot = jnp.round((position + 1) / 2 * (len(self.values) - 1)).astype(jnp.int32)
        return Loaded(
            position,
            anchor,
            self.linear + self.design @ (anchor - self.anchors[0]),
            shares * self.weights.sum(),
            # A column that has become constant is held at zero.
            jnp.where(pinned & (self.factors > 0), 1e3, l1 * units),
            l2 * units**2,
            l1 * self.units,
            l2 * self.units**2,
            self.vectors[knot],
            self.values[knot],
        )

    def objective(self, delta: Any, loaded: Loaded) -> Any:
        fit = loaded.anchor + delta
        # Unlike abs, this has no slope at zero, which is where the blocks leave most terms.
        penalty = loaded.l1 * jnp.sign(fit) * fit + loaded.l2 * fit**2 / 2
        return self._loss(delta, loaded.linear, loaded.weights) + penalty.sum(axis=1)

    def proximal_step(self, delta: Any, loaded: Loaded) -> Any:
        """One step of proximal gradient descent, whose fixed point is the minimum."""
        moved = loaded.anchor + delta - self._score(delta, loaded.linear, loaded.weights)
        return (moved - moved.clip(-loaded.l1, loaded.l1)) / (1 + loaded.l2) - loaded.anchor

    def first_order(self, loaded: Loaded) -> Any:
        """One Newton step on the full fit's nonzero terms, by conjugate gradients."""
        active = (loaded.anchor != 0) | (loaded.l1_full == 0)
        origin = jnp.zeros((len(loaded.weights), len(active)), jnp.float32)
        descent = -self._score(origin, loaded.linear, loaded.weights) - loaded.l2 * loaded.anchor
        descent = active * (descent - loaded.l1 * jnp.sign(loaded.anchor))

        def step(_: Any, state: Any) -> Any:
            delta, left, direction = state
            image = (direction @ loaded.vectors * loaded.values) @ loaded.vectors.T
            image = active * (image + (loaded.l2_full + 1e-4) * direction)
            step_size = _dot(left, left) / _dot(direction, image)
            after = left - step_size * image
            return (
                delta + step_size * direction,
                after,
                after + _dot(after, after) / _dot(left, left) * direction,
            )

        return jax.lax.fori_loop(0, 12, step, (origin, descent, descent))[0]

    def anchored(self, parameters: Any, loaded: Loaded) -> Any:
        """Each block takes a Newton-like step on the weighted loss, then a soft threshold.

        From its residuals, a small network sets its rho, step_size, relaxation and momentum.
        """
        anchor, vectors, values = loaded.anchor, loaded.vectors, loaded.values
        origin = jnp.zeros((len(loaded.weights), len(anchor)), jnp.float32)
        dual = -self._score(origin[:1], loaded.linear, self.weights[None]) + origin
        places = jnp.linspace(-1, 1, len(self.rho), dtype=jnp.float32)
        usual = jnp.interp(loaded.position, places, self.rho)

        def block(state: Any, layer: Any) -> Any:
            smooth, sparse, dual, move, last_move, last_score = state
            score = self._score(smooth, loaded.linear, loaded.weights)
            gap, imbalance = smooth - sparse, score + dual
            # The secant says how this replicate's curvature compares with the full fit's.
            expected = _dot(move @ vectors * values, move @ vectors) + usual * _dot(move, move)
            found = _dot(move, score - last_score) + usual * _dot(move, move)
            secant = jnp.log(jnp.clip(found / expected, 0.25, 4))
            features = [
                jnp.full_like(secant, loaded.position),
                jnp.ones_like(secant),
                secant,
                jnp.tanh(jnp.log(usual**2 * _dot(gap, gap) / _dot(imbalance, imbalance)) / 6),
                _dot(move, last_move) / jnp.sqrt(_dot(move, move) * _dot(last_move, last_move)),
            ]
            seen = jax.lax.stop_gradient(jnp.concatenate(features, axis=1))
            hidden = jnp.tanh(seen @ layer["features"])
            controls = hidden @ layer["controls"] / 4 + layer["bias"]
            log_rho, step_size, relaxation, momentum = jnp.split(controls, _CONTROLS, axis=1)
            rho = usual * jnp.exp(3 * log_rho)
            step_size = jnp.exp(step_size - seen[:, 2:3] / 2)

            force = imbalance + rho * gap
            along = force @ vectors
            step = (along / (values + rho)) @ vectors.T
            if vectors.shape[1] < len(anchor):
                step += (force - along @ vectors.T) / rho
            step = momentum * move - step_size * step
            smooth = smooth + step
            relaxed = smooth + (0.5 + relaxation) * (smooth - sparse)
            target = relaxed + dual / rho
            excess = rho * (anchor + target)
            shrunk = (rho * target - loaded.l1 * jnp.sign(excess) - loaded.l2 * anchor) / (
                rho + loaded.l2
            )
            sparse = jnp.where(jnp.abs(excess) > loaded.l1, shrunk, -anchor)
            return (smooth, sparse, rho * (target - sparse), step, move, score), None

        return jax.lax.scan(block, (origin, origin, dual, origin, origin, origin), parameters)[0][1]

    def _loss(self, delta: Any, linear: Any, weights: Any) -> Any:
        losses = self.family.loss(linear + delta @ self.design.T, self.response, None)
        return (weights * losses).sum(axis=1)

    def _score(self, delta: Any, linear: Any, weights: Any) -> Any:
        return jax.grad(lambda at: self._loss(at, linear, weights).sum())(delta)


def _dot(first: Any, second: Any) -> Any:
    return (first * second).sum(axis=1, keepdims=True) + _TINY
