"""A response with unordered levels."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.design.design import Design
from genboot.families.vector import LevelFamily, RowParts


@dataclass(frozen=True)
class Multinomial(LevelFamily):
    """The log odds of each level against the first are linear in the columns (McFadden 1974)."""

    name = "multinomial"
    takes_offset = False

    @property
    def row_cost(self) -> float:  # type: ignore[override]
        return 0.6e-9 * self.n_levels

    @property
    def prefixes(self) -> tuple[str, ...]:
        return tuple(f"{level}:" for level in self.levels[1:])

    def describe(self, eta: Array) -> str:
        return f"{self.name}, against {self.levels[0]}"

    def total(self, linear: Any, own: Any, y: Any, loaded: Any) -> Any:
        from jax import lax
        from jax import numpy as jnp

        # XLA fuses a sum of slices into one pass, but compiles many of them slowly.
        def over_levels(join: Any, whole: Any, values: Any) -> Any:
            few = self.n_levels <= 8
            return reduce(join, jnp.unstack(values, axis=1)) if few else whole(values, axis=1)

        top = lax.stop_gradient(jnp.maximum(over_levels(jnp.maximum, jnp.max, linear), 0))
        sums = jnp.exp(-top) + over_levels(jnp.add, jnp.sum, jnp.exp(linear - top[:, None]))
        observed = over_levels(jnp.add, jnp.sum, linear * self.indicators(y)[1:])
        return (loaded * (jnp.log(sums) + (top - observed))).sum(axis=-1)

    def row_parts(
        self, linear: Array, own: Array, y: Array, weights: Array, loaded: Any
    ) -> RowParts:
        top, observed = linear.max(axis=1, initial=0), self.indicators(y)[1:]
        chances = linear - top[:, None]
        sums = np.exp(-top) + np.exp(chances, out=chances).sum(axis=1)
        chances *= 1 / sums[:, None]
        losses = np.log(sums) + (top - np.einsum("bkn,kn->bn", linear, observed))

        def curvatures(j: int) -> Array:
            """Of predictor j with itself and the later ones."""
            weighted = weights * chances[:, j]
            products = -weighted[:, None] * chances[:, j:]
            products[:, 0] += weighted
            return products

        slopes = chances - observed
        slopes *= weights[:, None]
        return RowParts(
            np.vecdot(weights, losses),
            slopes,
            map(curvatures, range(len(observed))),
            np.zeros((len(own), 0, 0)),
        )

    def null_fit(self, design: Design, y: Array) -> tuple[Array, Array]:
        shares = self.level_shares(design, y)
        return np.log(shares[1:] / shares[0]), np.zeros(0)

    def contrasts(self, matrix: Array, y: Array) -> tuple[Array, Array]:
        """Each row's log odds of its own level against every other."""
        rows, others = np.nonzero(self.indicators(y).T == 0)
        signs = np.eye(self.n_levels)[y[rows].astype(int)] - np.eye(self.n_levels)[others]
        return (signs[:, 1:, None] * matrix[rows, None]).reshape(len(rows), -1), rows

    def means(self, linear: Array, own: Array) -> Array:
        odds = np.concatenate([np.zeros_like(linear[..., :1, :]), linear], axis=-2)
        odds = np.exp(odds - odds.max(axis=-2, keepdims=True))
        return odds / odds.sum(axis=-2, keepdims=True)

    def mean_slopes(self, linear: Array, own: Array) -> Array:
        chances = self.means(linear, own)
        same = np.eye(self.n_levels)[:, 1:, None]
        return chances[..., :, None, :] * (same - chances[..., None, 1:, :])
