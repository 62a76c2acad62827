"""A model's penalty, as JAX data."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from genboot.design.design import relative_spread
from genboot.model.model import Model
from genboot.penalties import Penalty
from genboot.xla import jax, padded, pytree


@dataclass(frozen=True)
class _Traced:
    """Penalties that compute the same thing share their compiled code."""

    penalty: Penalty = field(compare=False)
    separable: bool
    digest: str


@pytree("traced")
@dataclass(frozen=True)
class PenaltyTerm:
    """`u(scales · θ)`.

    Attributes:
        scales: (p,) 0 for a free term; else its column's standard deviation, or 1.
        z_scores: (n, p) the columns, if the scales follow their spread under each weight vector.
    """

    traced: _Traced
    scales: Any
    z_scores: Any

    @classmethod
    def of(cls, model: Model) -> PenaltyTerm:
        from genboot.model.tracing import traced  # it imports JAX

        penalty, design, scales = model.penalty, model.term_design, (model.factors > 0) * 1.0
        assert penalty is not None
        digest = traced("penalty", "It is called with theta alone.", penalty.value, scales).digest
        if not penalty.smooth:

            def moved(theta: Any, step: Any) -> Any:
                return jax.numpy.reshape(penalty.prox(theta, step), theta.shape).sum()

            usage = "prox(theta, step) must return a vector as long as theta."
            digest += traced("penalty", usage, moved, scales, scales if penalty.separable else 1.0)[
                0
            ]
        key = _Traced(penalty, penalty.separable, digest)
        if design is None or not penalty.standardize:
            return cls(key, scales, None)
        return cls(key, scales * np.where(design.spread > 0, design.spread, 1), design.z_scores())

    def load(self, weights: Any) -> Any:
        """The scales under weights (B, n)."""
        if self.z_scores is None:
            return self.scales
        return self.scales * relative_spread(self.z_scores, weights)[0]

    def total(self, theta: Any, scales: Any) -> Any:
        """(B,) values at θ (B, p)."""
        return jax.vmap(self.traced.penalty.value)(theta * scales)

    def padded(self, size: int) -> PenaltyTerm:
        if self.z_scores is None:
            return self
        return replace(self, z_scores=padded(self.z_scores, size))
