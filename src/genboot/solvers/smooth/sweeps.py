"""The quick path for a block of replicates: gradient steps with Barzilai–Borwein lengths.

In whitened coordinates every replicate's Hessian is near the identity, so a dozen sweeps do, and a
sweep is two matrix products around one fused pass. Whatever does not settle is left to Newton.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from genboot.solvers.smooth.surface import Surface
from genboot.solvers.xla import compiled

_MAX_SWEEPS = 120
_LONGEST_STEP = 60.0  # a step's length is the inverse of a curvature; separation makes it soar


class _State(NamedTuple):
    sweep: Any
    delta: Any
    move: Any
    gradient: Any
    direction: Any
    longest: Any
    residual: Any
    active: Any


@compiled
def sweep(surface: Surface, weights: Any, start: Any, inverse_hessian: Any, tolerance: Any) -> Any:
    """Return δ (B, p), and each replicate's last gradient's length: infinite unless it settled."""
    loaded = surface.load(weights.astype(start.dtype))

    def advance(state: _State) -> _State:
        gradient = surface.gradient(state.delta, loaded)
        direction = gradient @ inverse_hessian
        change = gradient - state.gradient
        secant = _dot(state.move, change) / _dot(change, direction - state.direction)
        length = jnp.where(state.sweep == 0, 1, secant)
        longest = jnp.maximum(state.longest, length)
        sound = state.active & (length > 0) & (longest < _LONGEST_STEP)
        # The distance left is at most the gradient over the least curvature.
        residual = jnp.sqrt(_dot(direction, direction))
        settled = sound & (residual * longest <= tolerance)
        move = jnp.where(sound[:, None], -length[:, None] * direction, 0)
        return _State(
            state.sweep + 1,
            state.delta + move,
            move,
            gradient,
            direction,
            longest,
            jnp.where(settled, residual, state.residual),
            sound & ~settled,
        )

    zeros, ones = jnp.zeros_like(start), jnp.ones(len(start), start.dtype)
    final = jax.lax.while_loop(
        lambda state: state.active.any() & (state.sweep < _MAX_SWEEPS),
        advance,
        _State(0, start, zeros, zeros, zeros, ones, ones * jnp.inf, ones > 0),
    )
    return final.delta, final.residual


def _dot(first: Any, second: Any) -> Any:
    return (first * second).sum(axis=-1)
