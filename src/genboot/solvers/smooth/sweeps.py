"""The quick path for a block of replicates: L-BFGS with two remembered steps and no line search.

In whitened coordinates every replicate's Hessian is near the identity, so about ten sweeps do, and
a sweep is two matrix products around one fused pass. Whatever does not settle is left to Newton.
Vectors here are (p, B), so that each replicate's small sums vectorise across the block.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from genboot.solvers.smooth.rows import SeparateRows
from genboot.solvers.smooth.surface import Surface
from genboot.solvers.xla import compiled

_MAX_SWEEPS = 100
_CHUNK = 8192
_LEAST_CURVATURE = 0.01  # separation takes a replicate's curvature towards 0


class _Pair(NamedTuple):
    """A step, the change in the gradient over it, and the inverse of their product."""

    move: Any
    change: Any
    weight: Any


class _State(NamedTuple):
    sweep: Any
    position: Any
    move: Any
    gradient: Any
    older: _Pair
    curvature: Any  # the least seen; 0 once a replicate has settled or been given up
    settled: Any


@compiled
def sweep(surface: Surface, weights: Any, start: Any, root: Any, tolerance: Any) -> Any:
    """Return δ (B, p), and each replicate's last gradient's length, and whether it settled.

    All set out from `start` (p,). `root` is the symmetric inverse root of the Hessian to assume,
    and steps are taken in the coordinates that it whitens.
    """
    gradient_at = _gradient_function(surface, weights.astype(start.dtype))
    # XLA's sums down columns are ten times slower than this product, which it must not simplify.
    summing = jax.lax.optimization_barrier(jnp.ones_like(start))

    def dot(first: Any, second: Any) -> Any:
        return summing @ (first * second)

    def inverse_hessian(vector: Any, pair: _Pair, *older: _Pair) -> Any:
        share = pair.weight * dot(pair.move, vector)
        vector = vector - share * pair.change
        if older:
            vector = inverse_hessian(vector, *older)
        return vector + (share - pair.weight * dot(pair.change, vector)) * pair.move

    def delta(position: Any) -> Any:
        return start + position.T @ root

    def advance(state: _State) -> _State:
        # Left to itself, XLA would transpose the large operands in place of these small ones.
        barrier = jax.lax.optimization_barrier
        gradient = root @ barrier(gradient_at(barrier(delta(state.position)))).T
        change, begun = gradient - state.gradient, state.sweep > 0
        product = dot(state.move, change)
        newer = _Pair(state.move, change, jnp.where(begun, 1 / product, 0))
        along = jnp.where(begun, product / dot(state.move, state.move), 1)
        curvature = jnp.minimum(state.curvature, along)
        sound = curvature > _LEAST_CURVATURE
        # The distance left is at most the gradient over the least curvature.
        settled = sound & (dot(gradient, gradient) <= (tolerance * curvature) ** 2)
        move = jnp.where(sound, -inverse_hessian(gradient, newer, state.older), 0)
        return _State(
            state.sweep + 1,
            state.position + move,
            move,
            gradient,
            newer,
            jnp.where(sound & ~settled, curvature, 0),
            state.settled | settled,
        )

    zeros = jnp.zeros((len(start), len(weights)), start.dtype)
    nothing = _Pair(zeros, zeros, zeros[0])
    final = jax.lax.while_loop(
        lambda state: (state.curvature.max() > 0) & (state.sweep < _MAX_SWEEPS),
        advance,
        _State(0, zeros, zeros, zeros, nothing, zeros[0] + 1, zeros[0] > 0),
    )
    return delta(final.position), jnp.sqrt(dot(final.gradient, final.gradient)), final.settled


def _gradient_function(surface: Surface, weights: Any) -> Callable[[Any], Any]:
    """On large data, sum over chunks of rows that stay in cache.

    Adding those in float64 also keeps sorted rows, whose partial sums are large, accurate.
    """
    rows, n = surface.rows, weights.shape[1]
    if n <= 2 * _CHUNK or surface.penalty is not None or not isinstance(rows, SeparateRows):
        return partial(surface.gradient, loaded=surface.load(weights))
    scale = surface.weights.sum() / (weights @ surface.weights)
    n_chunks = -(-n // _CHUNK)
    size = -(-n // n_chunks // 16) * 16

    def gradient(delta: Any) -> Any:
        def add(chunk: Any, total: Any) -> Any:
            first = jnp.minimum(chunk * size, n - size)
            pick = partial(jax.lax.dynamic_slice_in_dim, start_index=first, slice_size=size)
            # The last chunk overlaps the one before, and must not count those rows again.
            own = jnp.where(first + jnp.arange(size) >= chunk * size, pick(surface.weights), 0)
            part, shares = rows.taken(pick), pick(weights, axis=1) * own
            return total + jax.grad(lambda at: part.total(at, shares, surface.eta).sum())(delta)

        total = jax.lax.fori_loop(0, n_chunks, add, jnp.zeros(delta.shape, jnp.float64))
        return total.astype(delta.dtype) * scale[:, None]

    return gradient
