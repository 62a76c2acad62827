"""The generator's task for a smooth loss and any penalty that has a proximal step.

Its blocks are learned steps of linearised ADMM (Boyd, Parikh, Chu, Peleato and Eckstein 2011). Each
ends in the penalty's `prox`, so zeros are exact. Coefficients are in standard errors, and δ is
their distance from the full fit at the same λ and η, as interpolated between knots.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from genboot.arrays import Array
from genboot.generator.lasso import anchor_at
from genboot.solvers.proximal.step import metric_of, prox
from genboot.solvers.smooth.objective import Objective
from genboot.solvers.smooth.penalty_term import PenaltyTerm
from genboot.xla import pytree

_HIDDEN = 8
_FIRST_ORDER_STEPS = 12
_TINY = 1e-12


def anchor_of(anchors: Any, position: Any) -> Any:
    """Interpolate anchors (λ, η, p) exactly, at a float32 position (2,)."""
    return anchor_at(anchor_at(anchors, position[0]), position[1])


def initial_blocks(rng: np.random.Generator, bias: Array, n_features: int) -> dict[str, Array]:
    """Parameters whose controls are `bias` (blocks, controls), until training finds better ones."""
    count, inputs = len(bias), n_features + 2
    return {
        "features": rng.normal(0, inputs**-0.5, (count, inputs, _HIDDEN)),
        "controls": np.zeros((count, _HIDDEN, bias.shape[1])),
        "bias": bias,
    }


def controls_of(layer: Any, position: Any, *features: Any) -> Any:
    """A block's small network, which sees λ, η and some features (B, 1) of each replicate."""
    seen = jnp.hstack([jnp.broadcast_to(position, (len(features[0]), 2)), *features])
    hidden = jnp.tanh(jax.lax.stop_gradient(seen) @ layer["features"])
    return hidden @ layer["controls"] / 4 + layer["bias"]


@pytree()
@dataclass(frozen=True)
class SmoothLoss:
    """A smooth objective's loss, at an anchor plus δ."""

    objective: Objective

    def load(self, weights: Any, anchor: Any, eta: Any) -> Any:
        return self.objective.losses.load(weights), anchor, eta

    def value(self, delta: Any, loaded: Any) -> Any:
        weights, anchor, eta = loaded
        return self.objective.losses.total(anchor + delta, weights, eta)


class Shape(NamedTuple):
    """The loss around the full fit at one knot, or at all of them (λ, η, ...).

    Attributes:
        vectors: (p, p) V, with `Vᵀ (H + ρM) V = I`, for the penalty's metric M.
        shares: (p,) the diagonal `Vᵀ H V`.
        rho: A good ADMM penalty, from which the blocks learn their own.
    """

    hessian: Any
    vectors: Any
    shares: Any
    rho: Any


class Loaded(NamedTuple):
    """What depends on the weights, λ and η alone."""

    position: Any
    anchor: Any
    shape: Shape
    lam: Any
    scales: Any
    loss: Any


@pytree()
@dataclass(frozen=True)
class AdmmTask:
    """The model's own objective.

    Attributes:
        loss: Has `load` and `value`, as `SmoothLoss` does.
        weights: (n,) the model's own, scaled to give the loss a curvature of about 1.
        anchors: (λ, η, p) full-data fits at evenly spaced positions.
        ends: (2, 2) log λ and η, at positions −1 and 1.
    """

    loss: Any
    term: PenaltyTerm
    weights: Any
    anchors: Any
    shapes: Shape
    ends: Any

    def load(self, weights: Any, position: Any) -> Loaded:
        share, total = (position + 1) / 2, self.weights.sum()
        log_lam, eta = self.ends[0] + share * (self.ends[1] - self.ends[0])
        i, j = (jnp.round(share[k] * (self.anchors.shape[k] - 1)).astype(jnp.int32) for k in (0, 1))
        weights = weights * self.weights
        weights *= total / jnp.maximum(weights.sum(axis=1, keepdims=True), 1e-30)
        anchor = anchor_of(self.anchors, position)
        return Loaded(
            position,
            anchor,
            Shape(*(column[i, j] for column in self.shapes)),
            jnp.exp(log_lam) * total,
            jnp.broadcast_to(self.term.load(weights), (len(weights), len(anchor))),
            self.loss.load(weights, anchor, eta),
        )

    def objective(self, delta: Any, loaded: Loaded) -> Any:
        # A norm has no derivative at zero, where the blocks leave many terms, and there is no need
        # for one: a term stays there under any small change of the parameters.
        fit = jax.lax.stop_gradient(loaded.anchor + delta)
        values, back = jax.vjp(lambda at: self.term.total(at, loaded.scales), fit)
        slopes = jnp.where(fit == 0, 0, back(jnp.ones_like(values))[0])
        penalty = values + (slopes * (delta - jax.lax.stop_gradient(delta))).sum(axis=1)
        return self.loss.value(delta, loaded.loss) + loaded.lam * penalty

    def first_order(self, loaded: Loaded) -> Any:
        return self._start(loaded)[1]

    def anchored(self, parameters: Any, loaded: Loaded) -> Any:
        """From the first-order map, each block steps along the weighted score.

        A small network sets its step size, its ADMM penalty and how far it looks ahead.
        """

        def block(carried: Any, layer: Any) -> Any:
            state, move, last_move = carried
            length, gap = _size(move), _size(state[0] - state[1])
            controls = controls_of(
                layer,
                loaded.position,
                jnp.tanh(jnp.log(length) / 4 + 1),
                jnp.tanh(jnp.log(gap / length) / 2),
                (move * last_move).mean(axis=1, keepdims=True) / (length * _size(last_move)),
            )
            log_step, log_rho, ahead = jnp.split(controls, 3, axis=1)
            score = self._score(state[0] + ahead * move, loaded)
            after = self._stepped(state, score, loaded, jnp.exp(log_step), jnp.exp(log_rho))
            return (after, after[0] - state[0], move), None

        still = jnp.zeros_like(loaded.scales)
        return jax.lax.scan(block, (self._start(loaded), still, still), parameters)[0][0][1]

    def _score(self, delta: Any, loaded: Loaded) -> Any:
        return jax.grad(lambda at: self.loss.value(at, loaded.loss).sum())(delta)

    def _start(self, loaded: Loaded) -> Any:
        """ADMM's state near the minimum of the loss's normal approximation."""
        origin = jnp.zeros_like(loaded.scales)
        score = self._score(origin, loaded)

        def step(_: Any, state: Any) -> Any:
            slope = score + state[0] @ loaded.shape.hessian
            return self._stepped(state, slope, loaded, 1.0, jnp.ones_like(origin[:, :1]))

        state = origin, origin, -score * (loaded.scales > 0)
        return jax.lax.fori_loop(0, _FIRST_ORDER_STEPS, step, state)

    def _stepped(self, state: Any, score: Any, loaded: Loaded, size: Any, rho_scale: Any) -> Any:
        """The loss's copy of δ, the penalty's copy and their multiplier, after one step."""
        (smooth, sparse, dual), (_, vectors, shares, rho) = state, loaded.shape
        rho, scales = rho * rho_scale / size, loaded.scales
        rhos = rho * jax.vmap(lambda own: metric_of(self.term, own)[1])(scales)
        along = (score + dual + rhos * (smooth - sparse)) @ vectors
        smooth = smooth - size * (along / (shares + rho_scale * (1 - shares))) @ vectors.T
        target = smooth + dual / jnp.where(rhos > 0, rhos, 1)
        fit = jax.vmap(lambda *own: prox(self.term, *own))(
            scales, loaded.lam / rho[:, 0], loaded.anchor + target
        )
        sparse = fit.astype(target.dtype) - loaded.anchor
        return smooth, sparse, rhos * (target - sparse)


def _size(vectors: Any) -> Any:
    return jnp.sqrt(jnp.mean(vectors**2, axis=1, keepdims=True) + _TINY)
