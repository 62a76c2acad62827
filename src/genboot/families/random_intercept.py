"""A family whose rows share a normal random intercept within groups: `y ~ x + (1 | g)`.

Group g's loss is `−log ∫ exp(−Σ_i m_i ℓ(x_i β + s b, y_i)) φ(b) db`, where m counts each row. It is
even in s, so s is solved for with its sign and reported by its size.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from genboot.arrays import Array
from genboot.design.rank import triangular_factor
from genboot.errors import GenbootError
from genboot.families.base import Family
from genboot.families.glm import Binomial, Gaussian, Poisson
from genboot.families.linear import LinearFamily

MOST_NODES = 25
_KINDS = (Gaussian, Binomial, Poisson)  # in the order of the codes in `quadrature`


@dataclass(frozen=True)
class RandomIntercept(Family, register=False):
    """The marginal likelihood, which has a term for each group. Predictions are for b = 0."""

    conditional: LinearFamily

    separable = False
    row_cost = 6e-8

    def __post_init__(self) -> None:
        if type(self.conditional) not in _KINDS:
            raise GenbootError(
                f"A random intercept does not work with this {self.conditional.name} family. Use "
                "family='gaussian', 'binomial' or 'poisson', or pass the group as cluster=."
            )

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.conditional.name

    @property
    def can_diverge(self) -> bool:  # type: ignore[override]
        return self.conditional.can_diverge

    @property
    def n_scales(self) -> int:
        return 1 + self.conditional.quadratic

    def describe(self, eta: Array) -> str:
        return f"{self.name}, with a random intercept"

    def mean(self, linear: Array) -> Array:
        return self.conditional.mean(linear)

    def losses(self, model: Any) -> MarginalLosses:
        groups, order = model.groups, np.argsort(model.groups.of_row, kind="stable")
        matrix, n_terms = model.design(), len(model.terms)
        # The kernel sums the Hessian in these coordinates, so they must be well conditioned.
        basis, p = np.eye(n_terms), matrix.shape[1]
        basis[:p, :p] = triangular_factor(matrix, model.weights / model.weights.sum())
        design = matrix[order] @ np.linalg.inv(basis[:p, :p])
        offset = np.zeros(len(order)) if model.offset is None else model.offset[order]
        bounds = np.append(0, np.cumsum(np.bincount(groups.of_row)))
        counts, kind = groups.counts[order], _KINDS.index(type(self.conditional))
        rows = order, bounds, design, offset, model.response[order], counts
        # Three nodes integrate the normal likelihood and its derivatives exactly.
        return MarginalLosses(kind, *rows, np.zeros(n_terms), basis, MOST_NODES if kind else 3)


@dataclass(frozen=True, eq=False)
class MarginalLosses:
    """The groups' losses, on sorted rows. The kernel's terms are `centre + basis @ δ`."""

    separable = False

    kind: int
    order: Array
    bounds: Array
    design: Array
    offset: Array
    response: Array
    counts: Array
    centre: Array
    basis: Array
    n_nodes: int
    differences: bool = False  # whether Hessians come from differences of the gradient

    def moved(self, shift: Array, transform: Array | None) -> MarginalLosses:
        basis = self.basis if transform is None else self.basis @ transform
        return replace(self, centre=self.centre + self.basis @ shift, basis=basis)

    def padded(self, size: int) -> MarginalLosses:
        return self  # nothing is compiled for its size

    @property
    def replicated(self) -> Array:
        """Mark the groups that can show their intercept apart from their rows' own variation."""
        counts = np.add.reduceat(self.counts, self.bounds[:-1])
        return counts > (_KINDS[self.kind] is not Poisson)

    def by_group(self, weights: Array) -> Array:
        """(B, G) the groups' weights, from the rows' (B, n), which include their counts."""
        totals = np.add.reduceat(weights[:, self.order], self.bounds[:-1], axis=1)
        return totals / np.maximum(np.add.reduceat(self.counts, self.bounds[:-1]), 1e-300)

    def totals(self, delta: Array, weights: Array, eta: float) -> Array:
        return self.evaluate(delta, self.by_group(weights[:, : len(self.order)]), False)[0]

    def evaluate(
        self, delta: Array, weights: Array, hessians: bool = True, apart: bool = False
    ) -> tuple[Array, Array, Array]:
        """Values, gradients and Hessians at δ (B, p), for the groups' weights (B, G).

        With `apart`, there is one δ, and each group's own results are given.
        """
        from genboot.families.quadrature import integrate, rule

        if self.differences and hessians and not apart:
            steps = 1e-4 * np.eye(delta.shape[1])
            ahead, behind = (
                [self.evaluate(delta + way * step, weights, False)[1] for step in steps]
                for way in (1, -1)
            )
            with np.errstate(all="ignore"):
                change = np.subtract(ahead, behind).transpose(1, 0, 2) / 2e-4
                return *self.evaluate(delta, weights, False)[:2], (change + change.mT) / 2
        theta, (count, q) = self.centre + delta @ self.basis.T, delta.shape
        p, slots = self.design.shape[1], weights.shape[1] if apart else count
        linear = theta[:, :p] @ self.design.T + self.offset
        sums = np.zeros(slots), np.zeros((slots, q)), np.zeros((slots * hessians, q, q))
        rows = self.bounds, self.design, self.response, self.counts
        point = linear, np.exp(linear.clip(-200, 200)), theta[:, p:].copy()
        integrate(
            self.kind, *rows, rule(self.n_nodes), *point, np.array(weights, float), apart, *sums
        )
        with np.errstate(all="ignore"):  # a step too far overflows, and is then rejected
            return sums[0], sums[1] @ self.basis, self.basis.T @ sums[2] @ self.basis
