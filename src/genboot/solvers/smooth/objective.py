"""A smooth model's whole objective, as a function of δ and the resampling weights."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.model.model import Model
from genboot.solvers.smooth.penalty_term import PenaltyTerm
from genboot.weights import Point
from genboot.xla import jax, padded_size, pytree, widened


@pytree()
@dataclass(frozen=True)
class Objective:
    """The objective at `θ = centre + basis @ δ`, times the total of `weights`.

    Attributes:
        losses: The family's `Losses`, in the coordinates δ.
        weights: The model's own, times a constant that sets the objective's scale.
    """

    losses: Any
    weights: Any
    centre: Any
    basis: Any
    eta: Any
    lam: Any
    penalty: PenaltyTerm | None

    @classmethod
    def of(cls, model: Model, point: Point) -> Objective:
        """The model's objective in its own coordinates."""
        p, weights = len(model.terms), model.weights / model.weights.sum()
        losses, penalty = (
            model.family.losses(model),
            PenaltyTerm.of(model) if model.penalty else None,
        )
        return cls(losses, weights, np.zeros(p), np.eye(p), None, None, penalty).at(point)

    def at(self, point: Point) -> Objective:
        """At another λ and η."""
        return replace(self, lam=np.array(point.lam), eta=np.array(point.eta))

    def moved(self, shift: Array, transform: Array | None = None, scale: float = 1) -> Objective:
        """In coordinates ε, with `δ = shift + transform @ ε`, and multiplied by `scale`."""
        return replace(
            self,
            losses=self.losses.moved(shift, transform),
            weights=self.weights * scale,
            centre=self.centre + self.basis @ shift,
            basis=self.basis if transform is None else self.basis @ transform,
        )

    def padded(self) -> Objective:
        """The same objective on `padded_size` rows, of which the added ones have no weight."""
        size, penalty = padded_size(len(self.weights)), self.penalty
        losses, weights = self.losses.padded(size), widened(self.weights, size)
        return replace(
            self, losses=losses, weights=weights, penalty=penalty and penalty.padded(size)
        )

    @property
    def separable(self) -> bool:
        """Whether the objective is just a sum of one term a row."""
        return self.penalty is None and self.losses.separable

    @property
    def doublings(self) -> int:
        """How many times a row's loss doubles an ordinary one's cost. Batches shrink to match."""
        family = getattr(self.losses, "family", None)
        return int(family.row_cost / 4e-9).bit_length() if family else 0

    def taken(self, rows: Any) -> Objective:
        """A separable objective on some of its rows: the same, for weights that are 0 elsewhere."""
        weights = self.weights[rows]
        weights = weights * (self.weights.sum() / weights.sum())
        return replace(self, losses=self.losses.taken(lambda column: column[rows]), weights=weights)

    def normalised(self, weights: Any) -> Any:
        """Resampling weights (B, n) times the model's, rescaled to the model's total."""
        totals = (weights @ self.weights)[:, None] / self.weights.sum()
        return weights * self.weights * (1 / (totals + (totals == 0)))

    def load(self, weights: Any) -> Any:
        """Do the work that depends on the weights (B, n) alone."""
        weights = self.normalised(weights)
        return self.losses.load(weights), self.penalty and self.penalty.load(weights)

    def value(self, delta: Any, loaded: Any) -> Any:
        """(B,) values at δ (B, p)."""
        values = self.losses.total(delta, loaded[0], self.eta)
        if self.penalty is None:
            return values
        penalties = self.penalty.total(self.centre + delta @ self.basis.T, loaded[1])
        return values + self.lam * self.weights.sum() * penalties

    def gradient(self, delta: Any, loaded: Any) -> Any:
        """(B, p) weighted scores at δ (B, p)."""
        return jax.grad(lambda at: self.value(at, loaded).sum())(delta)
