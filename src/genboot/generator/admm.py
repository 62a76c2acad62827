"""The generator's task for any loss and any penalty that has a proximal step.

Its blocks are learned steps of linearised ADMM (Boyd, Parikh, Chu, Peleato and Eckstein 2011). Each
ends in the penalty's `prox`, so zeros are exact. Coefficients are in standard errors, and δ is
their distance from the full fit at the same λ and η, as interpolated between knots.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from genboot.arrays import Array
from genboot.generator.lasso import anchor_at
from genboot.generator.quantile import damped
from genboot.solvers.proximal.step import metric_of, prox
from genboot.solvers.smooth.objective import Objective
from genboot.solvers.smooth.penalty_term import PenaltyTerm
from genboot.xla import pytree

_FEATURES, _HIDDEN = 5, 8
_FIRST_ORDER_STEPS = 12
_TINY = 1e-12


def anchor_of(anchors: Any, position: Any) -> Any:
    """Interpolate anchors (λ, η, p) exactly, at a float32 position (2,)."""
    return anchor_at(anchor_at(anchors, position[0]), position[1])


def initial_blocks(rng: np.random.Generator, step_sizes: Array) -> dict[str, Array]:
    """Parameters that make plain steps of these sizes, until training finds better ones."""
    count = len(step_sizes)
    return {
        "features": rng.normal(0, _FEATURES**-0.5, (count, _FEATURES, _HIDDEN)),
        "controls": np.zeros((count, _HIDDEN, 4)),
        "bias": np.outer(np.log(step_sizes), [1, 0, 0, 0]),
    }


@pytree()
@dataclass(frozen=True)
class SmoothLoss:
    """A loss whose score is its gradient."""

    objective: Objective

    def load(self, weights: Any, anchor: Any, eta: Any) -> Any:
        return replace(self.objective, eta=eta), self.objective.losses.load(weights), anchor

    def value(self, delta: Any, loaded: Any) -> Any:
        objective, weights, anchor = loaded
        return objective.losses.total(anchor + delta, weights, objective.eta)

    def score(self, delta: Any, loaded: Any, memory: Any, sharpness: Any) -> tuple[Any, Any]:
        return jax.grad(lambda at: self.value(at, loaded).sum())(delta), memory


@pytree()
@dataclass(frozen=True)
class CheckLoss:
    """The check loss, on rows that are scaled so that each fitted value's error is about 1.

    Its score is smoothed about the last block's, as in `QuantileTask`. So the blocks are steps of
    the primal–dual method of Chambolle and Pock (2011), and the exact fit is a fixed point.
    """

    rows: Any
    response: Any
    lengths: Any

    def load(self, weights: Any, anchor: Any, eta: Any) -> Any:
        # A heavy row's side changes more slowly, so that all the others' can change faster.
        pace = 1.2 / jnp.maximum(weights / weights.mean(axis=1, keepdims=True), 0.3)
        return weights * self.lengths, self.response - self.rows @ anchor, eta, pace

    def value(self, delta: Any, loaded: Any) -> Any:
        weights, residuals, tau, _ = loaded
        moves = delta @ self.rows.T
        return -(weights * (tau * moves + jnp.minimum(residuals - moves, 0))).sum(axis=1)

    def score(self, delta: Any, loaded: Any, memory: Any, sharpness: Any) -> tuple[Any, Any]:
        """`memory` is each row's side of the fit, from −1/2 to 1/2."""
        weights, residuals, tau, pace = loaded
        sides = jnp.clip(memory + sharpness * pace * (residuals - delta @ self.rows.T), -0.5, 0.5)
        return -(weights * (sides + tau - 0.5)) @ self.rows, sides


class Shape(NamedTuple):
    """The loss around the full fit at one knot, or at all of them (λ, η, ...).

    Attributes:
        vectors: (p, p) V, with `Vᵀ (H + ρM) V = I`, for the penalty's metric M.
        shares: (p,) the diagonal `Vᵀ H V`.
        rho: A good ADMM penalty, from which the blocks learn their own.
        sharpness: The inverse of a fitted value's standard error.
    """

    hessian: Any
    vectors: Any
    shares: Any
    rho: Any
    sharpness: Any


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
        weights: (n,) the model's own, scaled to give the loss a curvature of about 1.
        anchors: (λ, η, p) full-data fits at evenly spaced positions.
        ends: (2, 2) log λ and η, at positions −1 and 1.
    """

    loss: SmoothLoss | CheckLoss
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
        return self._start(loaded)[0][1]

    def anchored(self, parameters: Any, loaded: Loaded) -> Any:
        """From the first-order map, each block steps along the weighted score.

        A small network sets its step size, its ADMM penalty, how far it looks ahead, and how
        sharply it smooths a check loss.
        """
        shape = loaded.shape

        def block(carried: Any, layer: Any) -> Any:
            state, move, last_move, memory = carried
            length, gap = _size(move), _size(state[0] - state[1])
            features = [
                *(jnp.full_like(length, place) for place in loaded.position),
                jnp.tanh(jnp.log(length) / 4 + 1),
                jnp.tanh(jnp.log(gap / length) / 2),
                (move * last_move).mean(axis=1, keepdims=True) / (length * _size(last_move)),
            ]
            hidden = jnp.tanh(jax.lax.stop_gradient(jnp.hstack(features)) @ layer["features"])
            controls = hidden @ layer["controls"] / 4 + layer["bias"]
            log_step, log_rho, ahead, log_sharpness = jnp.split(controls, 4, axis=1)
            sharpness = shape.sharpness * jnp.exp(log_sharpness - log_step)
            look = state[0] + (0.15 + ahead) * move
            score, memory = self.loss.score(look, loaded.loss, memory, sharpness)
            after = self._stepped(state, score, loaded, jnp.exp(log_step), jnp.exp(log_rho))
            return jax.tree.map(damped, (after, after[0] - state[0], move, memory)), None

        state, memory = self._start(loaded)
        still = jnp.zeros_like(state[0])
        return jax.lax.scan(block, (state, still, still, memory), parameters)[0][0][1]

    def _start(self, loaded: Loaded) -> tuple[Any, Any]:
        """ADMM's state near the minimum of the loss's normal approximation, and the memory."""
        origin = jnp.zeros_like(loaded.scales)
        score, memory = self.loss.score(origin, loaded.loss, origin[:, :1], loaded.shape.sharpness)

        def step(_: Any, state: Any) -> Any:
            slope = score + state[0] @ loaded.shape.hessian
            return self._stepped(state, slope, loaded, 1.0, jnp.ones_like(origin[:, :1]))

        state = origin, origin, -score * (loaded.scales > 0)
        return jax.lax.fori_loop(0, _FIRST_ORDER_STEPS, step, state), memory

    def _stepped(self, state: Any, score: Any, loaded: Loaded, size: Any, stiffness: Any) -> Any:
        """The loss's copy of δ, the penalty's copy and their multiplier, after one step."""
        (smooth, sparse, dual), (_, vectors, shares, rho, _) = state, loaded.shape
        rho, scales = rho * stiffness / size, loaded.scales
        pull = rho * jax.vmap(lambda own: metric_of(self.term, own)[1])(scales)
        along = (score + dual + pull * (smooth - sparse)) @ vectors
        smooth = smooth - size * (along / (shares + stiffness * (1 - shares))) @ vectors.T
        target = smooth + dual / jnp.where(pull > 0, pull, 1)
        fit = jax.vmap(lambda *own: prox(self.term, *own))(
            scales, loaded.lam / rho[:, 0], loaded.anchor + target
        )
        sparse = fit.astype(target.dtype) - loaded.anchor
        return smooth, sparse, pull * (target - sparse)


def _size(vectors: Any) -> Any:
    return jnp.sqrt(jnp.mean(vectors**2, axis=1, keepdims=True) + _TINY)
