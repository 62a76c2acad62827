"""The anchored network's blocks: each turns the weighted score at its guess into a step."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from genboot.arrays import Array

_FEATURES = 6
_HIDDEN = 16
_TINY = 1e-10


def initial_steps(rng: np.random.Generator, n_blocks: int, p: int) -> dict[str, Array]:
    """Parameters that make plain secant steps, until training finds better ones."""
    return {
        "features": rng.normal(0, _FEATURES**-0.5, (n_blocks, _FEATURES, _HIDDEN)),
        "controls": np.zeros((n_blocks, _HIDDEN, 3)),
        "bias": np.zeros((n_blocks, 3)),
        "score_in": rng.normal(0, 1, (n_blocks, p, _HIDDEN)),
        "score_out": np.zeros((n_blocks, _HIDDEN, p)),
    }


def take_steps(
    parameters: dict[str, Any], score: Callable[[Any], Any], first_score: Any, position: Any
) -> Any:
    """Run the blocks from δ = 0, where the score is `first_score` (B, p)."""

    def block(state: Any, layer: dict[str, Any]) -> Any:
        delta, move, previous = state
        gradient = score(delta)
        change = gradient - previous
        size, length = jnp.sqrt(_dot(gradient, gradient)), jnp.sqrt(_dot(move, move))
        secant = jnp.clip(_dot(move, change) / _dot(change, change), 0.1, 5.0)
        features = [
            jnp.log(secant),
            _dot(gradient, move) / (size * length),
            _dot(gradient, previous) / (size * jnp.sqrt(_dot(previous, previous))),
            jnp.log(size / length) + 1,
            jnp.log(size) / 4,
            jnp.full_like(size, position),
        ]
        hidden = jnp.tanh(jnp.concatenate(features, axis=1) @ layer["features"])
        step_size, momentum, turn = jnp.split(
            hidden @ layer["controls"] / 4 + layer["bias"], 3, axis=1
        )
        correction = jnp.tanh(gradient / size @ layer["score_in"]) @ layer["score_out"]
        correction *= (1 + turn) / (_HIDDEN * delta.shape[1]) ** 0.5
        move = (
            size * (momentum * move / length + correction) - secant * jnp.exp(step_size) * gradient
        )
        return (delta + move, move, gradient), None

    return jax.lax.scan(block, (-first_score, -first_score, first_score), parameters)[0][0]


def _dot(first: Any, second: Any) -> Any:
    return (first * second).sum(axis=1, keepdims=True) + _TINY
