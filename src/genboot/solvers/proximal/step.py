"""The proximal Newton step (Lee, Sun and Saunders 2014), which needs only the penalty's `prox`.

It minimises `gᵀd + dᵀHd / 2 + λ u(δ + d)` by an augmented Lagrangian, whose subproblems are solved
by semismooth Newton (Li, Sun and Toh 2018). Unlike a first-order method, that is hardly slowed by
correlated columns.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.solvers.smooth.penalty_term import PenaltyTerm
from genboot.xla import compiled, in_blocks, jax, jnp

_TOLERANCE = 1e-9  # in standard errors
_MAX_ITERATIONS = 300
_LARGEST_SIGMA = 1e9


@dataclass(frozen=True)
class ProxSteps:
    """What the proximal solver asks of a penalty. Scales, δ and gradients are (B, p)."""

    term: PenaltyTerm

    def values(self, scales: Array, delta: Array) -> Array:
        """(B,). Rounding can leave δ just outside a constraint, where the penalty is infinite."""
        inside, values = self._in_blocks(shrunk, 1e-100, scales, delta)
        return np.where(np.isclose(inside, delta, 1e-9, 1e-9).all(axis=1), values, np.inf)

    def inside(self, scales: Array, delta: Array) -> Array:
        """The nearest δ in the penalty's domain."""
        return self._in_blocks(shrunk, 1e-100, scales, delta)[0]

    def least_lambda(self, scales: Array, null: Array, gradient: Array, high: float) -> float:
        """The least λ at which `null`, the fit at `high`, is still a fixed point."""
        low = 1e-12 * high
        if not self.term.traced.separable:
            gradient = gradient * (scales.max() / np.where(scales > 0, scales, np.inf)) ** 2
        while high > low * (1 + 1e-7):
            middle = np.sqrt(low * high)
            moved = self._in_blocks(shrunk, middle, scales, null - gradient)[0]
            low, high = (low, middle) if np.allclose(moved, null, 1e-9, 1e-7) else (middle, high)
        return high

    def minima(
        self, lam: float, scales: Array, hessians: Array, gradients: Array, delta: Array
    ) -> tuple[Array, Array]:
        """Where each penalised quadratic model is least, and whether that was reached."""
        return self._in_blocks(model_minima, lam, scales, hessians, gradients, delta)

    def _in_blocks(self, function: Any, size: float, *stacks: Array) -> Any:
        count = int(np.clip(2**12 // len(self.term.scales) ** 2, 1, 32))
        return in_blocks(partial(function, self.term, np.float64(size)), count, *stacks)


def metric_of(term: PenaltyTerm, scales: Any) -> tuple[Any, Any]:
    """The step for `prox` that goes with a unit step in δ, and the metric in δ that it implies."""
    step = jnp.where(scales > 0, scales**2, 1) if term.traced.separable else (scales**2).max()
    return step, scales**2 / jnp.maximum(step, 1e-300)


def prox(term: PenaltyTerm, scales: Any, size: Any, delta: Any) -> Any:
    """The penalty's own proximal step, in the coordinates δ. It sees `scales · δ`."""
    moved = term.traced.penalty.prox(scales * delta, size * metric_of(term, scales)[0])
    return jnp.where(scales > 0, moved / jnp.where(scales > 0, scales, 1), delta)


@compiled
def shrunk(term: PenaltyTerm, size: Any, scales: Any, delta: Any) -> Any:
    """The proximal steps of `size · u` from δ (B, p), and the penalty's values there."""
    moved = jax.vmap(partial(prox, term), (0, None, 0))(scales, size, delta)
    return moved, term.total(moved, scales)


@compiled
def model_minima(term: PenaltyTerm, lam: Any, *stacks: Any) -> Any:
    """For stacks of scales, Hessians, gradients and δ: each minimum, and whether it was reached."""
    return jax.vmap(partial(_model_minimum, term, lam))(*stacks)


def _model_minimum(term: PenaltyTerm, lam: Any, scales: Any, H: Any, g: Any, start: Any) -> Any:
    metric = metric_of(term, scales)[1]
    inverse = jnp.where(metric > 0, 1 / metric, 0)

    def envelope_at(x: Any, multiplier: Any, sigma: Any) -> tuple[Any, Any]:
        """The gradient of the penalty's Moreau envelope, and the proximal point."""
        shifted = x + inverse * multiplier / sigma
        z = prox(term, scales, lam / sigma, shifted)
        return sigma * metric * (shifted - z), z

    def iterate(state: Any) -> Any:
        count, x, _, multiplier, sigma, _ = state
        envelope = partial(envelope_at, multiplier=multiplier, sigma=sigma)
        smooth = g + H @ (x - start)
        curvature = jnp.nan_to_num(jax.jacfwd(lambda at: envelope(at)[1])(x))
        curvature = H + sigma * metric[:, None] * (jnp.eye(len(x)) - curvature)
        residual = smooth + envelope(x)[0]
        move = -jax.scipy.linalg.solve(curvature, residual, assume_a="pos")
        change = H @ move
        length = _line_search(
            lambda t: move @ (smooth + t * change + envelope(x + t * move)[0]), move @ residual
        )
        x = x + length * move
        slope, z = envelope(x)
        error, gap = jnp.abs(smooth + length * change + slope).max(), jnp.abs(x - z).max()
        rounding = _TOLERANCE + 1e-15 * (1e3 + sigma) * jnp.abs(metric * x).max()
        solved = error <= 0.1 * gap + rounding  # the subproblem, so the multiplier can move
        multiplier = jnp.where(solved, slope, multiplier)
        sigma = jnp.where(solved, jnp.minimum(30 * sigma, _LARGEST_SIGMA), sigma)
        return (
            count + 1,
            x,
            z,
            multiplier,
            sigma,
            solved & (gap <= _TOLERANCE + 1e-12 * abs(x).max()),
        )

    def unfinished(state: Any) -> Any:
        count, x, *_, done = state
        return ~done & (count < _MAX_ITERATIONS) & jnp.isfinite(x).all()

    state = (0, start, start, -g * (metric > 0), jnp.ones(()), False)
    _, _, z, _, _, done = jax.lax.while_loop(unfinished, iterate, state)
    return z, done


def _line_search(slope: Any, first: Any) -> Any:
    """Bisect for a length up to 1 at which a convex function's slope is near 0."""

    def halve(state: Any) -> Any:
        count, low, high, length, value = state
        low, high = jnp.where(value < 0, length, low), jnp.where(value < 0, high, length)
        return count + 1, low, high, (low + high) / 2, slope((low + high) / 2)

    def unfinished(state: Any) -> Any:
        count, *_, value = state
        return (jnp.where(count > 0, abs(value), value) > 0.01 * abs(first)) & (count < 50)

    return jax.lax.while_loop(unfinished, halve, (0, 0.0, 1.0, 1.0, slope(1.0)))[3]
