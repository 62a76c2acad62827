"""The quick path for a block of replicates: L-BFGS (Nocedal 1980) with no line search.

It remembers two steps. In whitened coordinates every replicate's Hessian is near the identity, so
about ten iterations do, and each is two matrix products around one fused pass. Whatever does not
settle is left to Newton. Vectors here are (p, B), so that small sums vectorise across the block.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from genboot.arrays import Array
from genboot.solvers.parallel import block_size
from genboot.solvers.smooth.objective import Objective
from genboot.solvers.smooth.secant import LEAST_CURVATURE, MAX_ITERATIONS, secant_step
from genboot.xla import compiled, device_batch, fetched, jax, jnp, padded, widened

_CHUNK = 8192


class _Pair(NamedTuple):
    """A step, the change in the gradient over it, and the inverse of their product."""

    move: Any
    change: Any
    weight: Any


class _State(NamedTuple):
    position: Any
    move: Any
    gradient: Any
    older: _Pair
    curvature: Any  # the least seen; 0 once a replicate has settled or been given up
    settled: Any


def lbfgs(
    objective: Objective, weights: Array, tolerance: Array, starts: Array | None = None
) -> tuple[Array, Array, Array]:
    """Return δ (B, p), and each replicate's last gradient's length, and whether it settled.

    Replicates set out from `starts` (B, p) or from 0, and work in the precision of `tolerance`.
    A block takes as long as its slowest member, so each stops early, and a last block finishes
    what they all left. The objective may be padded beyond the weights (B, n).
    """
    count, n = len(weights), len(objective.weights)
    size = batch_size(objective)
    blocks = [np.s_[first : first + size] for first in range(0, count, size)]
    fresh, parts = _fresh(len(objective.centre), size, tolerance.dtype), []
    left = size // len(blocks) if len(blocks) > 2 else 0
    for block in blocks:
        if starts is not None:
            position = np.array(padded(starts[block], size).T, tolerance.dtype, order="C")
            fresh = fresh._replace(position=position)
        own = widened(padded(weights[block], size), n)
        parts.append(_iterate.started(objective, own, tolerance, fresh, 0, left))
    parts = fetched(parts)
    state = jax.tree.map(lambda *leaves: np.concatenate(leaves, axis=-1)[..., :count], *parts)
    if left and len(slow := np.flatnonzero(state.curvature > 0)):
        picks = padded(slow[:size], size)  # more than fit only if blocks ran out of iterations
        unfinished = jax.tree.map(lambda leaf: leaf.take(picks, axis=-1), state)
        finished = _iterate(objective, widened(weights[picks], n), tolerance, unfinished, 1, 0)
        for field in ("position", "gradient", "settled"):
            getattr(state, field)[..., picks] = getattr(finished, field)
    lengths = np.sqrt(np.einsum("ij,ij->j", state.gradient, state.gradient))
    return state.position.T, lengths, state.settled


def compile_ahead(objective: Objective) -> None:
    """Begin to compile the float32 iterations for objectives of this one's shape, once padded."""

    def outline(*shape: int) -> Any:
        return jax.ShapeDtypeStruct(shape, np.float32)

    objective = objective.padded()
    n, size = len(objective.weights), batch_size(objective)
    outlined = jax.tree.map(lambda leaf: outline(*leaf.shape), objective)
    fresh = _fresh(len(objective.centre), size, np.float32)
    _iterate.executable(outlined, outline(size, n), outline(), fresh, 0, 0)


def batch_size(objective: Objective) -> int:
    """Replicates that are solved together: on a CPU, few enough to stay in cache."""
    n, doublings = len(objective.weights), objective.doublings
    return device_batch(max(16, block_size(n, 2**16) >> doublings), n << doublings // 2)


def _fresh(p: int, size: int, dtype: Any) -> _State:
    zeros = np.zeros((p, size), dtype)
    return _State(zeros, zeros, zeros, _Pair(zeros, zeros, zeros[0]), zeros[0] + 1, zeros[0] > 0)


@compiled
def _iterate(
    objective: Objective, weights: Any, tolerance: Any, state: _State, done: Any, left: Any
) -> _State:
    """Go on from `done` iterations, until no more than `left` replicates are still moving."""
    gradient_at = _gradient_function(objective, weights.astype(tolerance.dtype))

    def advance(carried: tuple[Any, _State]) -> tuple[Any, _State]:
        count, state = carried
        # Left to itself, XLA would transpose the large operands in place of these small ones.
        barrier = jax.lax.optimization_barrier
        gradient = barrier(gradient_at(barrier(state.position.T))).T
        return count + 1, _stepped(state, gradient, count > 0, tolerance)

    def unfinished(carried: tuple[Any, _State]) -> Any:
        count, state = carried
        return ((state.curvature > 0).sum() > left) & (count < MAX_ITERATIONS)

    return jax.lax.while_loop(unfinished, advance, (done, state))[1]


def _stepped(state: _State, gradient: Any, begun: Any, tolerance: Any) -> _State:
    """One step. One kernel finds all its inner products, which is a third quicker to compile."""
    g, s, y, (s0, y0, weight0) = gradient, state.move, gradient - state.gradient, state.older
    gg, sg, yg, s0g, y0g, ss, sy, yy, s0y, y0y, y0y0 = _column_sums(
        g * g, s * g, y * g, s0 * g, y0 * g, s * s, s * y, y * y, s0 * y, y0 * y, y0 * y0
    )
    weight = jnp.where(begun, 1 / sy, 0)
    on_y, on_y0, on_s0, on_s = secant_step(weight, weight0, sg, yg, s0g, y0g, yy, s0y, y0y, y0y0)
    move = on_y * y + on_y0 * y0 - on_s0 * s0 - on_s * s - g

    curvature = jnp.minimum(state.curvature, jnp.where(begun, sy / ss, 1))
    sound = curvature > LEAST_CURVATURE
    # The distance left is at most the gradient over the least curvature.
    settled = sound & (gg <= (tolerance * curvature) ** 2)
    move = jnp.where(sound, move, 0)
    return _State(
        state.position + move,
        move,
        gradient,
        _Pair(s, y, weight),
        jnp.where(sound & ~settled, curvature, 0),
        state.settled | settled,
    )


def _column_sums(*arrays: Any) -> Any:
    zeros = (np.zeros((), arrays[0].dtype),) * len(arrays)
    return jax.lax.reduce(arrays, zeros, lambda a, b: tuple(map(jnp.add, a, b)), (0,))


def _gradient_function(objective: Objective, weights: Any) -> Callable[[Any], Any]:
    """On large data, sum over chunks of rows that stay in cache.

    Adding those in float64 also keeps sorted rows, whose partial sums are large, accurate.
    """
    rows, n = objective.losses, weights.shape[1]
    if n <= 2 * _CHUNK or not objective.separable:
        return partial(objective.gradient, loaded=objective.load(weights))
    scale = objective.weights.sum() / (weights @ objective.weights)
    n_chunks = -(-n // _CHUNK)
    size = -(-n // n_chunks // 16) * 16

    def gradient(delta: Any) -> Any:
        def add(chunk: Any, total: Any) -> Any:
            first = jnp.minimum(chunk * size, n - size)
            pick = partial(jax.lax.dynamic_slice_in_dim, start_index=first, slice_size=size)
            # The last chunk overlaps the one before, and must not count those rows again.
            own = jnp.where(first + jnp.arange(size) >= chunk * size, pick(objective.weights), 0)
            part, shares = rows.taken(pick), pick(weights, axis=1) * own
            return total + jax.grad(lambda at: part.total(at, shares, objective.eta).sum())(delta)

        total = jax.lax.fori_loop(0, n_chunks, add, jnp.zeros(delta.shape, jnp.float64))
        return total.astype(delta.dtype) * scale[:, None]

    return gradient
