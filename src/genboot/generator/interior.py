"""The generator's task for the check loss with an elastic net.

First-order blocks close in on a vertex too slowly for the audit of a term that few replicates
select. So these are learned Newton steps along the central path of `solvers.interior_point`.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_factor, cho_solve

from genboot.arrays import Array
from genboot.generator.admm import AdmmTask, Loaded, controls_of
from genboot.solvers.interior_point import shift_to_middle, stepped
from genboot.xla import pytree

_LAST_GAP = 1e-6  # a row's least share of the duality gap that float32 can follow


@pytree()
@dataclass(frozen=True)
class CheckLoss:
    """The check loss of `response − rows @ δ`."""

    rows: Any
    response: Any

    def load(self, weights: Any, anchor: Any, eta: Any) -> Any:
        return weights, self.response - self.rows @ anchor, eta

    def value(self, delta: Any, loaded: Any) -> Any:
        """Less a constant, so that large residuals cost no digits."""
        weights, residuals, tau = loaded
        moves = delta @ self.rows.T
        crossed = jnp.minimum(residuals - moves, 0) - jnp.minimum(residuals, 0)
        return -(weights * (tau * moves + crossed)).sum(axis=1)


@pytree("intercept")
@dataclass(frozen=True)
class InteriorTask(AdmmTask):
    """`lasso` and `ridge` (p,) are the penalty's factors for `|b|` and for `b² / 2`."""

    loss: CheckLoss
    lasso: Array
    ridge: Array
    intercept: bool

    def anchored(self, parameters: Any, loaded: Loaded) -> Any:
        """A small network sets each block's aim on the path, and how near it goes to a bound."""
        (own, residuals, tau), rows, anchor = loaded.loss, self.loss.rows, loaded.anchor
        l1 = loaded.lam * self.lasso * loaded.scales
        l2 = loaded.lam * self.ridge * loaded.scales**2
        # A term's lasso is one more row, at the median.
        identity, p = jnp.eye(len(anchor), dtype=rows.dtype), len(anchor)
        design, weights = jnp.vstack([rows, identity]), jnp.hstack([own, 2 * l1])
        levels = jnp.append(jnp.full_like(residuals, tau), jnp.full_like(anchor, 0.5))
        products = (design[:, :, None] * design[:, None]).reshape(len(design), -1)

        def inverse(curvatures: Any) -> Any:
            normal = (curvatures @ products).reshape(-1, p, p)
            factor = cho_factor(normal + identity * (1e-6 * normal + l2[:, None] + 1e-6), True)
            return lambda force: cho_solve(factor, force[..., None])[..., 0]

        def block(state: Any, layer: Any) -> Any:
            delta, parts, rooms = state
            gap = (parts * rooms).mean(axis=(0, 2))[:, None]
            controls = controls_of(layer, loaded.position, jnp.tanh(jnp.log(gap) / 8 + 1))
            centring, margin = jnp.split(jnp.exp(controls), 2, axis=1)
            dual = (weights * (levels - rooms[0])) @ design - l2 * (anchor + delta)

            def aim(usual: Any) -> Any:
                return centring * usual + _LAST_GAP

            return stepped(design, weights, 0, dual, state, inverse, aim, 1 / (1 + margin)), None

        layers = dict(parameters)
        start = _on_path(weights * jnp.append(residuals, -anchor), jnp.exp(layers.pop("log_gap")))
        delta, _, rooms = jax.lax.scan(block, (jnp.zeros_like(l1), *start), layers)[0]
        # As in a soft threshold, a term is zero if its score has room for it on both sides.
        zero = jnp.abs(anchor + delta) < jnp.minimum(2 * l1, 1) * rooms[:, :, -p:].min(axis=0)
        delta = jnp.where(zero, -anchor, delta)
        if not self.intercept:
            return delta
        shift = shift_to_middle((residuals - delta @ rows.T) / rows[0, 0], own, tau)
        return delta.at[:, 0].add(jax.lax.stop_gradient(shift))


def _on_path(residuals: Any, gap: Any) -> tuple[Any, Any]:
    """The parts of weighted residuals (B, m) and their rooms, whose products all equal `gap`."""
    larger = (jnp.abs(residuals) + jnp.hypot(residuals, 2 * gap)) / 2
    above = np.array([True, False])[:, None, None] == (residuals > 0)
    parts = gap + jnp.where(above, larger, gap**2 / larger)
    return parts, gap / parts
