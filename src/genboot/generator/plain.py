"""The two networks of Shin, Wang and Liu (2024), which see only the weights, λ and η.

Each gives a move δ from the full-data fit. `spread` is the typical distance of a weight from 1. It
scales the inputs, and the output too, since a fit moves about that many standard errors.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from genboot.arrays import Array

_WIDTH = 128


def initial_mlp(
    rng: np.random.Generator, m: int, p: int, spread: float, width: int | None, depth: int | None
) -> dict[str, Array]:
    """GELU layers with skips between them. The last is zero, so it starts at the full fit."""
    width, depth = width or _WIDTH, depth or 3
    return {
        "spread": np.array([spread, spread]),
        "first": rng.normal(0, 0.2, (m, width)),
        "position": rng.normal(0, 2, (2, width)),
        "hidden": rng.normal(size=(depth - 1, width, width)),
        "bias": rng.normal(size=(depth, width)) * (np.arange(depth) == 0)[:, None] / 2,
        "output": np.zeros((width, p)),
        "output_bias": np.zeros(p),
    }


def initial_wm_mlp(
    rng: np.random.Generator,
    factors: tuple[Array, Array] | None,
    m: int,
    p: int,
    spread: float,
    width: int | None,
    depth: int | None,
) -> dict[str, Array]:
    """Layers that each add `Σ_i w_i h_i(δ)` to the output of a plain network.

    `factors` are each unit's score s and the vector a of its Hessian `a aᵀ`. With them, h sets out
    as the unit's gradient `s + a aᵀ δ`, so that a layer has the shape of a Newton step.
    """
    parameters, depth = initial_mlp(rng, m, p, spread, width, 1 if factors else 3), depth or 4
    scores, directions = factors or (np.zeros((m, p)), rng.normal(0, 0.1 * m**-0.5, (m, p)))
    parameters["spread"][1] *= 0.02 if factors else 1
    return parameters | {
        "scores": scores * m**0.5,
        "directions": directions * m**0.5,
        "gates": np.zeros((2, m)),
        "rates": np.tile([[0.8], [0.1]], (depth, 1, p)),
    }


def forward(parameters: dict[str, Any], weights: Any, position: Any) -> Any:
    """δ (B, p) for weights (B, m) of mean 1."""
    if "input" in parameters:
        return _format_1(parameters, weights, position.sum())
    m, width = parameters["first"].shape
    spread, size = jax.lax.stop_gradient(parameters["spread"])
    first = (weights - 1) @ parameters["first"] / (spread * m**0.5)
    hidden = jax.nn.gelu(first + position @ parameters["position"] + parameters["bias"][0])
    for matrix, bias in zip(parameters["hidden"], parameters["bias"][1:], strict=True):
        hidden += jax.nn.gelu(hidden @ matrix / width**0.5 + bias)
    delta = size * (hidden @ parameters["output"] / width**0.5 + parameters["output_bias"])
    if "gates" not in parameters:
        return delta
    directions, (odd, even) = parameters["directions"] / m**0.5, parameters["gates"]
    score = (weights - 1) @ parameters["scores"] / m**0.5

    def layer(state: Any, rates: Any) -> Any:
        at, move = state
        along = at @ directions.T
        bent = jnp.tanh(along * (m / len(delta.T)) ** 0.5 / 3)
        gated = weights * along * (1 + bent * (odd + even * bent))
        move = rates[1] * move - rates[0] * (score + gated @ directions)
        return (at + move, move), None

    return delta + jax.lax.scan(layer, (-score, 0 * delta), parameters["rates"])[0][0]


def _format_1(layers: dict[str, Any], weights: Any, position: Any) -> Any:
    """The networks that files of format 1 hold."""
    first = (weights - 1) @ layers["input"] + position * layers["position"]
    hidden = jax.nn.relu(first + layers["bias"][0])
    for matrix, bias in zip(layers["hidden"], layers["bias"][1:], strict=True):
        hidden += jax.nn.relu(hidden @ matrix + bias)
    delta = hidden @ layers["output"] + layers["output_bias"]
    if "gate" in layers:
        gates = 1 + hidden @ layers["gate"] / len(layers["gate"]) ** 0.5
        delta += ((weights - 1) * gates) @ layers["gated_output"]
    return delta
